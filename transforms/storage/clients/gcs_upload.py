"""The two kinds of GCS upload that google-cloud-storage does not offer in a usable form.

The library splits every upload of over 8 MiB into several requests. Its `BlobWriter` commits when
it is garbage-collected, which would publish a partial object after a failed abort.
"""

import base64
from http import HTTPStatus
from typing import Any

import google_crc32c
from google.api_core.exceptions import from_http_response
from google.api_core.retry import Retry

CONTENT_TYPE = "application/octet-stream"
TIMEOUT_SECONDS = 900  # It applies to sending the entire request body.

_ABORT_TIMEOUT_SECONDS = 10
_RESUME_INCOMPLETE = 308


def upload_media(session: Any, url: str, key: str, data: bytes) -> None:
    """Upload `data` in one request to a bucket's upload `url`."""
    response = session.post(
        url,
        params={"uploadType": "media", "name": key},
        data=data,
        headers={"Content-Type": CONTENT_TYPE} | _create_hash_header(google_crc32c.value(data)),
        timeout=TIMEOUT_SECONDS,
    )
    if response.status_code != HTTPStatus.OK:
        raise from_http_response(response)


class ResumableUpload:
    """Sends data to the resumable upload session at `url`, buffering up to two parts."""

    def __init__(self, session: Any, url: str, part_size: int, retry: Retry) -> None:
        self._session = session
        self._url = url
        self._part_size = part_size
        self._retry = retry
        self._buffer = bytearray()
        self._persisted_size = 0
        self._crc32c = 0

    def write(self, data: memoryview) -> None:
        self._crc32c = google_crc32c.extend(self._crc32c, bytes(data))
        self._buffer += data
        while len(self._buffer) > self._part_size:  # Keep some data for the final request.
            self._send_part(is_final=False)

    def commit(self) -> None:
        is_complete = False
        while not is_complete:
            is_complete = self._send_part(is_final=True)

    def abort(self) -> None:
        self._session.delete(self._url, timeout=_ABORT_TIMEOUT_SECONDS)

    def _send_part(self, is_final: bool) -> bool:
        """Send the start of the buffer, and return whether the object is complete.

        GCS may persist only a prefix of a part. The rest stays in the buffer.
        """
        data = bytes(memoryview(self._buffer)[: self._part_size])
        start = self._persisted_size
        end = start + len(data)
        byte_range = f"{start}-{end - 1}" if data else "*"
        headers = {"Content-Range": f"bytes {byte_range}/{end if is_final else '*'}"}
        if is_final:
            headers |= _create_hash_header(self._crc32c)
        response = self._retry(self._put)(data, headers)
        if response.status_code != _RESUME_INCOMPLETE:
            return True
        last_offset = response.headers.get("Range", "").partition("-")[2]
        self._persisted_size = int(last_offset) + 1 if last_offset else 0
        if self._persisted_size <= start:
            raise OSError(f"GCS persisted none of the {len(data):,} bytes at offset {start:,}")
        del self._buffer[: self._persisted_size - start]
        return False

    def _put(self, data: bytes, headers: dict[str, str]) -> Any:
        response = self._session.put(
            self._url, data=data, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False
        )
        if response.status_code not in (HTTPStatus.OK, HTTPStatus.CREATED, _RESUME_INCOMPLETE):
            raise from_http_response(response)
        return response


def _create_hash_header(crc32c: int) -> dict[str, str]:
    """Return the header that makes GCS reject an object with a different checksum."""
    return {"X-Goog-Hash": f"crc32c={base64.b64encode(crc32c.to_bytes(4)).decode()}"}
