"""Users' Arrow columns, nested to any depth: their sizes, their plain forms and their hashes."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from transforms.core.ragged import arrow_parts, offsets_of

_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_BYTES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
_LIST_VIEWS = (pa.ListViewArray, pa.LargeListViewArray)
_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_USUAL_BYTES = 8  # Of a number, or of an offset.


def row_bytes(array: pa.Array) -> np.ndarray:
    """About what each value takes once it is copied out, however it is stored."""
    sizes = np.full(len(array), _USUAL_BYTES)
    if isinstance(array, pa.ExtensionArray):
        return row_bytes(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return _zero_for_null(pa.array(row_bytes(array.dictionary)).take(array.indices))
    if isinstance(array, pa.StructArray):
        return sum(map(row_bytes, array.flatten()), np.zeros_like(sizes))
    if isinstance(array, pa.MapArray):
        return row_bytes(pa.ListArray.from_arrays(array.offsets, array.values))
    if isinstance(array, _LISTS + _LIST_VIEWS):
        edges = offsets_of(list_lengths(array))
        return sizes + np.diff(offsets_of(row_bytes(array.flatten()))[edges])
    if array.type in _BYTES:
        return sizes + _zero_for_null(pc.binary_length(array))
    if array.type in _WITHOUT_VIEWS and len(array):  # A view is 16 bytes, and starts with a length.
        lengths = np.frombuffer(array.buffers()[1], np.int32)[::4]
        return sizes + lengths[array.offset : array.offset + len(array)]
    return sizes


def plain(array: pa.Array, leaf: Callable[[pa.Array], pa.Array] = lambda array: array) -> pa.Array:
    """Without dictionaries and views, and with `leaf` applied to each column of simple values."""
    if isinstance(array, pa.DictionaryArray):
        return plain(plain(array.dictionary).take(array.indices), leaf)
    if isinstance(array, pa.StructArray) and array.type.num_fields:
        members = [plain(member, leaf) for member in array.flatten()]
        is_same = [member.type for member in members] == [field.type for field in array.type]
        names, nulls = array.type.names, array.is_null()
        return array if is_same else pa.StructArray.from_arrays(members, names, mask=nulls)
    if isinstance(array, _LISTS + _LIST_VIEWS) and not isinstance(array, pa.MapArray):
        values = plain(array.flatten(), leaf)
        if isinstance(array, _LISTS) and values.type == array.type.value_type:
            return array
        edges = pa.array(offsets_of(list_lengths(array)), pa.int32())
        return pa.ListArray.from_arrays(edges, values, mask=array.is_null())
    return leaf(array.cast(_WITHOUT_VIEWS[array.type]) if array.type in _WITHOUT_VIEWS else array)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LIST_TYPES) and not pa.types.is_map(kind)


def list_lengths(lists: pa.Array) -> np.ndarray:
    return _zero_for_null(pc.list_value_length(lists))


def item_at(lists: pa.Array, index: int) -> pa.Array:
    """One item of each list, or null where it has too few."""
    lengths = list_lengths(lists)
    places = pa.array(offsets_of(lengths)[:-1] + index, mask=lengths <= index)
    return plain(lists.flatten()).take(places)


def whole(column: pa.ChunkedArray) -> pa.Array:
    """In one piece, and without a copy if it is so already."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def make_empty_strings(row_count: int) -> pa.Array:
    return pa.repeat(pa.scalar("", pa.large_string()), row_count)


def hashes(
    columns: Iterable[pa.Array], rows: int, seed: int = 0, strips_whitespace: bool = False
) -> list[int]:
    """Return a 64-bit hash of each row of some columns of strings."""
    row_hashes = [seed] * rows
    for column in columns:
        values = iterate_bytes(column, strips_whitespace)
        row_hashes = list(map(xxhash.xxh3_64_intdigest, values, row_hashes, strict=True))
    return row_hashes


def iterate_bytes(column: pa.Array, strips_whitespace: bool) -> Iterator[memoryview]:
    """Yield a view of each string in `column`."""
    if strips_whitespace:
        column = pc.utf8_trim_whitespace(column)
    values, offsets = arrow_parts(column)
    slices = itertools.starmap(slice, itertools.pairwise(offsets.tolist()))
    return map(values.data.__getitem__, slices)


def _zero_for_null(numbers: pa.Array) -> np.ndarray:
    return numbers.fill_null(0).to_numpy()
