"""Extractive question answering: where in each window of a context its answer lies."""

import dataclasses
import itertools
from typing import Any, ClassVar

import numpy as np

from transforms.core.errors import RecordError
from transforms.core.jit import kernel
from transforms.core.options import option
from transforms.formats.fields import Fields, Kind
from transforms.recipes import trainers
from transforms.recipes.defaults import Defaults
from transforms.recipes.examples import Batch, Examples, RecordBatch
from transforms.recipes.recipe import INPUT, Feature
from transforms.recipes.text import Text
from transforms.recipes.trainers import TrainerContext
from transforms.rows import frames
from transforms.rows.columns import Texts
from transforms.rows.layout import Column, Content
from transforms.rows.reasons import Reasons
from transforms.rows.values import as_objects
from transforms.rows.windows import Truncation, Windows, cut
from transforms.tokenizer.reference import halves
from transforms.tokenizer.spec import Frame

_NO_ANSWER = (-1, -1)
_BAD_ANSWER = "bad_answer"
_ANSWER_IN_NO_WINDOW = "answer_in_no_window"
_START, _END = "start_positions", "end_positions"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answers(Text):
    name: ClassVar[str] = "question answering"
    required: ClassVar[tuple[str, ...]] = ("answers_field", "pair_field")
    supports: ClassVar[tuple[Feature, ...]] = ("overflow",)
    needs_overlap: ClassVar[bool] = True
    remarks: ClassVar[dict[str, str]] = Text.remarks | {
        _ANSWER_IN_NO_WINDOW: "have an answer that fits no window, so that all their rows point to "
        "CLS (raise --stride or --max_length)"
    }

    answers_field: str | None = option(None, name, "SQuAD-style answers, found in the pair field.")
    id_field: str = option("id", name, "The record's id, which each row keeps. '' keeps none.")

    @property
    def other_fields(self) -> Fields:
        return {str(self.answers_field): Kind.JSON}

    @property
    def kept(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, [self.id_field, *self.keep_fields])))

    def choose(self, defaults: Defaults) -> None:
        defaults.imply("truncation", "only_second")
        defaults.default("overflow", defaults["truncation"] != "none")
        super().choose(defaults)

    @property
    def target_columns(self) -> list[Column]:
        return [Column(name, Content.INDEX, INPUT, "answer") for name in self.targets]

    @property
    def targets(self) -> list[str]:
        return [_START, _END]

    def format_trainer(self, context: TrainerContext) -> str:
        return trainers.format_transformers_trainer("WithPadding")

    @property
    def needs_offsets(self) -> bool:
        return True

    def encode(self, batch: Batch) -> Examples:
        examples, spec = super().encode(batch), batch.tokenizer.spec
        texts, frame, truncation = examples.encodings[INPUT]
        tokens, cls_id = self._tokens(batch, texts), spec.added.get(spec.roles.get("cls_token", ""))
        batch.remark(_ANSWER_IN_NO_WINDOW, _find_lost_answers(tokens, texts.lengths, truncation))
        examples.annotations = {
            _START: lambda windows, _: _positions(tokens, frame, windows, cls_id)[0],
            _END: lambda windows, _: _positions(tokens, frame, windows, cls_id)[1],
        }
        return examples

    def validate_targets(self, batch: RecordBatch) -> None:
        self._find_character_spans(batch)

    def _find_character_spans(self, batch: RecordBatch) -> np.ndarray:
        """Return the start and end of each record's first answer, and reject invalid answers."""
        answers = as_objects(batch.table, str(self.answers_field))
        contexts = self.patterns[1].fill(batch.table).to_pylist()
        spans = [_NO_ANSWER] * len(answers)
        for record, (answer, context) in enumerate(zip(answers, contexts, strict=True)):
            try:
                spans[record] = _characters(answer, context)
            except RecordError as error:
                batch.reasons.setdefault(record, error.reason)
        return np.fromiter(itertools.chain.from_iterable(spans), np.int64).reshape(-1, 2)

    def _tokens(self, batch: Batch, texts: Texts) -> np.ndarray:
        """The first and last token, within its context, of each record's first answer."""
        spans = self._find_character_spans(batch)
        found = np.full_like(spans, _NO_ANSWER)
        _overlaps(halves(texts.pools[Content.OFFSETS]), texts.starts, texts.lengths, spans, found)
        is_empty = (spans[:, 0] >= 0) & (found[:, 0] < 0)
        batch.reasons.add(is_empty, _BAD_ANSWER, "has an answer that holds no token")
        return found


def _positions(
    tokens: np.ndarray, frame: Frame, windows: Windows, cls_id: int | None
) -> np.ndarray:
    """Each row's start and end. If not all of the answer is there, both point at the CLS token."""

    def start_of(place: int) -> np.ndarray:
        texts = [slot.text for slot in frame[:place] if slot.text is not None]
        return windows.lengths[:, texts].sum(axis=1) + place - len(texts)

    in_window = tokens[windows.examples] - windows.starts[:, 1:]
    is_inside = _contains_answer(tokens, windows)
    cls = next((n for n, slot in enumerate(frame) if slot.text is None and slot.token == cls_id), 0)
    return np.where(is_inside, start_of(frames.place_of(frame, 1)) + in_window.T, start_of(cls))


def _find_lost_answers(
    tokens: np.ndarray, lengths: np.ndarray, truncation: Truncation
) -> np.ndarray:
    """Return the indices of the records that have an answer which no window contains."""
    room = np.inf if truncation.room is None else truncation.room
    indices = np.flatnonzero((tokens[:, 0] >= 0) & (lengths.sum(axis=1) > room))
    windows = cut(lengths[indices], truncation, Reasons())
    return np.delete(indices, windows.examples[_contains_answer(tokens[indices], windows)])


def _contains_answer(tokens: np.ndarray, windows: Windows) -> np.ndarray:
    """Return whether each window contains both the first and the last token of its answer."""
    indices = tokens[windows.examples] - windows.starts[:, 1:]
    return (indices[:, 0] >= 0) & (indices[:, 1] < windows.lengths[:, 1])


def _characters(answers: Any, context: str) -> tuple[int, int]:
    match answers:
        case [] | {"text": [], "answer_start": []}:
            return _NO_ANSWER
        case (
            {"text": [str(text), *_], "answer_start": [int(start), *_]}
            | [{"text": str(text), "answer_start": int(start)}, *_]
            | {"text": str(text), "answer_start": int(start)}
        ):
            if start < 0:
                raise RecordError(_BAD_ANSWER, f"has an answer that starts at {start}")
            if context[start : start + len(text)] != text:
                raise RecordError(
                    _BAD_ANSWER,
                    f"has the answer {text[:80]!r} at {start}, "
                    f"where its context has {context[start : start + len(text)][:80]!r}",
                )
            return start + len(text) - len(text.lstrip()), start + len(text.rstrip())
    raise RecordError(
        _BAD_ANSWER, 'has answers that are not like {"text": [...], "answer_start": [...]}'
    )


@kernel
def _overlaps(
    offsets: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    spans: np.ndarray,
    found: np.ndarray,
) -> None:
    for record in range(len(spans)):
        start, end = spans[record, 0], spans[record, 1]
        for token in range(lengths[record, 1] if start < end else 0):
            at = starts[record, 1] + token
            if offsets[at, 1] > start and offsets[at, 0] < end:
                if found[record, 0] < 0:
                    found[record, 0] = token
                found[record, 1] = token
