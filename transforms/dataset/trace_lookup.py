"""Finds the input of a published row, from the shard's provenance file and the plan."""

import itertools

from transforms.core.errors import UsageError
from transforms.encoding import paths, provenance
from transforms.encoding.provenance import Origin
from transforms.encoding.tasks import WorkUnit
from transforms.formats import shards
from transforms.passes.compaction import get_output_path
from transforms.state.job_metadata import JobMetadata
from transforms.state.records import CommitRecord
from transforms.state.store import StateStore


def find_origins(store: StateStore, job: JobMetadata, shard_path: str, row: int) -> list[Origin]:
    """Return the origin of each document in a row. Files have the URL at which they were seen."""
    file = store.root / get_output_path(store, shard_path.rpartition(".")[0], provenance.EXTENSION)
    if not file.exists():
        raise UsageError(
            f"{store.root} has no trace of {shard_path}. Traces are in {paths.STATE}, and are not "
            "written by a pipeline of your own or for format version 1."
        )
    (stored,) = next(shards.read(file, row, row + 1)).to_pylist()
    documents: list[tuple[int, int, range | None]]
    if "tokens" in stored:
        bounds = itertools.pairwise(itertools.accumulate(stored["tokens"], initial=0))
        token_ranges = itertools.starmap(range, bounds)
        documents = list(zip(stored["place"], stored["line"], token_ranges, strict=False))
    else:
        documents = [(stored["place"], stored["line"], None)]
    units = _read_units(store, {provenance.unit_and_piece(key)[0] for key, _, _ in documents})
    origins = []
    for key, line, token_range in documents:
        unit_number, index = provenance.unit_and_piece(key)
        unit, commit = units[unit_number]
        if len(unit.inputs) > 1:
            url = unit.inputs[index].origin
        else:
            url = unit.inputs[0].origin
            line += commit.span_line_offsets[index]
        origins.append(Origin(url, line, job.sources[unit.source].name, token_range))
    return origins


def _read_units(store: StateStore, numbers: set[int]) -> dict[int, tuple[WorkUnit, CommitRecord]]:
    units = {}
    for unit in store.read_plan().units:
        if unit.number in numbers and (commit := store.find_commit(unit.unit_id, unit.revision)):
            units[unit.number] = unit, commit
    for index in reversed(range(store.read_archive_index().page_count)):
        if len(units) == len(numbers):
            break
        for unit, commit in store.read_archive_page(index).list_units():
            if unit.number in numbers:
                units[unit.number] = unit, commit
    if missing_numbers := numbers - units.keys():
        raise UsageError(
            f"Work unit {min(missing_numbers)} of {store.root} has no commit record. "
            "Run its job again."
        )
    return units
