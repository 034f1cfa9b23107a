"""Finds the archived files that listed files may be, without reading the whole archive.

A lookup table maps a hash of each file's path, size and ends to its archive page. The table is
derived from the pages, so it is rebuilt if it is missing, damaged or behind.
"""

import contextlib
import struct
from collections.abc import Iterable, Sequence

import numpy as np
import xxhash

from transforms.formats.input_file import InputFile
from transforms.state import file_identity
from transforms.state.archive_models import ArchivePage, KnownFile, list_known_files
from transforms.state.store import ARCHIVE, StateStore

_TABLE_NAME = f"{ARCHIVE}/files.bin"
_HEADER = struct.Struct("<QQ")  # The number of pages covered, and a checksum of the entries.
_ENTRY = np.dtype([("key", "<u8"), ("page", "<u4")])


class ArchivedFiles:
    """The lookup table of one generation. It is loaded at the first query."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._entries = np.empty(0, _ENTRY)
        self._page_count = 0
        self._stored_page_count: int | None = None

    def find_candidates(self, files: Sequence[InputFile]) -> list[KnownFile]:
        """Return the files of all pages that have the path or the ends of one of `files`."""
        if not files or not self._update():
            return []
        path_entries = self._select(_hash_key(file_identity.get_edit_key(file)) for file in files)
        latest_pages = dict(path_entries.tolist())  # The entries are in the order of the pages.
        known_by_page = self._read_pages(set(latest_pages.values()))
        versions = {known.file for page in known_by_page.values() for known in page}
        other_files = [file for file in files if file not in versions]
        size_keys = {file: _hash_key((file.source, file.size)) for file in other_files}
        known_size_keys = set(self._select(size_keys.values())["key"].tolist())
        ends_digests = file_identity.read_ends_digests(
            [file for file in other_files if size_keys[file] in known_size_keys]
        )
        ends_keys = (_hash_key((file.size, digest)) for file, digest in ends_digests.items())
        pages = set(self._select(ends_keys)["page"].tolist())
        known_by_page |= self._read_pages(pages - known_by_page.keys())
        return [known for page in sorted(known_by_page) for known in known_by_page[page]]

    def save(self, store: StateStore) -> None:
        """Write the table through a writable `store`, if a query has found it outdated."""
        if self._stored_page_count is None:
            return
        self._update()
        if self._stored_page_count != self._page_count:
            data = self._entries.tobytes()
            header = _HEADER.pack(self._page_count, _compute_checksum(self._page_count, data))
            store.write_file(store.get_path(_TABLE_NAME), header + data)
            self._stored_page_count = self._page_count

    def _update(self) -> bool:
        """Add the pages that the table lacks. Return False if the archive is empty."""
        page_count = self._store.read_archive_index().page_count
        if page_count and self._stored_page_count is None:
            self._load(page_count)
        new_pages = self._read_pages(range(self._page_count, page_count))
        entries = [
            (key, index)
            for index, known_files in new_pages.items()
            for key in {key for known in known_files for key in _list_keys(known)}
        ]
        if entries:
            self._entries = np.concatenate([self._entries, np.array(entries, _ENTRY)])
        self._page_count = page_count
        return page_count > 0

    def _load(self, max_page_count: int) -> None:
        with contextlib.suppress(FileNotFoundError, struct.error):
            content = self._store.locate(_TABLE_NAME).read()
            page_count, checksum = _HEADER.unpack_from(content)
            data = memoryview(content)[_HEADER.size :]
            if checksum == _compute_checksum(page_count, data) and page_count <= max_page_count:
                self._entries = np.frombuffer(data, _ENTRY)
                self._page_count = page_count
        self._stored_page_count = self._page_count

    def _select(self, keys: Iterable[int]) -> np.ndarray:
        return self._entries[np.isin(self._entries["key"], np.fromiter(keys, np.uint64))]

    def _read_pages(self, indices: Iterable[int]) -> dict[int, list[KnownFile]]:
        indices = list(indices)
        pages = self._store.map_concurrently(self._store.read_archive_page, indices)
        return dict(zip(indices, map(_list_page_files, pages), strict=True))


def _list_page_files(page: ArchivePage) -> list[KnownFile]:
    files = [known for item in page.list_units() for known in list_known_files(*item)]
    return files + list(page.relocated_files)


def _list_keys(known: KnownFile) -> list[int]:
    file = known.file
    ends_digest = known.fingerprint.ends_digest if known.fingerprint else None
    keys = file_identity.get_edit_key(file), (file.source, file.size), (file.size, ends_digest)
    return list(map(_hash_key, keys))


def _hash_key(key: tuple[object, object]) -> int:
    return xxhash.xxh3_64_intdigest(ascii(key).encode())


def _compute_checksum(page_count: int, data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data, page_count)
