"""What `--tokenizer` means, and the faults of the libraries that must not get through."""

import dataclasses
import json
import pickle
import random
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
from transformers import AutoTokenizer

from tests import stand_ins, texts
from tests.command import assert_refused, jsonl
from tests.kinds import HUB, oracle
from tests.stand_ins import BERT_SPECIALS, NAMES, trained, write_definition
from tests.texts import CONFIGS
from transforms.core.errors import UsageError
from transforms.storage import Location
from transforms.tokenizer import Spec, load, resolve

CLASS_BASED = [name for name in NAMES if name != "wordpiece-minimal"]
REMOTE = '{"tokenizer_class": "Mine", "auto_map": {"AutoTokenizer": ["mine.Mine", null]}}'
NO_NUMBER = '{"tokenizer_class": "BertTokenizer", "model_max_length": "long"}'
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"


def config_of(name):
    return (CONFIGS / name / "tokenizer_config.json").read_text()


@pytest.mark.parametrize("name", CLASS_BASED)
@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.sampled
def test_a_titled_config_with_a_separate_vocabulary(name, engine, folders, tmp_path):
    titled = tmp_path / "settings.txt"
    titled.write_text(
        f"\ufefftokenizer_config.json\n\n{config_of(name)}", newline="\r\n", encoding="utf-8"
    )
    declared = {
        token["content"]: int(id_)
        for id_, token in json.loads(config_of(name))["added_tokens_decoder"].items()
    }
    found = load(titled, folders[name], engine=engine).encode(list(declared)).to_pylist()
    assert found == [[id_] for id_ in declared.values()]


@pytest.mark.parametrize(
    ("name", "file"),
    [("bert-cased", "vocab.txt"), ("indicbart", "spiece.model"), ("codet5-context", "vocab.json")],
)
def test_a_vocabulary_file_under_any_name(name, file, folders, tmp_path):
    copied = shutil.copytree(folders[name], tmp_path / "copy")
    renamed = (copied / file).rename(copied / "mine")
    assert load(CONFIGS / name, renamed).encode(texts.SAMPLE) == load(folders[name]).encode(
        texts.SAMPLE
    )


@pytest.mark.parametrize("name", CLASS_BASED)
@pytest.mark.sampled
def test_each_job_file_gives_what_transformers_gives(name, folders, command):
    batch = [*texts.SAMPLE, " ".join(texts.SAMPLE * 2), ""]
    result = command(
        command.write("a.jsonl", jsonl(batch)),
        "--config",
        CONFIGS / f"{name}.toml",
        "--vocab",
        folders[name],
        tokenizer=None,
    )
    call = {
        "bert-cased": {"max_length": 512, "truncation": True},
        "codet5-context": {"truncation": True},
        "wangchanberta": {"max_length": 128, "truncation": True, "padding": "max_length"},
    }.get(name, {})
    expected = AutoTokenizer.from_pretrained(folders[name])(batch, **call)
    assert result.rows() == [
        dict(zip(expected, row, strict=True)) for row in zip(*expected.values(), strict=True)
    ]
    assert "Engine: fast" in result.printed


def test_a_config_cuts_nothing_unless_asked(folders, command):
    source = command.write("a.txt", "word " * 600)
    assert len(command(source, tokenizer=folders["wangchanberta"]).column()[0]) > 600
    asked = command(
        source, "--truncation=only_first", tokenizer=folders["wangchanberta"], output="b"
    )
    assert len(asked.column()[0]) == 128
    assert "max_length = 128  (tokenizer)" in asked.printed


