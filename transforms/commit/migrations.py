"""Keeps rows that an earlier release wrote apart from rows that this release makes differently.

`state.legacy_formats` converts the stored files. This module decides which of the work that they
record must be repeated, and refuses published rows that would now differ.
"""

import contextlib
import copy
import dataclasses
import json
from collections.abc import Iterator

import pyarrow as pa

from transforms.commit import selection
from transforms.commit.output_scan import OutputState, UnitStatus
from transforms.commit.resume import ResumePlan
from transforms.core.errors import ConflictError, InputError, UsageError
from transforms.dataset import recount, row_rules
from transforms.dataset.reencoding import RowComparer
from transforms.encoding import paths
from transforms.encoding.elements import Shard, make_shards, read_blocks
from transforms.encoding.fingerprints import Fingerprinter, merge_fingerprints
from transforms.encoding.tasks import WorkUnit, create_tasks, plan_tasks
from transforms.formats import sampling
from transforms.formats import shards as shard_files
from transforms.formats.reader import Reader
from transforms.recipes.chat import Chat
from transforms.recipes.recipe import Recipe
from transforms.recipes.seq2seq import Seq2Seq
from transforms.rows.sharding import MOST_TOKENS
from transforms.state.job_metadata import ROW_RULES_VERSION, JobMetadata
from transforms.state.legacy_formats import VERSION_1_SHUFFLE_STEP, VERSION_1_SPILL_KIND
from transforms.state.records import CommitRecord, sum_records
from transforms.state.store import StateStore
from transforms.storage import Location
from transforms.tokenizer import chat_templates


def find_outdated_work(state: OutputState, resume_plan: ResumePlan) -> set[str]:
    """Return the units and steps of an earlier release that cannot be continued."""
    job = resume_plan.job
    in_progress_ids = state.find_names(UnitStatus.IN_PROGRESS)
    if _has_unfinished_version_1_shuffle(state, resume_plan):
        return set(state.statuses)
    if _adds_to_outdated_rows(state, resume_plan):
        is_all_compacted = all(job.is_compacted(unit.unit_id) for unit in resume_plan.plan.units)
        if is_all_compacted and not (state.is_published or job.is_unbounded):
            return set(state.statuses)
        return in_progress_ids
    if state.job.format_version == 1 and _divides_blocks_differently(job.row_settings.recipe):
        return in_progress_ids
    if _may_read_differently(state.job, job):
        # Only in a range of bytes is a block certain to have the same records as before.
        return {
            unit.unit_id
            for unit in resume_plan.plan.units
            if unit.unit_id in in_progress_ids
            if len(unit.inputs) > 1 or not job.readers[unit.source].is_plain_lines(unit.inputs[0])
        }
    return set()


def validate_committed_rows(state: OutputState, resume_plan: ResumePlan) -> ResumePlan:
    """Return `resume_plan` with the rules version that its dataset will have.

    Raises:
        ConflictError: This release would make other rows from committed input.
    """
    job = resume_plan.job
    if _may_read_differently(state.job, job):
        _validate_record_counts(resume_plan)
    if state.job.format_version == 1:
        _validate_version_1_chat(state, resume_plan)
    if _adds_to_outdated_rows(state, resume_plan):
        if problem := _find_outdated_rows(state, resume_plan):
            rules = row_rules.format_changed_rules(_find_changed_rules(state))
            raise ConflictError(f"{rules} {problem}, so {state.store.root} takes no further rows.")
    elif _find_changed_rules(state):
        job = dataclasses.replace(job, row_rules_version=state.job.row_rules_version)
    return dataclasses.replace(resume_plan, job=job)


def add_fingerprints(store: StateStore, resume_plan: ResumePlan) -> None:
    """Add the ends of their files to records of format 1, so that those files can be copied."""

    def add(unit: WorkUnit) -> None:
        commit = store.find_commit(unit.unit_id, unit.revision)
        reader = resume_plan.job.readers[unit.source]
        with contextlib.suppress(InputError, UsageError):
            batches = [sampling.start_of(input_, reader) for input_ in unit.inputs]
            if commit and unit.is_unchanged:
                fingerprinter = Fingerprinter(next(create_tasks(unit, [None])), reader.fields)
                parts = [fingerprinter.fingerprint_block([b], b.table)[0] for b in batches]
                store.write_commit(copy.replace(commit, fingerprints=merge_fingerprints(parts, 1)))

    units = [
        unit
        for unit in _list_committed_units(resume_plan)
        if unit.is_repeatable and not unit.is_expired
        if not resume_plan.commits[unit.unit_id].fingerprints
    ]
    list(store.map_concurrently(add, units))


