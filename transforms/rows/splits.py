"""Assigns records to training or validation by a seeded hash of their prompt.

Nothing else enters into it, so a record keeps its side when files are added or renamed, and
duplicates cannot leak from one side to the other.
"""

import collections
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from transforms.core.columns import hashes
from transforms.core.errors import UsageError
from transforms.rows.options import RowOptions
from transforms.rows.values import as_strings

TRAIN, VALIDATION = "train", "validation"
_SAMPLED_RECORD_COUNT = 200
_MIN_DISTINCT_RECORD_COUNT = 20
_MAX_PROMPT_SHARE = 0.9

type KeyFunction = Callable[[pa.Table], Iterable[pa.Array]]


def assign(
    table: pa.Table,
    split: str,
    options: RowOptions,
    content: KeyFunction,
) -> dict[str, np.ndarray]:
    """For each split, which records are in it. `content` gives columns of strings to hash.

    `split` is that of their files. Validation is drawn from `train` alone.
    """
    if split != TRAIN or not options.validation_fraction:
        return {split: np.ones(len(table), bool)}
    if options.split_field:
        key_hashes = hashes([as_strings(table, options.split_field)], len(table), options.seed)
    else:
        key_hashes = hashes(content(table), len(table), options.seed, strips_whitespace=True)
    drawn = np.array(key_hashes, np.uint64)
    held_out = drawn < options.validation_fraction * 2.0**64
    return {TRAIN: ~held_out, VALIDATION: held_out}


def require_varied_prompts(
    samples: Iterable[pa.Table], split_key: KeyFunction, copy_key: KeyFunction
) -> None:
    """Refuse input in which nearly all distinct records share a prompt, and so one split."""
    prompt_by_record: dict[int, int] = {}
    for table in samples:
        table = table.take(np.arange(0, len(table), len(table) // _SAMPLED_RECORD_COUNT + 1))
        record_hashes = hashes(copy_key(table), len(table))
        prompt_hashes = hashes(split_key(table), len(table), strips_whitespace=True)
        prompt_by_record.update(zip(record_hashes, prompt_hashes, strict=True))
        max_count = max(collections.Counter(prompt_by_record.values()).values())
        if max_count <= _MAX_PROMPT_SHARE * len(prompt_by_record):
            return
    if len(prompt_by_record) >= _MIN_DISTINCT_RECORD_COUNT:
        raise UsageError(
            f"{max_count:,} of {len(prompt_by_record):,} sampled records have the same prompt or "
            "first user message, so --validation_fraction would put them all in one split. "
            "Name a field that tells them apart with --split_field."
        )
