"""Sources, their shares in tokens, and the way back from a row to its records."""

import collections
import gzip
import json
import shutil
from pathlib import Path

import pytest

import tokenbeam
from tests import texts
from tests.command import TOKENIZER, assert_refused, ids_of, jsonl
from tests.records import generated
from tests.test_recipe_contract import tokenizer  # noqa: F401
from transforms.recipes.examples import Batch

SIZES = {"web": 3000, "code": 600, "books": 60}
LINES = {
    name: [f"{name} {n} " + line * (1 + seed) for n, line in enumerate(texts.prose(seed, size))]
    for seed, (name, size) in enumerate(SIZES.items())
}
TOKENS = {name: sum(map(len, ids_of(lines))) for name, lines in LINES.items()}
SOURCES = """
[[source]]
name = "web"
input = "web.jsonl"
weight = 60

[[source]]
name = "code"
input = "code.jsonl.gz"
text_field = "content"
weight = 30

[[source]]
name = "books"
input = "books/"
weight = 10
max_epochs = 2.5
"""


def job(command, *flags, sources=SOURCES, output="out", action=()):
    if not (command.folder / "web.jsonl").exists():
        command.write("web.jsonl", jsonl(LINES["web"]))
        code = jsonl({"content": line} for line in LINES["code"])
        command.write("code.jsonl.gz", gzip.compress(code.encode()))
        for n in range(3):
            command.write(f"books/{n}.jsonl", "\n" + jsonl(LINES["books"][20 * n : 20 * n + 20]))
    config = command.write("job.toml", f"block_size = 60000\n{sources}")
    flags = command.flags(None, f"--config={config}", *flags, output=output)
    return command.run(*action, *flags, output=output)


def by_source(rows):
    """How often each record is there."""
    known = {
        tuple(ids): (name, n) for name, own in LINES.items() for n, ids in enumerate(ids_of(own))
    }
    found = collections.defaultdict(collections.Counter)
    for name, n in map(known.get, map(tuple, rows)):
        found[name][n] += 1
    return found


def tokens_of(name, taken):
    lengths = list(map(len, ids_of(LINES[name])))
    return sum(lengths[n] * times for n, times in taken.items()), max(lengths)


