"""`StateStore`: all reads and writes of one generation's state.

Every file appears whole, and a commit record is written after the files that it lists. So any work
can be interrupted or repeated: what has a record exists, and what has none is written again.
"""

import collections
import contextlib
import copy
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Protocol

import msgspec
import pyarrow as pa

from transforms import storage
from transforms.core.errors import DamageError, SupersededError, TokenbeamError, from_code
from transforms.encoding import paths
from transforms.encoding.tasks import is_planned
from transforms.state import codec, legacy_formats
from transforms.state.archive_models import ArchiveIndex, ArchivePage
from transforms.state.codec import PARSE_ERRORS
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import JobPlan
from transforms.state.records import CommitRecord, is_unit_complete
from transforms.storage import Location, Stream

# These names are relative to a generation's directory.
JOB = "job.json"
PLAN = "plan.json.zst"
TOKENIZER = "tokenizer.json.zst"
EVALUATION = "evaluation.npz"
COMMITS = "done"
PART_RECORDS = "receipts"
FAILURES = "failures"
SPLITS = "splits"
SPILL = "spill"
STAGED = "staged"
PROVENANCE = "trace"
ARCHIVE = "history"

CLAIMS_PATH = f"{paths.STATE}/claims.json"

# In the order of deletion: a record goes before its files, and `JOB` goes last.
_DIRECTORIES = (ARCHIVE, COMMITS, PART_RECORDS, FAILURES, SPLITS, SPILL, STAGED, PROVENANCE)
_FILES = (PLAN, TOKENIZER, EVALUATION, JOB)
_ARCHIVE_INDEX = f"{ARCHIVE}/head.json"
_GENERATION_DIRECTORY = re.compile(r"g([1-9]\d*)")


class WritePermit(Protocol):
    """The part of a lease that the store needs."""

    @property
    def scratch_directory(self) -> Location: ...

    def validate(self, allow_cached: bool = False) -> None:
        """Raise `SupersededError` if the run may no longer write."""


class _ManifestHeader(msgspec.Struct):
    """The keys of a manifest on which the next run depends."""

    format_version: int
    counts: dict[str, int]
    generation: Annotated[int, msgspec.Meta(ge=0)] = 0


class _Failure(msgspec.Struct):
    code: str
    message: str


