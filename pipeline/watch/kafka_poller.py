"""Finds the messages of a watched topic that are due: a full block, or those that have waited."""

import math
import time

from pipeline.job import Job
from transforms.formats import kafka
from transforms.formats.kafka.kafka_range import KafkaRange
from transforms.inputs import kafka_offsets, named_splits
from transforms.rows.splits import TRAIN
from transforms.state.job_plan import JobPlan

_MAX_BLOCKS_PER_POLL = 1000  # So that the manifest keeps up with a long backlog.
_POLLS_PER_FLUSH = 10
_MAX_POLL_INTERVAL_SECONDS = 5


class KafkaPoller:
    """Polls one topic. Messages wait in the broker, so none is held here."""

    def __init__(self, job: Job, source: int, pattern: str) -> None:
        split, url = named_splits.parse(pattern)
        reader = job.readers[source]
        self.split = split or job.given.sources[source].split or TRAIN
        self._topic = kafka.topic(url, reader.kafka_option)
        self._source = source
        self._block_size = reader.block_size
        self._flush_seconds = job.options.flush_seconds
        self._other_topic_ids = {
            partition.topic_id
            for partition in kafka_offsets.select_ranges(job.inputs.files)
            if partition.topic_url != self._topic.url
        }
        self._next_poll_time = -math.inf
        self._deadline = -math.inf  # The messages that are there at the start may be old.
        self._message_size = 0
        self._sampled_message_count = 0

    def poll(self, plan: JobPlan) -> list[KafkaRange]:
        now = time.monotonic()
        if now < self._next_poll_time:
            return []
        latest_ranges = [r for r in plan.latest_ranges if r.topic_id not in self._other_topic_ids]
        unread_ranges = self._find_unread_ranges(latest_ranges)
        size = sum(range_.size for range_ in unread_ranges)
        self._deadline = (
            min(self._deadline, now + self._flush_seconds) if unread_ranges else math.inf
        )
        if now < self._deadline and size < self._block_size:
            interval = min(self._flush_seconds / _POLLS_PER_FLUSH, _MAX_POLL_INTERVAL_SECONDS)
            self._next_poll_time = now + interval
            return []
        share = min(_MAX_BLOCKS_PER_POLL * self._block_size / max(size, 1), 1)
        self._deadline = math.inf if share == 1 else now
        self._sampled_message_count = 0
        return [_slice_start(range_, share) for range_ in unread_ranges]

    def _find_unread_ranges(self, latest_ranges: list[KafkaRange]) -> list[KafkaRange]:
        """Return them largest first. Messages are sampled again whenever their count doubles."""
        partitions = self._topic.partitions(self._source)
        unread_ranges = list(kafka_offsets.find_unread_ranges(partitions, latest_ranges))
        if not unread_ranges:
            return []
        message_count = sum(range_.length for range_ in unread_ranges)
        if message_count >= 2 * self._sampled_message_count:
            self._message_size = self._topic.message_size(unread_ranges)
            self._sampled_message_count = message_count
        partitions = [partition.with_message_size(self._message_size) for partition in partitions]
        sized_ranges = kafka_offsets.find_unread_ranges(partitions, latest_ranges)
        return sorted(sized_ranges, key=lambda range_: -range_.size)


def _slice_start(range_: KafkaRange, share: float) -> KafkaRange:
    """Return the first `share` of a range. One without a size has expired, and stays whole."""
    if share == 1 or not range_.size:
        return range_
    return range_.slice(range_.start, range_.start + math.ceil(range_.length * share))
