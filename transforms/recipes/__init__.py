"""The kinds of job. Each is one file here, and one entry in `RECIPES`."""

import itertools
from collections.abc import Mapping
from typing import Any

from transforms.core.errors import UsageError
from transforms.core.options import as_plain, options_of, suggestion
from transforms.recipes.answers import Answers
from transforms.recipes.chat import Chat
from transforms.recipes.classes import Classes
from transforms.recipes.completion import Completion
from transforms.recipes.named_texts import NamedTexts
from transforms.recipes.preferences import Preferences
from transforms.recipes.recipe import Recipe
from transforms.recipes.seq2seq import Seq2Seq
from transforms.recipes.text import Text
from transforms.recipes.words import Words
from transforms.rows.options import cannot_combine

RECIPES: tuple[type[Recipe], ...] = (
    Text,
    Classes,
    Answers,
    Seq2Seq,
    Chat,
    Completion,
    Preferences,
    Words,
    NamedTexts,
)
"""A job has the last of these whose `required` flags it gives."""

_FLAGS = {kind: {each.name: each for each in options_of(kind)} for kind in RECIPES}
_GROUPS = list(dict.fromkeys(flag.group for flags in _FLAGS.values() for flag in flags.values()))
FLAGS = {
    name: flag
    for group in _GROUPS
    for flags in _FLAGS.values()
    for name, flag in flags.items()
    if flag.group == group
}


def borrowed(group: str) -> list[str]:
    """The flags of the recipe with this name that are listed under other recipes."""
    others = {kind.name for kind in RECIPES} - {group}
    own = (name for kind in RECIPES if kind.name == group for name in _FLAGS[kind])
    return [name for name in own if FLAGS[name].group in others]


def recipe_of(**flags: Any) -> Recipe:
    """The recipe that some flags ask for. Refuses one of them that it would pass over."""
    if unknown := flags.keys() - FLAGS.keys():
        raise TypeError(f"There is no option {min(unknown)!r}.{suggestion(min(unknown), FLAGS)}")
    # A tuple's items are taken as they are, with any spaces around them.
    flags |= as_plain({name: v for name, v in flags.items() if not isinstance(v, tuple)})
    kind = kind_of(flags)
    given = [name for name in FLAGS if flags.get(name) not in (None, [], FLAGS[name].default)]
    if strays := [name for name in given if name not in _FLAGS[kind]]:
        raise _misfit(given, strays[0])
    return stored_recipe(flags)


def stored_recipe(flags: Mapping[str, Any]) -> Recipe:
    """From a dataset's settings, which hold other flags too."""
    kind = kind_of(flags)
    return kind(**{name: flags[name] for name in _FLAGS[kind] if name in flags})


def kind_of(flags: Mapping[str, Any]) -> type[Recipe]:
    return [kind for kind in RECIPES if all(map(flags.get, kind.required))][-1]


def _misfit(given: list[str], stray: str) -> UsageError:
    def kinds_with(*names: str) -> list[type[Recipe]]:
        return [kind for kind in RECIPES if _FLAGS[kind].keys() >= set(names)]

    for one, other in itertools.combinations(reversed(given), 2):
        if not kinds_with(one, other):
            return cannot_combine(one, other)
    lacking = (
        " and ".join(f"--{name}" for name in kind.required if name not in given)
        for kind in kinds_with(*given) or kinds_with(stray)
    )
    return UsageError(f"--{stray} needs {', or '.join(filter(None, lacking)) or 'other flags'}.")
