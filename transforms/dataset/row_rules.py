"""Keeps the rows that an earlier release wrote apart from rows that are made by other rules.

A change that shows in a job's resolved settings is refused as any other setting is. This module
covers the others. `job.json` has the `row_rules_version` of the release that wrote the rows.
"""

from collections.abc import Iterable, Mapping

from transforms.encoding.tasks import WorkUnit
from transforms.recipes.conversations import WithChatTemplate
from transforms.state.job_metadata import ROW_RULES_VERSION, JobMetadata


def find_changed_rules(
    job: JobMetadata, units: Iterable[WorkUnit] = (), counts: Mapping[str, int] | None = None
) -> list[str]:
    """Describe the rules that have changed since `job` wrote its rows, and that apply to it.

    Args:
        job: The stored job.
        units: Its plan.
        counts: The totals of its finished units.
    """
    if job.row_rules_version >= ROW_RULES_VERSION or not job.settings:
        return []
    recipes = [source.settings.recipe for source in job.sources] or [job.settings.recipe]
    formats = {job.readers[file.source].format_of(file) for unit in units for file in unit.inputs}
    is_changed = {
        "how prompts and conversations become rows": any(
            isinstance(recipe, WithChatTemplate) for recipe in recipes
        ),
        "which split a record is in": any(
            recipe.validation_fraction and not recipe.split_field for recipe in recipes
        ),
        "how --where types a value": any(recipe.where for recipe in recipes),
        "which records are duplicates": job.selection.dedup,
        "which records are contaminated": bool(job.evaluation_digest),
        "how repeated records are packed": job.settings.recipe.pack and job.repeats_records,
        # Only the earlier releases have this count.
        "how a text that spells its BOS is read": (counts or {}).get("doubled_openings"),
        "how a lone CR in a CSV or TSV is read": formats & {"csv", "tsv"},
    }
    return [rule for rule, applies in is_changed.items() if applies]


def format_changed_rules(rules: list[str]) -> str:
    return (
        f"An earlier tokenbeam wrote these rows, and this one differs in {', and in '.join(rules)}."
    )
