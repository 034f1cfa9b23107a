"""Writes a SentencePiece model down as a definition.

No `tokenizer.json` gives exactly that library's ids: it normalizes, adds scores and finds
user-defined pieces in ways of its own. So the definition carries the model file in a block named
`sentencepiece`, and the reference engine runs that. For a plain BPE model the other blocks hold
the nearest `tokenizer.json`, from which the fast engine takes its tables.
"""

import base64
import collections
import importlib
import sys
from pathlib import Path
from typing import Any, Literal

from transforms.tokenizer import bpe, reference
from transforms.tokenizer.steps import SPACE_MARK, normalizer_steps

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_BPE = 2
_EXTRA_SPACES = r"\A +| +\z| +(?= )"

Prefixing = Literal["always", "unless spaced", "never"]
"""Whether the text after an added token gets the space that the model puts before a text."""


def import_schema() -> Any:
    """The classes that parse a model, which transformers then finds under the same name.

    Those of `sentencepiece` refuse a protobuf older than the one that generated them, and Beam's
    gcp extra holds protobuf back. transformers has a copy that works with any.
    """
    from google.protobuf.runtime_version import VersionError

    name = "sentencepiece.sentencepiece_model_pb2"
    try:
        return importlib.import_module(name)
    except VersionError:
        copy = importlib.import_module("transformers.utils.sentencepiece_model_pb2_new")
        return sys.modules.setdefault(name, copy)


def read(path: Path) -> Any:
    import sentencepiece

    data = path.read_bytes()
    try:
        sentencepiece.SentencePieceProcessor(model_proto=data)
    except RuntimeError as error:
        raise ValueError(f"sentencepiece cannot load it ({str(error).strip()})") from error
    return import_schema().ModelProto.FromString(data)


def piece_ids(model: Any) -> dict[str, int]:
    return {piece.piece: id_ for id_, piece in enumerate(model.pieces)}


def user_defined(model: Any) -> list[str]:
    return _pieces(model, _USER_DEFINED)


def roles(model: Any) -> dict[str, str]:
    named = {
        f"{role}_token": getattr(model.trainer_spec, f"{role}_piece")
        for role in ("bos", "eos", "pad")
    }
    controls = _pieces(model, _CONTROL)
    return {role: piece for role, piece in named.items() if piece in controls}


def definition(
    model: Any, ids: dict[str, int] | None = None, prefix_after_tokens: Prefixing = "always"
) -> dict[str, Any]:
    """`ids` renumbers pieces, as the classes of some models do."""
    vocab = {piece: (ids or {}).get(piece, id_) for piece, id_ in piece_ids(model).items()}
    (unknown,) = _pieces(model, _UNKNOWN)
    has_prefix, obstacle = model.normalizer_spec.add_dummy_prefix, _obstacle(model)
    normalizing = [
        *[{"type": "Prepend", "prepend": SPACE_MARK}] * has_prefix,
        {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK},
    ]
    tables = {"type": "SentencePiece", "vocab": vocab, "unk_token": unknown}
    if not obstacle:
        tables = _tables(model, vocab)
    specials = _pieces(model, _UNKNOWN, _CONTROL)
    normalizer = {"type": "Sequence", "normalizers": normalizing}
    return reference.canonical_components({"normalizer": normalizer}) | {
        "added_tokens": [bpe.added_token(piece, vocab[piece]) for piece in specials],
        "model": tables,
        "sentencepiece": {
            "file": base64.b64encode(model.SerializeToString()).decode(),
            "has_prefix": has_prefix,
            "prefix_after_tokens": prefix_after_tokens,
            "trims_spaces": model.normalizer_spec.remove_extra_whitespaces,
            "user_defined": user_defined(model),
            "obstacle": obstacle and f"a SentencePiece model {obstacle}",
        },
    }


def nearest(own: dict[str, Any]) -> dict[str, Any]:
    """One of these definitions as a plain `tokenizer.json`, for those who cannot run the model."""
    settings, vocab = own["sentencepiece"], own["model"]["vocab"]
    model = import_schema().ModelProto.FromString(base64.b64decode(settings["file"]))
    charsmap = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    scheme = {"unless spaced": "always", "never": "first"}.get(settings["prefix_after_tokens"])
    normalizing = [
        *[{"type": "Precompiled", "precompiled_charsmap": charsmap}] * bool(charsmap),
        *[{"type": "Replace", "pattern": {"Regex": _EXTRA_SPACES}, "content": ""}]
        * settings["trims_spaces"],
        *(step for step in normalizer_steps(own) if not (scheme and "prepend" in step)),
    ]
    prefixing = {"type": "Metaspace", "replacement": SPACE_MARK, "split": False}
    return {part: value for part, value in own.items() if part != "sentencepiece"} | {
        "normalizer": {"type": "Sequence", "normalizers": normalizing},
        "pre_tokenizer": prefixing | {"prepend_scheme": scheme}
        if scheme and settings["has_prefix"]
        else None,
        "model": _tables(model, vocab),
    }


def is_merged_by(model: Any, merges: list[list[str]]) -> bool:
    """Whether these are all of the model's merges, in the order of their scores."""
    scores = _scores(model)
    if _obstacle(model) or sorted(merges) != sorted(bpe.merges(scores)):
        return False
    found = [scores[left + right] for left, right in merges]
    return found == sorted(found, reverse=True)


def _tables(model: Any, vocab: dict[str, int]) -> dict[str, Any]:
    (unknown,), fallback = _pieces(model, _UNKNOWN), model.trainer_spec.byte_fallback
    if model.trainer_spec.model_type == _BPE:
        merges = bpe.merges(_scores(model))
        return bpe.model(vocab, merges, unk_token=unknown, fuse_unk=True, byte_fallback=fallback)
    scored = [[piece.piece, piece.score] for piece in model.pieces]
    return {"type": "Unigram", "unk_id": vocab[unknown], "vocab": scored, "byte_fallback": fallback}


def _obstacle(model: Any) -> str | None:
    """What keeps a list of merges from giving the model's ids, if anything does."""
    rules, scores = model.normalizer_spec, _scores(model)
    if model.trainer_spec.model_type != _BPE:
        return "that is not BPE"
    if rules.precompiled_charsmap or rules.remove_extra_whitespaces:
        return "that normalizes text"
    if model.trainer_spec.treat_whitespace_as_suffix or not rules.escape_whitespaces:
        return "that does not mark a space before its word"
    if (
        _pieces(model, _UNUSED)
        or not set("".join(scores)) <= {*scores, *user_defined(model)}
        or any(len(piece) == 1 for piece in _pieces(model, _UNKNOWN, _CONTROL))
    ):
        return "that merges pieces which it does not give"
    return "whose pieces share scores" if _has_ties(scores) else None


def _has_ties(scores: dict[str, float]) -> bool:
    """Llama and Mistral give all runs of spaces the lowest score, which merges can follow."""
    merged = {piece: score for piece, score in scores.items() if len(piece) > 1}
    runs = {piece: score for piece, score in merged.items() if 2 * SPACE_MARK in piece}
    if not "".join(runs).strip(SPACE_MARK) and set(runs.values()) <= {min(scores.values())}:
        merged = {2 * SPACE_MARK if piece in runs else piece: merged[piece] for piece in merged}
    return max(collections.Counter(merged.values()).values(), default=0) > 1


def _scores(model: Any) -> dict[str, float]:
    return {piece.piece: piece.score for piece in model.pieces if piece.type == _NORMAL}


def _pieces(model: Any, *types: int) -> list[str]:
    return [piece.piece for piece in model.pieces if piece.type in types]
