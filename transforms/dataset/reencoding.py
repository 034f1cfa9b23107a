"""Encodes blocks of a job's input again, and compares the rows with those that it wrote."""

import collections
import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from transforms.core.columns import whole
from transforms.core.errors import LostError
from transforms.core.ragged import arrow_parts
from transforms.dataset import manifest_files
from transforms.dataset.manifest_files import FileEntry
from transforms.dataset.reader import read_rows
from transforms.encoding import paths
from transforms.encoding.elements import Shard
from transforms.encoding.tasks import is_planned
from transforms.passes import regroup
from transforms.passes.base import Commits
from transforms.passes.chains import PACKING_PASS_NAMES
from transforms.passes.regroup import Regroup
from transforms.passes.repack import Repack
from transforms.passes.schedule import schedule_segments
from transforms.rows import padding
from transforms.rows.layout import Content
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import JobPlan
from transforms.state.records import CommitRecord, SpillFile
from transforms.state.store import SPILL, StateStore

_MAX_SEARCHED_DOCUMENTS = 16  # For each part.


class _ExpectedRows(NamedTuple):
    """Consecutive rows of one split.

    Attributes:
        part_prefix: The start of the names of the parts that held them.
        is_complete: Whether those parts held no further rows.
    """

    split: str
    part_prefix: str
    table: pa.Table
    is_complete: bool = True


