"""A BPE tokenizer gives the ids of its makers' file, whatever transformers builds of it."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import tokenizers
from transformers import AutoTokenizer

from tests import services, texts
from tests.kinds import (
    AT_SPACES,
    DIGITS,
    FALLBACK,
    GPT4O,
    LLAMA3,
    ONLY_BYTES,
    TO_MARK,
    by_regex,
    byte_level,
    metaspace,
    normalize,
    split,
    step,
)
from tests.stand_ins import trained, write_definition
from transforms.tokenizer import load, resolve

END = [("<|endoftext|>", {"special"})]
ENDS = [(token, {"special"}) for token in ("<unk>", "<s>", "</s>")]
GEMMA = [(token, {"special"}) for token in ("<unk>", "<bos>", "<eos>", "<pad>", "<mask>")]
GPT2 = {"pre_tokenizer": byte_level()}
LLAMA2 = normalize(step("Prepend", prepend="▁"), TO_MARK)
BATCH = [
    *texts.hostile(8, 400, ["<s>", "<|endoftext|>", "<x>"]),
    *texts.SAMPLE,
    *(" Hello", "x  1", "zqzq", "a <x> b", "<|endoftext|>"),
]
# The class, the model, changes to it, the added tokens and the other components.
CHANGED = {
    "a dropped step": ("GPT2", "ByteLevel", {}, END, split(DIGITS, byte_level())),
    "a dropped normalizer": ("GPT2", "ByteLevel", {}, END, GPT2 | normalize("NFKC")),
    "an added normalizer": ("Qwen2", "ByteLevel", {}, END, GPT2),
    "another pattern": (
        "Qwen2",
        "ByteLevel",
        {},
        END,
        normalize("NFC") | split(by_regex(GPT4O), ONLY_BYTES),
    ),
    "a prefix space": ("GPT2", "ByteLevel", {}, END, {"pre_tokenizer": byte_level(True)}),
    "no pattern": ("GPT2", "ByteLevel", {}, END, {"pre_tokenizer": ONLY_BYTES}),
    "whole words": ("GPT2", "ByteLevel", {"ignore_merges": True, "merges": []}, END, GPT2),
    "an invented token": ("GPT2", "ByteLevel", {}, [("<x>", set())], GPT2),
    "llama 2": ("Llama", "Chars", FALLBACK, ENDS, LLAMA2),
    "another scheme": ("Llama", "Chars", FALLBACK, ENDS, split(metaspace("always", True))),
    "no fallback": ("Llama", "Chars", {"unk_token": "<unk>"}, ENDS, LLAMA2),
    "not bpe at all": ("Llama", "Unigram", {}, ENDS, LLAMA2),
}
KEPT = {
    "gpt2": ("GPT2", "ByteLevel", {}, END, split(byte_level() | {"trim_offsets": False})),
    "mistral": ("Llama", "Chars", FALLBACK, ENDS, split(metaspace("first", False))),
    "gemma": ("Gemma", "Chars", FALLBACK, GEMMA, normalize(TO_MARK) | split(AT_SPACES)),
    "old gemma": ("Gemma", "Chars", FALLBACK, GEMMA, normalize(TO_MARK)),
}


def write(folder, case, **config):
    name, model, changes, tokens, components = case
    config["tokenizer_class"] = f"{name}Tokenizer"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    path = folder / "tokenizer.json"
    write_definition(path, trained(model) | changes, tokens, **components)
    return tokenizers.Tokenizer.from_file(str(path))


def ids(source, *vocab, batch=BATCH, **settings):
    return load(source, *vocab, engine="reference", **settings).encode(batch).to_pylist()


def ids_by(library):
    return [each.ids for each in library.encode_batch(BATCH, add_special_tokens=False)]


@pytest.mark.parametrize("case", CHANGED | KEPT)
@pytest.mark.sampled
def test_the_file_wins_and_the_spec_says_so(case, tmp_path):
    own = ids_by(write(tmp_path, (CHANGED | KEPT)[case]))
    theirs = ids_by(AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer)
    assert (ids(tmp_path), ids(tmp_path, as_transformers=True)) == (own, theirs)
    spec, kept = resolve(tmp_path), resolve(tmp_path, as_transformers=True)
    assert (own != theirs) == (spec.digest != kept.digest) == (case in CHANGED)
    assert ["--as_transformers" in said for said in spec.departures] == [True] * (case in CHANGED)
    assert kept.departures == ()


def test_the_flags_of_the_files_tokens_win(tmp_path):
    stale = {"0": {"content": "<unk>", "normalized": True, "special": True}}
    own = write(tmp_path, CHANGED["llama 2"], added_tokens_decoder=stale)
    assert ids(tmp_path, batch=["a<unk>"]) == [own.encode("a<unk>").ids]
    assert "added tokens" in resolve(tmp_path).departures[0]


def test_the_files_post_processor_wins(command):
    roles = [(token, {"special"}) for token in ("<s>", "</s>", "<unk>", "<pad>", "<mask>")]
    own = write(command.folder, ("Roberta", "ByteLevel", {}, roles, GPT2))
    own.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", "$A </s> $B </s>", [("</s>", own.token_to_id("</s>"))]
    )
    own.save(str(command.folder / "tokenizer.json"))
    result = command(command.write("a.txt", "one"), tokenizer=command.folder)
    assert result.column() == [own.encode("one").ids]
    assert "post-processor" in resolve(command.folder).departures[0]


@pytest.mark.parametrize(("case", "prefix"), [("gpt2", True), ("mistral", False)])
def test_a_prefix_space_is_the_configs_to_set(case, prefix, tmp_path):
    own = ids_by(write(tmp_path, KEPT[case], add_prefix_space=prefix))
    assert own != ids(tmp_path) == ids_by(AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer)
    assert resolve(tmp_path).departures == ()


def test_a_prefix_setting_that_transformers_ignores_changes_nothing(tmp_path):
    own = write(tmp_path, KEPT["gpt2"])
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "add_prefix_space": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert ids(tmp_path) == ids(tmp_path, as_transformers=True) == ids_by(own)


def test_a_borrowed_vocabulary_keeps_the_steps_of_its_folder(tmp_path):
    own = write(tmp_path, CHANGED["a dropped step"])
    own.model.save(str(tmp_path))
    assert ids(tmp_path / "tokenizer_config.json", tmp_path) == ids_by(own)


def test_a_file_beside_only_a_model_config(tmp_path):
    own = write(tmp_path, CHANGED["a dropped normalizer"])
    (tmp_path / "tokenizer_config.json").unlink()
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert ids(tmp_path) == ids_by(own)
    assert "--as_transformers" in resolve(tmp_path).departures[0]
    theirs = AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
    assert ids(tmp_path, as_transformers=True) == ids_by(theirs)


def write_tekken(folder):
    """Its bytes are ids 3 to 258. `bc` is merged before `ab`, and the model lacks `12`."""
    tokens = [*(bytes([byte]) for byte in range(256)), b"bc", b"ab", b"xyz", b"aB", b"12"]
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(token).decode()}
        for rank, token in enumerate(tokens)
    ]
    config = {"pattern": GPT4O, "default_vocab_size": 263, "default_num_special_tokens": 3}
    special = [{"rank": n, "token_str": token} for n, (token, _) in enumerate(ENDS)]
    content = {"config": config | {"version": "v7"}, "vocab": vocab, "special_tokens": special}
    (folder / "tekken.json").write_text(json.dumps(content))


def test_a_small_tekken_file(command):
    write_tekken(command.folder)
    result = command(command.write("a.txt", "abc\nxyz\n12\n<s>"), tokenizer=command.folder)
    assert result.rows() == [
        {"input_ids": row, "attention_mask": [1] * len(row)}
        for row in ([1, 100, 259], [1, 261], [1, 52, 53], [1, 63, 118, 65])
    ]


def test_tekken_wins_over_a_conversion_with_the_wrong_pattern(tmp_path):
    write_tekken(tmp_path)
    converted = AutoTokenizer.from_pretrained(tmp_path)
    converted.save_pretrained(tmp_path)
    definition = json.loads((tmp_path / "tokenizer.json").read_text())
    wrong = definition | split(by_regex(LLAMA3), ONLY_BYTES)
    (tmp_path / "tokenizer.json").write_text(json.dumps(wrong))
    assert ids(tmp_path, batch=["aB"]) == [[100, 69]]
    assert ids(tmp_path, batch=["aB"], as_transformers=True) == [[262]]
    assert "tekken.json" in resolve(tmp_path).departures[0]


# Prints the file's path and its makers' ids, with no special token, for the texts on stdin.
MAKERS = """
import importlib, json, site, sys
from pathlib import Path

