"""Cuts raw text into short pieces that can be encoded, and so cached, each on its own.

Whether a cut between two characters can change an id depends on the whole tokenizer. Every stage
is asked about every pair once, and the answers are kept in a table.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import (
    VECTOR_BYTES,
    bytes_between,
    list_bits,
    load,
    load_word,
    lowest_bit,
    store,
)
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate
from transforms.tokenizer.fast.probes import SURROGATES
from transforms.tokenizer.fast.stage import Model, Parts, Seams, Stage
from transforms.tokenizer.fast.utf8 import ASCII, char_before

_LF, _SPACE = b"\n "
_BASIC_PLANE = 0x10000
_STRETCH = 2**12  # Bytes whose places are listed, and then judged: two loops that seldom branch.


class _Tables(NamedTuple):
    """Whether a cut is allowed."""

    by_bytes: np.ndarray  # By the byte after the cut and the byte before it.
    before_space: np.ndarray  # By code point, where the byte before is not enough to tell.


@dataclasses.dataclass(frozen=True)
class Cuts:
    tables: _Tables

    def apply(self, parts: Parts) -> None:
        text = parts.text
        offsets, firsts = allocate(text.size + 1, np.int64), np.empty(text.items + 1, np.int64)
        _cut(self.tables, text, offsets, firsts, allocate(_STRETCH, np.int16))
        parts.split(Ragged(text.values, offsets[: firsts[-1] + 1]), firsts)

    def seams_after(self, seams: Seams) -> None:
        return None


def place_cuts(stages: Sequence[Stage], model: Model | None) -> tuple[list[Stage], list[Stage]]:
    """The stages that run on whole texts, the last of which cuts, and those that run on pieces.

    Without a `model`, no cut lies inside a word.
    """
    wide = np.r_[ASCII : SURROGATES.start, SURROGATES.stop : _BASIC_PLANE]
    after, before = np.divmod(np.arange(ASCII * ASCII), ASCII)
    seams = Seams(np.append(before, wide), np.append(after, np.full(len(wide), _SPACE)))
    # Between two spaces, `_worth_cutting` offers a place only if a letter follows them.
    seams = seams._replace(before_letter=np.maximum(seams.before, seams.after) <= _SPACE)
    whole = max(
        (n + 1 for n, stage in enumerate(stages) if not stage.seams_after(seams)), default=0
    )
    allowed = _allowed(seams, stages[whole:], model)

    by_bytes = np.zeros((256, 256), np.uint8)
    by_bytes[after, before] = allowed[: len(before)]
    by_bytes[_SPACE, ASCII:] = True
    before_space = np.zeros(_BASIC_PLANE + 1, np.uint8)
    before_space[wide] = allowed[len(before) :]
    return [*stages[:whole], Cuts(_Tables(by_bytes, before_space))], list(stages[whole:])


def _allowed(seams: Seams, stages: Sequence[Stage], model: Model | None) -> np.ndarray:
    allowed = np.zeros(len(seams.before), bool)
    open_ = np.arange(len(allowed))
    for stage in stages:
        later = stage.seams_after(seams)
        assert later is not None
        safe = np.broadcast_to(later.safe, len(open_))
        allowed[open_[safe & later.settled]] = True
        going_on = safe & np.logical_not(later.settled)
        before_letter = np.asarray(seams.before_letter)[going_on] & later.keeps_letter
        open_, seams = open_[going_on], Seams(later.before[going_on], later.after[going_on])
        seams = seams._replace(before_letter=before_letter)
    allowed[open_] = model.separates(seams) if model else False
    return allowed


@inline
def _letters(text: np.ndarray, at: int) -> int:
    return bytes_between(text, at, 0x41, 0x5A) | bytes_between(text, at, 0x61, 0x7A)


@inline
def _digits(text: np.ndarray, at: int) -> int:
    return bytes_between(text, at, 0x30, 0x39)


@inline
def _first_bits(count: int) -> int:
    return -1 if count >= VECTOR_BYTES else (1 << count) - 1


@inline
def _worth_cutting(text: np.ndarray, at: int, end: int) -> int:
    """A mask of the 64 places from `at` where a word starts or ends. It keeps the space before."""
    space = bytes_between(text, at, 0, _SPACE)
    after_text = space & ~bytes_between(text, at - 1, 0, _SPACE)
    before_letter = space & _letters(text, at + 1) & _first_bits(end - at - 1)
    edges = _letters(text, at - 1) ^ _letters(text, at) | _digits(text, at - 1) ^ _digits(text, at)
    after_visible = bytes_between(text, at - 1, _SPACE + 1, ASCII - 1)
    line_starts = bytes_between(text, at - 1, _LF, _LF) & ~space
    places = after_text | before_letter | edges & after_visible | line_starts
    return places & _first_bits(end - at)


@inline
def _without_forbidden(before_space: np.ndarray, text: np.ndarray, at: int, mask: int) -> int:
    """Judges the places that follow a character of several bytes."""
    after_wide = mask & bytes_between(text, at - 1, ASCII, 0xFF)
    while after_wide:
        bit = lowest_bit(after_wide)
        char = char_before(text, at + bit)[0]
        mask ^= (1 - load(before_space, min(char, _BASIC_PLANE))) << bit
        after_wide &= after_wide - 1
    return mask


@inline
def _list_places(
    tables: _Tables, text: np.ndarray, start: int, end: int, places: np.ndarray
) -> int:
    count = 0
    for at in range(start, min(start + _STRETCH, end), VECTOR_BYTES):
        mask = _without_forbidden(tables.before_space, text, at, _worth_cutting(text, at, end))
        count = list_bits(mask, at - start, places, count)
    return count


@kernel
def _cut(
    tables: _Tables, texts: Ragged, offsets: np.ndarray, firsts: np.ndarray, places: np.ndarray
) -> None:
    text, count = texts.values, 0
    for item in range(len(firsts) - 1):
        start, end = texts.offsets[item], texts.offsets[item + 1]
        firsts[item], offsets[count] = count, start
        count += start < end
        for at in range(start + 1, end, _STRETCH):
            for i in range(_list_places(tables, text, at, end, places)):
                place = at + load(places, i)
                store(offsets, count, place)
                count += load(tables.by_bytes, load_word(text, place - 1) & 0xFFFF)
    firsts[-1], offsets[count] = count, texts.offsets[-1]
