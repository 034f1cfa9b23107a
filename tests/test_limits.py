"""Templates, conditions and nesting past their limits are refused under a cap on CPU and memory."""

import datetime
import json
import resource

import pytest

import tokenbeam
from tests.chat_tokenizer import CHATML_TEMPLATE, TURN_TOKENS, write_chat_tokenizer
from tests.command import TOKENIZER, assert_refused, jsonl
from tests.conversations import reply, user
from transforms.chat import ChatTemplate, conversation
from transforms.core.errors import RecordError

MAX_CPU_SECONDS = 120  # CPU time does not depend on the machine's load. Kernels may need compiling.
MAX_DATA_BYTES = 3 * 2**30
DOUBLING = "{% set ns = namespace(s='ab') %}{% for i in range(60) %}BODY{% endfor %}"
EXPENSIVE_TEMPLATES = {
    "nested loops": "{% for a in range(100000) %}" * 2 + "{% endfor %}" * 2,
    "addition": DOUBLING.replace("BODY", "{% set ns.s = ns.s + ns.s %}"),
    "concatenation": DOUBLING.replace("BODY", "{% set ns.s = ns.s ~ ns.s %}"),
    "join": DOUBLING.replace("BODY", "{% set ns.s = [ns.s, ns.s] | join %}"),
    "block": DOUBLING.replace(
        "BODY", "{% set t %}{{ ns.s }}{{ ns.s }}{% endset %}{% set ns.s = t %}"
    ),
    "replace": DOUBLING.replace("BODY", "{% set ns.s = ns.s.replace('a', ns.s ~ 'a') %}"),
    "repetition": "{{ 'ab' * 4000000000 }}",
    "power": "{{ 9 ** 999999999 }}",
    "padding": "{{ 'a' | center(4000000000) }}",
    "output": "{% set s = 'a' * 1000000 %}{% for a in range(100000) %}{{ s ~ a }}{% endfor %}",
    "recursion": "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}"
    "{% endmacro %}{{ f(60) }}",
    "argument": "{% macro f(s, n) %}{% if n %}{{ f(s ~ s, n - 1) }}{% endif %}"
    "{% endmacro %}{{ f('a', 60) }}",
}
EXPENSIVE_CONDITIONS = {
    "repeat": "length(repeat(text, 100000000)) > 1",
    "scientific": "length(repeat(text, 1e8)) > 1",
    "computed count": "length(repeat(text, 10000 * 10000)) > 1",
    "nested repeats": "length(repeat(repeat(repeat(text, 90), 90), 90)) > 1",
    "sleep": "sleep_ms(1000000) IS NULL OR text = 'a'",
    "padding": "length(lpad(text, 1000000000, 'a')) > 1",
    "format": "length(printf('%1000000000s', text)) > 1",
    "range": "len(range(length(text) * 1000000000)) > 1",
    "replace": "length(replace(replace(text, 'a', text), 'a', text)) > 1",
    "encoding": "length(" + "hex(" * 19 + "text" + ")" * 19 + ") > 1",
    "depth": " + ".join(["n"] * 500) + " > 1",
    "fields": " OR ".join(f"field{n} = 'a'" for n in range(101)),
}


def run_with_caps(command, *arguments):
    def set_caps():
        resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))

    return command.wait(command.start(*arguments, preexec_fn=set_caps))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPENSIVE_TEMPLATES)
def test_an_expensive_template_is_refused(name, command):
    template = EXPENSIVE_TEMPLATES[name] + CHATML_TEMPLATE
    tokenizer = write_chat_tokenizer(command.folder / "model", chat_template=template)
    source = command.write("a.jsonl", jsonl([{"m": [user("a"), reply("b")]}]))
    result = run_with_caps(
        command, *command.flags(source, "--messages_field=m", tokenizer=tokenizer)
    )
    assert_refused(result, "exceed its limit of")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nested loops", "addition"])
