"""`preview`, `inspect`, `verify`, and the guard in every job."""

import gzip
import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import texts
from tests.command import TOKENIZER, assert_refused, ids_of, jsonl
from transforms.tokenizer.fast.alignment import Aligner
from transforms.tokenizer.fast.engine import FastEngine

LINES = texts.prose(0, 3000)
HOSTILE = "<script>alert(1)</script>\x1b[2J\u202e"


def roles(printed):
    return re.findall(
        r"(?m)^  ([a-z]+(?: special)?) {2,}(.*)",
        printed.partition("Row 1")[2].partition("Row 2")[0],
    )


def test_preview_tells_the_parts_of_a_row_apart_and_writes_nothing(command, folders):
    source = command.write("a.txt", "hello\nworld hello")
    flags = "--pack=concat", "--max_length=10", "--padding=max_length"
    result = command.run(
        "preview", *command.flags(source, *flags, tokenizer=folders["wordpiece-minimal"])
    )
    assert roles(result.printed) == [
        ("special", "'[CLS]'"),
        ("text", "'hello'"),
        ("special", "'[SEP]'"),
        ("document", "starts here"),
        ("special", "'[CLS]'"),
        ("text", "'world' 'hello'"),
        ("special", "'[SEP]'"),
        ("padding", "'[PAD]' x 3"),
    ]
    assert "7 tokens in 1 row," in result.printed
    assert list(command.folder.iterdir()) == [source]
    labelled = command.run(
        "preview", "--input", source, "--tokenizer", TOKENIZER, "--columns=input_ids,labels"
    )
    assert [role for role, _ in roles(labelled.printed)] == [
        "trained special",
        "trained",
        "trained special",
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
@pytest.mark.slow
def test_preview_estimates_the_job(name, command):
    lines = texts.prose(0, 40000)
    data = jsonl(lines).encode()
    source = command.write(name, gzip.compress(data) if name.endswith("gz") else data)
    if name.endswith("parquet"):
        pq.write_table(pa.table({"text": lines}), source, 1000)
    flags = "--max_length=48", "--block_size=200000"
    printed, manifest = (
        command.run("preview", *command.flags(source, *flags)).printed,
        command(source, *flags).manifest,
    )
    tokens, megabytes, truncated = re.search(
        r"([\d,]+) tokens in .* ([\d.]+)MB as parquet\n.*: ([\d.]+)%", printed
    ).groups()
    counts = manifest["counts"]
    assert int(tokens.replace(",", "")) == pytest.approx(counts["tokens"], 0.1)
    assert float(megabytes) * 1e6 == pytest.approx(
        sum(shard["size"] for shard in manifest["shards"]), 0.1
    )
    assert float(truncated) == pytest.approx(100 * counts["truncated_rows"] / counts["rows"], 0.1)


def test_inspect_in_the_terminal_and_as_a_page(command):
    records = [{"text": text, "y": "a", "note": HOSTILE} for text in [HOSTILE, *["cat"] * 5]]
    records += [{"text": "a", "y": label, "note": ""} for label in (HOSTILE, "c", "d")] + [
        {"<img>": 1}
    ]
    flags = "--label_field=y", "--label_names=a,<b>", "--keep_fields=note", "--padding=longest"
    output = command(command.write("a.jsonl", jsonl(records)), *flags).output
    result = command.run("inspect", output, "--html", command.folder / "page.html")
    page, length = (
        (command.folder / "page.html").read_text(encoding="utf-8"),
        len(ids_of(["cat"])[0]),
    )
    assert "10 read = 6 used + 4 rejected" in result.printed
    assert re.search(rf"\n  {length}(?: to \d+)? +5 #", result.printed)
    assert re.search(r"unknown_label \(first: The record has the label .*\) +3 #", result.printed)
    assert ("class", "'a'") in roles(result.printed)
    assert "&lt;script&gt;alert(1)" in page
    assert not re.search("<script|<img|<b>,|http", page.replace("http-equiv", ""))
    assert not set(result.printed + page) & set("\x1b\u202e")

    shutil.rmtree(output / ".state")
    assert roles(command.run("inspect", output).printed) == roles(result.printed)
    shutil.rmtree(output / "tokenizer")
    assert roles(command.run("inspect", output).printed)[0][1].startswith("1 ")
    assert_refused(command.run("inspect", command.folder), "no manifest.json")


@pytest.mark.parametrize(
    "flags",
    [
        ["--keep_fields=text", "--columns=input_ids,offset_mapping", "--validation_fraction=0.5"],
        ["--output_format=arrow", "--padding=longest"],
        ["--output_format=megatron"],
        ["--shuffle", "--padding=longest", "--padding_side=left"],
        ["--shuffle", "--pack=best_fit", "--max_length=64"],
    ],
)
@pytest.mark.sampled
def test_verify_passes_a_sound_dataset(flags, command):
    source = command.write("a.jsonl", jsonl([*LINES, {"text": None}]))
    output = command(source, "--block_size=100000", *flags).output
    result = command.run("verify", output)
    assert (result.status, "are the same" in result.printed) == (0, True), result.printed
    assert command.run("inspect", output).status == 0
    source.unlink()
    result = command.run("verify", output)
    assert (result.status, "input is gone" in result.printed) == (0, True)


def test_verify_names_missing_extra_and_damaged_files(command):
    output = command(command.write("a.jsonl", jsonl(LINES)), "--shard_size=50kB").output
    missing, damaged, *_ = sorted(output.glob("train/*"))
    missing.rename(output / "train" / "extra.parquet")
    damaged.write_bytes(damaged.read_bytes().replace(b"PAR1", b"PAR2", 1))
    result = command.run("verify", output)
    assert result.status == 1
    assert result.printed.splitlines() == [
        f"Missing: train/{missing.name}",
        f"Damaged: train/{damaged.name}",
        "Extra: train/extra.parquet",
        "To mend this, delete each damaged or extra file and run the job again. "
        "It writes what is missing.",
    ]
    manifest = result.manifest
    manifest["shards"][0]["path"] = "../a.jsonl"
    (output / "manifest.json").write_text(json.dumps(manifest))
    assert_refused(command.run("verify", output), "not a tokenbeam manifest")


@pytest.fixture
def faulty_engine(monkeypatch):
    """The fast engine gives id 5 in place of that of `Q`."""
    real, wrong = FastEngine.encode, ids_of("Q")[0][1]

    def encode(self, batch):
        ids = real(self, batch)
        ids.flat[ids.flat == wrong] = 5
        return ids

    monkeypatch.setattr(FastEngine, "encode", encode)


@pytest.mark.parametrize("repeats", [1, 2000])
def test_the_guard_stops_a_job_and_shows_the_smallest_text(
    repeats, command, faulty_engine, monkeypatch
):
    # On a busy machine, the sound file would use up the guard's time.
    monkeypatch.setattr("transforms.tokenizer.guard._SHARE", 1e6)
    command.write("in/a.txt", "\n".join(line for line in LINES[:200] if "Q" not in line))
    command.write("in/b.txt", ("the river Quietly rose " * repeats + "\n") * 3)
    result = command(command.folder / "in", "--block_size=60000")
    assert (result.status, result.published) == (1, {})
    assert "gave [5] for the text 'Q'" in result.printed
    assert not (result.output / "manifest.json").exists()
    assert command(command.folder / "in", "--block_size=60000", "--engine=reference").status == 0


@pytest.mark.parametrize(("column", "field"), [("offset_mapping", "spans"), ("word_ids", "words")])
def test_the_guard_checks_offsets_and_words(column, field, command, monkeypatch):
    real = Aligner.align

    def align(*arguments):
        aligned, lost = real(*arguments)
        getattr(aligned, field).flat[aligned.ids.flat == ids_of("Q")[0][1]] += 1
        return aligned, lost

    monkeypatch.setattr(Aligner, "align", align)
    result = command(command.write("a.txt", "so,Quietly"), f"--columns=input_ids,{column}")
    assert (result.status, result.published) == (1, {})
    assert "for the text 'Q'" in result.printed


@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
def test_verify_finds_ids_that_the_guard_missed(flags, command, faulty_engine, monkeypatch):
    monkeypatch.setattr("transforms.tokenizer.guard.Guard.check", lambda *_: None)
    result = command.run("verify", command(command.write("a.txt", "a\nQ"), *flags).output)
    assert (result.status, "Differs" in result.printed) == (1, True)
