"""A kept field has one type in every shard, and it holds what real data has."""

import datetime
import gzip
import json

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.command import assert_refused, ids_of, jsonl
from transforms.formats import sampling

ABSENT = object()


def records(values):
    return [{"text": "a"} | ({} if value is ABSENT else {"x": value}) for value in values]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (1, 1.5, [1.0, 1.5]),
        (None, [2], [None, [2]]),
        ([], ["b"], [[], ["b"]]),
        ({"a": 1}, {"a": 0.5, "b": "c"}, [{"a": 1.0, "b": None}, {"a": 0.5, "b": "c"}]),
        ({}, {"a": True}, [{"a": None}, {"a": True}]),
        (ABSENT, 7, [None, 7]),
        (7, ABSENT, [7, None]),
        (7, "b7", ["7", "b7"]),
        (True, 0.5, ["true", "0.5"]),
        ([0.5], [True], ["[0.5]", "[true]"]),
        (7, 2**63, [7, 2**63]),
        (0.5, 2**60 + 1, ["0.5", str(2**60 + 1)]),
        ("a", ["a"], ['"a"', '["a"]']),
        ({"a": 1}, {"a": "b"}, ['{"a": 1}', '{"a": "b"}']),
        ({"a": {}}, None, ['{"a": {}}', None]),
        (None, None, [None, None]),
    ],
)
@pytest.mark.sampled
def test_the_type_holds_early_and_late_values(early, late, expected, command):
    source = command.write("a.jsonl", jsonl(records([early] * 50 + [late])))
    result = command(source, "--keep_fields=x", "--block_size=300")
    assert result.status == 0, result.printed
    found = pq.read_table(result.output / "train")["x"].to_pylist()
    assert repr(found) == repr(expected[:1] * 50 + expected[1:])


