"""Parquet and Arrow. Only the columns in use are decoded, a few rows at a time."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from transforms.core.columns import is_list, item_at, list_lengths, plain, row_bytes
from transforms.core.errors import InputError, Reason, RecordError, UsageError
from transforms.core.objects import to_objects
from transforms.core.ragged import offsets_of, runs
from transforms.formats.conversion import ARROW_ERRORS, to_column
from transforms.formats.fields import (
    INVALID_BYTES,
    MISSING_FIELD,
    NAME_ANOTHER,
    SCALARS,
    STRINGS,
    TEXT_OR_JSON,
    WRONG_TYPE,
    Fields,
    Kind,
    arrow_type,
    counts_as_null,
    index_step,
    is_optional,
    no_field,
    not_nested,
    step,
)
from transforms.formats.kept_types import portable
from transforms.formats.parquet import expansion
from transforms.formats.records import (
    EXCERPT,
    HIDDEN_PREFIX,
    MAX_RECORD_BYTES,
    TOO_LARGE,
    Records,
    invalid_text,
)

Routes = dict[str, list[Any]]
"""The names and list indices that lead to each field; none if the file lacks an optional one."""

_TEXTS = (*STRINGS, pa.binary(), pa.large_binary())
_JSON_KINDS = (Kind.JSON, Kind.TEXT_OR_JSON, Kind.OPTIONAL)
_ARROW_FILE_MAGIC = b"ARROW1"
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_MOST_ROWS = 2**14
_LEAST_SPANS = 4
_BATCHES_PER_BLOCK = 8


def parquet_spans(file: pa.NativeFile, size: int) -> list[tuple[int, int]]:
    """Ranges of rows: runs of small row groups, or parts of large ones if there are very few.

    To read the later part of a row group is to decode the earlier too, so parts are kept few.
    """
    metadata = pq.read_metadata(file)
    edges, rows, held = [0], 0, 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        parts = min(
            group.total_byte_size // size, math.ceil(_LEAST_SPANS / metadata.num_row_groups)
        )
        edges += [rows + group.num_rows * part // parts for part in range(1, parts)]
        rows, held = rows + group.num_rows, held + group.total_byte_size
        if held >= size:
            edges.append(rows)
            held = 0
    return list(itertools.pairwise(sorted({*edges, rows}))) or [(0, 0)]


def read_parquet(
    source: str, file: pa.NativeFile, fields: Fields, size: int, rows: tuple[int, int] | None
) -> Iterator[Records]:
    parquet = pq.ParquetFile(
        file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
    )
    routes = _routes(source, parquet.schema_arrow, fields)
    columns = _columns(routes)
    start, end = rows or (0, parquet.metadata.num_rows)
    group_end = 0
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        at, group_end = group_end, group_end + group.num_rows
        if at >= end or group_end <= start:
            continue
        stored = sum(group.column(n).total_compressed_size for n in range(group.num_columns))
        count = min(_rows_per_batch(group.num_rows, group.total_byte_size, size), _MOST_ROWS)
        safe = expansion.safe_rows(file, parquet.metadata, number, columns, count)
        batches = parquet.iter_batches(safe, [number], columns, use_threads=False)
        for batch in _capped(_gathered(batches, count, size), size):
            if at + len(batch) > start:
                wanted = batch[max(start - at, 0) : end - at]
                records = _records(source, wanted, max(start, at), fields, routes)
                yield dataclasses.replace(records, stored=stored * len(wanted) // group.num_rows)
            at += len(batch)
            if at >= end:
                return


def open_arrow(file: pa.NativeFile) -> pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
    is_file = file.read(len(_ARROW_FILE_MAGIC)) == _ARROW_FILE_MAGIC
    file.seek(0)
    return pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)


def read_arrow(source: str, file: pa.NativeFile, fields: Fields, size: int) -> Iterator[Records]:
    reader = open_arrow(file)
    is_file = isinstance(reader, pa.RecordBatchFileReader)
    batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
    routes = _routes(source, reader.schema, fields)
    at = 0
    for batch in batches:
        batch.validate()
        count, stored = _rows_per_batch(len(batch), batch.nbytes, size), batch.nbytes
        used = batch.select(_columns(routes))
        for wanted in _capped((used[n : n + count] for n in range(0, len(used), count)), size):
            records = _records(source, wanted, at, fields, routes)
            yield dataclasses.replace(records, stored=stored * len(wanted) // len(batch))
            at += len(wanted)
    # A stream that is cut between two batches reads without an error.
    file.seek(file.size() - len(END_OF_STREAM))
    if not is_file and file.read() != END_OF_STREAM:
        raise InputError("the Arrow stream has no end marker")


def read_table(source: str, table: pa.Table, fields: Fields) -> Records:
    """For one that has rows."""
    routes, batches = _routes(source, table.schema, fields), table.to_batches()
    firsts = offsets_of([len(batch) for batch in batches]).tolist()
    parts = [_records(source, *own, fields, routes) for own in zip(batches, firsts, strict=False)]
    return Records(
        source,
        pa.concat_tables(part.table for part in parts),
        np.concatenate([part.lines for part in parts]),
        rejected=[bad for part in parts for bad in part.rejected],
    )


def get_struct_flag_name(path: str) -> str:
    """Return the name of the hidden column that is true where a field was an Arrow struct."""
    return f"{HIDDEN_PREFIX}struct:{path}"


def _rows_per_batch(rows: int, held: int, block_size: int) -> int:
    return max(rows * block_size // (_BATCHES_PER_BLOCK * held + 1), 1)


def _gathered(batches: Iterable[pa.RecordBatch], rows: int, size: int) -> Iterator[pa.RecordBatch]:
    """Batches of `rows` rows from smaller ones, unless fewer already hold `size` bytes."""
    held: list[pa.RecordBatch] = []
    count = taken = 0
    for batch in batches:
        held.append(batch)
        count, taken = count + len(batch), taken + batch.get_total_buffer_size()
        if count >= rows or taken >= size:
            whole = pa.concat_batches(held) if held[1:] else batch
            yield whole[:rows]
            held, count, taken = [whole[rows:]] * (count > rows), max(count - rows, 0), 0
    if held:
        yield pa.concat_batches(held)


def _capped(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Cuts a batch that decodes to more than a block, as one with repeated texts may."""
    for batch in batches:
        offsets = offsets_of(row_bytes(batch.to_struct_array()))
        most = size if offsets[-1] <= size else size // _BATCHES_PER_BLOCK
        yield from (batch[start:end] for start, end in runs(offsets, most))


