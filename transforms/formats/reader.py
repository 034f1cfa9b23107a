"""Chooses the reader for a file, and says into which spans the file can be split."""

import codecs
import contextlib
import dataclasses
import functools
import io
import itertools
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from transforms.core.errors import InputError, UsageError
from transforms.core.options import check, option
from transforms.formats import (
    columnar,
    delimited,
    json_document,
    json_lines,
    kept_types,
    lines,
    prose,
    streams,
)
from transforms.formats.compression import Decompressed
from transforms.formats.fields import Fields, Kind, is_kept
from transforms.formats.input_file import REQUEST_BYTES, InputFile
from transforms.formats.input_protocol import Input
from transforms.formats.kafka import messages
from transforms.formats.kafka.kafka_range import KafkaRange
from transforms.formats.misreading import refuse_if_misread
from transforms.formats.quoting import Quoting
from transforms.formats.records import MAX_RECORD_BYTES, Records, in_batches

Format = Literal["text", "paragraphs", "file", "jsonl", "json", "csv", "tsv", "parquet", "arrow"]
Span = tuple[int, int] | None
"""A range of bytes or of Parquet rows; None for a whole file."""
OnFetch = Callable[[InputFile, int, bytes], None]
"""Takes a file, an offset in it, and the bytes from that offset on."""

EXTENSIONS: dict[str, Format] = {
    ".txt": "text", ".text": "text", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json",
    ".csv": "csv", ".tsv": "tsv", ".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow",
    ".arrows": "arrow", ".feather": "arrow",
}  # fmt: skip
COLUMNAR = ("parquet", "arrow")
FOR_MESSAGES = (None, "text", "jsonl", "json")
PLAIN_TEXT = ("text", "paragraphs", "file")

_LINE_PARSERS: dict[str, lines.Parse] = {
    "text": lines.parse_text,
    "jsonl": json_lines.parse,
    "json": json_lines.parse,
}
_TINY_BYTES = 2**18
_LINE_END_BYTES = 2**17  # A range's last line usually ends within this.


