"""Kernels that find the rows and cells of a well-formed CSV, as Python's `csv` would."""

from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import VECTOR_BYTES, bytes_between, copy, count_bits, lowest_bit
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate
from transforms.formats.lines import line_ends
from transforms.formats.records import ITEM_BYTES

_LF, _CR, _QUOTE = b'\n\r"'
FULL, AT_END, MALFORMED = range(3)  # Why a scan stopped.


class Dialect(NamedTuple):
    """What to look for.

    Attributes:
        ends_in_return: Whether a lone CR is a line end. If not, it is a character of its cell.
        places: By column, its place among the cells that are wanted, or -1.
        is_data: By byte, whether it shows a row to be neither blank nor a header.
    """

    separator: int
    has_quotes: bool
    ends_in_return: bool
    places: np.ndarray
    is_data: np.ndarray


class Rows(NamedTuple):
    """Consecutive rows.

    Attributes:
        offsets, lines: Where each starts, in bytes and in lines, and then where the last ends.
        cells: The start and end of each wanted cell, quotes included.
        is_plain: It has a cell for each column, and a byte that `is_data`.
    """

    offsets: np.ndarray
    lines: np.ndarray
    cells: np.ndarray
    is_plain: np.ndarray


def scan(
    dialect: Dialect, text: np.ndarray, end: int, is_last: bool, size: int
) -> tuple[Rows, int, int]:
    """Rows up to `size`, as `in_batches` counts it; their characters; and why there are no more."""
    most, wanted = min(size // ITEM_BYTES, end) + 2, dialect.places.max() + 1
    offsets, lines = np.zeros((2, most), np.int64)
    cells, is_plain = np.zeros((most, wanted, 2), np.int64), np.empty(most, bool)
    count, chars, cause = _scan(
        dialect, text, end, is_last, size, Rows(offsets, lines, cells, is_plain)
    )
    rows = Rows(offsets[: count + 1], lines[: count + 1], cells[:count], is_plain[:count])
    return rows, chars, cause


def unquoted(dialect: Dialect, text: np.ndarray, cells: np.ndarray) -> Ragged:
    """With every line end as LF."""
    size = (cells[:, 1] - cells[:, 0]).sum()
    values = Ragged(allocate(size, np.uint8), np.zeros(len(cells) + 1, np.int64))
    _unquote(dialect, text, np.ascontiguousarray(cells), values)
    return values


@inline
def _find(text: np.ndarray, at: int, end: int, first: int, second: int, third: int) -> int:
    """The place of the next of these bytes, or `end`."""
    while at < end:
        found = bytes_between(text, at, first, first) | bytes_between(text, at, second, second)
        found |= bytes_between(text, at, third, third)
        at += lowest_bit(found)
        if found:
            break
    return min(at, end)


@inline
def _cell_end(dialect: Dialect, text: np.ndarray, at: int, end: int) -> int:
    """Beyond `end` if its quote is never closed."""
    if not (dialect.has_quotes and at < end and text[at] == _QUOTE):
        if dialect.ends_in_return:
            return _find(text, at, end, dialect.separator, _LF, _CR)
        cell_end = _find(text, at, end, dialect.separator, _LF, _LF)
        if cell_end == end or text[cell_end] == _LF:
            while cell_end > at and text[cell_end - 1] == _CR:
                cell_end -= 1
        return cell_end
    while at < end and text[at] == _QUOTE:
        at = _find(text, at + 1, end, _QUOTE, _QUOTE, _QUOTE) + 1
    return at


@inline
def _find_line_end(dialect: Dialect, text: np.ndarray, at: int, end: int) -> int:
    """Return the offset of the last byte of the line end that starts at `at`."""
    if dialect.ends_in_return:
        return at + (at + 1 < end and text[at] == _CR and text[at + 1] == _LF)
    while at < end and text[at] == _CR:
        at += 1
    return at


@inline
def _count(dialect: Dialect, text: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """Characters and line ends."""
    chars = lines = 0
    for at in range(start, end, VECTOR_BYTES):
        inside = -1 if end - at >= VECTOR_BYTES else (1 << (end - at)) - 1
        chars += count_bits(~bytes_between(text, at, 0x80, 0xBF) & inside)
        ends = line_ends(text, at) if dialect.ends_in_return else bytes_between(text, at, _LF, _LF)
        lines += count_bits(ends & inside)
    return chars, lines


@inline
def _has_data(dialect: Dialect, text: np.ndarray, at: int, end: int) -> bool:
    while at < end and not dialect.is_data[text[at]]:
        at += 1
    return at < end


@kernel
def _scan(
    dialect: Dialect, text: np.ndarray, end: int, is_last: bool, size: int, rows: Rows
) -> tuple[int, int, int]:
    count = chars = 0
    while chars + ITEM_BYTES * count < size:
        start = at = rows.offsets[count]
        if start == end:
            return count, chars, AT_END
        if text[start] == 0xEF and text[start + 1] == 0xBB and text[start + 2] == 0xBF:
            return count, chars, MALFORMED  # A byte-order mark: another file begins.
        column = 0
        while not column or (at < end and text[at] == dialect.separator):
            first = at + (column > 0)
            at = _cell_end(dialect, text, first, end)
            if column < len(dialect.places) and dialect.places[column] >= 0:
                rows.cells[count, dialect.places[column], 0] = first
                rows.cells[count, dialect.places[column], 1] = at
            column += 1
        last = _find_line_end(dialect, text, at, end)
        if last + 1 >= end and not is_last:  # Even a CR may have its LF still to come.
            return count, chars, AT_END
        is_return = dialect.ends_in_return and last < end and text[last] == _CR
        if at > end or (last < end and text[last] != _LF and not is_return):
            return count, chars, MALFORMED
        own_chars, own_lines = _count(dialect, text, start, at)
        rows.is_plain[count] = column == len(dialect.places) and _has_data(dialect, text, start, at)
        rows.offsets[count + 1] = min(last + 1, end)
        rows.lines[count + 1] = rows.lines[count] + own_lines + 1
        count, chars = count + 1, chars + own_chars
    return count, chars, FULL


@kernel
def _unquote(dialect: Dialect, text: np.ndarray, cells: np.ndarray, values: Ragged) -> None:
    size = 0
    for cell in range(len(cells)):
        at, end = cells[cell, 0], cells[cell, 1]
        if dialect.has_quotes and at < end and text[at] == _QUOTE:
            at, end = at + 1, end - 1
            while at < end:
                stop = _find(text, at, end, _QUOTE, _CR, _CR)
                size, at = copy(text, at, stop, values.values, size), stop
                if at < end:
                    last = _find_line_end(dialect, text, at, end)
                    if text[at] == _QUOTE:
                        values.values[size] = _QUOTE
                        size, at = size + 1, at + 2
                    elif dialect.ends_in_return or text[last] == _LF:
                        values.values[size] = _LF
                        size, at = size + 1, last + 1
                    else:
                        size, at = copy(text, at, last, values.values, size), last
        else:
            size = copy(text, at, end, values.values, size)
        values.offsets[cell + 1] = size
