"""A job as a value: its options, its input and its tokenizer, checked against each other."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from transforms.core.errors import UsageError
from transforms.dataset import local_paths
from transforms.dataset.output_formats import validate_output_format
from transforms.dataset.ownership import load_ownership
from transforms.encoding.sources import Source, leading, require_same_kept, require_same_rows
from transforms.filters.evaluation import Evaluation
from transforms.formats import sampling, schemas
from transforms.formats.input_file import InputFile
from transforms.formats.input_protocol import Input
from transforms.formats.reader import Reader
from transforms.inputs import named_splits
from transforms.inputs.expansion import OutputFilter, expand
from transforms.inputs.listing import Inputs, list_inputs
from transforms.recipes.missing_fields import naming_flags
from transforms.recipes.settings import Settings, add_boundary_column, settle
from transforms.state.job_metadata import JobMetadata
from transforms.storage import FileInfo, Location
from transforms.tokenizer import Spec, resolve

if TYPE_CHECKING:  # It imports Beam.
    from pipeline.options import JobOptions, Options


@dataclasses.dataclass(frozen=True)
class Job:
    """Nothing here writes or prints.

    Attributes:
        sources: Their kept fields have types once the job is `typed`.
    """

    given: Options
    spec: Spec
    sources: tuple[Source, ...]
    inputs: Inputs
    evaluation: Evaluation | None

    @classmethod
    def of(cls, given: Options) -> Self:
        """Refuses whatever the options, the tokenizer and the files' schemas show to be wrong."""
        options, inputs, specs, sources = given.job, _list(given), {}, []
        is_theirs = given.sources[0].recipe.as_transformers
        resolved = resolve(str(options.tokenizer), options.vocab, as_transformers=is_theirs)
        needs_boundaries = any(asked.recipe.keeps_whole for asked in given.sources)
        for number, asked in enumerate(given.sources):
            with _naming(given, number):
                recipe = add_boundary_column(asked.recipe) if needs_boundaries else asked.recipe
                specs[asked.name], settings = settle(recipe, resolved)
                validate_output_format(settings, options.output_format)
                source = Source(asked.reader, settings, asked.name, asked.share)
                settings = settings_for(source, inputs.of_source(number))
                sources.append(dataclasses.replace(source, settings=settings))
        require_same_rows(sources)
        _require_weights(sources, inputs)
        return cls(given, specs[leading(sources).name], tuple(sources), inputs, _evaluation(given))

    @property
    def options(self) -> JobOptions:
        return self.given.job

    @property
    def settings(self) -> Settings:
        return leading(self.sources).settings

    @property
    def readers(self) -> list[Reader]:
        return [source.reader for source in self.sources]

    @property
    def paths(self) -> list[str]:
        """The inputs of all sources, without the names of their splits."""
        patterns = (pattern for source in self.given.sources for pattern in source.input)
        return [path for _, path in map(named_splits.parse, patterns)]

    @property
    def output_directory(self) -> Location:
        return Location.parse(str(self.options.output))

    def typed(self, files: Sequence[Input]) -> Self:
        """Fitted to samples of some files. Refuses options that misread them."""
        asked = [source.asked for source in self.sources]
        with self.naming_flags():
            types = sampling.kept_schema(
                asked, files, bool(self.inputs.splits), self.options.max_rejected
            )
        for number, source in enumerate(self.sources):
            with _naming(self.given, number):
                _require_tested(source, [file for file in files if file.source == number])
        typed = tuple(source.keeping(types) for source in self.sources)
        require_same_kept(typed)
        for number, source in enumerate(typed):
            source_files = [file for file in files if file.source == number]
            read_samples = functools.partial(sampling.iterate_samples, source.reader, source_files)
            with _naming(self.given, number):
                source.settings.recipe.validate_samples(read_samples)
        return dataclasses.replace(self, sources=typed)

    def naming_flags(self) -> contextlib.AbstractContextManager[None]:
        return naming_flags([source.settings.recipe for source in self.sources])

    def relisted(self) -> Self:
        """With the files that are there now, and no topic."""
        return dataclasses.replace(self, inputs=_list(self.given, self.inputs))

    def to_metadata(self, problems: Sequence[str] = ()) -> JobMetadata:
        selection, evaluation = self.given.selection, self.evaluation
        kept = {field.name: field.type for each in self.readers for field in each.kept_schema}
        return JobMetadata(
            output_format=self.options.output_format,
            shuffle=self.options.shuffle,
            shard_size=self.options.shard_size,
            compacted_unit_count=0 if self.options.watch else None,
            input_roots=local_paths.roots_of([*self.paths, *selection.decontaminate]),
            sources=self.sources,
            selection=selection,
            evaluation_digest=evaluation.digest if evaluation else None,
            settings=self.settings,
            spec=self.spec,
            kept_types=pa.schema(kept),
            is_unbounded=self.options.watch,
            is_appending=self.options.append,
            skipped_files=list(self.inputs.skipped),
            notes=[*problems, *self.inputs.notes, *(evaluation.notes if evaluation else ())],
        )


def settings_for(source: Source, files: Sequence[Input]) -> Settings:
    reader = source.asked
    asked = [(reader, file) for file in files]
    return source.settings.for_input(functools.partial(schemas.class_names, asked))


def _list(given: Options, earlier: Inputs | None = None) -> Inputs:
    """Topics are only in the first listing."""
    job = given.job
    output_filter = OutputFilter(load_ownership, Location.parse(job.output) if job.output else None)
    listed = []
    for number, own in enumerate(given.sources):
        patterns = [each for each in own.input if earlier is None or each not in own.topics]
        with _naming(given, number):
            listed.append(
                list_inputs(
                    patterns,
                    own.reader,
                    output_filter,
                    job.watch,
                    number,
                    own.split,
                    earlier,
                    is_partial=job.watch or job.append,
                )
            )
    return Inputs.join(listed)


def _evaluation(given: Options) -> Evaluation | None:
    found, notes = dict[str, FileInfo](), []
    for pattern in given.selection.decontaminate:
        files, others = expand("--decontaminate", pattern, Reader(), OutputFilter(load_ownership))
        found |= files
        notes += [f"Not read for --decontaminate: {url} is {why}." for url, why in others.items()]
    listed = [InputFile.from_info(url, info) for url, info in found.items()]
    return Evaluation.of(listed, given.selection.decontaminate_words, notes) if listed else None


def _require_tested(source: Source, files: list[Input]) -> None:
    if files and (condition := source.settings.recipe.condition):
        try:
            sampling.require_somewhere(source.asked, files, condition.fields)
        except UsageError as error:
            raise UsageError(
                f"--where names a field that is not there (text goes in 'single quotes'). {error}"
            ) from error


def _require_weights(sources: list[Source], inputs: Inputs) -> None:
    in_train = {file.source for file in inputs.files if file not in inputs.splits}
    for number, source in enumerate(sources) if any(s.share.weight for s in sources) else ():
        if bool(source.share.weight) != (number in in_train):
            raise UsageError(
                f"The source {source.name} has a weight, but no files for train."
                if source.share.weight
                else f"The source {source.name} has no weight, and others have. Give each one."
            )


@contextlib.contextmanager
def _naming(given: Options, source: int) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        if not given.sources[1:]:
            raise
        raise UsageError(f"The source {given.sources[source].name}: {error}") from error
