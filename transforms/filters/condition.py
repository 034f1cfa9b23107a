"""`--where`: a SQL condition, which DuckDB parses and evaluates.

Every field is read as text, and then cast to the type that the condition needs. So a number is one
in any format, and no sample decides what the condition means. Where a value's own form decides its
type, as with a list, records are evaluated in groups of the same form. So a record's result never
depends on its neighbours.
"""

import enum
import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.core.errors import Reason, UsageError
from transforms.core.objects import parsed, to_json, to_objects
from transforms.filters.condition_limits import (
    MAX_CONDITION_LENGTH,
    MAX_FIELD_COUNT,
    ConditionError,
    Node,
    iterate_children,
    validate_expression,
)
from transforms.formats.fields import MISSING_FIELD, WRONG_TYPE, Fields, Kind
from transforms.formats.records import Rejection, from_objects
from transforms.rows.reasons import Reasons
from transforms.rows.values import as_kept

_TEXT, _NUMBER, _BOOLEAN = "VARCHAR", "DOUBLE", "BOOLEAN"
_LISTS = ("VARCHAR[]", "DOUBLE[]", "JSON[]")
_TYPES = (_TEXT, _NUMBER, _BOOLEAN, "TIMESTAMP", *_LISTS, "JSON")
_NOUNS = {
    _NUMBER: "a number",
    _BOOLEAN: "true or false",
    "TIMESTAMP": "a date",
    "JSON": "JSON",
    "HUGEINT": "a number",
}
_LITERALS = {"STRING": _TEXT, "BOOLEAN": _BOOLEAN}
_LONG_INTEGER = r"^\s*-?\d{16,38}\s*$"  # A double has 15 exact digits.
_ANY_INTEGER = r"^\s*-?\d{1,38}\s*$"
_SIMPLE_LIST = r'^\[("[^"\\[:cntrl:]]*"(, ?"[^"\\[:cntrl:]]*")*)?\]$'
_MAX_TYPE_ATTEMPTS = 500
_SHOWN_LENGTH = 200


class _Form(enum.IntEnum):
    """What a value's text shows about its type."""

    OTHER = 0
    LIST = 1
    INTEGER = 2


class Outcome(NamedTuple):
    """For each record, whether it holds, and whether a field is null. `reasons` has the misfits."""

    holds: np.ndarray
    lacks: np.ndarray
    reasons: Reasons


