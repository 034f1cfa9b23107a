"""A finished dataset, opened to be read."""

import functools
import glob
import json
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from transforms.core.errors import DamageError, StoreError, UsageError
from transforms.core.ragged import offsets_of
from transforms.dataset import local_paths, manifest, manifest_files, saved_tokenizer, trace_lookup
from transforms.dataset.manifest_files import FileEntry
from transforms.encoding import paths
from transforms.encoding.provenance import Origin
from transforms.formats import shards
from transforms.recipes import stored_recipe
from transforms.recipes.settings import Settings
from transforms.rows import padding
from transforms.rows.layout import ABSENT, Content, Layout, Sequence
from transforms.rows.splits import TRAIN
from transforms.state.codec import PARSE_ERRORS
from transforms.state.job_metadata import JobMetadata, validate_format_version
from transforms.state.records import MAX_EXAMPLES
from transforms.state.store import JOB, StateStore, list_generations
from transforms.storage import Location
from transforms.tokenizer import Spec, reference, saving

if TYPE_CHECKING:
    import datasets


class Dataset:
    """Only the manifest is needed. The state adds the record of the input.

    Attributes:
        manifest: The content of `manifest.json`.
        splits: The `rows`, `tokens` and `shards` of each.
        run_counts: If `tokenbeam.run` returned the dataset, the counts of what that run added.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = Location.parse(path)
        if not (self.root / paths.MANIFEST).exists():
            hint = "Name the --output of a job."
            if list_generations(self.root):
                hint = "Its job is unfinished: run it again to resume."
            raise UsageError(f"{self.root} has no {paths.MANIFEST}. {hint}")
        try:
            self.manifest = manifest.read_manifest(self.root)
            validate_format_version(self.root, self.manifest["format_version"])
            self.files: list[FileEntry] = [
                file
                for name in ("shards", *paths.RECORD_LISTS)
                for file in self.manifest.get(name, ())
            ]
            self.recipe = stored_recipe(self.manifest["settings"])
            for file in self.files:
                if not paths.is_data_path(file["path"]):
                    raise ValueError(f"it lists {file['path']}")
        except UsageError:
            raise
        except PARSE_ERRORS as error:
            message = f"{self.root / paths.MANIFEST} is not a tokenbeam manifest: {error!r}."
            if list_generations(self.root):
                message += " Run its job again to write it anew."
            raise UsageError(message) from error
        self.shards = manifest_files.select_shards(self.manifest["shards"])
        # Format version 1 did not list them.
        self.splits = self.manifest.get("splits") or manifest_files.sum_by_split(
            self.shards, [TRAIN]
        )
        self.run_counts: dict[str, int] | None = None
        self.store = StateStore(self.root, manifest.get_generation(self.manifest))
        self.has_state = self.store.locate(JOB).exists()
        try:
            self.store = self.store.bind_to_stored_job()
            self.job = self.store.find_job() or JobMetadata()
            self.spec = self.job.spec
            if self.spec:
                _require_tokenizer(self.spec)
        except DamageError as error:
            raise UsageError(
                f"{error} Run its job again, or delete {self.root / paths.STATE} "
                "to open the dataset without it."
            ) from error

    def __repr__(self) -> str:
        rows = {split: totals["rows"] for split, totals in self.splits.items()}
        return f"Dataset({self.root.url!r}, rows={rows})"

    def decode(
        self, row: int | Mapping[str, Any], split: str = TRAIN, column: str | None = None
    ) -> str:
        """The text of a row, with its special tokens and without padding.

        Args:
            row: Its number in the split, from 0, or the row itself.
            column: By default the first that has ids. Of `labels`, what is learned.
        """
        layout = self.layout
        columns = {c.name: c for c in layout.columns if c.content in (Content.IDS, Content.LABELS)}
        if not (chosen := columns.get(column or next(iter(columns)))):
            raise UsageError(f"There are no ids in {column!r}. They are in {list(columns)}.")
        (sequence,) = (each for each in layout.sequences if each.name == chosen.sequence)
        if isinstance(row, Mapping):
            own = (each.name for each in layout.of(sequence.name) if each.name in row)
            table = pa.table({name: [np.asarray(row[name]).tolist()] for name in own})
        else:
            shard, number = self._locate(operator.index(row), split)
            table = next(self.read([shard], number, number + 1))
        if pa.types.is_nested(table[chosen.name].type.value_type):
            raise UsageError("decode takes one row, not a batch of them.")
        (real,) = self.without_padding(table, sequence)
        ids = table[chosen.name][0].as_py()[real.start : real.stop]
        return self._decoder([id_ for id_ in ids if id_ >= 0])

    def trace(self, row: int, split: str = TRAIN) -> list[Origin]:
        """The file and line of each document in a row, which is numbered from 0 in its split."""
        shard, number = self._locate(operator.index(row), split)
        return trace_lookup.find_origins(self.store, self.job, shard["path"], number)

    def to_datasets(self) -> "datasets.DatasetDict":  # noqa: UP037  Or `inspect` fails on it.
        """Each split that has rows. Local Parquet and Arrow stay on the disk; others are loaded."""
        import datasets  # An optional dependency.

        def load(files: list[FileEntry]) -> datasets.Dataset:
            urls = [(self.root / file["path"]).url for file in files]
            kind = self.root.is_local and self.manifest["settings"]["output_format"]
            if kind == "parquet":
                return datasets.Dataset.from_parquet(list(map(glob.escape, urls)))
            if kind == "arrow":
                return datasets.concatenate_datasets(list(map(datasets.Dataset.from_file, urls)))
            return datasets.Dataset(pa.concat_tables(self.read(files)))

        own = {split: self.shards_of(split) for split in self.splits}
        return datasets.DatasetDict({split: load(files) for split, files in own.items() if files})

    def shards_of(self, split: str) -> list[FileEntry]:
        return [shard for shard in self.shards if shard["path"].startswith(f"{split}/")]

    def read(
        self, files: Iterable[FileEntry], start: int = 0, stop: int = sys.maxsize
    ) -> Iterator[pa.Table]:
        """A range of the rows of some shards, a few million tokens at a time."""
        return read_rows(self.root, files, start, stop)

    def read_first_rejections(self, last_count: int | None = None) -> list[dict[str, Any]]:
        """Return the first few rejected records, with their full reasons if those are stored.

        Args:
            last_count: Consider only this many of the latest rejections, such as one run's.
        """
        files = self.manifest["rejected"]
        skipped_count = 0
        if last_count is not None:
            skipped_count = self.manifest["counts"]["records_rejected"] - last_count
        record_offsets = offsets_of([file["records"] for file in files])
        rejections: list[dict[str, Any]] = []
        for file in files[int(record_offsets.searchsorted(skipped_count)) :]:
            if len(rejections) >= MAX_EXAMPLES:
                break
            if not (self.root / file["path"]).exists():
                return self.manifest["first_rejections"]
            lines = (self.root / file["path"]).read().split(b"\n", MAX_EXAMPLES)[:-1]
            rejections += map(json.loads, lines)
        roots = self.job.input_roots
        return [
            rejection | {"source": local_paths.shorten_path(rejection["source"], roots)}
            for rejection in rejections[:MAX_EXAMPLES]
        ]

    def _locate(self, number: int, split: str) -> tuple[FileEntry, int]:
        """The shard that has a row, and its number there."""
        if split not in self.splits:
            raise UsageError(f"There is no split {split!r}, only {list(self.splits)}.")
        if not -(rows := self.splits[split]["rows"]) <= number < rows:
            raise IndexError(f"There is no row {number:,} in {split}, which has {rows:,}.")
        files = self.shards_of(split)
        firsts = offsets_of([shard["rows"] for shard in files])
        place = int(firsts.searchsorted(number % rows, "right")) - 1
        return files[place], number % rows - int(firsts[place])

    @functools.cached_property
    def _decoder(self) -> Callable[[list[int]], str]:
        text = (
            saving.definition_text(self.spec)
            if self.spec
            else saved_tokenizer.read_definition(self.root)
        )
        return reference.decoder(text)

    @functools.cached_property
    def layout(self) -> Layout:
        """Format version 1 stored none. Without its state too, no id is known to be padding."""
        if stored := self.manifest.get("layout"):
            return Layout.from_json(stored)
        return (self.job.settings or Settings(self.recipe, pad_id=ABSENT)).layout

    def without_padding(self, table: pa.Table, sequence: Sequence) -> list[range]:
        """Where each row of a shard has its own tokens of one sequence."""
        return padding.without_padding(self.layout, self.recipe, table, sequence)


def read_rows(
    root: Location, files: Iterable[FileEntry], start: int = 0, stop: int = sys.maxsize
) -> Iterator[pa.Table]:
    """Yield a range of the rows of some shards, a few million tokens at a time."""
    file_end = 0
    for file in files:
        file_start = file_end
        file_end += file["rows"]
        if max(file_start, start) >= min(file_end, stop):
            continue
        location = root / file["path"]
        try:
            yield from shards.read(
                location, max(start - file_start, 0), min(stop, file_end) - file_start
            )
        except StoreError:
            raise
        except (OSError, ValueError, pa.ArrowException) as error:
            raise UsageError(
                f"Cannot read {location}: {error}. The verify command names every damaged file."
            ) from error


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """The finished dataset in a directory: local, `s3://`, `gs://` or `abfs://`."""
    return Dataset(path)


def _require_tokenizer(spec: Spec) -> None:
    try:
        spec.definition.text()
    except StoreError:
        raise
    except (OSError, pa.ArrowException) as error:
        raise DamageError(f"{spec.definition.packed!s} is damaged or missing.") from error
