"""Moves old records to the archive, so that the cost of a run does not grow with a dataset's age.

The records and their units go to a new page, and their totals are added to the index.
"""

import collections
import copy
import itertools
from collections.abc import Collection, Sequence

from transforms.commit import claims
from transforms.dataset import manifest_files
from transforms.encoding import paths
from transforms.passes import chains
from transforms.passes.base import Commits
from transforms.passes.schedule import schedule_segments
from transforms.state.archive_models import ArchiveIndex, ArchivePage, KnownFile
from transforms.state.records import MAX_NOTES, sum_records
from transforms.state.store import StateStore

LIVE_RECORD_COUNT = 100
"""The recent records that stay live, so that they are checked and repaired. Twice as many start
the archiving."""


def archive_old_records(
    store: StateStore, commits: Commits, excluded_unit_ids: Collection[str] = ()
) -> None:
    """Archive the oldest segments and uncompacted units among the published `commits`."""
    job = store.read_job()
    if job.selects_records:  # New records are compared with the hashes of every earlier unit.
        return
    schedules = schedule_segments(store, job, store.read_plan(), commits)
    complete_schedules = itertools.takewhile(
        lambda schedule: (
            not schedule.pending_steps and set(excluded_unit_ids).isdisjoint(schedule.unit_ids)
        ),
        schedules,
    )
    groups = [schedule.record_names for schedule in complete_schedules]
    groups += [
        [name]
        for name in commits
        if not (chains.is_step(name) or job.is_compacted(name) or name in excluded_unit_ids)
    ]
    live_count = sum(map(len, groups))
    if live_count < 2 * LIVE_RECORD_COUNT:
        return
    archived_names = []
    for names in groups[:-1]:
        if live_count > LIVE_RECORD_COUNT:
            archived_names += names
            live_count -= len(names)
    archive_records(store, {name: commits[name] for name in archived_names})


def archive_records(
    store: StateStore, commits: Commits, relocated_files: Sequence[KnownFile] = ()
) -> None:
    """Write a page, then the manifest's page if one is full, and then the index."""
    if not (commits or relocated_files):
        return
    previous = store.read_archive_index()
    plan = store.read_plan()
    _delete_records(store, previous.last_page_names)
    units = tuple(unit for unit in plan.units if unit.unit_id in commits)
    page = ArchivePage(units, tuple(commits.values()), tuple(relocated_files))
    store.write_archive_page(previous.page_count, page)

    total = sum_records([previous.total, *commits.values()])
    next_page_path = paths.get_page_path(previous.manifest_pages.count)
    claims.remove_claims(store, {next_page_path, *(file.path for file in total.data_files)})
    manifest_pages, unlisted_files = manifest_files.write_full_page(
        store, previous.manifest_pages, total.data_files
    )
    counts_by_source = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    for source, counts in previous.counts_by_source.items():
        counts_by_source[source].update(counts)
    for unit in units:
        counts_by_source[str(unit.source)].update(commits[unit.unit_id].counts)
    last_unit_number = max([previous.last_unit_number, *(unit.number for unit in units)])
    live_units = plan.find_pending_units(commits)
    index = ArchiveIndex(
        page_count=previous.page_count + 1,
        total=copy.replace(
            total, data_files=unlisted_files, spill_files=[], notes=total.notes[:MAX_NOTES]
        ),
        counts_by_source=dict(counts_by_source),
        manifest_pages=manifest_pages,
        last_page_names=frozenset(commits),
        last_unit_number=last_unit_number,
        live_unit_ids=frozenset(u.unit_id for u in live_units if u.number < last_unit_number),
    )
    store.write_archive_index(index)
    if units:
        store.write_plan(store.read_plan())
    _delete_records(store, commits)


def _delete_records(store: StateStore, names: Collection[str]) -> None:
    """Delete part records first, because without a commit record they would be committed again."""
    if names:
        open_unit_ids = [unit_id for unit_id in store.list_open_units() if unit_id in names]
        list(store.map_concurrently(store.delete_part_records, open_unit_ids))
        store.delete_commits(name for name in store.read_all_commits() if name in names)
