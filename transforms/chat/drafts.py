"""Renders with MiniJinja, in a third of Jinja's time.

The two differ in corners, so a draft is never written as it is. It only confirms a text that was
expected from what Jinja printed for another conversation of the same shape.
"""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import minijinja

_MAX_INSTRUCTION_COUNT = 2_000_000  # Beyond this, Jinja renders the conversation.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")


class Drafter:
    """A template can reach only the plain values that it is given, and no file."""

    def __init__(
        self, source: str, variables: Mapping[str, Any], tojson: Callable[..., str]
    ) -> None:
        self._environment = minijinja.Environment(
            filters={"tojson": tojson},
            globals=variables,
            trim_blocks=True,
            lstrip_blocks=True,
            debug=False,
            fuel=_MAX_INSTRUCTION_COUNT,
        )
        with contextlib.suppress(minijinja.TemplateError):
            self._environment.add_template("", _GENERATION_TAG.sub(r"\1\2with", source))

    def render(self, inputs: Mapping[str, Any]) -> str | None:
        try:
            return self._environment.render_template("", add_generation_prompt=False, **inputs)
        except KeyboardInterrupt:
            raise
        except BaseException:  # A panic of the library is no Exception.
            return None
