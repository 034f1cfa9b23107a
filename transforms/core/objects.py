"""Users' JSON and Arrow columns as Python objects, whatever they hold."""

import contextlib
import json
import sys
from collections import UserString
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from transforms.core.errors import MAX_DEPTH

_BUILTIN = {str, int, float, bool, type(None)}
_NO_SUCH_OBJECT = ValueError, OverflowError


def _integer(digits: str) -> int | UserString:
    """Python refuses to convert thousands of digits, even in a field that no job uses."""
    is_long = len(digits) > sys.int_info.str_digits_check_threshold
    return UserString(digits) if is_long else int(digits)


JSON = json.JSONDecoder(parse_int=_integer)
LENIENT_JSON = json.JSONDecoder(parse_int=_integer, strict=False)  # Takes line ends in strings.


class TableObject(dict[str, Any]):
    """An object from a Parquet or Arrow column. Its nulls may stand for keys that it lacks."""


TABLE_JSON = json.JSONDecoder(parse_int=_integer, object_pairs_hook=TableObject)


def to_table_objects(value: Any) -> Any:
    """Return a copy of `value` in which every dict is a `TableObject`."""
    return TABLE_JSON.decode(to_json(value))


def exceeds_max_depth(value: Any) -> bool:
    """Return True if lists and objects are nested more than `MAX_DEPTH` levels deep."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        if not containers:
            return False
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def parsed(text: str, decoder: json.JSONDecoder = JSON) -> Any:
    """The value that the text spells, or the text itself if it is not JSON."""
    try:
        return decoder.decode(text)
    except ValueError, RecursionError:
        return text


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def to_objects(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """What Python has no object for, such as nanoseconds or the year 10000, is spelled out.

    That gives a `UserString`, which prints as text but cannot pass for it. In it, a byte that is
    not UTF-8 is a lone surrogate.
    """
    with contextlib.suppress(*_NO_SUCH_OBJECT):
        return column.to_pylist()
    return list(map(_to_object, column))


def _to_object(value: pa.Scalar) -> Any:
    with contextlib.suppress(*_NO_SUCH_OBJECT):
        return value.as_py()
    if isinstance(value, pa.StructScalar):
        return {name: _to_object(inner) for name, inner in value.items()}
    if isinstance(value, pa.ListScalar):
        return to_objects(value.values)
    spelled = value.cast(pa.large_string()).as_buffer().to_pybytes()
    return UserString(spelled.decode(errors="surrogateescape"))


def strings_in(value: Any) -> Iterator[str]:
    """Yield the strings at any depth of `value`, also within strings that are JSON themselves.

    Keys are skipped, and so are the values that only label a message or a content part. A list of
    several text parts also yields their concatenation, which is what a model reads.
    """
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, str) and value.startswith(("[", "{")):
            value = parsed(value, LENIENT_JSON)
        if isinstance(value, str):
            yield value.encode(errors="replace").decode()  # It may have half a surrogate pair.
        elif isinstance(value, dict):
            stack += [item for key, item in reversed(value.items()) if not _is_label(key, item)]
        elif isinstance(value, list | tuple):
            parts = [
                item.get("text") for item in value if isinstance(item, dict) and "type" in item
            ]
            part_texts = [part for part in parts if isinstance(part, str)]
            if len(part_texts) > 1:
                stack.append("".join(part_texts))
            stack += reversed(value)


def _is_label(key: str, value: Any) -> bool:
    return key in ("role", "from", "type") and isinstance(value, str) and " " not in value


def as_builtin(value: Any, depth: int = 0) -> Any:
    """With lists for arrays and tensors, and None for a data frame's nulls.

    A value below `MAX_DEPTH` stays as it is, because its record is rejected if a job uses it.
    """
    if type(value) in _BUILTIN or depth > MAX_DEPTH:
        return value
    if isinstance(value, Mapping):
        return {key: as_builtin(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_builtin(item, depth + 1) for item in value]
    if isinstance(value, np.floating):
        return float(str(value))  # A float32 keeps its own digits.
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    return as_builtin(value.tolist()) if hasattr(value, "tolist") else value
