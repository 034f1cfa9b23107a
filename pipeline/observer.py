"""How a running job tells its caller what happens. It prints nothing itself."""

import math
from typing import NamedTuple

from pipeline.job import Job


class Progress(NamedTuple):
    """In bytes of stored input. `resumed` of those that are `done` are an earlier run's."""

    done: int
    total: int
    resumed: int
    tokens: int
    seconds: float


class Observer:
    """Ignores everything. Callers override what they want to know.

    Attributes:
        progress_seconds: The least time between two reports of progress, which cost a little.
    """

    progress_seconds = math.inf

    def started(self, job: Job) -> None:
        """The job has passed its checks, and has the output folder to itself."""

    def notice(self, *lines: str) -> None:
        """Sentences for the user."""

    def progress(self, progress: Progress, is_last: bool) -> None:
        """A watch's progress starts afresh for each batch of files."""
