"""Finds the tokens with which a template opens and closes turns.

A record's text must never produce one of them, or a user's message could forge a reply.
"""

import re
from collections.abc import Iterable

from transforms.chat.printer import CALL, QUESTION, REPLY, RESULT, SYSTEM, Printer
from transforms.chat.turns import Turns

# These tags stand inside a turn, and records spell them on purpose.
_CONTENT_TAG = re.compile("think|thought|reason|channel|tool|function", re.IGNORECASE)


def find_turn_tokens(printer: Printer, turns: Turns, role_tokens: Iterable[str]) -> frozenset[str]:
    """Return the added tokens that delimit turns. `role_tokens` are the BOS and the EOS."""
    find_tokens = printer.tokens.added.findall
    exchange = (QUESTION, REPLY, QUESTION)
    page = printer.probe(SYSTEM, *exchange, prompt=True) or printer.probe(*exchange, prompt=True)
    tokens = {
        token for token in find_tokens(page.text if page else "") if not _CONTENT_TAG.search(token)
    }
    for token in (*role_tokens, *turns.after_text.stops, *turns.after_calls.stops):
        tokens.update(find_tokens(token))
    return frozenset(tokens | _find_tool_turn_tokens(printer, tokens))


def _find_tool_turn_tokens(printer: Printer, turn_tokens: set[str]) -> set[str]:
    """Return the tokens around a tool result, if it is not inside an ordinary turn.

    Mistral's `[TOOL_RESULTS]` opens a turn. Qwen's `<tool_response>` follows `<|im_start|>`.
    """
    page = printer.probe(QUESTION, CALL, RESULT, REPLY)
    spans = [span for span in page.spans if span.text.value == RESULT.content] if page else []
    if page is None or not spans:
        return set()
    call_end = max(span.end for span in page.spans if span.text.message < spans[0].text.message)
    tokens_before = printer.tokens.added.findall(page.text, call_end, spans[0].start)
    stop_indices = [index for index, token in enumerate(tokens_before) if token in turn_tokens]
    if len(stop_indices) != 1:
        return set()
    return set(tokens_before[stop_indices[0] + 1 :][:1])
