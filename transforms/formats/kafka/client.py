"""Asks a broker what a topic holds, and reads ranges of it. Joins no group, and commits nothing."""

import bisect
import contextlib
import functools
import logging
import os
import re
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import confluent_kafka as kafka
import numpy as np
import xxhash
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from transforms.core.errors import BrokerError, UsageError
from transforms.formats.input_protocol import KAFKA_SCHEME
from transforms.formats.kafka.interrupts import Uninterrupted
from transforms.formats.kafka.kafka_range import MIN_MESSAGE_BYTES, KafkaRange

_URL = re.compile(rf"{KAFKA_SCHEME}(?P<brokers>[\w.:,\[\]-]+)/(?P<name>[\w.-]+)/?", re.ASCII)
_FROM_ENVIRONMENT = "env:"
_FIXED = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",  # The default would pass over what retention has deleted.
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "enable.partition.eof": "true",
    "allow.auto.create.topics": "false",
}
_DEFAULTS = {
    "group.id": "tokenbeam",  # The library asks for one.
    "socket.timeout.ms": "60000",  # Also how long a reader waits for a broker that is away.
    "reconnect.backoff.max.ms": "1000",
    # What is fetched beyond a range is wasted, so little is fetched ahead, and soon again.
    "queued.max.messages.kbytes": "1024",
    "fetch.queue.backoff.ms": "1",
    "fetch.wait.max.ms": "10",
}
_GIVEN_UP = KafkaError._ALL_BROKERS_DOWN, KafkaError._AUTHENTICATION
_ANSWER_SECONDS = 10
_WAIT_SECONDS = 0.05
_MOST_MESSAGES = 5000  # In one call.
_SAMPLED_OFFSETS, _SAMPLED_BYTES = 1000, 2**20

# The library's own lines may quote a setting. What matters comes to `error_cb` as well.
_SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)


class Batch(NamedTuple):
    """Consecutive messages, with an empty value for a tombstone.

    Attributes:
        lost: Offsets among these that were deleted before they could be read.
    """

    values: list[bytes]
    offsets: list[int]
    lost: list[range]


