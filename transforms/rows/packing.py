"""Puts documents that lie back to back into rows of a fixed capacity.

Lengths 5, 4, 3, 2 in rows of 8: `concat` gives [5, 3] [1, 3, 2], and `best_fit` [5, 3] [4, 2].
"""

import json
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core.columns import whole
from transforms.core.intrinsics import lowest_bit
from transforms.core.jit import kernel
from transforms.core.ragged import Ragged, offsets_of, runs
from transforms.rows import columns, frames, origins, repeats, windows
from transforms.rows.columns import Texts
from transforms.rows.layout import Content
from transforms.rows.options import RowOptions
from transforms.rows.spans import Spans, counting
from transforms.tokenizer.spec import Frame, Slot

_NONE = -1
_ORDER_JITTER = 0.3  # The share of its length by which a later epoch may misjudge a document.
_SIMILAR_LOG_RATIO = 0.35  # In unsorted natural text, the median is 0.5 or more.


class Documents(NamedTuple):
    """What is packed.

    Attributes:
        contents: The ids of each document, and whatever else has a value for each token.
        row_frame: Goes round each row.
        origins: A line for each document.
    """

    contents: dict[str, Ragged]
    row_frame: Frame
    origins: np.ndarray | None

    @classmethod
    def from_table(cls, table: pa.Table) -> Documents:
        slots = json.loads(table.schema.metadata[b"row_frame"])
        names = (name for name in table.column_names if name not in origins.NAMES)
        contents = {name: Ragged.from_arrow(whole(table[name])) for name in names}
        return cls(contents, tuple(Slot(*slot) for slot in slots), origins.from_columns(table))

    def origins_of(self, starts: np.ndarray) -> np.ndarray | None:
        """Those of the pieces that start at these places."""
        owners = self.contents[Content.IDS].offsets.searchsorted(starts, "right") - 1
        return origins.take(self.origins, owners)

    def select(self, spans: Spans, wanted: Collection[Content]) -> pa.Table:
        """Return the pieces as documents that can be packed again, also with another recipe's."""
        pieces = Spans.of_grid(spans.starts[:, None], spans.lengths[:, None])
        contents = dict(self.contents)
        if Content.LABELS in wanted:
            contents.setdefault(Content.LABELS, contents[Content.IDS])
        lists = {
            str(name): pieces.gather(contents[name].values).to_lists() for name in sorted(contents)
        }
        lists |= origins.as_columns(self.origins_of(pieces.starts))
        return pa.table(lists, metadata={"row_frame": json.dumps(self.row_frame)})


def arrange(
    offsets: np.ndarray,
    options: RowOptions,
    capacity: int,
    keeps_whole: bool,
    rng: np.random.RandomState | None = None,
    identities: np.ndarray | None = None,
) -> Spans:
    """Return the pieces of the documents that go into each row.

    Args:
        rng: Randomizes the order, so that an epoch's rows differ from those of the others.
        identities: Equal for the copies of a document, which are then kept apart.
    """
    if options.pack == "best_fit":
        return best_fit(offsets, capacity, rng, identities)
    fill_rows = in_order if keeps_whole else concat
    lengths = np.diff(offsets)
    if identities is not None:
        order = repeats.compute_spread_order(identities, lengths)
    elif rng:
        order = rng.permutation(len(lengths))
    else:
        return fill_rows(offsets, capacity)
    reordered_offsets = offsets_of(lengths[order])
    spans = fill_rows(reordered_offsets, capacity)
    indices = reordered_offsets.searchsorted(spans.starts, "right") - 1
    return spans._replace(
        starts=spans.starts - reordered_offsets[indices] + offsets[order[indices]]
    )


def make_epoch_rng(seed: int, epoch: int) -> np.random.RandomState | None:
    """Return None for epoch 0. This generator's stream is the same in every version of NumPy."""
    return np.random.RandomState([*divmod(seed, 2**32), epoch]) if epoch else None


def is_ordered_by_length(offsets: np.ndarray) -> bool:
    """Return True if neighbouring documents have similar lengths, as in sorted input.

    Such a block lacks either the short documents that fill rows, or the long ones that need them.
    """
    log_ratios = np.abs(np.diff(np.log(np.diff(offsets).clip(1))))
    return len(log_ratios) > 0 and bool(np.median(log_ratios) < _SIMILAR_LOG_RATIO)


