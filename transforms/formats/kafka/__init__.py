"""Kafka topics as input. Only `client` needs the extra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from transforms.core.errors import UsageError

if TYPE_CHECKING:
    from transforms.formats.kafka.client import Topic


def topic(url: str, options: Sequence[str]) -> Topic:
    """`options` are the client's settings, as `NAME=VALUE`."""
    try:
        from transforms.formats.kafka.client import Topic
    except ImportError as error:
        raise UsageError("A kafka:// input needs the extra: pip install '.[kafka]'.") from error
    return Topic(url, options)
