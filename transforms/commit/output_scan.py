"""Reads the state of an output directory and compares it with the files. This writes nothing."""

import contextlib
import dataclasses
import enum
from collections.abc import Iterable, Mapping

from transforms.commit.unit_commit import merge_part_records
from transforms.core.errors import DamageError, StoreError, UsageError
from transforms.dataset import manifest as manifests
from transforms.dataset.manifest_files import Manifest
from transforms.encoding import paths
from transforms.passes.base import Commits
from transforms.state.codec import PARSE_ERRORS
from transforms.state.job_metadata import JobMetadata, validate_format_version
from transforms.state.job_plan import JobPlan
from transforms.state.records import CommitRecord, DataFile, is_unit_complete
from transforms.state.store import (
    COMMITS,
    FAILURES,
    JOB,
    SPILL,
    STAGED,
    StateStore,
    list_generations,
)
from transforms.storage import Location


class UnitStatus(enum.Enum):
    """The status of a work unit or a pass step. One that has written nothing has none."""

    IN_PROGRESS = enum.auto()
    """Some of its parts have records, and their files are intact."""

    COMMITTED = enum.auto()

    CORRUPT = enum.auto()
    """It has a commit record, but one of its data files is missing or damaged."""

    INVALIDATED = enum.auto()
    """Its records are damaged or outdated, so it starts again."""


@dataclasses.dataclass(frozen=True)
class OutputDirectory:
    """The generations in an output directory.

    Attributes:
        manifest: None if it is missing or damaged.
        generations: Those that have a `job.json` or commit records, in ascending order.
        published_generation: The one that readers see, if any.
    """

    root: Location
    manifest: Manifest | None = None
    generations: tuple[int, ...] = ()
    published_generation: int | None = None

    @property
    def is_empty(self) -> bool:
        return not self.generations and self.published_generation is None

    @property
    def current_generation(self) -> int:
        """The published generation or, without one, the last. The directory must not be empty."""
        if self.published_generation is None:
            return self.generations[-1]
        return self.published_generation


@dataclasses.dataclass(frozen=True)
class OutputState:
    """One generation as it is stored. Archived work is left out.

    Attributes:
        commits: The records with the status `COMMITTED` or `CORRUPT`.
        spill_sizes: The size of each spill file, by path.
        published_unit_ids: The units whose rows the manifest has.
        failed_unit_ids: The units for which the previous run recorded an error.
    """

    store: StateStore
    job: JobMetadata
    plan: JobPlan
    commits: Commits = dataclasses.field(default_factory=dict)
    statuses: Mapping[str, UnitStatus] = dataclasses.field(default_factory=dict)
    spill_sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    published_unit_ids: frozenset[str] = frozenset()
    failed_unit_ids: frozenset[str] = frozenset()
    is_published: bool = False
    has_archive: bool = False

    def find_names(self, *statuses: UnitStatus) -> set[str]:
        return {name for name, status in self.statuses.items() if status in statuses}

    def invalidate(self, names: Iterable[str]) -> OutputState:
        invalidated = dict.fromkeys(names, UnitStatus.INVALIDATED)
        commits = {name: record for name, record in self.commits.items() if name not in invalidated}
        return dataclasses.replace(self, commits=commits, statuses={**self.statuses, **invalidated})


def scan_directory(root: Location) -> OutputDirectory:
    """Find the generations of `root`. Refuse a manifest of another program or a later format."""
    try:
        if root.is_local and root.is_file():
            raise UsageError(f"Cannot write to --output {root}: it is a file.")
        stores = [StateStore(root, generation) for generation in list_generations(root)]
        generations = tuple(
            store.generation
            for store in stores
            if store.locate(JOB).is_file() or store.list_names(COMMITS)
        )
        manifest = StateStore(root).find_manifest()
        has_manifest_file = bool(manifest) or (root / paths.MANIFEST).exists()
    except StoreError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot use --output {root}: {error}") from error
    if (
        has_manifest_file
        and not generations
        and b'"tokenbeam"' not in (root / paths.MANIFEST).read()
    ):
        raise UsageError(
            f"{root / paths.MANIFEST} is not tokenbeam's, so it will not be replaced. "
            "Use another --output."
        )
    published_generation = None
    if manifest:
        validate_format_version(root, manifest["format_version"])
        published_generation = manifests.get_generation(manifest)
    elif has_manifest_file or len(generations) > 1:
        published_generation = min(generations, default=0)
    return OutputDirectory(root, manifest, generations, published_generation)


