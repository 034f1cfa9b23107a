"""Shows whether the run that has a lease is alive. It is while any process holds the lease.

On a disk, a process holds a lease through a shared lock on its file, which the system frees when
the process ends. On an object store, a thread rewrites the file, and a file that stays unchanged
for `EXPIRY_SECONDS` has expired. Safety depends on neither: see `lease`.
"""

import contextlib
import datetime
import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import msgspec

from transforms.core.errors import LockedError, SupersededError
from transforms.encoding import paths
from transforms.state.codec import PARSE_ERRORS, read_json
from transforms.storage import Location

EXPIRY_SECONDS = 30.0
RENEWAL_SECONDS = 5.0
_POLL_INTERVAL_SECONDS = 0.5


class LeaseHolder(msgspec.Struct, frozen=True):
    """The content of a lease file."""

    host: str = "an unknown host"
    process_id: int = 0
    started_at: str = "an unknown time"
    has_launcher: bool = True

    @classmethod
    def from_process(cls, has_launcher: bool) -> LeaseHolder:
        started_at = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        return cls(socket.gethostname(), os.getpid(), started_at, has_launcher)

    def encode(self) -> bytes:
        """Return the JSON, with the current time so that each renewal changes the file."""
        return json.dumps(msgspec.to_builtins(self) | {"renewed_at": time.time()}).encode()

    def describe(self) -> str:
        return (
            f"process {self.process_id} on {self.host} has held the lease since {self.started_at}"
        )


class _Renewer:
    """A thread that keeps a lease on an object store from expiring."""

    def __init__(self, file: Location, validate: Callable[[], None]) -> None:
        self._is_closed = threading.Event()
        threading.Thread(target=self._renew, args=(file, validate), daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()

    def _renew(self, file: Location, validate: Callable[[], None]) -> None:
        """Rewrite the file whenever no process of the run has done so for a whole interval."""
        previous_info = None
        while not self._is_closed.wait(RENEWAL_SECONDS):
            with contextlib.suppress(OSError, SupersededError):  # `validate` closes this renewer.
                validate()
                if previous_info in (None, file.get_file_info()):
                    file.write(_read_holder(file).encode(), file.parent)
                previous_info = file.get_file_info()


_holds: dict[str, BinaryIO | _Renewer] = {}
_holds_lock = threading.Lock()


def hold(run_id: str, file: Location, validate: Callable[[], None]) -> None:
    """Keep a lease that was just validated alive, until `drop_hold` or the end of this process."""
    with _holds_lock, contextlib.suppress(FileNotFoundError):  # The next validation reports that.
        if run_id not in _holds:
            _holds[run_id] = _lock_shared(file) if file.is_local else _Renewer(file, validate)


def drop_hold(run_id: str) -> None:
    with _holds_lock:
        if held_lease := _holds.pop(run_id, None):
            held_lease.close()


def find_live_holder(file: Location, notify: Callable[[str], None]) -> LeaseHolder | None:
    """Return the holder of a lease, or None if its run has ended. This may wait for an expiry."""
    holder = _read_holder(file)
    # Beam does not tell a transform that its pipeline has failed. So a later run of the same
    # process, as in a notebook, supersedes it.
    is_this_process = (holder.host, holder.process_id) == (socket.gethostname(), os.getpid())
    if is_this_process and not holder.has_launcher:
        return None
    is_alive = _is_locked(file) if file.is_local else _is_renewed(file, holder, notify)
    return holder if is_alive else None


def validate_no_legacy_lock(root: Location) -> None:
    if root.is_local and _is_locked(root / paths.STATE / "lock"):
        raise LockedError(f"Another job, of an earlier tokenbeam, is writing to {root}. Stop it.")


def _read_holder(file: Location) -> LeaseHolder:
    with contextlib.suppress(*PARSE_ERRORS):
        return msgspec.convert(read_json(file), LeaseHolder)
    return LeaseHolder()


def _lock_shared(file: Location) -> BinaryIO:
    stream = Path(file.url).open("rb")  # noqa: SIM115  Closing it frees the lock.
    fcntl.flock(stream, fcntl.LOCK_SH)
    return stream


def _is_locked(file: Location) -> bool:
    try:
        with Path(file.url).open("r+b") as stream:  # NFS locks only a writable file exclusively.
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError, NotADirectoryError:
        return False
    except BlockingIOError:
        return True
    return False


def _is_renewed(file: Location, holder: LeaseHolder, notify: Callable[[str], None]) -> bool:
    """Wait until the file is renewed, released or expired, and return True in the first case."""
    initial_info = file.get_file_info()
    age_seconds = max(time.time() - initial_info.mtime_ns / 1e9, 0)
    deadline = time.monotonic() + EXPIRY_SECONDS - age_seconds
    if time.monotonic() < deadline:
        notify(
            f"Waiting up to {EXPIRY_SECONDS:g} s to see whether another job is alive: "
            f"{holder.describe()}."
        )
    while time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_SECONDS)
        if (info := file.get_file_info()) != initial_info:
            return info.kind == "file"
    return False
