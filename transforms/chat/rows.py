"""Lays a conversation out in as few rows as show every text and learn each reply once, whole."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from transforms.chat.marks import TOOLS, Marked, Page, Range, Text
from transforms.chat.messages import Message
from transforms.chat.printer import Printer
from transforms.chat.replies import Replies, Reply, unlocated
from transforms.chat.turns import Turns
from transforms.core.errors import RecordError

TrainOn = Literal["replies", "last", "all"]
_ANOTHER = "choose another with --chat_template"


class Row(NamedTuple):
    length: int  # How many of the messages it holds.
    page: Page
    learned: list[Range]
    prompt_end: int  # Where the first reply that it learns begins.
    added_stop: str  # The end of the page, which the template did not print.


class AlteredError(Exception):
    """The marks made the template print something else."""


class Arranger:
    def __init__(
        self,
        printer: Printer,
        turns: Turns,
        marked: Marked,
        train_on: TrainOn,
        unmarked: Callable[[int], str] | None,
    ) -> None:
        """`unmarked` gives the text that so many of the messages must have."""
        self._unmarked = unmarked
        self._printer, self._turns, self._marked, self._train_on = printer, turns, marked, train_on
        self._messages = marked.conversation.messages
        self._texts: dict[int, list[Text]] = defaultdict(list)
        for text in marked.texts:
            if text.value and text.field != "other":
                self._texts[text.message].append(text)
        self._dropped_from_history: set[tuple[str, bool]] = set()

    def rows(self) -> list[Row]:
        """From the end: a row learns replies until it meets one that is not whole in it."""
        rows: list[Row] = []
        pending, end = self._wanted(), len(self._messages)
        wanted = set(pending)
        while pending or not rows:
            replies = self._replies(end)
            self._check_context(replies, end, wanted)
            located: list[Reply] = []
            while pending and (reply := self._whole(replies, pending[-1], end)):
                located.append(reply)
                pending.pop()
            located.reverse()
            if self._train_on == "all":
                learned = self._everything(replies, pending[-1] if pending else None, end)
            elif not located:
                raise self._trailing(pending[-1])
            elif self._printer.renderer.has_tags:
                learned = [each for reply in located for each in _tagged(replies.page, reply)]
            else:
                learned = [(reply.start, reply.end) for reply in located]
            prompt_end = located[0].start if located else 0
            rows.append(Row(end, replies.page, _merged(learned), prompt_end, replies.added_stop))
            end = pending[-1] + 1 if pending else 0
        return rows[::-1]

    def _replies(self, end: int) -> Replies:
        expected = self._unmarked(end) if self._unmarked else None
        replies = Replies(self._printer, self._turns, self._marked, end)
        if expected is not None and replies.page.text != expected + replies.added_stop:
            raise AlteredError
        return replies

    def _wanted(self) -> list[int]:
        first = 0 if self._train_on == "all" else self._marked.conversation.prompt_length
        replies = [n for n, each in enumerate(self._messages) if each.role == "assistant"]
        replies = [n for n in replies[-1 if self._train_on == "last" else 0 :] if n >= first]
        wanted = [n for n in replies if self._messages[n].is_learned]
        if not wanted and self._train_on != "all":
            where = " of the completion" if first else ""
            remedy = "" if first else " (--train_on all learns the others)"
            cause = f"no message{where} is from the assistant{remedy}"
            if replies:
                place = self._messages[replies[-1]].place
                cause = f"a flag such as weight keeps each reply up to {place} from being learned"
            raise RecordError("nothing_to_learn", f"has nothing to learn: {cause}")
        return wanted

    def _missing(self, replies: Replies, index: int) -> list[Text]:
        return [text for text in self._texts[index] if text not in replies.printed]

    def _check_context(self, replies: Replies, end: int, wanted: set[int]) -> None:
        """What is not learned must be printed too, but for what old replies always lose."""
        for tool in self._marked.conversation.tools:
            if not all(name in replies.page.text for name in _parameter_names(tool)):
                raise dropped(Text(0, TOOLS, "tool", ""), self._messages[0])
        for index in range(TOOLS, end):
            for text in [] if index in wanted else self._missing(replies, index):
                message = self._messages[index]
                if index == TOOLS or message.role != "assistant" or text.field == "call":
                    raise dropped(text, message)
                kind = text.field, bool(message.calls)
                if kind not in self._dropped_from_history:
                    if text not in self._replies(index + 1).printed:
                        raise dropped(text, message)
                    self._dropped_from_history.add(kind)

    def _whole(self, replies: Replies, index: int, end: int) -> Reply | None:
        """None if a shorter row may do better. A last reply has no such hope."""
        message = self._messages[index]
        if not (missing := self._missing(replies, index)):
            reply = replies.locate(index)
            printed = replies.page.text[reply.start : reply.end]
            words = (word for call in message.calls for word in _bare_words(call.arguments))
            missing = [Text(0, index, "call", word) for word in words if word not in printed]
            if reply.is_whole and not missing:
                return reply
        if index < end - 1:
            return None
        raise dropped(missing[0], message) if missing else unlocated(f"a reply in {message.place}")

    def _everything(self, replies: Replies, previous: int | None, end: int) -> list[Range]:
        """All that follows the previous row's last reply, but for replies with a flag."""
        bounds = [0 if previous is None else replies.locate(previous).end]
        for index in range(0 if previous is None else previous + 1, end):
            if self._messages[index].role == "assistant" and not self._messages[index].is_learned:
                bounds += replies.locate(index)[:2]
        bounds.append(len(replies.page.text))
        return list(zip(bounds[::2], bounds[1::2], strict=True))

    def _trailing(self, index: int) -> RecordError:
        self._whole(self._replies(index + 1), index, index + 1)
        return RecordError(
            "trailing_turns",
            f"goes on after {self._messages[index].place}, the last to be learned, and the chat "
            "template then does not print that reply whole: remove the later turns",
        )


