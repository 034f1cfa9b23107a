"""Finds on a page what the model generates for each reply."""

import re
from collections import defaultdict
from typing import NamedTuple

from transforms.chat.marks import Marked, Range, Span
from transforms.chat.printer import Printer
from transforms.chat.renderer import RefusalError
from transforms.chat.turns import Closing, Turns
from transforms.core.errors import RecordError


class Reply(NamedTuple):
    start: int
    end: int
    is_whole: bool  # It has its stop token, and no other message stands within it.
    room: Range  # From the end of the text before it to the start of the text after it.


def unlocated(what: str) -> RecordError:
    return RecordError(
        "unlocated_reply",
        f"has {what} that cannot be located for certain in what the chat template prints: "
        "choose another with --chat_template",
    )


class Replies:
    def __init__(self, printer: Printer, turns: Turns, marked: Marked, end: int) -> None:
        """Prints the first `end` messages."""
        self._printer, self._turns, self._marked = printer, turns, marked
        self._messages = marked.conversation.messages[:end]
        self.page = printer.page(marked, end)
        self._generated: dict[tuple[str, str], int] = {}
        # A later copy of a text is an echo, as of a tool's name above its result.
        firsts = {span.text: n for n, span in reversed(list(enumerate(self.page.spans)))}
        self.printed = firsts.keys()
        self._spans_of: dict[int, list[int]] = defaultdict(list)
        for text, n in firsts.items():
            self._spans_of[text.message].append(n)
        self.added_stop = self._missing_stop() if self._messages[-1].role == "assistant" else ""
        self.page = self.page._replace(text=self.page.text + self.added_stop)

    def locate(self, index: int) -> Reply:
        text, spans, _ = self.page
        if own := self._spans_of[index]:
            first, last = min(own), max(own)
        else:  # It is blank, and lies somewhere between its neighbours' texts.
            first = max(
                (n + 1 for n, span in enumerate(spans) if span.text.message < index), default=0
            )
            last = first - 1
        before = spans[first - 1] if first else None
        gap = slice(before.end if before else 0, spans[first].start if first < len(spans) else None)
        start = gap.start + self._prompt_length(index, before, text[gap])

        following = last + 1
        while following < len(spans) and spans[following].text.message == index:
            following += 1
        limit = spans[following].start if following < len(spans) else len(text)
        end, is_closed = self._stop(index, spans[last].end if own else start, limit)
        is_alone = all(span.text.message == index for span in spans[first : last + 1])
        return Reply(start, end, is_closed and is_alone, (gap.start, limit))

    def _closing(self, index: int) -> Closing:
        return self._turns.after_calls if self._messages[index].calls else self._turns.after_text

    def _missing_stop(self) -> str:
        stops, missing = self._closing(-1)
        ending = self.page.after(self.page.spans[-1] if self.page.spans else None)
        return "" if ending.rstrip().endswith(stops) else missing

    def _stop(self, index: int, start: int, limit: int) -> tuple[int, bool]:
        """Where the reply ends, given where its texts do, and whether it is closed."""
        if stops := self._closing(index).stops:
            stop = re.compile("|".join(map(re.escape, stops))).search(self.page.text, start, limit)
            return (stop.end(), True) if stop else (start, False)
        if not self._messages[index].calls:
            return start, True
        last = self._printer.page(self._marked, index + 1)
        rest = last.after(last.spans[-1] if last.spans else None).rstrip()
        return start + self._printer.tokens.shared(self.page.text[start:limit], rest), True

    def _prompt_length(self, index: int, before: Span | None, gap: str) -> int:
        """How much of the gap before a reply's first text is prompt, and not generated.

        Like gaps are cut alike, so the renders do not grow in number with the turns.
        """
        previous = self._messages[index - 1]
        key = previous.role, gap.replace(previous.call_id, "")
        if key not in self._generated:
            self._generated[key] = len(gap) - self._measure_prompt(index, before, gap)
        return len(gap) - self._generated[key]

    def _measure_prompt(self, index: int, before: Span | None, gap: str) -> int:
        tokens, header = self._printer.tokens, self._turns.header
        lengths = []
        if (prompt := self._prompt_after(index, before)) is not None:
            if self._turns.has_prompt and gap.startswith(prompt):
                return len(prompt)
            lengths.append(tokens.shared(gap, prompt))
            if self._turns.has_prompt and header.strip() not in prompt:
                return lengths[0]
        # The two may part before the header, if the previous turn ends otherwise when it is last.
        if opener := tokens.piece.search(header):
            header = header[opener.start() :]
            starts = [
                piece.start() for piece in tokens.piece.finditer(gap) if piece[0] == opener[0]
            ]
            matches = [(tokens.shared(gap[start:], header), start) for start in starts]
            lengths += [sum(max(matches, key=lambda match: match[0]))] if matches else []
        if not lengths:
            raise unlocated(f"a reply in {self._messages[index].place}")
        return max(lengths)

    def _prompt_after(self, index: int, before: Span | None) -> str | None:
        """What the generation prompt for a reply has after the text that precedes the reply."""
        try:
            page = self._printer.page(self._marked, index, prompt=True)
        except RefusalError:
            return None
        if before is None:
            return page.text
        same = [span for span in page.spans if span.text == before.text]
        return page.after(same[-1]) if same else None
