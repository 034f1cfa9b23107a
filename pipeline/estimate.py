"""A source's totals, from samples across its input."""

import bisect
import collections
import dataclasses
import itertools
from collections.abc import Iterator

from pipeline.job import Job
from transforms.encoding.elements import make_shards, read_blocks
from transforms.encoding.tasks import Task, WorkUnit, plan_tasks, plan_units
from transforms.formats.reader import Reader
from transforms.recipes.maker import RowMaker
from transforms.recipes.screening import Verdicts

Totals = dict[str, float]
"""By the names of a dataset's counts, and `size` for its bytes."""

_SAMPLES = 16
_SAMPLE_BYTES = 2**20
_BLOCKS_READ = 24  # Only the first is tokenized; the others show how well the file is compressed.


def by_source(job: Job, makers: list[RowMaker]) -> list[Totals]:
    """Samples cannot show duplicates, and the mix is not applied."""
    return [_totals(job, source, maker) for source, maker in enumerate(makers)]


def _totals(job: Job, source: int, maker: RowMaker) -> Totals:
    reader = job.readers[source]
    reader = dataclasses.replace(reader, block_size=min(reader.block_size, _SAMPLE_BYTES))
    units = plan_units(job.inputs.of_source(source), job.inputs.splits, [reader] * (source + 1))
    found: Totals = collections.defaultdict(float)
    for task, stands_for in _samples(units, reader):
        blocks = list(itertools.islice(read_blocks(judged(job, task), reader), _BLOCKS_READ))
        held = [sum(batch.size for batch in block.batches) for block in blocks]
        stored = sum(block.size for block in blocks)
        scale = stands_for / max(stored, 1) * sum(held) / max(held[0], 1)
        for shard in make_shards(blocks[0], maker):
            size = sum(map(len, shard.files(job.options.output_format).values()))
            counts = shard.counts + shard.row_counts + collections.Counter(size=size)
            for name, count in counts.items():
                found[name] += count * scale
    return found


def judged(job: Job, task: Task) -> Task:
    """With as much of the selection as is known before the job runs."""
    if not (evaluation := job.evaluation):
        return task
    return task._replace(select_records=lambda *_: Verdicts(evaluation=lambda: evaluation))


def _samples(units: list[WorkUnit], reader: Reader) -> Iterator[tuple[Task, float]]:
    """Tasks at even steps through the stored bytes, each with the bytes that it stands for."""
    ends = list(itertools.accumulate(sum(file.size for file in unit.inputs) for unit in units))
    if len(units) <= _SAMPLES and sum(ends[-1:]) <= _SAMPLES * reader.block_size:
        yield from ((task, task.size) for unit in units for task in plan_tasks(unit, reader))
        return
    chosen: collections.Counter[Task] = collections.Counter()
    for place in (ends[-1] * (2 * n + 1) // (2 * _SAMPLES) for n in range(_SAMPLES)):
        number = bisect.bisect(ends, place)
        start, tasks = ends[number - 1] if number else 0, list(plan_tasks(units[number], reader))
        chosen[tasks[len(tasks) * (place - start) // (ends[number] - start)]] += 1
    yield from ((task, times * ends[-1] / _SAMPLES) for task, times in chosen.items())
