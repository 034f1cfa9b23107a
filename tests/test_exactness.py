"""The fast engine against the reference library itself."""

import itertools
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
import tokenizers

from tests import texts
from tests.kinds import (
    ALL,
    FALLBACK,
    HUB,
    KINDS,
    SPACE_TOKENS,
    TOKENS,
    by_regex,
    fast,
    normalize,
    oracle,
    split,
    step,
    write_kind,
)
from tests.stand_ins import NAMES, trained, write_definition
from transforms.core.ragged import Ragged
from transforms.tokenizer import load, reference
from transforms.tokenizer.fast import normalizers
from transforms.tokenizer.fast.engine import FastEngine, HandedOver
from transforms.tokenizer.fast.program import Program
from transforms.tokenizer.fast.stage import Parts


def assert_same(encode, expected, batch):
    wanted = [
        encoding.ids for encoding in expected.encode_batch_fast(batch, add_special_tokens=False)
    ]
    found = encode(batch).to_pylist()
    wrong = [
        (text, ours, theirs)
        for text, ours, theirs in zip(batch, found, wanted, strict=True)
        if ours != theirs
    ]
    assert not wrong, ascii(min(wrong, key=lambda case: len(case[0])))


@pytest.mark.parametrize("name", ALL)
def test_hostile_text(name, folders):
    tokenizer = fast(folders.get(name, name))
    assert_same(
        tokenizer.encode, oracle(name, folders), texts.hostile(1, 4000, tokenizer.spec.added)
    )


@pytest.mark.parametrize(  # Four, so that the sample has one of each kind.
    ("tokens", "splits"),
    [(TOKENS, False), ([], False), (TOKENS, True), (SPACE_TOKENS, False)],
    ids=["flags", "bare", "split", "spaces"],
)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled
def test_every_kind_of_component(kind, tokens, splits, tmp_path, folders):
    path = write_kind(kind, tokens, tmp_path, folders)
    expected = tokenizers.Tokenizer.from_file(str(path))
    expected.encode_special_tokens = splits
    batch = texts.hostile(2, 1500, [content for content, _ in tokens])
    assert_same(fast(path, split_special_tokens=splits).encode, expected, batch + texts.SAMPLE)


@pytest.mark.parametrize("kind", ["gpt2", "prefix space", "llama3", "gpt4o", "mistral", "nfd"])
@pytest.mark.parametrize(
    "token", [("<m>", {"lstrip"}), ("<m>", {"rstrip"}), ("m>", {"lstrip"}), ("m>", set())]
)
@pytest.mark.sampled
def test_every_short_mixture_of_spaces_and_words(kind, token, tmp_path, folders):
    """Whether a run of spaces can be cut depends on what follows it, in the same text."""
    path = write_kind(kind, [token], tmp_path, folders)
    parts = [" ", "\n", "a", "1", ".", token[0]]
    batch = ["".join(text) for text in itertools.product(parts, repeat=5)]
    random.Random(0).shuffle(batch)
    assert_same(fast(path).encode, tokenizers.Tokenizer.from_file(str(path)), batch)


def assert_same_for_code_points(tokenizer, expected, step):
    points = texts.every_code_point(step)
    assert_same(tokenizer.encode, expected, points)
    assert_same(
        tokenizer.encode,
        expected,
        [
            "".join(f"a{char}b " for char in points[at : at + 256])
            for at in range(0, len(points), 256)
        ],
    )


@pytest.mark.parametrize("name", NAMES)
def test_some_code_points(name, folders):
    assert_same_for_code_points(fast(folders[name]), oracle(name, folders), 17)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["indicbart", *HUB])
