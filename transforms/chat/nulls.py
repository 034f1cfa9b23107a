"""Drops the nulls that a table's schema added to tool definitions and to the arguments of calls.

Parquet and Arrow give every object in a column the same keys, and fill the missing ones with null.
Such objects arrive as `TableObject`. A null in any other object was written by the record's author.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

from transforms.chat.messages import Call, Message
from transforms.core.objects import TableObject

type Tool = dict[str, Any]


def has_null_parameter_schema(tools: Any) -> bool:
    """Return True if JSON was evidently exported from a table: null is never a valid schema."""
    for tool in tools if isinstance(tools, list) else ():
        with contextlib.suppress(AttributeError, LookupError, TypeError):  # Another shape.
            if None in (tool.get("function") or tool)["parameters"]["properties"].values():
                return True
    return False


def drop_schema_nulls(value: Any, schema: Any = None) -> Any:
    """Return a copy of `value` without the nulls that a table added.

    A null that the JSON Schema `schema` requires always stays. A null for a property that `schema`
    does not declare never stays, because it belongs to another tool.
    """
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, list):
        return [drop_schema_nulls(item, schema.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties")
    properties = properties if isinstance(properties, dict) else {}
    required = schema.get("required")
    required = required if isinstance(required, list) else []
    is_closed = bool(properties) and not schema.get("additionalProperties")
    result = {}
    for key, item in value.items():
        is_added = isinstance(value, TableObject) or (is_closed and key not in properties)
        if item is not None or key in required or not is_added:
            result[key] = drop_schema_nulls(item, properties.get(key))
    return result


def _has_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_null, value.values() if isinstance(value, dict) else value))
    return value is None


def drop_argument_nulls(messages: list[Message], tools: Iterable[Tool]) -> list[Message]:
    """Apply `drop_schema_nulls` to the arguments of every call, with its tool's schema."""
    if not any(_has_null(call.arguments) for message in messages for call in message.calls):
        return messages
    schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in tools}

    def clean_call(call: Call) -> Call:
        return call._replace(arguments=drop_schema_nulls(call.arguments, schemas.get(call.name)))

    return [
        message._replace(calls=tuple(map(clean_call, message.calls))) if message.calls else message
        for message in messages
    ]
