"""Seeded text that is made to break tokenizers."""

import random
from pathlib import Path

CONFIGS = Path(__file__).parents[1] / "configs"
SAMPLE = (CONFIGS / "sample" / "sample.txt").read_text(encoding="utf-8").splitlines()
WORDS = " ".join(SAMPLE).split()

SPACES = [
    " ",
    " ",
    " ",
    "  ",
    "   ",
    "\n",
    "\n\n",
    "\r\n",
    "\r",
    "\t",
    " \n ",
    *"\x0b\x0c\x1c\x85\xa0\u1680\u2003\u2028\u202f\u3000▁",
]
MARKS = "\u0301\u0308\u0323\u0327\u0338\u0345\u034f\u05b0\u064b\u0653\u093c\u094d\u09be\u0bbe\u0e33"
MARKS += "\u0e38\u0e48\u1161\u11a8\u200c\u200d\u3099\ufe0f\uff9e\U0001d165\U0001d16d\U0001f3fd"
CONTROLS = "\x00\x01\x1b\x7f\x9f\xad\u0600\u0d4e\u200b\u200e\ufeff\ufffd\ue000\U000e0041\U0010ffff"
ODD = [
    *"ªºµ²½İıſßẞΣςǅﬁﷺ㈱Å①Ａｶ한ᄀেெ<=>¨´😀🇹🇭©𠀀丽",
    "'s",
    "'S",
    "'ſ",
    "'LL",
    "''",
    "``",
    "'''",
    "##",
    "...",
    "-------",
    "1234567",
    "x" * 101,
]
SCRIPTS = [
    (0x21, 0x7F),
    (0xC0, 0x250),
    (0x370, 0x500),
    (0x600, 0x700),
    (0x900, 0xC00),
    (0xE00, 0xE60),
    (0x3040, 0x3100),
    (0x4E00, 0x4F00),
]


def hostile(seed, count, tokens=()):
    """Mixed scripts, marks, controls, odd spaces, and `tokens` both whole and nearly so."""
    rng, tokens = random.Random(seed), [*tokens] or ["<s>"]

    def near_miss():
        token = rng.choice(tokens)
        at = rng.randrange(len(token))
        wide = "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in token)
        return rng.choice(
            [
                token[:at],
                token[at:],
                token.swapcase(),
                wide,
                token[:at] + rng.choice(CONTROLS + " ") + token[at:],
            ]
        )

    def letters():
        script = rng.choice(SCRIPTS)
        return "".join(chr(rng.randrange(*script)) for _ in range(rng.randint(1, 6)))

    pools = [
        WORDS,
        WORDS,
        SPACES,
        SPACES,
        SPACES,
        MARKS,
        CONTROLS,
        ODD,
        tokens,
        "()[]{}<>.,;:!?'\"-_/\\|=0",
    ]
    makers = [near_miss, letters, *(lambda pool=pool: rng.choice(pool) for pool in pools)]
    return [
        "".join(rng.choice(makers)() for _ in range(rng.choice([0, 1, 2, 3, 5, 8, 20, 60])))
        for _ in range(count)
    ]


def prose(seed, count, most_words=40):
    """Distinct lines of ordinary words."""
    rng = random.Random(seed)
    return [
        " ".join([f"n{n}", *rng.choices(WORDS, k=rng.randrange(most_words))]) for n in range(count)
    ]


def every_code_point(step=1):
    """Of the stretches that are unassigned or private from end to end, only a sample."""
    points = *range(0x34000), *range(0xE0000, 0xE1000), *range(0x34000, 0x110000, 255), 0x10FFFF
    return [chr(point) for point in points[::step] if not 0xD800 <= point < 0xE000]
