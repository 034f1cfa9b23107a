"""Lets a chat template produce tokens that the same characters in a record's text do not.

Each such *protected* token gets an alias of the same length, as an ordinary added token, and is
itself read as plain text. Only the template's own occurrences are replaced by the alias.
"""

import dataclasses
import re
from collections.abc import Collection

import numpy as np

from transforms.core.errors import RecordError
from transforms.core.literals import any_of
from transforms.core.ragged import Ragged, with_slack
from transforms.tokenizer.extension import with_tokens
from transforms.tokenizer.spec import Spec

# From a private use area. One code point replaces each distinct first character of a token.
_FIRST_ALIAS_CODE_POINT = 0x10FF00


@dataclasses.dataclass(frozen=True)
class Aliases:
    """The aliases of some protected tokens.

    Attributes:
        spec: The tokenizer that reads the aliases as tokens, and the protected tokens as text.
    """

    spec: Spec
    _original_ids: np.ndarray
    _alias_by_token: dict[str, str]
    _pattern: re.Pattern[str]

    @classmethod
    def from_tokens(cls, spec: Spec, protected_tokens: Collection[str]) -> Aliases:
        """All `protected_tokens` must be added tokens of `spec`."""
        first_characters = sorted({token[0] for token in protected_tokens})
        alias_by_token = {
            token: chr(_FIRST_ALIAS_CODE_POINT + first_characters.index(token[0])) + token[1:]
            for token in protected_tokens
        }
        entries = []
        for entry in spec.definition.parsed()["added_tokens"]:
            alias = alias_by_token.get(entry["content"])
            # `split_special_tokens` reads exactly the tokens that are flagged special as text.
            entries.append(entry | {"special": alias is not None})
            if alias is not None:
                entries.append(entry | {"content": alias, "special": False})
        aliased_spec = dataclasses.replace(with_tokens(spec, entries), split_special_tokens=True)
        original_ids = np.arange(aliased_spec.largest_id + 1, dtype=np.int32)
        for token, alias in alias_by_token.items():
            original_ids[aliased_spec.added[alias]] = spec.added[token]
        pattern = any_of([*alias_by_token, *alias_by_token.values()]).pattern
        return cls(aliased_spec, original_ids, alias_by_token, re.compile(f"({pattern})"))

    def apply(self, text: str, literal_spans: Collection[tuple[int, int]]) -> str:
        """Replace each protected token by its alias, except at `literal_spans`."""
        pieces = self._pattern.split(text)
        tokens = pieces[1::2]
        try:
            pieces[1::2] = [self._alias_by_token[token] for token in tokens]
        except KeyError as error:
            raise RecordError(
                "bad_message", f"has {error.args[0]!a}, which tokenbeam uses itself: remove it"
            ) from None
        if spans := set(literal_spans):
            for index, match in enumerate(self._pattern.finditer(text)):
                if match.span() in spans:
                    pieces[2 * index + 1] = tokens[index]
        return "".join(pieces)

    def restore_ids(self, ids: Ragged) -> Ragged:
        """Replace the id of each alias by the id of its token."""
        return Ragged(with_slack(self._original_ids[ids.flat]), ids.offsets - ids.offsets[0])
