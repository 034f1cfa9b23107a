"""`job.json`: the settings that all shards of a generation share.

A missing key means its default. So a new option needs no migration if its default gives the rows
that jobs gave without it.
"""

import base64
import dataclasses
import functools
from typing import Any

import msgspec
import pyarrow as pa

from transforms.core.errors import UsageError
from transforms.core.options import values_of
from transforms.encoding import mixing, paths
from transforms.encoding.sources import Selection, Source, differing, leading
from transforms.encoding.tasks import is_planned
from transforms.formats.reader import Reader
from transforms.formats.shards import OutputFormat
from transforms.recipes.maker import RowMaker
from transforms.recipes.settings import Settings
from transforms.rows.options import Limits
from transforms.rows.sharding import MOST_TOKENS
from transforms.state.records import DataFile
from transforms.storage import Location
from transforms.tokenizer import Spec, Tokenizer
from transforms.tokenizer.encoder import Engine

ROW_RULES_VERSION = 1
"""Increases with every release that makes other rows from the same settings. See `row_rules`."""

_UNCOMPARED_OPTIONS = ("engine", "as_transformers", "chat_template", "keep_types", "decontaminate")
_DEFAULT_SHARD_BYTES = {"parquet": 256 * 10**6, "arrow": 256 * 10**6, "megatron": 32 * 10**9}
_MAX_REPORTED_CHANGES = 5


class StoredJob(msgspec.Struct, kw_only=True):
    """The keys of `job.json`. The defaults are those of the format versions that lacked a key."""

    format_version: int
    row_rules_version: int = 0
    generation_id: str = ""
    run_id: str | None = msgspec.field(default=None, name="graph_id")
    is_unbounded: bool = msgspec.field(default=False, name="is_watch")
    is_appending: bool = msgspec.field(default=False, name="appends")
    compacted_unit_count: int | None = msgspec.field(default=0, name="joined_units")
    input_roots: list[str] = msgspec.field(default_factory=list, name="roots")
    evaluation_digest: str | None = msgspec.field(default=None, name="evaluation")
    skipped_files: list[str] = []
    notes: list[str] = []
    tokenizer_files: list[DataFile] = []
    job_options: dict[str, Any] = msgspec.field(name="settings")
    row_options: dict[str, Any] | None = msgspec.field(default=None, name="recipe")
    source_options: list[dict[str, Any]] = msgspec.field(default_factory=list, name="sources")
    tokenizer_spec: dict[str, Any] | None = msgspec.field(default=None, name="spec")
    kept_schema: str | None = msgspec.field(default=None, name="kept_types")


