"""JSON Lines. Plain lines are scanned in kernels; Python reads the others, or explains them."""

import contextlib
import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.core.errors import TOO_DEEP, RecordError
from transforms.core.objects import JSON
from transforms.core.ragged import Ragged, allocate
from transforms.formats import json_scan
from transforms.formats.conversion import to_column
from transforms.formats.fields import (
    INVALID_BYTES,
    SCALARS,
    STRINGS,
    TEXT_OR_JSON,
    AbsentError,
    Fields,
    Kind,
    index_step,
    is_optional,
    step,
)
from transforms.formats.lines import not_blank
from transforms.formats.records import NOT_A_RECORD, Item, Records, invalid_text

NOT_JSON = "invalid_json"

_LONGEST_EXAMPLE = 2**23  # Python takes ten times its size to decode a line.
_SCALAR, _NESTED = b'"-0123456789tf', b"[{"
_FIRST_BYTES = {
    **dict.fromkeys(SCALARS, _SCALAR),
    Kind.JSON: _NESTED,
    Kind.TEXT_OR_JSON: _SCALAR + _NESTED,
}

Route = list[tuple[str, Any]]
"""At each level, what is left of a path, and the name or list index at which that starts."""


def parse(source: str, lines: Ragged, fields: Fields) -> Records:
    chosen = not_blank(lines)
    raw = pa.DictionaryArray.from_arrays(chosen, lines.to_binary())
    found = np.ones(len(chosen), bool)
    short = chosen[lines.lengths[chosen] <= _LONGEST_EXAMPLE]
    first = _decode(lines.item(short[0]).tobytes()) if len(short) else {}
    columns = _columns(lines, chosen, fields, first, found)
    records = Records(source, pa.table(columns), chosen + 1, raw, blank=lines.items - len(chosen))
    items = []
    for line in chosen[~found].tolist():
        content = raw.dictionary[line].as_py()
        text = content.decode(errors="surrogateescape").rstrip("\r\n")
        items.append(Item(line + 1, text, _decode(content)))
    return records.with_items(found, items, fields, np.arange(1, lines.items + 1))


