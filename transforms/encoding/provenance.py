"""For each row of a shard, the file and line of its documents. A trace is a small Parquet file.

A worker knows a line only within its span, so that is what is stored. A *place* is the number of a
unit and of a piece of it: a span if the unit has one file, and else a file.
"""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from transforms.recipes.recipe import PIECES
from transforms.rows import origins

EXTENSION = "trace"

_PIECE_BITS = 32
_STORED = dict(zip((*origins.NAMES, PIECES), ("place", "line", "tokens"), strict=True))


class Origin(NamedTuple):
    """A document in a row.

    Attributes:
        line: In a format without lines, the number of its record. Both count from 1. If `file` is
            a topic's partition, the offset.
        tokens: In a packed row, where it stands, apart from any padding.
    """

    file: str
    line: int
    source: str
    tokens: range | None = None


def place_of(unit: str, piece: int) -> int:
    return (int(unit) << _PIECE_BITS) | piece


def unit_and_piece(place: int) -> tuple[int, int]:
    return divmod(place, 1 << _PIECE_BITS)


def encode(rows: pa.Table) -> pa.Buffer:
    """In a form that can be joined as shards are."""
    is_packed = pa.types.is_nested(rows[origins.NAMES[0]].type)
    names = [*origins.NAMES, *[PIECES] * is_packed]  # Elsewhere that name may be a kept field's.
    table = rows.select(names).rename_columns([_STORED[name] for name in names])
    sink = pa.BufferOutputStream()
    plain = dict.fromkeys(["use_dictionary", "write_statistics", "store_schema"], False)
    pq.write_table(table, sink, compression="zstd", column_encoding="DELTA_BINARY_PACKED", **plain)
    return sink.getvalue()
