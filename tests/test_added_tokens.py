"""`--add_special_tokens`, and the tokenizer that is saved with the dataset."""

import apache_beam as beam
import pytest
from transformers import AutoTokenizer

from tests import kinds, texts
from tests.command import TOKENIZER, assert_refused, jsonl
from transforms import Tokenize, WriteShards

NEW = ["<think>", "[E1]", "the", "<E1>x", "▁é"]


@pytest.mark.parametrize("name", kinds.OF_EACH_FAMILY)
@pytest.mark.sampled
def test_ids_are_those_of_transformers_and_of_the_saved_tokenizer(name, folders, command):
    source = folders.get(name, name)
    expected = AutoTokenizer.from_pretrained(source)
    tokens = [*NEW, expected.all_special_tokens[-1]]
    expected.add_special_tokens(
        {"extra_special_tokens": tokens}, replace_extra_special_tokens=False
    )
    # A saved Unigram tokenizer has rounded scores, which break the ties in a run of dashes.
    lines = [line for line in texts.hostile(2, 300, tokens) if "---" not in line]
    flags = f"--add_special_tokens={','.join(tokens)}", "--as_transformers"
    result = command(command.write("a.jsonl", jsonl(lines)), *flags, tokenizer=source)
    saved = AutoTokenizer.from_pretrained(result.output / "tokenizer")
    assert result.column() == expected(lines)["input_ids"] == saved(lines)["input_ids"]
    assert (len(saved), saved.special_tokens_map) == (len(expected), expected.special_tokens_map)
    assert saved.chat_template == expected.chat_template
    assert result.manifest["engine"] == "fast"


def test_a_new_token_can_pad_and_end_and_is_part_of_the_job(command):
    source = command.write("a.txt", "a")
    flags = "--pack=concat", "--max_length=5", "--padding=max_length", "--pad_token=<p>"
    result = command(source, *flags, "--end_token=<e>", "--add_special_tokens=<e>,<p>")
    saved = AutoTokenizer.from_pretrained(result.output / "tokenizer")
    assert saved.convert_ids_to_tokens(result.column()[0][2:]) == ["<e>", "<p>", "<p>"]
    assert command.run("verify", result.output).status == 0
    assert_refused(command(source, *flags, "--add_special_tokens=<p>"), "other settings")
    assert command(source, "--overwrite").status == 0
    assert "<e>" not in AutoTokenizer.from_pretrained(result.output / "tokenizer").get_vocab()


def test_a_users_own_tokenizer_is_never_replaced(command):
    own = command.write("out/tokenizer/tokenizer.json", TOKENIZER.read_bytes())
    source = command.write("a.txt", "a")
    assert_refused(command(source, "--add_special_tokens=<x>"), "not tokenbeam's")
    assert [command(source, *flags).status for flags in ([], ["--overwrite"])] == [0, 0]
    assert own.read_bytes() == TOKENIZER.read_bytes()


@pytest.mark.slow
def test_a_pipeline_of_ones_own_saves_it_too(tmp_path):
    with beam.Pipeline("FnApiRunner") as pipeline:
        tokenize = Tokenize(TOKENIZER, add_special_tokens=["<x>"])
        pipeline | beam.Create(["a<x>"]) | tokenize | WriteShards(tmp_path)
    assert "<x>" in AutoTokenizer.from_pretrained(tmp_path / "tokenizer").all_special_tokens
