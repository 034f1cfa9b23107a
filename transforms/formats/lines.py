"""Formats with a record on each line, read in large buffers. Lines end in LF, CR LF or CR."""

import dataclasses
import io
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from transforms.core.intrinsics import VECTOR_BYTES, bytes_between, copy, load, lowest_bit
from transforms.core.jit import inline, kernel
from transforms.core.ragged import SLACK, Ragged, allocate, with_slack
from transforms.formats.fields import INVALID_BYTES, Fields
from transforms.formats.records import (
    EXCERPT,
    MAX_RECORD_BYTES,
    TOO_LARGE,
    Records,
    Rejection,
    invalid_text,
)

_TAB, _LF, _CR, _SPACE = b"\t\n\r "

Parse = Callable[[str, Ragged, Fields], Records]
"""Makes records of lines, which it numbers from 1."""


def read_stream(
    source: str, stream: io.BufferedReader, parse: Parse, fields: Fields, size: int
) -> Iterator[Records]:
    before = 0
    while True:
        records = _read_lines(source, stream, parse, fields, size)
        rejected = [bad._replace(line=bad.line + before) for bad in records.rejected]
        yield dataclasses.replace(
            records, lines=records.lines + before, rejected=rejected, line_count=0
        )
        before += records.line_count
        if not stream.peek(1):
            return


def read_range(
    source: str, stream: io.BufferedReader, parse: Parse, fields: Fields, start: int, end: int
) -> Records:
    """The lines that start in a range of bytes. Their numbers count from the first of them."""
    if start:
        stream.seek(start - 1)
        finish_line(stream, ord(stream.read(1) or b"\n"), end - start)
    return _read_lines(source, stream, parse, fields, max(end - stream.tell(), 0))


def read_together(contents: dict[str, bytes], parse: Parse, fields: Fields) -> Iterator[Records]:
    """Parses several whole files in one go, and gives each one's records."""
    files = Ragged.of(
        [data if data.endswith(b"\n") or not data else data + b"\n" for data in contents.values()]
    )
    lines = _split(files.values, files.size, b"")
    whole = parse("", lines, fields)
    firsts = lines.offsets.searchsorted(files.offsets)
    good = whole.lines.searchsorted(firsts, "right").tolist()
    bad_lines = [rejection.line for rejection in whole.rejected]
    bad = np.searchsorted(bad_lines, firsts, "right").tolist()
    assert whole.raw is not None
    line_ranges = itertools.pairwise(firsts.tolist())
    for n, (source, (first, last)) in enumerate(zip(contents, line_ranges, strict=True)):
        own = slice(good[n], good[n + 1])
        rejected = [
            r._replace(source=source, line=r.line - first)
            for r in whole.rejected[bad[n] : bad[n + 1]]
        ]
        blank = last - first - (own.stop - own.start) - len(rejected)
        table = whole.table.slice(own.start, own.stop - own.start)
        yield Records(
            source,
            table,
            whole.lines[own] - first,
            whole.raw[own],
            rejected,
            blank,
            size=len(contents[source]),
        )


def parse_text(source: str, lines: Ragged, fields: Fields) -> Records:
    texts = Ragged(allocate(lines.size, np.uint8), allocate(lines.items + 1, np.int64))
    kept = not_blank(lines)
    _strip_line_ends(lines, kept, texts)
    column = Ragged(texts.values, texts.offsets[: len(kept) + 1]).to_binary()
    table = pa.table(dict.fromkeys(fields, column.view(pa.large_string())))
    records = Records(source, table, kept + 1, column, blank=lines.items - len(kept))
    return records.without(dict.fromkeys(invalid_text(column), INVALID_BYTES))


def not_blank(lines: Ragged) -> np.ndarray:
    """The indices of the lines that are not blank."""
    found = np.empty(lines.items, np.int64)
    return found[: _find_not_blank(lines, found)]


