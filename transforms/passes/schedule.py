"""Computes from the commit records how far the passes have come. This module does no I/O."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from transforms.encoding.tasks import Task
from transforms.passes import chains
from transforms.passes.base import Commits, Pass, Step
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import JobPlan
from transforms.state.records import SpillFile
from transforms.state.store import StateStore


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The progress of one chain of passes.

    Attributes:
        commits: The records of all units and steps.
        unit_ids: The units whose files enter the chain.
        committed_steps: The steps of the complete passes, in order.
        pending_steps: The steps that the next pass lacks. Later passes cannot be planned yet.
        files: The spill files that no complete pass has consumed.
    """

    commits: Commits
    unit_ids: list[str]
    committed_steps: list[Step]
    pending_steps: list[Step]
    files: list[SpillFile]

    @property
    def record_names(self) -> list[str]:
        return [*self.unit_ids, *(step.name for step in self.committed_steps)]

    @property
    def consumed_files(self) -> list[SpillFile]:
        return list({file.path: file for s in self.committed_steps for file in s.sources}.values())

    def find_lost_records(
        self, spill_sizes: Mapping[str, int], required_files: Iterable[SpillFile] = ()
    ) -> set[str]:
        """Return the units and steps to repeat, to restore the missing files that are needed.

        Args:
            spill_sizes: The size of each existing spill file, by path.
            required_files: Files that are needed besides those of the pending steps.
        """

        def find_missing(files: Iterable[SpillFile]) -> set[str]:
            return {file.path for file in files if spill_sizes.get(file.path) != file.size}

        missing_paths = find_missing(required_files)
        for step in self.pending_steps:
            missing_paths |= find_missing([*step.sources, *step.dependencies])
        steps = {step.name: step for step in self.committed_steps}
        lost_names = set()
        for name in reversed(self.record_names) if missing_paths else ():
            if any(file.path in missing_paths for file in self.commits[name].spill_files):
                lost_names.add(name)
                if name in steps:
                    missing_paths |= find_missing([*steps[name].sources, *steps[name].dependencies])
        return lost_names


def schedule_segments(
    store: StateStore, job: JobMetadata, plan: JobPlan, commits: Commits
) -> list[Schedule]:
    """Return the schedule of the row passes for each segment whose units are all committed."""
    unit_ids = {unit.unit_id for unit in plan.units}
    unit_ids.update(name for name in commits if not chains.is_step(name))
    pass_types = chains.list_row_passes(job)
    return [
        _schedule_chain(chains.create_chain(pass_types, store, job, segment), members, commits)
        for segment, members in plan.group_by_segment(sorted(filter(job.is_compacted, unit_ids)))
        if members and all(unit_id in commits for unit_id in members)
    ]


def schedule_selection(
    store: StateStore, job: JobMetadata, tasks: Sequence[Task], commits: Commits
) -> Schedule:
    """Return the schedule of the selection passes. Raise `UsageError` for an impossible mix."""
    chain = chains.create_chain(chains.list_selection_passes(job), store, job, tasks=tasks)
    return _schedule_chain(chain, [], commits)


def _schedule_chain(chain: list[Pass], unit_ids: list[str], commits: Commits) -> Schedule:
    files = [file for unit_id in unit_ids for file in commits[unit_id].spill_files]
    committed_steps: list[Step] = []
    for pass_ in chain:
        steps = list(pass_.plan_steps(files))
        if pending_steps := [step for step in steps if step.name not in commits]:
            return Schedule(commits, unit_ids, committed_steps, pending_steps, files)
        consumed_paths = {file.path for step in steps for file in step.sources}
        files = [file for file in files if file.path not in consumed_paths]
        files += [file for step in steps for file in commits[step.name].spill_files]
        committed_steps += steps
    return Schedule(commits, unit_ids, committed_steps, [], files)
