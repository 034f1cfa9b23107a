"""Text from fields, against plain string formatting."""

import csv
import datetime
import io
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import texts
from tests.command import TOKENIZER, assert_refused, ids_of, jsonl
from tests.rows import shape

PATTERN = r"{{{title}}}\t{meta.year}\nNote: {note?}\n{choices.1} / {turns.0.text}|{choices.2?}\\n"


def records(count):
    rng, pool = random.Random(0), [t for t in texts.hostile(3, 200) if not set(t) & set("\r\0")]
    for _ in range(count):
        yield {
            "title": rng.choice([*pool, "{note}", r"a\nb"]),
            "meta": {"year": rng.randrange(2000)},
            "note": rng.choice([None, "", "0", " ", *pool[:3]]),
            "choices": rng.choices([*pool, "]", '",['], k=rng.randint(2, 4)),
            "turns": [{"other": [[], {"a": "}"}], "text": rng.choice(pool)}] * rng.randint(1, 2),
        }


def formatted(record):
    note = f"\nNote: {record['note']}" if record.get("note") else ""
    third = "".join(f"|{each}" for each in record["choices"][2:3] if each)
    head = f"{{{record['title']}}}\t{record['meta']['year']}{note}"
    return f"{head}\n{record['choices'][1]} / {record['turns'][0]['text']}{third}\\n"


def write(command, extension, given):
    path = command.folder / f"a.{extension}"
    if extension == "parquet":
        turns = [{"turns": [{"text": turn["text"]} for turn in r["turns"]]} for r in given]
        pq.write_table(
            pa.Table.from_pylist(list(map(dict.__or__, given, turns, strict=True))), path
        )
    elif extension == "csv":
        file = io.StringIO()
        writer = csv.DictWriter(file, given[0], quoting=csv.QUOTE_ALL)
        writer.writeheader()
        for record in given:
            nested = {k: json.dumps(v) for k, v in record.items() if isinstance(v, list | dict)}
            writer.writerow(record | nested)
        command.write(path.name, file.getvalue())
    else:
        sparse = [
            {k: v for k, v in r.items() if v is not None or n % 2} for n, r in enumerate(given)
        ]
        command.write(
            path.name, jsonl(sparse) if extension == "jsonl" else json.dumps(sparse, indent=1)
        )
    return path


@pytest.mark.parametrize("extension", ["jsonl", "json", "csv", "parquet"])
@pytest.mark.sampled
def test_a_pattern_in_every_format(extension, command):
    given = list(records(300))
    result = command(
        write(command, extension, given), "--text_field", PATTERN, "--block_size=20000"
    )
    assert (result.status, result.column()) == (0, ids_of(map(formatted, given))), result.printed
    assert command.run("verify", result.output).status == 0


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
def test_a_record_without_a_needed_value_is_rejected_alone(extension, command):
    given = list(records(9))
    given[4]["choices"] = ["only one"]
    result = command(write(command, extension, given), "--text_field", PATTERN)
    (bad,) = result.rejected
    assert "'choices.1'" in bad["reason"]
    assert result.column() == ids_of(map(formatted, given[:4] + given[5:]))


def test_a_prefix_for_plain_text_and_in_every_text_flag(command):
    result = command(command.write("a.txt", "one\ntwo"), "--text_field=summarize: {text}")
    assert result.column() == ids_of(["summarize: one", "summarize: two"])
    flags = {"text_field": "Q: {a}", "target_field": "{b}, {c?}!"}
    columns, _ = shape(TOKENIZER, [{"a": "x", "b": 1.5}], **flags)
    assert columns["input_ids"] + columns["labels"] == ids_of(["Q: x", "1.5!"])


def test_a_field_that_is_kept_too_gives_the_same_text(command):
    source = command.write("a.jsonl", jsonl([{"a": 1, "b": "x"}, {"a": 2.5}, {"b": "z"}]))
    result = command(source, "--text_field={a} {b?}", "--keep_fields=a,b")
    assert (result.column(), len(result.rejected)) == (ids_of(["1 x", "2.5"]), 1)
    assert (result.column("a"), result.column("b")) == (["1", "2.5"], ["x", None])


@pytest.mark.parametrize("extension", ["jsonl", "json", "csv", "parquet"])
def test_a_job_lists_the_fields_that_it_does_not_use(extension, command):
    flags = command.flags(
        write(command, extension, list(records(20))), "--text_field={TITLE}{nose?}{meta.year}"
    )
    for arguments in (flags, ["preview", *flags]):
        (line,) = (x for x in command.run(*arguments).printed.splitlines() if "not used" in x)
        assert sorted(line.split("'")[1::2]) == ["choices", "note", "turns"]


@pytest.mark.parametrize(
    ("pattern", "phrase"),
    [("{text", "stray brace"), ("a}", "stray brace"), ("{}", "name a field"), ("{{a}}", "a field")],
)
def test_a_broken_pattern_is_refused(pattern, phrase, command):
    assert_refused(command(command.write("a.txt", "a"), "--text_field", pattern), phrase)


def test_a_misspelt_field_is_refused_with_those_present(command):
    source = command.write("a.jsonl", jsonl([{"title": "a", "body": "b"}]))
    assert_refused(command(source, "--text_field={title} {bdoy}"), "'bdoy'", "'body'")


def test_the_values_of_data_frames(command):
    records = [
        {"a": np.float32(3.8), "b": float("nan"), "c": datetime.date(2020, 1, 2)},
        {"a": np.int64(1), "b": "x", "c": "y"},
    ]
    expected = ids_of(["3.8 2020-01-02", "1 x y"])
    assert shape(TOKENIZER, records, text_field="{a} {b?} {c}")[0]["input_ids"] == expected
    pq.write_table(pa.Table.from_pylist(records[:1]), command.folder / "a.parquet")
    assert (
        command(command.folder / "a.parquet", "--text_field={a} {b?} {c}").column() == expected[:1]
    )


def test_an_optional_item_of_what_is_no_list_does_not_vanish(command):
    rows = {"q": ["Which?"] * 2, "choices": ["['a', 'b']"] * 2}
    pq.write_table(pa.table(rows), command.folder / "a.parquet")
    command.write("a.csv", "q,choices\n" + """Which?,"['a', 'b']"\n""" * 2)
    for name in ("a.csv", "a.parquet"):
        assert_refused(command(command.folder / name, "--text_field={q} {choices.1?}"), "no JSON")
