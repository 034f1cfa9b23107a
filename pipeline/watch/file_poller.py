"""Finds the files in a watched directory that are new and completely written."""

import time
from typing import NamedTuple

from pipeline import report
from pipeline.job import Job, settings_for
from pipeline.remote import Notice
from transforms.commit.input_diff import match_files
from transforms.commit.resume import format_edit
from transforms.core.errors import InputError, UsageError
from transforms.formats.input_file import InputFile
from transforms.inputs import local_files
from transforms.inputs.listing import select_files
from transforms.passes.base import Commits
from transforms.state import file_identity
from transforms.state.archive_models import KnownFile
from transforms.state.archived_files import ArchivedFiles
from transforms.state.job_plan import JobPlan

_RETRY_HINT = "It will be tried again when it changes."


class Problem(NamedTuple):
    """Why a file is not in the dataset.

    Attributes:
        message: The text for the terminal, which may quote a record.
        note: The text for the manifest, which quotes none.
    """

    message: str
    note: str


class FilePoller:
    """Polls the files of a watch.

    Attributes:
        problems: The files that are skipped until they change.
    """

    def __init__(self, archived_files: ArchivedFiles, notice: Notice) -> None:
        self.problems: dict[InputFile, Problem] = {}
        self._notice = notice
        self._archived_files = archived_files
        self._known_files: set[InputFile] = set()  # Listed files that are planned or archived.
        self._unchanged_since: dict[InputFile, float] = {}

    def poll(self, job: Job, plan: JobPlan, commits: Commits) -> tuple[JobPlan, list[InputFile]]:
        """Return the plan with each file where it is now, and the new files among the inputs."""
        listed_files = select_files(job.inputs.files)
        self._known_files.update(select_files(plan.inputs))
        self._known_files.intersection_update(listed_files)
        waiting_files = [
            f for f in listed_files if f not in self._known_files and f not in self.problems
        ]
        settled_files = self._select_settled(waiting_files, job.options.settle_seconds)
        if not settled_files:
            return plan, []
        planned_files = self._known_files.intersection(plan.inputs)
        match = match_files(plan, commits, [*planned_files, *settled_files], self._archived_files)
        self._notice(*report.format_known_files(known.file for known in match.relocated_files))
        self._known_files.update(set(settled_files).difference(match.new_files))
        self._forget_problems(listed_files, match.new_files)
        new_files = [
            f for f in match.new_files if self._is_usable(job, f, match.predecessors.get(f))
        ]
        return match.plan, new_files

    def report_unreadable(self, file: InputFile, error: Exception) -> None:
        self._report(
            file, Problem(f"{error} {_RETRY_HINT}", f"{file.url} cannot be read. {_RETRY_HINT}")
        )

    def _report(self, file: InputFile, problem: Problem) -> None:
        self.problems[file] = problem
        self._known_files.discard(file)
        self._notice(f"Error: {problem.message}")

    def _select_settled(self, files: list[InputFile], settle_seconds: float) -> list[InputFile]:
        """An object appears whole, but one that is being moved has both its names for a moment."""
        now = time.monotonic()
        self._unchanged_since = {file: self._unchanged_since.get(file, now) for file in files}
        return [
            file
            for file, since in self._unchanged_since.items()
            if now - since >= settle_seconds and not local_files.is_being_written(file.url)
        ]

    def _is_usable(self, job: Job, file: InputFile, predecessor: KnownFile | None) -> bool:
        source = job.sources[file.source]
        creation_id = local_files.get_creation_id(file.url)
        try:
            settings_for(source, [file])  # It may number its classes in another way.
            if predecessor and file_identity.is_edited_copy(
                predecessor, file, creation_id, source.reader
            ):
                self._report(file, Problem(format_edit(file), format_edit(file)))
                return False
        except (InputError, UsageError) as error:
            self.report_unreadable(file, error)
            return False
        return True

    def _forget_problems(self, listed_files: list[InputFile], new_files: list[InputFile]) -> None:
        """Forget the problems of earlier versions of `new_files`, and of those that were moved."""
        urls = {file.url for file in new_files}
        versions = {(file.size, file.mtime_ns) for file in new_files}
        for file in self.problems.keys() - listed_files if self.problems else ():
            if file.url in urls or (file.size, file.mtime_ns) in versions:
                del self.problems[file]
