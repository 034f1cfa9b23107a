"""Duplicates and contamination, against plain Python."""

import gzip
import json
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests import texts
from tests.command import ORACLE, TOKENIZER, Result, assert_refused, jsonl
from tests.records import CASES, generated
from tests.test_inputs import as_bytes
from tests.test_recipe_contract import tokenizer  # noqa: F401
from transforms.filters.evaluation import NO_MATCH, Evaluation
from transforms.formats.input_file import InputFile
from transforms.passes import keyed_files, range_partition

LINES = [f"{line} {n}" for n, line in enumerate(texts.prose(0, 400))]
QUESTION = "Which of the five rivers that cross the old town doesn't freeze over in a hard winter?"


def run(command, output="out", tokenizer=TOKENIZER, **options):  # noqa: F811
    tokenbeam.run(tokenizer=tokenizer, output=command.folder / output, **options)
    assert command.run("verify", command.folder / output).status == 0
    return Result(0, "", command.folder / output)


def ids(result, split="train"):
    return result.column("id", split)


def test_the_first_copy_stays_and_one_outside_train_wins(command, monkeypatch):
    rng = random.Random(0)
    records = {
        name: [
            {"id": f"{name}{n}", "text": rng.choice(LINES), "ok": rng.random() < 0.8}
            for n in range(size)
        ]
        for name, size in {"a": 300, "b": 300, "c": 40}.items()
    }
    table = pa.Table.from_pylist(records["b"]).rename_columns({"text": "body"})
    sources = [
        {
            "input": command.write("a.jsonl.gz", gzip.compress(jsonl(records["a"]).encode())),
            "where": "ok",
            "min_text_tokens": 30,
        },
        {
            "input": command.write("b.parquet", as_bytes(pq.write_table, table)),
            "text_field": "body",
        },
        {"input": command.write("c.jsonl", jsonl(records["c"])), "split": "test"},
    ]
    records["a"] = [
        r
        for r in records["a"]
        if r["ok"] and len(ORACLE.encode(r["text"], add_special_tokens=False)) >= 30
    ]
    firsts = {}
    for record in records["c"] + records["a"] + records["b"]:
        firsts.setdefault(record["text"], record["id"])
    options = {"source": sources, "dedup": True, "keep_fields": "id", "block_size": 9000}
    result = run(command, **options)
    assert ids(result, "test") + ids(result) == list(firsts.values())
    for source, size in zip(result.manifest["sources"], [300, 300, 40], strict=True):
        assert source["records"]["used"] + sum(source["filtered"].values()) == size

    monkeypatch.setattr(keyed_files, "BUCKET_BYTES", 3000)
    monkeypatch.setattr(range_partition, "_MAX_READERS_PER_FILE", 3)
    assert run(command, "scattered", direct_num_workers=1, **options).published == result.published


def test_a_drawn_validation_copy_wins_too(command):
    records = [{"id": n, "text": LINES[n % 100]} for n in range(300)]
    options = {"validation_fraction": 0.3, "split_field": "id", "keep_fields": "id"}
    source = command.write("a.jsonl", jsonl(records))
    drawn = ids(run(command, "all", input=source, **options), "validation")
    result = run(command, input=source, dedup=True, block_size=9000, **options)
    assert ids(result, "validation") == sorted({n % 100: n for n in reversed(drawn)}.values())
    assert ids(result) == sorted(set(range(100)) - {n % 100 for n in drawn})


@pytest.mark.slow
def test_added_files_are_compared_with_the_earlier_ones(command):
    def add(name, numbers):
        records = ({"id": n, "text": LINES[n]} for n in numbers)
        source = command.write(f"in/{name}.jsonl", jsonl(records)).parent
        inputs = {"train": source / "[ab].jsonl"} | (
            {"test": source / "c.jsonl"} if name == "c" else {}
        )
        return run(command, input=inputs, dedup=True, keep_fields="id")

    add("a", range(50))
    assert ids(add("b", range(30, 80))) == list(range(80))
    result = add("c", range(10, 70))
    assert (ids(result), ids(result, "test")) == ([*range(10), *range(70, 80)], [*range(10, 70)])


def test_conversations_are_copies_however_spelled_but_not_with_another_system(tokenizer, command):  # noqa: F811
    said = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    records = [
        {"m": said},
        {"m": [{"from": "human", "value": "Hi"}, {"value": "Hello", "from": "gpt"}]},
        {"m": said, "system": "Be kind."},
        {"m": [{"role": "system", "content": "Be kind."}, *said]},
        {"m": said, "system": "Be brief."},
    ]
    source = command.write("a.jsonl", jsonl(own | {"id": n} for n, own in enumerate(records)))
    options = {"messages_field": "m", "dedup": True, "keep_fields": "id"}
    assert ids(run(command, input=source, tokenizer=tokenizer, **options)) == [0, 2, 4]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_every_recipe_drops_copies_and_contaminated_records_and_is_mixed(case, tokenizer, command):  # noqa: F811
    records, words = list(generated(12)), QUESTION.upper().split()
    leak = f"Say:\n{' '.join(words[:7])}\n{' '.join(words[7:])}"
    records[5] |= dict.fromkeys(["text", "better"], leak) | {
        "words": words,
        "tags": ["O"] * len(words),
    }
    records[5]["messages"][1]["content"] = leak
    options = CASES[case] | {"keep_fields": "id", "tokenizer": tokenizer}
    expected = tokenbeam.tokenize(records[:5] + records[6:], **options).to_pylist()
    result = run(
        command,
        input=command.write("a.jsonl", jsonl(records + records[:3])),
        decontaminate=command.write("eval.jsonl", jsonl([{"q": QUESTION}])),
        dedup=True, weight=1, max_epochs=2, **options,
    )  # fmt: skip
    assert result.rows() == expected * 2
    assert result.manifest["filtered"] == {"duplicate": 3, "contaminated": 1}
    assert result.manifest["sources"][0]["train_tokens"] == result.manifest["counts"]["tokens"]


