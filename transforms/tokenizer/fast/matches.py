"""Stages that split at the matches of a regular expression, or replace them."""

import dataclasses
from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import copy, load
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate
from transforms.tokenizer.fast import traces
from transforms.tokenizer.fast.automaton import Automaton, match_end, read
from transforms.tokenizer.fast.edits import room_for
from transforms.tokenizer.fast.stage import ANY, Parts, Seams


class Behavior(NamedTuple):
    """What becomes of the matches, and of the gaps between them."""

    keeps_matches: bool = True
    keeps_gaps: bool = True
    splits_before: bool = True
    splits_after: bool = True


@dataclasses.dataclass(frozen=True)
class Split:
    automaton: Automaton
    behavior: Behavior = Behavior()

    def over_bytes(self) -> Split:
        return Split(self.automaton.over_bytes(), self.behavior)

    def apply(self, parts: Parts) -> None:
        text = parts.text
        words = Ragged(allocate(text.size, np.uint8), allocate(text.size + 1, np.int64))
        firsts, trace = np.empty(text.items + 1, np.int64), parts.new_trace()
        _split(self.automaton, self.behavior, text, words, firsts, trace)
        parts.split(Ragged(words.values, words.offsets[: firsts[-1] + 1]), firsts, trace)

    def seams_after(self, seams: Seams) -> Seams:
        is_split = self.automaton.always_starts_at(seams.after) & self.behavior.splits_before
        return seams._replace(
            safe=self.automaton.stops_at(seams), settled=is_split | (not self.behavior.keeps_gaps)
        )


@dataclasses.dataclass(frozen=True)
class ReplaceMatches:
    """`content` is not empty."""

    automaton: Automaton
    content: str

    def apply(self, parts: Parts) -> None:
        text, content = parts.text, Ragged.of([self.content.encode()])
        result, trace = room_for(text, text.size * content.size), parts.new_trace()
        _replace(self.automaton, content, text, result, trace)
        parts.rewrite(result, trace)

    def seams_after(self, seams: Seams) -> Seams:
        automaton = self.automaton
        is_replaced = automaton.always_starts_at(seams.after)
        return Seams(
            np.where(automaton.never_takes(seams.before), seams.before, ANY),
            np.where(is_replaced, ord(self.content[0]), seams.after),
            automaton.stops_at(seams) & (is_replaced | automaton.never_takes(seams.after)),
        )


@inline
def _next_match(automaton: Automaton, text: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Its start and end. Both are `end` if there is none."""
    while at < end:
        found = match_end(automaton, text, at, end)
        if found > at:
            return at, found
        at += read(automaton, text, at)[1]
    return end, end


@inline
def _append(
    text: np.ndarray, start: int, end: int, words: Ragged, count: int, trace: np.ndarray
) -> int:
    traces.note(trace, load(words.offsets, count), start)
    words.offsets[count + 1] = copy(text, start, end, words.values, load(words.offsets, count))
    return count + 1


@kernel
def _split(
    automaton: Automaton,
    behavior: Behavior,
    parts: Ragged,
    words: Ragged,
    firsts: np.ndarray,
    trace: np.ndarray,
) -> None:
    text = parts.values
    count = firsts[0] = words.offsets[0] = 0
    for part in range(len(firsts) - 1):
        word = at = parts.offsets[part]
        end = parts.offsets[part + 1]
        while at < end:
            start, at = _next_match(automaton, text, at, end)
            if behavior.splits_before:
                if behavior.keeps_gaps and word < start:
                    count = _append(text, word, start, words, count, trace)
                word = start
            if (behavior.splits_after or at == end) and word < at:
                if behavior.keeps_matches:
                    count = _append(text, word, at, words, count, trace)
                word = at
        firsts[part + 1] = count


@kernel
def _replace(
    automaton: Automaton, content: Ragged, parts: Ragged, result: Ragged, trace: np.ndarray
) -> None:
    text, size = parts.values, 0
    for part in range(len(parts.offsets) - 1):
        at, end = parts.offsets[part], parts.offsets[part + 1]
        while at < end:
            start, stop = _next_match(automaton, text, at, end)
            size, at = copy(text, at, start, result.values, size), stop
            if start < stop:
                traces.note_replacement(trace, size, content.offsets[1], stop)
                size = copy(content.values, 0, content.offsets[1], result.values, size)
        result.offsets[part + 1] = size
