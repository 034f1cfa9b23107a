"""A job's sources, and how records are selected across them. Most jobs have just one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from transforms.core.errors import UsageError
from transforms.core.options import Count, check, option, values_of
from transforms.filters import ngrams
from transforms.formats.fields import Kind, kept_type
from transforms.formats.reader import Reader
from transforms.recipes.settings import Settings

UNNAMED = "input"

_GROUP = "selection"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selection:
    """What is decided across all sources."""

    dedup: bool = option(False, _GROUP, "Of records with the same text, keep the first.")
    decontaminate: tuple[str, ...] = option(
        (), _GROUP, "Evaluation files, whose text is kept out of train. Repeatable.", repeats=True
    )
    decontaminate_words: int = option(13, _GROUP, "How many consecutive words make a match.", 1)
    max_tokens: Count | None = option(None, _GROUP, "The tokens in train, such as 10B.", 1)

    def __post_init__(self) -> None:
        check(self)
        if self.decontaminate_words > ngrams.MOST_WORDS:
            raise UsageError(f"--decontaminate_words must be at most {ngrams.MOST_WORDS}.")
        if self.decontaminate_words != Selection.decontaminate_words and not self.decontaminate:
            raise UsageError("--decontaminate_words needs --decontaminate.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Share:
    """A source's part in a mix."""

    weight: float | None = option(None, _GROUP, "A source's share of the tokens in train.")
    max_epochs: float = option(1.0, _GROUP, "How often a mix may repeat a source.")

    def __post_init__(self) -> None:
        check(self)
        for name, value in vars(self).items():
            if value is not None and not 0 < value < float("inf"):
                raise UsageError(f"--{name} must be above 0, not {value}.")
        if self.max_epochs > 1000:
            raise UsageError(f"--max_epochs must be at most 1000, not {self.max_epochs}.")


@dataclasses.dataclass(frozen=True)
class Source:
    """How some files are read, and made into rows."""

    reader: Reader
    settings: Settings
    name: str = UNNAMED
    share: Share = dataclasses.field(default_factory=Share)

    @classmethod
    def from_json(cls, stored: dict[str, Any], kept: pa.Schema) -> Source:
        settings = Settings.from_json(stored["recipe"])
        reader = Reader(settings.recipe.fields, **stored["reader"])
        share = Share(**stored.get("share", {}))
        return cls(reader, settings, stored.get("name", UNNAMED), share).keeping(kept)

    def to_json(self) -> dict[str, Any]:
        options = {"reader": values_of(self.reader), "share": values_of(self.share)}
        return {"name": self.name, **options, "recipe": self.settings.to_json()}

    @property
    def options(self) -> dict[str, Any]:
        return values_of(self.settings.recipe) | values_of(self.reader) | values_of(self.share)

    @property
    def asked(self) -> Reader:
        """The reader as the flags have it, before samples gave the kept fields their types."""
        return dataclasses.replace(self.reader, fields=self.settings.recipe.fields)

    def keeping(self, types: pa.Schema) -> Source:
        own = self.settings.recipe.fields
        kept = {field.name: field.type for field in types if own.get(field.name) is Kind.KEPT}
        return dataclasses.replace(
            self, reader=dataclasses.replace(self.reader, fields={**own, **kept})
        )


def leading(sources: Sequence[Source]) -> Source:
    """The one whose settings serve for rows of any. If one's records must stay whole, all do."""
    return max(sources, key=lambda source: source.settings.recipe.keeps_whole)


def differing(sources: Sequence[Source]) -> list[dict[str, Any]]:
    """For each, the options that are not the same in all."""
    first, *others = options = [source.options for source in sources]
    shared = {name for name in first if all(own.get(name, ()) == first[name] for own in others)}
    return [{name: value for name, value in own.items() if name not in shared} for own in options]


def require_same_rows(sources: Sequence[Source]) -> None:
    def columns(source: Source) -> Mapping[str, Any]:
        layout = source.settings.layout
        return {c.name: (c.content, c.names) for c in layout.columns} | dict.fromkeys(layout.kept)

    first, *others = sources
    for other in others:
        if [*columns(other).items()] == [*columns(first).items()]:
            continue
        theirs, ours = (", ".join(columns(each)) for each in (other, first))
        raise UsageError(
            f"All sources must give the same columns, but {first.name} gives {ours} and "
            + (
                f"{other.name} {theirs}. Name them with --columns."
                if theirs != ours
                else f"{other.name} gives them with other classes or of another kind."
            )
        )


def require_same_kept(sources: Sequence[Source]) -> None:
    for path in sources[0].settings.layout.kept:
        types = {str(kept_type(source.reader.fields[path])): source.name for source in sources}
        if len(types) > 1:
            listed = " and ".join(f"{kind} in {name}" for kind, name in types.items())
            raise UsageError(f"The kept field {path!r} must have one type, but is {listed}.")
