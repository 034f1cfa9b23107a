"""A dataset as it is published: what its files reveal, and how a copy of it opens and loads."""

import datetime
import decimal
import shutil

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tests.chat_tokenizer import CHATML_TEMPLATE, write_chat_tokenizer
from tests.command import assert_refused, jsonl
from tests.conversations import reply, user

SECRET = "patient-4711"
PASSAGE = "The miller counted seven sacks of barley and four sacks of oats before noon"
PRIVATE_DIRECTORIES = (".state", "rejected", "contaminated")


@pytest.fixture
def result(command):
    """The result of a job with two sources, a local template, and every kind of unused record."""
    tokenizer = write_chat_tokenizer(command.folder / "model")
    command.write("templates/chat.jinja", CHATML_TEMPLATE)
    command.write("evaluation/e.txt", f"{PASSAGE}\nShort.")
    command.write("in/texts.jsonl", jsonl(["a mill", "a river", PASSAGE, {"text": [SECRET]}]))
    chats = [[user("a"), reply("b")], [user("c"), reply("d")], [{"role": SECRET, "content": "e"}]]
    command.write("in/chats.jsonl", jsonl({"m": chat} for chat in chats))
    config = """columns = "input_ids,labels"
        decontaminate = "evaluation"
        max_rejected = 2
        [[source]]
        input = "in/texts.jsonl"
        [[source]]
        input = "in/chats.jsonl"
        messages_field = "m"
        """
    flags = f"--config={command.write('job.toml', config)}"
    template_flag = f"--chat_template={command.folder / 'templates/chat.jinja'}"
    return command(None, flags, template_flag, tokenizer=tokenizer)


def copy_for_publishing(result):
    ignore = shutil.ignore_patterns(*PRIVATE_DIRECTORIES)
    return shutil.copytree(result.output, result.output.with_name("copy"), ignore=ignore)


def test_published_files_have_no_local_path_and_no_rejected_text(result, command):
    assert (result.status, result.printed.count(SECRET)) == (0, 2), result.printed
    files = [path for path in copy_for_publishing(result).rglob("*") if path.is_file()]
    assert len(files) == 5
    for path in files:
        assert SECRET.encode() not in path.read_bytes(), path
        assert str(command.folder.parent).encode() not in path.read_bytes(), path


def test_a_published_copy_verifies_and_shows_its_tokens(result, command):
    copy = copy_for_publishing(result)
    (copy / "train/index.json").write_text("{}")
    verified = command.run("verify", copy)
    assert verified.status == 0, verified.printed
    inspected = command.run("inspect", copy, "--rows=4")
    assert (inspected.status, "'<|im_end|>'" in inspected.printed) == (0, True), inspected.printed


@pytest.mark.parametrize(
    ("path", "content", "finding"),
    [
        ("tokenizer/tokenizer.json", "{}", "Damaged"),
        ("tokenizer/tokenizer_config.json", None, "Missing"),
        ("train/more.parquet", "", "Extra"),
    ],
)
def test_verify_checks_the_tokenizer_and_extra_shards(path, content, finding, result, command):
    copy = copy_for_publishing(result)
    if content is None:
        (copy / path).unlink()
    else:
        (copy / path).write_text(content)
    verified = command.run("verify", copy)
    assert (verified.status, f"{finding}: {path}" in verified.printed) == (1, True)


def test_a_working_directory_must_keep_its_rejected_records(result, command):
    shutil.rmtree(result.output / "rejected")
    assert "Missing: rejected/" in command.run("verify", result.output).printed


@pytest.mark.parametrize(
    "address",
    [
        "s3://AKIAEXAMPLE:top/secret@bucket/in",
        "s3://bucket/in?secret_key=topsecret",
        "https://AKIAEXAMPLE:topsecret@example.com/a.jsonl",
    ],
)
@pytest.mark.parametrize("flag", ["input", "output", "decontaminate"])
def test_credentials_in_an_address_are_redacted(address, flag, command):
    result = command(command.write("a.txt", "a"), f"--{flag}={address}")
    assert_refused(result, "***")
    assert "AKIAEXAMPLE" not in result.printed
    assert "secret@" not in result.printed
    assert "topsecret" not in result.printed


CARD_EDITS = {
    "text": lambda card: f"{card}\nMade for our model.\n",
    "front matter": lambda card: card.replace("tags:", "# Ask first.\nlicense: mit\ntags:", 1),
    "replaced": lambda card: "Made for our model.\n",
    "line ends": lambda card: card.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("edit", CARD_EDITS)
def test_an_edited_card_keeps_its_text_and_serves_new_rows(edit, command):
    directory = command.write("in/a.txt", "one").parent
    card = command(directory).output / "README.md"
    edited_text = CARD_EDITS[edit](card.read_text())
    card.write_bytes(edited_text.encode())
    command(directory)
    assert len(datasets.load_dataset(str(card.parent), split="train")) == 1
    command.write("in/b.txt", "two")
    command(directory)
    assert len(datasets.load_dataset(str(card.parent), split="train")) == 2
    front_matter, text = card.read_bytes().decode().split("---", 2)[1:]
    assert edited_text.endswith(text.lstrip())
    assert ("# Ask first." in front_matter) == (edit == "front matter")
    assert yaml.safe_load(front_matter).get("license") == (
        "mit" if edit == "front matter" else None
    )


def test_a_readme_that_was_never_a_card_is_untouched(command):
    readme = command.write("out/README.md", "Our notes.\n")
    assert command(command.write("a.txt", "one")).status == 0
    assert readme.read_text() == "Our notes.\n"


PRICE = decimal.Decimal("1.25")
ENTRIES = [{"key": "a", "value": 1}]
KEPT_COLUMNS = {
    "map": (pa.map_(pa.string(), pa.int32()), [("a", 1)], ENTRIES),
    "nested_map": (
        pa.list_(pa.struct({"m": pa.map_(pa.string(), pa.int8())})),
        [{"m": [("a", 1)]}],
        [{"m": ENTRIES}],
    ),
    "decimal32": (pa.decimal32(5, 2), PRICE, PRICE),
    "decimal64": (pa.list_(pa.decimal64(12, 2)), [PRICE], [PRICE]),
    "decimal256": (pa.decimal256(20, 2), PRICE, PRICE),
    "fixed_binary": (pa.binary(2), b"ab", b"ab"),
    "uuid": (pa.uuid(), b"a" * 16, b"a" * 16),
    "duration": (pa.duration("s"), datetime.timedelta(seconds=3), datetime.timedelta(seconds=3)),
    "date64": (pa.date64(), datetime.date(2020, 1, 2), datetime.date(2020, 1, 2)),
    "list_view": (pa.list_view(pa.string_view()), ["a"], ["a"]),
}


@pytest.mark.parametrize("output_format", ["parquet", "arrow"])
def test_datasets_loads_every_kept_type(output_format, command):
    columns = {
        name: pa.array([value, None], kind) for name, (kind, value, _) in KEPT_COLUMNS.items()
    }
    pq.write_table(pa.table({"text": ["a", "b"], **columns}), command.folder / "a.parquet")
    flags = f"--keep_fields={','.join(columns)}", f"--output_format={output_format}"
    result = command(command.folder / "a.parquet", *flags)
    assert result.status == 0, result.printed
    first, second = datasets.load_dataset(str(result.output), split="train").select_columns(
        list(columns)
    )
    assert first == {name: expected for name, (_, _, expected) in KEPT_COLUMNS.items()}
    assert second == dict.fromkeys(columns)
