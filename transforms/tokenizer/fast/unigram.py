"""Unigram: of all ways to spell a word in pieces, the one whose scores have the highest sum.

Sums are made in the reference's order and ties go to the piece that starts first, as they do there.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from transforms.core.intrinsics import load
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate
from transforms.tokenizer.fast import trie
from transforms.tokenizer.fast.edits import room_for
from transforms.tokenizer.fast.stage import Seams, UnsupportedError
from transforms.tokenizer.fast.trie import NONE, ROOT, VALUE
from transforms.tokenizer.fast.utf8 import char_size

_UNKNOWN_PENALTY = 10.0


class _Tables(NamedTuple):
    trie: np.ndarray
    scores: np.ndarray
    unknown: int
    unknown_score: float


class _Lattice(NamedTuple):
    """For each byte of a word, the best spelling that ends there: its sum and its last piece."""

    scores: np.ndarray
    pieces: np.ndarray  # The id in the low 32 bits, the size above.


@dataclasses.dataclass(frozen=True)
class Unigram:
    tables: _Tables

    @classmethod
    def build(cls, config: dict[str, Any]) -> Unigram:
        scores = np.array([score for _, score in config["vocab"]], np.float64)
        if config["unk_id"] is None or config["byte_fallback"] or scores.min() > 0:
            raise UnsupportedError("this kind of Unigram model")
        pieces = {piece.encode(): id_ for id_, (piece, _) in enumerate(config["vocab"])}
        unknown = config["unk_id"]
        if pieces[config["vocab"][unknown][0].encode()] != unknown:
            raise UnsupportedError("a Unigram model that lists its unknown token twice")
        return cls(_Tables(trie.build(pieces), scores, unknown, scores.min() - _UNKNOWN_PENALTY))

    def encode(self, words: Ragged) -> Ragged:
        ids, longest = room_for(words, words.size, np.int32), words.lengths.max(initial=0)
        lattice = _Lattice(allocate(longest, np.float64), allocate(longest, np.int64))
        _encode(self.tables, words, lattice, ids)
        return ids

    def separates(self, seams: Seams) -> bool:
        return False  # Even where no piece spans the seam, the sums would round differently.


@inline
def _offer(lattice: _Lattice, start: int, end: int, piece: int, score: float) -> None:
    best, kept = load(lattice.scores, end), load(lattice.pieces, end)
    place = np.uint64(end)
    lattice.pieces[place] = (end - start) << 32 | piece if score > best else kept
    lattice.scores[place] = max(score, best)


@inline
def _search(tables: _Tables, text: np.ndarray, first: int, size: int, lattice: _Lattice) -> None:
    for end in range(size + 1):
        lattice.scores[end] = -np.inf
    lattice.scores[0] = 0.0
    start = 0
    while start < size:
        so_far, char_end = load(lattice.scores, start), start + char_size(load(text, first + start))
        node, is_known = ROOT, False
        for end in range(start + 1, size + 1):
            node = trie.child(tables.trie, node, load(text, first + end - 1))
            if node == NONE:
                break
            piece = load(tables.trie, node + VALUE)
            if piece != NONE:
                _offer(lattice, start, end, piece, load(tables.scores, piece) + so_far)
                is_known |= end == char_end
        if not is_known:
            _offer(lattice, start, char_end, tables.unknown, tables.unknown_score + so_far)
        start = char_end


@kernel
def _encode(tables: _Tables, words: Ragged, lattice: _Lattice, ids: Ragged) -> None:
    count = 0
    for word in range(len(words.offsets) - 1):
        first = words.offsets[word]
        at = words.offsets[word + 1] - first
        _search(tables, words.values, first, at, lattice)
        low, last = count, NONE
        while at:
            piece = load(lattice.pieces, at) & 0xFFFFFFFF
            ids.values[count] = piece
            count += piece != tables.unknown or last != piece  # A run of unknowns is one token.
            at, last = at - (load(lattice.pieces, at) >> 32), piece
        for step in range((count - low) // 2):
            left, right = low + step, count - 1 - step
            ids.values[left], ids.values[right] = ids.values[right], ids.values[left]
        ids.offsets[word + 1] = count
