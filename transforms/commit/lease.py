"""The lease that makes one run the only writer of an output directory.

A lease is a file in `.state/leases/` whose name has a fencing number and a run's id. The highest
number is current. A run acquires the lease by writing the next number and then listing the
directory for competitors, which needs only consistent listings. It releases the lease by writing
the next number as `released`. Every process validates the lease before it writes, so the workers of
a run stop once it is released or superseded.
"""

import contextlib
import dataclasses
import errno
import math
import random
import re
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple

from transforms.commit import lease_liveness
from transforms.commit.lease_liveness import LeaseHolder
from transforms.core.errors import LockedError, StoreError, SupersededError, UsageError
from transforms.encoding import paths
from transforms.storage import Location

VALIDATION_CACHE_SECONDS = 2.0

_RELEASED = "released"
_LEASE_NAME = re.compile(r"(?P<number>\d+)-(?P<run_id>\w+)")
_ACQUIRE_ATTEMPTS = 4
_MAX_BACKOFF_SECONDS = 0.5

_validation_times: dict[str, float] = {}  # By run id, in this process.


class _LeaseFile(NamedTuple):
    number: int
    run_id: str

    @property
    def name(self) -> str:
        return f"{self.number:06}-{self.run_id}"


@dataclasses.dataclass(frozen=True)
class Lease:
    """A picklable handle, with which every process of one run validates the lease.

    Attributes:
        has_launcher: One process acquires the lease, holds it, and releases it even if the run
            fails. Otherwise every process that validates the lease holds it.
    """

    root: Location
    run_id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    has_launcher: bool = True

    @property
    def scratch_directory(self) -> Location:
        return self.root / paths.STATE / "scratch" / self.run_id

    def wait_until_free(self, notify: Callable[[str], None] = lambda _: None) -> int:
        """Return the current fencing number once no other run holds the lease. Write nothing.

        Raises:
            LockedError: Another run is alive.
        """
        lease_liveness.validate_no_legacy_lock(self.root)
        current_files = self._list_current_files()
        for file in current_files:
            if file.run_id not in (_RELEASED, self.run_id):
                holder = lease_liveness.find_live_holder(self._directory / file.name, notify)
                if holder:
                    raise self._create_locked_error(holder.describe())
        return current_files[0].number if current_files else 0

    def acquire(self, expected_number: int) -> str:
        """Take the lease, unless this run has it, and return a name that is unique to this tenure.

        Args:
            expected_number: The result of `wait_until_free`. If another run has started since,
                whatever was read in between is outdated, so this raises `LockedError`.
        """
        for _ in range(_ACQUIRE_ATTEMPTS):
            current_files = self._list_current_files()
            if file := self._find_own_file(current_files):
                self._hold(file)
                return file.name
            if current_files and current_files[0].number != expected_number:
                break
            file = _LeaseFile(expected_number + 1, self.run_id)
            if self._try_acquire(file, LeaseHolder.from_process(self.has_launcher)):
                return file.name
            time.sleep(random.SystemRandom().uniform(0, _MAX_BACKOFF_SECONDS))
        self.wait_until_free()
        raise self._create_locked_error("it started at the same time as this one")

    def validate(self, allow_cached: bool = False) -> None:
        """Raise `SupersededError` unless this run has the lease.

        Args:
            allow_cached: On an object store, trust a validation of the last few seconds.
        """
        age_seconds = time.monotonic() - _validation_times.get(self.run_id, -math.inf)
        if not allow_cached or self.root.is_local or age_seconds > VALIDATION_CACHE_SECONDS:
            self.get_tenure_name()

    def get_tenure_name(self) -> str:
        """Validate the lease, and return the name that `acquire` returned."""
        start_time = time.monotonic()
        current_files = self._list_current_files()
        if file := self._find_own_file(current_files):
            _validation_times[self.run_id] = start_time
            if not self.has_launcher:
                self._hold(file)
            return file.name
        self._forget()
        if current_files:
            raise SupersededError(
                f"This run no longer has the lease on {self.root}: it was cancelled, or another "
                "run has taken over."
            )
        raise SupersededError(f"{self.root} or its lease was moved or deleted during the run.")

    def release(self) -> None:
        """Stop all further writes of this run. If this fails, the lease expires by itself."""
        try:
            with contextlib.suppress(OSError):
                if file := self._find_own_file(self._list_current_files()):
                    released_file = _LeaseFile(file.number + 1, _RELEASED)
                    (self._directory / released_file.name).write(b"\n", self.scratch_directory)
                    (self._directory / file.name).delete()
            with contextlib.suppress(OSError):
                if self.root.is_local:
                    self.scratch_directory.delete_directory()
        finally:
            self._forget()

    @property
    def _directory(self) -> Location:
        return self.root / paths.STATE / "leases"

    def _list_files(self) -> list[_LeaseFile]:
        matches = filter(None, map(_LEASE_NAME.fullmatch, self._directory.list_entries()))
        return [_LeaseFile(int(match["number"]), match["run_id"]) for match in matches]

    def _list_current_files(self) -> list[_LeaseFile]:
        """Return the files with the highest number. Competitors share one for a moment."""
        files = self._list_files()
        highest_number = max((file.number for file in files), default=0)
        return [file for file in files if file.number == highest_number]

    def _find_own_file(self, files: list[_LeaseFile]) -> _LeaseFile | None:
        return next((file for file in files if file.run_id == self.run_id), None)

    def _try_acquire(self, file: _LeaseFile, holder: LeaseHolder) -> bool:
        scratch_root = self.scratch_directory.parent
        try:
            # This comes first, because leftover temporary files may have filled the disk.
            scratch_root.delete_files(
                name for name in scratch_root.list_files() if not name.startswith(self.run_id)
            )
            self.scratch_directory.create_directory()
            (self._directory / file.name).write(holder.encode(), self.scratch_directory)
        except OSError as error:
            if isinstance(error, StoreError) or error.errno in (errno.ENOSPC, errno.EDQUOT, None):
                raise
            if isinstance(error, FileNotFoundError):  # A competitor has won, and has cleaned up.
                return False
            raise UsageError(f"Cannot write to --output {self.root}: {error.strerror}.") from error
        self._hold(file)
        other_files = [other for other in self._list_files() if other != file]
        if any(other.number >= file.number for other in other_files):
            lease_liveness.drop_hold(self.run_id)
            (self._directory / file.name).delete()
            return False
        self._directory.delete_files(other.name for other in other_files)
        for name in scratch_root.list_entries().keys() - {self.run_id}:
            (scratch_root / name).delete_directory()
        return True

    def _hold(self, file: _LeaseFile) -> None:
        lease_liveness.hold(self.run_id, self._directory / file.name, self.validate)

    def _forget(self) -> None:
        _validation_times.pop(self.run_id, None)
        lease_liveness.drop_hold(self.run_id)

    def _create_locked_error(self, holder_description: str) -> LockedError:
        return LockedError(
            f"Another job is writing to {self.root}: {holder_description}. Wait for it, stop it, "
            "or use another --output."
        )