def _routes(source: str, schema: pa.Schema, fields: Fields) -> Routes:
    def route(path: str, members: pa.Schema | pa.StructType) -> list[Any]:
        name, rest = step(path, members.names)
        if members.names.count(name) > 1:
            raise RecordError(MISSING_FIELD, f"has two columns named {name!r}")
        steps: list[Any] = [name]
        kind = members.field(name).type
        while rest is not None and is_list(kind) and (found := index_step(rest)):
            steps.append(found[0])
            kind, rest = kind.value_type, found[1]
        if rest is None:
            return steps
        if not pa.types.is_struct(kind):
            is_empty = pa.types.is_null(kind)
            raise no_field(path, members.names) if is_empty else not_nested(path, name)
        return [*steps, *route(rest, kind)]

    routes: Routes = {}
    for path, kind in fields.items():
        try:
            routes[path] = route(path, schema)
        except RecordError as error:
            if not counts_as_null(kind, error):
                raise UsageError(f"{source} {error}. {NAME_ANOTHER}") from error
            routes[path] = []
    return routes


def _columns(routes: Routes) -> list[str]:
    return sorted({route[0] for route in routes.values() if route})


def _records(
    source: str, batch: pa.RecordBatch, first: int, fields: Fields, routes: Routes
) -> Records:
    columns, originals = {}, {}
    reasons: dict[int, Reason] = {}
    for path, route in routes.items():
        column = batch[route[0]] if route else pa.nulls(len(batch))
        for key in route[1:]:
            column = (
                item_at(column, key) if isinstance(key, int) else pc.struct_field(column, [key])
            )
        columns[path], misfits = fit(path, fields[path], column)
        originals[path] = plain(column) if misfits else columns[path]
        reasons = misfits | reasons
        if fields[path] in _JSON_KINDS and "struct<" in str(column.type):
            columns[get_struct_flag_name(path)] = pa.repeat(True, len(batch))
    table, lines = pa.table(columns), np.arange(first, first + len(batch)) + 1
    records = Records(source, table, lines, size=table.nbytes)
    if not reasons:
        return records
    as_read = dataclasses.replace(records, table=pa.table(originals))
    rejected = (as_read.rejection(*pair) for pair in sorted(reasons.items()))
    return dataclasses.replace(
        records.take(np.delete(np.arange(len(lines)), list(reasons))),
        rejected=[
            bad._replace(raw=bad.raw[:EXCERPT]) if bad.code == TOO_LARGE.code else bad
            for bad in rejected
        ],
    )


