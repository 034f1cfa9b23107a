"""Concurrent requests, which hide the latency of remote storage."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

MAX_CONCURRENT_REQUESTS = 64
_DEFAULT_BUFFER_SIZE = 4096


def map_concurrently[T](
    function: Callable[[Any], T],
    items: Iterable[Any],
    is_local: bool,
    buffer_size: int = _DEFAULT_BUFFER_SIZE,
) -> Iterator[T]:
    """Yield `function(item)` for each item, in order.

    Args:
        is_local: If True, call `function` in the caller's thread. Otherwise use a thread pool.
        buffer_size: The maximum number of submitted calls whose results are not yet consumed.
    """
    if is_local:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
        yield from executor.map(function, items, buffersize=buffer_size)
