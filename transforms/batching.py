"""Gathers a user's own strings or dicts into blocks, each within one window."""

import datetime
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.util import WithSharedKey
from apache_beam.transforms.window import IntervalWindow

from transforms.core.errors import UsageError
from transforms.core.objects import to_json
from transforms.encoding.elements import Block
from transforms.encoding.tasks import PartId
from transforms.formats.fields import Fields, find_name
from transforms.formats.records import from_objects

_BYTES_PER_ELEMENT = 100  # What even an empty one costs as a Python object.


@beam.typehints.with_output_types(Block)
class ToBlocks(beam.PTransform):
    def __init__(self, fields: Fields, size: int, seconds: float) -> None:
        super().__init__()
        self._fields, self._size, self._seconds = fields, size, seconds

    def expand(self, elements: beam.PCollection[Any]) -> beam.PCollection[Block]:
        if elements.is_bounded or not self._seconds:  # These batches end with their bundle.
            batches = elements | beam.BatchElements(
                self._size, self._size, element_size_fn=_size, record_metrics=False
            )
        else:
            keyed = elements | beam.ParDo(WithSharedKey()).with_output_types(tuple[Any, Any])
            batches = keyed | "Batch" >> beam.ParDo(_BatchAcrossBundles(self._size, self._seconds))
        return batches | "Parse" >> beam.Map(_block, self._fields)


class _BatchAcrossBundles(beam.DoFn):
    """A stream's bundles are tiny. Beam's own stateful batching counts elements, not bytes."""

    _HELD = userstate.BagStateSpec("held", beam.coders.FastPrimitivesCoder())
    _SIZE = userstate.ReadModifyWriteStateSpec("size", beam.coders.VarIntCoder())
    _WINDOW_END = userstate.TimerSpec("window_end", TimeDomain.WATERMARK)
    _DEADLINE = userstate.TimerSpec("deadline", TimeDomain.REAL_TIME)

    def __init__(self, size: int, seconds: float) -> None:
        self._size, self._seconds = size, seconds

    def process(
        self,
        keyed: tuple[Any, Any],
        window: Any = beam.DoFn.WindowParam,
        held: Any = beam.DoFn.StateParam(_HELD),
        size: Any = beam.DoFn.StateParam(_SIZE),
        window_end: Any = beam.DoFn.TimerParam(_WINDOW_END),
        deadline: Any = beam.DoFn.TimerParam(_DEADLINE),
    ) -> Iterator[list[Any]]:
        before = size.read() or 0
        if not before:
            window_end.set(window.max_timestamp())
            deadline.set(time.time() + self._seconds)
        held.add(keyed[1])
        size.write(before + _size(keyed[1]))
        if size.read() >= self._size:
            yield from self._flush(held, size)

    @userstate.on_timer(_WINDOW_END)
    def _at_window_end(
        self, held: Any = beam.DoFn.StateParam(_HELD), size: Any = beam.DoFn.StateParam(_SIZE)
    ) -> Iterator[list[Any]]:
        return self._flush(held, size)

    @userstate.on_timer(_DEADLINE)
    def _at_deadline(
        self, held: Any = beam.DoFn.StateParam(_HELD), size: Any = beam.DoFn.StateParam(_SIZE)
    ) -> Iterator[list[Any]]:
        return self._flush(held, size)

    def _flush(self, held: Any, size: Any) -> Iterator[list[Any]]:
        batch = list(held.read())
        held.clear()
        size.clear()
        if batch:
            yield batch


def _size(element: Any) -> int:
    return len(element if isinstance(element, str | bytes) else repr(element)) + _BYTES_PER_ELEMENT


def _block(batch: list[Any], fields: Fields, window: Any = beam.DoFn.WindowParam) -> Block:
    """A batch has no identity, so its name is new: its window's start, then a random part."""
    is_timed = isinstance(window, IntervalWindow)
    start = window.start.to_utc_datetime() if is_timed else datetime.datetime.now(datetime.UTC)
    part_id = PartId(f"{start:%Y%m%dT%H%M%S}_{uuid.uuid4().hex}")
    beam.metrics.Metrics.counter("tokenbeam", "records_read").inc(len(batch))
    batch = [e.decode(errors="surrogateescape") if isinstance(e, bytes) else e for e in batch]
    source = f"batch {part_id.unit_id}"
    return Block(part_id, [from_objects(source, batch, fields, list(map(_raw, batch)))])


def _raw(element: Any) -> str:
    if isinstance(element, str):
        return element
    if isinstance(element, Block):
        raise TypeError(
            "Tokenize cannot tell that it gets blocks: "
            "add .with_output_types(Block) to the step before."
        )
    return to_json(element)


def refuse_frames(values: Sequence[Any], fields: Fields) -> None:
    """`beam.Create` goes through a data frame, which gives its columns, or their names."""
    are_names = set(map(type, values)) == {str} and len(set(values)) == len(values)
    is_named = are_names and any(find_name(path.partition(".")[0], values) for path in fields)
    if is_named or any(hasattr(each, "__arrow_c_stream__") for each in values[:1]):
        raise UsageError(
            "beam.Create was given a data frame, so it has the frame's columns or their names, "
            "not its rows. Give it frame.to_dict('records'), or use tokenbeam.tokenize."
        )
