"""What holds for every recipe. Columns are known only through the manifest's layout."""

import hashlib
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.command import assert_refused, jsonl
from tests.records import CASES, TEMPLATE, as_flags, generated
from tests.rows import shape, shards
from transforms.recipes import RECIPES, kind_of

RECORDS = list(generated(150))
ENGINES = pytest.mark.parametrize("engine", ["fast", "reference"])
EVERY_CASE = pytest.mark.parametrize("case", CASES)
LIMIT = 40


@pytest.fixture(scope="module")
def tokenizer(folders, tmp_path_factory):
    folder = shutil.copytree(folders["codet5-context"], tmp_path_factory.mktemp("chat") / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def per_token(layout):
    return [column for column in layout["columns"] if column["fill"] is not None]


def unpadded(rows, layout, plain):
    """Checks that all beyond the length of `plain`'s rows is each column's fill."""
    for row in rows:
        own = plain[row["n"]]
        for column in (each for each in per_token(layout) if each["name"] in own):
            size = len(own[column["name"]])
            assert set(row[column["name"]][size:]) <= {column["fill"]}
            row[column["name"]] = row[column["name"]][:size]
        yield {name: row[name] for name in own}


def test_every_recipe_has_a_case():
    assert set(map(kind_of, CASES.values())) == set(RECIPES)


@EVERY_CASE
@ENGINES
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.sampled
def test_truncation_keeps_one_end_and_counts_what_it_cuts(case, engine, side, tokenizer):
    options = CASES[case] | {"engine": engine, "keep_fields": "id"}
    whole, _ = shape(tokenizer, RECORDS, **options, truncation="none")
    made = shards(tokenizer, RECORDS, **options, max_length=LIMIT, truncation_side=side)
    rows, layout = made[0].table.to_pylist(), made[0].settings.layout.to_json()
    assert len(rows) + len(made[0].rejected) == len(RECORDS)
    assert {bad.code for bad in made[0].rejected} <= {"too_long"}
    cut = set()
    for row in rows:
        for name in (each["name"] for each in layout["columns"] if each["content"] == "ids"):
            ids, full = row[name], whole[name][int(row["id"][1:])]
            assert len(ids) <= LIMIT
            if ids != full:
                cut.add(row["id"])
                rest = iter(full)
                assert all(id_ in rest for id_ in ids)
                if len(ids) > 4:
                    assert ids[:4] == full[:4] if side == "right" else ids[-4:] == full[-4:]
    assert 0 < len(cut) == made[0].counts["truncated_rows"] < len(rows)


@EVERY_CASE
@ENGINES
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.sampled
def test_padding_adds_each_columns_fill_and_nothing_else(case, engine, side, tokenizer):
    options = CASES[case] | {"engine": engine, "max_length": LIMIT}
    plain, _ = shape(tokenizer, RECORDS, **options)
    (shard,) = shards(tokenizer, RECORDS, **options, padding="max_length", padding_side=side)
    padded, layout = shard.table.to_pydict(), shard.settings.layout.to_json()
    ids = {c["sequence"]: plain[c["name"]] for c in layout["columns"] if c["content"] == "ids"}
    for column in layout["columns"]:
        name, pads = column["name"], [LIMIT - len(row) for row in ids.get(column["sequence"], [])]
        assert str(shard.table[name].type) == column["type"]
        if column["fill"] is not None:
            own = plain.get(name) or [[1] * (LIMIT - pad) for pad in pads]
            fills = ([column["fill"]] * pad for pad in pads)
            pairs = zip(own, fills, strict=True)
            assert padded[name] == [a + b if side == "right" else b + a for a, b in pairs]
        elif column["content"] == "index" and side == "left":
            assert padded[name] == list(map(sum, zip(plain[name], pads, strict=True)))
        else:
            assert padded[name] == plain[name]
    inputs = [ids[each["name"]] for each in layout["sequences"] if each["is_input"]]
    counts = shard.row_counts
    assert counts["tokens"] == sum(len(row) for rows in inputs for row in rows)
    assert counts["tokens"] + counts["padding_tokens"] == LIMIT * len(inputs) * counts["rows"]


@pytest.mark.parametrize(
    ("case", "engine"),
    [*((case, "fast") for case in CASES), ("answers", "reference"), ("chat", "reference")],
)
@pytest.mark.sampled
def test_a_job_keeps_splits_shuffles_resumes_and_is_checked(case, engine, tokenizer, command):
    flags = *as_flags(CASES[case]), "--max_length=64", "--keep_fields=n,question,words"
    source = command.write("a.jsonl", jsonl([*RECORDS, {"n": -1}]))
    expected, _ = shape(tokenizer, RECORDS, **CASES[case], max_length=64)
    plain = [dict(zip(expected, row, strict=True)) for row in zip(*expected.values(), strict=True)]
    flags += (
        f"--engine={engine}",
        "--validation_fraction=0.25",
        "--shuffle",
        "--padding=longest",
        "--batch_size=8",
        "--block_size=40000",
        "--max_shard_tokens=4000",
        "--max_rejected=1",
    )
    result = command(source, *flags, tokenizer=tokenizer)
    assert result.status == 0, result.printed
    assert [(bad["line"], bad["code"]) for bad in result.rejected] == [(151, "missing_field")]
    train, held_out, layout = result.rows(), result.rows("validation"), result.manifest["layout"]
    rows = sorted(train + held_out, key=lambda row: row["n"])
    assert [(row["question"], row["words"]) for row in rows] == [
        (record["question"], record["words"]) for record in RECORDS
    ]
    assert list(unpadded(rows, layout, plain)) == plain
    assert 20 < len(held_out) < 55
    assert train != sorted(train, key=lambda row: row["n"])
    assert (result.manifest["engine"], result.manifest["counts"]["rows"]) == (engine, 150)

    published = result.published
    first, *_ = sorted(result.output.glob("train/*"))
    first.unlink()
    assert command(source, *flags, tokenizer=tokenizer).published == published
    verified = command.run("verify", result.output)
    assert (verified.status, "are the same" in verified.printed) == (0, True), verified.printed
    roles = {column["role"] for column in layout["columns"]} - {None, "text"}
    for arguments in (
        ["preview", *command.flags(source, *flags, tokenizer=tokenizer)],
        ["inspect", result.output],
    ):
        shown = command.run(*arguments).printed.partition("Row 1")[2]
        assert [role for role in {*roles, "kept"} if f"\n  {role} " not in shown] == []


@EVERY_CASE
@pytest.mark.slow
def test_a_job_takes_a_new_file_and_not_other_flags(case, tokenizer, command):
    command.write("in/a.jsonl", jsonl(RECORDS[:70]))
    flags = *as_flags(CASES[case]), "--block_size=20000"
    command(command.folder / "in", *flags, tokenizer=tokenizer)
    command.write("in/b.jsonl", jsonl(RECORDS[70:]))
    resumed = command(command.folder / "in", *flags, tokenizer=tokenizer)
    assert "Already finished: 1 of 2" in resumed.printed
    expected, _ = shape(tokenizer, RECORDS, **CASES[case])
    assert {name: resumed.column(name) for name in expected} == expected
    other = "--target_field=worse" if case != "seq2seq" else "--text_field=worse"
    refused = command(command.folder / "in", other, "--block_size=20000", tokenizer=tokenizer)
    assert_refused(refused, "other settings")


@EVERY_CASE
@pytest.mark.sampled
def test_verify_finds_a_wrong_value_even_after_a_shuffle(case, tokenizer, command):
    source = command.write("a.jsonl", jsonl(RECORDS[:20]))
    result = command(source, *as_flags(CASES[case]), "--shuffle", tokenizer=tokenizer)
    manifest, (path,) = result.manifest, result.output.glob("train/*")
    name = [each["name"] for each in manifest["layout"]["columns"] if each["content"] != "mask"][-1]
    table = pq.read_table(path)
    place, changed = table.column_names.index(name), table[name].to_pylist()
    changed[0] = [changed[0][0] + 1, *changed[0][1:]] if isinstance(changed[0], list) else 99
    column = pa.array(changed, table[name].type)
    pq.write_table(table.set_column(place, table.field(place), column), path)
    manifest["shards"][0]["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    (result.output / "manifest.json").write_text(json.dumps(manifest))
    verified = command.run("verify", result.output)
    assert verified.status == 1
    assert "Differs" in verified.printed or "Wrong labels" in verified.printed


@EVERY_CASE
@pytest.mark.parametrize(
    ("feature", "flags"),
    [
        ("pack", ["--pack=concat"]),
        ("overflow", ["--overflow"]),
        ("megatron", ["--output_format=megatron"]),
    ],
)
@pytest.mark.sampled
def test_what_a_recipe_cannot_do_is_refused_unread(case, feature, flags, tokenizer, command):
    able = {
        "pack": ["text", "pattern", "chat", "completion", "completion as chat"],
        "overflow": [*list(CASES)[:7], "words"],
        "megatron": ["text", "pattern"],
    }
    source = command.write("a.jsonl", jsonl(RECORDS[:9]) if case in able[feature] else "no JSON")
    flags = *as_flags(CASES[case]), *flags, "--max_length=200"
    result = command.run("preview", *command.flags(source, *flags, tokenizer=tokenizer))
    if case in able[feature]:
        assert (result.status, "Rejected records: 0.00%" in result.printed) == (0, True)
    else:
        assert_refused(result, feature, "cannot be combined")
