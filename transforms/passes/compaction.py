"""Compacts parts into shards of about `--shard_size`. A part is encoded once, and then copied."""

import collections
import copy
import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import pyarrow as pa

from transforms import storage
from transforms.encoding import paths, provenance
from transforms.encoding.elements import Shard
from transforms.encoding.tasks import PartId
from transforms.formats import shards
from transforms.formats.shards.source import Source
from transforms.passes.base import Pass, Step, read_spill_file
from transforms.rows import padding, sharding
from transforms.state.records import CommitRecord, DataFile, SpillFile, sum_records
from transforms.state.store import PROVENANCE, STAGED, StateStore
from transforms.storage import Stream

MAX_ROW_GROUPS = 2**15 - 1  # arrow-rs numbers a file's row groups with a signed 16-bit integer.

_SHARD_BYTES_PER_PART_TOKEN = 30  # This gives a shard several parts, in any format.
_MIN_SHARD_TOKENS = 2**18  # Megatron fails on a shard that is shorter than a training sequence.
_READ_AHEAD_PARTS = 8

type Part = list[SpillFile]
"""The files of one part. Its provenance is a separate file, and so is Megatron's index."""


class CompactParts(Pass):
    name: ClassVar[str] = "join"
    spill_kind: ClassVar[str] = "part"

    def accept(self, shard: Shard) -> CommitRecord:
        return sum_records(map(self._encode_part, self._divide_part(shard)))

    def plan_split(self, split: str, files: list[SpillFile]) -> Iterator[Step]:
        parts = [list(group) for _, group in itertools.groupby(files, lambda file: file.stem)]
        first_number = self.segment.first_shard_numbers.get(split, 0)
        for number, group in enumerate(self._group_parts(parts), first_number):
            step = self.create_step(split, [file for part in group for file in part], number)
            stem = paths.get_compacted_stem(split, self.store.generation, number)
            yield step._replace(output_stem=stem)

    def run(self, step: Step) -> CommitRecord:
        files = [self._write_file(step, extension) for extension in list_extensions(step)]
        return CommitRecord(PartId(step.name), data_files=files)

    @property
    def _batch_size(self) -> int:
        """The number of rows that are padded alike, and so must stay in one shard."""
        recipe = self.settings.recipe
        return recipe.batch_size if recipe.padding == "longest" else 1

    def _divide_part(self, shard: Shard) -> Iterator[Shard]:
        rows = shard.rows
        assert rows
        max_tokens = max(self.job.shard_bytes // _SHARD_BYTES_PER_PART_TOKEN, 1)
        bounds = {0, len(rows)}
        if max_tokens < sharding.MOST_TOKENS:
            settings = self.settings
            ranges = sharding.ranges_of(settings.layout, settings.recipe, rows, max_tokens)
            bounds.update(start - start % self._batch_size for start, _ in ranges)
        for index, (start, end) in enumerate(itertools.pairwise(sorted(bounds))):
            part_id = copy.replace(shard.part_id, piece_index=index)
            yield dataclasses.replace(shard, part_id=part_id, rows=rows[start:end])

    def _encode_part(self, shard: Shard) -> CommitRecord:
        layout = self.settings.layout
        counts = shard.row_counts
        padded_token_count = sum(
            int(padding.lengths_of(layout, shard.table, sequence).sum())
            for sequence in layout.sequences
        )
        contents = shard.files(self.job.output_format, is_traced=bool(self.job.sources))
        files = [
            self.write_spill_file(
                f"{shard.part_id.name}.{extension}",
                data,
                shard.split,
                row_count=counts["rows"],
                token_count=counts["tokens"],
                padded_token_count=padded_token_count,
                row_group_count=shards.count_row_groups(extension, data),
            )
            for extension, data in contents.items()
        ]
        return CommitRecord(shard.part_id, spill_files=files, counts=counts)

    def _group_parts(self, parts: list[Part]) -> list[list[Part]]:
        """End each shard at the part that brings it closest to the target size."""
        max_padded_tokens = self.settings.recipe.max_shard_tokens or math.inf
        remaining_tokens = sum(part[0].token_count for part in parts)
        groups: list[list[Part]] = []
        size = token_count = padded_token_count = row_group_count = 0
        for part in parts:
            file = part[0]
            part_size = sum(file.size for file in part if file.extension != provenance.EXTENSION)
            is_remainder_large = remaining_tokens > min(_MIN_SHARD_TOKENS, token_count // 10)
            if (
                not groups
                or (size + part_size / 2 > self.job.shard_bytes and is_remainder_large)
                or groups[-1][-1][0].row_count % self._batch_size
                or padded_token_count + file.padded_token_count > max_padded_tokens
                or row_group_count + file.row_group_count > MAX_ROW_GROUPS
            ):
                groups.append([])
                size = token_count = padded_token_count = row_group_count = 0
            groups[-1].append(part)
            size += part_size
            token_count += file.token_count
            padded_token_count += file.padded_token_count
            row_group_count += file.row_group_count
            remaining_tokens -= file.token_count
        return groups

    def _write_file(self, step: Step, extension: str) -> DataFile:
        sources = [file for file in step.sources if file.extension == extension]
        row_count = sum(file.row_count for file in sources)
        path = get_output_path(self.store, step.output_stem, extension)
        staged_path = None
        if stages_shards(self.store) and not paths.is_state(path):
            staged_path = self.store.get_path(f"{STAGED}/{step.name}/shard-{extension}")
        size = 0
        sha256 = hashlib.sha256()

        def generate_chunks() -> Iterator[bytes | pa.Buffer]:
            nonlocal size
            open_sources = functools.partial(self._open_sources, sources)
            chunks = shards.join(extension, open_sources, row_count, self.settings.largest_id)
            # Hashing takes as long as copying, and a split may have only this one step.
            with ThreadPoolExecutor(1) as pool:
                hashing = pool.submit(sha256.update, b"")
                for chunk in chunks:
                    hashing.result()
                    hashing = pool.submit(sha256.update, chunk)
                    size += len(chunk)
                    yield chunk
            self.store.validate_lease()  # An error here aborts the upload before it is visible.

        stream = Stream(generate_chunks, sum(file.size for file in sources))
        self.store.write_file(staged_path or path, stream)
        token_count = sum(file.token_count for file in sources)
        return DataFile(path, size, sha256.hexdigest(), row_count, token_count, None, staged_path)

    def _open_sources(self, files: list[SpillFile]) -> Iterator[Source]:
        read = functools.partial(read_spill_file, self.store)
        buffers = storage.map_concurrently(read, files, self.store.root.is_local, _READ_AHEAD_PARTS)
        for file, buffer in zip(files, buffers, strict=True):
            self.store.validate_lease(allow_cached=True)
            yield Source(pa.BufferReader(buffer), file.row_count, file.token_count)


def stages_shards(store: StateStore) -> bool:
    """Return True if a shard stays in the state until its manifest is written.

    A disk renames a file for free. An object store would copy it, so there a shard is written to
    its final path, which is claimed first.
    """
    return store.root.is_local


def count_shards(steps: Iterable[Step]) -> collections.Counter[str]:
    return collections.Counter(step.split for step in steps if step.pass_name == CompactParts.name)


def list_extensions(step: Step) -> list[str]:
    return list(dict.fromkeys(file.extension for file in step.sources))


def get_output_path(store: StateStore, stem: str, extension: str) -> str:
    """Return the path of one file of a shard. Its provenance is in the state, not beside it."""
    if extension == provenance.EXTENSION:
        return store.get_path(f"{PROVENANCE}/{stem}.{extension}")
    return f"{stem}.{extension}"