def _read_lines(
    source: str, stream: io.BufferedReader, parse: Parse, fields: Fields, size: int
) -> Records:
    """Reads `size` bytes, and on to the end of the line."""
    data = allocate(size + size // 64, np.uint8)  # The spare room usually takes the line's rest.
    size = stream.readinto(data[:size].data)
    rest = finish_line(stream, data[size - 1], MAX_RECORD_BYTES) if size else b""
    while len(rest) > MAX_RECORD_BYTES and len(finish_line(stream, rest[-1], 2**20)) > 2**20:
        pass
    lines = _split(data, size, b"" if len(rest) > MAX_RECORD_BYTES else rest)
    last = lines.items - 1
    if len(rest) > MAX_RECORD_BYTES or (size and lines.lengths[last] > MAX_RECORD_BYTES + 2):
        records = parse(source, Ragged(lines.values, lines.offsets[:-1]), fields)
        head = (lines.flat[lines.offsets[last] :][:EXCERPT].tobytes() + rest[:EXCERPT])[:EXCERPT]
        records.rejected.append(
            Rejection.of(source, last + 1, TOO_LARGE, head.decode(errors="replace"))
        )
    else:
        records = parse(source, lines, fields)
    return dataclasses.replace(records, line_count=lines.items, size=lines.size)


def finish_line(stream: io.BufferedReader, last: int, limit: int) -> bytearray:
    """The rest of the line whose `last` byte was just read, or else over `limit` bytes of it."""
    rest = bytearray()
    while last not in (_LF, _CR) and len(rest) <= limit and (ahead := stream.peek()):
        ends = [at + 1 for at in (ahead.find(_LF), ahead.find(_CR)) if at >= 0]
        rest += stream.read(min(ends, default=len(ahead)))
        last = rest[-1]
    if last == _CR and stream.peek().startswith(b"\n"):
        rest += stream.read(1)
    return rest


def _split(data: np.ndarray, size: int, rest: bytes | bytearray) -> Ragged:
    ending = np.frombuffer(rest, np.uint8)
    if len(rest) <= len(data) - size - SLACK:
        data[size : size + len(rest)] = ending
    else:
        data = with_slack(data[:size], ending)
    offsets = np.empty(size + 2, np.int64)  # Only the pages in use take memory.
    return Ragged(data, offsets[: _find_starts(data, size + len(rest), offsets) + 1].copy())


@inline
def line_ends(text: np.ndarray, at: int) -> int:
    """A mask of the last byte of each, among the 64 from `at`."""
    lone_returns = bytes_between(text, at, _CR, _CR) & ~bytes_between(text, at + 1, _LF, _LF)
    return bytes_between(text, at, _LF, _LF) | lone_returns


@kernel
def _find_starts(text: np.ndarray, size: int, offsets: np.ndarray) -> int:
    count = offsets[0] = 0
    for at in range(0, size, VECTOR_BYTES):
        ends = line_ends(text, at)
        while ends:
            start = at + lowest_bit(ends) + 1
            ends &= ends - 1
            if start < size:
                count += 1
                offsets[count] = start
    count += size > 0
    offsets[count] = size
    return count


@inline
def skip_space(text: np.ndarray, at: int, end: int) -> int:
    while at < end:
        byte = load(text, at)
        if byte > _SPACE or not (byte == _SPACE or byte == _LF or byte == _CR or byte == _TAB):  # noqa: SIM109
            break
        at += 1
    return at


@inline
def _skip_bom(text: np.ndarray, at: int, end: int) -> int:
    """Files that were joined with `cat` have a byte-order mark where each of them began."""
    is_bom = load(text, at) == 0xEF and load(text, at + 1) == 0xBB and load(text, at + 2) == 0xBF
    return min(at + 3, end) if is_bom else at


@kernel
def _find_not_blank(lines: Ragged, found: np.ndarray) -> int:
    count = 0
    for line in range(len(found)):
        end = lines.offsets[line + 1]
        start = _skip_bom(lines.values, lines.offsets[line], end)
        found[count] = line
        count += skip_space(lines.values, start, end) < end
    return count


@kernel
def _strip_line_ends(lines: Ragged, kept: np.ndarray, texts: Ragged) -> None:
    size = texts.offsets[0] = 0
    for i in range(len(kept)):
        start, end = lines.offsets[kept[i]], lines.offsets[kept[i] + 1]
        start = _skip_bom(lines.values, start, end)
        end -= lines.values[end - 1] == _LF
        end -= lines.values[end - 1] == _CR
        size = texts.offsets[i + 1] = copy(lines.values, start, end, texts.values, size)
