"""A prompt with a chosen and a rejected answer, as TRL's preference and reward trainers take."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.chat import Conversation, Example
from transforms.core.errors import RecordError, UsageError
from transforms.core.options import option
from transforms.core.ragged import Ragged, common_prefixes
from transforms.recipes import trainers
from transforms.recipes.chat_encoding import EscapedText, align_texts, encode_texts, escape_example
from transforms.recipes.chat_labels import compute_labels
from transforms.recipes.conversations import Converse, Templates
from transforms.recipes.defaults import Defaults
from transforms.recipes.examples import Batch, Encoding, Examples
from transforms.recipes.prompts import Continued, WithPrompt, mask_prefixes
from transforms.recipes.text_or_messages import TextOrMessages, replaced
from transforms.recipes.trainers import TrainerContext
from transforms.rows import frames
from transforms.rows.columns import Texts
from transforms.rows.layout import Column, Content, Sequence
from transforms.rows.patterns import joined
from transforms.rows.spans import Spans
from transforms.rows.windows import Truncation
from transforms.tokenizer import Spec, Tokenizer

_PROMPT, _ANSWERS = "prompt", ("chosen", "rejected")
_SPACE = ord(" ")
_UNMASKED_TURN = "unmasked_turn"
_UP_TO_LAST_PUNCTUATION = r"(?s)\A(?P<prompt>.*[\n.:?!。：？！])"
_FOR_DPO = """
class DPOTrainer(trl.DPOTrainer):
    def _prepare_dataset(self, dataset, *_):  # TRL's own would look for text to tokenize.
        return dataset

args = trl.DPOConfig("checkpoints", max_length=None)
trainer = DPOTrainer(model, args=args, train_dataset=rows, processing_class=tokenizer)"""


_REMOVE_PADDING = """
def remove_padding(row):  # TRL's collators add their own, and would take this for text.
    masks = {key.replace("attention_mask", "ids"): row[key] for key in row if "_attention" in key}
    return {key: list(itertools.compress(row[key], mask)) for key, mask in masks.items()}

rows = rows.map(remove_padding)
"""
_FOR_CUSTOM_TRAINER = """\
# TRL's trainers ignore chosen_labels and rejected_labels, and would learn the masked tokens.
# Use a trainer that sums log-probabilities only where the label is not -100."""


class _RenderedAnswer(NamedTuple):
    prompt: EscapedText
    full_text: EscapedText
    example: Example


