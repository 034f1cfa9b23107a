"""Rows as lists of spans of a flat pool. Framing, windows, packing and padding are all this."""

from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import copy
from transforms.core.jit import kernel
from transforms.core.ragged import Ragged, allocate, offsets_of

FILL = -1
"""The start of a span that comes from no pool."""


class Spans(NamedTuple):
    """Row i is made of the spans from `firsts[i]` to `firsts[i + 1]`."""

    starts: np.ndarray
    lengths: np.ndarray
    firsts: np.ndarray

    @classmethod
    def of_grid(cls, starts: np.ndarray, lengths: np.ndarray) -> Spans:
        """From arrays with a line for each row and a column for each of its spans."""
        return cls(starts.ravel(), lengths.ravel(), np.arange(len(starts) + 1) * starts.shape[1])

    @property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.lengths)[self.firsts]

    def slice_rows(self, start: int, end: int) -> Spans:
        spans = slice(self.firsts[start], self.firsts[end])
        firsts = self.firsts[start : end + 1] - self.firsts[start]
        return Spans(self.starts[spans], self.lengths[spans], firsts)

    def gather(self, pool: np.ndarray, fill: np.ndarray | int = 0) -> Ragged:
        """The rows' values. `fill` is the value of all FILL spans, or has one for each span."""
        offsets = self.offsets
        rows = Ragged(allocate(offsets[-1], pool.dtype), offsets)
        fills = np.broadcast_to(fill, len(self.starts)).astype(pool.dtype)
        _gather(pool, self.starts, self.lengths, fills, rows.values)
        return rows

    def repeat(self, values: np.ndarray) -> Ragged:
        """Rows in which each span is its own value, over and over."""
        return self._replace(starts=np.full(len(self.starts), FILL)).gather(values, values)


def counting(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... afresh for each length."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)


@kernel
def _gather(
    pool: np.ndarray, starts: np.ndarray, lengths: np.ndarray, fills: np.ndarray, rows: np.ndarray
) -> None:
    at = 0
    for span in range(len(starts)):
        if starts[span] == FILL:
            fill, target = fills[span], rows[at:]
            for i in range(lengths[span]):
                target[i] = fill
        else:
            copy(pool, starts[span], starts[span] + lengths[span], rows, at)
        at += lengths[span]
