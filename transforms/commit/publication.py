"""Makes committed work visible: moves its staged files, replaces the manifest, and cleans up."""

import contextlib
import copy
import json

from transforms.commit import claims
from transforms.core.errors import LostError, UsageError
from transforms.dataset import card, manifest, manifest_files, ownership, saved_tokenizer
from transforms.dataset.manifest_files import Manifest
from transforms.encoding import paths
from transforms.passes.base import Commits
from transforms.state.records import CommitRecord, DataFile
from transforms.state.store import STAGED, StateStore


def publish_manifest(store: StateStore, commits: Commits) -> None:
    """Make the dataset consist of `commits` and the archive.

    Writing the manifest is the commit point. Nothing that the previous manifest lists is deleted
    before it.
    """
    job = store.read_job()
    previous = store.find_manifest()
    archive = store.read_archive_index()
    files = [file for record in commits.values() for file in record.data_files]
    live_paths = {file.path for file in [*archive.total.data_files, *files]}
    live_paths.update(map(paths.get_page_path, range(archive.manifest_pages.count)))
    tokenizer_files = [] if saved_tokenizer.is_foreign(store.root) else job.tokenizer_files
    live_paths.update(file.path for file in tokenizer_files)
    previous_paths = _list_previous_paths(store, previous)
    if previous and manifest.get_generation(previous) == store.generation:
        for index in range(manifest_files.get_page_count(previous), archive.manifest_pages.count):
            entries = manifest_files.read_page_entries(store.root, index)
            live_paths.update(entry["path"] for entry in entries)
    claims.add_claims(store, dict.fromkeys(previous_paths - live_paths, ""))

    staged_paths = store.list_sizes(STAGED).keys()
    unpublished_files = [
        file
        for file in files
        if file.staged_path in staged_paths
        or (file.staged_path and not paths.is_state(file.path) and file.path not in previous_paths)
    ]
    _move_files(store, unpublished_files, previous_paths | store.read_claims().keys())
    for file in tokenizer_files:
        if (staged_path := saved_tokenizer.get_staged_path(store, file.path)) in staged_paths:
            _move_file(store, copy.replace(file, staged_path=staged_path))

    content = manifest.build_manifest(store, commits, previous)
    card.write_card(store, content, job.settings)
    store.write_fenced(paths.MANIFEST, json.dumps(content, indent=1).encode(), is_durable=False)
    claims.delete_unlisted_files(store, live_paths)
    claims.delete_other_generations(store, [store.generation], live_paths)


def publish_unit(store: StateStore, commit: CommitRecord) -> None:
    """Move one unit's files to their final paths, ahead of the manifest that will list them."""
    if staged_files := [file for file in commit.data_files if file.staged_path]:
        _move_files(store, staged_files, set())
        store.delete_directory(f"{STAGED}/{commit.name}", allow_cached=True)


def _list_previous_paths(store: StateStore, previous: Manifest | None) -> set[str]:
    """Return the paths of the previous manifest that the next one may no longer list."""
    if previous is None:
        return set()
    if manifest.get_generation(previous) == store.generation:
        first_page = manifest_files.get_page_count(previous)  # A generation keeps its pages.
        return ownership.list_manifest_files(store.root, previous, first_page)
    file_paths = ownership.list_manifest_files(store.root, previous)
    if saved_tokenizer.is_managed(store.root):
        file_paths |= {paths.TOKENIZER_CONFIG, paths.TOKENIZER_DEFINITION}
    return file_paths


def _move_files(store: StateStore, files: list[DataFile], replaceable_paths: set[str]) -> None:
    """Move staged files, once it is certain that none would replace a file of the user's."""

    def validate_target(file: DataFile) -> None:
        target = store.root / file.path
        if file.path in replaceable_paths or paths.is_state(file.path) or not target.is_file():
            return
        if target.compute_sha256() != file.sha256:
            error = UsageError(
                f"{target} was not written by this job, and a new file needs that path. "
                "Move it, and run the job again."
            )
            store.write_failure("publication", error)
            raise error

    list(store.map_concurrently(validate_target, files))
    claims.delete_megatron_caches(store, (file.path for file in files))
    store.validate_lease()
    list(store.map_concurrently(lambda file: _move_file(store, file), files))


def _move_file(store: StateStore, file: DataFile) -> None:
    assert file.staged_path
    with contextlib.suppress(FileNotFoundError):  # An earlier attempt may have moved it.
        store.move_file(file.staged_path, file.path)
        return
    if (store.root / file.path).get_file_info().size != file.size:
        error = LostError(f"{store.root / file.staged_path} went missing before it was published.")
        store.write_failure("publication", error)
        raise error
