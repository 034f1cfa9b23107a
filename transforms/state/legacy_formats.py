"""Converts the state files of format versions 1 and 2 to the current models, as they are read.

Those versions have a single generation, whose `generation_id` is empty.
"""

import collections
import re
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from transforms import storage
from transforms.encoding import paths
from transforms.encoding.fingerprints import FileFingerprint
from transforms.encoding.tasks import PartId, WorkUnit
from transforms.formats.input_file import InputFile
from transforms.formats.kafka.kafka_range import KafkaRange
from transforms.state.archive_models import ArchiveIndex, ArchivePage, ManifestPages
from transforms.state.job_plan import JobPlan
from transforms.state.records import CommitRecord, DataFile, RecordExample, SpillFile

VERSION_1_SPILL_KIND = "version_1_unshuffled"
VERSION_1_SHUFFLE_STEP = re.compile(r"s\d{7}")

_KAFKA_URL = re.compile(r"(kafka://.+)/(\d+)@(\d+)-(\d+)")
_SHARD_PATH = re.compile(r"\w+/data-(?P<number>\d{6})\.\w+")
_PROVISIONAL_INDEX = 7  # In a stored position, the flag of a part whose files are staged.
_LIST_COUNTS = {paths.REJECTED: "records_rejected", paths.CONTAMINATED: "filtered_contaminated"}
_SPILL_KEYS = {
    "rows": "row_count",
    "tokens": "token_count",
    "count": "token_count",
    "padded": "padded_token_count",
    "keys": "key_range",
    "batches": "batch_count",
    "pool": "pool_index",
}


def is_legacy(stored: Any) -> bool:
    """Return True if the JSON of a record, a plan or an archive file has an earlier format."""
    return isinstance(stored, list) or not stored.keys().isdisjoint(
        ("position", "summaries", "through")
    )


def convert_commit(stored: dict[str, Any]) -> CommitRecord:
    position = stored["position"]
    is_spill = f"{paths.STATE}/spill/"
    digests = stored.get("digests", [])
    record_hashes = tuple(stored.get("samples", ())) if len(digests) == 1 else None
    return CommitRecord(
        PartId(*position[:_PROVISIONAL_INDEX], *position[_PROVISIONAL_INDEX + 1 :]),
        data_files=[
            msgspec.convert(file, DataFile)
            for file in stored["files"]
            if not file["path"].startswith(is_spill)
        ],
        spill_files=[
            _convert_spill_file(file)
            for file in stored["files"]
            if file["path"].startswith(is_spill)
        ],
        counts=stored["counts"],
        notes=stored["notes"],
        first_rejections=msgspec.convert(stored["examples"], list[RecordExample]),
        first_matches=msgspec.convert(stored.get("matches", []), list[RecordExample]),
        line_count=stored["line_count"],
        span_line_offsets=stored.get("lines_before", []),
        fingerprints=[
            FileFingerprint(index, digest, record_hashes=record_hashes)
            for index, digest in enumerate(digests)
        ],
    )


def convert_part_record(stored: dict[str, Any], read_file: Callable[[str], bytes]) -> CommitRecord:
    """Convert a part's record, whose staged files those versions did not list."""
    record = convert_commit(stored)
    prefix = f"{paths.STATE}/staged/{record.name}/{record.part_id.name}"
    if stored["position"][_PROVISIONAL_INDEX]:
        record.data_files = [
            msgspec.structs.replace(file, staged_path=f"{prefix}-{file.path.rpartition('.')[2]}")
            for file in record.data_files
        ]
    for directory, count_name in _LIST_COUNTS.items():
        if record.counts[count_name]:
            staged_path = f"{prefix}-{directory}"
            data = read_file(staged_path)
            path = f"{directory}/{record.part_id.public_name}.jsonl"
            record.pending_lists.append(DataFile.from_content(path, data, staged_path=staged_path))
    if record.part_id.span_index or record.part_id.block_index:
        record.fingerprints = []  # Its digests belong to files of unknown indices.
    return record


def convert_plan(stored: list[list[Any]], manifest: dict[str, Any] | None) -> JobPlan:
    """Convert a plan. All its units form one segment, which a `manifest` closes."""
    units = []
    for entry in stored:
        fields = dict(zip(("id", "files", "gone", "birth", "split"), entry, strict=False))
        split = fields.get("split", "train")
        units.append(_convert_unit(fields["id"], fields["files"], split, fields.get("birth")))
    plan = JobPlan().add_units(units)
    if not (manifest and units):
        return plan
    shard_paths = [shard["path"] for shard in manifest.get("latest", manifest)["shards"]]
    stems = {path.rpartition(".")[0] for path in shard_paths if paths.is_compacted(path)}
    return plan.close_segment(dict(collections.Counter(stem.split("/")[0] for stem in stems)))


def convert_archive_index(stored: dict[str, Any]) -> ArchiveIndex:
    return ArchiveIndex(
        page_count=stored["pages"],
        total=convert_commit(stored["total"]),
        counts_by_source=stored["by_source"],
        manifest_pages=msgspec.convert(stored["listed"], ManifestPages),
        last_page_names=frozenset(stored["last"]),
        last_unit_number=int(stored["through"] or -1),
        live_unit_ids=frozenset(stored["spared"]),
    )


def convert_archive_page(stored: dict[str, Any]) -> ArchivePage:
    units = tuple(_convert_unit(*unit) for unit in stored["units"])
    return ArchivePage(units, tuple(map(convert_commit, stored["summaries"])))


def is_unrecorded_output(path: str, unit_ids: Collection[str], part_count: int) -> bool:
    """Return True for a path that an interrupted job may have written before its commit record.

    Args:
        unit_ids: The units that the plan or a record of the job lists.
        part_count: The number of parts that await compaction, which bounds the shard numbers.
    """
    if match := _SHARD_PATH.fullmatch(path):
        return paths.is_compacted(path) and int(match["number"]) < part_count
    unit_id = paths.get_unit_id(path) or ""
    return unit_id in unit_ids or bool(VERSION_1_SHUFFLE_STEP.fullmatch(unit_id))


def _convert_unit(
    unit_id: str, files: list[list[Any]], split: str, creation_id: str | None = None
) -> WorkUnit:
    inputs = tuple(_convert_input(*file) for file in files)
    return WorkUnit(unit_id, inputs, split, creation_id=creation_id)


def _convert_input(url: str, size: int, version: int, source: int = 0) -> InputFile | KafkaRange:
    if match := _KAFKA_URL.fullmatch(url):
        partition_index, start, end = map(int, match.groups()[1:])
        return KafkaRange(match[1], version, partition_index, start, end, size, source)
    if not (storage.is_local(url) or url.startswith(storage.hub.SCHEME)):
        version -= version % 10**9  # Object stores are now listed in whole seconds.
    return InputFile(url, size, version, source)


def _convert_spill_file(stored: dict[str, Any]) -> SpillFile:
    fields = {"digest": "", "kind": VERSION_1_SPILL_KIND}
    fields |= {_SPILL_KEYS.get(key, key): value for key, value in stored.items()}
    if "reached" in stored:
        return msgspec.convert(fields | {"key_range": [0, stored["reached"]]}, SpillFile)
    return msgspec.convert(fields, SpillFile)
