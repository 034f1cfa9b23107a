"""Where each row's documents are from. Rows carry this beside their columns until they are written.

An origin is two numbers, whose meaning is the reader's business. A packed row has a list of each.
"""

import numpy as np
import pyarrow as pa

from transforms.core.ragged import Ragged

NAMES = ("\0place", "\0line")  # No field of a user's has these.


def as_columns(origins: np.ndarray | None, firsts: np.ndarray | None = None) -> dict[str, pa.Array]:
    """`origins` has a line for each document. `firsts` groups those of packed rows."""
    return {
        name: pa.array(values) if firsts is None else Ragged(values, firsts).to_lists()
        for name, values in zip(NAMES, () if origins is None else origins.T, strict=False)
    }


def from_columns(table: pa.Table) -> np.ndarray | None:
    """For a table with one document in each row."""
    return (
        np.column_stack([table[name] for name in NAMES]) if NAMES[0] in table.column_names else None
    )


def take(origins: np.ndarray | None, indices: np.ndarray) -> np.ndarray | None:
    return None if origins is None else origins[indices]
