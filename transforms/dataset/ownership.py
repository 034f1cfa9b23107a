"""Decides which files in an output directory are tokenbeam's: only those that its state lists.

The manifest, the commit records and the claims list such files. The card and the saved tokenizer,
whose paths are fixed, carry a mark instead. No other file is replaced, deleted or skipped as input.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable

from transforms.core.errors import DamageError
from transforms.dataset import card, manifest_files, megatron_cache, saved_tokenizer
from transforms.dataset.manifest_files import Manifest
from transforms.encoding import paths
from transforms.passes.compaction import CompactParts
from transforms.state import legacy_formats
from transforms.state.codec import PARSE_ERRORS
from transforms.state.records import CommitRecord
from transforms.state.store import SPLITS, STAGED, StateStore, list_generations
from transforms.storage import Location


def load_ownership(root: Location) -> Callable[[str], bool]:
    """Return a function that tells whether a path relative to `root` is a file of its dataset."""
    store = StateStore(root)
    managed_paths = set(store.read_claims())
    for generation in list_generations(root):
        managed_paths |= list_generation_files(StateStore(root, generation))
    if manifest := store.find_manifest():
        managed_paths |= list_manifest_files(root, manifest)
    if managed_paths or list_generations(root):
        managed_paths.add(paths.MANIFEST)
    if card.is_unedited(root / paths.CARD):
        managed_paths.add(paths.CARD)
    if saved_tokenizer.is_managed(root):
        managed_paths |= {paths.TOKENIZER_CONFIG, paths.TOKENIZER_DEFINITION}
    return functools.partial(_is_managed_file, managed_paths)


def list_foreign_files(root: Location, directories: Iterable[str]) -> list[str]:
    """Return the paths of the files in `directories` that are not tokenbeam's."""
    file_paths = list_files(root, directories)
    if not file_paths:
        return []
    is_managed = load_ownership(root)  # Read last, so that it has all that was listed.
    return [path for path in file_paths if not is_managed(path)]


def list_files(root: Location, directories: Iterable[str]) -> list[str]:
    return sorted(
        f"{directory}/{name}"
        for directory in set(directories)
        for name in (root / directory).list_files()
    )


def list_manifest_files(root: Location, manifest: Manifest, first_page: int = 0) -> set[str]:
    """Return the paths that `manifest` lists, and its pages from `first_page` on."""
    page_indices = range(first_page, manifest_files.get_page_count(manifest))
    entries = manifest_files.list_unpaged_entries(manifest)
    for index in page_indices:
        with contextlib.suppress(*PARSE_ERRORS):
            entries += manifest_files.read_page_entries(root, index)
    data_paths = {entry["path"] for entry in entries if paths.is_data_path(entry["path"])}
    return data_paths | set(map(paths.get_page_path, page_indices))


def list_generation_files(store: StateStore) -> set[str]:
    """Return the public files that a generation's state lists, as far as it is undamaged."""
    records = list(store.read_all_commits().values())
    file_paths: set[str] = set()
    with contextlib.suppress(DamageError):
        archive = store.read_archive_index()
        file_paths.update(map(paths.get_page_path, range(archive.manifest_pages.count)))
        for page in store.map_concurrently(store.read_archive_page, range(archive.page_count)):
            records += page.commits
    with contextlib.suppress(DamageError):
        file_paths.update(list_unrecorded_files(store))
    return file_paths | set(filter(paths.is_data_path, list_unstaged_paths(store, records)))


def list_unstaged_paths(store: StateStore, records: Iterable[CommitRecord]) -> dict[str, str]:
    """Return the final paths that the records' files have reached, each with its record's name."""
    staged_paths = store.list_sizes(STAGED)
    return {
        file.path: record.name
        for record in records
        for file in record.data_files
        if file.staged_path not in staged_paths
    }


def list_unrecorded_files(store: StateStore) -> list[str]:
    """Return the files that an interrupted job of format 1 or 2 published before their records."""
    job = store.find_job()
    if job is None or job.format_version == paths.FORMAT_VERSION:
        return []
    unit_ids = {unit.unit_id for unit in store.read_plan().units} | set(store.list_open_units())
    part_count = 0
    if not (store.root / paths.MANIFEST).exists():
        files = (
            file for record in store.read_all_commits().values() for file in record.spill_files
        )
        part_count = sum(file.kind == CompactParts.spill_kind for file in files)
    directories = [*paths.DEFAULT_SPLITS, *paths.RECORD_LISTS, *store.list_names(SPLITS)]
    return [
        path
        for path in list_files(store.root, directories)
        if legacy_formats.is_unrecorded_output(path, unit_ids, part_count)
    ]


def _is_managed_file(managed_paths: set[str], path: str) -> bool:
    return path in managed_paths or paths.is_state(path) or megatron_cache.is_cache_file(path)
