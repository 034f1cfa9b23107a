"""Classification, question answering, packing, sequence to sequence, split and shuffle."""

import collections
import itertools
import json
import os
import random
from pathlib import Path

import datasets
import pytest
from transformers import AutoTokenizer

from tests import texts
from tests.command import TOKENIZER, assert_refused, ids_of, jsonl
from tests.rows import shape
from tests.texts import CONFIGS


def test_classes_reach_datasets_as_class_labels(command):
    labels = ["pos", "neg", "other", 0, " POS ", None, 2]
    records = [{"text": "a", "y": label, "meta": {"id": n}} for n, label in enumerate(labels)]
    flags = "--label_field=y", "--label_names=neg,pos", "--keep_fields=meta.id", "--block_size=60"
    result = command(command.write("a.jsonl", jsonl(records)), *flags)
    loaded = datasets.load_dataset(str(result.output), cache_dir=command.folder / "cache")["train"]
    assert loaded.features["labels"] == datasets.ClassLabel(names=["neg", "pos"])
    assert (list(loaded["labels"]), list(loaded["meta.id"])) == ([1, 0, 0, 1], [0, 1, 3, 4])
    assert [bad["line"] for bad in result.rejected] == [3, 6, 7]
    assert "'other'" in result.rejected[0]["reason"]


def questions(count):
    rng = random.Random(1)
    for n in range(count):
        words = rng.choices(texts.WORDS, k=rng.randint(3, 60))
        at = rng.randrange(len(words))
        found = {
            "text": [" ".join(words[at : at + 2])],
            "answer_start": [len(" ".join([*words[:at], ""]))],
        }
        yield {
            "id": f"q{n}",
            "question": "Is the bridge open?",
            "context": " ".join(words),
            "answers": found if n % 5 else {"text": [], "answer_start": []},
        }


