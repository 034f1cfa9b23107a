"""A batch of records as readers deliver it, with an account of everything that is not in it."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core.errors import Reason, RecordError
from transforms.core.objects import as_builtin, to_json, to_objects
from transforms.core.ragged import Ragged, arrow_parts
from transforms.formats.conversion import to_column
from transforms.formats.fields import Fields, Kind, counts_as_null, look_up

MAX_RECORD_BYTES = 2**28
TOO_LARGE = Reason(
    "too_large",
    f"is larger than the limit of {MAX_RECORD_BYTES // 2**20} MiB; only its start is shown",
)
NOT_A_RECORD = "not_a_record"
EXCERPT = 1000
HIDDEN_PREFIX = "\0"  # Of a column that is not one of the record's fields.
ITEM_BYTES = 100  # What a record costs as Python objects, besides its text.


class Rejection(NamedTuple):
    """`reason` continues "The record ...". In `raw`, an invalid byte is a lone surrogate."""

    source: str
    line: int
    reason: str
    raw: str
    code: str | None = None  # Format version 1 had none.

    @classmethod
    def of(cls, source: str, line: int, reason: Reason, raw: str) -> Rejection:
        return cls(source, line, reason.text, raw, reason.code)

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"reason": f"The record {self.reason}."}


class Item(NamedTuple):
    """One record from a reader that works in Python: a mapping, an error, or None if blank."""

    line: int
    raw: str
    value: Any


@dataclasses.dataclass
class Records:
    """Consecutive records of one source.

    Attributes:
        table: The fields in use, of the records that were read well.
        lines: The line on which each starts; in a format without lines, its row or offset.
        raw: The raw content of each, if the format has any.
        line_count: Lines that the next batch's line numbers leave out.
        size: Bytes of text that the batch took up, once decompressed.
        stored: In a columnar format, about the bytes that it takes up in the file.
        notes: What the user should know of how the source was read.
        ends_digest: In a file's first batch, the result of `InputFile.hash_ends`.
        names: Those in the source's header, if it has one.
        lost: Offsets whose messages were deleted before they could be read.
    """

    source: str
    table: pa.Table
    lines: np.ndarray
    raw: Sequence[Any] | None = None
    rejected: list[Rejection] = dataclasses.field(default_factory=list)
    blank: int = 0
    line_count: int = 0
    size: int = 0
    stored: int = 0
    notes: list[str] = dataclasses.field(default_factory=list)
    ends_digest: str | None = None
    names: Sequence[str] = ()
    lost: int = 0

    def __getstate__(self) -> dict[str, Any]:
        """Batches may be slices of one buffer, and Arrow would pickle all of it for each."""
        compact = (
            self.take(np.arange(len(self.lines)))
            if len(self.lines)
            else dataclasses.replace(self, table=self.table.schema.empty_table(), raw=None)
        )
        if isinstance(compact.raw, pa.DictionaryArray):
            compact.raw = compact.raw.dictionary_decode()
        return vars(compact)

    def raw_text(self, index: int) -> str:
        if self.raw is None:
            (row,) = to_objects(self.table.slice(index, 1).to_struct_array())
            return to_json({k: v for k, v in row.items() if not k.startswith(HIDDEN_PREFIX)})
        if isinstance(raw := self.raw[index], str):
            return raw
        return raw.as_py().decode(errors="surrogateescape").rstrip("\r\n")

    def rejection(self, index: int, reason: Reason) -> Rejection:
        return Rejection.of(self.source, int(self.lines[index]), reason, self.raw_text(index))

    def without(self, reasons: Mapping[int, Reason]) -> Records:
        """Moves some records, by index, to the rejected."""
        if not reasons:
            return self
        rejected = [*self.rejected, *(self.rejection(*pair) for pair in reasons.items())]
        kept = np.delete(np.arange(len(self.lines)), list(reasons))
        return dataclasses.replace(self.take(kept), rejected=sorted(rejected))

    def with_items(
        self, is_kept: np.ndarray, items: Sequence[Item], fields: Fields, starts: np.ndarray
    ) -> Records:
        """Some scanned records, merged with those that Python had to read.

        The dictionary of `raw` has them all, and `starts` the line of each of its values.
        """
        if not items:
            return self
        slow, fast = from_items(self.source, items, fields), self.take(np.flatnonzero(is_kept))
        numbers = np.append(fast.lines, slow.lines)
        order = numbers.argsort()
        raw: Any = self.raw
        return dataclasses.replace(
            self,
            table=pa.concat_tables([fast.table, slow.table]).take(order),
            lines=numbers[order],
            raw=pa.DictionaryArray.from_arrays(starts.searchsorted(numbers[order]), raw.dictionary),
            rejected=slow.rejected,
            blank=self.blank + slow.blank,
        )

    def take(self, indices: np.ndarray) -> Records:
        raw = self.raw
        if raw is not None:
            raw = raw.take(indices) if isinstance(raw, pa.Array) else [raw[i] for i in indices]
        return dataclasses.replace(
            self, table=self.table.take(indices), lines=self.lines[indices], raw=raw
        )


def from_items(source: str, items: Sequence[Item], fields: Fields) -> Records:
    good, rows, rejected = [], [], []
    for item in items:
        if item.value is not None:
            try:
                rows.append(_values(item.value, fields))
                good.append(item)
            except RecordError as error:
                rejected.append(Rejection.of(source, item.line, error.reason, item.raw))
    columns = [[row[place] for row in rows] for place in range(len(fields))]
    lines, raw = np.array([item.line for item in good], np.int64), [item.raw for item in good]
    records = from_columns(source, columns, fields, lines, raw)
    return dataclasses.replace(
        records,
        rejected=sorted(rejected + records.rejected),
        blank=len(items) - len(good) - len(rejected),
        size=sum(len(item.raw) for item in items),
    )


def from_objects(source: str, objects: list[Any], fields: Fields, raw: list[str]) -> Records:
    """From a program's own strings or dicts."""
    lines, kinds = np.arange(1, len(objects) + 1), set(map(type, objects))
    if len(fields) == 1 and kinds == {str}:
        return from_columns(source, [objects], fields, lines, raw)
    with contextlib.suppress(KeyError):  # The usual dicts need no search for their fields.
        if kinds == {dict}:
            columns = [[as_builtin(each[path]) for each in objects] for path in fields]
            return from_columns(source, columns, fields, lines, raw)
    null = RecordError(NOT_A_RECORD, "is None or NaN")
    values = (null if each is None or each != each else each for each in map(as_builtin, objects))
    return from_items(source, list(map(Item, lines.tolist(), raw, values, strict=True)), fields)


