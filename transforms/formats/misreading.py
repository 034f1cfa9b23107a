"""Tells a wrong option from bad data, by why the first records of a source were rejected."""

from transforms.core.errors import UsageError
from transforms.formats import json_lines
from transforms.formats.fields import INVALID_BYTES, MISSING_FIELD, NAME_ANOTHER
from transforms.formats.input_protocol import KAFKA_SCHEME, format_position
from transforms.formats.kafka.schema_registry import BINARY_MESSAGE
from transforms.formats.records import Records

_JSON_LAYOUTS = (
    "JSON Lines has one whole object on each line. For an array, or objects that span lines, "
    "name the file .json or give --input_format json."
)
_MESSAGE_FORMATS = "A message's value must be a JSON object, or text with --input_format text."
_IF_MESSAGES_ARE_BAD = "To go on without such messages, raise --max_rejected."


def refuse_if_misread(records: Records, least: int) -> None:
    """Stops the job if a file's first records point to a wrong option rather than to bad data."""
    if len(records.rejected) < least:
        return
    total, is_topic = (
        len(records.lines) + len(records.rejected),
        records.source.startswith(KAFKA_SCHEME),
    )
    remedies = {
        MISSING_FIELD: NAME_ANOTHER,
        INVALID_BYTES.code: "Name the file's encoding with --encoding, such as cp1252.",
        json_lines.NOT_JSON: _MESSAGE_FORMATS if is_topic else _JSON_LAYOUTS,
        BINARY_MESSAGE.code: "Only JSON and text can be read: convert the topic to JSON first.",
    }
    for cause, remedy in remedies.items():
        bad = [rejection for rejection in records.rejected if rejection.code == cause]
        is_most = 2 * len(bad) > total and (cause != json_lines.NOT_JSON or not len(records.lines))
        if is_most and len(bad) >= least:
            raise UsageError(
                f"{records.source}: {len(bad)} of its first {total} records cannot be read. "
                f"The one {format_position(records.source, bad[0].line)}, {bad[0].raw[:40]!r}, "
                f"{bad[0].reason}. " + f"{_IF_MESSAGES_ARE_BAD} " * is_topic + remedy
            )
