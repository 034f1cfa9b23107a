"""Reads a conversation as OpenAI, ShareGPT and tables spell it."""

import itertools
import re
from typing import Any

from transforms.chat.messages import Conversation, Message, from_json, in_json_types
from transforms.chat.nulls import drop_argument_nulls, drop_schema_nulls, has_null_parameter_schema
from transforms.chat.tool_calls import (
    are_calls_of,
    are_defined_in,
    read_calls,
    read_tools,
    system_naming,
    with_results_paired,
)
from transforms.core.errors import RecordError
from transforms.core.objects import to_json, to_table_objects

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_ROLES = (
    dict.fromkeys(["system", "developer"], "system")
    | dict.fromkeys(["user", "human"], "user")
    | dict.fromkeys(["assistant", "gpt", "bot", "model", "function_call", "tool_call"], "assistant")
    | dict.fromkeys(["tool", "function", "ipython", "observation", "environment"], "tool")
)
_WEIGHT_KEYS = (
    *("weight", "loss", "loss_weight", "loss_scale", "loss_mask", "step_loss_mask"),
    *("calculate_loss", "train", "training", "trainable"),
)
_FALSE_SPELLINGS = ("false", "0", "0.0")
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA = ("image", "image_url", "input_image", "audio", "video")
_PART_DETAILS = ("annotations", "cache_control", "source", "data", "mimeType")
_THINK_BLOCK = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)
_SHAPE = '{"role": "...", "content": "..."}'


def conversation(
    messages: Any,
    tools: Any = None,
    system: Any = None,
    system_prompt: str | None = None,
    *,
    completion: Any = None,
) -> Conversation:
    """`system` is the record's own field, and `system_prompt` serves a record that has none.

    With a `completion`, `messages` are its prompt, and either may be the text of one message. The
    completion may also be a list of calls of the `tools`.
    """
    if tools and has_null_parameter_schema(tools):
        messages, tools, completion = to_table_objects([messages, tools, completion])
    defined = read_tools(tools)
    if completion is None:
        prompt, rest = [], _messages(messages, 1)
    else:
        prompt = _messages(_listed(messages, "user"), 1)
        # A system text that defines the tools also says how to call them, so a text stays one.
        if defined and are_calls_of(defined, completion):
            told = _system(system, system_prompt, prompt) + prompt
            if not (isinstance(completion, str) and _defines(told, defined)):
                completion = {"role": "assistant", "tool_calls": completion}
        rest = _messages(_listed(completion, "assistant"), prompt[-1].turn + 1 if prompt else 1)
        prompt, rest = _without_repeats(prompt, rest)
    if head := _system(system, system_prompt, prompt + rest):
        prompt, rest = (
            [m for m in part if m.content or m.role != "system"] for part in (prompt, rest)
        )
    prompt_length = 0 if completion is None else len(head + prompt)
    said = head + prompt + rest
    said = drop_argument_nulls(said, defined)
    if defined and _defines(said, defined):  # The template would print them a second time.
        defined = ()
    return Conversation(with_results_paired(said), defined, prompt_length)


def with_half_block_read(reply: Message) -> Message:
    """For a reply that was generated after a prompt with `<think>`, or was cut short within it."""
    thought, closing, rest = reply.content.partition("</think>")
    if reply.reasoning is None and closing and "<think>" not in thought:
        return reply._replace(reasoning=thought.strip("\n"), content=rest.lstrip("\n"))
    if not closing and thought.lstrip().startswith("<think>"):
        raise RecordError(
            "bad_message", f"has a <think> block in {reply.place} that is never closed: close it"
        )
    return reply


def _defines(messages: list[Message], tools: tuple[dict[str, Any], ...]) -> bool:
    return are_defined_in(system_naming(tools, messages), tools)


def _without_repeats(
    prompt: list[Message], rest: list[Message]
) -> tuple[list[Message], list[Message]]:
    """A completion that does not start with a reply may repeat its prompt, or the end of it."""
    if not rest or rest[0].role == "assistant":
        return prompt, rest
    systems = list(itertools.takewhile(lambda message: message.role == "system", prompt))
    asked, told = [each.said for each in prompt[len(systems) :]], [each.said for each in rest]
    for start in range(len(told) - len(asked)) if asked else ():
        if told[start] == asked[0] and told[start : (end := start + len(asked))] == asked:
            return [each for each in systems if each.said not in told] + rest[:end], rest[end:]
    sizes = range(min(len(asked), len(told) - 1), 0, -1)
    overlap = next((n for n in sizes if asked[-n] == told[0] and asked[-n:] == told[:n]), 0)
    return prompt, rest[overlap:]


def _listed(value: Any, role: str) -> Any:
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    return [value] if isinstance(value, dict) else value


def _system(system: Any, system_prompt: str | None, messages: list[Message]) -> list[Message]:
    own = [message.content for message in messages if message.role == "system" and message.content]
    text = "" if system is None else _content(in_json_types(system), "its system field")[0]
    if not text and not own:
        text = system_prompt or ""
    return [Message("system", text)] if text and text not in own else []


def _messages(given: Any, first_turn: int) -> list[Message]:
    given = from_json(given)
    if not isinstance(given, list):
        raise RecordError("bad_message", f"has messages that are not a list of {_SHAPE}")
    messages: list[Message] = []
    for turn, keys in enumerate(given, first_turn):
        if message := _ordinary(keys, turn):
            messages.append(message)
            continue
        message, is_call_turn = _message(keys, turn)
        if is_call_turn and messages and _leads_up_to(messages[-1], message):
            message = messages.pop()._replace(calls=message.calls, turn=turn)
        messages.append(message)
    return messages


