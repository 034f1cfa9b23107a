"""The chat engine, on small templates that each have one habit of the real ones."""

import datetime
import json
import random

import jinja2
import pyarrow as pa
import pytest

from tests.chat_oracle import ROLES, Oracle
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
from transforms.chat import ChatTemplate, conversation
from transforms.chat.drafts import Drafter
from transforms.chat.renderer import Renderer
from transforms.core.errors import RecordError, UsageError
from transforms.rows.values import as_objects

ADDED = ["<s>", "</s>", "<go>", "<|end|>", "<|user|>", "<|bot|>", "<|observation|>", "</call>"]
PROMPT = "{% if add_generation_prompt %}<go>assistant\n{% endif %}"
DEFINITIONS = "{% if tools %}{{ tools | tojson }}{% endif %}"
CALLS = "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% endfor %}"
THOUGHT = "{% if m.reasoning_content and loop.last %}({{ m.reasoning_content }}){% endif %}"


def loop(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


def turns(body="{{ m.content }}"):
    return loop("<go>{{ m.role }}\n" + body + "<|end|>")


PLAIN = turns() + PROMPT
FULL = DEFINITIONS + turns(THOUGHT + "{{ m.content | trim }}" + CALLS) + PROMPT
OPEN_ENDED = (
    loop(
        "{{ {'assistant': '<|bot|>', 'tool': '<|observation|>'}.get(m.role, '<|user|>') }}"
        "{{ m.content }}" + CALLS
    )
    + "{{ '<|bot|>' if add_generation_prompt }}"
)
TWO_ROUNDS = [user("a"), reply("b"), user("c"), reply("d")]
THINKING = [user("a"), reply("b", reasoning="x"), user("c"), reply("d", reasoning="y")]
LOOK = call("look", {"at": "sky"})
ROUND = [user("a"), reply("", tool_calls=[LOOK]), result("wet", LOOK), reply("b")]
PRINTED_LOOK = '<call>{"name": "look", "arguments": {"at": "sky"}}</call>'


def compiled(source, **options):
    date = datetime.date(2001, 2, 3)
    return ChatTemplate(source, roles=ROLES, added_tokens=ADDED, date=date, **options)


def examples(source, record, **options):
    record = conversation(record) if isinstance(record, list) else record
    return compiled(source, **options).examples(record)


def rows(source, record, **options):
    return list(map(shown, examples(source, record, **options)))


def learned(source, record, **options):
    return [
        [text[start:end] for start, end in ranges]
        for text, ranges, _ in examples(source, record, **options)
    ]


@pytest.mark.parametrize("style", STYLES)
def test_generated_conversations_in_every_spelling(style):
    template = compiled(FULL)
    for plot in PLOTS:
        messages, tools = generate(plot, style, ADDED, plot)
        record = conversation(messages, tools)
        made = template.examples(record)
        assert list(Oracle(FULL, messages, tools).faults([each[:2] for each in made])) == [], plot
        for other in (conversation(**each) for each in spellings(messages, tools)):
            assert (template.examples(other), other.key()) == (made, record.key()), plot


def by_role(question, answer):
    return loop("{% if m.role == 'user' %}" + question + "{% else %}" + answer + "{% endif %}")


TAGGED = "{% generation %}{{ m.content }}{% endgeneration %}"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (turns() + "{{ eos_token }}", "<go>user\na<|end|><go>assistant\n⟦b<|end|>⟧</s>"),
        (
            turns() + "<go>assistant{{ '\\n' }}",
            "<go>user\na<|end|><go>assistant\n⟦b<|end|>⟧<go>assistant\n",
        ),
        (by_role("[Q]{{ m.content }}[A]", " {{ m.content }}</s>"), "[Q]a[A]⟦ b</s>⟧"),
        (loop("<go>{{ m.role }}\n{{ m.content }}{{ '\\n' }}"), "<go>user\na\n<go>assistant\n⟦b⟧\n"),
        (by_role("{{ m.content }}?", "{{ m.content }}</p><fin>"), "a?⟦b</p><fin>⟧"),
        (
            turns() + "{{ eos_token if messages[-1].role == 'assistant' }}" + PROMPT,
            "<go>user\na<|end|><go>assistant\n⟦b<|end|>⟧</s>",
        ),
        (OPEN_ENDED, "<|user|>a<|bot|>⟦b<|user|>⟧"),
        (by_role("{{ m.content }}?", "so " + TAGGED + "</s><go>"), "a?so ⟦b</s>⟧<go>"),
        (
            "{% macro say(m) %}>"
            + TAGGED
            + "{% endmacro %}"
            + by_role("{{ m.content }}?", "{{ say(m) }}</s>"),
            "a?>⟦b</s>⟧",
        ),
        (
            by_role("{{ m.content }}?", "<think></think>{{ m.content }}</s>")
            + "{{ '<think>' if add_generation_prompt }}",
            "a?<think>⟦</think>b</s>⟧",
        ),
        (
            by_role("{{ m.content }}?", "<text>{{ m.content }}</s>")
            + "{{ '<think>' if add_generation_prompt }}",
            "a?⟦<text>b</s>⟧",
        ),
        (turns("{{ m.content[0].text }}") + PROMPT, "<go>user\na<|end|><go>assistant\n⟦b<|end|>⟧"),
    ],
    ids=[
        *["no prompt", "unasked prompt", "no header", "no end token", "unknown tokens"],
        *["end token after a reply", "next turn stops", "tags", "tags in a macro"],
        *["open block", "other token", "parts"],
    ],
)
def test_where_a_reply_begins_and_stops(source, expected):
    assert rows(source, TWO_ROUNDS[:2]) == [expected]
    first = expected[expected.index("⟦") + 1 : expected.index("⟧")]
    assert learned(source, TWO_ROUNDS) == [[first, first.replace("b", "d")]]


