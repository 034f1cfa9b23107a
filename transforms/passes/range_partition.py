"""Narrows the key range of each spill file, for the sorting pass that follows.

If every bucket read from every file, requests would grow with the square of the dataset's size.
The results do not depend on this pass.
"""

import math
from collections.abc import Iterator
from typing import ClassVar

from transforms.core.ragged import offsets_of, runs
from transforms.passes import keyed_files
from transforms.passes.base import Pass, Step
from transforms.state.records import CommitRecord, SpillFile

_MAX_READERS_PER_FILE = 64  # Two of these passes keep that limit for up to 8 TB.


class RangePartition(Pass):
    """Turns n buckets' worth of files into n files, each with an nth of their key range."""

    name: ClassVar[str] = "scatter"

    @property
    def input_kind(self) -> str:
        assert self.next_pass
        return self.next_pass.input_kind

    def plan_split(self, split: str, files: list[SpillFile]) -> Iterator[Step]:
        for key_range, group, bucket_count in keyed_files.group_by_key_range(files):
            if bucket_count <= _MAX_READERS_PER_FILE:
                continue
            fan_out = min(math.ceil(math.sqrt(bucket_count)), _MAX_READERS_PER_FILE)
            byte_offsets = offsets_of([file.size for file in group])
            for start, end in runs(byte_offsets, fan_out * keyed_files.BUCKET_BYTES):
                for subrange in keyed_files.divide_keys(key_range, fan_out):
                    yield self.create_step(split, group[start:end], *subrange)

    def run(self, step: Step) -> CommitRecord:
        return keyed_files.merge_bucket(self, step, step.sources[0].kind)
