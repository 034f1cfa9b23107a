"""Finds the key up to which each source's records fill its share of a mix.

Only records with low keys can be used, so only those are tokenized to be counted. If they have too
few tokens, a further pass counts the next range of keys.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from transforms import storage
from transforms.encoding import mixing
from transforms.encoding.elements import read_blocks
from transforms.encoding.tasks import PartId, Task, estimate_uncompressed_size
from transforms.formats.shards import arrow
from transforms.passes import keyed_files
from transforms.passes.base import ALL_SPLITS, Commits, Pass, Step, get_pass_name, read_spill_file
from transforms.passes.record_selector import RecordSelector, SamplingRule, select_duplicate_files
from transforms.recipes.maker import RowMaker
from transforms.rows.splits import TRAIN
from transforms.state.job_metadata import JobMetadata
from transforms.state.records import CommitRecord, SpillFile
from transforms.state.store import StateStore
from transforms.tokenizer import Tokenizer

_COUNTS_KIND = "counted"
_KEY_LIMIT = keyed_files.ALL_KEYS[1]
_BYTES_PER_TOKEN = 12  # The first estimate is high, because a further pass reads all input again.
_SAFETY_FACTOR = 1.5
_MAX_GROWTH_FACTOR = 30
_HISTOGRAM_BITS = 16
_READ_AHEAD_FILES = 64


class PoolCounts(NamedTuple):
    """The token counts of a pool's records whose keys are below `key_limit`."""

    files: list[SpillFile]
    key_limit: int
    token_count: int

    @classmethod
    def from_files(cls, files: list[SpillFile]) -> PoolCounts:
        key_limit = max((file.key_range[1] for file in files), default=0)
        return cls(files, key_limit, sum(file.token_count for file in files))

    @property
    def estimated_total(self) -> int:
        """The tokens of all records. This is exact if all keys were counted."""
        return self.token_count * _KEY_LIMIT // max(self.key_limit, 1)


class CountTokens(Pass):
    """Counts the tokens of the records in a key range. The caller sets each task's selector."""

    name: ClassVar[str] = "count"

    def plan_steps(self, files: list[SpillFile]) -> Iterator[Step]:
        budget = self.job.selection.max_tokens or np.inf
        duplicate_files = select_duplicate_files(files)
        tasks_by_source = collections.defaultdict(list)
        for task in self.tasks:
            if task.split == TRAIN:
                tasks_by_source[task.source].append(task)
        for pool_index, counts in enumerate(_collect_counts(self.job, files)):
            pool = self.job.pools[pool_index]
            required_tokens = float(budget * pool.share)
            if counts.key_limit < _KEY_LIMIT and counts.token_count < required_tokens:
                tasks = [task for source in pool.members for task in tasks_by_source[source]]
                key_limit = self._choose_key_limit(counts, required_tokens, tasks)
                for task in tasks:
                    step = self.create_input_step(task, pool_index, counts.key_limit, key_limit)
                    yield step._replace(dependencies=duplicate_files)

    def run(self, step: Step) -> CommitRecord:
        task = step.task
        assert task and isinstance(task.select_records, RecordSelector)
        pool_index, first_key, key_limit = step.parameters
        rule = SamplingRule(0, (first_key, key_limit))
        selector = dataclasses.replace(task.select_records, sampling_rule=rule)
        source = self.job.sources[task.source]
        maker = RowMaker(load_shared_tokenizer(self.store), source.settings)
        record = CommitRecord(PartId(step.name))
        for block in read_blocks(task._replace(select_records=selector), source.reader):
            table = block.table
            indices, token_counts = maker.measure(table, block.verdicts)
            keys = selector.generate_keys(block.part_id, len(table))[indices]
            file = self.write_spill_file(
                f"{PartId(step.name, block_index=block.part_id.block_index).name}.arrows",
                arrow.write(pa.table({"key": keys, "tokens": token_counts})),
                ALL_SPLITS,
                _COUNTS_KIND,
                pool_index=pool_index,
                key_range=(first_key, key_limit),
                token_count=int(token_counts.sum()),
            )
            record.spill_files.append(file)
        return record

    def _choose_key_limit(
        self, counts: PoolCounts, required_tokens: float, tasks: list[Task]
    ) -> int:
        if not counts.key_limit:
            inputs = {input_ for task in tasks for input_ in task.inputs}
            readers = self.job.readers
            size = sum(estimate_uncompressed_size(file, readers[file.source]) for file in inputs)
            share = required_tokens * _BYTES_PER_TOKEN / max(size, 1)
        elif counts.token_count:
            growth = _SAFETY_FACTOR * required_tokens / counts.token_count
            share = counts.key_limit / _KEY_LIMIT * growth
        else:
            share = counts.key_limit / _KEY_LIMIT * _MAX_GROWTH_FACTOR
        if share > 0.5 or not isinstance(self.next_pass, CountTokens):
            return _KEY_LIMIT
        return int(share * _KEY_LIMIT) + 1


