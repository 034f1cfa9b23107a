"""What prompt-and-completion and preference records share. Each part is text or messages."""

import dataclasses
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from transforms.core.errors import Reason
from transforms.core.options import option
from transforms.core.ragged import Ragged
from transforms.formats.fields import Fields, Kind, merged
from transforms.recipes.conversations import WithChatTemplate
from transforms.recipes.examples import Batch
from transforms.recipes.recipe import EMPTY
from transforms.recipes.text_or_messages import TextOrMessages, read_part
from transforms.rows import columns, frames, windows
from transforms.rows.layout import IGNORED, Content
from transforms.rows.patterns import Pattern
from transforms.rows.spans import FILL, Spans
from transforms.tokenizer import Tokenizer

GROUP = "prompt and completion"

_PLAIN = "plain_with_context"
_PLAIN_WITH_TOOLS = Reason(
    "dropped_tools",
    "has tools, which a plain prompt does not include: give --as_chat to render them, "
    "or leave them out with --tools_field ''",
)
_PLAIN_WITH_SYSTEM_TEXT = Reason(
    "dropped_message",
    "has a system text, which a plain prompt does not include: give --as_chat to render it, "
    "or leave it out with --system_field '' and no --system_prompt",
)


class Continued(NamedTuple):
    """Prompts with their answers, special tokens included.

    Attributes:
        openings: How many tokens come before each prompt's text.
        seams: How many come before its answer.
    """

    ids: Ragged
    openings: np.ndarray
    seams: np.ndarray

    def replaced(self, indices: np.ndarray, others: Continued) -> Continued:
        openings, seams = self.openings.copy(), self.seams.copy()
        openings[indices], seams[indices] = others.openings, others.seams
        return Continued(self.ids.replaced(indices, others.ids), openings, seams)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithPrompt(WithChatTemplate):
    """`answer_flags` name what follows the prompt."""

    answer_flags: ClassVar[tuple[str, ...]]
    remarks: ClassVar[dict[str, str]] = WithChatTemplate.remarks | {
        _PLAIN: "are plain text, so that the chat template is not applied (--as_chat applies it)"
    }

    prompt_field: str | None = option(None, GROUP, "Text or messages that are not learned.")
    as_chat: bool = option(False, GROUP, "Put text through the chat template, as messages are.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.excludes("as_chat", "template", "no_special_tokens", "end_token")

    @property
    def text_fields(self) -> Fields:
        return merged(
            dict.fromkeys(each.fields, Kind.TEXT_OR_JSON) if each.is_name else each.fields
            for each in self._parts
        )

    @property
    def messages_path(self) -> str | None:
        first_part = self._parts[0]
        return first_part.slots[0].path if first_part.is_name else None

    def copy_key(self, table: pa.Table) -> Iterable[pa.Array]:
        answers = self.parts(table)
        prompt = answers.pop(0) if self.prompt_field else None
        for answer in answers:
            yield from self.make_copy_keys(table, prompt, answer)

    @property
    def has_only_chats(self) -> bool:
        return self.as_chat

    @property
    def is_ended(self) -> bool:
        return not self.as_chat

    def check(self, tokenizer: Tokenizer) -> None:
        if self.as_chat:
            self.require_template(tokenizer, "as_chat")
        self.check_template_tokens(tokenizer)
        super().check(tokenizer)

    def parts(self, table: pa.Table) -> list[TextOrMessages]:
        """The prompt, if the job has one, and then each answer."""
        return [read_part(table, pattern) for pattern in self._parts]

    def chats(self, batch: Batch, parts: list[TextOrMessages]) -> list[int]:
        """The records that go through the chat template."""
        if self.as_chat:
            return list(range(len(parts[0].texts)))
        chats = {record for part in parts for record in part.messages}
        tools, systems, variables = self.contexts(batch.table)
        has_template_options = self.chat_template or self.chat_template_kwargs
        plain_records = [index for index in range(len(batch.table)) if index not in chats]
        for index in plain_records:
            if tools[index]:
                batch.reasons.setdefault(index, _PLAIN_WITH_TOOLS)
            elif systems[index] or self.system_prompt:
                batch.reasons.setdefault(index, _PLAIN_WITH_SYSTEM_TEXT)
        batch.remark(_PLAIN, [i for i in plain_records if has_template_options or variables[i]])
        return sorted(chats)

    def continued(
        self, batch: Batch, ids: Ragged, in_prompt: np.ndarray, chats: list[int]
    ) -> Continued:
        """From the ids of texts alone, of which the first `in_prompt` are the prompt's."""
        texts, frame, _ = self.framed(batch, {Content.IDS: ids})
        batch.remark(EMPTY, in_prompt == ids.lengths)
        batch.remarks[EMPTY][chats] = False  # Their texts here only hold their places.
        opening, lengths = frames.place_of(frame, 0), texts.lengths[:, 0]
        spelled_opening = texts.starts[:, 0] - ids.offsets[:-1]
        return Continued(
            columns.gather(texts, frame, windows.uncut(texts.lengths))[Content.IDS],
            np.full(ids.items, opening),
            opening + (in_prompt - spelled_opening).clip(0, lengths),
        )

    @property
    def _parts(self) -> list[Pattern]:
        flags = (flag for flag in ("prompt_field", *self.answer_flags) if getattr(self, flag))
        return [Pattern.parse(getattr(self, flag), flag) for flag in flags]


def mask_prefixes(ids: Ragged, prefix_lengths: np.ndarray) -> Ragged:
    """Return labels that are IGNORED for the first `prefix_lengths` tokens of each text."""
    starts = np.column_stack([np.full(ids.items, FILL), ids.offsets[:-1] + prefix_lengths])
    lengths = np.column_stack([prefix_lengths, ids.lengths - prefix_lengths])
    return Spans.of_grid(starts, lengths).gather(ids.values, IGNORED)
