"""The client for Google Cloud Storage, through its JSON API.

An object's generation serves as its `etag`, because preconditions use it and metadata updates do
not change it.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import google.auth
from google.api_core.exceptions import NotFound, PreconditionFailed
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Blob, Client
from google.cloud.storage.retry import DEFAULT_RETRY
from requests.adapters import HTTPAdapter

from transforms.core.errors import UsageError
from transforms.storage.clients import gcs_upload
from transforms.storage.clients.protocol import Upload, create_object_info
from transforms.storage.concurrency import MAX_CONCURRENT_REQUESTS
from transforms.storage.file_info import FileInfo

_LISTING_FIELDS = "items(name,size,updated,generation),prefixes,nextPageToken"
_MAX_LIBRARY_UPLOAD_BYTES = 2**23  # The library sends more than this in several requests.
_READ_TIMEOUT_SECONDS = 30


class GcsClient:
    max_delete_batch_size = 100

    def __init__(self, bucket: str, retry_timeout_seconds: float) -> None:
        credentials = _load_credentials()
        self._session = AuthorizedSession(credentials)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=MAX_CONCURRENT_REQUESTS))
        self._client = Client(project=None, credentials=credentials, _http=self._session)
        self._bucket = self._client.bucket(bucket)
        self._retry = DEFAULT_RETRY.with_timeout(retry_timeout_seconds).with_delay(0.1, 8)
        self._options = {"retry": self._retry, "timeout": _READ_TIMEOUT_SECONDS}

    def get_info(self, key: str) -> FileInfo:
        blob = self._bucket.get_blob(key, **self._options)
        return _convert_blob(blob) if blob else FileInfo("missing")

    def has_objects(self, prefix: str) -> bool:
        return any(self._list_blobs(prefix, max_results=1))

    def list_entries(self, prefix: str) -> dict[str, FileInfo]:
        listing = self._list_blobs(prefix, delimiter="/")
        entries = _convert_listing(prefix, listing)  # Iteration also fills `listing.prefixes`.
        for directory in listing.prefixes:
            if name := directory.removeprefix(prefix).removesuffix("/"):
                entries[name] = FileInfo("directory")
        return entries

    def list_files(self, prefix: str) -> dict[str, FileInfo]:
        return _convert_listing(prefix, self._list_blobs(prefix))

    def list_keys(self, prefix: str) -> list[str]:
        return [blob.name for blob in self._list_blobs(prefix)]

    def get_readable_size(self, key: str) -> int:
        blob = self._bucket.get_blob(key, **self._options)
        if not blob:
            raise FileNotFoundError(key)
        _validate_encoding(blob)
        return blob.size

    def read(self, key: str) -> bytes:
        return self._download(key)

    def read_range(self, key: str, offset: int, length: int) -> bytes:
        return self._download(key, start=offset, end=offset + length - 1, checksum=None)

    def put(self, key: str, data: memoryview) -> None:
        if len(data) <= _MAX_LIBRARY_UPLOAD_BYTES:
            self._upload_bytes(key, bytes(data))
            return
        url = f"{self._client.api_endpoint}/upload/storage/v1{self._bucket.path}/o"
        self._retry(gcs_upload.upload_media)(self._session, url, key, bytes(data))

    def put_if_match(self, key: str, data: bytes, etag: str | None) -> bool:
        try:
            self._upload_bytes(key, data, if_generation_match=0 if etag is None else int(etag))
        except PreconditionFailed:
            return False
        return True

    def start_upload(self, key: str, part_size: int) -> Upload:
        url = self._bucket.blob(key).create_resumable_upload_session(**self._options)
        return gcs_upload.ResumableUpload(self._session, url, part_size, self._retry)

    def copy(self, key: str, target: str) -> None:
        source_blob = self._bucket.blob(key)
        target_blob = self._bucket.blob(target)
        with _translate_not_found(key):
            token, _, _ = target_blob.rewrite(source_blob, retry=self._retry)
            while token:
                token, _, _ = target_blob.rewrite(source_blob, token, retry=self._retry)

    def delete(self, keys: Sequence[str]) -> None:
        with _translate_not_found(keys[0]):
            if len(keys) == 1:
                self._bucket.delete_blob(keys[0], **self._options)
            else:
                self._retry(self._delete_batch)(keys)

    def _delete_batch(self, keys: Sequence[str]) -> None:
        with self._client.batch():
            for key in keys:
                self._bucket.delete_blob(key)

    def _list_blobs(self, prefix: str, **parameters: Any) -> Any:
        return self._bucket.list_blobs(
            prefix=prefix, fields=_LISTING_FIELDS, **parameters, **self._options
        )

    def _download(self, key: str, **parameters: Any) -> bytes:
        blob = self._bucket.blob(key)
        with _translate_not_found(key):
            data = blob.download_as_bytes(
                raw_download=True, single_shot_download=True, **parameters, **self._options
            )
        _validate_encoding(blob)
        return data

    def _upload_bytes(self, key: str, data: bytes, **parameters: Any) -> None:
        self._bucket.blob(key).upload_from_string(
            data,
            gcs_upload.CONTENT_TYPE,
            retry=self._retry,
            timeout=gcs_upload.TIMEOUT_SECONDS,
            **parameters,
        )


def _load_credentials() -> Any:
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        return AnonymousCredentials()
    credentials, _ = google.auth.default(scopes=Client.SCOPE)
    return credentials


def _convert_blob(blob: Blob) -> FileInfo:
    return create_object_info(blob.size, blob.updated, str(blob.generation))


def _convert_listing(prefix: str, blobs: Iterator[Blob]) -> dict[str, FileInfo]:
    return {
        blob.name.removeprefix(prefix): _convert_blob(blob)
        for blob in blobs
        if not blob.name.endswith("/")
    }


def _validate_encoding(blob: Blob) -> None:
    if blob.content_encoding == "gzip":
        raise UsageError(
            f"gs://{blob.bucket.name}/{blob.name} has Content-Encoding: gzip, so its served size "
            "differs from its listed size and it cannot be read in ranges. Clear that setting "
            "(gcloud storage objects update --clear-content-encoding), and give the object a name "
            "that ends in .gz."
        )


@contextlib.contextmanager
def _translate_not_found(key: str) -> Iterator[None]:
    try:
        yield
    except NotFound as error:
        raise FileNotFoundError(key) from error
