"""`RecordSelector`: what a task needs to decide which records of each block to use."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from transforms.encoding.tasks import PartId
from transforms.filters.evaluation import Evaluation
from transforms.passes import dedup, keyed_files
from transforms.passes.base import compute_digest
from transforms.recipes.screening import Verdicts
from transforms.rows.options import Limits
from transforms.state import codec
from transforms.state.job_metadata import JobMetadata
from transforms.state.records import SpillFile
from transforms.state.store import EVALUATION, SPILL, StateStore


class SamplingRule(NamedTuple):
    """Every record is used `epochs` times, and those with a key in `key_range` once more."""

    epochs: int
    key_range: keyed_files.KeyRange


class StoredFileList(NamedTuple):
    """A list of spill files that is stored once, so that the size of a task is constant."""

    path: str


@dataclasses.dataclass(frozen=True)
class RecordSelector:
    """A picklable function from a block's id and its record count to its `Verdicts`.

    Attributes:
        duplicate_files: The output of `GroupDuplicates`.
        max_copy_count: How often a mix can repeat one record.
    """

    store: StateStore
    seed: int
    evaluation_digest: str | None
    length_limits: list[Limits]
    duplicate_files: list[SpillFile] | StoredFileList
    sampling_rule: SamplingRule | None = None
    max_copy_count: int = 1

    @classmethod
    def from_job(
        cls, store: StateStore, job: JobMetadata, duplicate_files: list[SpillFile] | StoredFileList
    ) -> RecordSelector:
        seed = job.row_settings.recipe.seed
        return cls(store, seed, job.evaluation_digest, job.length_limits, duplicate_files)

    def __call__(self, block_id: PartId, record_count: int) -> Verdicts:
        repeat_counts = None
        if self.sampling_rule:
            keys = self.generate_keys(block_id, record_count)
            low, high = self.sampling_rule.key_range
            repeat_counts = self.sampling_rule.epochs + ((low <= keys) & (keys < high))
        load_evaluation = None
        if self.evaluation_digest:
            load_evaluation = functools.partial(
                _load_evaluation, self.store, self.evaluation_digest
            )
        files = self.duplicate_files
        if isinstance(files, StoredFileList):
            files = _load_file_list(self.store, files.path)
        later_copies = dedup.read_later_copies(self.store, files, self.length_limits, block_id)
        return Verdicts(later_copies, repeat_counts, load_evaluation, self.max_copy_count)

    def generate_keys(self, block_id: PartId, record_count: int) -> np.ndarray:
        return keyed_files.generate_keys(f"mix {block_id.name}", self.seed, record_count)


def select_duplicate_files(files: Iterable[SpillFile]) -> list[SpillFile]:
    return [file for file in files if file.kind == dedup.DUPLICATES_KIND]


def store_file_list(store: StateStore, files: list[SpillFile]) -> list[SpillFile] | StoredFileList:
    """Write `files` to the state, and return a reference to them. An empty list needs none."""
    if not files:
        return files
    data = codec.encode_model(files, ".json")
    path = store.get_path(f"{SPILL}/duplicates-{compute_digest(data)}.json")
    store.write_file(path, data)
    return StoredFileList(path)


@functools.lru_cache(maxsize=1)
def _load_file_list(store: StateStore, path: str) -> list[SpillFile]:
    return msgspec.convert(codec.read_json(store.root / path), list[SpillFile])


@functools.lru_cache(maxsize=1)
def _load_evaluation(store: StateStore, _digest: str) -> Evaluation:
    return Evaluation.parse(store.locate(EVALUATION).read())
