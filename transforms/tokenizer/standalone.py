"""A file that is a whole tokenizer: it means what its own library makes of it."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transforms.core.errors import UsageError
from transforms.tokenizer import files, ranks, reference, sentence_piece
from transforms.tokenizer.describe import describe, token_ids
from transforms.tokenizer.spec import Spec

# The file has no place for roles, so the usual spellings stand in.
_USUAL_ROLES = {
    "pad_token": ("[PAD]", "<pad>", "<|padding|>", "<|pad|>"),
    "bos_token": ("<s>", "<bos>", "<|begin_of_text|>"),
    "eos_token": ("</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>"),
    "cls_token": ("[CLS]",),
    "sep_token": ("[SEP]",),
}


def resolve(name: str, path: Path) -> Spec:
    # Only `tokenizers` takes a special token that a text spells out for the token itself.
    match files.kind(path):
        case "sentencepiece":
            model = read_sentencepiece(path)
            definition, roles = sentence_piece.definition(model), sentence_piece.roles(model)
            return describe(name, definition, [], roles=roles, split_special_tokens=True)
        case "tekken" | "tiktoken":
            definition = read(path)
            details = {"roles": _usual_roles(definition), "uses_type_ids": False}
            return describe(name, definition, [], split_special_tokens=True, **details)
    definition = read(path)
    settings = _truncation(definition["truncation"])
    settings |= _padding(definition["padding"], token_ids(definition))
    declared = files.declared_ids(files.read_json(path))
    return describe(name, definition, declared, roles=_usual_roles(definition), settings=settings)


def read(path: Path) -> dict[str, Any]:
    """A `tokenizer.json`, a Tekken file or a tiktoken file, as a definition."""
    match files.kind(path):
        case "tekken":
            with _usable(path, files.TEKKEN):
                return ranks.from_tekken(path)
        case "tiktoken":
            return ranks.from_tiktoken(path)
    content = files.read_json(path)
    with _usable(path, files.DEFINITION):
        try:
            return reference.canonical(files.read_text(path))
        except ValueError:
            return reference.canonical(json.dumps(_to_schema(content)))


def read_sentencepiece(path: Path) -> Any:
    with _usable(path, "SentencePiece model"):
        return sentence_piece.read(path)


@contextlib.contextmanager
def _usable(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a usable {kind}: {reason}") from error


def _usual_roles(definition: dict[str, Any]) -> dict[str, str]:
    special = {token["content"] for token in definition["added_tokens"] if token["special"]}
    return {
        role: token
        for role, usual in _USUAL_ROLES.items()
        for token in reversed(usual)
        if token in special
    }


def _to_schema(content: dict[str, Any]) -> dict[str, Any]:
    """Spells out what files written by hand leave implicit. Decoders play no part in ids."""
    fixed: dict[str, Any] = content | {"version": "1.0", "decoder": None}
    model = content["model"]
    ids = dict(model["vocab"]) | dict(files.declared_ids(content))
    if model.get("type") == "WordPiece":
        fixed["model"] = {
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        } | model
    if truncation := content.get("truncation"):
        strategy = _camel_case(truncation.get("strategy", "longest_first"))
        fixed["truncation"] = {"stride": 0} | truncation | {"strategy": strategy}
    if padding := content.get("padding"):
        usual = (token for token in _USUAL_ROLES["pad_token"] if token in ids)
        token = padding.get("pad_token") or next(usual, None)
        if token not in ids:
            raise ValueError("it asks for padding but has no pad token")
        strategies = {"longest": "BatchLongest", "max_length": {"Fixed": padding.get("max_length")}}
        fixed["padding"] = {"pad_token": token, "pad_id": ids[token], "pad_type_id": 0} | padding
        fixed["padding"]["strategy"] = strategies.get(str(padding["strategy"]), padding["strategy"])
    for block in filter(None, (fixed.get("truncation"), fixed.get("padding"))):
        block["direction"] = block.get("direction", "right").title()
    match content.get("post_processor"):
        case {"type": "BertPostProcessor", "sep": {"content": sep}, "cls": {"content": cls}}:
            fixed["post_processor"] = {
                "type": "BertProcessing",
                "sep": [sep, ids[sep]],
                "cls": [cls, ids[cls]],
            }
    return fixed


def _camel_case(name: str) -> str:
    return re.sub(r"(?:^|_)([a-z])", lambda match: match[1].upper(), name)


def _truncation(block: dict[str, Any] | None) -> dict[str, Any]:
    if not block:
        return {}
    return {
        "truncation": re.sub(r"\B([A-Z])", r"_\1", block["strategy"]).lower(),
        "max_length": block["max_length"],
        "stride": block["stride"],
        "truncation_side": block["direction"].lower(),
    }


def _padding(block: dict[str, Any] | None, ids: dict[str, int]) -> dict[str, Any]:
    if not block:
        return {}
    if ids.get(block["pad_token"]) != block["pad_id"]:  # It is the id that gets written.
        tokens = [token for token, id_ in ids.items() if id_ == block["pad_id"]]
        block = block | {"pad_token": tokens[0] if tokens else block["pad_token"]}
    fixed = block["strategy"]["Fixed"] if isinstance(block["strategy"], dict) else None
    return {
        "padding": "longest" if fixed is None else "max_length",
        "padded_length": fixed,
        "padding_side": block["direction"].lower(),
        "pad_to_multiple_of": block["pad_to_multiple_of"],
        "pad_token": block["pad_token"],
        "pad_type_id": block["pad_type_id"],
    }
