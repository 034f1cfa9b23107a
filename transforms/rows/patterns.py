r"""Text made of a record's fields, as in `{title}\n\n{body}`. Whole columns are joined at once."""

import dataclasses
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from transforms.core.errors import UsageError
from transforms.formats.fields import Fields, Kind
from transforms.rows.values import as_strings

_PART = re.compile(r"\{\{|\}\}|\\[nt\\]|\{(?P<path>[^{}]*)\}|(?P<stray>[{}])")
_ESCAPES = {"{{": "{", "}}": "}", r"\n": "\n", r"\t": "\t", "\\\\": "\\"}


class _Slot(NamedTuple):
    """A field, with the literal text before it."""

    before: str
    path: str
    is_optional: bool = False


@dataclasses.dataclass(frozen=True)
class Pattern:
    """A value without braces `is_name` of one field, which is then the whole text."""

    slots: tuple[_Slot, ...]
    after: str = ""
    is_name: bool = False

    @classmethod
    def parse(cls, value: str, flag: str) -> Pattern:
        if "{" not in value and "}" not in value:
            return cls((_Slot("", value),), is_name=True)
        slots, literal, at = [], "", 0
        for part in _PART.finditer(value):
            literal, at = literal + value[at : part.start()], part.end()
            if part["stray"]:
                raise UsageError(f"--{flag} {value!r} has a stray brace: write {{{{ or }}}}.")
            if part["path"] is None:
                literal += _ESCAPES[part[0]]
                continue
            path = part["path"].strip()
            slots.append(_Slot(literal, path.removesuffix("?").strip(), path.endswith("?")))
            literal = ""
        if not slots or not all(slot.path for slot in slots):
            raise UsageError(f"--{flag} {value!r} must name a field in braces, as in '{{text}}'.")
        return cls(tuple(slots), literal + value[at:])

    @property
    def fields(self) -> Fields:
        if self.is_name:
            return {self.slots[0].path: Kind.TEXT}
        needed = {slot.path for slot in self.slots if not slot.is_optional}
        return {
            slot.path: Kind.SCALAR if slot.path in needed else Kind.OPTIONAL_SCALAR
            for slot in self.slots
        }

    def fill(self, table: pa.Table) -> pa.Array:
        """The text of each record."""
        parts: list[str | pa.Array] = []
        for before, path, is_optional in self.slots:
            values = as_strings(table, path, null="" if is_optional else "null")
            if is_optional and before:
                parts.append(pc.if_else(pc.equal(values, ""), _literal(""), _literal(before)))
            else:
                parts.append(before)
            parts.append(values)
        return joined(*parts, self.after)


def joined(*parts: str | pa.Array) -> pa.Array:
    """Columns and literal texts, end to end in each row."""
    given = [_literal(part) if isinstance(part, str) else part for part in parts if part != ""]
    return pc.binary_join_element_wise(*given, _literal("")) if given[1:] else given[0]


def _literal(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())
