"""All that relies on Beam's private names. Whatever is changed here is put back."""

import argparse
import contextlib
import inspect
import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from apache_beam import pipeline, runners
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.worker import sdk_worker
from apache_beam.transforms import core

_RUNNERS = logging.getLogger("apache_beam.runners")


class Options(PipelineOptions):
    """Beam parses all flags again for each view that it takes, and takes several for each step."""

    def view_as(self, cls: Any) -> Any:
        views = vars(self).setdefault("_views", {})
        if cls not in views or views[cls]._all_options is not self._all_options:
            views[cls] = super().view_as(cls)
        return views[cls]


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Workers in this process would print a traceback, even for a full disk."""
    earlier = threading.excepthook

    def excepthook(raised: threading.ExceptHookArgs) -> None:
        """When a job ends or is stopped, Beam's threads may die of a closed channel."""
        if not _came_through(Path(runners.__file__).parent, raised.exc_value):
            earlier(raised)

    root = logging.getLogger()
    with (
        _replaced(sdk_worker, "print", lambda *_, **__: None),
        # In a notebook it imports Beam's data frames, which fail on pandas 3, and shows scripts.
        _replaced(pipeline, "alter_label_if_ipython", lambda *_: None),
        _replaced(threading, "excepthook", excepthook),
        _replaced(_RUNNERS, "propagate", False),
        # With no handler there, making a pipeline would set logging up for the whole process.
        _handling(root, logging.NullHandler()),
        runners_log_to(logging.NullHandler()),
    ):
        yield


def signatures_remembered() -> contextlib.AbstractContextManager[None]:
    """For each step, Beam reads those of a DoFn's 30 methods again, several times."""
    read = core.get_function_args_defaults
    known: dict[object, Any] = {}

    def remembering(method: Callable[..., Any]) -> Any:
        if not inspect.ismethod(method):
            return read(method)
        if method.__func__ not in known:
            known[method.__func__] = read(method)
        return known[method.__func__]

    return _replaced(core, "get_function_args_defaults", remembering)


def runners_log_to(handler: logging.Handler) -> contextlib.AbstractContextManager[None]:
    return _handling(_RUNNERS, handler)


def add_flags(parser: argparse.ArgumentParser) -> list[str]:
    """Adds all of Beam's, and returns all that the parser then has."""
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)  # type: ignore[arg-type]
    return list(parser._option_string_actions)


def _came_through(code: Path, error: BaseException | None) -> bool:
    frames = traceback.walk_tb(error.__traceback__ if error else None)
    return any(Path(frame.f_code.co_filename).is_relative_to(code) for frame, _ in frames)


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    """The owner need not have the name: a module's `print` is the built-in."""
    own = vars(owner)
    earlier = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        own.update(earlier)
        if not earlier:
            own.pop(name, None)


@contextlib.contextmanager
def _handling(logger: logging.Logger, handler: logging.Handler) -> Iterator[None]:
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
