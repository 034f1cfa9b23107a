"""Recognizes an input file wherever it is now, so that no file is read twice or skipped.

A file's identity is its content. An unchanged version at the same path stands in for that.
"""

import collections
import functools
from collections.abc import Callable, Collection, Hashable, Sequence

from transforms import storage
from transforms.encoding import fingerprints
from transforms.formats.input_file import ENDS_BYTES, InputFile
from transforms.formats.input_protocol import are_local
from transforms.formats.reader import Reader
from transforms.state.archive_models import KnownFile
from transforms.storage import hub

_MIN_SHARED_RECORDS = 0.5  # Of the sampled records. Unrelated files can share a few.


def match_files(
    known_files: Sequence[KnownFile], listed_files: Collection[InputFile]
) -> dict[int, InputFile]:
    """Return, by index, the listed file that each known file now is. Each matches at most once.

    A listed file is read only if it has the size of a known file that is no longer at its path.
    """
    matcher = _Matcher(known_files, listed_files)
    matcher.match_by(_get_path_key, lambda known, file: known.file.has_version_of(file))
    sizes = {known.file.size for known in matcher.known_files.values() if _get_ends_digest(known)}
    ends_digests = read_ends_digests([file for file in matcher.files if file.size in sizes])
    matcher.match_by(
        lambda file: (file.size, ends_digests.get(file)),
        functools.partial(
            _has_same_content, {hub.remove_commit(file.url) for file in matcher.files}
        ),
        lambda known: (known.file.size, _get_ends_digest(known) or ""),
    )
    # Without a fingerprint, only the metadata that a move preserves can be compared.
    matcher.match_by(
        lambda file: (file.size, file.mtime_ns, file.name),
        lambda known, _: not _get_ends_digest(known),
    )
    matcher.match_by(
        lambda file: (file.size, file.mtime_ns, file.extension, file.compression),
        lambda known, _: not _get_ends_digest(known) and has_precise_mtime(known.file),
    )
    return matcher.matches


def is_same_version(file: InputFile, other: InputFile) -> bool:
    return _get_path_key(file) == _get_path_key(other) and file.has_version_of(other)


def has_precise_mtime(file: InputFile) -> bool:
    """Return False for whole seconds, which unrelated files of an archive or a store can share."""
    return file.mtime_ns % 10**9 != 0


def is_edited_copy(
    previous: KnownFile, file: InputFile, creation_id: str | None, reader: Reader
) -> bool:
    """Return True if `file` would add the records of the committed file at its path again.

    Many editors save by creating a new file, and an object store always does. So only the records
    can tell an edit from a new file with an old name.
    """
    record_hashes = previous.fingerprint.record_hashes if previous.fingerprint else None
    if record_hashes is None:
        return True
    if not record_hashes:
        return False
    if creation_id and creation_id == previous.creation_id:
        return True
    missing_hashes = set(record_hashes)
    sample_count = len(missing_hashes)
    for records, _ in reader.read([file]):
        missing_hashes.difference_update(fingerprints.hash_records(records.table, reader.fields))
    return sample_count - len(missing_hashes) >= sample_count * _MIN_SHARED_RECORDS


def get_edit_key(file: InputFile) -> tuple[int, str]:
    """Return a key that a file shares with its later versions, even if they are compressed."""
    return file.source, hub.remove_commit(file.uncompressed_url)


def read_ends_digests(files: list[InputFile]) -> dict[InputFile, str | None]:
    digests = storage.map_concurrently(fingerprints.read_ends_digest, files, are_local(files))
    return dict(zip(files, digests, strict=True))


class _Matcher:
    """Pairs known files with listed files, by one criterion after another."""

    def __init__(self, known_files: Sequence[KnownFile], files: Collection[InputFile]) -> None:
        self.matches: dict[int, InputFile] = {}
        self.known_files = dict(enumerate(known_files))
        self.files = dict.fromkeys(files)

    def match_by(
        self,
        get_key: Callable[[InputFile], Hashable],
        is_match: Callable[[KnownFile, InputFile], bool],
        get_known_key: Callable[[KnownFile], Hashable] | None = None,
    ) -> None:
        """Pair unmatched files that have the same source and key, and satisfy `is_match`."""
        if not self.files:
            return
        candidates: dict[Hashable, collections.deque[int]] = {}
        for index, known in self.known_files.items():
            key = get_known_key(known) if get_known_key else get_key(known.file)
            candidates.setdefault((known.file.source, key), collections.deque()).append(index)
        for file in list(self.files) if candidates else ():
            indices = candidates.get((file.source, get_key(file)), collections.deque())
            for index in indices:
                if is_match(self.known_files[index], file):
                    self.matches[index] = file
                    indices.remove(index)
                    del self.known_files[index], self.files[file]
                    break


def _get_path_key(file: InputFile) -> str:
    return hub.remove_commit(file.url)


def _get_ends_digest(known: KnownFile) -> str | None:
    return known.fingerprint.ends_digest if known.fingerprint else None


def _has_same_content(unmatched_paths: set[str], known: KnownFile, file: InputFile) -> bool:
    """Compare two files that have the same size and the same ends."""
    assert known.fingerprint
    if file.size <= ENDS_BYTES or (file.etag and file.etag == known.file.etag):
        return True
    if known.fingerprint.range_digests:
        return fingerprints.has_range_digests(file, known.fingerprint.range_digests)
    # Earlier formats hashed only the ends, so the file must also look moved rather than rewritten.
    if file.mtime_ns == known.file.mtime_ns and has_precise_mtime(file):
        return True
    return file.name == known.file.name and _get_path_key(known.file) not in unmatched_paths
