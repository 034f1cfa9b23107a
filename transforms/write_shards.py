"""`WriteShards`: rows to files, and then a manifest."""

import dataclasses
import os
import typing
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from transforms.coders import Shard
from transforms.commit.lease import Lease
from transforms.commit.sink import Sink, admit_rows
from transforms.commit.write_mode import WriteMode, WriteOptions
from transforms.core.errors import UsageError
from transforms.core.options import Size
from transforms.dataset import saved_tokenizer
from transforms.formats.shards import OutputFormat
from transforms.lineage import upstream
from transforms.read_text import ReadText
from transforms.recipes.settings import Settings
from transforms.state.job_metadata import JobMetadata
from transforms.storage import Location
from transforms.tokenize import Tokenize
from transforms.tokenizer import Spec
from transforms.write_parts import Initialization, WriteParts


@beam.typehints.with_input_types(Shard)
@beam.typehints.with_output_types(str)
class WriteShards(beam.PTransform):
    """Writes the dataset and gives the path of each shard, in its window, once it is in place.

    Rows that are bounded and in one window are joined to large shards. Others cannot wait for that.

    Args:
        output: A folder that holds no dataset, unless one of the last two says what to do with it.
        output_format: `parquet`, `arrow` or `megatron`.
        shuffle: Mixes all rows, by the seed that `Tokenize` was given.
        shard_size: In bytes, or as `256MB`.
        overwrite: Replaces a dataset that is there, once the new one is complete.
        append: Adds to one that has the same settings. Rows are then never joined.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        output_format: OutputFormat = "parquet",
        *,
        shuffle: bool = False,
        shard_size: int | str | None = None,
        overwrite: bool = False,
        append: bool = False,
    ) -> None:
        super().__init__()
        self._mode = WriteMode.from_flags(WriteMode.CREATE, append=append, overwrite=overwrite)
        if append and (shuffle or shard_size):
            name = "shuffle" if shuffle else "shard_size"
            raise UsageError(f"append cannot be combined with {name}.")
        if output_format not in typing.get_args(OutputFormat):
            raise UsageError(
                f"output_format must be one of {typing.get_args(OutputFormat)}, "
                f"not {output_format!r}."
            )
        self._output = Location.parse(output)
        self._job = JobMetadata(
            output_format=output_format,
            shuffle=shuffle,
            is_appending=append,
            shard_size=None if shard_size is None else Size.parse("shard_size", shard_size),
        )

    def expand(self, shards: beam.PCollection[Shard]) -> beam.PCollection[str]:
        tokenize_steps = upstream(shards, Tokenize)
        job = self._resolve_job(shards, tokenize_steps)
        tokenizer = None
        if tokenize_steps:
            tokenizer = tokenize_steps[0].spec, tokenize_steps[0].settings
            saved_tokenizer.validate_directory(self._output, tokenize_steps[0].settings)
            files = saved_tokenizer.describe_files(saved_tokenizer.render_files(*tokenizer))
            job = dataclasses.replace(job, tokenizer_files=files)
        sink = Sink(Lease(self._output, has_launcher=False), WriteOptions(job, self._mode))
        must_wait = sink.validate()
        signal = (
            shards.pipeline
            | "Start" >> beam.Impulse()
            | "Claim" >> beam.Map(_initialize_output, sink, tokenizer)
        )
        # A streaming runner finds a restarted pipeline's state by this label.
        return shards | "WriteToFolder" >> WriteParts(
            sink.open_store,
            job,
            # Some runners send all rows over the network to a step that waits, so few jobs do.
            Initialization(signal, None if must_wait else sink.initialize),
            publishes_in_bundle=any(step.writes_at_once for step in tokenize_steps),
            released_lease=sink.lease,
        )

    def display_data(self) -> dict[str, Any]:
        job = self._job
        return {
            "output": self._output.url,
            "format": job.output_format,
            "shuffle": job.shuffle,
        }

    def _resolve_job(
        self, shards: beam.PCollection[Shard], tokenize_steps: list[Tokenize]
    ) -> JobMetadata:
        """Return the job's settings. Refuse all that the graph shows to be wrong."""
        job = self._job
        if job.shuffle and not shards.is_bounded:
            raise UsageError(
                "shuffle needs the whole dataset, and an unbounded PCollection has no end."
            )
        if job.is_appending and upstream(shards, ReadText):
            raise UsageError(
                "append cannot tell which of ReadText's input the folder has already. "
                "The command and tokenbeam.run can: they add only what is new."
            )
        is_one_window = isinstance(shards.windowing.windowfn, GlobalWindows)
        is_compacted = job.shuffle or (shards.is_bounded and is_one_window and not job.is_appending)
        job = dataclasses.replace(
            job,
            compacted_unit_count=None if is_compacted else 0,
            is_unbounded=not shards.is_bounded,
        )
        for step in tokenize_steps:
            for kept_types in step.kept_types:
                job = admit_rows(self._output, job, step.settings, kept_types)
        return job


def _initialize_output(_: Any, sink: Sink, tokenizer: tuple[Spec, Settings] | None) -> None:
    store = sink.initialize()
    if tokenizer:
        saved_tokenizer.stage_files(store, saved_tokenizer.render_files(*tokenizer))
