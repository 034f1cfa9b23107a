"""Settles a recipe against its tokenizer and its input, and refuses what cannot work."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from transforms.core.errors import UsageError
from transforms.core.options import values_of
from transforms.recipes import stored_recipe
from transforms.recipes.defaults import FIRST_RUN, GIVEN, Defaults
from transforms.recipes.message_keys import format_unused_message_keys
from transforms.recipes.recipe import PIECES, ClassNames, Recipe
from transforms.recipes.trainers import TrainerContext
from transforms.rows import frames
from transforms.rows.layout import Content, Layout
from transforms.tokenizer import Spec, Tokenizer, resolve
from transforms.tokenizer.sources import Source

_LONGEST_PADDED_ROW = 2**24


@dataclasses.dataclass(frozen=True)
class Settings:
    """Everything that decides the rows, with nothing left open.

    Attributes:
        recipe: The job's flags, with the tokenizer's settings filled in.
        origins: Where each flag that is not at its default came from.
        padded_length: The length that padding to `max_length` reaches.
        first_position_id: The first value of `position_ids`; 0 if the job does not write them.
        model_max_length, is_masked_model, end_id: These affect only the report and the card.
    """

    recipe: Recipe
    origins: dict[str, str] = dataclasses.field(default_factory=dict)
    padded_length: int | None = None
    pad_id: int = 0
    pad_type_id: int = 0
    unknown_id: int | None = None
    largest_id: int = 0
    tokenizer: dict[str, str] = dataclasses.field(default_factory=dict)
    first_position_id: int = 0
    model_max_length: int | None = dataclasses.field(default=None, compare=False)
    is_masked_model: bool = dataclasses.field(default=False, compare=False)
    end_id: int | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Settings:
        names = [field.name for field in dataclasses.fields(cls) if field.name in stored]
        return cls(stored_recipe(stored["options"]), **{name: stored[name] for name in names})

    def to_json(self) -> dict[str, Any]:
        stored = dataclasses.asdict(self)
        return {"options": stored.pop("recipe")} | stored

    @functools.cached_property
    def layout(self) -> Layout:
        recipe = self.recipe
        offered = {column.name: column for column in recipe.offered}
        pad_position_id = max(self.first_position_id - 1, 0)
        columns = [
            offered[name].filled(self.pad_id, self.pad_type_id, pad_position_id)
            for name in recipe.columns
        ]
        sequences = [
            dataclasses.replace(each, padded_length=each.padded_length or self.padded_length)
            for each in recipe.sequences
            if any(column.sequence == each.name for column in columns)
        ]
        return Layout(tuple(sequences), tuple(columns), recipe.kept)

    def format_trainer(self) -> str:
        """Return the trainer code of the dataset card."""
        context = TrainerContext(
            self.layout, self.is_masked_model, self.end_id, self.pad_id, self.first_position_id
        )
        return self.recipe.format_trainer(context)

    def for_input(self, class_names: ClassNames) -> Settings:
        """With what only the input can tell."""
        fitted, before = self.recipe.for_input(class_names), values_of(self.recipe)
        told = [name for name, value in values_of(fitted).items() if value != before[name]]
        origins = self.origins | dict.fromkeys(told, "input")
        return dataclasses.replace(self, recipe=fitted, origins=origins)

    def resuming(self, earlier: Settings) -> Settings:
        """With what the first run fixed for good."""
        names = (name for name, origin in self.origins.items() if origin == FIRST_RUN)
        fixed: dict[str, Any] = {name: getattr(earlier.recipe, name, None) for name in names}
        fixed = {name: value for name, value in fixed.items() if value is not None}
        return dataclasses.replace(self, recipe=dataclasses.replace(self.recipe, **fixed))

    def remarks(self, counts: Mapping[str, float]) -> list[str]:
        """What the recipe has to say of the records that were counted."""
        remarks = [
            f"Records that {text}: {counts[key]:,.0f}."
            for key, text in self.recipe.remarks.items()
            if counts.get(key)
        ]
        if row_count := counts.get("overlong_rows"):
            remarks.append(
                f"Rows that are longer than the model's limit of {self.model_max_length:,} tokens: "
                f"{row_count:,.0f}. Give --max_length {self.model_max_length} to fit them to it."
            )
        return remarks + format_unused_message_keys(counts)


def settle(
    asked: Recipe, source: Source | Spec, vocab: Source | None = None
) -> tuple[Spec, Settings]:
    """The tokenizer as the job runs it, and all settings but those that are `for_input`."""
    if not isinstance(source, Spec):
        source = resolve(source, vocab, as_transformers=asked.as_transformers)
    spec = asked.tokenizer(source)
    tokenizer, defaults = Tokenizer(spec, "reference"), Defaults(spec, asked)
    asked.choose(defaults)
    recipe = dataclasses.replace(asked, **defaults.values)
    recipe = dataclasses.replace(recipe, columns=_columns(recipe, tokenizer))
    if recipe.keeps_whole:
        recipe = add_boundary_column(recipe)
    recipe.check(tokenizer)
    is_own_length = recipe.pack or defaults.origins.get("max_length") == GIVEN
    pinned = {"revision": spec.revision} if spec.revision else {}
    settings = Settings(
        recipe,
        defaults.origins,
        padded_length=(not is_own_length and spec.settings.get("padded_length"))
        or recipe.max_length,
        pad_id=frames.known_id(tokenizer, recipe.pad_token, "pad_token") if recipe.pad_token else 0,
        pad_type_id=(spec.defaults | spec.settings).get("pad_type_id") or 0,
        unknown_id=spec.unknown_id,
        largest_id=spec.largest_id,
        tokenizer={"name": spec.name, "hash": spec.digest} | pinned,
        first_position_id=spec.first_position_id if recipe.writes(Content.POSITIONS) else 0,
        model_max_length=spec.model_max_length,
        is_masked_model=_is_masked_model(spec),
        end_id=tokenizer.token_id(recipe.end_token) if recipe.end_token else None,
    )
    _check_padding(settings)
    return spec, settings


def add_boundary_column(recipe: Recipe) -> Recipe:
    """Add `seq_lengths` to the `columns` of packed rows, unless they mark document boundaries.

    Without boundaries, a trainer cannot stop packed conversations from attending to each other.
    """
    has_boundaries = recipe.writes(Content.DOCUMENT_LENGTHS) or recipe.writes(Content.POSITIONS)
    if not recipe.pack or not recipe.columns or has_boundaries:
        return recipe
    return dataclasses.replace(recipe, columns=(*recipe.columns, PIECES))


def _is_masked_model(spec: Spec) -> bool:
    """Return True for an encoder's tokenizer. Gemma's has a mask token too, but closes no text."""
    closes_texts = spec.frames[False, True][-1].text is None
    return closes_texts and "mask_token" in spec.roles


def _columns(recipe: Recipe, tokenizer: Tokenizer) -> tuple[str, ...]:
    offered = {column.name: column for column in recipe.offered}
    names = recipe.columns or recipe.usual_columns(tokenizer)
    if unknown := [name for name in names if name not in offered]:
        raise UsageError(
            f"This job has no column {unknown[0]!r}. --columns can name: {', '.join(offered)}."
        )
    inputs = [sequence.name for sequence in recipe.sequences if sequence.is_input]
    for column in offered.values():
        if column.content is Content.IDS and column.sequence in inputs and column.name not in names:
            raise UsageError(f"--columns must include {column.name}.")
    if clashes := [name for name in recipe.kept if name in names]:
        raise UsageError(
            f"--keep_fields cannot keep {clashes[0]!r}: an output column has that name."
        )
    return tuple(dict.fromkeys(names))


def _check_padding(settings: Settings) -> None:
    recipe, origins = settings.recipe, settings.origins
    if recipe.padding == "none":
        return
    limit, multiple = recipe.max_length or 0, recipe.pad_to_multiple_of
    is_limited = recipe.pack or recipe.truncation != "none"
    is_asked = GIVEN in (origins.get("max_length"), origins.get("pad_to_multiple_of"))
    if is_limited and is_asked and multiple and limit % multiple:
        raise UsageError(
            f"--max_length={limit} is not a multiple of --pad_to_multiple_of={multiple}, "
            "so padded rows would exceed it."
        )
    fixed = settings.layout.sequences if recipe.padding == "max_length" else ()
    length = max([multiple or 0, *(sequence.padded_length or 0 for sequence in fixed)])
    if length > _LONGEST_PADDED_ROW:
        flags = values_of(recipe).items()
        name = next((name for name, value in flags if value == length), "max_length")
        raise UsageError(
            f"--{name}={length} would pad every row to that many tokens, and the most is "
            f"{_LONGEST_PADDED_ROW:,}. Give the length that the model takes."
        )
