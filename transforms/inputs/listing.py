"""The list of a job's input files and partitions, each once and in its split."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from transforms.core.errors import UsageError
from transforms.formats import kafka
from transforms.formats.input_file import InputFile
from transforms.formats.input_protocol import KAFKA_SCHEME, Input
from transforms.formats.kafka.kafka_range import KafkaRange
from transforms.formats.reader import FOR_MESSAGES, Reader
from transforms.inputs import named_splits
from transforms.inputs.expansion import NO_DATA, OutputFilter, expand
from transforms.rows.splits import TRAIN
from transforms.storage import FileInfo, Location, hub


class Inputs(NamedTuple):
    """The files and the Kafka partitions to read.

    Attributes:
        skipped: Why each other file that a folder or a glob holds is not read.
        splits: The split of each file that is not `train`.
        recognised: If the user named no split, that of each file whose path shows one.
        renamed: By source, the split that its files' paths show and that counts as `train`.
        warnings: Where the user may well have meant to read less, or in another way.
    """

    files: list[Input]
    skipped: dict[str, str]
    splits: dict[Input, str]
    recognised: dict[Input, str]
    renamed: dict[int, str]
    warnings: list[str]

    @classmethod
    def join(cls, several: Sequence[Inputs]) -> Inputs:
        whole = cls([], {}, {}, {}, {}, [])
        for own in several:
            whole.files.extend(own.files)
            whole.skipped.update(own.skipped)
            whole.splits.update(own.splits)
            whole.recognised.update(own.recognised)
            whole.renamed.update(own.renamed)
            whole.warnings.extend(own.warnings)
        return whole

    @property
    def notes(self) -> list[str]:
        return self.warnings + self._not_read(is_routine=False)

    @property
    def remarks(self) -> list[str]:
        """The notes, and then every other file that is left out."""
        return self.notes + self._not_read(is_routine=True)

    def of_source(self, source: int) -> list[Input]:
        return [file for file in self.files if file.source == source]

    def _not_read(self, is_routine: bool) -> list[str]:
        chosen = (each for each in self.skipped.items() if (each[1] == NO_DATA) == is_routine)
        return [f"Not read: {url} is {why}." for url, why in chosen]


def list_inputs(
    patterns: Sequence[str],
    reader: Reader,
    output_filter: OutputFilter,
    may_be_empty: bool = False,
    source: int = 0,
    split: str | None = None,
    earlier: Inputs | None = None,
    is_partial: bool = False,
) -> Inputs:
    """In the order of the patterns, and by name within each. The job's output is left out.

    `split` is that of the patterns that name none. An `earlier` listing only saves work. A listing
    `is_partial` if more input will follow, so that each file's name alone must decide its split.
    """
    listed: dict[str, Input] = {}
    infos: dict[str, FileInfo] = {}
    skipped: dict[str, str] = {}
    given = [(own or split, path) for own, path in map(named_splits.parse, patterns)]
    splits: dict[str, str] = {}
    split_by_identity: dict[object, str] = {}
    for named, pattern in given:
        matches: dict[object, Input] = {}
        if pattern.startswith(KAFKA_SCHEME):
            for partition in _list_partitions(pattern, reader, source):
                if partition.partition_key not in split_by_identity:
                    listed[partition.url] = partition
                matches[partition.partition_key] = partition
        else:
            file_infos, skipped_files = expand(
                "--input", pattern, reader, output_filter, may_be_empty
            )
            skipped |= skipped_files
            for url, info in file_infos.items():
                infos.setdefault(url, info)
                listed.setdefault(url, InputFile.from_info(url, info, source))
                splits[url] = named or TRAIN
                matches[info.inode or url] = listed[url]
        for identity, input_ in matches.items():
            splits[input_.url] = named or TRAIN
            other_split = split_by_identity.setdefault(identity, named or TRAIN)
            if other_split != splits[input_.url]:
                raise UsageError(
                    f"--input gives {input_.url} to both {other_split} and {splits[input_.url]}."
                )
    aliases = _aliases(infos)
    files = {url: input_ for url, input_ in listed.items() if url not in aliases}
    stored = [url for url in files if url in infos]
    is_told = any(named for named, _ in given)
    recognised, renamed = ({}, None) if is_told else _recognised(stored, source, earlier)
    if is_sorted := len(recognised) == len(stored) and len(set(recognised.values())) > 1:
        splits |= recognised
    elif is_partial:
        splits |= {
            url: split for url, split in recognised.items() if named_splits.is_named_for_split(url)
        }
    elif len(recognised) < len(stored):
        _refuse_held_out_file(recognised, stored)
    if not may_be_empty:
        _refuse_compressed_copies(select_files(files.values()), {path for _, path in given})
    return Inputs(
        list(files.values()),
        {url: why for url, why in skipped.items() if url not in listed} | aliases,
        {file: splits[url] for url, file in files.items() if splits[url] != TRAIN},
        {files[url]: shown for url, shown in recognised.items()},
        {source: renamed} if renamed else {},
        [
            *_on_files(files),
            *_on_splits(recognised if len(files) > 1 else {}, renamed, is_sorted, splits),
        ],
    )


def select_files(inputs: Iterable[Input]) -> list[InputFile]:
    return [input_ for input_ in inputs if isinstance(input_, InputFile)]


def _recognised(
    urls: list[str], source: int, earlier: Inputs | None
) -> tuple[dict[str, str], str | None]:
    """The files' splits, and the name of any that became `train`."""
    # A watch lists its input again and again, and mostly finds the same names.
    if earlier and urls == [file.url for file in select_files(earlier.of_source(source))]:
        known = earlier.recognised.items()
        own = {file.url: split for file, split in known if file.source == source}
        return own, earlier.renamed.get(source)
    shown = named_splits.recognised(urls)
    renamed = named_splits.standing_for_train(shown.values())
    return {url: TRAIN if split == renamed else split for url, split in shown.items()}, renamed


