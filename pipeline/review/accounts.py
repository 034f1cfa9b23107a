"""Whether a dataset's counts agree: every record gave its rows, and gave them once."""

import collections
import copy
from collections.abc import Iterator

from transforms.core.errors import DamageError
from transforms.dataset import manifest, manifest_files, reencoding
from transforms.dataset.reader import Dataset
from transforms.dataset.source_totals import FATES
from transforms.formats.input_file import InputFile
from transforms.passes import chains
from transforms.passes.base import get_pass_name
from transforms.passes.schedule import schedule_segments
from transforms.state.archive_models import KnownFile, list_known_files
from transforms.state.records import CommitRecord
from transforms.storage import Location


def problems(dataset: Dataset) -> Iterator[str]:
    yield from _in_manifest(dataset)
    if dataset.job.sources:
        try:
            yield from _in_state(dataset)
        except DamageError as error:
            yield str(error)


def _in_manifest(dataset: Dataset) -> Iterator[str]:
    counts, recipe = dataset.manifest["counts"], dataset.recipe
    sums = {name: sum(shard[name] for shard in dataset.shards) for name in ("rows", "tokens")}
    sums["records_rejected"] = sum(file["records"] for file in dataset.manifest["rejected"])
    sums["records_read"] = sum(counts.get(f"records_{fate}", 0) for fate in FATES)
    for name, total in sums.items():
        if total != counts[name]:
            yield f"The manifest has {counts[name]:,} {name}, but its parts add up to {total:,}."
    for split, totals in manifest_files.sum_by_split(dataset.shards, dataset.splits).items():
        if totals != dataset.splits.get(split):
            yield f"The manifest's totals for the split {split} are not those of its shards."
    rows, used = counts["rows"], counts["records_used"]
    least = used + counts.get("extra_rows", 0)
    if not recipe.pack and (rows < least or (rows > least and not recipe.overflow)):
        yield f"There are {rows:,} rows for {used:,} records, so some are {_fault(rows, least)}."


def _in_state(dataset: Dataset) -> Iterator[str]:
    """Compare the manifest with the records of the units that it has. Others may follow them."""
    store = dataset.store
    job = dataset.job
    plan = store.read_plan()
    commits = store.read_commits()
    units = manifest.select_published_units(dataset.manifest, job, plan.units)
    if job.format_version > 1 and not job.is_unbounded:  # One without a file counts too.
        unit_count = dataset.manifest.get("unit_count", plan.next_unit_number)
        units = [unit for unit in plan.units if unit.number < unit_count]
    for unit in units:
        if unit.unit_id not in commits:
            yield f"There is no record that {unit.inputs[0].url} was read to its end."
            return
    names = [unit.unit_id for unit in units]
    published_commits = {name: commits[name] for name in [*names, *filter(chains.is_step, commits)]}
    published_plan = copy.replace(plan, units=tuple(units))
    schedules = schedule_segments(store, job, published_plan, published_commits)
    if any(schedule.pending_steps for schedule in schedules):
        yield "There is no record of how some of the shards were put together."
        return
    names += [step.name for schedule in schedules for step in schedule.committed_steps]
    records = [commits[name] for name in names]
    known_files = [k for unit in units for k in list_known_files(unit, commits[unit.unit_id])]
    for index in range(store.read_archive_index().page_count):
        records += store.read_archive_page(index).commits
    made_count = sum(map(_count_made_rows, records))
    if made_count != (row_count := dataset.manifest["counts"]["rows"]):
        fault = _fault(row_count, made_count)
        yield f"There are {row_count:,} rows for {made_count:,} made, so some are {fault}."
    yield from _read_twice(known_files)


def _count_made_rows(record: CommitRecord) -> int:
    """Return the rows that a unit or a packing step made. Other steps only move rows."""
    if chains.is_step(record.name) and get_pass_name(record.name) not in chains.PACKING_PASS_NAMES:
        return 0
    shards = manifest_files.select_shards(manifest_files.create_lists(record.data_files)["shards"])
    spilled_count = sum(file.row_count for file in reencoding.select_row_files(record))
    return spilled_count + sum(shard["rows"] for shard in shards)


def _read_twice(known: list[KnownFile]) -> Iterator[str]:
    """Format version 1, which has no digests, took a link or a moved file for a new one."""
    alike = collections.defaultdict(list)
    for file in (each.file for each in known if not each.fingerprint):
        if file.size:
            alike[file.source, file.size, file.mtime_ns].append(file)
    for files in (files for files in alike.values() if len(files) > 1):
        inodes = {file: Location(file.url).get_info().inode for file in files}
        present = {file.name: inode for file, inode in inodes.items() if inode}
        first: dict[object, InputFile] = {}
        for file in files:
            other = first.setdefault(inodes[file] or present.get(file.name, file), file)
            if other != file:
                yield f"{other.url} was read again as {file.url}, so its rows are doubled."


def _fault(found: int, expected: int) -> str:
    return "doubled" if found > expected else "missing"