def test_every_code_point(name, folders):
    """The other shipped configs have the steps of one of these, and smaller vocabularies."""
    assert_same_for_code_points(fast(folders.get(name, name)), oracle(name, folders), 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama3", "qwen", "gpt4o", "mistral"])
def test_every_code_point_in_llm_families(kind, tmp_path, folders):
    path = write_kind(kind, [], tmp_path, folders)
    assert_same_for_code_points(fast(path), tokenizers.Tokenizer.from_file(str(path)), 1)


@pytest.mark.slow
@pytest.mark.parametrize("config", ["NFC", "NFKC", "NFD", "Precompiled"])
@pytest.mark.parametrize("before", ["e", "ª", "e\u0301", "\u1100", "\u09c7"])
def test_no_code_point_joins_its_neighbour_unnoticed(config, before, folders):
    """Ids could hide a difference behind an unknown token, so this compares the text."""
    charsmap = load(folders["wangchanberta"]).spec.definition.parsed()["normalizer"]
    config = charsmap if config == "Precompiled" else step(config)
    batch = [before + char for char in texts.every_code_point()[:0x20000]]
    parts = Parts(Ragged.of([text.encode() for text in batch]))
    next(normalizers.stages(config)).apply(parts)
    expected = reference.normalizer(json.dumps(config))
    assert [part.decode() for part in parts.text.to_bytes()] == list(map(expected, batch))


@pytest.mark.corpus
@pytest.mark.parametrize("name", ALL)
def test_corpus_samples(name, folders):
    tokenizer, expected = fast(folders.get(name, name)), oracle(name, folders)
    for corpus in ("english", "code", "multilingual"):
        with (Path(os.environ["TOKENBEAM_CORPORA"]) / f"{corpus}.jsonl").open(
            encoding="utf-8"
        ) as file:
            assert_same(
                tokenizer.encode,
                expected,
                [json.loads(line)["text"][:3000] for line in itertools.islice(file, 300)],
            )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("entries", [1, 50])
@pytest.mark.sampled
def test_a_cache_that_overflows(name, entries, folders):
    spec = load(folders[name]).spec
    engine = FastEngine(Program.build(spec.definition.parsed(), False), HandedOver(), entries)
    for seed in range(2):
        batch = texts.hostile(seed, 100, spec.added) + texts.SAMPLE
        assert_same(
            lambda batch: engine.encode(pa.array(batch)).to_lists(), oracle(name, folders), batch
        )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled
def test_threads_share_a_cache_while_it_fills_and_is_replaced(name, folders):
    spec = load(folders[name]).spec
    engine = FastEngine(Program.build(spec.definition.parsed(), False), HandedOver(), 3000)
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoin é", k=rng.randrange(1, 12))) for _ in range(4000)]
    lines = [" ".join(rng.choices(words, k=50)) for _ in range(300)]
    column = pa.array(lines)
    expected = engine.encode(column).to_lists()
    assert_same(lambda _: expected, oracle(name, folders), lines)

    def agrees(start):
        return engine.encode(column[start : start + 20]).to_lists() == expected[start : start + 20]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, rng.choices(range(280), k=400)))


@pytest.mark.parametrize("seed", range(12))
def test_merges_in_any_order_and_listed_twice(seed, tmp_path):
    """The first table has no merges. Words reach past the runs that can take turns."""
    rng, tokens, merges = random.Random(seed), list("abc"), []
    for _ in range(seed**2):
        merges.append(rng.choices([token for token in tokens if len(token) < 4], k=2))
        tokens.append("".join(merges[-1]))
    rng.shuffle(merges)
    vocab = {token: id_ for id_, token in enumerate(dict.fromkeys(tokens))}
    model = trained("Chars") | {"vocab": vocab, "merges": merges}
    path = write_definition(tmp_path / "tokenizer.json", model)
    lengths = [*range(80), *range(4090, 4100), 9000]
    batch = ["".join(rng.choices(letters, k=k)) for k in lengths for letters in ("a", "abc")]
    assert_same(fast(path).encode, tokenizers.Tokenizer.from_file(str(path)), batch)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled
