"""The interface that `ObjectStore` requires of a client."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from transforms.storage.file_info import FileInfo


class Upload(Protocol):
    """A multipart upload, which has no visible effect until it is committed."""

    def write(self, data: memoryview) -> None:
        """Append at most one part size of data, blocking while the buffer is full."""

    def commit(self) -> None: ...

    def abort(self) -> None: ...


class Client(Protocol):
    """Thread-safe requests to one bucket.

    A prefix is empty or ends with "/". A directory marker is an empty object whose key ends with
    "/". Reading, copying or deleting a missing object may raise `FileNotFoundError`.
    """

    max_delete_batch_size: int

    def get_info(self, key: str) -> FileInfo:
        """Return the metadata of exactly this key, without a listing."""

    def has_objects(self, prefix: str) -> bool: ...

    def list_entries(self, prefix: str) -> dict[str, FileInfo]:
        """Return the result of a delimiter listing, by name."""

    def list_files(self, prefix: str) -> dict[str, FileInfo]:
        """Return all objects except directory markers, by key relative to `prefix`."""

    def list_keys(self, prefix: str) -> list[str]:
        """Return the keys to delete so that nothing remains under `prefix`."""

    def get_readable_size(self, key: str) -> int:
        """Return the object's size, or raise if it cannot be read in ranges."""

    def read(self, key: str) -> bytes: ...

    def read_range(self, key: str, offset: int, length: int) -> bytes: ...

    def put(self, key: str, data: memoryview) -> None:
        """Write the object in one request."""

    def put_if_match(self, key: str, data: bytes, etag: str | None) -> bool:
        """Write the object if it has `etag` (None: if it is missing), and return whether it did."""

    def start_upload(self, key: str, part_size: int) -> Upload: ...

    def copy(self, key: str, target: str) -> None:
        """Copy the object, returning only when `target` is complete."""

    def delete(self, keys: Sequence[str]) -> None:
        """Delete up to `max_delete_batch_size` objects in a bulk request."""


def create_object_info(size: int, modified: datetime, etag: str) -> FileInfo:
    """Return metadata that is the same from a listing and from a HEAD request.

    Only listings have fractional seconds, and Azure's listings omit the quotes of an ETag.
    """
    return FileInfo("file", size, int(modified.timestamp()) * 10**9, etag=etag.strip('"'))
