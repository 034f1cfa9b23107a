"""Puts back what transformers changes in a BPE tokenizer: the model learned with its makers' file.

Only a part that can give other ids is replaced, so that a tokenizer which transformers builds
right keeps its digest.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from transforms.core.errors import UsageError
from transforms.tokenizer import bpe, departures, files, reference, sentence_piece, standalone
from transforms.tokenizer.describe import token_ids
from transforms.tokenizer.spec import Spec
from transforms.tokenizer.steps import (
    Step,
    is_byte_level,
    normalizer_steps,
    pre_tokenizer_steps,
    prefixes_every_part,
    splitting_steps,
)

_PART_NAMES = {
    "normalizer": "normalizer",
    "pre_tokenizer": "pre-tokenizer",
    "model": "model",
    "added_tokens": "added tokens",
    "post_processor": "post-processor",
}
_CHOOSE_A_FRAME = ("src_lang", "tgt_lang", "language", "task", "predict_timestamps")


class Config(NamedTuple):
    """What the files beside the makers' own say.

    Attributes:
        tokens: Every token that they name.
        borrows: The vocabulary came from elsewhere, so the special tokens are the config's own.
    """

    settings: dict[str, Any]
    tokens: set[str]
    borrows: bool


def restore(
    built: dict[str, Any],
    own_files: list[Path],
    config: Config,
    describe: Callable[[dict[str, Any]], Spec],
) -> Spec:
    """`built` is transformers' definition. Of `own_files`, the last has the last word."""
    theirs = spec = describe(built)
    definition, said = built, []
    for file in own_files:
        if files.kind(file) == "sentencepiece":
            return _follow_sentencepiece(file, built, theirs, config, describe)
        if changes := _changes(file, definition, config):
            definition = definition | changes
            before, spec = spec, describe(definition)
            how = "changes " + " and ".join(f"its {_PART_NAMES[part]}" for part in changes)
            said.append(departures.sentence(file, how, departures.example(spec, before)))
    return dataclasses.replace(spec, departures=tuple(said))


def _follow_sentencepiece(
    file: Path,
    built: dict[str, Any],
    theirs: Spec,
    config: Config,
    describe: Callable[[dict[str, Any]], Spec],
) -> Spec:
    model = standalone.read_sentencepiece(file)
    if config.settings.get("add_prefix_space") is False:
        model.normalizer_spec.add_dummy_prefix = False
    own = sentence_piece.definition(model, built["model"]["vocab"], _prefix_after_tokens(built))
    # The model finds its user-defined pieces itself, and puts no prefix after them.
    user_defined = sentence_piece.user_defined(model)
    declared = config.settings.get("added_tokens_decoder") or {}
    special = {token["content"] for token in declared.values() if token.get("special")}
    plain = set(user_defined) - special - set(theirs.roles.values())
    added = [t | {"normalized": False} for t in built["added_tokens"] if t["content"] not in plain]
    spec = describe(own | {"added_tokens": added, "post_processor": built["post_processor"]})

    shown = departures.example(spec, theirs, user_defined)
    if not shown and sentence_piece.is_merged_by(model, built["model"]["merges"]):
        return theirs
    said = departures.sentence(file, "does not run it as sentencepiece does", shown)
    return dataclasses.replace(spec, departures=(said,))


def _prefix_after_tokens(built: dict[str, Any]) -> sentence_piece.Prefixing:
    """The model knows no added tokens, so this stays as the config has it (`legacy`)."""
    if prefixes_every_part(built):
        return "always"
    schemes = [step.get("prepend_scheme") for step in pre_tokenizer_steps(built)]
    return "unless spaced" if "always" in schemes else "never"


def _changes(file: Path, built: dict[str, Any], config: Config) -> dict[str, Any]:
    """The parts of the file that have another effect than those that transformers built."""
    own = standalone.read(file)
    if _changed_steps(own, built):
        _apply_prefix_setting(own, config.settings.get("add_prefix_space"))
    changes = _changed_steps(own, built)
    if files.kind(file) != "definition":  # A list of ranks says little about special tokens.
        _check_ranks(file, own, built)
        return changes
    byte_level = is_byte_level(pre_tokenizer_steps(own))
    if bpe.effect(own["model"], byte_level) != bpe.effect(built["model"], byte_level):
        changes["model"] = own["model"] | {"dropout": None}
    if config.borrows:
        return changes
    if (added := _added_tokens(own, built, config)) != built["added_tokens"]:
        changes["added_tokens"] = added
    chooses_frame = any(config.settings.get(key) for key in _CHOOSE_A_FRAME)
    adds_tokens = set(_frame_tokens(own)) != {None}
    if adds_tokens and _frame_tokens(own) != _frame_tokens(built) and not chooses_frame:
        changes["post_processor"] = own["post_processor"]
    return changes


def _apply_prefix_setting(definition: dict[str, Any], has_prefix: bool | None) -> None:
    """Where transformers rebuilds the steps, a config's `add_prefix_space` has the last word."""
    if has_prefix is None:
        return
    for step in pre_tokenizer_steps(definition):
        if step["type"] == "ByteLevel" and step["use_regex"]:
            step["add_prefix_space"] = has_prefix
        elif step["type"] == "Metaspace" and not has_prefix:
            step["prepend_scheme"] = "never"
    steps = normalizer_steps(definition)
    kept = [step for step in steps if has_prefix or step["type"] != "Prepend"]
    if kept != steps:
        definition["normalizer"] = {"type": "Sequence", "normalizers": kept}


def _changed_steps(own: dict[str, Any], built: dict[str, Any]) -> dict[str, Any]:
    def effect(steps: list[Step]) -> list[Step]:
        return [step | {"trim_offsets": None} for step in steps]  # Only a post-processor trims.

    parts = {"normalizer": normalizer_steps, "pre_tokenizer": splitting_steps}
    return {
        part: own[part]
        for part, steps in parts.items()
        if effect(steps(own)) != effect(steps(built))
    }


def _check_ranks(file: Path, own: dict[str, Any], built: dict[str, Any]) -> None:
    specials, ids = dict(files.declared_ids(own)), built["model"]["vocab"]
    ranked = (item for item in own["model"]["vocab"].items() if item[0] not in specials)
    if any(ids.get(token) != id_ for token, id_ in ranked):
        raise UsageError(
            f"{file.name} and the tokenizer that transformers builds beside it have different "
            f"vocabularies. Give {file.name} itself as --tokenizer, or add --as_transformers."
        )


def _added_tokens(own: dict[str, Any], built: dict[str, Any], config: Config) -> list[Step]:
    """The file's tokens with the file's flags, and those that the config adds."""
    flags = ["single_word", "lstrip", "rstrip", *["normalized"] * bool(normalizer_steps(own))]
    tokens = {token["content"]: token for token in built["added_tokens"]}
    for token in own["added_tokens"]:
        found = tokens.get(token["content"])
        if not found or any(found[flag] != token[flag] for flag in flags):
            tokens[token["content"]] = token
    # A class appends its default tokens if they are missing, under ids that the model lacks.
    known = token_ids(own).keys() | config.tokens
    last = max((token["id"] for token in tokens.values() if token["content"] in known), default=-1)
    kept = (token for token in tokens.values() if token["id"] <= last)
    return sorted(kept, key=lambda token: token["id"])


def _frame_tokens(definition: dict[str, Any]) -> list[int | None]:
    """The special tokens round one text and round two, with None for a text."""
    frames = (reference.frame(definition["post_processor"], pair, True) for pair in (False, True))
    return [slot.token for frame in frames for slot in frame]
