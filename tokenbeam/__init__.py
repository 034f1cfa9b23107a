"""Text to training-ready token ids.

    dataset = tokenbeam.run("job.toml", output="out")
    table = tokenbeam.tokenize(["Hello world"], "google-bert/bert-base-cased")
    dataset = tokenbeam.open("out")

Only `run` imports Beam, and only when it is called.
"""

from pipeline.api import run
from pipeline.observer import Progress
from transforms.core.errors import (
    ExpiredError,
    IncompleteError,
    InputError,
    MismatchError,
    RejectedError,
    RunnerError,
    StoreError,
    TokenbeamError,
    UsageError,
)
from transforms.dataset.reader import Dataset
from transforms.dataset.reader import open_dataset as open
from transforms.encoding.provenance import Origin
from transforms.in_memory import tokenize

__all__ = [
    "Dataset",
    "ExpiredError",
    "IncompleteError",
    "InputError",
    "MismatchError",
    "Origin",
    "Progress",
    "RejectedError",
    "RunnerError",
    "StoreError",
    "TokenbeamError",
    "UsageError",
    "open",
    "run",
    "tokenize",
]
