"""Remembers the ids of pieces of text, so that each distinct piece is encoded once.

One pass copies the ids of known pieces and leaves a gap for every other piece. The distinct new
pieces are then encoded together, and a second pass fills the gaps.
"""

import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import copy, copy_vector, load, prefetch, store, usually
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate
from transforms.tokenizer.fast import entries
from transforms.tokenizer.fast.entries import AHEAD, PREFETCHED, PrefetchBatch, Table

_TOKENS_PER_BYTE = 2  # A piece with more is not kept, so a batch has a known bound.

_EncodeNew = Callable[[Ragged], Ragged]


class _Draft(NamedTuple):
    """Ids with gaps. A group ends at an id and at a gap."""

    ids: np.ndarray
    group_ends: np.ndarray
    gaps: np.ndarray  # For each, its position in `ids`,
    missing: Ragged  # its piece,
    hashes: np.ndarray  # and that piece's hash.

    @classmethod
    def room_for(cls, pieces: Ragged, groups: int, per_byte: int) -> _Draft:
        missing = Ragged(allocate(pieces.size, np.uint8), allocate(pieces.items + 1, np.int64))
        return cls(
            allocate(per_byte * pieces.size, np.int32),
            np.zeros((groups + 1, 2), np.int64),
            allocate(pieces.items, np.int64),
            missing,
            allocate(pieces.items, np.uint32),
        )


class Cache:
    """Threads can share one. When it is full it starts afresh: frequent pieces are soon back."""

    def __init__(self, capacity: int, fields: int = 1) -> None:
        """A token is so many `fields`, all of which count as ids here."""
        self._per_byte = _TOKENS_PER_BYTE * fields
        self._capacity, self._table = capacity, Table.empty(capacity)
        self._writing = threading.Lock()

    def encode(self, pieces: Ragged, edges: np.ndarray, encode_new: _EncodeNew) -> Ragged:
        """The ids of each group of pieces, from `edges[i]` to `edges[i + 1]`."""
        if pieces.items > self._capacity:
            shares = [self.encode(*share, encode_new) for share in self.shares(pieces, edges)]
            offsets = np.sum([share.offsets for share in shares], axis=0)
            return Ragged(Ragged.join(shares).values, offsets)
        draft = _Draft.room_for(pieces, len(edges) - 1, self._per_byte)
        _look_up(
            self._table, pieces, edges, draft, PrefetchBatch(*np.empty((2, PREFETCHED), np.uint32))
        )
        size, gaps = draft.group_ends[-1].tolist()
        new = Ragged(allocate(draft.missing.offsets[gaps], np.uint8), np.zeros(gaps + 1, np.int64))
        items = np.empty(gaps, np.int32)
        count = _distinct(draft, new, items, np.zeros(4 * gaps, np.int32))
        new = Ragged(new.values, new.offsets[: count + 1])
        ids = encode_new(new) if count else Ragged(draft.ids, new.offsets)
        with self._writing:
            if not entries.remember(self._table, new, draft.hashes, ids, self._per_byte):
                self._table = Table.empty(self._capacity)
        size += _gap_size(items, ids)
        result = Ragged(allocate(size, np.int32), np.zeros(len(edges), np.int64))
        _fill_gaps(draft, items, ids, result)
        return result

    def shares(self, pieces: Ragged, edges: np.ndarray) -> Iterator[tuple[Ragged, np.ndarray]]:
        """As many pieces at a time as it holds, each with its part of every group.

        The rest of a huge text then gains from its start, and drafts stay small.
        """
        for start in range(0, pieces.items, self._capacity):
            share = Ragged(pieces.values, pieces.offsets[start : start + self._capacity + 1])
            yield share, (edges - start).clip(0, share.items)


@inline
def _leave_gap(
    draft: _Draft, gap: int, at: int, digest: int, text: np.ndarray, start: int, end: int
) -> None:
    values, offsets = draft.missing
    store(offsets, gap + 1, copy(text, start, end, values, load(offsets, gap)))
    store(draft.hashes, gap, digest)
    store(draft.gaps, gap, at)


@kernel
def _look_up(
    table: Table, pieces: Ragged, edges: np.ndarray, draft: _Draft, batch: PrefetchBatch
) -> None:
    words, text = table.words, pieces.values
    piece = first = last = written = gaps = draft.missing.offsets[0] = 0
    for group in range(1, len(edges)):
        while piece < load(edges, group):
            if piece == last:
                first, last = last, min(last + PREFETCHED, edges[-1])
                entries.guess(table, pieces, first, last, batch)
            stop = min(last, load(edges, group))
            for i in range(piece - first, stop - first):
                start, end = load(pieces.offsets, first + i), load(pieces.offsets, first + i + 1)
                entry, size = load(batch.guesses, i), end - start
                count = entries.plain_count(words, entry, text, start, size)
                if usually(count >= 0):
                    copy_vector(words, entries.ids_of(entry, size), draft.ids, written)
                    written += count
                    continue
                entry = entries.find(table, load(batch.hashes, i), text, start, size)
                if entry:
                    ids, count = entries.ids_of(entry, size), entries.count_of(words, entry)
                    written = copy(words, ids, ids + count, draft.ids, written)
                else:
                    _leave_gap(draft, gaps, written, load(batch.hashes, i), text, start, end)
                    gaps += 1
            piece = stop
        draft.group_ends[group, 0], draft.group_ends[group, 1] = written, gaps


@kernel
def _distinct(draft: _Draft, new: Ragged, items: np.ndarray, seen: np.ndarray) -> int:
    """Copies each missing piece to `new` once, and notes for each gap the item that it is there."""
    (text, offsets), count = draft.missing, 0
    for gap in range(len(items)):
        prefetch(seen, entries.home(seen, load(draft.hashes, min(gap + AHEAD, len(items) - 1))))
        start, size = load(offsets, gap), load(offsets, gap + 1) - load(offsets, gap)
        slot = entries.home(seen, load(draft.hashes, gap))
        while load(seen, slot):
            item = load(seen, slot) - 1
            at = load(new.offsets, item)
            is_as_long = load(new.offsets, item + 1) - at == size
            if is_as_long and entries.equals(text, start, new.values, at, size):
                break
            slot = entries.next_slot(seen, slot)
        else:
            at = copy(text, start, start + size, new.values, load(new.offsets, count))
            store(draft.hashes, count, load(draft.hashes, gap))
            count += 1
            store(new.offsets, count, at)
            store(seen, slot, count)
        store(items, gap, load(seen, slot) - 1)
    return count


@kernel
def _gap_size(items: np.ndarray, ids: Ragged) -> int:
    size = 0
    for item in items:
        size += load(ids.offsets, item + 1) - load(ids.offsets, item)
    return size


@kernel
def _fill_gaps(draft: _Draft, items: np.ndarray, ids: Ragged, result: Ragged) -> None:
    read = size = 0
    for group in range(1, len(draft.group_ends)):
        for gap in range(draft.group_ends[group - 1, 1], draft.group_ends[group, 1]):
            place, item = load(draft.gaps, gap), load(items, gap)
            size, read = copy(draft.ids, read, place, result.values, size), place
            start, end = load(ids.offsets, item), load(ids.offsets, item + 1)
            size = copy(ids.values, start, end, result.values, size)
        end = draft.group_ends[group, 0]
        size, read = copy(draft.ids, read, end, result.values, size), end
        result.offsets[group] = size
