"""Turns a tokenizer's definition into stages and a model, or says why it cannot."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from transforms.tokenizer import reference
from transforms.tokenizer.bpe import added_token
from transforms.tokenizer.fast import normalizers, pre_tokenizers
from transforms.tokenizer.fast.added_tokens import AddedTokens
from transforms.tokenizer.fast.bpe import BPE
from transforms.tokenizer.fast.cuts import place_cuts
from transforms.tokenizer.fast.edits import Prefix, Replace
from transforms.tokenizer.fast.stage import Model, Stage, UnsupportedError
from transforms.tokenizer.fast.unigram import Unigram
from transforms.tokenizer.fast.wordpiece import WordPiece
from transforms.tokenizer.steps import (
    SPACE_MARK,
    Step,
    drops_whitespace,
    is_byte_level,
    normalizer_steps,
    prefixes_every_part,
    splitting_steps,
)


@dataclasses.dataclass(frozen=True)
class Program:
    """All the tables of one tokenizer. It never changes, so threads share it."""

    text_stages: list[Stage]
    piece_stages: list[Stage]
    model: Model

    @classmethod
    def build(cls, definition: dict[str, Any], split_special_tokens: bool) -> Program:
        before_model = stages(definition, split_special_tokens)
        model = _model(definition["model"], splitting_steps(definition))
        return cls(*place_cuts(before_model, model), model)


def stages(
    definition: dict[str, Any], split_special_tokens: bool, for_offsets: bool = False
) -> list[Stage]:
    normalizing, splitting = normalizer_steps(definition), splitting_steps(definition)
    for position, step in enumerate(splitting):
        # The reference finds "first" through its alignments with the original text.
        if step.get("prepend_scheme") == "first" and (position or normalizing):
            raise UnsupportedError("Metaspace's scheme 'first' after another step")
    tokens = [
        token | {"ignored": split_special_tokens and token["special"]}
        for token in definition["added_tokens"]
    ]
    first = _added([token for token in tokens if not token["normalized"]])
    normalized = [token for token in tokens if token["normalized"]]
    if "sentencepiece" in definition:
        return [*first, *_sentencepiece(definition["sentencepiece"], definition["model"]["vocab"])]
    if prefixes_every_part(definition) and len(splitting) == 1 and not normalized:
        return [*first, Prefix(SPACE_MARK, needs_whole_texts=True), Replace(" ", SPACE_MARK)]
    # Swallowing space that is about to be dropped changes no id, and would forbid many cuts.
    if drops_whitespace(splitting) and not for_offsets:
        normalized = [token | {"lstrip": False} for token in normalized]
    normalize = reference.normalizer(json.dumps(definition["normalizer"]))
    return [
        *first,
        *(stage for step in normalizing for stage in normalizers.stages(step)),
        *_added([token | {"content": normalize(token["content"])} for token in normalized]),
        *pre_tokenizers.stages(splitting),
    ]


def _sentencepiece(settings: dict[str, Any], vocab: dict[str, int]) -> Iterator[Stage]:
    """What that library does to text before it merges."""
    if settings["obstacle"]:
        raise UnsupportedError(settings["obstacle"])
    later = settings["prefix_after_tokens"]
    if settings["has_prefix"]:
        yield Prefix(SPACE_MARK, first_only=later != "always", needs_whole_texts=True)
        if later == "unless spaced":
            yield Prefix(SPACE_MARK, (" ", SPACE_MARK), needs_whole_texts=True)
    yield Replace(" ", SPACE_MARK)
    whole_pieces = (added_token(piece, vocab[piece]) for piece in settings["user_defined"])
    yield from _added([token | {"ignored": False} for token in whole_pieces], are_words=False)


def _model(config: dict[str, Any], splitting: list[Step]) -> Model:
    byte_level = is_byte_level(splitting)
    match config["type"], byte_level:
        case "BPE", _:
            return BPE.build(config, byte_level)
        case "WordPiece", False:
            return WordPiece.build(config)
        case "Unigram", False:
            return Unigram.build(config)
    raise UnsupportedError(f"a {'byte-level ' * byte_level}{config['type']} model")


def _added(tokens: list[Step], are_words: bool = True) -> list[Stage]:
    by_text = {token["content"]: token for token in tokens}
    if len(by_text) < len(tokens) or "" in by_text:
        raise UnsupportedError("added tokens that normalize to the same text, or to none")
    return [AddedTokens.build(by_text, are_words)] if tokens else []
