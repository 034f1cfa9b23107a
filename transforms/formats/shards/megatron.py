"""Megatron's indexed dataset. Each row is one sequence and one document.

The `.bin` has the ids. The `.idx` has a header, and then three arrays: each sequence's length, its
place in the `.bin`, and the sequence with which each document starts.
"""

import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from transforms.core.ragged import Ragged, arrow_parts, offsets_of, runs
from transforms.formats.shards.source import Source, Sources

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_TYPES: dict[int, np.dtype] = {8: np.dtype("<u2"), 4: np.dtype("<i4")}
_LENGTH, _PLACE = np.dtype("<i4"), np.dtype("<i8")
_ROWS_HELD, _TOKENS_HELD = 2**18, 2**21


def write(rows: pa.ListArray, largest_id: int) -> dict[str, pa.Buffer]:
    values, offsets = arrow_parts(rows)
    tokens = values[offsets[0] : offsets[-1]].astype(_TYPES[_code(largest_id)])
    lengths = np.diff(offsets)
    index = _index(iter([lengths]), iter([lengths]), len(rows), largest_id)
    return {"bin": pa.py_buffer(tokens), "idx": pa.py_buffer(b"".join(index))}


def join_ids(sources: Sources, largest_id: int) -> Iterator[pa.Buffer]:
    for source in sources():
        yield from source.between(0, source.tokens * _TYPES[_code(largest_id)].itemsize)


def join_index(sources: Sources, rows: int, largest_id: int) -> Iterator[bytes]:
    def lengths() -> Iterator[np.ndarray]:
        return (run for source in sources() for run in _lengths(source, 0))

    return _index(lengths(), lengths(), rows, largest_id)


def read(ids: pa.NativeFile, index: pa.NativeFile, start: int, stop: int) -> Iterator[pa.Table]:
    _, _, code, count, _ = _HEADER.unpack(index.read(_HEADER.size))
    index.seek(_HEADER.size + count * _LENGTH.itemsize + start * _PLACE.itemsize)
    ids.seek(int(np.frombuffer(index.read(_PLACE.itemsize), _PLACE)[0]))
    for offsets in map(offsets_of, _lengths(Source(index, min(stop, count), 0), start)):
        for first, end in runs(offsets, _TOKENS_HELD):
            own = offsets[first : end + 1] - offsets[first]
            values = np.frombuffer(ids.read(int(own[-1]) * _TYPES[code].itemsize), _TYPES[code])
            yield pa.table({"input_ids": Ragged(values.astype(np.int32), own).to_lists()})


def count_rows(index: pa.NativeFile) -> int:
    return _HEADER.unpack(index.read(_HEADER.size))[3]


def _code(largest_id: int) -> int:
    return 8 if largest_id < 2**16 else 4


def _lengths(index: Source, start: int) -> Iterator[np.ndarray]:
    edges = (_HEADER.size + row * _LENGTH.itemsize for row in (start, index.rows))
    return (np.frombuffer(chunk, _LENGTH) for chunk in index.between(*edges))


def _index(
    lengths: Iterator[np.ndarray], again: Iterator[np.ndarray], rows: int, largest_id: int
) -> Iterator[bytes]:
    """It is given the lengths twice, as they may not fit in memory."""
    code, before = _code(largest_id), 0
    yield _HEADER.pack(_MAGIC, 1, code, rows, rows + 1)
    yield from (run.astype(_LENGTH).tobytes() for run in lengths)
    for offsets in map(offsets_of, again):
        yield ((before + offsets[:-1]) * _TYPES[code].itemsize).astype(_PLACE).tobytes()
        before += offsets[-1]
    for first in range(0, rows + 1, _ROWS_HELD):
        yield np.arange(first, min(first + _ROWS_HELD, rows + 1), dtype=_PLACE).tobytes()
