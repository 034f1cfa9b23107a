"""A per-user folder of things that are slow to work out. It is always safe to delete."""

import atexit
import contextlib
import functools
import os
import pickle
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs
import xxhash

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"from transforms\.([\w.]+) import (\([^)]*\)|.*)")


@functools.cache
def folder(source: Path) -> Path:
    """The folder for what this version of a module makes. Temporary if the home is read-only."""
    root = Path(os.environ.get("TOKENBEAM_CACHE") or platformdirs.user_cache_dir("tokenbeam"))
    with contextlib.suppress(OSError):
        path = root / _digest(source)
        path.mkdir(parents=True, exist_ok=True)
        if os.access(path, os.W_OK):
            _drop_unfinished(path)
            return path
    scratch = tempfile.mkdtemp(prefix="tokenbeam-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return Path(scratch)


def remembered[T](key: object, compute: Callable[[], T]) -> T:
    """The result of `compute`, from disk if a call with an equal `repr(key)` was made before."""
    name = f"{xxhash.xxh3_128_hexdigest(repr(key).encode())}.pickle"
    path = folder(Path(compute.__code__.co_filename)) / name
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        return pickle.load(file)
    value = compute()
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            pickle.dump(value, partial, protocol=5)
        Path(partial.name).replace(path)
    return value


def _drop_unfinished(path: Path) -> None:
    """Numba fails on a file that a power cut left short. A whole one ends as a pickle does."""
    for file in path.rglob("*.nb[ic]"):
        with contextlib.suppress(FileNotFoundError), file.open("rb", 0) as kept:
            kept.seek(max(file.stat().st_size - 1, 0))
            if kept.read() != pickle.STOP:
                file.unlink()


def _digest(source: Path) -> str:
    """Of a module and all that it imports from here. Numba alone misses a change in those."""
    seen, waiting = set(), {source}
    while waiting:
        seen |= waiting
        waiting = {imported for path in waiting for imported in _imports(path)} - seen
    return xxhash.xxh3_64_hexdigest(b"".join(map(_code, sorted(seen))))


@functools.cache
def _imports(source: Path) -> list[Path]:
    found = []
    for module, names in _IMPORT.findall(_code(source)):
        for name in ("", *re.findall(r"\b[a-z_]+\b", names.decode())):  # Some are modules too.
            found += _files(_PACKAGE.joinpath(*module.decode().split("."), name))
    return found


@functools.cache
def _files(module: Path) -> list[Path]:
    return [path for path in (module.with_suffix(".py"), module / "__init__.py") if path.exists()]


@functools.cache
def _code(source: Path) -> bytes:
    return source.read_bytes()
