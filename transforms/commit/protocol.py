"""The phases of a run, and the order in which each writes. All need the lease.

1. *Initialize* (`initialize_output`, once): delete abandoned generations, discard invalidated
   records, then write the tokenizer, `job.json` and the plan.
2. *Write* (`list_pending_tasks`, `unit_commit.commit_part`): a part's files, then its record.
3. *Commit* (`unit_commit.commit_unit`, `validate_units_committed`, `plan_row_steps`): a unit's or
   a step's files, then its record, and then the deletion of what it consumed.
4. *Finalize* (`finalize_job`): close the segment, move staged files, write the card, replace the
   manifest, and then delete what that manifest no longer lists.

Every phase is idempotent, and may be interrupted at any write. The published dataset changes only
when the manifest is replaced.
"""

import contextlib
import itertools
from collections.abc import Collection, Iterator

from transforms.commit import archiving, claims, migrations, publication, selection, unit_commit
from transforms.commit.discarding import discard_records
from transforms.commit.lease import Lease
from transforms.commit.output_scan import scan_directory
from transforms.commit.resume import ResumePlan
from transforms.commit.split_directories import open_split
from transforms.core.errors import DamageError, LostError, RunnerError, UsageError
from transforms.dataset import manifest, ownership, source_totals
from transforms.encoding.tasks import Task, WorkUnit, plan_tasks
from transforms.filters.evaluation import Evaluation
from transforms.passes import chains
from transforms.passes.base import Commits, Step
from transforms.passes.compaction import count_shards
from transforms.passes.repack import Repack
from transforms.passes.schedule import Schedule, schedule_segments
from transforms.state import store as state_files
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import JobPlan
from transforms.state.records import find_complete_blocks, find_complete_spans, sum_records
from transforms.state.store import FAILURES, PART_RECORDS, SPILL, STAGED, StateStore

_SORTED_TASK_COUNT = 10_000


def create_store(lease: Lease, resume_plan: ResumePlan) -> StateStore:
    """Return the store that a run writes through. This does no I/O."""
    job = resume_plan.job
    is_durable = job.is_unbounded or job.is_appending  # Their input may be deleted once it is read.
    return StateStore(lease.root, resume_plan.generation, job.generation_id, lease, is_durable)


def initialize_output(
    store: StateStore, resume_plan: ResumePlan, evaluation: Evaluation | None = None
) -> None:
    """Apply `resume_plan`. The published files stay as they are."""
    job = resume_plan.job
    _delete_abandoned_generations(store)
    if not resume_plan.is_new_generation:
        claims.add_claims(store, dict.fromkeys(_list_unrecorded_files(store), ""))
        discard_records(store, resume_plan.invalidated_names)
        store.delete_directory(FAILURES)
    if job.spec:
        store.write_file(store.get_path(state_files.TOKENIZER), job.spec.definition.compressed())
    if evaluation:
        store.write_file(store.get_path(state_files.EVALUATION), evaluation.encode())
    store.write_job(job)
    if job.sources:
        write_plan(store, resume_plan.plan)
        commit_written_units(store, resume_plan.commits)
        migrations.add_fingerprints(store, resume_plan)
        archiving.archive_records(store, {}, resume_plan.archived_files)


def acquire_prepared_output(store: StateStore) -> None:
    """Acquire the lease for a template or a jar, whose output was initialized when it was built."""
    lease = store.lease
    assert isinstance(lease, Lease)
    lease.acquire(lease.wait_until_free())
    if not _has_own_job(store):
        lease.release()
        raise UsageError(
            f"Another job has written to {store.root} since this one was staged. Stage it again."
        )
    store.delete_directory(FAILURES)


def write_plan(store: StateStore, plan: JobPlan) -> None:
    for split in {unit.split for unit in plan.units}:
        open_split(store, split)
    store.write_plan(plan)


