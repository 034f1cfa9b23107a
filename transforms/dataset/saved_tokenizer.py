"""The tokenizer in `tokenizer/`. A mark in its config shows that both files are tokenbeam's."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping

from transforms.core.errors import UsageError
from transforms.encoding import paths
from transforms.recipes.defaults import GIVEN
from transforms.recipes.settings import Settings
from transforms.state.records import DataFile
from transforms.state.store import STAGED, StateStore
from transforms.storage import Location
from transforms.tokenizer import Spec, saving
from transforms.tokenizer.describe import describe

_SIDE_OPTIONS = ("padding_side", "truncation_side")


def validate_directory(root: Location, settings: Settings) -> None:
    """Refuse a job that makes a new tokenizer, if the user's own is in its directory."""
    if settings.recipe.add_special_tokens and is_foreign(root):
        raise UsageError(
            f"{_describe_foreign(root)}, so it will not be replaced. Use another --output."
        )


def list_notes(root: Location) -> list[str]:
    return [f"{_describe_foreign(root)}, so this job's is not saved."] if is_foreign(root) else []


def render_files(spec: Spec, settings: Settings) -> dict[str, bytes]:
    """Return the content of the job's tokenizer files by path, with the config first."""
    contents = saving.saved(_apply_settings(spec, settings))
    return {f"{paths.SAVED_TOKENIZER}/{name}": data for name, data in contents.items()}


def describe_files(contents: Mapping[str, bytes]) -> list[DataFile]:
    return [DataFile.from_content(path, data) for path, data in contents.items()]


def stage_files(store: StateStore, contents: Mapping[str, bytes]) -> None:
    """Write the files that differ from the published ones to the state, until the next manifest."""
    for path, data in contents.items():
        location = store.root / path
        if location.get_file_info().size == len(data) and location.read() == data:
            store.delete_files([get_staged_path(store, path)])
        else:
            store.write_file(get_staged_path(store, path), data, path == paths.TOKENIZER_CONFIG)


def get_staged_path(store: StateStore, path: str) -> str:
    return store.get_path(f"{STAGED}/{path}")


def load_spec(root: Location) -> Spec | None:
    """Return the saved tokenizer, for showing tokens, or None if it is missing or foreign."""
    if not (is_managed(root) and (root / paths.TOKENIZER_DEFINITION).exists()):
        return None
    try:
        return describe(paths.SAVED_TOKENIZER, json.loads(read_definition(root)), [], roles={})
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{root / paths.TOKENIZER_DEFINITION} is damaged: {error}") from error


def read_definition(root: Location) -> str:
    if not is_managed(root):
        raise UsageError(f"{root} no longer has the tokenizer that it was made with.")
    return (root / paths.TOKENIZER_DEFINITION).read().decode()


def is_managed(root: Location) -> bool:
    with contextlib.suppress(ValueError, AttributeError, FileNotFoundError, NotADirectoryError):
        return json.loads((root / paths.TOKENIZER_CONFIG).read()).items() >= saving.MARK.items()
    return False


def is_foreign(root: Location) -> bool:
    """Return True if the directory has a user's tokenizer, whose files may have any name."""
    return not is_managed(root) and bool((root / paths.SAVED_TOKENIZER).list_entries())


def _apply_settings(spec: Spec, settings: Settings) -> Spec:
    """Return a tokenizer that pads as the job did, or a collator would take padding for text."""
    recipe = settings.recipe
    sides = {name: getattr(recipe, name) for name in _SIDE_OPTIONS if name in settings.origins}
    roles = spec.roles | ({"pad_token": recipe.pad_token} if recipe.pad_token else {})
    # Megatron ends documents at the EOS, and generation stops at it.
    ends_documents = getattr(recipe, "end_documents", False)
    if recipe.end_token and (ends_documents or settings.origins.get("end_token") == GIVEN):
        roles["eos_token"] = recipe.end_token
    return dataclasses.replace(spec, roles=roles, defaults=spec.defaults | sides)


def _describe_foreign(root: Location) -> str:
    return f"{root / paths.SAVED_TOKENIZER} holds a tokenizer that is not tokenbeam's"
