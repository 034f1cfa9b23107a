"""Paths and URLs, and the dispatch of file operations to their backends."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import threading
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from transforms.core.errors import UsageError, redact_credentials
from transforms.storage import clients, hub
from transforms.storage.content import Content
from transforms.storage.disk import Disk
from transforms.storage.file_info import FileInfo
from transforms.storage.object_store import ObjectStore
from transforms.storage.read_ahead import FetchCallback

_HASH_CHUNK_BYTES = 2**23
_DISK = Disk()
_BACKEND_LOCK = threading.Lock()  # Without it, concurrent first requests each create a client.


@dataclasses.dataclass(frozen=True, order=True)
class Location:
    """An absolute path, or a URL whose path is taken literally (no percent escapes).

    A remote request that still fails after its retries raises `StoreError`.
    """

    url: str

    @classmethod
    def parse(cls, text: str | os.PathLike[str]) -> Location:
        """Validate and normalize a local path or an object store URL."""
        text = os.fspath(text).removeprefix("file://")
        scheme, separator, _ = text.partition("://")
        if not separator:
            return cls(Path(os.path.abspath(Path(text).expanduser())).as_posix())  # noqa: PTH100
        if scheme not in clients.SCHEMES:
            raise UsageError(
                f"Cannot open {text}: use a local path, s3://, gs:// or abfs://. "
                "An input may also be hf://."
            )
        if redact_credentials(text) != text:  # The URL would be stored in the dataset.
            raise UsageError(
                f"Cannot open {text}: a URL must not contain credentials. Set them in environment "
                "variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return cls(text.rstrip("/"))

    @classmethod
    def parse_input(cls, text: str) -> Location:
        """Parse a read-only location, resolving the revision of an `hf://` URL to a commit."""
        return cls(hub.resolve_revision(text)) if text.startswith(hub.SCHEME) else cls.parse(text)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.url.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return is_local(self.url)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.url.rpartition("/")[0] or "/")

    def get_info(self) -> FileInfo:
        """Return the metadata of this path.

        An existing object takes one request. Otherwise a second one checks for a directory.
        """
        return self._backend.get_info(self._path)

    def exists(self) -> bool:
        return self.get_info().kind != "missing"

    def get_file_info(self) -> FileInfo:
        """Return the metadata of a file in one request. A directory may count as missing."""
        return self._backend.get_file_info(self._path)

    def is_file(self) -> bool:
        return self.get_file_info().kind == "file"

    def list_entries(self) -> dict[str, FileInfo]:
        """Return this directory's direct children by name. A missing directory has none."""
        return self._backend.list_entries(self._path)

    def list_files(self) -> dict[str, FileInfo]:
        """Return all descendants except directories, by path relative to this directory."""
        return self._backend.list_files(self._path)

    def open(
        self, read_ahead: int = 0, on_fetch: FetchCallback | None = None
    ) -> contextlib.AbstractContextManager[pa.NativeFile]:
        """Open the file for random access, or raise `FileNotFoundError`.

        Args:
            read_ahead: The minimum number of bytes per range request. Ignored on a disk.
            on_fetch: Called with the offset and data of every fetched range. Ranges may overlap
                and arrive in any order. Ignored on a disk.
        """
        return self._backend.open(self._path, read_ahead, on_fetch)

    def read(self) -> bytes:
        """Return the file's content, or raise `FileNotFoundError`."""
        return self._backend.read(self._path)

    def compute_sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file:
            while chunk := file.read_buffer(_HASH_CHUNK_BYTES):
                digest.update(chunk)
        return digest.hexdigest()

    def create_directory(self) -> None:
        """Create this directory and its parents on a disk. Object stores need no directories."""
        self._writable_backend.create_directory(self._path)

    def write(self, data: Content, scratch_directory: Location, is_durable: bool = False) -> None:
        """Create or replace the file atomically. A failed write leaves an existing file intact.

        Args:
            scratch_directory: Holds the temporary file on a disk, where `FileNotFoundError` is
                raised if it does not exist. Object stores ignore it.
            is_durable: Whether to fsync, so that a file on a disk survives a power failure.
        """
        self._writable_backend.write(self._path, data, scratch_directory._path, is_durable)

    def write_if_unchanged(
        self, data: bytes, previous: FileInfo, scratch_directory: Location, is_durable: bool = False
    ) -> bool:
        """Write the file unless it changed since `get_info` returned `previous`.

        The write is unconditional on a disk, and on S3 with AWS_CONDITIONAL_PUT=disabled.

        Returns:
            False if the store rejected the precondition. That includes a retry of a request that
            was applied but whose response was lost. Read the file to detect that case.
        """
        return self._writable_backend.write_if_unchanged(
            self._path, data, previous, scratch_directory._path, is_durable
        )

    def move(self, target: Location) -> None:
        """Move a file of under 1 GB within its disk or bucket, or raise `FileNotFoundError`."""
        self._writable_backend.move(self._path, target._path)

    def delete(self) -> None:
        """Delete the file if it exists."""
        self._writable_backend.delete(self._path)

    def delete_files(self, names: Iterable[str]) -> None:
        """Delete files by path relative to this directory, in any order, ignoring missing ones."""
        self._writable_backend.delete_files(self._path, names)

    def delete_directory(self) -> None:
        """Delete this directory and its descendants, if it exists.

        On Azure, directory markers and the directories of a hierarchical namespace remain.
        """
        self._writable_backend.delete_directory(self._path)

    @property
    def _path(self) -> str:
        """The backend's name for this location: a disk path, a hub path or an object key."""
        if self.is_local or self.url.startswith(hub.SCHEME):
            return self.url.removeprefix("file://").removeprefix(hub.SCHEME)
        return self.url.removeprefix(self._bucket_url).removeprefix("/")

    @property
    def _bucket_url(self) -> str:
        return "/".join(self.url.split("/")[:3])

    @property
    def _backend(self) -> Disk | ObjectStore | hub.Hub:
        return _get_hub() if self.url.startswith(hub.SCHEME) else self._writable_backend

    @property
    def _writable_backend(self) -> Disk | ObjectStore:
        if self.is_local:
            return _DISK
        with _BACKEND_LOCK:
            return _get_object_store(self._bucket_url)


def is_local(path: str) -> bool:
    return "://" not in path.removeprefix("file://")


@functools.cache
def _get_object_store(bucket_url: str) -> ObjectStore:
    return ObjectStore(bucket_url)


@functools.cache
def _get_hub() -> hub.Hub:
    return hub.Hub()