class FindSamplingThreshold(Pass):
    """Decides what each pool contributes. `get_thresholds` returns the results."""

    name: ClassVar[str] = "cut"

    def plan_steps(self, files: list[SpillFile]) -> Iterator[Step]:
        pool_counts = _collect_counts(self.job, files)
        totals = [counts.estimated_total for counts in pool_counts]
        targets = mixing.targets(self.job.pools, totals, self.job.selection.max_tokens)
        for pool_index, (counts, target) in enumerate(zip(pool_counts, targets, strict=True)):
            yield self.create_step(ALL_SPLITS, counts.files, pool_index, target)

    def run(self, step: Step) -> CommitRecord:
        pool_index, target = step.parameters
        counts = PoolCounts.from_files(step.sources)
        epochs = target // counts.token_count if counts.key_limit == _KEY_LIMIT else 0
        result = {
            "pool": pool_index,
            "pool_tokens": counts.estimated_total,
            "epochs": epochs,
            "last_key": self._find_threshold(counts, target - epochs * counts.token_count),
            "target": target,
        }
        if not epochs:
            first_key, token_count = self._find_first_record(counts)
            if first_key >= result["last_key"]:
                result["oversized_tokens"] = token_count
        return CommitRecord(PartId(step.name), counts=result)

    def _find_threshold(self, counts: PoolCounts, capacity: int) -> int:
        """Return the key of the first record that exceeds `capacity`, by way of a histogram."""
        shift = max(counts.key_limit.bit_length() - _HISTOGRAM_BITS, 0)
        histogram = np.zeros(2**_HISTOGRAM_BITS, np.int64)
        for keys, token_counts in self._read_counts(counts):
            np.add.at(histogram, keys >> shift, token_counts)
        last_bin = histogram.cumsum().searchsorted(capacity, "right")
        if last_bin == len(histogram):
            return counts.key_limit
        keys, token_counts = np.hstack(
            [records[:, (records[0] >> shift) == last_bin] for records in self._read_counts(counts)]
        )
        order = keys.argsort()
        remaining_capacity = capacity - histogram[:last_bin].sum()
        fitting_count = token_counts[order].cumsum().searchsorted(remaining_capacity, "right")
        return int(keys[order[fitting_count]])

    def _find_first_record(self, counts: PoolCounts) -> tuple[int, int]:
        """Return the key and the token count of the record that is sampled first."""
        firsts = (records[:, records[0].argmin()].tolist() for records in self._read_counts(counts))
        key, token_count = min(firsts, default=(_KEY_LIMIT, 0))
        return key, token_count

    def _read_counts(self, counts: PoolCounts) -> Iterator[np.ndarray]:
        """Yield, for each file, an array with a row of keys and a row of token counts."""

        def read(file: SpillFile) -> np.ndarray:
            table = pa.ipc.open_stream(read_spill_file(self.store, file)).read_all()
            return np.vstack(table.columns)

        files = (file for file in counts.files if file.token_count)
        return storage.map_concurrently(read, files, self.store.root.is_local, _READ_AHEAD_FILES)


@functools.lru_cache(maxsize=1)
def load_shared_tokenizer(store: StateStore) -> Tokenizer:
    """Return one tokenizer for all steps in a process, so that they share its cache."""
    return store.read_job().load_tokenizer()


def get_thresholds(job: JobMetadata, commits: Commits) -> dict[int, Mapping[str, int]]:
    """Return, by source, the `epochs`, `last_key` and `pool_tokens` of its pool."""
    return {
        source: record.counts
        for name, record in commits.items()
        if get_pass_name(name) == FindSamplingThreshold.name
        for source in job.pools[record.counts["pool"]].members
    }


def find_empty_share(job: JobMetadata, commits: Commits) -> str | None:
    """Return an error message if some pool's share is too small for its first record."""
    for threshold in get_thresholds(job, commits).values():
        if "oversized_tokens" in threshold:
            pool = job.pools[threshold["pool"]]
            return (
                f"{pool.name} would give no tokens: its share of {float(pool.share):.1%} is "
                f"{threshold['target']:,} tokens, and the first record drawn from it has "
                f"{threshold['oversized_tokens']:,}. Raise max_tokens or its weight."
            )
    return None


def _collect_counts(job: JobMetadata, files: list[SpillFile]) -> list[PoolCounts]:
    files_by_pool: list[list[SpillFile]] = [[] for _ in job.pools]
    for file in files:
        if file.kind == _COUNTS_KIND:
            files_by_pool[file.pool_index].append(file)
    return list(map(PoolCounts.from_files, files_by_pool))
