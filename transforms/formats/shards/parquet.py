"""Parquet shards, which are joined by copying their row groups and merging their footers."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from transforms.formats.parquet import footer
from transforms.formats.shards.source import Sources


def join(sources: Sources) -> Iterator[bytes | pa.Buffer]:
    yield footer.MAGIC
    joined: footer.Struct = {}
    at = len(footer.MAGIC)
    for source in sources():
        own, rows, end = footer.read(source.file), 0, len(footer.MAGIC)
        joined = joined or own | {footer.ROW_GROUPS: [], footer.TOTAL_ROWS: np.int64(0)}
        if own[footer.SCHEMA] != joined[footer.SCHEMA]:
            raise ValueError("Parquet files with different columns cannot be joined.")
        groups = iter(own[footer.ROW_GROUPS])
        while rows < source.rows:
            group = next(groups)
            rows, end = rows + group[footer.ROWS], end + int(group[footer.GROUP_SIZE])
            footer.shift(group, at - len(footer.MAGIC))
            joined[footer.ROW_GROUPS].append(group)
        joined[footer.TOTAL_ROWS] += rows
        yield from source.between(len(footer.MAGIC), end)
        at += end - len(footer.MAGIC)
    yield footer.encode(joined)


def read(file: pa.NativeFile, start: int, stop: int) -> Iterator[pa.Table]:
    parquet, end = pq.ParquetFile(file), 0
    for group in range(parquet.num_row_groups):
        at, end = end, end + parquet.metadata.row_group(group).num_rows
        if at < stop and end > start:
            yield parquet.read_row_group(group)[max(start - at, 0) : stop - at]


def count_rows(file: pa.NativeFile) -> int:
    return pq.read_metadata(file).num_rows


def count_row_groups(data: pa.Buffer) -> int:
    return pq.read_metadata(pa.BufferReader(data)).num_row_groups
