"""A text or a pair of texts, as a transformers batch call makes rows of them, or packed."""

import dataclasses
from collections.abc import Iterable
from typing import ClassVar

import pyarrow as pa

from transforms.core.errors import UsageError
from transforms.core.options import option
from transforms.recipes import trainers
from transforms.recipes.examples import Batch, Examples
from transforms.recipes.recipe import ALIGNED, INPUT, LEARNED, Feature, Recipe
from transforms.recipes.trainers import TrainerContext
from transforms.rows import columns, frames
from transforms.rows.layout import Column, Content
from transforms.rows.patterns import Pattern
from transforms.tokenizer import Spec, Tokenizer
from transforms.tokenizer.end_tokens import find_document_terminator
from transforms.tokenizer.spec import Frame


@dataclasses.dataclass(frozen=True, kw_only=True)
class Text(Recipe):
    name: ClassVar[str] = "text"
    supports: ClassVar[tuple[Feature, ...]] = ("pack", "overflow", "megatron")

    text_field: str = option("text", name, r"A field, or a pattern such as '{title}\n\n{body}'.")
    pair_field: str | None = option(None, name, "A second text in the same row.")
    end_documents: bool = option(
        False, name, "End each text with end_token, as packing and Megatron output do."
    )
    wrap_rows: bool = option(
        False, name, "Add special tokens to each packed row, not to each document."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs("wrap_rows", "pack")
        self.excludes("wrap_rows", "end_token", "template", "no_special_tokens")

    def rules_out(self, feature: Feature) -> str | None:
        is_one_document = feature != "overflow" and self.pair_field
        return super().rules_out(feature) or ("pair_field" if is_one_document else None)

    @property
    def patterns(self) -> list[Pattern]:
        flags = ["text_field", "pair_field"][: self.text_count]
        return [Pattern.parse(getattr(self, flag), flag) for flag in flags]

    def split_key(self, table: pa.Table) -> Iterable[pa.Array]:
        return [pattern.fill(table) for pattern in self.patterns[: self.text_count]]

    @property
    def text_count(self) -> int:
        return 2 if self.pair_field else 1

    @property
    def is_ended(self) -> bool:
        return bool(self.pack or self.end_documents) and not self.wrap_rows

    @property
    def offered(self) -> list[Column]:
        return [*super().offered, *self.target_columns, *([] if self.pack else ALIGNED)]

    @property
    def target_columns(self) -> list[Column]:
        return [LEARNED]

    @property
    def needs_offsets(self) -> bool:
        return self.writes(Content.OFFSETS) or self.writes(Content.WORD_IDS)

    def format_trainer(self, context: TrainerContext) -> str:
        if self.pack or self.is_ended or self.writes(Content.LABELS):
            return super().format_trainer(context)
        arguments = f", mlm={context.is_masked_model}"
        return trainers.format_transformers_trainer("ForLanguageModeling", arguments)

    def get_preferred_end_token(self, spec: Spec) -> str | None:
        return find_document_terminator(spec)

    def frame(self, tokenizer: Tokenizer) -> Frame:
        return frames.BARE if self.wrap_rows else super().frame(tokenizer)

    def check(self, tokenizer: Tokenizer) -> None:
        frame, row_frame = self.frame(tokenizer), self._row_frame(tokenizer)
        self.check_room(row_frame if self.pack else frame)
        if self.wrap_rows and not frames.added_by(row_frame):
            raise UsageError(
                f"--wrap_rows has nothing to add: {tokenizer.spec.name} "
                "puts no tokens round a text."
            )

    def encode(self, batch: Batch) -> Examples:
        texts = [pattern.fill(batch.table) for pattern in self.patterns[: self.text_count]]
        if self.needs_offsets:
            with_words = self.writes(Content.WORD_IDS)
            pools = [columns.pools_of(batch.align(each, with_words)) for each in texts]
        else:
            # For a pair both true lengths matter, and a document's spelled end token must be seen.
            may_stop = self.text_count == 1 and not self.end_token
            min_ids = self.truncation_in(self.frame(batch.tokenizer)).min_ids if may_stop else None
            pools = [{Content.IDS: batch.ids(each, min_ids)} for each in texts]
        encodings = {INPUT: self.framed(batch, *pools)}
        return Examples(encodings, row_frame=self._row_frame(batch.tokenizer))

    def _row_frame(self, tokenizer: Tokenizer) -> Frame:
        return super().frame(tokenizer) if self.wrap_rows else frames.BARE
