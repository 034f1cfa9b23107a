"""Follows a record's texts through a template, by putting numbered marks around each.

Searching the output for a text would find it in the wrong place whenever a reply repeats the
question or spells a header. Marks are letters and digits, which every kind of escaping lets pass.
"""

import html
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from transforms.chat.messages import Call, Conversation, Message

Range = tuple[int, int]

GENERATION_TAG = 0
TOOLS = -1  # Stands for a message's index in the texts of tool definitions.
_MARK = re.compile(r"qzjx7(\d{1,9})([oc])xjzq")
_FIRST_GAP = re.compile(r"\s|(?<=>).")

# Takes a text without the whitespace around it, its message's index, and its field.
Rewrite = Callable[[str, int, str], str]


class Text(NamedTuple):
    number: int
    message: int
    field: str  # content, reasoning, call, tool, or other: a template need not print those.
    value: str


class Span(NamedTuple):
    start: int
    end: int
    text: Text


class Page(NamedTuple):
    """What a template printed, without the marks, and where they stood."""

    text: str
    spans: list[Span]
    tags: list[Range]

    def after(self, span: Span | None) -> str:
        return self.text[span.end if span else 0 :]


def enclosed(text: str, number: int) -> str:
    return f"qzjx7{number}oxjzq{text}qzjx7{number}cxjzq"


def rewritten(conversation: Conversation, rewrite: Rewrite, token: re.Pattern[str]) -> Conversation:
    """Rewrites every text. Whitespace at the edges stays, for the template to trim or keep.

    Templates sort and compare keys, ids and the words of a schema. Those count as texts only if
    they spell a `token`, which must not be taken for the template's own.
    """
    rewriter, (messages, tools, prompt_length) = _Rewriter(rewrite, token), conversation
    messages = tuple(itertools.starmap(rewriter.message, enumerate(messages)))
    return Conversation(messages, tuple(map(rewriter.tool, tools)), prompt_length)


class _Rewriter(NamedTuple):
    rewrite: Rewrite
    token: re.Pattern[str]

    def message(self, index: int, given: Message) -> Message:
        role, content, reasoning, calls, call_id, extras, is_learned, turn = given
        reasoning = reasoning and self.text(reasoning, index, "reasoning")
        if not calls or content.strip():
            content = self.text(content, index, "content")
        calls = calls and tuple(self.call(call, index) for call in calls)
        call_id = call_id and self.nested(call_id, index)
        extras = extras and self.nested(extras, index)
        return Message(role, content, reasoning, calls, call_id, extras, is_learned, turn)

    def call(self, given: Call, index: int) -> Call:
        name, arguments = (self.nested(each, index, "call") for each in given[:2])
        return Call(name, arguments, self.nested(given.id, index))

    def tool(self, given: dict[str, Any]) -> dict[str, Any]:
        function = {
            self.nested(key, TOOLS): self.nested(
                value, TOOLS, "tool" if key in ("name", "description") else "other"
            )
            for key, value in given["function"].items()
        }
        return self.nested(given | {"function": None}, TOOLS) | {"function": function}

    def nested(self, value: Any, index: int, field: str = "other") -> Any:
        if isinstance(value, str):
            is_text = self.token.search(value) if field == "other" else value.strip()
            return self.text(value, index, field) if is_text else value
        if isinstance(value, dict):
            return {self.nested(k, index): self.nested(v, index, field) for k, v in value.items()}
        if isinstance(value, list):
            return [self.nested(item, index, field) for item in value]
        return value

    def text(self, value: str, index: int, field: str) -> str:
        core = value.strip()
        if len(core) == len(value):
            return self.rewrite(value, index, field)
        start = len(value) - len(value.lstrip())
        return value[:start] + self.rewrite(core, index, field) + value[start + len(core) :]


class Marked:
    """A conversation with marks around its texts, which can read what a template makes of it.

    A `stand_in` takes the place of every text that is not empty. The other two options serve
    templates that marks would mislead: `skips_blanks` those that ask whether a text is empty, and
    `spares_edges` those that ask how a question begins or ends.
    """

    def __init__(
        self,
        original: Conversation,
        token: re.Pattern[str],
        *,
        stand_in: str = "",
        skips_blanks: bool = False,
        spares_edges: bool = False,
    ) -> None:
        self.texts: list[Text] = []
        self._owners: dict[int, list[Text]] = defaultdict(list)
        self._offsets: dict[int, int] = {}  # Of the marks that stand within their texts.
        questions: dict[str, int] = {}

        def mark(value: str, index: int, field: str) -> str:
            if not value and skips_blanks:
                return value
            value = value and (stand_in or value)
            self.texts.append(Text(len(self.texts), index, field, value))
            number = len(self.texts)
            is_question = field == "content" and original.messages[index].role == "user"
            if is_question and not stand_in:
                # Some templates find the last question by equality, which marks must not change.
                number = questions.setdefault(value, number)
            self._owners[number].append(self.texts[-1])
            if is_question and spares_edges and (gap := _FIRST_GAP.search(value)):
                self._offsets[number] = at = gap.start()
                return value[:at] + enclosed("", number) + value[at:]
            return enclosed(value, number)

        self.conversation = rewritten(original, mark, token)

    def read(self, output: str) -> Page:
        """A text that is not printed in full has no span."""
        pieces = _MARK.split(output)
        text, at = "".join(pieces[::3]), 0
        spans, tags, opened, seen = [], [], {}, Counter[int]()
        for before, digits, side in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=False):
            at, number = at + len(before), int(digits)
            if side == "o":
                opened[number] = at
            elif number in opened and number == GENERATION_TAG:
                tags.append((opened.pop(number), at))
            elif number in opened and (owners := self._owners.get(number)):
                owner = owners[min(seen[number], len(owners) - 1)]
                seen[number] += 1
                start = opened.pop(number) - self._offsets.get(number, 0)
                end = start + len(owner.value) if number in self._offsets else at
                if _is_whole(owner.value, text[start:end]):
                    spans.append(Span(start, end, owner))
        return Page(text, spans, tags)


def printed_forms(value: str) -> Iterator[str]:
    yield value
    yield json.dumps(value, ensure_ascii=False)[1:-1]
    yield json.dumps(value)[1:-1]


def _is_whole(value: str, printed: str) -> bool:
    """A template may escape characters and move whitespace, but leave nothing else out."""
    if printed in printed_forms(value) or printed == repr(value)[1:-1]:
        return True
    visible = "".join(value.split())
    readings = iter(printed), iter(html.unescape(printed))
    return any(all(character in rest for character in visible) for rest in readings)