path = Path(site.getsitepackages()[0], sys.argv[1])
if "llama" in sys.argv[1]:
    makers = importlib.import_module(f"llama_models.{path.parent.name}.tokenizer").Tokenizer(path)
else:
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
    makers = MistralTokenizer.from_file(str(path)).instruct_tokenizer.tokenizer
ids = [makers.encode(text, bos=False, eos=False) for text in json.load(sys.stdin)]
print(json.dumps([str(path), ids]))
"""
REAL_BATCH = [
    *texts.hostile(9, 2000, ["<s>", "[INST]", "[REFERENCE_DOC_1]", "<|eot_id|>"]),
    *(
        path.read_text(encoding="utf-8")
        for path in services.ROOT.glob("transforms/tokenizer/**/*.py")
    ),
    *(f"{' ' * count}a" for count in range(70)),
    *texts.SAMPLE,
]


@pytest.fixture(scope="module")
def makers(tmp_path_factory):
    """Their packages get an environment of their own, because they hold NumPy back."""
    folder = tmp_path_factory.mktemp("makers")
    needs = folder / "requirements.txt"
    needs.write_text("mistral-common[sentencepiece]\nllama-models\n")
    python = services.environment(folder / "venv", f"--requirements={needs}")

    def run(file):
        command = [python, "-c", MAKERS, file]
        path, expected = json.loads(
            subprocess.check_output(command, input=json.dumps(REAL_BATCH), text=True)
        )
        return Path(path), expected

    return run


@pytest.mark.install
@pytest.mark.xdist_group("makers")
@pytest.mark.parametrize(
    ("file", "name_beside_a_config"),
    [
        ("mistral_common/data/tokenizer.model.v1", "tokenizer.model"),
        ("mistral_common/data/mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model.v3"),
        ("mistral_common/data/tekken_240911.json", "tekken.json"),
        ("llama_models/llama3/tokenizer.model", None),
        ("llama_models/llama4/tokenizer.model", None),
    ],
)
def test_real_files_against_their_makers_code(file, name_beside_a_config, makers, tmp_path):
    path, expected = makers(file)
    loaded = [load(path)]
    if name_beside_a_config:
        shutil.copy(path, tmp_path / name_beside_a_config)
        (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
        loaded.append(load(tmp_path, split_special_tokens=True))
    for tokenizer in loaded:
        assert tokenizer.engine == "fast"
        assert tokenizer.encode(REAL_BATCH).to_pylist() == expected
