"""Searching a text for any of many strings."""

import itertools
import os
import re
from collections.abc import Iterable

_DEPTH = 4


def any_of(strings: Iterable[str]) -> re.Pattern[str]:
    """Prefers the longest."""
    return re.compile(_branches(sorted(set(filter(None, strings)), reverse=True), _DEPTH))


def _branches(ordered: list[str], depth: int) -> str:
    """Strings that begin alike share a branch, which keeps thousands of them quick."""
    if len(ordered) < 2 or not depth:
        return "|".join(map(re.escape, ordered)) if ordered else "(?!)"
    groups = (list(group) for _, group in itertools.groupby(ordered, lambda string: string[:1]))
    heads = ((os.path.commonprefix(group), group) for group in groups)
    return "|".join(
        f"{re.escape(head)}(?:{_branches([each[len(head) :] for each in group], depth - 1)})"
        for head, group in heads
    )
