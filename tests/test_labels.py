"""Tags for words, several classes, scores, and the names of classes."""

import json
import random

import apache_beam as beam
import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from transformers import AutoTokenizer

from tests import kinds, texts
from tests.command import TOKENIZER, Result, assert_refused, jsonl
from tests.records import CASES, TAGS, TOPICS, as_flags, generated
from tests.rows import shape, shards
from transforms import ReadText, Tokenize, WriteShards

WORDS = CASES["words"]


def tagged(count, tokens):
    rng = random.Random(0)
    pool = [*texts.WORDS, *(text[:12] for text in texts.hostile(1, 150, tokens))]
    for _ in range(count):
        words = rng.choices(pool, k=rng.randrange(20))
        yield {"words": words, "tags": [rng.randrange(len(TAGS)) for _ in words]}


@pytest.mark.parametrize("name", kinds.OF_EACH_FAMILY)
@pytest.mark.parametrize("windows", [{}, {"max_length": 12, "stride": 3}])
@pytest.mark.sampled
def test_words_are_what_transformers_makes_of_them(name, windows, folders):
    source = folders.get(name, name)
    is_byte_level = "ByteLevel" in str(kinds.oracle(name, folders).pre_tokenizer)
    tokenizer = AutoTokenizer.from_pretrained(
        source, **{"add_prefix_space": True} if is_byte_level else {}
    )
    if is_byte_level:  # Some classes take the argument and pass it over.
        tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = True
    records = list(tagged(300, tokenizer.all_special_tokens[:3]))
    options = {"columns": "input_ids,labels,word_ids", "as_transformers": True}
    columns, _ = shape(source, records, **WORDS, **options, **windows, overflow=bool(windows))
    words = [record["words"] for record in records]
    whole = tokenizer(words, is_split_into_words=True)
    call = tokenizer(
        words,
        is_split_into_words=True,
        truncation=bool(windows),
        return_overflowing_tokens=True,
        **windows,
    )
    assert columns["input_ids"] == call["input_ids"]
    assert columns["word_ids"] == [call.word_ids(n) for n in range(len(call["input_ids"]))]
    owners = call["overflow_to_sample_mapping"]
    step = 12 - tokenizer.num_special_tokens_to_add() - 3
    for row, owner in enumerate(owners):
        numbers = [word for word in whole.word_ids(owner) if word is not None]
        firsts = [
            records[owner]["tags"][word] if numbers.index(word) == at else -100
            for at, word in enumerate(numbers)
        ]
        own = iter(firsts[(row - owners.index(owner)) * step :])
        assert columns["labels"][row] == [
            -100 if w is None else next(own) for w in call.word_ids(row)
        ]


def test_a_tokenizer_that_splits_by_a_pattern_gets_one_space_before_each_word(tmp_path, folders):
    source = kinds.write_kind("llama3", [], tmp_path, folders)
    oracle = tokenizers.Tokenizer.from_file(str(source))
    words = ["the", "river's", "1234", "mill."]
    (shard,) = shards(source, [{"words": words, "tags": ["O"] * 4}], **WORDS)
    assert shard.table["input_ids"].to_pylist() == [oracle.encode(" " + " ".join(words)).ids]
    assert not shard.counts["reference_blocks"]


@pytest.mark.parametrize("extension", ["jsonl", "json", "parquet"])
@pytest.mark.parametrize("kept", [[], ["--keep_fields=words,tags"]])
@pytest.mark.sampled
def test_bad_tags_reject_their_record_alone(extension, kept, command, folders):
    records = [
        {"words": ["a", "mill"], "tags": ["o", " B-PLACE"]},
        {"words": ["a"], "tags": ["O", "O"]},
        {"words": ["a", "b"], "tags": ["O", "B-PERSON"]},
        {"words": ["a", None], "tags": ["O", "O"]},
        {"words": None, "tags": []},
        {"words": ["\u200b", "a", "a"], "tags": ["O", "-100", "2"]},
    ]
    source = command.write(
        f"a.{extension}", jsonl(records) if extension == "jsonl" else json.dumps(records, indent=1)
    )
    if extension == "parquet":
        pq.write_table(pa.Table.from_pylist(records), source)
    result = command(source, *as_flags(WORDS), *kept, tokenizer=folders["bert-cased"])
    codes = ["wrong_tag_count", "unknown_label", "wrong_type", "wrong_type"]
    assert [bad["code"] for bad in result.rejected] == codes, result.printed
    assert "words: 1; tags: 2" in result.rejected[0]["reason"]
    assert [[tag for tag in row if tag != -100] for row in result.column("labels")] == [[0, 1], [2]]
    assert "gives no token, so that its tag is not learned: 1." in result.printed


def test_several_classes_give_a_vector():
    given = [["town", "River"], [], [3, 0], ["food", "food"], ["sea"], [0, 1, 0, 0], "town", [4]]
    (shard,) = shards(
        TOKENIZER, [{"text": "a", "topics": t} for t in given], **CASES["multi-label"]
    )
    assert shard.table["labels"].type == pa.list_(pa.float32())
    assert shard.table["labels"].to_pylist() == [[1, 1, 0, 0], [0] * 4, [1, 0, 0, 1], [0, 0, 0, 1]]
    assert [bad.line for bad in shard.rejected] == [5, 6, 7, 8]
    assert "vector of 0 and 1" in shard.rejected[1].reason