def test_the_minimal_wordpiece_file(command):
    def run(records, *flags):
        return command(
            command.write("a.jsonl", jsonl(records)),
            "--overwrite",
            "--config",
            CONFIGS / "wordpiece-minimal.toml",
            *flags,
            tokenizer=None,
        )

    batch = run(["hello world", "hello", "Hello world!"])
    assert batch.column() == [[2, 5, 6, 3, 0], [2, 5, 3, 0, 0], [2, 1, 6, 1, 3]]
    assert batch.column("attention_mask")[1] == [1, 1, 1, 0, 0]
    pair = run([{"text": "hello", "b": "world"}], "--pair_field=b")
    assert (pair.column(), pair.column("token_type_ids")) == ([[2, 5, 3, 6, 3]], [[0, 0, 0, 1, 1]])
    assert run(["hello " * 600]).column() == [[2, *[5] * 510, 3]]
    assert run(["hello " * 600, ""], "--truncation=none", "--padding=none").column() == [
        [2, *[5] * 600, 3],
        [2, 3],
    ]
    assert run(["hello " * 600], "--pack=concat", "--max_length=600").column()[1] == [5, 3]


def test_a_definition_runs_with_its_own_blocks_whatever_lies_beside_it(folders, command):
    saved = AutoTokenizer.from_pretrained(folders["bert-cased"]).backend_tokenizer
    saved.enable_truncation(6, direction="left")
    saved.enable_padding(direction="left", length=9, pad_id=4, pad_type_id=1, pad_to_multiple_of=4)
    command.write(
        "t/tokenizer_config.json", '{"tokenizer_class": "BertTokenizer", "do_lower_case": true}'
    )
    path = command.write("t/tokenizer.json", saved.to_str())
    result = command(command.write("a.txt", "\n".join(texts.SAMPLE)), tokenizer=path)
    expected = saved.encode_batch(texts.SAMPLE)
    assert result.rows() == [
        {"input_ids": e.ids, "attention_mask": e.attention_mask, "token_type_ids": e.type_ids}
        for e in expected
    ]


def test_indicbart_keeps_vowel_signs(folders):
    first, second = load(folders["indicbart"]).encode(["कुल", "कल"]).to_pylist()
    assert first != second


@pytest.mark.parametrize("name", CLASS_BASED)
def test_no_vocabulary_is_an_error(name):
    with pytest.raises(UsageError, match=r"no vocabulary.*--vocab"):
        load(CONFIGS / name)


def test_a_moved_id_is_an_error(tmp_path):
    stand_ins.write_code_vocabulary(tmp_path, 32000)
    with pytest.raises(UsageError, match=r"'<FCTX>' as id 32100.*would be 32000"):
        load(CONFIGS / "codet5-context", tmp_path)


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.sampled
def test_unigram_scores_arrive_bit_for_bit(engine, tmp_path):
    """Each word is a near tie between one piece and two, which the last bit of a score decides."""
    rng, words = random.Random(0), []
    vocab = [[token, 0.0] for token in ("<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]")]
    for n in range(300):
        left, right, a, b = chr(0x4E00 + n), chr(0x5E00 + n), -rng.uniform(5, 9), -rng.uniform(5, 9)
        vocab += [[f"▁{left}", a], [right, b], [f"▁{left}{right}", a + b]]
        words.append(left + right)
    write_definition(tmp_path / "tokenizer.json", {"type": "Unigram", "unk_id": 1, "vocab": vocab})
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "AlbertTokenizer"}')

    def ids(tokenizer):
        return [
            encoding.ids for encoding in tokenizer.encode_batch(words, add_special_tokens=False)
        ]

    original = AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
    assert ids(pickle.loads(pickle.dumps(original))) != ids(original)
    shipped = pickle.loads(pickle.dumps(load(tmp_path, engine=engine)))
    assert shipped.encode(words).to_pylist() == ids(original)


def test_an_edited_file_is_loaded_anew(folders, tmp_path):
    folder = shutil.copytree(folders["bert-cased"], tmp_path / "t")
    before = load(folder).encode(["The"])
    (folder / "tokenizer_config.json").write_text(
        config_of("bert-cased").replace('"do_lower_case": false', '"do_lower_case": true')
    )
    assert before != load(folder).encode(["The"]) == load(folder).encode(["the"])


