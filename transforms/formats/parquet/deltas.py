"""Parquet's DELTA_BINARY_PACKED, which suits offsets, as they rise in small steps.

Each step takes whole bytes, which zstd compresses better than it does packed bits.
"""

import numpy as np

from transforms.core.intrinsics import load, store
from transforms.core.jit import inline
from transforms.formats.parquet.levels import varint

_BLOCK, _MINIBLOCK = 128, 32


@inline
def write(values: np.ndarray, start: int, end: int, data: np.ndarray, at: int) -> int:
    """Takes at most five bytes for each 32-bit value, and 160 more. Returns the end."""
    for number in (_BLOCK, _BLOCK // _MINIBLOCK, end - start):
        at = varint(data, at, number)
    at = _zigzag(data, at, load(values, start) if start < end else 0)
    for first in range(start + 1, end, _BLOCK):
        at = _write_block(values, first, min(first + _BLOCK, end), data, at)
    return at


@inline
def _write_block(values: np.ndarray, start: int, end: int, data: np.ndarray, at: int) -> int:
    """The least step, the bits that each miniblock takes, and each step less the least."""
    least = most = _step(values, start)
    for i in range(start, end):
        least, most = min(least, _step(values, i)), max(most, _step(values, i))
    spread = most - least
    width = 1 + (spread >= 2**8) + 2 * (spread >= 2**16)  # 1, 2 or 4 bytes.
    at = _zigzag(data, at, least)
    for first in range(start, start + _BLOCK, _MINIBLOCK):
        store(data, at, 8 * width * (first < end))
        at += 1
    for i in range(start, end):
        for byte in range(4):  # The next step covers those beyond the width.
            store(data, at + byte, (_step(values, i) - least) >> (8 * byte))
        at += width
    missing = (start - end) % _MINIBLOCK  # The last miniblock is written whole.
    for _ in range(missing * width):
        store(data, at, 0)
        at += 1
    return at


@inline
def _step(values: np.ndarray, i: int) -> int:
    """It wraps round, as readers expect."""
    return (load(values, i) - load(values, i - 1) + 2**31) % 2**32 - 2**31


@inline
def _zigzag(data: np.ndarray, at: int, number: int) -> int:
    return varint(data, at, (number << 1) ^ (number >> 63))
