"""`trace`: from a row back to the file and line of each of its documents."""

from collections.abc import Sequence

from pipeline import console
from pipeline.console import Status
from pipeline.review import flags
from transforms.core.errors import UsageError
from transforms.dataset.reader import Dataset
from transforms.rows.splits import TRAIN


def run(arguments: Sequence[str]) -> Status:
    parser = flags.dataset_parser("trace", __doc__)
    parser.add_argument(
        "--row", type=flags.count, required=True, metavar="N", help="From 0, within its split."
    )
    parser.add_argument("--split", default=TRAIN, help=f"Default: {TRAIN}.")
    given = parser.parse_args(arguments)
    dataset = Dataset(given.output)
    try:
        origins = dataset.trace(given.row, given.split)
    except IndexError as error:
        raise UsageError(str(error)) from error
    for file, line, source, tokens in origins:
        details = [f"source {source}"] * (len(dataset.job.sources) > 1)
        details += [f"tokens {tokens[0]:,} to {tokens[-1]:,}"] if tokens else []
        console.say("  ".join([f"{file}:{line}", *details]))
    return Status.DONE
