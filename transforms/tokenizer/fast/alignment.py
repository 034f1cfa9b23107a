"""From the bytes of each token to what the reference reports: trimmed characters, and words."""

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core.intrinsics import choose, load, store, usually
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate
from transforms.tokenizer import reference
from transforms.tokenizer.fast import probes
from transforms.tokenizer.fast.edits import skip_back, skip_forward
from transforms.tokenizer.fast.engine import batches
from transforms.tokenizer.fast.locating import IS_LOST, STANDS_ALONE, STARTS_WORD, Locator, Tokens
from transforms.tokenizer.fast.trie import NONE
from transforms.tokenizer.fast.utf8 import count_through, counter_from
from transforms.tokenizer.reference import Aligned
from transforms.tokenizer.steps import (
    SPACE_MARK,
    normalizer_steps,
    post_processor_steps,
    vocabulary,
)

_SWALLOWS = -1  # In place of a count of spaces, where the text decides it.


class Conventions(NamedTuple):
    """What a tokenizer's offsets and words depend on, besides its stages.

    Attributes:
        trimmed: By id, the spaces that the post-processor takes off each end of a span.
        starts_word: By id. For `sentencepiece`, a word starts at each mark.
        whitespace: By code point. Empty if nothing is trimmed.
        keeps_first_space: The post-processor takes one space at the start for its own.
    """

    trimmed: np.ndarray
    starts_word: np.ndarray
    whitespace: np.ndarray
    keeps_first_space: bool

    @classmethod
    def build(cls, definition: dict[str, Any]) -> Conventions | None:
        """None if spaces are trimmed that neither a token's id nor the original text shows."""
        added, processing = definition["added_tokens"], post_processor_steps(definition)
        normalize = reference.normalizer(json.dumps(definition["normalizer"]))
        written = {id_: token for token, id_ in vocabulary(definition).items()}
        starts_word = np.zeros(max([*written, *(token["id"] for token in added)]) + 1, np.uint8)
        trimmed, whitespace = np.zeros((len(starts_word), 2), np.int32), np.empty(0, bool)
        if "sentencepiece" in definition:
            starts_word[list(written)] = [each.startswith(SPACE_MARK) for each in written.values()]
        elif any(step.get("trim_offsets") for step in processing):
            swallowing = [token for token in added if token["lstrip"] or token["rstrip"]]
            is_hidden = normalizer_steps(definition) and any(t["normalized"] for t in swallowing)
            if is_hidden or definition["model"]["type"] == "Unigram":
                return None
            for token in added:
                written[token["id"]] = (normalize if token["normalized"] else str)(token["content"])
            trimmed[list(written)] = list(map(reference.spaces_around, written.values()))
            trimmed[[token["id"] for token in swallowing]] = _SWALLOWS
            whitespace = probes.whitespace()
        keeps_space = bool(len(whitespace)) and reference.keeps_first_space(processing)
        return cls(trimmed, starts_word, whitespace, keeps_space)


@dataclasses.dataclass(frozen=True)
class Aligner:
    locator: Locator
    conventions: Conventions

    def align(self, texts: pa.Array, with_words: bool) -> tuple[Aligned, np.ndarray]:
        """Also the indices of the texts that were lost, of which only the ids mean anything."""
        aligned, is_lost = zip(*(self._align(b, with_words) for b in batches(texts)), strict=True)
        return Aligned.join(aligned), np.flatnonzero(np.concatenate(is_lost))

    def _align(self, texts: Ragged, with_words: bool) -> tuple[Aligned, np.ndarray]:
        tokens, is_lost = self.locator.locate(texts)
        size, offsets = tokens.ids.size, np.zeros(texts.items + 1, np.int64)
        ids, spans = (Ragged(column.values, offsets) for column in tokens[:2])
        opening = allocate(size, np.int64) if self.conventions.keeps_first_space else spans.values
        words = Ragged(allocate(size * with_words, np.int32), offsets)
        if with_words:
            _number_words(self.conventions.starts_word, tokens, words.values)
        _finish(self.conventions, texts, tokens, Ragged(opening, offsets), is_lost)
        opening_spans = spans if opening is spans.values else Ragged(opening, offsets)
        return Aligned(ids, spans, opening_spans, words if with_words else None), is_lost


@kernel
def _number_words(starts_word: np.ndarray, tokens: Tokens, words: np.ndarray) -> None:
    (ids, offsets), count = tokens.ids, 0
    for item in range(len(offsets) - 1):
        word, follows_word = -1, 1
        for token in range(offsets[item], offsets[item + 1]):
            id_, flags = load(ids, token), load(tokens.flags.values, token)
            if id_ == NONE:
                word += flags & STARTS_WORD != 0
                continue
            word += (
                follows_word | load(starts_word, id_) | flags & (STARTS_WORD | STANDS_ALONE)
            ) > 0
            store(words, count, word)
            count, follows_word = count + 1, flags & STANDS_ALONE


@inline
def _count_chars(text: np.ndarray, start: int, end: int) -> int:
    return count_through(text, counter_from(text, start), end - 1)[0] if start < end else 0


@inline
def _spaces_around(
    conventions: Conventions, id_: int, text: np.ndarray, start: int, end: int
) -> tuple[int, int]:
    leading, trailing = load(conventions.trimmed, 2 * id_), load(conventions.trimmed, 2 * id_ + 1)
    if not usually(leading != _SWALLOWS):
        leading = _count_chars(text, start, skip_forward(conventions.whitespace, text, start, end))
        trailing = _count_chars(text, skip_back(conventions.whitespace, text, start, end), end)
    return leading, trailing


@inline
def _trimmed(start: int, end: int, spaces: tuple[int, int], keeps_one: bool) -> int:
    leading, trailing = spaces
    start = choose(keeps_one & (leading == 1), start, min(start + leading, end))
    end = choose(end >= trailing, max(end - trailing, start), end)
    return end << 32 | start


@kernel
def _finish(
    conventions: Conventions, texts: Ragged, tokens: Tokens, opening: Ragged, is_lost: np.ndarray
) -> None:
    """Rewrites the tokens in place, without their stand-ins. `opening` gets the new offsets."""
    text, (ids, offsets), spans = texts.values, tokens.ids, tokens.spans.values
    count, trims, keeps = 0, len(conventions.whitespace) > 0, conventions.keeps_first_space
    for item in range(len(is_lost)):
        counter, flags, opener = counter_from(text, texts.offsets[item]), 0, count
        for token in range(offsets[item], offsets[item + 1]):
            id_, flags = load(ids, token), flags | load(tokens.flags.values, token)
            if id_ == NONE:
                continue
            first, last = load(spans, token) & 0xFFFFFFFF, load(spans, token) >> 32
            start, counter = count_through(text, counter, first)
            end, counter = count_through(text, counter, last)
            start -= 1
            store(ids, count, id_)
            if trims:
                spaces = _spaces_around(conventions, id_, text, first, last + 1)
                is_first = (start == 0) | (count == opener)
                store(opening.values, count, _trimmed(start, end, spaces, keeps))
                store(spans, count, _trimmed(start, end, spaces, keeps & is_first))
            else:
                store(spans, count, end << 32 | start)
            count += 1
        opening.offsets[item + 1] = count
        is_lost[item] |= flags & IS_LOST != 0
