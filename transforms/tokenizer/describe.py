"""Checks a loaded tokenizer and writes it down as a spec."""

import itertools
from typing import Any

from transforms.core.errors import UsageError
from transforms.tokenizer import reference
from transforms.tokenizer.spec import Definition, Spec
from transforms.tokenizer.steps import vocabulary


def token_ids(definition: dict[str, Any]) -> dict[str, int]:
    return vocabulary(definition) | _added_ids(definition)


def check_ids(name: str, definition: dict[str, Any], declared: list[tuple[str, int]]) -> None:
    ids = token_ids(definition)
    promised = set(declared)
    for token, id_ in declared:
        if (token, ids.get(token)) not in promised:
            raise UsageError(
                f"{name} declares {token!r} as id {id_}, but with this vocabulary of "
                f"{len(definition['model']['vocab']):,} entries it would be {ids.get(token)}. "
                "Use the vocabulary that the config was made for (--vocab)."
            )


def describe(
    name: str, definition: dict[str, Any], declared: list[tuple[str, int]], **details: Any
) -> Spec:
    """`declared` holds the ids that the files promise, and `details` further fields of the spec."""
    model, ids, added = definition["model"], token_ids(definition), _added_ids(definition)
    if not ids.keys() - added.keys():
        raise UsageError(f"{name} has an empty vocabulary. Name its vocabulary with --vocab.")
    if model.get("dropout"):
        raise UsageError(
            f"{name} has BPE dropout {model['dropout']}, which makes ids random. Set it to null."
        )
    unknown = model.get("unk_token")
    if unknown is not None and unknown not in model["vocab"] and model["type"] != "BPE":
        raise UsageError(f"The vocabulary of {name} lacks its unknown token, {unknown!r}.")
    check_ids(name, definition, declared)
    frames = {
        (is_pair, special): reference.frame(definition["post_processor"], is_pair, special)
        for is_pair, special in itertools.product((False, True), repeat=2)
    }
    frame_ids = [slot.token or 0 for frame in frames.values() for slot in frame]
    details.setdefault(
        "uses_type_ids",
        any(slot.type_id for slot in frames[True, True]) and len(frames[True, True]) > 2,
    )
    return Spec(
        name=name,
        # Rows are cut and padded by the job, not by an engine.
        definition=Definition.of(definition | {"truncation": None, "padding": None}),
        frames=frames,
        added=added,
        unknown_id=model.get("unk_id", ids.get(unknown)),
        largest_id=max(*ids.values(), *frame_ids),
        **details,
    )


def _added_ids(definition: dict[str, Any]) -> dict[str, int]:
    return {token["content"]: token["id"] for token in definition["added_tokens"]}