@pytest.mark.parametrize("layout", ["one file", "many files", "gzip"])
@pytest.mark.sampled
def test_samples_reach_the_end_of_a_large_input(layout, command, monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLE_BYTES", 1000)
    monkeypatch.setattr(sampling, "_ALL_SAMPLES_BYTES", 100_000)
    values = [1] * (3000 if layout == "gzip" else 30_000) + [1.5]
    if layout == "many files":
        for n in range(0, len(values), 300):
            command.write(f"in/{n:05}.jsonl", jsonl(records(values[n : n + 300])))
    elif layout == "gzip":
        command.write("in/a.jsonl.gz", gzip.compress(jsonl(records(values)).encode()))
    else:
        command.write("in/a.jsonl", jsonl(records(values)))
    assert command(command.folder / "in", "--keep_fields=x").column("x") == values


def test_types_are_widened_across_formats(command):
    folder = command.write("in/c.jsonl", jsonl(records([{"n": 0.5}]))).parent
    pq.write_table(pa.table({"text": ["a"]}), folder / "a.parquet")
    member = pa.array([{"n": 1, "m": "b"}], pa.struct({"n": pa.int8(), "m": pa.string()}))
    pq.write_table(pa.table({"text": ["a"], "X": member}), folder / "b.parquet")
    command.write("in/d.csv", "text\na\n")
    result = command(folder, "--keep_fields=x")
    assert result.column("x") == [None, {"n": 1, "m": "b"}, {"n": 0.5, "m": None}, None]


def test_every_row_group_of_a_small_file_is_sampled(command):
    table = pa.table({"text": ["a"] * 100, "x": pa.array([0] * 99 + [1], pa.timestamp("ns"))})
    pq.write_table(table, command.folder / "a.parquet", 1)
    found = command(command.folder / "a.parquet", "--keep_fields=x").column("x")
    assert found[98:] == ["1970-01-01 00:00:00.000000000", "1970-01-01 00:00:00.000000001"]


def test_keep_types_decides_and_a_rejection_names_it(command):
    source = command.write("a.jsonl", jsonl(records([1, 1.5, "2", {"a": [1]}])))

    def run(spelled):
        return command(source, "--keep_fields=x", f"--keep_types=x={spelled}", "--overwrite")

    whole = run("int32")
    assert (whole.status, whole.column("x")) == (3, [1])
    assert ["--keep_types" in bad["reason"] for bad in whole.rejected] == [True] * 3
    assert list(map(json.loads, run("json").column("x"))) == [1, 1.5, "2", {"a": [1]}]
    assert_refused(command(source, "--keep_fields=x", "--keep_types=x=bool"), "the type of x")
    assert command(source, "--keep_fields=x").status == 0
    assert_refused(run("whole"), "x=whole", "list<string>")
    assert_refused(command(source, "--keep_types=x=json"), "not among --keep_fields")


def test_cells_take_a_given_type(command):
    source = command.write("a.csv", 'text,n,on,v\na,7,2024-05-06,"[0.1]"\nb,,,\n')
    types = "--keep_types=n=int64,on=date32", "--keep_types=v=list<float32>"
    rows = command(source, "--keep_fields=n,on,v", *types).rows()
    assert [[row[name] for name in ("n", "on", "v")] for row in rows] == [
        [7, datetime.date(2024, 5, 6), [pytest.approx(0.1)]],
        [None] * 3,
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_a_field_that_no_record_has_is_taken_for_a_slip(name, command):
    source = command.write(
        name, jsonl([{"text": "a", "id": 1}]) if "json" in name else "text,id\na,1"
    )
    if name.endswith("parquet"):
        pq.write_table(pa.table({"text": ["a"], "id": [1]}), source)
    assert_refused(command(source, "--keep_fields=di"), "'text', 'id'", "--keep_types di=")
    assert command(source, "--keep_fields=di", "--keep_types=di=bool").column("di") == [None]


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_what_polars_writes(suffix, command):
    rows = [
        {"text": "a" * 40, "id": "x" * 40, "tags": ["p", None], "meta": {"by": "q"}, "kind": "k"},
        {"text": None, "id": "y", "tags": [], "meta": None, "kind": "k"},
        {"text": "b", "id": None, "tags": None, "meta": {"by": None}, "kind": None},
    ]
    frame = polars.DataFrame(rows, schema_overrides={"kind": polars.Categorical})
    source = command.folder / f"a.{suffix}"
    (frame.write_ipc if suffix == "arrow" else frame.write_parquet)(source)
    result = command(source, "--keep_fields=text,id,tags,meta,kind", "--shuffle")
    found = [{name: row[name] for name in rows[0]} for row in result.rows()]
    assert sorted(found, key=str) == [rows[0], rows[2]], result.printed
    assert json.loads(result.rejected[0]["raw"]) == rows[1]


def test_a_list_view(command):
    table = pa.table(
        {"text": ["a", "b"], "x": pa.array([["p"], None], pa.list_view(pa.string_view()))}
    )
    with pa.ipc.new_file(command.folder / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    assert command(command.folder / "a.arrow", "--keep_fields=x").column("x") == [["p"], None]


@pytest.mark.parametrize("name", ["labels", "seq_lengths", "start_positions"])
def test_a_kept_field_with_the_name_of_a_column(name, command):
    source = command.write("a.jsonl", jsonl([{"text": "a", name: "mine"}]))
    flags = f"--keep_fields={name}", "--columns=input_ids"
    assert f"{name} = 'mine'" in command.run("preview", *command.flags(source, *flags)).printed
    result = command(source, *flags, "--shuffle")
    assert result.rows() == [{"input_ids": ids_of("a")[0], name: "mine"}]
    assert [command.run(review, result.output).status for review in ("inspect", "verify")] == [0, 0]


def test_a_list_as_the_split_field(command):
    source = command.write("a.jsonl", jsonl({"text": f"t{n}", "g": [n % 20]} for n in range(100)))
    result = command(source, "--split_field=g", "--keep_fields=g", "--validation_fraction=0.5")
    train, held_out = (
        {g for (g,) in result.column("g", split)} for split in ("train", "validation")
    )
    assert train and held_out and not train & held_out