class Topic:
    """No error of its own shows the value of an option."""

    def __init__(self, url: str, options: Sequence[str]) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise UsageError(
                f"A topic is named as {KAFKA_SCHEME}HOST:PORT/TOPIC. "
                "Credentials go in --kafka_option."
            )
        self.url, self._name, self._given = url.rstrip("/"), parts["name"], _parsed(options)
        self._settings = _DEFAULTS | self._given | _FIXED | {"bootstrap.servers": parts["brokers"]}
        self._complaints: dict[int, str] = {}  # The client's latest of each kind.
        self._admin = self._client(AdminClient)

    def partitions(self, source: int = 0) -> list[KafkaRange]:
        """All that each still holds, up to its first open transaction. They have no sizes yet."""
        topic_id, numbers = self._described()
        starts, ends = (
            self._offsets(numbers, at) for at in (OffsetSpec.earliest(), OffsetSpec.latest())
        )
        return [
            KafkaRange(self.url, topic_id, number, start, max(start, end), source=source)
            for number, start, end in zip(numbers, starts, ends, strict=True)
        ]

    def message_size(self, ranges: list[KafkaRange]) -> int:
        """The mean at the end of the longest. A broker does not tell the bytes in a range."""
        longest = max(ranges, key=lambda each: each.length)
        sample = longest.slice(max(longest.start, longest.end - _SAMPLED_OFFSETS), longest.end)
        with contextlib.closing(self.read([sample], _SAMPLED_BYTES)) as batches:
            _, first = next(batches)
        return max(sum(map(len, first.values)) // max(len(first.values), 1), MIN_MESSAGE_BYTES)

    def read(self, ranges: Sequence[KafkaRange], size: int) -> Generator[tuple[KafkaRange, Batch]]:
        """At least one batch for each range. One ends at the message that makes it `size` bytes."""
        with contextlib.closing(self._client(kafka.Consumer)) as consumer:
            for each in ranges:
                batch, held = Batch([], [], []), 0
                for values, offsets, lost in self._fetched(consumer, each):
                    batch.lost.extend(lost)
                    while values:
                        if held >= size:
                            yield each, batch
                            batch, held = Batch([], [], []), 0
                        ends = (
                            np.fromiter(map(len, values), np.int64).clip(MIN_MESSAGE_BYTES).cumsum()
                        )
                        count = min(int(ends.searchsorted(size - held)) + 1, len(values))
                        batch.values.extend(values[:count])
                        batch.offsets.extend(offsets[:count])
                        values, offsets = values[count:], offsets[count:]
                        held += int(ends[count - 1])
                if each == ranges[-1] and self._described()[0] != each.topic_id:
                    raise BrokerError(f"{self.url} was made again while it was being read.")
                yield each, batch

    def _fetched(self, consumer: kafka.Consumer, wanted: KafkaRange) -> Iterator[Batch]:
        """Transactions and compaction leave gaps, so only a position can show the range's end."""
        position, place = wanted.start, (self._name, wanted.partition_index)
        patience, heard = int(self._settings["socket.timeout.ms"]) / 1000, time.monotonic()
        consumer.assign([TopicPartition(*place, position)] * bool(wanted.length))
        while position < wanted.end:
            came = consumer.consume(min(wanted.end - position, _MOST_MESSAGES), _WAIT_SECONDS)
            events = list(filter(Message.error, came))
            messages = [each for each in came if not each.error()] if events else came
            offsets: list[Any] = list(map(Message.offset, messages))
            inside = bisect.bisect_left(offsets, wanted.end)
            values = [value or b"" for value in map(Message.value, messages[:inside])]
            yield Batch(values, offsets[:inside], [])
            before, position = position, offsets[-1] + 1 if offsets else position
            for event in events:
                position = yield from self._after(event, consumer, wanted, position)
            if position > before:
                heard = time.monotonic()
            elif time.monotonic() - heard > patience:
                raise self._failure(f"it sent nothing for {patience:g} s")

    def _after(
        self, event: Message, consumer: kafka.Consumer, wanted: KafkaRange, position: int
    ) -> Generator[Batch, None, int]:
        """Returns the position from which to go on."""
        error: Any = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            return max(position, event.offset() or 0)
        if error.code() != KafkaError._AUTO_OFFSET_RESET:
            _note(self._complaints, error)  # The client tries again.
        elif position < wanted.end:
            (first,) = self._offsets([wanted.partition_index], OffsetSpec.earliest())
            if first <= position:
                raise self._failure(
                    f"partition {wanted.partition_index} has no offset {position:,}"
                )
            yield Batch([], [], [range(position, min(first, wanted.end))])
            consumer.assign([TopicPartition(self._name, wanted.partition_index, first)])
            return first
        return position

    def _described(self) -> tuple[int, list[int]]:
        """Its id, and the numbers of its partitions."""
        asked = self._admin.describe_topics(
            kafka.TopicCollection([self._name]), request_timeout=_ANSWER_SECONDS
        )
        found = self._answer(asked[self._name])
        # With its name, as brokers before Kafka 2.8 give every topic the same id.
        topic_id = xxhash.xxh3_128_intdigest(f"{self._name} {found.topic_id}".encode())
        return topic_id, sorted(partition.id for partition in found.partitions)

    def _offsets(self, partitions: list[int], which: OffsetSpec) -> list[int]:
        places = [TopicPartition(self._name, number) for number in partitions]
        asked = self._admin.list_offsets(
            dict.fromkeys(places, which),
            isolation_level=kafka.IsolationLevel.READ_COMMITTED,
            request_timeout=_ANSWER_SECONDS,
        )
        return [self._answer(asked[place]).offset for place in places]

    def _answer(self, future: Future) -> Any:
        """Does not wait for the time-out once the client has given up on every broker."""
        self._admin.poll(0)
        for code in _GIVEN_UP:  # It may have got through since. The cause is not always told again.
            self._complaints.pop(code, None)
        while not wait([future], _WAIT_SECONDS).done:
            self._admin.poll(0)
            if self._complaints.keys() & _GIVEN_UP:
                raise self._failure()
        try:
            answer = future.result()
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise UsageError(f"The topic {self.url} does not exist.") from None
            raise self._failure(error.args[0].str()) from None
        self._complaints.clear()
        return answer

    def _client(self, kind: Any) -> Any:
        # It must not refer to this object, or only a collection of cycles would close it.
        settings = self._settings | {"error_cb": functools.partial(_note, self._complaints)}
        try:
            return Uninterrupted(lambda: kind(settings, logger=_SILENT))
        except KafkaException as error:
            raise UsageError(f"--kafka_option: {self._hidden(error.args[0].str())}") from None

    def _failure(self, *causes: str) -> BrokerError:
        told = "; ".join([*causes, *self._complaints.values()])
        return BrokerError(f"Cannot read {self.url}: {self._hidden(told)}.")

    def _hidden(self, text: str) -> str:
        for value in sorted(filter(None, self._given.values()), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.]){re.escape(value)}(?!\w)", "***", text)
        return text


def _note(complaints: dict[int, str], error: KafkaError) -> None:
    """Without the times that would make each repetition look new."""
    complaints[error.code()] = re.sub(r" \(after \d+ms.*", "", error.str())


def _parsed(options: Sequence[str]) -> dict[str, str]:
    found = {}
    for name, is_pair, value in (option.partition("=") for option in options):
        if not is_pair:
            raise UsageError("Each --kafka_option must be NAME=VALUE.")
        if name in (*_FIXED, "bootstrap.servers", "metadata.broker.list"):
            raise UsageError(f"--kafka_option cannot change {name}: reading exactly once needs it.")
        if value.startswith(_FROM_ENVIRONMENT):
            if (variable := value.removeprefix(_FROM_ENVIRONMENT)) not in os.environ:
                raise UsageError(f"--kafka_option {name} needs the variable {variable} to be set.")
            value = os.environ[variable]
        found[name] = value
    return found
