"""Judges examples by the requirement alone, slowly, with transformers and none of our code.

It renders each prefix of a conversation in each common spelling, and finds texts by their own
unique words. Which tokens stop a model is listed here, not worked out from the template.
"""

import functools
import itertools
import json
import os
import re

from transformers.utils.chat_template_utils import render_jinja_template

ROLES = {"bos_token": "<s>", "eos_token": "</s>"}
STOPS = [
    *["</s>", "<|im_end|>", "<|eot_id|>", "<|end|>", "<|return|>", "<|call|>", "<|eot|>"],
    *["<end_of_turn>", "<turn|>", "<|tool_response>", "<end_of_utterance>"],
    *["</assistant>", "<|content_model_end_sampling|>"],
    *["<|END_OF_TURN_TOKEN|>", "<｜end▁of▁sentence｜>", "<|user|>", "<|observation|>"],
    "<｜tool▁outputs▁begin｜>",  # All that follows a single call in DeepSeek's first templates.
]
STOP = re.compile("|".join(map(re.escape, STOPS)))


def markers_of(source):
    """What the template's tokenizer would have as added tokens."""
    marker = (
        r"<[^<>\s'\"]*[|｜][^<>\s'\"]*>|</?(?:think|tool_call|s)>|\[/?[A-Z_]{4,}\]|<\w+_of_\w+>"
    )
    return sorted({*re.findall(marker, source), *ROLES.values()})


def texts_of(message):
    calls = [each["function"]["arguments"] for each in message.get("tool_calls", [])]
    values = [value for each in calls for value in each.values() if isinstance(value, str)]
    texts = [message.get("reasoning_content", ""), message["content"], *values]
    return [text.strip() for text in texts if text.strip()]


@functools.cache
def _pattern(text):
    """Finds a text whatever is done to its whitespace, and however it is escaped."""
    characters = (
        f"(?:{re.escape(each)}|{re.escape(json.dumps(each)[1:-1])})"
        if not each.isascii()
        else re.escape(each)
        for each in "".join(text.split())
    )
    return re.compile(r"(?:\s|\\n|\\xa0|\\)*".join(characters))


def places(messages, index, text):
    """Where a message's texts stand in `text`, with None for each that is absent."""
    found = []
    for each in texts_of(messages[index]):
        repeats = sum(each in texts_of(earlier) for earlier in messages[:index])
        matches = itertools.islice(_pattern(each).finditer(text), repeats, None)
        found.append(next((match.span() for match in matches), None))
    return found


def _spelled(message, parts, as_text, omits, reasoning):
    spelled = {key: value for key, value in message.items() if key != "weight"}
    thought = spelled.pop("reasoning_content", None)
    if thought and reasoning == "inline":
        spelled["content"] = f"<think>\n{thought}\n</think>\n\n{message['content']}"
    elif thought:
        spelled |= {"reasoning_content": thought, "reasoning": thought}
    if omits and "tool_calls" in message and not spelled["content"]:
        del spelled["content"]
    elif parts:
        spelled["content"] = [{"type": "text", "text": spelled["content"]}]
    if as_text and "tool_calls" in message:
        spelled["tool_calls"] = [
            each | {"function": {"name": name, "arguments": json.dumps(given, ensure_ascii=False)}}
            for each in message["tool_calls"]
            for name, given in [each["function"].values()]
        ]
    return spelled


