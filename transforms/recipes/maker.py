"""Runs a recipe on a block of records: screen, encode, window, and frame or pack."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core.ragged import Ragged
from transforms.recipes.examples import Batch, Examples
from transforms.recipes.parts import Part, name_columns, pack_block
from transforms.recipes.screening import NO_VERDICTS, Screening, Verdicts
from transforms.recipes.settings import Settings
from transforms.rows import columns, sharding, splits, windows
from transforms.rows.layout import Content
from transforms.rows.origins import as_columns, take
from transforms.rows.packing import Documents
from transforms.rows.reasons import Reasons
from transforms.rows.values import as_kept
from transforms.rows.windows import Windows
from transforms.tokenizer import Tokenizer
from transforms.tokenizer.guard import Guard


class Made(NamedTuple):
    """What became of a block's records. See `Screening` for `reasons` and `matches`."""

    parts: list[Part]
    reasons: Reasons
    counts: collections.Counter[str]
    matches: dict[int, tuple[str, int]]


class _Encoded(NamedTuple):
    """Attributes run along the screened records, but for `records`, which has each example's."""

    examples: Examples
    records: np.ndarray
    cuts: dict[str, Windows]
    is_used: np.ndarray
    tokens: np.ndarray


class RowMaker:
    def __init__(self, tokenizer: Tokenizer, settings: Settings) -> None:
        self.settings = settings
        self._tokenizer, self.guards = tokenizer, (Guard(), Guard())
        self._recipe, self._layout = settings.recipe, settings.layout

    @property
    def notes(self) -> list[str]:
        reason = self._tokenizer.fallback
        slow = f"The reference engine ran this tokenizer, as the fast one lacks {reason}."
        return [*self._tokenizer.spec.departures, *[slow] * bool(reason)]

    def make(
        self,
        table: pa.Table,
        split: str = splits.TRAIN,
        verdicts: Verdicts = NO_VERDICTS,
        origins: np.ndarray | None = None,
    ) -> Made:
        screened, parts = Screening(self._recipe, table, split, verdicts), []
        if len(screened.table):
            encoded, own = self._encode(screened, split), take(origins, screened.indices)
            for name, members in screened.splits.items():
                times = screened.times * (members & encoded.is_used)
                screened.counts[f"tokens_in_{name}"] = int(encoded.tokens @ times)
                # Each epoch has rows of its own, so that no row holds a document twice.
                max_copy_count = verdicts.max_copy_count if name == splits.TRAIN else 1
                for start, end in itertools.pairwise(sorted({0, *np.unique(times).tolist()})):
                    epochs = range(start, end)
                    parts += self._parts(
                        name, screened, encoded, times >= end, own, epochs, max_copy_count
                    )
        return Made(parts, screened.reasons, screened.counts, screened.matches)

    def measure(self, table: pa.Table, verdicts: Verdicts) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the records that would be in `train`, and the tokens that each gives."""
        screened = Screening(self._recipe, table, splits.TRAIN, verdicts)
        screened.keep(screened.is_train)
        if not len(screened.table):
            return screened.indices, screened.indices
        encoded = self._encode(screened, splits.TRAIN)
        return screened.indices[encoded.is_used], encoded.tokens[encoded.is_used]

    def _encode(self, screened: Screening, split: str) -> _Encoded:
        """Also counts, and rejects."""
        count, limits = len(screened.table), self._recipe.limits
        batch = Batch(screened.table, split, self._tokenizer, *self.guards, limits.min_ids)
        examples = self._run_recipe(batch)
        records = np.arange(count) if examples.records is None else examples.records
        lengths = np.zeros(count, np.int64)
        np.maximum.at(lengths, records, examples.lengths)
        is_out = screened.by_length(lengths, batch.reasons)
        cuts = self._cut(examples, records, batch.reasons)
        screened.reject(batch.reasons, is_out)
        is_used = batch.reasons.spared(count) & ~is_out
        times = screened.times * is_used
        screened.counts.update(
            batch.counts,
            truncated_rows=int((_is_cut(examples, cuts) * times[records]).sum()),
            extra_rows=int(times[records].sum() - is_used.sum()),
            **{key: int((of & is_used).sum()) for key, of in batch.remarks.items()},
        )
        return _Encoded(
            examples, records, cuts, is_used, self._tokens(examples, records, cuts, count)
        )

    def _tokens(
        self, examples: Examples, records: np.ndarray, cuts: dict[str, Windows], count: int
    ) -> np.ndarray:
        """In the rows of each record. Only the first sequence can have several windows."""
        (first, *_), tokens = cuts, np.zeros(count, np.int64)
        rows = cuts[first].examples
        for name in (each.name for each in self._layout.sequences if each.is_input):
            lengths = columns.row_lengths(examples.encodings[name].frame, cuts[name])
            np.add.at(tokens, records[rows], lengths if name == first else lengths[rows])
        return tokens

    def _parts(
        self,
        split: str,
        screened: Screening,
        encoded: _Encoded,
        is_chosen: np.ndarray,
        origins: np.ndarray | None,
        epochs: range,
        max_copy_count: int,
    ) -> list[Part]:
        first = next(iter(encoded.cuts.values()))
        chosen = first.rows(is_chosen[encoded.records[first.examples]])
        owners = encoded.records[chosen.examples]
        if self._recipe.pack:
            documents = self._documents(encoded.examples, chosen, take(origins, owners))
            return [
                part
                for epoch in epochs
                for part in pack_block(self.settings, split, documents, epoch, max_copy_count)
            ]
        framed = self._framed(screened.table, owners, encoded, chosen, take(origins, owners))
        parts = [Part(split, make, screened.indices[records]) for make, records in framed]
        return parts * len(epochs)

    def _run_recipe(self, batch: Batch) -> Examples:
        handed_over = self._tokenizer.handed_over
        examples = self._recipe.encode(batch)
        batch.counts["reference_bytes"] = self._tokenizer.handed_over - handed_over
        batch.counts["reference_blocks"] |= self._tokenizer.engine == "reference"
        return examples

    def _cut(self, examples: Examples, records: np.ndarray, reasons: Reasons) -> dict[str, Windows]:
        """The windows of each sequence. An example that cannot be used rejects its record."""
        cuts, faults, recipe = {}, Reasons(), self._recipe
        for name, (texts, frame, truncation) in examples.encodings.items():
            cuts[name] = windows.cut(texts.lengths, truncation, faults)
            if Content.LABELS in texts.pools:
                faults.add(
                    ~columns.has_labels(texts, cuts[name]),
                    "nothing_to_learn",
                    "has nothing left to learn: no token of a reply is in its row"
                    + " (try a larger --max_length, or the other --truncation_side)"
                    * (truncation.room is not None),
                )
            if recipe.pack and recipe.keeps_whole:
                _require_whole(columns.row_lengths(frame, cuts[name]), recipe.max_length, faults)
        reasons.adopt(faults, records)
        return cuts

    def _framed(
        self,
        table: pa.Table,
        owners: np.ndarray,
        encoded: _Encoded,
        chosen: Windows,
        origins: np.ndarray | None,
    ) -> Iterator[tuple[Callable[[], pa.Table], np.ndarray]]:
        layout, examples, (first, *others) = self._layout, encoded.examples, encoded.cuts
        cuts = {first: chosen} | {name: encoded.cuts[name].rows(chosen.examples) for name in others}

        def rows(start: int, end: int) -> pa.Table:
            own = {name: each.rows(slice(start, end)) for name, each in cuts.items()}
            made = {each.name: self._gather(examples, each.name, own) for each in layout.sequences}
            ids = {name: contents[Content.IDS] for name, contents in made.items()}
            annotations = examples.annotations.items()
            found = name_columns(layout, made) | {
                name: annotate(own[first], ids)
                for name, annotate in annotations
                if name in layout.names
            }
            kept = {name: as_kept(table, name).take(owners[start:end]) for name in layout.kept}
            kept |= as_columns(take(origins, np.arange(start, end)))
            return pa.table({name: found[name] for name in layout.names if name in found} | kept)

        lengths = {
            name: columns.row_lengths(examples.encodings[name].frame, cuts[name]) for name in cuts
        }
        sizes = sharding.other_bytes(layout, table)[owners]
        for start, end in sharding.ranges(layout, self._recipe, lengths, sizes):
            yield functools.partial(rows, start, end), owners[start:end]

    def _documents(
        self, examples: Examples, chosen: Windows, origins: np.ndarray | None
    ) -> Documents:
        ((texts, frame, _),) = examples.encodings.values()
        wanted = [column.content for column in self._layout.columns]
        return Documents(columns.gather(texts, frame, chosen, wanted), examples.row_frame, origins)

    def _gather(
        self, examples: Examples, sequence: str, cuts: dict[str, Windows]
    ) -> dict[str, Ragged]:
        texts, frame, _ = examples.encodings[sequence]
        wanted = [column.content for column in self._layout.of(sequence)]
        contents = columns.gather(texts, frame, cuts[sequence], wanted)
        return columns.complete(contents, wanted, self.settings.first_position_id)


def _is_cut(examples: Examples, cuts: dict[str, Windows]) -> np.ndarray | bool:
    """Whether each example loses a token. With overflow, none does."""
    lost = [
        (cuts[name].lengths < texts.lengths).any(axis=1)
        for name, (texts, _, truncation) in examples.encodings.items()
        if not truncation.overflow
    ]
    return np.any(lost, axis=0)


def _require_whole(lengths: np.ndarray, most: int | None, faults: Reasons) -> None:
    faults.add(
        lengths > most,
        "too_long",
        lambda n: (
            f"has {lengths[n]} tokens, and is never split across rows of {most} "
            "(--truncation longest_first cuts it)"
        ),
    )
