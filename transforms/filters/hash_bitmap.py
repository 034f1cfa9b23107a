"""A bitmap of 64-bit hashes, which rules out most other hashes with one read."""

import numpy as np

from transforms.core.intrinsics import load
from transforms.core.jit import inline

_BITS_PER_HASH = 32
_BYTE_SHIFT, _BIT_SHIFT = 24, 60  # The parts of a hash that choose its byte and bit in the bitmap.


def build_bitmap(hashes: np.ndarray, min_length: int = 1) -> np.ndarray:
    """`min_length` is in bytes, and must be a power of two."""
    length = max(1 << (len(hashes) * _BITS_PER_HASH // 8).bit_length(), min_length)
    bitmap = np.zeros(length, np.uint8)
    bits = (1 << ((hashes >> _BIT_SHIFT) & 7)).astype(np.uint8)
    np.bitwise_or.at(bitmap, (hashes >> _BYTE_SHIFT) & (length - 1), bits)
    return bitmap


@inline
def get_byte_index(bitmap: np.ndarray, value: int) -> int:
    return (value >> _BYTE_SHIFT) & (len(bitmap) - 1)


@inline
def may_contain(bitmap: np.ndarray, value: int) -> bool:
    bits = load(bitmap, get_byte_index(bitmap, value))
    return (bits >> ((value >> _BIT_SHIFT) & 7)) & 1 != 0
