"""Finds added tokens, leftmost and then longest, and takes them out of the text."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from transforms.core.intrinsics import bytes_between, copy, lowest_bit
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate
from transforms.tokenizer.fast import probes, traces, trie
from transforms.tokenizer.fast.edits import skip_back, skip_forward
from transforms.tokenizer.fast.stage import ANY, LETTERS, Parts, Seams, UnsupportedError
from transforms.tokenizer.fast.trie import NONE, ROOT
from transforms.tokenizer.fast.utf8 import CODE_POINTS, char_at, char_before

_LSTRIP, _RSTRIP, _SINGLE_WORD, _IGNORED = 1, 2, 4, 8
_FLAGS = {"lstrip": _LSTRIP, "rstrip": _RSTRIP, "single_word": _SINGLE_WORD, "ignored": _IGNORED}


class _Tables(NamedTuple):
    trie: np.ndarray  # From a token's text to its place in `ids` and `flags`.
    first_bytes: np.ndarray
    ids: np.ndarray
    flags: np.ndarray
    whitespace: np.ndarray
    word_characters: np.ndarray


@dataclasses.dataclass(frozen=True)
class AddedTokens:
    patterns: list[str]
    tables: _Tables
    are_words: bool

    @classmethod
    def build(cls, tokens: Mapping[str, dict[str, Any]], are_words: bool) -> AddedTokens:
        """`tokens` maps the text to look for to the token. An `ignored` one stays text."""
        flags = np.array(
            [sum(bit for name, bit in _FLAGS.items() if token[name]) for token in tokens.values()]
        )
        used, nothing = np.bitwise_or.reduce(flags), np.zeros(CODE_POINTS, bool)
        whitespace = probes.whitespace() if used & (_LSTRIP | _RSTRIP) else nothing
        if used & _RSTRIP and any(whitespace[ord(pattern[0])] for pattern in tokens):
            raise UnsupportedError("added tokens that overlap the space that another swallows")
        tables = _Tables(
            trie.build({pattern.encode(): place for place, pattern in enumerate(tokens)}),
            np.unique([pattern.encode()[0] for pattern in tokens]),
            np.array([token["id"] for token in tokens.values()], np.int32),
            flags,
            whitespace,
            probes.word_characters() if used & _SINGLE_WORD else nothing,
        )
        return cls(list(tokens), tables, are_words)

    def apply(self, parts: Parts) -> None:
        text = parts.text
        matches = allocate(3 * text.size, np.int64)
        count = _find(self.tables, text, matches)
        if not count:
            return
        starts, ends, ids = matches[: 3 * count].reshape(count, 3).T.copy()
        firsts = np.arange(text.items + 1) + starts.searchsorted(text.offsets)
        rest = Ragged(allocate(text.size, np.uint8), np.zeros(firsts[-1] + 1, np.int64))
        places, trace = np.empty(count, np.int64), parts.new_trace()
        _remove(text, starts, ends, rest, places, trace)
        spans = (ends - 1) << 32 | starts
        parts.follow_back(spans)
        parts.split(rest, firsts, trace)
        parts.add_tokens(places, ids.astype(np.int32), spans, self.are_words)

    def seams_after(self, seams: Seams) -> Seams:
        def might_be(chars: np.ndarray, flag: int, edge: int) -> np.ndarray:
            flagged = zip(self.patterns, self.tables.flags, strict=True)
            edges = [ord(pattern[edge]) for pattern, flags in flagged if flags & flag]
            return np.isin(chars, [*edges, ANY] if edges else [])

        before, after = seams.before, seams.after
        space, word = self.tables.whitespace, self.tables.word_characters
        space_before, word_before = space[before] | (before == ANY), word[before] | (before == ANY)
        used = np.bitwise_or.reduce(self.tables.flags)
        keeps_letter = not np.isin(self.tables.first_bytes, LETTERS).any()
        may_precede_token = np.logical_not(seams.before_letter & keeps_letter)
        is_swallowed = bool(used & _RSTRIP) | bool(used & _LSTRIP) & may_precede_token
        unsafe = (
            seams.within(self.patterns)
            | space_before & space[after] & is_swallowed
            | space_before & might_be(after, _LSTRIP, 0)
            | might_be(before, _RSTRIP, -1) & space[after]
            | word_before & might_be(after, _SINGLE_WORD, 0)
            | might_be(before, _SINGLE_WORD, -1) & word[after]
        )
        return seams._replace(safe=~unsafe, keeps_letter=keeps_letter)


@inline
def _touches_word(
    tables: _Tables, text: np.ndarray, part: tuple[int, int], token: tuple[int, int]
) -> bool:
    is_word = tables.word_characters
    return (token[0] > part[0] and is_word[char_before(text, token[0])[0]]) or (
        token[1] < part[1] and is_word[char_at(text, token[1])[0]]
    )


@kernel
def _find(tables: _Tables, parts: Ragged, matches: np.ndarray) -> int:
    """Lists the start, end and id of each token, with the whitespace that it swallows."""
    text, count = parts.values, 0
    part = taken = 0
    at, last = parts.offsets[0], parts.offsets[-1]
    while at < last:
        starts = 0
        for byte in tables.first_bytes:
            starts |= bytes_between(text, at, byte, byte)
        at += lowest_bit(starts)
        if not starts or at >= last:
            continue
        while parts.offsets[part + 1] <= at:
            part += 1
        first, limit = parts.offsets[part], parts.offsets[part + 1]
        start = at
        token, end = trie.longest(tables.trie, ROOT, text, start, limit)
        at = max(end, start + 1)
        flags = _IGNORED if token == NONE else tables.flags[token]
        if flags & _IGNORED:
            continue
        if flags & _SINGLE_WORD and _touches_word(tables, text, (first, limit), (start, end)):
            continue
        if flags & _LSTRIP:
            start = skip_back(tables.whitespace, text, max(first, taken), start)
        if flags & _RSTRIP:
            end = skip_forward(tables.whitespace, text, end, limit)
        matches[3 * count], matches[3 * count + 1] = start, end
        matches[3 * count + 2] = tables.ids[token]
        count, taken = count + 1, end
    return count


@kernel
def _remove(
    parts: Ragged,
    starts: np.ndarray,
    ends: np.ndarray,
    rest: Ragged,
    places: np.ndarray,
    trace: np.ndarray,
) -> None:
    """Leaves a part, even if it is empty, on each side of every token."""
    size, count, token = 0, 0, 0
    for part in range(len(parts.offsets) - 1):
        at, end = parts.offsets[part], parts.offsets[part + 1]
        while token < len(starts) and starts[token] < end:
            count += 1
            size = rest.offsets[count] = copy(parts.values, at, starts[token], rest.values, size)
            places[token], at = count, ends[token]
            traces.note(trace, size, at)
            token += 1
        count += 1
        size = rest.offsets[count] = copy(parts.values, at, end, rest.values, size)
