"""The sequences of passes that a job needs, and the entry points that run them."""

import collections
import dataclasses
from collections.abc import Sequence

from transforms.core.errors import InputError, LostError, MismatchError, UsageError
from transforms.encoding.elements import Shard
from transforms.encoding.tasks import Task
from transforms.passes.base import ALL_SPLITS, Pass, Step
from transforms.passes.batch_alignment import AlignBatches
from transforms.passes.compaction import CompactParts
from transforms.passes.dedup import FindDuplicates, GroupDuplicates, HashRecords
from transforms.passes.range_partition import RangePartition
from transforms.passes.regroup import Regroup
from transforms.passes.repack import Repack
from transforms.passes.sampling import CountTokens, FindSamplingThreshold
from transforms.passes.shuffle import Shuffle
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import Segment
from transforms.state.records import CommitRecord
from transforms.state.store import StateStore

type PassTypes = list[type[Pass]]

PACKING_PASS_NAMES = (Regroup.name, Repack.name)
"""The passes whose steps make rows that no block made."""

_PARTITION: PassTypes = [RangePartition, RangePartition]
_DEDUP: PassTypes = [HashRecords, *_PARTITION, FindDuplicates, *_PARTITION, GroupDuplicates]
_MIX: PassTypes = [CountTokens, CountTokens, CountTokens, CountTokens, FindSamplingThreshold]
_ROW_PASSES: PassTypes = [Regroup, Repack, Shuffle, AlignBatches, CompactParts]
_STEP_PREFIXES = tuple(f"{pass_type.name}_" for pass_type in _DEDUP + _MIX + _ROW_PASSES)


def list_selection_passes(job: JobMetadata) -> PassTypes:
    pass_types: PassTypes = []
    if job.selection.dedup:
        pass_types += _DEDUP
    if job.pools:
        pass_types += _MIX
    return pass_types


def list_row_passes(job: JobMetadata) -> PassTypes:
    """Return the row passes of `job`, or all that it may need if its settings are unknown."""
    if job.compacted_unit_count == 0:
        return []
    recipe = job.settings.recipe if job.settings else None
    pass_types: PassTypes = []
    if not recipe or recipe.pack == "best_fit" or (recipe.pack and job.repeats_records):
        pass_types += [*_PARTITION, Regroup]
    if not recipe or recipe.pack:
        pass_types.append(Repack)
    if job.shuffle:
        pass_types += [*_PARTITION, Shuffle]
    if not recipe or recipe.padding == "longest":
        pass_types.append(AlignBatches)
    return [*pass_types, CompactParts]


def create_chain(
    pass_types: PassTypes,
    store: StateStore,
    job: JobMetadata,
    segment: Segment | None = None,
    tasks: Sequence[Task] = (),
) -> list[Pass]:
    """Instantiate the passes, each with a reference to the next."""
    chain: list[Pass] = []
    for pass_type in reversed(pass_types):
        next_pass = chain[0] if chain else None
        chain.insert(0, pass_type(store, job, next_pass, segment or Segment(), tasks))
    return chain


def is_step(name: str) -> bool:
    return name.startswith(_STEP_PREFIXES)


def is_selection_step(name: str) -> bool:
    return is_step(name) and name.partition("_")[2].rpartition("_")[0] == ALL_SPLITS


def spill_rows(store: StateStore, job: JobMetadata, shard: Shard) -> CommitRecord:
    """Write a part's rows for the first row pass, and return their files and counts."""
    if shard.rows is None:
        return CommitRecord(shard.part_id)
    first_pass = create_chain(list_row_passes(job), store, job)[0]
    return first_pass.accept(dataclasses.replace(shard, counts=collections.Counter()))


def run_step(store: StateStore, step: Step) -> CommitRecord | None:
    """Run and commit a step. Return None if it was committed before, or if it cannot run.

    A step that lacks a spill file stays pending, and one whose input is bad records a failure.
    """
    if store.find_commit(step.name):
        return None
    job = store.read_job()
    chain = create_chain(list_selection_passes(job) + list_row_passes(job), store, job)
    owner = next(pass_ for pass_ in chain if pass_.name == step.pass_name)
    try:
        record = owner.run(step)
    except LostError, FileNotFoundError:
        return None
    except (InputError, UsageError, MismatchError) as error:
        if not step.task:
            raise
        store.write_failure(step.task.part_id.unit_id, error)
        return None
    store.write_commit(record)
    if isinstance(owner, CompactParts):  # No other step reads these parts.
        store.delete_files(file.path for file in step.sources)
    return record
