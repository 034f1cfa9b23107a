"""A block's rows as parts that are made on demand, and the parts of packed documents."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core.ragged import Ragged
from transforms.recipes.recipe import PIECES
from transforms.recipes.settings import Settings
from transforms.rows import columns, frames, packing, sharding
from transforms.rows.layout import Content, Layout
from transforms.rows.origins import as_columns
from transforms.rows.packing import Documents
from transforms.rows.spans import Spans


class Tail(NamedTuple):
    """The last `row_count` packed rows of a part, as `documents` to pack with other blocks'."""

    row_count: int
    documents: pa.Table


class Part(NamedTuple):
    """Some rows of one split, made on demand: with windows, all of them may not fit in memory.

    Attributes:
        records: The one that each row is from, unless they are packed.
        leftover: If they are, and the last is short, the documents in it.
        make_tail: Set if some packed rows would be better packed with those of other blocks.
    """

    split: str
    make: Callable[[], pa.Table]
    records: np.ndarray | None = None
    leftover: pa.Table | None = None
    make_tail: Callable[[], Tail] | None = None


def get_capacity(settings: Settings, documents: Documents) -> int:
    """Return the number of document tokens that fit in a packed row."""
    return (settings.recipe.max_length or 0) - frames.added_by(documents.row_frame)


def pack_block(
    settings: Settings, split: str, documents: Documents, epoch: int, max_copy_count: int
) -> list[Part]:
    """Pack one epoch of a block's documents.

    Args:
        epoch: The number of the epoch, from 0. Each is packed in another order.
        max_copy_count: How often the mix repeats any record at most. Every block then contributes
            as many rows, so that there are other documents to put between the copies.
    """
    recipe = settings.recipe
    capacity = get_capacity(settings, documents)
    offsets = documents.contents[Content.IDS].offsets
    rng = packing.make_epoch_rng(recipe.seed, epoch)
    spans = packing.arrange(offsets, recipe, capacity, recipe.keeps_whole, rng=rng)
    tail_row_count = 0
    if max_copy_count > 1:
        tail_row_count = 1 if epoch else max_copy_count
    if recipe.pack == "best_fit" and packing.is_ordered_by_length(offsets):
        tail_row_count = max(tail_row_count, packing.count_shared_rows(spans, capacity))
    return make_packed_parts(settings, split, documents, spans, tail_row_count)


def pack_documents(
    settings: Settings, split: str, documents: Documents, identities: np.ndarray | None = None
) -> list[Part]:
    """Pack documents that several blocks have left. Copies have the same value in `identities`."""
    recipe = settings.recipe
    offsets = documents.contents[Content.IDS].offsets
    capacity = get_capacity(settings, documents)
    spans = packing.arrange(offsets, recipe, capacity, recipe.keeps_whole, identities=identities)
    return make_packed_parts(settings, split, documents, spans, tail_row_count=0)


def make_packed_parts(
    settings: Settings, split: str, documents: Documents, spans: Spans, tail_row_count: int
) -> list[Part]:
    recipe = settings.recipe
    layout = settings.layout
    (sequence,) = layout.sequences
    contents = [column.content for column in layout.columns]
    row_lengths = np.diff(spans.offsets) + frames.added_by(documents.row_frame)
    row_count = len(row_lengths)

    def make_rows(start: int, end: int) -> pa.Table:
        part_spans = spans.slice_rows(start, end)
        gathered = packing.gather(documents, part_spans, contents)
        values = columns.complete(gathered, contents, settings.first_position_id)
        hidden_columns = {PIECES: values[Content.DOCUMENT_LENGTHS].to_lists()}
        hidden_columns |= as_columns(documents.origins_of(part_spans.starts), part_spans.firsts)
        return pa.table(name_columns(layout, {sequence.name: values}) | hidden_columns)

    def make_tail(start: int, end: int) -> Tail:
        return Tail(end - start, documents.select(spans.slice_rows(start, end), contents))

    parts = []
    other_bytes = np.zeros(row_count, np.int64)
    for start, end in sharding.ranges(layout, recipe, {sequence.name: row_lengths}, other_bytes):
        part = Part(split, functools.partial(make_rows, start, end))
        tail_start = max(start, row_count - tail_row_count)
        if tail_start < end:
            part = part._replace(make_tail=functools.partial(make_tail, tail_start, end))
        if end == row_count and row_lengths[-1] < recipe.max_length:
            part = part._replace(leftover=make_tail(end - 1, end).documents)
        parts.append(part)
    return parts


def name_columns(layout: Layout, values: dict[str, dict[str, Ragged]]) -> dict[str, pa.Array]:
    """Convert the `values` of each sequence, by content, to the columns that hold them."""
    return {
        column.name: values[column.sequence][column.content].to_lists()
        for column in layout.columns
        if column.sequence and column.content in values[column.sequence]
    }
