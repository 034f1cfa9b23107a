"""A stage's record of where each byte that it wrote came from. Offsets are worked out from these.

A trace is the number of its notes, and then the notes. Each pairs a place in the stage's result
with a place in its source. The bytes that follow go one for one, but stay short of the next note's
source. So `a b` becomes `a▁b`, whose mark has three bytes, with the notes (1, 1) and (4, 2).
"""

import numpy as np

from transforms.core.intrinsics import load, store
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, allocate

OFF = np.empty(0, np.int64)
"""Takes no notes."""

_SOURCE = 2**32 - 1
_BEYOND = 2**31 - 1


def room_for(source: Ragged) -> np.ndarray:
    trace = allocate(2 * source.size + 2 * source.items + 3, np.int64)
    trace[:2] = 1, 0
    return trace


@inline
def note(trace: np.ndarray, result: int, source: int) -> None:
    if len(trace):
        store(trace, 0, load(trace, 0) + 1)
        store(trace, load(trace, 0), result << 32 | source)


@inline
def note_change(trace: np.ndarray, result: tuple[int, int], source: tuple[int, int]) -> None:
    """Each is a start and an end."""
    note(trace, result[0], source[0])
    note(trace, result[1], source[1])


@inline
def note_replacement(trace: np.ndarray, start: int, size: int, match_end: int) -> None:
    """In the reference, what replaces a match comes from its last character."""
    note_change(trace, (start, start + size), (match_end - 1, match_end))


def follow_back(trace: np.ndarray, places: np.ndarray) -> None:
    """Changes ascending places in the result to those in the source."""
    trace[trace[0] + 1] = _BEYOND << 32 | _BEYOND
    _follow_back(trace, places)


def dropped(trace: np.ndarray) -> np.ndarray:
    """Where in the source each stretch starts that gave nothing."""
    results, sources = _columns(trace)
    return sources[:-1][(np.diff(results) == 0) & (np.diff(sources) > 0)]


def redone(
    trace: np.ndarray, source: Ragged, old: Ragged, new: Ragged, origins: dict[int, list[int]]
) -> np.ndarray:
    """The trace of `new`, which is `old` but for some items.

    `origins` has those: for each of an item's bytes, a place in the same item of the source.
    """
    results, sources = _columns(trace)
    items = source.offsets.searchsorted(sources, "right") - 1
    moved = (results + (new.offsets - old.offsets)[items]) << 32 | sources
    notes = [moved[~np.isin(items, list(origins))]]
    for item, places in origins.items():
        (start, end), (first, last) = new.offsets[item : item + 2], source.offsets[item : item + 2]
        notes.append(np.arange(start, end) << 32 | first + np.array(places, np.int64))
        notes.append(np.array([start << 32 | first, end << 32 | last]))
    ordered = np.sort(np.concatenate(notes))
    return np.concatenate([[len(ordered)], ordered, [0]])


def _columns(trace: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    notes = trace[1 : trace[0] + 1]
    return notes >> 32, notes & _SOURCE


@kernel
def _follow_back(trace: np.ndarray, places: np.ndarray) -> None:
    at = 1
    for i in range(len(places)):
        place = load(places, i)
        while load(trace, at + 1) >> 32 <= place:
            at += 1
        result, source = load(trace, at) >> 32, load(trace, at) & _SOURCE
        farthest = (load(trace, at + 1) & _SOURCE) - 1
        store(places, i, max(source, min(source + place - result, farthest)))