def count_shared_rows(spans: Spans, capacity: int) -> int:
    """Return the number of rows that no single piece fills. `best_fit` puts them last."""
    return len(spans.firsts) - 1 - int(np.count_nonzero(spans.lengths == capacity))


def gather(documents: Documents, spans: Spans, wanted: Collection[Content]) -> dict[str, Ragged]:
    """The packed rows, by content."""
    contents, row_frame, _ = documents
    rows = {content: spans.gather(column.values) for content, column in contents.items()}
    pieces = Ragged(spans.lengths.astype(np.int32), spans.firsts)
    if frames.added_by(row_frame):
        # A row's outer pieces grow by the tokens beside them.
        before = frames.place_of(row_frame, 0)
        pieces.values[pieces.offsets[:-1]] += before
        pieces.values[pieces.offsets[1:] - 1] += len(row_frame) - before - 1
        texts = Texts.of({Content.IDS: rows[Content.IDS]})
        rows = columns.gather(texts, row_frame, windows.uncut(texts.lengths), wanted)
    return rows | {Content.DOCUMENT_LENGTHS: pieces}


def concat(offsets: np.ndarray, capacity: int) -> Spans:
    """Fills each row to the brim, splitting whichever document reaches the end."""
    row_edges = np.append(np.arange(0, offsets[-1], capacity), offsets[-1])
    edges = np.union1d(offsets, row_edges)
    return Spans(edges[:-1], np.diff(edges), edges.searchsorted(row_edges))


def in_order(offsets: np.ndarray, capacity: int) -> Spans:
    """Starts a new row whenever the next document does not fit. None may exceed the capacity."""
    firsts = [*(start for start, _ in runs(offsets, capacity)), len(offsets) - 1]
    return Spans(offsets[:-1], np.diff(offsets), np.array(firsts))


def best_fit(
    offsets: np.ndarray,
    capacity: int,
    rng: np.random.RandomState | None = None,
    identities: np.ndarray | None = None,
) -> Spans:
    """Splits only what exceeds a row. Longest first, each goes where it leaves least room."""
    counts = (np.diff(offsets) + capacity - 1) // capacity
    starts = offsets[:-1].repeat(counts) + counting(counts) * capacity
    lengths = np.minimum(offsets[1:].repeat(counts) - starts, capacity)
    priorities = lengths.astype(np.float64)
    if rng:
        priorities *= 1 - _ORDER_JITTER * rng.random_sample(len(lengths)) * (lengths < capacity)
    order = np.argsort(-priorities, kind="stable")
    rows = np.empty(len(order), np.int64)
    capacity = min(capacity, int(offsets[-1]))
    tops, has_row = np.full(capacity + 1, _NONE), np.zeros(capacity // 64 + 1, np.int64)
    _assign(lengths[order], tops, has_row, np.empty(len(order), np.int64), rows)
    if identities is not None:
        piece_identities = identities.repeat(counts)[order]
        rows = repeats.assign_rows(piece_identities, lengths[order], capacity, int(rows.max()) + 1)
    order_in_row = rng.random_sample(len(rows)) if rng else np.arange(len(rows))
    order = order[np.lexsort([order_in_row, rows])]
    return Spans(starts[order], lengths[order], offsets_of(np.bincount(rows)))


@kernel
def _assign(
    lengths: np.ndarray, tops: np.ndarray, has_row: np.ndarray, below: np.ndarray, rows: np.ndarray
) -> None:
    """Rows of equal room form a stack: `tops[room]`, then `below[row]`. `has_row` is a bitmap."""
    opened = 0
    for piece in range(len(lengths)):
        length = lengths[piece]
        word = length >> 6
        bits = has_row[word] & (-1 << (length & 63))
        while not bits and word + 1 < len(has_row):
            word += 1
            bits = has_row[word]
        if bits:
            room = 64 * word + lowest_bit(bits)
            row = tops[room]
            tops[room] = below[row]
            if tops[room] == _NONE:
                has_row[word] ^= 1 << (room & 63)
        else:
            room, row, opened = len(tops) - 1, opened, opened + 1
        room -= length
        rows[piece], below[row], tops[room] = row, tops[room], row
        has_row[room >> 6] |= 1 << (room & 63)
