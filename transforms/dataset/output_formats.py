"""The rows that each output format can hold."""

from transforms.core.errors import UsageError
from transforms.formats.shards import OutputFormat
from transforms.recipes.settings import Settings


def validate_output_format(settings: Settings, output_format: OutputFormat) -> None:
    """Refuse rows that Megatron's files, which have only ids, cannot hold."""
    recipe = settings.recipe
    if output_format != "megatron":
        return
    if recipe.pack:
        raise UsageError(
            f"--output_format=megatron cannot be combined with --pack={recipe.pack}: Megatron "
            "packs whole documents itself, and would join fragments of unrelated ones. "
            "Give --pack=none."
        )
    unfit = {
        recipe.rules_out("megatron"): True,
        "keep_fields": recipe.keep_fields,
        "overflow": recipe.overflow,
        "padding": recipe.padding != "none",
        "columns": "columns" in settings.origins and len(recipe.columns) > 1,
    }
    for flag in (flag for flag, is_given in unfit.items() if flag and is_given):
        raise UsageError(
            "--output_format=megatron holds only documents of ids, "
            f"so it cannot be combined with --{flag}."
        )
    if not (recipe.is_ended or recipe.no_special_tokens):
        raise UsageError(
            "Megatron output needs Tokenize(..., end_documents=True), "
            "so that documents can be told apart."
        )
