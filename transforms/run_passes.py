"""`RunPasses`: runs some passes over a whole dataset, one after the other."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam

from transforms.passes import chains
from transforms.passes.base import Step
from transforms.state.records import CommitRecord
from transforms.state.store import StateStore

OpenStore = Callable[[], StateStore]
"""Returns the store of the run, on a worker."""

PlanSteps = Callable[[StateStore], list[Step]]


class RunPasses(beam.PTransform):
    """Starts when it gets its one element, and gives one element when it is done.

    Args:
        plan_steps: Returns the pending steps of the first unfinished pass.
        pass_count: How many passes the job may need.
    """

    def __init__(self, open_store: OpenStore, plan_steps: PlanSteps, pass_count: int) -> None:
        super().__init__()
        self._open_store = open_store
        self._plan_steps = plan_steps
        self._pass_count = pass_count

    def expand(self, ready: beam.PCollection[Any]) -> beam.PCollection[Any]:
        # Plain groupings spread the steps and wait for them. Beam's composites for that would take
        # longer to build than a small job takes to run.
        for number in range(1, self._pass_count + 1):
            ready = (
                ready
                | f"Plan{number}" >> beam.FlatMap(_key_steps, self._open_store, self._plan_steps)
                | f"Spread{number}" >> beam.GroupByKey()
                | f"Run{number}" >> beam.Map(_run_steps)
                | f"Wait{number}" >> beam.GroupByKey()
            )
        return ready


def increment_counters(record: CommitRecord) -> None:
    if record.counts["rows"]:
        for name in ("rows", "tokens", "padding_tokens"):
            beam.metrics.Metrics.counter("tokenbeam", name).inc(record.counts[name])


def _key_steps(_: Any, open_store: OpenStore, plan_steps: PlanSteps) -> Iterator[tuple[str, Any]]:
    """Yield at least one element, so that the next pass starts."""
    store = open_store()
    yield "", None
    for step in plan_steps(store):
        yield step.name, (store, step)


def _run_steps(group: tuple[str, Iterable[Any]]) -> tuple[int, int]:
    for store, step in filter(None, group[1]):
        if record := chains.run_step(store, step):
            increment_counters(record)
    return 0, 0
