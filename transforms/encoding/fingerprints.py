"""Fingerprints of input files, which workers compute as they read the files."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterable, Sequence

import msgspec
import pyarrow as pa
import xxhash

from transforms.core.columns import hashes
from transforms.core.errors import InputError
from transforms.encoding.tasks import Task
from transforms.formats.fields import Fields, required
from transforms.formats.input_file import ENDS_BYTES, InputFile
from transforms.formats.input_protocol import are_local
from transforms.formats.records import Records
from transforms.rows.values import as_strings

_SAMPLES_PER_BLOCK = 16
_SAMPLES_PER_GROUPED_FILE = 3
_MAX_SAMPLES = 32
_CHUNK_BYTES = 2**18  # Small enough to stay in the CPU cache between the read and the hash.


class RangeDigest(msgspec.Struct, frozen=True):
    start: int
    end: int
    digest: str


class FileFingerprint(msgspec.Struct, frozen=True, omit_defaults=True):
    """Identifies the content of one file, or of the part of it that some blocks cover.

    Attributes:
        input_index: The file's index among the inputs of its work unit.
        ends_digest: The result of `InputFile.hash_ends`. It excludes most other files cheaply.
        range_digests: For a file over `ENDS_BYTES`, digests that cover every byte that was read.
        hashed_span_count: The number of spans that `range_digests` covers.
        record_hashes: Hashes of a sample of the records, by which an edited file is detected.
    """

    input_index: int
    ends_digest: str | None = None
    range_digests: tuple[RangeDigest, ...] = ()
    hashed_span_count: int = 0
    record_hashes: tuple[int, ...] | None = None


@dataclasses.dataclass
class _RangeHasher:
    start: int
    end: int
    hasher: xxhash.xxh3_128


class Fingerprinter:
    """Computes the fingerprints of one task's files, block by block.

    A remote file is hashed as it is downloaded, so nothing is downloaded twice. For Parquet, that
    covers the footer and the columns in use. A local file is hashed in full.
    """

    def __init__(self, task: Task, fields: Fields) -> None:
        self._task = task
        self._fields = fields
        self._files = [input_ for input_ in task.inputs if isinstance(input_, InputFile)]
        self._index_by_url = {file.url: index for index, file in enumerate(self._files)}
        self._hashers: dict[InputFile, list[_RangeHasher]] = collections.defaultdict(list)

    def hash_download(self, file: InputFile, offset: int, data: bytes) -> None:
        hashers = self._hashers[file]
        if not hashers or hashers[-1].end != offset:
            hashers.append(_RangeHasher(offset, offset, xxhash.xxh3_128()))
        hashers[-1].hasher.update(data)
        hashers[-1].end += len(data)

    def fingerprint_block(
        self, batches: Sequence[Records], table: pa.Table
    ) -> list[FileFingerprint]:
        """Return a fingerprint for each batch. `table` is the concatenation of the batches."""
        if not self._files:
            return []
        count = _SAMPLES_PER_BLOCK if len(self._files) == 1 else _SAMPLES_PER_GROUPED_FILE
        sampled_rows = []
        row_offset = 0
        for batch in batches:
            row_count = len(batch.lines)
            sampled_rows.append(range(row_offset, row_offset + row_count, row_count // count + 1))
            row_offset += row_count
        indices = [row for rows in sampled_rows for row in rows]
        record_hashes = iter(hash_records(table.take(indices), self._fields) if indices else ())
        return [
            FileFingerprint(
                self._index_by_url[batch.source],
                batch.ends_digest,
                record_hashes=tuple(next(record_hashes) for _ in rows),
            )
            for batch, rows in zip(batches, sampled_rows, strict=True)
        ]

    def fingerprint_ranges(self) -> list[FileFingerprint]:
        """Return the range digests of the large files, once the task has read them."""
        return [
            FileFingerprint(index, range_digests=self._hash_ranges(file), hashed_span_count=1)
            for index, file in enumerate(self._files)
            if file.size > ENDS_BYTES
        ]

    def _hash_ranges(self, file: InputFile) -> tuple[RangeDigest, ...]:
        if are_local([file]):
            byte_range = self._task.get_byte_range(file.size)
            with file.open() as handle:
                return (_hash_range(handle, byte_range.start, byte_range.stop),)
        return tuple(
            RangeDigest(state.start, state.end, state.hasher.hexdigest())
            for state in self._hashers[file]
        )


def merge_fingerprints(
    fingerprints: Iterable[FileFingerprint], span_count: int
) -> list[FileFingerprint]:
    """Merge the fingerprints of all blocks of a work unit into one for each file."""
    groups = collections.defaultdict(list)
    for fingerprint in fingerprints:
        groups[fingerprint.input_index].append(fingerprint)
    return [_merge_group(group, span_count) for _, group in sorted(groups.items())]


def _merge_group(group: list[FileFingerprint], span_count: int) -> FileFingerprint:
    if len(group) == 1 and not group[0].hashed_span_count:
        return group[0]
    ends_digest = next((part.ends_digest for part in group if part.ends_digest), None)
    record_hashes = {value for part in group for value in part.record_hashes or ()}
    range_digests = [digest for part in group for digest in part.range_digests]
    if sum(part.hashed_span_count for part in group) < span_count:  # An older format wrote some.
        range_digests = []
    return FileFingerprint(
        group[0].input_index,
        ends_digest,
        tuple(dict.fromkeys(range_digests)),
        record_hashes=tuple(sorted(record_hashes)[:_MAX_SAMPLES]),
    )


def hash_records(table: pa.Table, fields: Fields) -> list[int]:
    columns = (as_strings(table, path) for path in required(fields))
    return hashes(columns, len(table)) if len(table) else []


def read_ends_digest(file: InputFile) -> str | None:
    """Return the digest of the file's ends, or None if the file cannot be read."""
    with contextlib.suppress(InputError), file.open(ENDS_BYTES) as handle:
        return file.hash_ends(handle)
    return None


def has_range_digests(file: InputFile, expected_digests: Iterable[RangeDigest]) -> bool:
    """Read the ranges of `file`, and return True if all have the expected digests."""
    with contextlib.suppress(InputError), file.open() as handle:
        return all(
            _hash_range(handle, expected.start, expected.end) == expected
            for expected in expected_digests
        )
    return False


def _hash_range(handle: pa.NativeFile, start: int, end: int) -> RangeDigest:
    hasher = xxhash.xxh3_128()
    for offset in range(start, end, _CHUNK_BYTES):
        hasher.update(handle.read_at(min(_CHUNK_BYTES, end - offset), offset))
    return RangeDigest(start, end, hasher.hexdigest())
