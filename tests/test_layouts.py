"""The ways in which tools lay records out in TSV, CSV and JSON."""

import csv
import io
import json
import random

import pytest

from tests.command import assert_refused, ids_of, jsonl
from transforms.core.errors import UsageError
from transforms.formats.fields import Kind
from transforms.formats.input_file import InputFile
from transforms.formats.reader import Reader
from transforms.storage import Location

ANSWERS = (
    "--text_field=question",
    "--pair_field=context",
    "--answers_field=answers",
    "--max_length=64",
)


def read(path, **options):
    file = InputFile.from_info(str(path), Location(str(path)).get_info())
    batches = [records for records, _ in Reader(**options).read([file])]
    rows = [row for batch in batches for row in batch.table.to_pylist()]
    return rows, [bad.line for batch in batches for bad in batch.rejected]


def test_a_tsv_is_read_as_it_was_written_or_refused(tmp_path):
    """Seeded files from a writer that quotes, and from one that does not."""
    path, read_well = tmp_path / "a.tsv", {"csv": 0, "none": 0}
    for seed in range(400):
        rng, quoting = random.Random(seed), ("csv", "none")[seed % 2]
        forms = ["plain", "a, b", '"Yes"', '"So," she said', 'is 5"', '"Open', 'a "b" c']
        forms += ["two\nlines", "def f():\n\treturn 1", "a\tb", "x\n\ny"] * (quoting == "csv")
        cells = rng.choices(rng.sample(forms, 3), k=rng.choice([2, 5, 30]))
        rows, file = [("id", "text"), *enumerate(cells)], io.StringIO()
        if quoting == "csv":
            csv.writer(file, delimiter="\t").writerows(rows)
        else:
            file.writelines(f"{number}\t{text}\n" for number, text in rows)
        path.write_bytes(file.getvalue().encode())
        expected = [{"text": cell} for cell in cells], []
        assert read(path, quoting=quoting) == expected
        try:
            assert read(path, block_size=rng.choice([50, 5000])) == expected, seed
            read_well[quoting] += 1
        except UsageError as error:
            assert "--quoting" in str(error)
    assert min(read_well.values()) > 180


@pytest.mark.parametrize(
    ("body", "quoting", "expected"),
    [
        ('7\t"if x:\n\tpass"\n8\tfine\n', "csv", ["if x:\n\tpass", "fine"]),
        ('7\t"So it began\n8\tnext\n\n9\ta 3"\n', "none", ['"So it began', "next", 'a 3"']),
    ],
)
def test_a_tsv_that_fits_both_readings(body, quoting, expected, command):
    source = command.write("a.tsv", f"id\ttext\n{body}")
    assert_refused(command(source), "line 2", "--quoting=csv", "--quoting=none")
    assert command(source, f"--quoting={quoting}").column() == ids_of(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("a.csv", ["id,text\n1,a\n", '"id","text"\n2,b\n', "Text,more,id\r\nc,,3\r\n"]),
        ("one.csv", ["text\na\n", "text\nb\n", "text\nc\n"]),
        ("a.tsv", ["id\ttext\n1\ta\n", "id\ttext\n2\tb\n", "text\tid\nc\t3\n"]),
        ("a.txt", ["a\n", "\nb\n", "c\n"]),
        ("a.jsonl", [jsonl("a"), "\n" + jsonl("b"), jsonl("c")]),
    ],
)
@pytest.mark.sampled
def test_files_joined_with_their_byte_order_marks(name, parts, encoding, command):
    source = command.write(name, "".join(f"\ufeff{part}" for part in parts).encode(encoding))
    result = command(source, f"--encoding={encoding}")
    assert (result.status, result.column()) == (0, ids_of("abc"))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'id,"Rate\n(1-5)",text,notes\n1,5,a,\n2,3,b,\n', "ab"),
        ("a.tsv", 'size (")\ttext\n5"\t"a\n6\tb"\n', ['"a', 'b"']),
    ],
)
def test_quotes_in_a_header(name, content, expected, command):
    result = command(command.write(name, content))
    assert (result.status, result.column()) == (0, ids_of(expected))


def test_a_joined_file_without_the_field(command):
    source = command.write("a.csv", "\ufeffid,text\n1,a\n\ufeffid,body\n2,b\n")
    assert_refused(command(source), "fields present: 'id', 'body'")


def test_quoting_can_be_given_once_a_job_asks_for_it(command):
    folder = command.write("in/a.txt", "a").parent
    command(folder)
    command.write("in/b.tsv", 'id\ttext\n1\t"b, c"\n')
    assert_refused(command(folder), "--quoting")
    assert command(folder, "--quoting=csv").column() == ids_of(["a", "b, c"])
    assert_refused(command(folder, "--quoting=none"), "quoting was 'csv'")


def test_a_repeated_header_in_another_order(command):
    source = command.write("a.csv", "id,text\n1,a\nTEXT,id\nb,2\n")
    assert command(source).column() == ids_of("ab")