class Oracle:
    def __init__(self, source, messages, tools, **variables):
        self.source, self.messages, self.tools = source, messages, tools
        self.variables = ROLES | variables
        self.has_tags = bool(re.search(r"\{%-?\s*generation\s*-?%\}", source))
        self.replies = [n for n, each in enumerate(messages) if each["role"] == "assistant"]
        self.wanted = [n for n in self.replies if messages[n].get("weight") != 0]
        reads_reasoning = re.search(r"""[.'"](reasoning_content|thinking|reasoning)\b""", source)
        has_calls = any("tool_calls" in each for each in messages)
        self.spellings = list(
            itertools.product(
                [False, True],
                *[[False, True][: 1 + has_calls]] * 2,
                ["keys" if reads_reasoning else "inline"],
            )
        )
        self.render = functools.cache(self._render)

    def _render(self, spelling, end, prompt=False):
        """The text and the ranges of generation tags, or None if the template refuses."""
        try:
            texts, tags = render_jinja_template(
                [[_spelled(each, *spelling) for each in self.messages[:end]]],
                tools=self.tools,
                chat_template=self.source,
                add_generation_prompt=prompt,
                return_assistant_tokens_mask=self.has_tags,
                **self.variables,
            )
        except Exception:
            return None
        return texts[0], tags[0] if tags else []

    def row(self, spelling, end):
        """The template's text, with a system message that only the generation prompt shows."""
        if not (rendered := self.render(spelling, end)):
            return None
        text = rendered[0]
        if self.messages[0]["role"] == "system" and None in places(self.messages, 0, text):
            question = max((n for n in range(end) if self.messages[n]["role"] == "user"), default=0)
            prompt = (self.render(spelling, question + 1, True) or [""])[0]
            (here,), (there,) = (places(self.messages, question, each) for each in (text, prompt))
            if here and there:
                return prompt[: there[1]] + text[here[1] :]
        return text

    def absent(self, text, end):
        """The messages, other than replies, and the tools that `text` lacks."""
        others = [n for n in range(end) if n not in self.replies]
        functions = [each["function"] for each in self.tools or []]
        return [n for n in others if None in places(self.messages, n, text)] + [
            each["name"] for each in functions if each["description"] not in text
        ]

    def is_printable(self):
        def prints(spelling):
            for end in {len(self.messages), *(n + 1 for n in self.replies)}:
                text = self.row(spelling, end)
                if not text or "'type': 'text'" in text or self.absent(text, end):
                    return False
                if None in places(self.messages, end - 1, text):
                    return False
            return True

        return any(map(prints, self.spellings))

    def faults(self, examples):
        """What is wrong with the examples, each a text and its learned ranges."""
        learned, ends = [], []
        for text, ranges in examples:
            if not (origin := self._origin(text, ends[-1] if ends else 0)):
                yield "not the template's text"
                return
            spelling, end, own_text = origin
            here = [n for n in self.wanted if (ends[-1] if ends else 0) <= n < end]
            if absent := self.absent(text, end):
                yield f"lacks {absent}"
                return
            if ends and self._is_whole(ends[-1] - 1, text):
                yield "more rows than it takes"
            if not all(self._is_whole(n, text) for n in here):
                yield "a reply is not whole"
                return
            tags = self.render(spelling, end)[1] if own_text else None
            yield from self._range_faults(spelling, text, ranges, here, tags)
            learned, ends = learned + here, [*ends, end]
        if learned != self.wanted or ends[-1] != len(self.messages):
            yield "the rows do not cover the conversation"

    def _origin(self, text, after):
        for spelling, end in itertools.product(
            self.spellings, range(len(self.messages), after, -1)
        ):
            row = self.row(spelling, end)
            if row and "'type': 'text'" not in row and text.startswith(row):
                if self.messages[end - 1]["role"] != "assistant" and text != row:
                    continue
                has_stop = STOP.search(row, self._texts_end(end - 1, row))
                if text == row or (text[len(row) :] in STOPS and not has_stop):
                    return spelling, end, row == self.render(spelling, end)[0]
        return None

    def _texts_end(self, index, text):
        """Where the last text up to a message ends."""
        turns = [n for n in range(index + 1) if self.messages[n]["role"] != "system"]  # It moves.
        found = (place for n in turns for place in places(self.messages, n, text))
        return max((place[1] for place in found if place), default=0)

    def _is_whole(self, index, text):
        own = places(self.messages, index, text)
        if None in own or not own:
            return not own
        later = (
            place
            for n in range(index + 1, len(self.messages))
            for place in places(self.messages, n, text)
        )
        starts = [place[0] for place in later if place and place > min(own)]
        return bool(STOP.search(text, max(own)[1], min(starts, default=len(text))))

    def _starts(self, spelling, index, text):
        """The places where a reply may start: where the text parts from its generation prompt."""
        prompt = self.render(spelling, index, True)[0]
        at = self._texts_end(index - 1, text)
        tail = prompt[self._texts_end(index - 1, prompt) :]
        if self.messages[index - 1]["role"] == "assistant":
            ending = re.compile(rf"\s*(?:{STOP.pattern})\s*")  # It may be another in a last reply.
            here, there = ending.match(text, at), ending.match(tail)
            if here and there and here[0].strip() != there[0].strip():
                at, tail = here.end(), tail[there.end() :]
        shared = os.path.commonprefix([tail, text[at:]])
        if shared == tail:
            return [at + len(tail)]
        # To within a token. Whitespace that a reply begins with may pass for the prompt's.
        unfinished = re.search(r"(<[^<>\s]*|\[[^\[\]\s]*|\w*)\Z", shared)
        return range(at + unfinished.start(), at + len(shared) + 1)

    def _range_faults(self, spelling, text, ranges, replies, tags):
        expected = set()
        for index in replies:
            starts = self._starts(spelling, index, text)
            stop = STOP.search(text, max(starts[0], self._texts_end(index, text)))
            if not stop:
                yield f"reply {index} has no stop token"
                return
            if self.has_tags and tags is not None:
                own = [tag for tag in tags if tag[0] < stop.end() and tag[1] > starts[0]]
                floor = self._texts_end(index - 1, text)  # A tag may hold an earlier reply too.
                expected.update(
                    *(range(a if a >= floor else starts[-1], b) for a, b in own),
                    range(*stop.span()),
                )
                continue
            start = next((start for start, _ in ranges if start in starts), starts[-1])
            end = stop.end() + (self.has_tags and text[stop.end() :].isspace())
            expected.update(range(start, end))
        actual = [at for each in ranges for at in range(*each)]
        if actual != sorted(expected):
            extra, lacking = set(actual) - expected, expected - set(actual)
            extra, lacking = ("".join(text[at] for at in sorted(each)) for each in (extra, lacking))
            yield f"learns {extra!r} too, and not {lacking!r}"
        for index in set(range(len(self.messages))) - set(replies):
            found = filter(None, places(self.messages, index, text))
            if not {at for place in found for at in range(*place)}.isdisjoint(actual):
                yield f"learns of message {index}"
