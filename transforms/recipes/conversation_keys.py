"""The keys that decide a conversation's split and its duplicates, whichever recipe reads it."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from transforms.chat import Conversation, TrainOn, conversation
from transforms.chat.messages import CONTENT_KEYS, Message
from transforms.core.errors import RecordError
from transforms.recipes.text_or_messages import TextOrMessages, replaced


class CopyKey(NamedTuple):
    """Equal for duplicates. A plain prompt and its completion have the key `("", prompt, reply)`.

    A conversation of one question and one learned reply has the same key. For any other
    conversation, `structure` has all of it.
    """

    structure: str
    prompt: str = ""
    reply: str = ""


def make_split_keys(parts: Sequence[TextOrMessages]) -> pa.Array:
    """Return the prompt's text or its first user message. If it is blank, use the next part."""
    keys = None
    for part in parts:
        questions = [
            _get_first_question(messages if isinstance(messages, list) else [messages])
            for messages in part.messages.values()
        ]
        texts = replaced(part.texts, list(part.messages), questions)
        keys = texts if keys is None else pc.if_else(_is_blank(keys), texts, keys)
        if not pc.any(_is_blank(keys)).as_py():
            break
    return keys


def _is_blank(texts: pa.Array) -> pa.Array:
    return pc.or_(pc.equal(pc.binary_length(texts), 0), pc.utf8_is_space(texts))


def _get_first_question(messages: Any) -> str:
    """Return the first user message that is not blank, or else the first such reply."""
    with contextlib.suppress(RecordError):  # Such a record is rejected.
        parsed_messages = conversation(messages).messages
        for role in ("user", "assistant"):
            for message in parsed_messages:
                if message.role == role and message.content.strip():
                    return message.content.encode(errors="replace").decode()
    return ""


def make_copy_key(record: Conversation, train_on: TrainOn, variables: Any) -> CopyKey:
    """`variables` are the values besides the conversation that decide its rendering."""
    messages = record.messages
    loss_mask = [
        message.role == "assistant" and message.is_learned and index >= record.prompt_length
        for index, message in enumerate(messages)
    ]
    if train_on == "last":
        reply_indices = [i for i, message in enumerate(messages) if message.role == "assistant"]
        loss_mask = [flag and index == reply_indices[-1] for index, flag in enumerate(loss_mask)]
    is_exchange = loss_mask == [False, True] and messages[0].role == "user"
    has_context = record.tools or variables or train_on == "all"
    if is_exchange and not has_context and all(map(_is_plain, messages)):
        prompt, reply = (message.content for message in messages)
        if _is_encodable(prompt) and _is_encodable(reply):
            return CopyKey("", prompt, reply)
    extras = [[message.extras.get(key) for key in CONTENT_KEYS] for message in messages]
    details = json.dumps([loss_mask, train_on == "all", extras, variables], default=str)
    return CopyKey(record.key() + details)


def _is_plain(message: Message) -> bool:
    return not (message.reasoning or message.calls or message.extras.keys() & CONTENT_KEYS)


def _is_encodable(text: str) -> bool:
    return text.isascii() or text.encode(errors="ignore").decode() == text
