"""The `sentencepiece` library, behind the calls that the reference engine makes of `tokenizers`."""

import base64
import dataclasses
from collections.abc import Iterator
from typing import Any

import sentencepiece

from transforms.tokenizer.steps import SPACE_MARK

# `normalizer_spec { add_dummy_prefix: false }`. In a protocol buffer, the last value counts.
_NO_PREFIX = b"\x1a\x02\x18\x00"


@dataclasses.dataclass
class Encoding:
    ids: list[int] = dataclasses.field(default_factory=list)
    offsets: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    word_ids: list[int] = dataclasses.field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ids)

    def append(self, id_: int, span: tuple[int, int], starts_word: bool) -> None:
        self.ids.append(id_)
        self.offsets.append(span)
        self.word_ids.append(self.word_ids[-1] + starts_word if self.word_ids else 0)


class SentencePieceTokenizer:
    """`finder` is a `tokenizers` tokenizer that has the added tokens, and gives 0 for other text.

    It is None if no added token is looked for.
    """

    model = post_processor = None

    def __init__(self, definition: dict[str, Any], finder: Any) -> None:
        self._settings, self._finder = definition["sentencepiece"], finder
        file = base64.b64decode(self._settings["file"])
        self._usual = sentencepiece.SentencePieceProcessor(model_proto=file)
        self._unprefixed = sentencepiece.SentencePieceProcessor(model_proto=file + _NO_PREFIX)
        vocab = definition["model"]["vocab"]
        self._piece_ids = [vocab[self._usual.id_to_piece(n)] for n in range(len(self._usual))]
        self._ids = vocab | {token["content"]: token["id"] for token in definition["added_tokens"]}
        self._tokens = {id_: token for token, id_ in self._ids.items()}

    def token_to_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def id_to_token(self, id_: int) -> str | None:
        return self._tokens.get(id_)

    def encode_batch_fast(self, texts: list[str], add_special_tokens: bool) -> list[Encoding]:
        return [Encoding(self._ids_of(text)) for text in texts]

    def encode_batch(self, texts: list[str], add_special_tokens: bool) -> list[Encoding]:
        return list(map(self._aligned, texts))

    def _ids_of(self, text: str) -> list[int]:
        ids = []
        for token, start, end in self._parts(text):
            if token is None:
                pieces = self._processor(text, start).encode(text[start:end])
                ids += [self._piece_ids[piece] for piece in pieces]
            else:
                ids.append(token)
        return ids

    def _aligned(self, text: str) -> Encoding:
        encoding = Encoding()
        for token, start, end in self._parts(text):
            if token is not None:
                encoding.append(token, (start, end), starts_word=True)
                continue
            found = self._processor(text, start).encode_as_offset_mapping(text[start:end])
            pieces = zip(found["ids"], found["pieces"], found["offsets"], strict=True)
            for n, (id_, piece, (first, last)) in enumerate(pieces):
                # As in `tokenizers`, the prefix and each byte of a character span that character.
                span = start + first, min(start + max(last, first + 1), end)
                encoding.append(self._piece_ids[id_], span, not n or piece[0] == SPACE_MARK)
        return encoding

    def _parts(self, text: str) -> Iterator[tuple[int | None, int, int]]:
        """The id and span of each added token, and None and the span of each stretch of text."""
        if self._finder is None:
            yield None, 0, len(text)
            return
        (found,) = self._finder.encode_batch([text])
        for id_, (start, end) in zip(found.ids, found.offsets, strict=True):
            yield self._ids[self._finder.id_to_token(id_)] if id_ else None, start, end

    def _processor(self, text: str, start: int) -> Any:
        """The one for the stretch at `start`. A model that trims a space must put one back."""
        is_spaced = text.startswith((" ", SPACE_MARK), start)
        if start == 0 or (is_spaced and self._settings["trims_spaces"]):
            return self._usual
        wanted = {"always": True, "unless spaced": not is_spaced, "never": False}
        return self._usual if wanted[self._settings["prefix_after_tokens"]] else self._unprefixed
