"""Fetches the tokenizer files of a repository on the Hugging Face hub."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from transforms.core.errors import UsageError
from transforms.storage.hub import describe_error
from transforms.tokenizer import files

# Every folder but that of the named templates. Patterns cannot say "but", so this spells its start.
_OTHER_FOLDERS = [f"{files.TEMPLATES[:n]}[!{files.TEMPLATES[n]}]*/*" for n in range(12)]
_ADDRESS = re.compile(r"(\w[\w.-]*(?:/[\w.-]+)?)(?:@(\S+))?")
_FILE_NAME = re.compile(r".*\.(json|txt|model(\.v\d\w*)?)")


class Snapshot(NamedTuple):
    repository: str
    commit: str
    folder: Path


@functools.cache
def download(flag: str, name: str) -> Snapshot:
    """`name` is a repository's id, and after an `@` perhaps a branch, tag or commit."""
    address = _ADDRESS.fullmatch(name)
    if not address or _FILE_NAME.fullmatch(address[1]):
        raise UsageError(f"{flag} {name} does not exist. Give a local file or folder, or a hub id.")
    import huggingface_hub  # Slow to import, and local tokenizers do without it.
    from huggingface_hub.utils import disable_progress_bars

    repository, revision = address.groups()
    try:
        with disable_progress_bars():
            folder = huggingface_hub.snapshot_download(
                repository,
                revision=revision,
                allow_patterns=list(files.NAMES),
                ignore_patterns=_OTHER_FOLDERS,
            )
    except Exception as error:  # Each HTTP client that it has used has errors of its own.
        raise UsageError(
            f"{flag} {name} is not a local path, and {describe_error(error)}"
        ) from error
    return Snapshot(repository, Path(folder).name, Path(folder))