def explain_incomparable_rows(job: JobMetadata) -> str | None:
    """Return why the rows of a job of format 1 cannot be made again, if they cannot."""
    recipe = job.row_settings.recipe
    if job.format_version > 1 or not isinstance(recipe, Chat):
        return None
    if recipe.validation_fraction and not recipe.split_field:
        return "its conversations were split by their spelling, and are now split by their content"
    if job.spec and chat_templates.read_the_date(job.spec):
        return "its chat template printed the date of each run, which is not on record"
    return None


def has_rejected_kept_values(root: Location, commit: CommitRecord, recipe: Recipe) -> bool:
    """Return True if format 1 rejected records for a kept value that is now accepted.

    That format stored no error codes, so this has to search the reasons.
    """
    kept_names = [name for name in recipe.kept if name not in recipe.text_fields]
    phrases = [f"{words} {name!r}" for name in kept_names for words in ("has no field", " in")]
    for file in commit.data_files if phrases else ():
        if file.path.startswith(f"{paths.REJECTED}/"):
            for line in (root / file.path).read().splitlines():
                reason = json.loads(line)["reason"]
                if "--keep_types" not in reason and any(phrase in reason for phrase in phrases):
                    return True
    return False


def _list_committed_units(resume_plan: ResumePlan) -> list[WorkUnit]:
    return [unit for unit in resume_plan.plan.units if unit.unit_id in resume_plan.commits]


def _has_unfinished_version_1_shuffle(state: OutputState, resume_plan: ResumePlan) -> bool:
    """Return True unless a shuffle of format 1, which cannot be continued, has all its rows."""
    if not state.job.shuffle:
        return False
    total = sum_records(resume_plan.commits.values())
    spill_files = [file for file in total.spill_files if file.kind == VERSION_1_SPILL_KIND]
    is_version_1 = (
        state.job.format_version == 1
        or spill_files
        or any(map(VERSION_1_SHUFFLE_STEP.fullmatch, state.statuses))
    )
    if not is_version_1:
        return False
    return (
        bool(resume_plan.pending_units or resume_plan.invalidated_names)
        or total.counts["rows"] != sum(file.row_count for file in spill_files)
        or total.counts["tokens"] != total.counts["spilled_tokens"]
    )


def _divides_blocks_differently(recipe: Recipe) -> bool:
    return (
        recipe.drop_last_row
        or (recipe.max_shard_tokens or 0) > MOST_TOKENS
        or isinstance(recipe, Chat | Seq2Seq)
    )


def _may_read_differently(stored_job: JobMetadata, job: JobMetadata) -> bool:
    """Return True if the quoting, or the reading of xz, may differ from the earlier run's."""
    stored_quoting = [reader.quoting for reader in stored_job.readers]
    return stored_job.format_version == 1 or stored_quoting != [r.quoting for r in job.readers]


def _validate_record_counts(resume_plan: ResumePlan) -> None:
    for unit in _list_committed_units(resume_plan):
        source = resume_plan.job.sources[unit.source]
        if _has_ambiguous_format(unit, source.reader) and unit.is_unchanged:
            try:
                commit = resume_plan.commits[unit.unit_id]
                problem = recount.find_count_difference(unit, commit, source)
            except (InputError, UsageError) as error:
                problem = str(error)
            if problem:
                raise ConflictError(
                    f"An earlier run may have read the input differently. {problem}"
                )


def _has_ambiguous_format(unit: WorkUnit, reader: Reader) -> bool:
    return any(
        input_.compression == "xz" or reader.format_of(input_) in ("csv", "tsv")
        for input_ in unit.inputs
    )


