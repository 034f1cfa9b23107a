"""Offsets and words on the fast engine, against the reference library itself."""

import itertools
import json
import os
import random
from pathlib import Path

import pyarrow as pa
import pytest
import tokenizers

from tests import texts
from tests.kinds import (
    ALL,
    ALWAYS,
    FALLBACK,
    KINDS,
    SPACE_TOKENS,
    SQUEEZE,
    TOKENS,
    bert,
    by_regex,
    byte_level,
    fast,
    normalize,
    oracle,
    split,
    step,
    write_kind,
)
from tests.stand_ins import trained, write_definition

WORDS = [word for word in texts.WORDS if word.isascii() and word.isalpha() and word != "the"]


def assert_same(tokenizer, expected, batch):
    aligned = tokenizer.align(pa.array(batch), with_words=True)
    by_reference = tokenizer.reference.align(pa.array(batch), with_words=True)
    for n, encoding in enumerate(expected.encode_batch(batch, add_special_tokens=False)):
        tokens = aligned.tokens(n)
        wanted = list(zip(encoding.ids, encoding.offsets, encoding.word_ids, strict=True))
        assert [(each[0], each[1:3], each[-1]) for each in tokens] == wanted, ascii(batch[n])
        assert tokens == by_reference.tokens(n), ascii(batch[n])


def mixtures(seed, count, tokens=()):
    rng = random.Random(seed)
    pools = [WORDS, WORDS, " ", " ", " \n\t\r", "1.#▁Ġ", "éÉ猫😀\u0301", [*tokens] or "a"]
    return [
        "".join(rng.choice(rng.choice(pools)) for _ in range(rng.randrange(7)))
        for _ in range(count)
    ] + texts.hostile(seed, count, tokens)


@pytest.mark.parametrize("name", ALL)
def test_real_configs(name, folders):
    tokenizer = fast(folders.get(name, name))
    assert_same(tokenizer, oracle(name, folders), mixtures(0, 600, tokenizer.spec.added))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tokens", [TOKENS, SPACE_TOKENS], ids=["flags", "spaces"])
@pytest.mark.sampled
def test_every_kind_of_component(kind, tokens, tmp_path, folders):
    path = write_kind(kind, tokens, tmp_path, folders)
    batch = mixtures(1, 300, [content for content, _ in tokens])
    assert_same(fast(path), tokenizers.Tokenizer.from_file(str(path)), batch)


@pytest.mark.parametrize(
    ("kind", "prefix"),
    [
        *itertools.product(["gpt2", "prefix space", "qwen"], [False, True]),
        *itertools.product(["uncased bert", "llama2", "mistral", "gemma", "albert"], [None]),
    ],
)
@pytest.mark.sampled
def test_plain_text_never_reaches_the_reference(kind, prefix, tmp_path, folders):
    """With a `prefix`, true or false, the post-processor trims offsets."""
    trimming = None if prefix is None else byte_level(prefix)
    path = write_kind(kind, [("<s>", {"special"})], tmp_path, folders, post_processor=trimming)
    tokenizer, expected = fast(path), tokenizers.Tokenizer.from_file(str(path))
    assert_same(tokenizer, expected, ["", " ".join(WORDS), "<s>".join(WORDS)])
    assert tokenizer.handed_over == 0
    assert_same(tokenizer, expected, mixtures(2, 400, ["<s>"]))


@pytest.mark.parametrize(
    "components",
    [
        normalize(step("Strip", strip_left=True, strip_right=False)) | split(ALWAYS),
        split(by_regex(" ", "Removed"), ALWAYS),
        normalize(step("Replace", pattern={"String": "river"}, content="river")) | split(ALWAYS),
        normalize("NFC", "NFD") | split(ALWAYS),
        normalize("NFD", "NFC") | split(ALWAYS),
        normalize(SQUEEZE | {"content": " "}, bert(False)) | split(ALWAYS),
    ],
    ids=["stripped", "split off", "replaced", "composed", "decomposed", "squeezed"],
)
@pytest.mark.sampled
def test_text_that_is_taken_out_and_put_back(components, tmp_path):
    path = write_definition(tmp_path / "t.json", trained("Chars") | FALLBACK, **components)
    batch = [" a rivers", "rivers", "o\u0301", "é\u093c\u093c", "東  2"]
    assert_same(fast(path), tokenizers.Tokenizer.from_file(str(path)), batch)


@pytest.mark.parametrize("kind", ["uncased bert", "qwen", "clip", "albert", "converted spm"])
@pytest.mark.sampled
def test_only_the_words_in_doubt_reach_the_reference(kind, tmp_path, folders):
    """The last has a normalizer that runs on whole texts."""
    path, words = write_kind(kind, [], tmp_path, folders), " ".join(WORDS)
    odd = ["e\u0323\u0301x", "ﬁ\x01b", "a\u302e\u0316", "\U000e0041a", "É\xa0猫"]
    batch = [f"{words} {word} {words}  {word}" for word in odd]
    tokenizer = fast(path)
    assert_same(tokenizer, tokenizers.Tokenizer.from_file(str(path)), batch)
    tokenizer.encode(batch)
    assert 0 < tokenizer.handed_over < 300 < len(words)


@pytest.mark.parametrize("kind", ["uncased bert", "mistral", "converted spm"])
@pytest.mark.sampled
def test_texts_of_more_pieces_than_the_cache_holds(kind, tmp_path, folders, monkeypatch):
    monkeypatch.setattr("transforms.tokenizer.fast.locating._CACHE_ENTRIES", 64)
    path = write_kind(kind, TOKENS, tmp_path, folders)
    batch = ["a " + " ".join(mixtures(n, 60, ["<s>", "<both>"])) if n % 3 else "" for n in range(9)]
    assert_same(fast(path), tokenizers.Tokenizer.from_file(str(path)), batch)


@pytest.mark.parametrize("kind", ["uncased bert", "llama2"])
def test_spaces_are_trimmed_as_unicode_has_them(kind, tmp_path, folders):
    """A text's first token keeps one, even after a character that the normalizer drops."""
    path = write_kind(kind, SPACE_TOKENS, tmp_path, folders, post_processor=byte_level(True))
    batch = ["\x1c", "a\x1c \x85", "\u0600 <mask>", "a \u3000<mask>"]
    assert_same(fast(path), tokenizers.Tokenizer.from_file(str(path)), batch)


@pytest.mark.corpus
@pytest.mark.parametrize("name", ALL)
def test_the_corpora(name, folders):
    batch = []
    for corpus in ("english", "code", "multilingual"):
        with (Path(os.environ["TOKENBEAM_CORPORA"]) / f"{corpus}.jsonl").open("rb") as file:
            batch += [json.loads(line)["text"][:1500] for line in itertools.islice(file, 60)]
    tokenizer = fast(folders.get(name, name))
    assert_same(tokenizer, oracle(name, folders), batch)
    if name not in folders and "t5" not in name and "albert" not in name:  # Those know few scripts.
        assert tokenizer.handed_over < 0.01 * len("".join(batch).encode())


def test_a_text_that_normalizes_to_many_more_tokens_than_it_has_bytes(tmp_path, folders):
    path = write_kind("digit runs", [], tmp_path, folders)
    assert_same(fast(path), tokenizers.Tokenizer.from_file(str(path)), ["a", "ﷺ " * 300, "b"])
