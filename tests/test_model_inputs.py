"""Targets, positions, answers and classes, compared with what the model or transformers expects."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

import tokenbeam
from tests import stand_ins
from tests.command import ORACLE, TOKENIZER, assert_refused, jsonl
from tests.texts import CONFIGS

LANGUAGES = {
    "MBartTokenizer": ("en_XX", "de_DE"),
    "MBart50Tokenizer": ("en_XX", "de_DE"),
    "NllbTokenizer": ("eng_Latn", "deu_Latn"),
    "SeamlessM4TTokenizer": ("eng", "deu"),
}
TRANSLATIONS = [{"text": "the river", "de": "der Fluss"}, {"text": "a mill", "de": ""}]


def write_translation_tokenizer(directory, class_name, **config):
    directory.mkdir()
    model_type = "bpe" if class_name.startswith(("Nllb", "Seamless")) else "unigram"
    model = stand_ins.sentencepiece_model(0, model_type=model_type)
    (directory / "sentencepiece.bpe.model").write_bytes(model)
    source_language, target_language = LANGUAGES[class_name]
    settings = {
        "tokenizer_class": class_name,
        "src_lang": source_language,
        "tgt_lang": target_language,
    }
    if model_type == "bpe":
        settings["additional_special_tokens"] = ["__eng__", "__deu__", "eng_Latn", "deu_Latn"]
    (directory / "tokenizer_config.json").write_text(json.dumps(settings | config))
    return directory


@pytest.mark.parametrize(
    ("class_name", "config"),
    [*((name, {}) for name in LANGUAGES), ("NllbTokenizer", {"legacy_behaviour": True})],
)
@pytest.mark.sampled
def test_targets_are_encoded_in_target_mode(class_name, config, command):
    tokenizer = write_translation_tokenizer(command.folder / "model", class_name, **config)
    source = command.write("a.jsonl", jsonl(TRANSLATIONS))
    flags = "--target_field=de", "--max_length=5", "--as_transformers"
    result = command(source, *flags, tokenizer=tokenizer)
    oracle = AutoTokenizer.from_pretrained(tokenizer)
    sources, targets = ([record[name] for record in TRANSLATIONS] for name in ("text", "de"))
    expected = oracle(sources, text_target=targets, truncation=True, max_length=5)
    assert oracle("")["input_ids"] != expected["labels"][1]
    assert {name: result.column(name) for name in result.rows()[0]} == dict(expected)
    assert command.run("verify", result.output).status == 0


def test_a_missing_target_language_is_refused(command):
    tokenizer = write_translation_tokenizer(command.folder / "m", "MBart50Tokenizer", tgt_lang=None)
    source = command.write("a.jsonl", jsonl(TRANSLATIONS))
    assert_refused(command(source, "--target_field=de", tokenizer=tokenizer), "tgt_lang")
    flags = "--target_field=de", "--target_template=de_DE {text} </s>"
    assert command(source, *flags, tokenizer=tokenizer).status == 0


@pytest.mark.torch
@pytest.mark.parametrize("name", ["codet5-context", "wangchanberta"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_position_ids_are_those_that_roberta_computes(name, side, folders):
    import torch
    from transformers.models.roberta.modeling_roberta import RobertaEmbeddings

    options = {"columns": "input_ids,position_ids", "padding": "longest", "padding_side": side}
    table = tokenbeam.tokenize(
        ["a mill", "the river <pad> rose again", ""], folders[name], **options
    )
    pad_id = AutoTokenizer.from_pretrained(folders[name]).pad_token_id
    ids = torch.tensor(table["input_ids"].to_pylist())
    expected = RobertaEmbeddings.create_position_ids_from_input_ids(ids, pad_id)
    assert table["position_ids"].to_pylist() == expected.tolist()


@pytest.mark.parametrize(("model_type", "first_position"), [("camembert", 2), ("bert", 0)])
def test_the_model_type_decides_the_first_position(model_type, first_position, folders, tmp_path):
    tokenizer = shutil.copytree(folders["wangchanberta"], tmp_path / "model")
    (tokenizer / "config.json").write_text(json.dumps({"model_type": model_type}))
    options = {"columns": "input_ids,position_ids,seq_lengths", "pack": "concat", "max_length": 64}
    (row,) = tokenbeam.tokenize(["a mill", "the river"], tokenizer, **options).to_pylist()
    expected = [first_position + i for length in row["seq_lengths"] for i in range(length)]
    assert row["position_ids"] == expected


def test_answers_get_a_stride_and_are_counted_if_no_window_has_them(command):
    words = [f"w{number}" for number in range(60)]
    context = " ".join(words)
    answers = [*words[10:50], " ".join(words[10:50])]
    records = [
        {"id": str(number), "q": "?", "c": context, "a": {"text": text, "answer_start": start}}
        for number, text in enumerate(answers)
        for start in [context.index(text)]
    ]
    flags = "--text_field=q", "--pair_field=c", "--answers_field=a", "--max_length=30"
    result = command(command.write("a.jsonl", jsonl(records)), *flags)
    found = {
        int(row["id"]): ORACLE.decode(
            row["input_ids"][row["start_positions"] : row["end_positions"] + 1]
        )
        for row in result.rows()
        if row["start_positions"]
    }
    assert {number: text.strip() for number, text in found.items()} == dict(enumerate(answers[:-1]))
    assert result.manifest["settings"]["stride"] == 10
    assert "have an answer that fits no window" in result.manifest["notes"][0]
    assert result.manifest["notes"][0].endswith(": 1.")


def test_unknown_tokens_in_targets_are_counted(command):
    source = command.write("a.jsonl", jsonl([{"text": "hello world", "target": "odd hello"}]))
    tokenizer = CONFIGS / "wordpiece-minimal" / "tokenizer.json"
    result = command(source, "--target_field=target", tokenizer=tokenizer)
    assert result.column("labels") == [[2, 1, 5, 3]]
    assert "Unknown tokens: 12.50%" in result.printed


@pytest.mark.parametrize(("sentence_limit", "expected_count"), [(None, 1), (16, 2)])
def test_rows_longer_than_the_model_takes_are_counted(sentence_limit, expected_count, command):
    command.write("model/tokenizer.json", TOKENIZER.read_bytes())
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 64}
    tokenizer = command.write("model/tokenizer_config.json", json.dumps(config)).parent
    if sentence_limit:
        command.write("model/sentence_bert_config.json", json.dumps({"max_seq_length": 16}))
    source = command.write("a.jsonl", jsonl(["a", " a" * 30, " a" * 100]))
    result = command(source, tokenizer=tokenizer)
    assert result.manifest["counts"]["overlong_rows"] == expected_count
    assert f"Give --max_length {sentence_limit or 64}" in result.printed
    truncated = command(source, "--truncation=longest_first", tokenizer=tokenizer, output="cut")
    assert max(map(len, truncated.column())) == (sentence_limit or 64)
    assert truncated.manifest["notes"] == []


def test_special_tokens_that_a_text_already_has_are_not_doubled():
    (expected,) = tokenbeam.tokenize(["a mill"], TOKENIZER)["input_ids"].to_pylist()
    table = tokenbeam.tokenize(["<s>a mill", "<s>a mill</s>"], TOKENIZER)
    assert table["input_ids"].to_pylist() == [expected, expected]


STAR_FLAGS = "--label_field=stars", "--label_names=awful,poor,fair,good,great"


@pytest.mark.parametrize("repeat_count", [1, 60_000], ids=["small", "sorted"])
def test_labels_that_count_from_one_are_refused(repeat_count, command):
    rows = "".join(f"A review of some length.,{stars}\n" * repeat_count for stars in (1, 3, 5))
    source = command.write("a.csv", f"text,stars\n{rows}")
    assert_refused(command(source, *STAR_FLAGS, "--max_rejected=999999"), "begin at 0", "1,2,3,4,5")
    assert not (command.folder / "out").exists()


def test_a_stray_label_among_zero_based_ones_is_only_rejected(command):
    result = command(command.write("a.csv", "text,stars\na,0\nb,4\nc,5\n"), *STAR_FLAGS)
    assert (result.status, result.column("labels")) == (3, [0, 4])


def test_tags_that_count_from_one_and_binary_vectors_are_refused():
    options = {"words_field": "words", "tags_field": "tags", "label_names": ["O", "B"]}
    with pytest.raises(tokenbeam.UsageError, match="begin at 0"):
        tokenbeam.tokenize([{"words": ["a", "b"], "tags": [1, 2]}], TOKENIZER, **options)
    options = {"label_field": "y", "label_names": ["a", "b"], "label_type": "multi"}
    records = [{"text": "a", "y": [0, 1]}, {"text": "b", "y": [1, 0]}]
    with pytest.raises(tokenbeam.UsageError, match="multi-hot"):
        tokenbeam.tokenize(records, TOKENIZER, **options)
