"""Stages that replace, add or strip literal text."""

import dataclasses

import numpy as np

from transforms.core.intrinsics import copy, load
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate, with_slack
from transforms.tokenizer.fast import traces
from transforms.tokenizer.fast.stage import ANY, Parts, Seams
from transforms.tokenizer.fast.utf8 import char_at, char_before


def room_for(text: Ragged, size: int, dtype: type = np.uint8) -> Ragged:
    """An unfilled result with as many items as `text`, and room for `size` values."""
    return Ragged(allocate(size, dtype), np.zeros(text.items + 1, np.int64))


def _bytes(text: str) -> np.ndarray:
    data = text.encode()
    return with_slack(np.frombuffer(data, np.uint8))[: len(data)]


@dataclasses.dataclass(frozen=True)
class Replace:
    """Replaces a literal or, with `runs`, the literal and any repeats of its last byte."""

    pattern: str
    content: str
    runs: bool = False

    def apply(self, parts: Parts) -> None:
        pattern, content, text = _bytes(self.pattern), _bytes(self.content), parts.text
        if _may_hold(text, pattern[0]):
            growth = max(-(-len(content) // len(pattern)), 1)
            result, trace = room_for(text, text.size * growth), parts.new_trace()
            _replace(pattern, content, self.runs, text, result, trace)
            parts.rewrite(result, trace)

    def seams_after(self, seams: Seams) -> Seams | None:
        if self.runs or not self.content:
            return None
        ends, starts = seams.before == ord(self.pattern[-1]), seams.after == ord(self.pattern[0])
        if len(self.pattern) > 1:
            return Seams(
                np.where(ends, ANY, seams.before),
                seams.after,
                ~starts & ~seams.within([self.pattern]),
            )
        return Seams(
            np.where(ends, ord(self.content[-1]), seams.before),
            np.where(starts, ord(self.content[0]), seams.after),
        )


@dataclasses.dataclass(frozen=True)
class Prefix:
    """Puts `mark` before parts that are not empty.

    Attributes:
        unless: Characters that make it needless, if the part starts with one.
        first_only: Only at the very start of a text.
    """

    mark: str
    unless: tuple[str, ...] = ()
    first_only: bool = False
    needs_whole_texts: bool = False

    def apply(self, parts: Parts) -> None:
        mark, text = _bytes(self.mark), parts.text
        wanted = np.full(text.items, not self.first_only)
        if self.first_only:
            wanted[parts.firsts[:-1]] = True
        result, trace = room_for(text, text.size + len(mark) * text.items), parts.new_trace()
        _prefix(mark, wanted, np.array(list(map(ord, self.unless)), np.int64), text, result, trace)
        parts.rewrite(result, trace)

    def seams_after(self, seams: Seams) -> Seams | None:
        is_needless = np.isin(seams.after, list(map(ord, self.unless)))
        return None if self.needs_whole_texts else seams._replace(safe=is_needless)


@dataclasses.dataclass(frozen=True)
class Strip:
    whitespace: np.ndarray
    left: bool
    right: bool

    def apply(self, parts: Parts) -> None:
        result, trace = room_for(parts.text, parts.text.size), parts.new_trace()
        _strip(self.whitespace, self.left, self.right, parts.text, result, trace)
        parts.rewrite(result, trace)

    def seams_after(self, seams: Seams) -> None:
        return None


def _may_hold(text: Ragged, byte: int) -> bool:
    return bool((text.flat == byte).any())


@inline
def skip_forward(members: np.ndarray, text: np.ndarray, at: int, end: int) -> int:
    """The end of the run of `members` that starts at `at`."""
    while at < end:
        char, size = char_at(text, at)
        if not members[char]:
            break
        at += size
    return at


@inline
def skip_back(members: np.ndarray, text: np.ndarray, start: int, at: int) -> int:
    """The start of the run of `members` that ends at `at`."""
    while at > start:
        char, size = char_before(text, at)
        if not members[char]:
            break
        at -= size
    return at


@inline
def _starts_with(literal: np.ndarray, text: np.ndarray, at: int, end: int) -> bool:
    matched = 0
    while matched < min(len(literal), end - at) and load(text, at + matched) == literal[matched]:
        matched += 1
    return matched == len(literal)


@inline
def _write(literal: np.ndarray, target: np.ndarray, at: int) -> int:
    for i in range(len(literal)):
        target[at + i] = literal[i]
    return at + len(literal)


@kernel
def _replace(
    pattern: np.ndarray,
    content: np.ndarray,
    runs: bool,
    parts: Ragged,
    result: Ragged,
    trace: np.ndarray,
) -> None:
    text, size = parts.values, 0
    for part in range(len(parts.offsets) - 1):
        at, end = parts.offsets[part], parts.offsets[part + 1]
        while at < end:
            if load(text, at) == pattern[0] and _starts_with(pattern, text, at, end):
                at += len(pattern)
                while runs and at < end and text[at] == pattern[-1]:
                    at += 1
                traces.note_replacement(trace, size, len(content), at)
                size = _write(content, result.values, size)
            else:
                result.values[size] = load(text, at)
                size, at = size + 1, at + 1
        result.offsets[part + 1] = size


@kernel
def _prefix(
    mark: np.ndarray,
    wanted: np.ndarray,
    unless: np.ndarray,
    parts: Ragged,
    result: Ragged,
    trace: np.ndarray,
) -> None:
    size = 0
    for part in range(len(wanted)):
        start, end = parts.offsets[part], parts.offsets[part + 1]
        is_wanted = wanted[part] and start < end
        for char in unless:
            is_wanted = is_wanted and char_at(parts.values, start)[0] != char
        if is_wanted:
            traces.note_change(trace, (size, size + len(mark)), (start, start))
            size = _write(mark, result.values, size)
        size = result.offsets[part + 1] = copy(parts.values, start, end, result.values, size)


@kernel
def _strip(
    whitespace: np.ndarray,
    left: bool,
    right: bool,
    parts: Ragged,
    result: Ragged,
    trace: np.ndarray,
) -> None:
    text, size = parts.values, 0
    for part in range(len(parts.offsets) - 1):
        start, end = parts.offsets[part], parts.offsets[part + 1]
        start = skip_forward(whitespace, text, start, end) if left else start
        end = skip_back(whitespace, text, start, end) if right else end
        traces.note(trace, size, start)
        size = result.offsets[part + 1] = copy(text, start, end, result.values, size)
