"""Takes off the tags that a record has put round a tool's result, if the template adds the same."""

import re
from typing import NamedTuple

from transforms.chat.messages import Conversation, Message
from transforms.chat.printer import CALL, QUESTION, REPLY, RESULT, Printer
from transforms.chat.tool_calls import with_results_paired


class ResultTags(NamedTuple):
    opening: str
    closing: str

    @classmethod
    def of(cls, printer: Printer) -> ResultTags | None:
        """None if the template has no tag right before a result, or none right after it."""
        page = printer.probe(QUESTION, CALL, RESULT, REPLY)
        spans = [span for span in page.spans if span.text.value == RESULT.content] if page else []
        if not page or not spans:
            return None
        control = printer.tokens.control
        opening = re.search(rf"(?:{control.pattern})\Z", page.text[: spans[0].start].rstrip())
        closing = control.match(page.after(spans[0]).lstrip())
        return cls(opening[0], closing[0]) if opening and closing else None

    def removed(self, conversation: Conversation) -> Conversation:
        """A turn with several results becomes as many messages."""
        turns = list(map(self._results, conversation.messages))
        messages = [message for turn in turns for message in turn]
        return Conversation(
            with_results_paired(messages) if len(messages) > len(turns) else tuple(messages),
            conversation.tools,
            sum(map(len, turns[: conversation.prompt_length])),
        )

    def _results(self, message: Message) -> list[Message]:
        if message.role != "tool" or not message.content.lstrip().startswith(self.opening):
            return [message]
        *blocks, rest = message.content.split(self.closing)
        parts = [block.partition(self.opening) for block in blocks]
        if rest.strip() or any(
            before.strip() or not tag or tag in text for before, tag, text in parts
        ):
            return [message]
        first, *others = (text.strip("\n") for _, _, text in parts)
        return [
            message._replace(content=first),
            *(Message("tool", text, turn=message.turn) for text in others),
        ]
