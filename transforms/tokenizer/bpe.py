"""Writes and compares BPE models in the form that a `tokenizer.json` has for them."""

from collections.abc import Mapping
from typing import Any

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
"""Byte-level vocabularies write each byte as a visible character."""

FALLBACK_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
AS_SPELLED = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
"""The flags of an added token that is matched exactly as it is spelled."""

_CHAR_OF = {byte: char for char, byte in BYTE_OF.items()}


def visible(token: bytes) -> str:
    return token.decode("latin-1").translate(_CHAR_OF)


def merges(scores: Mapping[str, float]) -> list[list[str]]:
    """Every way to make a token of two others, from the highest score down.

    Among equal scores the longest halves come first, so that a run of one character grows from
    the left, as it does when ties go to the leftmost pair.
    """
    found = [
        [token[:at], token[at:]]
        for token in scores
        for at in range(1, len(token))
        if token[:at] in scores and token[at:] in scores
    ]
    return sorted(found, key=lambda pair: (-scores["".join(pair)], -len(pair[0]), -len(pair[1])))


def model(vocab: dict[str, int], merges: list[list[str]], **settings: Any) -> dict[str, Any]:
    unset = dict.fromkeys(
        ["dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"]
    )
    off = dict.fromkeys(["fuse_unk", "byte_fallback", "ignore_merges"], False)
    return {"type": "BPE"} | unset | off | settings | {"vocab": vocab, "merges": merges}


def added_token(content: str, id_: int) -> dict[str, Any]:
    return {"id": id_, "content": content} | AS_SPELLED | {"special": True}


def effect(config: dict[str, Any], byte_level: bool) -> object:
    """Equal for two models that differ only in settings that no text can bring into play."""
    if config["type"] != "BPE":
        return config
    marks = config["continuing_subword_prefix"] or "", config["end_of_word_suffix"] or ""
    base = BYTE_OF if byte_level else FALLBACK_TOKENS if config["byte_fallback"] else None
    spells_all = base and not any(marks) and config["vocab"].keys() >= set(base)
    unknown = config["unk_token"], config["unk_token"] and config["fuse_unk"]
    return (
        config["vocab"],
        config["merges"],
        config["ignore_merges"],
        marks,
        None if spells_all else (unknown, config["byte_fallback"]),
    )
