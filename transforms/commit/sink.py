"""The first phase for `WriteShards`, whose pipeline has neither a launcher nor a plan of inputs."""

import contextlib
import dataclasses
from typing import Any

import pyarrow as pa

from transforms.commit import archiving, protocol, publication
from transforms.commit.lease import Lease
from transforms.commit.output_scan import OutputDirectory, open_generation, scan_directory
from transforms.commit.planning import plan_new_generation
from transforms.commit.resume import ResumePlan
from transforms.commit.write_mode import WriteMode, WriteOptions
from transforms.core.errors import ConflictError, DamageError, UsageError
from transforms.dataset import row_rules
from transforms.dataset.output_formats import validate_output_format
from transforms.formats.fields import kept_type
from transforms.recipes.settings import Settings
from transforms.state.job_metadata import JobMetadata, describe_changes, format_changes
from transforms.state.job_plan import JobPlan
from transforms.state.store import StateStore, list_generations
from transforms.storage import Location


@dataclasses.dataclass(frozen=True)
class Sink:
    """One `WriteShards` of one graph."""

    lease: Lease
    options: WriteOptions

    def validate(self) -> bool:
        """Refuse an output that the mode does not allow, and write nothing.

        Returns:
            Whether `initialize` deletes or archives anything, so that writers must wait for it.
        """
        _, must_archive = self._plan_write("")
        return must_archive or self.options.mode is WriteMode.OVERWRITE

    def initialize(self) -> StateStore:
        """Acquire the lease and prepare the output, unless this run has done so.

        Several workers may call this at once, unless `validate` has returned True.
        """
        run_id = self.lease.acquire(self.lease.wait_until_free())
        if store := self._find_store(run_id):
            return store
        try:
            resume_plan, must_archive = self._plan_write(run_id)
        except UsageError:
            if store := self._find_store(run_id):  # Another worker was quicker.
                return store
            self.lease.release()
            raise
        store = protocol.create_store(self.lease, resume_plan)
        if must_archive:
            commits = store.read_commits()
            for commit in commits.values():
                publication.publish_unit(store, commit)
            archiving.archive_records(store, commits)
        protocol.initialize_output(store, resume_plan)
        return store

    def open_store(self) -> StateStore:
        """Return the store of a run that has been initialized and still has the lease."""
        return self._find_store(self.lease.get_tenure_name()) or self.initialize()

    def _find_store(self, run_id: str) -> StateStore | None:
        root = self.lease.root
        for generation in reversed(list_generations(root)):
            with contextlib.suppress(DamageError):
                job = StateStore(root, generation).find_job()
                if job and job.run_id == run_id:
                    return protocol.create_store(self.lease, ResumePlan(job, JobPlan(), generation))
        return None

    def _plan_write(self, run_id: str) -> tuple[ResumePlan, bool]:
        """Return the plan, and whether earlier work must be archived so that it is never undone."""
        root = self.lease.root
        mode = self.options.mode
        job = dataclasses.replace(self.options.job, run_id=run_id)
        directory = scan_directory(root)
        if directory.is_empty or mode is WriteMode.OVERWRITE:
            return plan_new_generation(directory, WriteOptions(job, mode), JobPlan(), run_id), False
        try:
            if mode is WriteMode.CREATE:
                raise ConflictError(f"{root} already holds a dataset.")
            return _plan_append(directory, job)
        except ConflictError as error:
            append_hint = ", append=True" if mode is WriteMode.CREATE else ""
            raise UsageError(
                f"{error} Use another folder{append_hint}, or overwrite=True."
            ) from error


def admit_rows(
    root: Location, job: JobMetadata, settings: Settings, kept: pa.Schema
) -> JobMetadata:
    """Return `job` with the settings and kept types of its first rows. Refuse rows that differ."""
    validate_output_format(settings, job.output_format)
    if not job.settings:
        return dataclasses.replace(job, settings=settings, kept_types=kept)
    if job.settings != settings and not job.sources:
        raise UsageError(
            f"{root} is given rows with different settings. Write each kind to its own folder."
        )
    for field in job.kept_types:
        if (other_type := kept.field(field.name).type) != kept_type(field.type):
            raise UsageError(
                f"{root} is given the kept field {field.name!r} both as {field.type} and as "
                f"{other_type}. Read all files with one ReadText, or give each the same keep_types."
            )
    return job


def _plan_append(directory: OutputDirectory, job: JobMetadata) -> tuple[ResumePlan, bool]:
    root = directory.root
    generation = directory.current_generation
    stored_job = open_generation(directory, generation).read_job()
    if stored_job.sources or stored_job.format_version == 1:
        writer = "the command" if stored_job.sources else "an earlier version"
        raise ConflictError(f"{root} was written by {writer}, so it cannot be appended to.")
    if stored_job.shuffle:
        raise ConflictError(f"{root} is shuffled, so rows cannot be added to it.")
    is_published = directory.published_generation is not None
    if not (stored_job.is_unbounded or stored_job.is_appending or is_published):
        raise ConflictError(f"{root} holds a job that was never finished.")
    if rules := row_rules.find_changed_rules(stored_job):
        raise ConflictError(
            f"{row_rules.format_changed_rules(rules)} So {root} takes no further rows."
        )
    if not job.settings:
        job = dataclasses.replace(
            job, settings=stored_job.settings, kept_types=stored_job.kept_types
        )
    has_rows = bool(stored_job.settings)
    if changes := describe_changes(
        _get_identity(stored_job, has_rows), _get_identity(job, has_rows)
    ):
        raise ConflictError(format_changes(root, changes))
    job = dataclasses.replace(
        job,
        generation_id=stored_job.generation_id,
        tokenizer_files=job.tokenizer_files or stored_job.tokenizer_files,
    )
    # A bounded append archives its own work when it ends, and one stream continues another.
    is_continuation = job.is_unbounded if stored_job.is_unbounded else stored_job.is_appending
    return ResumePlan(job, JobPlan(), generation), not is_continuation


def _get_identity(job: JobMetadata, has_rows: bool) -> dict[str, Any]:
    if not (has_rows and job.settings):
        return {"output_format": job.output_format}
    kept_types = {f"the type of {field.name}": str(field.type) for field in job.kept_types}
    tokenizer_hash = job.settings.tokenizer["hash"]
    return job.row_identity | kept_types | {"tokenizer": tokenizer_hash, "shard_size": None}
