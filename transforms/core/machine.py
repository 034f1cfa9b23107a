"""What this process may use of its machine, or of its container."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_WORKER_BYTES = 600 * 10**6  # For a process with a large vocabulary, at the default block size.
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    present = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    shares = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([present, *(math.ceil(quota / period) for quota, period in shares)])


def workers() -> int:
    """As many as there are cores and memory for."""
    present = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    sizes = [present, *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return max(min(cores(), min(sizes)[0] // _WORKER_BYTES), 1)


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Those that are set on this process's control group, or on one above it.

    Version 2 of Linux's control groups has no name for a controller.
    """
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        for group in (Path(own), *Path(own).parents):
            folder = _GROUPS / controller / group.relative_to("/")
            with contextlib.suppress(OSError, ValueError):  # No limit is `max` or -1.
                words = " ".join((folder / file).read_text() for file in files).split()
                if min(numbers := list(map(int, words))) > 0:
                    yield numbers
