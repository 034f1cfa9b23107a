"""A normalizer as a table of what each character becomes, taken from the reference."""

import dataclasses
import functools
import json
from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import copy, load
from transforms.core.jit import kernel
from transforms.core.ragged import Ragged
from transforms.tokenizer import reference
from transforms.tokenizer.fast import contexts, probes, traces
from transforms.tokenizer.fast.contexts import JOINS, KNOWN, RANK, UNKNOWN, Context
from transforms.tokenizer.fast.edits import room_for
from transforms.tokenizer.fast.stage import ANY, Parts, Seams, UnsupportedError
from transforms.tokenizer.fast.utf8 import char_at

_CR, _LF, _SPACE = b"\r\n "
_LONG_PART = 2**8  # Bytes. If a longer one is in doubt, it pays to find the words that are.


@functools.cache
def char_map(config_json: str) -> CharMap:
    match config := json.loads(config_json):
        case {"type": "BertNormalizer", "strip_accents": strip, "lowercase": lowercase}:
            decomposes = lowercase if strip is None else strip
            context = contexts.stripping() if decomposes else contexts.none()
        case {"type": "Lowercase" | "StripAccents" | "Nmt"}:
            context = contexts.none()
        case {"type": "NFD" | "NFKD"}:
            context = contexts.reordering()
        case {"type": "NFC" | "NFKC"}:
            context = contexts.composing()
        case {"type": "Precompiled", "precompiled_charsmap": charsmap} if charsmap:
            context = contexts.graphemes(charsmap)
        case _:
            raise UnsupportedError(f"this {config['type']} normalizer")
    images = probes.images(config, KNOWN)
    line_end = reference.normalizer(config_json)("\r\n")
    if line_end not in (images[_CR] + images[_LF], images[_CR]):
        raise UnsupportedError(f"a {config['type']} normalizer with a rule for CR LF")
    table = Ragged.of([image.encode() for image in images])
    sizes = Ragged.of([char.encode() for char in probes.characters(KNOWN)]).lengths
    return CharMap(
        config=config_json,
        images=table,
        edges=np.array(
            [(ord(image[0]), ord(image[-1])) if image else (ANY, ANY) for image in images], np.int32
        ),
        growth=int(np.ceil(table.lengths / sizes).max()),
        context=context,
        by_grapheme=config["type"] == "Precompiled",
        merges_line_end=line_end == images[_CR],
    )


class _Draft(NamedTuple):
    result: Ragged
    trace: np.ndarray
    suspects: np.ndarray


@dataclasses.dataclass(frozen=True)
class CharMap:
    """Rewrites each character on its own, and has the reference redo the words in doubt.

    Attributes:
        edges: The first and last code point of each character's image.
        growth: The most by which the size of a text can multiply.
        by_grapheme: The context is judged in the input. For Unicode's forms it is judged in the
            result: one that is in the form already is the only right one.
        merges_line_end: CR LF is one grapheme, which becomes what CR does.
    """

    config: str
    images: Ragged
    edges: np.ndarray
    growth: int
    context: Context
    by_grapheme: bool
    merges_line_end: bool

    def apply(self, parts: Parts) -> None:
        text = words = parts.text
        draft = self._draft(text, parts)
        if text.lengths[draft.suspects].max(initial=0) > _LONG_PART:
            words = _before_spaces(text)
            draft = self._draft(words, parts)
        result, trace = self._redone(words, draft, parts) if len(draft.suspects) else draft[:2]
        if words is not text:
            result = result.grouped(words.offsets.searchsorted(text.offsets))
        parts.rewrite(result, trace)

    def seams_after(self, seams: Seams) -> Seams:
        before, after = seams.before.clip(0, KNOWN - 1), seams.after.clip(0, KNOWN - 1)
        first, last = self.edges[after, 0], self.edges[before, 1]
        traits = self.context.traits
        traits_before = traits[before] | traits[self.edges[before, 0].clip(0, KNOWN - 1)]
        traits_after = traits[after] | traits[first.clip(0, KNOWN - 1)]
        is_certain = (before == seams.before) & (traits_before & (RANK | JOINS | UNKNOWN) == 0)
        if self.by_grapheme:  # A control character is a grapheme of its own.
            traits_after[after < _SPACE] = 0
        return Seams(
            np.where(is_certain, last, ANY).astype(np.int64),
            first.astype(np.int64),
            safe=(after == seams.after)
            & (first != ANY)
            & (traits_after == 0)
            & ~(self.merges_line_end & seams.within(["\r\n"])),
        )

    def _draft(self, text: Ragged, parts: Parts) -> _Draft:
        result, trace = room_for(text, text.size * self.growth), parts.new_trace()
        _map(self.images, self.merges_line_end, text, result, trace)
        suspects = self.context.suspects(text if self.by_grapheme else result)
        if self.by_grapheme and len(trace):
            # The reference charges a dropped grapheme to the character before it. Where there is
            # none, it miscounts all the rest of the text.
            dropped = traces.dropped(trace)
            items = text.offsets.searchsorted(dropped, "right") - 1
            parts.lose(dropped[dropped == text.offsets[items]])
            suspects = np.union1d(suspects, items)
        return _Draft(result, trace, suspects)

    def _redone(self, words: Ragged, draft: _Draft, parts: Parts) -> tuple[Ragged, np.ndarray]:
        doubtful, normalize = words.take(draft.suspects), reference.normalizer(self.config)
        texts = [word.decode() for word in doubtful.to_bytes()]
        parts.handed_over += doubtful.size
        right = Ragged.of([normalize(text).encode() for text in texts])
        result = draft.result.replaced(draft.suspects, right)
        if not len(draft.trace):
            return result, draft.trace
        origins = map(reference.origins(self.config), texts)
        by_word = dict(zip(draft.suspects.tolist(), origins, strict=True))
        return result, traces.redone(draft.trace, words, draft.result, result, by_word)


def _before_spaces(text: Ragged) -> Ragged:
    """No normalizer looks back across the start of a space."""
    is_start = text.values[: text.offsets[-1] + 1] == _SPACE
    is_start[: text.offsets[0]], is_start[text.offsets] = False, True
    return Ragged(text.values, np.flatnonzero(is_start))


@kernel
def _map(
    images: Ragged, merges_line_end: bool, parts: Ragged, result: Ragged, trace: np.ndarray
) -> None:
    text, size = parts.values, 0
    for part in range(len(parts.offsets) - 1):
        at, end = parts.offsets[part], parts.offsets[part + 1]
        while at < end:
            char, width = char_at(text, at)
            if char < KNOWN:
                image, image_end = load(images.offsets, char), load(images.offsets, char + 1)
                written = copy(images.values, image, image_end, result.values, size)
            else:
                written = copy(text, at, at + width, result.values, size)
            if char == _CR and merges_line_end and at + 1 < end and text[at + 1] == _LF:
                width += 1
            if len(trace) and written - size != width:
                traces.note_change(trace, (size, written), (at, at + width))
            at, size = at + width, written
        result.offsets[part + 1] = size
