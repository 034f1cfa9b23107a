"""Makes every shard start with a batch, for rows that are padded to the longest in their batch."""

import itertools
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from transforms.core.ragged import offsets_of
from transforms.encoding.elements import Shard
from transforms.passes import keyed_files
from transforms.passes.base import Pass, Step
from transforms.rows import sharding
from transforms.state.records import CommitRecord, SpillFile

_MIN_STEP_BYTES = 2**23
_MAX_STEP_BYTES = 2**26  # Only a batch that is larger than this is divided.


class AlignBatches(Pass):
    """Reads unpadded rows, whose key is their index in their file."""

    name: ClassVar[str] = "batch"
    spill_kind: ClassVar[str] = "unpadded"

    def accept(self, shard: Shard) -> CommitRecord:
        assert shard.rows
        rows = shard.rows.append_column(keyed_files.KEY, [np.arange(len(shard.rows))])
        return keyed_files.spill_shard(self, shard, rows, (0, len(rows)))

    def plan_split(self, split: str, files: list[SpillFile]) -> Iterator[Step]:
        row_offsets = offsets_of([file.row_count for file in files])
        bounds = [0]
        step_bytes = 0
        for file, end in zip(files, row_offsets[1:].tolist(), strict=True):
            step_bytes += file.size
            aligned_end = end - (end - bounds[-1]) % self.settings.recipe.batch_size
            has_batch = aligned_end > bounds[-1]
            if step_bytes >= (_MIN_STEP_BYTES if has_batch else _MAX_STEP_BYTES):
                bounds.append(aligned_end if has_batch else end)
                step_bytes = 0
        for start, end in itertools.pairwise(sorted({*bounds, int(row_offsets[-1])})):
            first_index, last_index = row_offsets.searchsorted([start, end - 1], "right") - 1
            skipped_rows = start - int(row_offsets[first_index])
            sources = files[first_index : last_index + 1]
            yield self.create_step(split, sources, skipped_rows, skipped_rows + end - start)

    def run(self, step: Step) -> CommitRecord:
        start, end = step.parameters
        recipe = self.settings.recipe
        row_offsets = offsets_of([file.row_count for file in step.sources]).tolist()
        key_ranges = ((start - offset, end - offset) for offset in row_offsets)
        selections = list(zip(step.sources, key_ranges, strict=False))
        rows = keyed_files.read_rows(self.store, selections).drop_columns(keyed_files.KEY)
        ranges = sharding.ranges_of(self.settings.layout, recipe, rows, multiple=recipe.batch_size)
        return self.forward_all(step, self.slice_rows(step, rows, ranges))
