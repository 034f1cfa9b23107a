"""What comes before a step in a graph, so that a mistake fails while the graph is built."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam


def upstream[T: beam.PTransform](elements: beam.PCollection[Any], kind: type[T]) -> list[T]:
    """The nearest transforms of one kind from which the elements descend."""
    wholes = (_around(step, kind) for step in _steps(elements, lambda step: _around(step, kind)))
    return list(dict.fromkeys(filter(None, wholes)))


def ancestors(elements: beam.PCollection[Any]) -> Iterator[beam.PTransform]:
    """Every transform from which the elements descend, composites too. Some come twice."""
    for step in _steps(elements, lambda _: False):
        while step:
            yield from filter(None, [step.transform])
            step = step.parent


def maker_of[T: beam.PTransform](elements: beam.PCollection[Any], kind: type[T]) -> T | None:
    """The transform that gives these very elements, if it is of this kind."""
    return _around(elements.producer, kind)


def _steps(elements: beam.PCollection[Any], is_last: Callable[[Any], object]) -> Iterator[Any]:
    seen, waiting = set(), [elements]
    while waiting:
        step: Any = waiting.pop().producer
        if step is not None and step not in seen:
            seen.add(step)
            yield step
            waiting += () if is_last(step) else reversed(step.inputs)


def _around[T: beam.PTransform](step: Any, kind: type[T]) -> T | None:
    while step and not isinstance(step.transform, kind):
        step = step.parent
    return step.transform if step else None
