"""A double-array trie over bytes.

A node is three integers. The child of a node for a byte is the node at `BASE + byte`, provided
that its PARENT points back. VALUE is what the key that ends there maps to, or NONE.
"""

from collections.abc import Mapping

import numpy as np

from transforms.core.intrinsics import load
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged

BASE, PARENT, VALUE, NODE = range(4)
ROOT = 0
NONE = -1

_FAN_OUT = 256
_SEARCH_WINDOW = 1024  # Holes further back than this are given up, which keeps building linear.


def build(mapping: Mapping[bytes, int]) -> np.ndarray:
    ordered = sorted(mapping)
    keys = Ragged.of(ordered)
    values = np.array([mapping[key] for key in ordered], np.int64)
    stack = np.empty((len(ordered) + 1, 4), np.int64)
    size = keys.size + 4 * _FAN_OUT
    while True:
        trie = np.full(size * NODE, NONE, np.int32)
        if used := _place(keys, values, trie, stack, np.empty(_FAN_OUT + 1, np.int64)):
            return trie[: used * NODE].copy()
        size *= 2


@inline
def child(trie: np.ndarray, node: int, byte: int) -> int:
    """The node that `byte` leads to, or NONE. Nodes are named by their position in the array."""
    found = load(trie, node + BASE) + byte * NODE
    return found if load(trie, found + PARENT) == node else NONE


@inline
def longest(trie: np.ndarray, node: int, text: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """The value of the longest key at `text[start:end]`, or NONE, and where that key ends."""
    value, key_end = NONE, start
    for at in range(start, end):
        node = child(trie, node, load(text, at))
        if node == NONE:
            break
        here = load(trie, node + VALUE)
        if here != NONE:
            value, key_end = here, at + 1
    return value, key_end


@kernel
def _place(
    keys: Ragged, values: np.ndarray, trie: np.ndarray, stack: np.ndarray, branches: np.ndarray
) -> int:
    """Lays sorted keys out, depth first. Returns the nodes used, or 0 if `trie` is too small."""
    text, starts = keys
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = ROOT, 0, len(values), 0
    pending, free, top = 1, 1, 1
    while pending:
        pending -= 1
        node, low = stack[pending, 0], stack[pending, 1]
        high, depth = stack[pending, 2], stack[pending, 3]
        if low < high and starts[low + 1] - starts[low] == depth:
            trie[node + VALUE] = values[low]
            low += 1
        count = 0
        for key in range(low, high):
            if key == low or text[starts[key] + depth] != text[starts[key - 1] + depth]:
                branches[count] = key
                count += 1
        branches[count] = high
        if (top + 3 * _FAN_OUT) * NODE > len(trie):
            return 0
        free = max(free, top - _SEARCH_WINDOW)
        while trie[free * NODE + PARENT] != NONE:
            free += 1
        base = max(free - text[starts[low] + depth], 1) if count else 1
        fitted = 0
        while fitted < count:
            slot = base + text[starts[branches[fitted]] + depth]
            if trie[slot * NODE + PARENT] == NONE:
                fitted += 1
            else:
                base, fitted = base + 1, 0
        trie[node + BASE] = base * NODE
        for branch in range(count):
            slot = base + text[starts[branches[branch]] + depth]
            trie[slot * NODE + PARENT] = node
            top = max(top, slot + 1)
            stack[pending, 0], stack[pending, 1] = slot * NODE, branches[branch]
            stack[pending, 2], stack[pending, 3] = branches[branch + 1], depth + 1
            pending += 1
    return top + _FAN_OUT + 1