def list_pending_tasks(store: StateStore) -> Iterator[Task]:
    """Yield what is left of the plan. Larger tasks come first, which balances the workers."""
    job = store.read_job()
    selection_commits = selection.complete_selection(store, job)
    if selection_commits is None:
        return
    add_selector = selection.create_selector_adder(store, job, selection_commits)
    skipped_unit_ids = {*store.read_commits(), *store.list_names(FAILURES)}
    open_unit_ids = set(store.list_open_units())

    def list_tasks(unit: WorkUnit) -> list[Task]:
        part_records = []
        if unit.unit_id in open_unit_ids and unit.is_repeatable:
            part_records = store.read_part_records(unit.unit_id, unit.revision)
        blocks = find_complete_blocks(part_records)
        complete_spans = find_complete_spans(part_records)
        return [
            add_selector(task._replace(committed_blocks=frozenset(blocks[task.part_id.span_index])))
            for task in plan_tasks(unit, job.readers[unit.source])
            if task.part_id.span_index not in complete_spans
        ]

    units = (unit for unit in store.read_plan().units if unit.unit_id not in skipped_unit_ids)
    tasks = itertools.chain.from_iterable(store.map_concurrently(list_tasks, units))
    for batch in itertools.batched(tasks, _SORTED_TASK_COUNT, strict=False):
        yield from sorted(batch, key=lambda task: -task.size)


def commit_written_units(store: StateStore, unit_ids: Collection[str]) -> None:
    """Commit those of `unit_ids` whose parts are all written, and discard the failed units."""
    failures = store.read_failures()
    revisions = store.read_plan().get_revisions()

    def commit(unit_id: str) -> None:
        unit_commit.commit_unit(store, unit_id, revisions.get(unit_id, 0))

    open_unit_ids = [u for u in store.list_open_units() if u in unit_ids and u not in failures]
    list(store.map_concurrently(commit, open_unit_ids))
    if failures:
        discard_records(store, failures.keys() - store.read_commits().keys())


def validate_units_committed(store: StateStore, written_unit_ids: Collection[str]) -> None:
    """Make the generation consist of the planned units and `written_unit_ids`, or raise."""
    units = {unit.unit_id: unit for unit in store.read_plan().units}
    expected_ids = {*written_unit_ids, *units}
    commit_written_units(store, expected_ids)
    committed_ids = {name for name in store.read_commits() if not chains.is_step(name)}
    discard_records(store, committed_ids - expected_ids)  # Those of bundles that were retried.
    if failures := store.read_failures():
        raise RunnerError(f"Work unit {min(failures)} failed: {failures[min(failures)]}")
    if missing_ids := expected_ids - committed_ids:
        unit_id = min(missing_ids)
        url = f" ({units[unit_id].inputs[0].url})" if unit_id in units else ""
        raise RunnerError(
            f"Work unit {unit_id}{url} lacks the record of a part, "
            "so manifest.json was not written."
        )


def plan_row_steps(store: StateStore) -> list[Step]:
    """Return the pending steps of each segment's next row pass, and delete consumed files."""
    schedules = schedule_segments(store, store.read_job(), store.read_plan(), store.read_commits())
    consumed_paths = {
        file.path
        for schedule in schedules
        for file in schedule.consumed_files
        if file.kind != Repack.spill_kind
    }
    if consumed_paths:
        store.delete_files(consumed_paths.intersection(store.list_sizes(SPILL)))
    steps = [step for schedule in schedules for step in schedule.pending_steps]
    return claims.allocate_shard_paths(store, steps)


def finalize_job(store: StateStore) -> Commits:
    """Publish a job whose units and steps are all committed, and return their records."""
    job = store.read_job()
    plan = store.read_plan()
    commits: Commits = store.read_commits()
    schedules = schedule_segments(store, job, plan, commits)
    if any(schedule.pending_steps for schedule in schedules):
        error = LostError(f"Files in {store.locate(SPILL)} went missing while the job ran.")
        store.write_failure("finalize", error)
        raise error
    if job.sources and not job.is_unbounded and not plan.latest_ranges:
        _validate_has_rows(store, commits)
    commits = _publish(store, job, plan, commits, schedules)
    # `verify` compares the partial rows of blocks with the input.
    spill_files = sum_records(commits.values()).spill_files
    retained_files = [file for file in spill_files if file.kind == Repack.spill_kind]
    retained_files += selection.list_retained_files(job, commits)
    if retained_files:
        store.delete_files(store.list_sizes(SPILL).keys() - {file.path for file in retained_files})
    else:
        store.delete_directory(SPILL)
    store.delete_directory(PART_RECORDS)
    store.delete_directory(STAGED)
    return commits