def _validate_version_1_chat(state: OutputState, resume_plan: ResumePlan) -> None:
    if reason := explain_incomparable_rows(state.job):
        raise ConflictError(f"An earlier tokenbeam wrote this dataset: {reason}.")
    if not isinstance(resume_plan.job.row_settings.recipe, Chat):
        return
    for unit in _list_committed_units(resume_plan):
        commit = resume_plan.commits[unit.unit_id]
        if unit.is_unchanged and not _has_same_parts(
            state.store.root, resume_plan.job, unit, commit
        ):
            raise ConflictError(
                f"An earlier tokenbeam made other rows of the conversations in "
                f"{unit.inputs[0].url}. It left out the tools and system fields, and was wrong on "
                "some chat templates."
            )


def _has_same_parts(root: Location, job: JobMetadata, unit: WorkUnit, commit: CommitRecord) -> bool:
    """Encode a unit of format 1 again, and compare the result with its parts."""
    parts = [part for part in _encode_parts(job, unit) if part.table]
    if job.shuffle:  # The unshuffled rows are deleted, so only their counts can be compared.
        row_counts = {file.stem.rpartition("/")[2]: file.row_count for file in commit.spill_files}
        return row_counts == {part.part_id.name: len(part.table) for part in parts}
    files = {file.path.rpartition(".")[0]: file for file in commit.data_files if file.row_count}
    if files.keys() != {f"{part.split}/{part.part_id.name}" for part in parts}:
        return False
    column_names = job.row_settings.layout.names
    for part in parts:
        file = files[f"{part.split}/{part.part_id.name}"]
        tables = shard_files.read(root / file.path, 0, file.row_count or 0)
        expected = part.table.select(column_names)
        if not pa.concat_tables(tables).select(column_names).cast(expected.schema).equals(expected):
            return False
    return True


def _encode_parts(job: JobMetadata, unit: WorkUnit) -> Iterator[Shard]:
    maker = job.create_row_makers()[0]
    for task in plan_tasks(unit, job.readers[0]):
        for block in read_blocks(task, job.readers[0]):
            yield from make_shards(block, maker)


def _find_changed_rules(state: OutputState) -> list[str]:
    if state.job.row_rules_version >= ROW_RULES_VERSION:
        return []
    total = sum_records([state.store.read_archive_index().total, *state.commits.values()])
    return row_rules.find_changed_rules(state.job, state.plan.units, total.counts)


def _adds_to_outdated_rows(state: OutputState, resume_plan: ResumePlan) -> bool:
    is_finished = (
        state.is_published and resume_plan.is_complete and not resume_plan.invalidated_names
    )
    return bool(_find_changed_rules(state)) and (resume_plan.job.is_unbounded or not is_finished)


def _find_outdated_rows(state: OutputState, resume_plan: ResumePlan) -> str | None:
    """Describe why the committed rows may differ from those of this release, if they may."""
    job = resume_plan.job
    units = _list_committed_units(resume_plan)
    if not (units or state.has_archive):
        return None
    has_damage = resume_plan.lost_units or any(
        job.is_compacted(name) and name in state.commits for name in resume_plan.invalidated_names
    )
    if job.selects_records or job.shuffle or has_damage:
        return "They cannot be compared with new ones"
    if state.has_archive or not all(unit.is_unchanged for unit in units):
        return "Some of their input is gone, and they cannot be compared with new ones"
    makers = job.create_row_makers()
    comparer = RowComparer(state.store, job, resume_plan.plan, resume_plan.commits)
    add_selector = selection.create_selector_adder(state.store, job, resume_plan.commits)
    for unit in units:
        reader = job.readers[unit.source]
        used_count = 0
        has_differences = False
        for task in map(add_selector, plan_tasks(unit, reader)):
            for block in read_blocks(task, reader):
                parts = list(make_shards(block, makers[unit.source]))
                used_count += parts[0].counts["records_used"]
                comparer.add_block(parts)
                has_differences = has_differences or bool(comparer.pop_differences())
        if (
            has_differences
            or used_count != resume_plan.commits[unit.unit_id].counts["records_used"]
        ):
            return f"{unit.inputs[0].url} now gives other rows"
    return None