def _ordinary(keys: Any, turn: int) -> Message | None:
    """Most messages are a role and a text, and can be spared the rest."""
    if not isinstance(keys, dict) or len(keys) != 2:
        return None
    role, content = keys.get("role"), keys.get("content")
    if (
        role in ("user", "assistant", "system")
        and type(content) is str
        and "<think>" not in content
    ):
        return Message(role, content, turn=turn)
    return None


def _leads_up_to(words: Message, call: Message) -> bool:
    """ShareGPT needs two turns for a reply that says something and then calls a tool."""
    is_bare = not (words.calls or call.reasoning)
    return words.role == "assistant" and is_bare and words.is_learned == call.is_learned


def _message(raw_message: Any, turn: int) -> tuple[Message, bool]:
    """Return the parsed message, and whether it is ShareGPT's turn for calls."""
    keys = in_json_types(raw_message)
    spelled = keys.pop("role", keys.pop("from", None)) if isinstance(keys, dict) else None
    if not isinstance(spelled, str):
        raise RecordError("bad_message", f"has a message in turn {turn} that is not like {_SHAPE}")
    name = spelled.strip().lower()
    if not (role := _ROLES.get(name)):  # It might be a reply, which would go unlearned.
        raise RecordError(
            "unknown_role",
            f"has the unknown role {spelled[:40]!r} in turn {turn}: "
            "rename it to system, user, assistant or tool",
        )
    given = keys.pop("content", keys.pop("value", None))
    given = given or keys.pop("refusal", given)
    calls = read_calls(keys.pop("tool_calls", None), turn) + read_calls(
        keys.pop("function_call", []), turn
    )
    thoughts = [keys.pop(key) for key in REASONING_KEYS if key in keys]
    if given is None and not calls and not any(thoughts):
        raise RecordError("bad_message", f"has a message in turn {turn} that is not like {_SHAPE}")
    is_call_turn = name.endswith("_call")
    if (role == "tool" or is_call_turn) and not _is_content(given):
        if role == "tool" and isinstance(raw_message, dict):  # A result's nulls are data too.
            result = raw_message.get("content") or raw_message.get("value") or given
            given = drop_schema_nulls(in_json_types(result, keeps_nulls=True))
        given = to_json(given)
    place = f"turn {turn}"
    content, reasoning = _content("" if given is None else given, place)
    thoughts = [_content(thought, place)[0] for thought in thoughts if thought] + reasoning
    if role != "assistant" and (calls or any(thoughts)):
        raise RecordError(
            "bad_message",
            f"has reasoning or tool calls in turn {turn}, which is not the assistant's: "
            "move them to a reply",
        )
    block = _THINK_BLOCK.match(content) if role == "assistant" else None
    if block:
        thoughts, content = [*thoughts, block[1]], content[block.end() :]
    thought = "\n\n".join(dict.fromkeys(each.strip("\n") for each in thoughts if each.strip()))
    if thought or block:
        content = content.lstrip("\n")
    if is_call_turn:
        calls, content = calls + read_calls(content, turn), ""
    if role == "assistant" and isinstance(given, list) and any(map(_is_masked_part, given)):
        raise RecordError(
            "bad_message",
            f"has a loss flag on a content part in turn {turn}: set it on the whole message",
        )
    is_learned = not _pop_mask_flags(keys)
    call_id = str(keys.pop("tool_call_id", ""))
    kept = thought if thought or block else None
    return Message(role, content, kept, calls, call_id, keys, is_learned, turn), is_call_turn


def _pop_mask_flags(keys: dict[str, Any]) -> bool:
    """Remove a message's loss flags from `keys`, and return True if one of them masks it."""
    if not keys:
        return False
    weights = [str(keys.pop(key)).lower() for key in _WEIGHT_KEYS if key in keys]
    is_masked = str(keys.pop("masked", False)).lower() in ("true", "1", "1.0")
    return is_masked or any(weight in _FALSE_SPELLINGS for weight in weights)


def _is_masked_part(part: Any) -> bool:
    return isinstance(part, dict) and _pop_mask_flags(dict(part))


def _is_content(value: Any) -> bool:
    """Tells text and parts from a tool's result that is data, which may have a `type` too."""
    if isinstance(value, list) and value:
        return all(
            isinstance(part, dict)
            and part.get("type") in (*_TEXT_PARTS, *_MEDIA)
            and part.keys() <= {"type", "text", *_MEDIA, *_PART_DETAILS}
            for part in value
        )
    return isinstance(value, str)


def _content(value: Any, place: str) -> tuple[str, list[str]]:
    """The text, and the reasoning that stands among its parts."""
    texts, thoughts = [], []
    for part in value if isinstance(value, list) else [value]:
        match part:
            case str():
                texts.append(part)
            case {"type": "thinking" | "reasoning" as kind} if kind in part or "text" in part:
                thoughts.append(_content(part.get(kind, part.get("text")), place)[0])
            case {"text": str(text)} if part.get("type", "text") in _TEXT_PARTS:
                texts.append(text)
            case {"type": "tool_use" | "tool_result" as kind}:
                raise RecordError(
                    "not_text",
                    f"has a {kind} part in {place}: spell calls as tool_calls, "
                    "and results as messages with the role tool",
                )
            case _:
                raise RecordError(
                    "not_text",
                    f"has content that is not text in {place}, {to_json(part)[:60]!r}: "
                    "remove it, or spell it as text",
                )
    return "".join(texts), thoughts
