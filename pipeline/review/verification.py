"""`verify`: checks the files against the manifest, the rows against the records, and a sample
against the input and the reference engine."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline import console
from pipeline.console import Status, plural
from pipeline.review import accounts, encoding_again, flags
from transforms import storage
from transforms.core.columns import whole
from transforms.core.errors import UsageError
from transforms.core.ragged import arrow_parts, offsets_of
from transforms.dataset import ownership, saved_tokenizer
from transforms.dataset.manifest_files import FileEntry
from transforms.dataset.reader import Dataset
from transforms.encoding import paths
from transforms.formats import shards
from transforms.rows.layout import IGNORED, Content

_FILES_OPEN = 8
_MEND_FILES = (
    "To mend this, delete each damaged or extra file and run the job again. "
    "It writes what is missing."
)
_MEND_ROWS = "To mend this, run the job again with --overwrite."


def run(arguments: Sequence[str]) -> Status:
    parser = flags.dataset_parser("verify", __doc__)
    flags.add_count(parser, "--sample", "Blocks of input to encode again.")
    given = parser.parse_args(arguments)
    dataset = Dataset(given.output)
    files = _select_expected_files(dataset)
    if problems := [*_file_problems(dataset, files), *_find_tokenizer_problems(dataset)]:
        console.say(*problems, _MEND_FILES)
        return Status.FAILED
    console.say(f"The manifest matches {plural(len(files), 'file')}.")
    if omitted_count := len(dataset.files) - len(files):
        console.say(f"This copy leaves out {plural(omitted_count, 'list')} of unused records.")
    problems = list(accounts.problems(dataset))
    problems = problems or list(encoding_again.problems(dataset, given.sample))
    console.say(*problems, *[_MEND_ROWS] * bool(problems))
    return Status.FAILED if problems else Status.DONE


def _select_expected_files(dataset: Dataset) -> list[FileEntry]:
    """A copy for publishing has no `.state/`, and may leave out the lists of unused records."""
    omitted_prefixes = tuple(
        f"{name}/"
        for name in paths.RECORD_LISTS
        if not dataset.has_state and not (dataset.root / name).list_files()
    )
    return [file for file in dataset.files if not file["path"].startswith(omitted_prefixes)]


def _find_tokenizer_problems(dataset: Dataset) -> Iterator[str]:
    """Check `tokenizer/` against the manifest. A manifest of release 0.2.0 has no hashes of it."""
    if "tokenizer_files" not in dataset.manifest:
        try:
            saved_tokenizer.load_spec(dataset.root)
        except UsageError:
            yield f"Damaged: {paths.TOKENIZER_DEFINITION}"
    for file in dataset.manifest.get("tokenizer_files", ()):
        location = dataset.root / file["path"]
        if not location.exists():
            yield f"Missing: {file['path']}"
        elif location.compute_sha256() != file["sha256"]:
            yield f"Damaged: {file['path']}"


def _file_problems(dataset: Dataset, files: list[FileEntry]) -> Iterator[str]:
    root = dataset.root
    directories = [*paths.DEFAULT_SPLITS, *dataset.splits, *paths.RECORD_LISTS]
    present = set(ownership.list_files(root, directories))

    def problem(file: dict[str, Any]) -> str | None:
        path = file["path"]
        if path not in present:
            return f"Missing: {path}"
        if (root / path).compute_sha256() != file["sha256"]:
            return f"Damaged: {path}"
        with (root / path).open() as handle:
            rows = shards.count_rows(path.rpartition(".")[2], handle)
        if rows not in (None, file.get("rows")):
            return f"Damaged: {path} has {rows:,} rows, and the manifest says {file['rows']:,}"
        tables = dataset.read([file]) if is_supervised and "tokens" in file else ()
        if bad := sum(_mislabelled(dataset, table) for table in tables):
            return f"Wrong labels: {path} has {plural(bad, 'row')} with none, or with other ids"
        return None

    is_supervised = dataset.recipe.keeps_whole and dataset.recipe.writes(Content.LABELS)
    yield from filter(None, storage.map_concurrently(problem, files, root.is_local, _FILES_OPEN))
    listed = {file["path"] for file in dataset.files}
    # A reader would load any such file as a shard, but not its own index.json.
    extra_paths = [
        path
        for path in sorted(present - listed)
        if path.endswith(paths.SHARD_EXTENSIONS) or paths.is_data_path(path)
    ]
    if extra_paths and dataset.job.is_unbounded:  # Its latest shards precede their manifest.
        is_managed = ownership.load_ownership(root)
        extra_paths = [path for path in extra_paths if not is_managed(path)]
    yield from (f"Extra: {path}" for path in extra_paths)


def _mislabelled(dataset: Dataset, table: pa.Table) -> int:
    """Rows that learn nothing, or have a label that is not the id in its place."""
    layout = dataset.layout
    (sequence,) = layout.sequences
    (ids, offsets), (labels, own) = (
        arrow_parts(whole(table[layout.of(sequence.name, content)[0].name]))
        for content in (Content.IDS, Content.LABELS)
    )
    if not np.array_equal(offsets, own):
        return len(table)
    is_learned = labels != IGNORED
    learned, wrong = (
        np.diff(offsets_of(m)[offsets]) for m in (is_learned, is_learned & (labels != ids))
    )
    return int(np.count_nonzero((learned == 0) | (wrong > 0)))
