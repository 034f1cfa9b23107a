"""Tries a job on its first records, so that a wrong flag stops it before it writes anything."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from pipeline import estimate
from pipeline.console import plural
from pipeline.job import Job
from transforms.core.errors import InputError, UsageError
from transforms.encoding import mixing
from transforms.encoding.tasks import estimate_uncompressed_size
from transforms.formats import sampling
from transforms.formats.input_protocol import Input, format_position
from transforms.inputs import named_splits
from transforms.rows.reasons import Reasons
from transforms.rows.splits import TRAIN

_RECORDS_TRIED = 200
_PROBE_BYTES = 2**20
_MARGIN = 4  # The factor by which samples may mislead.


def refuse_if_no_train(job: Job) -> None:
    """Some options act on `train` alone, and would silently do nothing."""
    given = {
        "--decontaminate": job.given.selection.decontaminate,
        "--max_tokens": job.given.selection.max_tokens,
        "--validation_fraction": job.settings.recipe.validation_fraction,
    }
    splits = {job.inputs.splits.get(file, TRAIN) for file in job.inputs.files}
    for source in job.given.sources if job.options.watch else ():  # Its files may be yet to come.
        splits |= {named_splits.parse(each)[0] or source.split or TRAIN for each in source.input}
    if TRAIN not in splits and (flags := [flag for flag, value in given.items() if value]):
        raise UsageError(
            f"No input belongs to train, the only split for {' and '.join(flags)}. The splits are "
            f"{', '.join(sorted(splits))}. Name the files to train on with --input train=PATH."
        )


def refuse_if_no_records(job: Job) -> None:
    """Refuse files that are all empty or blank, before anything is written."""
    if job.options.watch:
        return
    blank_count = 0
    for file in job.inputs.files:
        if not file.is_repeatable:
            return
        reader = dataclasses.replace(job.readers[file.source].unlabelled(), block_size=_PROBE_BYTES)
        try:
            for records, _ in reader.read([file]):
                if len(records.lines) or records.rejected:
                    return
                blank_count += records.blank
        except InputError:  # The job reports a corrupt file.
            return
    raise UsageError(
        f"The input has no records: it is {plural(len(job.inputs.files), 'file')} with "
        f"{plural(blank_count, 'blank line')}. Check --input."
    )


def refuse_if_far_too_small(job: Job) -> None:
    """Only where a share exceeds both the samples and a token for each byte. Else counts decide."""
    pools, budget = job.to_metadata().pools, job.given.selection.max_tokens or 0

    def needs_more(pool: mixing.Pool, tokens: float) -> bool:
        return budget * pool.share > tokens * pool.max_epochs

    def most_bytes(pool: mixing.Pool) -> int:
        files = (file for source in pool.members for file in job.inputs.of_source(source))
        return sum(estimate_uncompressed_size(file, job.readers[file.source]) for file in files)

    if any(needs_more(pool, most_bytes(pool)) for pool in pools):
        makers = job.to_metadata().create_row_makers()
        with contextlib.suppress(InputError):  # The job reports a corrupt file.
            totals = estimate.by_source(job, makers)
            tokens = [sum(totals[n][f"tokens_in_{TRAIN}"] for n in pool.members) for pool in pools]
            pairs = zip(pools, tokens, strict=True)
            if any(needs_more(pool, max(most_bytes(pool), _MARGIN * own)) for pool, own in pairs):
                mixing.targets(pools, tokens, budget, is_estimate=True)


def refuse_if_most_fail(job: Job, files: Sequence[Input]) -> None:
    for number in range(len(job.sources)):
        _try(job, number, [file for file in files if file.source == number])


def _try(job: Job, number: int, files: Sequence[Input]) -> None:
    """For `--where` or one of the recipe's `stops_for`, unless `--max_rejected` allows it."""
    recipe = job.sources[number].settings.recipe
    if not ((recipe.stops_for or recipe.condition) and files):
        return
    try:
        first = sampling.start_of(files[0], job.readers[number].unlabelled())
    except InputError:  # The job reports a corrupt file, and does the others.
        return
    count = len(first.lines)
    if count < 2:
        return
    tried = first.take(np.linspace(0, count - 1, min(count, _RECORDS_TRIED), dtype=int))
    faults = [recipe.condition.test(tried.table).reasons] if recipe.condition else []
    if recipe.stops_for:
        made = job.to_metadata().create_row_makers("reference")[number].make(tried.table)
        for code in recipe.stops_for:
            faults.append(Reasons({n: why for n, why in made.reasons.items() if why.code == code}))
    for reasons in faults:
        share = len(reasons) / len(tried.lines)
        expected = share * count * max(sum(file.size for file in files) / max(first.size, 1), 1)
        if share > 0.5 and expected > job.options.max_rejected:
            index = min(reasons)
            raise UsageError(
                f"{first.source}: {share:.0%} of its first records would be rejected. The one "
                f"{format_position(first.source, tried.lines[index])} {reasons[index].text}. "
                "To go on without such records, raise --max_rejected."
            )
