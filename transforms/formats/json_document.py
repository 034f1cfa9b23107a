"""A `.json` file that is not JSON Lines: an array, an object that holds one, or objects."""

import contextlib
import dataclasses
import io
import itertools
import json
from collections.abc import Generator, Iterator
from typing import Any

from transforms.core.errors import InputError, RecordError, UsageError
from transforms.core.objects import JSON, to_json
from transforms.formats import streams
from transforms.formats.fields import Fields, look_up, required
from transforms.formats.json_cursor import Cursor
from transforms.formats.records import MAX_RECORD_BYTES, NOT_A_RECORD, Item, Records, in_batches

_LONGEST_FIRST_LINE = 2**23
_HELD_CHARACTERS = 2**22
_ELEMENTS_TRIED = 10
_SQUAD_LEVELS = ("paragraphs", "qas")


def is_lines(stream: io.BufferedReader) -> bool:
    """Whether the first line has others after it, and is not the start of a longer value."""
    file = streams.text(stream)
    lines = filter(None, map(str.strip, iter(lambda: file.readline(_LONGEST_FIRST_LINE), "")))
    first = next(lines, "")
    if not first.startswith("{"):
        return not first.startswith("[")
    if len(first) > _LONGEST_FIRST_LINE // 2 or not next(lines, ""):
        return False
    try:
        JSON.decode(first)
    except json.JSONDecodeError as error:
        return error.pos < len(first)
    return True


def read(source: str, stream: io.BufferedReader, fields: Fields, size: int) -> Iterator[Records]:
    notes: list[str] = []
    for records in in_batches(source, _items(source, stream, fields, notes), fields, size):
        yield dataclasses.replace(records, notes=notes.copy())
        notes.clear()


def _items(
    source: str, stream: io.BufferedReader, fields: Fields, notes: list[str]
) -> Iterator[Item]:
    cursor, paths = Cursor(streams.text(stream)), required(fields)
    for item in _values(source, cursor, paths, notes):
        if item.value is None:
            yield item._replace(value=RecordError(NOT_A_RECORD, "is null"))
        elif _is_squad_article(item.value):
            records = _flattened(item.value, _SQUAD_LEVELS, paths)
            yield from (Item(item.line, to_json(record), record) for record in records)
        else:
            yield item


def _values(source: str, cursor: Cursor, paths: list[str], notes: list[str]) -> Iterator[Item]:
    """If the first object is a record, so are all that follow it."""
    are_records = False
    while mark := cursor.peek():
        if mark == "[":
            yield from cursor.elements()
        elif mark != "{":
            raise InputError(f"line {cursor.line} goes on after the end of the JSON value")
        elif are_records:
            yield cursor.value()
        else:
            are_records = yield from _object(source, cursor, paths, notes)


def _object(
    source: str, cursor: Cursor, paths: list[str], notes: list[str]
) -> Generator[Item, None, bool]:
    """Gives the object, or the records in one of its lists, and returns whether it is a record.

    A list is held until the whole object is known, unless it is too long for that.
    """
    line, start = cursor.line, cursor.passed
    members: dict[str, Any] = {}
    lists: dict[str, list[Item]] = {}
    streamed = None
    for key in cursor.keys():  # noqa: SIM118
        if cursor.peek() != "[":
            members[key] = cursor.value().value
            continue
        elements, members[key], lists[key] = cursor.elements(), [], []
        for item in elements:
            members[key].append(item.value)
            lists[key].append(item)
            is_long = cursor.passed - start > _HELD_CHARACTERS
            if is_long and not streamed and _holds(key, lists[key], paths, members):
                yield from itertools.chain(lists[key], elements)
                streamed, start = key, cursor.passed
            elif cursor.passed - start > MAX_RECORD_BYTES:
                raise UsageError(
                    f"{source} is one object of over {MAX_RECORD_BYTES // 2**20} MiB, and the list "
                    f"{key!r} in it does not start with records that have the fields {paths}."
                )
    holders = [key for key in lists if key == streamed or _holds(key, lists[key], paths, members)]
    if not holders:
        yield Item(line, to_json(members), members)
        return True
    if holders[1:] or _has_all(members, paths):
        other = repr(holders[1]) if holders[1:] else "the object round it"
        raise UsageError(
            f"{source} may have its records in {holders[0]!r} or in {other}. "
            "Save those that you want as one array, or as JSON Lines."
        )
    notes.append(f"{source}: the records are those in {holders[0]!r}.")
    yield from () if streamed else lists[holders[0]]
    return False


def _holds(key: str, items: list[Item], paths: list[str], members: dict[str, Any]) -> bool:
    """Objects in `data` are records even without the fields, so that an error lists theirs."""
    objects = [item.value for item in items[:_ELEMENTS_TRIED] if isinstance(item.value, dict)]
    have_fields = any(_has_all(each, paths) for each in objects)
    if _has_all(members, paths):  # Such as a post with its replies.
        return key == "data" and have_fields
    return have_fields or (key == "data" and bool(objects))


def _has_all(record: dict[str, Any], paths: list[str]) -> bool:
    with contextlib.suppress(RecordError):
        for path in paths:
            look_up(record, path)
        return True
    return False


def _is_squad_article(value: Any) -> bool:
    match value:
        case {"paragraphs": [{"qas": list()}, *_]}:
            return True
    return False


def _flattened(record: dict[str, Any], levels: tuple[str, ...], paths: list[str]) -> Iterator[Any]:
    """Goes down to the level that has the fields. Each record has those of the levels above it."""
    if not levels or _has_all(record, paths) or not isinstance(record.get(levels[0]), list):
        yield record
        return
    above = {key: value for key, value in record.items() if key != levels[0]}
    for inner in record[levels[0]]:
        if isinstance(inner, dict):
            yield from _flattened(above | inner, levels[1:], paths)
        else:
            yield RecordError(NOT_A_RECORD, "is not a JSON object")
