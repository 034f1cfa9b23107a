"""Every feature and many kinds of input, through each interface and beside `datasets.map`."""

import functools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.json

from benchmarks import inputs
from benchmarks.jobs import BERT, BPE, OTHERS, RECIPES, Job
from benchmarks.measure import datasets_map, last_counts, medians, ours, warm_up
from benchmarks.workspace import FAMILIES, Workspace
from transforms.tokenizer import load

TEXTS = {
    "English documents": "english",
    "40-byte lines": "lines40",
    "1 MB documents": "large",
    "Random words": "random",
    "Installed Python packages": "packages",
    **{language.title(): language for language in inputs.SCRIPTS},
}
FORMATS = ["json", "csv", "parquet", "arrow", "jsonl.gz", "jsonl.zst", "jsonl.bz2", "jsonl.xz"]


def jobs(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    questions = str(inputs.get(workspace, "questions-1.jsonl"))
    for label, job in (RECIPES | OTHERS).items():
        job = job._replace(flags=tuple(f.replace("{questions}", questions) for f in job.flags))
        source = inputs.get(workspace, f"{job.records}-10.jsonl")
        yield {"Job": label} | _each_way(workspace, source, job)


def recipes(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    for label, job in RECIPES.items():
        source = inputs.get(workspace, f"{job.records}-60.jsonl")
        yield {"Recipe": label} | _each_way(workspace, source, job)


def texts(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    for label, kind in TEXTS.items():
        source = inputs.get(workspace, f"{kind}.jsonl")
        row = {"Text": label, "MB": round(source.stat().st_size / 1e6)}
        row |= _each_way(workspace, source, Job("plain"))
        strings = ours(workspace, source, BERT, "--as_strings", through="transforms").seconds
        column = pyarrow.json.read_json(source, pyarrow.json.ReadOptions(block_size=2**25))["text"]
        rates = []
        for family in ("WordPiece", "Unigram", "Byte-level BPE"):
            load(FAMILIES[family]).encode(column[:20])
            tokenizer, started = load(FAMILIES[family]), time.perf_counter()
            tokenizer.encode(column)
            rates.append(f"{column.nbytes / 1e6 / (time.perf_counter() - started):.0f}")
        yield row | {"On strings": f"{strings:.1f} s", "`encode`, MB/s": " / ".join(rates)}


def formats(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    for file in ["lines40-10.txt", *(f"english-10.{extension}" for extension in FORMATS)]:
        row = {"Input": f"`.{file.partition('.')[2]}`"}
        yield row | _each_way(workspace, inputs.get(workspace, file), Job("plain"))


def unsplit(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    """Files that only one worker can read."""
    names = "line.jsonl", "mixed-600.jsonl", "mixed-600.jsonl.gz", "mixed-600.csv"
    files = {name: inputs.get(workspace, name) for name in names}
    programs = {name: functools.partial(ours, workspace, files[name], BPE) for name in names}
    start_up, plain, *others = medians(programs, repeats + 2).values()
    for name, seconds in zip(names[2:], others, strict=True):
        yield {
            "Input": f"`.{name.partition('.')[2]}`",
            "Seconds": f"{seconds:.1f}",
            "As plain JSONL": f"{plain:.1f}",
            "Speed per added byte, to JSONL": f"{(plain - start_up) / (seconds - start_up):.2f}",
        }


def chat(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    for label, (name, template) in workspace.chat_models().items():
        flags = "--messages_field=messages", f"--chat_template={template}"
        warm_up(workspace, Job("template", flags, "chats", str(name)))
        for records, file in {"Plain": "chats-270", "With tools": "agents-30"}.items():
            source = inputs.get(workspace, f"{file}.jsonl")
            runs = [ours(workspace, source, name, *flags) for _ in range(repeats)]
            own, counts = statistics.median(run.seconds for run in runs), last_counts(workspace)
            saved = str(workspace.root / "scratch" / "out" / "tokenizer")
            peer = datasets_map(workspace, "template", saved, source).seconds
            yield {
                "Template": label,
                "Conversations": f"{records}, {counts['records_used']:,}",
                "MB": round(source.stat().st_size / 1e6),
                "tokenbeam": f"{own:.1f} s",
                "Peak GB": f"{max(run.peak_bytes for run in runs) / 1e9:.1f}",
                "datasets.map": f"{peer:.0f} s ({peer / own:.1f}x)",
            }


def _each_way(workspace: Workspace, source: Path, job: Job) -> dict[str, Any]:
    def seconds(through: str) -> float:
        return ours(workspace, source, job.tokenizer, *job.flags, through=through).seconds

    warm_up(workspace, job)
    own, peer = seconds("command"), datasets_map(workspace, job.peer, job.tokenizer, source).seconds
    has_transforms = not any(f.startswith(("--dedup", "--decontaminate")) for f in job.flags)
    return {
        "Command": f"{own:.1f} s",
        "`run`": f"{seconds('run'):.1f} s",
        "PTransforms": f"{seconds('transforms'):.1f} s" if has_transforms else "",
        "datasets.map": f"{peer:.1f} s ({peer / own:.1f}x)",
    }
