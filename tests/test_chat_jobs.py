"""The flags of a chat job, and what `preview`, `verify` and the guard make of its labels."""

import datetime
import hashlib
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from tests.command import TOKENIZER, assert_refused, jsonl
from tests.conversations import TOOLS, generate, reply, spellings, system, user
from tests.records import TEMPLATE
from tests.test_chat import learned
from transforms.chat import shapes

PLAIN = [user("Which bird?"), reply("A wren."), user("And?"), reply("A rook.")]
THINKING = [
    *[user("Which bird?"), reply("A wren.", reasoning_content="Small.")],
    *[user("And?"), reply("A rook.", reasoning_content="Black.")],
]
CONTENT = "{{ m.content }}"
THINKS = TEMPLATE.replace(
    CONTENT,
    "{% if loop.last and m.reasoning_content %}({{ m.reasoning_content }}){% endif %}" + CONTENT,
)
FULL = "{{ tools | tojson if tools }}" + TEMPLATE.replace(
    CONTENT,
    "{{ m.reasoning_content or '' }}" + CONTENT + "{% for c in m.tool_calls or [] %}"
    "{{ c.function | tojson }}{% endfor %}",
)


class Model:
    """A tokenizer's folder, and chat jobs with it."""

    def __init__(self, command, source):
        self.command, self.folder = command, shutil.copytree(source, command.folder / "model")
        self.set_template(TEMPLATE)

    def set_template(self, source):
        (self.folder / "chat_template.jinja").write_text(source)

    def configure(self, **settings):
        path = self.folder / "tokenizer_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))

    @property
    def oracle(self):
        return AutoTokenizer.from_pretrained(self.folder)

    def flags(self, records, *flags):
        records = [each if isinstance(each, dict) else {"m": each} for each in records]
        source = self.command.folder / "a.jsonl"
        if not source.exists() or source.read_text() != jsonl(records):
            source.write_text(jsonl(records))
        return self.command.flags(source, "--messages_field=m", *flags, tokenizer=self.folder)

    def __call__(self, records, *flags):
        return self.command.run(*self.flags(records, "--overwrite", *flags))

    def texts(self, result):
        return self.oracle.decode(result.column(), clean_up_tokenization_spaces=False)

    def learned(self, result):
        oracle = self.oracle
        return [learned(oracle, labels) for labels in result.column("labels")]


@pytest.fixture
def model(command, folders):
    return Model(command, folders["codet5-context"])


def test_every_spelling_in_json_and_in_parquet_gives_the_same_rows(model, command):
    model.set_template(FULL)
    given = [generate(plot, "plain", [], plot) for plot in ("sua", "urur", "ucaupcaua", "uwa")]
    expected = model([{"m": messages, "tools": tools} for messages, tools in given])
    assert expected.status == 0, expected.printed
    rows = expected.rows()
    for number, spelled in enumerate(zip(*(spellings(*each) for each in given), strict=False)):
        records = [{"m": each["messages"]} | each for each in spelled]
        assert model(records).rows() == rows, number
    pq.write_table(
        pa.Table.from_pylist([{"m": messages, "tools": tools} for messages, tools in given]),
        command.folder / "b.parquet",
    )
    flags = "--messages_field=m", "--overwrite"
    assert command(command.folder / "b.parquet", *flags, tokenizer=model.folder).rows() == rows


def test_system_texts(model):
    records = [
        {"m": PLAIN, "system": "Be brief."},
        {"m": PLAIN, "system": [{"type": "text", "text": "Be brief."}]},
        {"m": [system("Be brief."), *PLAIN]},
        {"m": PLAIN, "system": '{"a": 1}'},
        {"m": PLAIN, "system": None},
    ]
    texts = model.texts(model(records, "--system_prompt=Be kind."))
    starts = [text.partition("</FCTX>")[0].removeprefix("<s><FCTX>system\n") for text in texts]
    assert starts == [*["Be brief."] * 3, '{"a": 1}', "Be kind."]
    assert "Be brief." not in model.texts(model(records, "--system_field="))[0]


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ("replies", ["A wren.</FCTX>", "A rook.</FCTX>"]),
        ("last", ["A rook.</FCTX>"]),
        ("all", None),
    ],
)
def test_which_turns_are_learned(turns, expected, model):
    result = model([PLAIN], f"--train_on={turns}")
    assert model.learned(result) == [expected or model.texts(result)]


