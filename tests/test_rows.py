"""Truncation, windows and padding, against transformers' batch call."""

import random

import pytest
from transformers import AutoTokenizer

from tests import texts
from tests.command import TOKENIZER, assert_refused, ids_of, jsonl
from tests.rows import shape, shards
from transforms.core.errors import UsageError
from transforms.tokenizer import resolve

PLAIN = ["input_ids", "attention_mask", "token_type_ids", "special_tokens_mask", "length"]
ALIGNED = ["offset_mapping", "word_ids", "sequence_ids"]
GRID = ["bert-cased", "codet5-context", "indicbart", "wangchanberta", "prefix-space"]
HUB_GRID = [
    pytest.param(name, marks=pytest.mark.hub)
    for name in ("google-t5/t5-small", "openai-community/gpt2", "answerdotai/ModernBERT-base")
]


def random_options(rng):
    is_pair, overflow = rng.random() < 0.6, rng.random() < 0.5
    truncation = rng.choice(
        ["longest_first", "only_first", *["only_second"] * is_pair, *["none"] * (not overflow)]
    )
    padding = rng.choice(["none", "longest", "max_length"])
    multiple = rng.choice([None, 4]) if padding != "none" else None
    return {
        "pair_field": "pair" if is_pair else None,
        "truncation": truncation,
        "max_length": rng.choice([12, 16, 32] if multiple else [9, 12, 17, 40]),
        "truncation_side": rng.choice(["left", "right"]),
        "overflow": overflow,
        "stride": rng.choice([0, 1, 3]) if overflow else 0,
        "padding": padding,
        "padding_side": rng.choice(["left", "right"]),
        "pad_to_multiple_of": multiple,
        "no_special_tokens": rng.random() < 0.3,
        "columns": PLAIN + rng.choice([[], ["sequence_ids"], ["offset_mapping"], ALIGNED]),
    }


def call(tokenizer, records, options):
    tokenizer.truncation_side = options["truncation_side"]
    result = tokenizer(
        [record["text"] for record in records],
        [record["pair"] for record in records] if options["pair_field"] else None,
        add_special_tokens=not options["no_special_tokens"],
        truncation=options["truncation"] != "none" and options["truncation"],
        padding=options["padding"] != "none" and options["padding"],
        return_overflowing_tokens=options["overflow"],
        **{
            name: options[name]
            for name in ("max_length", "stride", "padding_side", "pad_to_multiple_of")
        },
        **{
            f"return_{name}": True
            for name in ("token_type_ids", "special_tokens_mask", "length", "offsets_mapping")
        },
    )
    rows = range(len(result["input_ids"]))
    found = dict(result) | {
        name: [getattr(result, name)(row) for row in rows] for name in ("word_ids", "sequence_ids")
    }
    found["offset_mapping"] = [[list(span) for span in row] for row in found["offset_mapping"]]
    return {name: found[name] for name in options["columns"]}


@pytest.mark.parametrize("name", GRID + HUB_GRID)
@pytest.mark.sampled
def test_a_grid_of_options_equals_transformers(name, folders, tmp_path):
    source = folders.get(name, name)
    if name == "prefix-space":
        source = tmp_path
        AutoTokenizer.from_pretrained(
            folders["codet5-context"], add_prefix_space=True
        ).save_pretrained(source)
    rng, spec, expected = (
        random.Random(name),
        resolve(source),
        AutoTokenizer.from_pretrained(source),
    )
    expected.pad_token = expected.pad_token or expected.eos_token
    pool = [
        *(" ".join(rng.choices(texts.WORDS, k=n % 9)) for n in range(60)),
        *texts.hostile(5, 10, spec.added),
    ]
    for _ in range(70):
        options = random_options(rng)
        records = [{"text": rng.choice(pool), "pair": rng.choice(pool)} for _ in range(12)]
        columns, rejected = shape(spec, records, pad_token=expected.pad_token, **options)
        for line in rejected:
            with pytest.raises(BaseException, match=r"[Tt]runcat|stride"):
                call(expected, [records[line - 1]], options)
        if kept := [record for line, record in enumerate(records, 1) if line not in rejected]:
            assert columns == call(expected, kept, options), options


def test_overflow_windows(folders):
    words = [random.Random(n).choice(["hello", "world"]) for n in range(30)]
    ids = [5 + (word == "world") for word in words]
    options = {
        "max_length": 8,
        "stride": 2,
        "overflow": True,
        "no_special_tokens": True,
        "padding": "none",
    }
    columns, _ = shape(folders["wordpiece-minimal"], [" ".join(words)], **options)
    assert columns["input_ids"] == [ids[start : start + 8] for start in (0, 6, 12, 18, 24)]


