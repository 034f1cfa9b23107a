"""SentencePiece models, bare and with a config, against the `sentencepiece` library."""

import functools
import json
import pickle
import random

import pyarrow as pa
import pytest
from sentencepiece import SentencePieceProcessor
from transformers import AutoTokenizer

from tests import texts
from tests.command import jsonl
from tests.stand_ins import ModelProto, sentencepiece_model
from transforms.core.errors import UsageError
from transforms.tokenizer import load, resolve

PLAIN = {
    "model_type": "bpe",
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "byte_fallback": True,
}
PIECES = {"user_defined_symbols": "<u>,<u>x,\n,▁the", "control_symbols": "[INST]"}
FAST = {
    "llama": PLAIN,
    "pieces": PLAIN | PIECES,
    "no prefix": PLAIN | PIECES | {"add_dummy_prefix": False},
    "no fallback": PLAIN | {"byte_fallback": False},
    "across words": PLAIN | {"split_by_whitespace": False},
}
OTHERS = {
    "usual bpe": {"model_type": "bpe"} | PIECES,
    "trims": PLAIN | {"remove_extra_whitespaces": True},
    "folds case": PLAIN | {"normalization_rule_name": "nfkc_cf"},
    "suffix": PLAIN | {"treat_whitespace_as_suffix": True},
    "unigram": PIECES,
    "unigram with bytes": PLAIN | {"model_type": "unigram"},
    "characters": {"model_type": "char"},
}
BATCH = [
    *texts.hostile(6, 600, ["<s>", "<unk>", "<u>", "<u>x", "[INST]", "<0x41>"]),
    *(f"{' ' * count}if a:\n{' ' * count}b  = 1" for count in range(40)),
    "\n".join(texts.SAMPLE * 20),
]
LLAMA = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}


@functools.cache
def model(kind):
    """As in Llama's, runs of spaces come early in the list and have the lowest score."""
    parsed = ModelProto.FromString(sentencepiece_model(0, **(FAST | OTHERS)[kind]))
    if kind in ("llama", "pieces"):
        pieces = [(p.piece, p.score, p.type) for p in parsed.pieces if "▁▁" not in p.piece]
        pieces[300:300] = [("▁" * count, -1e9, 1) for count in (2, 4, 8, 3, 16, 5, 6)]
        del parsed.pieces[:]
        for piece, score, type_ in pieces:
            parsed.pieces.add(piece=piece, score=score, type=type_)
    return parsed.SerializeToString()


