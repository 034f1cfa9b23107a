"""How many rows of an input file can be decoded at once.

The sizes in a footer are those of encoded pages. A dictionary, or a shared prefix, stores a
repeated text once, so a few kilobytes may decode to gigabytes.
"""

import contextlib
import math

import pyarrow as pa
import pyarrow.parquet as pq

from transforms.core.columns import row_bytes
from transforms.formats.parquet import thrift

_MOST_BYTES = 2**26
_WORTH_A_LOOK = 8
_USUAL_PAGE_BYTES = 2**20
_HEADER_BYTES = 128
_RAW_SIZE, _DICTIONARY, _ENTRIES = 2, 7, 1  # Fields of PageHeader and DictionaryPageHeader.


def safe_rows(
    file: pa.NativeFile, metadata: pq.FileMetaData, number: int, names: list[str], most: int
) -> int:
    group = metadata.row_group(number)
    for chunk in map(group.column, range(group.num_columns)):
        path = chunk.path_in_schema
        is_used = any(f"{path}.".startswith(f"{name}.") for name in names)
        if is_used and chunk.physical_type == "BYTE_ARRAY":
            longest, repeats = _repetition(file, chunk)
            if longest * repeats <= _MOST_BYTES:
                continue
            # Small batches are slow, so a dictionary that is a small part of its column is read.
            is_plain_column = path in names and "DELTA_BYTE_ARRAY" not in chunk.encodings
            if is_plain_column and longest * _WORTH_A_LOOK < chunk.total_uncompressed_size:
                longest = _longest_entry(file, metadata, number, path) or longest
            values_per_row = math.ceil(chunk.num_values / group.num_rows)
            most = min(most, max(_MOST_BYTES // (longest * values_per_row), 1))
    return most


def _longest_entry(file: pa.NativeFile, metadata: pq.FileMetaData, number: int, name: str) -> int:
    """The first row comes with its whole dictionary."""
    parquet = pq.ParquetFile(
        file, metadata=metadata, read_dictionary=[name], buffer_size=2**20, pre_buffer=False
    )
    column = next(parquet.iter_batches(1, [number], [name], use_threads=False))[name]
    is_encoded = isinstance(column, pa.DictionaryArray)
    return int(row_bytes(column.dictionary).max(initial=0)) if is_encoded else 0


def _repetition(file: pa.NativeFile, chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """Bounds on the size of a value that is stored once, and on how often one is repeated."""
    if "DELTA_BYTE_ARRAY" in chunk.encodings:
        return min(chunk.total_uncompressed_size, _USUAL_PAGE_BYTES), chunk.num_values
    if any("DICTIONARY" in encoding for encoding in chunk.encodings):
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        with contextlib.suppress(LookupError, TypeError, OverflowError):  # Decoding will say why.
            header = thrift.parse(file.read_at(_HEADER_BYTES, start))
            return int(header[_RAW_SIZE]), chunk.num_values - int(header[_DICTIONARY][_ENTRIES])
    return 0, 0
