"""Every format, as tools write it and as people save it, with every record accounted for."""

import base64
import bz2
import csv
import gzip
import io
import json
import lzma
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import texts
from tests.command import assert_refused, ids_of, jsonl
from transforms.core.ragged import Ragged
from transforms.formats import delimited, json_lines, lines, prose, records, streams
from transforms.formats.fields import Kind

TEXTS = [
    "n/a",
    "007",
    "2024-01-02",
    'a "quoted", line; and | more',
    "null",
    "Ünï ☕",
    *texts.prose(0, 300),
]
TABLE = pa.table({"id": range(len(TEXTS)), "text": TEXTS})
COMPRESS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": lambda data: bz2.compress(data, 1),
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".zst": lambda data: pa.compress(data, "zstd", True),
}


def as_csv(separator=",", header=("id", "text"), rows=None):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator="\n").writerows(
        [header, *(rows or enumerate(TEXTS))]
    )
    return file.getvalue()


def as_bytes(write, table=TABLE):
    sink = pa.BufferOutputStream()
    write(table, sink)
    return sink.getvalue().to_pybytes()


def ipc(opener):
    def write(table, sink):
        with opener(sink, table.schema) as writer:
            writer.write_table(table, 50)

    return write


TEXT_FILES = {
    "a.txt": "\n".join(TEXTS) + "\n",
    "a.jsonl": jsonl(TABLE.to_pylist()),
    "a.json": json.dumps(TABLE.to_pylist(), indent=2, ensure_ascii=False),
    "lines.json": jsonl(TABLE.to_pylist()),
    "a.csv": as_csv(),
    "a.tsv": as_csv("\t"),
}
FILES = {name: text.encode() for name, text in TEXT_FILES.items()} | {
    "a.parquet": as_bytes(pq.write_table),
    "groups.parquet": as_bytes(lambda table, sink: pq.write_table(table, sink, 20)),
    "a.arrow": as_bytes(ipc(pa.ipc.new_stream)),
    "a.feather": as_bytes(ipc(pa.ipc.new_file)),
}


@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.parametrize("block_size", [9000, 2**24])
@pytest.mark.sampled
def test_every_format_and_compression(suffix, block_size, command):
    for name, data in FILES.items():
        command.write(f"in/{name.upper()}{suffix}", COMPRESS[suffix](data))
    result = command(command.folder / "in", f"--block_size={block_size}")
    assert result.column() == ids_of(TEXTS) * len(FILES)
    assert result.manifest["counts"]["input_bytes"] == sum(
        path.stat().st_size for path in command.folder.glob("in/*")
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n \n" + text.replace("\n", "\n\n\t\n"),
        lambda text: text.rstrip("\n"),
        lambda text: text.replace('"text"', '" Text"').replace(
            "text\n", "TEXT \n", text.startswith("id")
        ),
    ],
    ids=["bom", "crlf", "cr", "empty rows", "no last line end", "other spelling"],
)
@pytest.mark.sampled
def test_files_as_people_save_them(save, command):
    for name, text in TEXT_FILES.items():
        command.write(f"in/{name}", save(text))
    result = command(command.folder / "in", "--block_size=3000")
    assert (result.status, result.column()) == (0, ids_of(TEXTS) * len(TEXT_FILES))


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("top", ["", "Export, of 2 May\n\n", "sep=;\n"])
@pytest.mark.sampled
def test_csv_separators_and_titles(separator, top, command):
    result = command(command.write("a.csv", f"{top}{as_csv(separator)}{separator}\n"))
    assert (result.status, result.column()) == (0, ids_of(TEXTS))
    assert ("below the title" in result.printed) == bool(top)


def test_a_space_after_every_separator_is_not_text(command):
    command.write("in/a.csv", 'id, text\n1, a\n2, " b, c"\n')
    command.write("in/b.csv", "id,text\n1, d\n")
    assert command(command.folder / "in").column() == ids_of(["a", " b, c", " d"])


def test_csv_rows_that_go_wrong(command):
    result = command(
        command.write("a.csv", 'id,text\n1,"two\r\nlines"\n2,"stray\n3,b\n4,c,d\n5\nid,text\n6,\n')
    )
    assert result.column() == ids_of(["two\nlines", "b", ""])
    assert [(bad["line"], bad["raw"]) for bad in result.rejected] == [
        (4, '2,"stray'),
        (6, "4,c,d"),
        (7, "5"),
    ]


