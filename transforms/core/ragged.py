"""Many sequences in one flat array: the form that text and ids have between reader and writer."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from transforms.core.intrinsics import VECTOR_BYTES, copy, load
from transforms.core.jit import kernel

SLACK = 2 * VECTOR_BYTES

_HUGE_BYTES = 2**27
_LARGE_BYTES = (pa.large_string(), pa.large_binary())


def allocate(size: int, dtype: DTypeLike) -> np.ndarray:
    """An unfilled array with `SLACK` spare items, so that kernels can use whole vectors.

    Arrow's pool reuses its pages, where NumPy would fault new ones in for every large array. It
    also keeps them for a while, which the arrays of a huge record cannot afford.
    """
    room = int(size + SLACK) * np.dtype(dtype).itemsize
    memory = pa.allocate_buffer(room) if room < _HUGE_BYTES else np.empty(room, np.uint8)
    return np.frombuffer(memory, dtype)


def allocate_table(size: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that start at a cache line. NumPy asks for huge pages, which suit random access."""
    width = np.dtype(dtype).itemsize
    memory = np.zeros(size * width + VECTOR_BYTES, np.uint8)
    start = -memory.ctypes.data % VECTOR_BYTES
    return memory[start : start + size * width].view(dtype)


def with_slack(*arrays: np.ndarray) -> np.ndarray:
    """The arrays, joined in a copy that kernels can read."""
    size = sum(map(len, arrays))
    joined = allocate(size, arrays[0].dtype)
    np.concatenate(arrays, out=joined[:size])
    return joined


def offsets_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def runs(offsets: np.ndarray, size: int) -> Iterator[tuple[int, int]]:
    """Ranges of consecutive items that hold at most `size` values, or else a single item."""
    start = 0
    while start < len(offsets) - 1:
        end = max(int(offsets.searchsorted(offsets[start] + size, "right")) - 1, start + 1)
        yield start, end
        start = end


class Ragged(NamedTuple):
    """Item i is `values[offsets[i]:offsets[i + 1]]`. `values` has slack after the last item."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, items: Sequence[bytes]) -> Ragged:
        values = with_slack(np.frombuffer(b"".join(items), np.uint8))
        return cls(values, offsets_of([len(item) for item in items]))

    @classmethod
    def from_arrow(cls, array: pa.Array) -> Ragged:
        """From an array of strings or of lists, without nulls. Copies it if it has no slack."""
        values, offsets = arrow_parts(array)
        # Numba would compile every kernel a second time for read-only arrays.
        if offsets[-1] + SLACK <= len(values) and values.flags.writeable:
            return cls(values, offsets.copy())
        return cls(with_slack(values[offsets[0] : offsets[-1]]), offsets - offsets[0])

    @classmethod
    def join(cls, parts: Sequence[Ragged]) -> Ragged:
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(with_slack(*(part.flat for part in parts)), offsets_of(lengths))

    @property
    def items(self) -> int:
        return len(self.offsets) - 1

    @property
    def size(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def flat(self) -> np.ndarray:
        return self.values[self.offsets[0] : self.offsets[-1]]

    def item(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def grouped(self, edges: np.ndarray) -> Ragged:
        """With the items from `edges[i]` to `edges[i + 1]` joined into one."""
        return Ragged(self.values, self.offsets[edges])

    def take(self, indices: np.ndarray) -> Ragged:
        offsets = allocate(len(indices) + 1, np.int64)[: len(indices) + 1]
        _measure(self.offsets, indices, offsets)
        taken = Ragged(allocate(offsets[-1], self.values.dtype), offsets)
        _take(self, indices, taken)
        return taken

    def replaced(self, indices: np.ndarray, items: Ragged) -> Ragged:
        order = np.arange(self.items)
        order[indices] = self.items + np.arange(len(indices))
        return Ragged.join([self, items]).take(order)

    def to_bytes(self) -> list[bytes]:
        return [self.values[a:b].tobytes() for a, b in itertools.pairwise(self.offsets.tolist())]

    def to_lists(self) -> pa.ListArray:
        if self.size >= 2**31:
            raise ValueError(f"An Arrow list array cannot hold {self.size:,} values.")
        offsets = (self.offsets - self.offsets[0]).astype(np.int32)
        return pa.ListArray.from_arrays(_as_arrow(offsets), _as_arrow(self.flat))

    def to_binary(self) -> pa.LargeBinaryArray:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.values)]
        return pa.Array.from_buffers(pa.large_binary(), self.items, buffers)


def common_prefixes(some: Ragged, others: Ragged) -> np.ndarray:
    """How many values each item shares, from its start, with the other's item of that index."""
    lengths = np.minimum(some.lengths, others.lengths)
    _shorten_to_common(some, others, lengths)
    return lengths


def arrow_parts(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A view of the values of an array of strings or of lists, and its offsets into them."""
    if pa.types.is_list(array.type):
        return array.values.to_numpy(), array.offsets.to_numpy().astype(np.int64)
    if array.type not in _LARGE_BYTES:
        array = array.cast(pa.large_binary())
    _, offsets, data = array.buffers()
    own = slice(array.offset, array.offset + len(array) + 1)
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int64)[own]


def _as_arrow(values: np.ndarray) -> pa.Array:
    """In a tenth of the time of `pa.array`, which counts for a few short texts."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


@kernel
def _shorten_to_common(some: Ragged, others: Ragged, lengths: np.ndarray) -> None:
    for i in range(len(lengths)):
        one, other, at = some.offsets[i], others.offsets[i], 0
        while at < lengths[i] and load(some.values, one + at) == load(others.values, other + at):
            at += 1
        lengths[i] = at


@kernel
def _measure(offsets: np.ndarray, indices: np.ndarray, taken: np.ndarray) -> None:
    total = taken[0] = 0
    for i in range(len(indices)):
        index = indices[i]
        total += load(offsets, index + 1) - load(offsets, index)
        taken[i + 1] = total


@kernel
def _take(source: Ragged, indices: np.ndarray, taken: Ragged) -> None:
    at = 0
    for index in indices:
        start, end = load(source.offsets, index), load(source.offsets, index + 1)
        at = copy(source.values, start, end, taken.values, at)
