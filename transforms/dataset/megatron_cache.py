"""The sample indices that Megatron caches beside a shard, in a directory with the shard's name.

Megatron finds them by the shard's path, so it would apply stale ones to another shard of that name.
"""

import re

from transforms.encoding import paths
from transforms.storage import Location

_INDEX_PATH = re.compile(
    r"(?P<stem>.+)/cache/\w+_indices/[0-9a-f]{32}-\w+-\w+-(description\.txt|\w+_index\.npy)"
)


def is_cache_file(path: str) -> bool:
    match = _INDEX_PATH.fullmatch(path)
    return bool(match and paths.is_data_path(f"{match['stem']}.bin"))


def delete_cache(root: Location, shard_path: str) -> None:
    """Delete the indices of the shard at `shard_path`, and the directories that this empties."""
    stem, _, extension = shard_path.rpartition(".")
    if extension != "bin":
        return
    cache_directory = root / stem / "cache"
    for name in cache_directory.list_files():
        if is_cache_file(f"{stem}/cache/{name}"):
            file = cache_directory / name
            file.delete()
            for directory in (file.parent, cache_directory, root / stem):
                if not (directory.list_entries() or directory.get_info().is_linked):
                    directory.delete_directory()