@pytest.mark.parametrize("budget", [30_000, 150_000, None])
@pytest.mark.sampled
def test_each_source_is_within_one_record_of_its_share(budget, command):
    result = job(command, *[f"--max_tokens={budget}"] * bool(budget))
    assert result.status == 0, result.printed
    found, shares = by_source(result.column()), {"web": 0.6, "code": 0.3, "books": 0.1}
    total = budget or min(TOKENS["web"] / 0.6, TOKENS["code"] / 0.3, TOKENS["books"] * 25)
    for (name, share), stated in zip(shares.items(), result.manifest["sources"], strict=True):
        tokens, longest = tokens_of(name, found[name])
        assert 0 <= round(share * total) - tokens <= longest
        assert (stated["train_tokens"], stated["records"]["used"]) == (tokens, len(found[name]))
        assert stated["filtered"].get("not_sampled", 0) == SIZES[name] - len(found[name])
        assert stated["epochs"] == pytest.approx(tokens / TOKENS[name], rel=0.2)
        times = [found[name][n] for n in range(SIZES[name])]
        assert max(times) - min(times) <= 1 and max(times) == -(-tokens // TOKENS[name])
        assert f"{tokens:,}" in (result.output / "README.md").read_text()
        assert f"{tokens:,}" in result.printed
    assert {n * 10 // 3000 for n in found["web"]} == set(range(10))
    assert command.run("verify", result.output).status == 0


@pytest.mark.slow
def test_the_seed_decides_the_sample_and_the_workers_do_not(command):
    one, three, other = (
        job(command, "--max_tokens=30k", flag, output=flag[2:]).published
        for flag in ("--direct_num_workers=1", "--direct_num_workers=3", "--seed=1")
    )
    assert one == three != other


def test_a_small_budget_tokenizes_little_even_if_most_is_filtered(command, monkeypatch):
    def ids(self, given, *rest):
        seen.append(len(given))
        return real(self, given, *rest)

    seen, real = [], Batch.ids
    monkeypatch.setattr(Batch, "ids", ids)
    records = ({"text": line, "n": n} for n, line in enumerate(texts.prose(0, 20_000)))
    result = command(
        command.write("a.jsonl", jsonl(records)), "--max_tokens=5k", "--where=n % 10 = 0"
    )
    assert 4800 < result.manifest["counts"]["tokens"] <= 5000
    assert sum(seen) < 600


@pytest.mark.slow
def test_without_weights_a_budget_keeps_the_proportions(command):
    sources = "\n".join(
        line for line in SOURCES.splitlines() if "weight" not in line and "epochs" not in line
    )
    found = by_source(job(command, "--max_tokens=100k", sources=sources).column())
    tokens = {name: tokens_of(name, found[name])[0] for name in SIZES}
    assert 99_500 < sum(tokens.values()) <= 100_000
    assert tokens["code"] / 100_000 == pytest.approx(TOKENS["code"] / sum(TOKENS.values()), rel=0.2)


@pytest.mark.slow
def test_validation_is_drawn_before_anything_is_repeated(command):
    result = job(command, "--validation_fraction=0.2")
    train, held_out = by_source(result.column()), by_source(result.column(split="validation"))
    assert set(held_out["books"].values()) == {1} and max(train["books"].values()) > 1
    assert not [n for name in SIZES for n in held_out[name] if n in train[name]]


@pytest.mark.slow
def test_a_source_that_is_too_small_is_refused_with_the_numbers(command):
    budget = TOKENS["books"] * 25 + 10
    sources = SOURCES.replace("weight = 60", "weight = 60\nmax_epochs = 9")
    sources = sources.replace("weight = 30", "weight = 30\nmax_epochs = 9")
    refused = job(command, f"--max_tokens={budget}", sources=sources)
    assert_refused(refused, f"books has {TOKENS['books']:,} tokens", f"to {budget - 10},")
    assert not refused.published
    assert job(command, f"--max_tokens={budget - 10}", sources=sources).status == 0
    assert_refused(
        job(command, "--max_tokens=10B", output="huge"), "web has about", "6,000,000,000"
    )
    assert not (command.folder / "huge").exists()


def test_preview_estimates_the_mix(command):
    printed = job(command, "--max_tokens=100k", action=["preview"]).printed
    (line,) = (line.split() for line in printed.splitlines() if line.startswith("books "))
    assert line[:4] == ["books", f"{TOKENS['books']:,}", "10,000", "10.00%"]
    assert float(line[4]) == pytest.approx(10_000 / TOKENS["books"], rel=0.01)
    assert "likely to be refused" in job(command, "--max_tokens=1B", action=["preview"]).printed


def test_inspect_and_its_page_show_the_mix(command):
    result, page = job(command, "--max_tokens=30k"), command.folder / "page.html"
    printed = command.run("inspect", result.output, "--html", page).printed
    for source in result.manifest["sources"]:
        for shown in (
            f"{source['train_tokens']:,}",
            f"{source['filtered']['not_sampled']:,} not_s",
        ):
            assert shown in printed and shown in page.read_text()


@pytest.mark.parametrize(
    ("old", "new", "flags", "message"),
    [
        ("weight = 30", "", [], "code has no weight"),
        ("weight = 30", "wieght = 30", [], "Did you mean weight"),
        ("weight = 30", "weight = 0", [], "above 0"),
        ("weight = 30", "weight = 30\npack = 'concat'", [], "all sources share"),
        ("weight = 30", "weight = 30\nsplit = 'test'", [], "no files for train"),
        ("weight = 30", "weight = 30\nwhere = 'x >'", [], "source code: --where"),
        ("weight = 30", "weight = 30\ntarget_field = 'content'", [], "same columns"),
        ('"content"', '"contents"', [], "code.jsonl.gz"),
        ('"code"', '"web"', [], "name must be its own"),
        ("", "", ["--input=web.jsonl"], "would not be read"),
        ("", "", ["--watch"], "--weight needs the whole dataset"),
        ("", "", ["--watch", "--dedup"], "--dedup needs the whole dataset"),
        ("", "", ["--max_tokens=lots"], "500M"),
    ],
)
def test_a_mistake_in_the_job_file_is_named(old, new, flags, message, command):
    assert_refused(job(command, *flags, sources=SOURCES.replace(old, new)), message)
    assert not (command.folder / "out").exists()


def test_a_finished_mix_takes_no_other_files_or_weights(command):
    published = job(command).published
    assert_refused(job(command, sources=SOURCES.replace("= 30", "= 31")), "weight of code was 30")
    command.write("books/9.jsonl", jsonl(["new"]))
    assert_refused(refused := job(command), "finished mix")
    assert refused.published == published


def test_two_sources_can_divide_one_file(command):
    source = command.write("a.jsonl", jsonl(generated(50)))
    sources = [{"where": "n < 40"}, {"where": "n >= 40", "split": "test", "text_field": "better"}]
    for _ in range(2):
        dataset = tokenbeam.run(
            input=source, source=sources, tokenizer=TOKENIZER, output=command.folder / "out"
        )
    assert [own["rows"] for own in dataset.splits.values()] == [40, 10]
    assert dataset.trace(0, "test") == [(str(source), 41, "source2", None)]
    assert dataset.decode(0, "test").startswith("<s> Yes")


def test_text_and_chat_are_packed_together(tokenizer, command):  # noqa: F811
    source, records = command.write("a.jsonl", jsonl(generated(80))), list(generated(80))
    options = {"columns": "input_ids,labels,seq_lengths", "pack": "concat", "max_length": 300}
    sources = [{"name": "text"}, {"name": "chat", "messages_field": "messages"}]
    dataset = tokenbeam.run(
        input=source, source=sources, tokenizer=tokenizer, output=command.folder / "out",
        block_size=20000, **options,
    )  # fmt: skip
    chats, rows = [], dataset.to_datasets()["train"]
    for n, row in enumerate(rows):
        for _, line, name, tokens in dataset.trace(n):
            own = {key: row[key][tokens.start : tokens.stop] for key in ("input_ids", "labels")}
            if name == "chat":
                chats.append(line)
                assert dataset.decode(own, column="labels") == records[line - 1]["text"] + "</FCTX>"
            else:
                assert own["labels"] == [-100, *own["input_ids"][1:]]
    assert sorted(chats) == list(range(1, 81))


def test_a_watch_takes_several_sources_with_their_filters(create_harness, command):
    harness = create_harness("watched")
    harness.add("a.jsonl", 20)
    config = command.write("job.toml", "[[source]]\n[[source]]\nwhere = \"text LIKE '%mill'\"")
    for _ in range(2):
        result = harness.run(f"--config={config}")
        harness.add(f"{harness.record_count}.jsonl", 20)
    first, second = (source["records"] for source in result.manifest["sources"])
    assert (first["used"], second["read"], 0 < second["used"] < 40) == (40, 40, True)
    assert collections.Counter(harness.count_records().values()) == {
        1: 40 - second["used"],
        2: second["used"],
    }
    dataset = tokenbeam.open(result.output)
    assert dataset.trace(19)[0][:2] == (str(harness.root / "in/a.jsonl"), 20)


def record_at(file, line):
    data = Path(file).read_bytes()
    record = json.loads(
        (gzip.decompress(data) if file.endswith("gz") else data).splitlines()[line - 1]
    )
    return record.get("text") or record["content"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--padding=longest", "--batch_size=7"],
        ["--pack=concat", "--max_length=150", "--shuffle", "--dedup"],
        ["--pack=best_fit", "--max_length=400"],
        ["--output_format=megatron"],
        ["--max_length=40", "--overflow", "--shuffle", "--output_format=arrow"],
    ],
    ids=["padded", "packed and shuffled", "best fit", "megatron", "windows"],
)
@pytest.mark.slow
def test_a_row_is_traced_to_the_lines_that_have_its_text(flags, command):
    result = job(command, "--max_tokens=100k", "--shard_size=60kB", *flags)
    dataset = tokenbeam.open(result.output)
    rows, sources = dataset.to_datasets()["train"], set()
    for n in [*range(0, len(rows), len(rows) // 40), *range(len(rows) - 5, len(rows))]:
        ids, origins = [id_ for id_ in rows[n]["input_ids"] if id_], dataset.trace(n)
        for file, line, source, tokens in origins:
            own = ids[tokens.start : tokens.stop] if tokens else ids[1:-1]
            (whole,) = ids_of([record_at(file, line)])
            assert any(whole[at : at + len(own)] == own for at in range(len(whole)))
            sources.add(source)
        assert not tokens or tokens.stop == len(ids)
    assert sources == set(SIZES)
    printed = command.run("trace", result.output, f"--row={n}").printed.splitlines()
    assert [line.split()[0] for line in printed] == [f"{file}:{line}" for file, line, *_ in origins]


def test_a_trace_is_small_and_says_when_it_is_missing(command):
    documents = (" ".join(texts.prose(seed, 15)) for seed in range(1500))
    output = command(command.write("a.jsonl", jsonl(documents)), "--shuffle").output
    (trace,), (shard,) = output.glob(".state/trace/train/*"), output.glob("train/*")
    assert trace.stat().st_size < 0.02 * shard.stat().st_size
    assert_refused(command.run("trace", output, "--row=1500"), "no row 1,500")
    assert_refused(command.run("trace", output, "--row=0", "--split=test"), "no split 'test'")
    shutil.rmtree(output / ".state")
    assert_refused(command.run("trace", output, "--row=0"), "no trace")


def test_a_missing_field_points_to_the_sources_key(command):
    refused = job(command, sources=SOURCES.replace('text_field = "content"', ""))
    assert_refused(
        refused, "code.jsonl.gz", "with --text_field. A key of that name in a [[source]]"
    )


def test_the_where_flag_holds_for_every_source(command):
    source = command.write("a.jsonl", jsonl(generated(50)))
    tables = ["where = 'n < 5 OR n >= 40 -- the ends'", "where = ''", ""]
    config = command.write("job.toml", "\n[[source]]\n".join(["where = 'n < 20'", *tables]))
    for output, flags, used in (("a", [], [15, 50, 20]), ("b", ["--where=n % 5 = 0"], [3, 10, 10])):
        result = command(source, f"--config={config}", *flags, output=output)
        assert [each["records"]["used"] for each in result.manifest["sources"]] == used