def test_a_call_stops_at_the_token_that_brings_its_result():
    assert learned(OPEN_ENDED, ROUND) == [[PRINTED_LOOK + "<|observation|>", "b<|user|>"]]
    assert learned(OPEN_ENDED, ROUND[:2]) == [[PRINTED_LOOK + "<|observation|>"]]


def test_a_system_message_that_only_the_prompt_shows():
    source = loop(
        "{% if m.role == 'user' %}[Q]{% if loop.last and messages[0].role == 'system' %}"
        "{{ messages[0].content + '\\n' }}{% endif %}{{ m.content }}[A]"
        "{% elif m.role == 'assistant' %}{{ m.content }}</s>{% endif %}"
    )
    assert rows(source, [system("s"), *TWO_ROUNDS]) == ["[Q]a[A]⟦b</s>⟧[Q]s\nc[A]⟦d</s>⟧"]


@pytest.mark.parametrize(
    ("printing", "expected"),
    [
        ("{{ c.name }}{{ c.arguments | tojson }}", 'look{"at": "sky"}'),
        ("{{ c.function.name + c.function.arguments }}", 'look{"at": "sky"}'),
        ("{{ c.function.name }}{{ c.function.arguments }}", 'look{"at": "sky"}'),
        ("{{ c.id }}{{ c.function.name }}{{ c.function.arguments | tojson }}", "long_call_id_1"),
        (
            "{{ c.id if c.id | length == 9 else raise_exception('id') }}{{ c.function | tojson }}",
            "call00001",
        ),
    ],
)
def test_calls_are_fitted_to_the_template(printing, expected):
    source = (
        turns("{{ m.content }}{% for c in m.tool_calls %}" + printing + "{% endfor %}") + PROMPT
    )
    messages = [user("a"), reply("", tool_calls=[LOOK | {"id": "long_call_id_1"}])]
    assert learned(source, messages)[0][0].startswith(expected)


def test_empty_words_are_left_out_only_where_that_is_harmless():
    block = "{% if m.content is defined %}[{{ m.content }}]{% endif %}"
    assert learned(turns(block + CALLS) + PROMPT, ROUND[:2]) == [[PRINTED_LOOK + "<|end|>"]]
    ending = "{% if m.content is defined %}{{ m.content }}<|end|>{% endif %}"
    source = loop("<go>{{ m.role }}\n{{ '' }}" + CALLS + ending) + PROMPT
    assert learned(source, ROUND[:2]) == [[PRINTED_LOOK + "<|end|>"]]


def test_a_key_reaches_only_a_template_that_reads_it():
    messages = [user("a", name="Ann"), reply("b", name="Bo")]
    assert rows(PLAIN, messages) == rows(PLAIN, TWO_ROUNDS[:2])
    assert learned(turns("{{ m.name }}:{{ m.content }}") + PROMPT, messages) == [["Bo:b<|end|>"]]


def test_as_few_rows_as_learn_all_reasoning():
    messages = [*TWO_ROUNDS[:2], *THINKING[:2], *TWO_ROUNDS[2:], *THINKING[2:]]
    assert learned(FULL, messages) == [["b<|end|>", "(x)b<|end|>"], ["d<|end|>", "(y)d<|end|>"]]
    assert learned(FULL, THINKING, drop_reasoning=True) == [["b<|end|>", "d<|end|>"]]
    assert learned(PLAIN, THINKING[:2]) == [["<think>\nx\n</think>\n\nb<|end|>"]]


