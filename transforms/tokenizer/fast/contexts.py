"""Finds text that a normalizer might not treat one character at a time.

The test errs on the side of suspicion, so Python's newer Unicode tables can serve: a character's
combining class and compositions never change once they are assigned.
"""

import base64
import functools
import unicodedata
from typing import NamedTuple

import numpy as np
import regex

from transforms.core.intrinsics import VECTOR_BYTES, bytes_between, load, lowest_bit
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged
from transforms.tokenizer.fast import probes
from transforms.tokenizer.fast.stage import UnsupportedError
from transforms.tokenizer.fast.utf8 import char_at

KNOWN = 0x20000
"""Tables end here. The rare characters beyond always go to the reference."""

# A character's traits: its canonical combining class in the low byte, and these flags.
RANK = 0xFF
LEADS = 0x100  # It may change together with a later character that JOINS.
JOINS = 0x200
UNKNOWN = 0x400

_JAMO_LEADS, _JAMO_JOINS = slice(0x1100, 0x1113), slice(0x1161, 0x11C3)
_THAI_AND_LAO_AM = [0x0E33, 0x0EB3]  # Letters by category, yet they extend a grapheme.
_LONGEST_GRAPHEME = 5  # SentencePiece's table is applied to longer ones by character.


class Context(NamedTuple):
    """What makes characters depend on each other.

    Attributes:
        reach: The most bytes that a leading and a joining character can have together.
        lowest_byte: Text with only lower bytes is never in doubt.
    """

    traits: np.ndarray
    reach: int = 8
    lowest_byte: int = 0xC2

    def suspects(self, parts: Ragged) -> np.ndarray:
        found = np.empty(parts.items, np.int64)
        return found[: _find_suspects(self, parts, found)]


def none() -> Context:
    return Context(np.zeros(KNOWN, np.int16), lowest_byte=0xF0)


@functools.cache
def reordering() -> Context:
    """For decomposed text, in which marks may have to be put in order."""
    ranks = np.array([unicodedata.combining(char) for char in probes.characters(KNOWN)])
    return Context((ranks | UNKNOWN * (_categories() == "Cn")).astype(np.int16))


def stripping() -> Context:
    """For decomposed text less its accents. A mark that is left may have moved past one."""
    traits = reordering().traits
    return Context(np.where(traits & RANK, traits | UNKNOWN, traits))


@functools.cache
def composing() -> Context:
    """For composed text, in which a character may also merge with the last one of rank 0."""
    traits = reordering().traits.copy()
    for char in probes.characters(KNOWN):
        if unicodedata.is_normalized("NFD", char):
            continue
        traits[ord(char)] |= LEADS
        match unicodedata.decomposition(char).split():
            case [first, second] if first[0] != "<" and unicodedata.is_normalized("NFC", char):
                traits[int(first, 16)] |= LEADS
                traits[int(second, 16)] |= JOINS
    traits[_JAMO_LEADS] |= LEADS
    traits[_JAMO_JOINS] |= JOINS
    return Context(traits)


def graphemes(charsmap: str) -> Context:
    """For SentencePiece's table, which replaces a short grapheme that starts with any key."""
    leads = _starts_a_key(base64.b64decode(charsmap))
    joins = np.isin(_categories(), ["Mn", "Mc", "Me", "Cf", "Lm", "Sk", "Cn"])
    joins[:0x80], joins[_THAI_AND_LAO_AM] = False, True
    prepended = regex.findall(r"\p{Grapheme_Cluster_Break=Prepend}", probes.characters(KNOWN))
    if leads[probes.code_points("".join(prepended))].any():
        raise UnsupportedError("a SentencePiece table that rewrites prepended marks")
    return Context((LEADS * leads | JOINS * joins).astype(np.int16), _LONGEST_GRAPHEME)


@functools.cache
def _categories() -> np.ndarray:
    return np.array([unicodedata.category(char) for char in probes.characters(KNOWN)])


def _starts_a_key(charsmap: bytes) -> np.ndarray:
    """Walks every character through the table's trie, which has the layout of darts-clone."""
    size = int.from_bytes(charsmap[:4], "little")
    units = np.frombuffer(charsmap, "<u4", size // 4, 4).astype(np.int64)
    labels, jumps = units & (1 << 31 | 0xFF), units >> 10 << ((units & 0x200) >> 6)
    chars = Ragged.of([char.encode() for char in probes.characters(KNOWN)])
    nodes, alive = np.full(KNOWN, jumps[0]), np.ones(KNOWN, bool)
    for depth in range(4):
        walking = np.flatnonzero(alive & (chars.lengths > depth))
        byte = chars.values[chars.offsets[walking] + depth]
        reached = nodes[walking] ^ byte
        alive[walking] = labels[reached] == byte
        nodes[walking] = reached ^ jumps[reached]
    return alive


@inline
def _has_byte_from(text: np.ndarray, at: int, end: int, lowest: int) -> bool:
    while at < end and not bytes_between(text, at, lowest, 0xFF):
        at += VECTOR_BYTES
    return at < end and at + lowest_bit(bytes_between(text, at, lowest, 0xFF)) < end


@kernel
def _find_suspects(context: Context, parts: Ragged, found: np.ndarray) -> int:
    count = 0
    for part in range(len(found)):
        at, end = parts.offsets[part], parts.offsets[part + 1]
        last_rank = lead_size = 0
        if not _has_byte_from(parts.values, at, end, context.lowest_byte):
            continue
        while at < end:
            char, size = char_at(parts.values, at)
            traits = load(context.traits, char) if char < KNOWN else UNKNOWN
            rank = traits & RANK
            joins = traits & JOINS and lead_size and lead_size + size <= context.reach
            if traits & UNKNOWN or 0 < rank < last_rank or joins:
                found[count] = part
                count += 1
                break
            if not rank:
                lead_size = size if traits & LEADS else 0
            last_rank = rank
            at += size
    return count
