"""Adapts range requests to the random-access file that Arrow's readers require."""

import collections
import contextlib
import io
from collections.abc import Callable, Iterator

import pyarrow as pa

from transforms.core.errors import StoreError

type FetchCallback = Callable[[int, bytes], None]
type RangeReader = Callable[[int, int], bytes]

_CACHED_RANGE_COUNT = 4  # A Parquet reader alternates between column chunks.


@contextlib.contextmanager
def open_remote_file(
    url: str, size: int, read_range: RangeReader, read_ahead: int, on_fetch: FetchCallback | None
) -> Iterator[pa.NativeFile]:
    """Yield a file of `size` bytes that calls `read_range(offset, length)` for its content.

    An exception from a fetch is raised again on exit, because a decoder may have reported it as
    corrupt data.
    """

    def fetch_range(offset: int, length: int) -> bytes:
        data = read_range(offset, length)
        if len(data) != length:
            raise StoreError(
                f"A request for {length:,} bytes of {url} at offset {offset:,} "
                f"returned {len(data):,} bytes."
            )
        if on_fetch:
            on_fetch(offset, data)
        return data

    reader = _ReadAheadFile(fetch_range, size, read_ahead)
    try:
        yield pa.PythonFile(reader, "r")
    finally:
        if reader.fetch_error:
            raise reader.fetch_error


class _ReadAheadFile(io.RawIOBase):
    """A file that serves small reads from a cache of the most recently fetched ranges.

    Attributes:
        fetch_error: The exception of the last failed fetch, if any.
    """

    def __init__(self, fetch_range: RangeReader, size: int, read_ahead: int) -> None:
        self.fetch_error: Exception | None = None
        self._fetch_range = fetch_range
        self._size = size
        self._read_ahead = read_ahead
        self._offset = 0
        self._ranges = collections.deque[tuple[int, bytes]](maxlen=_CACHED_RANGE_COUNT)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def read(self, size: int | None = -1) -> bytes:
        end = self._size if size is None or size < 0 else min(self._offset + size, self._size)
        parts = []
        while self._offset < end:
            start, data = self._get_range(end)
            parts.append(data[self._offset - start : end - start])
            self._offset += len(parts[-1])
        return b"".join(parts)

    def _get_range(self, end: int) -> tuple[int, bytes]:
        """Return the start and data of a range that contains the current offset."""
        for start, data in self._ranges:
            if start <= self._offset < start + len(data):
                return start, data
        start = 0 if self._size <= self._read_ahead else self._offset
        length = min(max(end - start, self._read_ahead), self._size - start)
        try:
            data = self._fetch_range(start, length)
        except Exception as error:
            self.fetch_error = error
            raise
        self._ranges.append((start, data))
        return start, data
