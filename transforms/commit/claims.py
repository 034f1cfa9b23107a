"""Claims: files of tokenbeam's outside the state that no valid commit record lists.

A path is claimed before a shard is written to it directly, and before its record or its manifest
entry is dropped. After each manifest, the claimed files that it does not list are deleted.
"""

from collections.abc import Collection, Iterable, Mapping

from transforms.dataset import manifest_files, megatron_cache, ownership
from transforms.encoding import paths
from transforms.passes.base import Step
from transforms.passes.compaction import get_output_path, list_extensions, stages_shards
from transforms.state.store import StateStore, list_generations

_FIXED_PATHS = (paths.TOKENIZER_DEFINITION, paths.TOKENIZER_CONFIG)  # The mark is deleted last.


def add_claims(store: StateStore, owner_by_path: Mapping[str, str]) -> None:
    """Claim paths, each for the record that writes or wrote it, or for "" if that is unknown."""
    claims = store.read_claims() if owner_by_path else {}
    if owner_by_path.keys() - claims.keys() or any(owner_by_path.values()):
        new_claims = {path: owner or claims.get(path, "") for path, owner in owner_by_path.items()}
        store.write_claims(claims | new_claims)


def remove_claims(store: StateStore, file_paths: Iterable[str]) -> None:
    claims = store.read_claims()
    if removed_paths := claims.keys() & file_paths:
        store.write_claims({path: claims[path] for path in claims.keys() - removed_paths})


def allocate_shard_paths(store: StateStore, steps: list[Step]) -> list[Step]:
    """Return `steps`, with each shard's `output_stem` changed to one that is free if needed.

    A path never gets other content than it has had, and never replaces a file of the user's.
    """
    if not any(step.output_stem for step in steps):
        return steps
    claims = store.read_claims()
    manifest = store.find_manifest()
    entries = manifest_files.list_unpaged_entries(manifest) if manifest else []
    published_paths = {entry["path"] for entry in entries}

    def is_free(path: str, step: Step) -> bool:
        if claims.get(path) == step.name:  # The same step gives the same bytes.
            return True
        if path in published_paths:
            return False
        if path in claims:  # A stale worker may still be writing directly to it.
            return stages_shards(store)
        return not (store.root / path).is_file()

    def allocate(step: Step) -> Step:
        first_stem = step.output_stem
        attempt = 0
        while not all(is_free(path, step) for path in _list_shard_paths(store, step)):
            attempt += 1
            step = step._replace(output_stem=f"{first_stem}_{attempt}")
        return step

    steps = list(store.map_concurrently(allocate, steps))
    if not stages_shards(store):
        add_claims(store, {path: s.name for s in steps for path in _list_shard_paths(store, s)})
    return steps


def delete_unlisted_files(store: StateStore, live_paths: Collection[str]) -> None:
    """Delete the claimed files that are not in `live_paths`, and then the claims."""
    if claims := store.read_claims():
        delete_public_files(store, (path for path in claims if path not in live_paths))
        store.write_claims({})


def delete_other_generations(
    store: StateStore, kept_generations: Collection[int | None], live_paths: Collection[str]
) -> None:
    """Delete the files and then the state of every generation that is not kept."""
    for generation in list_generations(store.root):
        if generation not in kept_generations:
            other_store = StateStore(store.root, generation, lease=store.lease)
            file_paths = ownership.list_generation_files(other_store)
            delete_public_files(store, file_paths.difference(live_paths))
            other_store.delete_generation()


def delete_public_files(store: StateStore, file_paths: Iterable[str]) -> None:
    file_paths = set(file_paths)
    for path in _FIXED_PATHS:
        if path in file_paths:
            store.delete_files([path])
    deletable_paths = sorted(filter(_is_deletable, file_paths))
    delete_megatron_caches(store, deletable_paths)
    store.delete_files(deletable_paths)


def delete_megatron_caches(store: StateStore, file_paths: Iterable[str]) -> None:
    root = store.root
    shard_paths = [path for path in file_paths if path.endswith(".bin")]
    list(store.map_concurrently(lambda path: megatron_cache.delete_cache(root, path), shard_paths))


def _list_shard_paths(store: StateStore, step: Step) -> list[str]:
    if not step.output_stem:
        return []
    file_paths = (get_output_path(store, step.output_stem, name) for name in list_extensions(step))
    return [path for path in file_paths if not paths.is_state(path)]


def _is_deletable(path: str) -> bool:
    """Return False for a path that tokenbeam never writes, whatever a damaged state says."""
    is_internal = path.startswith((f"{paths.STATE}/", f"{paths.MANIFEST_PAGES}/"))
    return paths.is_data_path(path) or (is_internal and ".." not in path.split("/"))
