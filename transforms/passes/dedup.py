"""`--dedup`: sorts a hash of each record's text, and lists the later copies in each block.

Records are filtered by length only when they are tokenized, which comes later. So a later copy is
noted with the limits that the earlier ones must pass, and stays if none of them does.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
import xxhash

from transforms.core.columns import iterate_bytes
from transforms.core.errors import UsageError
from transforms.core.ragged import offsets_of
from transforms.encoding.elements import Block, read_blocks
from transforms.encoding.tasks import PartId
from transforms.passes import keyed_files
from transforms.passes.base import ALL_SPLITS, Pass, Step, get_pass_name
from transforms.passes.keyed_files import ALL_KEYS, KEY
from transforms.recipes.examples import RecordBatch
from transforms.recipes.screening import NO_VERDICTS, Screening
from transforms.rows.options import Limits
from transforms.rows.splits import TRAIN
from transforms.state.job_metadata import JobMetadata
from transforms.state.records import CommitRecord, SpillFile
from transforms.state.store import StateStore

DUPLICATES_KIND = "duplicates"
_HASHES_KIND = "hashes"
_COPIES_KIND = "copies"
_MAX_LIMIT_COUNT = 63  # Each has one bit in an integer.
_WITHIN_UNIT_BITS = 38  # Of a block's number, for its span and its index in it.
# Among copies, the lowest rank comes first. Each named split has a negative rank of its own.
_DRAWN_VALIDATION_RANK, _TRAIN_RANK, _INVALID_RANK = range(3)
_SCRAMBLER = 0x9E3779B97F4A7C15  # Odd, so that no two blocks get the same key.


class HashRecords(Pass):
    name: ClassVar[str] = "fingerprint"

    def plan_steps(self, files: list[SpillFile]) -> Iterable[Step]:
        _validate_limit_count(self.job)
        return map(self.create_input_step, self.tasks)

    def run(self, step: Step) -> CommitRecord:
        assert step.task
        record = CommitRecord(PartId(step.name))
        for block in read_blocks(step.task, self.job.readers[step.task.source]):
            if entries := self._create_entries(block):
                # Copies within a block go at once, so that a common text cannot flood one bucket.
                name = PartId(step.name, block_index=block.part_id.block_index).name
                originals, copies = _separate_copies(keyed_files.sort_rows(entries))
                record.spill_files += [
                    keyed_files.write_rows(
                        self, name, ALL_SPLITS, originals, ALL_KEYS, _HASHES_KIND
                    ),
                    *_write_copies(self, f"{name}-1", copies),
                ]
        return record

    def _create_entries(self, block: Block) -> pa.Table | None:
        recipe = self.job.sources[block.source].settings.recipe
        screened = Screening(recipe, block.table, block.split, NO_VERDICTS)
        if not (count := len(screened.table)):
            return None
        if block.split == TRAIN:
            ranks = np.where(screened.is_train, _TRAIN_RANK, _DRAWN_VALIDATION_RANK)
        else:
            ranks = np.full(count, -1 - (xxhash.xxh32_intdigest(block.split.encode()) >> 1))
        batch = RecordBatch(screened.table, block.split)
        recipe.validate_targets(batch)
        ranks[list(batch.reasons)] = _INVALID_RANK
        high, low = _hash_rows(list(recipe.copy_key(screened.table))).T
        return pa.table(
            {
                KEY: high & (ALL_KEYS[1] - 1),
                "top": (high >> 62).astype(np.int8),
                "low": low,
                "rank": ranks.astype(np.int32),
                "block": np.full(count, _get_block_number(block.part_id)),
                "index": screened.indices.astype(np.int32),
                "limits": np.full(count, self.job.length_limits.index(recipe.limits), np.int8),
            }
        )


class FindDuplicates(keyed_files.SortingPass):
    name: ClassVar[str] = "compare"
    spill_kind: ClassVar[str] = _HASHES_KIND

    def run(self, step: Step) -> CommitRecord:
        part_id = PartId(step.name)
        entries = keyed_files.sort_rows(keyed_files.read_bucket(self.store, step))
        _, copies = _separate_copies(entries)
        return CommitRecord(part_id, spill_files=_write_copies(self, part_id.name, copies))


class GroupDuplicates(keyed_files.SortingPass):
    """Sorts the copies by the block that contains them."""

    name: ClassVar[str] = "gather"
    spill_kind: ClassVar[str] = _COPIES_KIND

    def run(self, step: Step) -> CommitRecord:
        return keyed_files.merge_bucket(self, step, DUPLICATES_KIND)


def select_hash_files(records: Iterable[CommitRecord]) -> list[SpillFile]:
    """Return the output of `HashRecords`, with which records that are added later are compared."""
    hash_records = (record for record in records if get_pass_name(record.name) == HashRecords.name)
    return [file for record in hash_records for file in record.spill_files]


def read_later_copies(
    store: StateStore, files: Sequence[SpillFile], limits: Sequence[Limits], block_id: PartId
) -> dict[Limits, np.ndarray]:
    """Return a block's `Verdicts.later_copies`, from the files that `GroupDuplicates` wrote."""
    key = int(_scramble_block_numbers(np.array([_get_block_number(block_id)]))[0])
    selections = [
        (file, (key, key + 1)) for file in files if file.key_range[0] <= key < file.key_range[1]
    ]
    if not selections:
        return {}
    copies = keyed_files.read_rows(store, selections)
    indices = copies["index"].to_numpy()
    earlier_limits = copies["earlier"].to_numpy()
    return {limit: indices[((earlier_limits >> bit) & 1) == 1] for bit, limit in enumerate(limits)}


