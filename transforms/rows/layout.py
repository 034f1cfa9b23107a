"""What a dataset's columns hold. No code reads a meaning into a column's name."""

import dataclasses
import enum
import json
from typing import Any

import pyarrow as pa

IGNORED = -100
"""The label of a position that is not learned."""
NO_CLASS = -1
"""The label of a row outside `train` that has none."""
ABSENT = -1
"""Stands for null until rows are padded."""


class Content(enum.StrEnum):
    # A value for each token of a sequence.
    IDS = enum.auto()
    LABELS = enum.auto()  # The ids that are learned.
    TAGS = enum.auto()  # Classes of tokens.
    MASK = enum.auto()
    TYPE_IDS = enum.auto()
    SPECIAL_MASK = enum.auto()
    POSITIONS = enum.auto()
    OFFSETS = enum.auto()
    WORD_IDS = enum.auto()
    TEXT_IDS = enum.auto()  # Which text of a pair.
    # Facts about a sequence.
    LENGTH = enum.auto()
    DOCUMENT_LENGTHS = enum.auto()
    INDEX = enum.auto()  # The position of one token.
    # Targets for a whole row.
    CLASS = enum.auto()
    CLASSES = enum.auto()
    SCORE = enum.auto()


_INTEGERS, _FLAGS = pa.list_(pa.int32()), pa.list_(pa.int8())
_PER_TOKEN = {  # The type, and the value at padding. That of ids is the tokenizer's.
    Content.IDS: (_INTEGERS, None),
    Content.LABELS: (_INTEGERS, IGNORED),
    Content.TAGS: (_INTEGERS, IGNORED),
    Content.MASK: (_FLAGS, 0),
    Content.TYPE_IDS: (_FLAGS, None),
    Content.SPECIAL_MASK: (_FLAGS, 1),
    Content.POSITIONS: (_INTEGERS, None),
    Content.OFFSETS: (pa.list_(pa.list_(pa.int32(), 2)), 0),
    Content.WORD_IDS: (_INTEGERS, ABSENT),
    Content.TEXT_IDS: (_FLAGS, ABSENT),
}
_PER_ROW = {
    Content.LENGTH: pa.int32(),
    Content.DOCUMENT_LENGTHS: _INTEGERS,
    Content.INDEX: pa.int32(),
    Content.CLASS: pa.int64(),
    Content.CLASSES: pa.list_(pa.float32()),
    Content.SCORE: pa.float32(),
}


@dataclasses.dataclass(frozen=True)
class Sequence:
    """A run of tokens that is truncated and padded on its own.

    Attributes:
        padded_length: What padding to `max_length` reaches.
        is_input: Its tokens are those that a dataset counts. A decoder's target is not.
    """

    name: str
    padded_length: int | None = None
    is_input: bool = True


@dataclasses.dataclass(frozen=True)
class Column:
    """A column of the output.

    Attributes:
        role: What `preview` calls its tokens or its value.
        fill: Its value at padding.
        names: Those of its classes.
    """

    name: str
    content: Content
    sequence: str | None = None
    role: str | None = None
    fill: int | None = None
    names: tuple[str, ...] = ()

    @property
    def is_per_token(self) -> bool:
        return self.content in _PER_TOKEN

    @property
    def type(self) -> pa.DataType:
        return _PER_TOKEN[self.content][0] if self.is_per_token else _PER_ROW[self.content]

    def filled(self, pad_id: int, pad_type_id: int, pad_position_id: int) -> Column:
        """With the usual fill for its content, unless it has its own."""
        if self.fill is not None or not self.is_per_token:
            return self
        given = {
            Content.IDS: pad_id,
            Content.TYPE_IDS: pad_type_id,
            Content.POSITIONS: pad_position_id,
        }
        return dataclasses.replace(self, fill=given.get(self.content, _PER_TOKEN[self.content][1]))


@dataclasses.dataclass(frozen=True)
class Layout:
    """Every sequence has a column of ids. The `kept` fields come after all columns."""

    sequences: tuple[Sequence, ...]
    columns: tuple[Column, ...]
    kept: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Layout:
        def column(fields: dict[str, Any]) -> Column:
            own = {name: value for name, value in fields.items() if name != "type"}
            own.update(content=Content(own["content"]), names=tuple(own["names"]))
            return Column(**own)

        sequences = tuple(Sequence(**fields) for fields in stored["sequences"])
        return cls(sequences, tuple(map(column, stored["columns"])), tuple(stored["kept"]))

    def to_json(self) -> dict[str, Any]:
        columns = [vars(column) | {"type": str(column.type)} for column in self.columns]
        return dataclasses.asdict(self) | {"columns": columns}

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def inputs(self) -> list[str]:
        """The names of the columns whose tokens are counted."""
        return [self.ids_of(each.name).name for each in self.sequences if each.is_input]

    @property
    def metadata(self) -> dict[str, str] | None:
        """Where `datasets` looks for the names of classes."""
        features = {
            column.name: {"names": column.names, "_type": "ClassLabel"}
            for column in self.columns
            if column.content is Content.CLASS
        }
        return {"huggingface": json.dumps({"info": {"features": features}})} if features else None

    def of(self, sequence: str | None, *contents: Content) -> list[Column]:
        """The columns of a sequence: all of them, or those with some contents."""
        own = (column for column in self.columns if column.sequence == sequence)
        return [column for column in own if column.content in contents or not contents]

    def ids_of(self, sequence: str) -> Column:
        """Of several, the one whose padding can best be told from its tokens."""
        return min(self.of(sequence, Content.IDS), key=lambda column: column.fill or 0)
