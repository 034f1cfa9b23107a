"""Keeps this machine's folders out of the manifest and the card, which people publish."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import Any

from transforms.storage import Location, is_local

_FOLDERS = re.compile(r"(?<!\S)~?(/[^\s/]+)*/(?=\S)")


def roots_of(inputs: Iterable[str]) -> list[str]:
    """The folder that holds each local input, or the start of each glob. Inner ones come first."""
    local = (Location.parse(each) for each in inputs if is_local(each))
    named = (re.split(r"[*?\[]", each.url)[0] for each in local)
    return sorted({url.rpartition("/")[0] + "/" for url in named} - {"/"}, reverse=True)


def shorten_path(path: str, roots: Sequence[str]) -> str:
    """Return a local path relative to one of `roots`, or else its last component."""
    relative_paths = (path.removeprefix(root) for root in roots if path.startswith(root))
    return next(relative_paths, path.rstrip("/").rpartition("/")[2]) if path[:1] in "/~" else path


def left_out(manifest: dict[str, Any], roots: Sequence[str]) -> dict[str, Any]:
    """Return `manifest` with each local path shortened by `shorten_path`."""

    def name(path: str) -> str:
        return shorten_path(path, roots)

    def sentence(text: str) -> str:
        for root in roots:
            text = re.sub(rf"(?<!\S){re.escape(root)}", "", text)
        return _FOLDERS.sub("", text)

    def named_in(values: dict[str, Any] | None, key: str) -> dict[str, Any] | None:
        return values | {key: name(values[key])} if values and values.get(key) else values

    evaluated = {"decontaminate": list(map(name, manifest["settings"]["decontaminate"]))}
    matches = (named_in(each, "matches") for each in manifest["first_contaminated"])
    match_counts: collections.Counter[str] = collections.Counter()
    for path, count in manifest["contaminated_by_file"].items():
        match_counts[name(path)] += count
    return manifest | {
        "settings": named_in(manifest["settings"] | evaluated, "chat_template"),
        "sources": [
            source | {"settings": named_in(source["settings"], "chat_template")}
            for source in manifest["sources"]
        ],
        "contaminated_by_file": dict(match_counts),
        "first_contaminated": [named_in(each, "source") for each in matches],
        "tokenizer": named_in(manifest["tokenizer"], "name"),
        "skipped_files": list(map(name, manifest["skipped_files"])),
        "dropped_files": list(map(name, manifest["dropped_files"])),
        "notes": list(map(sentence, manifest["notes"])),
        "first_rejections": [named_in(each, "source") for each in manifest["first_rejections"]],
    }
