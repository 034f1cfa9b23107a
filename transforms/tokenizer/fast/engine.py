"""Runs a program: whole texts are cut into pieces, and only new pieces go through the stages."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.core.ragged import Ragged, arrow_parts, runs
from transforms.tokenizer.fast.bpe import BPE
from transforms.tokenizer.fast.cache import Cache
from transforms.tokenizer.fast.matches import Split
from transforms.tokenizer.fast.program import Program
from transforms.tokenizer.fast.stage import Encode, Parts, Stage

CACHE_ENTRIES = 2**20
_BYTES_PER_ID = 8  # More than in most text. A text that has more is encoded in full.
_BATCH_BYTES = 2**21  # Large enough to hide Python's share, small enough to stay in the L3 cache.


class HandedOver(threading.local):
    """Bytes of each thread's text that went to the reference library."""

    size = 0


def batches(texts: pa.Array) -> Iterator[Ragged]:
    """The offsets of each start at 0."""
    for start, end in runs(arrow_parts(texts)[1], _BATCH_BYTES):
        values, offsets = Ragged.from_arrow(texts[start:end])
        yield Ragged(values[offsets[0] :], offsets - offsets[0])


class FastEngine:
    """Threads can share one, and then each gains from the pieces that the others have seen."""

    def __init__(
        self, program: Program, handed_over: HandedOver, cache_entries: int = CACHE_ENTRIES
    ) -> None:
        self.program, self._handed_over = program, handed_over
        self._pieces = Cache(cache_entries)
        has_words = any(isinstance(stage, Split) for stage in program.piece_stages)
        self._words = (
            Cache(-(-cache_entries // 4)) if has_words and isinstance(program.model, BPE) else None
        )

    def encode(self, texts: pa.Array) -> Ragged:
        """The ids of each of one or more texts."""
        stages = self.program.text_stages
        return Ragged.join(
            [self._run(stages, each, self._encode_pieces) for each in batches(texts)]
        )

    def encode_starts(self, texts: pa.Array, min_ids: int) -> Ragged:
        """At least the first `min_ids` ids of each text, mostly without reading the rest."""
        *whole_text_stages, cuts = self.program.text_stages
        limit, lengths = min_ids * _BYTES_PER_ID, np.diff(arrow_parts(texts)[1])
        if whole_text_stages or np.minimum(lengths, limit).sum() > lengths.sum() / 2:
            return self.encode(texts)
        starts = Parts(Ragged.from_arrow(pc.binary_slice(texts.cast(pa.large_binary()), 0, limit)))
        offsets = starts.text.offsets
        cuts.apply(starts)
        # The last piece of a shortened text may be a part of a longer one, so it is left out.
        ends = np.where(lengths > limit, starts.text.offsets[starts.firsts[1:] - 1], offsets[1:])
        with_rests = Ragged(
            starts.text.values, np.append(offsets[0], np.stack([ends, offsets[1:]], axis=1))
        )
        ids = self.encode(with_rests.take(np.arange(0, with_rests.items, 2)).to_binary())
        too_few = np.flatnonzero((ids.lengths < min_ids) & (lengths > limit))
        return ids.replaced(too_few, self.encode(texts.take(too_few))) if len(too_few) else ids

    def _encode_pieces(self, pieces: Ragged, edges: np.ndarray) -> Ragged:
        return self._pieces.encode(pieces, edges, self._encode_new_pieces)

    def _encode_new_pieces(self, pieces: Ragged) -> Ragged:
        return self._run(self.program.piece_stages, pieces, self._encode_words)

    def _encode_words(self, words: Ragged, edges: np.ndarray) -> Ragged:
        encode = self.program.model.encode
        # A new piece of many words has mostly known ones, and merging is slower than looking up.
        if self._words and words.items > 2 * len(edges):
            return self._words.encode(words, edges, encode)
        return encode(words).grouped(edges)

    def _run(self, stages: Sequence[Stage], texts: Ragged, encode_parts: Encode) -> Ragged:
        parts = Parts(texts)
        for stage in stages:
            stage.apply(parts)
        self._handed_over.size += parts.handed_over
        return parts.ids(encode_parts)
