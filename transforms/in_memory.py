"""`tokenbeam.tokenize`: a job on records that are in memory, without Beam or files."""

import collections
import functools
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from transforms.core.columns import row_bytes
from transforms.core.errors import RejectedError, UsageError
from transforms.core.machine import cores
from transforms.core.options import as_plain
from transforms.core.ragged import offsets_of, runs
from transforms.encoding.elements import Shard
from transforms.encoding.tasks import PartId
from transforms.formats import schemas, tables
from transforms.formats.reader import Reader
from transforms.passes.regroup import regroup
from transforms.passes.repack import repack
from transforms.recipes import recipe_of
from transforms.recipes.maker import RowMaker
from transforms.recipes.missing_fields import naming_flags
from transforms.recipes.settings import Settings, settle
from transforms.rows import padding
from transforms.rows.splits import TRAIN, VALIDATION
from transforms.storage.disk import Disk
from transforms.tokenizer import Tokenizer
from transforms.tokenizer.sources import Source

SPLIT = "split"

_LOG = logging.getLogger("tokenbeam")
_FILES = ("tokenizer", "vocab", "chat_template")
_SHOWN = 5


def tokenize(
    records: Any,
    tokenizer: Source,
    vocab: Source | None = None,
    *,
    max_rejected: int = 0,
    keep_types: dict[str, str] | None = None,
    **options: Any,
) -> pa.Table:
    """The rows that the command would write for some records, in their order.

    Args:
        records: A list of strings or dicts, a pandas or polars frame, an Arrow table or a
            `datasets.Dataset`.
        tokenizer: A hub id, a folder or a file. It stays loaded for later calls.
        vocab: Serves a config that has no vocabulary.
        max_rejected: How many bad records may be left out, with a warning.
        keep_types: The types of some of `keep_fields`, by the names that the flag takes.
        **options: The command's flags for a recipe, lengths, tokens, packing and rows. With
            `validation_fraction`, a column `split` says which rows are which.

    Raises:
        UsageError: The options or the tokenizer are wrong.
        RejectedError: Too many records are bad. Its `dataset` has the rows of all others.
    """
    if not isinstance(tokenizer, str | os.PathLike):
        raise UsageError(
            f"Give the tokenizer's hub id or folder, not a {type(tokenizer).__name__}. "
            "Its save_pretrained method writes such a folder."
        )
    given = as_plain({"tokenizer": tokenizer, "vocab": vocab, "keep_types": keep_types, **options})
    flags = {name: value for name, value in given.items() if value is not None}
    for name, value in flags.items():
        if not isinstance(value, str | int | float | list | dict):  # It would become its repr.
            raise UsageError(f"--{name} cannot be a {type(value).__name__}.")
    files = (_state_of(str(flags[name])) for name in _FILES if name in flags)
    table, rejected = _job(json.dumps(flags, default=str), *files).run(records)
    if rejected:
        said = f"Rejected records: {len(rejected):,}. {'; '.join(_first_reasons(rejected))}."
        if len(rejected) > max_rejected:
            advice = "To go on without them, raise max_rejected." if table else "No row is left."
            raise RejectedError(f"{said} {advice}", table)
        warnings.warn(said, stacklevel=2)
    return table


def _first_reasons(rejected: dict[int, str]) -> Iterator[str]:
    last = None
    for index in sorted(rejected)[:_SHOWN]:
        yield f"records[{index}] {'likewise' if rejected[index] == last else rejected[index]}"
        last = rejected[index]