@pytest.mark.slow
def test_a_second_load_imports_neither_transformers_nor_beam(folders):
    load(folders["indicbart"])
    script = "import sys; from transforms.tokenizer import load\n"
    script += "load(sys.argv[1]).encode(['a']); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script, folders["indicbart"]], text=True
    ).split()
    assert not {"transformers", "apache_beam"} & set(modules)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("[PAD]\n[UNK]\n", "--vocab"),
        ('{"hello": 0, "token": 1}', "neither"),
        ('{"model": {"type": "BPE"}}', "not a usable"),
        ('{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": [], "dropout": 0.1}}', "dropout"),
        ('{"model": {"type": "BPE", "vocab"', "not valid JSON"),
        ("", "neither"),
        (POINTER, "Git LFS pointer"),
        (b"\n\x0e\n\x05<unk>\x15\x00", "not a usable SentencePiece model"),
        ('{"config": {"pattern": "a"}, "vocab": []}', "lacks 'default_num_special_tokens'"),
        ("IQ== 0\nIg== 1\n", "does not say how text is split"),
        ('{"tokenizer_class": "ByT5Tokenizer"}', "without the tokenizers library"),
    ],
)
def test_an_unusable_tokenizer(content, phrase, command):
    result = command(command.write("a.txt", "a"), tokenizer=command.write("t/file", content))
    assert_refused(result, phrase)
    assert not result.output.exists()


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("bert-cased", "vocab.txt"),
        ("bert-cased", "tokenizer.json"),
        ("bert-cased", "tokenizer_config.json"),
        ("indicbart", "spiece.model"),
        ("codet5-context", "merges.txt"),
    ],
)
def test_a_pointer_in_place_of_a_file(name, file, folders, tmp_path):
    folder = shutil.copytree(folders[name], tmp_path / "t")
    (folder / file).write_text(POINTER)
    with pytest.raises(UsageError, match=f"{file} is a Git LFS pointer"):
        load(folder)


@pytest.mark.parametrize(
    ("name", "file", "content", "phrase"),
    [
        ("indicbart", "spiece.model", "cut short", "not a usable SentencePiece model"),
        ("codet5-context", "merges.txt", None, "needs merges.txt"),
        ("bert-cased", "tokenizer.json", '{"model": {}}', "not a usable tokenizer.json"),
        ("bert-cased", "tokenizer_config.json", REMOTE, "needs remote code"),
        ("bert-cased", "tokenizer_config.json", NO_NUMBER, "not a number"),
    ],
)
def test_a_damaged_folder(name, file, content, phrase, folders, command):
    folder = shutil.copytree(folders[name], command.folder / "t")
    if content:
        (folder / file).write_text(content)
    else:
        (folder / file).unlink()
    assert_refused(command(command.write("a.txt", "a"), tokenizer=folder), phrase)


@pytest.mark.parametrize(
    ("name", "model_type"),
    [("bert-cased", "bert"), ("codet5-context", "gpt2"), ("wangchanberta", "xlm-roberta")],
)
@pytest.mark.parametrize("config", [None, {}, {"model_max_length": 99}, {"do_lower_case": False}])
@pytest.mark.sampled
def test_a_folder_whose_class_is_implied(name, model_type, config, folders, tmp_path):
    """XLM-R's class shifts the ids of its SentencePiece model."""
    folder = shutil.copytree(folders[name], tmp_path / "t")
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "tokenizer_config.json").unlink()
    if config is not None:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    elif model_type == "bert":
        with pytest.raises(UsageError, match="cased vocabulary"):
            load(folder)
        vocabulary = folder / "vocab.txt"
        words = vocabulary.read_text(encoding="utf-8").split("\n")
        uncased = (word for word in words if word == word.lower() or word in BERT_SPECIALS)
        vocabulary.write_text("\n".join(uncased), encoding="utf-8")
    expected = AutoTokenizer.from_pretrained(folder)(texts.SAMPLE, add_special_tokens=False)
    tokenizer = load(folder, engine="reference")
    assert tokenizer.encode(texts.SAMPLE).to_pylist() == expected["input_ids"]
    assert tokenizer.spec.departures == ()


