"""Queries about a local file that only Linux supports. Other systems return False or None."""

import ctypes
import os
import signal
import struct
import sys
from pathlib import Path

_AT_FDCWD, _STATX_INO, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I28xQ40xqI164x")  # Which fields are filled; the inode; the time of birth.


def is_being_written(path: str) -> bool:
    """A read lease is refused on a file that is open for writing."""
    if sys.platform != "linux" or "://" in path:
        return False
    import fcntl

    try:
        with Path(path).open("rb") as file:
            # A writer that comes meanwhile raises a signal. This one is ignored; SIGIO kills.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def get_creation_id(path: str) -> str | None:
    """Return the inode and the creation time. The inode alone may be reused by a new file."""
    if sys.platform != "linux" or "://" in path:
        return None
    statx = getattr(ctypes.CDLL(None), "statx", None)
    found = ctypes.create_string_buffer(_STATX.size)
    if not statx or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_INO | _STATX_BTIME, found):
        return None
    filled, inode, seconds, nanoseconds = _STATX.unpack(found.raw)
    return f"{inode}@{seconds}.{nanoseconds:09}" if filled & _STATX_BTIME else None
