"""Hashes each run of n words in some texts, ignoring case and punctuation.

A word is a run of letters, digits and marks. Apostrophes and invisible characters are left out,
and any other character ends it. Scripts without spaces have no such words: there a Chinese or
Japanese character counts as one, and four letters of Thai or its neighbours do.
"""

import functools
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex

from transforms.core import user_cache
from transforms.core.intrinsics import load, store
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate, offsets_of
from transforms.tokenizer.fast.utf8 import char_at

MOST_WORDS = 100

_CODE_POINTS = 0x32000  # Later ones are no letters.
WORD_WEIGHT = 4  # A letter of Thai or its neighbours weighs 1.
_BREAK, _LETTER = -1, 0  # Any other kind of character stands alone, and is its own weight.
# Apostrophes, and invisible characters such as a zero-width space.
_IGNORED = regex.compile(r"['’ʼ\p{Default_Ignorable_Code_Point}]")
_KINDS = [
    (_IGNORED, _LETTER),
    (regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]"), WORD_WEIGHT),
    (regex.compile(r"(?=[\p{L}\p{M}])[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"), 1),
    (regex.compile(r"[\p{L}\p{N}\p{M}]"), _LETTER),
]
_BASE, _MIXER = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_RING = 512  # More than the pieces of the longest run.


class Alphabet(NamedTuple):
    """By code point. A word's hash takes in a character as `hash * factor + addend`."""

    kinds: np.ndarray
    factors: np.ndarray
    addends: np.ndarray


@functools.cache
def alphabet() -> Alphabet:
    def build() -> Alphabet:
        kinds, factors, addends = [], [], []
        for char in map(chr, range(_CODE_POINTS)):
            kinds.append(next((kind for is_one, kind in _KINDS if is_one.match(char)), _BREAK))
            factor, addend = 1, 0
            for part in unicodedata.normalize("NFKD", _IGNORED.sub("", char).upper()).casefold():
                factor, addend = factor * _BASE % 2**64, (addend * _BASE + ord(part)) % 2**64
            factors.append(factor)
            addends.append(addend)
        wide = (np.array(each, np.uint64).view(np.int64) for each in (factors, addends))
        return Alphabet(np.array(kinds, np.int64), *wide)

    return user_cache.remembered((unicodedata.unidata_version, regex.__version__), build)


class TextHashes(NamedTuple):
    """For each text, a hash of every run of words, and of every word.

    The lowest bit of a word's hash is set if it is a letter that weighs 1.
    """

    runs: Ragged
    words: Ragged


def hash_texts(texts: pa.Array, run_length: int, letters: Alphabet) -> TextHashes:
    source = Ragged.from_arrow(texts)
    # All pieces but a text's last take two bytes or more, with what ends them.
    max_count = source.size // 2 + len(texts)
    runs = Ragged(allocate(max_count, np.int64), source.offsets.copy())
    words = Ragged(allocate(max_count, np.int64), source.offsets.copy())
    powers = np.cumprod([1, *[_MIXER] * (_RING - 1)], dtype=np.int64)
    sums, weights = np.zeros((2, _RING), np.int64)
    _hash_runs(source, letters, run_length * WORD_WEIGHT, powers, sums, weights, runs, words)
    return TextHashes(runs, words)


def compute_weights(words: Ragged) -> np.ndarray:
    """Return the total weight of each text's words."""
    letter_counts = np.diff(offsets_of(words.flat & 1)[words.offsets - words.offsets[0]])
    return letter_counts + (words.lengths - letter_counts) * WORD_WEIGHT


@inline
def find_lower_bound(sorted_hashes: np.ndarray, value: int) -> int:
    """Return the index of the first hash that is not below `value`."""
    low = 0
    high = len(sorted_hashes)
    while low < high:
        middle = (low + high) >> 1
        if sorted_hashes[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _next_piece(text: np.ndarray, at: int, end: int, letters: Alphabet) -> tuple[int, int, int]:
    """The hash and the weight of the next word, or of a lone character; and its end."""
    word = 0
    while at < end:
        char, size = char_at(text, at)
        kind = load(letters.kinds, char) if char < _CODE_POINTS else _BREAK
        if kind == _LETTER:
            word = word * load(letters.factors, char) + load(letters.addends, char)
        elif word:
            break
        elif kind != _BREAK:
            return load(letters.addends, char), kind, at + size
        at += size
    return word, WORD_WEIGHT if word else 0, at


@kernel
def _hash_runs(
    texts: Ragged,
    letters: Alphabet,
    least: int,
    powers: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
    found: Ragged,
    words: Ragged,
) -> None:
    """The rings `sums` and `weights` have the hash and the weight of all before each piece."""
    count = found.offsets[0] = 0
    word_count = words.offsets[0] = 0
    for text in range(len(texts.offsets) - 1):
        at, end = texts.offsets[text], texts.offsets[text + 1]
        first = pieces = total = weight = sums[0] = weights[0] = 0
        while at < end:
            piece, own_weight, at = _next_piece(texts.values, at, end, letters)
            if own_weight:
                piece *= _BASE
                store(words.values, word_count, (piece << 1) | (own_weight == 1))
                word_count += 1
                total = total * _MIXER + (piece ^ (piece >> 29))
                pieces, weight = pieces + 1, weight + own_weight
                store(sums, pieces & (_RING - 1), total)
                store(weights, pieces & (_RING - 1), weight)
                while weight - load(weights, (first + 1) & (_RING - 1)) >= least:
                    first += 1
                if weight >= least:
                    before = load(sums, first & (_RING - 1)) * load(powers, pieces - first)
                    store(found.values, count, total - before)
                    count += 1
        found.offsets[text + 1] = count
        words.offsets[text + 1] = word_count
