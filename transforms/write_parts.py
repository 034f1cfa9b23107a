"""`WriteParts`: the phases of the commit protocol after the first, as Beam steps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from transforms.coders import Shard
from transforms.commit import archiving, protocol, publication, unit_commit
from transforms.commit.lease import Lease
from transforms.commit.sink import admit_rows
from transforms.commit.split_directories import open_split
from transforms.encoding import paths
from transforms.encoding.tasks import PartId, is_planned
from transforms.passes import chains
from transforms.recipes.settings import Settings
from transforms.run_passes import OpenStore, RunPasses, increment_counters
from transforms.state.job_metadata import JobMetadata
from transforms.state.records import CommitRecord
from transforms.state.store import StateStore

_MANIFEST_INTERVAL_SECONDS = 10
_MANIFEST_INTERVAL_UNITS = 1000


class Initialization(NamedTuple):
    """How the writers of a graph that initializes its own output find it initialized.

    Attributes:
        signal: A PCollection that ends when the output is initialized.
        initialize: If set, each writer calls it, and need not wait for `signal`.
    """

    signal: beam.PCollection[None]
    initialize: OpenStore | None


@beam.typehints.with_input_types(Shard)
@beam.typehints.with_output_types(str)
class WriteParts(beam.PTransform):
    """Writes, commits and publishes the parts, and gives the URL of each shard.

    Args:
        publishes_in_bundle: Publish each batch before its bundle ends. A retry then doubles it.
        released_lease: The lease to release at the end, if no launcher will.
    """

    def __init__(
        self,
        open_store: OpenStore,
        job: JobMetadata,
        initialization: Initialization | None = None,
        *,
        publishes_in_bundle: bool = False,
        released_lease: Lease | None = None,
    ) -> None:
        super().__init__()
        self._open_store = open_store
        self._pass_count = len(chains.list_row_passes(job))
        # The command publishes its files with the manifest. Other pipelines need each path early.
        self._publishes_units = job.compacted_unit_count is not None and not job.sources
        self._released_lease = released_lease
        self._signals = [beam.pvalue.AsList(initialization.signal)] if initialization else []
        initialize = initialization.initialize if initialization else None
        self._writer_signals = [] if initialize else self._signals
        self._writer = _WritePart(initialize or open_store, publishes_in_bundle)

    def expand(self, shards: beam.PCollection[Shard]) -> beam.PCollection[str]:
        open_store = self._open_store
        # Only units that a successful bundle emitted pass this barrier, so a retry adds no shard.
        barrier = beam.Distinct() if shards.is_bounded else beam.Reshuffle()
        committed_units = (
            shards
            | "Write" >> beam.ParDo(self._writer, *self._writer_signals)
            | "Gather" >> barrier
            | "Finish" >> beam.ParDo(_CommitUnit(open_store, self._publishes_units))
        )
        unit_ids = committed_units | "Names" >> beam.Keys() | beam.WindowInto(GlobalWindows())
        if shards.is_bounded:
            compacted_urls = (
                unit_ids
                | "All" >> beam.combiners.ToList()
                | "Close" >> beam.Map(_validate_units, open_store, *self._signals)
                | RunPasses(open_store, protocol.plan_row_steps, self._pass_count)
                | "Commit" >> beam.FlatMap(_finalize_job, open_store)
            )
            if self._released_lease:  # After a barrier, so that a retried `Commit` has the lease.
                compacted_urls = (
                    compacted_urls
                    | "Published" >> beam.combiners.ToList()
                    | "Release" >> beam.FlatMap(_release_lease, self._released_lease)
                )
            if not self._publishes_units:
                return compacted_urls
        else:
            _ = (
                unit_ids
                | beam.WithKeys(0)
                | beam.GroupIntoBatches(_MANIFEST_INTERVAL_UNITS, _MANIFEST_INTERVAL_SECONDS)
                | "Commit" >> beam.Map(_publish_progress, open_store)
            )
        return committed_units | "Paths" >> beam.FlatMap(lambda unit: unit[1])


class _WritePart(beam.DoFn):
    """Writes each part, and emits the id and the revision of its unit at the end of a span."""

    def __init__(self, open_store: OpenStore, publishes_in_bundle: bool) -> None:
        self._open_store = open_store
        self._publishes_in_bundle = publishes_in_bundle
        self._store: StateStore | None = None
        self._job: JobMetadata | None = None
        self._opened_splits: frozenset[str] = frozenset()
        self._admitted_schema: tuple[Settings, pa.Schema] | None = None

    def process(self, shard: Shard, _signal: Any = None) -> Iterator[tuple[str, int]]:
        store = self._store = self._store or self._open_store()
        part_id = shard.part_id
        if not _is_late_attempt(store, part_id):
            if shard.split not in self._opened_splits:
                open_split(store, shard.split)
                self._opened_splits |= {shard.split}
            increment_counters(unit_commit.commit_part(store, self._admit(store, shard), shard))
        if part_id.is_last_block and part_id.part_index == part_id.part_count - 1:
            # A unit of one span need not wait for the rest of the job.
            if part_id.span_count == 1 and (
                self._publishes_in_bundle or is_planned(part_id.unit_id)
            ):
                commit = unit_commit.commit_unit(store, part_id.unit_id, part_id.revision)
                if commit and self._publishes_in_bundle:
                    publication.publish_unit(store, commit)
            yield part_id.unit_id, part_id.revision

    def _admit(self, store: StateStore, shard: Shard) -> JobMetadata:
        """Return the stored job. Rows whose settings the graph did not show are checked here."""
        job = self._job = self._job or store.read_job()
        if shard.rows is None:
            return job
        schema = shard.settings, shard.rows.select(shard.settings.layout.kept).schema
        if schema != self._admitted_schema:
            stored_job = job if job.sources else store.read_job()
            job = self._job = admit_rows(store.root, stored_job, *schema)
            if job is not stored_job:
                store.write_job(job)
            self._admitted_schema = schema
        return job


class _CommitUnit(beam.DoFn):
    """Commits a unit, and emits its id with the URLs of the shards that this publishes."""

    def __init__(self, open_store: OpenStore, publishes_units: bool) -> None:
        self._open_store = open_store
        self._publishes_units = publishes_units
        self._store: StateStore | None = None

    def process(self, unit: tuple[str, int]) -> Iterator[tuple[str, list[str]]]:
        store = self._store = self._store or self._open_store()
        commit = unit_commit.commit_unit(store, *unit)
        urls = []
        if commit and self._publishes_units:
            publication.publish_unit(store, commit)
            urls = _list_shard_urls(store, commit)
        yield unit[0], urls


def _is_late_attempt(store: StateStore, part_id: PartId) -> bool:
    """Return True for another read of a committed Kafka range, which may have other rows."""
    if not part_id.attempt:
        return False
    commit = store.find_commit(part_id.unit_id, part_id.revision)
    return bool(commit) or store.read_archive_index().contains(part_id.unit_id)


def _list_shard_urls(store: StateStore, commit: CommitRecord) -> list[str]:
    shard_paths = (file.path for file in commit.data_files if file.row_count)
    return [(store.root / path).url for path in shard_paths if not paths.is_state(path)]


def _validate_units(unit_ids: list[str], open_store: OpenStore, _signal: Any = None) -> None:
    protocol.validate_units_committed(open_store(), unit_ids)


def _finalize_job(_: Any, open_store: OpenStore) -> list[str]:
    store = open_store()
    commits = protocol.finalize_job(store)
    steps = (commit for name, commit in commits.items() if chains.is_step(name))
    return [url for commit in steps for url in _list_shard_urls(store, commit)]


def _release_lease(urls: list[str], lease: Lease) -> list[str]:
    lease.release()
    return urls


def _publish_progress(_: Any, open_store: OpenStore) -> None:
    store = open_store()
    archiving.archive_old_records(store, protocol.publish_progress(store))
