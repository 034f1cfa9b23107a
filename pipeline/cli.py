"""The entry point: runs a command, and turns its outcome into a message and an exit status."""

import atexit
import contextlib
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from pipeline import console, startup
from pipeline.console import Status
from transforms.core.errors import (
    InputError,
    MismatchError,
    RunnerError,
    UsageError,
    redact_credentials,
)

_REVIEWS = {
    "preview": "preview",
    "inspect": "inspection",
    "verify": "verification",
    "trace": "tracing",
}
_RESUME = "Run the same command again to resume."


def main() -> NoReturn:
    for stop in (signal.SIGINT, signal.SIGTERM):  # A shell's background jobs ignore the first.
        signal.signal(stop, signal.default_int_handler)
    startup.hasten()
    with contextlib.ExitStack() as held:
        status = run(sys.argv[1:], held)
        atexit._run_exitfuncs()
        # A stopped worker may still be inside a kernel. Not waiting is as safe as being killed,
        # and the output stays locked for as long as that worker lives.
        os._exit(status)


def run(arguments: Sequence[str], held: contextlib.ExitStack) -> Status:
    """`held` takes what must be released only when nothing more can be written."""
    is_review = bool(arguments) and arguments[0] in _REVIEWS
    resume = [] if is_review else [_RESUME]
    try:
        # Commands take a second to import, during which Ctrl-C should already be handled.
        if is_review:
            review = importlib.import_module(f"pipeline.review.{_REVIEWS[arguments[0]]}")
            return review.run(arguments[1:])
        return importlib.import_module("pipeline.job_command").run(arguments, held)
    except UsageError as error:
        console.tell(f"Error: {_message(error)}")
        return Status.REFUSED
    except InputError as error:
        console.tell(*(f"Error: {message}" for message in error.args))
        console.tell("None of that text was written. Repair or remove it, and run this again.")
    except MismatchError as error:
        console.tell(f"Error: {_message(error)}")
    except BrokenPipeError:  # The reader of our output, such as `head`, has seen enough.
        pass
    except (OSError, RunnerError) as error:
        console.tell(f"Error: {_message(error)}", *resume)
    except KeyboardInterrupt:
        console.tell(" ".join(["Interrupted.", *resume]))
        return Status.INTERRUPTED
    except Exception:
        console.tell(*traceback.format_exc().splitlines())
    return Status.FAILED


def _message(error: Exception) -> str:
    """On one line, without the name of the step that Beam appends."""
    message = redact_credentials(str(error)).partition(" [while running ")[0]
    return " ".join(message.splitlines())
