"""Derives the unread ranges of Kafka partitions from the ranges that a job has planned."""

from collections.abc import Iterable, Iterator

from transforms.core.errors import ConflictError
from transforms.formats.input_protocol import Input
from transforms.formats.kafka.kafka_range import KafkaRange


def select_ranges(inputs: Iterable[Input]) -> list[KafkaRange]:
    return [input_ for input_ in inputs if isinstance(input_, KafkaRange)]


def find_latest_ranges(ranges: Iterable[KafkaRange]) -> list[KafkaRange]:
    """Return the range with the highest end offset in each partition."""
    sorted_ranges = sorted(ranges, key=lambda range_: range_.end)
    return list({range_.partition_key: range_ for range_ in sorted_ranges}.values())


def find_unread_ranges(
    partitions: list[KafkaRange], latest_ranges: Iterable[KafkaRange]
) -> Iterator[KafkaRange]:
    """Yield the offsets of `partitions` that follow the `latest_ranges` of the plan.

    A topic that the plan lacks is yielded as it is, even if it is empty, so that offsets that are
    deleted later are known to be lost.

    Args:
        partitions: The current offsets of all partitions of one or more topics.
    """
    latest_ranges = list(latest_ranges)
    positions = {range_.partition_key: range_.end for range_ in latest_ranges}
    planned_topics = {range_.topic_key for range_ in latest_ranges}
    listed_topics = {partition.topic_key for partition in partitions}
    missing_topic_names = {
        (range_.source, range_.topic_name)
        for range_ in latest_ranges
        if range_.topic_key not in listed_topics
    }
    for partition in partitions:
        if partition.topic_key in planned_topics:
            yield from _slice_unread(partition, positions.get(partition.partition_key, 0))
        elif (partition.source, partition.topic_name) in missing_topic_names:
            raise ConflictError(
                f"{partition.topic_url} is not the topic that was read so far: it was deleted and "
                "made again, or is on another cluster. Its offsets mean other messages now."
            )
        else:
            yield partition


def _slice_unread(partition: KafkaRange, position: int) -> list[KafkaRange]:
    """Return the deleted offsets and the available offsets from `position` on."""
    if partition.end < position:
        raise ConflictError(
            f"Partition {partition.partition_index} of {partition.topic_url} ends at offset "
            f"{partition.end:,}, but was read up to {position:,}. The broker has lost messages, "
            "and will reuse offsets."
        )
    deleted_range = partition.slice(position, partition.start)
    available_range = partition.slice(max(position, partition.start), partition.end)
    return [range_ for range_ in (deleted_range, available_range) if range_.length > 0]


def find_expired_ranges(
    planned_ranges: Iterable[KafkaRange], partitions: Iterable[KafkaRange]
) -> list[KafkaRange]:
    """Return the planned ranges that cannot be read again in full."""
    starts = {partition.partition_key: partition.start for partition in partitions}
    return [
        range_
        for range_ in planned_ranges
        if range_.length and range_.start < starts.get(range_.partition_key, range_.end)
    ]
