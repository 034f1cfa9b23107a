"""Which of a block's records are used, and how often.

    where -> copies -> the mix -> evaluation sets -> (tokenize) -> length

A record is counted under the first that leaves it out. All but the last spare its tokenizing.
"""

import collections
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core.errors import Reason
from transforms.filters.evaluation import NO_MATCH, Evaluation
from transforms.recipes.recipe import LACKS_FIELD, Recipe
from transforms.rows import splits
from transforms.rows.options import Limits
from transforms.rows.patterns import joined
from transforms.rows.reasons import Reasons

_MATCH_COUNT_PREFIX = "contaminated_by:"
FILTERS = ("where", "duplicate", "not_sampled", "contaminated", "too_short", "too_long")


class Verdicts(NamedTuple):
    """What the rest of the dataset means for a block's records.

    Attributes:
        later_copies: The indices of those whose text is also in an earlier record, by the limits of
            that one's source. They are duplicates if it passes those.
        times: How often the mix takes each, if it is in `train`.
        evaluation: Loads the evaluation sets.
        max_copy_count: How often the mix takes any record of any source at most.
    """

    later_copies: Mapping[Limits, np.ndarray] = {}
    times: np.ndarray | None = None
    evaluation: Callable[[], Evaluation] | None = None
    max_copy_count: int = 1


NO_VERDICTS = Verdicts()


class Screening:
    """`table` has the records that are left to tokenize. Other arrays run along it.

    Attributes:
        indices: Theirs in the block.
        splits: Which of them are in each.
        times: How often each is used.
        reasons, matches: By index in the block, why a record is rejected, and the file and line of
            the evaluation record that it repeats.
    """

    def __init__(self, recipe: Recipe, table: pa.Table, split: str, verdicts: Verdicts) -> None:
        self.table, self.indices, self._recipe = table, np.arange(len(table)), recipe
        self.times, self.splits = np.ones(len(table), np.int64), dict[str, np.ndarray]()
        self.reasons, self.counts = Reasons(), collections.Counter[str]()
        self.matches: dict[int, tuple[str, int]] = {}
        self._copies = verdicts.later_copies
        if len(table) and recipe.condition:
            holds, lacks, self.reasons = recipe.condition.test(table)
            self.counts[LACKS_FIELD] = int((lacks & ~holds).sum())
            is_sound = self.reasons.spared(len(table))
            self.keep(is_sound & ~self._count("where", is_sound & ~holds))
        if not len(self.table):
            return
        self.splits = splits.assign(self.table, split, recipe, recipe.split_key)
        is_out = self._count("duplicate", self._are_copies(None))
        if verdicts.times is not None:
            self.times = np.where(self.is_train, verdicts.times[self.indices], 1)
            is_out |= self._count("not_sampled", ~is_out & (self.times == 0))
        self.keep(~is_out)
        if verdicts.evaluation and self.is_train.any():
            self._decontaminate(verdicts.evaluation())

    @property
    def is_train(self) -> np.ndarray:
        return self.splits.get(splits.TRAIN, np.zeros(len(self.table), bool))

    def keep(self, is_kept: np.ndarray) -> None:
        if not is_kept.all():
            self.table = self.table.filter(is_kept)
            self.indices, self.times = self.indices[is_kept], self.times[is_kept]
            self.splits = {split: members[is_kept] for split, members in self.splits.items()}

    def by_length(self, lengths: np.ndarray, reasons: Reasons) -> np.ndarray:
        """Which records these lengths leave out. One that is rejected may only look short."""
        least, most = self._recipe.limits
        is_sound = reasons.spared(len(lengths))
        is_out = self._count("too_long", lengths > most)
        is_out |= self._count("too_short", is_sound & (lengths < least))
        return is_out | self._count("duplicate", is_sound & ~is_out & self._are_copies(lengths))

    def reject(self, reasons: Mapping[int, Reason], is_out: np.ndarray) -> None:
        self.reasons.update(
            {int(self.indices[n]): why for n, why in reasons.items() if not is_out[n]}
        )

    def _are_copies(self, lengths: np.ndarray | None) -> np.ndarray:
        """Without the lengths, only where the earlier record is sure to stay if this one would."""
        found, own = np.zeros(len(self.indices), bool), self._recipe.limits
        for (least, most), indices in self._copies.items():
            if lengths is not None:
                found |= np.isin(self.indices, indices) & (least <= lengths) & (lengths <= most)
            elif least <= own.least and own.most <= most:
                found |= np.isin(self.indices, indices)
        return found

    def _decontaminate(self, evaluation: Evaluation) -> None:
        # A question and its choices may be in different fields.
        columns = self._recipe.texts(self.table)
        found = evaluation.matches(
            joined(*[part for column in columns for part in ("\n", column)][1:])
        )
        is_out = self._count("contaminated", self.is_train & (found != NO_MATCH))
        pairs = zip(self.indices[is_out].tolist(), found[is_out].tolist(), strict=True)
        self.matches = {index: evaluation.place_of(record) for index, record in pairs}
        self.counts.update(_MATCH_COUNT_PREFIX + file for file, _ in self.matches.values())
        self.keep(~is_out)

    def _count(self, name: str, is_out: np.ndarray) -> np.ndarray:
        self.counts.update(filtered(name, int(is_out.sum())))
        return is_out


def filtered(name: str, count: int) -> dict[str, int]:
    """The counts for some records that one of `FILTERS` leaves out."""
    return {"records_filtered": count, f"filtered_{name}": count} if count else {}


def count_matches_by_file(counts: Mapping[str, int]) -> dict[str, int]:
    """Return the number of contaminated records for each evaluation file, highest first."""
    names = [name for name in counts if name.startswith(_MATCH_COUNT_PREFIX)]
    names.sort(key=lambda name: (-counts[name], name))
    return {name.removeprefix(_MATCH_COUNT_PREFIX): counts[name] for name in names}
