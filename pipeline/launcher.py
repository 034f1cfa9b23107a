"""Plans a job against its output directory, and submits what is left of it as one graph."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence

import apache_beam as beam

from pipeline import trial
from pipeline.console import plural
from pipeline.execution import unless_stopped
from pipeline.job import Job
from pipeline.observer import Observer
from pipeline.progress import Tracker
from pipeline.runners import Runner
from transforms import Block
from transforms.commit import archiving, planning, protocol, selection
from transforms.commit.discarding import discard_records
from transforms.commit.lease import Lease
from transforms.commit.resume import ResumePlan
from transforms.commit.split_directories import validate_split_directory
from transforms.commit.write_mode import WriteMode, WriteOptions
from transforms.core.errors import (
    BrokerError,
    InputError,
    LostError,
    MismatchError,
    RunnerError,
    SupersededError,
    UsageError,
)
from transforms.dataset import saved_tokenizer
from transforms.encoding.tasks import WorkUnit
from transforms.inputs.listing import select_files
from transforms.passes import chains
from transforms.read_text import ReadTasks
from transforms.run_passes import RunPasses
from transforms.state.archived_files import ArchivedFiles
from transforms.state.job_metadata import JobMetadata
from transforms.state.store import TOKENIZER, StateStore
from transforms.tokenize import Encode
from transforms.write_parts import WriteParts

_FATAL_WATCH_ERRORS = (MismatchError, BrokerError)
_FATAL_BATCH_ERRORS = (*_FATAL_WATCH_ERRORS, UsageError)
_ERRORS_BY_SEVERITY = (*_FATAL_BATCH_ERRORS, LostError)
_MAX_REPAIR_COUNT = 8  # Each pass may find that it lacks a file.


class Launcher:
    """Runs one job. Creating it refuses wrong runner flags and options, and writes nothing."""

    def __init__(self, job: Job, observer: Observer) -> None:
        trial.refuse_if_no_train(job)
        self.lease = Lease(job.output_directory)
        self._job = job
        self._observer = observer
        self._archived_files: ArchivedFiles | None = None
        self._runner = Runner(job.given.beam_flags, job.options.runner_option, observer.notice)
        self.only_prepares = self._runner.only_prepares
        self.only_validates = self._runner.only_validates
        for path in job.paths:
            self._runner.require_reachable("--input", path)
        self._runner.require_reachable("--output", str(job.options.output))

    def plan_run(self, mode: WriteMode) -> tuple[Job, ResumePlan]:
        """Return the job with the types of its kept fields, and its plan. Write nothing."""
        job = self._job
        options = WriteOptions(job.to_metadata(), mode)
        resume_plan, self._archived_files = planning.plan_write(
            self.lease.root, job.inputs, options
        )
        if resume_plan.is_new_generation:
            if job.options.watch and resume_plan.generation:
                job.typed(job.inputs.files)  # Refuse flags that misread the files.
            job = self._typed_job
            generation_id = resume_plan.job.generation_id
            metadata = dataclasses.replace(job.to_metadata(), generation_id=generation_id)
            resume_plan = dataclasses.replace(resume_plan, job=metadata)
        else:
            job = dataclasses.replace(job, sources=resume_plan.job.sources)
        for split in set(job.inputs.splits.values()):
            validate_split_directory(self.create_store(resume_plan), split)
        saved_tokenizer.validate_directory(self.lease.root, job.settings)
        return job, resume_plan

    def create_store(self, resume_plan: ResumePlan) -> StateStore:
        return protocol.create_store(self.lease, resume_plan)

    def initialize_output(self, resume_plan: ResumePlan) -> ResumePlan:
        """Apply a plan, and return it with its job as that is stored. This needs the lease."""
        job = self._job
        store = self.create_store(resume_plan)
        contents = saved_tokenizer.render_files(job.spec, job.settings)
        tokenizer_files = saved_tokenizer.describe_files(contents)
        metadata = dataclasses.replace(resume_plan.job, tokenizer_files=tokenizer_files)
        resume_plan = dataclasses.replace(resume_plan, job=metadata)
        protocol.initialize_output(store, resume_plan, job.evaluation)
        saved_tokenizer.stage_files(store, contents)
        if self._archived_files:
            self._archived_files.save(store)
        return resume_plan

    def stage_graph(self, resume_plan: ResumePlan) -> None:
        """Build a template or a jar, whose graph acquires a lease of its own when it runs."""
        if resume_plan.has_deferred_inputs:
            raise UsageError(
                f"{self.lease.root} has an unfinished job, which must end before new input is "
                "added. Run the command without staging it, or with its earlier input."
            )
        store = protocol.create_store(Lease(self.lease.root, has_launcher=False), resume_plan)
        build = functools.partial(_build_graph, store, resume_plan.job, is_detached=True)
        self._runner.run(build, lambda: None)

    def finish(self, resume_plan: ResumePlan) -> ResumePlan:
        """Do all that is left, repairing lost files on the way. Return the last plan."""
        self._report_known_inputs(resume_plan)
        mode = self._job.options.write_mode
        if resume_plan.is_new_generation and resume_plan.generation:
            mode = WriteMode.OVERWRITE  # Planning again must select this generation.
        repair_count = 0
        while True:
            store = self.create_store(resume_plan)
            try:
                if resume_plan.is_complete:
                    protocol.finalize_job(store)
                else:
                    self.execute(store, resume_plan.job, resume_plan.pending_units)
            except LostError:
                repair_count += 1
                if repair_count == _MAX_REPAIR_COUNT:
                    raise
                self._observer.notice("Some rows of an earlier run must be made again.")
            else:
                if not resume_plan.has_deferred_inputs:
                    break
                mode = WriteMode.APPEND if mode is WriteMode.APPEND else WriteMode.RESUME
            resume_plan = self.initialize_output(self.plan_run(mode)[1])
        if mode is WriteMode.APPEND:
            lost_unit_ids = [unit.unit_id for unit in resume_plan.lost_units]
            archiving.archive_old_records(store, store.read_commits(), lost_unit_ids)
        return resume_plan

    def execute(self, store: StateStore, job: JobMetadata, units: Sequence[WorkUnit]) -> None:
        """Run the graph once, for the pending `units` and any pending steps."""
        tracker = Tracker(store, units, self._observer)
        # A corrupt file holds no other back. In a watch, neither does one that is misread.
        fatal_errors = _FATAL_WATCH_ERRORS if job.is_unbounded else _FATAL_BATCH_ERRORS

        def poll() -> None:
            tracker.update()
            error = None
            with contextlib.suppress(OSError):  # The workers may reach the store when we do not.
                store.validate_lease(allow_cached=True)
                error = _find_failure(store)
            if isinstance(error, fatal_errors):
                raise error

        try:
            self._submit(store, job, poll)
        except MismatchError:
            # Only a sample is compared, so any part of this run may have the same fault.
            discard_records(store, (unit.unit_id for unit in units))
            raise
        finally:
            tracker.close()

    @functools.cached_property
    def _typed_job(self) -> Job:
        """The job, checked against samples. A watch samples the first files that it takes."""
        inputs = self._job.inputs.files
        if self._job.options.watch:
            inputs = [input_ for input_ in inputs if not input_.is_repeatable]
        job = self._job.typed(inputs)
        trial.refuse_if_no_records(job)
        trial.refuse_if_most_fail(job, inputs)
        trial.refuse_if_far_too_small(job)
        return job

    def _report_known_inputs(self, resume_plan: ResumePlan) -> None:
        files = select_files(self._job.inputs.files)
        if files and not (resume_plan.is_new_generation or resume_plan.has_deferred_inputs):
            pending_inputs = {
                input_ for unit in resume_plan.pending_units for input_ in unit.inputs
            }
            if finished_count := len(set(files) - pending_inputs):
                total = plural(len(files), "input file")
                self._observer.notice(f"Already finished: {finished_count:,} of {total}.")

    def _submit(self, store: StateStore, job: JobMetadata, poll: Callable[[], None]) -> None:
        for remaining_attempts in reversed(range(self._runner.attempts)):
            try:
                self._runner.run(functools.partial(_build_graph, store, job), poll)
                return
            except SupersededError:
                raise
            except RunnerError as error:
                store.validate_lease()
                if failure := _find_failure(store):
                    raise failure from None
                if not remaining_attempts:
                    raise
                self._observer.notice(f"The runner gave up ({str(error)[-200:]}). Resuming.")


def _find_failure(store: StateStore) -> Exception | None:
    """Return the most severe error that the workers have recorded, if any."""
    failures = list(store.read_failures().values())
    for error_type in _ERRORS_BY_SEVERITY:
        for failure in failures:
            if isinstance(failure, error_type):
                return failure
    return InputError(*map(str, failures)) if failures else None


def _build_graph(
    store: StateStore, job: JobMetadata, pipeline: beam.Pipeline, is_detached: bool = False
) -> None:
    """Add the job's steps. A detached graph runs without a launcher that has the lease."""
    assert job.spec and isinstance(store.lease, Lease)
    spec = job.spec.stored_at(store.locate(TOKENIZER))
    settings = [source.settings for source in job.sources]
    selection_pass_count = len(chains.list_selection_passes(job))

    def open_store() -> StateStore:
        return store

    start = pipeline | beam.Impulse()
    if is_detached:
        start |= "Acquire" >> beam.Map(lambda _: protocol.acquire_prepared_output(store))
    _ = (
        start
        | "Select" >> RunPasses(open_store, selection.plan_selection_steps, selection_pass_count)
        | "Plan" >> beam.FlatMap(lambda _: protocol.list_pending_tasks(store))
        | "ReadText" >> ReadTasks(job.readers, store.write_failure, is_fingerprinted=True)
        | "Stop" >> unless_stopped(pipeline).with_output_types(Block)
        | "Tokenize" >> beam.ParDo(Encode(spec, settings, store.write_failure))
        | "WriteShards"
        >> WriteParts(open_store, job, released_lease=store.lease if is_detached else None)
    )
