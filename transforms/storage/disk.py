"""The local disk backend, which reports symbolic links and accepts names that are not UTF-8."""

import errno
import itertools
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from transforms.storage.content import Content, get_chunks
from transforms.storage.file_info import FileInfo
from transforms.storage.read_ahead import FetchCallback

_MISSING_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_MAX_DELETE_ATTEMPTS = 1000


class Disk:
    """Implements the operations of `Location` on absolute paths."""

    def get_info(self, path: str) -> FileInfo:
        return _stat_path(path)

    def get_file_info(self, path: str) -> FileInfo:
        return _stat_path(path)

    def list_entries(self, path: str) -> dict[str, FileInfo]:
        try:
            with os.scandir(path) as entries:
                infos = {entry.name: _stat_path(entry.path) for entry in entries}
        except FileNotFoundError, NotADirectoryError:
            return {}
        return {name: info for name, info in infos.items() if info.kind != "missing"}

    def list_files(self, path: str) -> dict[str, FileInfo]:
        real_path = Path(os.path.realpath(path))
        ancestors = (real_path, *real_path.parents)
        ancestor_inodes: set[object] = {_stat_path(str(ancestor)).inode for ancestor in ancestors}
        return dict(self._walk_directory(path, "", ancestor_inodes))

    def open(self, path: str, read_ahead: int, on_fetch: FetchCallback | None) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(path))

    def read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()

    def create_directory(self, path: str) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)

    def write(self, path: str, data: Content, scratch_directory: str, is_durable: bool) -> None:
        modified_directories = _find_modified_directories(Path(path)) if is_durable else []
        temporary_path = Path(scratch_directory, uuid.uuid4().hex)
        try:
            with temporary_path.open("wb") as file:
                file.writelines(get_chunks(data))
                if is_durable:
                    file.flush()
                    os.fsync(file.fileno())
            self.move(str(temporary_path), path)
        except BaseException:
            temporary_path.unlink(missing_ok=True)
            raise
        for directory in modified_directories:
            _sync_directory(directory)

    def write_if_unchanged(
        self, path: str, data: bytes, previous: FileInfo, scratch_directory: str, is_durable: bool
    ) -> bool:
        self.write(path, data, scratch_directory, is_durable)
        return True

    def move(self, path: str, target: str) -> None:
        os.lstat(path)  # If the source is missing, raise before any directory is created.
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(path).replace(target)

    def delete(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def delete_files(self, path: str, names: Iterable[str]) -> None:
        for name in names:
            self.delete(f"{path}/{name}")

    def delete_directory(self, path: str) -> None:
        """Delete the tree, starting again if another process adds a file meanwhile."""
        for attempt in range(1, _MAX_DELETE_ATTEMPTS + 1):
            try:
                shutil.rmtree(path)  # It ignores descendants that disappear.
            except FileNotFoundError:
                return
            except OSError as error:
                if error.errno != errno.ENOTEMPTY or attempt == _MAX_DELETE_ATTEMPTS:
                    raise
            else:
                return

    def _walk_directory(
        self, root: str, prefix: str, ancestor_inodes: set[object], is_linked: bool = False
    ) -> Iterator[tuple[str, FileInfo]]:
        for name, info in self.list_entries(f"{root}/{prefix}").items():
            if info.kind != "directory":
                yield prefix + name, info._replace(is_linked=True) if is_linked else info
            elif info.inode in ancestor_inodes:
                yield prefix + name, FileInfo("link")
            else:
                inodes = {*ancestor_inodes, info.inode}
                yield from self._walk_directory(
                    root, f"{prefix}{name}/", inodes, is_linked or info.is_linked
                )


def _stat_path(path: str) -> FileInfo:
    """Return the metadata of `path`. Avoids `pathlib`, which costs more than the system call."""
    is_link = False
    try:
        status = os.lstat(path)
        if is_link := stat.S_ISLNK(status.st_mode):
            status = os.stat(path)  # noqa: PTH116
    except OSError as error:
        if error.errno not in _MISSING_ERRNOS:
            raise
        return FileInfo("link" if is_link else "missing")
    mode = status.st_mode
    return FileInfo(
        "file" if stat.S_ISREG(mode) else "directory" if stat.S_ISDIR(mode) else "pipe",
        status.st_size,
        status.st_mtime_ns,
        (status.st_dev, status.st_ino) if status.st_ino else None,  # Some mounts report only 0.
        is_link,
    )


def _find_modified_directories(path: Path) -> list[Path]:
    """Return the directories that gain an entry when `path` and its missing parents are created."""
    missing_parents = list(itertools.takewhile(lambda parent: not parent.exists(), path.parents))
    return [entry.parent for entry in (path, *missing_parents)]


def _sync_directory(path: Path) -> None:
    if os.name == "nt":  # Windows cannot open a directory.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot fsync a directory.
            raise
    finally:
        os.close(descriptor)
