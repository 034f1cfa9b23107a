"""`inspect`: what a finished dataset holds."""

import collections
import importlib.resources
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pyarrow as pa

from pipeline import console, report
from pipeline.console import Status
from pipeline.review import flags
from pipeline.review.viewer import RowViewer, print_rows
from transforms.core.errors import UsageError
from transforms.dataset import saved_tokenizer
from transforms.dataset.reader import Dataset
from transforms.dataset.source_totals import is_worth_showing
from transforms.encoding import paths

_SAMPLES, _MOST_TOKENS = 32, 2**26
_BINS = 16
_LINE_WIDTH = 64
_REASONS_SHOWN = 20


class Bar(NamedTuple):
    label: str
    amount: int


def run(arguments: Sequence[str]) -> Status:
    parser = flags.dataset_parser("inspect", __doc__)
    flags.add_count(parser, "--rows", "How many to show.")
    parser.add_argument("--html", type=Path, metavar="FILE", help="Write the same as one page.")
    given = parser.parse_args(arguments)
    dataset = Dataset(given.output)
    spec = dataset.spec or saved_tokenizer.load_spec(dataset.root)
    viewer = RowViewer(spec, dataset.recipe, dataset.layout)
    total = _rows(dataset)
    inputs = [sequence for sequence in dataset.layout.sequences if sequence.is_input]
    lengths = [
        np.sum([list(map(len, dataset.without_padding(table, each))) for each in inputs], axis=0)
        for table in _sample(dataset)
    ]
    places = np.linspace(0, total - 1, min(given.rows, total), dtype=int).tolist()
    tables = (table for n in places for table in dataset.read(dataset.shards, n, n + 1))
    rows = [row for table in tables for row in viewer.view(table)]
    seen = sum(map(len, lengths))
    scope = f", in {seen:,} of {total:,}" * (seen < total)
    charts = {
        f"Rows by length, without padding{scope}": _histogram(lengths),
        "Rejected records by reason": _reasons(dataset),
        "Filtered records by reason": [
            Bar(*each) for each in dataset.manifest.get("filtered", {}).items()
        ],
    }
    lines = report.contents(dataset)
    console.say(*lines, *report.by_source(dataset.manifest))
    for title, bars in charts.items():
        _print_chart(title, bars)
    print_rows(rows)
    if given.html:
        _write_page(
            given.html,
            dataset=dataset,
            lines=lines[:2] + lines[3:],
            shares=report.shares(dataset.manifest["counts"]),
            charts=charts,
            sources=dataset.manifest["sources"] if is_worth_showing(dataset.manifest) else [],
            rows=[row.stretches for row in rows],
        )
    return Status.DONE


def _rows(dataset: Dataset) -> int:
    return sum(shard["rows"] for shard in dataset.shards)


def _sample(dataset: Dataset) -> Iterator[pa.Table]:
    """All rows of a small dataset, or else runs of them at even steps."""
    rows, counts = _rows(dataset), dataset.manifest["counts"]
    tokens = counts["tokens"] + counts["padding_tokens"]
    if tokens <= _MOST_TOKENS:
        yield from dataset.read(dataset.shards)
        return
    length = max(rows * _MOST_TOKENS // tokens // _SAMPLES, 1)
    for start in sorted({rows * n // _SAMPLES for n in range(_SAMPLES)}):
        yield from dataset.read(dataset.shards, start, start + length)


def _histogram(parts: list[np.ndarray]) -> list[Bar]:
    """Bins are even, unless a long tail would put nearly all rows in the first."""
    if not parts:
        return []
    lengths = np.concatenate(parts)
    low, high = lengths.min(), lengths.max() + 1
    spaced = np.geomspace if high > 10 * np.median(lengths) + _BINS else np.linspace
    edges = np.unique(np.round(spaced(low + 1, high + 1, _BINS + 1)).astype(np.int64) - 1)
    counts = np.histogram(lengths, edges - 0.5)[0].tolist()
    labels = (
        f"{a:,}" if a == b - 1 else f"{a:,} to {b - 1:,}" for a, b in itertools.pairwise(edges)
    )
    return list(map(Bar, labels, counts, strict=True))


def _reasons(dataset: Dataset) -> list[Bar]:
    """A bar for each code, with its first reason. Format version 1 had only the words."""
    reasons: collections.Counter[str] = collections.Counter()
    labels: dict[str, str] = {}
    for file in dataset.manifest["rejected"]:
        if not (dataset.root / file["path"]).exists():
            reasons[f"Not listed, as {paths.REJECTED}/ is left out"] += file["records"]
            continue
        for bad in map(json.loads, (dataset.root / file["path"]).read().splitlines()):
            code = bad.get("code") or " ".join(bad["reason"].split()[2:5])
            reasons[labels.setdefault(code, f"{code} (first: {bad['reason']:.120})")] += 1
    common = [Bar(*pair) for pair in reasons.most_common(_REASONS_SHOWN)]
    rest = reasons.total() - sum(bar.amount for bar in common)
    return common + [Bar("Other reasons", rest)] * bool(rest)


def _print_chart(title: str, bars: list[Bar]) -> None:
    if bars:
        console.say("", title)
        most, width = max(bar.amount for bar in bars), max(len(bar.label) for bar in bars)
        longest_bar = max(_LINE_WIDTH - width, 10)
        for label, amount in bars:
            console.say(
                f"  {label:<{width}} {amount:>12,} {'#' * math.ceil(amount / most * longest_bar)}"
            )


def _write_page(path: Path, **content: Any) -> None:
    environment = jinja2.Environment(
        autoescape=True, finalize=lambda value: console.printable(str(value))
    )
    template = (importlib.resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    try:
        path.write_text(environment.from_string(template).render(content), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write --html {path}: {error.strerror}.") from error
    console.say("", f"Wrote {path}")
