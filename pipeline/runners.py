"""Sets up the runner that the flags name."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options import pipeline_options as beam_options

from pipeline import beam_internals, shipping
from pipeline.execution import execute
from pipeline.local import LocalRunner
from pipeline.remote import Notice
from transforms.core.errors import UsageError
from transforms.core.machine import workers
from transforms.storage import is_local

_LOCAL = ("direct", "switchingdirect", "fnapi")
_WITH_JOB_SERVER = ("flink", "spark", "prism")
_ATTEMPTS = 4  # Only Dataflow is sure to replace a worker that dies.


class Runner:
    """The runner of one command.

    Attributes:
        only_prepares: The flags ask for a job to be validated or staged, not run.
        only_validates: Of those, the first.
        attempts: How often to submit a job that the runner gives up on. Each one resumes.
    """

    def __init__(self, flags: Sequence[str], runner_options: Sequence[str], notice: Notice) -> None:
        self._notice = notice
        self._flags = [*flags, *(f"--{option}" for option in runner_options)]
        given = self._options().get_all_options()
        self.name = given["runner"] or "DirectRunner"
        self._kind = self.name.rpartition(".")[2].lower().removesuffix("runner")
        if self._kind == "dask":
            raise UsageError(
                "DaskRunner silently drops parts of a graph. Use DirectRunner, "
                "FlinkRunner, SparkRunner or DataflowRunner."
            )
        if given["streaming"]:
            raise UsageError(
                "--streaming does not apply here. To keep taking new input, use --watch."
            )
        self.only_validates = bool(given["dry_run"])
        self._builds_jar = bool(given["output_executable_path"])
        self.only_prepares = (
            self.only_validates or self._builds_jar or bool(given["template_location"])
        )
        self._is_local, self._job_service = self._kind in _LOCAL, None
        environment = given["environment_type"]
        self.attempts = 1 if self._kind == "dataflow" else _ATTEMPTS
        is_embedded = {
            "flink": given["flink_master"] in ("[local]", "[auto]"),
            "spark": re.fullmatch(r"local(\[.+\])?", given["spark_master_url"]),
            "prism": True,
        }
        if is_embedded.get(self._kind):  # As Beam decides it.
            environment = environment or "LOOPBACK"
        self._is_here = self._is_local or environment == "LOOPBACK"
        is_stock_image = environment in (None, "DOCKER") and not (
            given["sdk_container_image"] or given["environment_config"]
        )
        self._ships = is_stock_image and not (self._is_local or given["setup_file"])
        if self._is_local:
            self._flags[:0] = [f"--direct_num_workers={workers()}"]
        else:
            self._pipeline()  # This checks the runner's name and options.

    def require_reachable(self, flag: str, path: str) -> None:
        if not self._is_here and is_local(path):
            raise UsageError(
                f"{flag} {path} is on this machine, which the workers of {self.name} cannot see. "
                "Use s3://, gs:// or abfs://, or --environment_type=LOOPBACK to run the "
                "workers here."
            )

    def run(self, build: Callable[[beam.Pipeline], Any], poll: Callable[[], None]) -> None:
        """Calls `poll` now and then. If that or the user raises, the job is stopped first."""
        pipeline = self._pipeline(*([f"--extra_package={shipping.wheel()}"] if self._ships else []))
        build(pipeline)
        endpoint = pipeline.options.view_as(beam_options.PortableOptions).job_endpoint
        if self._kind in _WITH_JOB_SERVER and not endpoint:
            self._share_job_server(pipeline)
        if self.only_prepares and not self._builds_jar:  # A job server builds a jar as a job.
            pipeline.run()
        else:
            execute(pipeline, self._is_local, poll, self._notice)

    def _options(self, *flags: str) -> beam_options.PipelineOptions:
        return beam_internals.Options([*self._flags, *flags], save_main_session=False)

    def _pipeline(self, *flags: str) -> beam.Pipeline:
        try:
            return beam.Pipeline(LocalRunner() if self._is_local else None, self._options(*flags))
        except (ValueError, ImportError) as error:
            extra = (
                " It needs the extra: pip install '.[gcp]'."
                if self._kind == "dataflow" and isinstance(error, ImportError)
                else ""
            )
            raise UsageError(f"--runner={self.name}: {error}{extra}") from error

    def _share_job_server(self, pipeline: beam.Pipeline) -> None:
        """Beam would start a process for each of a watch's jobs, and keep them all."""
        runner: Any = pipeline.runner
        try:
            self._job_service = (
                self._job_service or runner.default_job_server(pipeline.options).start()
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise UsageError(f"{self._kind.title()}'s job server did not start: {error}") from error
        runner.create_job_service = lambda options: runner.create_job_service_handle(
            self._job_service, options
        )
