"""`--where` and the limits on length, against the same condition in Python."""

import csv
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests import texts
from tests.command import ORACLE, TOKENIZER, assert_refused, jsonl
from tests.records import CASES, generated
from tests.test_inputs import as_bytes
from tests.test_recipe_contract import tokenizer  # noqa: F401


def scored(count):
    rng = random.Random(0)
    for n, text in enumerate(texts.prose(0, count)):
        score = rng.choice([None, 0, 2.5, 3, 9, 10, 100])
        yield {"n": n, "text": text, "score": score, "lang": rng.choice(["en", "de", None])}


RECORDS = list(scored(300))


def as_csv(records):
    writer = csv.DictWriter(sink := io.StringIO(), list(records[0]), delimiter=";")
    writer.writeheader()
    writer.writerows(records)
    return sink.getvalue()


FILES = {
    "a.jsonl": jsonl({k: v for k, v in r.items() if v is not None or r["n"] % 2} for r in RECORDS),
    "a.csv": as_csv(RECORDS),
    "a.parquet": as_bytes(pq.write_table, pa.Table.from_pylist(RECORDS)),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.sampled
def test_a_condition_means_the_same_in_every_format(name, command):
    where = "--where=(Score >= 3 AND lang = 'en') OR lang IS NULL"
    result = command(
        command.write(name, FILES[name]), where, "--keep_fields=n", "--block_size=9000"
    )
    expected = [
        r["n"] for r in RECORDS if ((r["score"] or 0) >= 3 and r["lang"] == "en") or not r["lang"]
    ]
    assert (result.status, list(map(int, result.column("n")))) == (0, expected), result.printed
    assert result.manifest["filtered"] == {"where": 300 - len(expected)}
    assert f"+ {300 - len(expected)} filtered" in result.printed
    assert command.run("verify", result.output).status == 0


NESTED = [
    {"s": 3, "ok": True, "m": {"y": 2020}, "t": ["x", "y"], "d": "2020-01-02", "id": 2**60 + 1},
    {"s": 2.5, "ok": False, "m": {"y": 999}, "t": ["xy"], "d": "2019-05-01", "id": 2**60},
    {"s": float("nan"), "code": "007"},
]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("s > 2.75", [0]),
        ("s IN (3, 10)", [0]),
        ("s / 2 < 1.4", [1]),
        ("ok", [0]),
        ("NOT ok", [1]),
        ("m.y > 2000", [0]),
        ("coalesce(m.y, 0) < 2000", [1, 2]),
        ("'x' IN t", [0]),
        ("len(t) = 1", [1]),
        ("d >= '2020-01-01'", [0]),
        ("year(d) = 2019", [1]),
        ("id % 2 = 1", [0]),
        ("code = '007' OR code = '7'", [2]),
        ("code != text", [2]),
        ("length(text) = 2 -- a comment", [1]),
    ],
)
def test_each_field_gets_the_type_that_the_condition_needs(where, expected):
    records = [own | {"n": n, "text": "a" * (n + 1)} for n, own in enumerate(NESTED)]
    columns = {name: [own.get(name) for own in records] for own in records for name in own}
    for given in (records, pa.table(columns)):
        assert (
            tokenbeam.tokenize(given, TOKENIZER, where=where, keep_fields="n")["n"].to_pylist()
            == expected
        )


def test_a_float32_is_compared_by_its_own_digits():
    table = pa.table({"text": ["a"], "p": pa.array([0.7], pa.float32())})
    assert len(tokenbeam.tokenize(table, TOKENIZER, where="p >= 0.7")) == 1


def test_a_value_of_another_type_rejects_its_record_and_an_unwanted_one_needs_no_text(command):
    records = [*[{"text": "a", "s": 5}] * 3, {"text": "b", "s": "n/a"}, {"s": 0}, {"s": 5}]
    result = command(command.write("a.jsonl", jsonl(records)), "--where=s > 1")
    assert [(bad["line"], bad["code"]) for bad in result.rejected] == [
        (4, "wrong_type"),
        (6, "missing_field"),
    ]
    assert "6 read = 3 used + 2 rejected + 0 blank + 1 filtered" in result.printed


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("score >", "is not SQL"),
        ("scor > 3", "has no field 'scor' (fields present: 'n', 'text'"),
        ('lang = "en"', "single quotes"),
        ("nosuch(score)", "nosuch"),
        ("score + 1", "not true or false"),
        ("random() < 0.5", "uses random"),
        ("score IN (SELECT * FROM 'b.csv')", "one record's fields"),
        ("n > 1); SELECT (1", "one condition"),
        ("text > 3", "needs a number"),
        ("text::INT > 3", "on which --where fails"),
        ("1 = 1", "names no field"),
    ],
)
def test_a_bad_condition_is_refused_before_anything_is_written(where, message, command):
    assert_refused(command(command.write("a.jsonl", jsonl(RECORDS)), f"--where={where}"), message)
    assert not (command.folder / "out").exists()


def test_a_field_that_only_the_last_records_have_is_no_mistake(command):
    source = command.write("a.jsonl", jsonl([*texts.prose(0, 9000), {"text": "a", "rare": 1}]))
    assert len(command(source, "--where=rare = 1").rows()) == 1


@pytest.mark.parametrize("more", [[], ["--max_length=8"]], ids=["whole", "truncated"])
def test_lengths_are_those_before_truncation(more, command):
    lines = [f"{line} " * (n % 9) for n, line in enumerate(texts.prose(0, 300))]
    source = command.write("a.jsonl", jsonl({"text": text, "n": n} for n, text in enumerate(lines)))
    lengths = [len(ORACLE.encode(line, add_special_tokens=False)) for line in lines]
    least, most = sorted(lengths)[100], sorted(lengths)[200]
    limits = f"--min_text_tokens={least}", f"--max_text_tokens={most}"
    result = command(source, *limits, "--keep_fields=n", *more)
    assert result.column("n") == [n for n, own in enumerate(lengths) if least <= own <= most]
    assert result.manifest["filtered"] == {
        "too_short": sum(own < least for own in lengths),
        "too_long": sum(own > most for own in lengths),
    }


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sampled
def test_every_recipe_filters(case, tokenizer):  # noqa: F811
    records, options = list(generated(60)), CASES[case] | {"keep_fields": "id"}
    whole = tokenbeam.tokenize(records, tokenizer, **options).to_pylist()
    chosen = tokenbeam.tokenize(records, tokenizer, where="n % 3 = 1", **options)
    assert chosen.to_pylist() == whole[1::3]
    short = tokenbeam.tokenize(records, tokenizer, max_text_tokens=70, **options).to_pylist()
    long = tokenbeam.tokenize(records, tokenizer, min_text_tokens=71, **options).to_pylist()
    assert short and long and sorted(short + long, key=whole.index) == whole
