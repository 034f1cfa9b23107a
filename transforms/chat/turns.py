"""How a template opens and closes a reply, from a few made-up conversations."""

import re
from typing import NamedTuple

from transforms.chat.messages import Call, Message, numbered_id
from transforms.chat.printer import CALL, QUESTION, REPLY, RESULT, Printer

_TWO_CALLS = CALL._replace(calls=(*CALL.calls, Call("forecast", {"town": "York"}, numbered_id(2))))


class Closing(NamedTuple):
    stops: tuple[str, ...] = ()  # Empty if the template closes a reply with no token.
    missing: str = ""  # What to add after a last reply, if only the next turn brings its stop.


class Turns:
    def __init__(self, printer: Printer, eos_token: str) -> None:
        self._printer, self._tokens, self._eos_token = printer, printer.tokens, eos_token
        self.has_prompt = "add_generation_prompt" in printer.renderer.variable_names
        unanswered = self._after(0, QUESTION) or ""
        if self.has_prompt:
            opened = self._after(0, QUESTION, prompt=True) or ""
        else:
            opened = self._after(0, QUESTION, REPLY) or ""
        self.header = opened[self._tokens.shared(opened, unanswered) :]

        last, earlier = self._endings(REPLY, QUESTION) or (eos_token, eos_token)
        self._trailer = self._find_trailer(last, earlier, unanswered)
        self._after_question = unanswered.removesuffix(self._trailer)
        own = self._own_stop(last, earlier)
        # Some templates close nothing but the whole conversation.
        at_the_end = (eos_token,) * bool(eos_token and self._trailer.strip() == eos_token)
        self.after_text = own or self._next_turn(last, earlier) or Closing(at_the_end)
        self.after_calls = self.after_text
        if endings := self._endings(CALL, RESULT):
            self.after_calls = self._call_closing(*endings, has_own_stop=own is not None)

    def _after(self, index: int, *messages: Message, prompt: bool = False) -> str | None:
        """What is printed between a message's text and the next text, or the end."""
        page = self._printer.probe(*messages, prompt=prompt)
        message = messages[index]
        value = message.calls[0].arguments["town"] if message.calls else message.content
        ends = [span.end for span in page.spans if span.text.value == value] if page else []
        if not page or not ends:
            return None
        starts = (span.start for span in page.spans if span.start >= ends[0])
        return page.text[ends[0] : next(starts, None)]

    def _endings(self, reply: Message, following: Message) -> tuple[str, str] | None:
        """What follows a reply that is the last message, and one that is not."""
        if (last := self._after(1, QUESTION, reply)) is None:
            return None
        return last, self._after(1, QUESTION, reply, following, REPLY) or last

    def _find_trailer(self, last: str, earlier: str, unanswered: str) -> str:
        """What ends every conversation, whoever spoke last: an end token, or an unasked prompt."""
        control, start = self._tokens.control, self._tokens.shared(last, earlier)
        if not last[start:].strip() or not unanswered.endswith(last[start:]):
            return ""
        # A prompt may begin as the next question would, with the token that opens any turn.
        page = self._printer.probe(QUESTION)
        leading = re.match(rf"(?:\s*(?:{control.pattern}))*", page.text if page else "")
        openers = control.findall(leading[0] if leading else "")
        tokens = list(control.finditer(last, 0, start))[1:]
        return last[next((token.start() for token in tokens if token[0] in openers), start) :]

    def _own_stop(self, last: str, earlier: str) -> Closing | None:
        """The token that closes a last reply, and the one in its place if the talk goes on."""
        if not (tokens := list(self._tokens.control.finditer(last.removesuffix(self._trailer)))):
            return None
        stop = next((token for token in tokens if token[0] == self._eos_token), tokens[-1])
        if earlier.startswith(last[: stop.end()]):
            return Closing((stop[0],))
        kept = [token[0] for token in tokens if earlier.startswith(last[: token.end()])]
        # It closes every turn, and the rest is extra.
        if kept and kept[-1] in self._after_question:
            return Closing((kept[-1],))
        other = self._next_turn(last, earlier)
        return Closing((stop[0], *(other.stops if other else ())))

    def _next_turn(self, last: str, earlier: str) -> Closing | None:
        """The token that follows a reply when the conversation goes on."""
        control = self._tokens.control
        shared = self._tokens.shared(earlier, last.removesuffix(self._trailer))
        token = control.search(earlier, shared)
        # One that opens a reply as well says nothing of whose turn it is.
        if not token or token[0] in self.header or earlier[shared : token.start()].strip():
            return None
        stops = (token[0], *control.findall(self._trailer)[:1])
        return Closing(stops, earlier[shared : token.end()])

    def _call_closing(self, last: str, earlier: str, has_own_stop: bool) -> Closing:
        own, following = self._own_stop(last, earlier), self._next_turn(last, earlier)
        if not has_own_stop:
            return following or Closing()
        if not own or not following or own.stops[0] in self.after_text.stops:
            return own or following or self.after_text
        if own.stops[0] not in (self._after(1, QUESTION, _TWO_CALLS) or ""):
            return own
        # It stands between two calls, so it closes a call and not the reply.
        return following._replace(stops=following.stops + self.after_text.stops)
