"""A target for the whole row: one class, any number of classes, or a score."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Iterable
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.core.columns import list_lengths
from transforms.core.errors import UsageError
from transforms.core.options import option
from transforms.core.ragged import Ragged, offsets_of, with_slack
from transforms.formats.fields import IF_LABELS_ARE_LISTS, WRONG_TYPE, Fields, Kind
from transforms.recipes import trainers
from transforms.recipes.class_names import WithClassNames
from transforms.recipes.examples import Annotation, Batch, Examples, RecordBatch
from transforms.recipes.recipe import LABELS, ClassNames, Feature
from transforms.recipes.text import Text
from transforms.recipes.trainers import TrainerContext
from transforms.rows.layout import NO_CLASS, Column, Content
from transforms.rows.reasons import Reasons
from transforms.rows.splits import TRAIN
from transforms.rows.values import as_lists, as_strings

_NAME = "classes"
_FRACTION = re.compile(r"-?\d*\.\d+(e[-+]?\d+)?")
_OTHER_TYPES = " For a score, give --label_type float instead; for lists, add --label_type multi."
_COLUMNS = {
    "class": (Content.CLASS, "class"),
    "multi": (Content.CLASSES, "classes"),
    "float": (Content.SCORE, "score"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithLabel(WithClassNames):
    """The label of any recipe that can have one."""

    label_field: str | None = option(None, _NAME, "A class, by name or by index.")
    label_type: Literal["class", "multi", "float"] = option(
        "class", _NAME, "'multi' takes a list of classes, and 'float' a number."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs("label_names", "label_field")
        if self.label_type != "class":
            self.needs("label_type", "label_field")
        if self.label_type == "float" and self.label_names:
            raise UsageError("--label_type=float has no classes: leave --label_names out.")

    @property
    def other_fields(self) -> Fields:
        kind = Kind.LIST if self.label_type == "multi" else Kind.LABEL
        return {self.label_field: kind} if self.label_field else {}

    def for_input(self, class_names: ClassNames) -> Self:
        has_classes = self.label_field and self.label_type != "float"
        advice = _OTHER_TYPES if self.label_type == "class" else ""
        return self.named_as_in("label_field", class_names, advice) if has_classes else self

    @property
    def label_columns(self) -> list[Column]:
        content, role = _COLUMNS[self.label_type]
        return [Column(LABELS, content, role=role, names=self.label_names)] * bool(self.label_field)

    @property
    def targets(self) -> list[str]:
        return [column.name for column in self.label_columns]

    def format_trainer(self, context: TrainerContext) -> str:
        return trainers.format_transformers_trainer("WithPadding")

    def validate_targets(self, batch: RecordBatch) -> None:
        self.labels(batch)

    def validate_samples(self, read_samples: Callable[[], Iterable[pa.Table]]) -> None:
        super().validate_samples(read_samples)
        if not (path := self.label_field) or self.label_type == "float":
            return
        if self.label_type == "class":
            labels = (as_strings(table, path) for table in read_samples())
            self.require_zero_based_indices(path, labels)
            return

        def read_lists() -> Iterable[pa.Array]:
            return (as_lists(table, path, Reasons()) for table in read_samples())

        self.require_zero_based_indices(path, (lists.flatten() for lists in read_lists()))
        if len(self.label_names) == 2:
            _refuse_binary_vectors(path, read_lists())

    def labels(self, batch: RecordBatch) -> dict[str, Annotation]:
        if not self.label_field:
            return {}
        if self.label_type == "multi":
            return {LABELS: self._vectors(batch, self.label_field)}
        spelled, is_missing = _spelled(batch, self.label_field)
        if self.label_type == "class":
            stand_ins = [] if batch.split == TRAIN else [NO_CLASS]
            values, unknown = self.class_ids(spelled, stand_ins, _advice)
            values[is_missing] = NO_CLASS  # -1 may be a class's name too.
            batch.reasons.adopt(unknown, np.arange(len(values)))
        else:
            values = _numbers(spelled)
            batch.reasons.add(
                ~np.isfinite(values),
                WRONG_TYPE,
                lambda n: f"has the label {spelled[n].as_py()[:80]!r}, which is no finite float32",
            )
        return {LABELS: lambda windows, _: values[windows.examples]}

    def _vectors(self, batch: RecordBatch, path: str) -> Annotation:
        """They are made for a shard at a time: with many classes, a block's would not fit."""
        lists, count = as_lists(batch.table, path, batch.reasons), len(self.label_names)
        ids, unknown = self.class_ids(lists.flatten())
        classes = Ragged(with_slack(ids), offsets_of(list_lengths(lists)))
        owners = np.arange(len(lists)).repeat(classes.lengths)
        batch.reasons.adopt(unknown, owners)
        zeros, ones = (np.bincount(owners[ids == flag], minlength=len(lists)) for flag in (0, 1))
        batch.reasons.add(
            (classes.lengths == count) & (zeros + ones == count) & (np.maximum(zeros, ones) > 1),
            WRONG_TYPE,
            f"has a vector of 0 and 1 in {path!r}, which must list the names or indices of classes",
        )

        def vectors(examples: np.ndarray) -> pa.Array:
            own, rows = classes.take(examples), np.zeros((len(examples), count), np.float32)
            rows[np.arange(len(examples)).repeat(own.lengths), own.flat] = 1
            return Ragged(rows.ravel(), np.arange(len(examples) + 1) * count).to_lists()

        return lambda windows, _: vectors(windows.examples)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classes(WithLabel, Text):
    name: ClassVar[str] = _NAME
    required: ClassVar[tuple[str, ...]] = ("label_field",)
    supports: ClassVar[tuple[Feature, ...]] = ("overflow",)

    @property
    def target_columns(self) -> list[Column]:
        return self.label_columns

    def encode(self, batch: Batch) -> Examples:
        return dataclasses.replace(super().encode(batch), annotations=self.labels(batch))


