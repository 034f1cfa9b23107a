"""The files of a shard: written from a table of rows, joined to larger ones, and read back."""

from collections.abc import Iterator, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from transforms.formats import parquet as parquet_writer
from transforms.formats.input_file import REQUEST_BYTES
from transforms.formats.shards import arrow, megatron, parquet
from transforms.formats.shards.source import Sources
from transforms.storage import Location

OutputFormat = Literal["parquet", "arrow", "megatron"]


def write(
    table: pa.Table, output_format: OutputFormat, ids: Sequence[str], largest_id: int
) -> dict[str, pa.Buffer]:
    """By extension. `ids` names the columns whose tokens a model reads."""
    if output_format == "megatron":
        return megatron.write(table[ids[0]].combine_chunks(), largest_id)
    if output_format == "arrow":
        return {output_format: arrow.write(table)}
    tokens = sum(pc.sum(pc.list_value_length(table[name])).as_py() for name in ids)
    return {output_format: parquet_writer.write(table, tokens)}


def join(
    extension: str, sources: Sources, rows: int, largest_id: int
) -> Iterator[bytes | pa.Buffer]:
    """One file with the `rows` of several. Nothing is decoded, and little is held."""
    if extension == "bin":
        return megatron.join_ids(sources, largest_id)
    if extension == "idx":
        return megatron.join_index(sources, rows, largest_id)
    return (arrow if extension == "arrow" else parquet).join(sources)


def read(shard: Location, start: int, stop: int) -> Iterator[pa.Table]:
    """A range of its rows, a few million tokens at a time. For Megatron, name the `.bin`."""
    stem, _, extension = shard.url.rpartition(".")
    with shard.open(REQUEST_BYTES) as file:
        if extension == "bin":
            with Location(f"{stem}.idx").open() as index:
                yield from megatron.read(file, index, start, stop)
        else:
            yield from (arrow if extension == "arrow" else parquet).read(file, start, stop)


def count_rows(extension: str, file: pa.NativeFile) -> int | None:
    """By what a file says of itself, if it is of a kind that does."""
    kind = {"parquet": parquet, "arrow": arrow, "idx": megatron}.get(extension)
    return kind.count_rows(file) if kind else None


def count_row_groups(extension: str, data: pa.Buffer) -> int:
    """Return the number of row groups in a Parquet file, and 0 for any other file."""
    return parquet.count_row_groups(data) if extension == "parquet" else 0