def test_a_cell_that_spells_the_field_is_no_header(command):
    source = command.write("a.csv", "body,kind\nhello,image\nworld,text\nagain,image\n")
    assert_refused(command(source), "'body', 'kind'")


def test_paragraphs_and_whole_files(command):
    source = command.write("a.md", "\r\none\r\ntwo\r\n \r\n\r\nthree")
    assert command(source, "--input_format=paragraphs").column() == ids_of(["one\ntwo", "three"])
    assert command(source, "--input_format=file", output="b").column() == ids_of(
        ["\none\ntwo\n \n\nthree"]
    )
    assert_refused(command(source, output="c"), "--input_format")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_other_encodings(encoding, name, command):
    words = ["café au lait", "naïve", "plain"]
    text = {"a.txt": "\n".join(words), "a.csv": as_csv(rows=enumerate(words))}.get(name) or "".join(
        f'{{"text": "{w}"}}\n' for w in words
    )
    source = command.write(name, text.encode(encoding))
    assert_refused(command(source), "--encoding")
    assert command(source, f"--encoding={encoding}").column() == ids_of(words)


@pytest.mark.parametrize("name", sorted(FILES.keys() - {"a.txt"}))
def test_a_wrong_field_stops_the_job_and_lists_the_right_ones(name, command):
    result = command(command.write(name, FILES[name]), "--text_field=body")
    assert_refused(result, "'body'", "'id', 'text'")
    assert not result.output.exists()


def test_a_later_file_without_the_field_stops_the_job(command):
    command.write("in/a.jsonl", jsonl(TEXTS))
    command.write("in/b.jsonl", jsonl([{"body": "x"}] * 3))
    result = command(command.folder / "in", "--block_size=2000")
    assert_refused(result, "b.jsonl", "'body'")
    assert not (result.output / "manifest.json").exists()


@pytest.mark.parametrize(
    ("name", "block_size"), [("a.jsonl", 2**24), ("a.jsonl", 64), ("a.jsonl.gz", 64)]
)
@pytest.mark.sampled
def test_bad_lines_are_rejected_alone(name, block_size, command):
    bad = [
        rb'{"text":"x\udc00y"}',
        b'{"text":null}',
        b'{"text":7}',
        b'{"other":"a"}',
        b"null",
        b'{"text":"\xff"}',
        b'{"text":"a"}{"text":"b"}',
        b'{"text":',
        b'"a"}',
        b'{"text":"\x1b[2J"}',
        b"[" * 10**5,
    ]
    good = [
        b'{"text":""}',
        b'{"x":1e999,"text":" "}',
        b'{"x":{"text":[]},"y":"\xff","text":"a"}',
        rb'{"\u0074ext":"\ud83d\ude00"}',
    ]
    content = b"".join(
        line + b"\n"
        for line in [*good, b"", *(line for each in bad for line in (each, b'{"text":"ok"}'))]
    )
    source = command.write(name, gzip.compress(content) if name.endswith("gz") else content)
    result = command(source, f"--block_size={block_size}")
    assert (result.status, result.column()) == (3, ids_of(["", " ", "a", "😀", *["ok"] * len(bad)]))
    raw = [
        base64.b64decode(r["raw_base64"]) if "raw_base64" in r else r["raw"].encode()
        for r in result.rejected
    ]
    assert (raw, [r["line"] for r in result.rejected]) == (bad, list(range(6, 6 + 2 * len(bad), 2)))
    assert {r["source"] for r in result.rejected} == {str(source)}
    counts = result.manifest["counts"]
    assert [counts[f"records_{name}"] for name in ("read", "used", "rejected", "blank")] == [
        27,
        15,
        11,
        1,
    ]
    assert f"{source.name}:6: " in result.printed
    assert command(source, f"--block_size={block_size}", "--max_rejected=11").status == 0


def test_small_files_keep_their_own_lines(command):
    contents = ['{"text":"a"}', "", '\ufeff\n7\n{"text":"b"}\r', '\n{"text":"c"}\n\n{"text":1}']
    paths = [str(command.write(f"in/{n}.jsonl", content)) for n, content in enumerate(contents)]
    result = command(command.folder / "in")
    assert (result.column(), result.manifest["counts"]["records_blank"]) == (ids_of("abc"), 3)
    assert [(bad["source"], bad["line"]) for bad in result.rejected] == [
        (paths[2], 2),
        (paths[3], 4),
    ]


