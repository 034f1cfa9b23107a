"""Packing across blocks: input that is sorted by length, and the epochs of a mix."""

import bisect
import collections
import itertools
import math
import random

import pytest

import tokenbeam
from tests import texts
from tests.command import ORACLE, TOKENIZER, assert_refused, ids_of, jsonl
from tests.texts import CONFIGS

CAPACITY = 512
COLUMNS_FLAG = "--columns=input_ids,seq_lengths"


def make_texts(count, median_words, prefix=""):
    rng = random.Random(count)
    word_counts = (
        min(int(rng.lognormvariate(math.log(median_words), 0.8)), 90) for _ in range(count)
    )
    return [
        " ".join([f"{prefix}{number}", *rng.choices(texts.WORDS, k=word_count)])
        for number, word_count in enumerate(word_counts)
    ]


def count_best_fit_rows(lengths):
    """Return the row count of best-fit decreasing over all documents at once."""
    free_counts = []
    for length in sorted(lengths, reverse=True):
        index = bisect.bisect_left(free_counts, length)
        free_count = free_counts.pop(index) if index < len(free_counts) else CAPACITY
        bisect.insort(free_counts, free_count - length)
    return len(free_counts)


def split_documents(row):
    edges = itertools.pairwise(itertools.accumulate(row["seq_lengths"], initial=0))
    return [tuple(row["input_ids"][start:end]) for start, end in edges]


