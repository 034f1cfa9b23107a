"""Reads message values in the wire format of Confluent's Schema Registry.

Such a value starts with a zero byte and a four-byte schema id. JSON, Avro or Protobuf follows.
"""

from transforms.core.errors import Reason
from transforms.formats.records import Rejection

BINARY_MESSAGE = Reason(
    "binary_message",
    "has a Schema Registry prefix and no JSON object after it, so it is Avro or Protobuf",
)
_PREFIX_LENGTH = 5


def strip_prefixes(source: str, values: list[bytes]) -> tuple[list[bytes], list[Rejection]]:
    """Return the values without prefixes, and a rejection for each value that is not JSON.

    A rejected value is replaced by an empty one. Its `line` is its index in `values`, plus 1.
    """
    stripped_values = values.copy()
    rejections = []
    for index in [index for index, value in enumerate(values) if value[:1] == b"\0"]:
        payload = values[index][_PREFIX_LENGTH:].strip()
        if payload.startswith(b"{") and payload.endswith(b"}"):
            stripped_values[index] = payload
        else:
            stripped_values[index] = b""
            raw = values[index].decode(errors="surrogateescape")
            rejections.append(Rejection.of(source, index + 1, BINARY_MESSAGE, raw))
    return stripped_values, rejections
