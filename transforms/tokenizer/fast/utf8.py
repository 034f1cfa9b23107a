"""Reading code points from valid UTF-8, in kernels."""

from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import VECTOR_BYTES, bytes_between, count_bits, load, usually
from transforms.core.jit import inline

ASCII = 0x80
CODE_POINTS = 0x110000


@inline
def char_size(first_byte: int) -> int:
    return 1 + (first_byte >= 0xC0) + (first_byte >= 0xE0) + (first_byte >= 0xF0)


@inline
def continues(byte: int) -> bool:
    return byte & 0xC0 == 0x80


@inline
def char_at(text: np.ndarray, at: int) -> tuple[int, int]:
    """The code point that starts at `at`, and its size."""
    first = load(text, at)
    if first < ASCII:
        return first, 1
    char = (first & 0x1F) << 6 | load(text, at + 1) & 0x3F
    if first < 0xE0:
        return char, 2
    char = char << 6 | load(text, at + 2) & 0x3F
    if first < 0xF0:
        return char, 3
    return (char & 0x7FFF) << 6 | load(text, at + 3) & 0x3F, 4


@inline
def char_before(text: np.ndarray, at: int) -> tuple[int, int]:
    """The code point that ends at `at`, and its size."""
    at -= 1
    while continues(load(text, at)):
        at -= 1
    return char_at(text, at)


class Counter(NamedTuple):
    """Numbers the characters of a text, 64 bytes at a time."""

    at: int
    before: int  # The characters that start before `at`.
    starts: int  # A mask of where the next do.


@inline
def counter_from(text: np.ndarray, at: int, before: int = 0) -> Counter:
    return Counter(at, before, ~bytes_between(text, at, 0x80, 0xBF))


@inline
def count_through(text: np.ndarray, counter: Counter, place: int) -> tuple[int, Counter]:
    """How many characters start up to and including `place`, which must not go back."""
    while not usually(place < counter.at + VECTOR_BYTES):
        before = counter.before + count_bits(counter.starts)
        counter = counter_from(text, counter.at + VECTOR_BYTES, before)
    later = VECTOR_BYTES - 1 - (place - counter.at)
    return counter.before + count_bits(counter.starts << later), counter
