"""Plans the passes that select records, and gives their result to the tasks that tokenize."""

import dataclasses
from collections.abc import Callable

from transforms.commit.discarding import discard_records
from transforms.commit.input_diff import plan_selection_tasks
from transforms.core.errors import LostError, UsageError
from transforms.encoding.tasks import Task
from transforms.passes import chains, dedup, sampling
from transforms.passes.base import Commits, Step
from transforms.passes.record_selector import (
    RecordSelector,
    SamplingRule,
    select_duplicate_files,
    store_file_list,
)
from transforms.passes.schedule import Schedule, schedule_selection
from transforms.state.job_metadata import JobMetadata
from transforms.state.records import SpillFile, sum_records
from transforms.state.store import FAILURES, SPILL, StateStore

_FAILURE_NAME = "selection"


def plan_selection_steps(store: StateStore) -> list[Step]:
    """Return the pending steps of the next selection pass."""
    job = store.read_job()
    schedule = _advance_schedule(store, job)
    if schedule is None:
        return []
    steps = schedule.pending_steps
    if steps and steps[0].pass_name == sampling.CountTokens.name:
        files = store_file_list(store, select_duplicate_files(schedule.files))
        selector = RecordSelector.from_job(store, job, files)
        return [
            step._replace(task=step.task._replace(select_records=selector), dependencies=())
            for step in steps
            if step.task
        ]
    return steps


def complete_selection(store: StateStore, job: JobMetadata) -> Commits | None:
    """Return the records of the finished selection, or None after recording why it failed."""
    if not job.selects_records:
        return {}
    schedule = _advance_schedule(store, job)
    if schedule is None:
        return None
    if schedule.pending_steps:
        store.write_failure(
            _FAILURE_NAME, LostError(f"Files in {store.locate(SPILL)} went missing.")
        )
        return None
    commits = {name: schedule.commits[name] for name in schedule.record_names}
    discard_records(
        store, filter(chains.is_selection_step, schedule.commits.keys() - commits.keys())
    )
    if problem := sampling.find_empty_share(job, commits):
        store.write_failure(_FAILURE_NAME, UsageError(problem))
        return None
    sampling.load_shared_tokenizer.cache_clear()
    return commits


def create_selector_adder(
    store: StateStore, job: JobMetadata, commits: Commits
) -> Callable[[Task], Task]:
    """Return a function that gives a task the selector of its source, from a finished selection.

    A writable `store` receives the list of duplicate files, so that no task has to carry it.
    """
    if not (job.selects_records or job.evaluation_digest):
        return lambda task: task
    rules = {
        source: SamplingRule(threshold["epochs"], (0, threshold["last_key"]))
        for source, threshold in sampling.get_thresholds(job, commits).items()
    }
    max_copy_count = 1
    if job.repeats_records:
        max_copy_count = max((rule.epochs + 1 for rule in rules.values()), default=1)
    files = select_duplicate_files(sum_records(commits.values()).spill_files)
    selector = RecordSelector.from_job(
        store, job, store_file_list(store, files) if store.lease else files
    )
    selectors = [
        dataclasses.replace(
            selector, sampling_rule=rules.get(source), max_copy_count=max_copy_count
        )
        for source in range(len(job.sources))
    ]
    return lambda task: task._replace(select_records=selectors[task.source])


def list_retained_files(job: JobMetadata, commits: Commits) -> list[SpillFile]:
    """Return the selection's files that `verify`, a repair or added input will need."""
    files = select_duplicate_files(sum_records(commits.values()).spill_files)
    if not (job.shuffle or job.pools):
        files += dedup.select_hash_files(commits.values())
    return files


def _advance_schedule(store: StateStore, job: JobMetadata) -> Schedule | None:
    """Return the schedule and delete its consumed files. Return None if the job has failed."""
    if store.list_names(FAILURES):
        return None
    commits = store.read_commits()
    tasks = plan_selection_tasks(store, job, store.read_plan().units, commits)
    try:
        schedule = schedule_selection(store, job, tasks, commits)
    except UsageError as error:
        store.write_failure(_FAILURE_NAME, error)
        return None
    consumed_paths = {file.path for file in schedule.consumed_files}
    consumed_paths.difference_update(file.path for file in list_retained_files(job, commits))
    if consumed_paths:
        store.delete_files(consumed_paths.intersection(store.list_sizes(SPILL)))
    return schedule
