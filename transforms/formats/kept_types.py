"""The one Arrow type that a kept field has in every shard: given, or widened over samples."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from transforms.core.columns import plain
from transforms.core.errors import UsageError
from transforms.core.objects import JSON
from transforms.formats.conversion import ARROW_ERRORS, to_column

_MOST_MEMBERS = 256  # An object with more keys than this is a map, and its keys never end.
_MAX_TYPE_DEPTH = 30  # Parquet takes two levels for a list, and pyarrow reads 100.
_MOST_DIGITS = 38  # Of a decimal in Spark.


def parse(choices: Sequence[str]) -> dict[str, pa.DataType]:
    """From `NAME=TYPE`."""
    types = {}
    for choice in choices:
        name, _, spelled = choice.rpartition("=")
        try:
            types[name.strip()] = pa.json_() if spelled.strip() == "json" else _parse(spelled)
        except ValueError as error:
            raise UsageError(
                f"--keep_types {choice} is not NAME=TYPE with a type such as string, int64, "
                "float64, bool, timestamp[us], list<string> or json."
            ) from error
    return types


def widest(texts: Sequence[pa.ChunkedArray], columns: Sequence[pa.ChunkedArray]) -> pa.DataType:
    """A type that holds all the samples, and that the common readers of Parquet open.

    Args:
        texts: Values as JSON, from formats without types.
        columns: Values from Parquet and Arrow.
    """
    distinct = [text for column in texts for text in column.drop_null().unique().to_pylist()]
    values = [_decoded(text) for text in distinct]
    arrays = [plain(chunk, portable) for column in columns for chunk in column.chunks]
    types = [array.type for array in arrays]
    with contextlib.suppress(*ARROW_ERRORS):
        arrays.append(_inferred(values))
        schemas = [pa.schema({"": each}) for each in dict.fromkeys(array.type for array in arrays)]
        unified = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        for array in arrays:
            array.cast(unified)  # Raises if a value is out of its range.
        # Arrow takes true for 1.0. The check for that is slow, and seldom needed.
        may_differ = "double" in str(unified) and any("true" in t or "false" in t for t in distinct)
        if _is_storable(unified) and not (may_differ and to_column("", unified, values)[1]):
            return plain(pa.nulls(0, unified), _typed).type
    is_nested = any(isinstance(value, list | dict) for value in values)
    return pa.json_() if is_nested or any(map(pa.types.is_nested, types)) else pa.string()


def _parse(spelled: str) -> pa.DataType:
    if inner := re.fullmatch(r"\s*list<(.*)>\s*", spelled):
        return pa.list_(_parse(inner[1]))
    return pa.type_for_alias(spelled.strip())


def _decoded(text: str) -> Any:
    with contextlib.suppress(ValueError):  # Such as a wrong escape, which will reject its record.
        return JSON.decode(text)
    return None


def _inferred(values: list[Any]) -> pa.Array:
    keys = {key for value in values if isinstance(value, dict) for key in value}
    if len(keys) > _MOST_MEMBERS:
        raise ValueError("too many keys")
    try:
        return pa.array(values)
    except OverflowError:  # Hashes of 64 bits.
        return pa.array(values, pa.uint64())


def _is_storable(kind: pa.DataType, depth: int = 0) -> bool:
    """Parquet has no union, and no object without members. Readers limit a schema's depth."""
    if depth > _MAX_TYPE_DEPTH:
        return False
    is_odd = pa.types.is_union(kind) or (pa.types.is_struct(kind) and not kind.num_fields)
    members = (kind.field(n).type for n in range(kind.num_fields))
    return (
        not is_odd
        and kind.num_fields <= _MOST_MEMBERS
        and all(_is_storable(member, depth + 1) for member in members)
    )


def _typed(values: pa.Array) -> pa.Array:
    return values.cast(pa.string()) if pa.types.is_null(values.type) else values


def portable(values: pa.Array) -> pa.Array:
    """Convert the types for which Spark or `datasets` refuses a whole file."""
    kind = values.type
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        with contextlib.suppress(pa.ArrowInvalid):  # pandas's default unit is seldom needed.
            return values.cast(pa.timestamp("us", kind.tz))
        return values.cast(pa.string())
    if pa.types.is_time(kind) or (pa.types.is_decimal(kind) and kind.precision > _MOST_DIGITS):
        return values.cast(pa.string())
    if pa.types.is_decimal(kind):
        return values.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_map(kind):
        entries = pa.struct({"key": kind.key_type, "value": kind.item_type})
        return plain(values.cast(pa.list_(entries)), portable)
    if pa.types.is_fixed_size_binary(kind):
        return values.cast(pa.binary())
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    return plain(values.storage, portable) if isinstance(values, pa.ExtensionArray) else values
