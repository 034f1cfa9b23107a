"""The manifest's lists of files. Those of a large archive are on pages that are written once."""

import collections
import hashlib
import json
from collections.abc import Iterable
from typing import Any

from transforms import storage
from transforms.encoding import paths
from transforms.rows.splits import TRAIN
from transforms.state.archive_models import ManifestPages
from transforms.state.records import DataFile
from transforms.state.store import StateStore
from transforms.storage import Location

FILES_PER_PAGE = 1000
LIST_NAMES = (*paths.RECORD_LISTS, "shards")

type Manifest = dict[str, Any]
type FileEntry = dict[str, Any]
type FileLists = dict[str, list[FileEntry]]
type SplitTotals = dict[str, dict[str, int]]


def create_lists(files: Iterable[DataFile]) -> FileLists:
    return _group_entries(file.to_manifest_entry() for file in files)


def write_full_page(
    store: StateStore, pages: ManifestPages, files: list[DataFile]
) -> tuple[ManifestPages, list[DataFile]]:
    """Write `files` to a new page if they fill one. Return the pages and the unlisted files."""
    files = [file for file in files if not paths.is_state(file.path)]
    if len(files) < FILES_PER_PAGE:
        return pages, files
    lists = create_lists(files)
    data = json.dumps(lists, indent=1).encode()
    store.write_fenced(paths.get_page_path(pages.count), data)
    splits = sum_by_split(lists["shards"], [], pages.splits)
    return ManifestPages(pages.count + 1, _chain_hash(pages.sha256, data), splits), []


def get_page_count(manifest: Manifest) -> int:
    return manifest["pages"]["count"] if "pages" in manifest else 0


def list_unpaged_entries(manifest: Manifest) -> list[FileEntry]:
    """Return the entries that are in `manifest.json` itself."""
    lists = manifest.get("latest", manifest)
    return [entry for name in LIST_NAMES for entry in lists.get(name, ())]


def read_page_entries(root: Location, index: int) -> list[FileEntry]:
    return _parse_page((root / paths.get_page_path(index)).read())


def read_all_lists(root: Location, manifest: Manifest) -> FileLists:
    """Return the complete lists of a manifest that has pages."""
    pages = (root / paths.get_page_path(index) for index in range(get_page_count(manifest)))
    entries = []
    sha256 = ""
    for data in storage.map_concurrently(Location.read, pages, root.is_local):
        sha256 = _chain_hash(sha256, data)
        entries += _parse_page(data)
    if sha256 != manifest["pages"]["sha256"]:
        raise ValueError(f"its pages in {paths.MANIFEST_PAGES}/ have changed")
    return _group_entries(entries + list_unpaged_entries(manifest))


def select_shards(entries: list[FileEntry]) -> list[FileEntry]:
    """Return one entry for each shard. For Megatron's pair of files, that is the `.bin`."""
    return [entry for entry in entries if not entry["path"].endswith(".idx")]


def sum_by_split(
    entries: list[FileEntry],
    expected_splits: Iterable[str],
    paged_totals: SplitTotals | None = None,
) -> SplitTotals:
    """Return the totals of each split. An expected split without a shard has zeros."""
    totals = {split: collections.Counter(rows=0, tokens=0, shards=0) for split in expected_splits}
    totals |= {split: collections.Counter(counts) for split, counts in (paged_totals or {}).items()}
    for shard in select_shards(entries):
        counts = totals.setdefault(shard["path"].partition("/")[0], collections.Counter())
        counts.update(rows=shard["rows"], tokens=shard["tokens"], shards=1)
    return {split: dict(counts) for split, counts in totals.items()}


def sort_shards(entries: Iterable[FileEntry]) -> list[FileEntry]:
    """Sort by path, with `train` first."""
    return sorted(
        entries, key=lambda entry: (not entry["path"].startswith(f"{TRAIN}/"), entry["path"])
    )


def _group_entries(entries: Iterable[FileEntry]) -> FileLists:
    public_entries = [entry for entry in entries if not paths.is_state(entry["path"])]
    lists = {
        name: [entry for entry in public_entries if entry["path"].startswith(f"{name}/")]
        for name in paths.RECORD_LISTS
    }
    return lists | {"shards": sort_shards(entry for entry in public_entries if "tokens" in entry)}


def _parse_page(data: bytes) -> list[FileEntry]:
    return [entry for entries in json.loads(data).values() for entry in entries]


def _chain_hash(sha256: str, data: bytes) -> str:
    return hashlib.sha256(sha256.encode() + data).hexdigest()
