"""A binary min-heap of integers in an array, for kernels. `heapq` would allocate."""

import numpy as np

from transforms.core.intrinsics import load, store
from transforms.core.jit import inline


@inline
def push(heap: np.ndarray, size: int, entry: int) -> int:
    """Returns the new size."""
    at = size
    while at and load(heap, (at - 1) >> 1) > entry:
        store(heap, at, load(heap, (at - 1) >> 1))
        at = (at - 1) >> 1
    store(heap, at, entry)
    return size + 1


@inline
def pop(heap: np.ndarray, size: int) -> int:
    """Returns the lowest entry, and leaves a heap of `size - 1`."""
    lowest, entry, at = heap[0], heap[size - 1], 0
    while 2 * at + 1 < size - 1:
        child = 2 * at + 1
        child += load(heap, child + 1) < load(heap, child)
        if load(heap, child) >= entry:
            break
        store(heap, at, load(heap, child))
        at = child
    store(heap, at, entry)
    return lowest
