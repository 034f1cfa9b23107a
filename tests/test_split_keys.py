"""Which records share a split, which are duplicates, and which files are held out."""

import gzip
import json

import pytest

from tests import texts
from tests.chat_tokenizer import write_chat_tokenizer
from tests.command import assert_refused, ids_of, jsonl
from tests.conversations import reply, user

PROMPTS = [f"What is item {number}?" for number in range(60)]
RECIPE_FLAGS = {
    "chat": ["--messages_field=messages"],
    "completion": ["--prompt_field=prompt", "--completion_field=answer"],
    "messages as a prompt": ["--prompt_field=history", "--completion_field=answer"],
    "preferences": ["--prompt_field=prompt", "--chosen_field=answer", "--rejected_field=other"],
    "implicit prompt": ["--chosen_field=chosen", "--rejected_field=rejected"],
    "sequence to sequence": ["--text_field=prompt", "--target_field=answer"],
    "named texts": ["--named_text=query=prompt", "--named_text=passage=answer"],
}


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_chat_tokenizer(tmp_path_factory.mktemp("chat") / "model")


def make_record(number, variant):
    prompt = PROMPTS[number] + " " * (variant == 2)
    answer = f" Answer {variant}."
    follow_up = [user("And then?"), reply("No more.")] * (variant == 1)
    return {
        "number": number,
        "prompt": prompt,
        "answer": answer,
        "other": " Answer none.",
        "history": [user(prompt)],
        "messages": [user(prompt), reply(answer), *follow_up],
        "chosen": prompt + answer,
        "rejected": prompt + " Answer none" * variant + ", sorry.",
    }


@pytest.mark.parametrize("recipe", RECIPE_FLAGS)
@pytest.mark.sampled
def test_records_with_one_prompt_share_a_split_in_every_recipe(recipe, command, tokenizer):
    records = [make_record(number, variant) for variant in range(3) for number in range(60)]
    source = command.write("a.jsonl", jsonl(records))
    flags = "--validation_fraction=0.3", "--keep_fields=number"
    result = command(source, *flags, *RECIPE_FLAGS[recipe], tokenizer=tokenizer)
    held_out = set(result.column("number", "validation"))
    assert held_out.isdisjoint(result.column("number"))
    prompts_only = command(source, *flags, "--text_field=prompt", output="prompts")
    assert held_out == set(prompts_only.column("number", "validation"))
    assert 5 < len(held_out) < 35


def test_input_with_one_prompt_is_refused_a_validation_split(command, tokenizer):
    records = [
        {"id": n, "messages": [user("Go on."), reply(text)]} for n, text in enumerate(PROMPTS)
    ]
    source = command.write("a.jsonl", jsonl(records))
    flags = "--messages_field=messages", "--validation_fraction=0.3"
    assert_refused(command(source, *flags, tokenizer=tokenizer), "60 of 60", "--split_field")
    assert command(source, *flags, "--split_field=id", tokenizer=tokenizer).rows("validation")


@pytest.mark.parametrize("as_chat", ["true", "false"])
def test_one_conversation_is_a_duplicate_across_recipes(as_chat, command, tokenizer):
    chats = [{"messages": [user(prompt), reply("Yes.")]} for prompt in PROMPTS]
    pairs = [{"p": f"{prompt} ", "c": "Yes.\n"} for prompt in [*PROMPTS, "A new one?"]]
    command.write("chats.jsonl", jsonl(chats))
    command.write("pairs.jsonl", jsonl(pairs))
    config = f"""dedup = true
        [[source]]
        input = "chats.jsonl"
        messages_field = "messages"
        [[source]]
        input = "pairs.jsonl"
        prompt_field = "p"
        completion_field = "c"
        as_chat = {as_chat}"""
    result = command(None, f"--config={command.write('job.toml', config)}", tokenizer=tokenizer)
    assert (len(result.rows()), result.manifest["filtered"]) == (61, {"duplicate": 60})


MASKED_CHAT = [user("a"), reply("b", weight=0), user("c"), reply("d")]
UNMASKED_CHAT = [user("a"), reply("b"), user("c"), reply("d")]
WORD_FLAGS = ["--words_field=w", "--tags_field=t", "--label_names=O,B"]
ANSWER_FLAGS = ["--pair_field=c", "--answers_field=a", "--id_field=", "--max_length=32"]
# The two records differ, or the first is rejected. A third record repeats the second.
DISTINCT_RECORDS = {
    "tag": (["--template={text} <{tag}>"], {"text": "a", "tag": "s"}, {"text": "a", "tag": "pad"}),
    "target tag": (
        ["--target_field=text", "--target_template=<{tag}> {text}"],
        {"text": "a", "tag": "s"},
        {"text": "a", "tag": "pad"},
    ),
    "loss mask": (["--messages_field=m"], {"m": MASKED_CHAT}, {"m": UNMASKED_CHAT}),
    "word boundaries": (WORD_FLAGS, {"w": ["a b"], "t": ["O"]}, {"w": ["a", "b"], "t": ["O", "B"]}),
    "bad tags": (WORD_FLAGS, {"w": ["a"], "t": []}, {"w": ["a"], "t": ["O"]}),
    "bad label": (
        ["--label_field=y", "--label_names=no,yes"],
        {"text": "a", "y": "maybe"},
        {"text": "a", "y": "yes"},
    ),
    "bad answer": (
        ANSWER_FLAGS,
        {"text": "q", "c": "a b", "a": {"text": "b", "answer_start": 0}},
        {"text": "q", "c": "a b", "a": {"text": "b", "answer_start": 2}},
    ),
}


