"""What every recipe says, and the parts that most of them share."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa

from transforms.core.errors import UsageError
from transforms.core.ragged import Ragged
from transforms.filters.condition import Condition, condition
from transforms.formats.fields import Fields, Kind, merged
from transforms.recipes import trainers
from transforms.recipes.defaults import Defaults
from transforms.recipes.examples import Batch, Encoding, Examples, RecordBatch
from transforms.recipes.trainers import TrainerContext
from transforms.rows import frames, splits
from transforms.rows.columns import Texts
from transforms.rows.layout import Column, Content, Sequence
from transforms.rows.options import RowOptions, cannot_combine
from transforms.rows.patterns import Pattern
from transforms.rows.windows import Truncation
from transforms.tokenizer import Spec, Tokenizer
from transforms.tokenizer.extension import with_special_tokens
from transforms.tokenizer.spec import Frame

Feature = Literal["pack", "overflow", "megatron"]
ClassNames = Callable[[str], tuple[str, ...]]
"""The names that the input gives to the classes in a field, if any."""

INPUT = "input"
"""The sequence of a recipe that has only one."""
IDS, LABELS = "input_ids", "labels"
PIECES = "seq_lengths"
"""Packed rows have this column until they are padded, even if the job does not write it."""
SPELLED, EMPTY = "spelled_tokens", "empty_texts"
LACKS_FIELD = "lacks_field"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(RowOptions, abc.ABC):
    """A kind of job. Its fields are its flags.

    Attributes:
        name: Also the title of its flags.
        required: The flags that ask for it.
        supports: All that it can do beyond one row for each record.
        keeps_whole: Packing never splits one of its examples.
        needs_overlap: Its overflow windows overlap by default.
        holds_gil: Most of its time goes to Python, so that threads could not share the work.
        stops_for: Codes of rejection that point to a wrong flag, if most records have one.
        remarks: What a job says of some of its records. Each continues "Records that ...".
    """

    name: ClassVar[str]
    required: ClassVar[tuple[str, ...]] = ()
    supports: ClassVar[tuple[Feature, ...]] = ()
    keeps_whole: ClassVar[bool] = False
    needs_overlap: ClassVar[bool] = False
    holds_gil: ClassVar[bool] = False
    stops_for: ClassVar[tuple[str, ...]] = ()
    remarks: ClassVar[dict[str, str]] = {
        SPELLED: "spell a special token, which gets its id without --split_special_tokens",
        EMPTY: "have a text that gives no token",
        LACKS_FIELD: "are left out by --where, and have no value in one of its fields",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        for feature in ("pack", "overflow"):
            if getattr(self, feature) and (flag := self.rules_out(feature)):
                raise cannot_combine(feature, flag)
        _ = self.fields  # This parses every pattern.

    def rules_out(self, feature: Feature) -> str | None:
        """The flag that keeps this job from having a feature."""
        return None if feature in self.supports else self.required[0]

    # What it reads.

    @property
    def patterns(self) -> list[Pattern]:
        """The texts that are tokenized as they stand."""
        return []

    @property
    def text_fields(self) -> Fields:
        """If one of these is kept too, it is kept as text."""
        return merged(pattern.fields for pattern in self.patterns)

    @property
    def other_fields(self) -> Fields:
        """These are read with `rows.values`, as one that is kept too has its kept type."""
        return {}

    @property
    def kept(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.keep_fields))

    @property
    def fields(self) -> Fields:
        """All that must be read from each record."""
        split = {self.split_field: Kind.SCALAR} if self.split_field else {}
        others = {**split, **frames.tag_fields(self.template, "template")}
        kept = dict.fromkeys(self.kept, Kind.KEPT)
        tested = self.condition.fields if self.condition else {}
        return {**tested, **others, **self.other_fields, **kept, **self.text_fields}

    @property
    def condition(self) -> Condition | None:
        return condition(self.where) if self.where else None

    def texts(self, table: pa.Table) -> Iterable[pa.Array]:
        """All that a model would read of each record, in columns of plain text."""
        return [pattern.fill(table) for pattern in self.patterns]

    def copy_key(self, table: pa.Table) -> Iterable[pa.Array]:
        """Return the columns that are equal for duplicates, apart from surrounding whitespace."""
        return [*self.texts(table), frames.fill_template(self.template, table)]

    def split_key(self, table: pa.Table) -> Iterable[pa.Array]:
        """Return the columns that have each record's prompt: the model's input without its answer.

        Records with the same prompt share a split. Surrounding whitespace is ignored.
        """
        return self.texts(table)

    def validate_targets(self, batch: RecordBatch) -> None:
        """Reject the records whose label, tags or answer are invalid, without tokenizing.

        `copy_key` leaves these fields out, so a rejected record must not displace a valid copy.
        """

    def validate_samples(self, read_samples: Callable[[], Iterable[pa.Table]]) -> None:
        """Refuse options that samples of the input show to be wrong. Samples are read lazily."""
        if self.validation_fraction and not self.split_field:
            splits.require_varied_prompts(read_samples(), self.split_key, self.copy_key)

    # How its open flags are settled.

    def for_input(self, class_names: ClassNames) -> Self:
        return self

    def tokenizer(self, spec: Spec) -> Spec:
        """The tokenizer as this job runs it."""
        spec = dataclasses.replace(spec, chat_templates={}, sanitizes_chat=False)
        if self.add_special_tokens:
            spec = with_special_tokens(spec, self.add_special_tokens)
        if self.split_special_tokens:
            spec = dataclasses.replace(spec, split_special_tokens=True)
        return spec

    def choose(self, defaults: Defaults) -> None:
        defaults.truncation(self.text_count, self.keeps_whole, self.needs_overlap)
        defaults.padding()
        defaults.end_token(self.is_ended, self.get_preferred_end_token(defaults.spec))

    def get_preferred_end_token(self, spec: Spec) -> str | None:
        """Return the default `end_token`, if it is not the tokenizer's EOS or SEP."""
        return None

    def check(self, tokenizer: Tokenizer) -> None:
        """Refuses settled flags that cannot work with the tokenizer."""
        self.check_room(self.frame(tokenizer))

    def advice(self, spec: Spec) -> list[str]:
        """What the user should know before a job with these settled flags runs."""
        return []

    def check_room(self, frame: Frame) -> None:
        limit, added = self.max_length or 0, frames.added_by(frame)
        if (self.pack or self.truncation != "none") and limit <= added:
            raise UsageError(
                f"--max_length={limit} leaves no room for text beside {added} special tokens."
            )
        if self.stride and self.stride >= limit - added:
            raise UsageError(
                f"--stride={self.stride} must be less than the {limit - added} tokens of text that "
                f"--max_length={limit} leaves beside {added} special tokens."
            )

    # What it writes.

    @property
    def sequences(self) -> list[Sequence]:
        return [Sequence(INPUT)]

    @property
    def offered(self) -> list[Column]:
        """All that `--columns` can name."""
        packed = [Column(PIECES, Content.DOCUMENT_LENGTHS, INPUT)] * bool(self.pack)
        return [*token_columns(INPUT), *packed]

    @property
    def targets(self) -> list[str]:
        """The columns that are written by default beside those that a model is given."""
        return []

    def usual_columns(self, tokenizer: Tokenizer) -> list[str]:
        given = [Content.MASK, *[Content.TYPE_IDS] * tokenizer.spec.uses_type_ids]
        inputs = [sequence.name for sequence in self.sequences if sequence.is_input]
        return [
            column.name
            for column in self.offered
            if column.sequence in inputs and column.content in (Content.IDS, *given)
        ] + self.targets

    def writes(self, content: Content) -> bool:
        return content in self._written

    @functools.cached_property
    def _written(self) -> set[Content]:
        return {each.content for each in self.offered if each.name in self.columns}

    def format_trainer(self, context: TrainerContext) -> str:
        """Return the code with which the dataset card passes the rows to a trainer."""
        is_padded = self.padding != "none"
        has_labels = self.writes(Content.LABELS)
        is_masked_model = context.is_masked_model and not self.keeps_whole
        # Without labels, transformers' collator would mask an end token that is also the padding.
        if self.pack or (is_padded and self.end_token and not has_labels):
            edges = trainers.format_document_edges(
                context, self.padding_side if is_padded else None
            )
            if edges:
                return trainers.format_document_trainer(edges, is_masked_model)
        if is_masked_model:
            return trainers.format_transformers_trainer("ForLanguageModeling")
        if not is_padded:
            return trainers.format_trl_trainer("SFT")
        if has_labels:
            return trainers.format_transformers_trainer("ForSeq2Seq")
        return trainers.format_transformers_trainer("ForLanguageModeling", ", mlm=False")

    def get_model_input_lengths(self, lengths: dict[str, np.ndarray]) -> np.ndarray:
        """Return the length of the longest model input in each row, from its sequences' lengths."""
        return np.max(list(lengths.values()), axis=0)

    # How records become examples.

    @abc.abstractmethod
    def encode(self, batch: Batch) -> Examples: ...

    @property
    def text_count(self) -> int:
        """How many texts share a frame."""
        return 1

    @property
    def is_ended(self) -> bool:
        """Whether `end_token` follows each text."""
        return False

    def frame(self, tokenizer: Tokenizer) -> Frame:
        frame = tokenizer.spec.frames[self.text_count == 2, not self.no_special_tokens]
        if self.template:
            frame = frames.parse(tokenizer, self.template, "template", self.text_count)
        if not self.end_token:
            return frame
        end_id = frames.known_id(tokenizer, self.end_token, "end_token")
        return frames.ended(frame, end_id, bool(self.template))

    def truncation_in(self, frame: Frame) -> Truncation:
        if self.truncation == "none":
            return Truncation()
        room = (self.max_length or 0) - frames.added_by(frame)
        side, stride = str(self.truncation_side), self.stride or 0
        return Truncation(room, str(self.truncation), side, bool(self.overflow), stride)

    def framed(
        self, batch: Batch, *pools: dict[str, Ragged], trims_special_tokens: bool = True
    ) -> Encoding:
        """Encoded texts in the job's frame."""
        frame = self.frame(batch.tokenizer)
        encoding = in_frame(batch, Texts.of(*pools), frame, self.truncation_in(frame))
        batch.remark(EMPTY, encoding.texts.lengths.min(axis=1) == 0)
        if trims_special_tokens:
            end_id = batch.tokenizer.token_id(self.end_token) if self.end_token else None
            encoding.texts.trim_special_tokens(frame, end_id)
        # The tokens that the job added itself are meant to be spelled.
        is_unexpected = batch.tokenizer.is_special.copy()
        added_ids = [batch.tokenizer.spec.added[token] for token in self.add_special_tokens]
        is_unexpected[added_ids] = False
        batch.remark(SPELLED, encoding.texts.contain(is_unexpected))
        return encoding


def in_frame(batch: Batch, texts: Texts, frame: Frame, truncation: Truncation) -> Encoding:
    for tag in (slot.tag for slot in frame if slot.tag):
        texts.tags[tag] = frames.tag_ids(batch.tokenizer, tag, batch.table, batch.reasons)
    return Encoding(texts, frame, truncation)


def token_columns(sequence: str, prefix: str = "", role: str = "text") -> list[Column]:
    """Those that any sequence can have, by their names in transformers."""
    others = {
        "attention_mask": Content.MASK,
        "token_type_ids": Content.TYPE_IDS,
        "special_tokens_mask": Content.SPECIAL_MASK,
        "length": Content.LENGTH,
        "position_ids": Content.POSITIONS,
    }
    ids = Column(prefix + IDS, Content.IDS, sequence, role)
    return [ids, *(Column(prefix + name, content, sequence) for name, content in others.items())]


ALIGNED = [
    Column("offset_mapping", Content.OFFSETS, INPUT),
    Column("word_ids", Content.WORD_IDS, INPUT),
    Column("sequence_ids", Content.TEXT_IDS, INPUT),
]
"""Columns that say where in its text each token is from."""
LEARNED = Column(LABELS, Content.LABELS, INPUT, "trained")
