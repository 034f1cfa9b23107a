"""Options are fields of frozen dataclasses. Flags, job files and `--help` are made from them."""

import dataclasses
import difflib
import functools
import os
import re
import types
import typing
from collections.abc import Collection, Iterable, Mapping, MappingView, Set
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from transforms.core.errors import UsageError

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?")
_COUNT = re.compile(r"(\d+(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmbt]?)")
_NULLS = ("None", "nan", "NaT", "<NA>")  # As Python, NumPy and pandas print them.


class Size(int):
    """A number of bytes, which an option may spell as `256MB` or `1.5GiB`."""

    @classmethod
    def parse(cls, name: str, value: object) -> Size:
        if not (spelled := _SIZE.fullmatch(str(value).lower())):
            raise UsageError(f"--{name} must be a size such as 256MB or 1GiB, not {value!r}.")
        number, prefix, is_binary = spelled.groups()
        return cls(float(number) * (1024 if is_binary else 1000) ** " kmgt".index(prefix or " "))


class Count(int):
    """A number, which an option may spell as `500M` or `1.5B`."""

    @classmethod
    def parse(cls, name: str, value: object) -> Count:
        if not (spelled := _COUNT.fullmatch(str(value).lower().replace("_", ""))):
            raise UsageError(f"--{name} must be a number such as 500M or 10B, not {value!r}.")
        return cls(Decimal(spelled[1]) * 1000 ** " kmbt".index(spelled[2] or " "))


def option(
    default: Any,
    group: str,
    help: str,
    least: float | None = None,
    repeats: bool = False,
    is_secret: bool = False,
    has_pairs: bool = False,
) -> Any:
    """A secret is not among `values_of` its options, so it is never stored or shown."""
    details = {"group": group, "help": help, "least": least, "repeats": repeats}
    details["has_pairs"] = has_pairs
    return dataclasses.field(default=default, metadata=details, repr=not is_secret)


class Option(NamedTuple):
    """`kind` is bool, int, float, str, `Size`, `Count` or, for a list of strings, tuple.

    A list whose items may hold commas `repeats` its flag instead. One that `has_pairs`, as in
    `NAME=VALUE`, may be given as a table.
    """

    name: str
    kind: type
    choices: tuple[str, ...]
    default: Any
    group: str
    help: str
    least: float | None
    repeats: bool
    has_pairs: bool


@functools.cache
def options_of(cls: type) -> tuple[Option, ...]:
    found = []
    for field in dataclasses.fields(cls):
        if "help" in field.metadata:
            hint = field.type
            if typing.get_origin(hint) in (typing.Union, types.UnionType):
                hint = typing.get_args(hint)[0]
            choices = typing.get_args(hint) if typing.get_origin(hint) is Literal else ()
            kind: Any = str if choices else typing.get_origin(hint) or hint
            found.append(Option(field.name, kind, choices, field.default, **field.metadata))
    return tuple(found)


def check(options: Any) -> None:
    """Checks each value's type and range."""
    group: type = type(options)
    for name, kind, choices, default, _, _, least, repeats, has_pairs in options_of(group):
        value = getattr(options, name)
        if value is None and default is None:
            continue
        if kind is tuple and isinstance(value, tuple):
            value = tuple(_spelled(name, item) for item in value)
        elif kind is tuple:
            value = as_list(name, _plain(name, value), repeats, has_pairs)
        if kind is Size or kind is Count:
            value = kind.parse(name, value)
        object.__setattr__(options, name, value)
        if choices and value not in choices:
            raise UsageError(f"--{name} must be one of {', '.join(choices)}, not {value!r}.")
        if type(value) is not kind and (kind, type(value)) != (float, int):
            wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
            raise UsageError(f"--{name} must be {wanted[kind]}, not {value!r}.")
        if least is not None and not value >= least:
            raise UsageError(f"--{name} must be at least {least}, not {value}.")


def as_list(name: str, value: Any, repeats: bool, has_pairs: bool = False) -> tuple[str, ...]:
    """A list may also be a string with commas, and one of `NAME=VALUE` a table."""
    if isinstance(value, dict):
        if not has_pairs:
            raise UsageError(
                f"--{name} must be a list, not a mapping. Give its keys or its values, in order."
            )
        value = [
            f"{key}={_spelled(name, item)}"
            for key, items in value.items()
            for item in (items if isinstance(items, list) else [items])
        ]
    if isinstance(value, str):
        value = [value] if repeats else value.split(",")
    if not isinstance(value, list | tuple):
        raise UsageError(f"--{name} must be a list, not {value!r:.80}.")
    items = (_spelled(name, item) for item in value)
    return tuple(items if repeats else filter(None, map(str.strip, items)))


def _spelled(name: str, item: object) -> str:
    if isinstance(item, list | tuple | dict):
        raise _not_an_option(name, f"a list with a {type(item).__name__} in it")
    if not isinstance(item, str) and str(item) in _NULLS:
        raise UsageError(f"--{name} has the missing value {item}. Leave it out.")
    return str(item)


def _not_an_option(name: str, found: str) -> UsageError:
    """Data is described, and never shown."""
    if name == "input":
        return UsageError(
            f"input takes paths, not {found}. For data in memory, use tokenbeam.tokenize, or save "
            "it first, as with to_parquet or save_to_disk."
        )
    return UsageError(f"--{name} cannot be {found}.")


def given_of(group: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of some values that are the group's options."""
    return {each.name: values[each.name] for each in options_of(group) if each.name in values}


def values_of(options: Any) -> dict[str, Any]:
    shown = (each for each in dataclasses.fields(options) if each.repr and "help" in each.metadata)
    return {field.name: getattr(options, field.name) for field in shown}


def as_plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """A Python caller's options as a job file would have them, with text for each path."""
    return {name: _plain(name, value) for name, value in options.items()}


def _plain(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str | bytes):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(name, each) for key, each in value.items()}
    if isinstance(value, Set) and not isinstance(value, MappingView):
        raise UsageError(f"--{name} is a set, which has no order. Give a list, as sorted() does.")
    if any(hasattr(type(value), each) for each in ("columns", "column_names")):
        raise _not_an_option(name, f"a whole {type(value).__name__}")
    for method in ("to_pylist", "tolist"):  # They give Python's own strings and numbers.
        if hasattr(type(value), method):
            value = getattr(value, method)()
            break
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [as_plain(v) if isinstance(v, Mapping) else _plain(name, v) for v in value]
    return value


def suggestion(name: str, *known: Collection[str]) -> str:
    """The closest in each collection."""
    close = (match for each in known for match in difflib.get_close_matches(name, each, 1))
    named = " or ".join(dict.fromkeys(close))
    return named and f" Did you mean {named}?"
