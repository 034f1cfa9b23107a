"""The backend for object stores: the logic that S3, Google Cloud Storage and Azure share.

The clients retry transient failures with back-off. Any failure that remains becomes a
`StoreError`, which does not imply that the data is corrupt.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from transforms.core.errors import StoreError, TokenbeamError
from transforms.storage.clients import create_client
from transforms.storage.concurrency import map_concurrently
from transforms.storage.content import Content, Stream, get_chunks
from transforms.storage.file_info import FileInfo
from transforms.storage.read_ahead import FetchCallback, open_remote_file

RETRY_TIMEOUT_SECONDS = 60

_MIB = 2**20
_MAX_SINGLE_REQUEST_BYTES = 64 * _MIB
_MIN_PART_BYTES = 16 * _MIB
_TARGET_PART_COUNT = 5000  # Half of S3's limit, because a stream's size is an estimate.


class ObjectStore:
    """Implements the operations of `Location` on the keys of one bucket."""

    def __init__(self, bucket_url: str) -> None:
        self._bucket_url = bucket_url
        with self._translate_errors(""):
            self._client = create_client(bucket_url, RETRY_TIMEOUT_SECONDS)

    def get_info(self, key: str) -> FileInfo:
        if not key:
            return FileInfo("directory")
        with self._translate_errors(key):
            info = self._client.get_info(key)
            if info.kind == "missing" and self._client.has_objects(_get_prefix(key)):
                return FileInfo("directory")
        return info

    def get_file_info(self, key: str) -> FileInfo:
        with self._translate_errors(key):
            return self._client.get_info(key) if key else FileInfo("directory")

    def list_entries(self, key: str) -> dict[str, FileInfo]:
        with self._translate_errors(key):
            return self._client.list_entries(_get_prefix(key))

    def list_files(self, key: str) -> dict[str, FileInfo]:
        with self._translate_errors(key):
            return self._client.list_files(_get_prefix(key))

    def open(
        self, key: str, read_ahead: int, on_fetch: FetchCallback | None
    ) -> contextlib.AbstractContextManager[pa.NativeFile]:
        def read_range(offset: int, length: int) -> bytes:
            with self._translate_errors(key, may_be_missing=True):
                return self._client.read_range(key, offset, length)

        with self._translate_errors(key, may_be_missing=True):
            size = self._client.get_readable_size(key)
        return open_remote_file(f"{self._bucket_url}/{key}", size, read_range, read_ahead, on_fetch)

    def read(self, key: str) -> bytes:
        with self._translate_errors(key, may_be_missing=True):
            return self._client.read(key)

    def create_directory(self, key: str) -> None:
        """Do nothing, because a directory exists exactly when a key has it as a prefix."""

    def write(self, key: str, data: Content, scratch_directory: str, is_durable: bool) -> None:
        size = data.size if isinstance(data, Stream) else len(data)
        if isinstance(data, Stream) or size > _MAX_SINGLE_REQUEST_BYTES:
            self._upload_parts(key, get_chunks(data), compute_part_size(size))
            return
        with self._translate_errors(key):
            self._client.put(key, memoryview(data).cast("B"))

    def write_if_unchanged(
        self, key: str, data: bytes, previous: FileInfo, scratch_directory: str, is_durable: bool
    ) -> bool:
        expected_etag = previous.etag if previous.kind == "file" else None
        with self._translate_errors(key):
            return self._client.put_if_match(key, data, expected_etag)

    def move(self, key: str, target: str) -> None:
        with self._translate_errors(key, may_be_missing=True):
            self._client.copy(key, target)
        if target != key:
            self.delete(key)

    def delete(self, key: str) -> None:
        self._delete_batch([key])

    def delete_files(self, key: str, names: Iterable[str]) -> None:
        self._delete_keys(_get_prefix(key) + name for name in names)

    def delete_directory(self, key: str) -> None:
        with self._translate_errors(key):
            keys = self._client.list_keys(_get_prefix(key))
        self._delete_keys(keys)

    def _upload_parts(self, key: str, chunks: Iterable[bytes | pa.Buffer], part_size: int) -> None:
        """Upload `chunks` in parts, aborting on any exception. Theirs propagate unchanged."""
        with self._translate_errors(key):
            upload = self._client.start_upload(key, part_size)
        try:
            for chunk in chunks:
                view = memoryview(chunk)
                for offset in range(0, len(view), part_size):
                    with self._translate_errors(key):
                        upload.write(view[offset : offset + part_size].cast("B"))
        except BaseException:
            with contextlib.suppress(Exception):  # An uncommitted upload is invisible anyway.
                upload.abort()
            raise
        with self._translate_errors(key):
            upload.commit()

    def _delete_keys(self, keys: Iterable[str]) -> None:
        batches = itertools.batched(keys, self._client.max_delete_batch_size, strict=False)
        results = map_concurrently(self._delete_batch, batches, is_local=False)
        single_key_batches = [[key] for unconfirmed_keys in results for key in unconfirmed_keys]
        list(map_concurrently(self._delete_batch, single_key_batches, is_local=False))

    def _delete_batch(self, keys: Sequence[str]) -> Sequence[str]:
        """Delete `keys` in one request, and return those whose deletion is unconfirmed.

        A client reports only the first error of a batch, so a missing key can hide other errors.
        """
        try:
            with self._translate_errors(keys[0], may_be_missing=True):
                self._client.delete(keys)
        except FileNotFoundError:
            return keys if len(keys) > 1 else []
        return []

    @contextlib.contextmanager
    def _translate_errors(self, key: str, may_be_missing: bool = False) -> Iterator[None]:
        """Convert a client's exceptions to `StoreError`.

        Args:
            may_be_missing: Whether status 404 means a missing object and raises
                `FileNotFoundError`. For a write or a listing it means a missing bucket.
        """
        url = f"{self._bucket_url}/{key}"
        try:
            yield
        except TokenbeamError:
            raise
        except Exception as error:  # Each client has unrelated types for HTTP and credentials.
            if may_be_missing and isinstance(error, FileNotFoundError):
                raise FileNotFoundError(f"No such object: {url}") from error
            reason = str(error).partition("\n\n")[0]  # obstore appends a debug dump.
            raise StoreError(f"A request for {url} failed: {reason}") from error


def compute_part_size(object_size: int) -> int:
    """Return the part size for an upload, in whole MiB. GCS requires a multiple of 256 KiB."""
    return max(_MIN_PART_BYTES, math.ceil(object_size / _TARGET_PART_COUNT / _MIB) * _MIB)


def _get_prefix(directory_key: str) -> str:
    return f"{directory_key}/" if directory_key else ""
