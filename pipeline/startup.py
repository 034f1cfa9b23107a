"""Settings for a process that is ours alone, which shorten its start."""

import gc
import logging
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class _WithoutUnused(PathFinder):
    """Hides large packages that transformers, Beam and pyarrow load if they are installed."""

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_unused = fullname in ("torch", "pandas", "bson", "IPython")
        return None if is_unused else super().find_spec(fullname, path, target)


def hasten() -> None:
    # Before Beam is imported: otherwise it sets logging up itself, to report unused extras.
    logging.basicConfig(level=logging.ERROR)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin at start-up.
    sys.meta_path[sys.meta_path.index(PathFinder)] = _WithoutUnused
    gc.set_threshold(1_000_000)  # Starting up makes many objects and no garbage.