def test_long_words_runs_and_batches(name, folders):
    rng = random.Random(3)
    long = [
        "the" * 7000,
        " " * 20000 + "a",
        "-" * 5001,
        "".join(rng.choices("etaoin", k=20000)),
        "กน้ำ" * 5000,
        "\n" * 999,
    ]
    assert_same(
        fast(folders[name]).encode, oracle(name, folders), long + [" ".join(texts.SAMPLE) * 100] * 7
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("enough", [1, 3, 20])
def test_stopping_early_gives_the_same_first_ids(name, enough, folders):
    tokenizer = fast(folders[name])
    pool = texts.hostile(7, 3000, tokenizer.spec.added)
    batch = ["", "a", " " * 500 + "b", *("".join(pool[at : at + 20]) for at in range(0, 3000, 20))]
    starts, whole = tokenizer.ids(pa.array(batch), enough).to_lists(), tokenizer.encode(batch)
    assert [ids[:enough] for ids in starts.to_pylist()] == [
        ids[:enough] for ids in whole.to_pylist()
    ]
    assert len(starts.flatten()) < len(whole.flatten())


def test_an_unknown_character_among_fallback_bytes(tmp_path):
    vocab = {"<unk>": 0, "a": 1, "<0x41>": 2, "<0x0A>": 3}
    path = write_definition(
        tmp_path / "t.json", {"type": "BPE", "vocab": vocab, "merges": []} | FALLBACK
    )
    assert_same(fast(path).encode, tokenizers.Tokenizer.from_file(str(path)), ["?A\na", "a?A\n"])


def test_bpe_traps(tmp_path):
    """`abc` is in the vocabulary but no merge leads to it, and ids do not follow merge order."""
    vocab = {"bc": 0, "abc": 1, "c": 2, "ab": 3, "b": 4, "a": 5}
    model = {"type": "BPE", "vocab": vocab, "merges": ["a b", "b c"]}
    assert fast(write_definition(tmp_path / "a.json", model)).encode(
        ["abc", "a?b"]
    ).to_pylist() == [[3, 2], [3]]
    whole = write_definition(tmp_path / "b.json", model | {"ignore_merges": True})
    assert fast(whole).encode(["abc", "abcbc"]).to_pylist() == [[1], [3, 2, 0]]


@pytest.mark.parametrize(
    ("model", "components", "named"),
    [
        (
            {"type": "WordLevel", "vocab": {"?": 0, "the": 1}, "unk_token": "?"},
            split("Whitespace"),
            "WordLevel",
        ),
        ("WordPiece", split("UnicodeScripts"), "UnicodeScripts"),
        ("WordPiece", split(by_regex(r"(?<=a)b")), "regular expression"),
        ("WordPiece", split(by_regex(r"a+?|(?i:ss)")), "regular expression"),
        (
            "WordPiece",
            normalize(step("Replace", pattern={"Regex": r"\d+"}, content="")),
            "Replace",
        ),
    ],
)
def test_other_tokenizers_go_to_the_reference(model, components, named, tmp_path):
    path = write_definition(
        tmp_path / "t.json", trained(model) if isinstance(model, str) else model, **components
    )
    tokenizer = load(path)
    assert tokenizer.engine == "reference"
    assert named in tokenizer.fallback
    assert_same(tokenizer.encode, tokenizers.Tokenizer.from_file(str(path)), texts.hostile(4, 200))


def test_only_doubtful_text_is_handed_over(folders):
    tokenizer = fast(folders["indicbart"])
    tokenizer.encode(texts.SAMPLE[:-1])
    assert tokenizer.handed_over == 0
    tokenizer.encode(["a cafe\u0301 here"])
    assert tokenizer.handed_over == len(" cafe\u0301".encode())


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize("data", [b"caf\xe9", b"\x80", b"a\xf0\x9f", b"\xed\xa0\x80"])
def test_encode_refuses_what_is_not_utf8(engine, data, folders):
    tokenizer = load(folders["indicbart"], engine=engine)
    broken = pa.array([b"fine", data]).view(pa.string())
    for given in (broken, pa.chunked_array([broken[:1], broken[1:]])):
        with pytest.raises(ValueError, match="valid UTF-8"):
            tokenizer.encode(given)
    assert tokenizer.encode(broken[:1]) == tokenizer.encode(["fine"])


def test_encode_takes_any_batch_of_strings(folders):
    tokenizer = fast(folders["wordpiece-minimal"])
    batch = ["x", "hello world", "", "world"]
    for given in (
        batch[1:],
        pa.array(batch)[1:],
        pa.chunked_array([batch[1:2], batch[2:]]),
        pa.array(batch[1:], pa.string_view()),
    ):
        assert tokenizer.encode(given) == pa.array([[5, 6], [], [6]], pa.list_(pa.int32()))
    assert tokenizer.encode([]).to_pylist() == []
    with pytest.raises(TypeError, match="batch"):
        tokenizer.encode("hello")
    with pytest.raises(ValueError, match="Text 1 is null"):
        tokenizer.encode(["a", None])
