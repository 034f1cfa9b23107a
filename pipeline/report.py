"""What the command says before and after a job."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pipeline import console
from pipeline.console import plural, share
from pipeline.job import Job
from transforms.core.options import values_of
from transforms.dataset import source_totals
from transforms.dataset.reader import Dataset
from transforms.encoding import paths
from transforms.encoding.sources import Source
from transforms.formats import schemas
from transforms.formats.fields import Kind
from transforms.formats.input_protocol import Input

_ALWAYS_SHOWN = ("truncation", "padding", "columns")
_SHOWN_LINES = 10
_SHOWN_FIELDS = 30


def opening(job: Job) -> list[str]:
    """The settings in force and where each came from, and what the job leaves out."""
    spec, record = job.spec, job.to_metadata()
    settings = [list(_settings(source)) for source in job.sources]
    shared = [line for line in settings[0] if all(line in own for own in settings)]
    lines = [
        f"Tokenizer: {spec.name}" + f" at commit {spec.revision}" * bool(spec.revision),
        *shared,
    ]
    for number, (source, own) in enumerate(zip(job.sources, settings, strict=True)):
        files = job.inputs.of_source(number)
        lines += [f"Source {source.name}: {plural(len(files), 'file')}"] * (len(job.sources) > 1)
        lines += [line for line in own if line not in shared]
        lines += [*_on_fields(source, files), *source.settings.recipe.advice(spec)]
    if len(record.pools) > 1 and not record.shuffle:
        lines.append(
            "The sources will follow each other in the shards. --shuffle mixes their rows."
        )
    if record.selects_records:
        lines.append("Records are selected first, which reads the input without showing progress.")
    evaluated = job.evaluation.notes if job.evaluation else []
    return [*lines, *spec.departures, *first_few(job.inputs.remarks), *first_few(evaluated)]


def _settings(source: Source) -> Iterator[str]:
    origins = source.settings.origins
    for name, value in values_of(source.settings.recipe).items():
        if name in origins or name in _ALWAYS_SHOWN:
            shown = ",".join(value) if isinstance(value, tuple) else value
            yield f"  {name} = {shown!s:.500}  ({origins.get(name, 'default')})"


def _on_fields(source: Source, files: list[Input]) -> Iterator[str]:
    recipe = source.settings.recipe
    unused, absent = schemas.unused_and_absent(source.asked, files)
    named = [getattr(recipe, name) for name in source.settings.origins]
    if absent := [path for path in absent if path in named or path in recipe.text_fields]:
        yield f"Warning: the first records have no field {', '.join(map(repr, absent))}."
    if unused:
        more = f" and {len(unused) - _SHOWN_FIELDS:,} more" * (len(unused) > _SHOWN_FIELDS)
        names = ", ".join(f"{name!r:.60}" for name in unused[:_SHOWN_FIELDS])
        yield f"Fields that are not used: {names}{more}."
    for path, kind in recipe.text_fields.items():
        first = [(source.asked, file) for file in files[:1] if kind is not Kind.TEXT]
        if schemas.class_names(first, path):
            yield f"Warning: {path!r} is a ClassLabel, and gives its number, not its name."


def first_few(lines: list[str]) -> list[str]:
    rest = len(lines) - _SHOWN_LINES
    return lines[:_SHOWN_LINES] + [f"... and {rest:,} more."] * (rest > 0)


def format_known_files(files: Iterable[Input]) -> list[str]:
    """Name the files that are skipped because their content was read from another path."""
    return first_few(sorted(f"Already in the dataset: {file.url}" for file in files))


def summary(dataset: Dataset, seconds: float) -> list[str]:
    manifest, output = dataset.manifest, dataset.root
    first, *lines = contents(dataset)
    lines += by_source(manifest)
    if match_counts := manifest["contaminated_by_file"]:
        entries = [f"  {name}: {count:,}" for name, count in match_counts.items()]
        lines += ["Contaminated records by evaluation file:", *first_few(entries)]
    if matches := manifest["first_contaminated"]:
        lines.append(f"Contaminated records are in {output / paths.CONTAMINATED}. The first:")
        lines += [
            f"  {each['source']}:{each['line']} repeats {each['matches']}" for each in matches
        ]
    counts = dataset.run_counts
    if counts is not None and counts != manifest["counts"]:
        lines.append(
            f"This run added {plural(counts['rows'], 'row')} and "
            f"{plural(counts['tokens'], 'token')}. Its records: {_format_record_counts(counts)}."
        )
    if first_rejections := read_run_rejections(dataset):
        lines.append(f"Rejected records are in {output / paths.REJECTED}. The first:")
    return [
        f"Done in {seconds:.1f} s: {first}",
        *lines,
        *rejections(first_rejections),
    ]


def read_run_rejections(dataset: Dataset) -> list[dict[str, Any]]:
    """Return the first records that the run rejected, or those of the dataset if there was none."""
    counts = dataset.run_counts or dataset.manifest["counts"]
    return dataset.read_first_rejections(counts["records_rejected"])


def _format_record_counts(counts: Mapping[str, int]) -> str:
    text = (
        f"{counts['records_read']:,} read = {counts['records_used']:,} used + "
        f"{counts['records_rejected']:,} rejected + {counts['records_blank']:,} blank"
    )
    if filtered_count := counts.get("records_filtered"):
        text += f" + {filtered_count:,} filtered"
    return text


def contents(dataset: Dataset) -> list[str]:
    manifest, output = dataset.manifest, dataset.root
    counts, filtered = manifest["counts"], manifest.get("filtered", {})
    written = console.size(sum(file["size"] for file in manifest["shards"]))
    handed_over = share(min(counts["reference_bytes"], counts["text_bytes"]), counts["text_bytes"])
    lines = [
        f"{plural(counts['rows'], 'row')} and {plural(counts['tokens'], 'token')} "
        f"in {plural(len(dataset.shards), 'shard')} ({written}) at {output}",
        f"Records: {_format_record_counts(counts)}"
        + (f" ({_listed(filtered)})" if filtered else ""),
        " ".join(f"{name}: {value}." for name, value in shares(counts).items()),
        f"Engine: {manifest['engine']}; {handed_over} of the text went to the reference engine.",
        *first_few(manifest["notes"]),
    ]
    in_split = {split: totals["rows"] for split, totals in dataset.splits.items()}
    if len(in_split) > 1:
        lines.append(
            f"Rows by split: {', '.join(f'{n:,} {split}' for split, n in in_split.items())}"
        )
    lines += [f"Warning: the {split} split has no rows." for split, n in in_split.items() if not n]
    if counts["dropped_rows"]:
        rows = plural(counts["dropped_rows"], "short row")
        lines.append(f"Dropped as asked: {rows} with {plural(counts['dropped_tokens'], 'token')}.")
    return lines


def by_source(manifest: Mapping[str, Any]) -> list[str]:
    if not source_totals.is_worth_showing(manifest):
        return []
    sources, rows = manifest["sources"], [["Source", "Tokens in train", "Share", "Epochs"]]
    for each in sources:
        tokens, epochs = f"{each['train_tokens']:,}", f"{each['epochs']:.3g}"
        rows.append([each["name"], tokens, f"{each['share']:.2%}", epochs])
    if any(held_out := [each.get("validation_tokens", 0) for each in sources]):
        for row, cell in zip(rows, ["In validation", *(f"{n:,}" for n in held_out)], strict=True):
            row.append(cell)
    header, *lines = console.table(rows)
    fates = (
        {fate: each["records"][fate] for fate in ("used", "rejected", "blank")} | each["filtered"]
        for each in sources
    )
    return [f"{header}  Records", *map("{}  {}".format, lines, map(_listed, fates), strict=True)]


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def shares(counts: Mapping[str, float]) -> dict[str, str]:
    return {
        "Truncated rows": share(counts["truncated_rows"], counts["rows"]),
        "Padding": share(counts["padding_tokens"], counts["tokens"] + counts["padding_tokens"]),
        "Unknown tokens": share(
            counts["unknown_tokens"], counts["tokens"] + counts.get("target_tokens", 0)
        ),
    }


def rejections(examples: list[dict[str, Any]]) -> list[str]:
    return [f"  {bad['source']}:{bad['line']}: {bad['reason']}" for bad in examples]
