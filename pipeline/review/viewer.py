"""Rows as people read them: stretches of tokens, each named for the part that it plays."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline import console
from transforms.core.objects import to_objects
from transforms.rows import padding
from transforms.rows.layout import IGNORED, NO_CLASS, Column, Content, Layout
from transforms.rows.options import RowOptions
from transforms.tokenizer import Spec, Tokenizer
from transforms.tokenizer.bpe import BYTE_OF
from transforms.tokenizer.steps import is_byte_level, pre_tokenizer_steps

Row = dict[str, Any]

_BOUNDARY, _PADDING, _TEXT = "document", "padding", "text"
_HEAD, _TAIL, _MOST_STRETCHES = 40, 10, 40
_COLOURS = {
    "special": "35",
    _PADDING: "2",
    "trained special": "1;32",
    **dict.fromkeys(["trained", "answer", "target", "tagged", "chosen"], "32"),
    "rejected": "31",
    _BOUNDARY: "36",
}


class Stretch(NamedTuple):
    """Tokens are quoted, so that none can pass for anything else."""

    role: str
    tokens: list[str]


class View(NamedTuple):
    tokens: int
    stretches: list[Stretch]


class RowViewer:
    """Without a spec, it shows ids."""

    def __init__(self, spec: Spec | None, options: RowOptions, layout: Layout) -> None:
        self._options, self._layout = options, layout
        self._tokenizer = Tokenizer(spec, "reference") if spec else None
        definition = spec.definition.parsed() if spec else {"added_tokens": []}
        self._added = {token["id"]: token for token in definition["added_tokens"]}
        self._is_byte_level = is_byte_level(pre_tokenizer_steps(definition))
        end = options.end_token
        self._end_id = self._tokenizer.token_id(end) if self._tokenizer and end else None

    def view(self, table: pa.Table, pieces: list[list[int]] | None = None) -> list[View]:
        """`pieces` has the lengths of packed documents, for a job that does not write them."""
        layout, views = self._layout, []
        places = {
            s: padding.without_padding(layout, self._options, table, s) for s in layout.sequences
        }
        for n, row in enumerate(to_objects(table.to_struct_array())):
            found = []
            for sequence, real in places.items():
                for ids in layout.of(sequence.name, Content.IDS):
                    starts = self._document_starts(row, ids, real[n], pieces[n] if pieces else None)
                    found += _abridged(list(self._stretches(row, ids, real[n], starts)))
            found += [Stretch(str(c.role), _values(c, row[c.name])) for c in layout.of(None)]
            found += [Stretch("kept", [f"{name} = {row[name]!r:.200}"]) for name in layout.kept]
            views.append(View(sum(len(real[n]) for s, real in places.items() if s.is_input), found))
        return views

    def _stretches(
        self, row: Row, column: Column, real: range, starts: set[int]
    ) -> Iterator[Stretch]:
        ids, roles = row[column.name], self._roles(row, column, real)
        tags = self._layout.of(column.sequence, Content.TAGS)

        def spell(at: int) -> str:
            named = (tag.names[row[tag.name][at]] for tag in tags if row[tag.name][at] != IGNORED)
            return "=".join([self._token(ids[at]), *named])

        documents = itertools.accumulate(at in starts for at in range(len(ids)))
        at = 0
        for (role, _), run in itertools.groupby(zip(roles, documents, strict=True)):
            places = range(at, at := at + len(list(run)))
            if places[0] in starts:
                yield Stretch(_BOUNDARY, ["starts here"])
            if role == _PADDING:
                yield Stretch(role, [spell(places[0]), f"x {len(places):,}"])
            elif (hidden := len(places) - _HEAD - _TAIL) > 0:
                head, tail = map(spell, places[:_HEAD]), map(spell, places[-_TAIL:])
                yield Stretch(role, [*head, f"({hidden:,} more)", *tail])
            else:
                yield Stretch(role, list(map(spell, places)))

    def _roles(self, row: Row, column: Column, real: range) -> Iterator[str]:
        labels, tags, ends = (
            self._layout.of(column.sequence, content)
            for content in (Content.LABELS, Content.TAGS, Content.INDEX)
        )
        for at, id_ in enumerate(row[column.name]):
            role = next((c.role for c in labels if row[c.name][at] != IGNORED), column.role)
            if at not in real:
                role = _PADDING
            elif self._added.get(id_, {}).get("special"):
                role = "special" if role == _TEXT else f"{role} special"
            elif tags or (ends and row[ends[0].name] <= at <= row[ends[-1].name]):
                role = (tags or ends)[0].role
            yield str(role)

    def _document_starts(
        self, row: Row, ids: Column, real: range, pieces: list[int] | None
    ) -> set[int]:
        if not self._options.pack:
            return set()
        for column in self._layout.of(ids.sequence, Content.DOCUMENT_LENGTHS):
            pieces = row[column.name]
        if pieces:
            return {real.start + at for at in itertools.accumulate(pieces[:-1])}
        for column in self._layout.of(ids.sequence, Content.POSITIONS):
            return {at for at in real[1:] if row[column.name][at] == row[column.name][real.start]}
        return {at for at in real[1:] if row[ids.name][at - 1] == self._end_id}

    def _token(self, id_: int) -> str:
        token = self._tokenizer.reference.token(id_) if self._tokenizer and id_ >= 0 else None
        if token is None:
            return str(id_)
        if self._is_byte_level and id_ not in self._added and BYTE_OF.keys() >= set(token):
            data = bytes(BYTE_OF[char] for char in token)
            is_text = data.decode(errors="ignore").encode() == data
            return repr(data.decode()) if is_text else repr(data)[1:]
        return repr(token)


def _abridged(found: list[Stretch]) -> list[Stretch]:
    if len(found) > _MOST_STRETCHES:
        hidden = Stretch("...", [f"{len(found) - _MOST_STRETCHES + 1:,} more stretches"])
        return [*found[: _MOST_STRETCHES - 5], hidden, *found[-4:]]
    return found


def _values(column: Column, value: Any) -> list[str]:
    if column.content is Content.CLASSES:
        return [repr(name) for name in itertools.compress(column.names, value)] or ["none"]
    if column.content is Content.CLASS and value == NO_CLASS:
        return ["none"]
    return [repr(column.names[value]) if column.content is Content.CLASS else f"{value:.7g}"]


def print_rows(rows: list[View], records: np.ndarray | None = None) -> None:
    """`records` has the record of each of these rows, and of those that follow them."""
    for n, row in enumerate(rows):
        title = f"Row {n + 1}: {console.plural(row.tokens, 'token')}"
        if records is not None and len(own := np.flatnonzero(records == records[n])) > 1:
            title += f" (its record became {len(own):,} rows, and this is number {n - own[0] + 1})"
        console.say("", title)
        width = max([15, *(len(role) for role, _ in row.stretches)]) + 1
        for role, tokens in row.stretches:
            lines = [""]
            for token in tokens:
                if lines[-1] and len(lines[-1]) + len(token) > 80:
                    lines.append("")
                lines[-1] += f" {token}"
            console.say(
                *(f"  {'' if at else role:<{width}}{line}" for at, line in enumerate(lines)),
                colour=_COLOURS.get(role),
            )
