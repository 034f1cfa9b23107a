"""The command's options, from flags and from a TOML job file. Flags win."""

import argparse
import dataclasses
import functools
import importlib.resources
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pipeline import beam_internals, job_file, source_options
from pipeline.source_options import SourceOptions
from transforms.commit.write_mode import WriteMode
from transforms.core.errors import UsageError
from transforms.core.options import (
    Count,
    Option,
    Size,
    as_plain,
    check,
    given_of,
    option,
    options_of,
    suggestion,
)
from transforms.encoding.sources import Selection, Share
from transforms.formats.input_protocol import KAFKA_SCHEME
from transforms.formats.reader import Reader
from transforms.formats.shards import OutputFormat
from transforms.recipes import FLAGS, borrowed
from transforms.storage import hub

SAMPLE_OUTPUT = "tokenbeam-sample"

_DESCRIPTION = """Turns text into training-ready shards of token ids.
With no --input, --tokenizer or --config, it runs on a bundled sample.

other commands:
  preview [flags]   show a job's first rows and estimate its size, without writing
  inspect FOLDER    show what a dataset holds; --html FILE writes it as a page
  verify FOLDER     check a dataset against its manifest and the reference engine
  trace FOLDER      show the file and line of each document in --row N"""
_EPILOG = """Beam's own flags, such as --runner, pass through: see --help_beam.
Exit status: 0 done; 1 failed; 2 bad options or tokenizer; 3 too many records rejected."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class JobOptions:
    config: str | None = option(None, "job", "A TOML file with these names as keys.")
    input: tuple[str, ...] = option(
        (),
        "job",
        "A file, folder or glob: local, s3://, gs://, abfs:// or hf://; or "
        "kafka://HOST:PORT/TOPIC. SPLIT=PATH names a split. Repeatable.",
        repeats=True,
        has_pairs=True,
    )
    output: str | None = option(None, "job", "The folder to write. The same command resumes it.")
    tokenizer: str | None = option(
        None, "job", "A hub id (or id@revision), a folder, or a tokenizer's file."
    )
    vocab: str | None = option(
        None, "job", "A file, folder or hub id, for a config without a vocabulary."
    )
    output_format: OutputFormat = option("parquet", "output", "'arrow' is the IPC stream format.")
    shard_size: Size | None = option(
        None, "output", "About the size of each shard. Default: 256MB; 32GB for Megatron.", 1
    )
    shuffle: bool = option(False, "output", "Mix rows across the whole dataset.")
    max_rejected: int = option(
        0, "output", "Exit with status 3 if this run rejects more records.", 0
    )
    max_lost: int = option(
        0, "output", "Exit with status 1 if a topic deleted more messages before they were read.", 0
    )
    overwrite: bool = option(
        False, "output", "Replace output that cannot be resumed, or that is finished."
    )
    append: bool = option(
        False, "output", "Add new input, and keep the rows of input that is gone or not named."
    )
    watch: bool = option(
        False, "running", "Keep running, and take the files and messages that arrive."
    )
    settle_seconds: float = option(
        2.0, "running", "How long a watched file must stay unchanged.", 0
    )
    flush_seconds: float = option(
        600.0, "running", "How long a watch lets messages wait for a full block.", 0
    )
    runner_option: tuple[str, ...] = option(
        (),
        "running",
        "NAME=VALUE, for a flag that only the runner knows. Repeatable.",
        repeats=True,
        has_pairs=True,
    )

    def __post_init__(self) -> None:
        check(self)

    @property
    def write_mode(self) -> WriteMode:
        default = WriteMode.APPEND if self.watch else WriteMode.RESUME
        return WriteMode.from_flags(default, append=self.append, overwrite=self.overwrite)


@dataclasses.dataclass(frozen=True)
class Options:
    job: JobOptions
    selection: Selection
    sources: list[SourceOptions]
    beam_flags: list[str]
    is_sample: bool = False

    def __post_init__(self) -> None:
        shares = [source.share for source in self.sources]
        on_all = {
            "shuffle": self.job.shuffle,
            "dedup": self.selection.dedup,
            "max_tokens": self.selection.max_tokens,
            "weight": any(share.weight for share in shares),
        }
        for flag in (flag for flag, is_given in on_all.items() if is_given and self.job.watch):
            raise UsageError(
                f"--{flag} needs the whole dataset, which --watch never has. Leave one out."
            )
        if self.job.write_mode is WriteMode.APPEND:
            for flag in ("shuffle", "max_tokens", "weight"):
                if on_all[flag]:
                    raise UsageError(
                        f"--{flag} needs the whole dataset, and --append changes no published "
                        "shard. Leave one out."
                    )
        topics = any(source.topics for source in self.sources)
        for flag in (flag for flag in on_all if topics and on_all[flag] and flag != "shuffle"):
            raise UsageError(
                f"--{flag} reads its input more than once, and a topic may change in between. "
                "Leave it out, or copy the messages to files first."
            )
        if not topics and any(source.reader.kafka_option for source in self.sources):
            raise UsageError(f"--kafka_option needs an --input that starts with {KAFKA_SCHEME}.")
        if self.job.watch and any(hub.SCHEME in path for s in self.sources for path in s.input):
            raise UsageError(
                "--watch cannot follow an hf:// input. Run the job again to take a later commit."
            )
        epochs = {share.max_epochs for share in shares}
        if not on_all["weight"] and epochs != {1} and (len(epochs) > 1 or not on_all["max_tokens"]):
            raise UsageError("max_epochs only limits a mix. Give each source a weight.")


_GROUPS = (JobOptions, Reader, Selection, Share)
OPTIONS = {each.name: each for group in _GROUPS for each in options_of(group)} | FLAGS
_KEYS = (*OPTIONS, source_options.KEY)  # Any other in a job file is Beam's.


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See --help.")


def parse(arguments: Sequence[str], needs_output: bool = True) -> Options:
    given, beam_flags = _parser().parse_known_args(arguments)
    values = vars(given)
    if is_sample := not values.keys() & {"input", "tokenizer", "config"}:
        sample = importlib.resources.files("pipeline") / "sample"
        values = {
            "output": SAMPLE_OUTPUT,
            "overwrite": values.keys().isdisjoint(("output", "append")),
        } | values
        values |= {
            "input": [str(sample / "sample.txt")],
            "tokenizer": str(sample / "tokenizer.json"),
        }
    return dataclasses.replace(_options(values, beam_flags, needs_output), is_sample=is_sample)


def from_keywords(keywords: Mapping[str, Any]) -> Options:
    """Each has the value that it would have in a job file, or is a path."""
    _require_known(keywords, "There is no option")
    values = as_plain({name: value for name, value in keywords.items() if value is not None})
    return _options(_ours(values), _as_flags(values), needs_output=True)


def _options(values: dict[str, Any], beam_flags: list[str], needs_output: bool) -> Options:
    where = values.get("where")
    if "config" in values:
        from_file = job_file.read(Path(values["config"]))
        _require_known(from_file, f"{values['config']} has the unknown key")
        from_file = job_file.drop_overridden_options(from_file, values)
        values, beam_flags = _ours(from_file) | values, _as_flags(from_file) + beam_flags
    _check_beam_flags(beam_flags)
    job = JobOptions(**given_of(JobOptions, values))
    selection = Selection(**given_of(Selection, values))
    sources = source_options.sources_of(values, OPTIONS, where)
    for name in ("tokenizer", "output")[: 1 + needs_output]:
        if not values.get(name):
            raise UsageError(f"--{name} is missing. {OPTIONS[name].help}")
    return Options(job, selection, sources, beam_flags)


def _parser() -> Parser:
    parser = Parser(
        prog="python -m pipeline",
        usage="%(prog)s --input PATH --tokenizer NAME --output FOLDER [flags]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
    )
    groups: dict[str, Any] = {}
    for option_ in OPTIONS.values():
        if option_.group not in groups:
            also = " ".join(f"--{name}" for name in borrowed(option_.group))
            text = textwrap.fill(f"Also takes {also}") if also else None
            groups[option_.group] = parser.add_argument_group(option_.group, text)
        groups[option_.group].add_argument(
            f"--{option_.name}", default=argparse.SUPPRESS, **_argument(option_)
        )
    return parser


def _argument(option_: Option) -> dict[str, Any]:
    text = option_.help + (f" Default: {option_.default}." if option_.default else "")
    if option_.kind is bool:
        return {"help": text, "nargs": "?", "const": True, "type": boolean, "metavar": "false"}
    if option_.repeats:
        return {"help": text, "action": "extend", "nargs": "+", "metavar": "TEXT"}
    if option_.name == "keep_types":
        return {"help": text, "action": "extend", "type": _listed, "metavar": "A=TYPE,B=TYPE"}
    if option_.choices:
        return {"help": text, "choices": option_.choices}
    kind, metavar = {
        int: (int, "N"),
        float: (float, "X"),
        tuple: (str, "A,B"),
        Size: (str, "SIZE"),
        Count: (str, "N"),
    }.get(option_.kind, (str, "TEXT"))
    return {"help": text, "type": kind, "metavar": metavar}


def _listed(text: str) -> list[str]:
    return text.split(",")


def boolean(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


def _require_known(keys: Iterable[str], complaint: str) -> None:
    for key in keys:
        if key not in _KEYS and f"--{key}" not in _beam_parser()[1]:
            advice = suggestion(key, _KEYS) or " See --help."
            raise UsageError(f"{complaint} {key!r}.{advice}")


def _ours(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in _KEYS}


def _as_flags(values: dict[str, Any]) -> list[str]:
    """Those that are Beam's."""
    listed = (
        (key, item)
        for key, value in values.items()
        if key not in _KEYS
        for item in (value if isinstance(value, list) else [value])
    )
    return [
        f"--{key}" if value is True else f"--{key}={value}"
        for key, value in listed
        if value is not False
    ]


@functools.cache
def _beam_parser() -> tuple[Parser, list[str]]:
    """With its flags."""
    parser = Parser(prog="python -m pipeline", add_help=False, conflict_handler="resolve")
    parser.add_argument("--help_beam", action="help", help="Show this list.")
    return parser, beam_internals.add_flags(parser)


def _check_beam_flags(flags: list[str]) -> None:
    """Beam itself would ignore a misspelt flag."""
    parser, theirs = _beam_parser()
    if unknown := parser.parse_known_args(flags)[1]:
        flag = unknown[0].partition("=")[0]
        ours = [f"--{name}" for name in OPTIONS]
        raise UsageError(
            f"Unknown {'flag' if flag.startswith('-') else 'argument'} "
            f"{flag}.{suggestion(flag, ours, [*ours, *theirs]) or ' See --help.'}"
        )
