"""Conversations, in the tokenizer's chat template. Only the assistant's replies are learned."""

import dataclasses
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import pyarrow as pa

from transforms.chat import TrainOn
from transforms.core.columns import make_empty_strings
from transforms.core.options import option
from transforms.core.ragged import Ragged, with_slack
from transforms.formats.fields import Fields, Kind
from transforms.recipes import chat_labels
from transforms.recipes.conversations import GROUP, WithChatTemplate
from transforms.recipes.examples import Batch, Encoding, Examples
from transforms.recipes.recipe import ALIGNED, INPUT, LABELS, LEARNED, PIECES, Feature
from transforms.recipes.text_or_messages import TextOrMessages
from transforms.rows import frames
from transforms.rows.columns import Texts
from transforms.rows.layout import Column, Content
from transforms.rows.values import as_objects
from transforms.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Chat(WithChatTemplate):
    name: ClassVar[str] = GROUP
    required: ClassVar[tuple[str, ...]] = ("messages_field",)
    supports: ClassVar[tuple[Feature, ...]] = ("pack",)
    keeps_whole: ClassVar[bool] = True
    holds_gil: ClassVar[bool] = True

    messages_field: str | None = option(None, name, "A conversation.")
    train_on: TrainOn = option("replies", name, "'last' learns one reply, and 'all' every token.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.excludes("messages_field", "template", "no_special_tokens", "end_token")

    @property
    def other_fields(self) -> Fields:
        return {**super().other_fields, str(self.messages_field): Kind.JSON}

    def parts(self, table: pa.Table) -> list[TextOrMessages]:
        messages = dict(enumerate(as_objects(table, str(self.messages_field))))
        return [TextOrMessages(make_empty_strings(len(table)), messages)]

    @property
    def messages_path(self) -> str | None:
        return self.messages_field

    def copy_key(self, table: pa.Table) -> Iterable[pa.Array]:
        return self.make_copy_keys(table, None, *self.parts(table))

    def check(self, tokenizer: Tokenizer) -> None:
        self.require_template(tokenizer, "messages_field")
        self.check_template_tokens(tokenizer)

    @property
    def learned_turns(self) -> TrainOn:
        return self.train_on

    @property
    def offered(self) -> list[Column]:
        return [*super().offered, LEARNED, *([] if self.pack else ALIGNED)]

    @property
    def targets(self) -> list[str]:
        return [LABELS, *[PIECES] * bool(self.pack)]

    def encode(self, batch: Batch) -> Examples:
        messages = as_objects(batch.table, str(self.messages_field))
        pools, records = chat_labels.learn(
            self,
            batch,
            range(len(messages)),
            lambda record, converse: converse(messages[record]),
            with_words=self.writes(Content.WORD_IDS),
        )
        if self.truncation == "none" or self.truncation_side == "right":
            encoding = Encoding(Texts.of(pools), frames.BARE, self.truncation_in(frames.BARE))
            return Examples({INPUT: encoding}, records=records)
        ids = pools[Content.IDS]
        max_length = self.max_length or 0
        openings = self.count_opening_tokens(batch.tokenizer, ids) * (ids.lengths > max_length)
        if self.writes(Content.TEXT_IDS):  # The opening and the rest are one text.
            text_ids = with_slack(np.zeros(ids.offsets[-1], np.int8))
            pools[Content.TEXT_IDS] = Ragged(text_ids, ids.offsets)
        encoding = self.truncated(Texts.of(pools), openings, max_length)
        return Examples({INPUT: encoding}, records=records)
