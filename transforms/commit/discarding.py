"""Discards the records and files of work that is to be repeated or is no longer needed."""

import contextlib
from collections.abc import Iterable

from transforms.commit import claims
from transforms.dataset import ownership
from transforms.state.codec import PARSE_ERRORS
from transforms.state.records import CommitRecord
from transforms.state.store import STAGED, StateStore


def discard_records(store: StateStore, names: Iterable[str]) -> None:
    """Discard units or steps. Their published files are claimed, and stay for now."""
    names = set(names)
    if not names:
        return
    records = [record for name, record in store.read_all_commits().items() if name in names]
    open_unit_ids = names.intersection(store.list_open_units())
    for part_records in store.map_concurrently(lambda u: _read_parts(store, u), open_unit_ids):
        records += part_records
    claims.add_claims(store, ownership.list_unstaged_paths(store, records))
    list(store.map_concurrently(store.delete_part_records, open_unit_ids))
    store.delete_commits(names)
    for name in names.intersection(store.list_names(STAGED)):
        store.delete_directory(f"{STAGED}/{name}")
    store.delete_files(file.path for record in records for file in record.spill_files)


def _read_parts(store: StateStore, unit_id: str) -> list[CommitRecord]:
    """Return the readable part records of every attempt and revision."""
    records = []
    for name in store.list_part_records(unit_id):
        with contextlib.suppress(*PARSE_ERRORS):
            records.append(store.read_part_record(name))
    return records
