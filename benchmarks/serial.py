"""Runs a job with its one worker in another process. Prints its serial and its total seconds.

Serial is all the launcher's processor time, and each stage that has only one element.
"""

import sys
import time
from collections import defaultdict
from typing import Any

from pipeline import options, running
from pipeline.job import Job
from pipeline.local import pool
from pipeline.local.process import Process

elements: dict[Any, list[float]] = defaultdict(list)
do = pool._Stage._do


def in_a_process() -> Process:
    processes.append(Process())
    return processes[-1]


def timed(stage: Any, *arguments: Any) -> None:
    started = time.perf_counter()
    do(stage, *arguments)
    elements[stage].append(time.perf_counter() - started)


if __name__ == "__main__":
    processes: list[Process] = []
    pool.Worker, pool._Stage._do = in_a_process, timed  # type: ignore[method-assign, assignment, misc]
    job, before = (
        Job.of(options.parse([*sys.argv[1:], "--direct_num_workers=1"])),
        time.process_time(),
    )
    running.run(job)
    launcher = time.process_time() - before
    for process in processes:
        process.kill()
    alone = sum(seconds[0] for seconds in elements.values() if len(seconds) == 1)
    print(launcher + alone, launcher + sum(map(sum, elements.values())))
