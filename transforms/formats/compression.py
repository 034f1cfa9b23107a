"""Reads a compressed file to its true end: every stream in it, and nothing but zeros between.

No ready reader does. Python's take a damaged later stream of xz or bzip2 for trailing garbage,
Beam's and zstandard's accept a file that is cut short, and pyarrow's refuse padding.
"""

import bz2
import io
import lzma
from collections.abc import Callable
from compression import zstd
from typing import Any, NamedTuple

import pyarrow as pa
from isal import igzip_lib

from transforms.core.errors import InputError

_CHUNK = 2**17
_LONGEST_ZSTD_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}


class _Codec(NamedTuple):
    extensions: tuple[str, ...]
    magic: tuple[bytes, ...]
    decompressor: Callable[[], Any]


_CODECS = {
    "gzip": _Codec(
        (".gz", ".gzip"),
        (b"\x1f\x8b",),
        lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP),
    ),
    "zstd": _Codec(
        (".zst", ".zstd"),
        (b"\x28\xb5\x2f\xfd", b"P*M\x18"),
        lambda: zstd.ZstdDecompressor(options=_LONGEST_ZSTD_WINDOW),
    ),
    "bzip2": _Codec(
        (".bz2",), tuple(b"BZh%d1AY&SY" % n for n in range(1, 10)), bz2.BZ2Decompressor
    ),
    "xz": _Codec((".xz",), (b"\xfd7zXZ\0",), lzma.LZMADecompressor),
}
_DAMAGE: Any = (igzip_lib.IsalError, zstd.ZstdError, lzma.LZMAError, OSError)

BY_EXTENSION = {end: name for name, codec in _CODECS.items() for end in codec.extensions}


def extension_for(head: bytes) -> str | None:
    """The extension that a file with these first bytes should have, if it is compressed."""
    found = (codec.extensions[0] for codec in _CODECS.values() if head.startswith(codec.magic))
    return next(found, None)


class Decompressed(io.RawIOBase):
    def __init__(self, file: pa.NativeFile, codec: str) -> None:
        self._file, self._codec = file, codec
        self._stream = _CODECS[codec].decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while len(buffer):
            if self._stream.eof:
                if not (compressed := self._next_stream()):
                    break
                self._stream = _CODECS[self._codec].decompressor()
            elif not self._stream.needs_input:
                compressed = b""
            elif not (compressed := self._file.read(_CHUNK)):
                raise InputError(f"it is cut short, in the middle of its {self._codec} data")
            try:
                data = self._stream.decompress(compressed, len(buffer))
            except _DAMAGE as error:
                raise InputError(f"it is damaged, or is not {self._codec} ({error})") from error
            if data:
                buffer[: len(data)] = data
                return len(data)
        return 0

    def _next_stream(self) -> bytes:
        """Its start, after any padding. Enough for a whole header, which ISA-L needs at once."""
        start = self._stream.unused_data.lstrip(b"\0")
        while len(start) < _CHUNK // 2 and (more := self._file.read(_CHUNK)):
            start = (start + more).lstrip(b"\0")
        return start
