"""Encodes the state's models as JSON, and parses each version of a file once in a process."""

import functools
import json
import operator
from collections.abc import Callable
from typing import Any

import msgspec
import pyarrow as pa

from transforms.storage import FileInfo, Location

PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError)
"""The errors that reading a damaged or missing state file raises."""

_COMPRESSED_SUFFIX = ".zst"
_CACHED_DIRECTORY_COUNT = 2

type Cache = dict[str, tuple[FileInfo, Any]]


def encode_model(model: object, path: str) -> bytes:
    """Return the content of the file at `path`. Only `json` can encode a name that is not UTF-8."""
    builtins = msgspec.to_builtins(model, enc_hook=operator.index)  # Options subclass `int`.
    data = json.dumps(builtins, separators=(",", ":")).encode()
    return pa.compress(data, "zstd", asbytes=True) if path.endswith(_COMPRESSED_SUFFIX) else data


def read_json(location: Location) -> Any:
    data = location.read()
    if location.url.endswith(_COMPRESSED_SUFFIX):
        try:
            data = pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()
        except OSError as error:
            raise ValueError(str(error)) from error
    return json.loads(data)


@functools.lru_cache(maxsize=_CACHED_DIRECTORY_COUNT)
def get_cache(_directory: Location) -> Cache:
    """Return the parsed files of one state directory, by URL."""
    return {}


def read_cached[T](
    cache: Cache, location: Location, info: FileInfo, parse: Callable[[Any], T]
) -> T:
    """Return the parsed JSON of a file. It is read only if `info` differs from the cached one."""
    entry = cache.get(location.url)
    if entry is None or entry[0] != info:
        entry = cache[location.url] = info, parse(read_json(location))
    return entry[1]