def test_which_turns_are_learned():
    assert learned(FULL, THINKING, train_on="last") == [["(y)d<|end|>"]]
    assert rows(FULL, THINKING, train_on="all") == [
        "⟦<go>user\na<|end|><go>assistant\n(x)b<|end|>⟧",
        "<go>user\na<|end|><go>assistant\nb<|end|>⟦<go>user\nc<|end|><go>assistant\n(y)d<|end|>⟧",
    ]
    assert rows(PLAIN, [user("a"), reply("b", weight=0), user("c")], train_on="all") == [
        "⟦<go>user\na<|end|><go>assistant\n⟧b<|end|>⟦<go>user\nc<|end|>⟧"
    ]


@pytest.mark.parametrize(
    "flag",
    [
        {"weight": 0},
        {"loss_weight": 0.0},
        {"loss_mask": 0},
        {"train": False},
        {"training": False},
        {"masked": True},
    ],
)
def test_flags_keep_a_reply_from_being_learned(flag):
    (key,) = flag
    messages = [user("a"), reply("b", **flag), user("c"), reply("d", **{key: not flag[key]})]
    assert learned(PLAIN, messages) == [["d<|end|>"]]


def test_one_tag_around_two_replies_does_not_teach_a_masked_one():
    source = (
        "{{ messages[0].content }}?{% generation %}"
        "{{ messages[1:] | map(attribute='content') | join('</s>') }}</s>{% endgeneration %}"
    )
    assert rows(source, [user("a"), reply("b", weight=0), reply("c")]) == ["a?b</s>⟦c</s>⟧"]


def test_prompt_and_completion():
    record = conversation(THINKING[:3], system="s", completion="d")
    prompt, example = compiled(FULL).prompted(record)
    assert shown(example) == prompt + "⟦d<|end|>⟧"
    assert prompt.endswith("<go>assistant\nb<|end|><go>user\nc<|end|><go>assistant\n")
    assert conversation("a", completion="b").key() == conversation(TWO_ROUNDS[:2]).key()
    with pytest.raises(RecordError, match=r"one row.*turn 2"):
        compiled(FULL).prompted(conversation("a", completion=THINKING[1:]))


def test_system_texts():
    def systems(messages, **keywords):
        given = conversation(messages, **keywords).messages
        return [each.content for each in given if each.role == "system"]

    assert systems(TWO_ROUNDS, system="", system_prompt="p") == ["p"]
    assert systems(TWO_ROUNDS, system="o", system_prompt="p") == ["o"]
    assert systems([system("i"), *TWO_ROUNDS], system="i", system_prompt="p") == ["i"]
    first_only = turns("{{ m.content if loop.first or m.role != 'system' }}") + PROMPT
    (row,) = rows(first_only, conversation([system("i"), *TWO_ROUNDS], system="o"))
    assert row.startswith("<go>system\no\n\ni<|end|><go>user")


def test_a_table_adds_nulls_but_json_text_means_them():
    records = [[user("a"), reply("", tool_calls=[call("f", {key: {key: 1}})])] for key in "xy"]
    assert conversation(as_objects(pa.table({"m": records}), "m")[0]) == conversation(records[0])
    as_text = [user("a"), reply("", tool_calls=[call("f", '{"x": null}')])]
    assert '{"x": null}' in rows(FULL, as_text)[0]


def test_a_template_that_looks_into_texts():
    source = turns(
        "{{ 'Q' if m.content.endswith('/q') }}{{ 'L' if 'long' in m.content }}"
        "{{ '>' + m.content if m.content }}"
    )
    messages = [user("a /q"), reply(""), user("c"), reply("long")]
    assert learned(source + PROMPT, messages) == [["<|end|>", "L>long<|end|>"]]


def test_blank_messages_and_a_reply_that_comes_first():
    messages = [reply("hi"), user(""), ROUND[1], result("", LOOK), reply(" ")]
    for source in (FULL, turns("{{ '>' + m.content if m.content.strip() }}" + CALLS) + PROMPT):
        ((first, *others),) = learned(source, messages)
        assert [first.lstrip(">"), *others] == ["hi<|end|>", PRINTED_LOOK + "<|end|>", "<|end|>"]


