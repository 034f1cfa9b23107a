"""Takes elements through some fused steps, in a thread of the launcher or in another process."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam


class Call(NamedTuple):
    dofn: beam.DoFn
    arguments: Sequence[Any]


class Item(NamedTuple):
    """An element, and the number of the step that it is for. After the last, it is a result."""

    step: int
    element: Any


class Worker:
    """It goes an output at a time, so that those of one long element can be shared out."""

    def load(self, calls: Sequence[Call]) -> None:
        self._calls = [call._replace(dofn=copy.copy(call.dofn)) for call in calls]
        for call in self._calls:
            call.dofn.setup()

    def begin(self, item: Item) -> None:
        self._outputs = self._outputs_of(item)

    def advance(self, shares: bool) -> list[Item] | None:
        """The next output if it `shares`, and else that output's results. None at the end."""
        for item in self._outputs:
            return [item] if shares else list(self._results_of(item))
        return None

    def _outputs_of(self, item: Item) -> Iterator[Item]:
        dofn, arguments = self._calls[item.step]
        for output in dofn.process(item.element, *arguments) or ():
            yield Item(item.step + 1, output)

    def _results_of(self, item: Item) -> Iterator[Item]:
        if item.step == len(self._calls):
            yield item
            return
        for output in self._outputs_of(item):
            yield from self._results_of(output)
