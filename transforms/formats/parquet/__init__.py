"""Writes Parquet. pyarrow lays out the file, and the columns of tokens are put into it.

pyarrow works out two levels for every value of a list, which costs more than tokenizing. So it is
given nulls in place of those columns, and `pages` encodes them with a few bytes for each row.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from transforms.formats.parquet import footer, pages, thrift

_ROW_GROUP_TOKENS = 2**21  # Readers hold a row group at a time.


def write(table: pa.Table, tokens: int) -> pa.Buffer:
    """The number of `tokens` in the table decides that of its row groups."""
    own = {field.name for field in table.schema if pages.can_encode(field, table[field.name])}
    outline = _outline(table, tokens, own)
    described = footer.read(pa.BufferReader(outline))
    sink = pa.BufferOutputStream()
    sink.write(footer.MAGIC)
    row = 0
    for group in described[footer.ROW_GROUPS]:
        start, raw_size = sink.tell(), 0
        for chunk in group[footer.COLUMNS]:
            column = chunk[footer.METADATA]
            if (name := column[footer.PATH][0].decode()) in own:
                chunk[footer.METADATA] = _replace(
                    column, table[name].slice(row, group[footer.ROWS]), sink
                )
            else:
                _copy(column, outline, sink)
            raw_size += chunk[footer.METADATA][footer.RAW_SIZE]
        group[footer.GROUP_START] = np.int64(start)
        group[footer.GROUP_SIZE] = np.int64(sink.tell() - start)
        group[footer.GROUP_RAW_SIZE] = np.int64(raw_size)
        row += group[footer.ROWS]
    sink.write(footer.encode(described))
    return sink.getvalue()


def _outline(table: pa.Table, tokens: int, blank: Collection[str]) -> pa.Buffer:
    """The file as pyarrow writes it, with nothing but nulls in the `blank` columns."""
    columns = [
        pa.nulls(len(table), field.type) if field.name in blank else table[field.name]
        for field in table.schema
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(columns, table.schema),
        sink,
        row_group_size=max(len(table) * _ROW_GROUP_TOKENS // max(tokens, 1), 1),
        compression=pages.CODEC.name,
        compression_level=pages.CODEC.compression_level,
        # These three would leave offsets or facts in the file that do not hold once it is changed.
        use_dictionary=False,
        write_statistics=False,
        write_page_index=False,
    )
    return sink.getvalue()


def _copy(column: thrift.Struct, outline: pa.Buffer, sink: pa.NativeFile) -> None:
    data = outline.slice(column[footer.DATA_START], column[footer.SIZE])
    column[footer.DATA_START] = np.int64(sink.tell())
    sink.write(data)


def _replace(column: thrift.Struct, lists: pa.ChunkedArray, sink: pa.NativeFile) -> thrift.Struct:
    start, values, raw_size = sink.tell(), 0, 0
    starts: dict[int, int] = {}
    encodings = set()
    for page in pages.encode(lists):
        starts.setdefault(
            footer.DATA_START if page.levels else footer.DICTIONARY_START, sink.tell()
        )
        sink.write(page.header)
        sink.write(page.body)
        values, raw_size = values + page.levels, raw_size + len(page.header) + page.raw_size
        encodings |= page.encodings
    numbers = starts | {
        footer.VALUES: values,
        footer.RAW_SIZE: raw_size,
        footer.SIZE: sink.tell() - start,
    }
    return (
        {field: column[field] for field in (footer.TYPE, footer.PATH, footer.CODEC)}
        | {field: np.int64(number) for field, number in numbers.items()}
        | {footer.ENCODINGS: list(map(np.int32, sorted(encodings)))}
    )
