"""A source text, and a target text for the decoder."""

import dataclasses
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import pyarrow as pa

from transforms.core.errors import UsageError
from transforms.core.options import option
from transforms.core.ragged import Ragged
from transforms.formats.fields import Fields
from transforms.recipes import trainers
from transforms.recipes.defaults import Defaults
from transforms.recipes.examples import Batch, Encoding, Examples
from transforms.recipes.recipe import LABELS, Feature, in_frame
from transforms.recipes.text import Text
from transforms.recipes.trainers import TrainerContext
from transforms.rows import frames
from transforms.rows.columns import Texts
from transforms.rows.layout import IGNORED, Column, Content, Sequence
from transforms.rows.patterns import Pattern
from transforms.rows.spans import FILL, Spans
from transforms.rows.windows import Truncation
from transforms.tokenizer import Spec, Tokenizer
from transforms.tokenizer.spec import Frame
from transforms.tokenizer.target_mode import NO_TARGET_LANGUAGE

_TARGET, _DECODER_IDS = "target", "decoder_input_ids"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Seq2Seq(Text):
    name: ClassVar[str] = "sequence to sequence"
    required: ClassVar[tuple[str, ...]] = ("target_field",)
    supports: ClassVar[tuple[Feature, ...]] = ()

    target_field: str | None = option(None, name, "The target text.")
    target_max_length: int | None = option(
        None, name, "Tokens in a target. Default: max_length.", 1
    )
    target_template: str | None = option(
        None, name, "As template, for the target: '<2hi> {text} </s>'."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.excludes("no_special_tokens", "target_template")

    @property
    def patterns(self) -> list[Pattern]:
        return [*super().patterns, Pattern.parse(str(self.target_field), "target_field")]

    @property
    def other_fields(self) -> Fields:
        return frames.tag_fields(self.target_template, "target_template")

    def copy_key(self, table: pa.Table) -> Iterable[pa.Array]:
        return [*super().copy_key(table), frames.fill_template(self.target_template, table)]

    def choose(self, defaults: Defaults) -> None:
        if self.target_max_length:
            defaults.adopt("truncation_side")
        if not self.no_special_tokens:
            defaults.adopt_target_template()
        super().choose(defaults)
        if defaults["truncation"] != "none":
            defaults.imply("target_max_length", defaults["max_length"])

    def check(self, tokenizer: Tokenizer) -> None:
        super().check(tokenizer)
        if self.target_template == tokenizer.spec.target_template == NO_TARGET_LANGUAGE:
            raise UsageError(
                f"{tokenizer.spec.name} tags each target with its language, but its config has no "
                "tgt_lang that is in the vocabulary. Set tgt_lang in tokenizer_config.json, or "
                "give --target_template with --columns input_ids,attention_mask,labels."
            )
        frame = self._target_frame(tokenizer)
        if self._starts_decoder and frame[0].text is not None:
            raise UsageError(
                f"This job has no column {_DECODER_IDS!r}, as no token comes before its target. "
                "--target_template can put one there."
            )
        added = frames.added_by(frame) - self._starts_decoder
        if self.target_max_length and self.target_max_length <= added:
            raise UsageError(
                f"--target_max_length={self.target_max_length} leaves no room for text beside "
                f"{added} special tokens."
            )

    def advice(self, spec: Spec) -> list[str]:
        """A tokenizer for an encoder and a decoder ends each text itself."""
        ends_texts = spec.frames[False, True][-1].text is None
        is_causal = spec.chat_template or not (ends_texts or self.template or self.target_template)
        hint = (
            f"{spec.name} seems to be for a decoder-only model, which cannot learn from "
            "--target_field's rows. Such a model needs --prompt_field and --completion_field."
        )
        return [hint] * bool(is_causal)

    @property
    def sequences(self) -> list[Sequence]:
        return [*super().sequences, Sequence(_TARGET, self.target_max_length, is_input=False)]

    @property
    def target_columns(self) -> list[Column]:
        return [
            Column(_DECODER_IDS, Content.IDS, _TARGET, "decoder"),
            Column(LABELS, Content.IDS, _TARGET, "target", fill=IGNORED),
        ]

    def usual_columns(self, tokenizer: Tokenizer) -> list[str]:
        # A model whose tokenizer has a target mode derives its decoder input from the labels.
        is_custom = self.target_template not in (None, "", tokenizer.spec.target_template)
        has_start = is_custom and self._target_frame(tokenizer)[0].text is None
        return [*super().usual_columns(tokenizer), *[_DECODER_IDS] * has_start, LABELS]

    def format_trainer(self, context: TrainerContext) -> str:
        return trainers.format_transformers_trainer("ForSeq2Seq")

    def encode(self, batch: Batch) -> Examples:
        examples, frame = super().encode(batch), self._target_frame(batch.tokenizer)
        length, shift = self.target_max_length, int(self._starts_decoder)
        room = length and length + shift - frames.added_by(frame)
        truncation = Truncation(room, side=str(self.truncation_side))
        ids = batch.ids(self.patterns[-1].fill(batch.table), truncation.min_ids)
        texts = in_frame(batch, Texts.of({Content.IDS: ids}), frame, truncation).texts
        examples.encodings[_TARGET] = Encoding(texts, frame[shift:], truncation)
        if shift:
            start = frame[0]
            starts = texts.tags[start.tag] if start.tag else np.full(ids.items, start.token)
            examples.annotations[_DECODER_IDS] = lambda windows, rows: _shifted(
                rows[_TARGET], starts[windows.examples]
            )
        return examples

    @property
    def _starts_decoder(self) -> bool:
        """Whether the target's first token is the decoder's first input, and so is no label."""
        return _DECODER_IDS in self.columns

    def _target_frame(self, tokenizer: Tokenizer) -> Frame:
        if self.target_template:
            return frames.parse(tokenizer, self.target_template, "target_template", 1)
        return tokenizer.spec.frames[False, not self.no_special_tokens]


def _shifted(labels: Ragged, firsts: np.ndarray) -> pa.Array:
    """Each row with a token put first, and without its last."""
    one = np.minimum(labels.lengths, 1)
    spans = Spans.of_grid(
        np.column_stack([np.full(labels.items, FILL), labels.offsets[:-1]]),
        np.column_stack([one, labels.lengths - one]),
    )
    return spans.gather(labels.values, firsts.repeat(2)).to_lists()
