"""The content of `manifest.json`, which defines the published dataset."""

import functools
import importlib.metadata
import json
from collections.abc import Iterable, Mapping
from typing import Any

from transforms.dataset import (
    card,
    local_paths,
    manifest_files,
    row_rules,
    saved_tokenizer,
    source_totals,
)
from transforms.dataset.manifest_files import Manifest
from transforms.encoding import paths
from transforms.encoding.tasks import WorkUnit
from transforms.passes.base import Commits
from transforms.recipes.screening import count_matches_by_file
from transforms.rows.splits import TRAIN, VALIDATION
from transforms.state.job_metadata import JobMetadata
from transforms.state.job_plan import JobPlan
from transforms.state.records import MAX_NOTES, CommitRecord, RecordExample, sum_records
from transforms.state.store import SPLITS, StateStore
from transforms.storage import Location

COUNTS = (
    "records_read", "records_used", "records_rejected", "records_blank", "records_filtered",
    "rows", "tokens", "padding_tokens", "unknown_tokens", "truncated_rows", "extra_rows",
    "dropped_rows", "dropped_tokens", "input_bytes", "text_bytes", "reference_bytes",
    "messages_lost", "target_tokens", "overlong_rows",
)  # fmt: skip
_LIBRARIES = ("tokenbeam", "apache-beam", "tokenizers", "transformers", "pyarrow", "numba")


def build_manifest(store: StateStore, commits: Commits, previous: Manifest | None) -> Manifest:
    """Return the manifest of `commits` and the archive. It is to replace `previous`."""
    job = store.read_job()
    plan = store.read_plan()
    archive = store.read_archive_index()
    total = sum_records([archive.total, *commits.values()])
    counts = {name: total.counts[name] for name in COUNTS}
    lists = manifest_files.create_lists(total.data_files)
    pages = archive.manifest_pages
    splits = manifest_files.sum_by_split(lists["shards"], _list_splits(store, job), pages.splits)
    added_counts = count_added(counts, store.generation, previous)
    if previous and not any(added_counts.values()):
        added_counts = previous.get("last_added", counts)
    tokenizer_files = [] if saved_tokenizer.is_foreign(store.root) else job.tokenizer_files
    manifest = {
        "format_version": paths.FORMAT_VERSION,
        "generation": store.generation,
        "unit_count": plan.next_unit_number,
        "settings": job.options,
        "layout": job.settings and job.settings.layout.to_json(),
        "tokenizer": job.settings and job.settings.tokenizer,
        "versions": _get_versions(lists, previous),
        "counts": counts,
        "last_added": added_counts,
        "filtered": source_totals.by_filter(total.counts),
        "sources": source_totals.by_source(job, plan.units, commits, archive, splits),
        "splits": splits,
        "engine": "reference" if total.counts["reference_blocks"] else "fast",
        "skipped_files": job.skipped_files,
        "dropped_files": list(plan.dropped_urls),
        "notes": _collect_notes(store.root, job, plan, total),
        "first_rejections": list(map(_summarize_rejection, total.first_rejections)),
        "contaminated_by_file": count_matches_by_file(total.counts),
        "tokenizer_files": [file.to_manifest_entry() for file in tokenizer_files],
        "first_contaminated": [
            {"source": example.source, "line": example.line, "matches": example.matches}
            for example in total.first_matches
        ],
    }
    if pages.count:  # With other keys, no program can take the latest shards for all shards.
        manifest |= {"pages": {"count": pages.count, "sha256": pages.sha256}, "latest": lists}
    else:
        manifest |= lists
    return local_paths.left_out(manifest, job.input_roots)


def read_manifest(root: Location) -> Manifest:
    """Return the manifest, with the files of its pages in its lists."""
    manifest = json.loads((root / paths.MANIFEST).read())
    if "pages" in manifest:
        manifest |= manifest_files.read_all_lists(root, manifest)
        del manifest["latest"]
    return manifest


def get_generation(manifest: Manifest) -> int:
    return manifest.get("generation", 0)


def count_added(
    counts: Mapping[str, int], generation: int, previous: Manifest | None
) -> dict[str, int]:
    """Return the part of a generation's `counts` that the `previous` manifest did not have."""
    if previous is None or get_generation(previous) != generation:
        return dict(counts)
    # A count that an earlier format lacked is not new.
    return {name: count - previous["counts"].get(name, count) for name, count in counts.items()}


def select_published_units(
    manifest: Manifest, job: JobMetadata, units: Iterable[WorkUnit]
) -> list[WorkUnit]:
    """Return the units of the manifest's generation whose rows the manifest has."""
    entries = manifest_files.list_unpaged_entries(manifest)
    listed_unit_ids = {paths.get_unit_id(entry["path"]) for entry in entries}
    unit_count = manifest.get("unit_count", float("inf"))
    return [
        unit
        for unit in units
        if unit.unit_id in listed_unit_ids
        or ((job.shuffle or job.is_compacted(unit.unit_id)) and unit.number < unit_count)
    ]


def _collect_notes(
    root: Location, job: JobMetadata, plan: JobPlan, total: CommitRecord
) -> list[str]:
    notes = []
    if rules := row_rules.find_changed_rules(job, plan.units, total.counts):
        notes.append(f"{row_rules.format_changed_rules(rules)} --overwrite makes them again.")
    notes += [
        f"{url} was removed or changed before it was committed, so none of its records is used."
        for url in reversed(plan.dropped_urls)
    ]
    notes += job.notes
    for settings in filter(None, [job.settings, *(source.settings for source in job.sources)]):
        notes += settings.remarks(total.counts)
    notes += [*total.notes, *card.list_notes(root), *saved_tokenizer.list_notes(root)]
    return list(dict.fromkeys(notes))[:MAX_NOTES]


def _summarize_rejection(rejection: RecordExample) -> dict[str, Any]:
    """Replace the reason, which may quote the record, because a manifest gets published."""
    code = rejection.code
    reason = f"The record was rejected: {code}." if code else "The record was rejected."
    return {"source": rejection.source, "line": rejection.line, "code": code, "reason": reason}


def _list_splits(store: StateStore, job: JobMetadata) -> list[str]:
    splits = [TRAIN]
    if job.settings and job.settings.recipe.validation_fraction:
        splits.append(VALIDATION)
    return splits + store.list_names(SPLITS)


def _get_versions(lists: manifest_files.FileLists, previous: Manifest | None) -> dict[str, Any]:
    """Return the versions of the libraries, or those of `previous` if it has the same shards."""
    if previous and "versions" in previous:
        previous_shards = previous.get("latest", previous)["shards"]
        if manifest_files.sort_shards(previous_shards) == lists["shards"]:
            return previous["versions"]
    return {name: _get_installed_version(name) for name in _LIBRARIES}


@functools.cache
def _get_installed_version(name: str) -> str | None:
    """Return None for a checkout that was never installed."""
    distributions = importlib.metadata.distributions(name=name)
    return next((distribution.version for distribution in distributions), None)
