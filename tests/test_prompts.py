"""Prompts with a completion or with two answers, against transformers and TRL."""

import dataclasses
import itertools
import json
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from tests import texts
from tests.command import jsonl
from tests.records import TEMPLATE
from tests.rows import shape, shards
from tests.test_chat import learned
from transforms.tokenizer import resolve

COMPLETION = {"prompt_field": "prompt", "completion_field": "completion"}
ANSWERS = {"chosen_field": "chosen", "rejected_field": "rejected"}
PREFERENCES = ANSWERS | {"prompt_field": "prompt"}
NAMES = [
    "bert-cased",
    "codet5-context",
    "indicbart",
    "wangchanberta",
    *(
        pytest.param(name, marks=pytest.mark.hub)
        for name in ("openai-community/gpt2", "google-t5/t5-small")
    ),
]


def seams(count, seed=0, hostile=True):
    """Texts cut anywhere, and with every kind of space at the cut."""
    rng = random.Random(seed)
    pool = [*texts.prose(seed, 200, 14), *(texts.hostile(seed, 100, ["<x>"]) if hostile else [])]
    # The library's offsets are one short after a first character that its normalizer drops.
    pool = [text for text in pool if text[:1].isprintable()]
    for _ in range(count):
        text, gap = rng.choice(pool), rng.choice(["", "", " ", "\n", "\n\n", ": ", "  "])
        at = rng.randint(min(len(text), 1), len(text))
        prompt, answer = text[:at] + gap, text[at:] + rng.choice(["", ".", " ok"])
        worse = answer[: rng.randint(0, len(answer))] + rng.choice(["?", " no", "x", "é"])
        yield {"prompt": prompt, "completion": answer, "chosen": answer + "!", "rejected": worse}


