"""The card and the tokenizer beside the shards, as the hub's own libraries read them."""

import json
import re

import datasets
import huggingface_hub
import pytest
import sentencepiece
from markdown_it import MarkdownIt
from transformers import AutoTokenizer

import tokenbeam
from tests import stand_ins, texts
from tests.command import TOKENIZER, jsonl

LINES = texts.prose(0, 60)
HOSTILE = "```\n---\n<script>alert(1)</script> [a](http://b) | {{ c }} \u2028\x1b[2J\r```"


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.sampled
def test_datasets_finds_every_split_and_nothing_else(kind, streaming, command):
    sizes = {"train": 40, "test": 7, "no": 3, "hard_cases": 5}
    inputs = [
        f"--input={split}={command.write(f'{size}.jsonl', jsonl([*LINES[:size], {'text': 1}]))}"
        for split, size in sizes.items()
    ]
    flags = f"--output_format={kind}", "--shard_size=6kB", "--validation_fraction=0.3"
    result = command(None, *inputs, *flags)
    loaded = datasets.load_dataset(
        str(result.output), streaming=streaming, cache_dir=command.folder / "cache"
    )
    found = {split: [row["input_ids"] for row in rows] for split, rows in loaded.items()}
    counts = {split: len(rows) for split, rows in found.items()}
    assert 0 < (drawn := counts.pop("validation")) < 40
    assert counts == sizes | {"train": 40 - drawn}
    assert found["test"] == tokenbeam.tokenize(LINES[:7], TOKENIZER)["input_ids"].to_pylist()


def test_datasets_does_not_serve_an_earlier_run_from_its_cache(command):
    for count in (1, 2):
        output = command(command.write(f"in/{count}.txt", "a").parent).output
        loaded = datasets.load_dataset(str(output), cache_dir=command.folder / "cache")
        assert len(loaded["train"]) == len(tokenbeam.open(output).to_datasets()["train"]) == count


def test_text_from_the_data_stays_text(command):
    source = command.write("in/a.jsonl", jsonl([{"text": "a", "y": HOSTILE, HOSTILE: 1}]))
    (source.parent / "<img src=x>```.jsonl").symlink_to("nowhere")
    names = {"label_names": [HOSTILE, "b"], "keep_fields": [HOSTILE]}
    output = command.folder / "out"
    tokenbeam.run(input=source.parent, tokenizer=TOKENIZER, output=output, label_field="y", **names)
    card = huggingface_hub.DatasetCard.load(output / "README.md")
    assert set(card.data.to_dict()) == {"tags", "configs"}
    parsed = MarkdownIt().parse(card.text)
    code = "".join(token.content for token in parsed if token.type == "fence")
    prose = "".join(token.content for token in parsed if token.type != "fence")
    assert json.dumps(HOSTILE) in code and "<img" in code
    assert [mark for mark in ("<script", "<img", "http://b", "\x1b") if mark in prose] == []


def test_no_local_path_is_published(command):
    tokenizer = command.write("models/tokenizer.json", TOKENIZER.read_bytes())
    command.write("in/a.jsonl", jsonl(["a", "b", {"text": 1}]))
    command.write("in/test.txt", "c")
    command.write("in/notes.doc", "d")
    result = command(command.folder / "in", tokenizer=tokenizer)
    for name in ("README.md", "manifest.json", "tokenizer/tokenizer_config.json"):
        assert str(command.folder.parent) not in (result.output / name).read_text()
    assert result.manifest["first_rejections"][0]["source"] == "in/a.jsonl"


def test_a_card_is_kept_true_unless_someone_has_edited_it(command):
    source = command.write("in/a.txt", "a").parent
    card = command(source).output / "README.md"
    command.write("in/b.txt", "b")
    assert "Of 2 records" in command(source).output.joinpath("README.md").read_text()
    card.write_text(edited := f"{card.read_text()}Made for our model.")
    _, edited_body = edited.split("\n---\n", 1)
    for flags in ([], ["--overwrite"]):
        assert "README.md was edited" in command(source, *flags).printed
        # The front matter has the shards' digest, and a rewrite may group rows differently.
        assert card.read_text().endswith(f"\n---\n{edited_body}")


@pytest.mark.parametrize("name", stand_ins.NAMES)
@pytest.mark.slow
def test_the_saved_tokenizer_gives_the_rows(name, folders, command):
    result = command(
        command.write("a.jsonl", jsonl(LINES)), "--padding=none", tokenizer=folders[name]
    )
    saved = AutoTokenizer.from_pretrained(result.output / "tokenizer")
    limit = result.manifest["settings"]["max_length"]
    assert saved(LINES, truncation=bool(limit), max_length=limit)["input_ids"] == result.column()


def test_the_saved_tokenizer_pads_as_the_job_did(command):
    flags = "--padding=max_length", "--max_length=30", "--padding_side=left", "--pad_token=<p>"
    result = command(command.write("a.jsonl", jsonl(LINES)), *flags, "--add_special_tokens=<p>")
    saved = AutoTokenizer.from_pretrained(result.output / "tokenizer")
    rows = saved(LINES, padding="max_length", truncation=True, max_length=30)
    assert rows["input_ids"] == result.column()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model_type": "bpe"},
        {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
        | {"remove_extra_whitespaces": False},
    ],
    ids=["unigram", "normalizing", "llama"],
)
@pytest.mark.sampled
def test_a_saved_sentencepiece_model_encodes_and_decodes(settings, command):
    model = command.write("a.model", stand_ins.sentencepiece_model(0, **settings))
    lines = [*LINES, "  two  spaces ", "ﬁne ２"]
    result = command(command.write("a.jsonl", jsonl(lines)), tokenizer=model)
    own = sentencepiece.SentencePieceProcessor(str(model))
    saved = AutoTokenizer.from_pretrained(result.output / "tokenizer")
    assert saved(lines)["input_ids"] == result.column() == own.encode(lines)
    assert saved.batch_decode(result.column()[:60]) == own.decode(result.column()[:60])


@pytest.mark.parametrize(
    ("splits", "chosen"),
    [
        (["test_prefs", "train_eval", "train_prefs"], ["train_prefs"]),
        (["a_train", "train"], ["train"]),
        (["held_out", "test", "validation"], []),
    ],
)
def test_the_card_trains_only_on_a_split_for_training(splits, chosen, command):
    inputs = (f"--input={split}={command.write(f'{split}.txt', 'a')}" for split in splits)
    card = (command(None, *inputs).output / "README.md").read_text()
    assert re.findall(r'split="(\w+)"', card) == chosen


@pytest.mark.parametrize(
    ("label", "flags", "shown"),
    [
        (1, ["--label_names=a,b,c"], "`num_labels=3`"),
        (["a"], ["--label_names=a,b", "--label_type=multi"], '`num_labels=2, problem_type="multi'),
        (1, ["--label_type=float"], "`num_labels=1`"),
    ],
)
def test_the_card_says_how_many_labels_a_model_needs(label, flags, shown, command):
    source = command.write("a.jsonl", jsonl([{"text": "a", "y": label}]))
    assert shown in (command(source, "--label_field=y", *flags).output / "README.md").read_text()
