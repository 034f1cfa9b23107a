"""Times whole commands, start-up included."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import inputs
from benchmarks.jobs import Job
from benchmarks.workspace import HERE, Workspace


class Run(NamedTuple):
    seconds: float
    peak_bytes: float
    cores: float


def timed(*command: Any, statuses: tuple[int, ...] = (0,), **environment: str) -> Run:
    stopwatch = [sys.executable, HERE / "stopwatch.py", *map(str, command)]
    ended = subprocess.run(stopwatch, capture_output=True, text=True, env=os.environ | environment)
    status, *figures = map(float, ended.stdout.split())
    if status not in statuses:
        raise SystemExit(f"{command} failed:\n{ended.stderr[-3000:]}")
    return Run(*figures)


def ours(
    workspace: Workspace,
    source: Any,
    tokenizer: Any,
    *flags: str,
    through: str = "command",
    **settings: Any,
) -> Run:
    job = f"--input={source}", f"--tokenizer={tokenizer}", f"--output={workspace.scratch('out')}"
    program = ["-m", "pipeline"] if through == "command" else [HERE / "interfaces.py", through]
    return timed(sys.executable, *program, "--direct_num_workers=2", *job, *flags, **settings)


def warm_up(workspace: Workspace, job: Job) -> None:
    """Fills the user's cache, so that no timed run compiles kernels or builds tables."""
    ours(workspace, inputs.get(workspace, f"{job.records}-10.jsonl"), job.tokenizer, *job.flags)


def last_counts(workspace: Workspace) -> dict[str, int]:
    return json.loads((workspace.root / "scratch" / "out" / "manifest.json").read_text())["counts"]


def datasets_map(workspace: Workspace, job: str, tokenizer: str, *files: Path) -> Run:
    script = HERE / "peers" / "datasets_map.py"
    return timed(
        sys.executable,
        script,
        job,
        tokenizer,
        workspace.scratch("peer"),
        *files,
        TOKENIZERS_PARALLELISM="false",
        HF_HUB_OFFLINE="1",
    )


def medians(programs: Mapping[str, Callable[[], Run]], repeats: int) -> dict[str, float]:
    """Programs take turns, so that a slow minute of the machine is slow for all."""
    rounds = [
        {name: program().seconds for name, program in programs.items()} for _ in range(repeats)
    ]
    return {name: statistics.median(each[name] for each in rounds) for name in programs}


@contextlib.contextmanager
def watching(*flags: str) -> Iterator[psutil.Popen]:
    """A watch that is ready, and in the end Ctrl-C."""
    command = sys.executable, "-m", "pipeline", "--watch", "--direct_num_workers=2", *flags
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    try:
        next(line for line in process.stderr if line.startswith("Watching"))
        threading.Thread(target=process.stderr.read).start()
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()


def processor_seconds(processes: Iterable[psutil.Process]) -> float:
    """With those of their children, living or not."""
    everyone = {each for one in processes for each in (one, *one.children(recursive=True))}
    return sum(sum(each.cpu_times()[:4]) for each in everyone)


def idle_share(process: psutil.Process) -> float:
    time.sleep(2)
    before = processor_seconds([process])
    time.sleep(20)
    return (processor_seconds([process]) - before) / 20
