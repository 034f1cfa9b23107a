"""Labels on the assistant's replies and their end tokens, and nowhere else."""

import dataclasses
import itertools
import json
import shutil

import pytest
from transformers import AutoTokenizer

from tests.command import jsonl
from tests.rows import shape, shards
from transforms.tokenizer import resolve

TURN = "<FCTX>{{ m.role }}\n{{ m.content }}</FCTX>\n"
PROMPT = "{% if add_generation_prompt %}<FCTX>assistant\n{% endif %}"


def loop(body):
    return "{{ bos_token }}{% for m in messages %}" + body + "{% endfor %}"


def conversation(*contents):
    return {
        "m": [
            {"role": role, "content": text}
            for role, text in zip(itertools.cycle(["user", "assistant"]), contents)
        ]
    }


FOUR_TURNS = conversation("Say: the river", "the river", "assistant\nAnd?", "Ça va 🐈")


@pytest.fixture
def chat(folders):
    tokenizer = AutoTokenizer.from_pretrained(folders["codet5-context"])

    def run(template, records, **options):
        """The stretches of text that each row learns, its columns, and the rejections."""
        spec = dataclasses.replace(resolve(folders["codet5-context"]), chat_template=template)
        columns, rejected = shape(spec, records, messages_field="m", **options)
        if not options and not rejected:
            assert (
                columns["input_ids"]
                == tokenizer.apply_chat_template([r["m"] for r in records], chat_template=template)[
                    "input_ids"
                ]
            )
        return (
            [learned(tokenizer, labels) for labels in columns.get("labels", [])],
            columns,
            rejected,
        )

    return run


def learned(tokenizer, labels):
    runs = itertools.groupby(labels, lambda label: label != -100)
    return [
        tokenizer.decode(list(run), clean_up_tokenization_spaces=False)
        for is_learned, run in runs
        if is_learned
    ]


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        (loop(TURN) + PROMPT, "</FCTX>"),
        (loop(TURN.replace("m.content", "m.content | trim")) + "{{ eos_token }}", "</FCTX>"),
        (
            loop(
                "{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]\n{% else %}{{ m.content "
                "}}</s>{% endif %}"
            ),
            "</s>",
        ),
        (
            loop(
                "<FCTX>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}{{ m.content "
                "}}{% endgeneration %}{% else %}{{ m.content }}{% endif %}</FCTX>"
            ),
            "</FCTX>",
        ),
        (
            loop(
                "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}</s>{% endgeneration "
                "%}{% else %}<FCTX>{{ m.content }}</FCTX>{% endif %}"
            ),
            "</s>",
        ),
        (loop("<FCTX>{{ m.role }}\n{{ m.content }}{{ '\\n' }}"), ""),
    ],
    ids=["plain", "trims", "no header", "tags", "tags with end", "no end token"],
)
def test_replies_are_learned(template, ending, chat):
    replies, columns, _ = chat(template, [FOUR_TURNS])
    assert replies == [[f"the river{ending}", f"Ça va 🐈{ending}"]]
    assert columns["input_ids"][0].count(1) == 1


def test_a_tool_call_is_a_reply(chat):
    template = (
        loop(TURN.replace("m.content", "m.tool_calls[0].name if m.tool_calls else m.content"))
        + PROMPT
    )
    messages = [
        *conversation("Rain?")["m"],
        {"role": "assistant", "content": "", "tool_calls": [{"name": "look"}]},
        {"role": "tool", "content": "wet"},
    ]
    assert chat(template, [{"m": messages}])[0] == [["look</FCTX>"]]


def test_roles_weights_and_calls_are_not_passed_over(chat):
    turns = [("Human", "a", None), ("bot", "b", 0), ("user", "c", None), ("Assistant", "d", 1)]
    known = [{"from": role, "value": text, "weight": weight} for role, text, weight in turns]
    call = {"role": "assistant", "tool_calls": [{"name": "look"}]}
    records = [
        {"m": known},
        {"m": [*known, {"role": "helper", "content": "e"}]},
        {"m": [known[0], call]},
    ]
    replies, _, rejected = chat(loop(TURN), records)
    assert replies == [["d</FCTX>"]]
    assert "unknown role 'helper'" in rejected[2]
    assert "does not print" in rejected[3]


