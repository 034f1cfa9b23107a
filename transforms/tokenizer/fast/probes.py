"""Asks the reference library what it makes of each code point.

Its components were built on several versions of Unicode, none of them Python's.
"""

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from transforms.core import user_cache
from transforms.tokenizer import reference
from transforms.tokenizer.fast.stage import UnsupportedError
from transforms.tokenizer.fast.utf8 import CODE_POINTS

SURROGATES = range(0xD800, 0xE000)

_SEPARATOR = "|!"
_PLANE = 0x10000


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.int64)


def characters(limit: int) -> str:
    """The characters below `limit`, with a NUL in place of each surrogate."""
    points = np.arange(limit, dtype=np.uint32)
    points[SURROGATES.start : SURROGATES.stop] = 0
    return points.tobytes().decode("utf-32-le")


def images(normalizer: dict[str, Any], limit: int) -> list[str]:
    """What a normalizer makes of each code point below `limit`, on its own."""
    normalize = reference.normalizer(json.dumps(normalizer))
    found = normalize(_SEPARATOR.join(characters(limit))).split(_SEPARATOR)
    if len(found) != limit:
        raise UnsupportedError(f"a {normalizer['type']} normalizer that rewrites punctuation")
    return found


def _asked_once[T](probe: Callable[[str], T]) -> Callable[[str], T]:
    """An answer can take seconds, and serves many tokenizers."""

    @functools.cache
    def answer(question: str) -> T:
        key = probe.__name__, question, reference.VERSION
        return user_cache.remembered(key, lambda: probe(question))

    return answer


@_asked_once
def matching(atom: str) -> np.ndarray:
    """Which code points a one-character regular expression matches."""
    remove = {"type": "Replace", "pattern": {"Regex": f"(?:{atom})+"}, "content": ""}
    normalize = reference.normalizer(json.dumps(remove))
    members = np.ones(CODE_POINTS, bool)
    every = characters(CODE_POINTS)
    for start in range(0, CODE_POINTS, _PLANE):
        members[code_points(normalize(every[start : start + _PLANE]))] = False
    return members


@_asked_once
def splitting(pre_tokenizer: str) -> tuple[np.ndarray, np.ndarray]:
    """Which code points a pre-tokenizer drops, and which it splits off, between two letters."""
    split = reference.pre_tokenizer(pre_tokenizer)
    dropped, alone = np.zeros(CODE_POINTS, bool), np.zeros(CODE_POINTS, bool)
    every = characters(CODE_POINTS)
    for first in range(0, CODE_POINTS, _PLANE):
        spans = np.array(split(f"a{'a'.join(every[first : first + _PLANE])}a"))
        ends, next_starts = spans[:-1, 1], spans[1:, 0]
        dropped[first + ends[ends < next_starts] // 2] = True
        alone[first + ends[(ends == next_starts) & (ends % 2 == 1)] // 2] = True
    return dropped, alone


def whitespace() -> np.ndarray:
    return splitting('{"type": "WhitespaceSplit"}')[0]


def word_characters() -> np.ndarray:
    dropped, alone = splitting('{"type": "Whitespace"}')
    return ~(dropped | alone)
