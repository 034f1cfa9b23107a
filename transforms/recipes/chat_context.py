"""Finds and reads the fields beside a record's messages: tools, system text and variables."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import pyarrow as pa

from transforms.core.objects import parsed
from transforms.rows.values import as_kept, as_objects

# Fields, as OpenAI and TRL name them.
TOOLS_FIELD = "tools"
SYSTEM_FIELD = "system"
VARIABLES_FIELD = "chat_template_kwargs"
_LEGACY_TOOLS_FIELD = "functions"

_JSON_PARTS_PREFIXES = ('[{"type"', '[{"text"')


class Contexts(NamedTuple):
    """Each list has one value for each record, which is None if the record has no such field."""

    tools: list[Any]
    systems: list[Any]
    variables: list[Any]


class ContextPaths(NamedTuple):
    """The candidate paths of each field, in order of precedence."""

    tools: list[str]
    system: list[str]
    variables: list[str]


def list_context_paths(messages_path: str, tools_field: str, system_field: str) -> ContextPaths:
    """A default name is looked up in the object that has the messages, and then in the record."""
    parent, _, name = messages_path.rpartition(".")
    prefixes = [f"{parent}.", ""] if parent and not name.isdigit() else [""]

    def list_paths(value: str, *default_names: str) -> list[str]:
        if value != default_names[0]:
            return [value] if value else []
        return [prefix + name for prefix in prefixes for name in default_names]

    return ContextPaths(
        list_paths(tools_field, TOOLS_FIELD, _LEGACY_TOOLS_FIELD),
        list_paths(system_field, SYSTEM_FIELD),
        list_paths(VARIABLES_FIELD, VARIABLES_FIELD),
    )


def read_contexts(table: pa.Table, paths: ContextPaths, text_paths: Collection[str]) -> Contexts:
    """Skip `text_paths`, as the record's texts already have those fields."""

    def read_first_values(
        candidate_paths: list[str], read_column: Callable[[pa.Table, str], list[Any]]
    ) -> list[Any]:
        values: list[Any] = [None] * len(table)
        for path in candidate_paths:
            if path not in text_paths and table[path].null_count < len(table):
                pairs = zip(values, read_column(table, path), strict=True)
                values = [first or second for first, second in pairs]
        return values

    return Contexts(
        read_first_values(paths.tools, as_objects),
        read_first_values(paths.system, _read_system_texts),
        read_first_values(paths.variables, as_objects),
    )


def _read_system_texts(table: pa.Table, path: str) -> list[Any]:
    """A text stays as it is, even if it is JSON. Only a list of parts is parsed."""
    return [
        parsed(each) if isinstance(each, str) and each.startswith(_JSON_PARTS_PREFIXES) else each
        for each in as_kept(table, path).to_pylist()
    ]
