"""CSV and TSV, as spreadsheets save them: any usual separator, perhaps a title above the header.

Kernels scan a file for as long as its rows are well formed. Python reads what follows a stray
quote, and judges each row that may be blank, a header again, or of the wrong width.
"""

import csv
import dataclasses
import io
import itertools
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa

from transforms.core.errors import RecordError
from transforms.core.ragged import Ragged, allocate
from transforms.formats import csv_scan, quoting, streams
from transforms.formats.conversion import to_column
from transforms.formats.fields import SCALARS, Cell, Fields, Kind, find_name
from transforms.formats.header import find_header, folded, is_blank, is_header, places_of
from transforms.formats.lines import finish_line
from transforms.formats.quoting import Header, Quoting
from transforms.formats.records import (
    EXCERPT,
    ITEM_BYTES,
    MAX_RECORD_BYTES,
    TOO_LARGE,
    Item,
    Records,
    in_batches,
    invalid_text,
)

_HEADER_WITHIN = 30  # Lines.
_MOST_SCANNED = 2**27  # Bytes at a time. A stray quote may seem to open a cell that never ends.


def read(
    source: str,
    stream: io.BufferedReader,
    fields: Fields,
    separator: str,
    quotes: Quoting | None,
    size: int,
) -> Iterator[Records]:
    """`separator` is the one that the format suggests."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    read = (finish_line(stream, 0, MAX_RECORD_BYTES) for _ in range(_HEADER_WITHIN))
    first_lines = list(itertools.takewhile(bool, read))
    top = [line.decode(errors="surrogateescape") for line in first_lines]
    if not any(map(str.strip, top)):
        yield from in_batches(source, [], fields, size)
        return
    header = find_header(source, top, fields, separator)
    titles = [line.strip() for line in top[: header.start - 1] if not is_blank(line, header)]
    note = f"{source}: the header is on line {header.start}, "
    notes = [f"{note}below the title {' / '.join(titles)[:200]!r}."] * bool(titles)
    body = _Body(source, header, fields, quotes)
    for records in body.batches(b"".join(first_lines[header.line :]), stream, size):
        yield dataclasses.replace(records, notes=notes, names=header.names)
        notes = []


class _Body:
    """The rows below a header."""

    def __init__(self, source: str, header: Header, fields: Fields, quotes: Quoting | None) -> None:
        self._source, self._header, self._fields, self._quotes = source, header, fields, quotes
        self._line = header.line + 1
        self._newline = "" if header.ends_in_return else "\n"
        self._adopt(header.names)

    def batches(self, start: bytes, stream: io.BufferedReader, size: int) -> Iterator[Records]:
        """They end at the same rows, however those are read."""
        if self._can_scan():
            if (rest := (yield from self._scanned(start, stream, size))) is None:
                return
            start = rest
        lines = streams.text_lines(streams.text(streams.after(start, stream), self._newline))
        yield from in_batches(self._source, self._items(lines, self._line), self._fields, size)

    def _adopt(self, names: list[str]) -> None:
        self._names, self._folded = names, folded(names)
        self._places = places_of(self._source, names, self._fields)

    def _items(self, lines: Iterator[str], number: int) -> Iterator[Item]:
        header = self._header._replace(line=number - 1)
        for raw, cells in quoting.rows(self._source, lines, header, self._quotes):
            text = "".join(raw).rstrip("\r\n")
            if len(text) > MAX_RECORD_BYTES:
                yield Item(number, text[:EXCERPT], RecordError(*TOO_LARGE))
            else:
                yield Item(number, text, self._value(text, cells))
            number += len(raw)

    def _value(self, text: str, cells: list[str] | csv.Error) -> object:
        width = len(self._names)
        if isinstance(cells, csv.Error):
            return RecordError("stray_quote", f"has a quote out of place ({cells})")
        if is_blank(text, self._header):
            return None
        if is_header(text, cells, self._folded, self._fields):
            self._adopt(cells)
            return None
        if len(cells) < width or any(cells[width:]):
            return RecordError(
                "wrong_cell_count",
                f"has {len(cells)} cells separated by {self._header.separator!r}, "
                f"but the header has {width}",
            )
        return {
            name: Cell(quoting.normalize_line_ends(cells[place], self._header))
            for name, place in self._places.items()
        }

    def _can_scan(self) -> bool:
        """Not if a field lies within a cell of JSON."""
        inner = (p for p in self._fields if "." in p and not find_name(p, self._places))
        return bool(self._places) and not (self._header.is_spaced or any(inner))

    def _scanned(
        self, start: bytes, stream: io.BufferedReader, size: int
    ) -> Generator[Records, None, bytes | None]:
        """Returns the bytes that it has read but cannot scan, unless it came to the end."""
        dialect, rest, wanted = self._dialect(), np.frombuffer(start, np.uint8), size // 8
        while wanted <= _MOST_SCANNED:
            room = max(wanted - len(rest), 1)
            text = allocate(len(rest) + room, np.uint8)
            text[: len(rest)] = rest
            end = len(rest) + stream.readinto(text[len(rest) :][:room].data)
            rest, is_last = text[:end], not stream.peek(1)
            rows, chars, cause = csv_scan.scan(dialect, text, end, is_last, size)
            if cause == csv_scan.AT_END and not is_last:
                wanted = max(2 * end, size + size // 8)
                continue
            if cause == csv_scan.MALFORMED or not (records := self._records(dialect, text, rows)):
                break
            self._line += int(rows.lines[-1])
            if cause == csv_scan.AT_END:
                yield dataclasses.replace(records, size=chars)
                return None
            yield dataclasses.replace(records, size=chars + ITEM_BYTES * len(rows.is_plain))
            rest, wanted = rest[rows.offsets[-1] :], rows.offsets[-1] * 9 // 8
        return rest.tobytes()

    def _dialect(self) -> csv_scan.Dialect:
        places = np.full(len(self._names), -1)
        places[list(self._places.values())] = range(len(self._places))
        spelled = "".join(self._folded) + f'"{self._header.separator}'
        is_data = [0x20 < n < 0x7F and chr(n).lower() not in spelled for n in range(256)]
        separator = ord(self._header.separator)
        return csv_scan.Dialect(
            separator,
            self._quotes != "none",
            self._header.ends_in_return,
            places,
            np.array(is_data),
        )

    def _records(
        self, dialect: csv_scan.Dialect, text: np.ndarray, rows: csv_scan.Rows
    ) -> Records | None:
        """None if only Python can go on from the first of these rows."""
        lines = Ragged(text, rows.offsets)
        is_in_doubt = not quoting.known(self._header, self._quotes) and ord('"') in lines.flat
        if is_in_doubt or invalid_text(lines.to_binary()):
            return None
        chosen, columns = np.flatnonzero(rows.is_plain), {}
        fits = np.ones(len(chosen), bool)
        for path, kind in self._fields.items():
            if (name := find_name(path, self._places)) is None:
                columns[path], _ = to_column(path, kind, [None] * len(chosen))
                continue
            cells = rows.cells[chosen, dialect.places[self._places[name]]]
            column = csv_scan.unquoted(dialect, text, cells).to_binary().view(pa.large_string())
            if kind not in (Kind.TEXT, *SCALARS):
                column, misfits = to_column(path, kind, list(map(Cell, column.to_pylist())))
                fits[list(misfits)] = False
            columns[path] = column
        numbers, names, is_left = self._line + rows.lines, self._names, ~rows.is_plain
        is_left[chosen[~fits]] = True
        items: list[Item] = []
        for row in np.flatnonzero(is_left).tolist():
            own = io.StringIO(lines.item(row).tobytes().decode(), newline=self._newline)
            items += self._items(own, int(numbers[row]))
            if self._names != names:  # The rows that follow have other columns.
                self._adopt(names)
                return None
        raw = pa.DictionaryArray.from_arrays(chosen, lines.to_binary())
        scanned = Records(self._source, pa.table(columns), numbers[chosen], raw)
        return scanned.with_items(fits, items, self._fields, numbers)
