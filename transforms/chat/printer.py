"""Prints conversations with a template, in the dialect that a few probes show it to read."""

import itertools
import re
from collections.abc import Iterable

from transforms.chat.dialect import Dialect
from transforms.chat.marks import Marked, Page
from transforms.chat.messages import Call, Conversation, Message, numbered_id
from transforms.chat.renderer import RefusalError, Renderer
from transforms.chat.spellings import REASONING_KEYS
from transforms.chat.tokens import Tokens

SYSTEM = Message("system", "Be brief.")
QUESTION = Message("user", "Will it rain?")
REPLY = Message("assistant", "It will.")
CALL = Message("assistant", "", calls=(Call("forecast", {"town": "Leeds"}, numbered_id(1)),))
RESULT = Message("tool", "Showers", call_id=numbered_id(1), extras={"name": "forecast"})
_TOWN = {"type": "string", "description": "A town."}
_SCHEMA = {"type": "object", "properties": {"town": _TOWN}, "required": ["town"]}
_FUNCTION = {"name": "forecast", "description": "Tells the weather.", "parameters": _SCHEMA}
_OTHER_RESULT_ROLES = ("ipython", "observation", "environment")
# What comes of giving parts, or an object of arguments, to a template that expects a string.
_RAW_OBJECT = re.compile(r"""['"]type['"]: ['"]text|'town': 'Leeds'""")


class Printer:
    def __init__(self, renderer: Renderer, tokens: Tokens) -> None:
        self.renderer, self.tokens = renderer, tokens
        self.dialect = Dialect()
        self._learn_dialect()
        call = self.probe(QUESTION, CALL)
        self.prints_ids = call is None or CALL.calls[0].id in call.text
        other_id = CALL._replace(calls=(CALL.calls[0]._replace(id="call_1"),))
        self.needs_short_ids = call is not None and self.probe(QUESTION, other_id) is None

    def text(self, conversation: Conversation) -> str:
        return self.renderer.render(self.dialect.inputs(conversation), prompt=False, marked=False)

    def draft(self, conversation: Conversation) -> str | None:
        """Probably the same as `text`, and quicker."""
        drafter = self.renderer.drafter
        return drafter.render(self.dialect.inputs(conversation)) if drafter else None

    def page(self, marked: Marked, end: int, prompt: bool = False) -> Page:
        inputs = self.dialect.inputs(marked.conversation.until(end))
        return marked.read(self.renderer.render(inputs, prompt, marked=True))

    def probe(self, *messages: Message, prompt: bool = False) -> Page | None:
        """The page for made-up messages, with a system message if the template insists on one."""
        has_calls = any(message.calls for message in messages)
        tools = ({"type": "function", "function": _FUNCTION},) if has_calls else ()
        for probe in (messages, (SYSTEM, *messages)):
            try:
                marked = Marked(Conversation(probe, tools), self.tokens.added)
                return self.page(marked, len(probe), prompt)
            except RefusalError:
                continue
        return None

    def _learn_dialect(self) -> None:
        everyone = frozenset(["system", "user", "assistant", "tool"])
        self._choose([{"parts": everyone}], QUESTION, REPLY)
        self._choose([{"parts": self.dialect.parts ^ {"system"}}], SYSTEM, QUESTION, REPLY)
        self._choose([{"system_separator": self._system_separator()}], SYSTEM, QUESTION, REPLY)
        self._choose([{"joins_systems": True}], SYSTEM, SYSTEM, QUESTION, REPLY)
        switches = ("flat_calls", "omits_empty_content", "json_arguments")
        settings = itertools.product([False, True], repeat=len(switches))
        self._choose((dict(zip(switches, each, strict=True)) for each in settings), QUESTION, CALL)
        self._omit_empty_block()
        roles = ["tool", *(role for role in _OTHER_RESULT_ROLES if role in self.renderer.keys)]
        results = itertools.product(roles, [self.dialect.parts, self.dialect.parts ^ {"tool"}])
        changes = ({"result_role": role, "parts": parts} for role, parts in results)
        self._choose(changes, QUESTION, CALL, RESULT, REPLY)
        # A template with a form of its own for reasoning must not be given a foreign one.
        has_own_form = not self.renderer.keys.isdisjoint(REASONING_KEYS)
        if not has_own_form:
            self.dialect = self.dialect._replace(reasoning="inline")
        self._choose([{"reasoning": "part"}], QUESTION, REPLY._replace(reasoning="Dark clouds."))

    def _choose(self, changes: Iterable[dict], *messages: Message) -> None:
        """Makes the first of the changes with which most is printed, if any is a gain."""

        def score(dialect: Dialect) -> int:
            self.dialect = dialect
            if (page := self.probe(*messages)) is None:
                return -1
            return 0 if _RAW_OBJECT.search(page.text) else len({span.text for span in page.spans})

        dialects = [self.dialect, *(self.dialect._replace(**change) for change in changes)]
        self.dialect = max(dialects, key=score)

    def _omit_empty_block(self) -> None:
        """Some templates open a reply that only calls tools with an empty text, if given one."""
        dialect, page = self.dialect, self.probe(QUESTION, CALL)
        self.dialect = dialect._replace(omits_empty_content=True)
        bare = self.probe(QUESTION, CALL)
        if page and bare and page.spans and len(bare.spans) == len(page.spans):
            ends_alike = bare.after(bare.spans[-1]) == page.after(page.spans[-1])
            if ends_alike and len(bare.text) < len(page.text):
                return
        self.dialect = dialect

    def _system_separator(self) -> str | None:
        page = self.probe(SYSTEM, QUESTION, prompt=True)
        if page is None or len(page.spans) != 2:
            return None
        between = page.text[page.spans[0].end : page.spans[1].start]
        return between if between.isspace() else None