def test_what_cannot_be_learned_for_certain_is_rejected(chat):
    rewrites = loop(TURN.replace("m.content", "m.content if loop.last else m.content[:3]")) + PROMPT
    assert "for certain" in chat(rewrites, [FOUR_TURNS])[2][1]
    picky = "{% if messages[0].content == 'no' %}{{ raise_exception('not so') }}{% endif %}" + loop(
        TURN
    )
    records = [
        conversation("a"),
        conversation("no", "b"),
        {"m": [{"role": "user"}]},
        conversation("word " * 99, "b"),
        conversation("a", "b"),
    ]
    replies, _, rejected = chat(picky, records, max_length=40)
    assert replies == [["b</FCTX>"]]
    for line, phrase in enumerate(
        ["nothing to learn", "not so", "not like", "nothing left to learn"], 1
    ):
        assert phrase in rejected[line]


@pytest.mark.parametrize("pack", ["concat", "best_fit"])
def test_packed_conversations_stay_whole(pack, chat):
    records = [conversation("a", "b " * n) for n in (1, 20, 3, 99, 9, 14)]
    whole = [ids for ids in chat(loop(TURN), records)[1]["input_ids"] if len(ids) <= 70]
    replies, columns, rejected = chat(
        loop(TURN), records, pack=pack, max_length=70, columns="input_ids,labels,seq_lengths"
    )
    assert sorted(itertools.chain(*columns["seq_lengths"])) == sorted(map(len, whole))
    assert max(map(len, columns["input_ids"])) <= 70
    assert len(replies) < sum(map(len, replies)) == 5
    assert "never split" in rejected[4]


@pytest.mark.hub
def test_a_real_template():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer, (columns, _) = (
        AutoTokenizer.from_pretrained(name),
        shape(name, [FOUR_TURNS], messages_field="m"),
    )
    assert columns["input_ids"] == [tokenizer.apply_chat_template(FOUR_TURNS["m"])["input_ids"]]
    assert learned(tokenizer, columns["labels"][0]) == ["the river<|im_end|>", "Ça va 🐈<|im_end|>"]


def test_every_spelling_of_a_conversation_is_in_the_same_split(folders):
    def spellings(question):
        turns = [("user", question), ("assistant", "Yes")]
        yield [{"role": role, "content": text} for role, text in turns]
        yield [{"content": text, "name": None, "role": role} for role, text in turns]
        yield [{"value": text, "from": {"user": "human"}.get(role, "gpt")} for role, text in turns]

    spec = dataclasses.replace(
        resolve(folders["codet5-context"]), chat_template=loop(TURN) + PROMPT
    )
    records = [{"m": each} for number in range(40) for each in spellings(f"Is it {number}?")]
    train, held_out = (
        set(map(tuple, shard.table["input_ids"].to_pylist()))
        for shard in shards(spec, records, messages_field="m", validation_fraction=0.5)
    )
    assert (len(train | held_out), train & held_out) == (40, set())


def test_tools_reach_the_template_or_reject_their_record(command, folders):
    folder = shutil.copytree(folders["codet5-context"], command.folder / "tokenizer")
    tools = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]
    given = [tools, json.dumps(tools), None, [], "absent"]
    records = [FOUR_TURNS | ({} if each == "absent" else {"tools": each}) for each in given]
    source = command.write("a.jsonl", jsonl(records))

    def run(template, *flags):
        (folder / "chat_template.jinja").write_text(template)
        return command(source, "--messages_field=m", "--overwrite", *flags, tokenizer=folder)

    result = run("{% if tools %}{{ tools | tojson }}{% endif %}" + loop(TURN) + PROMPT)
    oracle = AutoTokenizer.from_pretrained(folder)
    assert result.column() == [
        oracle.apply_chat_template(FOUR_TURNS["m"], tools=each)["input_ids"]
        for each in (tools, tools, None, None, None)
    ]
    assert learned(oracle, result.column("labels")[0]) == ["the river</FCTX>", "Ça va 🐈</FCTX>"]
    rejected = run(loop(TURN) + PROMPT).rejected
    assert ["--tools_field" in bad["reason"] for bad in rejected] == [True, True]
    assert run(loop(TURN) + PROMPT, "--tools_field=").status == 0
