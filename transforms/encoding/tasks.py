"""Divides the input into work units and tasks, independently of the number of workers.

A *work unit* is one large file, or a group of small files or Kafka ranges. It is committed or
repeated as a whole. A *task* is the span of a unit that one worker reads. A task gives *blocks* of
records, and each block gives one or more *parts*, which the passes compact into shards.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import msgspec

from transforms.formats.input_file import InputFile
from transforms.formats.input_protocol import Input
from transforms.formats.kafka.kafka_range import KafkaRange
from transforms.formats.reader import Reader, Span
from transforms.recipes.screening import Verdicts
from transforms.rows.splits import TRAIN

type StoredInputs = tuple[InputFile | KafkaRange, ...]

_TYPICAL_COMPRESSION_RATIO = 4
_MAX_INPUTS_PER_UNIT = 1000


class WorkUnit(msgspec.Struct, frozen=True, omit_defaults=True):
    """Inputs of one source and one split that are committed together.

    Attributes:
        revision: Increases when the unit's rows may change, which invalidates its commit records.
        creation_id: The inode and the creation time of a watched local file.
        is_expired: An input of the committed unit is no longer listed.
    """

    unit_id: str
    inputs: StoredInputs
    split: str = TRAIN
    revision: int = 0
    creation_id: str | None = None
    is_expired: bool = False

    @property
    def number(self) -> int:
        return int(self.unit_id)

    @property
    def source(self) -> int:
        return self.inputs[0].source

    @property
    def is_repeatable(self) -> bool:
        return self.inputs[0].is_repeatable

    @property
    def is_unchanged(self) -> bool:
        return all(input_.is_unchanged for input_ in self.inputs)


class PartId(msgspec.Struct, frozen=True, order=True, omit_defaults=True):
    """The identity of a block, or of one of its parts. It determines the names of their files.

    Attributes:
        unit_id: The work unit, the batch of a user's elements, or the pass step.
        span_count: The number of spans in the unit.
        part_count: The number of parts in the block.
        is_last_block: The block is the last of its span.
        piece_index: A part is divided into pieces if `shard_size` is small.
        attempt: Distinguishes two reads of a Kafka range, which may give different blocks.
        revision: The `revision` of the work unit.
    """

    unit_id: str
    span_index: int = 0
    block_index: int = 0
    part_index: int = 0
    span_count: int = 1
    part_count: int = 1
    is_last_block: bool = True
    piece_index: int = 0
    attempt: int = 0
    revision: int = 0

    @property
    def name(self) -> str:
        indices = f"{self.span_index:06}-{self.block_index:06}-{self.part_index:04}"
        suffix = "".join(f"-{number}" for number in (self.piece_index, self.attempt) if number)
        return f"part-{self.unit_id}-{indices}{suffix}"

    @property
    def public_name(self) -> str:
        return copy.replace(self, attempt=0).name


class Task(NamedTuple):
    """The span of a work unit that one worker reads.

    Attributes:
        committed_blocks: The indices of the blocks that an earlier run wrote.
        select_records: Takes a block's id and its record count, and decides which records to use.
    """

    part_id: PartId
    inputs: tuple[Input, ...]
    span: Span
    split: str = TRAIN
    committed_blocks: frozenset[int] = frozenset()
    select_records: Callable[[PartId, int], Verdicts] | None = None

    @property
    def source(self) -> int:
        return self.inputs[0].source

    @property
    def size(self) -> int:
        """This task's share of the unit's stored bytes."""
        return len(self.get_byte_range(sum(input_.size for input_ in self.inputs)))

    def get_byte_range(self, total_size: int) -> range:
        """Return this task's share of `total_size` bytes, if all spans get equal shares."""
        index = self.part_id.span_index
        count = self.part_id.span_count
        return range(total_size * index // count, total_size * (index + 1) // count)


def is_planned(unit_id: str) -> bool:
    """Return True for the id of a work unit, and False for a batch of elements or a pass step."""
    return unit_id.isdigit()


def plan_units(
    inputs: Iterable[Input],
    splits: Mapping[Input, str],
    readers: Sequence[Reader],
    first_number: int = 0,
) -> list[WorkUnit]:
    """Group consecutive inputs into units of about one block.

    Args:
        splits: The split of each input that is not in `train`.
        readers: The reader of each source.
    """
    groups: list[tuple[str, list[Input]]] = []
    group_key = None
    group_size = 0
    for input_ in inputs:
        reader = readers[input_.source]
        split = splits.get(input_, TRAIN)
        key = input_.source, split, input_.group_key
        for partition in input_.partition(reader.block_size):
            size = estimate_uncompressed_size(partition, reader)
            if (
                key != group_key
                or group_size + size > reader.block_size
                or len(groups[-1][1]) == _MAX_INPUTS_PER_UNIT
            ):
                groups.append((split, []))
                group_key = key
                group_size = 0
            groups[-1][1].append(partition)
            group_size += size
    return [
        WorkUnit(f"{number:07}", cast(StoredInputs, tuple(group)), split)
        for number, (split, group) in enumerate(groups, first_number)
    ]


def estimate_uncompressed_size(input_: Input, reader: Reader) -> int:
    if input_.compression or reader.format_of(input_) == "parquet":
        return input_.size * _TYPICAL_COMPRESSION_RATIO
    return input_.size


def plan_tasks(unit: WorkUnit, reader: Reader) -> Iterator[Task]:
    """Yield a task for each span of `unit`. This reads the footer of a Parquet file."""
    spans = reader.spans(unit.inputs[0]) if len(unit.inputs) == 1 else [None]
    return create_tasks(unit, spans)


def create_tasks(unit: WorkUnit, spans: Sequence[Span]) -> Iterator[Task]:
    for index, span in enumerate(spans):
        part_id = PartId(unit.unit_id, index, span_count=len(spans), revision=unit.revision)
        yield Task(part_id, unit.inputs, span, unit.split)
