"""A file as the `Input` of a job."""

import contextlib
import re
from collections.abc import Callable, Iterator

import msgspec
import pyarrow as pa
import xxhash

from transforms.core.errors import InputError, StoreError, UsageError
from transforms.formats import compression
from transforms.storage import FileInfo, Location

ENDS_BYTES = 2**20  # The bytes that `hash_ends` reads: half at each end of a larger file.
REQUEST_BYTES = 2**22

_MAX_POINTER_BYTES = 1024
_LFS_POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://git-lfs\S+\s+(ext-.*\s+)*oid \w+:")
_ANNEX_POINTER = re.compile(rb"/annex/objects/\w+-s\d+\S*--\S+\s*\Z")
_READ_ERRORS = (InputError, OSError, pa.ArrowException, UnicodeError, RecursionError)


class InputFile(msgspec.Struct, frozen=True, order=True, omit_defaults=True, tag="file"):
    """A file as it was when it was listed."""

    url: str
    size: int
    mtime_ns: int
    source: int = 0
    etag: str = ""

    @classmethod
    def from_info(cls, url: str, info: FileInfo, source: int = 0) -> InputFile:
        return cls(url, info.size, info.mtime_ns, source, info.etag)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def origin(self) -> str:
        return self.url

    @property
    def compression(self) -> str | None:
        return compression.BY_EXTENSION.get(_extension(self.url))

    @property
    def uncompressed_url(self) -> str:
        return self.url.rpartition(".")[0] if self.compression else self.url

    @property
    def extension(self) -> str:
        return _extension(self.uncompressed_url)

    @property
    def group_key(self) -> None:
        return None

    @property
    def is_repeatable(self) -> bool:
        return True

    @property
    def is_unchanged(self) -> bool:
        return self.has_version_of(InputFile.from_info(self.url, Location(self.url).get_info()))

    def has_version_of(self, other: InputFile) -> bool:
        """Compare the sizes and the ETags, or the modification times if an ETag is unknown."""
        if self.etag and other.etag:
            return self.size == other.size and self.etag == other.etag
        return self.size == other.size and self.mtime_ns == other.mtime_ns

    def partition(self, max_size: int) -> list[InputFile]:
        """Return this file alone, because its end can prove that its start is corrupt."""
        return [self]

    @contextlib.contextmanager
    def open(
        self,
        read_ahead: int = REQUEST_BYTES,
        on_fetch: Callable[[int, bytes], None] | None = None,
    ) -> Iterator[pa.NativeFile]:
        with self._reading(), Location(self.url).open(read_ahead, on_fetch) as handle:
            if self.size < _MAX_POINTER_BYTES:
                self._refuse_pointer(handle.read())
                handle.seek(0)
            yield handle

    def read(self) -> bytes:
        with self._reading():
            data = Location(self.url).read()
        if len(data) < _MAX_POINTER_BYTES:
            self._refuse_pointer(data)
        return data

    def hash_ends(self, handle: pa.NativeFile) -> str:
        """Return a digest of both ends, which is that of the whole file up to `ENDS_BYTES`."""
        half = ENDS_BYTES // 2
        if self.size > ENDS_BYTES:
            data = handle.read_at(half, 0) + handle.read_at(half, self.size - half)
        else:
            data = handle.read_at(self.size, 0)
        handle.seek(0)
        return xxhash.xxh3_128_hexdigest(data)

    def _refuse_pointer(self, data: bytes) -> None:
        if _LFS_POINTER.match(data):
            raise UsageError(
                f"{self.url} is a Git LFS pointer, not the file itself. "
                "Run `git lfs pull` in its repository."
            )
        if _ANNEX_POINTER.match(data):
            raise UsageError(
                f"{self.url} is a git-annex pointer, not the file itself. "
                "Run `git annex get` in its repository."
            )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Whatever shows the file to be corrupt, or to have changed, raises an `InputError`."""
        try:
            yield
            if not self.is_unchanged:
                raise InputError("it changed after the job listed it")
        except StoreError:
            raise
        except _READ_ERRORS as error:
            raise InputError(f"{self.url} cannot be read to its end: {error}") from error


def _extension(url: str) -> str:
    return url[url.rfind(".") :].lower()