def _parameter_names(tool: dict[str, Any]) -> Iterator[str]:
    match tool["function"]:
        case {"parameters": {"properties": dict(names)}} | {
            "input_schema": {"properties": dict(names)}
        }:
            yield from _bare_words(dict.fromkeys(names))
        case {"parameters": dict(names)}:  # With no schema round them, as in xLAM.
            yield from _bare_words({name: None for name in names if isinstance(names[name], dict)})


def _bare_words(value: Any) -> Iterator[str]:
    """The keys and whole numbers in a call's arguments, which carry no marks."""
    if isinstance(value, dict):
        yield from (key for key in value if key.isascii() and key.isidentifier())
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _bare_words(item)
    elif type(value) is int:
        yield str(value)


def _tagged(page: Page, reply: Reply) -> list[Range]:
    """The generation tags that meet a reply decide, but its stop token is always learned."""
    first = bisect.bisect_left(page.tags, reply.start, key=lambda tag: tag[1])
    last = bisect.bisect_left(page.tags, reply.end, key=lambda tag: tag[0])
    tags = [tag for tag in page.tags[first:last] if tag[1] > reply.start or tag[0] == tag[1]]
    if not tags:
        return []
    # One tag may hold other messages too, as where a template joins replies that are adjacent.
    floor, ceiling = reply.room
    tags = [
        (start if start >= floor else reply.start, end if end <= ceiling else reply.end)
        for start, end in tags
    ]
    return [*tags, (tags[-1][1], reply.end)]


def _merged(ranges: list[Range]) -> list[Range]:
    merged: list[Range] = []
    for start, end in sorted(each for each in ranges if each[0] < each[1]):
        if merged and start <= merged[-1][1]:
            start, previous_end = merged.pop()
            end = max(end, previous_end)
        merged.append((start, end))
    return merged


def dropped(text: Text, message: Message, key: str = "") -> RecordError:
    """With the `key` of a message, if that is what the template does not read."""
    if text.field == "tool":
        code, what = "dropped_tools", "tools"
        remedy = f"{_ANOTHER}, or leave them out with --tools_field ''"
    elif text.field == "reasoning":
        code, what = "dropped_reasoning", f"reasoning in {message.place}"
        remedy = (
            f"{_ANOTHER}, turn on its thinking, if it has any, with --chat_template_kwargs, "
            "or leave reasoning out with --drop_reasoning"
        )
    elif text.field == "call":
        code, what, remedy = "dropped_tool_call", f"tool calls in {message.place}", _ANOTHER
    else:
        kind = {"system": "a system message", "tool": "a tool result"}.get(message.role, "text")
        code, what, remedy = "dropped_message", f"{kind} in {message.place}", _ANOTHER
    if key:
        usual = {"tool": "in the record's tools", "call": "as tool_calls"}.get(
            text.field, "as reasoning_content"
        )
        what, remedy = f"{key!r} in {message.place}", f"spell it {usual}, or {_ANOTHER}"
    return RecordError(
        code, f"has {what}, which the chat template does not print in full: {remedy}"
    )