def write(folder, data, config=None, model_type=None, name="tokenizer.model"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(data)
    if config is not None:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if model_type:
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


def assert_same(tokenizer, data, batch=BATCH):
    expected = SentencePieceProcessor(model_proto=data).encode(batch)
    found = tokenizer.encode(batch).to_pylist()
    wrong = [text for text, a, b in zip(batch, found, expected, strict=True) if a != b]
    assert not wrong, ascii(min(wrong, key=len))


@pytest.mark.parametrize("kind", FAST | OTHERS)
@pytest.mark.sampled
def test_a_bare_model(kind, tmp_path):
    tokenizer = load(write(tmp_path, model(kind), name="mine") / "mine")
    assert (tokenizer.engine == "fast") == (kind in FAST), tokenizer.fallback
    assert kind in FAST or "a SentencePiece model" in tokenizer.fallback
    assert_same(pickle.loads(pickle.dumps(tokenizer)), model(kind))


@pytest.mark.parametrize("kind", ["llama", "pieces", "no prefix", "usual bpe", "unigram"])
@pytest.mark.sampled
def test_a_bpe_config_follows_the_model(kind, tmp_path):
    folder = write(tmp_path, model(kind), LLAMA)
    tokenizer = load(folder, split_special_tokens=True)
    assert_same(tokenizer, model(kind))
    (said,) = tokenizer.spec.departures
    assert "sentencepiece" in said
    assert "--as_transformers" in said

    theirs = load(folder, engine="reference", as_transformers=True)
    expected = AutoTokenizer.from_pretrained(folder)(BATCH, add_special_tokens=False)
    assert theirs.encode(BATCH).to_pylist() == expected["input_ids"]
    assert theirs.spec.departures == ()
    assert theirs.spec.digest != resolve(folder).digest


@pytest.mark.parametrize("model_type", [None, "llama", "mistral", "gemma"])
@pytest.mark.parametrize("name", ["tokenizer.model", "tokenizer.model.v3"])
@pytest.mark.sampled
def test_a_folder_with_only_a_model(name, model_type, tmp_path):
    folder = write(tmp_path, model("pieces"), None, model_type, name)
    assert_same(load(folder, split_special_tokens=True), model("pieces"))


def test_a_folder_with_two_models_is_refused(tmp_path):
    for name in ("a.model", "tokenizer.model.v3"):
        write(tmp_path, model("llama"), name=name)
    with pytest.raises(UsageError, match=r"several tokenizers: a\.model, tokenizer\.model\.v3"):
        load(tmp_path)
    with pytest.raises(UsageError, match="AutoTokenizer cannot load a single file"):
        load(tmp_path / "a.model", as_transformers=True)


def test_nothing_departs_where_transformers_is_right(tmp_path):
    folder = write(tmp_path, model("across words"), LLAMA | {"legacy": True}, "mistral")
    assert resolve(folder) == resolve(folder, as_transformers=True)
    assert_same(load(folder, split_special_tokens=True), model("across words"))
    assert load(folder).engine == "fast"
    expected = AutoTokenizer.from_pretrained(folder)(BATCH, add_special_tokens=False)
    assert load(folder).encode(BATCH).to_pylist() == expected["input_ids"]


@pytest.mark.parametrize(
    ("legacy", "model_type"), [(False, None), (True, None), (False, "mistral"), (True, "mistral")]
)
@pytest.mark.sampled
def test_text_after_a_special_token_is_as_the_config_has_it(legacy, model_type, tmp_path):
    added = {"3": {"content": "[INST]", "special": True, "rstrip": True, "normalized": False}}
    config = LLAMA | {"legacy": legacy, "added_tokens_decoder": added}
    folder = write(tmp_path, model("pieces"), config, model_type)
    batch = ["<s>one", "<s> one", "one</s>two", "a [INST]  b", "<s></s>"]
    expected = AutoTokenizer.from_pretrained(folder)(batch, add_special_tokens=False)
    fast, reference = load(folder), load(folder, engine="reference")
    assert fast.engine == "fast"
    assert fast.encode(batch).to_pylist() == expected["input_ids"]
    assert fast.encode(BATCH) == reference.encode(BATCH)
    found, wanted = (each.align(pa.array(BATCH), True) for each in (fast, reference))
    assert all(found.tokens(n) == wanted.tokens(n) for n in range(len(BATCH)))


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sampled
def test_any_scores_and_kinds_of_piece(seed, tmp_path):
    """A third of the models have only the ties of Llama's, and the rest may have any fault."""
    rng, parsed = random.Random(seed), ModelProto()
    parsed.trainer_spec.model_type = 2
    parsed.normalizer_spec.remove_extra_whitespaces = False
    parsed.pieces.add(piece="<unk>", type=2)
    pieces = list("ab▁")
    while len(pieces) < 25:
        joined = "".join(rng.choices(pieces, k=2))
        pieces += [joined] * (joined not in pieces and "▁▁" not in joined)
    scores = rng.sample(range(25), 25) if seed % 3 < 2 else rng.choices(range(9), k=25)
    for piece, score in zip(pieces, scores, strict=True):
        type_ = rng.choices([1, 4, 5], [30, 1, 1])[0] if seed % 3 else 1
        parsed.pieces.add(piece=piece, score=-score, type=type_)
    for count in {2, *rng.sample(range(2, 17), rng.randrange(15))}:
        parsed.pieces.add(piece="▁" * count, score=-1e9)
    data = parsed.SerializeToString()
    tokenizer = load(write(tmp_path, data) / "tokenizer.model")
    assert seed % 3 or tokenizer.engine == "fast"
    parts = ["a", "a", "b", "b", "?", " ", " ", "   ", " " * 11]
    batch = ["".join(rng.choices(parts, k=rng.randrange(30))) for _ in range(300)]
    assert_same(tokenizer, data, batch + [" " * count for count in range(70)])


@pytest.mark.parametrize("kind", ["llama", "unigram"])
def test_a_job_with_a_bare_model(kind, command):
    file = write(command.folder / "t", model(kind)) / "tokenizer.model"
    batch = ["one  two", " three", "the café 𠀀"]
    columns = "--columns=input_ids,offset_mapping,word_ids"
    source = command.write("a.jsonl", jsonl(batch))
    rows = command(source, columns, "--template=<s> {text}", tokenizer=file).rows()
    processor = SentencePieceProcessor(model_proto=model(kind))
    assert [row["input_ids"] for row in rows] == processor.encode(batch, add_bos=True)
    last = rows[-1]
    places = zip(last["offset_mapping"], last["word_ids"], strict=True)
    covered = {at for (start, end), word in places if word == 1 for at in range(start, end)}
    assert "".join(batch[-1][at] for at in sorted(covered)) == " café"
