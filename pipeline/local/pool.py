"""Workers that take elements from one queue.

They start as threads, which cost nothing and share the tokenizer's cache. If those prove unable to
fill the cores, all but one move to processes.
"""

import collections
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from pipeline.local.process import Process
from pipeline.local.worker import Call, Item, Worker
from transforms.core.machine import cores

_LOOK_SECONDS = 0.1
_LEAST_USE = 0.87  # Of the cores that the threads could have.
_PATIENCE_SECONDS = 0.75  # What each core must lose beyond that, as a process is slow to start.
_STALL_CORES = 0.7
_WORTH_A_PROCESS = 3  # Elements for each core, if a step is known to hold the GIL.
_STOP_SECONDS = 2.0


class Pool:
    """Runs one stage after another. A process lives as long as its stage."""

    def __init__(self, size: int) -> None:
        self._size, self._stage = size, _Stage([], [], size)
        self._is_stopped = False

    def run(self, calls: Sequence[Call], elements: list[Any]) -> list[Any]:
        """The results of taking the elements through the calls, in any order."""
        self._stage = _Stage(calls, elements, self._size)
        if self._is_stopped:
            raise InterruptedError
        return self._stage.run()

    def stop(self) -> None:
        self._is_stopped = True
        self._stage.fail(InterruptedError())


class _Stage:
    def __init__(self, calls: Sequence[Call], elements: list[Any], size: int) -> None:
        self._calls, self._size, self._elements = calls, size, len(elements)
        self._queue = collections.deque(Item(0, element) for element in elements)
        self._results: list[Any] = []
        self._changed, self._ended = threading.Condition(), threading.Event()
        self._busy = self._advances = 0
        self._ready: list[Process] = []  # To take a thread's place.
        self._error: BaseException | None = None

    def run(self) -> list[Any]:
        processes: list[Process] = []
        threads = [self._start(self._work, number) for number in range(self._size)]
        try:
            if self._size > 1 and self._leaves_cores_idle():
                for _ in range(self._size - 1):
                    processes.append(Process())
                    self._start(self._prepare, processes[-1])
            self._ended.wait()
            error = self._error
        finally:
            self.fail(InterruptedError())
            for process in processes:
                process.kill()
            deadline = time.monotonic() + _STOP_SECONDS  # One may be deep in a kernel.
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))
        if error:
            raise error
        return self._results

    def fail(self, error: BaseException) -> None:
        with self._changed:
            self._error = self._error or error
            self._ended.set()
            self._changed.notify_all()

    def _leaves_cores_idle(self) -> bool:
        """Waits until that has cost enough with work left for them, or until the stage ends.

        Threads that wait for the GIL keep one core busy. With less, they wait for a disk or a
        network, which a process would not mend.
        """
        usable, lost = min(self._size, cores()), 0.0
        is_foregone = any(getattr(call.dofn, "holds_gil", False) for call in self._calls)
        if is_foregone and usable > 1 and self._elements >= _WORTH_A_PROCESS * usable:
            return True
        while lost < _PATIENCE_SECONDS * usable:
            was_full, before, since = self._is_full, time.process_time(), time.monotonic()
            if self._ended.wait(_LOOK_SECONDS):
                return False
            used, seconds = time.process_time() - before, time.monotonic() - since
            if was_full and self._is_full and used > _STALL_CORES * seconds:
                lost += _LEAST_USE * usable * seconds - used
        return True

    @property
    def _is_full(self) -> bool:
        """Not before each worker could have warmed up, as loading a tokenizer holds the GIL."""
        return bool(self._queue) and self._busy == self._size <= self._advances

    def _start(self, function: Callable[[Any], None], argument: Any) -> threading.Thread:
        def guarded() -> None:
            try:
                function(argument)
            except BaseException as error:
                self.fail(error)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _prepare(self, process: Process) -> None:
        process.load(self._calls)
        self._ready.append(process)

    def _work(self, number: int) -> None:
        worker: Worker | None = None
        while item := self._take():
            with self._changed:
                if number and self._ready and not isinstance(worker, Process):
                    worker = self._ready.pop()
            if worker is None:
                worker = Worker()
                worker.load(self._calls)
            self._do(worker, item)
            with self._changed:
                self._busy -= 1

    def _do(self, worker: Worker, item: Item) -> None:
        """Shares a long element's outputs once little else is left, as with one large archive."""
        worker.begin(item)
        shares = False
        while not self._error and (found := worker.advance(shares)) is not None:
            self._put(found)
            self._advances += not shares
            shares = not item.step and len(self._queue) < 2 * (self._size - 1)

    def _take(self) -> Item | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or not self._busy or self._error)
            if self._error or not self._queue:
                self._ended.set()
                self._changed.notify_all()
                return None
            self._busy += 1
            return self._queue.popleft()

    def _put(self, items: list[Item]) -> None:
        with self._changed:
            for item in items:
                if item.step == len(self._calls):
                    self._results.append(item.element)
                else:
                    self._queue.append(item)
                    self._changed.notify()
