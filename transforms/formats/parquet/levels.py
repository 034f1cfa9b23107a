"""Parquet's repetition and definition levels, as runs. Each kind follows its size in bytes."""

import numpy as np

from transforms.core.intrinsics import load, store
from transforms.core.jit import inline

GROUP = 8  # Packed values come in groups of this many.
MOST_BYTES = 40  # For one row, besides two bits for each number of a pair.

_NEW_ROW, _SAME_ROW, _SAME_PAIR = 0, 1, 2  # Repetition levels.
_ALTERNATING = 0b01_10_01_10  # Four of the last two, packed.
_EMPTY_LIST, _VALUE, _VALUE_IN_PAIR = 1, 3, 5  # Definition levels. The others stand for nulls.


@inline
def varint(data: np.ndarray, at: int, number: int) -> int:
    while number >= 0x80:
        store(data, at, number | 0x80)
        at, number = at + 1, number >> 7
    store(data, at, number)
    return at + 1


@inline
def run(data: np.ndarray, at: int, value: int, count: int) -> int:
    """Twice the count, then the value. Nothing, for a count of 0."""
    end = varint(data, at, 2 * count)
    store(data, end, value)
    return end + 1 if count else at


@inline
def start_packed(data: np.ndarray, at: int, groups: int) -> int:
    """Twice the groups that follow, plus one. Nothing, for none."""
    return varint(data, at, 2 * groups + 1) if groups else at


@inline
def of_lists(offsets: np.ndarray, data: np.ndarray) -> tuple[int, int]:
    """Returns the end of the levels, and their number."""
    at = 4
    for row in range(len(offsets) - 1):
        length = load(offsets, row + 1) - load(offsets, row)
        at = run(data, run(data, at, _NEW_ROW, 1), _SAME_ROW, max(length - 1, 0))
    _put_size(data, 0, at)
    return _definitions(offsets, _VALUE, data, at)


@inline
def of_pairs(offsets: np.ndarray, data: np.ndarray) -> tuple[int, int]:
    """The same for lists of pairs, whose `offsets` count single numbers."""
    at = 4
    for row in range(len(offsets) - 1):
        groups, rest = divmod(max(load(offsets, row + 1) - load(offsets, row) - 1, 0), GROUP)
        at = start_packed(data, run(data, at, _NEW_ROW, 1), groups)
        for byte in range(2 * groups):
            store(data, at + byte, _ALTERNATING)
        at += 2 * groups
        for level in range(rest):
            at = run(data, at, _SAME_ROW if level % 2 else _SAME_PAIR, 1)
    _put_size(data, 0, at)
    return _definitions(offsets, _VALUE_IN_PAIR, data, at)


@inline
def _definitions(offsets: np.ndarray, value: int, data: np.ndarray, start: int) -> tuple[int, int]:
    at, defined, empty = start + 4, offsets[0], 0
    for row in range(len(offsets) - 1):
        if load(offsets, row + 1) == load(offsets, row):
            at = run(data, run(data, at, value, offsets[row] - defined), _EMPTY_LIST, 1)
            defined, empty = offsets[row], empty + 1
    at = run(data, at, value, offsets[-1] - defined)
    _put_size(data, start, at)
    return at, offsets[-1] - offsets[0] + empty


@inline
def _put_size(data: np.ndarray, at: int, end: int) -> None:
    size = end - (at + 4)
    for byte in range(4):
        store(data, at + byte, size >> (8 * byte))
