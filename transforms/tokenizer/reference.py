"""The reference engine, Hugging Face `tokenizers`. It defines the right ids.

No other module imports that library. For a SentencePiece model, `sentencepiece` takes its place.
"""

import functools
import itertools
import json
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import tokenizers

from transforms.core import user_cache
from transforms.core.ragged import Ragged, arrow_parts, offsets_of, runs, with_slack
from transforms.tokenizer.bpe import visible
from transforms.tokenizer.spec import Definition, Frame, Slot
from transforms.tokenizer.steps import (
    Step,
    is_byte_level,
    post_processor_steps,
    pre_tokenizer_steps,
)

VERSION = tokenizers.__version__

_BATCH_BYTES = 2**20  # An encoding takes some hundred times the memory of its text.
# Python, but not Unicode, takes the separators from 0x1C to 0x1F for whitespace.
_SPACES = "Ġ\t\n\v\f\r" + "".join(filter(str.isspace, map(chr, range(0x20, 0x3001))))
_NO_MODEL = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}


class Aligned(NamedTuple):
    """Ids, and for each the characters and the word that it came from, in the same layout.

    Attributes:
        spans: A token's start and end, as the halves of one integer.
        opening_spans: The same for a token that opens a window, where the post-processor would
            take a leading space for one that it had added, and leave it in.
    """

    ids: Ragged
    spans: Ragged
    opening_spans: Ragged
    words: Ragged | None = None

    @classmethod
    def join(cls, parts: Sequence[Aligned]) -> Aligned:
        return cls._combined(parts, Ragged.join)

    def tokens(self, index: int) -> list[tuple[int, ...]]:
        """The id, span, opening span and any word of each token of one text."""
        spans = (halves(each.item(index)) for each in (self.spans, self.opening_spans))
        words = [self.words.item(index)] if self.words else []
        return list(map(tuple, np.column_stack([self.ids.item(index), *spans, *words]).tolist()))

    def replaced(self, indices: np.ndarray, texts: Aligned) -> Aligned:
        return self._combined([self, texts], lambda both: both[0].replaced(indices, both[1]))

    @staticmethod
    def _combined(parts: Sequence[Aligned], combine: Callable[[Any], Ragged]) -> Aligned:
        ids, spans, opening, words = zip(*parts, strict=True)
        inner, are_same = combine(spans), all(map(operator.is_, spans, opening, strict=True))
        opening_spans = inner if are_same else combine(opening)
        return Aligned(combine(ids), inner, opening_spans, words[0] and combine(words))


def halves(spans: np.ndarray) -> np.ndarray:
    """A line for each span, with its start and end."""
    return spans.view(np.int32).reshape(-1, 2)


