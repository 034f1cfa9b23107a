"""Turns conversations into examples: the text to tokenize, and what is learned of it."""

import bisect
import contextlib
import datetime
import functools
import itertools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from transforms.chat.marks import Marked, Range, Text
from transforms.chat.messages import CONTENT_KEYS, Conversation, Message, numbered_id
from transforms.chat.printer import QUESTION, REPLY, Printer
from transforms.chat.renderer import RefusalError, Renderer
from transforms.chat.replies import unlocated
from transforms.chat.results import ResultTags
from transforms.chat.rows import AlteredError, Arranger, Row, TrainOn, dropped
from transforms.chat.shapes import Filled, Shapes
from transforms.chat.spellings import with_half_block_read
from transforms.chat.tokens import Tokens
from transforms.chat.turn_tokens import find_turn_tokens
from transforms.chat.turns import Turns
from transforms.core.errors import RecordError, UsageError
from transforms.core.literals import any_of


class Example(NamedTuple):
    text: str
    learned: list[Range]
    literal: list[Range]  # Where the record, and not the template, spells a special token.


class ChatTemplate:
    """`roles` and `variables` are the template's variables. Threads can share one.

    One that `is_reference` takes no short cut where it can do without.
    """

    def __init__(
        self,
        source: str,
        *,
        roles: Mapping[str, Any],
        added_tokens: Collection[str],
        date: datetime.date,
        variables: Mapping[str, Any] | None = None,
        train_on: TrainOn = "replies",
        drop_reasoning: bool = False,
        escaped: Collection[str] = (),
        is_reference: bool = False,
    ) -> None:
        variables = {**roles, **(variables or {})}
        renderer = Renderer(source, variables, date, is_plain=is_reference)
        eos_token = str(variables.get("eos_token") or "")
        self.variable_names = renderer.variable_names
        self._is_reference = is_reference
        self._tokens = Tokens([*added_tokens, *escaped, eos_token])
        role_tokens = [str(variables.get("bos_token") or ""), eos_token]
        try:
            self._printer = Printer(renderer, self._tokens)
            self._require_variables()
            self._turns = Turns(self._printer, eos_token)
            self.turn_tokens = find_turn_tokens(self._printer, self._turns, role_tokens)
        except RecordError as error:
            raise UsageError(f"A test conversation {error}.") from error
        self.stops = self._turns.after_text.stops
        self._train_on, self._drop_reasoning = train_on, drop_reasoning
        self._escaped = any_of([*escaped, *self.turn_tokens])
        self._shapes = Shapes(self._printer, self._lay_out)

    def examples(self, conversation: Conversation) -> list[Example]:
        """One, unless the template drops from an earlier reply some text that is to be learned."""
        return [self._example(row) for row in self._rows(conversation)]

    def prompted(self, conversation: Conversation) -> tuple[str, Example]:
        """The one example of a prompt and its completion, and the prompt with which it begins."""
        first, *others = self._rows(conversation)
        if others:
            raise RecordError(
                "several_rows",
                "does not fit one row, as the chat template prints "
                f"{conversation.messages[first.length - 1].place} whole only when it is the last: "
                "move it to the prompt, or choose another template with --chat_template",
            )
        return first.text[: first.prompt_end], self._example(first)

    def find_unused_keys(self, conversation: Conversation) -> set[str]:
        """Return the message keys that neither tokenbeam nor the template reads."""
        keys: set[str] = set()
        for message in conversation.messages:
            if message.extras:
                keys.update(message.extras.keys() - ({"name"} if message.role == "tool" else set()))
        return keys and keys - self._printer.renderer.keys

    def find_missing_tokens(self) -> list[str]:
        """Return the tags around turns, such as `<|im_start|>`, that are not added tokens."""
        tags = [*self._tokens.control.findall(self._turns.header), *self.stops]
        return [tag for tag in dict.fromkeys(tags) if not self._tokens.added.fullmatch(tag)]

    def _require_variables(self) -> None:
        try:
            self._printer.text(Conversation((QUESTION, REPLY)))
        except RefusalError as error:
            if undefined := re.fullmatch(r"'(\w+)' is undefined", str(error)):
                raise UsageError(
                    f"The chat template needs the variable {undefined[1]}. Give it with "
                    f"""--chat_template_kwargs '{{"{undefined[1]}": "..."}}'."""
                ) from None

    def _example(self, row: Filled) -> Example:
        text = row.text
        if not row.learned:
            raise RecordError(
                "nothing_to_learn",
                "has nothing to learn: its replies are empty, or outside the chat template's "
                "generation tags (--chat_template chooses another)",
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            around = text[max(error.start - 20, 0) : error.end + 20]
            raise RecordError(
                "surrogate", f"has half a surrogate pair, in {around!r}: remove it"
            ) from None
        find = self._escaped.finditer
        literal = [match.span() for start, end in row.quoted for match in find(text, start, end)]
        return Example(text, row.learned, literal)

    def _rows(self, conversation: Conversation) -> list[Filled]:
        if not conversation.messages:
            raise RecordError("nothing_to_learn", "has nothing to learn: it has no messages")
        conversation = self._prepared(conversation)
        if self._is_reference:
            with contextlib.suppress(RecordError):  # Marks may upset a template, and stand-ins not.
                return self._rows_from_own_texts(conversation)
        return self._shapes.rows(conversation) or self._rows_from_own_texts(conversation)

    def _prepared(self, conversation: Conversation) -> Conversation:
        """Without what cannot change the text, so that more records share a shape."""
        if all(map(_is_ready, conversation.messages)):
            return conversation
        if any(message.role == "tool" for message in conversation.messages) and self._result_tags:
            conversation = self._result_tags.removed(conversation)
        printer, ids = self._printer, dict[str, str]()
        reads_reasoning = self._drop_reasoning or printer.dialect.reasoning != "inline"

        def fitted_id(given: str) -> str:
            is_unfit = printer.needs_short_ids and not (len(given) == 9 and given.isalnum())
            if given and (is_unfit or not printer.prints_ids):
                return ids.setdefault(given, numbered_id(len(ids) + 1))
            return given

        def prepared(message: Message) -> Message:
            if _is_ready(message):
                return message
            if message.role == "assistant" and "think>" in message.content and reads_reasoning:
                message = with_half_block_read(message)
            self._require_nothing_lost(message)
            return message._replace(
                reasoning=None if self._drop_reasoning else message.reasoning,
                calls=tuple(call._replace(id=fitted_id(call.id)) for call in message.calls),
                call_id=fitted_id(message.call_id),
                extras={k: v for k, v in message.extras.items() if k in printer.renderer.keys},
            )

        messages, tools, prompt_length = conversation
        return Conversation(tuple(map(prepared, messages)), tools, prompt_length)

    @functools.cached_property
    def _result_tags(self) -> ResultTags | None:
        return ResultTags.of(self._printer)

    def _require_nothing_lost(self, message: Message) -> None:
        is_emptied = self._drop_reasoning and message.reasoning and not message.content.strip()
        if is_emptied and message.is_learned and not message.calls:
            raise RecordError(
                "nothing_to_learn",
                f"has only reasoning in {message.place}, which --drop_reasoning leaves out",
            )
        for key in sorted((message.extras.keys() & CONTENT_KEYS) - self._printer.renderer.keys):
            field = CONTENT_KEYS[key]
            is_spare = field == "reasoning" and (self._drop_reasoning or message.reasoning)
            if message.extras[key] and not is_spare:
                raise dropped(Text(0, 0, field, ""), message, key)

    def _rows_from_own_texts(self, conversation: Conversation) -> list[Filled]:
        """Marks are trusted only where the text is the same without them."""
        text = functools.cache(functools.partial(self._text, conversation))
        whole = text(len(conversation.messages))
        for edges, blanks in itertools.product([False, True], repeat=2):
            marked = Marked(
                conversation, self._tokens.added, skips_blanks=blanks, spares_edges=edges
            )
            with contextlib.suppress(RefusalError, AlteredError):
                return list(map(Filled.of, self._lay_out(marked, text)))
        altered = (each for each in conversation.messages if each.content.strip() not in whole)
        raise unlocated(next((f"text in {each.place}" for each in altered), "a reply"))

    def _lay_out(self, marked: Marked, text: Callable[[int], str] | None = None) -> list[Row]:
        return Arranger(self._printer, self._turns, marked, self._train_on, text).rows()

    def _text(self, conversation: Conversation, end: int) -> str:
        def objection(length: int) -> str | None:
            try:
                self._printer.text(conversation.until(length))
            except RefusalError as error:
                return str(error)
            return None

        try:
            return self._printer.text(conversation.until(end))
        except RefusalError as error:
            cause = str(error)
        index = bisect.bisect_left(range(1, end), True, key=lambda n: objection(n) == cause)
        place, remedy = conversation.messages[index].place, "change it"
        if conversation.tools:
            conversation = conversation._replace(tools=())
            if objection(end) != cause:
                place, remedy = "its tools", "mend them, leave them out with --tools_field ''"
        raise RecordError(
            "template_refused",
            f"is refused by the chat template at {place} ({cause[:100]!r}): {remedy}, "
            "or choose another template with --chat_template",
        )


def _is_ready(message: Message) -> bool:
    """Unpacking is quicker than `is_bare`, and every message comes through here."""
    role, content, reasoning, calls, call_id, extras, _, _ = message
    return reasoning is None and not (
        calls or call_id or extras or role == "tool" or "think>" in content
    )
