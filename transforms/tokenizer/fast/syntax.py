"""Parses the regular expressions of tokenizers, as Oniguruma reads them, to a small tree.

An *atom* is whatever matches one character. Which characters those are is left to the reference.
"""

import dataclasses
import math
import re
from typing import NamedTuple

from transforms.tokenizer.fast.stage import UnsupportedError

AHEAD = 62
"""The bit of the pattern's long look-ahead. Each atom has one of those below."""

WORD = r"\w"

_INSIDE = r"\\.|[^\[\]\\]"
_CLASS = rf"\[(?:{_INSIDE}|\[(?:{_INSIDE})+\])+\]"
_ATOM = rf"{_CLASS}|\\[pP]\{{\w+\}}|\\[dDsSwWfnrt]|\\\W|[^\\\[\]{{}}()|?*+^$]"
_TOKEN = re.compile(rf"\(\?i?:|\(\?[!=]|[?*+]\+?|[()|$]|\\b|\{{\d+(?:,\d*)?\}}|{_ATOM}")
_REPEATS = {"?": (0, 1), "*": (0, math.inf), "+": (1, math.inf)}
# Ignoring case, one character can match two (ß and ss), which a table of characters cannot say.
_FOLDS_TO_SEVERAL = re.compile(r"(?i)ss|st|f[fil]|[^\x00-\x7f]|[\\^.*+?{]")


@dataclasses.dataclass(frozen=True)
class Char:
    bit: int


@dataclasses.dataclass(frozen=True)
class Peek:
    bit: int
    wanted: bool


@dataclasses.dataclass(frozen=True)
class Choice:
    options: tuple[Items, ...]


@dataclasses.dataclass(frozen=True)
class Repeat:
    body: Char | Choice
    least: int
    most: float


Item = Char | Peek | Choice | Repeat
Items = tuple[Item, ...]


class Tree(NamedTuple):
    r"""A parsed pattern.

    Attributes:
        ahead: What the one look-ahead of more than a character looks for, if there is one.
        ends_words: It has a `\b`, which was read as `(?!\w)`. That holds only if every atom
            matches nothing but word characters.
    """

    root: Choice
    atoms: list[str]
    ahead: Choice | None
    ends_words: bool


def parse(pattern: str) -> Tree:
    return _Parser(pattern).parse()


def unsupported(pattern: str) -> UnsupportedError:
    return UnsupportedError(f"the regular expression {pattern!r}")


def _takes_a_char(item: Item) -> bool:
    match item:
        case Choice(options):
            return all(any(map(_takes_a_char, option)) for option in options)
        case Repeat(body, least):
            return least > 0 and _takes_a_char(body)
    return isinstance(item, Char)


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._unsupported, self._tokens = unsupported(pattern), _TOKEN.findall(pattern)
        self._atoms: list[str] = []
        self._ahead: Choice | None = None
        self._ends_words = False
        if "".join(self._tokens) != pattern:
            raise self._unsupported

    def parse(self) -> Tree:
        self._tokens.append(")")
        root = self._group(ignore_case=False, is_inside=False)
        if self._tokens or len(self._atoms) > AHEAD:
            raise self._unsupported
        return Tree(root, self._atoms, self._ahead, self._ends_words)

    def _group(self, ignore_case: bool, is_inside: bool) -> Choice:
        """`is_inside` says that the match has a character already."""
        options: list[Items] = [()]
        while (token := self._tokens.pop(0)) != ")":
            items = options[-1]
            if token == "|":
                options.append(())
            elif token[0] in "?*+{":
                options[-1] = (*items[:-1], self._repeat(items, token))
            else:
                has_begun = is_inside or any(map(_takes_a_char, items))
                options[-1] += (self._item(token, ignore_case, has_begun),)
        return Choice(tuple(options))

    def _item(self, token: str, ignore_case: bool, is_inside: bool) -> Item:
        match token:
            case "(?i:":
                inside = self._tokens[: self._tokens.index(")")]
                if _FOLDS_TO_SEVERAL.search("".join(inside)) or "(" in inside:
                    raise self._unsupported
                return self._group(True, is_inside)
            case "(" | "(?:":
                return self._group(ignore_case, is_inside)
            case "(?!" | "(?=":
                return Peek(self._peeked(self._group(ignore_case, is_inside)), token == "(?=")
            case "$":
                return Peek(self._bit(r"[^\n]"), wanted=False)
            case r"\b" if is_inside:
                self._ends_words = True
                return Peek(self._bit(WORD), wanted=False)
            case r"\b":
                raise self._unsupported
        folds = ignore_case and token != token.swapcase()
        return Char(self._bit(f"(?i:{token})" if folds else token))

    def _bit(self, atom: str) -> int:
        if atom not in self._atoms:
            self._atoms.append(atom)
        return self._atoms.index(atom)

    def _peeked(self, group: Choice) -> int:
        match group:
            case Choice([[Char(bit)]]):
                return bit
        if self._ahead not in (None, group):
            raise self._unsupported
        self._ahead = group
        return AHEAD

    def _repeat(self, items: Items, token: str) -> Repeat:
        if token[0] == "{":
            low, comma, high = token.strip("{}").partition(",")
            least, most = int(low), float(high or (math.inf if comma else low))
        else:
            least, most = _REPEATS[token[0]]
        body, is_possessive = items[-1] if items else None, token[1:] == "+"
        if isinstance(body, Char) and is_possessive:
            no_more = Peek(body.bit, wanted=False)
            taken = ((body,), (no_more,)) if most == 1 else ((Repeat(body, least, most), no_more),)
            return Repeat(Choice(taken), 1, 1)
        is_greedy = not is_possessive and least <= most
        if is_greedy and isinstance(body, Char | Choice) and (most == 1 or _takes_a_char(body)):
            return Repeat(body, least, most)
        raise self._unsupported  # Lazy, or a loop over what may be empty.