class ReferenceEngine:
    def __init__(self, definition: Definition, split_special_tokens: bool) -> None:
        self._tokenizer = _build(definition, split_special_tokens)

    def encode(self, texts: pa.Array) -> Ragged:
        encode = self._tokenizer.encode_batch_fast
        return Ragged.join([_ids(batch) for batch in self._batches(encode, texts)])

    def encode_one(self, text: str) -> list[int]:
        """Through the batch call, which lets other threads run meanwhile."""
        return self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def align(self, texts: pa.Array, with_words: bool = False) -> Aligned:
        parts, spans, kept, words = [], [], [], []
        keeps_space = keeps_first_space(post_processor_steps(self._component("post_processor")))
        for batch in self._batches(self._tokenizer.encode_batch, texts):
            parts.append(_ids(batch))
            spans.append(_flat(itertools.chain.from_iterable(each.offsets for each in batch)))
            words.append(_flat(encoding.word_ids for encoding in batch))
            if keeps_space:
                kept.append(_flat(itertools.chain.from_iterable(map(_kept_spaces, batch))))
        opening = inner = np.concatenate(spans).reshape(-1, 2)
        if keeps_space:
            opening = inner - np.concatenate(kept).reshape(-1, 2) * (inner[:, :1] > 0)
        ids = Ragged.join(parts)
        as_integers = (with_slack(each.ravel().view(np.int64)) for each in (inner, opening))
        inner_spans, opening_spans = (Ragged(each, ids.offsets) for each in as_integers)
        word_ids = Ragged(with_slack(*words), ids.offsets) if with_words else None
        return Aligned(ids, inner_spans, opening_spans, word_ids)

    def measure(self, word: bytes) -> list[tuple[int, int]] | None:
        """The first and last byte of each token that the model makes of a word, if it can tell."""
        if not (model := self._tokenizer.model):
            return None
        text = visible(word) if self._is_byte_level else word.decode()
        places = _char_numbers(text) if self._is_byte_level else range(len(word))
        spans = (token.offsets for token in model.tokenize(text))
        return [(places[start], places[end - 1]) for start, end in spans]

    @functools.cached_property
    def _is_byte_level(self) -> bool:
        return is_byte_level(pre_tokenizer_steps(self._component("pre_tokenizer")))

    def _component(self, name: str) -> dict[str, Any]:
        component = getattr(self._tokenizer, name)
        return {name: component and json.loads(component.__getstate__())}

    def token_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def token(self, id_: int) -> str | None:
        return self._tokenizer.id_to_token(id_)

    @staticmethod
    def _batches(encode: Callable[..., list[Any]], texts: pa.Array) -> Iterable[list[Any]]:
        for start, end in runs(arrow_parts(texts)[1], _BATCH_BYTES):
            yield encode(texts[start:end].to_pylist(), add_special_tokens=False)


def canonical(text: str) -> dict[str, Any]:
    """A `tokenizer.json` as the reference holds it once loaded: every key spelled out."""
    try:
        return json.loads(tokenizers.Tokenizer.from_str(text).to_str())
    except Exception as error:  # The library raises nothing more specific.
        raise ValueError(str(error)) from error


def decoder(text: str) -> Callable[[list[int]], str]:
    """From ids back to text, special tokens included, by a `tokenizer.json`."""
    tokenizer = tokenizers.Tokenizer.from_str(text)
    return functools.partial(tokenizer.decode, skip_special_tokens=False)


def canonical_components(components: dict[str, Any]) -> dict[str, Any]:
    return canonical(json.dumps({"model": _NO_MODEL, **components}))


@functools.lru_cache(maxsize=32)
def normalizer(config: str) -> Callable[[str], str]:
    built = _with_only(normalizer=json.loads(config)).normalizer
    return str if built is None else built.normalize_str


@functools.lru_cache(maxsize=32)
def origins(normalizer: str) -> Callable[[str], list[int]]:
    """For each byte that a normalizer makes of a text, a byte of the character that it is from."""
    apart = {
        "type": "Split",
        "pattern": {"Regex": r"[\s\S]"},
        "behavior": "Isolated",
        "invert": False,
    }
    tokenizer = _with_only(normalizer=json.loads(normalizer), pre_tokenizer=apart)

    def of(text: str) -> list[int]:
        starts = list(itertools.accumulate((len(char.encode()) for char in text), initial=0))
        spans = tokenizer.encode(text).offsets
        return [
            starts[spans[n][0]] for n in _char_numbers(tokenizer.normalizer.normalize_str(text))
        ]

    return of


def pre_tokenizer(config: str) -> Callable[[str], list[tuple[int, int]]]:
    split = _with_only(pre_tokenizer=json.loads(config)).pre_tokenizer.pre_tokenize_str
    return lambda text: [span for _, span in split(text)]


def frame(post_processor: dict[str, Any] | None, is_pair: bool, special_tokens: bool) -> Frame:
    """Finds what any post-processor does by watching it at work on texts of two words."""
    tokenizer = _with_only(post_processor=post_processor, pre_tokenizer={"type": "Whitespace"})
    added = tokenizer.num_special_tokens_to_add(is_pair) if special_tokens else 0
    tokenizer.enable_truncation(added + 1 + is_pair)
    first = tokenizer.encode("a a", "a a" if is_pair else None, add_special_tokens=special_tokens)
    windows = [first, *first.overflowing]
    slots = []
    for at, (id_, text) in enumerate(zip(first.ids, first.sequence_ids, strict=True)):
        if first.special_tokens_mask[at]:
            slots.append(Slot(token=id_, type_id=first.type_ids[at]))
        else:
            later = next(window for window in windows if window.word_ids[at] == 1)
            slots.append(Slot(None, text or 0, first.type_ids[at], later.type_ids[at]))
    return tuple(slots)


