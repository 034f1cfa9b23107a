"""Holds Ctrl-C back during calls of Kafka's library, which would raise another error instead."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Uninterrupted:
    """Has the methods of the client that `make` returns. None of them may block for long."""

    def __init__(self, make: Callable[[], Any]) -> None:
        with _held_back():
            self._client = make()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return _held_back()(getattr(self._client, method))


@contextlib.contextmanager
def _held_back() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # No other is interrupted.
    stops = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    raising = [stop for stop in stops if signal.getsignal(stop) is signal.default_int_handler]
    came = []
    try:
        for stop in raising:
            signal.signal(stop, lambda number, _: came.append(number))
        yield
    finally:
        for stop in raising:
            signal.signal(stop, signal.default_int_handler)
        if came:
            raise KeyboardInterrupt
