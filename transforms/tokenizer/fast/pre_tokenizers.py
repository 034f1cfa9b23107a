"""Pre-tokenizers. Every one that splits is a regular expression run by the same kernel."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from transforms.tokenizer.fast import probes
from transforms.tokenizer.fast.automaton import compile_pattern
from transforms.tokenizer.fast.edits import Prefix, Replace
from transforms.tokenizer.fast.matches import Behavior, Split
from transforms.tokenizer.fast.stage import Stage, UnsupportedError

_GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BEHAVIORS = {  # By name, and whether the pattern is inverted.
    ("Isolated", False): Behavior(),
    ("Isolated", True): Behavior(),
    ("Removed", False): Behavior(keeps_matches=False),
    ("Removed", True): Behavior(keeps_gaps=False),
    ("MergedWithNext", False): Behavior(splits_after=False),
    ("MergedWithPrevious", False): Behavior(splits_before=False),
}


def stages(configs: Sequence[dict[str, Any]]) -> Iterator[Stage]:
    is_byte_level = False
    for config in configs:
        if is_byte_level and config["type"] in ("ByteLevel", "Metaspace"):
            raise UnsupportedError(f"a {config['type']} pre-tokenizer that follows ByteLevel")
        for stage in _stages(config):
            yield stage.over_bytes() if is_byte_level and isinstance(stage, Split) else stage
        is_byte_level |= config["type"] == "ByteLevel"


def _stages(config: dict[str, Any]) -> Iterator[Stage]:
    match config:
        case {"type": "BertPreTokenizer" | "WhitespaceSplit"}:
            yield _builtin(config, "s|w+", keep_gaps=False)
        case {"type": "Whitespace"}:
            yield _builtin(config, "s+|w+", keep_gaps=False)
        case {"type": "Digits", "individual_digits": individual}:
            yield _builtin(config, "s" if individual else "s+", keep_gaps=True)
        case {"type": "Punctuation", "behavior": "Isolated" | "Contiguous" as behavior}:
            yield _builtin(config, "s" if behavior == "Isolated" else "s+", keep_gaps=True)
        case {"type": "Split", "behavior": name, "invert": invert} if (name, invert) in _BEHAVIORS:
            pattern = config["pattern"].get("Regex") or _escape(config["pattern"].get("String", ""))
            yield Split(compile_pattern(pattern), _BEHAVIORS[name, invert])
        case {"type": "ByteLevel"}:
            if config["add_prefix_space"]:
                yield Prefix(" ", (" ",))
            if config["use_regex"]:
                yield Split(compile_pattern(_GPT2_PATTERN))
        case {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme}:
            if scheme != "never":
                # Without a split, it is worth prefixing whole texts in order to cut them finely.
                yield Prefix(
                    mark, (" ", mark), scheme == "first", needs_whole_texts=not config["split"]
                )
            yield Replace(" ", mark)
            if config["split"]:
                is_mark = probes.code_points(mark) == np.arange(probes.CODE_POINTS)
                yield Split(compile_pattern("mw*|w+", {"m": is_mark, "w": ~is_mark}.__getitem__))
        case _:
            raise UnsupportedError(f"this {config['type']} pre-tokenizer")


def _builtin(config: dict[str, Any], pattern: str, keep_gaps: bool) -> Split:
    """In `pattern`, s is a character that the pre-tokenizer splits off and w one that it leaves."""
    dropped, alone = probes.splitting(json.dumps(config))
    members = {"s": alone, "w": ~(dropped | alone)}
    return Split(compile_pattern(pattern, members.__getitem__), Behavior(keeps_gaps=keep_gaps))


def _escape(literal: str) -> str:
    return "".join(char if char.isalnum() or char == "_" else f"\\{char}" for char in literal)
