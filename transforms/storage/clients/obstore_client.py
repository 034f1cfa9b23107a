"""The part of the S3 and Azure clients that obstore implements identically.

obstore removes the trailing "/" from every key. It therefore lists a directory marker as an empty
file, and cannot send a request for one.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import obstore
from obstore.exceptions import AlreadyExistsError, PreconditionError

from transforms.storage.clients.protocol import Upload, create_object_info
from transforms.storage.concurrency import map_concurrently
from transforms.storage.file_info import FileInfo

if TYPE_CHECKING:
    from obstore import ObjectMeta, PutMode

_MAX_CONCURRENT_PARTS = 4
_MAX_RETRIES = 1000  # The retry timeout is the effective limit.
_MAX_BACKOFF = timedelta(seconds=8)
_READ_TIMEOUT = timedelta(seconds=30)
_REQUEST_TIMEOUT = timedelta(hours=1)
_UPLOAD_TIMEOUT = timedelta(minutes=15)


class ObstoreClient:
    """Implements `Client`, except for the limits and quirks of a particular service.

    Args:
        create_store: Returns an obstore store, given `client_options` and `retry_config`.
    """

    def __init__(self, create_store: Callable[..., Any], retry_timeout_seconds: float) -> None:
        retry_config = {
            "max_retries": _MAX_RETRIES,
            "retry_timeout": timedelta(seconds=retry_timeout_seconds),
            "backoff": {"max_backoff": _MAX_BACKOFF},
        }
        # `allow_http` matters only if the user configures an http:// endpoint.
        options = {"allow_http": True, "timeout": _REQUEST_TIMEOUT, "read_timeout": _READ_TIMEOUT}
        self._store = create_store(client_options=options, retry_config=retry_config)
        # No response arrives while a body is sent, so the read timeout would end a slow upload.
        upload_options = {"allow_http": True, "timeout": _UPLOAD_TIMEOUT}
        self._upload_store = create_store(client_options=upload_options, retry_config=retry_config)
        self._confirmed_empty_files: set[tuple[str, FileInfo]] = set()

    def get_info(self, key: str) -> FileInfo:
        try:
            response = self._store.get(key, options={"head": True})
        except FileNotFoundError:
            return FileInfo("missing")
        return FileInfo("directory") if _is_directory(response) else _convert_meta(response.meta)

    def has_objects(self, prefix: str) -> bool:
        return bool(next(self._store.list(prefix, chunk_size=1), None))

    def list_entries(self, prefix: str) -> dict[str, FileInfo]:
        listing = self._store.list_with_delimiter(prefix)
        directories = {
            key.removeprefix(prefix): FileInfo("directory") for key in listing["common_prefixes"]
        }
        return _convert_listing(prefix, listing["objects"]) | directories

    def list_files(self, prefix: str) -> dict[str, FileInfo]:
        """Return the files under `prefix`, telling empty files from directory markers.

        An empty object is a marker if other keys are below it. Otherwise a HEAD request decides.
        """
        objects = _convert_listing(prefix, self._store.list(prefix).collect())
        directories = _find_parent_directories(objects)
        files = {name: info for name, info in objects.items() if info.size}
        candidates = [name for name in objects if name not in files and name not in directories]
        results = map_concurrently(
            lambda name: self._is_empty_file(prefix + name, objects[name]), candidates, False
        )
        for name, is_file in zip(candidates, results, strict=True):
            if is_file:
                files[name] = objects[name]
        return files

    def list_keys(self, prefix: str) -> list[str]:
        return [meta["path"] for meta in self._store.list(prefix).collect()]

    def get_readable_size(self, key: str) -> int:
        info = self.get_info(key)
        if info.kind != "file":
            raise FileNotFoundError(key)
        return info.size

    def read(self, key: str) -> bytes:
        response = self._store.get(key)
        if _is_directory(response):
            raise FileNotFoundError(key)
        return response.bytes().to_bytes()

    def read_range(self, key: str, offset: int, length: int) -> bytes:
        return self._store.get_range(key, start=offset, length=length).to_bytes()

    def put(self, key: str, data: memoryview) -> None:
        self._upload_store.put(key, data, use_multipart=False)

    def put_if_match(self, key: str, data: bytes, etag: str | None) -> bool:
        mode: PutMode = "create" if etag is None else {"e_tag": f'"{etag}"'}
        try:
            self._store.put(key, data, mode=mode, use_multipart=False)
        except AlreadyExistsError, PreconditionError:
            return False
        return True

    def start_upload(self, key: str, part_size: int) -> Upload:
        return _MultipartUpload(self._upload_store, key, part_size)

    def copy(self, key: str, target: str) -> None:
        self._upload_store.copy(key, target)

    def delete(self, keys: Sequence[str]) -> None:
        self._store.delete(list(keys))

    def _is_empty_file(self, key: str, info: FileInfo) -> bool:
        """Return whether a listed empty object is a file. Caches True, for repeated listings."""
        if (key, info) in self._confirmed_empty_files:
            return True
        if self.get_info(key).kind != "file":
            return False
        self._confirmed_empty_files.add((key, info))
        return True


class _MultipartUpload:
    """An upload through obstore's writer, which sends less than one part as a single request.

    `obstore.put` accepts an iterator too, but runs it inside obstore's async runtime, where it
    cannot read from a store.
    """

    def __init__(self, store: Any, key: str, part_size: int) -> None:
        self._writer = obstore.open_writer(
            store, key, buffer_size=part_size, max_concurrency=_MAX_CONCURRENT_PARTS
        )

    def write(self, data: memoryview) -> None:
        self._writer.write(data)

    def commit(self) -> None:
        self._writer.close()

    def abort(self) -> None:
        # The writer has no abort method. It aborts when its context exits with an exception.
        self._writer.__exit__(OSError, OSError("The upload was aborted."), None)


def _is_directory(response: obstore.GetResult) -> bool:
    """Return whether the object is a directory of Azure's hierarchical namespace."""
    return response.attributes.get("hdi_isfolder") == "true"


def _convert_meta(meta: ObjectMeta) -> FileInfo:
    return create_object_info(meta["size"], meta["last_modified"], meta["e_tag"] or "")


def _convert_listing(prefix: str, objects: Sequence[ObjectMeta]) -> dict[str, FileInfo]:
    """Return `objects` by relative key, without the directory marker of `prefix` itself."""
    infos: dict[str, FileInfo] = {}
    for meta in objects:
        if meta["path"].startswith(prefix):
            # The file "a" is listed before the marker "a/", which has the same path here.
            infos.setdefault(meta["path"].removeprefix(prefix), _convert_meta(meta))
    return infos


def _find_parent_directories(names: Iterable[str]) -> set[str]:
    directories = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in directories:
            directories.add(name)
    return directories
