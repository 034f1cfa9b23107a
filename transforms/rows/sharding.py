"""Divides rows into parts that fit in memory, by their tokens once they are padded."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from transforms.core.columns import row_bytes
from transforms.core.ragged import offsets_of
from transforms.rows import padding
from transforms.rows.layout import Content, Layout
from transforms.rows.options import RowOptions
from transforms.rows.values import as_kept

MOST_TOKENS = 2**23  # With masks and Parquet's working copies, they take about 150 MB.
_OTHER_BYTES = 4  # For each of those. Every window of a record has a copy of its kept fields.


def ranges(
    layout: Layout,
    options: RowOptions,
    lengths: Mapping[str, np.ndarray],
    others: np.ndarray,
    most: int = MOST_TOKENS,
    multiple: int = 1,
) -> Iterator[tuple[int, int]]:
    """Ranges of rows that hold up to `most` tokens and `max_shard_tokens`, or else a single row.

    `lengths` has those of each sequence. The `others` bytes of each row have a cap of their own.
    A range has a `multiple` of rows, unless it is the last or not even one multiple fits.
    """
    cap, start = min(options.max_shard_tokens or most, most), 0
    widths = [padding.least_width(options, each, lengths[each.name]) for each in layout.sequences]
    caps = (offsets_of(np.maximum(sum(widths), 1)), cap), (offsets_of(others), most * _OTHER_BYTES)
    while start < len(others):
        ends = (int(sums.searchsorted(sums[start] + room, "right")) - 1 for sums, room in caps)
        end = max(min(ends), start + 1)
        if options.padding == "longest":
            totals = sum(_running_totals(each[start:end], options.batch_size) for each in widths)
            end = start + max(int(np.searchsorted(totals, cap, "right")), 1)
        if end < len(others) and end - start > multiple:
            end -= (end - start) % multiple
        yield start, end
        start = end


def ranges_of(
    layout: Layout, options: RowOptions, rows: pa.Table, most: int = MOST_TOKENS, multiple: int = 1
) -> Iterator[tuple[int, int]]:
    lengths = {each.name: padding.lengths_of(layout, rows, each) for each in layout.sequences}
    return ranges(layout, options, lengths, other_bytes(layout, rows), most, multiple)


def other_bytes(layout: Layout, table: pa.Table) -> np.ndarray:
    """What each row has beside its tokens: kept fields, and vectors of classes."""
    vectors = sum(4 * len(column.names) for column in layout.of(None, Content.CLASSES))
    sizes = (row_bytes(as_kept(table, name)) for name in layout.kept)
    return sum(sizes, np.full(len(table), vectors, np.int64))


def _running_totals(widths: np.ndarray, batch_size: int) -> np.ndarray:
    """For each n, the tokens in the first n rows when every batch is padded to its longest."""
    size = min(batch_size, len(widths))
    missing = -len(widths) % size  # From the last batch.
    batches = np.pad(widths, (0, missing)).reshape(-1, size)
    within_batch = np.maximum.accumulate(batches, axis=1) * np.arange(1, size + 1)
    before_batch = offsets_of(within_batch[:-1, -1])
    return (before_batch[:, None] + within_batch).ravel()[: len(widths)]
