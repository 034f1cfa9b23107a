"""Packs the running code as a wheel for workers, whether it came from a checkout or an install.

`python -m pipeline.shipping FOLDER` saves it there, for a worker image.
"""

import atexit
import functools
import importlib.metadata
import importlib.resources
import re
import shutil
import sys
import tempfile
from pathlib import Path

from wheel.wheelfile import WheelFile

from transforms.core.errors import UsageError

_PACKAGES = ("pipeline", "transforms")
# The first must match the launcher's graph, and the others decide the bytes.
_PINNED = ("apache-beam", "duckdb", "pyarrow", "sentencepiece", "tokenizers", "transformers")


@functools.cache
def wheel() -> Path:
    installed = _installed()
    folder = tempfile.mkdtemp(prefix="tokenbeam-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    name = f"tokenbeam-{installed.version}"
    needs = _requirements()
    headers = {
        "METADATA": [
            "Metadata-Version: 2.1",
            "Name: tokenbeam",
            f"Version: {installed.version}",
            *(f"Requires-Dist: {need}" for need in needs),
        ],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
    }
    path = Path(folder, f"{name}-py3-none-any.whl")
    with WheelFile(path, "w") as archive:
        for root in (Path(str(importlib.resources.files(package))) for package in _PACKAGES):
            for file in sorted(root.rglob("*.py")):
                archive.write(str(file), file.relative_to(root.parent).as_posix())
        for file_name, lines in headers.items():
            archive.writestr(f"{name}.dist-info/{file_name}", "\n".join(lines) + "\n")
    return path


def _requirements() -> list[str]:
    """What workers need: with the launcher's versions where it matters, and its Kafka client."""
    needs = [need for need in _installed().requires or [] if "extra ==" not in need]
    found = importlib.metadata.distributions(name="confluent-kafka")
    return [*map(_pinned, needs), *{f"confluent-kafka=={each.version}" for each in found}]


def _installed() -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution("tokenbeam")
    except importlib.metadata.PackageNotFoundError as error:
        raise UsageError("To send tokenbeam to workers, install it first: pip install .") from error


def _pinned(requirement: str) -> str:
    name = re.split(r"[^\w-]", requirement)[0]
    return f"{name}=={importlib.metadata.version(name)}" if name in _PINNED else requirement


if __name__ == "__main__":
    print(shutil.copy(wheel(), sys.argv[1]))