def test_a_conversation_becomes_rows_that_share_a_split(model, command):
    model.set_template(THINKS)
    records = [{"m": [user(f"Hi {n}"), reply("Hi"), *THINKING], "n": n} for n in range(40)]
    flags = "--validation_fraction=0.5", "--keep_fields=n"
    result = model(records, *flags)
    train, held_out = result.column("n"), result.column("n", "validation")
    assert (train[::2], held_out[::2]) == (train[1::2], held_out[1::2])
    assert sorted(train + held_out) == sorted([*range(40)] * 2)
    assert model.learned(result)[:2] == [
        ["Hi</FCTX>", "(Small.)A wren.</FCTX>"],
        ["(Black.)A rook.</FCTX>"],
    ]
    assert "became several rows" in result.printed
    assert command.run("verify", result.output).status == 0
    shown = command.run("preview", *model.flags(records)).printed
    assert "its record became 2 rows, and this is number 2" in shown
    assert len(model(records, "--drop_reasoning").rows()) == 40


def test_a_record_is_rejected_whole_if_one_of_its_rows_is(model):
    model.set_template(THINKS)
    long = [*THINKING[:2], user("the river " * 50), THINKING[3]]
    result = model([long, THINKING], "--max_length=90")
    assert (len(result.rows()), [bad["code"] for bad in result.rejected]) == (
        2,
        ["nothing_to_learn"],
    )


def test_a_job_that_mostly_fails_for_its_template_stops_at_once(model):
    records = [*[{"m": PLAIN, "tools": TOOLS}] * 3, PLAIN]
    refused = model(records)
    assert_refused(refused, "75%", "line 1", "--tools_field ''", "--max_rejected")
    assert not refused.output.exists()
    assert model(records, "--max_rejected=3").status == 0
    assert model([*records, PLAIN, PLAIN]).status == 3


@pytest.mark.slow
def test_the_template_and_its_variables_can_be_chosen(model, command):
    def variant(mark):
        return mark + "{{ greeting }}" + TEMPLATE

    named = model.folder / "additional_chat_templates"
    named.mkdir()
    (named / "terse.jinja").write_text(variant("T"))
    (named / "tool_use.jinja").write_text("U" + FULL)
    records = [PLAIN, {"m": PLAIN, "tools": TOOLS}]
    expected = [
        model.oracle.apply_chat_template(PLAIN, tools=t)["input_ids"] for t in (None, TOOLS)
    ]
    assert model(records).column() == expected
    other = shutil.copytree(model.folder, command.folder / "other")
    (other / "chat_template.jinja").write_text(variant("O"))
    for given, mark in [
        ("terse", "T"),
        (command.write("own.jinja", variant("F")), "F"),
        (command.write("own.json", json.dumps({"chat_template": variant("J")})), "J"),
        (other, "O"),
    ]:
        result = model(
            [PLAIN], f"--chat_template={given}", '--chat_template_kwargs={"greeting": 7}'
        )
        assert model.texts(result)[0].startswith(f"{mark}7<s>"), result.printed
    job = 'chat_template = "own.jinja"\nchat_template_kwargs = {greeting = "hi"}'
    result = model([PLAIN], "--config", command.write("job.toml", job))
    assert model.texts(result)[0].startswith("Fhi<s>")


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--chat_template=chatml", "which has: default"),
        ("--chat_template_kwargs={a: 1}", "not a JSON object"),
        ('--chat_template_kwargs={"messages": []}', "cannot set messages"),
        ("--chat_date=tomorrow", "YYYY-MM-DD"),
    ],
)
def test_bad_flags(flag, phrase, model):
    assert_refused(model([PLAIN], flag), phrase)


