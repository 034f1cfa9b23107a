"""Says how a tokenizer's ids depart from those of transformers' `AutoTokenizer`."""

from collections.abc import Iterable
from pathlib import Path

from transforms.tokenizer.reference import ReferenceEngine
from transforms.tokenizer.spec import Spec

_PROBES = (
    *("Hello world", " Hello", "Hello ", "a  b", "Steps:\n\n1. Mix", "2024 12345", "a\tb\r\n"),
    *("I'LL don't", "camelCase a/b;\n", "cafe\u0301 café", "ﬁ ² Ａ", "Привет 你好 कुल", "😀 𠀀"),
    *("a\x00\u200b\xa0b", *(f"a\n{' ' * count}b" for count in range(2, 70))),
)
_BESIDE_A_TOKEN = ("{0}", "a{0}b", "a {0} b", "{0}<0x41>")


def example(ours: Spec, theirs: Spec, tokens: Iterable[str] = ()) -> str:
    """A text and a row in which the two differ; empty if none is found.

    The texts that it tries spell out the added tokens, and `tokens`.
    """
    names = dict.fromkeys([*theirs.added, *ours.added, *tokens])
    spelled = [form.format(name) for form in _BESIDE_A_TOKEN for name in names]
    engines = [
        ReferenceEngine(each.definition, each.split_special_tokens) for each in (ours, theirs)
    ]
    ids = ((text, *(each.encode_one(text) for each in engines)) for text in (*_PROBES, *spelled))
    rows = ((_row(ours, is_pair), _row(theirs, is_pair)) for is_pair in (False, True))
    differences = (
        (f"{text!r} gives {here} instead of {there}" for text, here, there in ids if here != there),
        (f"a row is {here} instead of {there}" for here, there in rows if here != there),
    )
    return ", and ".join(filter(None, (next(found, "") for found in differences)))


def sentence(file: Path, how: str, shown: str) -> str:
    """`how` says what transformers does, and `shown` is an example."""
    return (
        f"The ids follow {file.name} and not AutoTokenizer, which {how}"
        f"{f': {shown}' if shown else ''}. --as_transformers gives the ids of AutoTokenizer."
    )


def _row(spec: Spec, is_pair: bool) -> str:
    slots = spec.frames[is_pair, True]
    return f"[{', '.join('text' if slot.token is None else str(slot.token) for slot in slots)}]"