@pytest.mark.parametrize("variant", ["ascending", "descending", "shuffled rows", "many steps"])
def test_sorted_input_is_packed_as_tightly_as_by_a_global_best_fit(variant, command, monkeypatch):
    if variant == "many steps":
        monkeypatch.setattr("transforms.passes.keyed_files.BUCKET_BYTES", 2**20)
    lines = sorted(make_texts(4000, 70), key=len, reverse=variant == "descending")
    source = command.write("a.jsonl", jsonl(lines))
    flags = ["--pack=best_fit", f"--max_length={CAPACITY}", "--block_size=100000", COLUMNS_FLAG]
    result = command(source, *flags, *["--shuffle"] * (variant == "shuffled rows"))
    expected = list(map(tuple, ids_of(lines)))
    rows = result.rows()
    assert sorted(itertools.chain(*map(split_documents, rows))) == sorted(expected)
    token_count = sum(map(len, expected))
    best_fill = token_count / count_best_fit_rows(map(len, expected)) / CAPACITY
    assert token_count / len(rows) / CAPACITY > best_fill - 0.01
    verified = command.run("verify", result.output)
    assert (verified.status, "packed documents" in verified.printed) == (0, True), verified.printed
    dataset = tokenbeam.open(result.output)
    traced = [expected[origin.line - 1] for origin in dataset.trace(len(rows) // 2)]
    assert traced == split_documents(rows[len(rows) // 2])


@pytest.mark.parametrize("bucket_bytes", [2**16, 2**25])
def test_sorted_input_accepts_a_new_file(bucket_bytes, command, monkeypatch):
    monkeypatch.setattr("transforms.passes.keyed_files.BUCKET_BYTES", bucket_bytes)
    lines = sorted(make_texts(600, 70), key=len)
    flags = "--pack=best_fit", f"--max_length={CAPACITY}", "--block_size=30000"
    directory = command.write("in/a.jsonl", jsonl(lines[:300])).parent
    first_files = command(directory, *flags).published
    command.write("in/b.jsonl", jsonl(lines[300:]))
    extended = command(directory, *flags)
    assert first_files.items() < extended.published.items()
    added = command(directory / "b.jsonl", *flags, output="added")
    assert extended.column()[-len(added.column()) :] == added.column()
    assert command.run("verify", extended.output).status == 0


def test_sorted_input_gives_the_same_rows_in_memory(command):
    lines = sorted(make_texts(300, 70), key=len)
    result = command(command.write("a.jsonl", jsonl(lines)), "--pack=best_fit", "--max_length=512")
    table = tokenbeam.tokenize(lines, TOKENIZER, pack="best_fit", max_length=512)
    assert table.to_pylist() == result.rows()


def run_mix(command, pack, small_texts, large_texts):
    """Run a mix that repeats `small_texts` 20 times, and takes `large_texts` once."""
    sources = {"small": (small_texts, 20), "large": (large_texts, 1)}
    config = ""
    for name, (lines, epoch_count) in sources.items():
        if lines:
            command.write(f"{name}.jsonl", jsonl(lines))
            weight = epoch_count * sum(map(len, ids_of(lines)))
            config += f"[[source]]\ninput = '{name}.jsonl'\nweight = {weight}\n"
            config += f"max_epochs = {epoch_count}\n"
    flags = f"--pack={pack}", f"--max_length={CAPACITY}", "--block_size=30000", COLUMNS_FLAG
    result = command(None, f"--config={command.write('job.toml', config)}", *flags)
    assert command.run("verify", result.output).status == 0, result.printed
    return result.rows()


@pytest.mark.parametrize("pack", ["concat", "best_fit"])
@pytest.mark.parametrize(("small_count", "large_count"), [(2, 400), (40, 400), (200, 0)])
def test_epochs_are_packed_differently_and_copies_apart(pack, small_count, large_count, command):
    small_texts = make_texts(small_count, 12, "small")
    large_texts = make_texts(large_count, 40, "large")
    rows = run_mix(command, pack, small_texts, large_texts)
    expected = collections.Counter(itertools.chain(*ids_of(small_texts) * 20, *ids_of(large_texts)))
    assert collections.Counter(id_ for row in rows for id_ in row["input_ids"]) == expected
    for row in rows:
        documents = [ids for ids in split_documents(row) if ids[0] == 1 and ids[-1] == 2]
        assert len(set(documents)) == len(documents), ORACLE.decode(row["input_ids"])
    shared_rows = [tuple(row["input_ids"]) for row in rows if len(row["seq_lengths"]) > 2]
    assert len(set(shared_rows)) > 0.97 * len(shared_rows)
    assert expected.total() / len(rows) / CAPACITY > 0.93


@pytest.mark.parametrize("pack", ["concat", "best_fit"])
def test_copies_share_a_row_if_nothing_else_is_left(pack, command):
    rows = run_mix(command, pack, ["a mill", "the river"], [])
    assert [len(row["seq_lengths"]) for row in rows] == [40]


def test_verify_accepts_short_rows_that_fill_several_parts(command, monkeypatch):
    monkeypatch.setattr("transforms.passes.repack._BUFFER_BYTES", 2**13)
    source = command.write("a.jsonl", jsonl(make_texts(500, 40)))
    result = command(source, "--pack=concat", "--max_length=1024", "--block_size=3000")
    verified = command.run("verify", result.output)
    assert verified.status == 0, verified.printed


@pytest.mark.parametrize("pack", ["concat", "best_fit"])
def test_megatron_output_is_never_packed(pack, command):
    source = command.write("a.txt", "a mill")
    result = command(source, "--output_format=megatron", f"--pack={pack}", "--max_length=8")
    assert_refused(result, "Megatron packs whole documents itself")


@pytest.mark.parametrize("name", ["codet5-context", "wangchanberta"])
def test_a_job_file_that_truncates_can_be_packed(name, command, folders):
    lines = make_texts(20, 70)
    flags = f"--config={CONFIGS / f'{name}.toml'}", f"--vocab={folders[name]}", "--max_length=64"
    result = command(
        command.write("a.jsonl", jsonl(lines)), *flags, "--pack=concat", tokenizer=None
    )
    assert (result.status, result.manifest["counts"]["truncated_rows"]) == (0, 0), result.printed
    assert "DataCollatorForLanguageModeling(tokenizer)" in (result.output / "README.md").read_text()


def test_pack_none_turns_a_job_files_packing_off(command):
    config = (
        'pack = "concat"\nmax_length = 64\ndrop_last_row = true\ncolumns = "input_ids,seq_lengths"'
    )
    flags = f"--config={command.write('job.toml', config)}", "--pack=none"
    result = command(command.write("a.txt", "a mill\nthe river"), *flags)
    assert result.rows() == [{"input_ids": ids} for ids in ids_of(["a mill", "the river"])]
