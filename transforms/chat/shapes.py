"""Lays out once all the conversations that differ only in their texts.

Such conversations have the same *shape*, whose rows are found with a stand-in for each text. A
record is rendered as it is, and takes those rows only if its text is exactly theirs with the
stand-ins replaced. If it is not, the template has looked into a text.
"""

import bisect
import contextlib
import itertools
from collections.abc import Callable
from typing import NamedTuple

from transforms.chat.marks import Marked, Range, printed_forms, rewritten
from transforms.chat.messages import Conversation, Message
from transforms.chat.printer import Printer
from transforms.chat.renderer import RefusalError
from transforms.chat.rows import Row
from transforms.core.errors import RecordError

_MAX_CACHED_CHARACTERS = 2_000_000

Shape = str | tuple[object, ...]


class Filled(NamedTuple):
    """A `Row` with the record's own texts, which stand at the `quoted` places."""

    length: int
    text: str
    quoted: list[Range]
    learned: list[Range]
    prompt_end: int

    @classmethod
    def of(cls, row: Row) -> Filled:
        quoted = [(start, end) for start, end, _ in row.page.spans]
        return cls(row.length, row.page.text, quoted, row.learned, row.prompt_end)


class _Outline:
    """A row as the template's own stretches of text, and the record's texts between them."""

    def __init__(self, row: Row) -> None:
        self.length, self.added_stop = row.length, row.added_stop
        text, spans, _ = row.page
        edges = [0, *(edge for span in spans for edge in span[:2]), len(text)]
        self._pieces = [text[start:end] for start, end in itertools.pairwise(edges)]
        self._numbers, starts = [span.text.number for span in spans], edges[:-1:2]

        def anchored(at: int) -> tuple[int, int]:
            stretch = bisect.bisect_right(starts, at) - 1
            return 2 * stretch, at - starts[stretch]

        self._places = list(map(anchored, [row.prompt_end, *itertools.chain(*row.learned)]))

    def filled(self, values: list[str], text: str | None) -> Filled | None:
        pieces = self._pieces.copy()
        pieces[1::2] = [values[number] for number in self._numbers]
        if text is None or not _fits(pieces, text := text + self.added_stop):
            return None
        edges = [0, *itertools.accumulate(map(len, pieces))]
        prompt_end, *places = [edges[piece] + beyond for piece, beyond in self._places]
        return Filled(self.length, text, _pairs(edges[1:-1]), _pairs(places), prompt_end)


class Shapes:
    def __init__(self, printer: Printer, lay_out: Callable[[Marked], list[Row]]) -> None:
        self._printer, self._lay_out = printer, lay_out
        self._outlines: dict[Shape, list[_Outline]] = {}
        self._characters = 0

    def rows(self, conversation: Conversation) -> list[Filled]:
        """No rows if the shape's do not serve, or if it has none."""
        printer, (shape, values) = self._printer, self._shape(conversation)
        known, rows = self._outlines.get(shape), []
        for outline in self._learn(shape, conversation) if known is None else known:
            own = conversation.until(outline.length)
            try:
                row = outline.filled(values, printer.draft(own))
                row = row or outline.filled(values, printer.text(own))
            except RefusalError:
                return []
            if not row:
                return []
            rows.append(row)
        return rows

    def _shape(self, conversation: Conversation) -> tuple[Shape, list[str]]:
        """Also its texts, in the order of their numbers."""
        messages, tools, prompt_length = conversation
        if not tools and all(message.is_bare for message in messages):  # Most are, so be quick.
            values = [message.content.strip() for message in messages]
            return (prompt_length, *map(_bare_shape, messages, values, strict=True)), values
        values = []

        def take(value: str, index: int, field: str) -> str:
            values.append(value)
            return value and str(len(values))

        messages, tools, _ = rewritten(conversation, take, self._printer.tokens.added)
        return repr(([each[:-1] for each in messages], tools, prompt_length, len(values))), values

    def _learn(self, shape: Shape, conversation: Conversation) -> list[_Outline]:
        rows = []
        with contextlib.suppress(RecordError, RefusalError):  # The stand-ins may be the cause.
            rows = self._lay_out(Marked(conversation, self._printer.tokens.added, stand_in="#"))
        if self._characters > _MAX_CACHED_CHARACTERS:
            self._outlines, self._characters = {}, 0
        self._outlines[shape] = outlines = list(map(_Outline, rows))
        self._characters += len(shape) + sum(len(row.page.text) for row in rows)
        return outlines


def _bare_shape(message: Message, text: str) -> tuple[str, bool, str]:
    """The whitespace round its text counts."""
    spaces = message.content.replace(text, "#", 1) if text else message.content
    return message.role, message.is_learned, spaces


def _fits(pieces: list[str], text: str) -> bool:
    """Every second piece is a record's text, and is changed to the form that `text` has it in."""
    if "".join(pieces) == text:
        return True
    at = 0
    for n, piece in enumerate(pieces):
        if n % 2:
            forms = (form for form in printed_forms(piece) if text.startswith(form, at))
            pieces[n] = next(forms, piece)
        at += len(pieces[n])
    return "".join(pieces) == text


def _pairs(places: list[int]) -> list[Range]:
    return [(places[n], places[n + 1]) for n in range(0, len(places), 2)]
