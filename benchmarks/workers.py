"""What a second worker gains, and what no number of workers could share."""

import functools
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import inputs
from benchmarks.jobs import RECIPES, Job
from benchmarks.measure import medians, ours, warm_up
from benchmarks.workspace import HERE, Workspace

# MB. Their difference leaves start-up out, that of a process too if the smaller job starts one.
_SIZES, _OWN_SIZES = (100, 700), {"Chat": (100, 400), "Question answering": (700, 1600)}
_VARIANTS = "Text from three fields", "Multi-label", "Regression"


def run(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    for label, job in RECIPES.items():
        if label in _VARIANTS:
            continue
        sizes = _OWN_SIZES.get(label, _SIZES)
        small, large = (inputs.get(workspace, f"{job.records}-{size}.jsonl") for size in sizes)
        warm_up(workspace, job)
        programs = {
            f"{count} {source.name}": functools.partial(
                ours, workspace, source, job.tokenizer, *job.flags, f"--direct_num_workers={count}"
            )
            for count in (1, 2)
            for source in (small, large)
        }
        one_small, one_large, two_small, two_large = medians(programs, repeats).values()
        one, two = one_large - one_small, two_large - two_small
        share = statistics.median(
            _serial_share(workspace, small, large, job) for _ in range(repeats)
        )
        yield {
            "Recipe": label,
            "One worker, MB/s": f"{(large.stat().st_size - small.stat().st_size) / 1e6 / one:.0f}",
            "Two workers": f"{one / two:.2f}x",
            "Serial share": f"{share:.1%}",
            "32 workers at most": f"{1 / (share + (1 - share) / 32):.0f}x",
        }


def _serial_share(workspace: Workspace, small: Path, large: Path, job: Job) -> float:
    (alone_small, all_small), (alone_large, all_large) = (
        _serial(workspace, source, job) for source in (small, large)
    )
    return max((alone_large - alone_small) / (all_large - all_small), 0)


def _serial(workspace: Workspace, source: Path, job: Job) -> list[float]:
    """Small shards stand for a large job, which has many to join side by side."""
    paths = f"--input={source}", f"--output={workspace.scratch('out')}", "--shard_size=16MB"
    command = sys.executable, HERE / "serial.py", f"--tokenizer={job.tokenizer}", *paths, *job.flags
    return list(map(float, subprocess.check_output(command).split()))
