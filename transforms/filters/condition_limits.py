"""Refuses a `--where` condition whose result or cost does not follow from one record.

DuckDB can neither interrupt one call of a function nor limit the memory of its result, so the
checks read the syntax tree before anything is evaluated.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

type Node = dict[str, Any]

MAX_CONDITION_LENGTH = 1_000_000
MAX_FIELD_COUNT = 100
_MAX_DEPTH = 100
_MAX_CALL_DEPTH = 20
_MAX_GROWTH = 100
_RECORD_LENGTH = 1000  # A constant of this many characters counts as much as a field.
_UNSUPPORTED_CLASSES = ("SUBQUERY", "LAMBDA", "STAR", "WINDOW", "PARAMETER")
_VOLATILE_FUNCTION = re.compile(
    r"random|now|today|ago|(next|curr|set)val|setseed|(gen_random_)?uuid(v\d)?|(get_)?current_\w+"
    r"|transaction_timestamp|txid_current|pg_\w+|getvariable|in_search_path|version|user|stats"
    r"|vector_type|get_block_size|format_type|write_log|error|sleep\w*"
)
_CLOCK_KEYWORD = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?", re.IGNORECASE)
_UNBOUNDED_FUNCTIONS = frozenset(
    {
        *("range", "generate_series", "generate_subscripts", "unnest", "equi_width_bins"),
        *("list_select", "array_select", "bar"),
    }
)
_PADDING_FUNCTIONS = frozenset({"lpad", "rpad", "list_resize", "array_resize", "bitstring"})
# By function, the index of the argument that is inserted once for each match or item.
_INSERTED_ARGUMENTS = {
    "replace": 2,
    "regexp_replace": 2,
    "array_to_string": 1,
    "list_string_agg": 1,
}
_ENCODING_FUNCTION = re.compile(
    r"(to_)?(hex|base64|json)|(url_)?encode|regexp_escape|json_(quote|array|object|pretty)"
    r"|(array|row)_to_json|list_(value|pack)|string_(split\w*|to_array)|(str_)?split"
)


class ConditionError(ValueError):
    """The message continues the sentence "The condition ..."."""


def validate_expression(node: Node) -> None:
    _compute_growth(node, depth=0, call_depth=0)


def iterate_children(node: Any) -> Iterator[Node]:
    """Yield the expressions that are directly below `node`."""
    for value in node.values() if isinstance(node, dict) else node:
        if isinstance(value, dict) and "class" in value:
            yield value
        elif isinstance(value, dict | list):
            yield from iterate_children(value)


def _compute_growth(node: Node, depth: int, call_depth: int) -> float:
    """Return an upper bound on the size of the node's value, as a multiple of a record's size."""
    name = node.get("function_name", "").lower()
    is_call = bool(name) and not node["is_operator"]
    if depth > _MAX_DEPTH or call_depth + is_call > _MAX_CALL_DEPTH:
        raise ConditionError(
            f"exceeds the limit of {_MAX_DEPTH} nested operators or {_MAX_CALL_DEPTH} nested calls."
        )
    if node["class"] in _UNSUPPORTED_CLASSES:
        raise ConditionError("can use only one record's fields, operators and functions.")
    children = list(iterate_children(node))
    if _VOLATILE_FUNCTION.fullmatch(name) or (name == "age" and len(children) < 2):
        raise ConditionError(f"uses {name}, whose effect does not follow from the record alone.")
    if node["class"] == "COLUMN_REF":
        if _CLOCK_KEYWORD.fullmatch(node["column_names"][0]):
            raise ConditionError(f"uses {node['column_names'][0]}, which depends on the clock.")
        return 1
    if node["class"] == "CONSTANT":
        return (len(_get_literal(node) or "") + 1) / _RECORD_LENGTH
    growths = [_compute_growth(child, depth + 1, call_depth + is_call) for child in children]
    if not is_call and name != "||":
        return max(growths, default=0)
    if name == "list_value" and all(child["class"] == "CONSTANT" for child in children):
        return 1  # The limit on the condition's length bounds a list of constants.
    growth = _compute_call_growth(name, children, growths)
    if growth > _MAX_GROWTH:
        raise ConditionError(
            f"uses {name} in a way that can make a value more than {_MAX_GROWTH} times as long "
            "as the record, which is the limit."
        )
    return growth


def _compute_call_growth(name: str, arguments: list[Node], growths: list[float]) -> float:
    literals = [*map(_get_literal, arguments), None, None, None]
    total = sum(growths)
    if name in _UNBOUNDED_FUNCTIONS:
        return math.inf
    if name == "repeat":
        return total * _parse_count(literals[1])
    if name in _PADDING_FUNCTIONS:
        return total + _parse_count(literals[1]) / _RECORD_LENGTH
    if name in _INSERTED_ARGUMENTS:
        inserted_text = literals[_INSERTED_ARGUMENTS[name]]
        if inserted_text is None:
            return math.inf
        matched_length = len(literals[1] or "") if name == "replace" else 1
        return growths[0] * max(len(inserted_text) / max(matched_length, 1), 1)
    if name in ("printf", "format"):
        if literals[0] is None or re.search(r"\*|\{[^}]*\{", literals[0]):
            return math.inf
        widths = sum(float(digits) for digits in re.findall(r"\d+", literals[0]))
        return total * max(len(re.findall("[%{]", literals[0])), 1) + widths / _RECORD_LENGTH
    if name in ("bin", "to_binary"):
        return 8 * total
    return 2 * total if _ENCODING_FUNCTION.fullmatch(name) else total


def _get_literal(node: Node) -> str | None:
    return node["literal"].get("text", "") if node["class"] == "CONSTANT" else None


def _parse_count(literal: str | None) -> float:
    try:
        return abs(float(literal or "inf"))
    except ValueError:
        return math.inf