EVALUATIONS = {
    "e.jsonl": (
        "\n" + jsonl([{"q": "Why?"}, {"a": [{"b": QUESTION.replace(" the", "\nthe")}]}]),
        3,
    ),
    "e.json": (json.dumps({"data": ["Why?", {"q": QUESTION}]}, indent=1), 2),
    "e.csv": (f'"Why\nso?",A\r\n"{QUESTION}",B\r\n', 3),
    "e.txt.gz": (gzip.compress(f"\ufeffWhy?\r\n{QUESTION}".encode()), 2),
    "e.parquet": (
        as_bytes(pq.write_table, pa.table({"n": [1, 2], "c": [["Why?"], [QUESTION]]})),
        2,
    ),
}


@pytest.mark.parametrize("name", EVALUATIONS)
@pytest.mark.sampled
def test_the_report_names_the_evaluation_record(name, command):
    (content, line), words = EVALUATIONS[name], QUESTION.split()
    evaluation = command.write(f"evals/{name}", content)
    leaks = [" ".join(words[:12]), f"So, {', '.join(words[2:15]).upper()}!".replace("'", "’")]
    source = command.write("a.jsonl", jsonl([*LINES, *leaks]))
    held_out = f"--input=test={command.write('b.jsonl', jsonl(leaks))}"
    result = command(source, held_out, "--decontaminate", evaluation.parent, "--block_size=9000")
    assert (result.status, len(result.rows()), len(result.rows("test"))) == (0, 401, 2)
    (listed,) = (json.loads(path.read_text()) for path in result.output.glob("contaminated/*"))
    assert (listed["line"], listed["matches"]) == (402, f"{evaluation}:{line}")
    assert f"a.jsonl:402 repeats evals/{name}:{line}" in result.printed
    assert "1 of 2 evaluation records have neither a text of 13 words" in result.printed
    assert "lower --decontaminate_words" in result.printed
    assert str(command.folder) not in json.dumps(result.manifest)
    assert command.run("verify", result.output).status == 0


@pytest.mark.parametrize("count", [1, 3, 13])
def test_matches_are_those_of_sets_of_words(count, tmp_path):
    rng = random.Random(count)
    words = ["a", "B", "é", "É", "straße", "STRASSE", "it's", "its", "7", "नदी", "河", "水"]

    def text():
        chosen = rng.choices(
            words[: 4 if count > 3 else None],
            k=rng.randrange(count + 40 // count * (count > 1) + 2 + 30 * (count > 3)),
        )
        return "".join(word + rng.choice([" ", ", ", "\n", "—", " 🙂 "]) for word in chosen)

    def runs(text):
        found = re.findall(r"[\w\u0900-\u097f]+", text.replace("'", "").casefold())
        return {tuple(found[at : at + count]) for at in range(len(found) - count + 1)}

    evaluated, tried = [text() for _ in range(4 * count)], [text() for _ in range(500)]
    (path := tmp_path / "e.jsonl").write_text(jsonl(evaluated))
    file = InputFile(str(path), path.stat().st_size, path.stat().st_mtime_ns)
    found = Evaluation.of([file], count, []).matches(pa.array(tried, pa.large_string()))
    known = set().union(*map(runs, evaluated))
    assert (found != NO_MATCH).tolist() == [bool(runs(each) & known) for each in tried]
    assert 0 < (found != NO_MATCH).sum() < 500
    assert all(
        runs(each) & runs(evaluated[n]) for each, n in zip(tried, found, strict=True) if n >= 0
    )


def test_text_without_spaces_is_matched(command):
    chinese, thai = (
        "下列哪一条河流在寒冷的冬天不会结冰",
        "แม่น้ำสายใดในห้าสายที่ไหลผ่านเมืองเก่าที่ไม่กลายเป็นน้ำแข็งในฤดูหนาว",
    )
    lines = [f"请问{chinese}呢", f"请问{chinese[:9]}呢", f"ถาม{thai}นะ", thai[:30]]
    source = command.write(
        "a.jsonl", jsonl({"text": text, "id": n} for n, text in enumerate(lines))
    )
    evaluation = command.write("e.txt", f"{chinese}\n{thai}")
    assert ids(run(command, input=source, decontaminate=evaluation, keep_fields="id")) == [1, 3]


def test_evaluation_files_that_cannot_serve_or_have_changed_are_refused(command):
    source = command.write("a.txt", "a")
    assert_refused(command(source, "--decontaminate=none"), "--decontaminate", "does not exist")
    for name, content, message in [
        ("e.txt", "Too short", "13 words"),
        ("e.txt", QUESTION.encode() + b"\xff", "invalid bytes"),
        ("e.txt.gz", gzip.compress(QUESTION.encode())[:-5], "to its end"),
    ]:
        assert_refused(command(source, "--decontaminate", command.write(name, content)), message)
    assert command(source, "--decontaminate", command.write("e.txt", QUESTION)).status == 0
    assert command(source, "--decontaminate", command.write("f.txt", QUESTION)).status == 0
    changed = command.write("e.txt", f"{QUESTION} And why?")
    assert_refused(command(source, "--decontaminate", changed), "evaluation text")
