"""`--watch`: appends each batch of files or messages that has arrived, with one bounded job.

A series of bounded jobs does what one unbounded job cannot: it runs on every runner, it is exactly
once on each, and only this process adds to the plan.
"""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Sequence

import msgspec

from pipeline import report
from pipeline.job import Job
from pipeline.launcher import Launcher
from pipeline.observer import Observer
from pipeline.watch.file_poller import FilePoller
from pipeline.watch.kafka_poller import KafkaPoller
from transforms.commit import archiving, protocol
from transforms.commit.discarding import discard_records
from transforms.commit.input_diff import get_splits
from transforms.commit.resume import ResumePlan
from transforms.core.errors import (
    BrokerError,
    ConflictError,
    InputError,
    StoreError,
    TokenbeamError,
    UsageError,
)
from transforms.core.ragged import Ragged
from transforms.dataset import manifest
from transforms.encoding.tasks import WorkUnit, plan_units
from transforms.formats import json_lines, lines
from transforms.formats.fields import Kind
from transforms.formats.input_file import InputFile
from transforms.formats.input_protocol import Input
from transforms.inputs import local_files
from transforms.inputs.listing import select_files
from transforms.state.archived_files import ArchivedFiles
from transforms.state.job_metadata import JobMetadata
from transforms.state.store import FAILURES

_MIN_POLL_INTERVAL_SECONDS = 0.4
_MAX_POLL_INTERVAL_SECONDS = 60
_POLL_CPU_SHARE = 0.015


