r"""Compiles a regular expression to a table, and runs it.

A state of the automaton is the list of what each live alternative has yet to match, in the order
in which a backtracking engine would try them. An entry also says whether a match ends *before*
the character just read, which is all that a look-ahead such as `(?!\S)` needs. A longer one is
run on its own at each place, and its answer is read as a part of the character there.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import load
from transforms.core.jit import inline
from transforms.tokenizer.bpe import visible
from transforms.tokenizer.fast import probes, syntax
from transforms.tokenizer.fast.stage import ANY, LETTERS, Seams
from transforms.tokenizer.fast.syntax import Char, Choice, Items, Peek, Repeat
from transforms.tokenizer.fast.utf8 import ASCII, CODE_POINTS, char_at

_DEAD, _START, _START_AHEAD = range(3)
_END = 0  # The class of the end of the text.
_MAX_STATES = 1000


class Automaton(NamedTuple):
    """`moves[state, classes[char]]` is twice the next state, plus 1 if a match ends here.

    Attributes:
        if_ahead: What to add to a class where the long look-ahead matches; 0 if there is none.
        is_bytewise: It reads bytes, not characters.
    """

    classes: np.ndarray
    moves: np.ndarray
    if_ahead: int = 0
    is_bytewise: bool = False

    def over_bytes(self) -> Automaton:
        """For text whose bytes `ByteLevel` has made into characters."""
        chars = probes.code_points(visible(bytes(range(256))))
        return self._replace(classes=self.classes[chars], is_bytewise=True)

    def stops_at(self, seams: Seams) -> np.ndarray:
        """Where every scan that reaches the seam stops as it would at the end of the text."""
        moves, before, after = (
            self._moves,
            self._class_of(seams.before),
            self._class_of(seams.after),
        )
        ends = moves & 1
        ends_alike = (ends[:, :, None] == ends[:, None, :, _END, None]).all(axis=(1, 2))

        def is_safe(is_last: np.ndarray) -> np.ndarray:
            """`is_last` says from which states no match can follow."""
            stops = is_last[moves >> 1].all(axis=1) & ends_alike  # By state and class.
            safe = stops[moves >> 1].all(axis=(0, 1))  # By previous class and next class.
            safe = np.where(before == ANY, safe.all(axis=0)[after], safe[before, after])
            return safe & (after != ANY)

        is_dead = np.arange(len(moves)) == _DEAD
        dies_at_letter = (moves[..., self.classes[LETTERS]] == 2 * _DEAD).all(axis=(1, 2))
        return is_safe(is_dead) | seams.before_letter & is_safe(dies_at_letter)

    def always_starts_at(self, chars: np.ndarray) -> np.ndarray:
        moves = self._moves
        return (moves[moves[_START] >> 1] & 1).all(axis=(0, 2, 3))[self._class_of(chars)]

    def never_takes(self, chars: np.ndarray) -> np.ndarray:
        return (self._moves >> 1 == _DEAD).all(axis=(0, 1))[self._class_of(chars)] & (chars != ANY)

    @property
    def _moves(self) -> np.ndarray:
        """By state, the look-ahead's answer, and class."""
        return self.moves.reshape(len(self.moves), 1 + bool(self.if_ahead), -1)

    def _class_of(self, chars: np.ndarray) -> np.ndarray:
        is_known = (chars != ANY) & (chars < (ASCII if self.is_bytewise else CODE_POINTS))
        return np.where(is_known, self.classes[chars * is_known].astype(np.int64), ANY)


