"""Reads tokenizer files as people pass them around, and tells their kinds apart by content."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from transforms.core.errors import UsageError

CONFIG = "tokenizer_config.json"
DEFINITION = "tokenizer.json"
MODEL = "tokenizer.model"
MODEL_CONFIG = "config.json"
SENTENCE_CONFIG = "sentence_bert_config.json"
TEKKEN = "tekken.json"
TEMPLATES = "additional_chat_templates/*.jinja"

_TEKKEN_NAMES = "*tekken*.json"
_MODEL_NAMES = ("*.model", "*.model.v[0-9]*")
NAMES = (
    MODEL_CONFIG,
    SENTENCE_CONFIG,
    "*token*.json",
    "vocab*",
    "merges.txt",
    "chat_template.*",
    TEMPLATES,
    _TEKKEN_NAMES,
    *_MODEL_NAMES,
)
"""Matches every file that can be a part of a tokenizer."""

Kind = Literal["config", "definition", "sentencepiece", "tekken", "tiktoken"]


def kind(path: Path) -> Kind | None:
    refuse_pointer(path)
    head = _head(path)
    # A SentencePiece model opens with its first piece, whose text has a length of its own. The two
    # lengths differ by that header, a score and a type, of which the last two are optional.
    if len(head) > 3 and head[0] == head[2] == 0x0A and head[1] - head[3] in (2, 4, 7, 9):
        return "sentencepiece"
    if re.match(rb"[\w+/]+=* 0\r?\n[\w+/]+=* 1\r?\n", head):
        return "tiktoken"
    if not re.search(rb'(?m)^(\xef\xbb\xbf)?\s*\{\s*("[^"\n]*"\s*:|\}\s*\Z)', head):
        return None
    content = read_json(path)
    if isinstance(content.get("model"), dict):
        return "definition"
    if isinstance(content.get("config"), dict) and "vocab" in content:
        return "tekken"
    return "config" if path.name == CONFIG or _is_config(content) else None


def tekken_in(folder: Path) -> Path | None:
    return _only(folder, TEKKEN, _TEKKEN_NAMES)


def model_in(folder: Path) -> Path | None:
    """A SentencePiece model or a tiktoken file: both go by the same names."""
    return _only(folder, MODEL, *_MODEL_NAMES)


def whole_tokenizer_in(folder: Path) -> Path | None:
    """The file that needs no config to give ids."""
    if (folder / DEFINITION).is_file():
        return folder / DEFINITION
    return tekken_in(folder) or model_in(folder)


def refuse_pointer(path: Path) -> None:
    if _head(path).startswith(b"version https://git-lfs"):
        raise UsageError(
            f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its "
            "repository, or give the hub id."
        )


def read_text(path: Path) -> str:
    """The JSON in a file, without any title lines above it."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    start = re.search(r"(?m)^\s*\{", text)
    return text[start.start() :] if start else text


def read_json(path: Path) -> dict[str, Any]:
    refuse_pointer(path)
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is not valid JSON ({error}).") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path} is neither a {DEFINITION} nor a {CONFIG}.")
    return content


def declared_ids(content: dict[str, Any]) -> list[tuple[str, int]]:
    """The tokens to which a config or a definition gives an id."""
    listed = [(token["content"], token["id"]) for token in content.get("added_tokens") or []]
    by_id = content.get("added_tokens_decoder") or {}
    return listed + [(token["content"], int(id_)) for id_, token in by_id.items()]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**12)


def _is_config(content: dict[str, Any]) -> bool:
    """A config too can hold only numbers, but those of a vocabulary count up from the start."""
    values = content.values()
    is_vocabulary = all(type(value) is int for value in values) and min(values, default=0) <= 1
    return not is_vocabulary and any(re.search("token|model_|lower_case", key) for key in content)


def _only(folder: Path, usual: str, *patterns: str) -> Path | None:
    if (folder / usual).is_file():
        return folder / usual
    found = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    if len(found) > 1:
        raise UsageError(
            f"{folder} holds several tokenizers: {', '.join(path.name for path in found)}. "
            "Name one of these files, as --tokenizer or, for a config, as --vocab."
        )
    return found[0] if found else None
