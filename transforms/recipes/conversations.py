"""The flags and the steps that all recipes with a chat template share."""

import abc
import dataclasses
import datetime
import functools
import itertools
import json
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from transforms.chat import ChatTemplate, Conversation, TrainOn, conversation
from transforms.chat.limits import TEMPLATE_LIMIT
from transforms.chat.renderer import RESERVED
from transforms.chat.tool_calls import read_tools, system_naming
from transforms.core.columns import make_empty_strings
from transforms.core.errors import RecordError, UsageError
from transforms.core.objects import parsed, strings_in, to_json
from transforms.core.options import option
from transforms.core.ragged import Ragged
from transforms.formats.fields import Fields, Kind, get_unconverted_path
from transforms.recipes.chat_context import (
    SYSTEM_FIELD,
    TOOLS_FIELD,
    VARIABLES_FIELD,
    ContextPaths,
    Contexts,
    list_context_paths,
    read_contexts,
)
from transforms.recipes.conversation_keys import CopyKey, make_copy_key, make_split_keys
from transforms.recipes.defaults import FIRST_RUN, Defaults
from transforms.recipes.examples import Batch, Encoding
from transforms.recipes.message_keys import count_unused_message_keys
from transforms.recipes.recipe import Recipe
from transforms.recipes.text_or_messages import TextOrMessages, replaced
from transforms.rows import frames
from transforms.rows.columns import Texts
from transforms.rows.values import canonical
from transforms.rows.windows import Truncation
from transforms.tokenizer import Spec, Tokenizer, chat_templates
from transforms.tokenizer.spec import Slot, special_tokens

Converse = Callable[..., Conversation]
"""As `conversation`, with one record's tools and system text filled in."""
Templates = Callable[..., ChatTemplate]
"""The template for one record's conversation, or with `is_reference` the reference's."""

