"""Which split each input file belongs to: as the user names it, or as `datasets` would take it."""

import posixpath
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from transforms.core.errors import UsageError
from transforms.encoding import paths
from transforms.rows.splits import TRAIN, VALIDATION
from transforms.storage import Location

_NAMED = re.compile(r"(\w+)=(.+)", re.ASCII | re.DOTALL)
_SHARDED = re.compile(r"(\w+)-\d{5}-of-\d{5}.*\..*", re.ASCII)
_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["validation", "valid", "dev", "val"], VALIDATION),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_BETWEEN_WORDS = re.compile(r"[-._ 0-9/]")
_PARTITION = re.compile(r"/split=([\w.-]+)(?=/)", re.ASCII | re.IGNORECASE)
_SHARD_SUFFIX = re.compile(r"[-_]?\d*(-of-\d+)?(\.\w+)+\Z")
# The `datasets` library reserves "all".
_RESERVED = (*paths.RECORD_LISTS, paths.SAVED_TOKENIZER, "all")


def parse(given: str, beside: Path = Path()) -> tuple[str | None, str]:
    """The name and the path in `NAME=PATH`, unless the whole of it is a path, as `lang=en/` is."""
    named = _NAMED.fullmatch(given)
    if not named or any(beside.glob(given.partition("/")[0])):
        return None, given
    return checked(named[1], f"--input {given}"), named[2]


def checked(name: str, place: str) -> str:
    if name.lower() in _RESERVED or not _NAMED.fullmatch(f"{name}=/") or "=" in name:
        raise UsageError(f"{place}: a split cannot be called {name}.")
    return name


def recognised(urls: Collection[str]) -> dict[str, str]:
    """The split of each file that shows one, below the folder that holds them all.

    A saved `DatasetDict` names its own, and so does a partition such as `split=test/`. Otherwise
    the first of these that serves every file decides: the name of a shard in `data/`, a word in the
    folders' names, and a word in the file's name.
    """
    root = posixpath.commonprefix(list(urls)).rpartition("/")[0]
    by_rule: list[dict[str, str]] = [{}, {}, {}]
    for url in urls:
        folders, _, name = url[len(root) :].rpartition("/")
        sharded = _SHARDED.fullmatch(name) if url.endswith(f"/data/{name}") else None
        found = (
            {sharded[1]} - {*_RESERVED} if sharded else set(),
            _splits_in(folders),
            _splits_in(name.rpartition(".")[0]),
        )
        for splits, own in zip(by_rule, found, strict=True):
            if len(own) == 1:
                splits[url] = own.pop()
    saved = _in_dataset_dicts(urls)
    for url in urls:
        if partition := _PARTITION.search(url, len(root)):
            name = re.sub(r"\W", "_", partition[1])
            saved[url] = checked(_WORDS.get(name.lower(), name), url)
    whole = (splits for splits in by_rule if len(splits | saved) == len(urls))
    return next(whole, by_rule[2] | by_rule[1] | by_rule[0]) | saved


def find_held_out_file(splits_by_url: Mapping[str, str]) -> str | None:
    """Return a file that evidently must not go to `train`, of some whose paths show a split.

    That is one beside a file for `train`, or one whose whole name is its split, as `test.jsonl`.
    A lone `test_main.txt` is not.
    """
    has_train_file = TRAIN in splits_by_url.values()
    for url, split in splits_by_url.items():
        if split != TRAIN and (has_train_file or is_named_for_split(url)):
            return url
    return None


def is_named_for_split(url: str) -> bool:
    """A text file is often one document of many, so its name alone never counts."""
    name = url.rpartition("/")[2].lower()
    has_split_name = _SHARD_SUFFIX.sub("", name) in _WORDS and ".txt" not in name
    return has_split_name or bool(_PARTITION.search(url))


def is_for_training(split: str) -> bool:
    """By its name, as `train_sft` is and `train_eval` is not."""
    return _splits_in(split) == {TRAIN}


def standing_for_train(splits: Collection[str]) -> str | None:
    """The one that is `train` under another name, if there is no doubt which."""
    found = [split for split in set(splits) if TRAIN in _splits_in(split)]
    is_clear = len(found) == 1 and found != [TRAIN] and is_for_training(found[0])
    return found[0] if is_clear else None


def _in_dataset_dicts(urls: Collection[str]) -> dict[str, str]:
    """`save_to_disk` gives each split a folder, whose name may have dots."""
    folders = {url: Location(url).parent for url in urls if url.endswith(".arrow")}
    roots = {folder.parent for folder in folders.values()}
    saved = {root for root in roots if (root / "dataset_dict.json").exists()}
    return {
        url: checked(re.sub(r"\W", "_", folder.name, flags=re.ASCII), folder.url)
        for url, folder in folders.items()
        if folder.parent in saved
    }


def _splits_in(text: str) -> set[str]:
    return {_WORDS[word] for word in _BETWEEN_WORDS.split(text.lower()) if word in _WORDS}
