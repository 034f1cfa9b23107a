"""Commit records: what a part, a work unit or a pass step wrote, in a form that can be summed."""

import collections
import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec
import pyarrow as pa

from transforms.encoding.fingerprints import FileFingerprint
from transforms.encoding.tasks import PartId

MAX_EXAMPLES = 5
MAX_NOTES = 1000


class DataFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """A finished file: a shard, its provenance, a list of unused records, or the tokenizer.

    Attributes:
        path: Its final path, relative to the output directory.
        staged_path: The path in the state at which it stays until it is published, if any.
        record_count: The length of a list of unused records.
    """

    path: str
    size: int
    sha256: str
    row_count: int | None = msgspec.field(default=None, name="rows")
    token_count: int | None = msgspec.field(default=None, name="tokens")
    record_count: int | None = msgspec.field(default=None, name="records")
    staged_path: str | None = None

    @classmethod
    def from_content(cls, path: str, data: bytes | pa.Buffer, **fields: Any) -> DataFile:
        return cls(path, len(data), hashlib.sha256(data).hexdigest(), **fields)

    def to_manifest_entry(self) -> dict[str, Any]:
        return msgspec.to_builtins(msgspec.structs.replace(self, staged_path=None))


class SpillFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """An intermediate file that a pass reads.

    Attributes:
        kind: Selects the pass that reads the file.
        padded_token_count: The tokens of all sequences, with padding.
        key_range: The range of sort keys that the file covers.
        batch_count: The number of separately readable batches, which divide `key_range` evenly.
        header_size: The length of the header that has the checksums of those batches.
        pool_index: For token counts, the index of the sampling pool.
    """

    path: str
    size: int
    digest: str
    kind: str
    split: str
    row_count: int = 0
    token_count: int = 0
    padded_token_count: int = 0
    row_group_count: int = 0
    key_range: tuple[int, int] = (0, 0)
    batch_count: int = 0
    header_size: int = 0
    header_digest: str = ""
    pool_index: int = 0

    @property
    def stem(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def extension(self) -> str:
        return self.path.rpartition(".")[2]


class RecordExample(msgspec.Struct, frozen=True, omit_defaults=True):
    """A rejected or contaminated record, without its content."""

    source: str
    line: int
    reason: str | None = None
    code: str | None = None
    matches: str | None = None


class CommitRecord(msgspec.Struct, omit_defaults=True):
    """The result of some work. The store shares instances, so a stored record is never modified.

    Attributes:
        generation_id: Identifies the generation, and thereby the settings, that the work is for.
        pending_lists: A part's unused records, with line numbers that are relative to its block.
        line_count: The lines of a part that the line numbers of later blocks leave out.
        span_line_offsets: For a work unit, the number of lines before each of its spans.
    """

    part_id: PartId
    generation_id: str = ""
    data_files: list[DataFile] = []
    spill_files: list[SpillFile] = []
    pending_lists: list[DataFile] = []
    counts: dict[str, int] = {}
    notes: list[str] = []
    first_rejections: list[RecordExample] = []
    first_matches: list[RecordExample] = []
    line_count: int = 0
    span_line_offsets: list[int] = []
    fingerprints: list[FileFingerprint] = []

    def __post_init__(self) -> None:
        self.counts = collections.Counter(self.counts)

    @property
    def name(self) -> str:
        """The id of its work unit, or the name of its step."""
        return self.part_id.unit_id

    def add_counts(self, counts: dict[str, int]) -> None:
        for name, count in counts.items():
            self.counts[name] += count


def sum_records(records: Iterable[CommitRecord], name: str = "") -> CommitRecord:
    """Return a record with the files, counts, notes and first examples of all `records`."""
    total = CommitRecord(PartId(name))
    for record in records:
        total.data_files += record.data_files
        total.spill_files += record.spill_files
        total.add_counts(record.counts)
        total.notes += record.notes
        total.first_rejections += record.first_rejections
        total.first_matches += record.first_matches
    total.notes = list(dict.fromkeys(total.notes))
    del total.first_rejections[MAX_EXAMPLES:]
    del total.first_matches[MAX_EXAMPLES:]
    return total


def find_complete_blocks(part_records: Iterable[CommitRecord]) -> dict[int, set[int]]:
    """Return, by span index, the indices of the blocks that have a record for every part."""
    record_counts = collections.Counter(
        (record.part_id.span_index, record.part_id.block_index, record.part_id.part_count)
        for record in part_records
    )
    blocks = collections.defaultdict(set)
    for (span_index, block_index, part_count), record_count in record_counts.items():
        if record_count == part_count:
            blocks[span_index].add(block_index)
    return blocks


def find_complete_spans(part_records: list[CommitRecord]) -> set[int]:
    blocks = find_complete_blocks(part_records)
    part_ids = (record.part_id for record in part_records)
    return {
        part_id.span_index
        for part_id in part_ids
        if part_id.is_last_block and len(blocks[part_id.span_index]) == part_id.block_index + 1
    }


def is_unit_complete(part_records: list[CommitRecord]) -> bool:
    if not part_records:
        return False
    return len(find_complete_spans(part_records)) == part_records[0].part_id.span_count