class _Job:
    """All that is the same for each call with the same options."""

    def __init__(
        self, tokenizer: str, vocab: str | None = None, keep_types: Any = (), **flags: Any
    ) -> None:
        asked = recipe_of(**flags)
        if asked.validation_fraction and SPLIT in asked.kept:
            raise UsageError(f"keep_fields cannot keep {SPLIT!r}: an output column has that name.")
        self._reader = Reader(asked.fields, keep_types=keep_types)
        spec, self._settings = settle(asked, tokenizer, vocab)
        self._tokenizer = Tokenizer(spec, asked.engine)
        self._maker = functools.lru_cache(maxsize=4)(self._new_maker)

    def run(self, records: Any) -> tuple[pa.Table, dict[int, str]]:
        """With the reason for each record that is left out, by its index."""
        rows = tables.as_rows(records, self._reader.fields)
        maker = self._maker(tables.features_of(records))
        with naming_flags([maker.settings.recipe]):
            read = tables.read(rows, self._reader.fields)
        maker.settings.recipe.validate_samples(lambda: [read.table] if len(read.table) else [])
        condition = maker.settings.recipe.condition
        unmet = set(condition.unmet_by(read.rejected)) if condition else ()
        rejected = {bad.line - 1: bad.reason for bad in read.rejected if bad not in unmet}
        empty, counts = Shard(PartId(""), maker.settings), []

        def make(block: slice) -> list[Shard]:
            parts, reasons, own, _ = maker.make(read.table[block])
            rejected.update({int(read.lines[block][n]) - 1: why.text for n, why in reasons.items()})
            counts.append(own)
            return list(map(empty.holding, parts))

        for guard in maker.guards:
            guard.forget_idle_time()
        shards = _chained(make, self._blocks(read.table))
        if _LOG.isEnabledFor(logging.INFO):
            counts += [shard.row_counts for shard in shards]
            remarks = maker.settings.remarks(sum(counts, collections.Counter[str]()))
            for note in (*maker.notes, *remarks):
                _LOG.info("%s", note)
        return _table(maker.settings, shards, read.table.schema), rejected

    def _new_maker(self, features: bytes | None) -> RowMaker:
        settings = self._settings.for_input(functools.partial(schemas.classes_in, features))
        return RowMaker(self._tokenizer, settings)

    def _blocks(self, table: pa.Table) -> list[slice]:
        size = self._reader.block_size
        if table.get_total_buffer_size() <= size or not len(table):
            return [slice(None)]
        sizes = [row_bytes(batch.to_struct_array()) for batch in table.to_batches()]
        return [slice(*run) for run in runs(offsets_of(np.concatenate(sizes)), size)]


@functools.lru_cache(maxsize=4)
def _job(flags: str, *_states: object) -> _Job:
    return _Job(**json.loads(flags))


def _state_of(name: str) -> object:
    """Changes when a local file or folder does, as when a notebook saves a tokenizer again."""
    disk, path = Disk(), os.path.expanduser(name)  # noqa: PTH111
    return disk.get_info(path), *disk.list_entries(path).items()


def _chained(make: Callable[[Any], list[Shard]], items: list[Any]) -> list[Shard]:
    if len(items) == 1:
        return make(items[0])
    with ThreadPoolExecutor(cores()) as pool:
        return [shard for made in pool.map(make, items) for shard in made]


def _table(settings: Settings, shards: list[Shard], fields: pa.Schema) -> pa.Table:
    """What the passes do for the command: leftovers are packed, and batches are padded alike."""
    layout, recipe, found = settings.layout, settings.recipe, []
    for split in (TRAIN, VALIDATION):
        own = [shard for shard in shards if shard.split == split]
        if tails := [shard.tail.documents for shard in own if shard.tail]:
            regrouped = regroup(settings, split, pa.concat_tables(tails))
            own = [*map(Shard.without_tail, own), *regrouped]
        if leftovers := [shard.leftover for shard in own if shard.leftover is not None]:
            last = repack(settings, split, [pa.concat_tables(leftovers)])
            own = [*map(Shard.without_leftover, own), *last]
        parts = [shard.rows for shard in own if shard.rows]
        if recipe.padding == "longest" and parts[1:]:
            parts = [pa.concat_tables(parts)]
        for rows in (padding.pad(layout, recipe, part) for part in parts):
            is_named = recipe.validation_fraction
            found.append(
                rows.append_column(SPLIT, pa.repeat(split, len(rows))) if is_named else rows
            )
    if found:
        return pa.concat_tables(found)
    columns = [(column.name, column.type) for column in layout.columns]
    columns += [fields.field(name) for name in layout.kept if name in fields.names]
    columns += [(SPLIT, pa.string())] * bool(recipe.validation_fraction)
    return pa.schema(columns, layout.metadata).empty_table()
