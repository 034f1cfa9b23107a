"""Compares a sample of the ids and offsets with the reference's, while a job runs."""

import random
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from transforms.core.errors import MismatchError
from transforms.core.ragged import Ragged, arrow_parts
from transforms.tokenizer.encoder import Tokenizer
from transforms.tokenizer.reference import Aligned

REPORT_IT = "This is a fault in tokenbeam: please report it. --engine=reference avoids it."

_SHARE = 0.02  # Of the time.
_FIRST_SECONDS = 0.01  # So that even the smallest job is checked.
_MOST_SECONDS = 0.1  # Idle time earns no more than this.
_SAMPLE_BYTES = 2**13
_SHRINKING_SECONDS = 10

_rng = random.Random()  # Drawing from the shared one would change a seeded program's numbers.


class _Engines(NamedTuple):
    """Two ways from a text to its tokens, which must agree."""

    fast: Callable[[str], list[Any]]
    reference: Callable[[str], list[Any]]


class Guard:
    """Spends a share of one worker's time on checks."""

    def __init__(self) -> None:
        self._credit, self._last = _FIRST_SECONDS, time.perf_counter()

    def forget_idle_time(self) -> None:
        """For a caller who waits for each call, and would notice the checks that a pause earns."""
        self._last = time.perf_counter()

    def check(
        self, tokenizer: Tokenizer, texts: pa.Array, ids: Ragged, most: int | None = None
    ) -> None:
        """With `most`, only that many ids of each text need be right."""
        if tokenizer.engine == "reference":
            return
        engines = _Engines(
            lambda text: tokenizer.encode([text]).flatten().to_pylist(),
            tokenizer.reference.encode_one,
        )
        self._compare(texts, lambda index: ids.item(index).tolist(), engines, most)

    def check_aligned(self, tokenizer: Tokenizer, texts: pa.Array, aligned: Aligned) -> None:
        if tokenizer.engine == "reference":
            return
        reference, with_words = tokenizer.reference, bool(aligned.words)
        engines = _Engines(
            lambda text: tokenizer.align(pa.array([text]), with_words).tokens(0),
            lambda text: reference.align(pa.array([text]), with_words).tokens(0),
        )
        self._compare(texts, aligned.tokens, engines)

    def sample(self, count: int, check: Callable[[int], None]) -> None:
        """Calls `check` on random indices, for as long as there is time for it."""
        started = time.perf_counter()  # Loading the reference was a fixed cost, outside the share.
        self._credit = min(self._credit + _SHARE * (started - self._last), _MOST_SECONDS)
        for index in _rng.sample(range(count), min(count, 1000)) if self._credit > 0 else ():
            if time.perf_counter() - started >= self._credit:
                break
            check(index)
        self._last = time.perf_counter()
        self._credit -= self._last - started

    def _compare(
        self,
        texts: pa.Array,
        found_for: Callable[[int], list[Any]],
        engines: _Engines,
        most: int | None = None,
    ) -> None:
        values, offsets = arrow_parts(texts)

        def check(index: int) -> None:
            start, end = offsets[index : index + 2].tolist()
            if end - start > _SAMPLE_BYTES:
                start = _rng.randrange(start, end - _SAMPLE_BYTES)
                text = values[start : start + _SAMPLE_BYTES].tobytes().decode(errors="ignore")
                found = engines.fast(text)
            else:
                text, found = values[start:end].tobytes().decode(), found_for(index)
            if found[:most] != engines.reference(text)[:most]:
                raise _mismatch(text, found, engines)

        self.sample(len(texts), check)


def _mismatch(text: str, found: list[Any], engines: _Engines) -> MismatchError:
    """Removes ever smaller stretches of the text, for as long as the engines still differ."""
    fast, expected = engines
    size, deadline = max(len(text) // 2, 1), time.monotonic() + _SHRINKING_SECONDS
    while size and time.monotonic() < deadline:
        shorter = (text[:at] + text[at + size :] for at in range(0, len(text), size))
        smaller = next((each for each in shorter if fast(each) != expected(each)), None)
        if smaller is None:
            size //= 2
        else:
            text, found = smaller, fast(smaller)
    return MismatchError(
        f"The fast engine gave {found[:20]} for the text {text[:200]!r}, and the reference "
        f"{expected(text)[:20]}. {REPORT_IT}"
    )
