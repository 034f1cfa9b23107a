"""File metadata, in the same form for every backend."""

from typing import Literal, NamedTuple


class FileInfo(NamedTuple):
    """The metadata of one path, after following symbolic links.

    Attributes:
        kind: `link` means a symbolic link that is dangling or cyclic.
        mtime_ns: The modification time in nanoseconds. On an object store it is truncated to
            whole seconds. On the hub it is derived from the content hash.
        inode: The device and inode numbers, on a disk that has them.
        is_linked: Whether the path was reached through a symbolic link.
        etag: On an object store, an opaque value that changes whenever the content changes. It
            may also change when identical content is uploaded again. Empty on other backends.
    """

    kind: Literal["file", "directory", "link", "pipe", "missing"]
    size: int = 0
    mtime_ns: int = 0
    inode: tuple[int, int] | None = None
    is_linked: bool = False
    etag: str = ""
