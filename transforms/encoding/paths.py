"""The public names in an output directory. docs/output.md describes the files.

A name never shows that a file is tokenbeam's: only the state does. See `dataset.ownership`.
"""

import re

FORMAT_VERSION = 3

MANIFEST = "manifest.json"
MANIFEST_PAGES = "manifest-pages"  # This is not a valid split name.
CARD = "README.md"
REJECTED = "rejected"
CONTAMINATED = "contaminated"
RECORD_LISTS = (REJECTED, CONTAMINATED)
DEFAULT_SPLITS = ("train", "validation")
SAVED_TOKENIZER = "tokenizer"
TOKENIZER_CONFIG = f"{SAVED_TOKENIZER}/tokenizer_config.json"
TOKENIZER_DEFINITION = f"{SAVED_TOKENIZER}/tokenizer.json"
STATE = ".state"
SHARD_EXTENSIONS = (".parquet", ".arrow", ".bin", ".idx")

_PART_PATH = re.compile(
    r"\w+/part-(g\d+-)?(?P<unit_id>\w{7,})-\d{6,}-\d{6,}-\d{4,}(-\d+)*"
    r"\.(parquet|arrow|bin|idx|jsonl)"
)
_COMPACTED_PATH = re.compile(r"\w+/data-(g\d+-)?\d{6,}(_\d+)?\.(parquet|arrow|bin|idx)")


def get_generation_infix(generation: int) -> str:
    """Return the text that keeps the names of one generation apart from those of all others."""
    return f"g{generation}-" if generation else ""


def get_compacted_stem(split: str, generation: int, number: int) -> str:
    """Return a shard's path without its extension. It sorts before the paths of parts."""
    return f"{split}/data-{get_generation_infix(generation)}{number:06}"


def get_part_stem(directory: str, generation: int, part_name: str) -> str:
    """Return the path, without its extension, under which a part is published as it is."""
    return f"{directory}/part-{get_generation_infix(generation)}{part_name.removeprefix('part-')}"


def get_page_path(index: int) -> str:
    return f"{MANIFEST_PAGES}/{index:06}.json"


def get_unit_id(path: str) -> str | None:
    """Return the id of the unit that published a part, or None if `path` is not a part's."""
    match = _PART_PATH.fullmatch(path)
    return match["unit_id"] if match else None


def is_compacted(path: str) -> bool:
    return bool(_COMPACTED_PATH.fullmatch(path))


def is_data_path(path: str) -> bool:
    """Return True if a manifest may list `path` as a shard or as a list of records."""
    return is_compacted(path) or get_unit_id(path) is not None


def is_state(path: str) -> bool:
    return path.startswith(f"{STATE}/")
