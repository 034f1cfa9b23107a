"""A job on a cluster or a service. It outlives the command, so the user must know of it."""

import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.runners.runner import PipelineState

from transforms.core.errors import RunnerError

Notice = Callable[..., None]
"""Takes lines for the user."""

_CANCEL_SECONDS = 20
_DATAFLOW_CONSOLE = "https://console.cloud.google.com/dataflow/jobs"


class RemoteJob:
    """Making one submits it."""

    def __init__(self, pipeline: beam.Pipeline, notice: Notice) -> None:
        self._notice = notice
        try:
            self._result: Any = pipeline.run()
        except KeyboardInterrupt:
            self._notice("The job may have been submitted already. If so, cancel it on the runner.")
            raise
        except Exception as error:  # Each runner's client has errors of its own.
            raise RunnerError(f"The job could not be submitted: {error}") from error
        self._name, self._where = "the job", "on the runner"
        if hasattr(self._result, "job_id"):
            cloud, id_ = pipeline.options.view_as(GoogleCloudOptions), self._result.job_id()
            self._name = f"Dataflow job {id_}"
            self._where = f"at {_DATAFLOW_CONSOLE}/{cloud.region}/{id_}?project={cloud.project}"
            self._notice(f"Submitted {self._name}. Follow it {self._where}")

    def wait_until_finish(self) -> None:
        try:
            self._result.wait_until_finish()
        except Exception as error:
            raise RunnerError(error) from error

    def cancel(self) -> None:
        """In a thread, as Beam would go on trying for minutes."""
        has_ended = threading.Event()

        def ask() -> None:
            with contextlib.suppress(Exception):  # Ctrl-C may have reached the job server first.
                if not PipelineState.is_terminal(self._result.state):
                    self._result.cancel()
                    self._notice(f"Cancelled {self._name}.")
                has_ended.set()

        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        try:
            asking.join(_CANCEL_SECONDS)
        finally:
            if not has_ended.is_set():
                self._notice(
                    f"Could not cancel {self._name}, so it may still be running. "
                    f"Cancel it before you run this again, {self._where}"
                )


class ServiceErrors(logging.Handler):
    """Dataflow logs its workers' errors as they come, long before it gives the job up."""

    def __init__(self, notice: Notice) -> None:
        super().__init__(logging.ERROR)
        self._notice = notice

    def emit(self, record: logging.LogRecord) -> None:
        if ".dataflow." in record.name:
            self._notice(*record.getMessage().splitlines())
