"""Flags, job files, messages and the sample."""

import os
import pty
import re

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from pipeline import options
from tests import texts
from tests.command import TOKENIZER, assert_refused, ids_of, jsonl
from tests.texts import CONFIGS
from transforms.core.options import options_of
from transforms.recipes import RECIPES


def test_the_bare_command_runs_offline_and_twice(command):
    for _ in range(2):
        process = command.start("--runner=DirectRunner", env=os.environ | {"HF_HUB_OFFLINE": "1"})
        result = command.wait(process, "tokenbeam-sample")
        assert (result.status, result.column()) == (0, ids_of(texts.SAMPLE)), result.printed
        assert "bundled sample" in result.printed
        assert "100% 1.94kB of 1.94kB" in result.printed
        assert "\r" not in result.printed
        assert "WARNING" not in result.printed


@pytest.mark.slow
def test_a_terminal_gets_a_bar(command):
    screen, terminal = pty.openpty()
    command.wait(command.start(stderr=terminal))
    os.close(terminal)
    assert b"\r100%|" in os.read(screen, 2**16)
    os.close(screen)


def test_flags_win_over_a_job_file_whose_paths_start_beside_it(command):
    command.write("job/data/a.jsonl", jsonl([{"body": "the river rose", "id": 4}]))
    command.write("job/t.json", TOKENIZER.read_bytes())
    settings = 'input = "data"\noutput = "../out"\ntokenizer = "t.json"\n'
    settings += 'text_field = "body"\nkeep_fields = ["id"]\n'
    job = command.write(
        "job/job.toml", settings + 'max_length = 3\noverflow = true\nrunner = "DirectRunner"\n'
    )
    result = command.run("--config", job, "--max_length", 4, "--overflow=false")
    assert result.rows() == [
        {"input_ids": [*ids_of(["the river rose"])[0][:3], 2], "attention_mask": [1] * 4, "id": 4}
    ]


@pytest.mark.parametrize("job", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.stem)
def test_shipped_job_files_are_valid(job):
    own_input = ["--input=a"] * ("[[source]]" not in job.read_text())
    parsed = options.parse(["--config", str(job), *own_input, "--output=b"])
    assert parsed.job.tokenizer.startswith(str(CONFIGS)) or parsed.job.tokenizer.count("/") == 1


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--max_lenght=8", "Did you mean --max_length?"),
        ("--runer=Direct", "Did you mean --runner_option or --runner?"),
        ("--direct_num_worker=1", "Did you mean --direct_num_workers?"),
        ("--max_length=many", "'many'"),
        ("--max_length=0", "at least 1"),
        ("--padding=yes", "longest"),
        ("--encoding=klingon", "klingon"),
        ("--runner=DaskRunner", "DaskRunner"),
        ("--runner=NoRunner", "NoRunner"),
        ("--tokenizer=/no/such/folder", "does not exist"),
        ("--output=ftp://host/x", "s3://"),
        ("--config=none.toml", "none.toml"),
        ("--pair_field=b", "plain text"),
    ],
)
def test_mistakes_stop_the_job_before_any_work(flag, phrase, command):
    result = command(command.write("a.txt", "a"), flag)
    assert_refused(result, phrase)
    assert not result.output.exists()


def test_other_mistakes(command):
    source = command.write("a.txt", "a")
    assert_refused(command(source, tokenizer=None), "--tokenizer is missing")
    assert_refused(command(source, output="a.txt"), "Cannot write")
    assert_refused(
        command(source, "--config", command.write("j.toml", "max_len = 3")),
        "Did you mean max_length?",
    )
    assert_refused(
        command(source, "--config", command.write("j.toml", 'shuffle = "no"')), "true or false"
    )


def test_data_cannot_act_on_the_terminal(command):
    source = command.write("a\x1b[2J\n.jsonl", jsonl(["a", "b", {"\x1b]0;x\x07\u202e": 1}]))
    printed = command(source).printed
    assert "a\\x1b[2J\\n.jsonl:3" in printed
    assert not set(printed) & set("\x1b\x07\u202e")


def test_the_summary_names_the_engine_and_why(command):
    changed = TOKENIZER.read_text(encoding="utf-8").replace(
        '"normalizer":null', '"normalizer":{"type":"ByteLevel"}'
    )
    printed = command(
        command.write("a.txt", "a"), tokenizer=command.write("t.json", changed)
    ).printed
    assert "Engine: reference; 100.00% of the text" in printed
    assert "ByteLevel normalizer" in printed


@pytest.mark.hub
def test_a_job_says_which_ids_it_gives(command):
    source, name = (
        command.write("a.jsonl", jsonl(["Steps:\n\n1. Mix"])),
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    )
    own = command(source, tokenizer=name)
    theirs = command(source, "--as_transformers", tokenizer=name, output="b")
    assert theirs.column() == [AutoTokenizer.from_pretrained(name)("Steps:\n\n1. Mix")["input_ids"]]
    assert own.column() == [Tokenizer.from_pretrained(name).encode("Steps:\n\n1. Mix").ids]
    assert own.column() != theirs.column()
    (note,) = own.manifest["notes"]
    assert ("--as_transformers" in note, note in own.printed, theirs.manifest["notes"]) == (
        True,
        True,
        [],
    )
    assert f"at commit {own.manifest['tokenizer']['revision']}" in own.printed


def test_help_has_each_recipes_flags_under_its_name(capsys):
    with pytest.raises(SystemExit):
        options.parse(["--help"])
    sections = re.split(r"(?m)^(\w[\w ]+):$", capsys.readouterr().out)
    under = dict(zip(sections[1::2], sections[2::2], strict=True))
    for kind in RECIPES:
        for flag in options_of(kind):
            is_general = flag.group not in [each.name for each in RECIPES]
            assert f"--{flag.name}" in under[flag.group if is_general else kind.name]
