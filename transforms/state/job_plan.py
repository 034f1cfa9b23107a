"""The stored plan of a job: its work units, and the segments into which they are divided."""

import bisect
import collections
import copy
from collections.abc import Container, Iterable, Mapping, Sequence

import msgspec

from transforms.encoding.tasks import WorkUnit, is_planned, plan_units
from transforms.formats.input_protocol import Input
from transforms.formats.kafka.kafka_range import KafkaRange
from transforms.formats.reader import Reader
from transforms.inputs.kafka_offsets import find_latest_ranges, select_ranges


class Segment(msgspec.Struct, frozen=True):
    """Consecutive work units that go through the row passes together, into shards of their own.

    Attributes:
        first_shard_numbers: The number of the segment's first shard in each split.
    """

    first_unit_number: int = 0
    first_shard_numbers: dict[str, int] = {}


class JobPlan(msgspec.Struct, frozen=True):
    """The work units that are not archived, and the facts that outlive archived ones.

    Attributes:
        segments: Only the last segment takes new units. The others are *closed*.
        latest_ranges: The last planned range of each Kafka partition.
        file_splits: The splits into which files have been planned.
        dropped_urls: Inputs that disappeared before their unit was committed.
    """

    units: tuple[WorkUnit, ...] = ()
    next_unit_number: int = 0
    segments: tuple[Segment, ...] = (Segment(),)
    latest_ranges: tuple[KafkaRange, ...] = ()
    file_splits: tuple[str, ...] = ()
    dropped_urls: tuple[str, ...] = ()

    @property
    def inputs(self) -> list[Input]:
        return [input_ for unit in self.units for input_ in unit.inputs]

    @property
    def open_segment(self) -> Segment:
        return self.segments[-1]

    @property
    def open_units(self) -> list[WorkUnit]:
        return [unit for unit in self.units if not self.is_closed(unit)]

    @property
    def has_closed_segment(self) -> bool:
        return self.open_segment.first_unit_number > 0

    def get_revisions(self) -> dict[str, int]:
        """Return the revision of each unit, by unit id."""
        return {unit.unit_id: unit.revision for unit in self.units}

    def find_pending_units(self, committed_names: Container[str]) -> list[WorkUnit]:
        return [unit for unit in self.units if unit.unit_id not in committed_names]

    def is_closed(self, unit: WorkUnit) -> bool:
        return unit.number < self.open_segment.first_unit_number

    def add_inputs(
        self, inputs: Iterable[Input], splits: Mapping[Input, str], readers: Sequence[Reader]
    ) -> JobPlan:
        return self.add_units(plan_units(inputs, splits, readers, self.next_unit_number))

    def add_units(self, units: Sequence[WorkUnit]) -> JobPlan:
        """Return the plan with `units`, whose numbers start at `next_unit_number`."""
        if not units:
            return self
        inputs = [input_ for unit in units for input_ in unit.inputs]
        urls = {input_.url for input_ in inputs}
        splits = [unit.split for unit in units if unit.is_repeatable]
        return copy.replace(
            self,
            units=(*self.units, *units),
            next_unit_number=units[-1].number + 1,
            latest_ranges=tuple(find_latest_ranges([*self.latest_ranges, *select_ranges(inputs)])),
            file_splits=tuple(dict.fromkeys([*self.file_splits, *splits])),
            dropped_urls=tuple(url for url in self.dropped_urls if url not in urls),
        )

    def remove_units(self, unit_ids: Iterable[str]) -> JobPlan:
        """Return the plan without some units, and without the closed segments that this empties."""
        removed_ids = set(unit_ids)
        units = tuple(unit for unit in self.units if unit.unit_id not in removed_ids)
        groups = self.group_by_segment(unit.unit_id for unit in units)
        closed_segments = [segment for segment, unit_ids in groups[:-1] if unit_ids]
        return copy.replace(self, units=units, segments=(*closed_segments, self.open_segment))

    def close_segment(self, shard_counts: Mapping[str, int]) -> JobPlan:
        """Close the open segment, which has `shard_counts` shards in each split."""
        next_shard_numbers = collections.Counter(self.open_segment.first_shard_numbers)
        next_shard_numbers.update(shard_counts)
        segment = Segment(self.next_unit_number, dict(next_shard_numbers))
        return copy.replace(self, segments=(*self.segments, segment))

    def group_by_segment(self, unit_ids: Iterable[str]) -> list[tuple[Segment, list[str]]]:
        """Return each segment with the ids of its units. Unplanned units are in the first."""
        first_numbers = [segment.first_unit_number for segment in self.segments]
        groups: list[list[str]] = [[] for _ in self.segments]
        for unit_id in unit_ids:
            number = int(unit_id) if is_planned(unit_id) else 0
            groups[max(bisect.bisect(first_numbers, number) - 1, 0)].append(unit_id)
        return list(zip(self.segments, groups, strict=True))
