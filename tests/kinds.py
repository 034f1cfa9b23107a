"""Tokenizers of every kind that the fast engine runs, and the library's own copy of each."""

import functools
import json

import pytest
import tokenizers
from transformers import AutoTokenizer

from tests.stand_ins import NAMES, trained, write_definition
from transforms.tokenizer import load

_HUB = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "albert/albert-base-v2",
    "answerdotai/ModernBERT-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
# A tokenizer's tests run one after another in one process, which then builds its oracle once.
HUB = [pytest.param(name, marks=[pytest.mark.hub, pytest.mark.xdist_group(name)]) for name in _HUB]
ALL = [*NAMES, *HUB]
OF_EACH_FAMILY = [
    *["bert-cased", "codet5-context", "wangchanberta"],
    *(
        pytest.param(name, marks=pytest.mark.hub)
        for name in ("google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct")
    ),
]

LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
LLAMA3 += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER, SUFFIX = (
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
)
GPT4O = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{SUFFIX}|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CL100K = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}"
CL100K += r"| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
CLIP = r"<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
THOUSANDS, BREAKS = r"\d{1,3}(?=(?:\d{3})*\b)", r"(?:\r?\n)+(?!\r?\n)"


def step(kind, **settings):
    return {"type": kind, **settings}


def normalize(*steps):
    return {
        "normalizer": step(
            "Sequence", normalizers=[step(s) if isinstance(s, str) else s for s in steps]
        )
    }


def split(*steps):
    return {
        "pre_tokenizer": step(
            "Sequence", pretokenizers=[step(s) if isinstance(s, str) else s for s in steps]
        )
    }


def by_regex(pattern, behavior="Isolated", invert=False):
    return step("Split", pattern={"Regex": pattern}, behavior=behavior, invert=invert)


def byte_level(prefix=False, regex=True):
    return step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def metaspace(scheme, splits):
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def bert(lowercase, strip=None):
    return step(
        "BertNormalizer",
        clean_text=True,
        handle_chinese_chars=True,
        strip_accents=strip,
        lowercase=lowercase,
    )