_NO_ANSWER = _RenderedAnswer(EscapedText(""), EscapedText(""), Example("", [], []))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preferences(WithPrompt):
    name: ClassVar[str] = "preferences"
    required: ClassVar[tuple[str, ...]] = ("chosen_field", "rejected_field")
    answer_flags: ClassVar[tuple[str, ...]] = required
    stops_for: ClassVar[tuple[str, ...]] = (*WithPrompt.stops_for, _UNMASKED_TURN)
    remarks: ClassVar[dict[str, str]] = WithPrompt.remarks | {
        "same_answers": "have the same chosen and rejected answer, and so teach nothing",
        "no_prompt": "have no prompt (--prompt_field names one)",
    }

    chosen_field: str | None = option(None, name, "The better answer: text or messages.")
    rejected_field: str | None = option(None, name, "The worse answer.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs("as_chat", "prompt_field")

    def choose(self, defaults: Defaults) -> None:
        # TRL's collators would take a tokenizer's own padding for text.
        if not self.pad_to_multiple_of:
            defaults.default("padding", "none")
        super().choose(defaults)

    def advice(self, spec: Spec) -> list[str]:
        warning = "TRL's collators pad for themselves, and would take this job's padding for text."
        return super().advice(spec) + [warning] * (self.padding != "none")

    @property
    def sequences(self) -> list[Sequence]:
        return list(map(Sequence, [*[_PROMPT] * self._has_prompt, *_ANSWERS]))

    @property
    def offered(self) -> list[Column]:
        return [
            column
            for name in (_PROMPT, *_ANSWERS)
            for column in (
                Column(f"{name}_ids", Content.IDS, name, name),
                Column(f"{name}_attention_mask", Content.MASK, name),
                Column(f"{name}_length", Content.LENGTH, name),
            )
        ] + [Column(f"{name}_labels", Content.LABELS, name, "trained") for name in _ANSWERS]

    def usual_columns(self, tokenizer: Tokenizer) -> list[str]:
        contents = [Content.IDS, *[Content.MASK] * (self.padding != "none")]
        return [column.name for column in self.offered if column.content in contents]

    def format_trainer(self, context: TrainerContext) -> str:
        if self.writes(Content.LABELS):
            return _FOR_CUSTOM_TRAINER
        code = _FOR_DPO if self._has_prompt else trainers.format_trl_trainer("Reward")
        is_masked = self.padding != "none" and self.writes(Content.MASK)
        return _REMOVE_PADDING + code if is_masked else code

    def get_model_input_lengths(self, lengths: dict[str, np.ndarray]) -> np.ndarray:
        return lengths.get(_PROMPT, 0) + np.maximum(*(lengths[name] for name in _ANSWERS))

    def split_key(self, table: pa.Table) -> Iterable[pa.Array]:
        """Without `prompt_field`, the prompt of two texts is their common complete sentences."""
        (keys,) = super().split_key(table)
        if self.prompt_field:
            return [keys]
        chosen, rejected = self.parts(table)
        common_texts = _common_start(chosen.texts, rejected.texts)
        prompts = pc.struct_field(pc.extract_regex(common_texts, _UP_TO_LAST_PUNCTUATION), [0])
        prompts = replaced(
            prompts, list(chosen.messages), keys.take(pa.array(chosen.messages, pa.int64()))
        )
        return [pc.coalesce(prompts, keys)]

    def check(self, tokenizer: Tokenizer) -> None:
        super().check(tokenizer)
        label_columns = [f"{name}_labels" for name in _ANSWERS]
        if self.writes(Content.LABELS) and not set(label_columns) <= set(self.columns):
            raise UsageError(
                f"--columns must include both {' and '.join(label_columns)}, or neither."
            )

    def encode(self, batch: Batch) -> Examples:
        parts = self.parts(batch.table)
        chats = self.chats(batch, parts)
        answers = dict(zip(_ANSWERS, self._from_texts(batch, parts, chats), strict=True))
        labels: dict[str, Ragged] = {}
        if self.writes(Content.LABELS):
            labels = {name: mask_prefixes(ids, seams) for name, (ids, _, seams) in answers.items()}
        if chats:
            indices = np.array(chats)
            chat_answers = self._from_chats(batch, parts, chats)
            for name, (answer, answer_labels) in zip(_ANSWERS, chat_answers, strict=True):
                answers[name] = answers[name].replaced(indices, answer)
                if answer_labels:
                    labels[name] = labels[name].replaced(indices, answer_labels)
        chosen, rejected = answers.values()

        shared = common_prefixes(chosen.ids, rejected.ids)
        longer = np.maximum(chosen.ids.lengths, rejected.ids.lengths)
        batch.remark("same_answers", shared == longer)
        if self.truncation != "none" and self.truncation_side == "right":
            batch.reasons.add(
                (shared >= self.max_length) & (shared < longer),
                "nothing_to_learn",
                f"has answers that differ only beyond --max_length={self.max_length}",
            )
        if self._has_prompt:
            batch.remark("no_prompt", np.minimum(chosen.seams, rejected.seams) <= chosen.openings)
            return Examples(self._apart(batch, answers, labels, shared))
        return Examples(
            {
                name: self.truncated(
                    _between(ids, 0, ids.lengths, labels.get(name)), openings, self.max_length or 0
                )
                for name, (ids, openings, _) in answers.items()
            }
        )

    @property
    def _has_prompt(self) -> bool:
        return not self.columns or any(
            each.sequence == _PROMPT and each.name in self.columns for each in self.offered
        )

    def _from_texts(
        self, batch: Batch, parts: list[TextOrMessages], chats: list[int]
    ) -> list[Continued]:
        """An answer starts where its tokens leave those of the prompt alone, as in TRL."""
        *given, chosen, rejected = (replaced(part.texts, chats, "") for part in parts)
        prompts = batch.ids(given[0] if given else _common_start(chosen, rejected))
        wholes = (batch.ids(joined(*given, answer)) for answer in (chosen, rejected))
        return [self.continued(batch, ids, common_prefixes(prompts, ids), chats) for ids in wholes]

    def _from_chats(
        self, batch: Batch, parts: list[TextOrMessages], chats: list[int]
    ) -> list[tuple[Continued, Ragged | None]]:
        """Return each answer's tokens and, if the job writes them, its labels."""
        writes_labels = self.writes(Content.LABELS)

        def render(index: int, converse: Converse, templates: Templates) -> list[_RenderedAnswer]:
            roles = ["user", "assistant", "assistant"][-len(parts) :]
            messages = [
                part.as_messages(index, role) for part, role in zip(parts, roles, strict=True)
            ]
            answers = []
            for record in _pair(converse, *messages):
                if self._has_prompt and not writes_labels:
                    _require_only_replies(record)
                template = templates(record)
                prompt, example = template.prompted(record)
                escaped = escape_example(batch.tokenizer, template, example)
                # A reward model reads all that the template prints. Others stop at the stop token.
                end = example.learned[-1][1] if self._has_prompt else len(example.text)
                prompt_text = escaped._replace(text=escaped.text[: len(prompt)])
                full_text = escaped._replace(text=escaped.text[:end])
                answers.append(_RenderedAnswer(prompt_text, full_text, example))
            return answers

        rendered = self.render(batch, chats, render)
        results: list[tuple[Continued, Ragged | None]] = []
        for number in range(len(_ANSWERS)):
            answers = [rendered[i][number] if i in rendered else _NO_ANSWER for i in chats]
            prompt_ids = encode_texts(batch, [answer.prompt for answer in answers], chats)
            texts = [answer.full_text for answer in answers]
            labels = None
            if writes_labels:
                aligned = align_texts(batch, texts, chats)
                ids = aligned.ids
                examples = [answer.example for answer in answers]
                labels = compute_labels(batch.tokenizer, aligned, examples)
            else:
                ids = encode_texts(batch, texts, chats)
            openings = self.count_opening_tokens(batch.tokenizer, ids)
            results.append((Continued(ids, openings, common_prefixes(prompt_ids, ids)), labels))
        return results

    def _apart(
        self,
        batch: Batch,
        answers: dict[str, Continued],
        labels: dict[str, Ragged],
        shared: np.ndarray,
    ) -> dict[str, Encoding]:
        """The prompt with either answer fits `max_length`."""
        chosen, rejected = answers.values()
        seams, most = np.min([chosen.seams, rejected.seams, shared], axis=0), self.max_length or 0
        rests = {
            name: _between(ids, seams, ids.lengths, labels.get(name))
            for name, (ids, *_) in answers.items()
        }
        prompt_room, truncation = seams, Truncation()
        if self.truncation != "none" and self.truncation_side == "right":
            truncation = Truncation((most - seams).clip(0))
            batch.reasons.add(
                seams >= most, "too_long", f"has a prompt that fills --max_length={most}"
            )
        elif self.truncation != "none":
            prompt_room = most - (np.maximum(chosen.ids.lengths, rejected.ids.lengths) - seams)
            batch.reasons.add(
                prompt_room < np.minimum(seams, chosen.openings + 1),
                "too_long",
                f"has an answer that leaves its prompt no room in --max_length={most}",
            )
        prompt = self.truncated(_between(chosen.ids, 0, seams), chosen.openings, prompt_room)
        return {_PROMPT: prompt} | {
            name: Encoding(texts, frames.BARE, truncation) for name, texts in rests.items()
        }


def _between(
    ids: Ragged, starts: np.ndarray | int, ends: np.ndarray, labels: Ragged | None = None
) -> Texts:
    firsts = ids.offsets[:-1] + starts
    pools: dict[str, np.ndarray] = {Content.IDS: ids.values}
    if labels:
        pools[Content.LABELS] = labels.values
    return Texts(
        pools,
        firsts[:, None],
        (ends - starts)[:, None],
        follows_prompt=isinstance(starts, np.ndarray),
    )


def _require_only_replies(record: Conversation) -> None:
    """Reject an answer with text that must not be learned, because nothing would mask it."""
    for message in record.messages[record.prompt_length :]:
        if message.role != "assistant" or not message.is_learned:
            raise RecordError(
                _UNMASKED_TURN,
                f"has an answer with a tool result, a question or a masked reply in "
                f"{message.place}, which a trainer would learn: add chosen_labels and "
                "rejected_labels to --columns, or move that turn to the prompt",
            )


def _common_start(some: pa.Array, others: pa.Array) -> pa.Array:
    """In whole characters. A last space goes with the answers, as it does in their tokens."""
    texts = Ragged.from_arrow(some)
    starts, sizes = texts.offsets[:-1], common_prefixes(texts, Ragged.from_arrow(others))
    for _ in range(3):  # The most bytes that continue a character.
        sizes -= (sizes < texts.lengths) & ((texts.values[starts + sizes] & 0xC0) == 0x80)
    sizes -= (sizes > 0) & (texts.values[starts + sizes - 1] == _SPACE)
    common = Spans.of_grid(starts[:, None], sizes[:, None]).gather(texts.values)
    return common.to_binary().view(pa.large_string())


def _pair(converse: Converse, *parts: list[Any]) -> list[Conversation]:
    """The conversation with each answer. The messages that both start with are the prompt."""
    *given, chosen, rejected = parts
    pair = [converse(given[0] if given else [], completion=each) for each in (chosen, rejected)]
    if any(not said.messages or said.messages[-1].role != "assistant" for said in pair):
        raise RecordError(
            "trailing_turns", "has an answer that does not end with a reply: cut it there"
        )
    turns = zip(*(said.messages[:-1] for said in pair), strict=False)
    prompt = tuple(one for one, _ in itertools.takewhile(lambda m: m[0].said == m[1].said, turns))
    answers = [said.messages[len(prompt) :] for said in pair]
    if all(m.role == "system" for m in prompt) or any(a[0].role != "assistant" for a in answers):
        raise RecordError(
            "no_prompt", "has answers that do not follow the same messages: give both one prompt"
        )
    return [pair[0]._replace(messages=prompt + own, prompt_length=len(prompt)) for own in answers]
