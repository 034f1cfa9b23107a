"""BPE's merging: join the adjacent pair with the lowest rank, leftmost first, until none is left.

With the merges (l, o) and (lo, w), in that order: l o w e r -> lo w e r -> low e r.

Words are first divided into *runs*, wherever no merge could join the characters on the two sides.
Each merge of a run waits for the one before it, so many runs take turns: the processor then works
on several at once, and has no branch to guess. A long run is merged alone, through a heap.
"""

from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import LANES, choose, load, lowest_lane, prefetch, store
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate
from transforms.tokenizer.fast import heap
from transforms.tokenizer.fast.pairs import BITS, NEVER, PairRanks, locate, rank
from transforms.tokenizer.fast.stage import UnsupportedError

END = 2**BITS - 1
"""The symbol after each word. It merges with nothing."""

_GONE = END + 1  # In a cell that was joined to the one before it.
_CELL_BITS = 32 - BITS
_CELL = 2**_CELL_BITS - 1  # The runs that take turns have no more cells than this.
_NO_MERGE = 2**32 - 1
_EDGES = 512  # Characters are told apart modulo this; a clash only joins two runs.


class Merges(NamedTuple):
    """The merges of one model.

    Attributes:
        merged: The id that each rank gives.
        heads, tails: The first and last character of each token, and lastly of END.
        bridges: Whether some merge has a left side with that tail and a right side with that head.
    """

    table: PairRanks
    merged: np.ndarray
    heads: np.ndarray
    tails: np.ndarray
    bridges: np.ndarray

    @classmethod
    def build(cls, vocab: dict[str, int], pairs: list[list[str]]) -> Merges:
        ids = list(vocab.values())
        if max(ids) >= END or len(pairs) >= NEVER:
            raise UnsupportedError("a BPE model of over a million tokens or merges")
        heads, tails = np.full((2, max(ids) + 2), _EDGES, np.int16)
        heads[ids] = [ord(token[:1] or " ") % _EDGES for token in vocab]
        tails[ids] = [ord(token[-1:] or " ") % _EDGES for token in vocab]
        rows = np.array([(vocab[a], vocab[b], vocab[a + b]) for a, b in pairs], np.int64)
        left, right, merged = rows.reshape(-1, 3).T
        bridges = np.zeros((_EDGES + 1, _EDGES + 1), np.uint8)
        bridges[tails[left], heads[right]] = True
        merged = np.append(merged, END).astype(np.int32)  # Never empty, for `prefetch`.
        return cls(PairRanks.build(left, right), merged, heads, tails, bridges)

    def may_join(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.bridges[self.tails[left], self.heads[right]] != 0

    def apply(self, words: Ragged) -> None:
        """Merges each word and drops its END, in place."""
        room = max(words.lengths.max(initial=0), _CELL) + 2
        cells = _Cells(*(allocate(room, np.uint32) for _ in _Cells._fields))
        edges = allocate(words.size + 1, np.int32)
        edges = edges[: _find_runs(self, words.values[: words.size], edges) + 1]
        _merge_runs(self, words, edges, cells, allocate(2 * room, np.int64))


class _Cells(NamedTuple):
    """Symbols as a linked list. `ranks` has the rank of each with the next, then its own cell."""

    symbols: np.ndarray
    ranks: np.ndarray
    previous: np.ndarray
    following: np.ndarray
    places: np.ndarray  # Where in the table to look for that rank.


@inline
def _locate(table: PairRanks, cells: _Cells, at: int, following: int) -> None:
    store(cells.places, at, locate(table, load(cells.symbols, at), load(cells.symbols, following)))


@inline
def _rank(table: PairRanks, cells: _Cells, at: int, following: int) -> None:
    left, right = load(cells.symbols, at), load(cells.symbols, following)
    found = rank(table, load(cells.places, at), left, right)
    store(cells.ranks, at, choose(found < NEVER, found << _CELL_BITS | at & _CELL, _NO_MERGE))


@inline
def _lay_out(table: PairRanks, symbols: np.ndarray, start: int, size: int, cells: _Cells) -> None:
    """The symbols go in the cells from 1, between two ENDs."""
    for at in range(1, size + 1):
        store(cells.symbols, at, load(symbols, start + at - 1))
        store(cells.previous, at, at - 1)
        store(cells.following, at, at + 1)
    cells.symbols[0] = cells.symbols[size + 1] = END
    for at in range(1, size + 1):
        _locate(table, cells, at, at + 1)
    for at in range(1, size + 1):
        _rank(table, cells, at, at + 1)


@inline
def _join(merges: Merges, cells: _Cells, at: int) -> None:
    """Joins the symbol in cell `at` with the next. `_rank_around` must follow."""
    gone = load(cells.following, at)
    after = load(cells.following, gone)
    store(cells.symbols, at, load(merges.merged, load(cells.ranks, at) >> _CELL_BITS))
    store(cells.following, at, after)
    store(cells.previous, after, at)
    store(cells.symbols, gone, _GONE)
    store(cells.ranks, gone, _NO_MERGE)
    _locate(merges.table, cells, load(cells.previous, at), at)
    _locate(merges.table, cells, at, after)


@inline
def _rank_around(table: PairRanks, cells: _Cells, at: int) -> None:
    _rank(table, cells, load(cells.previous, at), at)
    _rank(table, cells, at, load(cells.following, at))


@inline
def _merge_in_turns(merges: Merges, cells: _Cells, edges: np.ndarray, turns: np.ndarray) -> None:
    """A turn is the cell of a run's next merge, the run's first cell, and its number of pairs."""
    count = 0
    for run in range(len(edges) - 1):
        pairs = load(edges, run + 1) - load(edges, run) - 1
        store(turns, count, load(edges, run) - edges[0] + 1 << 16 | pairs)
        count += pairs > 0
    while count:
        going_on = 0
        for turn in range(count):
            run = load(turns, turn) & 0xFFFFFFFF
            first, pairs = run >> 16, run & 0xFFFF
            best = lowest_lane(cells.ranks, first, pairs)
            while pairs > LANES:
                first, pairs = first + LANES, pairs - LANES
                best = min(best, lowest_lane(cells.ranks, first, pairs))
            store(turns, going_on, (best & _CELL) << 32 | run)
            going_on += best < _NO_MERGE
            prefetch(merges.merged, choose(best < _NO_MERGE, best >> _CELL_BITS, 0))
        count = going_on
        for turn in range(count):
            _join(merges, cells, load(turns, turn) >> 32)
        for turn in range(count):
            _rank_around(merges.table, cells, load(turns, turn) >> 32)


@inline
def _queue(cells: _Cells, at: int, queue: np.ndarray, queued: int) -> int:
    found = load(cells.ranks, at) >> _CELL_BITS
    return queued if found == NEVER else heap.push(queue, queued, found << 32 | at)


@inline
def _merge_by_heap(merges: Merges, cells: _Cells, size: int, queue: np.ndarray) -> None:
    queued = 0
    for at in range(1, size):
        queued = _queue(cells, at, queue, queued)
    while queued:
        entry, queued = heap.pop(queue, queued), queued - 1
        at = entry & 0xFFFFFFFF
        if load(cells.ranks, at) >> _CELL_BITS == entry >> 32:  # Else it is out of date.
            _join(merges, cells, at)
            _rank_around(merges.table, cells, at)
            queued = _queue(cells, load(cells.previous, at), queue, queued)
            queued = _queue(cells, at, queue, queued)


@kernel
def _find_runs(merges: Merges, symbols: np.ndarray, edges: np.ndarray) -> int:
    count, tail = 0, _EDGES
    for at in range(len(symbols)):
        symbol = min(load(symbols, at), len(merges.heads) - 1)
        store(edges, count, at)
        count += 1 - load(merges.bridges, tail * (_EDGES + 1) + load(merges.heads, symbol))
        tail = load(merges.tails, symbol)
    edges[count] = len(symbols)
    return count


@kernel
def _merge_runs(
    merges: Merges, words: Ragged, edges: np.ndarray, cells: _Cells, scratch: np.ndarray
) -> None:
    run = word = written = 0
    while run < len(edges) - 1:
        first, start, run = run, edges[run], run + 1
        while run < len(edges) - 1 and load(edges, run + 1) - start < _CELL:
            run += 1
        size = edges[run] - start
        _lay_out(merges.table, words.values, start, size, cells)
        if size < _CELL:
            _merge_in_turns(merges, cells, edges[first : run + 1], scratch)
        else:
            _merge_by_heap(merges, cells, size, scratch)
        for at in range(1, size + 1):
            symbol = load(cells.symbols, at)
            store(words.values, written, symbol)
            store(words.offsets, word + 1, written)
            written, word = written + (symbol < END), word + (symbol == END)
