"""Says which flag names a field that is missing. A reader knows only the field."""

import contextlib
from collections.abc import Iterator, Sequence

from transforms.core.errors import UsageError
from transforms.core.options import values_of
from transforms.formats.fields import NAME_ANOTHER
from transforms.recipes.recipe import Recipe

_OTHER_FLAGS = ("keep_fields", "named_text", "template")


@contextlib.contextmanager
def naming_flags(recipes: Sequence[Recipe]) -> Iterator[None]:
    """Completes an error's advice. It takes the recipe of each source."""
    try:
        yield
    except UsageError as error:
        if NAME_ANOTHER in (message := str(error)):
            error.args = (message.replace(NAME_ANOTHER, _advice(recipes, message)),)
        raise


def _advice(recipes: Sequence[Recipe], message: str) -> str:
    flags = dict.fromkeys(
        f"--{flag}" + " ('' for no id)" * (flag == "id_field")
        for recipe in recipes
        for path in recipe.fields
        if f"has no field {path!r}" in message or f"has no {path!r}" in message
        for flag in _flags_of(recipe, path)
    )
    advice = f"Name another with {' or '.join(flags)}." if flags else NAME_ANOTHER
    return advice + " A key of that name in a [[source]] sets it for that source." * (
        len(recipes) > 1
    )


def _flags_of(recipe: Recipe, path: str) -> Iterator[str]:
    for flag, value in values_of(recipe).items():
        if value and (flag.endswith("_field") or flag in _OTHER_FLAGS):
            items = value if isinstance(value, tuple) else [value]
            if any(path in (item, item.partition("=")[2]) or f"{{{path}" in item for item in items):
                yield flag
