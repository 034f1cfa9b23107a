"""The stock templates in the trl wheel, against an oracle and against known answers."""

import collections
import dataclasses
import datetime
import functools
import importlib.util
from pathlib import Path

import pyarrow as pa
import pytest
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

from tests.chat_oracle import ROLES, Oracle, markers_of
from tests.conversations import (
    PLOTS,
    STYLES,
    TOOLS,
    call,
    generate,
    reply,
    result,
    shown,
    spellings,
    system,
    user,
)
from tests.rows import shards
from transforms.chat import ChatTemplate, conversation
from transforms.core.errors import RecordError
from transforms.rows.values import as_objects
from transforms.tokenizer import resolve

pytestmark = pytest.mark.torch

TRL = importlib.util.find_spec("trl")
FOLDER = Path(TRL.origin).parent / "chat_templates" if TRL else None
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja")) if TRL else []
DAY = datetime.datetime(2021, 3, 4)


@pytest.fixture(autouse=True)
def _stop_the_clock_of_transformers(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", type("Clock", (), {"now": lambda: DAY}))


def source_of(name):
    return (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")


@functools.cache
def stock(name):
    source = source_of(name)
    return ChatTemplate(source, roles=ROLES, added_tokens=markers_of(source), date=DAY.date())


def rows(name, messages, tools=None, **keywords):
    return list(map(shown, stock(name).examples(conversation(messages, tools, **keywords))))


def test_the_wheel_has_its_templates():
    assert len(NAMES) > 100


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    """SmolLM2's, with the markers of every template as special tokens."""
    folder = tmp_path_factory.mktemp("markers")
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    markers = sorted({marker for name in NAMES for marker in markers_of(source_of(name))})
    tokenizer.add_special_tokens(ROLES | {"extra_special_tokens": markers})
    tokenizer.save_pretrained(folder)
    return resolve(folder, as_transformers=True), tokenizer


def tokenized(tokenizer, example):
    """A token is learned if any of its characters is."""
    text, ranges, _ = example
    call = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    learned = {at for each in ranges for at in range(*each)}
    tokens = zip(call["input_ids"], call["offset_mapping"], strict=True)
    labels = [-100 if learned.isdisjoint(range(*span)) else id_ for id_, span in tokens]
    return {"input_ids": call["input_ids"], "labels": labels}


def decode_columns(tokenizer, row):
    return [tokenizer.decode([id_ for id_ in ids if id_ != -100]) for ids in row.values()]


@pytest.mark.hub
@pytest.mark.parametrize("name", NAMES)
def test_generated_conversations(name, vocabulary):
    source, counts = source_of(name), collections.Counter()
    records, expected = [], []
    markers = [marker for marker in markers_of(source) if "think" not in marker]
    for number, plot in enumerate(PLOTS, NAMES.index(name)):
        messages, tools = generate(plot, STYLES[number % len(STYLES)], markers, name + plot)
        oracle, record = Oracle(source, messages, tools), conversation(messages, tools)
        records.append({"messages": messages, "tools": tools})
        try:
            examples = stock(name).examples(record)
        except RecordError as error:
            if oracle.is_printable():
                assert not error.reason.code.startswith(("dropped", "template_refused")), plot
                counts["rejected"] += 1
            continue
        counts["accepted"] += 1
        turn_tokens = stock(name).turn_tokens
        spells_turn_token = any(token in str(records[-1]) for token in turn_tokens)
        expected += [(tokenized(vocabulary[1], example), spells_turn_token) for example in examples]
        assert list(oracle.faults([each[:2] for each in examples])) == [], plot
        for other in (conversation(**each) for each in spellings(messages, tools)):
            assert (stock(name).examples(other), other.key()) == (examples, record.key()), plot
    assert counts["accepted"] >= max(19 * counts["rejected"], 5)

    spec = dataclasses.replace(vocabulary[0], chat_template=source)
    flags = {"messages_field": "messages", "columns": "input_ids,labels", "chat_date": DAY.date()}
    engine = "fast" if NAMES.index(name) % 5 else "reference"
    (shard,) = shards(spec, records, **flags, engine=engine)
    for row, (expected_row, spells_turn_token) in zip(
        shard.table.to_pylist(), expected, strict=True
    ):
        if spells_turn_token:  # Those are tokenized as text, so only the characters are the same.
            assert decode_columns(vocabulary[1], row) == decode_columns(vocabulary[1], expected_row)
        else:
            assert row == expected_row


@pytest.mark.parametrize(
    "damage",
    [
        lambda text, ranges: (text, ranges[1:]),
        lambda text, ranges: (text, [(start - 1, end) for start, end in ranges]),
        lambda text, ranges: (text, [(start + 1, end) for start, end in ranges]),
        lambda text, ranges: (text, [(start, end - 1) for start, end in ranges]),
        lambda text, ranges: (text, [(start, end + 1) for start, end in ranges]),
        lambda text, ranges: (text, [(ranges[0][0], ranges[-1][1])]),
        lambda text, ranges: (text.replace("Kiwi10a", "Kiwi99a"), ranges),
    ],
)
def test_the_oracle_finds_faults(damage):
    messages, tools = generate("sucaua", "plain", [], 0)
    ((text, learned, _),) = stock("qwen3").examples(conversation(messages, tools))
    oracle = Oracle(source_of("qwen3"), messages, tools)
    assert not list(oracle.faults([(text, learned)]))
    assert list(oracle.faults([damage(text, learned)]))
    assert list(oracle.faults([(text, learned)] * 2))


BRIEF = [system("Speak softly."), user("Which bird?"), reply("A wren.")]
FERRY = call("find_ferry", {"harbour": "Oban"})
ROUND = [user("To Mull?"), reply(None, tool_calls=[FERRY]), result("noon", FERRY), reply("At 12.")]
THINKING = [
    *[user("Which bird?"), reply("<think>\nSmall.\n</think>\n\nA wren.")],
    *[user("And?"), reply("<think>\nBlack.\n</think>\n\nA rook.")],
]


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("qwen3", "assistant\n⟦<think>\n\n</think>\n\nA wren.<|im_end|>⟧\n"),
        ("llama3_1", "<|end_header_id|>\n\n⟦A wren.<|eot_id|>⟧"),
        ("mistral_7b_v0_3", "<s>[INST] Speak softly.\n\nWhich bird?[/INST]⟦ A wren.</s>⟧"),
        ("mistral_nemo", "<s>[INST]Speak softly.\n\nWhich bird?[/INST]⟦A wren.</s>⟧"),
        ("qwen3_5_think", "<think>\n⟦\n</think>\n\nA wren.<|im_end|>⟧\n"),
        ("glm4moe", "<|assistant|>⟦\n<think></think>\nA wren.<|user|>⟧"),
        ("phi3", "<|assistant|>\n⟦A wren.<|end|>⟧\n</s>"),
        ("llama3_1_v2", "⟦A wren.<|eot_id|>⟧<|start_header_id|>assistant<|end_header_id|>\n\n"),
    ],
)
def test_a_reply_as_a_string_and_in_parts(name, ending):
    in_parts = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in BRIEF]
    (row,) = rows(name, BRIEF)
    assert row.endswith(ending)
    assert rows(name, in_parts) == [row]