def test_a_question_that_leaves_no_room_is_rejected_alone(folders):
    records = [{"text": "hello " * n, "pair": "world " * 30} for n in (2, 10, 13)]
    options = {
        "pair_field": "pair",
        "max_length": 16,
        "stride": 4,
        "overflow": True,
        "truncation": "only_second",
    }
    columns, rejected = shape(folders["wordpiece-minimal"], records, **options)
    assert len(columns["input_ids"]) == 4
    assert rejected.keys() == {2, 3}
    assert "stride of 4" in rejected[2]
    assert "no room" in rejected[3]


def test_longest_is_per_batch_and_shards_are_capped_by_padded_tokens():
    lines = texts.prose(0, 200)
    made = shards(TOKENIZER, lines, padding="longest", batch_size=7, max_shard_tokens=1500)
    rows = iter(ids_of(lines))
    for shard in made:
        padded = shard.table["input_ids"].to_pylist()
        assert sum(map(len, padded)) <= 1500
        for start in range(0, len(padded), 7):
            batch = [next(rows) for _ in padded[start : start + 7]]
            assert padded[start : start + 7] == [
                ids + [0] * (max(map(len, batch)) - len(ids)) for ids in batch
            ]
    assert len(made) > 5
    assert next(rows, None) is None


def test_padding_with_eos_goes_by_position():
    columns, _ = shape(
        TOKENIZER,
        ["a"],
        padding="max_length",
        max_length=5,
        pad_token="</s>",
        columns="input_ids,attention_mask,labels",
    )
    (ids,) = ids_of(["a"])
    assert columns == {
        "input_ids": [[*ids, 2, 2]],
        "attention_mask": [[1, 1, 1, 0, 0]],
        "labels": [[*ids, -100, -100]],
    }


def test_special_tokens_in_text():
    text = "the marker </s> ends a page"
    assert shape(TOKENIZER, [text])[0]["input_ids"][0].count(2) == 2
    assert shape(TOKENIZER, [text], split_special_tokens=True)[0]["input_ids"][0].count(2) == 1


def test_the_manifest_counts_truncation_padding_and_unknowns(command, folders):
    source = command.write("a.jsonl", jsonl(["hello what", "hello " * 9, ""]))
    counts = command(source, "--max_length=6", tokenizer=folders["wordpiece-minimal"]).manifest[
        "counts"
    ]
    assert [
        counts[name]
        for name in ("rows", "tokens", "truncated_rows", "padding_tokens", "unknown_tokens")
    ] == [3, 12, 1, 6, 1]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (
            {"max_length": 12, "stride": 10, "overflow": True},
            "--stride=10 must be less than the 10",
        ),
        ({"max_length": 12, "stride": 2}, "needs --overflow"),
        ({"max_length": 2}, "no room"),
        ({"truncation": "longest_first"}, "--max_length"),
        ({"padding": "max_length"}, "--max_length"),
        ({"pack": "concat"}, "--max_length"),
        ({"truncation": "only_second", "max_length": 9}, "--pair_field"),
        ({"max_length": 10, "pad_to_multiple_of": 8}, "not a multiple"),
        ({"padding": "longest", "pad_token": "nothing such"}, "--pad_token"),
        ({"pack": "concat", "max_length": 9, "truncation": "only_first"}, "never cuts"),
        ({"pack": "concat", "max_length": 9, "keep_fields": "id"}, "cannot be combined"),
        (
            {"pack": "concat", "max_length": 9, "columns": "input_ids,word_ids"},
            "no column 'word_ids'",
        ),
        ({"keep_fields": "input_ids"}, "an output column"),
        ({"label_field": "y"}, "--label_names"),
        ({"messages_field": "m"}, "chat template"),
        ({"template": "{text} <nothing>"}, "not one token"),
        ({"template": "[CLS]"}, "{text} once"),
        ({"end_token": "[SEP]"}, "--pack"),
        ({"validation_fraction": 1}, "below 1"),
        ({"max_length": "8"}, "whole number"),
    ],
)
def test_impossible_options(options, phrase, folders):
    with pytest.raises(UsageError) as error:
        shape(folders["bert-cased"], [], **options)
    assert phrase in str(error.value)


def test_padding_without_a_pad_token(command):
    tokenizer = command.write(
        "t.json", TOKENIZER.read_text(encoding="utf-8").replace("<pad>", "<other>")
    )
    assert_refused(
        command(command.write("a.txt", "a"), "--padding=longest", tokenizer=tokenizer),
        "--pad_token",
        "'</s>'",
    )
