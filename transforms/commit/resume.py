"""`plan_resume`: decides what is left of a stored job. This module does no I/O."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import cast

from transforms.commit.input_diff import InputDiff, mark_expired
from transforms.commit.output_scan import OutputState, UnitStatus
from transforms.commit.write_mode import WriteOptions
from transforms.core.errors import ConflictError, DamageError
from transforms.encoding.tasks import StoredInputs, WorkUnit, is_planned
from transforms.formats.input_protocol import Input
from transforms.passes import chains
from transforms.passes.base import Commits
from transforms.passes.dedup import select_hash_files
from transforms.passes.schedule import schedule_segments, schedule_selection
from transforms.rows.splits import TRAIN
from transforms.state.archive_models import KnownFile
from transforms.state.job_metadata import JobMetadata, format_changes
from transforms.state.job_plan import JobPlan
from transforms.state.store import COMMITS, PLAN


@dataclasses.dataclass(frozen=True)
class ResumePlan:
    """What a run will do to an output directory. `protocol.initialize_output` applies it.

    Attributes:
        generation: The generation that the run writes.
        is_new_generation: That generation starts empty, and replaces any other when it is complete.
        commits: The records that stay valid.
        invalidated_names: The units and steps whose records and files are to be discarded.
        lost_units: Published units with a damaged shard, whose input is gone.
        has_pending_steps: A pass has more to do, even if no unit is pending.
        has_deferred_inputs: New inputs are left out. They are planned once this plan is published.
        known_files: Listed files whose content the dataset has from another path or version.
        archived_files: Archived files whose new path or version is to be recorded.
    """

    job: JobMetadata
    plan: JobPlan
    generation: int = 0
    is_new_generation: bool = False
    commits: Commits = dataclasses.field(default_factory=dict)
    invalidated_names: frozenset[str] = frozenset()
    lost_units: tuple[WorkUnit, ...] = ()
    has_pending_steps: bool = False
    has_deferred_inputs: bool = False
    known_files: Sequence[Input] = ()
    archived_files: Sequence[KnownFile] = ()

    @property
    def pending_units(self) -> list[WorkUnit]:
        return self.plan.find_pending_units(self.commits)

    @property
    def is_complete(self) -> bool:
        return not (self.has_pending_steps or self.pending_units)


def plan_resume(state: OutputState, inputs: InputDiff, options: WriteOptions) -> ResumePlan | None:
    """Plan how to continue `state` with `inputs`. Known inputs keep their units and shard names.

    A watch gets no new units here, because its files must settle first.

    Returns:
        None if the new input changes published rows, so that all input must be read again.

    Raises:
        ConflictError: The settings or the input do not fit what is committed.
    """
    job = inherit_job(state, options.job)
    _validate_plan_covers_commits(state)
    _validate_inputs(state, inputs, options)
    state, lost_units = _invalidate_damaged_work(state, inputs, job)
    plan, unused_inputs = _revise_unfinished_units(state, inputs, job)
    new_inputs = [] if job.is_unbounded else unused_inputs
    is_revised = plan.get_revisions() != inputs.plan.get_revisions()

    if job.shuffle and new_inputs and plan.has_closed_segment:
        raise ConflictError(f"{state.store.root} is shuffled, so rows cannot be added to it.")
    has_pending_selection = False
    if job.selects_records:
        changes_selection = _can_displace_records(job, new_inputs, inputs)
        if changes_selection and plan.has_closed_segment:
            _validate_rebuild(state, new_inputs, options)
            return None
        if changes_selection or is_revised:
            plan = _revise_open_units(state, plan, inputs)
        else:
            state, has_pending_selection = _invalidate_lost_selection(state, inputs, job)

    revisions = plan.get_revisions()
    stored_revisions = state.plan.get_revisions()
    state = state.invalidate(
        name
        for name in filter(is_planned, state.statuses)
        if name not in revisions or revisions[name] != stored_revisions[name]
    )
    commits = {name: state.commits[name] for name in state.find_names(UnitStatus.COMMITTED)}
    if job.is_unbounded and job.compacted_unit_count is None:
        job = dataclasses.replace(job, compacted_unit_count=plan.next_unit_number)
    has_deferred_inputs = bool(new_inputs) and _must_finish_segment(job, plan, commits)
    if not has_deferred_inputs:
        plan = plan.add_inputs(new_inputs, inputs.splits, job.readers)
    schedules = schedule_segments(state.store, job, plan, commits)
    return ResumePlan(
        job,
        plan,
        state.store.generation,
        commits=commits,
        invalidated_names=frozenset(state.find_names(UnitStatus.CORRUPT, UnitStatus.INVALIDATED)),
        lost_units=lost_units,
        has_pending_steps=has_pending_selection or any(s.pending_steps for s in schedules),
        has_deferred_inputs=has_deferred_inputs,
        known_files=inputs.known_files,
        archived_files=inputs.archived_files,
    )


def inherit_job(state: OutputState, job: JobMetadata) -> JobMetadata:
    """Return `job` with the kept types and the defaults that its first run resolved.

    Raises:
        ConflictError: It would make other rows than the stored job.
    """
    stored_job = state.job
    if changes := job.find_changes(stored_job):
        sentences = [format_changes(state.store.root, changes)]
        if job.spec and stored_job.spec:
            is_other_tokenizer = job.spec.digest != stored_job.spec.digest
            if is_other_tokenizer and job.spec.departures != stored_job.spec.departures:
                sentences += ["Its ids would now differ.", *job.spec.departures]
            if job.spec.chat_template != stored_job.spec.chat_template:
                sentences.append("The chat template is another.")
        raise ConflictError(" ".join(sentences))
    job = job.inherit_defaults(stored_job)
    sources = tuple(source.keeping(stored_job.kept_types) for source in job.sources)
    kept_types = stored_job.kept_types
    return dataclasses.replace(
        job, sources=sources, kept_types=kept_types, generation_id=stored_job.generation_id
    )


def _validate_plan_covers_commits(state: OutputState) -> None:
    for name in filter(is_planned, state.commits):
        if int(name) >= state.plan.next_unit_number:
            raise DamageError(f"{state.store.locate(PLAN)} lacks the files of unit {name}.")


def _validate_inputs(state: OutputState, inputs: InputDiff, options: WriteOptions) -> None:
    """Refuse a committed input that is missing, edited or in another split."""
    root = state.store.root
    new_urls = {input_.url for input_ in inputs.new_inputs}
    for unit in inputs.plan.units:
        for input_ in unit.inputs:
            if input_ not in inputs.missing_inputs:
                split = inputs.splits.get(input_, unit.split)
                if split != unit.split and not options.job.is_unbounded:
                    raise ConflictError(
                        f"{input_.url} belongs to the split {split}, but {root} has it in "
                        f"{unit.split}. --input {unit.split}=PATH keeps it there."
                    )
            elif _is_final(state, unit) and not options.allows_missing_inputs:
                if input_.url in new_urls:
                    raise ConflictError(
                        f"{input_.url} has changed, but its rows are already in {root}."
                    )
                raise ConflictError(
                    f"{input_.url} is no longer among the inputs, but its rows are already in "
                    f"{root}. To keep them and add new input, give --append."
                )
    if inputs.edited_files:
        raise ConflictError(format_edit(inputs.edited_files[0]))


def format_edit(file: Input) -> str:
    return (
        f"{file.url} changed after it was tokenized. The dataset has its earlier content. "
        "To add all of it again, give it another name."
    )


def _is_final(state: OutputState, unit: WorkUnit) -> bool:
    """Return True if the unit has been committed, even if its record has been lost since."""
    return (
        unit.unit_id in state.commits
        or unit.unit_id in state.published_unit_ids
        or (state.job.is_compacted(unit.unit_id) and state.plan.is_closed(unit))
    )


def _invalidate_damaged_work(
    state: OutputState, inputs: InputDiff, job: JobMetadata
) -> tuple[OutputState, tuple[WorkUnit, ...]]:
    """Mark the work that restores missing files. Also return the units that cannot be repeated."""
    unavailable_inputs = inputs.missing_inputs | inputs.expired_ranges
    unavailable_units = [
        unit
        for unit in inputs.plan.units
        if _is_final(state, unit) and not unavailable_inputs.isdisjoint(unit.inputs)
    ]
    damaged_names = state.find_names(UnitStatus.CORRUPT)
    damaged_names |= _find_lost_records(state, job, damaged_names)
    lost_units = [unit for unit in unavailable_units if unit.unit_id in damaged_names]
    if any(job.is_compacted(unit.unit_id) for unit in lost_units):
        # Their shard cannot be compacted again, so no compacted shard is repaired.
        damaged_names = {name for name in damaged_names if not _is_compacted_work(job, name)}
        damaged_names |= _find_lost_records(state, job, damaged_names)
    else:
        damaged_names -= {unit.unit_id for unit in lost_units}

    for unit in unavailable_units:
        is_unpublished_loss = unit in lost_units and unit.unit_id not in state.published_unit_ids
        if (
            unit.unit_id in damaged_names
            or unit.unit_id not in state.commits
            or is_unpublished_loss
        ):
            input_ = next(input_ for input_ in unit.inputs if input_ in unavailable_inputs)
            raise _create_unrepairable_error(state, unit, input_)
    statuses = {**state.statuses}
    statuses |= dict.fromkeys(state.find_names(UnitStatus.CORRUPT), UnitStatus.COMMITTED)
    statuses |= dict.fromkeys(damaged_names, UnitStatus.CORRUPT)
    return dataclasses.replace(state, statuses=statuses), tuple(lost_units)


def _is_compacted_work(job: JobMetadata, name: str) -> bool:
    return chains.is_step(name) or job.is_compacted(name)


def _find_lost_records(state: OutputState, job: JobMetadata, damaged_names: set[str]) -> set[str]:
    commits = {name: record for name, record in state.commits.items() if name not in damaged_names}
    schedules = schedule_segments(state.store, job, state.plan, commits)
    return {
        name for schedule in schedules for name in schedule.find_lost_records(state.spill_sizes)
    }


def _create_unrepairable_error(state: OutputState, unit: WorkUnit, input_: Input) -> DamageError:
    cause = "is gone or has changed" if input_.is_repeatable else "has been deleted from its topic"
    return DamageError(
        f"{state.store.locate(COMMITS)}/{unit.unit_id} or a file that depends on it is damaged or "
        f"missing, and cannot be made again, as {input_.url} {cause}. Restore one of them."
    )


def _revise_unfinished_units(
    state: OutputState, inputs: InputDiff, job: JobMetadata
) -> tuple[JobPlan, list[Input]]:
    """Replace or drop the missing inputs of unfinished units. Also return the other new inputs."""
    new_inputs = {(input_.source, input_.url): input_ for input_ in inputs.new_inputs}
    suspect_inputs = inputs.missing_inputs | inputs.unverified_inputs
    units = []
    dropped_urls = []
    for unit in inputs.plan.units:
        if _is_final(state, unit) or suspect_inputs.isdisjoint(unit.inputs):
            units.append(mark_expired(unit, inputs.missing_inputs))
            continue
        current_inputs: list[Input] = []
        for input_ in unit.inputs:
            key = input_.source, input_.url
            if input_ not in inputs.missing_inputs:
                current_inputs.append(input_)
            elif key in new_inputs and not job.is_unbounded:
                current_inputs.append(new_inputs.pop(key))
            else:
                dropped_urls.append(input_.url)
        if current_inputs:
            stored_inputs = cast(StoredInputs, tuple(current_inputs))
            units.append(copy.replace(unit, inputs=stored_inputs, revision=unit.revision + 1))
    plan = inputs.plan
    plan = copy.replace(plan, units=tuple(units), dropped_urls=(*plan.dropped_urls, *dropped_urls))
    return plan, list(new_inputs.values())


def _can_displace_records(job: JobMetadata, new_inputs: list[Input], inputs: InputDiff) -> bool:
    """Return True if `new_inputs` can change which of the earlier records are used.

    They change the shares of a mix, and a duplicate outside `train` displaces one in it.
    """
    if not new_inputs:
        return False
    return (
        bool(job.pools)
        or any(inputs.splits.get(input_, TRAIN) != TRAIN for input_ in new_inputs)
        or any(source.settings.recipe.split_field for source in job.sources)
    )


def _validate_rebuild(state: OutputState, new_inputs: list[Input], options: WriteOptions) -> None:
    root = state.store.root
    if options.job.pools:
        raise ConflictError(f"{root} is a finished mix, so files cannot be added to it.")
    if options.allows_missing_inputs:
        raise ConflictError(
            f"With --dedup, a record outside train replaces its copy in train, and --append cannot "
            f"remove a published row. So {new_inputs[0].url} and the other new inputs must all "
            "belong to train, without --split_field."
        )


def _revise_open_units(state: OutputState, plan: JobPlan, inputs: InputDiff) -> JobPlan:
    """Restart the units of the open segment, because other records of theirs may be selected."""
    units = []
    for unit in plan.units:
        if plan.is_closed(unit):
            units.append(unit)
        elif unit.is_expired:
            input_ = next(input_ for input_ in unit.inputs if input_ in inputs.missing_inputs)
            raise _create_unrepairable_error(state, unit, input_)
        else:
            units.append(copy.replace(unit, revision=unit.revision + 1))
    return copy.replace(plan, units=tuple(units))


def _invalidate_lost_selection(
    state: OutputState, inputs: InputDiff, job: JobMetadata
) -> tuple[OutputState, bool]:
    """Mark the selection steps whose files are lost. Also return whether any step is pending."""
    schedule = schedule_selection(state.store, job, inputs.selection_tasks, state.commits)
    required_files = [] if schedule.pending_steps else schedule.files
    if inputs.new_inputs:
        required_files = select_hash_files(state.commits[name] for name in schedule.record_names)
    lost_names = schedule.find_lost_records(state.spill_sizes, required_files)
    steps = [step for step in schedule.committed_steps if step.name in lost_names]
    steps += schedule.pending_steps
    units = {unit.unit_id: unit for unit in inputs.plan.units}
    for task in (step.task for step in steps if step.task):
        for input_ in task.inputs:
            if input_ in inputs.missing_inputs:
                raise _create_unrepairable_error(state, units[task.part_id.unit_id], input_)
    return state.invalidate(lost_names), bool(steps)


def _must_finish_segment(job: JobMetadata, plan: JobPlan, commits: Commits) -> bool:
    """Return True if the open segment's passes may have consumed parts, so it takes no units.

    A shuffle or a mix has a single segment, whose passes start again.
    """
    unit_ids = [unit.unit_id for unit in plan.open_units if job.is_compacted(unit.unit_id)]
    if job.shuffle or job.pools or not unit_ids:
        return False
    return all(unit_id in commits for unit_id in unit_ids)
