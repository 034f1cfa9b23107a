"""A part of a record, such as its prompt, that may be text or messages."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.core.columns import whole
from transforms.core.errors import RecordError
from transforms.formats.fields import TEXT_OR_JSON
from transforms.rows.patterns import Pattern
from transforms.rows.values import as_objects

_MESSAGES_AS_TEXT = r"""^\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:"""  # As in many tables.


class TextOrMessages(NamedTuple):
    """A prompt or an answer of each record. By record, `messages` has those that are no text."""

    texts: pa.Array
    messages: dict[int, Any]

    def as_messages(self, record: int, role: str) -> list[Any]:
        found = self.messages.get(record)
        if found is None:
            return [{"role": role, "content": self.texts[record].as_py()}]
        if isinstance(found, str):
            raise RecordError(
                "bad_message",
                f"has messages that are not JSON, {found[:40]!r}: save them as JSON or Parquet",
            )
        return found if isinstance(found, list) else [found]


def replaced(texts: pa.Array, records: list[int], others: pa.Array | list[str] | str) -> pa.Array:
    """With other texts for some records, which are in order."""
    if not records:
        return texts
    is_replaced = np.zeros(len(texts), bool)
    is_replaced[records] = True
    others = [others] * len(records) if isinstance(others, str) else others
    return pc.replace_with_mask(texts, is_replaced, pa.array(others, texts.type))


def read_part(table: pa.Table, pattern: Pattern) -> TextOrMessages:
    texts, column = pattern.fill(table), whole(table[pattern.slots[0].path])
    if not pattern.is_name or column.type != TEXT_OR_JSON:
        return TextOrMessages(texts, {})
    is_json = column.field("is_json")
    may_be_messages = pc.or_(is_json, pc.match_substring_regex(texts, _MESSAGES_AS_TEXT))
    indices = [
        index
        for index in pc.indices_nonzero(may_be_messages).to_pylist()
        if is_json[index].as_py() or _has_message_keys(texts[index].as_py())
    ]
    if not indices:
        return TextOrMessages(texts, {})
    selected_records = table if len(indices) == len(table) else table.take(indices)
    values = as_objects(selected_records, pattern.slots[0].path)
    return TextOrMessages(texts, dict(zip(indices, values, strict=True)))


def _has_message_keys(text: str) -> bool:
    def has(key: str) -> bool:
        return f'"{key}"' in text or f"'{key}'" in text

    return (has("role") and has("content")) or (has("from") and has("value"))