class RowComparer:
    """Collects re-encoded rows, and then finds those that the dataset lacks.

    Attributes:
        row_count: The rows that have been added.
        document_count: The added documents that were packed with those of other blocks.
    """

    def __init__(
        self,
        store: StateStore,
        job: JobMetadata,
        plan: JobPlan,
        commits: Commits,
        shards: Sequence[FileEntry] | None = None,
    ) -> None:
        """`shards` are the published files to compare with. By default, those of `commits`."""
        self.row_count = 0
        self.document_count = 0
        self._store = store
        self._job = job
        self._settings = job.row_settings
        self._commits = commits
        self._schedules = schedule_segments(store, job, plan, commits)
        names = [name for schedule in self._schedules for name in schedule.record_names]
        names += [name for name in commits if is_planned(name) and not job.is_compacted(name)]
        files = [file for name in names for file in commits[name].data_files]
        self._live_paths = {file.path for file in files}
        if shards is None:
            shards = manifest_files.select_shards(manifest_files.create_lists(files)["shards"])
        self._shards = shards
        self._row_ranges = self._locate_parts()
        self._expected_rows: list[_ExpectedRows] = []
        self._expected_documents: dict[tuple[str, bytes], str] = {}
        self._differences: list[str] = []

    def add_block(self, parts: Iterable[Shard]) -> None:
        """Add the parts of one block, as `make_shards` gives them."""
        self._add_rows(map(self._remove_deferred_rows, parts), is_complete=True)

    def add_repacked_rows(self) -> None:
        """Add the first rows that the short rows of each split give, if those are still stored."""
        for step in (step for schedule in self._schedules for step in schedule.committed_steps):
            if step.pass_name == Repack.name:
                with contextlib.suppress(LostError, FileNotFoundError):
                    parts = Repack(self._store, self._job, None).pack_sources(step)
                    part = next((part for part in parts if part.rows), None)
                    if part:
                        part_id = copy.replace(part.part_id, unit_id=step.name)
                        named_part = dataclasses.replace(part, part_id=part_id)
                        self._add_rows([named_part], is_complete=False)

    def pop_differences(self) -> list[str]:
        """Describe the added rows that differ from the dataset's, and forget all added rows."""
        differences = self._differences
        if self._job.shuffle:
            differences += self._find_missing_rows()
        else:
            differences += self._find_unequal_rows()
        differences += self._find_missing_documents()
        self._expected_rows = []
        self._expected_documents = {}
        self._differences = []
        return differences

    def _remove_deferred_rows(self, part: Shard) -> Shard:
        """Remove the packed rows that the job packed again, and check their documents apart."""
        unit = part.part_id.unit_id
        if not self._job.is_compacted(unit) or (part.tail is None and part.leftover is None):
            return part
        stored_paths = {file.path for file in self._commits[unit].spill_files}
        stem = regroup.get_file_stem(part.part_id)
        if part.tail and self._store.get_path(f"{SPILL}/{stem}.arrow") in stored_paths:
            ids = part.tail.documents[Content.IDS]
            step = len(ids) // _MAX_SEARCHED_DOCUMENTS + 1
            # `concat` may split a document between rows or drop it, so it cannot be searched for.
            recipe = self._settings.recipe
            is_searchable = recipe.pack == "best_fit" and not recipe.drop_last_row
            for index in range(0, len(ids), step) if is_searchable else ():
                document = ids[index].values.to_numpy()
                self._expected_documents[part.split, document.tobytes()] = part.part_id.name
                self.document_count += 1
            return part.without_tail()
        leftover_file = self._store.locate(f"{SPILL}/{part.part_id.name}.arrows")
        if part.leftover is not None and leftover_file.exists():
            stored = pa.ipc.open_stream(leftover_file.read()).read_all()
            if not stored.equals(part.leftover):
                self._differences.append(f"the last row of {part.part_id.name}")
        return part.without_leftover()

    def _add_rows(self, parts: Iterable[Shard], is_complete: bool) -> None:
        column_names = self._settings.layout.names  # Kept fields may be large, and may hold NaN.
        for split, split_parts in itertools.groupby(parts, lambda part: part.split):
            parts_with_rows = [part for part in split_parts if part.table]
            if parts_with_rows:
                prefix = parts_with_rows[0].part_id.name.rpartition("-")[0]
                table = pa.concat_tables(
                    part.table.select(column_names) for part in parts_with_rows
                )
                self._expected_rows.append(_ExpectedRows(split, prefix, table, is_complete))
                self.row_count += len(table)

    def _locate_parts(self) -> dict[tuple[str, str], range]:
        """Return the range of rows that each block became, by split and part name prefix."""
        parts = [  # The shards of archived segments come first.
            (shard["path"].partition("/")[0], shard["path"], shard["rows"])
            for shard in self._shards
            if paths.is_compacted(shard["path"]) and shard["path"] not in self._live_paths
        ]
        for schedule in self._schedules:
            steps = [s for s in schedule.committed_steps if s.pass_name in PACKING_PASS_NAMES]
            for name in [*schedule.unit_ids, *(step.name for step in steps)]:
                files = select_row_files(self._commits[name])
                parts += [(file.split, file.path, file.row_count) for file in files]
        parts += [
            (shard["path"].partition("/")[0], shard["path"], shard["rows"])
            for shard in self._shards
            if not paths.is_compacted(shard["path"])
        ]
        infix = paths.get_generation_infix(self._store.generation)
        ranges: dict[tuple[str, str], range] = {}
        row_counts: collections.Counter[str] = collections.Counter()
        for split, path, row_count in parts:
            name = path.rpartition("/")[2].replace(f"part-{infix}", "part-")
            key = split, "-".join(name.split("-")[:4])
            start = ranges[key].start if key in ranges else row_counts[split]
            row_counts[split] += row_count
            ranges[key] = range(start, row_counts[split])
        return ranges

    def _read_split(self, split: str, *row_range: int) -> Iterator[pa.Table]:
        shards = [shard for shard in self._shards if shard["path"].startswith(f"{split}/")]
        return read_rows(self._store.root, shards, *row_range)

    def _find_unequal_rows(self) -> Iterator[str]:
        for split, prefix, expected, is_complete in self._expected_rows:
            rows = self._row_ranges.get((split, prefix), range(0))
            if not is_complete:
                rows = rows[: len(expected)]
            tables = [
                table.select([name for name in table.column_names if name in expected.column_names])
                for table in self._read_split(split, rows.start, rows.stop)
            ]
            if not (tables and self._are_equal(pa.concat_tables(tables), expected)):
                yield f"rows {rows.start:,} to {rows.stop:,} of {split}"

    def _are_equal(self, written: pa.Table, expected: pa.Table) -> bool:
        if self._settings.recipe.padding == "longest":  # Its batches may be other than a block's.
            return self._make_row_keys(written) == self._make_row_keys(expected)
        expected = expected.select(written.column_names)
        return written.cast(expected.schema).equals(expected)  # Parquet renames the items of lists.

    def _find_missing_rows(self) -> Iterator[str]:
        """After a shuffle a row can be anywhere, so it is looked for in all shards."""
        missing = {
            (rows.split, key): rows.part_prefix
            for rows in self._expected_rows
            for key in self._make_row_keys(rows.table)
        }
        for split in {rows.split for rows in self._expected_rows}:
            for table in itertools.takewhile(lambda _: missing, self._read_split(split)):
                for key in self._make_row_keys(table):
                    missing.pop((split, key), None)
        yield from (f"rows of {name} are in no shard" for name in sorted(set(missing.values())))

    def _find_missing_documents(self) -> Iterator[str]:
        """Look for the ids of each document, which `best_fit` never splits, in all shards."""
        missing = self._expected_documents.copy()
        (column_name, *_) = self._settings.layout.inputs
        for split in {split for split, _ in missing}:
            for table in itertools.takewhile(lambda _: missing, self._read_split(split)):
                ids = whole(table[column_name]).flatten().to_numpy().tobytes()
                for key in [key for key in missing if key[0] == split and key[1] in ids]:
                    del missing[key]
        yield from (
            f"documents of {name} are in no shard" for name in sorted(set(missing.values()))
        )

    def _make_row_keys(self, table: pa.Table) -> list[tuple[Any, ...]]:
        """Return each row's ids and targets without padding, which depends on its neighbours."""
        layout = self._settings.layout
        columns: list[list[Any]] = []
        for sequence in layout.sequences:
            spans = padding.without_padding(layout, self._settings.recipe, table, sequence)
            for column in layout.of(sequence.name, Content.IDS, Content.LABELS, Content.TAGS):
                values, offsets = arrow_parts(whole(table[column.name]))
                pairs = zip(offsets.tolist(), spans, strict=False)
                columns.append(
                    [
                        values[start + span.start : start + span.stop].tobytes()
                        for start, span in pairs
                    ]
                )
            for column in layout.of(sequence.name, Content.INDEX):
                indices = zip(table[column.name].to_pylist(), spans, strict=True)
                columns.append([index - span.start for index, span in indices])
        columns += [list(map(repr, table[column.name].to_pylist())) for column in layout.of(None)]
        return list(zip(*columns, strict=True))


def select_row_files(record: CommitRecord) -> list[SpillFile]:
    """Return one spill file for each of the record's parts that has finished rows."""
    return [
        file
        for file in record.spill_files
        if file.row_count
        and file.extension not in ("idx", "trace")
        and file.kind != Regroup.spill_kind
    ]
