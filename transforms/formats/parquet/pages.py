"""The Parquet pages of a column of ids, of a mask or of offsets.

A page holds repetition levels, definition levels and values. Levels and masks are written as runs,
so they cost by the row. Ids are written as indices into a dictionary, each in whole bytes, which
zstd compresses well and quickly. Every common reader knows these encodings.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core.intrinsics import VECTOR_BYTES, bytes_between, load, lowest_bit, store
from transforms.core.jit import kernel
from transforms.core.ragged import Ragged, allocate, arrow_parts, runs
from transforms.formats.parquet import deltas, levels, thrift
from transforms.formats.parquet.levels import GROUP

CODEC = pa.Codec("zstd", 1)

_IDS, _FLAGS, _SPANS = map(pa.list_, (pa.int32(), pa.int8(), pa.list_(pa.int32(), 2)))
_PAGE_IDS, _PAGE_FLAGS = 2**18, 2**21  # Values in a page.
_LEAST_ID, _MOST_ID = -(2**7), 2**22  # A label may be -100. Kept fields may hold anything.

_PLAIN, _RLE, _DELTAS, _RLE_DICTIONARY = 0, 3, 5, 8
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_DETAILS = {_DATA_PAGE: 5, _DICTIONARY_PAGE: 7}  # The field of PageHeader that each kind has.


class Page(NamedTuple):
    header: bytes
    body: pa.Buffer
    raw_size: int
    levels: int  # One for each value and each empty list; none in a dictionary.
    encodings: set[int]


class _Dictionary(NamedTuple):
    """The ids of a column in order of appearance, which gives common ones small indices.

    Attributes:
        places: At `id - _LEAST_ID`, one more than the id's index; 0 if it has none.
    """

    ids: np.ndarray
    places: np.ndarray


def can_encode(field: pa.Field, column: pa.ChunkedArray) -> bool:
    if not (field.nullable and field.type in (_IDS, _FLAGS, _SPANS)):
        return False
    if any(map(_has_nulls, column.chunks)):
        return False
    least, most = _range(column) if field.type == _IDS else (0, 0)
    return least >= _LEAST_ID and most <= _MOST_ID


def encode(column: pa.ChunkedArray) -> Iterator[Page]:
    if column.type == _SPANS:
        return _span_pages(column)
    return (_mask_pages if column.type == _FLAGS else _id_pages)(column)


def _has_nulls(array: pa.Array) -> bool:
    return bool(array.null_count) or (pa.types.is_nested(array.type) and _has_nulls(array.values))


def _span_pages(column: pa.ChunkedArray) -> Iterator[Page]:
    for chunk in column.chunks:
        values, offsets = chunk.values.flatten().to_numpy(), chunk.offsets.to_numpy()
        for rows in _page_offsets(2 * offsets.astype(np.int64), _PAGE_IDS):
            data = _page_buffer(rows, 6)
            yield _data_page(data, *_write_spans(values, rows, data), _DELTAS)


def _mask_pages(column: pa.ChunkedArray) -> Iterator[Page]:
    """Only dictionary indices can be runs, so each byte is its own index."""
    yield _dictionary_page(np.arange(256).astype(np.int8))
    for values, offsets in map(Ragged.from_arrow, column.chunks):
        for rows in _page_offsets(offsets, _PAGE_FLAGS):
            data = _page_buffer(rows, 2)
            yield _data_page(data, *_write_mask(values.view(np.uint8), rows, data))


def _id_pages(column: pa.ChunkedArray) -> Iterator[Page]:
    size = _range(column)[1] - _LEAST_ID + 1
    dictionary, count = _Dictionary(np.zeros(size, np.int32), np.zeros(size, np.int32)), 0
    parts = list(map(arrow_parts, column.chunks))
    for values, offsets in parts:
        count = _collect(values[offsets[0] : offsets[-1]], dictionary, count)
    yield _dictionary_page(dictionary.ids[: max(count, 1)])
    width = 2 if count <= 2**16 else 3
    for values, offsets in parts:
        for rows in _page_offsets(offsets, _PAGE_IDS):
            data = _page_buffer(rows, width)
            yield _data_page(data, *_write_ids(values, rows, dictionary.places, width, data))


def _range(column: pa.ChunkedArray) -> tuple[int, int]:
    """The least and the largest value, or 0."""
    flat = [chunk.flatten().to_numpy() for chunk in column.chunks]
    return (
        min((int(values.min(initial=0)) for values in flat), default=0),
        max((int(values.max(initial=0)) for values in flat), default=0),
    )


def _page_offsets(offsets: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (offsets[start : end + 1] for start, end in runs(offsets, size))


def _page_buffer(offsets: np.ndarray, value_bytes: int) -> np.ndarray:
    values = offsets[-1] - offsets[0]
    return allocate(levels.MOST_BYTES * len(offsets) + values * value_bytes, np.uint8)


def _dictionary_page(values: np.ndarray) -> Page:
    return _page(_DICTIONARY_PAGE, values.astype("<i4").view(np.uint8), len(values), [_PLAIN])


def _data_page(data: np.ndarray, size: int, count: int, encoding: int = _RLE_DICTIONARY) -> Page:
    return _page(_DATA_PAGE, data[:size], count, [encoding, _RLE, _RLE])


def _page(kind: int, data: np.ndarray, count: int, encodings: list[int]) -> Page:
    def numbered(*numbers: int) -> thrift.Struct:
        return dict(enumerate(map(np.int32, numbers), 1))

    body = CODEC.compress(data)
    header = numbered(kind, len(data), len(body)) | {_DETAILS[kind]: numbered(count, *encodings)}
    return Page(thrift.encode(header), body, len(data), count * (kind == _DATA_PAGE), {*encodings})


@kernel
def _collect(values: np.ndarray, dictionary: _Dictionary, count: int) -> int:
    """Adds the ids that are new, and returns how many there now are."""
    for i in range(len(values)):
        id_ = load(values, i)
        if not load(dictionary.places, id_ - _LEAST_ID):
            store(dictionary.ids, count, id_)
            count += 1
            store(dictionary.places, id_ - _LEAST_ID, count)
    return count


@kernel
def _write_ids(
    values: np.ndarray, offsets: np.ndarray, places: np.ndarray, width: int, data: np.ndarray
) -> tuple[int, int]:
    """The bits of an index, and one packed run of indices."""
    at, count = levels.of_lists(offsets, data)
    groups = (offsets[-1] - offsets[0] + GROUP - 1) // GROUP
    store(data, at, 8 * width)
    at = levels.start_packed(data, at + 1, groups)
    end = at + groups * GROUP * width
    for i in range(offsets[0], offsets[-1]):
        index = load(places, load(values, i) - _LEAST_ID) - 1
        store(data, at, index)
        store(data, at + 1, index >> 8)
        store(data, at + 2, index >> 16)  # With two bytes to an index, the next one covers this.
        at += width
    for padding in range(at, end):
        store(data, padding, 0)
    return end, count


@kernel
def _write_mask(values: np.ndarray, offsets: np.ndarray, data: np.ndarray) -> tuple[int, int]:
    at, count = levels.of_lists(offsets, data)
    store(data, at, 8)  # The bits of an index.
    at, start, last = at + 1, offsets[0], offsets[-1]
    while start < last:
        value, end, step = load(values, start), start, VECTOR_BYTES
        while step == VECTOR_BYTES and end < last:
            step = lowest_bit(~bytes_between(values, end, value, value))
            end = min(end + step, last)
        at, start = levels.run(data, at, value, end - start), end
    return at, count


@kernel
def _write_spans(values: np.ndarray, offsets: np.ndarray, data: np.ndarray) -> tuple[int, int]:
    at, count = levels.of_pairs(offsets, data)
    return deltas.write(values, offsets[0], offsets[-1], data, at), count
