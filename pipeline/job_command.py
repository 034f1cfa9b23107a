"""The main command: runs a job, once or as a watch, and reports on it."""

import contextlib
import shutil
import sys
import time
from collections.abc import Sequence

from tqdm import tqdm

from pipeline import console, options, report, running
from pipeline.console import Status
from pipeline.job import Job
from pipeline.observer import Observer, Progress
from transforms.core.errors import IncompleteError, RejectedError


def run(arguments: Sequence[str], held: contextlib.ExitStack) -> Status:
    started, given = time.monotonic(), options.parse(arguments)
    job = Job.of(given)
    if given.is_sample:
        console.tell(
            "No --input, --tokenizer or --config given: running on the bundled sample, "
            f"into {job.options.output}."
        )
    try:
        dataset = running.run(job, _Terminal(), held)
    except IncompleteError as error:
        console.say(*report.summary(error.dataset, time.monotonic() - started))
        console.tell(f"Error: {error}")
        return Status.TOO_MANY_REJECTED if isinstance(error, RejectedError) else Status.FAILED
    if dataset:
        console.say(*report.summary(dataset, time.monotonic() - started))
    else:
        console.say("The job is ready for its runner. As the flags ask, it was not run.")
    return Status.DONE


class _Terminal(Observer):
    """Progress is a bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(self) -> None:
        self._is_bar = sys.stderr.isatty()
        self.progress_seconds = 0 if self._is_bar else 5

    def started(self, job: Job) -> None:
        console.tell(*report.opening(job))

    def notice(self, *lines: str) -> None:
        console.tell(*lines)

    def progress(self, progress: Progress, is_last: bool) -> None:
        done, total, resumed, tokens, seconds = progress
        bar = "|{bar}| " if self._is_bar else " "
        line = tqdm.format_meter(
            done,
            total or None,
            seconds,
            ncols=shutil.get_terminal_size().columns - 1 if self._is_bar else None,
            ascii=not sys.stderr.encoding.startswith("utf"),
            unit="B",
            unit_scale=True,
            initial=resumed,
            postfix=f"{tqdm.format_sizeof(tokens) if tokens >= 1000 else tokens} tokens",
            bar_format="{percentage:3.0f}%"
            + bar
            + "{n_fmt}B of {total_fmt}B{postfix}, {rate_noinv_fmt}, {remaining} left",
        )
        if self._is_bar:
            print(f"\r{line}", end="\n" * is_last, file=sys.stderr, flush=True)
        else:
            console.tell(line)
