"""Why some of a block's records are rejected."""

from collections.abc import Callable

import numpy as np

from transforms.core.errors import Reason


class Reasons(dict[int, Reason]):
    """By the record's index. The first reason that a record is given stands."""

    def add(self, is_bad: np.ndarray, code: str, text: str | Callable[[int], str]) -> None:
        """`text` continues "The record ...", or is a function from the index to that."""
        for record in np.flatnonzero(is_bad).tolist():
            self.setdefault(record, Reason(code, text if isinstance(text, str) else text(record)))

    def adopt(self, of_parts: dict[int, Reason], owners: np.ndarray) -> None:
        """Rejects the records to which some bad parts belong."""
        for part, reason in sorted(of_parts.items()):
            self.setdefault(int(owners[part]), reason)

    def spared(self, count: int) -> np.ndarray:
        """Which of `count` records have no reason."""
        is_good = np.ones(count, bool)
        is_good[list(self)] = False
        return is_good
