"""What input files say of their own fields: which there are, and the names of their classes."""

import contextlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from transforms import storage
from transforms.core.errors import InputError, UsageError
from transforms.core.objects import parsed
from transforms.formats import sampling
from transforms.formats.fields import look_up, required, top_name
from transforms.formats.input_protocol import Input, are_local
from transforms.formats.reader import PLAIN_TEXT, Reader
from transforms.formats.streams import BOM

_RECORDS_READ = 200
_MOST_BYTES = 2**22  # A list of names is not worth decoding a giant record for.


def unused_and_absent(reader: Reader, files: Sequence[Input]) -> tuple[list[str], list[str]]:
    """The input's fields that the reader passes over, and the reader's that the input lacks.

    That is as far as the starts of the first file and of the last show.
    """
    names: dict[str, None] = {}
    inner_names: dict[str, None] = {}
    for file in dict.fromkeys([*files[:1], *files[-1:]]):
        with contextlib.suppress(InputError, UsageError):  # The job reports such a file.
            file_names, file_inner_names = _names(reader, file)
            names |= dict.fromkeys(file_names)
            inner_names |= dict.fromkeys(file_inner_names)
    used = {path: top_name(path, names) for path in reader.fields}
    unused = [name for name in names if name and name not in used.values()]
    unused += _find_unused_inner_names(reader, inner_names)
    return unused, [path for path in reader.fields if names and used[path] is None]


def class_names(sources: Sequence[tuple[Reader, Input]], path: str) -> tuple[str, ...]:
    """Those of the field's `ClassLabel`, in files that `datasets` wrote. All must have the same."""

    def names_in(source: tuple[Reader, Input]) -> tuple[str, ...]:
        reader, file = source
        with contextlib.suppress(InputError):
            return classes_in(features_of(reader.schema(file)), path)
        return ()

    files = [file for _, file in sources]
    found = storage.map_concurrently(names_in, sources, are_local(files))
    named = {names: file for file, names in zip(files, found, strict=True) if names}
    if len(named) > 1:
        (one, first), (other, second), *_ = named.items()
        raise UsageError(
            f"The numbers in {path!r} mean {list(one[:10])} in {first.url} and {list(other[:10])} "
            f"in {second.url}. Save both with the same classes, or with names in place of numbers."
        )
    return next(iter(named), ())


def features_of(schema: pa.Schema | None) -> bytes | None:
    """What `datasets` says of the columns, as JSON."""
    return schema.metadata.get(b"huggingface") if schema and schema.metadata else None


def classes_in(features: bytes | None, path: str) -> tuple[str, ...]:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return _classes(look_up(json.loads(features or "{}")["info"]["features"], path))
    return ()


def _find_unused_inner_names(reader: Reader, inner_names: Iterable[str]) -> list[str]:
    """Return the unused paths, such as `input.tools`, in objects of which only a part is read."""
    paths = [f"{path.casefold()}." for path in reader.fields]
    required_paths = [path.casefold() for path in required(reader.fields)]
    unused_names = []
    for name in inner_names:
        prefix = f"{name.casefold()}."
        parent_prefix = f"{name.casefold().partition('.')[0]}."
        is_used = any(path.startswith(prefix) or prefix.startswith(path) for path in paths)
        if not is_used and any(path.startswith(parent_prefix) for path in required_paths):
            unused_names.append(name)
    return unused_names


def _names(reader: Reader, file: Input) -> tuple[list[str], list[str]]:
    """Return the names of a file's fields, and the paths of the members of its object fields."""
    if reader.format_of(file) in PLAIN_TEXT:
        return [], []
    if schema := reader.schema(file):
        structs = [field for field in schema if pa.types.is_struct(field.type)]
        return schema.names, [
            f"{field.name}.{key}" for field in structs for key in field.type.names
        ]
    records = sampling.start_of(file, reader)
    names = list(records.names)
    inner_names: list[str] = []
    if names or records.size > _MOST_BYTES:
        return names, inner_names
    for index in range(min(len(records.lines), _RECORDS_READ)):
        record = parsed(records.raw_text(index).lstrip(BOM))
        for name, value in record.items() if isinstance(record, dict) else ():
            names.append(name)
            if isinstance(value, dict):
                inner_names += [f"{name}.{key}" for key in value]
    return names, inner_names


def _classes(feature: Any) -> tuple[str, ...]:
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            return tuple(map(str, names))
        case {"feature": inner} | [inner]:
            return _classes(inner)
    return ()