@dataclasses.dataclass(frozen=True)
class Reader:
    """Reads `fields` from input files. The other attributes are also flags."""

    fields: Fields = dataclasses.field(default_factory=lambda: {"text": Kind.TEXT})
    input_format: Format | None = option(None, "input", "For all files. Default: by extension.")
    encoding: str = option(streams.UTF8, "input", "The encoding of text formats.")
    quoting: Quoting | None = option(
        None, "input", "Whether quotes enclose cells. Default: csv; in a TSV, as the file shows."
    )
    keep_types: tuple[str, ...] = option(
        (), "input", "NAME=TYPE, for a kept field. Default: what samples show.", has_pairs=True
    )
    block_size: int = option(2**23, "input", "Bytes of input that a worker holds at a time.", 1)
    kafka_option: tuple[str, ...] = option(
        (),
        "input",
        "NAME=VALUE or NAME=env:VARIABLE, a setting of the Kafka client. Repeatable.",
        repeats=True,
        is_secret=True,
        has_pairs=True,
    )

    def __post_init__(self) -> None:
        check(self)
        if self.block_size > MAX_RECORD_BYTES:
            raise UsageError(
                f"--block_size must be at most {MAX_RECORD_BYTES}, not {self.block_size}."
            )
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise UsageError(
                f"--encoding {self.encoding} is not a text encoding that Python knows."
            ) from error
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name.removesuffix("-sig"))
        given = self.given_types
        if others := [path for path in given if not is_kept(self.fields.get(path, Kind.TEXT))]:
            raise UsageError(
                f"--keep_types names {others[0]!r}, which is not among --keep_fields, "
                "or is a text of the job."
            )
        object.__setattr__(self, "fields", {**self.fields, **given})

    @property
    def given_types(self) -> dict[str, pa.DataType]:
        return kept_types.parse(self.keep_types)

    @property
    def kept_schema(self) -> pa.Schema:
        """The kept fields that have their types."""
        return pa.schema(each for each in self.fields.items() if not isinstance(each[1], Kind))

    def unlabelled(self) -> Reader:
        """For files that may have no labels, as those of a test split often have not."""
        lenient = {
            path: Kind.OPTIONAL_SCALAR for path, kind in self.fields.items() if kind is Kind.LABEL
        }
        return dataclasses.replace(self, fields={**self.fields, **lenient})

    def format_of(self, file: Input) -> Format | None:
        return self.input_format or EXTENSIONS.get(file.extension)

    def is_plain_lines(self, file: Input) -> bool:
        """Whether no part of the file can show an earlier part to be corrupt."""
        return (
            self.format_of(file) in ("text", "jsonl")
            and file.is_repeatable
            and not file.compression
            and self.encoding == streams.UTF8
        )

    def spans(self, file: Input) -> list[Span]:
        if not isinstance(file, InputFile):
            return [None]
        if file.size > self.block_size and self.is_plain_lines(file):
            count = math.ceil(file.size / self.block_size)
            return list(itertools.pairwise(file.size * n // count for n in range(count + 1)))
        if self.format_of(file) == "parquet" and not file.compression:
            # If this fails, so will reading it, which is where failures are reported.
            with contextlib.suppress(InputError), file.open() as handle:
                return list(columnar.parquet_spans(handle, self.block_size))
        return [None]

    def read(
        self, inputs: Sequence[Input], span: Span = None, on_fetch: OnFetch | None = None
    ) -> Iterator[tuple[Records, int]]:
        """Batches of records, each with how far the reader has come in the files' stored bytes.

        Every input gives at least one batch. `on_fetch` receives each range that is downloaded.
        """
        if ranges := [input_ for input_ in inputs if isinstance(input_, KafkaRange)]:
            yield from self._read_messages(ranges)
            return
        files = [input_ for input_ in inputs if isinstance(input_, InputFile)]
        earlier = 0
        for format_, run in itertools.groupby(files, self._format_if_tiny):
            if format_ and len(files) > 1:
                tiny = list(run)
                for file, records in zip(tiny, self._read_together(tiny, format_), strict=True):
                    earlier += file.size
                    yield records, earlier
                continue
            for file in run:
                for records, reached in self._read_alone(file, span, on_fetch):
                    yield records, earlier + reached
                earlier += file.size

    def schema(self, file: Input) -> pa.Schema | None:
        """That of a Parquet or Arrow file."""
        if self.format_of(file) not in COLUMNAR or not isinstance(file, InputFile):
            return None
        with file.open() as handle, _seekable(file, handle) as data:
            is_parquet = self.format_of(file) == "parquet"
            return pq.read_schema(data) if is_parquet else columnar.open_arrow(data).schema

    def _read_messages(self, ranges: Sequence[KafkaRange]) -> Iterator[tuple[Records, int]]:
        format_ = self.format_of(ranges[0])
        self._require_fields(ranges[0].origin, format_)
        parse = _LINE_PARSERS[str(format_)]
        # The size of a range is a guess. One that is a little larger should still be one block.
        most = self.block_size * 3 // 2
        for source, batch, reached in messages.read(ranges, self.kafka_option, most):
            yield messages.to_records(source, batch, parse, self.fields, self.encoding), reached

    def _format_if_tiny(self, file: InputFile) -> Format | None:
        return (
            self.format_of(file) if file.size < _TINY_BYTES and self.is_plain_lines(file) else None
        )

    def _read_together(self, files: list[InputFile], format_: Format) -> Iterator[Records]:
        """Setting a parser up for each would take longer than all the rest."""
        self._require_fields(files[0].url, format_)
        contents, digests = {}, []
        for file in files:
            data = file.read()
            contents[file.url] = data[streams.text_start(file.url, data, self.encoding) :]
            digests.append(xxhash.xxh3_128_hexdigest(data))
        batches = lines.read_together(contents, _LINE_PARSERS[format_], self.fields)
        for records, digest in zip(batches, digests, strict=True):
            records.ends_digest = digest
            refuse_if_misread(records, least=2)
            yield records

    def _read_alone(
        self, file: InputFile, span: Span, on_fetch: OnFetch | None
    ) -> Iterator[tuple[Records, int]]:
        request = REQUEST_BYTES
        if span and self.is_plain_lines(file):
            request = span[1] - span[0] + _LINE_END_BYTES
        with file.open(request, functools.partial(on_fetch, file) if on_fetch else None) as handle:
            digest, reached = None if span and span[0] else file.hash_ends(handle), 0
            batches = self._batches(file, handle, span)
            first = next(batches, None) or Records(file.url, pa.table({}), np.empty(0, np.int64))
            if digest:
                refuse_if_misread(first, least=2)
            first.ends_digest = digest
            for records in itertools.chain([first], batches):
                if self.format_of(file) in COLUMNAR:
                    reached += records.stored
                else:
                    reached = file.size if handle.closed else handle.tell()
                yield records, reached

    def _require_fields(self, source: str, format_: Format | None) -> None:
        is_one_text = list(self.fields.values()) in ([Kind.TEXT], [Kind.SCALAR])
        if format_ in PLAIN_TEXT and not is_one_text:
            names = ", ".join(map(repr, self.fields))
            raise UsageError(f"{source} is plain text, which has no fields such as {names}.")

    def _batches(self, file: InputFile, handle: pa.NativeFile, span: Span) -> Iterator[Records]:
        format_ = self.format_of(file)
        if format_ not in COLUMNAR:
            yield from self._from_text(file, handle, span)
            return
        with _seekable(file, handle) as data:
            if format_ == "parquet":
                yield from columnar.read_parquet(file.url, data, self.fields, self.block_size, span)
            else:
                yield from columnar.read_arrow(file.url, data, self.fields, self.block_size)

    def _from_text(self, file: InputFile, handle: pa.NativeFile, span: Span) -> Iterator[Records]:
        source, fields, size, format_ = file.url, self.fields, self.block_size, self.format_of(file)
        self._require_fields(source, format_)
        is_document = format_ == "json" and not json_document.is_lines(
            self._text(file, handle.get_stream(0, file.size))
        )
        handle.seek(0)
        stream = streams.buffered(handle) if span and span[0] else self._text(file, handle)
        if format_ in ("csv", "tsv"):
            separator = "," if format_ == "csv" else "\t"
            yield from delimited.read(source, stream, fields, separator, self.quoting, size)
        elif format_ in ("paragraphs", "file"):
            read = prose.paragraphs if format_ == "paragraphs" else prose.whole_file
            yield from in_batches(source, read(stream), fields, size)
        elif is_document:
            yield from json_document.read(source, stream, fields, size)
        elif span:
            yield lines.read_range(source, stream, _LINE_PARSERS[str(format_)], fields, *span)
        else:
            size = min(size, file.size + 1) if self.is_plain_lines(file) else size
            yield from lines.read_stream(source, stream, _LINE_PARSERS[str(format_)], fields, size)

    def _text(self, file: InputFile, stored: pa.NativeFile) -> io.BufferedReader:
        raw = Decompressed(stored, file.compression) if file.compression else stored
        return streams.utf8(file.url, raw, self.encoding)


@contextlib.contextmanager
def _seekable(file: InputFile, handle: pa.NativeFile) -> Iterator[pa.NativeFile]:
    if not file.compression:
        yield handle
        return
    with tempfile.TemporaryFile() as unpacked:
        shutil.copyfileobj(Decompressed(handle, file.compression), unpacked)
        unpacked.seek(0)
        yield pa.PythonFile(unpacked, "r")
