"""Opens an input file as a stream of UTF-8, whatever its encoding."""

import codecs
import io
from collections.abc import Iterator
from typing import Any, BinaryIO

from transforms.core.errors import UsageError
from transforms.formats import compression
from transforms.formats.records import EXCERPT, MAX_RECORD_BYTES

UTF8 = "utf-8"
BOM = "\ufeff"

_BUFFER = 2**16
_BINARY = {b"PAR1\x15": ".parquet", b"ARROW1\0": ".arrow", b"\xff\xff\xff\xff": ".arrow"}

# An undecodable byte turns into one that is not UTF-8 either, which rejects its record alone.
codecs.register_error("tokenbeam.invalid", lambda error: ("\udcff", error.end))


def buffered(raw: Any) -> io.BufferedReader:
    return io.BufferedReader(raw, _BUFFER)


def utf8(source: str, raw: Any, encoding: str) -> io.BufferedReader:
    """The text from its start, without a byte-order mark."""
    stream = buffered(raw)
    if encoding != UTF8:
        _require_text(source, stream.peek())
        stream = buffered(_Recoded(stream, encoding))
    stream.read(text_start(source, stream.peek(), encoding))
    return stream


def after(start: bytes, stream: io.BufferedReader) -> io.BufferedReader:
    """With the `start` that was read from it put back."""
    return buffered(_Joined(io.BytesIO(start), stream))


def recoded(data: bytes, encoding: str) -> bytes:
    return data.decode(encoding, "tokenbeam.invalid").encode(errors="surrogatepass")


def text_start(source: str, data: bytes, encoding: str) -> int:
    """The size of the byte-order mark that a file's first bytes start with, if any."""
    head = data[:EXCERPT]
    _require_text(source, head)
    # Much of UTF-16 is valid UTF-8, so that it would be misread rather than rejected.
    is_mostly_nul = head.count(0) > max(len(head) / 8, 2)
    if is_mostly_nul or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(
            f"{source} is not {encoding} text: it starts with {head[:12]!r}. "
            "Name its encoding with --encoding, such as utf-16."
        )
    return len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


def text(stream: BinaryIO, newline: str | None = None) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, UTF8, "surrogateescape", newline)


def text_lines(file: io.TextIOWrapper) -> Iterator[str]:
    """Lines with their ends. Of one that is too long, only enough is kept to tell that it is."""
    while line := file.readline(MAX_RECORD_BYTES + 1):
        rest = line
        while len(line) > MAX_RECORD_BYTES and rest and rest[-1] not in "\r\n":
            rest = file.readline(_BUFFER)
        yield line


def _require_text(source: str, head: bytes) -> None:
    formats = (extension for magic, extension in _BINARY.items() if head.startswith(magic))
    if extension := compression.extension_for(head) or next(formats, None):
        raise UsageError(
            f"{source} is not text: it holds {extension} data. "
            f"Give it a name that ends in {extension}."
        )
    if head.startswith(b"PK\3\4") or head[257:263] in (b"ustar\0", b"ustar "):
        raise UsageError(f"{source} is not text: it is a zip or tar archive. Unpack it first.")


class _Recoded(io.RawIOBase):
    def __init__(self, raw: Any, encoding: str) -> None:
        self._text = io.TextIOWrapper(raw, encoding, "tokenbeam.invalid", newline="")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._text.read(max(len(buffer) // 4, 1)).encode(errors="surrogatepass")
        buffer[: len(data)] = data
        return len(data)


class _Joined(io.RawIOBase):
    def __init__(self, first: io.BufferedIOBase, second: io.BufferedIOBase) -> None:
        self._first, self._second = first, second

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._first.readinto(buffer) or self._second.readinto(buffer)
