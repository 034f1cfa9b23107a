"""A prompt and its completion as one text, of which only the completion is learned."""

import dataclasses
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.chat import Conversation
from transforms.core.jit import kernel
from transforms.core.options import option
from transforms.core.ragged import Ragged, common_prefixes
from transforms.recipes import chat_labels
from transforms.recipes.conversations import Converse
from transforms.recipes.examples import Batch, Examples
from transforms.recipes.prompts import GROUP, WithPrompt, mask_prefixes
from transforms.recipes.recipe import INPUT, LABELS, LEARNED, PIECES, Feature
from transforms.recipes.text_or_messages import replaced
from transforms.rows.columns import Texts
from transforms.rows.layout import Column, Content
from transforms.rows.patterns import joined
from transforms.tokenizer.reference import halves
from transforms.tokenizer.steps import SPACE_MARK


@dataclasses.dataclass(frozen=True, kw_only=True)
class Completion(WithPrompt):
    name: ClassVar[str] = GROUP
    required: ClassVar[tuple[str, ...]] = ("completion_field", "prompt_field")
    supports: ClassVar[tuple[Feature, ...]] = ("pack",)
    keeps_whole: ClassVar[bool] = True
    answer_flags: ClassVar[tuple[str, ...]] = ("completion_field",)

    completion_field: str | None = option(None, name, "Text or messages that are learned.")

    @property
    def offered(self) -> list[Column]:
        return [*(c for c in super().offered if c.content is not Content.SPECIAL_MASK), LEARNED]

    @property
    def targets(self) -> list[str]:
        return [LABELS, *[PIECES] * bool(self.pack)]

    def encode(self, batch: Batch) -> Examples:
        prompt, completion = parts = self.parts(batch.table)
        chats = self.chats(batch, parts)
        prompts, completions = (replaced(part.texts, chats, "") for part in parts)
        texts = joined(prompts, completions)
        ids = batch.ids(texts)
        ids, openings, seams = self.continued(
            batch, ids, _in_prompt(batch, prompts, texts, ids), chats
        )
        labels, records = mask_prefixes(ids, seams), np.arange(ids.items)
        if chats:

            def read(n: int, converse: Converse) -> Conversation:
                answer = (
                    completion.as_messages(n, "assistant")
                    if n in completion.messages
                    else completion.texts[n].as_py()  # As a text, it may be a list of calls.
                )
                return converse(prompt.as_messages(n, "user"), completion=answer)

            pools, owners = chat_labels.learn(self, batch, chats, read)
            records = np.append(records, owners)
            order = np.delete(np.arange(len(records)), chats)  # Their empty texts go.
            order = order[records[order].argsort(kind="stable")]
            ids = Ragged.join([ids, pools[Content.IDS]]).take(order)
            labels = Ragged.join([labels, pools[Content.LABELS]]).take(order)
            chat_openings = self.count_opening_tokens(batch.tokenizer, pools[Content.IDS])
            openings = np.append(openings, chat_openings)[order]
            records = records[order]
        whole = Texts.of({Content.IDS: ids, Content.LABELS: labels})
        encoding = self.truncated(whole, openings, self.max_length or 0)
        return Examples({INPUT: encoding}, records=records)


def _in_prompt(batch: Batch, prompts: pa.Array, texts: pa.Array, ids: Ragged) -> np.ndarray:
    """How many of each text's tokens lie wholly inside its prompt.

    Mostly they are the prompt's own tokens. If not, or if a token at the seam could stand for
    text on either side of it, offsets decide.
    """
    tokenizer, alone = batch.tokenizer, batch.ids(prompts)
    counts = common_prefixes(alone, ids)
    seams = ids.offsets[:-1] + counts
    is_unsure = counts < alone.lengths
    is_unsure |= (counts > 0) & (ids.values[seams - 1] == tokenizer.spec.unknown_id)
    is_unsure |= (counts < ids.lengths) & (ids.values[seams] == tokenizer.token_id(SPACE_MARK))
    if len(unsure := np.flatnonzero(is_unsure)):
        spans = batch.align(texts.take(unsure)).spans
        sizes = pc.utf8_length(prompts.take(unsure)).to_numpy()
        inside = np.zeros(len(unsure), np.int64)
        _count_inside(halves(spans.values), spans.offsets, sizes.astype(np.int64), inside)
        counts[unsure] = inside
    return counts


@kernel
def _count_inside(
    spans: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, counts: np.ndarray
) -> None:
    for text in range(len(counts)):
        at = offsets[text]
        while at < offsets[text + 1] and spans[at, 1] <= sizes[text]:
            at += 1
        counts[text] = at - offsets[text]
