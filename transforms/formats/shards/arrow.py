"""Arrow's IPC stream: a message with the schema, one for each batch of rows, and an end marker."""

from collections.abc import Iterator

import pyarrow as pa

from transforms.formats.columnar import END_OF_STREAM
from transforms.formats.shards.source import Sources


def write(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def join(sources: Sources) -> Iterator[bytes | pa.Buffer]:
    for number, source in enumerate(sources()):
        batches, rows = pa.ipc.open_stream(source.file), 0
        start = source.file.tell() if number else 0
        while rows < source.rows:
            rows += len(batches.read_next_batch())
        yield from source.between(start, source.file.tell())
    yield END_OF_STREAM


def read(file: pa.NativeFile, start: int, stop: int) -> Iterator[pa.Table]:
    at = 0
    for batch in pa.ipc.open_stream(file):
        if at + len(batch) > start:
            yield pa.table(batch[max(start - at, 0) : stop - at])
        if (at := at + len(batch)) >= stop:
            return


def count_rows(file: pa.NativeFile) -> int:
    return sum(map(len, pa.ipc.open_stream(file)))
