"""Normalizers, as stages."""

import json
import re
from collections.abc import Iterator
from typing import Any

from transforms.tokenizer.fast import probes
from transforms.tokenizer.fast.automaton import compile_pattern
from transforms.tokenizer.fast.char_map import char_map
from transforms.tokenizer.fast.edits import Prefix, Replace, Strip
from transforms.tokenizer.fast.matches import ReplaceMatches
from transforms.tokenizer.fast.stage import Stage


def stages(config: dict[str, Any]) -> Iterator[Stage]:
    match config:
        case {"type": "Replace", "pattern": {"String": pattern}} if pattern:
            yield Replace(pattern, config["content"])
        case {"type": "Replace", "pattern": {"Regex": pattern}} if re.fullmatch(
            r" (\{2,\}|\+)", pattern
        ):
            yield Replace(" " if pattern == " +" else "  ", config["content"], runs=True)
        case {"type": "Replace", "pattern": {"Regex": pattern}, "content": content} if content:
            yield ReplaceMatches(compile_pattern(pattern), content)
        case {"type": "Prepend", "prepend": mark}:
            yield Prefix(mark, needs_whole_texts=True)
        case {"type": "Strip"}:
            yield Strip(probes.whitespace(), config["strip_left"], config["strip_right"])
        case _:
            yield char_map(json.dumps(config))
