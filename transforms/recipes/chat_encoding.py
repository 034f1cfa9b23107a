"""Tokenizes rendered conversations so that a record's text cannot open or close a turn.

Most conversations spell no turn token, and use the job's tokenizer. The others use a copy of it in
which only the template can produce those tokens. See `tokenizer.aliases`.
"""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from transforms.chat import ChatTemplate, Example
from transforms.core.errors import Reason
from transforms.core.ragged import Ragged
from transforms.recipes.conversations import SPELLED_TURN_TOKENS
from transforms.recipes.examples import Batch
from transforms.recipes.recipe import SPELLED
from transforms.tokenizer import Tokenizer
from transforms.tokenizer.reference import Aligned

_CANNOT_ESCAPE = Reason(
    "bad_message",
    "spells a token that opens or closes a turn, which this vocabulary cannot encode as plain "
    "text: remove it",
)


class EscapedText(NamedTuple):
    """A rendered conversation, with aliases in place of the template's protected tokens.

    Attributes:
        turn_tokens: The template's turn tokens if the record spells one of them, else empty.
        spells_other_token: Whether the record spells a special token that gets its id.
    """

    text: str
    turn_tokens: frozenset[str] = frozenset()
    spells_other_token: bool = False


def escape_example(tokenizer: Tokenizer, template: ChatTemplate, example: Example) -> EscapedText:
    """The escaped text has the same length as `example.text`, so all offsets stay valid."""
    if not example.literal and not tokenizer.sanitized_tokens:
        return EscapedText(example.text)
    spelled_tokens = {example.text[start:end] for start, end in example.literal}
    turn_tokens: frozenset[str] = frozenset()
    if spelled_tokens & template.turn_tokens:
        turn_tokens = template.turn_tokens.intersection(tokenizer.spec.added)
    protected_tokens = tokenizer.sanitized_tokens | turn_tokens
    text = example.text
    if protected_tokens:
        text = tokenizer.get_aliased(protected_tokens).aliases.apply(text, example.literal)
    return EscapedText(text, turn_tokens, bool(spelled_tokens - protected_tokens))


def encode_texts(batch: Batch, texts: Sequence[EscapedText], records: Sequence[int]) -> Ragged:
    """Return the ids of `texts`. `records` has the index in `batch` of each text's record."""
    return _encode_groups(
        batch, texts, records, lambda array, tokenizer: batch.ids(array, tokenizer=tokenizer)
    )


def align_texts(
    batch: Batch, texts: Sequence[EscapedText], records: Sequence[int], with_words: bool = False
) -> Aligned:
    """As `encode_texts`, with the offsets of the tokens."""
    return _encode_groups(
        batch, texts, records, lambda array, tokenizer: batch.align(array, with_words, tokenizer)
    )


def align_by_reference(tokenizer: Tokenizer, text: EscapedText) -> Aligned:
    aligned, _ = _encode_group(
        tokenizer,
        text.turn_tokens,
        [text.text],
        lambda array, selected: selected.reference.align(array),
    )
    return aligned


def _encode_groups[T: (Ragged, Aligned)](
    batch: Batch,
    texts: Sequence[EscapedText],
    records: Sequence[int],
    encode: Callable[[pa.Array, Tokenizer], T],
) -> T:
    """Encode each text with the tokenizer for its `turn_tokens`, and count spelled tokens."""
    indices_by_turn_tokens = collections.defaultdict(list)
    for index, text in enumerate(texts):
        if text.turn_tokens:
            indices_by_turn_tokens[text.turn_tokens].append(index)
        if text.spells_other_token:
            batch.remark(SPELLED, [records[index]])
    ordinary_texts = ["" if text.turn_tokens else text.text for text in texts]
    result, _ = _encode_group(batch.tokenizer, frozenset(), ordinary_texts, encode)
    for turn_tokens, indices in indices_by_turn_tokens.items():
        group_texts = [texts[index].text for index in indices]
        group_records = [int(records[index]) for index in indices]
        encoded, forged_indices = _encode_group(batch.tokenizer, turn_tokens, group_texts, encode)
        result = result.replaced(np.array(indices), encoded)
        batch.remark(SPELLED_TURN_TOKENS, group_records)
        for index in forged_indices:
            batch.reasons.setdefault(group_records[index], _CANNOT_ESCAPE)
    return result


def _encode_group[T: (Ragged, Aligned)](
    tokenizer: Tokenizer,
    turn_tokens: frozenset[str],
    texts: list[str],
    encode: Callable[[pa.Array, Tokenizer], T],
) -> tuple[T, list[int]]:
    """Also return the indices of the texts in which the model itself produced a turn token.

    A Unigram or word-level model does that if the token is one of its own pieces.
    """
    array = pa.array(texts, pa.large_string())
    protected_tokens = tokenizer.sanitized_tokens | turn_tokens
    if not protected_tokens:
        return encode(array, tokenizer), []
    aliased = tokenizer.get_aliased(protected_tokens)
    encoded = encode(array, aliased.tokenizer)
    ids = encoded.ids if isinstance(encoded, Aligned) else encoded
    is_forged = np.isin(ids.flat, [tokenizer.spec.added[token] for token in turn_tokens])
    token_indices = ids.offsets[0] + np.flatnonzero(is_forged)
    forged_indices = (ids.offsets.searchsorted(token_indices, "right") - 1).tolist()
    restored_ids = aliased.aliases.restore_ids(ids)
    if isinstance(encoded, Aligned):
        return encoded._replace(ids=restored_ids), forged_indices
    return restored_ids, forged_indices
