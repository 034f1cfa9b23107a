"""Runs jobs on one pair of directories, and injects crashes and full disks into them."""

import collections
import errno
import threading

from pipeline import watch
from tests.command import Result
from tests.released.make_version_1 import tokenizers
from tests.support.numbered_records import count_numbers, encode_records
from transforms.storage.disk import Disk

JOBS = {
    "plain": ["--validation_fraction=0.2", "--shard_size=4kB"],
    "packed": ["--pack=best_fit", "--max_length=16"],
    "shuffled": [
        "--shuffle",
        "--max_shard_tokens=700",
        "--max_length=40",
        "--padding=max_length",
        "--pad_token=<s>",
    ],
    "deduplicated": ["--dedup"],
    "mixed": ["--dedup", "--weight=1", "--pack=concat", "--max_length=18"],
    "watched": ["--watch", "--settle_seconds=0"],
}


class RestartHarness:
    """A directory with `in` and `out`. A watch ends as soon as it is idle.

    Attributes:
        after_change: Is called after each change that a job makes on the disk.
        has_failed: The last run reached its injected fault.
    """

    def __init__(self, command, monkeypatch, job):
        self.command = command
        self.job = job
        self.root = command.folder / "home"
        self.record_count = 0
        self.tokenizer = command.write("words.json", tokenizers()["words.json"])
        self.after_change = lambda: None
        self.has_failed = False
        self._fault = None
        self._lock = threading.RLock()
        (self.root / "in").mkdir(parents=True)
        for name in ("move", "delete", "delete_directory"):
            monkeypatch.setattr(Disk, name, self._inject_faults(getattr(Disk, name)))
        _stop_idle_watches(monkeypatch)

    @property
    def output(self):
        return self.root / "out"

    @property
    def inputs(self):
        return sorted(path for path in (self.root / "in").rglob("*") if path.is_file())

    def add(self, name, record_count):
        numbers = range(self.record_count, self.record_count + record_count)
        self.record_count += record_count
        return self.write(name, numbers)

    def write(self, name, numbers):
        return self.command.write(self.root / "in" / name, encode_records(name, numbers))

    def get_flags(self, *flags, input=""):
        flags = "--block_size=1200", *JOBS[self.job], *flags
        source = self.root / "in" / input
        return self.command.flags(source, *flags, output=self.output, tokenizer=self.tokenizer)

    def run(self, *flags, input="", crash_after=None, fill_disk_after=None, within=""):
        """Runs the job. A fault counts the changes to paths that contain `within`.

        A job that crashes changes nothing more on the disk. With a full disk it can still delete.
        """
        self.has_failed = False
        if crash_after is not None:
            self._fault = _Fault(crash_after, within, is_crash=True)
        elif fill_disk_after is not None:
            self._fault = _Fault(fill_disk_after, within, is_crash=False)
        try:
            result = self.command.run(*self.get_flags(*flags, input=input), output=self.output)
        finally:
            with self._lock:
                self.has_failed = bool(self._fault and self._fault.remaining_count < 0)
                self._fault = None
        assert "Traceback" not in result.printed, result.printed
        return result

    def count_records(self):
        """Counts the records in all files that a reader without the manifest would find."""
        result = Result(0, "", self.output)
        return count_numbers(result.column() + result.column(split="validation"))

    def assert_complete(self, result):
        assert result.status == 0, result.printed
        assert self.count_records() == collections.Counter(range(self.record_count)), result.printed
        assert result.manifest["counts"]["records_used"] == self.record_count
        verified = self.command.run("verify", self.output, "--sample=1")
        assert verified.status == 0, verified.printed

    def _inject_faults(self, method):
        def change(*arguments):
            with self._lock:
                if self._fault:
                    self._fault.apply(method.__name__, arguments[-1])
                method(*arguments)
                self.after_change()

        change.__name__ = method.__name__
        return change


class _Fault:
    def __init__(self, remaining_count, substring, is_crash):
        self.remaining_count = remaining_count
        self._substring = substring
        self._is_crash = is_crash

    def apply(self, method_name, path):
        if self._is_crash or method_name == "move":
            self.remaining_count -= self._substring in path
            if self.remaining_count < 0:
                raise (
                    OSError("killed") if self._is_crash else OSError(errno.ENOSPC, "No space left")
                )


def snapshot_directory(directory):
    """Returns the content and the modification time of every file, by relative path."""
    return {
        str(path.relative_to(directory)): (path.read_bytes(), path.stat().st_mtime_ns)
        for path in directory.rglob("*")
        if path.is_file()
    }


def _stop_idle_watches(monkeypatch):
    poll_files = watch.Watch._poll_files

    def poll_or_interrupt(self):
        if not poll_files(self) and self._is_idle:
            raise KeyboardInterrupt
        return True

    monkeypatch.setattr(watch.Watch, "_poll_files", poll_or_interrupt)
    monkeypatch.setattr(watch, "_MAX_POLL_INTERVAL_SECONDS", 0)
