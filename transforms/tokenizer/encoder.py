"""Text to ids, on the fast engine where it is exact and on the reference engine otherwise."""

import copy
import functools
import threading
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core import user_cache
from transforms.core.ragged import Ragged, allocate, arrow_parts
from transforms.tokenizer.aliases import Aliases
from transforms.tokenizer.fast.alignment import Aligner, Conventions
from transforms.tokenizer.fast.engine import FastEngine, HandedOver
from transforms.tokenizer.fast.locating import Locator, Route
from transforms.tokenizer.fast.program import Program
from transforms.tokenizer.fast.stage import UnsupportedError
from transforms.tokenizer.reference import VERSION, Aligned, ReferenceEngine
from transforms.tokenizer.spec import Definition, Spec, special_tokens

Engine = Literal["fast", "reference"]
type Texts = Sequence[str] | pa.Array | pa.ChunkedArray

_BUILDING = threading.Lock()  # Threads that start together share one build.


class AliasedTokenizer(NamedTuple):
    tokenizer: Tokenizer
    aliases: Aliases


class Tokenizer:
    """Encodes batches of text. Threads can share it, and its cache.

    Attributes:
        fallback: What kept the fast engine from running this tokenizer, if anything did.
    """

    def __init__(
        self, spec: Spec, engine: Engine = "fast", handed_over: HandedOver | None = None
    ) -> None:
        if engine not in ("fast", "reference"):
            raise ValueError(f"engine must be 'fast' or 'reference', not {engine!r}.")
        self.spec = spec
        with _BUILDING:
            built = (
                _program(spec.definition, spec.split_special_tokens) if engine == "fast" else None
            )
        self._handed_over = handed_over or HandedOver()
        self._fast = FastEngine(built, self._handed_over) if isinstance(built, Program) else None
        self.fallback = built if isinstance(built, str) else None
        self._aliased_tokenizers: dict[frozenset[str], AliasedTokenizer] = {}

    def __reduce__(self) -> tuple[type, tuple[Spec, Engine]]:
        return Tokenizer, (self.spec, self.engine)

    @property
    def engine(self) -> Engine:
        return "fast" if self._fast else "reference"

    @property
    def handed_over(self) -> int:
        """Bytes of this thread's text that went to the reference library."""
        return self._handed_over.size

    @functools.cached_property
    def reference(self) -> ReferenceEngine:
        with _BUILDING:
            return ReferenceEngine(self.spec.definition, self.spec.split_special_tokens)

    def encode(self, texts: Texts) -> pa.ListArray:
        """The ids of each text as `list<int32>`, with no special tokens, truncation or padding."""
        return self.ids(_checked(texts)).to_lists()

    def ids(self, texts: pa.Array, min_ids: int | None = None) -> Ragged:
        """As `encode`, for valid Arrow strings. It may stop in a text once it has `min_ids` ids."""
        if not len(texts):
            return Ragged(allocate(0, np.int32), np.zeros(1, np.int64))
        if not self._fast:
            self._handed_over.size += text_bytes(texts)
            return self.reference.encode(texts)
        return self._fast.encode_starts(texts, min_ids) if min_ids else self._fast.encode(texts)

    def align(self, texts: pa.Array, with_words: bool = False) -> Aligned:
        """Ids with their offsets."""
        if not len(texts):
            spans = Ragged(allocate(0, np.int64), np.zeros(1, np.int64))
            return Aligned(self.ids(texts), spans, spans, self.ids(texts) if with_words else None)
        if not self._aligner:
            return self._align_by_reference(texts, with_words)
        aligned, lost = self._aligner.align(texts, with_words)
        if len(lost):
            return aligned.replaced(lost, self._align_by_reference(texts.take(lost), with_words))
        return aligned

    def token_id(self, token: str) -> int | None:
        added = self.spec.added
        return added[token] if token in added else self.reference.token_id(token)

    @functools.cached_property
    def is_special(self) -> np.ndarray:
        """By id. The unknown token does not count, as it stands for text."""
        spec = self.spec
        special = {spec.added[token] for token in special_tokens(spec.definition)}
        return np.isin(np.arange(spec.largest_id + 1), list(special - {spec.unknown_id}))

    @functools.cached_property
    def sanitized_tokens(self) -> frozenset[str]:
        """The tokens that stay text in every conversation, by the job's or the config's setting."""
        is_sanitized = self.spec.split_special_tokens or self.spec.sanitizes_chat
        return frozenset(special_tokens(self.spec.definition) if is_sanitized else ())

    def get_aliased(self, protected_tokens: frozenset[str]) -> AliasedTokenizer:
        """Return a tokenizer that reads `protected_tokens` as text. It is built on first use."""
        if protected_tokens not in self._aliased_tokenizers:
            aliases = Aliases.from_tokens(self.spec, protected_tokens)
            tokenizer = Tokenizer(aliases.spec, self.engine, self._handed_over)
            self._aliased_tokenizers[protected_tokens] = AliasedTokenizer(tokenizer, aliases)
        return self._aliased_tokenizers[protected_tokens]

    @functools.cached_property
    def _aligner(self) -> Aligner | None:
        if not self._fast:
            return None
        spec, model = self.spec, self._fast.program.model

        def build() -> tuple[Route, Conventions | None]:
            parsed = spec.definition.parsed()
            return Route.build(parsed, spec.split_special_tokens, model), Conventions.build(parsed)

        with _BUILDING:
            key = Route, spec.definition, spec.split_special_tokens, VERSION
            route, conventions = user_cache.remembered(key, build)
        locator = Locator(
            route, model, lambda word: self.reference.measure(word), self._handed_over
        )
        return conventions and Aligner(locator, conventions)

    def _align_by_reference(self, texts: pa.Array, with_words: bool) -> Aligned:
        self._handed_over.size += text_bytes(texts)
        return self.reference.align(texts, with_words)


def text_bytes(texts: pa.Array) -> int:
    offsets = arrow_parts(texts)[1]
    return int(offsets[-1] - offsets[0])


@functools.lru_cache(maxsize=4)
def _program(definition: Definition, split_special_tokens: bool) -> Program | str:
    def build() -> Program | str:
        try:
            return Program.build(definition.parsed(), split_special_tokens)
        except UnsupportedError as error:
            return str(error)

    # In a copy, NumPy puts the large tables on huge pages.
    return copy.deepcopy(user_cache.remembered((definition, split_special_tokens, VERSION), build))


def _checked(texts: Texts) -> pa.Array:
    if isinstance(texts, str):
        raise TypeError("encode takes a batch of texts: write encode([text]).")
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        texts = pa.array(texts, pa.large_string())
    elif texts.type not in (pa.string(), pa.large_string(), pa.string_view()):
        raise TypeError(f"encode takes strings, not {texts.type}.")
    else:
        try:  # Arrow does not check what it is given, and the kernels rely on whole characters.
            texts.validate(full=True)
        except pa.ArrowInvalid as error:
            raise ValueError(f"encode takes valid UTF-8: {error}") from error
    if texts.null_count:
        raise ValueError(f"Text {texts.is_null().to_pylist().index(True)} is null.")
    texts = texts.cast(pa.large_string())
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
