"""Pads the rows of a shard, and adds the columns that depend on that.

Rows stay unpadded until they are written, so a shuffle moves no padding and `longest` holds for
the rows that end up together.
"""

import numpy as np
import pyarrow as pa

from transforms.core.columns import whole
from transforms.core.ragged import Ragged, allocate, arrow_parts, offsets_of
from transforms.rows.layout import ABSENT, Column, Content, Layout, Sequence
from transforms.rows.options import RowOptions
from transforms.rows.spans import FILL, Spans


def pad(layout: Layout, options: RowOptions, rows: pa.Table) -> pa.Table:
    """The rows as they are written."""
    made: dict[str, pa.Array] = {}
    for sequence in layout.sequences:
        padder = _Padder(options, sequence, lengths_of(layout, rows, sequence))
        made |= {column.name: padder.column(column, rows) for column in layout.of(sequence.name)}
    names = [*layout.names, *layout.kept]
    columns = [made[name] if name in made else whole(rows[name]) for name in names]
    return pa.table(columns, names, metadata=layout.metadata)


def lengths_of(layout: Layout, rows: pa.Table, sequence: Sequence) -> np.ndarray:
    offsets = whole(rows[layout.ids_of(sequence.name).name]).offsets
    return np.diff(offsets.to_numpy()).astype(np.int64)


def least_width(options: RowOptions, sequence: Sequence, lengths: np.ndarray) -> np.ndarray:
    """Each row's padded length, leaving its neighbours aside."""

    def rounded_up(length: np.ndarray | int) -> np.ndarray:
        multiple = options.pad_to_multiple_of or 1
        return (np.asarray(length) + multiple - 1) // multiple * multiple

    if options.padding == "max_length":
        return np.maximum(lengths, rounded_up(sequence.padded_length or 0))
    return rounded_up(lengths) if options.padding == "longest" else lengths


def without_padding(
    layout: Layout, options: RowOptions, table: pa.Table, sequence: Sequence
) -> list[range]:
    """Where each written row has its own tokens. With no mask, pad tokens at its end are not."""
    ids, is_left = layout.ids_of(sequence.name), options.padding_side == "left"
    lengths = widths = lengths_of(layout, table, sequence)
    counting = layout.of(sequence.name, Content.MASK, Content.DOCUMENT_LENGTHS)
    if written := [column.name for column in counting if column.name in table.column_names]:
        values, offsets = arrow_parts(whole(table[written[0]]))
        lengths = np.diff(offsets_of(values)[offsets])  # The sum of each row.
    elif options.padding != "none":
        lengths = _unpadded_lengths(whole(table[ids.name]), ids.fill, is_left)
    starts = widths - lengths if is_left else np.zeros_like(lengths)
    return list(map(range, starts.tolist(), (starts + lengths).tolist(), strict=True))


def _unpadded_lengths(rows: pa.ListArray, pad_id: int | None, is_left: bool) -> np.ndarray:
    values, offsets = arrow_parts(rows)
    tokens = np.concatenate([[-1], np.flatnonzero(values != pad_id), [len(values)]])
    edges = tokens.searchsorted(offsets)
    starts = tokens[edges[:-1]] if is_left else offsets[:-1]
    ends = offsets[1:] if is_left else tokens[edges[1:] - 1] + 1
    return (ends - starts).clip(0)


class _Padder:
    """For one sequence of some rows."""

    def __init__(self, options: RowOptions, sequence: Sequence, lengths: np.ndarray) -> None:
        widths = least_width(options, sequence, lengths)
        if options.padding == "longest" and len(lengths):
            size = options.batch_size
            batches = np.arange(len(widths)) // size
            widths = np.maximum.reduceat(widths, np.arange(0, len(widths), size))[batches]
        self._lengths, self._pads = lengths, widths - lengths
        self._is_left = options.padding_side == "left"
        self._order = slice(None, None, -1 if self._is_left else 1)

    def column(self, column: Column, rows: pa.Table) -> pa.Array:
        match column.content:
            case Content.MASK:
                return self._mask().to_lists()
            case Content.LENGTH:
                return pa.array(self._lengths + self._pads, column.type)
            case Content.INDEX:
                shift = self._pads * self._is_left
                return pa.array(rows[column.name].to_numpy() + shift, column.type)
        values = whole(rows[column.name])
        if column.fill is not None and self._pads.any():
            lists = Ragged.from_arrow(values)
            values = self._spans(lists.offsets[:-1]).gather(lists.values, column.fill).to_lists()
        return _typed(column, values)

    def _mask(self) -> Ragged:
        if not self._pads.any():
            mask = Ragged(allocate(self._lengths.sum(), np.int8), offsets_of(self._lengths))
            mask.values.fill(1)
            return mask
        of_one_row = np.array([1, 0], np.int8)[self._order]
        return self._spans(self._lengths).repeat(np.tile(of_one_row, len(self._pads)))

    def _spans(self, starts: np.ndarray) -> Spans:
        pairs = [starts, np.full(len(starts), FILL)], [self._lengths, self._pads]
        return Spans.of_grid(*(np.stack(pair[self._order], axis=1) for pair in pairs))


def _typed(column: Column, lists: pa.ListArray) -> pa.ListArray:
    """Kernels move a pair of offsets as one integer, and a null as `ABSENT`."""
    if column.content is not Content.OFFSETS and column.fill != ABSENT:
        return lists
    rows = Ragged(*arrow_parts(lists))
    if column.content is Content.OFFSETS:
        values = pa.FixedSizeListArray.from_arrays(rows.flat.view(np.int32), 2)
    else:
        values = pa.array(rows.flat, mask=rows.flat == ABSENT)
    return pa.ListArray.from_arrays(pa.array(rows.offsets - rows.offsets[0], pa.int32()), values)
