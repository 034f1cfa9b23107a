"""WordPiece: take the longest known piece, again and again; if that fails, the word is unknown."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from transforms.core.intrinsics import load
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged
from transforms.tokenizer.fast import trie
from transforms.tokenizer.fast.edits import room_for
from transforms.tokenizer.fast.stage import Seams, UnsupportedError
from transforms.tokenizer.fast.trie import NONE, ROOT
from transforms.tokenizer.fast.utf8 import continues


class _Tables(NamedTuple):
    first_pieces: np.ndarray
    later_pieces: np.ndarray
    unknown: int
    max_chars: int


@dataclasses.dataclass(frozen=True)
class WordPiece:
    tables: _Tables

    @classmethod
    def build(cls, config: dict[str, Any]) -> WordPiece:
        vocab, prefix = config["vocab"], config["continuing_subword_prefix"].encode()
        if config["unk_token"] not in vocab:
            raise UnsupportedError("a WordPiece model without its unknown token")
        first = {piece.encode(): id_ for piece, id_ in vocab.items()}
        later = {key[len(prefix) :]: id_ for key, id_ in first.items() if key.startswith(prefix)}
        unknown, max_chars = vocab[config["unk_token"]], config["max_input_chars_per_word"]
        return cls(_Tables(trie.build(first), trie.build(later), unknown, max_chars))

    def encode(self, words: Ragged) -> Ragged:
        ids = room_for(words, words.size, np.int32)
        _encode(self.tables, words, ids)
        return ids

    def separates(self, seams: Seams) -> bool:
        return False


@inline
def _is_too_long(text: np.ndarray, start: int, end: int, max_chars: int) -> bool:
    chars = end - start
    if chars > max_chars:
        for at in range(start, end):
            chars -= continues(load(text, at))
    return chars > max_chars


@kernel
def _encode(tables: _Tables, words: Ragged, ids: Ragged) -> None:
    text, count = words.values, 0
    for word in range(len(words.offsets) - 1):
        at, end = words.offsets[word], words.offsets[word + 1]
        pieces, first = tables.first_pieces, count
        is_known = not _is_too_long(text, at, end, tables.max_chars)
        while is_known and at < end:
            piece, at = trie.longest(pieces, ROOT, text, at, end)
            ids.values[count] = piece
            pieces, count, is_known = tables.later_pieces, count + 1, piece != NONE
        if not is_known:
            ids.values[first] = tables.unknown
            count = first + 1
        ids.offsets[word + 1] = count