def test_vectors_of_many_classes_are_capped_by_bytes():
    options = CASES["multi-label"] | {"label_names": [f"c{n}" for n in range(20000)]}
    made = shards(TOKENIZER, [{"text": "a", "topics": [n]} for n in range(1000)], **options)
    assert [len(shard.table) for shard in made] == [419, 419, 162]
    assert made[2].table["labels"][0].as_py().index(1) == 838


def test_scores():
    given = [0.1, 3, "-2.5e-3", " 4 ", "high", None, True, float("nan"), 1e39, "1,5"]
    (shard,) = shards(TOKENIZER, [{"text": "a", "score": s} for s in given], **CASES["regression"])
    assert shard.table["labels"].type == pa.float32()
    assert shard.table["labels"].to_pylist() == np.float32([0.1, 3, -2.5e-3, 4]).tolist()
    assert [bad.line for bad in shard.rejected] == [5, 6, 7, 8, 9, 10]


def saved_with_classes(path, topics=TOPICS):
    features = {
        "topic": datasets.ClassLabel(names=topics),
        "topics": datasets.List(datasets.ClassLabel(names=topics)),
        "tags": datasets.List(datasets.ClassLabel(names=TAGS)),
    }
    data = datasets.Dataset.from_list(list(generated(30)))
    data = data.cast(datasets.Features(data.features | features))
    data.to_parquet(path) if path.suffix else data.save_to_disk(path)
    return path


@pytest.mark.parametrize("case", ["classes", "multi-label", "words"])
@pytest.mark.parametrize("name", ["a.parquet", "saved"])
@pytest.mark.slow
def test_names_default_to_the_inputs_class_label(case, name, command):
    unnamed = {key: value for key, value in CASES[case].items() if key != "label_names"}
    source = saved_with_classes(command.folder / name)
    result = command(source, *as_flags(unnamed))
    assert result.manifest["settings"]["label_names"] == CASES[case]["label_names"], result.printed
    expected = shape(TOKENIZER, list(generated(30)), **CASES[case])[0]["labels"]
    assert result.column("labels") == expected
    tokenize = Tokenize(TOKENIZER, **unnamed)
    with beam.Pipeline("FnApiRunner") as pipeline:
        (
            pipeline
            | ReadText(source, tokenize.fields)
            | tokenize
            | WriteShards(command.folder / "own")
        )
    assert Result(0, "", command.folder / "own").column("labels") == expected


def test_numbers_never_change_their_meaning(command):
    source = saved_with_classes(command.folder / "in" / "a.parquet")
    swapped = "--label_names=town,river,weather,food"
    assert_refused(command(source, "--label_field=topic", swapped), "0 in 'topic' means 'river'")
    assert command(source, "--label_field=topic", "--label_names=a,b,c,d").status == 0
    assert_refused(command(source, "--label_field=topic", "--label_names=river,b"), "has 4 classes")
    as_text = command(source, "--text_field={topic}", output="text")
    assert "'topic' is a ClassLabel" in as_text.printed
    saved_with_classes(command.folder / "in" / "b.parquet", TOPICS[::-1])
    assert_refused(command(source.parent, "--label_field=topic"), "a.parquet", "b.parquet")
    plain = command.write("a.jsonl", jsonl(generated(3)))
    assert_refused(command(plain, "--label_field=topic"), "needs --label_names")


def test_classes_that_are_named_by_numbers_keep_the_inputs_numbering(command):
    features = {"text": datasets.Value("string"), "y": datasets.ClassLabel(names=["1", "2", "3"])}
    data = datasets.Dataset.from_dict(
        {"text": ["a", "b"], "y": [0, 2]}, datasets.Features(features)
    )
    data.to_parquet(command.folder / "a.parquet")
    assert_refused(command(command.folder / "a.parquet", "--label_field=y"), "other names")
    renamed = command(command.folder / "a.parquet", "--label_field=y", "--label_names=a,b,c")
    assert renamed.column("labels") == [0, 2]


def test_named_texts_are_each_what_transformers_gives(folders):
    records, tokenizer = list(generated(50)), AutoTokenizer.from_pretrained(folders["bert-cased"])
    options = {"max_length": 24, "padding": "longest"}
    columns, _ = shape(
        folders["bert-cased"], records, **CASES["named texts with a score"], **options
    )
    assert columns.pop("labels") == [record["score"] for record in records]
    assert columns == {
        f"{name}_{column}": values
        for name, field in (("a", "better"), ("b", "worse"))
        for column, values in tokenizer(
            [r[field] for r in records], truncation=True, **options
        ).items()
    }


@pytest.mark.parametrize(
    "given", [["text"], ["a b=text"], ["a="], ["a=text,b=text"], ["a=text", "a=text"]]
)
def test_a_text_needs_one_name(given, command):
    assert_refused(command(command.write("a.txt", "a"), "--named_text", *given), "--named_text")
