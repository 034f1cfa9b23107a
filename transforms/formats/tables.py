"""Records that are in memory already: lists, data frames, Arrow tables and `datasets`."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from transforms.core.errors import UsageError
from transforms.core.objects import to_json
from transforms.formats import columnar, kept_types, schemas
from transforms.formats.conversion import ARROW_ERRORS
from transforms.formats.fields import Fields, Kind, top_name
from transforms.formats.misreading import refuse_if_misread
from transforms.formats.records import Records, from_objects

SOURCE = "The input"


def as_rows(given: Any, fields: Fields) -> pa.Table | list[Any]:
    """None of the libraries is imported: a caller who has one of their objects has done that."""
    if isinstance(given, list | pa.Table):
        return given
    if _library(given) == "datasets" and isinstance(given, Mapping):
        raise UsageError(f"Give one of the splits {list(given)}, as in dataset['train'].")
    if _library(given) == "datasets" and hasattr(given, "with_format"):
        return _from_datasets(given)
    if _library(given) == "pandas" and hasattr(given, "columns"):
        return _from_pandas(given, fields)
    if isinstance(given, pa.Array | pa.ChunkedArray):
        return given.to_pylist()
    if hasattr(given, "__arrow_c_stream__") and hasattr(given, "schema"):
        return pa.table(given)
    if isinstance(given, Mapping) and all(map(_is_many, given.values())):
        if len(lengths := set(map(len, given.values()))) > 1:
            raise UsageError(f"The columns have different lengths: {sorted(lengths)}.")
        return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
    if not _is_many(given) or hasattr(given, "collect") or hasattr(given, "get_chunk"):
        raise UsageError(
            "Give a list of strings or dicts, a data frame, an Arrow table or a dataset, "
            f"not one {type(given).__name__}. To read files, use tokenbeam.run."
        )
    return list(given)


def features_of(given: Any) -> bytes | None:
    """What `datasets` says of the columns."""
    if _library(given) == "datasets" and getattr(given, "features", None):
        return schemas.features_of(given.features.arrow_schema)
    return schemas.features_of(given.schema) if isinstance(given, pa.Table) else None


def read(rows: pa.Table | list[Any], fields: Fields) -> Records:
    """A kept field gets the type that holds all of its values."""
    records, is_typed = _read(rows, fields), isinstance(rows, pa.Table)
    if len(records.lines) and Kind.KEPT in fields.values():
        samples = {path: [records.table[path]] for path in fields if fields[path] is Kind.KEPT}
        types = {
            path: kept_types.widest([], own) if is_typed else kept_types.widest(own, [])
            for path, own in samples.items()
        }
        for path, (column,) in samples.items():
            if column.null_count == len(column) and not _has(rows, path):
                raise UsageError(f"No record has the field {path!r}, which keep_fields names.")
        records = _read(rows, {**fields, **types})
    refuse_if_misread(records, least=2)
    return records


def _read(rows: pa.Table | list[Any], fields: Fields) -> Records:
    if isinstance(rows, pa.Table) and len(rows):
        return columnar.read_table(SOURCE, rows, fields)
    records = from_objects(SOURCE, rows if len(rows) else [], fields, [""] * len(rows))
    records.rejected = [bad._replace(raw=to_json(rows[bad.line - 1])) for bad in records.rejected]
    return records


def _has(rows: pa.Table | list[Any], path: str) -> bool:
    if isinstance(rows, pa.Table):
        return top_name(path, rows.column_names) is not None
    return any(isinstance(row, Mapping) and top_name(path, row) for row in rows)


def _from_datasets(dataset: Any) -> pa.Table | list[Any]:
    if not hasattr(dataset, "format"):  # It streams.
        return list(dataset.with_format(None))
    has_transform = dataset.format["type"] == "custom"
    return list(dataset) if has_transform else dataset.with_format("arrow")[:]


def _from_pandas(frame: Any, fields: Fields) -> pa.Table | list[Any]:
    """Arrow would give all dicts in a column the same keys and types, and so change their text."""
    if named := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(named)
    names = list(frame.columns)
    used = [name for name in names if name in {top_name(path, names) for path in fields}]
    for name in (name for name in used if used.count(name) > 1):
        raise UsageError(f"The frame has two columns named {name!r}. Rename one.")
    periods = {name: "string" for name in used if frame[name].dtype.name.startswith("period")}
    own = frame[used].astype(periods)  # Arrow would count them from 1970.
    with contextlib.suppress(*ARROW_ERRORS):
        columns = dict.fromkeys(map(str, names), pa.nulls(len(own)))
        columns |= {name: pa.array(own[name]) for name in used}
        if not any("struct" in str(column.type) for column in columns.values()):
            return pa.table(columns)
    rows = own.astype(object).where(own.notna(), None).to_dict("records")
    return [dict.fromkeys(names) | row for row in rows]


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _is_many(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
