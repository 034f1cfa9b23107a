"""A spec as the files of a tokenizer that transformers' `AutoTokenizer` loads."""

import json
from typing import Any

from transforms.tokenizer import files, sentence_piece
from transforms.tokenizer.spec import Spec, special_tokens
from transforms.tokenizer.steps import (
    SPACE_MARK,
    Step,
    is_byte_level,
    normalizer_steps,
    pre_tokenizer_steps,
)

MARK = {"saved_by": "tokenbeam"}
"""In the config. It tells these files from a user's own."""


def saved(spec: Spec) -> dict[str, bytes]:
    """By name. The class is the one that runs a `tokenizer.json` as it stands."""
    special = special_tokens(spec.definition)
    config = {
        **MARK,
        "tokenizer_class": "PreTrainedTokenizerFast",
        **spec.roles,
        "extra_special_tokens": [token for token in special if token not in spec.roles.values()],
        "split_special_tokens": spec.split_special_tokens,
        "model_input_names": [
            "input_ids",
            *["token_type_ids"] * spec.uses_type_ids,
            "attention_mask",
        ],
        "model_max_length": spec.defaults.get("max_length"),
        "padding_side": spec.defaults.get("padding_side"),
        "truncation_side": spec.defaults.get("truncation_side"),
        "chat_template": spec.chat_template,
        "sanitize_control_tokens": spec.sanitizes_chat or None,
    }
    stated = {key: value for key, value in config.items() if value is not None}
    return {
        files.CONFIG: json.dumps(stated, ensure_ascii=False, indent=1).encode(),
        files.DEFINITION: definition_text(spec).encode(),
    }


def definition_text(spec: Spec) -> str:
    """A `tokenizer.json` that `tokenizers` loads, and that can turn ids back into text."""
    text = spec.definition.text()
    if '"decoder":null' not in text:  # Parsing a large one would slow every job's start.
        return text
    definition = spec.definition.parsed()
    if "sentencepiece" in definition:
        definition = sentence_piece.nearest(definition)
    return json.dumps(definition | {"decoder": _decoder(definition)}, ensure_ascii=False)


def _decoder(definition: dict[str, Any]) -> Step | None:
    """The one that undoes its marks, for a file that states none."""
    model, splitting = definition["model"], pre_tokenizer_steps(definition)
    steps = [*normalizer_steps(definition), *splitting]
    if is_byte_level(splitting):
        return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    if model["type"] == "WordPiece":
        return {"type": "WordPiece", "prefix": model["continuing_subword_prefix"], "cleanup": True}
    if not any(SPACE_MARK in step.values() for step in steps):
        return None
    has_prefix = any("prepend" in s or s.get("prepend_scheme", "never") != "never" for s in steps)
    decoders = [
        {"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": int(has_prefix), "stop": 0},
    ]
    return {"type": "Sequence", "decoders": decoders}