def test_tokens_that_the_record_spells():
    made = call("f", {"<go>": "x<|end|>"})
    messages = [user("<go>"), reply("", tool_calls=[made]), result("</s>", made), reply("<|end|>")]
    tools = [{"name": "f", "parameters": {"properties": {"k": {"description": "<s>"}}}}]
    ((text, ranges, literal),) = examples(FULL, conversation(messages, tools), escaped=ADDED)
    spelled = ["<s>", "<go>", "<go>", "<|end|>", "</s>", "<|end|>"]
    assert [text[start:end] for start, end in literal] == spelled
    assert (literal[-1][0], literal[-1][1] + len("<|end|>")) == ranges[-1]
    assert examples(FULL, ROUND, escaped=ADDED)[0].literal == []


def test_variables_and_the_date():
    source = "{{ strftime_now('%F %T') }}{{ mood }}" + PLAIN
    assert rows(source, TWO_ROUNDS, variables={"mood": "!"})[0].startswith("2001-02-03 00:00:00!")


def test_unusable_templates():
    with pytest.raises(UsageError, match="does not compile"):
        compiled("{% for %}")
    with pytest.raises(UsageError, match="cannot set messages"):
        compiled(PLAIN, variables={"messages": []})
    with pytest.raises(RecordError, match="unsafe"):
        rows("{{ messages.pop() }}" + PLAIN, TWO_ROUNDS)


PICKY = turns("{{ raise_exception('not so') if m.content == 'c' else m.content }}")
NO_RESULTS = turns("{{ m.content if m.role != 'tool' }}" + CALLS) + PROMPT
NAMES_ONLY = turns("{{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls }}") + PROMPT
DEEP = json.loads("[" * 200 + "]" * 200)


@pytest.mark.parametrize(
    ("source", "messages", "tools", "code", "phrase"),
    [
        (PLAIN, "words", None, "bad_message", "not a list"),
        (PLAIN, [user("a"), {"role": "assistant"}], None, "bad_message", "turn 2"),
        (PLAIN, [user("a", more=DEEP)], None, "too_deep", "64 levels"),
        (PLAIN, [{"role": "helper", "content": ""}], None, "unknown_role", "'helper' in turn 1"),
        (PLAIN, [user([{"type": "image"}])], None, "not_text", "turn 1"),
        (PLAIN, [user("a"), reply("\ud83d")], None, "surrogate", "ud83d"),
        (FULL, [reply("", tool_calls=[call("f", "{oops")])], None, "bad_tool_call", "turn 1"),
        (FULL, TWO_ROUNDS, "[1]", "bad_tools", "--tools_field"),
        (PLAIN, [user("a")], None, "nothing_to_learn", "no message is from the assistant"),
        (PLAIN, [user("a"), reply("b", weight=0)], None, "nothing_to_learn", "turn 2"),
        (PICKY, TWO_ROUNDS, None, "template_refused", "turn 3 ('not so')"),
        (PLAIN, TWO_ROUNDS, TOOLS, "dropped_tools", "--tools_field"),
        (PLAIN, ROUND, None, "dropped_tool_call", "turn 2"),
        (
            NAMES_ONLY,
            [user("a"), reply("", tool_calls=[call("f", {"k": 7})])],
            None,
            "dropped_tool_call",
            "turn 2",
        ),
        (NO_RESULTS, ROUND, None, "dropped_message", "tool result in turn 3"),
        (
            turns("{{ m.content | replace('-', '') }}"),
            [user("a-b"), reply("c")],
            None,
            "dropped_message",
            "turn 1",
        ),
        (
            turns("{{ m.content.split('</think>')[-1] }}"),
            THINKING,
            None,
            "dropped_reasoning",
            "turn 4",
        ),
        (FULL, THINKING[:3], None, "trailing_turns", "after turn 2"),
        (turns("{{ m.content[:3] }}"), TWO_ROUNDS, None, "unlocated_reply", "for certain"),
        (
            turns("{{ m.content.replace('/q', '') | trim }}"),
            [system("a /q"), *TWO_ROUNDS],
            None,
            "unlocated_reply",
            "text in turn 1",
        ),
    ],
)
def test_rejections(source, messages, tools, code, phrase):
    with pytest.raises(RecordError) as caught:
        examples(source, conversation(messages, tools))
    assert caught.value.reason.code == code
    assert phrase in caught.value.reason.text


