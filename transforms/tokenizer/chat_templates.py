"""Which chat templates a job uses."""

import dataclasses
from pathlib import Path

from transforms.core.errors import UsageError
from transforms.tokenizer import files
from transforms.tokenizer.sources import resolve
from transforms.tokenizer.spec import Spec

_FOR_TOOLS = "tool_use"


def in_use(spec: Spec) -> list[str]:
    """The usual one and then, if it is another, the one that transformers takes for tools."""
    return list(filter(None, [spec.chat_template, spec.chat_templates.get(_FOR_TOOLS)]))


def read_the_date(spec: Spec) -> bool:
    return any("strftime_now" in source for source in in_use(spec))


def chosen(spec: Spec, name: str) -> Spec:
    """With the template that `--chat_template` names in place of all its own."""
    path, named = Path(name).expanduser(), {"default": spec.chat_template} | spec.chat_templates
    if source := named.get(name):
        return dataclasses.replace(spec, chat_template=source, chat_templates={})
    try:
        if path.is_file():
            return dataclasses.replace(spec, chat_template=_read(path), chat_templates={})
        other = resolve(name) if path.is_dir() or "/" in name else None
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read --chat_template {name[:200]}: {error}") from error
    except UsageError as error:
        raise UsageError(str(error).replace("--tokenizer", "--chat_template")) from error
    if not (other and other.chat_template):
        own = ", ".join(key for key in named if named[key]) or "none"
        raise UsageError(
            f"--chat_template {name[:200]} is no file, no tokenizer with a chat template, and not "
            f"a template of {spec.name}, which has: {own}."
        )
    return dataclasses.replace(
        spec, chat_template=other.chat_template, chat_templates=other.chat_templates
    )


def _read(path: Path) -> str:
    """A Jinja file, or a config that has a template."""
    source: object
    if path.suffix != ".json":
        source = path.read_text(encoding="utf-8-sig")
    elif isinstance(source := files.read_json(path).get("chat_template"), list):
        source = next((each["template"] for each in source if each["name"] == "default"), None)
    if not (isinstance(source, str) and "messages" in source):
        raise UsageError(f"--chat_template {path} holds no template that prints messages.")
    return source
