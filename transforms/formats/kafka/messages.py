"""Messages to records. A record's source is its partition, and its line is its offset."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from transforms.core.ragged import Ragged, offsets_of
from transforms.formats import kafka, streams
from transforms.formats.fields import Fields
from transforms.formats.kafka import schema_registry
from transforms.formats.kafka.kafka_range import MIN_MESSAGE_BYTES, KafkaRange
from transforms.formats.lines import Parse
from transforms.formats.records import Records

if TYPE_CHECKING:
    from transforms.formats.kafka.client import Batch


def read(
    ranges: Sequence[KafkaRange], options: Sequence[str], size: int
) -> Iterator[tuple[str, Batch, int]]:
    """For ranges of one topic: each batch's source, it, and how far that is into their sizes."""
    before = dict(zip(ranges, offsets_of([each.size for each in ranges]).tolist(), strict=False))
    for each, batch in kafka.topic(ranges[0].topic_url, options).read(ranges, size):
        read = each.slice(each.start, batch.offsets[-1] + 1 if batch.offsets else each.end)
        yield each.origin, batch, before[each] + read.size


def to_records(source: str, batch: Batch, parse: Parse, fields: Fields, encoding: str) -> Records:
    offsets = np.array(batch.offsets, np.int64)
    if encoding == streams.UTF8:
        values, undecodable = schema_registry.strip_prefixes(source, batch.values)
    else:  # Text in UTF-16 or UTF-32 may start with a zero byte too.
        values = [streams.recoded(value, encoding) for value in batch.values]
        undecodable = []
    text = Ragged.of(values)
    records = parse(source, text, fields)
    records.rejected = sorted(records.rejected + undecodable)
    records.blank -= len(undecodable)
    return dataclasses.replace(
        records,
        lines=offsets[records.lines - 1],
        rejected=[bad._replace(line=batch.offsets[bad.line - 1]) for bad in records.rejected],
        size=max(text.size, MIN_MESSAGE_BYTES * len(values)),
        lost=sum(map(len, batch.lost)),
        notes=[
            f"{source}: offsets {gap[0]:,} to {gap[-1]:,} were deleted before they were read."
            for gap in batch.lost
        ],
    )