@pytest.mark.parametrize("name", ["bert-cased", "codet5-context"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_answer_positions(name, side, folders, command):
    records = list(questions(40))
    flags = (
        "--config",
        CONFIGS / "question-answering.toml",
        "--max_length=48",
        "--stride=8",
        f"--padding_side={side}",
    )
    rows = command(command.write("a.jsonl", jsonl(records)), *flags, tokenizer=folders[name]).rows()
    tokenizer = AutoTokenizer.from_pretrained(folders[name])
    call = tokenizer(
        [r["question"] for r in records],
        [r["context"] for r in records],
        truncation="only_second",
        max_length=48,
        stride=8,
        padding="max_length",
        padding_side=side,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    answered = set()
    for n, (row, owner) in enumerate(zip(rows, call["overflow_to_sample_mapping"], strict=True)):
        record, offsets = records[owner], call["offset_mapping"][n]
        expected = [row["input_ids"].index(tokenizer.cls_token_id)] * 2
        context = [at for at, text in enumerate(call.sequence_ids(n)) if text == 1]
        for text, start in zip(*record["answers"].values(), strict=True):
            whole = tokenizer(
                record["context"], add_special_tokens=False, return_offsets_mapping=True
            )["offset_mapping"]
            needed = [span for span in whole if span[1] > start and span[0] < start + len(text)]
            inside = [at for at in context if offsets[at] in needed]
            if len(inside) == len(needed):
                expected = [inside[0], inside[-1]]
                answered.add(owner)
        assert (row["id"], row["input_ids"]) == (record["id"], call["input_ids"][n])
        assert [row["start_positions"], row["end_positions"]] == expected
    assert len(answered) > 25


def test_a_misplaced_answer_is_rejected(folders):
    answers = [
        [{"text": "river", "answer_start": 4}],
        {"text": ["river"], "answer_start": [3]},
        {"text": "river"},
        {"text": " ", "answer_start": 3},
    ]
    records = [
        {"id": "q", "text": "What?", "c": "The river rose", "a": answer} for answer in answers
    ]
    columns, rejected = shape(
        folders["bert-cased"], records, pair_field="c", answers_field="a", max_length=32
    )
    assert len(columns["id"]) == 1
    assert "where its context has ' rive'" in rejected[2]
    assert "not like" in rejected[3]
    assert "holds no token" in rejected[4]


@pytest.mark.parametrize(
    ("pack", "expected"), [("concat", [[5, 3], [1, 3, 2]]), ("best_fit", [[5, 3], [4, 2]])]
)
def test_packing_example(pack, expected, folders):
    documents = ["hello " * (length - 2) for length in (5, 4, 3, 2)]
    columns, _ = shape(
        folders["wordpiece-minimal"],
        documents,
        pack=pack,
        max_length=8,
        columns="input_ids,seq_lengths,position_ids,labels",
    )
    assert columns["seq_lengths"] == expected
    assert columns["position_ids"] == [
        [at for length in row for at in range(length)] for row in expected
    ]
    assert columns["labels"][0] == [-100, 5, 5, 5, 3, -100, 5, 5 if pack == "concat" else 3]


@pytest.mark.parametrize("length", [3, 16, 64, 200, 10**6])
def test_packing_keeps_every_token(length):
    lines = texts.prose(2, 300)
    documents = ids_of(lines)
    concat, _ = shape(TOKENIZER, lines, pack="concat", max_length=length, max_shard_tokens=4000)
    stream = list(itertools.chain(*documents))
    assert concat["input_ids"] == [stream[at : at + length] for at in range(0, len(stream), length)]

    fitted, _ = shape(
        TOKENIZER, lines, pack="best_fit", max_length=length, columns="input_ids,seq_lengths"
    )
    pieces = [
        tuple(ids[at : at + length]) for ids in documents for at in range(0, len(ids), length)
    ]
    found = [
        tuple(row[end - size : end])
        for row, sizes in zip(fitted["input_ids"], fitted["seq_lengths"], strict=True)
        for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    ]
    assert collections.Counter(found) == collections.Counter(pieces)
    rooms = []
    for size in sorted(map(len, pieces), reverse=True):
        room = min((room for room in rooms if room >= size), default=None)
        rooms.append(length - size if room is None else rooms.pop(rooms.index(room)) - size)
    assert sorted(length - len(row) for row in fitted["input_ids"]) == sorted(rooms)


def test_each_document_has_one_bos_and_one_end_token(folders):
    (cat,) = ids_of(["cat"])
    columns, _ = shape(TOKENIZER, ["cat", "<s>cat</s></s>", ""], pack="concat", max_length=99)
    assert columns["input_ids"] == [[*cat, *cat, 1, 2]]
    columns, _ = shape(folders["indicbart"], [""], pack="concat", max_length=9, end_token="</s>")
    assert columns["input_ids"] == [[2, 64001]]
    assert shape(TOKENIZER, ["", ""], pack="best_fit", max_length=9, no_special_tokens=True) == (
        {},
        {},
    )


def test_wrapped_rows(folders):
    options = {
        "pack": "concat",
        "max_length": 6,
        "wrap_rows": True,
        "columns": "input_ids,special_tokens_mask,seq_lengths",
    }
    columns, _ = shape(folders["wordpiece-minimal"], ["hello " * 3, "world " * 2], **options)
    assert columns == {
        "input_ids": [[2, 5, 5, 5, 6, 3], [2, 6, 3]],
        "special_tokens_mask": [[1, 0, 0, 0, 0, 1], [1, 0, 1]],
        "seq_lengths": [[4, 2], [3]],
    }


@pytest.mark.corpus
@pytest.mark.hub
def test_best_fit_fills_rows(command):
    corpus = Path(os.environ["TOKENBEAM_CORPORA"]) / "english.jsonl"
    counts = command(
        corpus, "--pack=best_fit", "--max_length=2048", tokenizer="openai-community/gpt2"
    ).manifest["counts"]
    assert counts["tokens"] >= 0.99 * 2048 * counts["rows"]


def test_translation_rows_for_indicbart(folders, command):
    long = " ".join(texts.SAMPLE)
    pairs = [("The river rose", "नदी पर कोहरा", "hi"), ("a", "b", "xx"), (long, long, "ta")]
    records = [
        {"source": source, "target": target, "source_lang": "en", "target_lang": lang}
        for source, target, lang in pairs
    ]
    flags = (
        "--config",
        CONFIGS / "translation.toml",
        "--vocab",
        folders["indicbart"],
        "--target_max_length=20",
    )
    result = command(command.write("a.jsonl", jsonl(records)), *flags, tokenizer=None)
    short, cut = result.rows()
    tokenizer = AutoTokenizer.from_pretrained(folders["indicbart"])
    source, target = tokenizer(
        ["The river rose </s> <2en>", "<2hi> नदी पर कोहरा </s>"], add_special_tokens=False
    )["input_ids"]
    assert short == {
        "input_ids": source + [0] * (128 - len(source)),
        "attention_mask": [1] * len(source) + [0] * (128 - len(source)),
        "decoder_input_ids": target[:-1] + [0] * (21 - len(target)),
        "labels": target[1:] + [-100] * (21 - len(target)),
    }
    assert (cut["input_ids"][126:], cut["decoder_input_ids"][0], cut["labels"][19:]) == (
        [64001, 64004],
        64012,
        [64001],
    )
    assert "'<2xx>'" in result.rejected[0]["reason"]
    assert result.manifest["counts"]["truncated_rows"] == 1


def test_targets_without_a_template_are_what_transformers_gives(folders):
    records = [{"text": a, "t": b} for a, b in itertools.pairwise(texts.SAMPLE)]
    columns, _ = shape(
        folders["codet5-context"], records, target_field="t", max_length=30, target_max_length=12
    )
    tokenizer = AutoTokenizer.from_pretrained(folders["codet5-context"])
    assert (
        columns.pop("labels")
        == tokenizer(text_target=texts.SAMPLE[1:], truncation=True, max_length=12)["input_ids"]
    )
    assert columns == dict(tokenizer(texts.SAMPLE[:-1], truncation=True, max_length=30))


def test_the_split_is_per_record_or_key_and_seeded(command):
    records = [
        {"text": text, "n": n, "group": n % 50} for n, text in enumerate(texts.prose(3, 2000))
    ]
    source = command.write("a.jsonl", jsonl(records))

    def held_out(*flags):
        result = command(
            source,
            "--validation_fraction=0.2",
            "--keep_fields=n",
            "--overflow",
            "--max_length=16",
            "--overwrite",
            *flags,
        )
        train, validation = (set(result.column("n", split)) for split in ("train", "validation"))
        assert sorted([*train, *validation]) == list(range(2000))
        return validation

    usual = held_out()
    assert 340 < len(usual) < 460
    assert held_out("--block_size=20000") == usual != held_out("--seed=1")
    by_group = held_out("--split_field=group")
    assert len(by_group) == 40 * len({n % 50 for n in by_group}) > 0


@pytest.mark.slow
def test_the_shuffle_mixes_everything_and_ignores_the_number_of_workers(command):
    records = [{"text": text, "n": n} for n, text in enumerate(texts.prose(4, 3000))]
    source = command.write("a.jsonl", jsonl(records))
    flags = (
        "--keep_fields=n",
        "--block_size=30000",
        "--max_shard_tokens=20000",
        "--validation_fraction=0.1",
        "--padding=longest",
        "--batch_size=8",
    )
    one, three, other = (
        command(source, *flags, "--shuffle", extra, output=extra[2:])
        for extra in ("--direct_num_workers=1", "--direct_num_workers=3", "--seed=1")
    )
    assert one.published == three.published != other.published
    order, expected = one.column("n"), ids_of(record["text"] for record in records)
    assert sorted(order + one.column("n", "validation")) == list(range(3000))
    assert all(
        row["input_ids"][: sum(row["attention_mask"])] == expected[row["n"]] for row in one.rows()
    )
    assert {len(ids) for ids in one.column()[:8]} == {max(len(expected[n]) for n in order[:8])}
    for start in range(0, 2400, 200):
        assert len({n // 500 for n in order[start : start + 200]}) == 6
    assert 0.45 < sum(a < b for a, b in itertools.pairwise(order)) / len(order) < 0.55
    assert one.manifest["counts"]["rows"] == 3000
    assert not list(one.output.glob(".state/spill/*"))

    assert command(source, *flags, "--shuffle", output=one.output.name).published == three.published
    added = command(
        source,
        "--input",
        command.write("b.jsonl", json.dumps(records[0])),
        *flags,
        "--shuffle",
        output=one.output.name,
    )
    assert_refused(added, "shuffled", "--overwrite")