def _refuse_binary_vectors(path: str, list_samples: Iterable[pa.Array]) -> None:
    """With two classes, only other records can tell the vector [0, 1] from a list of indices."""
    list_count = 0
    for lists in list_samples:
        labels = set(lists.flatten().unique().to_pylist())
        if not labels <= {"0", "1", "0.0", "1.0"} or (list_lengths(lists) != 2).any():
            return
        list_count += len(lists)
    if list_count:
        raise UsageError(
            f"Every sampled value of {path!r} has two numbers that are 0 or 1, so they seem to be "
            "multi-hot vectors. --label_type multi needs lists of class names or indices."
        )


def _advice(label: str) -> str:
    """For one that is no class."""
    if label in (str(NO_CLASS), str(float(NO_CLASS))):
        return " (for records without labels, leave --label_field out)"
    if _FRACTION.fullmatch(label):
        return " (for a score, give --label_type float)"
    return IF_LABELS_ARE_LISTS if label.startswith("[") else ""


def _spelled(batch: RecordBatch, path: str) -> tuple[pa.Array, np.ndarray]:
    """The labels as text, and which are missing. Only outside `train` can one be, and it is -1."""
    if batch.split == TRAIN:
        return as_strings(batch.table, path), np.zeros(len(batch.table), bool)
    spelled = as_strings(batch.table, path, null="")  # An empty cell is a CSV's null.
    is_missing = pc.equal(spelled, "")
    no_class = pa.scalar(str(NO_CLASS), spelled.type)
    return pc.if_else(is_missing, no_class, spelled), is_missing.to_numpy(False)


def _numbers(spelled: pa.Array) -> np.ndarray:
    """NaN for what is not a number."""

    def number(text: str) -> float:
        with contextlib.suppress(ValueError):
            return float(text) if "_" not in text else math.nan
        return math.nan

    try:
        numbers = spelled.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        numbers = np.array(list(map(number, spelled.to_pylist())))
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32)