class Condition:
    def __init__(self, text: str) -> None:
        self._text = text
        self._likely: dict[str, str] = {}  # By field, the type that its place suggests.
        if len(text) > MAX_CONDITION_LENGTH:
            raise self._error(f"exceeds the limit of {MAX_CONDITION_LENGTH:,} characters.")
        tree = json.loads(_ask("SELECT json_serialize_sql(?)", f"SELECT ({text}\n)"))
        if tree["error"]:
            raise self._error(f"is not SQL: {tree['error_message'].rstrip('!')}.")
        select = tree["statements"][0]["node"]
        expressions = select.pop("select_list", ())
        if (
            len(tree["statements"]) > 1
            or len(expressions) != 1
            or select["from_table"]["type"] != "EMPTY"
            or any(iterate_children(select))
        ):
            raise self._error("must be one condition.")
        try:
            validate_expression(expressions[0])
        except ConditionError as error:
            raise self._error(str(error)) from None
        self._rename(expressions[0], _BOOLEAN)
        select["select_list"] = expressions
        statement = _ask("SELECT json_deserialize_sql(?::JSON)", json.dumps(tree))
        self._expression = statement.removeprefix("SELECT ")
        if not self._likely:
            raise self._error("names no field.")
        # `//` divides integers in one way and fractions in another.
        self._integer_pattern = _ANY_INTEGER if " // " in self._expression else _LONG_INTEGER
        self._get_types = functools.cache(self._choose_types)
        self._base_types = self._find_types(list(self._likely.values()))

    @property
    def fields(self) -> Fields:
        return dict.fromkeys(self._likely, Kind.OPTIONAL)

    def test(self, table: pa.Table) -> Outcome:
        texts = [_as_text(as_kept(table, path)) for path in self._likely]
        holds = np.zeros(len(table), bool)
        reasons = Reasons()
        for forms, indices in self._group_by_form(texts):
            group = texts if len(indices) == len(table) else [text.take(indices) for text in texts]
            holds[indices], group_reasons = self._test_group(group, self._get_types(forms))
            reasons.adopt(group_reasons, indices)
        lacks = np.any([text.is_null().to_numpy(False) for text in texts], axis=0)
        return Outcome(holds, lacks, reasons)

    def unmet_by(self, rejected: Sequence[Rejection]) -> list[Rejection]:
        """Those that lack only what the job would never have needed of them."""
        lacking = [bad for bad in rejected if bad.code in (MISSING_FIELD, WRONG_TYPE)]
        raw = [bad.raw for bad in lacking]
        objects = [each if isinstance(each, dict) else None for each in map(parsed, raw)]
        records = from_objects("", objects, self.fields, raw)
        if not len(records.lines):
            return []
        holds, _, misfits = self.test(records.table)
        return [lacking[n - 1] for n in records.lines[~holds & misfits.spared(len(holds))]]

    def _group_by_form(
        self, texts: list[pa.Array]
    ) -> Iterator[tuple[tuple[_Form, ...], np.ndarray]]:
        """Yield each distinct combination of the fields' forms, with its records' indices."""
        forms = np.zeros((len(texts[0]), len(texts)), np.int8)
        for number, (text, base_type) in enumerate(zip(texts, self._base_types, strict=True)):
            if base_type == _NUMBER:
                is_integer = pc.match_substring_regex(text, self._integer_pattern)
                forms[pc.indices_nonzero(is_integer), number] = _Form.INTEGER
            forms[_find_lists(text), number] = _Form.LIST
        if (forms == forms[:1]).all():
            distinct_forms, group_numbers = forms[:1], np.zeros(len(forms), np.int64)
        else:
            distinct_forms, group_numbers = np.unique(forms, axis=0, return_inverse=True)
        for number, group_forms in enumerate(distinct_forms):
            yield tuple(map(_Form, group_forms.tolist())), np.flatnonzero(group_numbers == number)

    def _test_group(
        self, texts: list[pa.Array], types: Sequence[str]
    ) -> tuple[np.ndarray, Reasons]:
        """A record on which the condition raises an error is rejected, and no other."""
        try:
            results, *misfits = self._run(
                f"TRY(coalesce({self._expression}, false))", texts, types
            ).columns
        except _duckdb().Error as error:
            raise self._error(f"fails on a record: {self._gist(error)}") from error
        reasons = Reasons()
        for path, text, kind, misfit in zip(self._likely, texts, types, misfits, strict=True):
            for index in pc.indices_nonzero(misfit).to_pylist():
                prefix = f"has {text[index].as_py()[:40]!r} in {path!r}, where --where needs "
                reasons.setdefault(index, Reason(WRONG_TYPE, prefix + _NOUNS.get(kind, "a list")))
        for index in pc.indices_nonzero(results.is_null()).to_pylist():
            values = zip(self._likely, (text[index].as_py() for text in texts), strict=True)
            fields = " and ".join(f"{value!r:.40} in {path!r}" for path, value in values)
            reasons.setdefault(index, Reason(WRONG_TYPE, f"has {fields}, on which --where fails"))
        return results.fill_null(False).to_numpy(), reasons

    def _rename(self, node: Node, likely: str | None) -> None:
        """Calls the fields c0, c1 and so on. `likely` is the type that its place suggests."""
        if node["class"] == "COLUMN_REF":
            name = ".".join(node["column_names"])
            known = self._likely.get(name, _TEXT)
            self._likely[name] = known if known != _TEXT else likely or _TEXT
            if len(self._likely) > MAX_FIELD_COUNT:
                raise self._error(f"exceeds the limit of {MAX_FIELD_COUNT} fields.")
            node["column_names"] = [f"c{list(self._likely).index(name)}"]
        operand_type = _operand_type(node)
        for child in iterate_children(node):
            self._rename(child, operand_type)

    def _choose_types(self, forms: tuple[_Form, ...]) -> tuple[str, ...]:
        """Start from `_base_types`, and give each list and integer its own type if that binds."""
        types = list(self._base_types)
        for number, form in enumerate(forms):
            is_base_list = types[number] in _LISTS
            candidates = {_Form.LIST: () if is_base_list else _LISTS, _Form.INTEGER: ("HUGEINT",)}
            for candidate in candidates.get(form, ()):
                if self._find_error([*types[:number], candidate, *types[number + 1 :]]) is None:
                    types[number] = candidate
                    break
        return tuple(types)

    def _find_types(self, likely_types: list[str]) -> tuple[str, ...]:
        """Return the types nearest to `likely_types` with which DuckDB accepts the condition."""
        for types in itertools.islice(_near(likely_types), _MAX_TYPE_ATTEMPTS):
            if self._find_error(types) is None:
                return tuple(types)
        raise self._error(f"cannot be evaluated: {self._find_error(likely_types)}")

    def _find_error(self, types: Sequence[str]) -> str | None:
        nulls = [pa.nulls(1, pa.large_string())] * len(types)
        try:
            result_type = self._run(self._expression, nulls, types).schema.types[0]
        except _duckdb().Error as error:
            return self._gist(error)
        return None if result_type == pa.bool_() else "It gives a value, not true or false."

    def _run(self, expression: str, texts: list[pa.Array], types: Sequence[str]) -> pa.Table:
        """Return `expression`, and for each field whether its value is not of its type."""
        casts = [_cast(f"t{n}", kind) for n, kind in enumerate(types)]
        values = (
            f"nullif({cast}, 'nan'::DOUBLE)" if kind == _NUMBER else cast
            for cast, kind in zip(casts, types, strict=True)
        )
        inner = ", ".join(
            f"{value} AS c{n}, {cast} IS NULL AND trim(t{n}) != '' AS misfit{n}"
            for n, (value, cast) in enumerate(zip(values, casts, strict=True))
        )
        misfits = "".join(f", misfit{n}" for n in range(len(types)))
        with _database().cursor() as cursor:
            cursor.register("records", pa.table(texts, [f"t{n}" for n in range(len(texts))]))
            query = f"SELECT {expression}{misfits} FROM (SELECT {inner} FROM records)"
            return cursor.sql(query).to_arrow_table()

    def _gist(self, error: Exception) -> str:
        line = str(error).splitlines()[0].partition(" Error: ")[2].rstrip(".!")
        names = {f"c{n}": path for n, path in enumerate(self._likely)}
        return re.sub(r"\bc\d+\b", lambda found: names.get(found[0], found[0]), line) + "."

    def _error(self, problem: str) -> UsageError:
        return UsageError(f"--where {self._text[:_SHOWN_LENGTH]!r} {problem}")