@dataclasses.dataclass(frozen=True)
class StateStore:
    """A picklable handle to one generation of a dataset. Paths are relative to `root`.

    Attributes:
        generation: `--overwrite` writes the next generation beside the published one.
        generation_id: A random id. Records with another one are ignored.
        lease: Permits writing. A store without one is read-only.
        is_durable: Flush all but spill files to disk, because the input may be deleted.
    """

    root: Location
    generation: int = 0
    generation_id: str = ""
    lease: WritePermit | None = None
    is_durable: bool = False

    def get_path(self, name: str) -> str:
        if self.generation:
            return f"{paths.STATE}/g{self.generation}/{name}"
        return f"{paths.STATE}/{name}"

    def locate(self, name: str) -> Location:
        return self.root / self.get_path(name)

    def map_concurrently[T](
        self, function: Callable[[Any], T], items: Iterable[Any]
    ) -> Iterator[T]:
        return storage.map_concurrently(function, items, self.root.is_local)

    def bind_to_stored_job(self) -> StateStore:
        """Return this store with the `generation_id` of its `job.json`, if that exists."""
        job = self.find_job()
        return dataclasses.replace(self, generation_id=job.generation_id) if job else self

    # Files

    def write_file(
        self, path: str, data: bytes | pa.Buffer | Stream, is_durable: bool = False
    ) -> None:
        is_durable = is_durable or (self.is_durable and not path.startswith(self.get_path(SPILL)))
        with self._writing() as scratch_directory:
            (self.root / path).write(data, scratch_directory, is_durable)

    def write_fenced(self, path: str, data: bytes, is_durable: bool = True) -> None:
        """Replace a file that a later run may replace too, such that a stale run cannot.

        The file's version is read before the lease is validated, and the write is conditional on
        that version. So it fails if a later run wrote the file during a pause of this one.
        """
        location = self.root / path
        is_written = False
        while not is_written:
            previous_info = location.get_file_info()
            with self._writing(allow_cached=False) as scratch_directory:
                is_written = location.write_if_unchanged(
                    data, previous_info, scratch_directory, is_durable or self.is_durable
                )
        self._cache.pop(location.url, None)

    def move_file(self, path: str, target_path: str) -> None:
        with self._writing():
            (self.root / path).move(self.root / target_path)

    def delete_files(self, file_paths: Iterable[str]) -> None:
        if file_paths := list(file_paths):
            with self._writing(allow_cached=False):
                self.root.delete_files(file_paths)

    def delete_directory(self, name: str, allow_cached: bool = False) -> None:
        with self._writing(allow_cached):
            self.locate(name).delete_directory()

    def delete_generation(self) -> None:
        for name in _DIRECTORIES:
            self.delete_directory(name)
        for name in _FILES:
            self.delete_files([self.get_path(name)])
        if self.generation:
            self.delete_directory("")
        self._cache.clear()

    def list_names(self, name: str) -> list[str]:
        return sorted(self.locate(name).list_entries())

    def list_sizes(self, name: str) -> dict[str, int]:
        """Return the size of each file below one of the generation's directories, by path."""
        infos = self.locate(name).list_files()
        return {self.get_path(f"{name}/{path}"): info.size for path, info in infos.items()}

    def validate_lease(self, allow_cached: bool = False) -> None:
        assert self.lease, "The store is read-only."
        self.lease.validate(allow_cached)

    # The job and its plan

    def find_job(self) -> JobMetadata | None:
        def parse(stored: Any) -> JobMetadata:
            return JobMetadata.from_json(stored, self.root, self.locate(TOKENIZER))

        return self._read_model(JOB, parse, "how the shards were made")

    def read_job(self) -> JobMetadata:
        if job := self.find_job():
            return job
        if self.lease:
            self.validate_lease()
        raise DamageError(f"{self.locate(JOB)} is missing, so how the shards were made is unknown.")

    def write_job(self, job: JobMetadata) -> None:
        job = dataclasses.replace(job, generation_id=self.generation_id)
        self._write_model(JOB, job.to_stored())

    def read_plan(self) -> JobPlan:
        """Return the plan without its archived units. A user's own pipeline has an empty plan."""

        def parse(stored: Any) -> JobPlan:
            if legacy_formats.is_legacy(stored):
                return legacy_formats.convert_plan(stored, self.find_manifest())
            return msgspec.convert(stored, JobPlan)

        plan = self._read_model(PLAN, parse, "which files were read") or JobPlan()
        archive = self.read_archive_index()
        if archive.page_count:
            return plan.remove_units(filter(archive.contains, (u.unit_id for u in plan.units)))
        return plan

    def write_plan(self, plan: JobPlan) -> None:
        self._write_model(PLAN, plan)

    def find_manifest(self) -> dict[str, Any] | None:
        """Return the manifest without its pages, or None if it is missing or damaged."""
        with contextlib.suppress(*PARSE_ERRORS):
            manifest = codec.read_json(self.root / paths.MANIFEST)
            msgspec.convert(manifest, _ManifestHeader)
            if "shards" in manifest.get("latest", manifest):
                return manifest
        return None

    # Commit records

    def list_commit_names(self) -> list[str]:
        """Return the names of all records that are not archived, including invalid ones."""
        archive = self.read_archive_index()
        return [name for name in self.list_names(COMMITS) if not archive.contains(name)]

    def read_all_commits(self) -> dict[str, CommitRecord]:
        """Return every record of a unit or a step that can be parsed, sorted by name."""
        infos = self.locate(COMMITS).list_files()
        cache = self._cache

        def read(name: str) -> CommitRecord | None:
            with contextlib.suppress(*PARSE_ERRORS):
                location = self.locate(f"{COMMITS}/{name}")
                return codec.read_cached(cache, location, infos[name], self._parse_commit)
            return None

        names = sorted(infos)
        records = zip(names, self.map_concurrently(read, names), strict=True)
        return {name: record for name, record in records if record}

    def read_commits(self) -> dict[str, CommitRecord]:
        """Return the records that are not archived and name this generation and unit revision."""
        records = self.read_all_commits()
        archive = self.read_archive_index()
        plan = self.read_plan()
        revisions = plan.get_revisions()

        def is_valid(name: str, record: CommitRecord) -> bool:
            if archive.contains(name) or not self._is_current(record):
                return False
            if is_planned(name) and int(name) < plan.next_unit_number:
                return record.part_id.revision == revisions.get(name)
            return True

        return {name: record for name, record in records.items() if is_valid(name, record)}

    def find_commit(self, name: str, revision: int = 0) -> CommitRecord | None:
        with contextlib.suppress(*PARSE_ERRORS):
            record = self._parse_commit(codec.read_json(self.locate(f"{COMMITS}/{name}")))
            if self._is_current(record) and record.part_id.revision == revision:
                return record
        return None

    def write_commit(self, record: CommitRecord) -> None:
        self._write_record(f"{COMMITS}/{record.name}", record)

    def delete_commits(self, names: Iterable[str]) -> None:
        names = [f"{COMMITS}/{name}" for name in names]
        self.delete_files(map(self.get_path, names))
        for name in names:
            self._cache.pop(self.locate(name).url, None)

    def list_open_units(self) -> list[str]:
        """Return the ids of the units that have part records."""
        return self.list_names(PART_RECORDS)

    def list_part_records(self, unit_id: str) -> list[str]:
        directory = f"{PART_RECORDS}/{unit_id}"
        return [f"{directory}/{name}" for name in self.locate(directory).list_files()]

    def read_part_record(self, name: str) -> CommitRecord:
        stored = codec.read_json(self.locate(name))
        if legacy_formats.is_legacy(stored):
            return legacy_formats.convert_part_record(stored, lambda p: (self.root / p).read())
        return msgspec.convert(stored, CommitRecord)

    def read_part_records(self, unit_id: str, revision: int = 0) -> list[CommitRecord]:
        """Return the sorted records of one attempt at a unit: a complete one, if there is any."""
        attempts = collections.defaultdict(list)
        records = self.map_concurrently(self.read_part_record, self.list_part_records(unit_id))
        for record in sorted(records, key=lambda record: record.part_id):
            if self._is_current(record) and record.part_id.revision == revision:
                attempts[record.part_id.attempt].append(record)
        return max(attempts.values(), key=is_unit_complete, default=[])

    def write_part_record(self, record: CommitRecord) -> None:
        self._write_record(f"{PART_RECORDS}/{record.name}/{record.part_id.name}.json", record)

    def delete_part_records(self, unit_id: str) -> None:
        self.delete_directory(f"{PART_RECORDS}/{unit_id}", allow_cached=True)

    # Failures, claims and the archive

    def write_failure(self, name: str, error: TokenbeamError) -> None:
        """Store a worker's error. This is how errors reach the command on every runner."""
        path = self.get_path(f"{FAILURES}/{name}")
        self.write_file(path, codec.encode_model(_Failure(error.code, str(error)), path))

    def read_failures(self) -> dict[str, TokenbeamError]:
        failures = {}
        for name in self.list_names(FAILURES):
            failure = msgspec.convert(codec.read_json(self.locate(f"{FAILURES}/{name}")), _Failure)
            failures[name] = from_code(failure.code, failure.message)
        return failures

    def read_claims(self) -> dict[str, str]:
        """Return the claimed paths, each with the name of the record that writes or wrote it."""
        with contextlib.suppress(*PARSE_ERRORS):
            return msgspec.convert(codec.read_json(self.root / CLAIMS_PATH), dict[str, str])
        return {}

    def write_claims(self, claims: Mapping[str, str]) -> None:
        if claims:
            self.write_fenced(CLAIMS_PATH, codec.encode_model(claims, CLAIMS_PATH))
        else:
            self.delete_files([CLAIMS_PATH])

    def read_archive_index(self) -> ArchiveIndex:
        def parse(stored: Any) -> ArchiveIndex:
            if legacy_formats.is_legacy(stored):
                return legacy_formats.convert_archive_index(stored)
            return msgspec.convert(stored, ArchiveIndex)

        return self._read_model(_ARCHIVE_INDEX, parse, "which files were read") or ArchiveIndex()

    def write_archive_index(self, archive: ArchiveIndex) -> None:
        self._write_model(_ARCHIVE_INDEX, archive)

    def read_archive_page(self, index: int) -> ArchivePage:
        location = self.locate(_get_page_name(index))
        try:
            stored = codec.read_json(location)
            if legacy_formats.is_legacy(stored):
                return legacy_formats.convert_archive_page(stored)
            return msgspec.convert(stored, ArchivePage)
        except PARSE_ERRORS as error:
            raise DamageError(f"{location} is damaged or missing.") from error

    def write_archive_page(self, index: int, page: ArchivePage) -> None:
        self._write_model(_get_page_name(index), page)

    # Implementation

    @property
    def _cache(self) -> codec.Cache:
        return codec.get_cache(self.locate(""))

    @contextlib.contextmanager
    def _writing(self, allow_cached: bool = True) -> Iterator[Location]:
        """Validate the lease, and yield the directory for temporary files.

        On a disk, a later run deletes that directory, which makes every further write fail.
        """
        assert self.lease, "The store is read-only."
        self.lease.validate(allow_cached)
        try:
            yield self.lease.scratch_directory
        except FileNotFoundError as error:
            self.lease.validate()
            if self.root.is_local and not self.lease.scratch_directory.exists():
                raise SupersededError(f"{self.lease.scratch_directory} was deleted.") from error
            raise

    def _read_model[T](self, name: str, parse: Callable[[Any], T], content: str) -> T | None:
        """Return a parsed file, or None if it is missing. `content` says what it records."""
        location = self.locate(name)
        info = location.get_file_info()
        if info.kind == "missing":
            return None
        try:
            return codec.read_cached(self._cache, location, info, parse)
        except TokenbeamError:
            raise
        except PARSE_ERRORS as error:
            raise DamageError(f"{location} is damaged, so {content} is unknown.") from error

    def _write_model(self, name: str, model: object) -> None:
        self.write_fenced(self.get_path(name), codec.encode_model(model, name))

    def _write_record(self, name: str, record: CommitRecord) -> None:
        record = copy.replace(record, generation_id=self.generation_id)
        self.write_file(self.get_path(name), codec.encode_model(record, name))
        self._cache.pop(self.locate(name).url, None)

    def _is_current(self, record: CommitRecord) -> bool:
        return record.generation_id == self.generation_id

    @staticmethod
    def _parse_commit(stored: Any) -> CommitRecord:
        if legacy_formats.is_legacy(stored):
            return legacy_formats.convert_commit(stored)
        return msgspec.convert(stored, CommitRecord)


def list_generations(root: Location) -> list[int]:
    """Return the generations that have any state in `root`, in ascending order."""
    names = (root / paths.STATE).list_entries().keys()
    matches = filter(None, map(_GENERATION_DIRECTORY.fullmatch, names))
    generations = sorted(int(match[1]) for match in matches)
    return generations if names.isdisjoint((*_DIRECTORIES, *_FILES)) else [0, *generations]


def _get_page_name(index: int) -> str:
    return f"{ARCHIVE}/{index:06}.json.zst"
