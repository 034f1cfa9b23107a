"""Byte-pair encoding: spell a word in base symbols, then merge them (see `merges`)."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from transforms.core.intrinsics import load, store
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged
from transforms.tokenizer.bpe import BYTE_OF, FALLBACK_TOKENS
from transforms.tokenizer.fast import probes, trie
from transforms.tokenizer.fast.edits import room_for
from transforms.tokenizer.fast.merges import END, Merges
from transforms.tokenizer.fast.stage import ANY, Seams, UnsupportedError
from transforms.tokenizer.fast.trie import NONE, ROOT
from transforms.tokenizer.fast.utf8 import ASCII, CODE_POINTS, char_at


class _Alphabet(NamedTuple):
    """The ids of base symbols, NONE where there is none.

    Attributes:
        chars: By code point. Empty in a byte-level model.
        bytes: By byte: the symbols of a byte-level model, or the fallback for unknown characters.
        whole_words: A trie of the words that `ignore_merges` makes one token, and merging not.
        finals: By id, what a symbol is at the end of a word. Empty if that makes no difference.
        is_bytewise: The model is byte-level, and has a symbol for every byte.
    """

    chars: np.ndarray
    bytes: np.ndarray
    whole_words: np.ndarray
    finals: np.ndarray
    unknown: int
    fuse_unknown: bool
    is_bytewise: bool


@dataclasses.dataclass(frozen=True)
class BPE:
    alphabet: _Alphabet
    merges: Merges

    @classmethod
    def build(cls, config: dict[str, Any], byte_level: bool) -> BPE:
        vocab, unknown = config["vocab"], config["unk_token"]
        if config["continuing_subword_prefix"]:
            raise UnsupportedError("a BPE model that marks the later parts of words")
        if len(set(vocab.values())) < len(vocab) or unknown not in (None, *vocab):
            raise UnsupportedError("a BPE vocabulary with shared ids or no unknown token")
        chars = np.full(0 if byte_level else CODE_POINTS, NONE, np.int32)
        bytes_ = np.full(256, NONE, np.int32)
        if byte_level:
            bytes_[list(BYTE_OF.values())] = [vocab.get(char, NONE) for char in BYTE_OF]
            if config["byte_fallback"] and NONE in bytes_:
                raise UnsupportedError("a byte-level BPE model with byte fallback")
        else:
            singles = {token: id_ for token, id_ in vocab.items() if len(token) == 1}
            chars[probes.code_points("".join(singles))] = list(singles.values())
            if config["byte_fallback"]:
                bytes_[:] = [vocab.get(token, NONE) for token in FALLBACK_TOKENS]
        alphabet = _Alphabet(
            chars,
            bytes_,
            np.empty(0, np.int32),
            _finals(config, byte_level),
            vocab.get(unknown, NONE),
            config["fuse_unk"],
            byte_level and NONE not in bytes_,
        )
        model = cls(alphabet, Merges.build(vocab, config["merges"]))
        if config["ignore_merges"] and (words := model._out_of_reach(spellings(vocab, byte_level))):
            return cls(alphabet._replace(whole_words=trie.build(words)), model.merges)
        return model

    def encode(self, words: Ragged) -> Ragged:
        symbols = self._spell(words)
        self.merges.apply(symbols)
        return symbols

    def separates(self, seams: Seams) -> np.ndarray | bool:
        chars, bytes_ = self.alphabet.chars[:ASCII], self.alphabet.bytes
        is_missing = (bytes_ == NONE) & np.append(chars == NONE, np.ones(256 - len(chars), bool))
        # Where only some bytes have a fallback, an unknown token can move past the others.
        moves_unknowns = len(chars) and is_missing.any() and max(bytes_) != NONE
        if moves_unknowns or len(self.alphabet.whole_words) or len(self.alphabet.finals):
            return False
        last, first = self._edge(seams.before, -1), self._edge(seams.after, 0)
        return (last != NONE) & (first != NONE) & ~self.merges.may_join(last, first)

    def _out_of_reach(self, words: dict[bytes, int]) -> dict[bytes, int]:
        """The words that merging does not turn into their own token."""
        ids = self.encode(Ragged.of(list(words)))
        is_reached = (ids.lengths == 1) & (ids.values[ids.offsets[:-1]] == list(words.values()))
        return dict(itertools.compress(words.items(), ~is_reached))

    def _spell(self, words: Ragged) -> Ragged:
        symbols = room_for(words, words.size + words.items, np.int32)
        _spell(self.alphabet, words, symbols)
        return symbols

    def _edge(self, chars: np.ndarray, side: int) -> np.ndarray:
        """The first (0) or last (-1) symbol of each character; NONE if any part is unknown."""
        text = Ragged.of([b"" if char == ANY else chr(char).encode() for char in chars.tolist()])
        symbols = self._spell(text)
        ids = symbols.values[symbols.offsets[1:] - 2 if side else symbols.offsets[:-1]]
        counts = symbols.lengths - 1
        is_whole = (counts == text.lengths) | (counts == 1) & bool(len(self.alphabet.chars))
        return np.where(is_whole & (chars != ANY) & (ids != self.alphabet.unknown), ids, NONE)


def _finals(config: dict[str, Any], byte_level: bool) -> np.ndarray:
    vocab, suffix = config["vocab"], config["end_of_word_suffix"]
    if not suffix:
        return np.empty(0, np.int32)
    if not (byte_level and all(char in vocab and char + suffix in vocab for char in BYTE_OF)):
        raise UnsupportedError("a BPE model that marks the ends of words, and lacks some bytes")
    finals = np.zeros(max(vocab[char] for char in BYTE_OF) + 1, np.int32)
    finals[[vocab[char] for char in BYTE_OF]] = [vocab[char + suffix] for char in BYTE_OF]
    return finals


def spellings(vocab: dict[str, int], byte_level: bool) -> dict[bytes, int]:
    if not byte_level:
        return {token.encode(): id_ for token, id_ in vocab.items()}
    to_bytes = str.maketrans(BYTE_OF)
    spelled = (token for token in vocab if BYTE_OF.keys() >= set(token))
    return {token.translate(to_bytes).encode("latin-1"): vocab[token] for token in spelled}


@inline
def _has_bytes(alphabet: _Alphabet, text: np.ndarray, start: int, end: int) -> bool:
    found = True
    for at in range(start, end):
        found &= alphabet.bytes[text[at]] != NONE
    return found


@inline
def _spell_bytes(
    alphabet: _Alphabet, text: np.ndarray, start: int, end: int, symbols: np.ndarray, count: int
) -> int:
    for at in range(start, end):
        store(symbols, count + at - start, load(alphabet.bytes, load(text, at)))
    return count + end - start


@inline
def _spell_word(
    alphabet: _Alphabet, text: np.ndarray, at: int, end: int, symbols: np.ndarray, count: int
) -> int:
    """As in the reference, an unknown token waits for the next known character, not for bytes."""
    unknowns = 0
    while at < end:
        if len(alphabet.chars):
            char, size = char_at(text, at)
            symbol = load(alphabet.chars, char)
        else:
            symbol, size = load(alphabet.bytes, load(text, at)), 1
        if symbol != NONE:
            symbols[count] = alphabet.unknown
            symbols[count + unknowns] = symbol
            count, unknowns = count + unknowns + 1, 0
        elif _has_bytes(alphabet, text, at, at + size):
            count = _spell_bytes(alphabet, text, at, at + size, symbols, count)
        elif alphabet.unknown != NONE:
            symbols[count] = alphabet.unknown
            count, unknowns = count + (unknowns and not alphabet.fuse_unknown), 1
        at += size
    symbols[count] = alphabet.unknown
    return count + unknowns


@kernel
def _spell(alphabet: _Alphabet, words: Ragged, symbols: Ragged) -> None:
    text, count = words.values, 0
    for word in range(len(words.offsets) - 1):
        start, end = words.offsets[word], words.offsets[word + 1]
        token, token_end = NONE, start
        if len(alphabet.whole_words):
            token, token_end = trie.longest(alphabet.whole_words, ROOT, text, start, end)
        if token != NONE and token_end == end:
            symbols.values[count] = token
            count += 1
        elif alphabet.is_bytewise:
            count = _spell_bytes(alphabet, text, start, end, symbols.values, count)
            if len(alphabet.finals) and start < end:
                symbols.values[count - 1] = alphabet.finals[symbols.values[count - 1]]
        else:
            count = _spell_word(alphabet, text, start, end, symbols.values, count)
        symbols.values[count] = END
        count = symbols.offsets[word + 1] = count + 1
