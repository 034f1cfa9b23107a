"""The types of content that can be written to a file."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import pyarrow as pa


class Stream(NamedTuple):
    """File content that need not fit in memory.

    Attributes:
        chunks: Returns the content. A write calls it once, and iteration may raise.
        size: The estimated size in bytes, which determines the part size of an upload.
    """

    chunks: Callable[[], Iterable[bytes | pa.Buffer]]
    size: int


type Content = bytes | pa.Buffer | Stream


def get_chunks(data: Content) -> Iterable[bytes | pa.Buffer]:
    return data.chunks() if isinstance(data, Stream) else [data]
