"""From conversations to their tokens, and to labels on what the model must generate."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from transforms.chat import Conversation, Example
from transforms.core.errors import MismatchError, RecordError
from transforms.core.jit import kernel
from transforms.core.ragged import Ragged, allocate, offsets_of
from transforms.recipes.chat_encoding import (
    EscapedText,
    align_by_reference,
    align_texts,
    escape_example,
)
from transforms.recipes.conversations import Converse, Templates, WithChatTemplate
from transforms.recipes.examples import Batch
from transforms.rows import columns
from transforms.rows.layout import IGNORED, Content
from transforms.tokenizer import Tokenizer
from transforms.tokenizer.guard import REPORT_IT
from transforms.tokenizer.reference import Aligned, halves

_SPACES = re.compile(r"\s*")
_MOST_GUARDED_CHARACTERS = 2**15


class Learned(NamedTuple):
    """`pools` has the tokens and labels of some examples, and `records` the record of each."""

    pools: dict[str, Ragged]
    records: np.ndarray


@dataclasses.dataclass(slots=True)
class _Rendered:
    record: int
    conversation: Conversation
    templates: Templates
    examples: list[Example]
    texts: list[EscapedText]


def learn(
    recipe: WithChatTemplate,
    batch: Batch,
    records: Iterable[int],
    read: Callable[[int, Converse], Conversation],
    with_words: bool = False,
) -> Learned:
    """`read` gives a record's conversation."""

    def render(record: int, converse: Converse, templates: Templates) -> _Rendered:
        said = read(record, converse)
        template = templates(said)
        examples = template.examples(said)
        texts = [escape_example(batch.tokenizer, template, example) for example in examples]
        return _Rendered(record, said, templates, examples, texts)

    found = list(recipe.render(batch, records, render).values())
    counts = [len(each.examples) for each in found]
    examples = [example for each in found for example in each.examples]
    owners = np.array([each.record for each in found], np.int64).repeat(counts)
    batch.remark("several_rows", [each.record for each in found if len(each.examples) > 1])
    texts = [text for each in found for text in each.texts]
    aligned = align_texts(batch, texts, owners.tolist(), with_words)
    labels = compute_labels(batch.tokenizer, aligned, examples)
    firsts = offsets_of(counts)

    def check(n: int) -> None:
        if sum(len(example.text) for example in found[n].examples) <= _MOST_GUARDED_CHARACTERS:
            rows = [labels.item(row) for row in range(firsts[n], firsts[n + 1])]
            _guard(batch.tokenizer, found[n], rows)

    if recipe.engine == "fast":
        batch.label_guard.sample(len(found), check)
    return Learned(columns.pools_of(aligned) | {Content.LABELS: labels}, owners)


def compute_labels(tokenizer: Tokenizer, aligned: Aligned, examples: Sequence[Example]) -> Ragged:
    """The ids of the tokens that overlap what is learned, and IGNORED for the others."""
    ranges = [
        (number, start, _SPACES.match(text, start, end).end(), end)  # type: ignore[union-attr]
        for number, (text, learned, _) in enumerate(examples)
        for start, end in learned
    ]
    ids = aligned.ids
    labels = Ragged(allocate(ids.offsets[-1], np.int32), ids.offsets)
    labels.values.fill(IGNORED)
    spans, table = halves(aligned.spans.values), np.array(ranges, np.int64).reshape(-1, 4)
    _label(ids, spans, table, tokenizer.is_special, labels.values)
    return labels


@kernel
def _label(
    ids: Ragged, spans: np.ndarray, ranges: np.ndarray, is_special: np.ndarray, labels: np.ndarray
) -> None:
    """A range is its example, its start, where its text starts after any spaces, and its end."""
    token = 0
    for n in range(len(ranges)):
        example, start, after_spaces, end = ranges[n, 0], ranges[n, 1], ranges[n, 2], ranges[n, 3]
        token = max(token, ids.offsets[example])
        while token < ids.offsets[example + 1] and spans[token, 0] < end:
            id_ = ids.values[token]
            # A header's token may swallow the spaces that a reply starts with.
            is_header = is_special[id_] and spans[token, 1] <= after_spaces
            if spans[token, 1] > start and not is_header:
                labels[token] = id_
            token += 1


def _guard(tokenizer: Tokenizer, rendered: _Rendered, found: list[np.ndarray]) -> None:
    """Labels again, by plain Jinja, the conversation's own texts and the reference's offsets."""
    said = rendered.conversation
    template = rendered.templates(said, is_reference=True)
    expected = []
    try:
        for example in template.examples(said):
            aligned = align_by_reference(tokenizer, escape_example(tokenizer, template, example))
            expected.append(compute_labels(tokenizer, aligned, [example]).item(0).tolist())
    except RecordError:
        expected = []
    if expected != [row.tolist() for row in found]:
        first = next((each.content for each in said.messages if each.content), "")
        raise MismatchError(
            f"The fast engine and the reference gave other labels for the conversation that starts "
            f"{first[:200]!r}. {REPORT_IT}"
        )
