"""Lays windows of texts out between special tokens, and makes the columns that follow from that."""

import dataclasses
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from transforms.core.intrinsics import load
from transforms.core.jit import kernel
from transforms.core.ragged import Ragged, offsets_of
from transforms.rows.layout import ABSENT, IGNORED, Content
from transforms.rows.spans import FILL, Spans, counting
from transforms.rows.windows import Windows
from transforms.tokenizer.reference import Aligned
from transforms.tokenizer.spec import Frame

_OPENING_OFFSETS = "opening_offsets"
_BESIDE_SPECIAL_TOKENS: dict[str, int] = {
    Content.LABELS: IGNORED,
    Content.TAGS: IGNORED,
    Content.WORD_IDS: ABSENT,
    Content.OFFSETS: 0,
    Content.TEXT_IDS: ABSENT,
}


@dataclasses.dataclass
class Texts:
    """The encoded texts of a block.

    Attributes:
        pools: By content, the ids of all texts, and whatever else has a value for each token.
        starts, lengths: Where each text lies in the pools: a line per example, a column per text.
        tags: Each example's id for each tag of the frame.
        follows_prompt: A model reads these texts after a prompt, so it predicts their first token.
    """

    pools: dict[str, np.ndarray]
    starts: np.ndarray
    lengths: np.ndarray
    tags: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    follows_prompt: bool = False

    @classmethod
    def of(cls, *texts: dict[str, Ragged]) -> Texts:
        joined = {name: Ragged.join([text[name] for text in texts]) for name in texts[0]}
        ids = joined[Content.IDS]
        starts, lengths = (
            array.reshape(len(texts), ids.items // len(texts)).T.copy()
            for array in (ids.offsets[:-1], ids.lengths)
        )
        return cls({name: column.values for name, column in joined.items()}, starts, lengths)

    def contain(self, is_wanted: np.ndarray) -> np.ndarray:
        """Whether each example has one of some ids."""
        found = np.zeros(len(self.starts), bool)
        _find_ids(
            self.pools[Content.IDS], self.starts, self.lengths, is_wanted.view(np.uint8), found
        )
        return found

    def trim_special_tokens(self, frame: Frame, end_id: int | None) -> None:
        """Drop the tokens at the ends of each example's text that `frame` would add again.

        `end_id` is dropped however often it is repeated. Any other closing token is dropped only
        from a text that also starts with the opening token, which shows that it is preformatted.
        """
        ids = self.pools[Content.IDS]
        starts = self.starts
        lengths = self.lengths

        def find_texts_ending_in(token_id: int | None, indices: np.ndarray) -> np.ndarray:
            ends = starts[indices, -1] + lengths[indices, -1]
            return indices[(lengths[indices, -1] > 0) & (ids[ends - 1] == token_id)]

        has_opening = (lengths[:, 0] > 0) & (ids[starts[:, 0]] == frame[0].token)
        starts[:, 0] += has_opening
        lengths[:, 0] -= has_opening
        if end_id is None:
            lengths[find_texts_ending_in(frame[-1].token, np.flatnonzero(has_opening)), -1] -= 1
            return
        indices = np.arange(len(starts))
        while len(indices):
            indices = find_texts_ending_in(end_id, indices)
            lengths[indices, -1] -= 1


def row_lengths(frame: Frame, windows: Windows) -> np.ndarray:
    return windows.lengths.sum(axis=1) + len(frame) - windows.lengths.shape[1]


def gather(
    texts: Texts, frame: Frame, windows: Windows, wanted: Collection[Content] = ()
) -> dict[str, Ragged]:
    """By content: the rows' ids, and what else is `wanted` and follows from the texts."""
    shape = len(windows.examples), len(frame)
    starts, lengths = np.full(shape, FILL), np.ones(shape, np.int64)
    tokens, type_ids = np.zeros(shape, np.int32), np.empty(shape, np.int8)
    for place, slot in enumerate(frame):
        type_ids[:, place] = slot.type_id
        if slot.text is None:
            tokens[:, place] = (
                texts.tags[slot.tag][windows.examples] if slot.tag else slot.token or 0
            )
        else:
            starts[:, place] = (
                texts.starts[windows.examples, slot.text] + windows.starts[:, slot.text]
            )
            lengths[:, place] = windows.lengths[:, slot.text]
            type_ids[windows.numbers[:, slot.text] > 0, place] = slot.overflow_type_id
    spans = Spans.of_grid(starts, lengths)
    made = {
        name: spans.gather(
            pool, tokens.ravel() if name == Content.IDS else _BESIDE_SPECIAL_TOKENS[name]
        )
        for name, pool in texts.pools.items()
        if name in wanted or name == Content.IDS
    }
    if Content.OFFSETS in made:
        opens = (spans.starts != FILL) & (spans.lengths > 0)
        first_tokens = offsets_of(spans.lengths)[:-1][opens]
        made[Content.OFFSETS].values[first_tokens] = texts.pools[_OPENING_OFFSETS][
            spans.starts[opens]
        ]
    by_slot: dict[str, ArrayLike] = {
        Content.TYPE_IDS: type_ids,
        Content.SPECIAL_MASK: [slot.text is None for slot in frame],
        Content.TEXT_IDS: [ABSENT if slot.text is None else slot.text for slot in frame],
    }
    for name, values in by_slot.items():
        if name in wanted and name not in made:
            made[name] = spans.repeat(np.broadcast_to(values, shape).astype(np.int8).ravel())
    return made


def complete(
    rows: dict[str, Ragged], wanted: Collection[Content], first_position_id: int
) -> dict[str, Ragged]:
    """Adds what follows from the rows' ids, and from their documents if they are packed."""
    ids, pieces = rows[Content.IDS], rows.get(Content.DOCUMENT_LENGTHS)
    rows = {Content.LABELS: ids, **rows}
    if Content.POSITIONS in wanted:
        lengths = pieces.flat if pieces else ids.lengths
        positions = _compute_position_ids(ids.flat, lengths, first_position_id)
        rows[Content.POSITIONS] = Ragged(positions.astype(np.int32), ids.offsets)
    are_apart = Content.POSITIONS in wanted or Content.DOCUMENT_LENGTHS in wanted
    if pieces and are_apart and Content.LABELS in wanted:
        # Nothing comes before a document's first token to predict it from.
        rows[Content.LABELS] = Ragged(rows[Content.LABELS].flat.copy(), ids.offsets)
        rows[Content.LABELS].values[offsets_of(pieces.flat)[:-1]] = IGNORED
    return rows


def _compute_position_ids(ids: np.ndarray, lengths: np.ndarray, first_id: int) -> np.ndarray:
    """Number the tokens of each document from `first_id`.

    A model with a positive `first_id` does not count its pad token, whose id is `first_id - 1`.
    """
    if not first_id:
        return counting(lengths)
    pad_id = first_id - 1
    is_counted = ids != pad_id
    counts = offsets_of(is_counted)
    counts_before_document = counts[offsets_of(lengths)[:-1]].repeat(lengths)
    return (counts[1:] - counts_before_document) * is_counted + pad_id


def pools_of(aligned: Aligned) -> dict[str, Ragged]:
    return {
        Content.IDS: aligned.ids,
        Content.OFFSETS: aligned.spans,
        _OPENING_OFFSETS: aligned.opening_spans,
    } | ({Content.WORD_IDS: aligned.words} if aligned.words else {})


def has_labels(texts: Texts, windows: Windows) -> np.ndarray:
    """Whether each row has a token to learn. Its first is never predicted."""
    found = np.zeros(len(windows.examples), bool)
    starts = texts.starts[windows.examples] + windows.starts
    _find_labels(
        texts.pools[Content.LABELS], starts, windows.lengths, not texts.follows_prompt, found
    )
    return found


@kernel
def _find_ids(
    ids: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    is_wanted: np.ndarray,
    found: np.ndarray,
) -> None:
    for example in range(len(found)):
        seen = 0
        for text in range(starts.shape[1]):
            for at in range(starts[example, text], starts[example, text] + lengths[example, text]):
                seen |= load(is_wanted, load(ids, at))
        found[example] = seen != 0


@kernel
def _find_labels(
    labels: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    skips_first: bool,
    found: np.ndarray,
) -> None:
    for row in range(len(found)):
        skipped = int(skips_first)
        for text in range(starts.shape[1]):
            first, at = starts[row, text] + skipped, starts[row, text] + lengths[row, text]
            while at > first and not found[row]:  # Labels tend to come last.
                at -= 1
                found[row] = labels[at] != IGNORED
            skipped &= lengths[row, text] == 0
