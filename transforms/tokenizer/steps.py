"""Reads a `tokenizer.json`'s nested sequences of components as flat lists."""

from typing import Any

Step = dict[str, Any]

SPACE_MARK = "▁"


def normalizer_steps(definition: dict[str, Any]) -> list[Step]:
    return _flatten(definition.get("normalizer"), "normalizers")


def pre_tokenizer_steps(definition: dict[str, Any]) -> list[Step]:
    return _flatten(definition.get("pre_tokenizer"), "pretokenizers")


def splitting_steps(definition: dict[str, Any]) -> list[Step]:
    """The pre-tokenizers that do something. Gemma splits at spaces when there are none left."""
    space, splitting = {"String": " "}, pre_tokenizer_steps(definition)
    match normalizer_steps(definition)[-1:], splitting:
        case [{"pattern": replaced, "content": mark}], [{"pattern": split_at, "invert": False}]:
            return [] if replaced == split_at == space and " " not in mark else splitting
    return splitting


def post_processor_steps(definition: dict[str, Any]) -> list[Step]:
    return _flatten(definition.get("post_processor"), "processors")


def prefixes_every_part(definition: dict[str, Any]) -> bool:
    """Whether it has transformers' roundabout spelling of `Prepend` and `Replace`.

    That doubles a leading mark, because `Metaspace` adds none where it finds one.
    """
    rules = [(step.get("pattern"), step.get("content")) for step in normalizer_steps(definition)]
    metaspace = {"replacement": SPACE_MARK, "prepend_scheme": "always", "split": False}
    return rules == [
        ({"String": " "}, SPACE_MARK),
        ({"Regex": rf"\A{SPACE_MARK}"}, 2 * SPACE_MARK),
    ] and pre_tokenizer_steps(definition)[:1] == [{"type": "Metaspace", **metaspace}]


def is_byte_level(splitting: list[Step]) -> bool:
    return any(step["type"] == "ByteLevel" for step in splitting)


def drops_whitespace(splitting: list[Step]) -> bool:
    return bool(splitting) and splitting[0]["type"] in ("WhitespaceSplit", "BertPreTokenizer")


def vocabulary(definition: dict[str, Any]) -> dict[str, int]:
    """The model's ids. A Unigram model lists its tokens with their scores."""
    vocab = definition["model"]["vocab"]
    return vocab if isinstance(vocab, dict) else {each[0]: id_ for id_, each in enumerate(vocab)}


def _flatten(component: Step | None, key: str) -> list[Step]:
    if component is None:
        return []
    if key not in component:
        return [component]
    return [step for inner in component[key] for step in _flatten(inner, key)]