def open_generation(directory: OutputDirectory, generation: int) -> StateStore:
    store = StateStore(directory.root, generation)
    if not store.find_job():
        raise DamageError(
            f"{directory.root} already holds a dataset, with no record of a job that could be "
            f"resumed: {store.locate(JOB)} is missing."
        )
    return store.bind_to_stored_job()


def scan_output(directory: OutputDirectory, generation: int) -> OutputState:
    store = open_generation(directory, generation)
    job = store.read_job()
    plan = store.read_plan()
    archive = store.read_archive_index()
    checker = _FileChecker(store)
    statuses = dict.fromkeys(store.list_commit_names(), UnitStatus.INVALIDATED)
    commits = store.read_commits()
    are_intact = store.map_concurrently(checker.has_data_files, commits.values())
    for name, is_intact in zip(commits, are_intact, strict=True):
        statuses[name] = UnitStatus.COMMITTED if is_intact else UnitStatus.CORRUPT

    revisions = plan.get_revisions()
    open_unit_ids = [
        u for u in store.list_open_units() if u not in statuses and not archive.contains(u)
    ]
    part_records = store.map_concurrently(
        lambda unit_id: checker.read_intact_parts(unit_id, revisions.get(unit_id)), open_unit_ids
    )
    for unit_id, records in zip(open_unit_ids, part_records, strict=True):
        statuses[unit_id] = UnitStatus.IN_PROGRESS if records else UnitStatus.INVALIDATED
        if is_unit_complete(records):
            statuses[unit_id] = UnitStatus.COMMITTED
            commits[unit_id] = merge_part_records(records)

    is_published = directory.published_generation == generation
    published_units = []
    if is_published and directory.manifest:
        published_units = manifests.select_published_units(directory.manifest, job, plan.units)
    return OutputState(
        store,
        job,
        plan,
        commits,
        statuses,
        checker.spill_sizes,
        published_unit_ids=frozenset(unit.unit_id for unit in published_units),
        failed_unit_ids=frozenset(store.list_names(FAILURES)),
        is_published=is_published,
        has_archive=archive.page_count > 0,
    )


class _FileChecker:
    """Compares records with the files of one generation."""

    def __init__(self, store: StateStore) -> None:
        self.spill_sizes = store.list_sizes(SPILL)
        self._staged_paths = store.list_sizes(STAGED).keys()
        self._store = store

    def has_data_files(self, record: CommitRecord) -> bool:
        return all(map(self._is_intact, [*record.data_files, *record.pending_lists]))

    def read_intact_parts(self, unit_id: str, revision: int | None) -> list[CommitRecord]:
        """Return the part records of a planned unit, or none if any record or file is damaged."""
        if revision is not None:
            with contextlib.suppress(*PARSE_ERRORS):
                records = self._store.read_part_records(unit_id, revision)
                files = (file for record in records for file in record.spill_files)
                has_spill_files = all(self.spill_sizes.get(f.path) == f.size for f in files)
                if has_spill_files and all(map(self.has_data_files, records)):
                    return records
        return []

    def _is_intact(self, file: DataFile) -> bool:
        """Compare a staged file's checksum, or a published file's size."""
        root = self._store.root
        if file.staged_path and file.staged_path in self._staged_paths:
            return (root / file.staged_path).compute_sha256() == file.sha256
        info = (root / file.path).get_file_info()
        return info.kind == "file" and info.size == file.size
