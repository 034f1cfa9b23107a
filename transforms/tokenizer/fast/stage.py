"""What the steps of a tokenizer have in common."""

import functools
import itertools
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from transforms.core.ragged import Ragged, with_slack
from transforms.tokenizer.fast import traces

ANY = -1
"""Stands for a character that depends on its context, and so might be any."""

LETTERS = list(string.ascii_letters.encode())

Encode = Callable[[Ragged, np.ndarray], Ragged]
"""From texts and the edges of groups of them, to the ids of each group."""


class UnsupportedError(Exception):
    """The fast engine cannot run this component exactly. The message names it."""


class Seams(NamedTuple):
    """Pairs of adjacent code points, and what is known of cutting a text between them.

    Attributes:
        safe: Up to this stage, the two halves give what the whole text gives.
        settled: A stage has split the text here anyway, so later stages cannot matter.
        before_letter: The character that follows the pair is one of `LETTERS`,
        keeps_letter: and the stage that gives this result leaves it so.
    """

    before: np.ndarray
    after: np.ndarray
    safe: np.ndarray | bool = True
    settled: np.ndarray | bool = False
    before_letter: np.ndarray | bool = False
    keeps_letter: bool = False

    def within(self, strings: Sequence[str]) -> np.ndarray:
        """Which seams might lie inside one of the strings."""
        pairs = {(ord(a), ord(b)) for s in strings for a, b in itertools.pairwise(s)}
        keys = [a << 32 | b for a, b in pairs] + [ANY << 32 | b for _, b in pairs]
        return np.isin(self.before << 32 | self.after, keys)


class Found(NamedTuple):
    """Finished tokens, each of which stands between two parts of one text.

    Attributes:
        places: The part that each comes before.
        texts: The one that it is in, which its place stops showing when empty parts are dropped.
        spans: Its first and last byte, as the halves of one integer.
    """

    places: np.ndarray
    texts: np.ndarray
    ids: np.ndarray
    spans: np.ndarray
    are_words: np.ndarray


class Parts:
    """A batch of texts on its way through the stages, split into ever smaller parts.

    Attributes:
        text: The parts of all the texts, in order.
        firsts: The index of each text's first part, then the number of parts.
        is_lost: By text, whether the traces fail to give its offsets.
        handed_over: Bytes that a stage passed to the reference library.
    """

    def __init__(self, texts: Ragged, is_traced: bool = False) -> None:
        self.text = texts
        self.firsts = np.arange(texts.items + 1)
        self.tokens: Found | None = None
        self.is_lost = np.zeros(texts.items, bool)
        self.handed_over = 0
        self._is_traced = is_traced
        self._traces: list[np.ndarray] = []

    def new_trace(self) -> np.ndarray:
        return traces.room_for(self.text) if self._is_traced else traces.OFF

    def rewrite(self, text: Ragged, trace: np.ndarray) -> None:
        self.text = text
        if len(trace):
            self._traces.append(trace)

    def split(self, text: Ragged, firsts: np.ndarray, trace: np.ndarray = traces.OFF) -> None:
        """Replaces each part i with `text`'s items from `firsts[i]` to `firsts[i + 1]`."""
        self.rewrite(text, trace)
        self.firsts = firsts[self.firsts]
        if self.tokens:
            self.tokens = self.tokens._replace(places=firsts[self.tokens.places])

    def add_tokens(
        self, places: np.ndarray, ids: np.ndarray, spans: np.ndarray, are_words: bool
    ) -> None:
        texts = self.firsts.searchsorted(places, "right") - 1
        found = Found(places, texts, ids, spans, np.full(len(ids), are_words))
        if self.tokens:
            order = np.append(self.tokens.places, found.places).argsort()
            found = Found(
                *(np.append(*both)[order] for both in zip(self.tokens, found, strict=True))
            )
        self.tokens = found

    def follow_back(self, spans: np.ndarray) -> None:
        """Changes ascending spans of `text` to those of the original."""
        for trace in reversed(self._traces):
            traces.follow_back(trace, spans.view(np.int32))

    def lose(self, places: np.ndarray) -> None:
        """Gives up on the offsets of the texts that have these bytes."""
        self.is_lost[self.text.offsets[self.firsts].searchsorted(places, "right") - 1] = True

    @functools.cached_property
    def edges(self) -> np.ndarray:
        """After the last stage: those of the runs of parts between tokens and the ends of texts."""
        return np.sort(np.append(self.firsts, self.tokens.places)) if self.tokens else self.firsts

    def ids(self, encode: Encode) -> Ragged:
        """The ids of each text, given a way to encode the parts."""
        ids = encode(self.text, self.edges)
        return self.with_tokens(ids, self.tokens.ids) if self.tokens else ids

    def with_tokens(self, runs: Ragged, values: np.ndarray) -> Ragged:
        """By text: what there is for each run of parts, and a value for each finished token."""
        assert self.tokens
        places, edges = self.tokens.places, self.edges
        merged = np.insert(runs.flat, runs.offsets[edges.searchsorted(places)], values)
        before = self.tokens.texts.searchsorted(np.arange(len(self.firsts)))
        return Ragged(with_slack(merged), runs.offsets[edges.searchsorted(self.firsts)] + before)


class Stage(Protocol):
    """A step before the model. It holds only tables, so threads can share it."""

    def apply(self, parts: Parts) -> None: ...

    def seams_after(self, seams: Seams) -> Seams | None:
        """The seams as the next stage sees them; None if this stage needs whole texts."""


class Model(Protocol):
    def encode(self, words: Ragged) -> Ragged: ...

    def separates(self, seams: Seams) -> np.ndarray | bool:
        """Where a word's two halves give the ids of the whole."""
