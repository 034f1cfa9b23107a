"""Finds the tokens that give a template's text its structure."""

import itertools
import os
import re
from collections.abc import Iterable

from transforms.core.literals import any_of

# A template may be used with a vocabulary that lacks its tokens. They end turns all the same.
_TAG = r"<[^<>\s]{1,40}>"


class Tokens:
    def __init__(self, added: Iterable[str]) -> None:
        self.added = any_of(token for token in added if token.strip())
        self.control = re.compile(f"{self.added.pattern}|{_TAG}")
        self.piece = re.compile(rf"{self.control.pattern}|\w+")

    def shared(self, text: str, other: str) -> int:
        """The length of the beginning that the two have in common, in whole tokens and words."""
        length = len(os.path.commonprefix([text, other]))
        if length == len(other):
            return length
        pieces = itertools.chain(self.piece.finditer(text), self.piece.finditer(other))
        return min(
            (each.start() for each in pieces if each.start() < length < each.end()), default=length
        )