def test_escapes_at_every_place_in_a_vector():
    rng = random.Random(0)
    parts = ["\\", "\\\\", '"', "\n", "é", "😀", "a", "u", "b" * 30]
    wanted = ["".join(rng.choices(parts, k=rng.randrange(40))) for _ in range(3000)]
    content = Ragged.of([json.dumps({"a": text, "text": text}).encode() for text in wanted])
    found = np.ones(len(wanted), bool)
    columns = json_lines._columns(content, np.arange(len(wanted)), {"text": Kind.TEXT}, {}, found)
    assert found.all()
    assert columns["text"].to_pylist() == wanted


def test_the_json_kernels_agree_with_python():
    """Valid lines, and the same with a few bytes changed."""
    rng, pool = random.Random(0), texts.hostile(6, 200)

    def value(depth):
        nested = [
            lambda: [value(depth + 1) for _ in range(rng.randrange(3))],
            lambda: {rng.choice(["text", "k"]): value(depth + 1)},
            dict,
        ]
        scalars = [
            lambda: rng.choice(pool),
            lambda: rng.choice([True, False, None, 0, -12, 1.5e-9, 10**30]),
        ]
        return rng.choice(scalars + nested * (depth < 3))()

    content = []
    for _ in range(6000):
        members = [
            ("text", rng.choice(pool)),
            ("a", value(0)),
            ("m", {"k": rng.choice(pool), "z": value(1)}),
        ]
        line = bytearray(
            json.dumps(
                dict(rng.sample(members, 3)),
                ensure_ascii=rng.random() < 0.5,
                separators=rng.choice([(",", ":"), (" , ", " : ")]),
            ).encode()
        )
        for _ in range(rng.choice([0, 0, 1, 2]) if content else 0):
            at = rng.randrange(len(line))
            line[at : at + rng.randrange(2)] = rng.choice(
                [b"", *(bytes([byte]) for byte in b'{}[]",:0-.e t')]
            )
        content.append(bytes(line) + b"\n")
    fields = {"text": Kind.TEXT, "m.k": Kind.TEXT}
    found = json_lines.parse("", Ragged.of(content), fields)
    expected = {}
    for number, line in enumerate(content, 1):
        try:
            record = json.loads(line.decode(errors="surrogateescape"))
            row = {"text": records.look_up(record, "text"), "m.k": records.look_up(record, "m.k")}
            expected[number] = {path: text.encode().decode() for path, text in row.items()}
        except ValueError, AttributeError, TypeError:
            pass
    read = dict(zip(found.lines.tolist(), found.table.to_pylist(), strict=True))
    assert {number: read.get(number) for number in expected} == expected
    assert len(read) + len(found.rejected) == len(content)
    for number in (
        read.keys() - expected.keys()
    ):  # Only a wrong escape in an unused field is let by.
        with pytest.raises(json.JSONDecodeError, match="escape"):
            json.loads(content[number - 1].decode(errors="surrogateescape"))


def test_a_rejected_parquet_row_keeps_its_values(command):
    source = command.write("a.parquet", as_bytes(pq.write_table, pa.table({"text": [7]})))
    result = command(source)
    assert result.rejected[0]["raw"] == '{"text": 7}'
    assert "the train split has no rows" in result.printed


def test_parquet_values_and_nested_fields(command):
    table = pa.table(
        {
            "Doc": [{"body": b"a"}, {"body": None}, {"body": b"\xff"}, {"body": b"b"}],
            "when": pa.array([1, 2, 3, 4], pa.date32()),
        }
    )
    result = command(
        command.write("a.parquet", as_bytes(pq.write_table, table)),
        "--text_field=doc.body",
        "--keep_fields=when",
    )
    assert (result.column(), result.column("when")) == (
        ids_of("ab"),
        table["when"].take([0, 3]).to_pylist(),
    )
    assert [bad["line"] for bad in result.rejected] == [2, 3]


