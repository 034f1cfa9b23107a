"""The interface of a pass: how it accepts rows, how it plans steps, and how it runs one step."""

import abc
import collections
import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import xxhash

from transforms.core.errors import LostError
from transforms.encoding.elements import Shard
from transforms.encoding.tasks import PartId, Task
from transforms.recipes.settings import Settings
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import Segment
from transforms.state.records import CommitRecord, SpillFile, sum_records
from transforms.state.store import SPILL, StateStore

ALL_SPLITS = "all"
"""Stands for the split in steps that cover every split. It is not a valid split name."""

type Commits = Mapping[str, CommitRecord]


class Step(NamedTuple):
    """The share of a pass that one worker runs.

    Attributes:
        name: Ends in a hash of `sources` and `parameters`. So a step is complete if its name has a
            commit record, and a change to earlier work gives other steps.
        sources: The spill files that it consumes.
        dependencies: Further spill files that it needs.
        task: The input that it reads, if any.
        output_stem: The path, without an extension, of the shard that it writes.
    """

    name: str
    split: str
    sources: list[SpillFile]
    parameters: tuple[int, ...]
    dependencies: Sequence[SpillFile] = ()
    task: Task | None = None
    output_stem: str = ""

    @property
    def pass_name(self) -> str:
        return get_pass_name(self.name)


@dataclasses.dataclass(frozen=True)
class Pass(abc.ABC):
    """Work on all rows or records, in steps that each hold few of them. Planning does no I/O.

    Attributes:
        name: One word, which starts the stored names of its steps.
        spill_kind: The `kind` of the spill files that it reads.
        next_pass: The pass that receives its rows.
        segment: The segment whose rows it plans for.
        tasks: All tasks of the job, for a pass that reads the input.
    """

    name: ClassVar[str]
    spill_kind: ClassVar[str] = ""

    store: StateStore
    job: JobMetadata
    next_pass: Pass | None
    segment: Segment = dataclasses.field(default_factory=Segment)
    tasks: Sequence[Task] = ()

    @property
    def settings(self) -> Settings:
        return self.job.row_settings

    @property
    def input_kind(self) -> str:
        return self.spill_kind

    def accept(self, shard: Shard) -> CommitRecord:
        """Write the rows of `shard` in the form that this pass reads."""
        return self.forward(shard)

    def plan_steps(self, files: list[SpillFile]) -> Iterable[Step]:
        """Return the steps for the unconsumed `files` of all earlier work."""
        files_by_split = collections.defaultdict(list)
        for file in files:
            if file.kind == self.input_kind:
                files_by_split[file.split].append(file)
        return [step for item in files_by_split.items() for step in self.plan_split(*item)]

    def plan_split(self, split: str, files: list[SpillFile]) -> Iterable[Step]:
        return ()

    @abc.abstractmethod
    def run(self, step: Step) -> CommitRecord:
        """Write the step's files, identically each time. Raise `LostError` for a damaged source."""

    def create_step(self, split: str, sources: list[SpillFile], *parameters: int) -> Step:
        name = self._create_name(split, sources, parameters, self.segment.first_unit_number)
        return Step(name, split, sources, parameters)

    def create_input_step(self, task: Task, *parameters: int) -> Step:
        """Return a step that reads `task`. Its name depends on no path, so files may move."""
        part_id = task.part_id
        identity = int(part_id.unit_id), part_id.span_index, *parameters
        name = self._create_name(ALL_SPLITS, [], identity, part_id.revision)
        return Step(name, ALL_SPLITS, [], parameters, task=task)

    def forward(self, shard: Shard) -> CommitRecord:
        """Give the rows to the next pass. The shard's counts are added here and nowhere else."""
        assert self.next_pass
        if shard.rows:
            record = self.next_pass.accept(dataclasses.replace(shard, counts=collections.Counter()))
        else:
            record = CommitRecord(shard.part_id)
        record.add_counts(shard.counts)
        return record

    def forward_all(self, step: Step, shards: Iterable[Shard]) -> CommitRecord:
        numbered_shards = (
            dataclasses.replace(shard, part_id=PartId(step.name, part_index=index))
            for index, shard in enumerate(shards)
        )
        return sum_records(map(self.forward, numbered_shards), step.name)

    def slice_rows(
        self, step: Step, rows: pa.Table, row_ranges: Iterable[tuple[int, int]]
    ) -> Iterator[Shard]:
        for start, end in row_ranges:
            yield Shard(PartId(step.name), self.settings, rows[start:end], step.split)

    def write_spill_file(
        self, name: str, data: pa.Buffer, split: str, kind: str = "", **fields: Any
    ) -> SpillFile:
        """Write a file of the given `kind`, which by default is the one that this pass reads."""
        path = self.store.get_path(f"{SPILL}/{name}")
        self.store.write_file(path, data)
        digest = compute_digest(data)
        return SpillFile(path, len(data), digest, kind or self.spill_kind, split, **fields)

    def _create_name(
        self, split: str, sources: list[SpillFile], parameters: tuple[int, ...], salt: int
    ) -> str:
        identity: list[Any] = [[file.digest for file in sources], parameters]
        if salt:  # Format version 2 had none.
            identity.append(salt)
        return f"{self.name}_{split}_{compute_digest(json.dumps(identity).encode())}"


def get_pass_name(step_name: str) -> str:
    return step_name.partition("_")[0]


def read_spill_file(store: StateStore, file: SpillFile) -> pa.Buffer:
    data = (store.root / file.path).read()
    validate_digest(store, file, data, file.digest)
    return pa.py_buffer(data)


def validate_digest(store: StateStore, file: SpillFile, data: bytes, expected_digest: str) -> None:
    """Raise `LostError` if `data` is damaged, and delete `file` so that it is written again."""
    if compute_digest(data) != expected_digest:
        if store.lease:
            store.delete_files([file.path])
        raise LostError(f"{store.root / file.path} does not match its checksum.")


def compute_digest(data: bytes | pa.Buffer) -> str:
    return xxhash.xxh3_128_hexdigest(data)
