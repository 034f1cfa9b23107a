"""What each source gave, as the manifest has it."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

from transforms.encoding.sources import differing
from transforms.encoding.tasks import WorkUnit
from transforms.passes import sampling
from transforms.passes.base import Commits
from transforms.recipes.screening import FILTERS
from transforms.rows.splits import TRAIN, VALIDATION
from transforms.state.archive_models import ArchiveIndex
from transforms.state.job_metadata import JobMetadata

FATES = ("used", "rejected", "blank", "filtered")


def by_source(
    job: JobMetadata,
    units: Iterable[WorkUnit],
    commits: Commits,
    archive: ArchiveIndex,
    splits: Mapping[str, Mapping[str, int]],
) -> list[dict[str, Any]]:
    counts = [
        collections.Counter(archive.counts_by_source.get(str(n), {}))
        for n in range(len(job.sources))
    ]
    for unit in (unit for unit in units if unit.unit_id in commits):
        counts[unit.source].update(commits[unit.unit_id].counts)
    tokens, thresholds = (
        [own[f"tokens_in_{TRAIN}"] for own in counts],
        sampling.get_thresholds(job, commits),
    )
    held_out = [own[f"tokens_in_{VALIDATION}"] for own in counts]
    if len(tokens) == 1 and not thresholds:  # Units of format version 1 did not count them.
        tokens, held_out = [splits[TRAIN]["tokens"]], [splits.get(VALIDATION, {}).get("tokens", 0)]
    epochs: dict[int, float] = {}
    for pool in job.pools:
        used_tokens = sum(tokens[source] for source in pool.members)
        epochs |= {
            source: used_tokens / thresholds[source]["pool_tokens"] for source in pool.members
        }
    total_tokens = sum(tokens) or 1
    return [
        {
            "name": source.name,
            "settings": settings,
            "records": {fate: own[f"records_{fate}"] for fate in ("read", *FATES)},
            "filtered": by_filter(own),
            "train_tokens": tokens[n],
            "validation_tokens": held_out[n],
            "share": tokens[n] / total_tokens,
            "epochs": epochs.get(n, float(bool(tokens[n]))),
        }
        for n, (source, own, settings) in enumerate(
            zip(job.sources, counts, differing(job.sources) if job.sources else [], strict=True)
        )
    ]


def by_filter(counts: Mapping[str, float]) -> dict[str, float]:
    return {name: count for name in FILTERS if (count := counts.get(f"filtered_{name}"))}


def is_worth_showing(manifest: Mapping[str, Any]) -> bool:
    """Those of a single source that is used as it is say nothing new."""
    sources = manifest.get("sources", [])
    return len(sources) > 1 or any(each["epochs"] not in (0, 1) for each in sources)
