"""Reads a field for one purpose, whichever type it was given to serve another."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from transforms.core.columns import whole
from transforms.core.errors import MAX_DEPTH
from transforms.core.objects import JSON, TABLE_JSON, parsed, to_objects, to_table_objects
from transforms.formats import columnar
from transforms.formats.fields import TEXT_OR_JSON, Kind, arrow_type, get_unconverted_path
from transforms.rows.reasons import Reasons


def as_kept(table: pa.Table, path: str) -> pa.Array:
    column = whole(table[path])
    return column.field("value") if column.type == TEXT_OR_JSON else column


def as_strings(table: pa.Table, path: str, null: str = "null") -> pa.Array:
    column = as_kept(table, path)
    if pa.types.is_nested(column.type):
        return pa.array(map(canonical, to_objects(column)), pa.large_string())
    column = column.cast(pa.large_string())
    return column.fill_null(null) if column.null_count else column


def as_lists(table: pa.Table, path: str, reasons: Reasons) -> pa.LargeListArray:
    """Of strings. A record that has no such list gets an empty one, and a reason."""
    lists = whole(table[path])
    if lists.type == arrow_type(Kind.LIST) and not (lists.null_count or lists.values.null_count):
        return lists
    lists, misfits = columnar.fit(path, Kind.LIST, lists)
    reasons.update(misfits | reasons)
    return pc.fill_null(lists, pa.scalar([], lists.type))


def as_objects(table: pa.Table, path: str) -> list[Any]:
    """Return a field as lists and dicts. A value that is not JSON stays a string.

    Objects that have passed through an Arrow struct are `TableObject`s.
    """
    if get_unconverted_path(path) in table.column_names:
        path = get_unconverted_path(path)
    column = as_kept(table, path)
    values = to_objects(column)
    if pa.types.is_nested(column.type):
        return list(map(to_table_objects, values))
    flag_name = columnar.get_struct_flag_name(path)
    flags = (
        table[flag_name].to_pylist() if flag_name in table.column_names else [False] * len(table)
    )
    return [
        parsed(value, TABLE_JSON if is_from_struct else JSON) if isinstance(value, str) else value
        for value, is_from_struct in zip(values, flags, strict=True)
    ]


def canonical(value: Any, depth: int = 0) -> str:
    """The same text whatever the order of an object's keys, and whatever nulls a table gave it."""
    if depth > MAX_DEPTH:  # JSON inside a string is not checked by the readers.
        return "..."
    if isinstance(value, dict):
        keys = sorted(key for key in value if value[key] is not None)
        return f"{{{', '.join(f'{key!a}: {canonical(value[key], depth + 1)}' for key in keys)}}}"
    if isinstance(value, list):
        return f"[{', '.join(canonical(item, depth + 1) for item in value)}]"
    return ascii(value)
