"""The kernels that scan a CSV, against the file's own rows and against the reader in Python."""

import csv
import io
import random
import re

import pyarrow as pa
import pytest

from transforms.core.errors import UsageError
from transforms.formats import delimited, streams
from transforms.formats.fields import Kind

FIELDS = {"text": Kind.TEXT, "label": Kind.LABEL, "id": pa.int64(), "absent": Kind.OPTIONAL}
BITS = [*'ab 7",;\t\n\ré猫', "\r\n", '""', "text", "a long run of words " * 5, "\0"]
FAULTS = ["", " ", ",,", '"",""', "x", 'a,"b"c,1', '"open', "a,b,1,", "a,b,1,2", "a,b,z", "\udcff"]
HEADERS = ["text,label,id", "ID, Text,label", "label,text,id", "\ufefflabel,text,id"]


def read(content, size, separator=",", quotes=None):
    stream = streams.buffered(io.BytesIO(content.encode(errors="surrogateescape")))
    try:
        return list(delimited.read("a", stream, FIELDS, separator, quotes, size))
    except UsageError as error:
        return str(error)


def described(batches):
    return [
        (
            *(each.table.to_pylist(), each.lines.tolist(), each.rejected, each.blank, each.size),
            list(map(each.raw_text, range(len(each.lines)))),
        )
        for each in batches
    ]


def table(rng, separator):
    def cell():
        return "".join(rng.choices(BITS, k=rng.randrange(6)))

    rows = [[cell(), cell(), n] for n in range(rng.randrange(60))]
    end = rng.choice(["\n", "\r\n", "\r"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
    lines = []
    for row in [["text", "label", "id"], *rows]:
        csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        lines.append(file.getvalue().removesuffix("\r\n"))
    return rows, lines, end


@pytest.mark.parametrize("size", [1, 700, 2**20])
@pytest.mark.sampled
def test_a_well_formed_file_is_scanned_to_its_end(size, monkeypatch):
    monkeypatch.delattr(streams, "after")  # Python would start there.
    rng = random.Random(size)
    for _ in range(100):
        rows, lines, end = table(rng, separator := rng.choice(",;"))
        batches = read(end.join(lines) + rng.choice(["", end]), size, separator)
        found = [row for each in batches for row in each.table.to_pylist()]
        line_end = "\r\n?" if end == "\r" else "\r+\n"
        assert [[row["text"], row["label"], row["id"]] for row in found] == [
            [*(re.sub(line_end, "\n", cell) for cell in cells), n] for *cells, n in rows
        ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sampled
def test_any_file_gives_the_batches_that_python_makes(seed, monkeypatch):
    """A job that is resumed skips blocks by their numbers."""
    rng = random.Random(seed)
    for _ in range(100):
        _, lines, end = table(rng, separator := rng.choice(",,\t"))
        for fault in rng.choices(FAULTS + HEADERS, k=rng.randrange(4)):
            lines.insert(rng.randint(1, len(lines)), fault.replace(",", separator))
        arguments = (
            end.join(lines) + rng.choice(["", end]),
            *(rng.choice([1, 700, 2**20]), separator, rng.choice([None, None, "csv", "none"])),
        )
        found = read(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(delimited._Body, "_can_scan", lambda _: False)
            expected = read(*arguments)
        assert (
            found == expected if isinstance(found, str) else described(found) == described(expected)
        )


def test_columns_may_change_their_order_and_change_back():
    content = "text,label,id\nk,1,1\nlabel,text,id\n2,m,2\ntext,label,id\nn,3,3\n"
    (batch,) = read(content, 2**20)
    assert batch.table["text"].to_pylist() == ["k", "m", "n"]
