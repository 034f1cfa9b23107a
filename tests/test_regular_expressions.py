"""Random patterns, in each place that takes one, against the library."""

import itertools
import random

import pytest
import tokenizers

from tests.kinds import ONLY_BYTES, by_regex, normalize, split, step
from tests.stand_ins import write_definition
from transforms.tokenizer import load

CHARS = "ab1 \né"
ATOMS = ["a", "b", "1", " ", r"\n", "é", r"\s", r"\d", r"\w", "[ab]", r"[^a\s]", r"[\w&&[^a]]"]
REPEATS = ["", "", "", "?", "*", "+", "+", "{2}", "{1,2}", "?+", "*+", "++"]
USES = [
    lambda pattern: split(by_regex(pattern), ONLY_BYTES),
    lambda pattern: split(by_regex(pattern, "Removed"), ONLY_BYTES),
    lambda pattern: split(by_regex(pattern, "Removed", invert=True), ONLY_BYTES),
    lambda pattern: split(by_regex(pattern, "MergedWithNext"), ONLY_BYTES),
    lambda pattern: split(by_regex(pattern, "MergedWithPrevious"), ONLY_BYTES),
    lambda pattern: split(ONLY_BYTES, by_regex(pattern)),
    lambda pattern: (
        normalize(step("Replace", pattern={"Regex": pattern}, content="b "))
        | split(by_regex(" ?[ab]+"), ONLY_BYTES)
    ),
]


def pattern_of(rng, depth=0):
    def item():
        if depth > 1 or rng.random() < 0.7:
            return rng.choice(ATOMS) + rng.choice(REPEATS)
        inner = pattern_of(rng, depth + 1)
        group = f"(?:{inner}){rng.choice(REPEATS)}"
        return rng.choice([group, group, f"(?={inner})", f"(?!{inner})", "$", r"\b"])

    options = range(rng.choice([1, 1, 2]))
    return "|".join("".join(item() for _ in range(rng.randint(1, 3))) for _ in options)


def model_of(rng):
    """Some pairs of bytes merge, so that a wrong split shows, and some places can still be cut."""
    used = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str(CHARS)[0][0]
    merges = rng.sample(list(itertools.product(used, repeat=2)), 35)
    tokens = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    return {"type": "BPE", "vocab": {t: n for n, t in enumerate(tokens)}, "merges": merges}


@pytest.mark.parametrize("seed", range(len(USES)))
@pytest.mark.sampled
def test_a_pattern_is_exact_or_left_to_the_reference(seed, tmp_path):
    rng, engines = random.Random(seed), []
    batch = ["".join(rng.choices(CHARS, k=rng.randrange(16))) for _ in range(600)]
    while engines.count("fast") < 8:
        pattern = pattern_of(rng)
        try:
            tokenizers.Regex(pattern)
        except Exception:  # The library has no class of its own.
            continue
        components = USES[seed % len(USES)](pattern)
        path = write_definition(tmp_path / f"{len(engines)}.json", model_of(rng), **components)
        engines.append((tokenizer := load(path)).engine)
        if tokenizer.engine == "fast":
            expected = tokenizers.Tokenizer.from_file(str(path)).encode_batch(batch)
            assert tokenizer.encode(batch).to_pylist() == [each.ids for each in expected], pattern
        assert len(engines) < 100