@pytest.mark.parametrize(
    "name", ["qwen2_5", "llama3_1", "qwen3", "gptoss", "mistral_7b_v0_3", "gemma4"]
)
def test_a_tool_round(name):
    ((text, learned, _),) = stock(name).examples(conversation(ROUND, TOOLS))
    made, answer = (text[start:end] for start, end in learned)
    assert "Reserves a berth." in text[: learned[0][0]]
    assert "noon" in text[learned[0][1] : learned[1][0]]
    assert "Oban" in made
    assert "At 12." in answer


def test_arguments_as_text_and_from_a_table():
    calls = [call("find_ferry", {"harbour": "Oban"}), call("book_cabin", {"nights": 2})]
    records = [{"m": [user("Go."), reply("", tool_calls=[each])]} for each in calls]
    from_table = as_objects(pa.Table.from_pylist(records), "m")[0]
    as_text = [user("Go."), reply(None, tool_calls=[call("find_ferry", '{"harbour":"Oban"}')])]
    for messages in (from_table, as_text):
        assert '"arguments": {"harbour": "Oban"}}\n</tool_call>' in rows("qwen2_5", messages)[0]


def test_reasoning_in_two_turns():
    first, second = rows("qwen3", THINKING)
    assert first.endswith("⟦<think>\nSmall.\n</think>\n\nA wren.<|im_end|>⟧\n")
    assert second.endswith("⟦<think>\nBlack.\n</think>\n\nA rook.<|im_end|>⟧\n")
    assert "assistant\nA wren.<|im_end|>\n" in second


