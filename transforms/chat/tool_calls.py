"""Reads tools, and calls of them, as OpenAI, ShareGPT and tables spell them."""

import json
from collections.abc import Iterable
from typing import Any

from transforms.chat.messages import (
    ARGUMENT_KEYS,
    Call,
    Message,
    from_json,
    in_json_types,
    numbered_id,
)
from transforms.chat.nulls import drop_schema_nulls
from transforms.core.errors import RecordError
from transforms.core.objects import TableObject, to_json

_CALL_KEYS = {"name", "id", "type", "index", "function", "call_id", *ARGUMENT_KEYS}


def read_calls(given: Any, turn: int) -> tuple[Call, ...]:
    given = from_json(given) or []
    return tuple(_call(call, turn) for call in (given if isinstance(given, list) else [given]))


def _call(given: Any, turn: int) -> Call:
    given = from_json(given)
    function = given.get("function", given) if isinstance(given, dict) else None
    if isinstance(function, dict) and isinstance(name := function.get("name"), str) and name:
        keys = given | function
        arguments = from_json(next((keys[key] for key in ARGUMENT_KEYS if key in keys), None))
        # Without any, another key may well hold them.
        has_none = arguments in (None, []) and not any(keys[k] for k in keys.keys() - _CALL_KEYS)
        if has_none or isinstance(arguments, dict):
            return Call(name, arguments or {}, str(given.get("id") or ""))
    raise RecordError(
        "bad_tool_call",
        f"has a tool call in turn {turn} that is not a name with a JSON object of arguments, "
        f"{to_json(given)[:60]!r}: mend or remove it",
    )


def with_results_paired(messages: list[Message]) -> tuple[Message, ...]:
    """Gives each call an id, and each result the id and name of its call, as templates expect."""
    count = 0
    waiting: list[Call] = []
    for index, message in enumerate(messages):
        if message.calls:
            waiting = [
                call._replace(id=call.id or numbered_id(number))
                for number, call in enumerate(message.calls, count + 1)
            ]
            count += len(waiting)
            messages[index] = message._replace(calls=tuple(waiting))
        elif message.role == "tool" and waiting:
            by_id = [call for call in waiting if call.id == message.call_id]
            by_name = [call for call in waiting if call.name == message.extras.get("name")]
            call = (by_id or by_name or waiting)[0]
            waiting.remove(call)
            extras = {"name": call.name, **message.extras}
            messages[index] = message._replace(call_id=call.id, extras=extras)
    return tuple(messages)


def read_tools(given: Any) -> tuple[dict[str, Any], ...]:
    if not given:
        return ()
    is_from_table = type(given[0] if isinstance(given, list) else given) is TableObject
    given = in_json_types(given, keeps_nulls=True)
    given = from_json(drop_schema_nulls(given) if is_from_table else given) or []
    return tuple(_tool(from_json(tool)) for tool in (given if isinstance(given, list) else [given]))


def are_calls_of(tools: Iterable[dict[str, Any]], given: Any) -> bool:
    """Whether it is a list of calls of these tools and nothing else, or the JSON text of one."""
    if isinstance(given, str) and given.lstrip().startswith("["):
        given = from_json(given)
    if not isinstance(given, list) or not given:
        return False
    names = [tool["function"]["name"] for tool in tools]
    return all(
        isinstance(call, dict)
        and call.keys() == {"name", "arguments"}
        and call["name"] in names
        and isinstance(from_json(call["arguments"]), dict)
        for call in given
    )


def system_naming(tools: Iterable[dict[str, Any]], messages: Iterable[Message]) -> str:
    """The system text if it has each tool's name in quotes, as a definition would, or else ""."""
    text = "\n".join(message.content for message in messages if message.role == "system")
    names = (tool["function"]["name"] for tool in tools)
    return text if all(f'"{name}"' in text or f"'{name}'" in text for name in names) else ""


def are_defined_in(text: str, tools: Iterable[dict[str, Any]]) -> bool:
    """Whether it has every definition whole, as JSON or as Python prints it, however spaced."""
    dense = "".join(text.split())
    return bool(dense) and all(
        any(
            "".join(spell(tool["function"]).split()) in dense
            for spell in (to_json, json.dumps, repr)
        )
        for tool in tools
    )


def _tool(given: Any) -> dict[str, Any]:
    if isinstance(given, dict) and given.get("function", {}) is None:
        given = {key: value for key, value in given.items() if key != "function"}
    function = from_json(given.get("function", given)) if isinstance(given, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise RecordError(
            "bad_tools",
            f"has a tool that is not a JSON object with a name, {to_json(given)[:60]!r}: "
            "mend it, or leave tools out with --tools_field ''",
        )
    definition = {
        key: from_json(value) or {} if key == "parameters" else value
        for key, value in function.items()
        if (key, value) != ("type", "function")
    }
    outer = given if "function" in given else {}
    return {"type": "function", "function": None} | outer | {"function": definition}