def test_a_lines_field_does_not_depend_on_its_neighbours(tmp_path):
    rng, path = random.Random(0), tmp_path / "a.jsonl"
    spellings = {
        '{"Text": "%s"}': True,
        '{"Text": "no", "text": "%s"}': True,
        '{"text": "%s", "Text": "no"}': True,
        '{"Text": "no", "\\u0074ext": "%s"}': True,
        '{"Text": "%s", "TEXT": "no"}': False,
    }
    nested = {f'{{"m": {line}}}': is_read for line, is_read in spellings.items()}
    nested |= {
        '{"m": {"text": "no"}, "m.text": "%s"}': True,
        '{"M": {}, "m": {"text": "%s"}}': True,
    }
    for field, forms in (("text", spellings), ("m.text", nested)):
        chosen = rng.choices(list(forms), k=300)
        path.write_text("".join(form % n + "\n" for n, form in enumerate(chosen, 1)))
        expected = (
            [{field: str(n)} for n, form in enumerate(chosen, 1) if forms[form]],
            [n for n, form in enumerate(chosen, 1) if not forms[form]],
        )
        for size in (200, 1000, 10**6):
            assert read(path, fields={field: Kind.TEXT}, block_size=size) == expected


RECORDS = [{"text": "a", "tags": [{"k": 1}]}, {"text": "b"}]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"version": 1, "data": RECORDS, "licences": [{"name": "x"}]}, indent=1),
        json.dumps({"rows": RECORDS}),
        json.dumps({"rows": [RECORDS[0] | {"x": "x" * 2**22}, RECORDS[1]], "more": [1]}),
        "\n".join(json.dumps({"data": [record]}, indent=2) for record in RECORDS),
        "\n".join(json.dumps([record]) for record in RECORDS),
        '{"data": [\n' + ",\n".join(map(json.dumps, RECORDS)) + "\n]}",
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        f'[{{"text": "a", "n": {"7" * 5000}}}, {{"text": "b"}}]',
        f'{{"text": "a"}}\n{{"Text": "b", "n": {"7" * 5000}}}',
    ],
    ids=[
        "wrapped",
        "one line",
        "too long to hold",
        "pages",
        "arrays",
        "a record a line",
        "jq",
        "long number",
        "long number in a line",
    ],
)
@pytest.mark.sampled
def test_json_documents(content, command):
    result = command(command.write("a.json", content))
    assert (result.status, result.column()) == (0, ids_of("ab")), result.printed


def test_an_object_for_each_file(command):
    for name in "ab":
        record = {"text": name, "replies": [{"text": "not a record"}], "data": [{"k": 1}]}
        command.write(f"in/{name}.json", json.dumps(record, indent=2, sort_keys=name == "a"))
    assert command(command.folder / "in").column() == ids_of("ab")


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ({"train": RECORDS, "test": RECORDS}, "in 'train' or in 'test'"),
        ({"data": RECORDS, "text": "c"}, "in 'data' or in the object round it"),
        ({"text": "c", "data": RECORDS}, "in 'data' or in the object round it"),
        ({"data": [{"body": "a"}]}, "fields present: 'body'"),
    ],
)
def test_json_documents_whose_records_are_in_doubt(content, phrase, command):
    assert_refused(command(command.write("a.json", json.dumps(content))), phrase)


def test_squad_in_both_its_layouts(command):
    contexts = ["The river rose in May.", "It fell in June."]
    flat = [
        {"id": f"{n}{word}", "title": "River", "question": f"{word}?", "context": context}
        | {"answers": [{"text": word, "answer_start": context.index(word)}]}
        for n, context in enumerate(contexts)
        for word in context.split()[:2]
    ]
    paragraphs = [
        {
            "context": context,
            "qas": [
                {key: record[key] for key in ("id", "question", "answers")}
                for record in flat
                if record["context"] == context
            ],
        }
        for context in contexts
    ]
    flags = *ANSWERS, "--keep_fields=title"
    expected = command(command.write("a.jsonl", jsonl(flat)), *flags).rows()
    assert len(expected) == 4
    for name, data in {
        "flat": flat,
        "nested": [{"title": "River", "paragraphs": paragraphs}],
    }.items():
        source = command.write(f"{name}.json", json.dumps({"version": "2", "data": data}))
        assert command(source, *flags, output=name).rows() == expected
    assert command(source, "--text_field=context", output="text").column() == ids_of(contexts)


def test_overflow_can_be_turned_off_for_answers(command):
    record = {"id": "q", "question": "What?", "context": "The river rose. " * 50, "answers": []}
    source = command.write("a.jsonl", jsonl([record]))
    assert len(command(source, *ANSWERS).rows()) > 1
    result = command(source, *ANSWERS, "--overflow=false", output="b")
    assert (len(result.rows()), result.manifest["counts"]["truncated_rows"]) == (1, 1)
