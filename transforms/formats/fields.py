"""The fields that a job uses: the kind of each, and how its path finds it in a record."""

import enum
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa

from transforms.core.errors import Reason, RecordError
from transforms.core.objects import parsed

INVALID_BYTES = Reason("invalid_bytes", "has invalid bytes (is --encoding right?)")
MISSING_FIELD, WRONG_TYPE = "missing_field", "wrong_type"
NAME_ANOTHER = "Name another with its flag."
IF_LABELS_ARE_LISTS = " (for a list of classes, give --label_type multi)"

STRINGS = (pa.string(), pa.large_string())


class Kind(enum.Enum):
    """How to read a field whose values become strings. Any other field has an Arrow type."""

    TEXT = "text"
    SCALAR = "a string, number or boolean"
    OPTIONAL_SCALAR = "a string, number, boolean or null"
    LABEL = "a name or a number"  # Only in training data must it be there.
    LIST = "a list of strings or numbers"
    TEXT_OR_JSON = "text or a list of messages"
    JSON = "a list or an object"
    OPTIONAL = "text, a list, an object or null"
    KEPT = "any value"  # As JSON, until samples have shown its type.


Fields = Mapping[str, Kind | pa.DataType]

SCALARS = (Kind.SCALAR, Kind.LABEL, Kind.OPTIONAL_SCALAR)
TEXT_OR_JSON = pa.struct({"value": pa.large_string(), "is_json": pa.bool_()})

_NESTED_TYPES = {Kind.LIST: pa.large_list(pa.large_string()), Kind.TEXT_OR_JSON: TEXT_OR_JSON}


class Cell(str):
    """A value from a format without types, which may spell JSON where a field needs it."""


class AbsentError(RecordError):
    """The record has no such field."""


class NotNestedError(AbsentError):
    """A path goes on into a value that is no object or list."""


def arrow_type(kind: Kind | pa.DataType) -> pa.DataType:
    """Of the column that a reader gives."""
    return _NESTED_TYPES.get(kind) or kept_type(kind)


def kept_type(kind: Kind | pa.DataType) -> pa.DataType:
    """Of the column that is written. JSON is plain strings, which every reader takes."""
    return pa.large_string() if isinstance(kind, Kind) or kind == pa.json_() else kind


def is_kept(kind: Kind | pa.DataType) -> bool:
    return kind is Kind.KEPT or not isinstance(kind, Kind)


def is_optional(kind: Kind | pa.DataType) -> bool:
    """Such a field is null in a record that lacks it. Any other must be there."""
    return kind in (Kind.OPTIONAL, Kind.OPTIONAL_SCALAR) or is_kept(kind)


def required(fields: Fields) -> list[str]:
    """The fields by which a record, or a header, can be recognised."""
    return [path for path, kind in fields.items() if not is_optional(kind)] or list(fields)


def merged(several: Iterable[Fields]) -> Fields:
    """The fields of several texts. One that they share is read in the strictest way."""
    order = [Kind.OPTIONAL_SCALAR, Kind.TEXT_OR_JSON, Kind.SCALAR, Kind.TEXT]
    found: dict[str, Kind | pa.DataType] = {}
    for path, kind in (pair for fields in several for pair in fields.items()):
        found[path] = max(found.get(path, kind), kind, key=order.index)
    return found


def find_name(wanted: str, names: Collection[Any]) -> str | None:
    """`wanted`, or else the name that differs from it only in case or surrounding spaces."""
    if wanted in names:
        return wanted
    alike = [name for name in names if str(name).strip().casefold() == wanted.strip().casefold()]
    if len(alike) > 1:
        raise RecordError(
            MISSING_FIELD, f"has no field {wanted!r}, and several that are like it: {alike}"
        )
    return alike[0] if alike else None


def get_unconverted_path(path: str) -> str:
    """Return a second path of the same field, for reading it without its kept type.

    `find_name` ignores the added space.
    """
    return f" {path}"


def no_field(path: str, names: Collection[Any]) -> AbsentError:
    present = ", ".join(map(repr, list(names)[:30])) or "none"
    return AbsentError(MISSING_FIELD, f"has no field {path!r} (fields present: {present})")


def not_nested(path: str, name: str) -> NotNestedError:
    return NotNestedError(
        MISSING_FIELD, f"has no field {path!r}, as {name!r} holds no JSON object or list that fits"
    )


def counts_as_null(kind: Kind | pa.DataType, error: RecordError) -> bool:
    """Whether a field that is not found counts as null. A part of a text must not just vanish."""
    is_lost = kind is Kind.OPTIONAL_SCALAR and isinstance(error, NotNestedError)
    return isinstance(error, AbsentError) and is_optional(kind) and not is_lost


def step(path: str, names: Collection[Any]) -> tuple[str, str | None]:
    """The name at which `path` starts, and what is left of the path.

    A dot is a part of a name or else reaches into an object or a list.
    """
    if (name := find_name(path, names)) is not None:
        return name, None
    head, dot, rest = path.partition(".")
    if not dot or (name := find_name(head, names)) is None:
        raise no_field(path, names)
    return name, rest


def top_name(path: str, names: Collection[Any]) -> str | None:
    """The name at which `path` starts, if exactly one fits."""
    try:
        return step(path, names)[0]
    except RecordError:
        return None


def index_step(path: str) -> tuple[int, str | None] | None:
    """As `step`, in a list. None if the path does not start with a number."""
    head, dot, rest = path.partition(".")
    is_index = head.isascii() and head.isdigit() and len(head) < 10
    return (int(head), rest if dot else None) if is_index else None


def look_up(record: Mapping[str, Any], path: str) -> Any:
    name, rest = step(path, record)
    value = record[name]
    if rest is not None and isinstance(value, Cell):
        value = parsed(value)
    while rest is not None and isinstance(value, list) and (found := index_step(rest)):
        if found[0] >= len(value):
            raise AbsentError(MISSING_FIELD, f"has no {path!r}, as the list has {len(value)} items")
        value, rest = value[found[0]], found[1]
    if rest is None:
        return value
    if not isinstance(value, Mapping):
        raise no_field(path, record) if value is None or value == "" else not_nested(path, name)
    return look_up(value, rest)