def test_a_record_that_makes_a_template_expensive_is_rejected(name, command):
    condition = "{% if 'key' in messages[0].content %}"
    template = condition + EXPENSIVE_TEMPLATES[name] + "{% endif %}" + CHATML_TEMPLATE
    tokenizer = write_chat_tokenizer(command.folder / "model", chat_template=template)
    source = command.write(
        "a.jsonl", jsonl({"m": [user(text), reply("b")]} for text in ("a", "key", "c"))
    )
    result = run_with_caps(
        command, *command.flags(source, "--messages_field=m", tokenizer=tokenizer)
    )
    assert (result.status, len(result.rows())) == (3, 2), result.printed
    assert [rejection["code"] for rejection in result.rejected] == ["template_limit"]


def compile_template(source):
    return ChatTemplate(source, roles={}, added_tokens=TURN_TOKENS, date=datetime.date.min)


def test_the_template_limits_grow_with_the_conversation():
    quadratic = "{% for a in messages %}{% for b in messages %}{% endfor %}{% endfor %}"
    template = compile_template(quadratic + CHATML_TEMPLATE)
    assert template.examples(conversation([user("a"), reply("b")] * 400))
    (example,) = template.examples(conversation([user("a " * 5_000_000), reply("b")]))
    assert len(example.text) > 10_000_000


def test_a_template_limit_has_its_own_code():
    loops = EXPENSIVE_TEMPLATES["nested loops"]
    template = compile_template(
        f"{{% if messages | length > 7 %}}{loops}{{% endif %}}{CHATML_TEMPLATE}"
    )
    with pytest.raises(RecordError) as caught:
        template.examples(conversation([user("a"), reply("b")] * 4))
    assert caught.value.reason.code == "template_limit"


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPENSIVE_CONDITIONS)
def test_an_expensive_condition_is_refused(name, command):
    source = command.write("a.jsonl", jsonl([{"text": "a" * 1000, "n": 1}] * 50))
    result = run_with_caps(command, *command.flags(source, f"--where={EXPENSIVE_CONDITIONS[name]}"))
    assert_refused(result, "uses sleep_ms" if name == "sleep" else "limit")


@pytest.mark.parametrize(
    "condition",
    [
        "text NOT LIKE '%' || repeat('-', 80) || '%'",
        "lpad(n::VARCHAR, 10, '0') = printf('%010d', 1)",
        "length(replace(replace(text, 'a', 'bb'), chr(10), ' ')) = 2",
        "text IN ('a', " + ", ".join(f"'site{n}.example'" for n in range(5000)) + ")",
        " OR ".join(["text = 'a'", *(f"contains(text, 'word{n}')" for n in range(300))]),
    ],
    ids=["repeat", "padding", "replace", "long list", "many terms"],
)
def test_ordinary_conditions_are_within_the_limits(condition):
    assert len(tokenbeam.tokenize([{"text": "a", "n": 1}], TOKENIZER, where=condition)) == 1


def format_nested_record(depth, brackets):
    opening, closing = brackets
    return f'{{"text": "a", "meta": {opening * depth}1{closing * depth}}}\n'


@pytest.mark.parametrize("brackets", [('{"k": ', "}"), ("[", "]")], ids=["objects", "lists"])
@pytest.mark.parametrize("depth", [30, 64, 65, 130, 2000, 1_000_000])
@pytest.mark.sampled
def test_a_kept_value_is_rejected_beyond_64_levels(depth, brackets, command):
    line = format_nested_record(depth, brackets)
    source = command.write("a.jsonl", line + format_nested_record(min(depth, 30), brackets))
    result = command(source, "--keep_fields=meta")
    if depth > 64:
        assert (result.status, len(result.rows())) == (3, 1), result.printed
        assert [rejection["code"] for rejection in result.rejected] == ["too_deep"]
    else:
        value = result.column("meta")[0]
        assert (json.loads(value) if isinstance(value, str) else value) == json.loads(line)["meta"]
    assert command.run("verify", result.output).status == 0


def test_a_deep_value_matters_only_in_a_used_field(command):
    line = format_nested_record(2000, ("[", "]"))
    source = command.write("a.jsonl", line + jsonl([{"text": "b", "meta": 1}]))
    assert command(source).status == 0
    tested = command(source, "--where=meta IS NOT NULL", output="tested")
    assert [rejection["code"] for rejection in tested.rejected] == ["too_deep"]
    with pytest.raises(tokenbeam.RejectedError, match="64 levels"):
        tokenbeam.tokenize([json.loads(line), {"text": "b"}], TOKENIZER, keep_fields="meta")