@functools.lru_cache(maxsize=64)
def condition(text: str) -> Condition:
    return Condition(text)


def _operand_type(node: Node) -> str | None:
    """What the fields directly below an operator are taken for, if it shows."""
    kind = node["type"]
    if node["class"] == "CONJUNCTION" or kind == "OPERATOR_NOT":
        return _BOOLEAN
    if node.get("function_name") in ("+", "-", "*", "/", "//", "%"):
        return _NUMBER
    if not kind.startswith("COMPARE_"):
        return None
    operands = [*node.values(), *node.get("children", ())]
    literals = (
        each["literal"] for each in operands if isinstance(each, dict) and "literal" in each
    )
    usual = _NUMBER if "THAN" in kind or "BETWEEN" in kind else None
    return next((_LITERALS.get(literal["kind"], _NUMBER) for literal in literals), usual)


def _near(likely: list[str]) -> Iterator[list[str]]:
    """Those types, and then those that differ for one field, or for two."""
    for count in range(3):
        for places in itertools.combinations(range(len(likely)), count):
            for others in itertools.product(_TYPES[:4] if count > 1 else _TYPES, repeat=count):
                changed = dict(zip(places, others, strict=True))
                yield [changed.get(n, kind) for n, kind in enumerate(likely)]


def _cast(column: str, kind: str) -> str:
    return f"TRY_CAST({_cast(column, 'JSON') if kind in _LISTS else column} AS {kind})"


def _as_text(column: pa.Array) -> pa.Array:
    if not pa.types.is_nested(column.type):
        return column.cast(pa.large_string())
    values = (None if each is None else to_json(each) for each in to_objects(column))
    return pa.array(values, pa.large_string())


def _find_lists(texts: pa.Array) -> np.ndarray:
    """Return the indices of the texts that are JSON lists."""
    is_bracketed = pc.and_(pc.starts_with(texts, "["), pc.ends_with(texts, "]"))
    indices = pc.indices_nonzero(is_bracketed).to_numpy()
    candidates = texts.take(indices)
    if pc.all(pc.match_substring_regex(candidates, _SIMPLE_LIST), min_count=0).as_py():
        return indices  # The usual case needs no query.
    with _database().cursor() as cursor:
        cursor.register("texts", pa.table({"value": candidates}))
        is_valid = cursor.sql("SELECT json_valid(value) FROM texts").to_arrow_table().column(0)
    return indices[is_valid.to_numpy()]


def _ask(query: str, argument: str) -> Any:
    with _database().cursor() as cursor:
        return cursor.execute(query, [argument]).fetchall()[0][0]


@functools.cache
def _database() -> Any:
    """It can reach no file and no network, and works in its caller's thread."""
    closed = (
        "enable_external_access",
        "autoinstall_known_extensions",
        "python_enable_replacements",
    )
    database = _duckdb().connect(config=dict.fromkeys(closed, False) | {"threads": 1})
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    return database


def _duckdb() -> Any:
    import duckdb  # Only jobs with a condition pay for it.

    return duckdb
