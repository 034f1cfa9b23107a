"""The end of a Parquet file, which says where its row groups and their columns are."""

import struct

import pyarrow as pa

from transforms.formats.parquet import thrift
from transforms.formats.parquet.thrift import Struct

MAGIC = b"PAR1"
_TRAILER = struct.Struct("<I4s")  # The size of the footer, and the magic again.

# Field numbers in parquet.thrift: of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
SCHEMA, TOTAL_ROWS, ROW_GROUPS = 2, 3, 4
COLUMNS, GROUP_RAW_SIZE, ROWS, GROUP_START, GROUP_SIZE, _ORDINAL = 1, 2, 3, 5, 6, 7
METADATA = 3
TYPE, ENCODINGS, PATH, CODEC, VALUES, RAW_SIZE, SIZE = range(1, 8)
DATA_START, DICTIONARY_START = 9, 11


def read(file: pa.NativeFile) -> Struct:
    end = file.size() - _TRAILER.size
    size, _ = _TRAILER.unpack(file.read_at(_TRAILER.size, end))
    return thrift.parse(file.read_at(size, end - size))


def encode(footer: Struct) -> bytes:
    data = thrift.encode(footer)
    return data + _TRAILER.pack(len(data), MAGIC)


def shift(group: Struct, distance: int) -> None:
    """For a row group that moves to another file."""
    group.pop(_ORDINAL, None)
    group[GROUP_START] += distance
    for column in (chunk[METADATA] for chunk in group[COLUMNS]):
        for field in column.keys() & {DATA_START, DICTIONARY_START}:
            column[field] += distance
