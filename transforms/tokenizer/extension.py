"""Changes that a job makes to its tokenizer."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from transforms.core import user_cache
from transforms.core.errors import UsageError
from transforms.tokenizer.bpe import AS_SPELLED
from transforms.tokenizer.describe import token_ids
from transforms.tokenizer.reference import ReferenceEngine
from transforms.tokenizer.spec import Definition, Spec
from transforms.tokenizer.steps import Step, is_byte_level, normalizer_steps, pre_tokenizer_steps


def with_special_tokens(spec: Spec, tokens: Sequence[str]) -> Spec:
    # A tokenizer that reads its special tokens as text must still find these.
    flags = AS_SPELLED | {"special": not spec.split_special_tokens}
    return with_tokens(spec, [{"content": token, **flags} for token in tokens])


def with_tokens(spec: Spec, tokens: Sequence[Step]) -> Spec:
    """As in transformers, a token that the vocabulary has keeps its id. Others follow the last."""
    changed, ids = user_cache.remembered(
        (with_tokens.__name__, spec.definition, spec.added, tokens), lambda: _extended(spec, tokens)
    )
    return dataclasses.replace(
        spec,
        definition=changed,
        added=spec.added | ids,
        largest_id=max([spec.largest_id, *ids.values()]),
    )


def _extended(spec: Spec, tokens: Sequence[Step]) -> tuple[Definition, dict[str, int]]:
    definition = spec.definition.parsed()
    ids, added = token_ids(definition), {t["content"]: t for t in definition["added_tokens"]}
    following = max(len(definition["model"]["vocab"]) - 1, *spec.added.values(), 0) + 1
    for token in tokens:
        if (content := token["content"]) not in ids:
            ids[content], following = following, following + 1
        added[content] = token | {"id": ids[content]}
    definition["added_tokens"] = sorted(added.values(), key=lambda token: token["id"])
    changed = Definition.of(definition)
    reference = ReferenceEngine(changed, spec.split_special_tokens)
    if unsure := [token for token in added if reference.token_id(token) != ids[token]]:
        raise UsageError(
            f"The token {unsure[0]!r} cannot be added to {spec.name}, whose ids have gaps."
        )
    return changed, {token["content"]: ids[token["content"]] for token in tokens}


def with_prefix_space(spec: Spec) -> Spec:
    """A byte-level tokenizer that reads each text as a word in the middle of a sentence."""

    def change() -> Definition | None:
        definition: dict[str, Any] = spec.definition.parsed()
        splitting = pre_tokenizer_steps(definition)
        if not is_byte_level(splitting) or any(step.get("add_prefix_space") for step in splitting):
            return None
        if len(splitting) == 1:
            splitting[0]["add_prefix_space"] = True
        else:  # That flag would put a space before every piece that the earlier steps leave.
            steps = [*normalizer_steps(definition), {"type": "Prepend", "prepend": " "}]
            definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
        return Definition.of(definition)

    changed = user_cache.remembered((with_prefix_space.__name__, spec.definition), change)
    return dataclasses.replace(spec, definition=changed or spec.definition)
