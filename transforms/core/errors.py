"""Errors whose message is all that a user needs: the value, the place and the remedy.

Each has a code, by which programs tell them apart, and by which one comes back from a worker.
"""

import re
from typing import Any, ClassVar, NamedTuple

MAX_DEPTH = 64
"""The limit on the nesting of lists and objects in a field that a job uses."""
# A broker's HOST:PORT, followed by a range such as /topic/0@5-9, is not a credential.
_URL_CREDENTIALS = re.compile(r"(?<=://)[^\s/:@]*:(?!\d+[/,])[^\s@]*@")
_URL_SECRET_PARAMETER = re.compile(
    r"(?i)([?&][\w-]*(?:key|secret|token|sig|credential)[\w-]*=)[^\s&]+"
)


def redact_credentials(text: str) -> str:
    """Replace the user, the password and any secret query parameter of each URL in `text`."""
    if "://" not in text:
        return text
    return _URL_SECRET_PARAMETER.sub(r"\1***", _URL_CREDENTIALS.sub("***@", text))


class TokenbeamError(Exception):
    code: ClassVar[str]

    def __init__(self, *messages: object) -> None:
        super().__init__(*(redact_credentials(str(message)) for message in messages))


class UsageError(TokenbeamError, ValueError):
    """The options, the tokenizer or the output folder rule the job out. Nothing was done."""

    code = "usage"


class ConflictError(UsageError):
    """The output folder holds work that this job cannot go on with, and could only replace."""

    code = "conflict"


class DamageError(ConflictError):
    """The folder's record of its work was lost or cut short, as by a power cut."""

    code = "damage"


class LockedError(UsageError):
    """Another run holds the lease on the output directory."""

    code = "locked"


class StoreError(TokenbeamError, OSError):
    """An object store failed or refused a request. The data may well be sound."""

    code = "store"


class BrokerError(StoreError):
    """A Kafka broker cannot be reached, or refused a request."""

    code = "broker"


class InputError(TokenbeamError):
    """An input file cannot be read to its end."""

    code = "input"


class RunnerError(TokenbeamError):
    """The runner gave a job up, or lost a part of it."""

    code = "runner"


class LostError(RunnerError):
    """A pass lacks rows that earlier work left for it. Doing that work again mends it."""

    code = "lost"


class SupersededError(RunnerError):
    """The run was cancelled, or another run took its lease, so it may no longer write."""

    code = "superseded"


class MismatchError(TokenbeamError):
    """The fast engine and the reference engine gave different ids."""

    code = "mismatch"


class IncompleteError(TokenbeamError):
    """Some of the input gave no rows. All the rest is in the `dataset`, or in that table."""

    code = "incomplete"

    def __init__(self, message: str, dataset: Any = None) -> None:
        super().__init__(message)
        self.dataset = dataset


class RejectedError(IncompleteError):
    """More records were rejected than `max_rejected` allows."""

    code = "rejected"


class ExpiredError(IncompleteError):
    """More messages were deleted from a topic before they were read than `max_lost` allows."""

    code = "expired"


def from_code(code: str, message: str) -> TokenbeamError:
    """One of those that a worker can note."""
    noted = (UsageError, InputError, BrokerError, LostError, MismatchError)
    kinds = {kind.code: kind for kind in noted}
    return kinds.get(code, UsageError)(message)


class Reason(NamedTuple):
    """Why one record is rejected. `text` continues the sentence "The record ..."."""

    code: str
    text: str


TOO_DEEP = Reason("too_deep", f"has a value that is nested more than {MAX_DEPTH} levels deep")


class RecordError(ValueError):
    """Rejects one record. The job goes on."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(code, text)
        self.reason = Reason(code, text)

    def __str__(self) -> str:
        return self.reason.text
