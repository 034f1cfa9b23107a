"""Whether a sample of the input, encoded again by the reference engine, gives a dataset's rows."""

import dataclasses
import itertools
import random
from collections.abc import Iterator

from pipeline import console
from pipeline.console import plural
from transforms.commit import migrations, selection
from transforms.core.errors import InputError, LostError, UsageError
from transforms.dataset import manifest, recount, row_rules
from transforms.dataset.reader import Dataset
from transforms.dataset.reencoding import RowComparer
from transforms.encoding.elements import Shard, make_shards, read_blocks
from transforms.encoding.tasks import WorkUnit, plan_tasks
from transforms.passes.base import Commits
from transforms.recipes.maker import RowMaker
from transforms.state.records import sum_records

_MOST_RECOUNTED_BYTES = 2**28


def problems(dataset: Dataset, blocks: int) -> Iterator[str]:
    job = dataset.job
    plan = dataset.store.read_plan()
    commits = dataset.store.read_commits()
    units = manifest.select_published_units(dataset.manifest, job, plan.units)
    shuffled = random.sample(units, len(units))
    repeatable_units = (unit for unit in shuffled if _can_redo(dataset, commits, unit))
    usable = list(itertools.islice(repeatable_units, blocks))
    reason = None if blocks else "none was asked for"
    if not (usable and dataset.spec):
        reason = reason or "the input is gone, changed or not on record, or is a topic"
    if reason := reason or migrations.explain_incomparable_rows(job):
        console.say(f"No sample was encoded again: {reason}.")
        return
    try:
        findings = list(_miscounted(dataset, commits, usable))
        comparer = RowComparer(dataset.store, job, plan, commits, dataset.shards)
        for parts in _encode_blocks(dataset, commits, usable, blocks):
            comparer.add_block(parts)
        comparer.add_repacked_rows()
    # The input can be read in two ways, and the job chose one; or the state lacks a file.
    except (UsageError, LostError) as error:
        console.say(f"No sample was encoded again: {error}")
        return
    except InputError as error:
        yield f"The input may have been misread. {error}"
        return
    findings += [
        f"Differs from the reference engine's rows: {rows}" for rows in comparer.pop_differences()
    ]
    counts = sum_records(commits.values()).counts
    if findings and (rules := row_rules.find_changed_rules(job, units, counts)):
        console.say(
            f"{row_rules.format_changed_rules(rules)} The sampled input now gives other rows. "
            "To get them, run the job again with --overwrite."
        )
    elif findings:
        yield from findings
    else:
        sample = plural(comparer.row_count, "row")
        if comparer.document_count:
            sample += f" and {plural(comparer.document_count, 'packed document')}"
        console.say(f"{sample}, encoded again by the reference engine, are the same.")


def _can_redo(dataset: Dataset, commits: Commits, unit: WorkUnit) -> bool:
    commit = commits.get(unit.unit_id)
    if commit is None or migrations.has_rejected_kept_values(dataset.root, commit, dataset.recipe):
        return False
    return unit.is_unchanged


def _miscounted(dataset: Dataset, commits: Commits, units: list[WorkUnit]) -> Iterator[str]:
    for unit in units:
        if sum(input_.size for input_ in unit.inputs) <= _MOST_RECOUNTED_BYTES:
            source = dataset.job.sources[unit.source]
            if problem := recount.find_count_difference(unit, commits[unit.unit_id], source):
                yield problem


def _encode_blocks(
    dataset: Dataset, commits: Commits, units: list[WorkUnit], block_count: int
) -> Iterator[Iterator[Shard]]:
    """The first block of some tasks: in a compressed file, a later one is a long read away."""
    job = dataset.job
    tokenizer = job.load_tokenizer("reference")
    add_verdicts = selection.create_selector_adder(dataset.store, job, commits)
    tasks = [task for unit in units for task in plan_tasks(unit, job.readers[unit.source])]
    for task in map(add_verdicts, random.sample(tasks, min(block_count, len(tasks)))):
        settings = job.sources[task.source].settings
        recipe = dataclasses.replace(settings.recipe, engine="reference")
        maker = RowMaker(tokenizer, dataclasses.replace(settings, recipe=recipe))
        yield make_shards(next(read_blocks(task, job.readers[task.source])), maker)