def test_a_vocabulary_with_braces_is_not_taken_for_json(tmp_path):
    (tmp_path / "mine").write_text("\n".join([*stand_ins.BERT_SPECIALS, "{", "}", '"', "a"]))
    assert load(CONFIGS / "bert-cased", tmp_path / "mine").encode(["a}"]).to_pylist() == [[8, 6]]


@pytest.mark.parametrize("name", ["bert-cased", "codet5-context"])
def test_a_vocabulary_alone_says_too_little(name, folders, command):
    folder = shutil.copytree(folders[name], command.folder / "t")
    (folder / "tokenizer_config.json").unlink()
    result = command(command.write("a.txt", "a"), tokenizer=folder)
    assert_refused(result, "does not say how text is cased and split", "--vocab")


@pytest.mark.parametrize(
    ("name", "other", "file"),
    [("bert-cased", "indicbart", "spiece.model"), ("indicbart", "bert-cased", "vocab.txt")],
)
def test_a_vocabulary_of_another_kind(name, other, file, folders):
    with pytest.raises(UsageError):
        load(CONFIGS / name, folders[other] / file)


def test_what_only_informs_is_stored_but_does_not_change_the_digest(tmp_path):
    plain = resolve(CONFIGS / "wordpiece-minimal")
    spec = dataclasses.replace(plain, departures=("It departs.",), revision="abc")
    stored, file = json.loads(json.dumps(spec.to_json())), Location.parse(tmp_path)
    assert Spec.from_json(stored, file) == spec
    del stored["departures"], stored["revision"]  # As in the datasets of version 0.1.
    assert Spec.from_json(stored, file) == plain
    assert spec.digest == plain.digest == "e66c829f30c3bdce5c514904115eddab"  # As those hold it.


@pytest.mark.parametrize("name", HUB)
def test_the_folder_of_a_hub_tokenizer(name, tmp_path):
    patterns = ["*.json", "*.txt", "*.model"]
    cached = huggingface_hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*")
    folder, by_id = shutil.copytree(cached, tmp_path / "t"), resolve(name)
    tokenizer, batch = load(folder, engine="reference"), texts.hostile(5, 200) + texts.SAMPLE
    expected = oracle(name, {}).encode_batch(batch, add_special_tokens=False)
    assert tokenizer.encode(batch).to_pylist() == [each.ids for each in expected]
    assert (tokenizer.spec.digest, tokenizer.spec.departures) == (by_id.digest, by_id.departures)
    assert bool(by_id.departures) == ("SmolLM2" in name)
    assert (by_id.revision, tokenizer.spec.revision) == (Path(cached).name, None)


@pytest.mark.hub
def test_smollm2_as_its_makers_and_as_transformers_have_it():
    name, text = "HuggingFaceTB/SmolLM2-135M-Instruct", "Steps:\n\n1. Mix"
    own = load(name, engine="reference")
    theirs = load(f"{name}@{own.spec.revision}", engine="reference", as_transformers=True)
    assert own.encode([text]).to_pylist() == [oracle(name, {}).encode(text).ids]
    assert theirs.encode([text]).to_pylist() == [AutoTokenizer.from_pretrained(name).encode(text)]
    assert own.encode([text]) != theirs.encode([text])
    assert "pre-tokenizer" in own.spec.departures[0]
    assert theirs.spec.departures == ()


def test_an_older_definition_without_a_model_type(tmp_path):
    model = {key: value for key, value in trained("WordPiece").items() if key != "type"}
    assert load(write_definition(tmp_path / "t.json", model)).engine == "fast"


@pytest.mark.hub
def test_hub_ids(command):
    assert load("google-bert/bert-base-cased").encode(["Hello world"]).to_pylist() == [[8667, 1362]]
    with pytest.raises(UsageError, match=r"'\[UNK\]' as id 1,.*would be 100"):
        load(CONFIGS / "bert-cased", "google-bert/bert-base-cased")
    config = command.write("c.json", '{"tokenizer_class": "GPT2Tokenizer"}')
    assert load(config, "openai-community/gpt2").encode(["Hello"]).to_pylist() == [[15496]]
