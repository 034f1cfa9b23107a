"""`ReadText`: files to blocks of records."""

import logging
import os
import weakref
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import apache_beam as beam

from transforms.coders import Block
from transforms.core.errors import BrokerError, InputError, LostError, TokenbeamError, UsageError
from transforms.dataset.ownership import load_ownership
from transforms.encoding.elements import read_blocks
from transforms.encoding.tasks import Task, plan_tasks, plan_units
from transforms.formats import sampling
from transforms.formats.fields import Fields, Kind
from transforms.formats.reader import Reader
from transforms.inputs.expansion import OutputFilter
from transforms.inputs.listing import list_inputs

_Path = str | os.PathLike[str]
OnError = Callable[[str, TokenbeamError], None]

# Units name shards, so those of two transforms must differ, in case they are written together.
_UNITS_SO_FAR: MutableMapping[beam.Pipeline, int] = weakref.WeakKeyDictionary()


@beam.typehints.with_output_types(Block)
class ReadText(beam.PTransform):
    """Reads what `--input` does. A bad record is noted in its block; a bad file raises.

    Args:
        inputs: What to read. It is listed when the transform is made.
        fields: The name of the text field, or a `Tokenize` transform's `fields`.
        **options: The command's flags for input, such as `input_format` and `block_size`.
    """

    def __init__(
        self, inputs: _Path | Sequence[_Path], fields: str | Fields = "text", **options: Any
    ) -> None:
        super().__init__()
        reader = Reader({fields: Kind.TEXT} if isinstance(fields, str) else fields, **options)
        paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        self._inputs = [os.fspath(path) for path in paths]
        listed = list_inputs(self._inputs, reader, OutputFilter(load_ownership))
        for note in listed.remarks:
            logging.getLogger(__name__).warning("%r", note)
        self.files, self._splits = listed.files, listed.splits
        self.reader = sampling.fitted(reader, listed.files, bool(listed.splits))

    def expand(self, begin: Any) -> beam.PCollection[Block]:
        first = _UNITS_SO_FAR.get(begin.pipeline, 0)
        planned = plan_units(self.files, self._splits, [self.reader], first)
        _UNITS_SO_FAR[begin.pipeline] = first + len(planned)
        units = begin | beam.Create(planned, reshuffle=False)
        return units | "Plan" >> beam.FlatMap(plan_tasks, self.reader) | ReadTasks([self.reader])

    def display_data(self) -> dict[str, Any]:
        return {"inputs": ", ".join(self._inputs), "fields": ", ".join(self.reader.fields)}


@beam.typehints.with_output_types(Block)
class ReadTasks(beam.PTransform):
    """`ReadText` for work that is planned already, as that of the command is.

    Args:
        readers: That of each source.
        on_error: Is given the unit and the error of a bad file, in place of raising it.
        is_fingerprinted: Whether the blocks carry the fingerprints of their files.
    """

    def __init__(
        self,
        readers: Sequence[Reader],
        on_error: OnError | None = None,
        is_fingerprinted: bool = False,
    ) -> None:
        super().__init__()
        self._read = _Read(readers, on_error, is_fingerprinted)

    def expand(self, tasks: beam.PCollection[Task]) -> beam.PCollection[Block]:
        return tasks | beam.Reshuffle() | "Read" >> beam.ParDo(self._read)


class _Read(beam.DoFn):
    def __init__(
        self, readers: Sequence[Reader], on_error: OnError | None, is_fingerprinted: bool
    ) -> None:
        self._readers = readers
        self._on_error = on_error
        self._is_fingerprinted = is_fingerprinted

    def process(self, task: Task) -> Iterator[Block]:
        try:
            blocks = read_blocks(task, self._readers[task.source], self._is_fingerprinted)
            is_streamed = (
                task.span is None and len(task.inputs) == 1 and task.inputs[0].is_repeatable
            )
            for block in _one_ahead(blocks) if is_streamed else blocks:
                for name in ("input_bytes", "records_read", "records_blank"):
                    beam.metrics.Metrics.counter("tokenbeam", name).inc(block.counts[name])
                yield block
        except (InputError, BrokerError, UsageError, LostError) as error:
            if not self._on_error:
                raise
            self._on_error(task.part_id.unit_id, error)


def _one_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """A file that cannot be split has one worker, so a second core decompresses it."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while block := coming.result():
            coming = pool.submit(next, blocks, None)
            yield block
