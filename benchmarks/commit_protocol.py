"""The cost of the commit protocol: beside the last release, as a job grows, and in requests."""

import collections
import functools
import io
import itertools
import json
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import tokenbeam
from benchmarks import inputs
from benchmarks.jobs import BPE
from benchmarks.measure import medians, ours, timed
from benchmarks.workspace import CORPORA, HERE, Workspace
from tests import stores

RELEASE_COMMIT = "e15c58f"
SOURCE_COUNTS = 20, 200
FILE_COUNTS = 10_000, 100_000
APPEND_COUNTS = 10, 1000
FILES_PER_APPEND = 20
# With these flags, each block of the input gives one part of about 7 MB.
LARGE_PART_FLAGS = "--output_format=arrow", "--block_size=6000000"
PART_COUNTS = 4, 12


def compare_with_release(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    (source,) = {workspace.corpus(corpus).parent for corpus in CORPORA}
    variables = {"PYTHONPATH": str(_export_release(workspace)), "PYTHONSAFEPATH": "1"}
    for label, path in {"286 MB": source, "One line": inputs.get(workspace, "line.jsonl")}.items():
        programs = {
            "current": functools.partial(ours, workspace, path, BPE),
            "release": functools.partial(ours, workspace, path, BPE, **variables),
        }
        medians(programs, 1)  # This compiles the kernels of both.
        seconds = medians(programs, 10 * repeats + 1)
        yield {
            "Input": label,
            "0.2.0": f"{seconds['release']:.2f} s",
            "Now": f"{seconds['current']:.2f} s ({seconds['current'] / seconds['release']:.3f}x)",
        }


def measure_growth(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    """Time `tokenbeam.run` as a job grows tenfold. In one process, no start-up hides the growth."""
    lines = inputs.get(workspace, "lines40-10.jsonl").read_text().splitlines(keepends=True)

    def time_job(options: dict[str, Any]) -> float:
        output = workspace.scratch("out")
        start_time = time.perf_counter()
        tokenbeam.run(tokenizer=BPE, output=output, direct_num_workers=2, **options)
        return time.perf_counter() - start_time

    cases = {
        "Weighted sources of 100 records": (SOURCE_COUNTS, _create_mix),
        "Files of one record": (FILE_COUNTS, _create_small_files),
    }
    for label, (counts, create_job) in cases.items():
        jobs = [create_job(workspace, lines, count) for count in counts]
        time_job(jobs[0])
        rounds = [list(map(time_job, jobs)) for _ in range(repeats)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        yield {
            "Input": label,
            "Count": " → ".join(f"{count:,}" for count in counts),
            "Seconds": f"{small:.1f} → {large:.1f} ({large / small:.1f}x)",
        }


def measure_appends(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    """Time the command that appends one day to a dataset that earlier appends have built."""
    lines = inputs.get(workspace, "lines40-10.jsonl").read_text().splitlines(keepends=True)
    remaining_lines = iter(lines)
    lake = workspace.scratch("lake")
    output = workspace.scratch("appended")
    days = itertools.count()

    def write_day() -> Path:
        directory = lake / f"dt={next(days)}"
        directory.mkdir(parents=True)
        for index in range(FILES_PER_APPEND):
            text = "".join(itertools.islice(remaining_lines, 5))
            (directory / f"part-{index}.jsonl").write_text(text)
        return directory

    append_count = 0
    for target_count in APPEND_COUNTS:
        for _ in range(target_count - append_count):
            tokenbeam.run(input=write_day(), tokenizer=BPE, output=output, append=True)
        command = sys.executable, "-m", "pipeline", f"--tokenizer={BPE}", f"--output={output}"
        runs = [timed(*command, "--append", f"--input={write_day()}") for _ in range(3 * repeats)]
        append_count = target_count + len(runs)
        yield {
            "Earlier appends": f"{target_count:,}",
            "Seconds": f"{statistics.median(run.seconds for run in runs):.2f}",
            "Peak GB": f"{max(run.peak_bytes for run in runs) / 1e9:.2f}",
        }
    timed(sys.executable, "-m", "pipeline", "verify", output)


def count_requests(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    """Count the requests to the output that one more part, and one more file, cause."""
    data = inputs.get(workspace, "mixed-100.jsonl").read_bytes()
    block = data[: data.rindex(b"\n", 0, 5_900_000) + 1]
    directory = workspace.scratch("servers")
    directory.mkdir()
    servers = {
        "S3 (MinIO)": (stores.run_minio(directory), stores.S3),
        "GCS (emulator)": (stores.run_gcs_emulator(), stores.GCS),
        "Azure (Azurite)": (stores.run_azurite(directory), stores.Azure),
    }
    for label, (server, store_type) in servers.items():
        with server as proxy, pytest.MonkeyPatch.context() as patch:
            create_store = functools.partial(store_type, proxy, patch)
            small, large = (_count_job(create_store(), [block * count]) for count in PART_COUNTS)
            many_files = _count_job(create_store(), [block] * PART_COUNTS[1])
        added_parts = PART_COUNTS[1] - PART_COUNTS[0]
        yield {
            "Store": label,
            "A part of 7 MB": _format_counts(large - small, added_parts),
            "A file, besides its parts": _format_counts(many_files - large, PART_COUNTS[1] - 1),
            f"A job of {PART_COUNTS[0]} parts": small.total(),
        }


def _count_job(store: stores.RemoteStore, contents: list[bytes]) -> collections.Counter[str]:
    """Return the requests by kind, except those that recur with time: progress and the lease."""
    for index, content in enumerate(contents):
        store.put(f"in/{index:03}.jsonl", content)
    program = (
        "from pipeline import cli, execution; from transforms.commit import lease, lease_liveness;"
        "execution._POLL_SECONDS = lease_liveness.RENEWAL_SECONDS = 3600;"
        "lease.VALIDATION_CACHE_SECONDS = 3600; cli.main()"
    )
    flags = f"--input={store.url}/in", f"--output={store.url}/out", f"--tokenizer={BPE}"
    store.proxy.requests.clear()
    timed(sys.executable, "-c", program, *flags, *LARGE_PART_FLAGS)
    return collections.Counter(
        "reads" if method in ("GET", "HEAD") else "writes"
        for method, path in store.proxy.requests
        if "/in/" not in path and "prefix=in/" not in path
    )


def _format_counts(counts: collections.Counter[str], divisor: int) -> str:
    return ", ".join(f"{counts[kind] / divisor:.1f} {kind}" for kind in ("writes", "reads"))


def _export_release(workspace: Workspace) -> Path:
    directory = workspace.root / "release"
    if not directory.exists():
        command = ["git", "archive", RELEASE_COMMIT, "pipeline", "tokenbeam", "transforms"]
        archive = subprocess.run(command, cwd=HERE.parent, check=True, capture_output=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(directory, filter="data")
    return directory


def _create_mix(workspace: Workspace, lines: list[str], count: int) -> dict[str, Any]:
    directory = workspace.scratch(f"sources-{count}")
    directory.mkdir()
    tables = []
    for index in range(count):
        path = directory / f"{index}.jsonl"
        path.write_text("".join(lines[100 * index : 100 * (index + 1)]))
        tables.append(f'[[source]]\nname = "s{index}"\ninput = {json.dumps(str(path))}\nweight = 1')
    (directory / "job.toml").write_text("\n".join(tables))
    return {"config": directory / "job.toml"}


def _create_small_files(workspace: Workspace, lines: list[str], count: int) -> dict[str, Any]:
    directory = workspace.scratch(f"files-{count}")
    directory.mkdir()
    for index in range(count):
        (directory / f"{index:06}.jsonl").write_text(lines[index])
    return {"input": directory}
