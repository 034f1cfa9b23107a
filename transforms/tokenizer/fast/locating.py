"""Finds the bytes that each token came from, by following it back through the stages' traces.

As with ids, that is done once for each distinct piece of text. The pieces' tokens, with their
places in the piece, have a cache of their own.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from transforms.core.intrinsics import load, store
from transforms.core.jit import kernel
from transforms.core.ragged import SLACK, Ragged, allocate, offsets_of
from transforms.tokenizer.fast import program
from transforms.tokenizer.fast.cache import Cache
from transforms.tokenizer.fast.cuts import place_cuts
from transforms.tokenizer.fast.engine import HandedOver
from transforms.tokenizer.fast.matches import Split
from transforms.tokenizer.fast.stage import Model, Parts, Stage
from transforms.tokenizer.fast.trie import NONE
from transforms.tokenizer.reference import halves
from transforms.tokenizer.steps import is_byte_level, splitting_steps, vocabulary

# A token's flags.
STANDS_ALONE = 1  # It is a word, so the next token starts another.
STARTS_WORD = 2
IS_LOST = 4  # Only the reference can give the offsets of its text.
_ENDS_PIECE = 8

_AFFIXES = "continuing_subword_prefix", "end_of_word_suffix"
_FIELDS = 4  # In the cache, a token is its id, its first and last byte, and its flags.
_CACHE_ENTRIES = 2**19

Measure = Callable[[bytes], list[tuple[int, int]] | None]
"""The first and last byte of each token of a word, if the reference can tell."""


class Tokens(NamedTuple):
    """Columns with the same offsets. A word or piece without tokens has one whose id is NONE.

    Attributes:
        spans: The first and the last byte, as the halves of one integer.
    """

    ids: Ragged
    spans: Ragged
    flags: Ragged


@dataclasses.dataclass(frozen=True)
class Route:
    """A tokenizer's stages, arranged so that they keep offsets and words as well as ids.

    Attributes:
        has_words: A stage splits words. Every cut then lies between two, and otherwise none does.
        sizes: By id, the bytes of a word that a token takes. 0 for the unknown token.
    """

    text_stages: list[Stage]
    piece_stages: list[Stage]
    has_words: bool
    sizes: np.ndarray

    @classmethod
    def build(cls, definition: dict[str, Any], split_special_tokens: bool, model: Model) -> Route:
        stages = program.stages(definition, split_special_tokens, for_offsets=True)
        has_words = any(isinstance(stage, Split) for stage in stages)
        return cls(*place_cuts(stages, None if has_words else model), has_words, _sizes(definition))


class Locator:
    """Threads can share one."""

    def __init__(
        self, route: Route, model: Model, measure: Measure, handed_over: HandedOver
    ) -> None:
        self._route, self._model, self._measure = route, model, measure
        self._handed_over = handed_over
        self._pieces = Cache(_CACHE_ENTRIES, _FIELDS)

    def locate(self, texts: Ragged) -> tuple[Tokens, np.ndarray]:
        """Also which texts a stage has lost. Their offsets must start at 0."""
        return self._run(self._route.text_stages, texts, self._in_pieces)

    def _run(
        self, stages: Sequence[Stage], texts: Ragged, locate: Callable[[Parts], Tokens]
    ) -> tuple[Tokens, np.ndarray]:
        parts = Parts(texts, is_traced=True)
        for stage in stages:
            stage.apply(parts)
        tokens = locate(parts)
        parts.follow_back(tokens.spans.flat)
        self._handed_over.size += parts.handed_over
        if found := parts.tokens:
            own = found.ids, found.spans, found.are_words * STANDS_ALONE
            tokens = Tokens(*map(parts.with_tokens, tokens, own, strict=True))
        return tokens, parts.is_lost

    def _in_pieces(self, parts: Parts) -> Tokens:
        room = parts.text.size + parts.text.items  # Only the pages in use take memory.
        columns = [allocate(room, dtype) for dtype in (np.int32, np.int64, np.uint8)]
        offsets = np.zeros(len(parts.edges), np.int64)
        for pieces, edges in self._pieces.shares(parts.text, parts.edges):
            cached, count = self._pieces.encode(pieces, edges, self._for_the_cache), offsets[-1]
            offsets += cached.offsets // _FIELDS
            if offsets[-1] > room:  # A normalizer has made the text longer.
                room = 2 * offsets[-1]
                columns = [np.resize(column, room + SLACK) for column in columns]
            _unpack(cached.flat, pieces.offsets, *(column[count:] for column in columns))
        return Tokens(*(Ragged(column, offsets) for column in columns))

    def _for_the_cache(self, pieces: Ragged) -> Ragged:
        tokens, is_lost = self._run(self._route.piece_stages, pieces, self._in_words)
        tokens = _with_stand_ins(tokens, tokens.ids.lengths == 0, 0)
        packed = Ragged(allocate(_FIELDS * tokens.ids.size, np.int32), _FIELDS * tokens.ids.offsets)
        _pack(tokens, pieces.offsets, is_lost, packed.values)
        return packed

    def _in_words(self, parts: Parts) -> Tokens:
        words, ids = parts.text, self._model.encode(parts.text)
        spans = Ragged(allocate(ids.size, np.int64), ids.offsets)
        is_measured = np.empty(words.items, bool)
        _measure(self._route.sizes, words.offsets, ids, spans.values, is_measured)
        for word in np.flatnonzero(~is_measured).tolist():
            parts.handed_over += len(words.item(word))
            places = self._measure(words.item(word).tobytes())
            # A character that the model drops shifts the rest of its word, even beyond a cut.
            if places is None or not (self._route.has_words or 0 in self._route.sizes):
                parts.lose(words.offsets[word : word + 1])
            elif places:
                halves(spans.item(word))[:] = places + words.offsets[word]
        flags = Ragged(np.zeros(ids.size, np.uint8), ids.offsets)
        flags.values[ids.offsets[:-1][ids.lengths > 0]] = STARTS_WORD * self._route.has_words
        is_dropped = (ids.lengths == 0) & (words.lengths > 0)
        tokens = _with_stand_ins(Tokens(ids, spans, flags), is_dropped, STARTS_WORD)
        return Tokens(*(column.grouped(parts.edges) for column in tokens))


def _sizes(definition: dict[str, Any]) -> np.ndarray:
    """Never too large, so that a word's sizes add up only if each is right."""
    model, ids = definition["model"], vocabulary(definition)
    prefix, suffix = (model.get(key) or "" for key in _AFFIXES)
    byte_level = is_byte_level(splitting_steps(definition))

    def size(token: str) -> int:
        if model.get("byte_fallback") and re.fullmatch("<0x[0-9A-F]{2}>", token):
            return 1
        bare = token.removeprefix(prefix).removesuffix(suffix)
        return max(len(bare if byte_level else bare.encode()), 1)

    sizes = np.full(max(ids.values()) + 1, 2**30, np.int32)
    np.minimum.at(sizes, list(ids.values()), list(map(size, ids)))
    if (unknown := model.get("unk_id", ids.get(model.get("unk_token")))) is not None:
        sizes[unknown] = 0
    return sizes