GROUP = "chat"
SPELLED_TURN_TOKENS = "spelled_turn_tokens"


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithChatTemplate(Recipe):
    stops_for: ClassVar[tuple[str, ...]] = (
        "no_template",
        "template_refused",
        TEMPLATE_LIMIT,
        "unlocated_reply",
        "dropped_message",
        "dropped_reasoning",
        "dropped_tool_call",
        "dropped_tools",
    )
    remarks: ClassVar[dict[str, str]] = Recipe.remarks | {
        SPELLED_TURN_TOKENS: "spell a token that opens or closes a turn, which stays text",
        "several_rows": "became several rows, as the chat template drops text from earlier replies",
        "tools_in_system": "define their tools in their system text, so that the chat template "
        "is not given them again",
        "tools_twice": "name all their tools in their system text, and may now define them twice "
        "(--tools_field '' prints only that text)",
        "no_reasoning": "have no <think> block or reasoning field for --drop_reasoning "
        "to leave out",
    }

    tools_field: str = option(
        TOOLS_FIELD, GROUP, "A conversation's tool definitions, if it has any. '' reads none."
    )
    system_field: str = option(
        SYSTEM_FIELD, GROUP, "A conversation's system text, if it has one. '' reads none."
    )
    system_prompt: str | None = option(None, GROUP, "For records that have no system text.")
    chat_template: str | None = option(
        None, GROUP, "A file, one of the tokenizer's named templates, or another tokenizer."
    )
    chat_template_kwargs: str | None = option(
        None, GROUP, """Its variables, as JSON: '{"enable_thinking": false}'."""
    )
    chat_date: str | None = option(
        None, GROUP, "YYYY-MM-DD, if the template prints a date. Default: the job's first day."
    )
    drop_reasoning: bool = option(False, GROUP, "Leave the replies' reasoning out.")

    def __post_init__(self) -> None:
        if isinstance(self.chat_template_kwargs, dict):
            object.__setattr__(self, "chat_template_kwargs", json.dumps(self.chat_template_kwargs))
        if isinstance(self.chat_date, datetime.date):  # As TOML reads one.
            object.__setattr__(self, "chat_date", str(self.chat_date))
        super().__post_init__()
        if self.chat_template_kwargs is not None:
            variables = parsed(self.chat_template_kwargs)
            if not isinstance(variables, dict):
                raise UsageError(
                    f"--chat_template_kwargs {self.chat_template_kwargs!r} is not a JSON object, "
                    """such as '{"enable_thinking": false}'."""
                )
            object.__setattr__(self, "chat_template_kwargs", json.dumps(variables, default=str))
        try:
            _date(self.chat_date)
        except ValueError:
            raise UsageError(f"--chat_date must be YYYY-MM-DD, not {self.chat_date!r}.") from None

    @property
    def other_fields(self) -> Fields:
        paths = itertools.chain.from_iterable(self._context_paths)
        return dict.fromkeys(paths, Kind.OPTIONAL)

    @property
    def fields(self) -> Fields:
        """A kept field is read twice, as a struct changes its nulls, numbers and order of keys."""
        kept_paths = [path for path in self.other_fields if path in self.kept]
        unconverted = dict.fromkeys(map(get_unconverted_path, kept_paths), Kind.OPTIONAL)
        return {**super().fields, **unconverted}

    @property
    @abc.abstractmethod
    def messages_path(self) -> str | None:
        """The path of the field that has the first messages, unless that is a pattern."""

    @functools.cached_property
    def _context_paths(self) -> ContextPaths:
        return list_context_paths(self.messages_path or "", self.tools_field, self.system_field)

    @abc.abstractmethod
    def parts(self, table: pa.Table) -> list[TextOrMessages]:
        """What each record says, beside its `contexts`."""

    def texts(self, table: pa.Table) -> Iterable[pa.Array]:
        tools, systems, _ = self.contexts(table)
        yield _lines_of(zip(tools, systems, strict=True))
        for part in self.parts(table):
            yield replaced(part.texts, list(part.messages), _lines_of(part.messages.values()))

    def split_key(self, table: pa.Table) -> Iterable[pa.Array]:
        return [make_split_keys(self.parts(table))]

    def make_copy_keys(
        self, table: pa.Table, prompt: TextOrMessages | None, answer: TextOrMessages
    ) -> list[pa.Array]:
        """Return the columns of each record's `CopyKey`, and its filled `template`.

        Without a `prompt`, `answer` is the whole conversation.
        """
        tools, systems, variables = self.contexts(table)

        def make_key(index: int) -> CopyKey:
            context = tools[index], systems[index], self.system_prompt
            try:
                messages = answer.as_messages(index, "assistant")
                if prompt is None:
                    record = conversation(messages, *context)
                else:
                    record = conversation(
                        prompt.as_messages(index, "user"), *context, completion=messages
                    )
            except RecordError as error:  # The record is rejected, and is a copy of no valid one.
                return CopyKey(ascii([error.reason, answer.messages.get(index)]))
            settings = [variables[index], self.chat_template_kwargs, self.drop_reasoning]
            return make_copy_key(record, self.learned_turns, any(settings) and canonical(settings))

        with_messages = answer.messages.keys() | (prompt.messages if prompt else ())
        indices = [
            index
            for index in range(len(table))
            if index in with_messages or tools[index] or systems[index] or self.system_prompt
        ]
        keys = list(map(make_key, indices))
        empty = make_empty_strings(len(table))
        columns = [empty, prompt.texts if prompt else empty, answer.texts]
        columns = [
            replaced(column, indices, [key[number] for key in keys])
            for number, column in enumerate(columns)
        ]
        return [*columns, frames.fill_template(self.template, table)]

    def tokenizer(self, spec: Spec) -> Spec:
        own = super().tokenizer(spec)
        own = dataclasses.replace(
            own, chat_templates=spec.chat_templates, sanitizes_chat=spec.sanitizes_chat
        )
        return chat_templates.chosen(own, self.chat_template) if self.chat_template else own

    def choose(self, defaults: Defaults) -> None:
        super().choose(defaults)
        if chat_templates.read_the_date(defaults.spec):
            defaults.choose("chat_date", str(datetime.date.today()), FIRST_RUN)

    def require_template(self, tokenizer: Tokenizer, flag: str) -> None:
        spec = tokenizer.spec
        if not spec.chat_template:
            named = f" It has these by name: {', '.join(spec.chat_templates)}."
            raise UsageError(
                f"--{flag} needs a chat template, and {spec.name} has none. "
                f"Give one with --chat_template.{named * bool(spec.chat_templates)}"
            )
        self.template_for(spec, has_tools=False)

    def check_template_tokens(self, tokenizer: Tokenizer) -> None:
        """Refuse a `chat_template` whose stop token would be learned as several pieces."""
        if not self.chat_template:
            return
        template = self.template_for(tokenizer.spec, has_tools=False)
        missing_tokens = [
            token
            for token in dict.fromkeys([*template.find_missing_tokens(), *template.stops])
            if token not in tokenizer.spec.added
            and tokenizer.token_id(token) not in tokenizer.reference.encode_one(token)
        ]
        if stops := [token for token in missing_tokens if token in template.stops]:
            tokens = ",".join([*self.add_special_tokens, *missing_tokens])
            raise UsageError(
                f"--chat_template ends a reply with {stops[0]!r}, which is not a token of "
                f"{tokenizer.spec.name}, so the model would learn it in pieces. "
                f"Give --add_special_tokens {tokens!r}, or another template."
            )

    def count_opening_tokens(self, tokenizer: Tokenizer, ids: Ragged) -> np.ndarray:
        """Return how many tokens at the start of each rendered conversation are its BOS."""
        spec = tokenizer.spec
        slots = itertools.takewhile(lambda slot: slot.text is None, spec.frames[False, True])
        opening_ids = [slot.token for slot in slots]
        if not opening_ids and "bos_token" in spec.roles:
            opening_ids = [tokenizer.token_id(spec.roles["bos_token"])]
        counts = np.zeros(ids.items, np.int64)
        for index, token_id in enumerate(opening_ids):
            next_ids = ids.values[ids.offsets[:-1] + index]
            counts += (counts == index) & (ids.lengths > index) & (next_ids == token_id)
        return counts

    def truncated(self, texts: Texts, openings: np.ndarray, room: np.ndarray | int) -> Encoding:
        """A text that is cut has not ended, so it loses its end token. Its opening tokens stay."""
        starts, lengths = texts.starts[:, 0], texts.lengths[:, 0]
        apart = Texts(
            texts.pools,
            np.column_stack([starts, starts + openings]),
            np.column_stack([openings, lengths - openings]),
        )
        truncation = Truncation(room, "only_second", str(self.truncation_side))
        frame = Slot(text=0), Slot(text=1)
        return Encoding(apart, frame, Truncation() if self.truncation == "none" else truncation)

    def advice(self, spec: Spec) -> list[str]:
        if not (self.has_only_chats or self.chat_template) or not spec.chat_template:
            return []
        template = self.template_for(spec, has_tools=False)
        unread = json.loads(self.chat_template_kwargs or "{}").keys() - template.variable_names
        return [
            *(f"The chat template has no variable {name!r}." for name in sorted(unread)),
            *(
                f"The chat template ends a reply with {stop!r}, which is not a token of "
                f"{spec.name}. --add_special_tokens makes it one."
                for stop in template.stops
                if stop not in spec.added
            ),
            *["The chat template ends a reply with no token, so none teaches the model to stop."]
            * (not template.stops),
        ]

    @property
    def has_only_chats(self) -> bool:
        return True

    @property
    def learned_turns(self) -> TrainOn:
        return "replies"

    def template_for(
        self, spec: Spec, has_tools: bool, variables: str = "", is_reference: bool = False
    ) -> ChatTemplate:
        """`variables` is a record's own, as JSON."""
        sources = chat_templates.in_use(spec)
        if not spec.chat_template:
            raise RecordError(
                "no_template",
                f"has messages, and {spec.name} has no chat template: "
                "give one with --chat_template",
            )
        return _template(
            self,
            sources[-1] if has_tools else sources[0],
            tuple(spec.roles.items()),
            tuple(spec.added),
            special_tokens(spec.definition),
            variables,
            is_reference or self.engine == "reference",
        )

    def render[T](
        self, batch: Batch, records: Iterable[int], how: Callable[[int, Converse, Templates], T]
    ) -> dict[int, T]:
        """By record, what `how` makes of it. Those for which it raises are rejected."""
        tools, systems, variables = self.contexts(batch.table)
        cached = functools.lru_cache(64)(functools.partial(self.template_for, batch.tokenizer.spec))
        reasoned: set[int] = set()
        unused_keys: dict[int, set[str]] = {}

        def template(record: int, said: Conversation, is_reference: bool = False) -> ChatTemplate:
            if tools[record]:
                _remark_on_tools(batch, record, said, tools[record])
            if self.drop_reasoning and _has_reasoning(said):
                reasoned.add(record)
            usual = cached(bool(said.tools), "", is_reference)
            if keys := usual.find_unused_keys(said):
                unused_keys.setdefault(record, set()).update(keys)
            own = _variables_read(variables[record], usual) if variables[record] else ""
            return cached(bool(said.tools), own, is_reference) if own else usual

        found = {}
        for n in records:
            converse = functools.partial(
                conversation, tools=tools[n], system=systems[n], system_prompt=self.system_prompt
            )
            try:
                found[n] = how(n, converse, functools.partial(template, n))
            except RecordError as error:
                batch.reasons.setdefault(n, error.reason)
        batch.counts.update(count_unused_message_keys(unused_keys.values()))
        if self.drop_reasoning:
            batch.remark("no_reasoning", list(found.keys() - reasoned))
        return found

    def contexts(self, table: pa.Table) -> Contexts:
        return read_contexts(table, self._context_paths, self.text_fields)