@pytest.mark.slow
def test_times_that_python_has_no_object_for(command):
    """Only pandas has nanoseconds, so the command runs in a process of its own, without it."""
    moment = "2023-11-14 22:13:20.123456789"
    table = pa.table(
        {
            "text": ["a", None],
            "at": pa.array([moment] * 2).cast(pa.timestamp("ns")),
            "seen": pa.array([[{"on": 3_000_000}]] * 2, pa.list_(pa.struct({"on": pa.date32()}))),
        }
    )
    source = command.write("a.parquet", as_bytes(pq.write_table, table))
    flags = command.flags(source, "--keep_fields=at,seen", "--max_rejected=1")
    result = command.wait(command.start(*flags))
    assert result.status == 0, result.printed
    written = pq.read_table(result.output / "train")
    assert (written["at"].to_pylist(), written["seen"]) == ([moment], table["seen"][:1])
    assert json.loads(result.rejected[0]["raw"])["at"] == moment
    for review in (["preview", *flags], ["inspect", result.output]):
        assert f"at = '{moment}'" in command.wait(command.start(*review)).printed
    as_text = command(source, "--text_field=seen", output="other")
    assert ["which is not text" in bad["reason"] for bad in as_text.rejected] == [True] * 2


def corrupt_last_row_group(data):
    start = pq.read_metadata(pa.BufferReader(data)).row_group(15).column(1).dictionary_page_offset
    return data[:start] + b"\xff" * 40 + data[start + 40 :]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("a.parquet", lambda data: data[:-9]),
        ("groups.parquet", corrupt_last_row_group),
        ("a.arrow", lambda data: data[:-8]),
        ("a.feather", lambda data: data[:-99]),
        ("a.json", lambda data: data[:-2]),
        ("a.json", lambda data: data + b"x"),
    ],
)
@pytest.mark.sampled
def test_none_of_a_corrupt_file_is_published(name, damage, command):
    result = command(command.write(name, damage(FILES[name])), "--block_size=2000")
    assert (result.status, result.published) == (1, {})
    assert name in result.printed
    assert "Traceback" not in result.printed


@pytest.mark.parametrize(
    ("name", "flag"),
    [("a.txt", "text"), ("a.txt.gz", "text"), ("a.txt", "paragraphs"), ("a.csv", "csv")],
)
def test_a_record_over_the_limit_is_rejected(name, flag, command, monkeypatch):
    for module in (lines, streams, prose, delimited):
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 5000)
    content = (
        "text\n" * (flag == "csv") + "a\n\n" + "b" * 4000 + "\n\n" + "x" * 300_000 + "\r\n\nc\n"
    ).encode()
    result = command(
        command.write(name, gzip.compress(content) if name.endswith("gz") else content),
        f"--input_format={flag}",
        "--block_size=4500",
    )
    assert result.column() == ids_of(["a", "b" * 4000, "c"]), result.printed
    (bad,) = result.rejected
    assert (bad["line"], bad["raw"]) == (5 + (flag == "csv"), "x" * 1000)


def test_empty_files_are_refused_unless_another_file_has_records(command):
    for name in ("a.txt", "a.jsonl", "a.csv", "a.json"):
        command.write(f"in/{name}", "")
    command.write("in/b.json", " [ ] ")
    command.write("in/a.parquet", as_bytes(pq.write_table, TABLE[:0]))
    assert_refused(command(command.folder / "in"), "has no records", "6 files")
    command.write("in/c.txt", "one")
    result = command(command.folder / "in")
    assert (result.status, result.manifest["counts"]["records_read"]) == (0, 1)


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'7' * 64}\nsize 9000\n"


@pytest.mark.parametrize(
    "name", ["b.txt", "b.jsonl", "b.json", "b.csv", "b.parquet", "b.arrow", "b.jsonl.zst"]
)
@pytest.mark.parametrize("is_alone", [True, False])
def test_a_git_lfs_pointer_is_refused(name, is_alone, command):
    directory = command.write(f"in/{name}", LFS_POINTER).parent
    if not is_alone:
        command.write("in/a.txt", "one")
    result = command(directory)
    assert_refused(result, name, "Git LFS pointer")
    assert not result.published


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r\r\n"])
@pytest.mark.parametrize("first_cell", ["Hours", '"'], ids=["kernel", "python"])
def test_a_lone_return_stays_in_its_cell(line_end, first_cell, command):
    rows = ["id\ten\tfr", f"1\tx{first_cell}\ta", "2\tOpen.\rDaily.\tOuvert.\r\rTous.", "3\tb"]
    source = command.write("a.tsv", line_end.join(rows) + line_end)
    result = command(source, "--text_field=fr", "--keep_fields=en")
    assert result.column() == ids_of(["a", "Ouvert.\r\rTous."])
    assert result.column("en")[1] == "Open.\rDaily."
    assert [rejection["raw"] for rejection in result.rejected] == ["3\tb"]
