"""Vocabularies of the right size for the shipped configs, and small tokenizers of other kinds."""

import functools
import io
import json
import shutil

import sentencepiece
from google.protobuf.runtime_version import VersionError
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tests.texts import CONFIGS, SAMPLE, hostile

try:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto
except VersionError:  # The gcp extra holds protobuf back.
    from transformers.utils.sentencepiece_model_pb2_new import ModelProto

NAMES = ["bert-cased", "indicbart", "wordpiece-minimal", "codet5-context", "wangchanberta"]
TRAINING = [*SAMPLE * 3, "कुल कल", *hostile(99, 400)]
BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def make_all(root):
    folders = {name: shutil.copytree(CONFIGS / name, root / name) for name in NAMES}
    pieces = trained("WordPiece")["vocab"]
    lines = [*BERT_SPECIALS, *(p for p in pieces if p.isprintable() and p not in BERT_SPECIALS)]
    (folders["bert-cased"] / "vocab.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    write_code_vocabulary(folders["codet5-context"], 32100)
    albert = {
        "pad_id": 0,
        "unk_id": 1,
        "bos_id": -1,
        "eos_id": -1,
        "control_symbols": BERT_SPECIALS[2:],
    }
    (folders["indicbart"] / "spiece.model").write_bytes(sentencepiece_model(64000, **albert))
    camembert = sentencepiece_model(25000, user_defined_symbols=["<mask>", "<_>"])
    (folders["wangchanberta"] / "sentencepiece.bpe.model").write_bytes(camembert)
    return folders


def write_code_vocabulary(folder, size):
    model = trained("ByteLevel")
    tokens = list(dict.fromkeys(["<pad>", "<s>", "</s>", "<unk>", "<mask>", *model["vocab"]]))
    tokens += [f"<unused_{n}>" for n in range(size - len(tokens))]
    (folder / "vocab.json").write_text(json.dumps({token: id_ for id_, token in enumerate(tokens)}))
    merges = "".join(f"{left} {right}\n" for left, right in model["merges"])
    (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}", encoding="utf-8")


def sentencepiece_model(size, **settings):
    """A small trained model, with the real normalization table, filled up with unused pieces."""
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TRAINING),
        model_writer=written,
        vocab_size=2500,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **settings,
    )
    model = ModelProto.FromString(written.getvalue())
    for n in range(size - len(model.pieces)):
        model.pieces.add(piece=f"▁unused{n}", score=-20 - n / 7919)
    return model.SerializeToString()


@functools.cache
def trained(kind):
    """The `model` block of a tokenizer.json. Its pieces may span words, as some real ones do."""
    if kind == "Unigram":
        pieces = ModelProto.FromString(sentencepiece_model(0)).pieces
        return {"type": "Unigram", "unk_id": 0, "vocab": [[p.piece, p.score] for p in pieces]}
    tokenizer, texts = Tokenizer(models.BPE()), TRAINING
    settings = {"vocab_size": 2500, "show_progress": False}
    if kind == "WordPiece":
        tokenizer = Tokenizer(models.WordPiece())
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(
            special_tokens=["[UNK]"], limit_alphabet=600, **settings
        )
    elif kind == "ByteLevel":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        trainer = trainers.BpeTrainer(
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **settings
        )
    elif kind == "WordEnds":
        tokenizer.pre_tokenizer, alphabet = (
            pre_tokenizers.ByteLevel(),
            sorted(pre_tokenizers.ByteLevel.alphabet()),
        )
        ends = [f"{char}</w>" for char in alphabet]
        trainer = trainers.BpeTrainer(
            initial_alphabet=alphabet, special_tokens=ends, end_of_word_suffix="</w>", **settings
        )
    else:
        texts = [text.replace(" ", "▁") for text in texts]
        fallback = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
        trainer = trainers.BpeTrainer(special_tokens=fallback, limit_alphabet=300, **settings)
    tokenizer.train_from_iterator(texts, trainer)
    return json.loads(tokenizer.to_str())["model"]


def write_definition(path, model, tokens=(), **components):
    """`tokens` are pairs of an added token and the names of the flags that it has."""
    vocab = (
        model["vocab"]
        if isinstance(model["vocab"], dict)
        else {p: n for n, (p, _) in enumerate(model["vocab"])}
    )
    flags, fresh = (
        ("single_word", "lstrip", "rstrip", "normalized", "special"),
        iter(range(len(model["vocab"]), 10**6)),
    )
    added = [
        {"id": vocab[content] if content in vocab else next(fresh), "content": content}
        | {flag: flag in names for flag in flags}
        for content, names in tokens
    ]
    path.write_text(json.dumps({"model": model, "added_tokens": added, **components}))
    return path