def fit(
    path: str, kind: Kind | pa.DataType, column: pa.Array
) -> tuple[pa.Array, dict[int, Reason]]:
    """The column as a field of this kind, and a reason for each value that does not fit."""
    if column.type == kind:
        return column, {}
    column = plain(column)
    if kind is Kind.KEPT or column.type == kind:
        return column, {}
    if isinstance(kind, pa.DataType) and kind != pa.json_():
        with contextlib.suppress(*ARROW_ERRORS):
            if (cast := plain(column, portable)).type == kind:
                return cast, {}
            cast = column.cast(kind)
            if cast.cast(column.type).equals(column):  # A cast may drop members without a word.
                return cast, {}
    if kind is Kind.TEXT_OR_JSON and not pa.types.is_nested(column.type):
        texts, reasons = fit(path, Kind.SCALAR, column)
        members = [texts, pa.array(np.zeros(len(texts), bool))]
        return pa.StructArray.from_arrays(members, fields=list(TEXT_OR_JSON)), reasons
    if kind is Kind.LIST and is_list(column.type) and not column.null_count:
        items, reasons = fit(path, Kind.SCALAR, column.flatten())
        if not reasons:
            offsets = offsets_of(list_lengths(column))
            return pa.LargeListArray.from_arrays(offsets, items), {}
    if kind in SCALARS and (pa.types.is_integer(column.type) or pa.types.is_temporal(column.type)):
        column = column.cast(pa.string())
    if kind is Kind.OPTIONAL and pa.types.is_primitive(column.type):
        is_nan = column.is_null(nan_is_null=True)
        column = pc.if_else(is_nan, None, portable(column).cast(pa.string()))
    if kind in SCALARS and pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # Or 0.1 would gain digits.
    if is_optional(kind) and pa.types.is_null(column.type):
        return pa.nulls(len(column), arrow_type(kind)), {}
    if kind not in (Kind.TEXT, Kind.OPTIONAL, *SCALARS) or column.type not in _TEXTS:
        return to_column(path, kind, to_objects(column))
    column = column.cast(pa.large_binary())
    reasons = dict.fromkeys(invalid_text(column), INVALID_BYTES)
    checks = [(pc.greater(pc.binary_length(column), MAX_RECORD_BYTES), TOO_LARGE)]
    if not is_optional(kind):
        null = Reason(WRONG_TYPE, f"has null in {path!r}, which is not {kind.value}")
        checks.append((column.is_null(), null))
    for flags, reason in checks:
        reasons |= dict.fromkeys(pc.indices_nonzero(flags).to_pylist(), reason)
    return column.view(arrow_type(kind)), reasons
