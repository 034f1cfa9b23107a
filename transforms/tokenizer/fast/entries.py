"""A table from pieces of text to their ids, which any number of threads read without a lock.

Entries lie back to back in order of arrival, which keeps the frequent ones close together, and a
hash table says where each starts. In 32-bit words, an entry is:

    the size of its text and the count of its ids | the text | the ids

An entry never changes, and its slot is written after it.
"""

from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import (
    COPY_BYTES,
    choose,
    copy,
    copy_vector,
    differing_bytes,
    load,
    lowest_bit,
    masked_dot,
    per_vector,
    prefetch,
    publish,
    store,
    usually,
)
from transforms.core.jit import inline, kernel
from transforms.core.ragged import SLACK, Ragged, allocate_table

_WORDS_PER_ENTRY = 16  # On average, at most. Long pieces fill the cache by their size.
_LONGEST_PIECE = 2**7  # Longer ones seldom come again, and would crowd out the rest.

# An entry's first word. It is plain if one vector holds its text and one its ids.
_COUNT, _LONG, _SIZE_SHIFT = 2**15 - 1, 2**15, 16
_PLAIN_IDS = COPY_BYTES // 4

# A slot has an entry's position and, above it, 8 bits of the hash. At 0 is no entry.
_POSITION_BITS = 24
_POSITION = 2**_POSITION_BITS - 1

# Reading at `_MASKS[COPY_BYTES - size]` gives a mask for the first `size` bytes.
_MASKS = np.array([0xFF] * COPY_BYTES + [0] * COPY_BYTES, np.uint8)
_MIX = np.array([0x2545F4914F6CDD1D, 0x1B03738712FAD5C9, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85])
PREFETCHED = 512  # Pieces whose slots, and then entries, are fetched before any is needed.
AHEAD = 32  # Elsewhere, a slot is fetched this many pieces early.


class Table(NamedTuple):
    slots: np.ndarray
    words: np.ndarray
    used: np.ndarray  # Entries, and words.

    @classmethod
    def empty(cls, capacity: int) -> Table:
        words = allocate_table(min(_WORDS_PER_ENTRY * capacity, _POSITION) + SLACK, np.int32)
        words[0] = -1  # Matches no piece.
        return cls(allocate_table(2 * capacity + 2, np.uint32), words, np.array([0, 1]))


class PrefetchBatch(NamedTuple):
    hashes: np.ndarray
    guesses: np.ndarray  # Each piece's most likely entry.


@inline
def _hash(pieces: Ragged, piece: int) -> int:
    """32 bits."""
    text, start, end = pieces.values, load(pieces.offsets, piece), load(pieces.offsets, piece + 1)
    digest = 0
    while not usually(end - start <= COPY_BYTES):
        digest = (digest + masked_dot(text, start, _MASKS, 0, _MIX)) * _MIX[0] + _MIX[1]
        digest, start = digest ^ digest >> 29, start + COPY_BYTES
    digest += masked_dot(text, start, _MASKS, COPY_BYTES - (end - start), _MIX)
    return digest >> 32 & 0xFFFFFFFF


@inline
def home(slots: np.ndarray, digest: int) -> int:
    """Even, so that it and the next slot are in one cache line."""
    return digest * (len(slots) >> 1) >> 32 << 1


@inline
def next_slot(slots: np.ndarray, slot: int) -> int:
    return slot + 1 if slot + 1 < len(slots) else 0


@inline
def _check(digest: int) -> int:
    return (digest & 0xFF) << _POSITION_BITS


@inline
def ids_of(entry: int, size: int) -> int:
    """Where the ids start: after the first word, and the text in whole words."""
    return entry + (size + 7 >> 2)


@inline
def _alike(text: np.ndarray, start: int, other: np.ndarray, at: int) -> int:
    """The place of the first byte that differs; 64 if none does in the first `COPY_BYTES`."""
    return lowest_bit(differing_bytes(text, start, other, at))


@inline
def equals(text: np.ndarray, start: int, other: np.ndarray, at: int, size: int) -> bool:
    while _alike(text, start, other, at) >= min(size, COPY_BYTES):
        if size <= COPY_BYTES:
            return True
        start, at, size = start + COPY_BYTES, at + per_vector(other), size - COPY_BYTES
    return False


@inline
def find(table: Table, digest: int, text: np.ndarray, start: int, size: int) -> int:
    """The entry that has this text, or 0."""
    slots, words = table.slots, table.words
    slot = home(slots, digest)
    while load(slots, slot):
        entry = load(slots, slot) ^ _check(digest)
        if (
            entry <= _POSITION
            and load(words, entry) >> _SIZE_SHIFT == size
            and equals(text, start, words, entry + 1, size)
        ):
            return entry
        slot = next_slot(slots, slot)
    return 0


@inline
def guess(table: Table, pieces: Ragged, first: int, last: int, batch: PrefetchBatch) -> None:
    """Fills the batch, and starts to fetch the entries."""
    slots = table.slots
    for i in range(last - first):
        digest = _hash(pieces, first + i)
        store(batch.hashes, i, digest)
        prefetch(slots, home(slots, digest))
    for i in range(last - first):
        slot, check = home(slots, load(batch.hashes, i)), _check(load(batch.hashes, i))
        entry = min(load(slots, slot) ^ check, load(slots, slot + 1) ^ check)
        entry = choose(entry <= _POSITION, entry, 0)
        store(batch.guesses, i, entry)
        prefetch(table.words, entry)
        prefetch(table.words, entry + _PLAIN_IDS + 2)  # As far as a short piece's vectors reach.


@kernel
def remember(table: Table, pieces: Ragged, hashes: np.ndarray, ids: Ragged, per_byte: int) -> bool:
    """Says whether there was room. A piece that two threads add is there twice, to no harm."""
    slots, words, last = table.slots, table.words, len(pieces.offsets) - 2
    kept, entry = table.used[0], table.used[1]
    for piece in range(last + 1):
        prefetch(slots, home(slots, load(hashes, min(piece + AHEAD, last))))
        start, first = load(pieces.offsets, piece), load(ids.offsets, piece)
        size, count = load(pieces.offsets, piece + 1) - start, load(ids.offsets, piece + 1) - first
        if size > _LONGEST_PIECE or count > per_byte * size:
            continue
        if 2 * kept + 2 >= len(slots) or ids_of(entry, size) + count + SLACK > len(words):
            table.used[0] = len(slots)  # It stays full, even if the caller is interrupted.
            return False
        store(words, entry, size << _SIZE_SHIFT | (size > COPY_BYTES) * _LONG | count)
        for done in range(0, size, COPY_BYTES):
            copy_vector(pieces.values, start + done, words, entry + 1 + done // 4)
        end = copy(ids.values, first, first + count, words, ids_of(entry, size))
        slot = home(slots, load(hashes, piece))
        while load(slots, slot):
            slot = next_slot(slots, slot)
        publish(slots, slot, _check(load(hashes, piece)) | entry)
        kept, entry = kept + 1, end
    table.used[0], table.used[1] = kept, entry
    return True


@inline
def plain_count(words: np.ndarray, entry: int, text: np.ndarray, start: int, size: int) -> int:
    """The count of the entry's ids, if it is plain and has this text; else negative."""
    count = load(words, entry) ^ size << _SIZE_SHIFT
    if not usually(np.uint64(count) <= _PLAIN_IDS):
        return -1
    return count if usually(_alike(text, start, words, entry + 1) >= size) else -1


@inline
def count_of(words: np.ndarray, entry: int) -> int:
    return load(words, entry) & _COUNT