@pytest.mark.parametrize("name", ["deepseek_r1_distill", "deepseekv3_v5"])
def test_reasoning_that_is_never_printed(name):
    with pytest.raises(RecordError, match=r"turn 4.*--chat_template.*--drop_reasoning"):
        rows(name, THINKING)


def test_no_role_is_passed_over():
    turns = [("human", "To Mull?"), ("gpt", "Wait."), ("observation", "noon"), ("gpt", "At 12.")]
    (row,) = rows("qwen2_5", [{"from": a, "value": b} for a, b in turns], system="Speak softly.")
    assert row.startswith("<|im_start|>system\nSpeak softly.<|im_end|>")
    assert "⟧\n<|im_start|>user\n<tool_response>\nnoon\n</tool_response>" in row


@pytest.mark.parametrize("name", ["qwen3", "phi3", "mistral_7b_v0_3"])
def test_keys_that_are_not_read(name):
    messages = BRIEF + BRIEF[1:]
    named = [each | {"name": "Ann", "language": "en"} for each in messages]
    assert rows(name, named) == rows(name, messages)


@pytest.mark.parametrize(("name", "date"), [("llama3_2", "04 Mar 2021"), ("gptoss", "2021-03-04")])
def test_the_date_is_the_given_one(name, date):
    assert date in rows(name, BRIEF)[0]


def test_tags_end_at_the_stop_token():
    assert "A wren.<|end|>⟧<|start|>user" in rows("gptoss_training", BRIEF + BRIEF[1:])[0]


def test_a_result_in_a_question_keeps_the_reasoning_before_it():
    messages = [*THINKING[:2], user("<tool_response>\nwet\n</tool_response>"), THINKING[3]]
    (row,) = rows("qwen3", messages)
    assert row.count("⟦<think>\n") == 2


def test_results_that_have_the_tags_of_the_template_get_them_once():
    asked = [user("To Mull?"), reply("<tool_call>\n{}\n</tool_call>")]
    noon, dusk = (f"<tool_response>\n{time}\n</tool_response>\n" for time in ("noon", "dusk"))
    messages = [*asked, {"from": "tool", "value": noon + dusk}, reply("At 12.")]
    assert rows("qwen3", messages) == [
        "<|im_start|>user\nTo Mull?<|im_end|>\n"
        "<|im_start|>assistant\n⟦<tool_call>\n{}\n</tool_call><|im_end|>⟧\n"
        "<|im_start|>user\n<tool_response>\nnoon\n</tool_response>\n"
        "<tool_response>\ndusk\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\n⟦<think>\n\n</think>\n\nAt 12.<|im_end|>⟧\n"
    ]


@pytest.mark.parametrize("name", NAMES)
def test_turn_tokens_are_the_stop_tokens_and_no_content_tags(name):
    template = stock(name)
    added_stops = set(template.stops).intersection(markers_of(source_of(name)))
    assert added_stops <= template.turn_tokens
    content_tags = {"<think>", "</think>", "<tool_call>", "</tool_call>"} - added_stops
    assert template.turn_tokens.isdisjoint(content_tags)
