"""A TOML job file. Relative paths in it start at its own folder."""

import tomllib
from pathlib import Path
from typing import Any

from pipeline import source_options
from transforms.core.errors import UsageError
from transforms.core.options import as_list
from transforms.inputs import named_splits
from transforms.recipes import kind_of
from transforms.recipes.recipe import PIECES


def read(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read --config {path}: {error}") from error
    return _placed(values, path.parent)


def drop_overridden_options(file_values: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Drop the job file's options that the `--pack` flag makes meaningless."""
    values = dict(file_values)
    if flags.get("pack") == "none":
        for name in ("drop_last_row", "wrap_rows"):
            values.pop(name, None)
        if "columns" in values:
            columns = as_list("columns", values["columns"], repeats=False)
            values["columns"] = [name for name in columns if name != PIECES]
    elif flags.get("pack") and not _keeps_records_whole(values | flags):
        for name in ("truncation", "overflow", "stride"):  # Packing splits long documents.
            values.pop(name, None)
    return values


def _keeps_records_whole(values: dict[str, Any]) -> bool:
    """Return whether the recipe of the job, or of one of its sources, packs only whole records."""
    tables = values.get(source_options.KEY)
    sources = (
        [each for each in tables if isinstance(each, dict)] if isinstance(tables, list) else []
    )
    return any(kind_of(values | source).keeps_whole for source in sources or [{}])


def _placed(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    def beside(path: str) -> str:
        return path if "://" in path else str(folder / Path(path).expanduser())

    def named_beside(given: str) -> str:
        split, path = named_splits.parse(given, folder)
        return f"{split}={beside(path)}" if split else beside(path)

    for key, value in values.items():
        if key in ("input", "decontaminate") and isinstance(value, str | list | dict):
            listed = as_list(key, value, repeats=True, has_pairs=key == "input")
            values[key] = list(map(named_beside, listed))
        elif key == "output" and isinstance(value, str):
            values[key] = beside(value)
        elif key in ("tokenizer", "vocab", "chat_template") and Path(beside(str(value))).exists():
            values[key] = beside(str(value))  # Otherwise it may be a name.
        elif key == source_options.KEY and isinstance(value, list):
            values[key] = [_placed(own, folder) if isinstance(own, dict) else own for own in value]
    return values
