"""What a recipe is given, and what it gives back."""

import collections
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core.ragged import Ragged
from transforms.rows import frames
from transforms.rows.columns import Texts
from transforms.rows.reasons import Reasons
from transforms.rows.windows import Truncation, Windows
from transforms.tokenizer import Tokenizer
from transforms.tokenizer.encoder import text_bytes
from transforms.tokenizer.guard import Guard
from transforms.tokenizer.reference import Aligned
from transforms.tokenizer.spec import Frame


@dataclasses.dataclass
class RecordBatch:
    """A block's records, and what a recipe has found out about them without a tokenizer.

    Attributes:
        split: That of the records' files.
        reasons: For the records that are rejected.
        remarks: By a key of the recipe's `remarks`, which records it is true of.
    """

    table: pa.Table
    split: str
    _: dataclasses.KW_ONLY
    reasons: Reasons = dataclasses.field(default_factory=Reasons)
    remarks: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def remark(self, key: str, records: np.ndarray | list[int]) -> None:
        """`records` is a mask or some indices."""
        if key not in self.remarks:
            self.remarks[key] = np.zeros(len(self.table), bool)
        self.remarks[key][records] = True


@dataclasses.dataclass
class Batch(RecordBatch):
    """A block's records on their way to rows.

    Attributes:
        guard, label_guard: Each has its own time, so that both get to check even a small job.
        least_ids: A text may be left unfinished only once it has this many.
    """

    tokenizer: Tokenizer
    guard: Guard
    label_guard: Guard
    least_ids: int = 0

    def ids(
        self, texts: pa.Array, min_ids: int | None = None, tokenizer: Tokenizer | None = None
    ) -> Ragged:
        """`tokenizer` replaces the job's for these texts."""
        tokenizer = tokenizer or self.tokenizer
        min_ids = min_ids and max(min_ids, self.least_ids)
        self.counts["text_bytes"] += text_bytes(texts)
        ids = tokenizer.ids(texts, min_ids)
        self.guard.check(tokenizer, texts, ids, min_ids)
        return ids

    def align(
        self, texts: pa.Array, with_words: bool = False, tokenizer: Tokenizer | None = None
    ) -> Aligned:
        tokenizer = tokenizer or self.tokenizer
        self.counts["text_bytes"] += text_bytes(texts)
        aligned = tokenizer.align(texts, with_words)
        self.guard.check_aligned(tokenizer, texts, aligned)
        return aligned


class Encoding(NamedTuple):
    """One sequence of all examples, before it is truncated and put in its `frame`."""

    texts: Texts
    frame: Frame
    truncation: Truncation


Annotation = Callable[[Windows, dict[str, Ragged]], pa.Array | np.ndarray]
"""Makes a column for some rows, from their windows and the ids of each of their sequences."""


@dataclasses.dataclass
class Examples:
    """Each gives one row, or one for each window of its first sequence.

    Attributes:
        encodings: By sequence.
        annotations: By name, the columns that do not follow from those.
        records: The record of each example, if they are not one to one.
        row_frame: Goes round each packed row.
    """

    encodings: dict[str, Encoding]
    annotations: dict[str, Annotation] = dataclasses.field(default_factory=dict)
    records: np.ndarray | None = None
    row_frame: Frame = frames.BARE

    @property
    def lengths(self) -> np.ndarray:
        """The tokens in all texts of each example."""
        return np.sum(
            [texts.lengths.sum(axis=1) for texts, _, _ in self.encodings.values()], axis=0
        )