def _decode(line: bytes) -> dict[str, Any] | RecordError:
    text = line.decode("utf-8-sig", "surrogateescape")
    try:
        value = JSON.decode(text)
    except RecursionError:
        return RecordError(*TOO_DEEP)
    except ValueError as error:
        if text != line.decode("utf-8-sig", "replace"):
            return RecordError(*INVALID_BYTES)
        detail = (
            f"{error.msg.removesuffix(' at')} at column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        return RecordError(NOT_JSON, f"is not valid JSON: {detail}")
    return value if isinstance(value, dict) else RecordError(NOT_A_RECORD, "is not a JSON object")


class _Objects(NamedTuple):
    """Scanned JSON objects: the items `chosen` of `text`, and a hash of each one's keys."""

    text: Ragged
    chosen: np.ndarray
    shapes: np.ndarray

    def where(self, among: np.ndarray, test: Callable[[Any], bool]) -> np.ndarray:
        """Those that pass a test of their keys, which is run once for each shape."""
        _, examples, kinds = np.unique(self.shapes * among, True, True)
        decoded = (_decode(self.text.item(self.chosen[n]).tobytes()) for n in examples)
        return among & np.array(list(map(test, decoded)), bool)[kinds]


def _columns(
    lines: Ragged, chosen: np.ndarray, fields: Fields, first: Any, found: np.ndarray
) -> dict[str, pa.Array]:
    """The fields of the chosen lines. `found` is cleared for the lines that Python must read."""
    routes = {path: _route(path, first) for path in fields}
    names = list(dict.fromkeys(route[0][1] for route in routes.values()))
    all_spans, objects = _find(lines, chosen, names)
    found &= objects.shapes != 0
    columns = {}
    for path, route in routes.items():
        spans = all_spans[:, names.index(route[0][1])].copy()
        absent = found & (spans[:, 1] == 0) & is_optional(fields[path])
        if absent.any():
            absent = objects.where(absent, functools.partial(_lacks, path))
        present = found & ~absent
        nested_absent = absent if is_optional(fields[path]) else None
        text, spans = _follow(route, objects, spans, present, nested_absent)
        if fields[path] in (Kind.OPTIONAL_SCALAR, Kind.OPTIONAL):
            absent |= present & _starts_with(b"n", text, spans)
        column = _column(path, fields[path], text, spans, present)
        found &= present | absent
        if absent.any():
            column = column.take(pa.array(np.arange(len(absent)), mask=absent))
        columns[path] = column
    return columns


def _follow(
    route: Route, objects: _Objects, spans: np.ndarray, found: np.ndarray, absent: np.ndarray | None
) -> tuple[Ragged, np.ndarray]:
    """Where the values at the end of a route are. `spans` has those of its first step.

    For an optional field, `absent` is set for each record whose inner object lacks it.
    """
    (rest, name), *deeper = route
    found &= (objects.shapes != 0) & (spans[:, 1] > 0)
    if name != rest:  # Only the exact name has no rival among an object's other keys.
        found &= objects.where(found, lambda record: _route(rest, record)[0][1] == name)
    while deeper and isinstance(index := deeper[0][1], int):
        firsts, items = _items(objects.text, spans, found)
        found &= np.diff(firsts) > index
        spans, deeper = np.zeros_like(spans), deeper[1:]
        spans[found] = items[firsts[:-1][found] + index]
    if not deeper:
        return objects.text, spans
    members = _copy(objects.text, spans, False, True, found)
    inner_spans, inner = _find(members, np.arange(len(found)), [deeper[0][1]])
    if absent is not None and (lacks_name := found & (inner_spans[:, 0, 1] == 0)).any():
        absent |= inner.where(
            lacks_name & (inner.shapes != 0), functools.partial(_lacks, deeper[0][0])
        )
    return _follow(deeper, inner, inner_spans[:, 0], found, absent)


def _lacks(path: str, record: Any) -> bool:
    try:
        step(path, record if isinstance(record, dict) else [path])
    except RecordError as error:
        return isinstance(error, AbsentError)
    return False


def _route(path: str, record: Any) -> Route:
    """By the names that this record has."""
    if isinstance(record, list) and (found := index_step(path)):
        index, rest = found
        item = record[min(index, len(record) - 1)] if record else None
        return [(path, index), *([] if rest is None else _route(rest, item))]
    with contextlib.suppress(RecordError):
        if isinstance(record, dict):
            name, rest = step(path, record)
            return [(path, name), *([] if rest is None else _route(rest, record[name]))]
    return [(path, path)]


def _find(lines: Ragged, chosen: np.ndarray, names: list[str]) -> tuple[np.ndarray, _Objects]:
    spans = np.zeros((len(chosen), len(names), 2), np.int64)
    shapes = np.empty(len(chosen), np.int64)
    escaped = (json.dumps(name, ensure_ascii=False)[1:-1] for name in names)
    spelled = Ragged.of([name.encode(errors="surrogatepass") for name in escaped])
    json_scan.find_members(lines, chosen, spelled, spans, shapes)
    return spans, _Objects(lines, chosen, shapes)


def _items(text: Ragged, spans: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each list's first item, and the span of each item."""
    most = _size(spans, found) // 2  # An item and its comma take two bytes or more.
    firsts, items = np.empty(len(found) + 1, np.int64), allocate(2 * most, np.int64).reshape(-1, 2)
    json_scan.find_items(text.values, spans, found, firsts, items)
    return firsts, items[: firsts[-1]]


def _size(spans: np.ndarray, found: np.ndarray) -> int:
    return (spans[:, 1] - spans[:, 0]).sum(where=found)


def _starts_with(firsts: bytes, text: Ragged, spans: np.ndarray) -> np.ndarray:
    is_wanted = np.zeros(256, bool)
    is_wanted[list(firsts)] = True
    return is_wanted[text.values[spans[:, 0]]]


def _copy(
    text: Ragged, spans: np.ndarray, strings: bool, others: bool, found: np.ndarray
) -> Ragged:
    values = Ragged(allocate(_size(spans, found), np.uint8), np.empty(len(found) + 1, np.int64))
    json_scan.copy_values(text.values, spans, strings, others, found, values)
    return values


def _column(
    path: str, kind: Kind | pa.DataType, text: Ragged, spans: np.ndarray, found: np.ndarray
) -> pa.Array:
    if kind is Kind.LIST:
        firsts, items = _items(text, spans, found)
        offsets = allocate(len(items) + 1, np.int64)[: len(items) + 1]
        copies = Ragged(allocate(_size(spans, found), np.uint8), offsets)
        json_scan.copy_scalars(text.values, firsts, items, found, copies)
        scalars = copies.to_binary().view(pa.large_string())
        found[firsts.searchsorted(invalid_text(scalars), "right") - 1] = False
        return pa.LargeListArray.from_arrays(firsts, scalars)
    is_text = kind in (Kind.TEXT, Kind.TEXT_OR_JSON, Kind.OPTIONAL, *SCALARS, *STRINGS)
    if starts := _FIRST_BYTES.get(kind):
        found &= _starts_with(starts, text, spans)
    column = _copy(text, spans, is_text, kind not in (Kind.TEXT, *STRINGS), found).to_binary()
    found[invalid_text(column)] = False
    if kind is Kind.TEXT_OR_JSON:
        members = [column.view(pa.large_string()), pa.array(_starts_with(_NESTED, text, spans))]
        return pa.StructArray.from_arrays(members, fields=list(TEXT_OR_JSON))
    if isinstance(kind, Kind):
        return column.view(pa.large_string())
    if not found.all():
        column = pc.if_else(found, column, b"null")
    if is_text:
        return column.cast(kind)
    try:
        values = JSON.decode((b"[" + b",".join(column.to_pylist()) + b"]").decode())
    except ValueError:  # Such as a wrong escape, which the scan does not look for.
        found[:], values = False, [None] * len(found)
    typed, misfits = to_column(path, kind, values)
    found[list(misfits)] = False
    return typed