def publish_progress(store: StateStore) -> Commits:
    """Publish the committed work of a job that never ends, and return its records.

    Nothing is published while a pass is pending, or if readers would lose rows by it.
    """
    job = store.read_job()
    plan = store.read_plan()
    commits = store.read_commits()
    pending_units = plan.find_pending_units(commits)
    schedules = schedule_segments(store, job, plan, commits)
    awaits_passes = any(schedule.pending_steps for schedule in schedules) or any(
        job.is_compacted(unit.unit_id) for unit in pending_units
    )
    if previous := store.find_manifest():
        if manifest.get_generation(previous) != store.generation:
            is_incomplete = bool(pending_units) or not commits
        else:
            is_incomplete = bool(manifest.select_published_units(previous, job, pending_units))
        if is_incomplete:
            return {}
    return {} if awaits_passes else _publish(store, job, plan, commits, schedules)


def _publish(
    store: StateStore, job: JobMetadata, plan: JobPlan, commits: Commits, schedules: list[Schedule]
) -> Commits:
    """Publish `commits` without the steps that were planned for other input, and return them."""
    current_names = {name for schedule in schedules for name in schedule.record_names}
    outdated_names = {
        name
        for name in commits.keys() - current_names
        if chains.is_step(name) and not chains.is_selection_step(name)
    }
    discard_records(store, outdated_names)
    commits = {name: record for name, record in commits.items() if name not in outdated_names}
    if any(job.is_compacted(unit.unit_id) for unit in plan.open_units):
        store.write_plan(plan.close_segment(count_shards(schedules[-1].committed_steps)))
    if job.is_appending and not (job.sources or job.is_unbounded):
        # Otherwise the next pipeline could not tell this work from that of a failed one.
        archiving.archive_records(store, commits)
        publication.publish_manifest(store, {})
    else:
        publication.publish_manifest(store, commits)
    return commits


def _validate_has_rows(store: StateStore, commits: Commits) -> None:
    """Refuse to publish files that gave no row. Rejections are reported by their own error."""
    counts = sum_records([store.read_archive_index().total, *commits.values()]).counts
    if counts["rows"] or counts["records_rejected"]:
        return
    outcomes = {"blank": counts["records_blank"], **source_totals.by_filter(counts)}
    outcomes["in a dropped last row"] = counts["records_used"]
    details = ", ".join(f"{count:,.0f} {name}" for name, count in outcomes.items() if count)
    error = UsageError(
        f"The input gives no rows: it has {counts['records_read']:,} records"
        + (f" ({details})" if details else "")
        + ". Check --input and the filters."
    )
    store.write_failure("input", error)
    raise error


def _delete_abandoned_generations(store: StateStore) -> None:
    """Delete all but the published generation and this one. A new one may reuse a number."""
    directory = scan_directory(store.root)
    kept_generations = {directory.published_generation}
    if store.generation not in directory.generations or _has_own_job(store):
        kept_generations.add(store.generation)
    if set(state_files.list_generations(store.root)) - kept_generations:
        published_paths = set()
        if directory.manifest:
            published_paths = ownership.list_manifest_files(store.root, directory.manifest)
        claims.delete_other_generations(store, kept_generations, published_paths)


def _has_own_job(store: StateStore) -> bool:
    with contextlib.suppress(DamageError):
        job = store.find_job()
        return job is not None and job.generation_id == store.generation_id
    return False


def _list_unrecorded_files(store: StateStore) -> set[str]:
    if file_paths := set(ownership.list_unrecorded_files(store)):
        return (
            file_paths - ownership.list_unstaged_paths(store, store.read_commits().values()).keys()
        )
    return set()
