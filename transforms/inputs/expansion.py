"""Expands a file, a folder or a glob to the files to read, and says why any other is not."""

import dataclasses
import fnmatch
import functools
import os
import re
from collections.abc import Callable, Iterator

from transforms.core.errors import StoreError, UsageError
from transforms.encoding import paths
from transforms.formats.input_file import InputFile
from transforms.formats.reader import EXTENSIONS, Reader
from transforms.storage import FileInfo, Location

_WILDCARD = re.compile(r"[*?\[]")
_KNOWN = f"Known extensions are {' '.join(EXTENSIONS)}; for any other, give --input_format."
NO_DATA = "hidden, or is no data of a known kind"
_UNREADABLE = {
    "link": "a link that leads to nothing, or to a folder that it is in",
    "pipe": "a pipe or a device, which cannot be read again after an interruption",
}
_NESTED_JOB_FILE = re.compile(r"(?P<prefix>.+/)\.state/(g\d+/)?job\.json")
_OUTPUT_NAME_PREFIXES = (
    paths.MANIFEST, paths.MANIFEST_PAGES, paths.CARD, paths.STATE,
    paths.SAVED_TOKENIZER, "part-", "data-",
)  # fmt: skip
# What `datasets` and Spark keep beside their data: descriptions, and second copies of rows.
_BOOKKEEPING = re.compile(
    r"/(dataset_(infos?|dict)\.json|cache-[0-9a-f]{16}\w*\.arrow|_temporary/.*|_delta_log/.*)$"
)


@dataclasses.dataclass(frozen=True)
class OutputFilter:
    """Keeps the files that tokenbeam wrote out of a listing.

    Attributes:
        load_ownership: Takes an output directory, and returns a function that tells whether a
            path relative to it is a file of that dataset.
        output_directory: The job's own output, whose files are skipped without a message.
    """

    load_ownership: Callable[[Location], Callable[[str], bool]]
    output_directory: Location | None = None

    def create_predicate(self) -> Callable[[Location], bool]:
        """Return a test for the job's own output. It reads the state only when it must."""
        if self.output_directory is None:
            return lambda _: False
        prefix = f"{_resolve_links(self.output_directory)}/"
        load_once = functools.cache(functools.partial(self.load_ownership, self.output_directory))

        def is_output(file: Location) -> bool:
            if not any(f"/{name}" in file.url for name in _OUTPUT_NAME_PREFIXES):
                return False  # Resolving the links of every file would slow the listing down.
            url = _resolve_links(file)
            return url.startswith(prefix) and load_once()(url.removeprefix(prefix))

        return is_output


def expand(
    flag: str,
    pattern: str,
    reader: Reader,
    output_filter: OutputFilter,
    may_be_empty: bool = False,
) -> tuple[dict[str, FileInfo], dict[str, str]]:
    """The files to read, and why each of the others is not."""
    try:
        files, others = _expand(
            flag, Location.parse_input(pattern), reader, output_filter, may_be_empty
        )
    except StoreError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot list {flag} {pattern}: {error}") from error
    if not files and not may_be_empty:
        listed = "; ".join(f"{url} is {why}" for url, why in list(others.items())[:5])
        raise UsageError(
            f"{flag} {pattern} matches no file that can be read"
            + (f": {listed}. {_KNOWN}" if others else ".")
        )
    return files, others


def _expand(
    flag: str, location: Location, reader: Reader, output_filter: OutputFilter, may_be_empty: bool
) -> tuple[dict[str, FileInfo], dict[str, str]]:
    is_output = output_filter.create_predicate()
    info = location.get_info()
    if info.kind in _UNREADABLE:
        raise UsageError(f"{flag} {location} is {_UNREADABLE[info.kind]}. Name a file or folder.")
    if info.kind == "file":
        if is_output(location):
            raise UsageError(f"{flag} {location} is part of this job's own output.")
        if not reader.format_of(InputFile.from_info(location.url, info)):
            raise UsageError(f"The format of {flag} {location} is unknown. {_KNOWN}")
        return {location.url: info}, {}
    root, parts = location, ["**"]
    if info.kind == "missing":
        root, parts = _split_glob(location)
        if not parts and (location.is_local or not may_be_empty):
            raise UsageError(f"{flag} {location} does not exist.")
    matches = dict(_matches(root, parts or ["**"]))
    nested_datasets = {
        match["prefix"]: output_filter.load_ownership(root / match["prefix"].rstrip("/"))
        for match in filter(None, map(_NESTED_JOB_FILE.fullmatch, matches))
    }

    def why_not(name: str, file: InputFile) -> str | None:
        is_hidden = "/." in f"/{name}" and not any(part.startswith(".") for part in parts)
        if matches[name].kind in _UNREADABLE and not is_hidden:
            return _UNREADABLE[matches[name].kind]
        folder, _, base = f"/{name}".rpartition("/")
        is_state = base == "state.json" and f"{folder}/dataset_info.json"[1:] in matches
        is_shard = any(
            name.startswith(prefix) and is_managed(name.removeprefix(prefix))
            for prefix, is_managed in nested_datasets.items()
        )
        is_other = is_hidden or is_state or is_shard or _BOOKKEEPING.search(f"/{name}")
        return NO_DATA if is_other or not reader.format_of(file) else None

    files, skipped = {}, {}
    for name, info in sorted(matches.items()):
        place = root / name
        if is_output(place):
            continue
        if why := why_not(name, InputFile.from_info(place.url, info)):
            skipped[place.url] = why
        else:
            files[place.url] = info
    return files, skipped


def _split_glob(location: Location) -> tuple[Location, list[str]]:
    """The deepest folder that is named literally, and the patterns below it."""
    parts: list[str] = []
    while _WILDCARD.search(location.url) and not location.exists():
        location, parts = location.parent, [location.name, *parts]
    return location, parts


def _matches(folder: Location, parts: list[str]) -> Iterator[tuple[str, FileInfo]]:
    """Everything but folders, by relative path. A folder that matches stands for its content."""
    first, *rest = parts
    if first == "**":
        for name, info in folder.list_files().items():
            if _ends_like(name.split("/"), rest):
                yield name, info
        return
    for name, info in folder.list_entries().items():
        if fnmatch.fnmatchcase(name, first):
            if info.kind == "directory":
                for path, inner in _matches(folder / name, rest or ["**"]):
                    found = inner._replace(is_linked=True) if info.is_linked else inner
                    yield f"{name}/{path}", found
            elif not rest:
                yield name, info


def _ends_like(names: list[str], parts: list[str]) -> bool:
    if "**" in parts:
        raise UsageError("A glob in --input can have only one **.")
    return len(names) >= len(parts) and all(
        map(fnmatch.fnmatchcase, names[len(names) - len(parts) :], parts, strict=False)
    )


def _resolve_links(location: Location) -> str:
    return os.path.realpath(location.url) if location.is_local else location.url
