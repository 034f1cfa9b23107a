"""The Beam runner for one machine, which `--runner=DirectRunner` stands for.

Beam's own deals work out in advance, cannot turn to processes in the middle of a job, hangs if one
dies, and takes longer to start than a small job takes. This one runs only graphs like the
command's: one chain of bounded steps in the global window.
"""

import collections
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.pipeline import AppliedPTransform
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState

from pipeline.local.pool import Pool
from pipeline.local.worker import Call
from transforms.core.machine import workers

Barrier = Callable[[list[Any]], list[Any]]
"""A step that needs all of its input at once."""


class LocalRunner(PipelineRunner):
    def apply(self, transform: beam.PTransform, input: Any, options: PipelineOptions) -> Any:
        """What it does in one go is not expanded, which would take longer than a small job."""
        if isinstance(transform, beam.Reshuffle | beam.combiners.ToList):
            return beam.PCollection.from_(input)
        return super().apply(transform, input, options)

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> Result:
        size = max(options.view_as(DirectOptions).direct_num_workers, 0) or workers()
        return Result(list(_steps(pipeline.transforms_stack[0])), Pool(size))


class Result(PipelineResult):
    """The work is done while someone waits for it."""

    def __init__(self, steps: list[Call | Barrier], pool: Pool) -> None:
        super().__init__(PipelineState.RUNNING)
        self._steps, self._pool = steps, pool

    def wait_until_finish(self, duration: Any = None) -> str:
        elements: list[Any] = []
        try:
            for are_calls, steps in itertools.groupby(self._steps, lambda s: isinstance(s, Call)):
                fused: list[Any] = list(steps)
                if are_calls:
                    elements = self._pool.run(fused, elements)
                else:
                    for barrier in fused:
                        elements = barrier(elements)
        finally:
            self._pool.stop()
        self._state = PipelineState.DONE
        return self.state

    def cancel(self) -> None:
        self._pool.stop()
        self._state = PipelineState.CANCELLED


def _steps(applied: AppliedPTransform) -> Iterator[Call | Barrier]:
    """In the order in which they were applied."""
    match transform := applied.transform:
        case beam.Impulse():
            yield lambda _: [b""]
        case beam.Reshuffle():
            yield list
        case beam.GroupByKey():
            yield _grouped
        case beam.combiners.ToList():
            yield lambda elements: [elements]
        case beam.WindowInto() if transform.windowing.is_default():
            pass
        case beam.ParDo() if not applied.side_inputs:
            yield Call(transform.dofn, transform.args)
        case _ if applied.parts or set(applied.outputs.values()) <= set(applied.inputs):
            for part in applied.parts:
                yield from _steps(part)
        case _:
            raise NotImplementedError(f"The local runner cannot run {applied.full_label}.")


def _grouped(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, list[Any]]]:
    groups = collections.defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return list(groups.items())