def compile_pattern(pattern: str, members: Callable[[str], np.ndarray] | None = None) -> Automaton:
    """`members` says which code points an atom matches; by default, the reference is asked."""
    tree = syntax.parse(pattern)
    signatures = np.zeros(CODE_POINTS, np.int64)
    for bit, atom in enumerate(tree.atoms):
        signatures[(members or _members)(atom)] |= 1 << bit
    kinds = np.unique(signatures[np.flatnonzero(np.diff(signatures, prepend=-1))])
    columns = [0, *kinds.tolist()]
    states: list[tuple[Items, ...]] = [(), ((tree.root,),)]
    if_ahead = len(columns) if tree.ahead else 0
    if tree.ahead:
        columns += [signature | 1 << syntax.AHEAD for signature in columns]
        states.append(((tree.ahead,),))

    moves = []
    for state in states:  # Grows as new states are found.
        row = []
        for signature in columns:
            following, matched = _move(state, signature)
            if following not in states:
                states.append(following)
            row.append(2 * states.index(following) + matched)
        moves.append(row)
        if len(states) > _MAX_STATES:
            raise syntax.unsupported(pattern)
    matches_nothing = any(move & 1 for move in moves[_START])
    leaves_words = tree.ends_words and signatures[~_members(syntax.WORD)].any()
    if len(kinds) > 255 or matches_nothing or leaves_words:
        raise syntax.unsupported(pattern)
    classes = (kinds.searchsorted(signatures) + 1).astype(np.uint8)
    return Automaton(classes, np.array(moves, np.int16), if_ahead)


def _members(atom: str) -> np.ndarray:
    if (len(atom) == 1 and atom != ".") or re.fullmatch(r"\\\W", atom):
        return np.array([ord(atom[-1])])
    return probes.matching(atom)


def _move(state: tuple[Items, ...], signature: int) -> tuple[tuple[Items, ...], bool]:
    following: dict[Items, None] = {}
    for items in state:
        for rest in _advance(items, signature):
            if rest is None:  # Alternatives of lower priority would never be tried.
                return tuple(following), True
            following[rest] = None
    return tuple(following), False


def _advance(items: Items, signature: int) -> Iterator[Items | None]:
    """What can remain of `items` after one character, best first. None is a finished match."""
    rest = items[1:]
    match items[0] if items else None:
        case None:
            yield None
        case Char(bit) if signature >> bit & 1:
            yield rest
        case Peek(bit, wanted) if signature >> bit & 1 == wanted:
            yield from _advance(rest, signature)
        case Choice(options):
            for option in options:
                yield from _advance(option + rest, signature)
        case Repeat(body, least, most):
            if most:
                again = Repeat(body, max(least - 1, 0), most - 1)
                yield from _advance((body, again, *rest), signature)
            if not least:
                yield from _advance(rest, signature)


@inline
def read(automaton: Automaton, text: np.ndarray, at: int) -> tuple[int, int]:
    """The class of the character at `at`, and its size."""
    if automaton.is_bytewise:
        return load(automaton.classes, load(text, at)), 1
    char, size = char_at(text, at)
    return load(automaton.classes, char), size


@inline
def _ahead(automaton: Automaton, text: np.ndarray, at: int, end: int) -> int:
    """What the long look-ahead adds to the class at `at`."""
    moves, move = automaton.moves, 2 * _START_AHEAD
    while automaton.if_ahead and move >> 1 != _DEAD:
        column, size = read(automaton, text, at) if at < end else (_END, 0)
        move = load(moves, (move >> 1) * moves.shape[1] + column)
        if move & 1:
            return automaton.if_ahead
        at += size
    return 0


@inline
def match_end(automaton: Automaton, text: np.ndarray, start: int, end: int) -> int:
    """Where the match at `start` ends; `start` if there is none."""
    moves = automaton.moves
    row, last_move, at, found = _START * moves.shape[1], -1, start, start
    while at < end:
        column, size = read(automaton, text, at)
        move = load(moves, row + column + _ahead(automaton, text, at, end))
        found = at if move & 1 else found
        if move != last_move:  # Inside a word the state stays, and the next step need not wait.
            if move >> 1 == _DEAD:
                return found
            row, last_move = (move >> 1) * moves.shape[1], move
        at += size
    return end if load(moves, row + _END + _ahead(automaton, text, end, end)) & 1 else found
