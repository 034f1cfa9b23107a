"""Writes the parts of a work unit, and commits the unit once all of them have records."""

import base64
import copy
import json
from typing import Any

import msgspec

from transforms.core.errors import LostError
from transforms.encoding import paths
from transforms.encoding.elements import Shard
from transforms.encoding.fingerprints import merge_fingerprints
from transforms.encoding.tasks import PartId
from transforms.formats.records import Rejection
from transforms.passes import chains
from transforms.passes.compaction import get_output_path
from transforms.state.job_metadata import JobMetadata
from transforms.state.records import (
    MAX_EXAMPLES,
    CommitRecord,
    DataFile,
    RecordExample,
    is_unit_complete,
    sum_records,
)
from transforms.state.store import STAGED, StateStore


def commit_part(store: StateStore, job: JobMetadata, shard: Shard) -> CommitRecord:
    """Write a part's files to the state, and then its record."""
    part_id = shard.part_id
    if job.is_compacted(part_id.unit_id):
        rows_record = chains.spill_rows(store, job, shard)
    else:
        shard = shard.as_written()
        rows_record = _stage_rows(store, job, shard)
    record = CommitRecord(
        part_id,
        data_files=rows_record.data_files,
        spill_files=rows_record.spill_files,
        counts=shard.counts,
        notes=shard.notes,
        line_count=shard.line_count,
        fingerprints=shard.fingerprints,
    )
    record.add_counts(rows_record.counts)
    unused_records = {paths.REJECTED: shard.rejected, paths.CONTAMINATED: shard.contaminated}
    for directory, rejections in unused_records.items():
        if rejections:
            path = f"{paths.get_part_stem(directory, store.generation, part_id.public_name)}.jsonl"
            data = json.dumps(rejections).encode()
            record.pending_lists.append(_stage_file(store, part_id, directory, path, data))
    store.write_part_record(record)
    return record


def commit_unit(store: StateStore, unit_id: str, revision: int = 0) -> CommitRecord | None:
    """Return a unit's commit record, and write it first if needed. None means a part is missing."""
    commit = store.find_commit(unit_id, revision)
    if commit is None:
        part_records = store.read_part_records(unit_id, revision)
        if not is_unit_complete(part_records):
            return store.find_commit(unit_id, revision)  # Another worker may have committed it.
        line_offset = 0
        for record in part_records:
            for pending_list in record.pending_lists:
                _write_record_list(store, record, pending_list, line_offset)
            line_offset += record.line_count
        commit = merge_part_records(part_records)
        store.write_commit(commit)
    store.delete_part_records(unit_id)
    return commit


def merge_part_records(part_records: list[CommitRecord]) -> CommitRecord:
    """Return the record of a unit, from the sorted records of all its parts."""
    first_id = part_records[0].part_id
    line_offsets: dict[int, int] = {}
    line_offset = 0
    for record in part_records:
        line_offsets.setdefault(record.part_id.span_index, line_offset)
        line_offset += record.line_count
    fingerprints = (value for record in part_records for value in record.fingerprints)
    return copy.replace(
        sum_records(part_records),
        part_id=PartId(first_id.unit_id, revision=first_id.revision),
        span_line_offsets=list(line_offsets.values()),
        fingerprints=merge_fingerprints(fingerprints, first_id.span_count),
    )


def _stage_rows(store: StateStore, job: JobMetadata, shard: Shard) -> CommitRecord:
    """Write a part that is to be published as a shard of its own."""
    part_id = shard.part_id
    counts = shard.row_counts
    stem = paths.get_part_stem(shard.split, store.generation, part_id.public_name)
    files = []
    for extension, data in shard.files(job.output_format, is_traced=bool(job.sources)).items():
        path = get_output_path(store, stem, extension)
        file = _stage_file(store, part_id, extension, path, data)
        files.append(copy.replace(file, row_count=counts["rows"], token_count=counts["tokens"]))
    return CommitRecord(part_id, data_files=files, counts=counts)


def _stage_file(store: StateStore, part_id: PartId, suffix: str, path: str, data: Any) -> DataFile:
    """Write a file under a name without an extension, so that no reader takes it for a shard."""
    staged_path = store.get_path(f"{STAGED}/{part_id.unit_id}/{part_id.name}-{suffix}")
    store.write_file(staged_path, data)
    return DataFile.from_content(path, data, staged_path=staged_path)


def _write_record_list(
    store: StateStore, record: CommitRecord, pending_list: DataFile, line_offset: int
) -> None:
    """Write a part's unused records with their final line numbers, and add the file to `record`."""
    assert pending_list.staged_path
    data = (store.root / pending_list.staged_path).read()
    if DataFile.from_content(pending_list.path, data).sha256 != pending_list.sha256:
        error = LostError(f"{store.root / pending_list.staged_path} does not match its checksum.")
        store.write_failure(record.name, error)
        raise error
    rejections = (Rejection(*fields) for fields in json.loads(data))
    rejections = (item._replace(line=item.line + line_offset) for item in rejections)
    directory = pending_list.path.partition("/")[0]
    if directory == paths.REJECTED:
        entries = [rejection.to_json() for rejection in rejections]
        examples = record.first_rejections
    else:
        entries = list(map(_describe_match, rejections))
        examples = record.first_matches
    examples += msgspec.convert(entries[:MAX_EXAMPLES], list[RecordExample])
    data = b"".join(map(_encode_line, entries))
    file = _stage_file(store, record.part_id, f"{directory}-list", pending_list.path, data)
    record.data_files.append(copy.replace(file, record_count=len(entries)))


def _describe_match(record: Rejection) -> dict[str, Any]:
    return {
        "source": record.source,
        "line": record.line,
        "matches": record.reason,
        "raw": record.raw,
    }


def _encode_line(entry: dict[str, Any]) -> bytes:
    """Return a JSON line. Invalid UTF-8 is shown with escapes, and kept in `raw_base64`."""
    try:
        return json.dumps(entry, ensure_ascii=False).encode() + b"\n"
    except UnicodeEncodeError:
        try:
            data = entry["raw"].encode(errors="surrogateescape")
        except UnicodeEncodeError:
            data = entry["raw"].encode(errors="surrogatepass")
        escaped_fields = {
            key: str(entry[key]).encode(errors="backslashreplace").decode()
            for key in entry.keys() & {"source", "reason", "matches"}
        }
        raw_fields = {
            "raw": data.decode(errors="backslashreplace"),
            "raw_base64": base64.b64encode(data).decode(),
        }
        return _encode_line(entry | escaped_fields | raw_fields)