@dataclasses.dataclass(frozen=True, kw_only=True)
class JobMetadata:
    """The resolved settings of a job. A user's own pipeline has no `sources` and no `spec`.

    Attributes:
        settings: The settings that apply to the rows of every source.
        evaluation_digest: The digest of the index of `selection.decontaminate`.
        shard_size: The value of the option, which is None by default.
        compacted_unit_count: How many of the first units go through the passes; None if all do.
            The parts of later units are published as they are, as those of a stream must be.
        input_roots: The directories that contain the local inputs.
        is_unbounded: The job is a watch or a stream, so its manifest never means that it has ended.
        run_id: The run of a user's own pipeline that initialized the generation last.
        is_appending: That run adds to what the dataset had.
        tokenizer_files: The files of `tokenizer/`, unless the user owns that directory.
    """

    format_version: int = paths.FORMAT_VERSION
    row_rules_version: int = ROW_RULES_VERSION
    generation_id: str = ""
    output_format: OutputFormat = "parquet"
    shuffle: bool = False
    shard_size: int | None = None
    compacted_unit_count: int | None = 0
    sources: tuple[Source, ...] = ()
    selection: Selection = dataclasses.field(default_factory=Selection)
    evaluation_digest: str | None = None
    settings: Settings | None = None
    spec: Spec | None = None
    kept_types: pa.Schema = dataclasses.field(default_factory=lambda: pa.schema([]))
    is_unbounded: bool = False
    run_id: str | None = None
    is_appending: bool = False
    input_roots: list[str] = dataclasses.field(default_factory=list)
    skipped_files: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    tokenizer_files: list[DataFile] = dataclasses.field(default_factory=list)

    @classmethod
    def from_json(cls, value: Any, root: Location, definition_file: Location) -> JobMetadata:
        validate_format_version(root, value["format_version"])
        stored = msgspec.convert(value, StoredJob)
        fields = {name: getattr(stored, name) for name in _SHARED_FIELDS}
        options = dict(stored.job_options)
        fields["output_format"] = options.pop("output_format")
        fields["shuffle"] = options.pop("shuffle")
        fields["shard_size"] = options.pop("shard_size", None)
        selection_names = options.keys() & values_of(Selection()).keys()
        fields["selection"] = Selection(**{name: options.pop(name) for name in selection_names})
        fields["kept_types"] = pa.schema([])
        if stored.kept_schema:
            schema_buffer = pa.py_buffer(base64.b64decode(stored.kept_schema))
            fields["kept_types"] = pa.ipc.read_schema(schema_buffer)
        if stored.row_options:
            fields["settings"] = Settings.from_json(stored.row_options)
        if stored.tokenizer_spec:
            # Format version 1 stored its single source in these two keys.
            sources = stored.source_options or [{"reader": options, "recipe": stored.row_options}]
            fields["sources"] = tuple(
                Source.from_json(source, fields["kept_types"]) for source in sources
            )
            fields["spec"] = Spec.from_json(stored.tokenizer_spec, definition_file)
        return cls(**fields)

    def to_stored(self) -> StoredJob:
        return StoredJob(
            **{name: getattr(self, name) for name in _SHARED_FIELDS},
            job_options=self._job_options,
            row_options=self.settings.to_json() if self.settings else None,
            source_options=[source.to_json() for source in self.sources],
            tokenizer_spec=self.spec.to_json() if self.spec else None,
            kept_schema=base64.b64encode(self.kept_types.serialize()).decode(),
        )

    @functools.cached_property
    def readers(self) -> list[Reader]:
        return [source.reader for source in self.sources]

    @functools.cached_property
    def pools(self) -> list[mixing.Pool]:
        return mixing.pools(self.sources, self.selection.max_tokens)

    @functools.cached_property
    def length_limits(self) -> list[Limits]:
        """The distinct length limits of the sources, sorted."""
        return sorted({source.settings.recipe.limits for source in self.sources})

    @functools.cached_property
    def repeats_records(self) -> bool:
        return any(source.share.max_epochs > 1 for source in self.sources)

    @property
    def selects_records(self) -> bool:
        """Whether the use of one record depends on all of the input."""
        return self.selection.dedup or bool(self.pools)

    @property
    def row_settings(self) -> Settings:
        """`settings`, for a job that has written rows."""
        assert self.settings
        return self.settings

    @property
    def options(self) -> dict[str, Any]:
        """Every option in force."""
        return (values_of(self.settings.recipe) if self.settings else {}) | self._job_options

    @property
    def shard_bytes(self) -> int:
        return self.shard_size or _DEFAULT_SHARD_BYTES[self.output_format]

    def load_tokenizer(self, engine: Engine | None = None) -> Tokenizer:
        assert self.spec
        return Tokenizer(self.spec, engine or self.row_settings.recipe.engine)

    def create_row_makers(self, engine: Engine | None = None) -> list[RowMaker]:
        """Return a `RowMaker` for each source. They share one tokenizer and its cache."""
        tokenizer = self.load_tokenizer(engine)
        return [RowMaker(tokenizer, source.settings) for source in self.sources]

    def is_compacted(self, unit_id: str) -> bool:
        """Return True if the unit's parts go through the row passes."""
        if self.compacted_unit_count is None:
            return True
        return is_planned(unit_id) and int(unit_id) < self.compacted_unit_count

    def inherit_defaults(self, stored_job: JobMetadata) -> JobMetadata:
        """Return this job with the values that the first run of `stored_job` resolved."""
        if not (self.settings and stored_job.settings):
            return self
        sources = tuple(
            dataclasses.replace(source, settings=source.settings.resuming(stored_job.settings))
            for source in self.sources
        )
        return dataclasses.replace(
            self,
            sources=sources,
            settings=self.settings.resuming(stored_job.settings),
            compacted_unit_count=None if self.shuffle else stored_job.compacted_unit_count,
        )

    def find_changes(self, stored_job: JobMetadata) -> dict[str, str]:
        """Describe, by name, each setting that would make rows differ from `stored_job`'s."""
        stored_values = stored_job.row_identity
        current_values = self.inherit_defaults(stored_job).row_identity
        for reader in self.readers:
            for path, requested_type in reader.given_types.items():
                if path in stored_job.kept_types.names:
                    name = f"the type of {path}"
                    stored_values[name] = str(stored_job.kept_types.field(path).type)
                    current_values[name] = str(requested_type)
        for name in ("quoting", "chat_date"):  # `migrations` checks a job that had neither.
            if stored_values.get(name) is None:
                stored_values[name] = current_values.get(name)
        name = "max_shard_tokens"
        if stored_job.format_version == 1 and stored_values.get(name) == MOST_TOKENS:
            stored_values[name] = current_values.get(name) and MOST_TOKENS  # That was its default.
        return describe_changes(stored_values, current_values)

    @property
    def row_identity(self) -> dict[str, Any]:
        """All values that determine the rows. The tokenizer's digest covers its chat template."""
        values = {
            "recipe": self.settings and self.settings.recipe.name,
            "tokenizer": self.spec and self.spec.digest,
            **self.options,
            "the evaluation text": self.evaluation_digest,
            "the first position id": self.settings and self.settings.first_position_id,
            **dict.fromkeys(_UNCOMPARED_OPTIONS),
        }
        if len(self.sources) > 1:
            values["the list of sources"] = [source.name for source in self.sources]
            for source, options in zip(self.sources, differing(self.sources), strict=True):
                values |= {
                    f"{name} of {source.name}": value
                    for name, value in options.items()
                    if name not in _UNCOMPARED_OPTIONS
                }
        return values

    @property
    def _job_options(self) -> dict[str, Any]:
        options = {}
        if self.sources:
            source = leading(self.sources)
            options = values_of(source.reader) | values_of(source.share)
        options["output_format"] = self.output_format
        options["shuffle"] = self.shuffle
        options["shard_size"] = self.shard_bytes
        return options | values_of(self.selection)


_SHARED_FIELDS = [
    field.name
    for field in dataclasses.fields(JobMetadata)
    if field.name in StoredJob.__struct_fields__
]


def describe_changes(stored: dict[str, Any], current: dict[str, Any]) -> dict[str, str]:
    return {
        name: f"{name} was {stored.get(name)!r} and is now {current.get(name)!r}"
        for name in current | stored
        if stored.get(name) != current.get(name)
    }


def format_changes(root: Location, changes: dict[str, str]) -> str:
    details = "; ".join(list(changes.values())[:_MAX_REPORTED_CHANGES])
    return f"{root} holds a job with other settings: {details}."


def validate_format_version(root: Location, format_version: int) -> None:
    if format_version > paths.FORMAT_VERSION:
        raise UsageError(f"{root} was written by a later tokenbeam. Upgrade to use it.")
