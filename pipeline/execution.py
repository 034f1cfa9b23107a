"""Runs a pipeline in the background, so that it can be followed and stopped."""

import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import apache_beam as beam

from pipeline import beam_internals
from pipeline.remote import Notice, RemoteJob, ServiceErrors

_POLL_SECONDS = 0.2
_POLL_SHARE = 0.05  # Of the time, however many records there are to list.
_STOP_SECONDS = 2.5

_stopped: set[int] = set()  # Pipelines, by identity, that are still winding down.


class _Job(Protocol):
    def wait_until_finish(self) -> object: ...

    def cancel(self) -> None: ...


def unless_stopped(pipeline: beam.Pipeline) -> beam.PTransform:
    """A step that ends the work of workers in this process, which a cluster cannot cancel."""
    return beam.Map(_unless_stopped, id(pipeline))


def execute(
    pipeline: beam.Pipeline, is_local: bool, poll: Callable[[], None], notice: Notice
) -> None:
    """Calls `poll` now and then. If that or the user raises, the job is stopped first."""
    _stopped.discard(id(pipeline))
    with beam_internals.runners_log_to(ServiceErrors(notice)):
        job: _Job = pipeline.run() if is_local else RemoteJob(pipeline, notice)
        ended, errors = threading.Event(), list[BaseException]()

        def wait() -> None:
            try:
                job.wait_until_finish()
            except BaseException as error:
                errors.append(error)
            ended.set()

        thread = threading.Thread(target=wait, daemon=True)
        try:
            thread.start()
            pause = _POLL_SECONDS
            while not ended.wait(pause):
                started = time.monotonic()
                poll()
                pause = max(_POLL_SECONDS, (time.monotonic() - started) / _POLL_SHARE)
            if errors:
                raise errors[0]
        except BaseException:
            _stopped.add(id(pipeline))
            job.cancel()
            thread.join(_STOP_SECONDS)
            raise


def _unless_stopped(element: Any, pipeline: int) -> Any:
    if pipeline in _stopped:
        raise InterruptedError
    return element
