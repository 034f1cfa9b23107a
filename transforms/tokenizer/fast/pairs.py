"""The rank of each pair of ids that BPE merges, in a perfect hash table.

A pair's hash picks a bucket of a few pairs. The bucket's *key* is a factor that was chosen to send
each of them to a place of its own. Its low 16 bits also have a bit set for each, which spares most
absent pairs the visit to the large array.
"""

from typing import Any, NamedTuple

import numpy as np

from transforms.core.intrinsics import choose, load, prefetch
from transforms.core.jit import inline, kernel
from transforms.core.ragged import offsets_of

BITS = 20
"""Of an id, and of a rank."""
NEVER = 2**BITS - 1

_EMPTY = 2 ** (3 * BITS) - 1
_MIX = 0x2545F4914F6CDD1D
_FILTER_BITS = 16


class PairRanks(NamedTuple):
    keys: np.ndarray
    entries: np.ndarray  # Left, right and rank, from the highest bits down. The first is empty.

    @classmethod
    def build(cls, left: np.ndarray, right: np.ndarray) -> PairRanks:
        """Of a pair that is listed twice, the later rank counts."""
        pairs, from_end = np.unique((left << BITS | right)[::-1], return_index=True)
        entries = pairs << BITS | len(left) - 1 - from_end
        size = len(pairs) * 9 // 8 + 8
        while True:
            table = cls(np.zeros(size // 4, np.uint32), np.full(size, _EMPTY))
            buckets = _scaled(_hash(pairs), len(table.keys))
            counts = np.bincount(buckets, minlength=len(table.keys))
            fullest_first = np.argsort(-counts)[: np.count_nonzero(counts)]
            if _place(table, entries[buckets.argsort()], offsets_of(counts), fullest_first):
                return table
            size += size // 8


@inline
def locate(table: PairRanks, left: int, right: int) -> int:
    """The only place where the pair can be. Starts to fetch it."""
    digest = _hash(left << BITS | right)
    key = load(table.keys, _scaled(digest, len(table.keys)))
    place = choose(key & _filter_bit(digest) != 0, _home(table, digest, key), 0)
    prefetch(table.entries, place)
    return place


@inline
def rank(table: PairRanks, place: int, left: int, right: int) -> int:
    """NEVER or more if the pair does not merge."""
    return load(table.entries, place) ^ (left << BITS | right) << BITS


@inline
def _hash(pair: Any) -> Any:
    """Never 0, which no factor could move. Takes an integer or an array, as does `_scaled`."""
    return (pair + 1) * _MIX


@inline
def _scaled(digest: Any, size: int) -> Any:
    return (digest >> 32 & 0xFFFFFFFF) * size >> 32


@inline
def _filter_bit(digest: int) -> int:
    return 1 << (digest >> 32 & _FILTER_BITS - 1)


@inline
def _home(table: PairRanks, digest: int, key: int) -> int:
    return _scaled(digest * key, len(table.entries))


@inline
def _try(table: PairRanks, entries: np.ndarray, key: int) -> bool:
    """Places all of a bucket's entries, or none."""
    for count in range(len(entries)):
        home = _home(table, _hash(entries[count] >> BITS), key)
        if not home or table.entries[home] != _EMPTY:
            for placed in entries[:count]:
                table.entries[_home(table, _hash(placed >> BITS), key)] = _EMPTY
            return False
        table.entries[home] = entries[count]
    return True


@kernel
def _place(table: PairRanks, entries: np.ndarray, starts: np.ndarray, buckets: np.ndarray) -> bool:
    for bucket in buckets:
        own, key = entries[starts[bucket] : starts[bucket + 1]], 0
        for entry in own:
            key |= _filter_bit(_hash(entry >> BITS))
        while not _try(table, own, key):
            key += 1 << _FILTER_BITS
            if key >> 32:
                return False
        table.keys[bucket] = key
    return True
