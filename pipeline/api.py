"""`tokenbeam.run`: the command as a function."""

import contextlib
import csv
import logging
import os
import random
from collections.abc import Callable, Iterator
from typing import Any

from pipeline import report
from pipeline.console import printable
from pipeline.job import Job
from pipeline.observer import Observer, Progress
from transforms.core.errors import RejectedError, UsageError
from transforms.dataset.reader import Dataset
from transforms.encoding import paths

_LOG = logging.getLogger("tokenbeam")


def run(
    config: str | os.PathLike[str] | None = None,
    *,
    on_progress: Callable[[Progress], object] | None = None,
    **options: Any,
) -> Dataset:
    """Runs a job, or what is left of it, and returns its dataset. Prints nothing.

    Args:
        config: A job file. Keywords win over it.
        on_progress: Is called about once a second, and at the end. If it raises, the job stops.
        **options: The command's flags and Beam's, with lists, numbers and booleans as such.

    Raises:
        UsageError: The options, the tokenizer or the output folder rule the job out.
        InputError: An input file cannot be read.
        RejectedError: Too many records were rejected. Its `dataset` has all others.
    """
    with _process_restored():
        # In here, as importing Beam changes the process too.
        from pipeline import running
        from pipeline.options import from_keywords

        job = Job.of(from_keywords({"config": config, **options}))
        try:
            dataset = running.run(job, _Logger(on_progress))
        except RejectedError as error:  # The command has these details in its summary.
            raise RejectedError(f"{error} {_details(error.dataset)}", error.dataset) from None
    if dataset is None:
        raise UsageError("The job was only validated or staged, as asked, so it has no dataset.")
    return dataset


def _details(dataset: Dataset) -> str:
    said = f"Rejected records are in {dataset.root / paths.REJECTED}."
    for first in report.rejections(report.read_run_rejections(dataset)[:1]):
        said += f" The first: {first.strip()}"
    return printable(said)


class _Logger(Observer):
    def __init__(self, on_progress: Callable[[Progress], object] | None) -> None:
        self._on_progress = on_progress
        if on_progress:
            self.progress_seconds = 1

    def started(self, job: Job) -> None:
        self.notice(*report.opening(job))

    def notice(self, *lines: str) -> None:
        for line in lines:
            _LOG.info("%s", printable(line))

    def progress(self, progress: Progress, is_last: bool) -> None:
        if self._on_progress:
            self._on_progress(progress)


@contextlib.contextmanager
def _process_restored() -> Iterator[None]:
    """Beam draws from the shared generator, and sets logging up if it finds no handler."""
    drawn, limit, handler = random.getstate(), csv.field_size_limit(), logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        csv.field_size_limit(limit)
        random.setstate(drawn)
