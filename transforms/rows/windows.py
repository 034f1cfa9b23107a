"""Which stretch of each text goes into which row, by the rules of the reference library."""

from typing import NamedTuple

import numpy as np

from transforms.rows.reasons import Reasons
from transforms.rows.spans import counting

_MOST_WINDOWS = 2**22  # Two long texts give a row for every pair of their windows.


class Truncation(NamedTuple):
    """`room` is the tokens of text that a row has room for, or each example's; None is any."""

    room: int | np.ndarray | None = None
    strategy: str = "longest_first"
    side: str = "right"
    overflow: bool = False
    stride: int = 0

    @property
    def min_ids(self) -> int | None:
        """How many ids of a lone text are enough: one beyond the room shows that it is cut.

        Two more are needed, because `Texts.trim_special_tokens` may drop one at each end.
        """
        reads_all = self.overflow or self.side == "left"
        return self.room + 3 if isinstance(self.room, int) and not reads_all else None


class Windows(NamedTuple):
    """A line for each row, and in the last three a column for each text."""

    examples: np.ndarray
    numbers: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def rows(self, chosen: slice | np.ndarray) -> Windows:
        return Windows(*(array[chosen] for array in self))


def uncut(lengths: np.ndarray) -> Windows:
    return Windows(np.arange(len(lengths)), 0 * lengths, 0 * lengths, lengths)


def cut(lengths: np.ndarray, truncation: Truncation, reasons: Reasons) -> Windows:
    """Windows for texts of these lengths (examples by texts). One without gets a reason."""
    kept = _kept(lengths, truncation)
    is_cut = kept < lengths
    if truncation.strategy != "longest_first":
        reasons.add(
            np.asarray((is_cut & (kept <= 0)).any(axis=1)),
            "too_long",
            f"does not fit: the text that {truncation.strategy} never cuts "
            "leaves no room for the other",
        )
    if not truncation.overflow:
        starts = lengths - kept if truncation.side == "left" else np.zeros_like(kept)
        return uncut(kept)._replace(starts=starts)

    steps = kept - truncation.stride
    later_windows = (lengths - kept + steps - 1) // steps.clip(1)
    counts = np.where(is_cut & (steps > 0), 1 + later_windows, 1)
    is_stuck = is_cut & (steps <= 0)
    reasons.add(
        is_stuck.any(axis=1),
        "too_long",
        lambda n: (
            f"leaves windows of {kept[n, is_stuck[n].argmax()]} tokens, "
            f"which cannot overlap by a stride of {truncation.stride}"
        ),
    )
    has_too_many = (counts.prod(axis=1) > _MOST_WINDOWS) & is_cut.all(axis=1) & (kept.shape[1] > 1)
    reasons.add(
        has_too_many,
        "too_long",
        f"would give over {_MOST_WINDOWS:,} rows, as both its texts overflow",
    )
    counts[has_too_many] = 1
    rows = counts.prod(axis=1)
    examples = np.arange(len(kept)).repeat(rows)
    numbers = _numbers(counting(rows), counts[examples])
    starts = numbers * steps[examples]
    sizes = np.minimum(kept[examples], lengths[examples] - starts)
    if truncation.side == "left":
        starts = lengths[examples] - starts - sizes
    return Windows(examples, numbers, starts, sizes)


def _kept(lengths: np.ndarray, truncation: Truncation) -> np.ndarray:
    """The length of each text's windows."""
    if truncation.room is None:
        return lengths
    if lengths.shape[1] == 1:
        return np.minimum(lengths, np.reshape(truncation.room, (-1, 1)))
    first, second = lengths.T
    if truncation.strategy == "only_first":
        rooms = truncation.room - second, second
    elif truncation.strategy == "only_second":
        rooms = first, truncation.room - first
    else:  # The shorter text may have half the room. In a tie, the first counts as shorter.
        shorter = np.minimum(lengths.min(axis=1), truncation.room // 2)
        first_room = np.where(first <= second, shorter, truncation.room - shorter)
        rooms = first_room, truncation.room - first_room
    return np.minimum(lengths, np.stack(rooms, axis=1))


def _numbers(row: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each row's window of each text. For a pair the order is 00, 10, 11, 20, 21, ..., 01, 02."""
    if counts.shape[1] == 1:
        return row[:, None]
    first, second = np.divmod(row - 1 + counts[:, 1], counts[:, 1])
    is_late = first == counts[:, 0]
    pairs = np.stack([np.where(is_late, 0, first), second + is_late], axis=1)
    return np.where(row[:, None] == 0, 0, pairs)
