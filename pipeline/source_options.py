"""A job file's `[[source]]` tables. The top level gives their defaults."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from transforms.core.errors import UsageError
from transforms.core.options import as_list, given_of, options_of, suggestion
from transforms.encoding.sources import UNNAMED, Share
from transforms.formats.input_protocol import KAFKA_SCHEME
from transforms.formats.reader import Reader
from transforms.inputs import named_splits
from transforms.recipes import FLAGS, kind_of, recipe_of
from transforms.recipes.recipe import Recipe
from transforms.rows.options import RowOptions

KEY = "source"

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_MOST_SOURCES = 1000


def _names(group: type) -> set[str]:
    return {option.name for option in options_of(group)}


_SHAPING = {"chat_template", "wrap_rows", "end_documents", "target_max_length"}
_OF_ROWS = {"where", "min_text_tokens", "max_text_tokens", "split_field", "template"}
_OWN = {"name", "split", "input", *_names(Share), *_names(Reader), *_OF_ROWS}
_OWN |= FLAGS.keys() - _names(RowOptions) - _SHAPING


@dataclasses.dataclass(frozen=True)
class SourceOptions:
    name: str
    input: tuple[str, ...]
    split: str | None
    share: Share
    reader: Reader
    recipe: Recipe

    @property
    def topics(self) -> list[str]:
        """Those of its inputs, each with any name of a split."""
        return [each for each in self.input if named_splits.parse(each)[1].startswith(KAFKA_SCHEME)]


def sources_of(
    values: Mapping[str, Any], known: Mapping[str, Any], where: str | None = None
) -> list[SourceOptions]:
    """`known` has all options, by name. `where` is the flag, which no source can override."""
    if KEY not in values:
        return [_source({"name": UNNAMED}, values)]
    tables = values[KEY]
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise UsageError("source must be a list of tables: write [[source]] above each.")
    if len(tables) > _MOST_SOURCES:
        raise UsageError(f"A job can have {_MOST_SOURCES:,} sources, not {len(tables):,}.")
    tables = [{"name": f"source{number}"} | table for number, table in enumerate(tables, 1)]
    for table in tables:
        _check(table, known, [other["name"] for other in tables])
        if where and isinstance(table.get("where"), str):
            table["where"] = _both(table["where"], where)
    if "input" in values and all("input" in table for table in tables):
        raise UsageError("--input would not be read, as every source has its own. Leave it out.")
    taken = [_names(kind_of({**values, **table})) for table in tables]
    found = []
    for table, own in zip(tables, taken, strict=True):
        others = set().union(*taken) - own  # A default that is meant for another kind of source.
        try:
            found.append(_source(table, {k: v for k, v in values.items() if k not in others}))
        except UsageError as error:
            raise UsageError(f"The source {table['name']}: {error}") from error
    return found


def _both(own: str, flag: str) -> str:
    if not own:
        return flag
    # A SQL comment runs to the end of its line.
    return " AND ".join(f"({each}\n)" if "--" in str(each) else f"({each})" for each in (own, flag))


def _check(table: dict[str, Any], known: Mapping[str, Any], names: list[Any]) -> None:
    name = table["name"]
    if not (isinstance(name, str) and _NAME.fullmatch(name)) or names.count(name) > 1:
        raise UsageError(
            f"A source's name must be its own, of letters, digits and dashes: {name!r}."
        )
    for key in sorted(table.keys() - _OWN):
        raise UsageError(
            f"The source {name} has {key}, which all sources share: put it at the top."
            if key in known
            else f"The source {name} has the unknown key {key!r}.{suggestion(key, _OWN)}"
        )


def _source(table: dict[str, Any], defaults: Mapping[str, Any]) -> SourceOptions:
    values, split = {**defaults, **table}, table.get("split")
    if not values.get("input"):
        raise UsageError("--input is missing. It is a file, folder or glob.")
    if split is not None:
        named_splits.checked(str(split), "split")
    if split not in (None, "train") and "weight" not in table:  # Only `train` is mixed.
        values = {name: value for name, value in values.items() if name not in _names(Share)}
    if values.get("output_format") == "megatron" and "megatron" in kind_of(values).supports:
        values.setdefault("end_documents", True)
    recipe = recipe_of(**{name: values[name] for name in FLAGS if name in values})
    return SourceOptions(
        values["name"],
        as_list("input", values["input"], repeats=True, has_pairs=True),
        split,
        Share(**given_of(Share, values)),
        Reader(recipe.fields, **given_of(Reader, values)),
        recipe,
    )
