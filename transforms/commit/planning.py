"""Decides whether a run continues a generation, starts a new one, or is refused. It only reads."""

import dataclasses
import uuid

from transforms.commit import migrations
from transforms.commit.input_diff import diff_inputs
from transforms.commit.output_scan import OutputDirectory, OutputState, scan_directory, scan_output
from transforms.commit.resume import ResumePlan, inherit_job, plan_resume
from transforms.commit.write_mode import WriteMode, WriteOptions
from transforms.core.errors import ConflictError, UsageError
from transforms.dataset import ownership
from transforms.encoding import paths
from transforms.inputs.listing import Inputs
from transforms.passes import chains
from transforms.state.archived_files import ArchivedFiles
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import JobPlan
from transforms.storage import Location


def plan_write(
    root: Location, listing: Inputs, options: WriteOptions
) -> tuple[ResumePlan, ArchivedFiles | None]:
    """Plan a run that reads `listing`. Also return the archive's lookup table, to be saved."""
    directory = scan_directory(root)
    state = None
    try:
        if not directory.is_empty:
            state = scan_output(directory, _select_generation(directory, options.mode))
        if state and _should_resume(state, options):
            archived_files = ArchivedFiles(state.store)
            if resume_plan := _plan_continuation(state, listing, options, archived_files):
                return resume_plan, archived_files
    except ConflictError as error:
        _validate_replacement(error, state, options)
    may_have_rows = state is None or bool(state.statuses) or state.has_archive
    if not directory.is_empty and may_have_rows and not listing.files:
        raise UsageError(
            f"There is no input yet to show that this job works, so {root} is not replaced. "
            "Add a file first, or delete that folder's dataset."
        )
    plan = JobPlan()
    if not options.job.is_unbounded:
        plan = plan.add_inputs(listing.files, listing.splits, options.job.readers)
    return plan_new_generation(directory, options, plan, uuid.uuid4().hex), None


def plan_new_generation(
    directory: OutputDirectory, options: WriteOptions, plan: JobPlan, generation_id: str
) -> ResumePlan:
    """Plan a generation whose names differ from those of the published one, if there is one."""
    if directory.manifest is None:
        _validate_no_foreign_shards(directory.root, options.mode)
    generation = 0
    if directory.published_generation is not None:
        generation = directory.published_generation + 1
    job = dataclasses.replace(options.job, generation_id=generation_id)
    return ResumePlan(job, plan, generation, is_new_generation=True)


def _select_generation(directory: OutputDirectory, mode: WriteMode) -> int:
    """Return the published generation, or for `OVERWRITE` an unfinished one that replaces it."""
    if mode is WriteMode.OVERWRITE:
        return max([directory.current_generation, *directory.generations])
    return directory.current_generation


def _should_resume(state: OutputState, options: WriteOptions) -> bool:
    """Return False if the stored job has committed nothing, or is finished and to be replaced."""
    if options.mode is WriteMode.OVERWRITE and state.is_published:
        # A watch never finishes. Format version 1 did not record whether a job was one.
        may_be_watch = state.job.is_unbounded or state.job.format_version == 1
        return options.job.is_unbounded and may_be_watch and _has_work(state, options.job)
    return _has_work(state, options.job)


def _has_work(state: OutputState, job: JobMetadata) -> bool:
    """Return True unless nothing is lost by starting again. A plan records Kafka's positions."""
    if state.statuses or state.has_archive or state.published_unit_ids:
        return True
    if job.is_unbounded != state.job.is_unbounded or job.find_changes(state.job):
        return False
    return state.is_published or bool(state.plan.latest_ranges)


def _plan_continuation(
    state: OutputState, listing: Inputs, options: WriteOptions, archived_files: ArchivedFiles
) -> ResumePlan | None:
    options = dataclasses.replace(options, job=inherit_job(state, options.job))
    inputs = diff_inputs(state, listing, options, archived_files)
    resume_plan = plan_resume(state, inputs, options)
    if resume_plan and (outdated_names := migrations.find_outdated_work(state, resume_plan)):
        resume_plan = plan_resume(state.invalidate(outdated_names), inputs, options)
    return migrations.validate_committed_rows(state, resume_plan) if resume_plan else None


def _validate_replacement(
    conflict: ConflictError, state: OutputState | None, options: WriteOptions
) -> None:
    """Raise `UsageError` unless a generation that cannot be continued may be replaced."""
    # A watch is restarted with the same flags, unattended, and its input may be gone.
    if options.job.is_unbounded and not (state and _has_other_flags(state.job, options.job)):
        raise UsageError(f"{conflict} To start again, delete that folder's dataset.") from conflict
    if options.mode is WriteMode.OVERWRITE or (state and _has_written_no_rows(state)):
        return
    if options.mode is WriteMode.APPEND:
        raise UsageError(f"{conflict} To start again, use another --output.") from conflict
    raise UsageError(
        f"{conflict} Use another --output, or --overwrite to start again."
    ) from conflict


def _has_other_flags(stored_job: JobMetadata, job: JobMetadata) -> bool:
    """Ignore a tokenizer of the same name, whose ids can change with an upgrade or on the hub."""
    changes = job.find_changes(stored_job)
    if stored_job.spec and job.spec and stored_job.spec.name == job.spec.name:
        changes.pop("tokenizer", None)
    return bool(changes)


def _has_written_no_rows(state: OutputState) -> bool:
    """Return True for a mix that proved impossible, or a job whose filters left no record."""
    commits = [state.commits.get(n) for n in state.statuses if not chains.is_selection_step(n)]
    is_empty = all(commit and not (commit.data_files or commit.spill_files) for commit in commits)
    return is_empty and not (state.is_published or state.has_archive)


def _validate_no_foreign_shards(root: Location, mode: WriteMode) -> None:
    """Refuse to start a dataset beside files that a reader would take for part of it."""
    for path in ownership.list_foreign_files(root, [*paths.DEFAULT_SPLITS, *paths.RECORD_LISTS]):
        if mode is not WriteMode.OVERWRITE or path.endswith(paths.SHARD_EXTENSIONS):
            raise UsageError(
                f"{root} already holds {path}, which no record of tokenbeam's lists, so it will "
                "not be replaced. Move it, or use another --output."
            )
