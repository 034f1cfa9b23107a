"""Compares a job's listed input with its stored plan. This may read input files."""

import copy
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

from transforms import storage
from transforms.commit.output_scan import OutputState, UnitStatus
from transforms.commit.write_mode import WriteOptions
from transforms.encoding.tasks import Task, WorkUnit, create_tasks, plan_tasks
from transforms.formats.input_file import InputFile
from transforms.formats.input_protocol import Input, are_local
from transforms.formats.kafka.kafka_range import KafkaRange
from transforms.inputs import kafka_offsets, local_files
from transforms.inputs.listing import Inputs, select_files
from transforms.passes.base import Commits
from transforms.rows.splits import TRAIN
from transforms.state import file_identity
from transforms.state.archive_models import KnownFile, list_known_files
from transforms.state.archived_files import ArchivedFiles
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import JobPlan
from transforms.state.store import StateStore


@dataclasses.dataclass(frozen=True)
class FileMatch:
    """The result of looking listed files up in the plan and in the archive.

    Attributes:
        plan: The plan, with each file where it is now.
        missing_files: The files of that plan that no listed file matches.
        relocated_files: The known files that were found at another path or in another version.
        archived_files: Those of `relocated_files` that are archived.
        predecessors: For a new file, the committed file that its path had before.
    """

    plan: JobPlan
    new_files: list[InputFile]
    missing_files: set[InputFile]
    relocated_files: list[KnownFile]
    archived_files: list[KnownFile]
    predecessors: dict[InputFile, KnownFile]


@dataclasses.dataclass(frozen=True)
class InputDiff:
    """How the listed input differs from the stored plan.

    Attributes:
        plan: The stored plan, with each input where it is now.
        splits: The split of each listed input.
        missing_inputs: Planned files that are neither listed nor, if that suffices, still there.
        expired_ranges: Planned Kafka ranges that cannot be read again.
        unverified_inputs: Moved files that have no fingerprint, and may be other files.
        edited_files: New files that would add the records of a committed file again.
        known_files: Listed files whose content the dataset has from another path or version.
        selection_tasks: All tasks of `plan`, if the job selects records.
        archived_files: Archived files that were found at another path or in another version.
    """

    plan: JobPlan
    new_inputs: Sequence[Input] = ()
    splits: Mapping[Input, str] = dataclasses.field(default_factory=dict)
    missing_inputs: frozenset[Input] = frozenset()
    expired_ranges: frozenset[Input] = frozenset()
    unverified_inputs: frozenset[Input] = frozenset()
    edited_files: Sequence[Input] = ()
    known_files: Sequence[Input] = ()
    selection_tasks: Sequence[Task] = ()
    archived_files: Sequence[KnownFile] = ()


def diff_inputs(
    state: OutputState, listing: Inputs, options: WriteOptions, archived_files: ArchivedFiles
) -> InputDiff:
    job = options.job
    match = match_files(state.plan, state.commits, select_files(listing.files), archived_files)
    partitions = kafka_offsets.select_ranges(listing.files)
    plan = _update_topic_urls(match.plan, partitions)
    new_ranges = list(kafka_offsets.find_unread_ranges(partitions, plan.latest_ranges))
    planned_ranges = kafka_offsets.select_ranges(plan.inputs)

    missing_files = match.missing_files
    edited_files = []
    if options.allows_missing_inputs:
        missing_files -= _find_unlisted_files(state, plan, missing_files)
    if not job.is_unbounded:  # A watch examines each file once it has settled.
        missing_urls = {file.url for file in missing_files}
        for file, predecessor in match.predecessors.items():
            is_refused_anyway = not options.allows_missing_inputs and file.url in missing_urls
            creation_id = local_files.get_creation_id(file.url)
            if is_refused_anyway or file_identity.is_edited_copy(
                predecessor, file, creation_id, job.readers[file.source]
            ):
                edited_files.append(file)

    splits = dict.fromkeys(listing.files, TRAIN) | get_splits(
        listing, plan, options.allows_missing_inputs
    )
    partition_splits = {partition.partition_key: splits[partition] for partition in partitions}
    for range_ in [*planned_ranges, *new_ranges]:
        if range_.partition_key in partition_splits:
            splits[range_] = partition_splits[range_.partition_key]

    selection_tasks = []
    if job.selects_records:
        units = [mark_expired(unit, missing_files) for unit in plan.units]
        selection_tasks = plan_selection_tasks(state.store, job, units, state.commits)
    return InputDiff(
        plan,
        [*match.new_files, *new_ranges],
        splits,
        missing_inputs=frozenset(missing_files),
        expired_ranges=frozenset(kafka_offsets.find_expired_ranges(planned_ranges, partitions)),
        unverified_inputs=frozenset(
            known.file
            for known in match.relocated_files
            if not known.fingerprint and not file_identity.has_precise_mtime(known.file)
        ),
        edited_files=edited_files,
        known_files=[known.file for known in match.relocated_files if known.fingerprint],
        selection_tasks=selection_tasks,
        archived_files=match.archived_files,
    )