TO_MARK = step("Replace", pattern={"String": " "}, content="▁")
FALLBACK = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
SPM = {"type": "Precompiled"}  # Stands for the table of a real model.
ALWAYS = metaspace("always", True)
WHOLE_WORDS = {"ignore_merges": True}
ONLY_BYTES = byte_level(regex=False)
SQUEEZE = step("Replace", pattern={"Regex": " {2,}"}, content="▁")
ONE_SPACE = step("Replace", pattern={"Regex": r"\s+"}, content=" ")
STRIP = step("Strip", strip_left=False, strip_right=True)
PUNCTUATION = step("Punctuation", behavior="Contiguous")
DIGITS, DIGIT_RUNS = (step("Digits", individual_digits=each) for each in (True, False))
AT_SPACES = step("Split", pattern={"String": " "}, behavior="MergedWithPrevious", invert=False)
# The model, changes to it, the normalizers and the pre-tokenizers.
KINDS = {
    "uncased bert": ("WordPiece", {}, [bert(True)], ["BertPreTokenizer"]),
    "accents kept": ("WordPiece", {}, [bert(True, False)], ["Whitespace"]),
    "nfd": ("WordPiece", {}, ["NFD", "StripAccents"], ["WhitespaceSplit", PUNCTUATION]),
    "gpt2": ("ByteLevel", {}, [], [byte_level()]),
    "prefix space": ("ByteLevel", {}, [], [byte_level(prefix=True)]),
    "no regex": ("ByteLevel", {}, [], [ONLY_BYTES]),
    "digits": ("ByteLevel", {}, [], [DIGITS, byte_level()]),
    "digit runs": ("ByteLevel", {}, ["NFKC"], [DIGIT_RUNS, byte_level(prefix=True)]),
    "llama3": ("ByteLevel", WHOLE_WORDS, [], [by_regex(LLAMA3), ONLY_BYTES]),
    "qwen": ("ByteLevel", {}, ["NFC"], [by_regex(LLAMA3.replace("{1,3}", "")), ONLY_BYTES]),
    "gpt4o": ("ByteLevel", WHOLE_WORDS, [], [by_regex(GPT4O, "Removed", True), ONLY_BYTES]),
    "possessive": ("ByteLevel", {}, [], [by_regex(CL100K), ONLY_BYTES]),
    "nested classes": (
        "ByteLevel",
        {},
        [],
        [by_regex(r" ?[\p{L}&&[^\p{Han}]]+|[^(\s|[.,])]+"), ONLY_BYTES],
    ),
    "thousands": ("ByteLevel", {}, [], [by_regex(THOUSANDS), by_regex(GPT4O), ONLY_BYTES]),
    "line breaks": (
        "ByteLevel",
        {},
        [],
        [by_regex(BREAKS, "MergedWithNext"), by_regex(LLAMA3), ONLY_BYTES],
    ),
    "line ends": ("ByteLevel", {}, [], [by_regex(r"\s?[a-z]+"), by_regex(r"\s+$"), ONLY_BYTES]),
    "split bytes": (
        "ByteLevel",
        {},
        [],
        [PUNCTUATION, byte_level(), DIGIT_RUNS, by_regex("[0-9]{3}")],
    ),
    "clip": (
        "WordEnds",
        {},
        ["NFC", ONE_SPACE, "Lowercase"],
        [by_regex(CLIP, "Removed", True), byte_level()],
    ),
    "llama2": ("Chars", FALLBACK, [step("Prepend", prepend="▁"), TO_MARK], []),
    "mistral": ("Chars", FALLBACK, [], [metaspace("first", False)]),
    "first, split": ("Chars", FALLBACK, [], [metaspace("first", True)]),
    "gemma": ("Chars", FALLBACK, [TO_MARK], [AT_SPACES]),
    "unknowns": ("Chars", {"unk_token": "<unk>"}, [], [by_regex(r"\s+|\d", "Removed")]),
    "fused": ("Chars", FALLBACK | {"byte_fallback": False}, [], [metaspace("always", False)]),
    "dropped unknowns": ("Chars", {}, [], [metaspace("never", False)]),
    "albert": ("Unigram", {}, ["NFKD", "Lowercase", SPM], ["WhitespaceSplit", ALWAYS]),
    "converted spm": ("Unigram", {}, [SPM, STRIP, SQUEEZE], [ALWAYS]),
    "spm only": ("Unigram", {}, [SPM], [ALWAYS]),
    "nmt": ("Unigram", {}, ["Nmt", "NFKC"], [metaspace("always", False)]),
}
TOKENS = [
    ("<s>", {"special"}),
    ("<s>x", set()),
    ("<left>", {"lstrip", "special"}),
    ("<right>", {"rstrip"}),
    ("<both>", {"lstrip", "rstrip", "normalized"}),
    ("the", {"single_word"}),
    ("one token", {"normalized"}),
    ("[Mask]", {"normalized", "lstrip", "special"}),
    ("!?", {"single_word", "normalized"}),
    ("ré", set()),
]
SPACE_TOKENS = [("  ", set()), ("    ", set()), ("\n\n", set()), ("<mask>", {"lstrip"})]


def oracle(name, folders):
    """The library's own tokenizer, built without any of the product's code."""
    if name == "wordpiece-minimal":
        tokenizer = tokenizers.BertWordPieceTokenizer(
            json.loads((folders[name] / "tokenizer.json").read_text())["model"]["vocab"],
            lowercase=False,
        )
        return tokenizer._tokenizer
    if name.endswith("SmolLM2-135M-Instruct"):  # transformers drops a step of this one.
        return tokenizers.Tokenizer.from_pretrained(name)
    return _from_transformers(folders.get(name, name))


@functools.lru_cache(len(NAMES))
def _from_transformers(source):
    tokenizer = AutoTokenizer.from_pretrained(source).backend_tokenizer
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def fast(source, **settings):
    tokenizer = load(source, **settings)
    assert tokenizer.engine == "fast", tokenizer.fallback
    return tokenizer


def write_kind(kind, tokens, folder, folders, **others):
    model, changes, normalizing, splitting = KINDS[kind]
    charsmap = load(folders["wangchanberta"], engine="reference").spec.definition.parsed()[
        "normalizer"
    ]
    normalizing = [charsmap if each is SPM else each for each in normalizing]
    components = normalize(*normalizing) | split(*splitting) | others
    return write_definition(
        folder / "tokenizer.json", trained(model) | changes, tokens, **components
    )
