"""What joining a shard takes from each smaller one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa

_CHUNK_BYTES = 2**23


class Source(NamedTuple):
    """The first `rows` of an open file. They end where one of the files that it joins ended."""

    file: pa.NativeFile
    rows: int
    tokens: int

    def between(self, start: int, end: int) -> Iterator[pa.Buffer]:
        self.file.seek(start)
        for at in range(start, end, _CHUNK_BYTES):
            yield self.file.read_buffer(min(_CHUNK_BYTES, end - at))


Sources = Callable[[], Iterator[Source]]
"""Gives them in order, each time that it is called. Each is open until the next is asked for."""
