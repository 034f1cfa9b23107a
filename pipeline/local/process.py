"""A worker in a process of its own.

`multiprocessing` would run the user's script again in it, or fork a process that has threads.
"""

import contextlib
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

from apache_beam.internal import pickler

from pipeline.local.worker import Call, Item, Worker
from transforms.core.errors import RunnerError

_MAIN = """\
import sys
sys.path[:] = sys.argv[2:]
from pipeline import startup
startup.hasten()
from pipeline.local import process
process.serve(int(sys.argv[1]))"""


class Process(Worker):
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the launcher.
            )

    def load(self, calls: Sequence[Call]) -> None:
        self._ask("load", pickler.dumps(calls))

    def begin(self, item: Item) -> None:
        self._ask("begin", item)

    def advance(self, shares: bool) -> list[Item] | None:
        return self._ask("advance", shares)

    def kill(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _ask(self, method: str, argument: Any) -> Any:
        try:
            self._connection.send((method, argument))
            result, error = self._connection.recv()
        except EOFError, OSError:
            raise RunnerError(
                f"A worker process died, with status {self._process.wait()}. If it was for lack of "
                "memory, lower --direct_num_workers or --block_size."
            ) from None
        if error:
            raise error
        return result


def serve(descriptor: int) -> None:
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    connection, worker = Connection(descriptor), Worker()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, argument = connection.recv()
            try:
                argument = pickler.loads(argument) if method == "load" else argument
                result, failure = getattr(worker, method)(argument), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                result, failure = None, error
            connection.send((result, failure))


def _die_with_launcher() -> None:
    """At once, as the output folder's lock has gone with it."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