def match_files(
    plan: JobPlan, commits: Commits, files: list[InputFile], archived_files: ArchivedFiles
) -> FileMatch:
    """Find the planned or archived file that each of `files` is, if any."""
    planned_files = []
    is_committed = []
    for unit in plan.units:
        known_files = list_known_files(unit, commits.get(unit.unit_id))
        planned_files += known_files
        is_committed += [unit.unit_id in commits] * len(known_files)
    matches = file_identity.match_files(planned_files, files)
    matched_files = set(matches.values())
    other_files = [file for file in files if file not in matched_files]
    candidates = archived_files.find_candidates(other_files)
    archive_matches = file_identity.match_files(candidates, other_files)
    matched_files.update(archive_matches.values())
    new_files = [file for file in other_files if file not in matched_files]

    absent_files = [known for i, known in enumerate(candidates) if i not in archive_matches]
    absent_files += [
        known for i, known in enumerate(planned_files) if i not in matches and is_committed[i]
    ]
    latest_by_path = {file_identity.get_edit_key(known.file): known for known in absent_files}
    relocated_archived_files = _list_relocated_files(candidates, archive_matches)
    current_files = (matches.get(index, known.file) for index, known in enumerate(planned_files))
    return FileMatch(
        copy.replace(plan, units=tuple(_replace_files(unit, current_files) for unit in plan.units)),
        new_files,
        missing_files={known.file for i, known in enumerate(planned_files) if i not in matches},
        relocated_files=_list_relocated_files(planned_files, matches) + relocated_archived_files,
        archived_files=relocated_archived_files,
        predecessors={
            file: latest_by_path[key]
            for file in (new_files if latest_by_path else ())
            if (key := file_identity.get_edit_key(file)) in latest_by_path
        },
    )


def get_splits(listing: Inputs, plan: JobPlan, is_partial_listing: bool) -> dict[Input, str]:
    """Return the split of each listed input that may not be in `train`.

    Once the files of a dataset have shown several splits, a partial listing does not undo that.
    """
    if is_partial_listing and set(plan.file_splits) - {TRAIN}:
        return listing.recognised | listing.splits
    return listing.splits


def mark_expired(unit: WorkUnit, missing_inputs: frozenset[Input] | set[InputFile]) -> WorkUnit:
    return copy.replace(unit, is_expired=not missing_inputs.isdisjoint(unit.inputs))


def plan_selection_tasks(
    store: StateStore, job: JobMetadata, units: Sequence[WorkUnit], commits: Commits
) -> list[Task]:
    """Return all tasks of `units`. Those of an expired unit only name its committed steps."""

    def list_tasks(unit: WorkUnit) -> list[Task]:
        if unit.is_expired and unit.unit_id in commits:
            return list(create_tasks(unit, [None] * len(commits[unit.unit_id].span_line_offsets)))
        return list(plan_tasks(unit, job.readers[unit.source]))

    return [task for tasks in store.map_concurrently(list_tasks, units) for task in tasks]


def _find_unlisted_files(
    state: OutputState, plan: JobPlan, files: set[InputFile]
) -> set[InputFile]:
    """Return the `files` that are still at their paths, except those on which a run has failed."""
    candidates = [
        file
        for unit in plan.units
        if unit.unit_id not in state.failed_unit_ids
        or state.statuses.get(unit.unit_id) is UnitStatus.COMMITTED
        for file in select_files(unit.inputs)
        if file in files
    ]
    are_unchanged = storage.map_concurrently(
        lambda file: file.is_unchanged, candidates, are_local(candidates)
    )
    return set(itertools.compress(candidates, are_unchanged))


def _list_relocated_files(
    known_files: list[KnownFile], matches: dict[int, InputFile]
) -> list[KnownFile]:
    return [
        copy.replace(known_files[index], file=file)
        for index, file in matches.items()
        if not file_identity.is_same_version(known_files[index].file, file)
    ]


def _replace_files(unit: WorkUnit, current_files: Iterator[InputFile]) -> WorkUnit:
    inputs = (next(current_files) if isinstance(i, InputFile) else i for i in unit.inputs)
    return copy.replace(unit, inputs=tuple(inputs))


def _update_topic_urls(plan: JobPlan, partitions: list[KafkaRange]) -> JobPlan:
    """Return the plan with the addresses at which its topics were listed."""
    topic_urls = {partition.partition_key: partition.topic_url for partition in partitions}

    def update(input_: InputFile | KafkaRange) -> InputFile | KafkaRange:
        if isinstance(input_, KafkaRange) and input_.partition_key in topic_urls:
            return copy.replace(input_, topic_url=topic_urls[input_.partition_key])
        return input_

    if not partitions:
        return plan
    units = (copy.replace(unit, inputs=tuple(map(update, unit.inputs))) for unit in plan.units)
    return copy.replace(plan, units=tuple(units))