def _list_partitions(url: str, reader: Reader, source: int) -> list[KafkaRange]:
    """The fullest comes first, as samples are taken from there."""
    if reader.input_format not in FOR_MESSAGES:
        raise UsageError(f"A message is JSON or text, and cannot be read as {reader.input_format}.")
    topic = kafka.topic(url, reader.kafka_option)
    partitions = sorted(topic.partitions(source), key=lambda each: -each.length)
    size = topic.message_size(partitions)
    return [partition.with_message_size(size) for partition in partitions]


def _refuse_held_out_file(splits_by_url: dict[str, str], urls: list[str]) -> None:
    if held_out_url := named_splits.find_held_out_file(splits_by_url):
        other_url = next(url for url in urls if url not in splits_by_url)
        split = splits_by_url[held_out_url]
        raise UsageError(
            f"{held_out_url} looks like {split} data, but the path of {other_url} shows no split. "
            f"Name the splits with --input NAME=PATH, as in --input {split}={held_out_url}. "
            "--input train=PATH trains on all files."
        )


def _refuse_compressed_copies(files: list[InputFile], patterns: set[str]) -> None:
    """Refuse two files whose names differ only in their compression, unless both are named."""
    file_by_name: dict[str, InputFile] = {}
    for file in files:
        other = file_by_name.setdefault(file.uncompressed_url, file)
        if other is not file:
            named_urls = {
                Location.parse_input(path).url
                for path in patterns
                if not path.startswith(KAFKA_SCHEME)
            }
            if not {file.url, other.url} <= named_urls:
                raise UsageError(
                    f"--input has both {other.url} and {file.url}, whose records would be doubled "
                    "if one is a copy. Remove one, or name each in an --input of its own."
                )


def _on_files(files: dict[str, Input]) -> Iterator[str]:
    for repository, commit in dict.fromkeys(filter(None, map(hub.parse_commit, files))):
        yield f"{repository} is read at commit {commit}."


def _on_splits(
    recognised: dict[str, str], renamed: str | None, is_sorted: bool, splits: dict[str, str]
) -> list[str]:
    if is_sorted:
        counts = collections.Counter(recognised.values())
        listed = ", ".join(f"{count:,} {split}" for split, count in counts.items())
        return [
            f"The files' names show their splits, which are kept apart: {listed}."
            + f" The split {renamed} becomes train." * bool(renamed)
        ]
    others = (each for each in recognised.items() if each[1] != splits[each[0]])
    return [
        f"{url} looks like {split} data, but all files go to train, as their names do not sort "
        f"them all into several splits. --input {split}=PATH keeps it apart."
        for url, split in itertools.islice(others, 1)
    ]


def _aliases(files: dict[str, FileInfo]) -> dict[str, str]:
    """The further names that links give to a file. Its own name is the one that is read."""
    names: dict[object, str] = {}
    for url, info in sorted(files.items(), key=lambda item: item[1].is_linked):
        names.setdefault(info.inode or url, url)
    return {
        url: f"the same file as {name}"
        for url, info in files.items()
        if (name := names[info.inode or url]) != url
    }
