"""The one form that every spelling of a conversation is brought to."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from transforms.core.errors import MAX_DEPTH, TOO_DEEP, RecordError
from transforms.core.objects import LENIENT_JSON, TableObject

ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
CONTENT_KEYS = {
    "function_calls": "call",
    "functions": "tool",
    "tools": "tool",
    "reasoning_details": "reasoning",
}
"""Message keys that hold content which only some templates print, with the kind of that content."""


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]
    id: str = ""


class Message(NamedTuple):
    role: str  # system, user, assistant or tool
    content: str
    reasoning: str | None = None  # An empty string stands for an empty inline block.
    calls: tuple[Call, ...] = ()
    call_id: str = ""  # The call that a tool's result answers.
    extras: Mapping[str, Any] = {}  # The record's other keys, which a template may read.
    is_learned: bool = True
    turn: int = 0  # Its place in the record, from 1, or 0 for a system text from elsewhere.

    @property
    def said(self) -> tuple[Any, ...]:
        """The same for two copies of a message, whatever their ids, flags and other keys."""
        calls = [(call.name, call.arguments) for call in self.calls]
        return self.role, self.content.strip(), self.reasoning or "", calls

    @property
    def is_bare(self) -> bool:
        """Whether it is a role and a text, and no more."""
        return self.reasoning is None and not (self.calls or self.call_id or self.extras)

    @property
    def place(self) -> str:
        return f"turn {self.turn}" if self.turn else "the system field or --system_prompt"


class Conversation(NamedTuple):
    messages: tuple[Message, ...]
    tools: tuple[dict[str, Any], ...] = ()
    prompt_length: int = 0  # How many of the messages come before the completion.

    def key(self) -> str:
        """The same for every spelling, whatever its ids, flags and order of keys."""
        messages = [
            [
                role,
                content.strip(),
                (reasoning or "").strip(),
                [[call.name, call.arguments] for call in calls],
            ]
            for role, content, reasoning, calls, *_ in self.messages
        ]
        return json.dumps([messages, self.tools], sort_keys=True)

    def until(self, end: int) -> Conversation:
        return Conversation(self.messages[:end], self.tools, self.prompt_length)


def in_json_types(value: Any, keeps_nulls: bool = False, depth: int = 0) -> Any:
    """Return a copy in JSON's types. Null keys are dropped, except in the arguments of a call."""
    if value is None or isinstance(value, str | int | float):
        return value
    if depth >= MAX_DEPTH:
        raise RecordError(*TOO_DEEP)
    if isinstance(value, list) and not (value and isinstance(value[0], tuple)):
        return [in_json_types(item, keeps_nulls, depth + 1) for item in value]
    if isinstance(value, dict | list):  # Arrow gives a map as a list of pairs.
        copy = {
            str(key): item
            if type(item) is str
            else in_json_types(item, keeps_nulls or key in ARGUMENT_KEYS, depth + 1)
            for key, item in (value.items() if isinstance(value, dict) else value)
            if keeps_nulls or item is not None
        }
        return TableObject(copy) if keeps_nulls and type(value) is TableObject else copy
    return str(value)


def from_json(value: Any) -> Any:
    """The value that JSON text spells. Its nulls are the author's, so they stay."""
    if not isinstance(value, str):
        return value
    try:
        parsed = LENIENT_JSON.decode(value) if value.strip() else None
    except ValueError, RecursionError:
        return value
    return in_json_types(parsed, keeps_nulls=True)


def numbered_id(number: int) -> str:
    """Nine letters and digits, which the strictest templates insist on."""
    return f"call{number:05}"