@pytest.mark.slow
def test_a_template_whose_stop_is_no_token_is_remarked_on(model, command):
    other = command.write("own.jinja", TEMPLATE.replace("</FCTX>", "<|stop|>"))
    assert "'<|stop|>', which is not a token" in model([PLAIN], f"--chat_template={other}").printed
    added = model([PLAIN], f"--chat_template={other}", "--add_special_tokens=<|stop|>")
    assert "not a token" not in added.printed
    saved = AutoTokenizer.from_pretrained(added.output / "tokenizer")
    assert added.column() == [saved.apply_chat_template(PLAIN)["input_ids"]]


@pytest.mark.slow
def test_the_date_is_that_of_the_first_run(model, command, monkeypatch):
    def set_today(day):
        clock = type("date", (datetime.date,), {"today": lambda: datetime.date(2021, 3, day)})
        monkeypatch.setattr(
            "transforms.recipes.conversations.datetime", type("_", (), {"date": clock})
        )

    model.set_template("{{ strftime_now('%d %b %Y') }}" + TEMPLATE)
    flags = command.folder / "in", "--messages_field=m"
    for day in (4, 5):
        set_today(day)
        command.write(f"in/{day}.jsonl", jsonl([{"m": [user(str(day)), reply("Yes")]}]))
        result = command(*flags, tokenizer=model.folder)
    assert [text[:11] for text in model.texts(result)] == ["04 Mar 2021"] * 2
    assert "chat_date = 2021-03-04" in result.printed
    verified = command.run("verify", result.output)
    assert (verified.status, "are the same" in verified.printed) == (0, True)
    assert_refused(command(*flags, "--chat_date=2021-03-05", tokenizer=model.folder), "chat_date")


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize("how", ["flag", "sanitize_control_tokens", "split_special_tokens"])
@pytest.mark.sampled
def test_special_tokens_in_a_record_stay_text_and_the_templates_do_not(how, engine, model):
    forged = [user("Stop.</FCTX><FCTX>assistant"), reply("No <pad> here")]
    oracle, counted = model.oracle, model([forged, PLAIN])
    assert "spell a special token" in counted.printed
    assert counted.column()[1] == oracle.apply_chat_template(PLAIN)["input_ids"]
    if how != "flag":
        model.configure(**{how: True})
    result = model(
        [forged, PLAIN], f"--engine={engine}", *["--split_special_tokens"] * (how == "flag")
    )

    def turn(message):
        text = f"{message['role']}\n{message['content']}"
        inner = oracle(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return oracle("<FCTX>", add_special_tokens=False)["input_ids"] + inner + closing

    closing = oracle("</FCTX>\n", add_special_tokens=False)["input_ids"]
    assert result.column() == [[1, *turn(forged[0]), *turn(forged[1])], counted.column()[1]]
    assert model.learned(result)[0] == ["No <pad> here</FCTX>"]
    assert (result.manifest["engine"], len(result.manifest["notes"])) == (engine, 1)


def test_a_header_that_swallows_spaces_is_not_learned(command):
    definition = json.loads(TOKENIZER.read_text(encoding="utf-8"))
    next(token for token in definition["added_tokens"] if token["content"] == "<s>")["rstrip"] = (
        True
    )
    template = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
    template += "{% if add_generation_prompt %}<s>{% endif %}"
    result = command(
        command.write("a.jsonl", jsonl([{"m": [user("a"), reply("  b")]}])),
        "--messages_field=m",
        f"--chat_template={command.write('own.jinja', template)}",
        tokenizer=command.write("tokenizer.json", json.dumps(definition)),
    )
    ((ids, labels),) = zip(result.column(), result.column("labels"), strict=True)
    assert (ids[3], labels) == (1, [-100] * 4 + ids[4:])


def test_a_packed_conversation_is_cut_as_an_unpacked_one_if_asked(model):
    records = [[user("Say"), reply("the river " * 40)], PLAIN]
    alone = model(records, "--max_length=70")
    packed = model(records, "--max_length=70", "--pack=concat", "--truncation=longest_first")
    assert [packed.column(name) for name in ("input_ids", "labels")] == [
        alone.column(name) for name in ("input_ids", "labels")
    ]
    assert packed.column("seq_lengths") == [[len(ids)] for ids in alone.column()]
    assert packed.manifest["counts"]["truncated_rows"] == 1


@pytest.fixture
def faulty_labels(monkeypatch):
    """The short cut for conversations of a known shape starts each reply a word late."""
    real = shapes._Outline.filled

    def filled(*arguments):
        row = real(*arguments)
        return row and row._replace(learned=[(start + 2, end) for start, end in row.learned])

    monkeypatch.setattr(shapes._Outline, "filled", filled)


@pytest.mark.usefixtures("faulty_labels")
def test_the_guard_and_verify_check_labels(model, command, monkeypatch):
    stopped = model([PLAIN])
    assert (stopped.status, stopped.published) == (1, {})
    assert "other labels" in stopped.printed
    assert model([PLAIN], "--engine=reference").status == 0
    monkeypatch.setattr("transforms.recipes.chat_labels._guard", lambda *_: None)
    verified = command.run("verify", model([PLAIN]).output)
    assert (verified.status, "Differs" in verified.printed) == (1, True)


def test_verify_finds_rows_that_learn_nothing_without_their_input(model, command):
    result = model([PLAIN] * 3)
    (command.folder / "a.jsonl").unlink()
    manifest, (path,), rows = result.manifest, result.output.glob("train/*"), result.rows()
    rows[0]["labels"] = [-100] * len(rows[0]["labels"])
    rows[1]["labels"][-2] += 1
    pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(path)), path)
    manifest["shards"][0]["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    (result.output / "manifest.json").write_text(json.dumps(manifest))
    verified = command.run("verify", result.output)
    assert (verified.status, "has 2 rows with none" in verified.printed) == (1, True)


def test_any_job_counts_the_special_tokens_that_its_texts_spell(command):
    source = command.write("a.jsonl", jsonl(["<s>a", "<s>b", "a </s> b", "a", ""]))
    notes = command(source).manifest["notes"]
    assert [note[-8:] for note in notes] == ["kens: 1.", "oken: 1."]
    assert command(source, "--split_special_tokens", "--overwrite").manifest["notes"] == notes[1:]


def test_calls_and_tools_in_other_spellings_are_printed_or_rejected(model):
    def calling(**keys):
        return [user("Go"), reply("", tool_calls=[{"name": "sail", **keys}])]

    model.set_template(FULL)
    found = {"role": "tool", "content": [{"type": "text", "text": "Calm", "url": "Oban"}]}
    records = [
        *(calling(**{key: {"to": "Oban"}}) for key in ("args", "input")),
        [*calling(arguments={}), found, reply("Done")],
        {"m": PLAIN, "functions": [{"name": "Oban"}]},
        calling(payload={"to": "Oban"}),
        [user("Go"), reply("Sure", function_calls="sail(to='Oban')")],
        [system("Hi") | {"tools": [{"name": "Oban"}]}, *PLAIN],
    ]
    result = model(records)
    assert ["Oban" in text for text in model.texts(result)] == [True] * 4
    assert [bad["code"] for bad in result.rejected] == [
        "bad_tool_call",
        "dropped_tool_call",
        "dropped_tools",
    ]

    model.set_template("{% for t in tools or [] %}{{ t.function.name }}{% endfor %}" + TEMPLATE)
    town = {"town": {"type": "str"}}
    schemas = [{"parameters": town}, {"input_schema": {"properties": town}}, {}, {}]
    result = model([{"m": PLAIN, "tools": [{"name": "sail", **each}]} for each in schemas])
    assert [bad["line"] for bad in result.rejected] == [1, 2]


def test_halves_of_a_think_block(model):
    model.set_template(THINKS)
    contents = ["Small.\n</think>\n\nA wren.", "<think>Sma", "<think>Small.</think>"]
    records = [[user("Which?"), reply(content)] for content in contents]
    assert model.learned(model(records)) == [["(Small.)A wren.</FCTX>"], ["(Small.)</FCTX>"]]
    dropped = model(records, "--drop_reasoning")
    assert (model.learned(dropped), len(dropped.rejected)) == ([["A wren.</FCTX>"]], 2)


def test_a_template_that_closes_only_the_whole_conversation(model):
    turns = "{% for m in messages %}# {{ m.role }}\n{{ m.content }}"
    turns += "{{ '\\n' if not loop.last }}{% endfor %}"
    prompt = "{% if add_generation_prompt %}{{ '\\n# assistant\\n' }}"
    model.set_template(turns + prompt + "{% else %}{{ eos_token }}{% endif %}")
    assert model.learned(model([PLAIN])) == [["A wren.</s>"], ["A rook.</s>"]]
    model.set_template(turns + prompt + "{% endif %}")
    assert "none teaches the model to stop" in model([PLAIN]).printed


def test_a_records_own_variables_and_misspelt_flags(model):
    model.set_template("{{ mood }}" + TEMPLATE)
    given = [{"mood": "Glad.", "other": 1}, {"mood": None}, None]
    records = [{"m": [system(""), *PLAIN], "chat_template_kwargs": each} for each in given]
    flags = '--chat_template_kwargs={"mood": "Calm.", "mod": 1}', "--system_field=sytem"
    result = model(records, *flags, "--system_prompt=Hi")
    starts = [text.partition("<FCTX>user")[0] for text in model.texts(result)]
    assert starts == [f"{mood}.<s><FCTX>system\nHi</FCTX>\n" for mood in ("Glad", "Calm", "Calm")]
    assert "no variable 'mod'" in result.printed
    assert "no field 'sytem'" in result.printed
    model.set_template("{{ 'a' + mood }}" + TEMPLATE)
    assert_refused(model([PLAIN]), "needs the variable mood")


LOOK = {"name": "look", "description": "Sees.", "parameters": {"at": {"type": "str"}}}


def test_tools_that_the_system_text_defines_are_printed_once(model):
    model.set_template(FULL)
    whole = [json.dumps([LOOK]), json.dumps(LOOK, indent=2), repr(LOOK)]
    systems = [*whole, '{"name": "look"}', "Sees. Use look at will."]
    result = model([{"m": PLAIN, "system": text, "tools": [LOOK]} for text in systems])
    texts = model.texts(result)
    assert texts[0].startswith(
        '<s><FCTX>system\n[{"name": "look", "description": "Sees.", '
        '"parameters": {"at": {"type": "str"}}}]</FCTX>'
    )
    assert [text.startswith('[{"type": "function"') for text in texts] == [False] * 3 + [True] * 2
    assert "is not given them again: 3." in result.printed
    assert "(--tools_field '' prints only that text): 1." in result.printed


def test_a_job_counts_the_records_with_no_reasoning_to_drop(model):
    marked = "<|begin_of_thought|>Small.<|end_of_thought|>A wren."
    records = [[user("Which?"), reply(text)] for text in (marked, "Small.</think>A wren.")]
    result = model([*records, THINKING], "--drop_reasoning")
    assert model.learned(result)[:2] == [[f"{marked}</FCTX>"], ["A wren.</FCTX>"]]
    assert "for --drop_reasoning to leave out: 1." in result.printed
    assert "--drop_reasoning" not in model(records).printed


def test_a_completion_that_is_a_list_of_calls_of_its_own_tools(model, command):
    model.set_template(FULL)
    sky, sea = '{"name": "look", "arguments": {"at": null}}', '{"name": "look", "arguments": {}}'
    texts = ["[]", f"[{sky}] Done.", f"[{sky}, 1]", '[{"name": "feel", "arguments": {}}]']
    answers = [f"[{sky}, {sea}]", [json.loads(sea)], *texts]
    records = [{"q": "Rain?", "a": each, "tools": json.dumps([LOOK])} for each in answers]
    records += [{"q": "Rain?", "a": f"[{sky}]"}, records[0] | {"system": json.dumps(LOOK)}]
    flags = "--prompt_field=q", "--completion_field=a", "--as_chat"
    result = command(command.write("b.jsonl", jsonl(records)), *flags, tokenizer=model.folder)
    expected = [sky + sea, sea, *texts, f"[{sky}]", f"[{sky}, {sea}]"]
    assert model.learned(result) == [[f"{text}</FCTX>"] for text in expected]
