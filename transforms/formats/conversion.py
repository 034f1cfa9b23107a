"""Turns the Python values of a field into one Arrow array, and says why some do not fit."""

import contextlib
import datetime
import decimal
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from transforms.core.errors import TOO_DEEP, Reason, RecordError
from transforms.core.objects import exceeds_max_depth, parsed, to_json
from transforms.formats.fields import (
    IF_LABELS_ARE_LISTS,
    INVALID_BYTES,
    SCALARS,
    STRINGS,
    WRONG_TYPE,
    Cell,
    Kind,
    arrow_type,
    is_kept,
    is_optional,
)

ARROW_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)


def to_column(
    path: str, kind: Kind | pa.DataType, values: Sequence[Any]
) -> tuple[pa.Array, dict[int, Reason]]:
    """The values as one array, with a null and a reason for each that does not fit."""
    if kind is Kind.TEXT or (isinstance(kind, pa.DataType) and kind != pa.json_()):
        with contextlib.suppress(RecordError, RecursionError):
            return _typed(path, kind, values), {}
    fitted, reasons = [], {}
    for index, value in enumerate(values):
        try:
            fitted.append(_fit(path, kind, value))
        except RecordError as error:
            fitted.append(None)
            reasons[index] = error.reason
    return pa.array(fitted, arrow_type(kind)), reasons


def _fit(path: str, kind: Kind | pa.DataType, value: Any) -> Any:
    _require_shallow(path, value)
    if not is_kept(kind):
        value = _as_json_has_it(value)
    if kind is Kind.TEXT_OR_JSON:
        inner = Kind.JSON if isinstance(value, list | dict) else Kind.SCALAR
        return {"value": _fit(path, inner, value), "is_json": inner is Kind.JSON}
    if kind is Kind.OPTIONAL:
        is_empty = isinstance(value, Cell) and not value  # That is how a CSV spells null.
        return None if is_empty else _fit(path, pa.large_string(), value)
    takes_text = kind in (Kind.TEXT, *SCALARS, Kind.KEPT, *STRINGS)
    is_json = kind is Kind.JSON
    # Tables often hold JSON as a string.
    if isinstance(value, str if is_json or kind is Kind.LIST else Cell) and not takes_text:
        value = parsed(value or "null")
        _require_shallow(path, value)
    if value is None and is_optional(kind):
        return None
    if kind is Kind.LIST:
        items = list(map(_as_json_has_it, value)) if isinstance(value, list) else [None]
        if not all(isinstance(item, str | int | float) for item in items):
            raise _misfit(path, kind, value)
        return [_fit(path, Kind.SCALAR, item) for item in items]
    if kind in STRINGS and not isinstance(value, str | bytes | int | float | list | dict):
        value = str(value)  # Such as a date, which JSON would put in quotes.
    if (
        kind in (Kind.KEPT, pa.json_())
        or (kind in STRINGS and not isinstance(value, str | bytes))
        or (is_json and isinstance(value, list | dict))
        or (kind in SCALARS and isinstance(value, int | float))
    ):
        value = to_json(value)
    elif isinstance(kind, pa.DataType) and kind not in STRINGS:
        if isinstance(value, str) and pa.types.is_temporal(kind):
            with contextlib.suppress(*ARROW_ERRORS):
                return pa.scalar(value).cast(kind)
        _typed(path, kind, [value])
        return value
    elif is_json or not isinstance(value, str | bytes):
        raise _misfit(path, kind, value)
    try:
        (value.decode if isinstance(value, bytes) else value.encode)()
    except UnicodeError as error:
        raise RecordError(
            INVALID_BYTES.code, f"{INVALID_BYTES.text} or half a surrogate pair in {path!r}"
        ) from error
    return value


def _require_shallow(path: str, value: Any) -> None:
    if isinstance(value, list | dict) and exceeds_max_depth(value):
        raise RecordError(TOO_DEEP.code, f"{TOO_DEEP.text} in {path!r}")


def _as_json_has_it(value: Any) -> Any:
    """NaN is a data frame's null."""
    if isinstance(value, float) and math.isnan(value):
        return None
    is_spelled = isinstance(value, datetime.date | datetime.time | decimal.Decimal)
    return str(value) if is_spelled else list(value) if isinstance(value, tuple) else value


def _typed(path: str, kind: Kind | pa.DataType, values: Sequence[Any]) -> pa.Array:
    """Refuses what Arrow would quietly change, such as an object with a key too many."""
    with contextlib.suppress(*ARROW_ERRORS):
        array = pa.array(values, arrow_type(kind))
        if kind is Kind.TEXT:
            if not array.null_count:
                return array
        elif kind in STRINGS:
            return array
        else:
            width = np.float32 if str(kind).rstrip(">").endswith("float") else float
            if _comparable(array.to_pylist(), width) == _comparable(list(values), width):
                return array
    raise _misfit(path, kind, values[0])


def _comparable(value: Any, width: type) -> Any:
    """`width` is the type of fractions: whoever asks for float32 asks for rounding."""
    if isinstance(value, dict):
        return {key: _comparable(inner, width) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_comparable(inner, width) for inner in value]
    if isinstance(value, bool) or value != value:
        return str(value)
    return width(value) if isinstance(value, float) else value


def _misfit(path: str, kind: Kind | pa.DataType, value: Any) -> RecordError:
    wanted = (
        kind.value
        if isinstance(kind, Kind)
        else f"{kind} (choose another type with --keep_types, such as {path}=json)"
    )
    if kind is Kind.LABEL and isinstance(value, list):
        wanted += IF_LABELS_ARE_LISTS
    found = json.dumps(value, default=str)[:40]
    return RecordError(WRONG_TYPE, f"has {found} in {path!r}, which is not {wanted}")