def _with_stand_ins(tokens: Tokens, is_empty: np.ndarray, flags: int) -> Tokens:
    if not is_empty.any():
        return tokens
    places, offsets = tokens.ids.offsets[:-1][is_empty], tokens.ids.offsets + offsets_of(is_empty)
    filled = zip(tokens, (NONE, 0, flags), strict=True)
    return Tokens(*(Ragged(np.insert(each.flat, places, fill), offsets) for each, fill in filled))


@kernel
def _measure(
    sizes: np.ndarray, words: np.ndarray, ids: Ragged, spans: np.ndarray, is_measured: np.ndarray
) -> None:
    """An unknown token takes what the others leave of its word."""
    for word in range(len(is_measured)):
        at, first, last = words[word], ids.offsets[word], ids.offsets[word + 1]
        rest, unknowns = words[word + 1] - at, 0
        for token in range(first, last):
            size = load(sizes, load(ids.values, token))
            rest, unknowns = rest - size, unknowns + (size == 0)
        is_measured[word] = rest > 0 if unknowns == 1 else rest == 0 and unknowns == 0
        for token in range(first, last):
            size = (load(sizes, load(ids.values, token)) or rest) * is_measured[word]
            store(spans, token, max(at + size - 1, at) << 32 | at)
            at += size


@kernel
def _pack(tokens: Tokens, pieces: np.ndarray, is_lost: np.ndarray, cached: np.ndarray) -> None:
    ids, offsets = tokens.ids
    for piece in range(len(is_lost)):
        for token in range(offsets[piece], offsets[piece + 1]):
            at, span = _FIELDS * token, load(tokens.spans.values, token)
            store(cached, at, load(ids, token))
            store(cached, at + 1, (span & 0xFFFFFFFF) - load(pieces, piece))
            store(cached, at + 2, (span >> 32) - load(pieces, piece))
            store(cached, at + 3, load(tokens.flags.values, token))
        cached[_FIELDS * offsets[piece + 1] - 1] |= _ENDS_PIECE | IS_LOST * is_lost[piece]


@kernel
def _unpack(
    cached: np.ndarray, pieces: np.ndarray, ids: np.ndarray, spans: np.ndarray, flags: np.ndarray
) -> None:
    piece = 0
    for token in range(len(cached) // _FIELDS):
        at, start = _FIELDS * token, load(pieces, piece)
        store(ids, token, load(cached, at))
        store(spans, token, (start + load(cached, at + 2)) << 32 | (start + load(cached, at + 1)))
        store(flags, token, load(cached, at + 3))
        piece += load(cached, at + 3) & _ENDS_PIECE != 0