def _validate_limit_count(job: JobMetadata) -> None:
    if len(job.length_limits) > _MAX_LIMIT_COUNT:
        raise UsageError(
            f"With --dedup, sources can have {_MAX_LIMIT_COUNT} different limits on length."
        )


def _hash_rows(columns: list[pa.Array]) -> np.ndarray:
    """Return 128 bits for each row, as two integers."""

    def digests(column: pa.Array) -> Iterator[bytes]:
        return map(xxhash.xxh3_128_digest, iterate_bytes(column, strips_whitespace=True))

    row_digests, *others = map(digests, columns)
    if others:
        row_digests = map(
            xxhash.xxh3_128_digest, map(b"".join, zip(row_digests, *others, strict=True))
        )
    return np.frombuffer(b"".join(row_digests), "<i8").reshape(-1, 2)


def _separate_copies(entries: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Divide sorted entries into originals and copies.

    A copy's `earlier` has a bit for the length limits of each earlier record with its text.
    """
    is_tied = np.diff(entries[KEY].to_numpy(), prepend=-1, append=-1) == 0
    tied_indices = np.flatnonzero(is_tied[1:] | is_tied[:-1])
    key, top, low, rank, block, index, limits = (
        column.to_numpy() for column in entries.take(tied_indices).columns
    )
    order = np.lexsort([index, block, rank, low, top, key])
    opens = np.any(
        [np.diff(part[order], prepend=~part[order[:1]]) for part in (key, top, low)], axis=0
    )
    # A record of a named split is compared only with that split. Any other is compared with all.
    opens_named_split = (rank[order] < 0) & (np.diff(rank[order], prepend=0) != 0)
    first_of_text = np.flatnonzero(opens)[opens.cumsum() - 1]
    opens |= opens_named_split
    first_of_split = np.flatnonzero(opens)[opens.cumsum() - 1]
    firsts = np.where(rank[order] < 0, first_of_split, first_of_text)
    earlier = np.zeros(len(order), np.int64)
    for limit_index in np.unique(limits).tolist():
        before = offsets_of(limits[order] == limit_index)[:-1]
        earlier |= (before > before[firsts]).astype(np.int64) << limit_index
    later = order[~opens]
    copies = {
        KEY: _scramble_block_numbers(block[later]),
        "index": index[later],
        "earlier": earlier[~opens],
    }
    return entries.take(np.delete(np.arange(len(entries)), tied_indices[later])), pa.table(copies)


def _write_copies(owner: Pass, name: str, copies: pa.Table) -> list[SpillFile]:
    if not copies:
        return []
    rows = keyed_files.sort_rows(copies)
    return [keyed_files.write_rows(owner, name, ALL_SPLITS, rows, ALL_KEYS, _COPIES_KIND)]


def _get_block_number(block_id: PartId) -> int:
    """Return a number in the order of the input. A unit of many spans has few blocks in each."""
    block_bits = _WITHIN_UNIT_BITS - (block_id.span_count - 1).bit_length()
    unit_bits = int(block_id.unit_id) << _WITHIN_UNIT_BITS
    return unit_bits | (block_id.span_index << block_bits) | block_id.block_index


def _scramble_block_numbers(blocks: np.ndarray) -> np.ndarray:
    """Return keys that are spread evenly over the whole key range."""
    scrambled = blocks.astype(np.uint64) * np.uint64(_SCRAMBLER)
    return scrambled.astype(np.int64) & (ALL_KEYS[1] - 1)
