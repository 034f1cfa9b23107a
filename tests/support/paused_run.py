"""Runs a job in a background thread, and pauses all its threads just before a write."""

import contextlib
import threading

import pytest

from pipeline import options, running
from pipeline.job import Job
from tests.services import PATIENCE
from transforms.commit import lease_liveness
from transforms.commit.lease import Lease
from transforms.storage import Location


class PausedRun:
    """A run that stops at the first write after `write_count` writes whose URL has `substring`.

    The write has passed its check of the lease by then.

    Attributes:
        is_paused: False if the run ended before that write.
        error: What the run raised, once it has ended.
    """

    def __init__(self, flags, write_count, substring):
        self.is_paused = False
        self.error = None
        self._flags = flags
        self._remaining_count = write_count
        self._substring = substring
        self.run_id = None
        self._is_stopped = threading.Event()
        self._may_continue = threading.Event()
        self._threads = [threading.Thread(target=self._run)]

    def expire_lease(self):
        """Makes the lease look as it does after the run's launcher has died."""
        lease_liveness.drop_hold(self.run_id)

    def resume(self):
        """Lets the run continue, and waits for its end."""
        self._may_continue.set()
        for thread in self._threads:
            if not thread.name.startswith("ThreadPoolExecutor"):  # Some pools outlive a run.
                thread.join(PATIENCE)

    def _run(self):
        try:
            running.run(Job.of(options.parse(self._flags)))
        except BaseException as error:
            self.error = error
        self._is_stopped.set()

    def _install(self, patch):
        start = threading.Thread.start
        validate = Lease.get_tenure_name

        def start_thread(thread):
            if self._is_own_thread():
                self._threads.append(thread)
            start(thread)

        def validate_unless_paused(lease):
            if self._is_own_thread():
                self.run_id = lease.run_id
                self._wait_if_paused()
            return validate(lease)

        def pause_before(write):
            def write_after_pause(location, *arguments):
                if self._is_own_thread() and "/leases/" not in location.url:
                    self._remaining_count -= self._substring in location.url
                    if self._remaining_count < 0 and not self._may_continue.is_set():
                        self.is_paused = True
                        self._is_stopped.set()
                    self._wait_if_paused()
                return write(location, *arguments)

            return write_after_pause

        patch.setattr(threading.Thread, "start", start_thread)
        patch.setattr(Lease, "get_tenure_name", validate_unless_paused)
        for name in ("write", "write_if_unchanged"):
            patch.setattr(Location, name, pause_before(getattr(Location, name)))

    def _is_own_thread(self):
        return threading.current_thread() in self._threads

    def _wait_if_paused(self):
        if self.is_paused:
            assert self._may_continue.wait(PATIENCE)


@contextlib.contextmanager
def pause_run(flags, write_count, substring=""):
    """Yields a `PausedRun` once it has paused or ended, and lets it end afterwards."""
    run = PausedRun(flags, write_count, substring)
    with pytest.MonkeyPatch.context() as patch:
        run._install(patch)
        run._threads[0].start()
        try:
            assert run._is_stopped.wait(PATIENCE)
            yield run
        finally:
            run.resume()
