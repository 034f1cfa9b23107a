"""Reserves the directory of a named split. Any other directory beside the shards is the user's."""

from transforms.core.errors import UsageError
from transforms.dataset import ownership
from transforms.encoding import paths
from transforms.state.store import SPLITS, StateStore


def open_split(store: StateStore, split: str) -> None:
    if validate_split_directory(store, split):
        store.write_file(store.get_path(f"{SPLITS}/{split}"), b"\n", is_durable=True)


def validate_split_directory(store: StateStore, split: str) -> bool:
    """Refuse a new split whose directory has files of the user's. Return True if it is new."""
    if split in paths.DEFAULT_SPLITS or store.locate(f"{SPLITS}/{split}").is_file():
        return False
    manifest = store.find_manifest() or {}
    if split not in manifest.get("splits", ()) and ownership.list_foreign_files(
        store.root, [split]
    ):
        raise UsageError(
            f"{store.root / split} is not empty, and the split {split} would go there."
        )
    return True