def ends(tokenizer):
    """The ids before a text, and its end token."""
    framed = tokenizer("a", return_special_tokens_mask=True)
    opening = framed["input_ids"][: framed["special_tokens_mask"].index(0)]
    return (
        opening,
        tokenizer.sep_token_id if tokenizer.eos_token is None else tokenizer.eos_token_id,
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.sampled
def test_only_tokens_wholly_inside_the_prompt_are_not_learned(name, engine, folders):
    source, records = folders.get(name, name), list(seams(700))
    tokenizer = AutoTokenizer.from_pretrained(source)
    opening, end = ends(tokenizer)
    columns, rejected = shape(source, records, **COMPLETION, engine=engine)
    expected = []
    for line, record in enumerate(records, 1):
        text = record["prompt"] + record["completion"]
        call = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        tokens = zip(call["input_ids"], call["offset_mapping"], strict=True)
        labels = [-100 if span[1] <= len(record["prompt"]) else id_ for id_, span in tokens]
        ids = [*opening, *call["input_ids"], end]
        assert (line in rejected) == (len(ids) == 1)
        expected += [(text, ids, [*[-100] * len(opening), *labels, end])] * (len(ids) > 1)
    found = zip(columns["input_ids"], columns["labels"], strict=True)
    assert [row for row, own in zip(expected, found, strict=True) if row[1:] != own] == []


@pytest.fixture
def model(folders):
    spec = dataclasses.replace(resolve(folders["codet5-context"]), chat_template=TEMPLATE)
    tokenizer = AutoTokenizer.from_pretrained(folders["codet5-context"], chat_template=TEMPLATE)
    return spec, tokenizer


def test_one_bos_and_one_end_token_even_if_they_are_spelled(model):
    records = [
        {"prompt": "Say", "completion": " it"},
        {"prompt": "<s>Say", "completion": " it</s>"},
    ]
    columns, _ = shape(model[0], records, **COMPLETION)
    assert columns["input_ids"] == [model[1]("Say it")["input_ids"]] * 2
    assert [learned(model[1], labels) for labels in columns["labels"]] == [[" it</s>"]] * 2


def test_a_cut_completion_does_not_learn_to_end_and_a_cut_prompt_keeps_its_bos(model):
    spec, tokenizer = model
    long = "the river " * 20
    records = [{"prompt": "Say:", "completion": long}, {"prompt": long, "completion": "ok"}]
    full = [tokenizer(r["prompt"] + r["completion"])["input_ids"] for r in records]
    columns, rejected = shape(spec, records, **COMPLETION, max_length=16)
    assert (columns["input_ids"], list(rejected)) == ([full[0][:16]], [2])
    columns, _ = shape(spec, records, **COMPLETION, max_length=16, truncation_side="left")
    assert columns["input_ids"] == [ids[:1] + ids[-15:] for ids in full]


@pytest.mark.parametrize("pack", ["concat", "best_fit"])
def test_packed_completions_stay_whole_and_keep_their_boundaries(pack, model):
    records = list(seams(200, hostile=False))
    alone, dropped = shape(model[0], records, **COMPLETION, max_length=32)
    options = COMPLETION | {"pack": pack, "max_length": 32}
    packed, rejected = shape(model[0], records, **options, truncation="longest_first")
    pieces = [
        (ids[end - size : end], labels[end - size : end])
        for ids, labels, sizes in zip(
            packed["input_ids"], packed["labels"], packed["seq_lengths"], strict=True
        )
        for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    ]
    assert sorted(pieces) == sorted(zip(alone["input_ids"], alone["labels"], strict=True))
    assert rejected == dropped
    assert any(
        "never split" in reason for reason in shape(model[0], records, **options)[1].values()
    )


def turn(role, content):
    return {"role": role, "content": content}


EARLIER = [turn("user", "Hi"), turn("assistant", "Hello"), turn("user", "Which fruit?")]


def test_messages_and_text_in_one_file_and_in_any_format(model, command, tmp_path):
    model[1].save_pretrained(tmp_path / "model")
    chat = {"prompt": EARLIER, "completion": [turn("assistant", "A pear.")]}
    plain = {"prompt": "Which fruit?", "completion": " A fig."}
    as_json = {name: json.dumps(value) for name, value in chat.items()}
    pq.write_table(pa.Table.from_pylist([chat]), tmp_path / "b.parquet")
    command.write("a.jsonl", jsonl([plain, chat, plain, chat | {"completion": "A pear."}, as_json]))
    flags = "--prompt_field=prompt", "--completion_field=completion"
    result = command(tmp_path / "[ab].*", *flags, tokenizer=tmp_path / "model")
    text, reply = [" A fig.</s>"], ["A pear.</FCTX>"]
    found = [learned(model[1], labels) for labels in result.column("labels")]
    assert found == [text, reply, text, reply, reply, reply], result.printed
    whole = model[1].apply_chat_template(chat["prompt"] + chat["completion"])["input_ids"]
    assert result.column()[1] == result.column()[5] == whole


def test_text_as_chat_and_what_is_no_message(model):
    records = [{"prompt": "Which?", "completion": each} for each in ("A fig.", ["A fig."], None, 7)]
    columns, rejected = shape(model[0], records, **COMPLETION, as_chat=True)
    expected = [[turn("user", "Which?"), turn("assistant", each)] for each in ("A fig.", "7")]
    assert columns["input_ids"] == model[1].apply_chat_template(expected)["input_ids"]
    assert list(rejected) == [2, 3]
    bare = dataclasses.replace(model[0], chat_template=None)
    assert (
        "no chat template"
        in shape(bare, [{"prompt": EARLIER, "completion": "a"}], **COMPLETION)[1][1]
    )


def apart(tokenizer, prompt, chosen, rejected):
    opening, end = ends(tokenizer)
    alone, *full = tokenizer([prompt, chosen, rejected], add_special_tokens=False)["input_ids"]
    seam = len(os.path.commonprefix([alone, *full]))
    return [*opening, *alone[:seam]], *([*ids[seam:], end] for ids in full)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled
def test_preference_pairs(name, folders):
    source, records = folders.get(name, name), list(seams(500))
    tokenizer = AutoTokenizer.from_pretrained(source)
    whole = [{key: r["prompt"] + r[key] for key in ("chosen", "rejected")} for r in records]
    columns, _ = shape(source, records, **PREFERENCES)
    assert list(columns) == ["prompt_ids", "chosen_ids", "rejected_ids"]
    expected = [
        apart(tokenizer, r["prompt"], *w.values()) for r, w in zip(records, whole, strict=True)
    ]
    assert list(zip(*columns.values(), strict=True)) == expected

    implicit, _ = shape(source, whole, **ANSWERS)
    assert list(zip(*implicit.values(), strict=True)) == [
        apart(tokenizer, os.path.commonprefix(list(w.values())).removesuffix(" "), *w.values())
        for w in whole
    ]
    reward, _ = shape(source, records, **PREFERENCES, columns="chosen_ids,rejected_ids")
    assert list(zip(*reward.values(), strict=True)) == [(p + c, p + r) for p, c, r in expected]


def test_a_prompt_with_either_answer_fits_and_useless_pairs_are_told(model):
    long = " the river" * 20
    records = [
        {"prompt": "Say:", "chosen": long, "rejected": " no"},
        {"prompt": long, "chosen": " yes", "rejected": " no no"},
        {"prompt": "Say:", "chosen": long + " yes", "rejected": long + " no"},
        {"prompt": "Say:", "chosen": " yes", "rejected": " yes"},
    ]
    full = list(zip(*shape(model[0], records, **PREFERENCES)[0].values(), strict=True))
    (shard,) = shards(model[0], records, **PREFERENCES, max_length=16)
    (prompt, chosen, rejected), same = (tuple(row.values()) for row in shard.table.to_pylist())
    assert (prompt + chosen, rejected, same) == (
        (full[0][0] + full[0][1])[:16],
        full[0][2],
        full[3],
    )
    assert [bad.line for bad in shard.rejected] == [2, 3]
    assert shard.settings.remarks(shard.counts)[0].endswith("teach nothing: 1.")
    columns, bad = shape(model[0], records, **PREFERENCES, max_length=16, truncation_side="left")
    prompt, chosen, rejected = full[1]
    assert columns["prompt_ids"][0] == prompt[:1] + prompt[len(rejected) - 15 :]
    assert (columns["chosen_ids"][0], list(bad)) == (chosen, [1, 3])


def test_every_shape_of_conversational_preferences_gives_the_same_row(model):
    pear, fig = ([turn("assistant", each)] for each in ("A pear.", "A fig."))
    whole = {"chosen": EARLIER + pear, "rejected": EARLIER + fig}
    records = [
        {"prompt": EARLIER, "chosen": pear, "rejected": fig},
        {"prompt": EARLIER, "chosen": pear[0], "rejected": "A fig."},
        {"prompt": "Which fruit?"} | whole,
    ]
    prompt = model[1].apply_chat_template(EARLIER, add_generation_prompt=True)["input_ids"]
    texts = model[1].apply_chat_template(list(whole.values()))["input_ids"]
    expected = (prompt, *(ids[len(prompt) : -1] for ids in texts))  # Up to the stop token.
    for given, options in ((records, PREFERENCES), ([whole], ANSWERS)):
        columns, _ = shape(model[0], given, **options)
        assert list(zip(*columns.values(), strict=True)) == [expected] * len(given)


def prepared_by_trl(trainer, tokenizer, records, tmp_path, **settings):
    import datasets
    import transformers
    import trl

    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": len(tokenizer), "num_labels": 1}
    head = "ForSequenceClassification" if trainer == "Reward" else "LMHeadModel"
    model = getattr(transformers, f"GPT2{head}")(transformers.GPT2Config(**sizes))
    config = getattr(trl, f"{trainer}Config")(str(tmp_path), use_cpu=True, bf16=False, **settings)
    others = {"ref_model": transformers.GPT2LMHeadModel(model.config)} if trainer == "DPO" else {}
    return getattr(trl, f"{trainer}Trainer")(
        model,
        args=config,
        train_dataset=datasets.Dataset.from_list(records),
        processing_class=tokenizer,
        **others,
    ).train_dataset


@pytest.mark.torch
@pytest.mark.hub
@pytest.mark.xdist_group("trainers")
@pytest.mark.parametrize("is_chat", [False, True])
def test_rows_equal_those_of_trls_trainers(is_chat, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer, spec = AutoTokenizer.from_pretrained(name), resolve(name, as_transformers=True)
    roles = {"prompt": "user"}
    records = [
        {k: [turn(roles.get(k, "assistant"), v)] if is_chat else v for k, v in record.items()}
        for record in seams(300, hostile=False)
    ]
    pairs = [{k: r[k] for k in ("prompt", "chosen", "rejected")} for r in records]
    implicit = [{k: r["prompt"] + r[k] for k in ("chosen", "rejected")} for r in records]
    for trainer, given, options in [
        ("DPO", pairs, PREFERENCES),
        ("DPO", implicit, ANSWERS),
        ("Reward", pairs, PREFERENCES | {"columns": "chosen_ids,rejected_ids"}),
    ]:
        theirs, (ours, _) = (
            prepared_by_trl(trainer, tokenizer, given, tmp_path),
            shape(spec, given, **options),
        )
        for column, rows in ours.items():
            # TRL also learns the line feed after the stop token.
            end = -1 if is_chat and trainer == "DPO" and column != "prompt_ids" else None
            assert rows == [ids[:end] for ids in theirs[column]]

    given = [{k: r[k] for k in ("prompt", "completion")} for r in records]
    theirs, (ours, _) = (
        prepared_by_trl("SFT", tokenizer, given, tmp_path),
        shape(spec, given, **COMPLETION),
    )
    assert ours["input_ids"] == list(theirs["input_ids"])
    # TRL also learns a token that the seam changes inside the prompt, and what follows a reply.
    same = 0
    for own, other in zip(ours["labels"], theirs["labels"], strict=True):
        own, other = (own[:-1], other[:-1]) if is_chat else (own, other)
        assert all(a in (b, -100) for a, b in zip(own, other, strict=True))
        assert own.count(-100) - other.count(-100) <= 3
        same += own == other
    assert same > 200


def test_an_answer_that_is_the_whole_conversation_has_its_prompt_once(model):
    pear, fig = (turn("assistant", each) for each in ("A pear.", "A fig."))
    brief = turn("system", "Be brief.")
    records = [
        {"prompt": "Which fruit?", "completion": [EARLIER[-1], pear]},
        {"prompt": [brief, *EARLIER], "completion": [*EARLIER, pear]},
    ]
    columns, _ = shape(model[0], records, **COMPLETION)
    expected = [[EARLIER[-1], pear], [brief, *EARLIER, pear]]
    assert columns["input_ids"] == model[1].apply_chat_template(expected)["input_ids"]
    assert [learned(model[1], labels) for labels in columns["labels"]] == [["A pear.</FCTX>"]] * 2
    pairs = [
        {"prompt": [brief, *EARLIER], "chosen": [*EARLIER, pear], "rejected": [*EARLIER, fig]},
        {
            "prompt": "Hi",
            "chosen": [turn("user", "Hi"), turn("user", "So?"), pear],
            "rejected": [EARLIER[0], fig],
        },
    ]
    columns, rejected = shape(model[0], pairs, **PREFERENCES)
    assert [model[1].decode(ids).count("Be brief.") for ids in columns["prompt_ids"]] == [1]
    assert "same messages" in rejected[2]


def test_text_that_looks_like_messages(model):
    given = [repr([turn("assistant", "A fig.")]), '[{"value": 3, "unit": "kg"}]', float("nan")]
    columns, rejected = shape(
        model[0], [{"prompt": "Q", "completion": c} for c in given], **COMPLETION
    )
    assert [learned(model[1], labels) for labels in columns["labels"]] == [[f"{given[1]}</s>"]]
    assert ("not JSON" in rejected[1], "null" in rejected[3]) == (True, True)


def test_plain_text_with_tools_or_system_text_is_rejected(model):
    record = {"chosen": "Yes", "rejected": "No", "tools": ""}
    records = [
        record | {"system": "Be brief."},
        record | {"tools": "a saw", "rejected": ""},
        record,
    ]
    (shard,) = shards(model[0], records, **ANSWERS)
    assert [bad.code for bad in shard.rejected] == ["dropped_message", "dropped_tools"]
    (shard,) = shards(model[0], records, **ANSWERS, system_field="", tools_field="")
    empty, no_prompt = shard.settings.remarks(shard.counts)
    assert (len(shard.table), empty[-12:]) == (3, "no token: 1.")
    assert no_prompt.endswith("names one): 3.")


def test_a_turn_that_is_said_again_is_no_repeat_of_the_prompt(model):
    yes, replies = turn("user", "yes"), [turn("assistant", f"A{n}") for n in range(4)]
    records = [
        {"prompt": [EARLIER[0], replies[0], yes, replies[1]], "completion": [yes, replies[2]]},
        {"prompt": [yes, replies[0], yes], "completion": [yes, replies[3]]},
    ]
    columns, _ = shape(model[0], records, **COMPLETION)
    expected = [records[0]["prompt"] + records[0]["completion"], [yes, replies[0], yes, replies[3]]]
    assert columns["input_ids"] == model[1].apply_chat_template(expected)["input_ids"]
    assert [learned(model[1], row) for row in columns["labels"]] == [["A2</FCTX>"], ["A3</FCTX>"]]


def test_answers_share_a_prompt_whatever_its_ids_and_end_with_a_reply(model):
    pear, fig = (turn("assistant", each) for each in ("A pear.", "A fig."))
    marked = [message | {"id": "b", "weight": 0} for message in EARLIER]
    records = [
        {"chosen": [*EARLIER, pear], "rejected": [*each, fig, *more]}
        for each, more in ((EARLIER, []), (marked, []), (EARLIER, [turn("user", "Wrong!")]))
    ]
    columns, rejected = shape(model[0], records, **ANSWERS)
    assert all(first == second for first, second in columns.values())
    assert "does not end with a reply" in rejected[3]
