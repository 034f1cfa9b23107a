"""Plain text with a record for each paragraph or each file. Every line end is read as LF."""

import io
from collections.abc import Iterator

from transforms.core.errors import RecordError
from transforms.formats import streams
from transforms.formats.records import EXCERPT, MAX_RECORD_BYTES, TOO_LARGE, Item


def paragraphs(stream: io.BufferedReader) -> Iterator[Item]:
    lines: list[str] = []
    first = size = 0
    for number, line in enumerate(streams.text_lines(streams.text(stream)), 1):
        line = line.removeprefix(streams.BOM)
        if line.strip(" \t\n"):
            first = first if lines else number
            if size <= MAX_RECORD_BYTES:
                lines.append(line)
            size += len(line)
        elif lines:
            yield _item(first, "".join(lines).removesuffix("\n"), size)
            lines, size = [], 0
    if lines:
        yield _item(first, "".join(lines).removesuffix("\n"), size)


def whole_file(stream: io.BufferedReader) -> Iterator[Item]:
    file = streams.text(stream)
    pieces: list[str] = []
    size = 0
    while size <= MAX_RECORD_BYTES and (piece := file.read(2**20)):
        pieces.append(piece)
        size += len(piece)
    yield _item(1, "".join(pieces), size)


def _item(line: int, text: str, size: int) -> Item:
    if size > MAX_RECORD_BYTES:
        return Item(line, text[:EXCERPT], RecordError(*TOO_LARGE))
    return Item(line, text, text)
