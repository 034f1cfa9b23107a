"""Filters, deduplication, decontamination and a whole mix: their time, and their memory."""

import functools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import inputs
from benchmarks.jobs import BPE
from benchmarks.measure import Run, last_counts, medians, ours, timed
from benchmarks.workspace import HERE, Workspace

WHERE = "score >= 0.1 AND language = 'en'"
WEIGHTS = {"english": 45, "code": 40, "multilingual": 15}


def costs(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    source = inputs.get(workspace, "scored_mixed-1000.jsonl")
    jobs = {
        "Plain": [],
        "`--where`": [f"--where={WHERE}"],
        "`--dedup`": ["--dedup"],
        "`--decontaminate`": [f"--decontaminate={_questions(workspace)}"],
        "`--max_tokens 5M`": ["--max_tokens=5M"],
    }
    left_out = {}

    def run(label: str) -> Run:
        result, counts = ours(workspace, source, BPE, *jobs[label]), last_counts(workspace)
        left_out[label] = counts["records_filtered"] / counts["records_read"]
        return result

    for flags in jobs.values():  # Compiles kernels.
        ours(workspace, inputs.get(workspace, "scored_mixed-30.jsonl"), BPE, *flags)
    seconds = medians({label: functools.partial(run, label) for label in jobs}, repeats)
    for label, own in seconds.items():
        yield {
            "Job": label,
            "Records left out": f"{left_out[label]:.0%}",
            "Seconds": f"{own:.1f}",
            "To plain": f"{own / seconds['Plain']:.2f}",
        }


def mix(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    job = _job_file(workspace, {f"scored_{name}-{4 * n}.jsonl": n for name, n in WEIGHTS.items()})
    own = medians({"": functools.partial(_run, workspace, job)}, repeats)[""]
    script, environment = HERE / "peers" / "datasets_mix.py", {"TOKENIZERS_PARALLELISM": "false"}
    peer = timed(sys.executable, script, job, workspace.scratch("peer"), **environment).seconds
    yield {
        "Tokens": f"{last_counts(workspace)['tokens'] / 1e6:.0f} million",
        "tokenbeam": f"{own:.1f} s",
        "datasets": f"{peer:.0f} s ({peer / own:.1f}x)",
    }


def memory(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    # A short record's other fields double its size.
    for label, kind, sizes in (
        ("Documents", "mixed", (300, 3000)),
        ("40-byte texts", "lines40", (110, 1100)),
    ):
        names = [f"scored_{kind}-{size}.jsonl" for size in sizes]
        runs = [_run(workspace, _job_file(workspace, {name: 1})) for name in names]
        yield {
            "Records": label,
            "GB of input": " → ".join(
                f"{inputs.get(workspace, name).stat().st_size / 1e9:.1f}" for name in names
            ),
            "Seconds": " → ".join(f"{each.seconds:.1f}" for each in runs),
            "Peak GB": " → ".join(f"{each.peak_bytes / 1e9:.2f}" for each in runs),
        }


def _questions(workspace: Workspace) -> Path:
    return inputs.get(workspace, "questions-10.jsonl")


def _job_file(workspace: Workspace, weights: dict[str, int]) -> Path:
    options = {"tokenizer": BPE, "where": WHERE, "dedup": True, "shuffle": True, "pack": "concat"}
    options |= {"max_length": 2048, "decontaminate": str(_questions(workspace))}
    lines = [f"{name} = {json.dumps(value)}" for name, value in options.items()]
    for name, weight in weights.items():
        lines += ["[[source]]", f"input = '{inputs.get(workspace, name)}'", f"weight = {weight}"]
    path = workspace.root / "mix.toml"
    path.write_text("\n".join(lines))
    return path


def _run(workspace: Workspace, job: Path) -> Run:
    flags = f"--config={job}", f"--output={workspace.scratch('out')}", "--direct_num_workers=2"
    return timed(sys.executable, "-m", "pipeline", *flags)