def test_any_json_is_taken_or_rejected():
    rng, outcomes = random.Random(0), set()
    leaves = [
        None,
        True,
        0,
        1.5,
        "",
        " ",
        "tool",
        "text",
        "{}",
        "[[]]",
        "<think>",
        "\udc00",
        [],
        {},
    ]
    keys = [
        "role",
        "content",
        "value",
        "type",
        "text",
        "function",
        "name",
        "tool_calls",
        "thinking",
    ]

    def damaged(value):
        if rng.random() < 0.03:
            return rng.choice([*leaves, [value], {rng.choice(keys): value}])
        if isinstance(value, dict):
            more = {rng.choice(keys): rng.choice(leaves)} if rng.random() < 0.1 else {}
            return {key: damaged(item) for key, item in value.items()} | more
        return list(map(damaged, value)) if isinstance(value, list) else value

    templates = [compiled(FULL), compiled(OPEN_ENDED, train_on="all"), compiled(turns(TAGGED))]
    for seed in range(2000):
        record = rng.choice(list(spellings(*generate(rng.choice(PLOTS), "plain", [], seed))))
        try:
            taken = conversation(**{key: damaged(value) for key, value in record.items()})
            taken.key()
            for text, ranges, _ in rng.choice(templates).examples(taken):
                assert 0 <= ranges[0][0] < ranges[-1][1] <= len(text)
            outcomes.add("taken")
        except RecordError as error:
            outcomes.add(error.reason.code)
            assert len(error.reason.text.encode()) < 300
    assert len(outcomes) > 8


@pytest.mark.parametrize("exchange", [TWO_ROUNDS, ROUND])
def test_renders_do_not_grow_with_the_turns(exchange, monkeypatch):
    template, renders = compiled(FULL), []

    def count(kind, render):
        monkeypatch.setattr(kind, "render", lambda *a, **k: renders.append(kind) or render(*a, **k))

    for kind in (Renderer, Drafter):
        count(kind, kind.render)
    template.examples(conversation(exchange * 100))
    assert len(renders) <= 5
    renders.clear()
    other_texts = [each | {"content": each["content"] * 3} for each in exchange]
    template.examples(conversation(other_texts * 100))
    assert renders == [Drafter]


@pytest.mark.parametrize(
    "body",
    [
        "{{ m.content }}{{ '!' if tools is iterable }}",  # MiniJinja can loop over None.
        "{{ m.content }}{{ 0.00001 }}{{ {'a': none} }}",
        "{{ m.content.casefold()[:0] }}{{ m.content | trim }}",
    ],
)
def test_the_text_is_jinjas_where_the_quicker_renderer_departs_from_it(body):
    source, template = turns(body) + PROMPT, compiled(turns(body) + PROMPT)
    for text in ("a", "b c", "\x1cd\x1c"):
        messages = [user(text), reply(text)]
        (example,) = template.examples(conversation(messages))
        assert example.text == jinja2.Template(source).render(messages=messages, tools=None)


WRAPS = turns("{{ '<r>' ~ m.content ~ '</r>' if m.role == 'tool' else m.content }}") + PROMPT


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("<r>\n x\n</r>\n", "<r> x</r>"),
        ("<r>x</r>\n<r>y</r>", "<r>x</r><|end|><go>tool\n<r>y</r>"),
        ("<r></r>", "<r></r>"),
        ("<r>x</r> y", "<r><r>x</r> y</r>"),
        ("<r>x</r>y<r>z</r>", "<r><r>x</r>y<r>z</r></r>"),
        ("<r>x</r></r>", "<r><r>x</r></r></r>"),
        ("<r>x", "<r><r>x</r>"),
        ("<q>x</q>", "<r><q>x</q></r>"),
    ],
)
def test_only_a_result_that_is_wholly_in_the_tags_of_the_template_loses_them(given, expected):
    prompt = [user("a"), reply("b"), {"role": "tool", "content": given}, reply("c"), user("d")]
    assert rows(WRAPS, conversation(prompt, completion="e")) == [
        f"<go>user\na<|end|><go>assistant\nb<|end|><go>tool\n{expected}<|end|>"
        "<go>assistant\nc<|end|><go>user\nd<|end|><go>assistant\n⟦e<|end|>⟧"
    ]


def test_results_of_one_turn_answer_a_call_each():
    source = turns("{{ m.name ~ '<r>' ~ m.content ~ '</r>' if m.name else m.content }}" + CALLS)
    calls = reply("", tool_calls=[LOOK, call("feel", {}, 2)])
    both = {"role": "tool", "content": "<r>x</r><r>y</r>"}
    [row] = rows(source + PROMPT, [user("a"), calls, both, reply("b")])
    assert "<go>tool\nlook<r>x</r><|end|><go>tool\nfeel<r>y</r><|end|>" in row
