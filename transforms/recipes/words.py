"""Words with a tag each, for named entities or parts of speech."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.core.columns import list_lengths
from transforms.core.options import option
from transforms.core.ragged import Ragged, allocate, offsets_of, with_slack
from transforms.formats.fields import Fields, Kind
from transforms.recipes import trainers
from transforms.recipes.class_names import WithClassNames
from transforms.recipes.examples import Batch, Examples, RecordBatch
from transforms.recipes.recipe import INPUT, LABELS, ClassNames, Feature
from transforms.recipes.trainers import TrainerContext
from transforms.rows import frames
from transforms.rows.layout import IGNORED, Column, Content
from transforms.rows.reasons import Reasons
from transforms.rows.spans import counting
from transforms.rows.values import as_lists
from transforms.tokenizer import Spec
from transforms.tokenizer.extension import with_prefix_space


@dataclasses.dataclass(frozen=True, kw_only=True)
class Words(WithClassNames):
    name: ClassVar[str] = "words"
    required: ClassVar[tuple[str, ...]] = ("words_field", "tags_field")
    supports: ClassVar[tuple[Feature, ...]] = ("overflow",)
    remarks: ClassVar[dict[str, str]] = WithClassNames.remarks | {
        "empty_words": "have a word that gives no token, so that its tag is not learned"
    }

    words_field: str | None = option(None, name, "A list of words.")
    tags_field: str | None = option(None, name, "A class for each word, by name or by index.")

    @property
    def other_fields(self) -> Fields:
        return dict.fromkeys([str(self.words_field), str(self.tags_field)], Kind.LIST)

    def texts(self, table: pa.Table) -> Iterable[pa.Array]:
        return [self._join_words(table, " ")]

    def copy_key(self, table: pa.Table) -> Iterable[pa.Array]:
        """Word boundaries decide the labels, so `["New York"]` is no copy of `["New", "York"]`."""
        return [self._join_words(table, "\0"), frames.fill_template(self.template, table)]

    def validate_targets(self, batch: RecordBatch) -> None:
        self._tags(batch, list_lengths(as_lists(batch.table, str(self.words_field), batch.reasons)))

    def validate_samples(self, read_samples: Callable[[], Iterable[pa.Table]]) -> None:
        super().validate_samples(read_samples)
        path = str(self.tags_field)
        tag_lists = (as_lists(table, path, Reasons()) for table in read_samples())
        self.require_zero_based_indices(path, (lists.flatten() for lists in tag_lists))

    def _join_words(self, table: pa.Table, separator: str) -> pa.Array:
        words = as_lists(table, str(self.words_field), Reasons())
        return pc.binary_join(words, pa.scalar(separator, pa.large_string()))

    def for_input(self, class_names: ClassNames) -> Self:
        return self.named_as_in("tags_field", class_names)

    def tokenizer(self, spec: Spec) -> Spec:
        return with_prefix_space(super().tokenizer(spec))

    @property
    def offered(self) -> list[Column]:
        tags = Column(LABELS, Content.TAGS, INPUT, "tagged", names=self.label_names)
        return [*super().offered, tags, Column("word_ids", Content.WORD_IDS, INPUT)]

    @property
    def targets(self) -> list[str]:
        return [LABELS]

    def format_trainer(self, context: TrainerContext) -> str:
        return trainers.format_transformers_trainer("ForTokenClassification")

    def encode(self, batch: Batch) -> Examples:
        """Each word is tokenized as a text of its own, which is all that pretokenizing means."""
        words = as_lists(batch.table, str(self.words_field), batch.reasons)
        counts = list_lengths(words)
        by_word = batch.ids(words.flatten())
        ids, lengths = by_word.grouped(offsets_of(counts)), by_word.lengths

        tags, has_tokens = self._tags(batch, counts), lengths > 0
        labels = allocate(ids.offsets[-1], np.int32)
        labels.fill(IGNORED)
        labels[by_word.offsets[:-1][has_tokens]] = tags[has_tokens]
        owners = offsets_of(counts).searchsorted(np.flatnonzero(~has_tokens), "right") - 1
        batch.remark("empty_words", owners)

        pools: dict[str, Ragged] = {Content.IDS: ids, Content.TAGS: Ragged(labels, ids.offsets)}
        if self.writes(Content.WORD_IDS):
            numbers = counting(counts).astype(np.int32).repeat(lengths)
            pools[Content.WORD_IDS] = Ragged(with_slack(numbers), ids.offsets)
        # A word that spells a special token has a tag too, so it stays.
        return Examples({INPUT: self.framed(batch, pools, trims_special_tokens=False)})

    def _tags(self, batch: RecordBatch, words: np.ndarray) -> np.ndarray:
        """One for each word of all records. Those of a rejected record mean nothing."""
        lists = as_lists(batch.table, str(self.tags_field), batch.reasons)
        counts = list_lengths(lists)
        batch.reasons.add(
            counts != words,
            "wrong_tag_count",
            lambda n: f"has not one tag for each word (words: {words[n]:,}; tags: {counts[n]:,})",
        )
        ids, unknown = self.class_ids(lists.flatten(), [IGNORED])
        if unknown:
            batch.reasons.adopt(unknown, np.arange(len(counts)).repeat(counts))
        if np.array_equal(counts, words):
            return ids
        tags, is_even = np.zeros(words.sum(), ids.dtype), counts == words
        tags[is_even.repeat(words)] = ids[is_even.repeat(counts)]
        return tags