@pytest.mark.parametrize("case", DISTINCT_RECORDS)
@pytest.mark.parametrize("block_size", [1, 10_000])
@pytest.mark.sampled
def test_dedup_keeps_a_record_that_no_used_record_equals(case, block_size, command, tokenizer):
    flags, first, second = DISTINCT_RECORDS[case]
    records = [record | {"n": n} for n, record in enumerate([first, second, second])]
    source = command.write("a.jsonl", jsonl(records))
    flags = *flags, "--dedup", "--keep_fields=n", f"--block_size={max(block_size, 40)}"
    result = command(source, *flags, "--max_rejected=1", tokenizer=tokenizer)
    assert result.column("n") == ([1] if case.startswith("bad") else [0, 1]), result.printed


def test_a_named_split_loses_no_record_to_another_split(command):
    lines = texts.prose(0, 300)
    lines = [f"{number} {line}" for number, line in enumerate(lines)]
    files = {"train": lines, "test": lines[:100] + lines[:5], "validation": lines[90:110]}
    inputs = [
        f"--input={name}={command.write(f'{name}.jsonl', jsonl(own))}"
        for name, own in files.items()
    ]
    result = command(None, *inputs, "--dedup", "--validation_fraction=0.2", "--block_size=4000")
    assert result.column(split="test") == ids_of(lines[:100])
    validation = result.column(split="validation")
    assert validation[-20:] == ids_of(lines[90:110])
    assert sorted(result.column() + validation[:-20]) == sorted(ids_of(lines[110:]))


def write_files(command, *names):
    for name in names:
        command.write(f"in/{name}", f"{name}\n" if name.endswith(".txt") else jsonl([name]))
    return command.folder / "in"


@pytest.mark.parametrize(
    "names",
    [
        ["train.jsonl", "test.jsonl", "extra.jsonl"],
        ["train/a.jsonl", "dev/a.jsonl", "more/a.jsonl"],
        ["corpus.jsonl", "validation-00000-of-00001.jsonl"],
    ],
)
def test_held_out_files_beside_files_without_a_split_are_refused(names, command):
    directory = write_files(command, *names)
    assert_refused(command(directory), "--input NAME=PATH")
    assert len(command(f"train={directory}").rows()) == len(names)


def test_partitions_name_their_splits(command):
    names = ["split=train/a.jsonl", "split=test/a.jsonl", "split=holdout/day=1/a.jsonl"]
    result = command(write_files(command, *names))
    columns = [result.column(split=split) for split in ("train", "test", "holdout")]
    assert columns == [ids_of([name]) for name in names]


def test_a_lone_file_with_a_split_word_is_training_data(command):
    result = command(write_files(command, "test_main.txt", "main.txt", "test.txt"))
    assert (len(result.rows()), list(result.manifest["splits"])) == (3, ["train"])


def test_a_compressed_copy_is_refused_unless_both_files_are_named(command):
    plain = command.write("in/a.jsonl", jsonl(["one"]))
    compressed = command.write("in/a.jsonl.gz", gzip.compress(plain.read_bytes()))
    assert_refused(command(plain.parent), str(plain), str(compressed))
    assert_refused(command(f"{plain}*"), "doubled")
    assert command(plain, f"--input={compressed}").column() == ids_of(["one", "one"])


def test_a_source_whose_records_exceed_its_share_is_refused(command):
    command.write("short.jsonl", jsonl(texts.prose(0, 200, most_words=5)))
    command.write("long.jsonl", jsonl([" ".join(texts.WORDS)] * 3))
    sources = [
        f"[[source]]\nname = {json.dumps(name)}\ninput = '{name}.jsonl'\nweight = {weight}\n"
        for name, weight in {"short": 90, "long": 10}.items()
    ]
    config = f"--config={command.write('job.toml', ''.join(sources))}"
    result = command(None, config, "--max_tokens=1000")
    assert_refused(result, "source long would give no tokens", "10.0% is 100 tokens")
    assert not result.published
    assert_refused(command(None, config, "--max_tokens=3"), "would give no tokens")
    assert_refused(command(command.folder / "long.jsonl", "--max_tokens=3"), "is 3 tokens")


def test_input_without_records_replaces_no_dataset(command):
    published = command(command.write("a.txt", "one")).published
    result = command(command.write("b.txt", "\n \n"), "--overwrite")
    assert_refused(result, "has no records", "2 blank lines")
    assert result.published == published


def test_filters_that_leave_no_record_are_refused(command):
    source = command.write("a.jsonl", jsonl({"text": "a", "n": n} for n in range(3)))
    result = command(source, "--where=n > 5")
    assert_refused(result, "gives no rows", "3 records (3 where)")
    assert not (result.output / "manifest.json").exists()
    assert len(command(source, "--where=n > 1").rows()) == 1