def from_columns(
    source: str, columns: Sequence[Sequence[Any]], fields: Fields, lines: np.ndarray, raw: list[str]
) -> Records:
    """`columns` has the values of each field. A record with one that does not fit is rejected."""
    arrays = {}
    reasons: dict[int, Reason] = {}
    for (path, kind), values in zip(fields.items(), columns, strict=True):
        arrays[path], misfits = to_column(path, kind, values)
        reasons = misfits | reasons
    return Records(source, pa.table(arrays), lines, raw, size=sum(map(len, raw))).without(reasons)


def in_batches(source: str, items: Iterable[Item], fields: Fields, size: int) -> Iterator[Records]:
    """Batches of about `size` bytes."""
    batch, held = [], 0
    for item in items:
        batch.append(item)
        held += len(item.raw) + ITEM_BYTES
        if held >= size:
            yield dataclasses.replace(from_items(source, batch, fields), size=held)
            batch, held = [], 0
    yield from_items(source, batch, fields)


def invalid_text(texts: pa.Array) -> list[int]:
    """The indices of the values that are not UTF-8."""
    data, offsets = arrow_parts(texts)
    with contextlib.suppress(pa.ArrowInvalid):  # All at once, as each may be a single word.
        Ragged(data, offsets[[0, -1]]).to_binary().view(pa.large_string()).validate(full=True)
        starts = offsets[: offsets.searchsorted(offsets[-1])]
        if not np.any((data[starts] & 0xC0) == 0x80):  # None starts inside a character.
            return []
    values = texts.view(pa.large_binary()).to_pylist()
    return [
        i
        for i, value in enumerate(values)
        if value and value.decode(errors="ignore").encode() != value
    ]


def _values(record: Any, fields: Fields) -> list[Any]:
    if isinstance(record, RecordError):
        raise record
    if isinstance(record, str) and len(fields) == 1:
        return [record]
    if not isinstance(record, Mapping):
        raise RecordError(NOT_A_RECORD, f"is not an object with the fields {list(fields)}")
    return [_value(record, path, kind) for path, kind in fields.items()]


def _value(record: Mapping[str, Any], path: str, kind: Kind | pa.DataType) -> Any:
    try:
        return look_up(record, path)
    except RecordError as error:
        if counts_as_null(kind, error):
            return None
        raise