def keeps_first_space(processing: list[Step]) -> bool:
    return any(step.get("trim_offsets") and step.get("add_prefix_space") for step in processing)


def spaces_around(token: str) -> tuple[int, int]:
    """How many characters a post-processor that trims offsets takes off each end of a token."""
    return len(token) - len(token.lstrip(_SPACES)), len(token) - len(token.rstrip(_SPACES))


@functools.lru_cache(maxsize=4)
def _build(definition: Definition, split_special_tokens: bool) -> Any:
    if definition.model_type == "SentencePiece":
        return _build_sentencepiece(definition.parsed(), split_special_tokens)
    if definition.model_type != "Unigram":
        tokenizer = tokenizers.Tokenizer.from_str(definition.text())
    else:  # Its JSON parser rounds some scores the wrong way, which flips ties.
        components, added, model = user_cache.remembered(
            (_build.__name__, definition), lambda: _unigram_parts(definition.parsed())
        )
        tokenizer = _with_only(**components)
        tokenizer.model = tokenizers.models.Unigram(*model)
        _add_tokens(tokenizer, added)
    tokenizer.encode_special_tokens = split_special_tokens
    return tokenizer


def _unigram_parts(parsed: dict[str, Any]) -> tuple[dict[str, Any], list[Step], tuple[Any, ...]]:
    model, added = parsed.pop("model"), parsed.pop("added_tokens")
    arguments = list(map(tuple, model["vocab"])), model["unk_id"], model["byte_fallback"]
    return parsed, added, arguments


def _build_sentencepiece(definition: dict[str, Any], split_special_tokens: bool) -> Any:
    from transforms.tokenizer.sentence_piece_library import SentencePieceTokenizer  # Seldom needed.

    added = definition["added_tokens"]
    if all(token["special"] and split_special_tokens for token in added):
        return SentencePieceTokenizer(definition, None)
    finder = _with_only(model={"type": "WordLevel", "vocab": {"": 0}, "unk_token": ""})
    _add_tokens(finder, added)
    finder.encode_special_tokens = split_special_tokens
    return SentencePieceTokenizer(definition, finder)


def _add_tokens(tokenizer: tokenizers.Tokenizer, tokens: list[Step]) -> None:
    settings = ({key: token[key] for key in token.keys() - {"id"}} for token in tokens)
    tokenizer.add_tokens([tokenizers.AddedToken(**each) for each in settings])


def _kept_spaces(encoding: Any) -> list[tuple[bool, bool]]:
    """A text's first token has kept its space already."""
    return [(False, False), *map(_kept_space, encoding.tokens[1:])][: len(encoding)]


@functools.lru_cache(maxsize=2**16)
def _kept_space(token: str) -> tuple[bool, bool]:
    """Whether the start, and the end, of a token's trimmed span move back over one space."""
    has_one = spaces_around(token)[0] == 1
    return has_one, has_one and len(token) == 1


def _char_numbers(text: str) -> list[int]:
    """For each byte, the character that it belongs to."""
    return [number for number, char in enumerate(text) for _ in char.encode()]


def _with_only(**components: Any) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(json.dumps({"model": _NO_MODEL, **components}))


def _ids(encodings: list[Any]) -> Ragged:
    values = with_slack(_flat(encoding.ids for encoding in encodings))
    return Ragged(values, offsets_of([len(encoding) for encoding in encodings]))


def _flat(lists: Iterable[Iterable[int]]) -> np.ndarray:
    return np.fromiter(itertools.chain.from_iterable(lists), np.int32)
