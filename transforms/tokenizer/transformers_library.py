"""Imports transformers late, and keeps it quiet."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

_QUIETING = threading.RLock()


def import_transformers() -> Any:
    """It takes a second or more, so only the jobs that need it pay."""
    with quietly():
        import transformers

    return transformers


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """transformers logs advice for those who run models. Its own switch would outlast the call."""
    with _QUIETING:
        earlier = logging.root.manager.disable
        logging.disable(max(earlier, logging.WARNING))
        try:
            yield
        finally:
            logging.disable(earlier)
