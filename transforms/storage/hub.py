"""The read-only backend for repositories on the Hugging Face hub.

A path is `[datasets/]OWNER/NAME@COMMIT/FILE`. A commit is immutable, so the client may cache its
listings, and a push does not affect a running job. `huggingface_hub` is imported lazily, because
the import is slow and local jobs do not need it.
"""

import contextlib
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from transforms.core.errors import StoreError, UsageError
from transforms.storage.file_info import FileInfo
from transforms.storage.read_ahead import FetchCallback, open_remote_file

SCHEME = "hf://"

_COMMIT_URL = re.compile(rf"({SCHEME}[^@]+)@([0-9a-f]{{40}})")
_LOGIN_HINT = "log in with `hf auth login` or set HF_TOKEN"


def resolve_revision(url: str) -> str:
    """Return `url` with its revision (by default the main branch) replaced by a commit hash."""
    import huggingface_hub

    try:
        uri = huggingface_hub.parse_hf_uri(url)
        if uri.is_bucket:
            raise ValueError("A bucket has no commits, so download its files first.")
    except ValueError as error:
        raise UsageError(
            f"{url} is not hf://datasets/OWNER/NAME[@REVISION][/PATH]. {error}"
        ) from error
    try:
        repository = huggingface_hub.HfApi().repo_info(
            uri.id, revision=uri.revision, repo_type=uri.type
        )
    except Exception as error:  # The exception types depend on the library's HTTP client.
        hint = " A dataset's address starts with hf://datasets/." if uri.type == "model" else ""
        raise UsageError(f"Cannot open {url}: {describe_error(error)}{hint}") from error
    type_prefix = "" if uri.type == "model" else f"{uri.type}s/"
    return f"{SCHEME}{type_prefix}{uri.id}@{repository.sha}/{uri.path_in_repo}".rstrip("/")


def parse_commit(url: str) -> tuple[str, str] | None:
    """Return the repository URL and the commit hash, or None if `url` names no commit."""
    match = _COMMIT_URL.match(url)
    return (match[1], match[2]) if match else None


def remove_commit(url: str) -> str:
    return _COMMIT_URL.sub(r"\1", url, count=1)


def describe_error(error: BaseException) -> str:
    """Return the reason for a failed hub request, as a clause that ends a sentence."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # The failure that made the client fall back to its cache.
    reason = (str(error).strip() or type(error).__name__).splitlines()[0]
    match error:
        case errors.GatedRepoError():
            return f"its repository is gated. Accept the terms on its hub page, then {_LOGIN_HINT}."
        case errors.RevisionNotFoundError():
            return "its repository has no such branch, tag or commit."
        case errors.RepositoryNotFoundError():
            return f"the hub shows no such repository. If it is private, {_LOGIN_HINT}."
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403):
            return f"the hub refused access ({reason}). If it is gated or private, {_LOGIN_HINT}."
        case errors.OfflineModeIsEnabled():
            return "it is not in the hub's cache. Unset HF_HUB_OFFLINE to download it."
    return f"the hub did not supply it: {reason}"


class Hub:
    """Implements the read operations of `Location` on hub paths."""

    def __init__(self) -> None:
        import huggingface_hub

        self._client: Any = huggingface_hub.HfFileSystem(skip_instance_cache=True)
        self._listing_lock = threading.Lock()  # The client's cache exposes incomplete listings.

    def get_info(self, path: str) -> FileInfo:
        if "/" not in path.partition("@")[2]:
            return FileInfo("directory")
        directory, _, name = path.rpartition("/")
        return self.list_entries(directory).get(name, FileInfo("missing"))

    def get_file_info(self, path: str) -> FileInfo:
        return self.get_info(path)

    def list_entries(self, path: str) -> dict[str, FileInfo]:
        with contextlib.suppress(FileNotFoundError), self._listing_lock, _translate_errors(path):
            return _convert_listing(path, self._client.ls(path, detail=True))
        return {}

    def list_files(self, path: str) -> dict[str, FileInfo]:
        with contextlib.suppress(FileNotFoundError), self._listing_lock, _translate_errors(path):
            return _convert_listing(path, self._client.find(path, detail=True).values())
        return {}

    @contextlib.contextmanager
    def open(
        self, path: str, read_ahead: int, on_fetch: FetchCallback | None
    ) -> Iterator[pa.NativeFile]:
        url = SCHEME + path
        info = self.get_info(path)
        if info.kind != "file":
            raise FileNotFoundError(f"No such file: {url}")
        with self._listing_lock, _translate_errors(path):
            hub_file = self._client.open(path, cache_type="none")

        def read_range(offset: int, length: int) -> bytes:
            with _translate_errors(path):
                hub_file.seek(offset)
                return hub_file.read(length)

        with hub_file, open_remote_file(url, info.size, read_range, read_ahead, on_fetch) as file:
            yield file

    def read(self, path: str) -> bytes:
        with self.open(path, 0, None) as file:
            return file.read()


def _convert_listing(directory: str, entries: Iterable[dict[str, Any]]) -> dict[str, FileInfo]:
    """Return `entries` by relative path.

    `mtime_ns` is derived from the content hash, so an unchanged file keeps it in later commits.
    """
    return {
        entry["name"][len(directory) + 1 :]: (
            FileInfo("file", entry["size"], int(entry["blob_id"][:15], 16))
            if entry["type"] == "file"
            else FileInfo("directory")
        )
        for entry in entries
    }


@contextlib.contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    """Convert every exception to `StoreError`, unless it reports a missing file."""
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        yield
    except Exception as error:
        # Without a token, a private repository also raises FileNotFoundError.
        reason = error.__cause__ if isinstance(error, FileNotFoundError) else None
        if isinstance(error, FileNotFoundError) and not isinstance(reason, RepositoryNotFoundError):
            raise
        message = f"Cannot read {SCHEME}{path}: {describe_error(reason or error)}"
        raise StoreError(message) from error
