"""Spill files of rows that are sorted by a key, from which a range of keys can be read alone.

A file's batches cover equal shares of its `key_range`. The file is an index followed by an Arrow
stream. The index has the offset and the checksum of each batch. The *header* is the index and the
start of the stream, so the header's schema and any run of batches form a valid stream.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import xxhash

from transforms.encoding.elements import Shard
from transforms.encoding.tasks import PartId
from transforms.passes.base import Pass, Step, compute_digest, read_spill_file, validate_digest
from transforms.state.records import CommitRecord, SpillFile
from transforms.state.store import StateStore

KEY = "\0key"  # No user's field has this name.
type KeyRange = tuple[int, int]
ALL_KEYS = (0, 2**62)
BUCKET_BYTES = 2**25
"""The size of a *bucket*: a range of keys with as many rows as a worker can sort."""

_BATCH_BYTES = 2**16  # The smallest read from a file.
_INDEX_ENTRY = np.dtype([("start", "<u8"), ("end", "<u8"), ("digest", "V16")])


class SortingPass(Pass):
    """A pass whose steps each read one bucket."""

    def plan_split(self, split: str, files: list[SpillFile]) -> Iterator[Step]:
        for key_range, group, bucket_count in group_by_key_range(files):
            for bucket in divide_keys(key_range, bucket_count):
                yield self.create_step(split, group, *bucket)


def divide_keys(key_range: KeyRange, count: int) -> list[KeyRange]:
    low, high = key_range
    bounds = (low + (high - low) * index // count for index in range(count + 1))
    return list(itertools.pairwise(bounds))


def generate_keys(name: str, seed: int, count: int) -> np.ndarray:
    """Return random keys. `RandomState` gives the same stream in every version of NumPy."""
    rng = np.random.RandomState(np.frombuffer(xxhash.xxh3_128_digest(name.encode(), seed), "<u4"))
    return rng.randint(*ALL_KEYS, count, np.int64)


def group_by_key_range(files: list[SpillFile]) -> Iterator[tuple[KeyRange, list[SpillFile], int]]:
    """Yield each key range, the files that cover it, and the number of buckets in them."""
    sorted_files = sorted(files, key=lambda file: file.key_range)
    for key_range, members in itertools.groupby(sorted_files, lambda file: file.key_range):
        group = list(members)
        yield key_range, group, math.ceil(sum(file.size for file in group) / BUCKET_BYTES)


def sort_rows(rows: pa.Table) -> pa.Table:
    return rows.take(np.argsort(rows[KEY].to_numpy(), kind="stable"))


def read_bucket(store: StateStore, step: Step) -> pa.Table:
    """Return the unsorted rows of a step whose parameters are a key range."""
    low, high = step.parameters
    return read_rows(store, [(file, (low, high)) for file in step.sources])


def merge_bucket(owner: Pass, step: Step, kind: str) -> CommitRecord:
    """Write the rows of a step's key range as one sorted file."""
    record = CommitRecord(PartId(step.name))
    low, high = step.parameters
    if rows := sort_rows(read_bucket(owner.store, step)):
        file = write_rows(owner, record.part_id.name, step.split, rows, (low, high), kind)
        record.spill_files.append(file)
    return record


def spill_shard(owner: Pass, shard: Shard, rows: pa.Table, key_range: KeyRange) -> CommitRecord:
    """Write `rows`, which are those of `shard` with their keys, sorted by key."""
    file = write_rows(owner, shard.part_id.name, shard.split, rows, key_range)
    token_count = sum(map(len, shard.input_ids(rows)))
    return CommitRecord(shard.part_id, spill_files=[file], counts={"spilled_tokens": token_count})


def write_rows(
    owner: Pass, name: str, split: str, rows: pa.Table, key_range: KeyRange, kind: str = ""
) -> SpillFile:
    (all_rows,) = rows.combine_chunks().to_batches()
    batch_count = min(all_rows.nbytes // _BATCH_BYTES + 1, len(all_rows))
    index_size = batch_count * _INDEX_ENTRY.itemsize
    sink = pa.BufferOutputStream()
    sink.write(bytes(index_size))
    with pa.ipc.new_stream(sink, all_rows.schema) as writer:
        writer.write_batch(all_rows[:0])  # This puts the schema and dictionaries in the header.
        offsets = [sink.tell()]
        for start, end in (
            all_rows[KEY].to_numpy().searchsorted(divide_keys(key_range, batch_count))
        ):
            writer.write_batch(all_rows[start:end])
            offsets.append(sink.tell())
    data = sink.getvalue()
    np.frombuffer(data, _INDEX_ENTRY, batch_count)[:] = [
        (start, end, xxhash.xxh3_128_digest(data[start:end]))
        for start, end in itertools.pairwise(offsets)
    ]
    return owner.write_spill_file(
        f"{name}.arrow",
        data,
        split,
        kind,
        row_count=len(all_rows),
        key_range=key_range,
        batch_count=batch_count,
        header_size=offsets[0],
        header_digest=compute_digest(data[: offsets[0]]),
    )


def read_rows(store: StateStore, selections: list[tuple[SpillFile, KeyRange]]) -> pa.Table:
    """Return a range of keys from each of some files, in the order of the files."""
    tables = store.map_concurrently(lambda item: _read_key_range(store, *item), selections)
    return pa.concat_tables(tables, promote_options="default")  # This matches columns by name.


def _read_key_range(store: StateStore, file: SpillFile, key_range: KeyRange) -> pa.Table:
    if file.header_size:
        rows = pa.ipc.open_stream(_read_batches(store, file, key_range)).read_all()
    else:  # Format version 2 wrote an Arrow file, with one checksum for all of it.
        rows = pa.ipc.open_file(read_spill_file(store, file)).read_all()
    start, end = rows[KEY].to_numpy().searchsorted(key_range)
    return rows.take(np.arange(start, end))  # A copy frees the other rows.


def _read_batches(store: StateStore, file: SpillFile, key_range: KeyRange) -> bytes:
    """Return a validated Arrow stream with the batches that overlap `key_range`."""
    batch_indices = [
        index
        for index, (low, high) in enumerate(divide_keys(file.key_range, file.batch_count))
        if low < key_range[1] and high > key_range[0]
    ]
    with (store.root / file.path).open() as handle:
        header = handle.read_at(file.header_size, 0)
        validate_digest(store, file, header, file.header_digest)
        entries = np.frombuffer(header, _INDEX_ENTRY, file.batch_count)[batch_indices].tolist()
        offset = entries[0][0] if entries else 0
        data = handle.read_at(entries[-1][1] - offset, offset) if entries else b""
    for start, end, digest in entries:
        validate_digest(store, file, data[start - offset : end - offset], digest.hex())
    return header[file.batch_count * _INDEX_ENTRY.itemsize :] + data
