"""A resolved tokenizer as plain data: all that a worker needs, with no hub and no other file."""

import dataclasses
import functools
import json
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from transforms.core import user_cache
from transforms.storage import Location


class Slot(NamedTuple):
    """A place in a row: a special token, a tag, or else the first (0) or second (1) text.

    Attributes:
        tag: A token that each record completes, such as `<2{lang}>`.
        overflow_type_id: The text's type id in windows after the first.
    """

    token: int | None = None
    text: int | None = None
    type_id: int = 0
    overflow_type_id: int = 0
    tag: str | None = None


Frame = tuple[Slot, ...]
# These fields affect no row, or affect rows only through a job's resolved settings.
_FIELDS_OUTSIDE_DIGEST = (
    "departures",
    "revision",
    "target_template",
    "first_position_id",
    "model_max_length",
)


@dataclasses.dataclass(frozen=True)
class Definition:
    """A `tokenizer.json` as the reference writes it, compressed, here or in a file.

    Python reads its Unigram scores exactly; the reference's own parser does not. For a
    SentencePiece model it has one more block: see `sentence_piece`.
    """

    digest: str
    model_type: str
    size: int
    packed: bytes | Location = dataclasses.field(repr=False, compare=False)

    @classmethod
    def of(cls, definition: dict[str, Any]) -> Definition:
        text = json.dumps(definition, ensure_ascii=False, separators=(",", ":")).encode()
        return cls(
            xxhash.xxh3_128_hexdigest(text),
            "SentencePiece" if "sentencepiece" in definition else definition["model"]["type"],
            len(text),
            pa.compress(text, "zstd", True),
        )

    def compressed(self) -> bytes:
        return self.packed.read() if isinstance(self.packed, Location) else self.packed

    def text(self) -> str:
        return pa.decompress(self.compressed(), self.size, "zstd", asbytes=True).decode()

    def parsed(self) -> dict[str, Any]:
        return json.loads(self.text())


@functools.lru_cache(maxsize=4)
def special_tokens(definition: Definition) -> tuple[str, ...]:
    def find_tokens() -> tuple[str, ...]:
        entries = definition.parsed()["added_tokens"]
        return tuple(entry["content"] for entry in entries if entry["special"])

    return user_cache.remembered((special_tokens.__name__, definition), find_tokens)


@dataclasses.dataclass(frozen=True)
class Spec:
    """A tokenizer.

    Attributes:
        frames: What the post-processor makes of a text, by (is a pair, adds special tokens).
        roles: Special tokens by role, such as `pad_token`.
        added: The id of each added token.
        settings: Truncation and padding settings that apply unless the job says otherwise.
        defaults: Those that apply only once the job asks to truncate or pad.
        chat_templates: Those that it has by name, beside the usual `chat_template`.
        sanitizes_chat: Special tokens that a conversation spells are text.
        departures: Sentences on how the ids depart from those of transformers' `AutoTokenizer`.
        revision: The hub commit of the tokenizer or, if that is local, of its vocabulary.
        target_template: The special tokens around a target text, if the tokenizer has a target
            mode. See `target_mode`.
        first_position_id: The position id that the model assigns to a sequence's first token.
        model_max_length: The maximum number of tokens in a model input.
    """

    name: str
    definition: Definition
    frames: dict[tuple[bool, bool], Frame]
    roles: dict[str, str]
    added: dict[str, int]
    unknown_id: int | None
    largest_id: int
    uses_type_ids: bool
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    chat_template: str | None = None
    chat_templates: dict[str, str] = dataclasses.field(default_factory=dict)
    sanitizes_chat: bool = False
    split_special_tokens: bool = False
    departures: tuple[str, ...] = ()
    revision: str | None = None
    target_template: str | None = None
    first_position_id: int = 0
    model_max_length: int | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any], definition_file: Location) -> Spec:
        frames = {
            tuple(key): tuple(Slot(*slot) for slot in frame) for key, frame in stored["frames"]
        }
        definition = Definition(**stored["definition"], packed=definition_file)
        fields: dict[str, Any] = stored | {"frames": frames, "definition": definition}
        fields["departures"] = tuple(stored.get("departures", ()))
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        """Everything but the definition's content."""
        definition = {
            name: value for name, value in vars(self.definition).items() if name != "packed"
        }
        return vars(self) | {"frames": list(self.frames.items()), "definition": definition}

    @property
    def digest(self) -> str:
        """Changes with anything that could change a row, but not with where the files are."""
        content = self.to_json() | {"name": None}
        for name in _FIELDS_OUTSIDE_DIGEST:
            del content[name]
        for name in ("chat_templates", "sanitizes_chat"):  # Format version 1 had neither.
            if not content[name]:
                del content[name]
        return xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())

    def stored_at(self, file: Location) -> Spec:
        """A light copy that reads its definition from `file`, which keeps job graphs small."""
        definition = dataclasses.replace(self.definition, packed=file)
        return dataclasses.replace(self, definition=definition)
