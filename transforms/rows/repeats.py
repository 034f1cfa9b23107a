"""Keeps the copies of a repeated document in different packed rows.

Copies have the same *identity*, which is a number from 0. They share a row only if there are more
copies than rows.
"""

import bisect
import collections
import math

import numpy as np

from transforms.core.ragged import offsets_of


def find_identities(origins: np.ndarray | None, lengths: np.ndarray) -> np.ndarray | None:
    """Return each document's identity, or None if no document has a copy."""
    if origins is None:
        return None
    _, identities = np.unique(np.column_stack([origins, lengths]), axis=0, return_inverse=True)
    return identities if identities.max(initial=-1) + 1 < len(identities) else None


def compute_spread_order(identities: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return an order of the documents in which the copies of each are evenly spaced.

    Copy r of n gets the position (r + phase) / n between 0 and 1. The phases of all documents with
    n copies are proportional to their cumulative lengths, so tokens are spread evenly too.
    """
    copy_counts = np.bincount(identities)
    by_identity = np.argsort(identities, kind="stable")
    first_indices = offsets_of(copy_counts)[:-1]
    ranks = np.empty(len(identities), np.int64)
    ranks[by_identity] = np.arange(len(identities)) - first_indices.repeat(copy_counts)
    identity_lengths = lengths[by_identity[first_indices]]
    phases = np.empty(len(copy_counts))
    for copy_count in np.unique(copy_counts):
        is_member = copy_counts == copy_count
        offsets = offsets_of(identity_lengths[is_member])
        phases[is_member] = offsets[:-1] / max(offsets[-1], 1)
    positions = (ranks + phases[identities]) / copy_counts[identities]
    return np.argsort(positions, kind="stable")


def assign_rows(
    identities: np.ndarray, lengths: np.ndarray, capacity: int, row_count: int
) -> np.ndarray:
    """Return a row number for each piece, by best fit among the rows that have no copy of it.

    `row_count` is the number of rows that the pieces need without that constraint.
    """
    copy_counts = np.bincount(identities)[identities]
    # In order of length, the copies of a short document would compete for the last few rows.
    random_lengths = np.random.RandomState(0).random_sample(len(lengths)) * lengths.max()
    priorities = np.where(copy_counts > 1, np.maximum(lengths, random_lengths), lengths)
    rows = np.empty(len(lengths), np.int64)
    open_rows: list[tuple[int, int]] = []  # Each row's free capacity and number, in order.
    copy_counts_by_row: list[collections.Counter[int]] = []
    for piece in np.argsort(-priorities, kind="stable").tolist():
        length = int(lengths[piece])
        identity = int(identities[piece])
        max_copies_per_row = math.ceil(copy_counts[piece] / row_count)
        for index in range(bisect.bisect_left(open_rows, (length, 0)), len(open_rows)):
            if copy_counts_by_row[open_rows[index][1]][identity] < max_copies_per_row:
                free_capacity, row = open_rows.pop(index)
                break
        else:
            free_capacity, row = capacity, len(copy_counts_by_row)
            copy_counts_by_row.append(collections.Counter())
        rows[piece] = row
        copy_counts_by_row[row][identity] += 1
        bisect.insort(open_rows, (free_capacity - length, row))
    return rows