def _remark_on_tools(batch: Batch, record: int, said: Conversation, given: Any) -> None:
    if not said.tools and read_tools(given):
        batch.remark("tools_in_system", [record])
    elif said.tools and system_naming(said.tools, said.messages):
        batch.remark("tools_twice", [record])


def _has_reasoning(said: Conversation) -> bool:
    return any(
        each.reasoning is not None
        or "</think>" in each.content
        or each.extras.get("reasoning_details")
        for each in said.messages
        if each.role == "assistant"
    )


def _variables_read(given: Any, template: ChatTemplate) -> str:
    """Those of a record's that the template reads. Each distinct set is probed anew."""
    if not isinstance(given, dict) or any(given.get(name) for name in RESERVED):
        raise RecordError(
            "bad_message",
            f"has {VARIABLES_FIELD} that are not a JSON object, or that set {', '.join(RESERVED)}",
        )
    names = template.variable_names.difference(RESERVED)
    own = {name: value for name, value in given.items() if name in names and value is not None}
    return to_json(own) if own else ""


def _lines_of(values: Iterable[Any]) -> pa.Array:
    return pa.array(("\n".join(strings_in(value)) for value in values), pa.large_string())


def _date(spelled: str | None) -> datetime.date:
    """Without one, the template prints none."""
    return datetime.date.fromisoformat(spelled) if spelled else datetime.date.min


@functools.lru_cache(maxsize=16)
def _template(
    recipe: WithChatTemplate,
    source: str,
    roles: tuple[tuple[str, str], ...],
    added: tuple[str, ...],
    special: tuple[str, ...],
    variables: str,
    is_reference: bool,
) -> ChatTemplate:
    return ChatTemplate(
        source,
        roles=dict(roles),
        added_tokens=added,
        date=_date(recipe.chat_date),
        variables=json.loads(recipe.chat_template_kwargs or "{}") | json.loads(variables or "{}"),
        train_on=recipe.learned_turns,
        drop_reasoning=recipe.drop_reasoning,
        escaped=special,
        is_reference=is_reference,
    )
