"""`preview`: a job's first rows and an estimate of its totals, without writing anything."""

import collections
from collections.abc import Sequence

from pipeline import console, estimate, options, report, trial
from pipeline.console import Status
from pipeline.estimate import Totals
from pipeline.job import Job
from pipeline.review import flags
from pipeline.review.viewer import RowViewer, print_rows
from transforms.core.errors import UsageError
from transforms.dataset import source_totals
from transforms.encoding import mixing
from transforms.encoding.elements import make_shards, read_blocks
from transforms.encoding.tasks import plan_tasks, plan_units
from transforms.recipes.maker import RowMaker
from transforms.recipes.recipe import PIECES
from transforms.rows.splits import TRAIN
from transforms.state.job_metadata import JobMetadata


def run(arguments: Sequence[str]) -> Status:
    parser = options.Parser(
        prog="python -m pipeline preview",
        usage="%(prog)s [--rows N] [a job's flags]",
        description=__doc__,
    )
    flags.add_count(parser, "--rows", "How many to show.")
    own, of_job = parser.parse_known_args(arguments)
    job = Job.of(options.parse(of_job, needs_output=False))
    if not job.inputs.files:
        raise UsageError("There is no input file yet to preview.")
    trial.refuse_if_no_train(job)
    job = job.typed(job.inputs.files)
    makers = job.to_metadata().create_row_makers()
    console.say(*report.opening(job))
    for number, source in enumerate(job.sources):
        if job.inputs.of_source(number):
            console.say(*["", f"Source {source.name}"] * (len(job.sources) > 1))
            _print_first_rows(job, number, makers[number], own.rows)
    _print_estimate(job, estimate.by_source(job, makers))
    return Status.DONE


def _print_first_rows(job: Job, number: int, maker: RowMaker, count: int) -> None:
    reader, settings = job.readers[number], maker.settings
    units = plan_units(job.inputs.of_source(number), job.inputs.splits, job.readers)
    task = next(plan_tasks(min(units, key=lambda unit: unit.split != TRAIN), reader))
    block = next(read_blocks(estimate.judged(job, task), reader))
    first = next(make_shards(block, maker))
    if first.rows and first.table:
        viewer = RowViewer(job.spec, settings.recipe, settings.layout)
        pieces = first.rows[PIECES][:count].to_pylist() if settings.recipe.pack else None
        print_rows(viewer.view(first.table[:count], pieces), first.records)
    if examples := [bad.to_json() for bad in first.rejected[:5]]:
        console.say("", "Rejected:", *report.rejections(examples))


def _print_estimate(job: Job, by_source: list[Totals]) -> None:
    totals: Totals = collections.defaultdict(float)
    for name, count in (each for own in by_source for each in own.items()):
        totals[name] += count
    record, size = job.to_metadata(), console.size(sum(file.size for file in job.inputs.files))
    later = ["duplicates are dropped"] * record.selection.dedup
    later += ["it is mixed"] * bool(record.pools)
    filtered = source_totals.by_filter(totals).items()
    console.say(
        "",
        f"Estimate for all {size} of input, from samples across it"
        + f", before {' and '.join(later)}" * bool(later)
        + ":",
        f"  {totals['tokens']:,.0f} tokens in {console.plural(round(totals['rows']), 'row')}, "
        f"{console.size(totals['size'])} as {job.options.output_format}",
        *(f"  {name}: {value}" for name, value in report.shares(totals).items()),
        f"  Rejected records: {console.share(totals['records_rejected'], totals['records_read'])}",
        *(
            f"  Filtered, {name}: {console.share(n, totals['records_read'])}"
            for name, n in filtered
        ),
        *dict.fromkeys(f"  {remark}" for s in job.sources for remark in s.settings.remarks(totals)),
    )
    if record.pools or job.sources[1:]:
        console.say("", *_mix(record, [own[f"tokens_in_{TRAIN}"] for own in by_source]))


def _mix(job: JobMetadata, tokens: list[float]) -> list[str]:
    """What each source would give of the `tokens` that it has."""
    epochs, pools, budget = [1.0] * len(tokens), job.pools, job.selection.max_tokens
    held, warnings = [sum(tokens[n] for n in pool.members) for pool in pools], []
    try:
        targets = mixing.targets(pools, held, budget) if pools else []
    except UsageError as error:
        targets = [int((budget or 0) * pool.share) for pool in pools]
        warnings.append(f"Warning: the job is likely to be refused. {error}")
    for pool, target, own in zip(pools, targets, held, strict=True):
        for source in pool.members:
            epochs[source] = target / max(own, 1)
    given = [own * times for own, times in zip(tokens, epochs, strict=True)]
    rows = (
        (
            source.name,
            f"{own:,.0f}",
            f"{taken:,.0f}",
            console.share(taken, sum(given)),
            f"{times:.3g}",
        )
        for source, own, taken, times in zip(job.sources, tokens, given, epochs, strict=True)
    )
    header = "Source", "Has tokens", "Gives to train", "Share", "Epochs"
    return [*console.table([header, *rows]), *warnings]
