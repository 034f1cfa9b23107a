"""Runs a command, and prints its status, seconds, peak bytes and cores in use.

It is a process of its own because a child's peak memory starts at its parent's.
"""

import contextlib
import os
import sys
import threading
import time

import psutil


def note_memory(process: psutil.Process, sums: list[int]) -> None:
    """The system knows only the peak of the largest process."""
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            everyone = process, *process.children(recursive=True)
            sums.append(sum(each.memory_info().rss for each in everyone))
        time.sleep(0.2)


if __name__ == "__main__":
    started, sums = time.perf_counter(), []
    process = psutil.Popen(sys.argv[1:], stdout=sys.stderr)
    threading.Thread(target=note_memory, args=(process, sums), daemon=True).start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    cores = (usage.ru_utime + usage.ru_stime) / seconds
    print(os.waitstatus_to_exitcode(status), seconds, max([usage.ru_maxrss * 1024, *sums]), cores)