class Watch:
    """A job that does not end. `losses` describes the published rows that cannot be repaired."""

    def __init__(
        self,
        launcher: Launcher,
        observer: Observer,
        job: Job,
        resume_plan: ResumePlan,
        losses: Sequence[str],
    ) -> None:
        self._launcher = launcher
        self._notice = observer.notice
        self._job = job
        self._store = launcher.create_store(resume_plan)
        self._initial_metadata = resume_plan.job
        self._plan = resume_plan.plan
        self._commits = resume_plan.commits
        self._has_pending_steps = resume_plan.has_pending_steps
        self._lost_unit_ids = [unit.unit_id for unit in resume_plan.lost_units]
        self._losses = list(losses)
        self._last_error = ""
        self._archived_files = ArchivedFiles(self._store)
        self._file_poller = FilePoller(self._archived_files, observer.notice)
        self._kafka_pollers = [
            KafkaPoller(job, index, pattern)
            for index, source in enumerate(job.given.sources)
            for pattern in source.topics
        ]

    def run(self) -> list[str]:
        """Poll until the user interrupts. Then publish, and return what the dataset lacks."""
        store = self._store
        try:
            store.write_job(self._get_metadata())
            protocol.publish_progress(store)
            self._warm_up()
            self._notice(f"Watching {', '.join(self._job.paths)}. Press Ctrl-C to stop.")
            while True:
                self._poll_once()
        except ConflictError as error:
            self._losses.append(f"{error} Use another --output to go on.")
        except KeyboardInterrupt:
            pass
        store.write_job(self._get_metadata())  # Ctrl-C may have come before a problem was saved.
        protocol.commit_written_units(store, {unit.unit_id for unit in self._plan.units})
        protocol.publish_progress(store)
        self._archived_files.save(store)
        published = store.find_manifest()
        if published is None or manifest.get_generation(published) != store.generation:
            raise KeyboardInterrupt  # The dataset that this one is to replace stays.
        return [
            *self._losses,
            *(problem.message for problem in self._file_poller.problems.values()),
        ]

    @property
    def _pending_units(self) -> list[WorkUnit]:
        return self._plan.find_pending_units(self._commits)

    @property
    def _is_idle(self) -> bool:
        return not (self._has_pending_steps or self._pending_units)

    def _has_fixed_types(self) -> bool:
        """Return True if a row is committed or a non-empty input is pending.

        From then on, the types of `keep_fields` cannot change.
        """
        records = [self._store.read_archive_index().total, *self._commits.values()]
        has_pending_data = any(
            input_.size for unit in self._pending_units for input_ in unit.inputs
        )
        return has_pending_data or any(record.counts["records_used"] for record in records)

    def _get_metadata(self) -> JobMetadata:
        notes = [problem.note for problem in self._file_poller.problems.values()]
        current = self._job.to_metadata([*self._losses, *notes])
        return dataclasses.replace(
            self._initial_metadata,
            sources=current.sources,
            kept_types=current.kept_types,
            skipped_files=current.skipped_files,
            notes=current.notes,
        )

    def _poll_once(self) -> None:
        start_time = time.process_time()
        try:
            self._store.validate_lease(allow_cached=True)
            has_file_changes = self._poll_files()
            if self._poll_topics() or has_file_changes or self._last_error or not self._is_idle:
                self._save()
            was_idle = self._is_idle
            if not was_idle:
                self._run_batch()
            self._last_error = ""
            if not was_idle:
                return
        except ConflictError:
            raise
        except (StoreError, UsageError, InputError) as error:  # A store or an input may come back.
            with contextlib.suppress(StoreError):
                self._store.validate_lease()
            if str(error) != self._last_error:
                self._notice(f"Waiting, and trying again: {error}")
            self._last_error = str(error)
        interval = (time.process_time() - start_time) / _POLL_CPU_SHARE
        time.sleep(min(max(_MIN_POLL_INTERVAL_SECONDS, interval), _MAX_POLL_INTERVAL_SECONDS))

    def _warm_up(self) -> None:
        """Compile the kernels now, if they are not cached, rather than when a file is waiting."""
        self._initial_metadata.load_tokenizer().encode(["Warm up."])
        for parse in (lines.parse_text, json_lines.parse):
            parse("", Ragged.of([b'{"text": ""}']), {"text": Kind.TEXT})

    def _poll_files(self) -> bool:
        """Plan the new files, and return True if there is anything to save."""
        previous_state = self._job.inputs, self._plan, self._file_poller.problems.copy()
        previous_inputs = self._job.inputs
        self._job = self._job.relisted()
        inputs = self._job.inputs
        if inputs != previous_inputs:
            previous_remarks = set(previous_inputs.remarks)
            self._notice(
                *report.first_few([r for r in inputs.remarks if r not in previous_remarks])
            )
        self._plan, files = self._file_poller.poll(self._job, self._plan, self._commits)
        if files and not self._has_fixed_types():
            files = self._infer_types(files)
        splits = get_splits(inputs, self._plan, is_partial_listing=True)
        units = []
        # Each file is a unit of its own, so that a bad one holds no other back.
        for number, file in enumerate(files, self._plan.next_unit_number):
            (unit,) = plan_units([file], splits, self._job.readers, number)
            units.append(copy.replace(unit, creation_id=local_files.get_creation_id(file.url)))
        self._plan = self._plan.add_units(units)
        return (inputs, self._plan, self._file_poller.problems) != previous_state

    def _poll_topics(self) -> bool:
        """Plan the messages that are due, and return True if there were any."""
        has_new_ranges = False
        for poller in self._kafka_pollers:
            if ranges := poller.poll(self._plan):
                if not self._has_fixed_types():
                    self._job = self._job.typed(ranges)
                splits: dict[Input, str] = dict.fromkeys(ranges, poller.split)
                self._plan = self._plan.add_inputs(ranges, splits, self._job.readers)
                has_new_ranges = True
        return has_new_ranges

    def _infer_types(self, files: list[InputFile]) -> list[InputFile]:
        """Give the kept fields their types from the first files, and return the usable ones."""
        errors = []
        for sample in [files, *([file] for file in files)]:
            try:
                self._job = self._job.typed(sample)
                return files
            except UsageError as error:
                errors.append(error)
        for file, file_error in zip(files, errors[1:], strict=True):
            self._file_poller.report_unreadable(file, file_error)
        return []

    def _run_batch(self) -> None:
        store = self._store
        try:
            with contextlib.suppress(InputError, UsageError, BrokerError):  # These are recorded.
                self._launcher.execute(store, self._get_metadata(), self._pending_units)
                self._has_pending_steps = False
        finally:
            self._plan = store.read_plan()  # The job may have closed a segment.
        previous_commits = self._commits
        self._commits = store.read_commits()
        for name, commit in self._commits.items():
            if name not in previous_commits:
                losses = commit.notes if commit.counts["messages_lost"] else []
                rejections = report.rejections(msgspec.to_builtins(commit.first_rejections))
                self._notice(*(f"Error: {loss}" for loss in losses), *rejections)
        if failures := store.read_failures():
            self._remove_failed_files(failures)
        else:
            archiving.archive_old_records(store, self._commits, self._lost_unit_ids)
            self._plan = store.read_plan()
            self._commits = store.read_commits()

    def _remove_failed_files(self, failures: dict[str, TokenbeamError]) -> None:
        """Remove failed files from the plan until they change, and raise any other failure."""
        store = self._store
        units = [u for u in self._pending_units if u.unit_id in failures and u.is_repeatable]
        for unit in units:
            for file in select_files(unit.inputs):
                self._file_poller.report_unreadable(file, failures[unit.unit_id])
        discard_records(store, failures.keys() - self._commits.keys())
        store.delete_directory(FAILURES)
        self._plan = self._plan.remove_units(unit.unit_id for unit in units)
        self._has_pending_steps |= any(map(self._initial_metadata.is_compacted, failures))
        self._save()
        if other_names := failures.keys() - {unit.unit_id for unit in units}:
            raise failures[min(other_names)]

    def _save(self) -> None:
        self._store.write_job(self._get_metadata())
        protocol.write_plan(self._store, self._plan)
        if not self._pending_units:
            protocol.publish_progress(self._store)
