"""A range of offsets in one Kafka partition, as the `Input` of a job."""

import copy
import itertools
import math

import msgspec

MIN_MESSAGE_BYTES = 64  # The size that an empty message counts for.


class KafkaRange(msgspec.Struct, frozen=True, tag="kafka_range"):
    """The offsets from `start` to `end`, exclusive. Not every offset has a message.

    Attributes:
        topic_id: Distinguishes the topic from a deleted one of the same name.
        size: The estimated size of the messages in bytes.
    """

    topic_url: str
    topic_id: int
    partition_index: int
    start: int
    end: int
    size: int = 0
    source: int = 0

    @property
    def url(self) -> str:
        return f"{self.origin}@{self.start}-{self.end}"

    @property
    def origin(self) -> str:
        return f"{self.topic_url}/{self.partition_index}"

    @property
    def extension(self) -> str:
        return ".jsonl"

    @property
    def compression(self) -> None:
        return None

    @property
    def group_key(self) -> str:
        return self.topic_url

    @property
    def is_repeatable(self) -> bool:
        """False, because compaction can delete messages at any time."""
        return False

    @property
    def is_unchanged(self) -> bool:
        return False

    @property
    def topic_name(self) -> str:
        return self.topic_url.rpartition("/")[2]

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def topic_key(self) -> tuple[int, int]:
        return self.source, self.topic_id

    @property
    def partition_key(self) -> tuple[int, int, int]:
        """A key that identifies the partition independently of the broker's address."""
        return self.source, self.topic_id, self.partition_index

    def with_message_size(self, message_size: int) -> KafkaRange:
        return copy.replace(self, size=self.length * message_size)

    def slice(self, start: int, end: int) -> KafkaRange:
        """Return the range from `start` to `end`, sized by its overlap with this range."""
        overlap = max(min(end, self.end) - max(start, self.start), 0)
        size = self.size * overlap // max(self.length, 1)
        return copy.replace(self, start=start, end=end, size=size)

    def partition(self, max_size: int) -> list[KafkaRange]:
        count = max(min(math.ceil(self.size / max_size), self.length), 1)
        bounds = (self.start + self.length * index // count for index in range(count + 1))
        return [self.slice(start, end) for start, end in itertools.pairwise(bounds)]
