"""Tries a reader on samples of the input, before anything is written or deleted."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from transforms import storage
from transforms.core.errors import InputError, UsageError
from transforms.formats import kept_types
from transforms.formats.fields import MISSING_FIELD, NAME_ANOTHER, Kind
from transforms.formats.input_protocol import Input, are_local
from transforms.formats.misreading import refuse_if_misread
from transforms.formats.reader import COLUMNAR, Reader
from transforms.formats.records import Records

_SAMPLE_BYTES = 2**20
_ALL_SAMPLES_BYTES = 2**25
_BYTES_PER_FILE = 2**14  # What opening one costs.


def fitted(reader: Reader, files: Sequence[Input], has_splits: bool = False) -> Reader:
    """Refuses options that misread the first records, and gives each kept field its type."""
    types = kept_schema([reader], files, has_splits)
    return dataclasses.replace(reader, fields={**reader.fields, **{f.name: f.type for f in types}})


def kept_schema(
    readers: Sequence[Reader], files: Sequence[Input], has_splits: bool, max_rejected: int = 0
) -> pa.Schema:
    """As `fitted`, with a reader for each source of the files. All share the types.

    A topic cannot be mended as a file can, so it may start with `max_rejected` bad messages.
    """
    samplers = [
        dataclasses.replace(each.unlabelled() if has_splits else each, block_size=_SAMPLE_BYTES)
        for each in readers
    ]
    untyped = [path for each in readers for path, kind in each.fields.items() if kind is Kind.KEPT]
    samples = []
    for source, sampler in enumerate(samplers):
        own = [file for file in files if file.source == source]
        for file in own:
            if records := _first(sampler, file):
                if sampler.format_of(file) != "file":
                    refuse_if_misread(records, least=1 if file.is_repeatable else 1 + max_rejected)
                break
        samples += _samples(sampler, own) if untyped else []
    return pa.schema({path: _type_of(path, samples, samplers) for path in dict.fromkeys(untyped)})


def iterate_samples(reader: Reader, files: Sequence[Input]) -> Iterator[pa.Table]:
    """Yield the records at the start of the first file, and then samples from across `files`."""
    sampler = dataclasses.replace(reader.unlabelled(), block_size=_SAMPLE_BYTES)
    if files and (first := _first(sampler, files[0])) and len(first.table):
        yield first.table
    yield from (table for _, table in _samples(sampler, files) if len(table))


def require_somewhere(reader: Reader, files: Sequence[Input], paths: Iterable[str]) -> None:
    """Refuses an optional field that no sample has."""
    sampler = dataclasses.replace(reader.unlabelled(), block_size=_SAMPLE_BYTES)
    first = _first(sampler, files[0])
    rare = [path for path in paths if not (first and _has_values(first.table, path))]
    filled = [each for each in _samples(sampler, files) if len(each[1])] if rare else []
    for path in rare if filled else ():
        if not any(_has_values(table, path) for _, table in filled):
            _require_present(path, filled[0][0], sampler)


def _has_values(table: pa.Table, path: str) -> bool:
    return bool(table) and table[path].null_count < len(table)


def start_of(file: Input, reader: Reader) -> Records:
    sampler = dataclasses.replace(reader, block_size=_SAMPLE_BYTES)
    return next(sampler.read([file]))[0]


def _first(sampler: Reader, file: Input) -> Records | None:
    with contextlib.suppress(InputError):  # The job reports a corrupt file, and does the others.
        return start_of(file, sampler)
    return None


def _samples(sampler: Reader, files: Sequence[Input]) -> list[tuple[Input, pa.Table]]:
    """All of a small input. Of a large one, parts from its first file to its last."""
    cost = sum(min(file.size, _SAMPLE_BYTES) + _BYTES_PER_FILE for file in files)
    stride = max(math.ceil(cost / _ALL_SAMPLES_BYTES), 1)
    chosen = list(dict.fromkeys([*files[::stride], *files[-1:]]))
    total = sum(file.size for file in chosen) + 1

    def tables(file: Input) -> list[tuple[Input, pa.Table]]:
        found = []
        with contextlib.suppress(InputError):
            count = max(_ALL_SAMPLES_BYTES * file.size // total // _SAMPLE_BYTES, 2)
            for records in _parts(sampler, file, count):
                found.append((file, records.table))
        return found

    return list(itertools.chain(*storage.map_concurrently(tables, chosen, are_local(chosen))))


def _parts(sampler: Reader, file: Input, count: int) -> Iterator[Records]:
    """A file that cannot be split gives its start."""
    found: Iterator[tuple[Records, int]]
    if sampler.is_plain_lines(file):
        spans = sampler.spans(file)
        places = sorted({n * (len(spans) - 1) // count for n in range(count + 1)})
        found = itertools.chain.from_iterable(sampler.read([file], spans[n]) for n in places)
    else:
        found = sampler.read([file])
    left = (count + 2) * _SAMPLE_BYTES
    for records, _ in found:
        yield records
        if (left := left - records.size) < 0:
            return


def _type_of(
    path: str, samples: list[tuple[Input, pa.Table]], samplers: Sequence[Reader]
) -> pa.DataType:
    texts: list[pa.ChunkedArray] = []
    columns: list[pa.ChunkedArray] = []
    filled = [(file, table) for file, table in samples if len(table)]
    for file, table in filled:
        is_typed = samplers[file.source].format_of(file) in COLUMNAR
        (columns if is_typed else texts).append(table[path])
    if filled and not any(_has_values(table, path) for _, table in filled):
        try:
            _require_present(path, filled[0][0], samplers[filled[0][0].source])
        except UsageError as error:
            raise UsageError(
                f"{error} {NAME_ANOTHER} "
                f"To keep a field that few records have, give --keep_types {path}=TYPE."
            ) from error
    return kept_types.widest(texts, columns)


def _require_present(path: str, file: Input, sampler: Reader) -> None:
    """A field that no sample has is more likely misspelt than rare."""
    try:
        only = dataclasses.replace(sampler, fields={path: Kind.SCALAR}, keep_types=())
        records = start_of(file, only)
        if all(bad.code == MISSING_FIELD for bad in records.rejected):
            refuse_if_misread(records, least=1)
    except UsageError as error:
        if NAME_ANOTHER in str(error):
            raise UsageError(str(error).removesuffix(NAME_ANOTHER).strip()) from error
        raise
