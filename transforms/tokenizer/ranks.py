"""BPE that is given as byte strings in order of rank: Mistral's Tekken, and tiktoken's files."""

import base64
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from transforms.core.errors import UsageError
from transforms.tokenizer import bpe, files, reference

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

# The oldest Tekken files do not list their special tokens.
_FIRST_TEKKEN_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)


class _Family(NamedTuple):
    """What a tiktoken file leaves to its makers' code. Special tokens follow the ranked ones."""

    pattern: str
    special_count: int
    special_names: dict[int, str]


_LLAMA_ENDS = {0: "begin_of_text", 1: "end_of_text"}
_LLAMA_3 = _Family(
    rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    256,
    _LLAMA_ENDS
    | {4: "finetune_right_pad_id", 6: "start_header_id", 7: "end_header_id"}
    | {8: "eom_id", 9: "eot_id", 10: "python_tag"},
)
_LLAMA_4 = _Family(
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTIONS}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",
    2048,
    _LLAMA_ENDS
    | {5: "header_start", 6: "header_end", 7: "eom", 8: "eot", 18: "finetune_right_pad"},
)
_FAMILIES = {"fd1154877c8d4386": _LLAMA_3, "05cc4dd13bb758d4": _LLAMA_4}  # By hash of the ranks.


def read_tekken(path: Path) -> dict[str, Any]:
    """Its content, with the special tokens listed."""
    content = files.read_json(path)
    if content.get("special_tokens") is None:
        content["special_tokens"] = [
            {"rank": rank, "token_str": token, "is_control": True}
            for rank, token in enumerate(_FIRST_TEKKEN_TOKENS)
        ]
    return content


def from_tekken(path: Path) -> dict[str, Any]:
    content = read_tekken(path)
    config = content["config"]
    count = config["default_num_special_tokens"]
    names = {token["rank"]: token["token_str"] for token in content["special_tokens"]}
    specials = {names.get(id_, f"<SPECIAL_{id_}>"): id_ for id_ in range(count)}
    # The file lists more tokens than the model has.
    ranked = content["vocab"][: config["default_vocab_size"] - count]
    tokens = {token["token_bytes"]: token["rank"] + count for token in ranked}
    return _definition(tokens, specials, config["pattern"], "<s>")


def from_tiktoken(path: Path) -> dict[str, Any]:
    fields = path.read_bytes().split()
    family = _FAMILIES.get(xxhash.xxh3_64_hexdigest(b" ".join(fields)))
    if not family:
        raise UsageError(
            f"{path.name} is a tiktoken file, which does not say how text is split, and it is not "
            f"that of Llama 3 or Llama 4. Use the model's {files.DEFINITION}."
        )
    tokens = dict(zip(map(bytes.decode, fields[::2]), map(int, fields[1::2]), strict=True))
    specials = {
        f"<|{family.special_names.get(n, f'reserved_{n}')}|>": len(tokens) + n
        for n in range(family.special_count)
    }
    return _definition(tokens, specials, family.pattern, "<|begin_of_text|>")


def _definition(
    tokens: dict[str, int], specials: dict[str, int], pattern: str, bos: str
) -> dict[str, Any]:
    """`tokens` are in base 64. The lower a token's id, the sooner it is merged."""
    vocab = {bpe.visible(base64.b64decode(token)): id_ for token, id_ in tokens.items()}
    if not vocab.keys() >= bpe.BYTE_OF.keys():
        raise ValueError("some bytes have no token")
    merges = bpe.merges({token: -id_ for token, id_ in vocab.items()})
    byte_level = {"add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    splitting = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", **byte_level},
    ]
    components = reference.canonical_components(
        {
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitting},
            "post_processor": _opening_with(bos, specials[bos]),
        }
    )
    return components | {
        "added_tokens": [bpe.added_token(token, id_) for token, id_ in specials.items()],
        "model": bpe.model(specials | vocab, merges, ignore_merges=True),
    }


def _opening_with(token: str, id_: int) -> dict[str, Any]:
    first, second = (
        [{"SpecialToken": {"id": token, "type_id": n}}, {"Sequence": {"id": text, "type_id": n}}]
        for n, text in enumerate("AB")
    )
    return {
        "type": "TemplateProcessing",
        "single": first,
        "pair": first + second,
        "special_tokens": {token: {"id": token, "ids": [id_], "tokens": [token]}},
    }
