"""How a template wants its messages spelled."""

from collections.abc import Collection
from typing import Any, NamedTuple

from transforms.chat.messages import Call, Conversation, Message
from transforms.core.objects import to_json


class Dialect(NamedTuple):
    """The defaults are transformers' conventions."""

    parts: frozenset[str] = frozenset()  # The roles whose content is a list of parts.
    reasoning: str = "keys"  # Or "part", or "inline".
    result_role: str = "tool"
    json_arguments: bool = False
    flat_calls: bool = False
    omits_empty_content: bool = False  # In a reply that only calls tools.
    joins_systems: bool = False
    # Set if the template prints the system message before the last question, with this between
    # them, but only while that question is unanswered.
    system_separator: str | None = None

    def inputs(self, conversation: Conversation) -> dict[str, Any]:
        messages: Collection[Message] = conversation.messages
        if self.joins_systems or self.system_separator is not None:
            messages = self._with_system_moved(list(messages))
        tools = list(conversation.tools) or None
        return {"messages": list(map(self._message, messages)), "tools": tools}

    def _with_system_moved(self, messages: list[Message]) -> list[Message]:
        while self.joins_systems and [each.role for each in messages[:2]] == ["system", "system"]:
            messages[:2] = [_joined(messages[0], "\n\n", messages[1])]
        questions = [index for index, message in enumerate(messages) if message.role == "user"]
        if self.system_separator is None or not questions or messages[0].role != "system":
            return messages
        last = questions[-1]
        messages[last] = _joined(messages[0], self.system_separator, messages[last])
        return messages[1:]

    def _message(self, message: Message) -> dict[str, Any]:
        role, content, reasoning, calls, call_id, extras, _, _ = message
        if reasoning is not None and self.reasoning == "inline":
            content = f"<think>\n{reasoning}\n</think>\n\n{content}"
        keys = {"role": self.result_role if role == "tool" else role, "content": content, **extras}
        parts = [{"type": "text", "text": content}]
        if reasoning and self.reasoning == "part":
            keys["content"] = [{"type": "thinking", "thinking": reasoning}, *parts]
        elif calls and not content and self.omits_empty_content:
            del keys["content"]
        elif role in self.parts:
            keys["content"] = parts
        if reasoning and self.reasoning == "keys":
            keys.update(reasoning_content=reasoning, thinking=reasoning, reasoning=reasoning)
        if calls:
            keys["tool_calls"] = list(map(self._call, calls))
        if call_id:
            keys["tool_call_id"] = call_id
        return keys

    def _call(self, call: Call) -> dict[str, Any]:
        arguments = to_json(call.arguments) if self.json_arguments else call.arguments
        function = {"name": call.name, "arguments": arguments}
        if self.flat_calls:
            return {"id": call.id, **function}
        return {"id": call.id, "type": "function", "function": function}


def _joined(first: Message, separator: str, second: Message) -> Message:
    content = separator.join(filter(None, [first.content, second.content]))
    return second._replace(content=content)
