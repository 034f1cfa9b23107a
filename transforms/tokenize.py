"""`Tokenize`: records to rows."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.shared import Shared

from transforms.acknowledging import acknowledges
from transforms.batching import ToBlocks, refuse_frames
from transforms.coders import Block, Shard
from transforms.core.errors import MismatchError, UsageError
from transforms.encoding.elements import make_shards, require_fields
from transforms.formats import schemas
from transforms.formats.fields import Fields, Kind, kept_type
from transforms.lineage import maker_of, upstream
from transforms.read_text import OnError, ReadText
from transforms.recipes import recipe_of
from transforms.recipes.maker import RowMaker
from transforms.recipes.settings import Settings, settle
from transforms.tokenizer import Spec, Tokenizer
from transforms.tokenizer.sources import Source

_BATCH_SECONDS = 60
_COUNTERS = (
    "records_used", "records_rejected", "records_filtered", "truncated_rows", "text_bytes",
    "reference_bytes",
)  # fmt: skip


@beam.typehints.with_output_types(Shard)
class Tokenize(beam.PTransform):
    """Tokenizes the blocks of `ReadText`, or a PCollection of strings or dicts, bounded or not.

    Each element of the result is a `Shard`: Arrow rows in `table`, bad records in `rejected`.

    Args:
        tokenizer: A hub id, folder or file, resolved here and once; or a resolved spec.
        vocab: Serves a config that has no vocabulary.
        keep_types: The Arrow type of each of `keep_fields`. Dicts need it; files do not.
        batch_bytes: Strings and dicts are gathered, within their window, up to about this size,
        batch_seconds: or, if they are unbounded, for about this long: by default a minute. With 0,
            a batch ends with its bundle, as it must for a source that acknowledges records.
        **options: The command's flags for a recipe, lengths, tokens, packing and rows.
    """

    def __init__(
        self,
        tokenizer: Source | Spec,
        vocab: Source | None = None,
        *,
        keep_types: Mapping[str, pa.DataType] | None = None,
        batch_bytes: int = 2**24,
        batch_seconds: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.spec, self.settings = settle(recipe_of(**options), tokenizer, vocab)
        recipe = self.settings.recipe
        self.fields: Fields = {**recipe.fields, **(keep_types or {}), **recipe.text_fields}
        self.kept_types: list[pa.Schema] = []  # For each source that it is applied to.
        self.writes_at_once = False  # A source may forget a record as soon as its bundle ends.
        self._batch_bytes, self._batch_seconds = batch_bytes, batch_seconds

    def expand(self, elements: beam.PCollection[Any]) -> beam.PCollection[Shard]:
        reads = upstream(elements, ReadText) if elements.element_type is Block else []
        sources = [read.reader.fields for read in reads]
        if elements.element_type is not Block:
            if untyped := [path for path, kind in self.fields.items() if kind is Kind.KEPT]:
                raise UsageError(
                    f"Tokenize needs the type of {untyped[0]!r}: "
                    f"keep_types={{{untyped[0]!r}: pa.string()}}."
                )
            if create := maker_of(elements, beam.Create):
                refuse_frames(create.values, self.fields)
            seconds = self._seconds_for(elements)
            self.writes_at_once |= not (seconds or elements.is_bounded)
            elements |= ToBlocks(self.fields, self._batch_bytes, seconds)
            sources = [self.fields]
        for fields in sources:
            require_fields(self.settings.recipe, fields)
        files = [(read.reader, file) for read in reads for file in read.files]
        self.settings = self.settings.for_input(functools.partial(schemas.class_names, files))
        kept = self.settings.layout.kept
        self.kept_types += [
            pa.schema({path: kept_type(fields[path]) for path in kept}) for fields in sources
        ]
        return elements | "Encode" >> beam.ParDo(Encode(self.spec, [self.settings]))

    def display_data(self) -> dict[str, Any]:
        settings = self.settings
        return settings.tokenizer | {
            name: str(getattr(settings.recipe, name)) for name in settings.origins
        }

    def _seconds_for(self, elements: beam.PCollection[Any]) -> float:
        if not acknowledges(elements) or elements.is_bounded:
            return _BATCH_SECONDS if self._batch_seconds is None else self._batch_seconds
        if self._batch_seconds:
            raise UsageError(
                "This source acknowledges records when their bundle ends, so a batch that waited "
                "longer could be lost. Leave out batch_seconds."
            )
        return 0


class Encode(beam.DoFn):
    """Takes the settings of each source. `on_error` gets a unit's error in place of raising it."""

    def __init__(
        self, spec: Spec, settings: Sequence[Settings], on_error: OnError | None = None
    ) -> None:
        self._spec, self._settings, self._on_error = spec, settings, on_error
        self.holds_gil = all(each.recipe.holds_gil for each in settings)  # A hint for runners.
        self._shared = Shared()  # One tokenizer, and so one cache, for the threads of a process.

    def setup(self) -> None:
        engine = self._settings[0].recipe.engine
        tokenizer = self._shared.acquire(lambda: Tokenizer(self._spec, engine))
        self._makers = [RowMaker(tokenizer, settings) for settings in self._settings]

    def process(self, block: Block) -> Iterator[Shard]:
        try:
            for shard in make_shards(block, self._makers[block.source]):
                for name in _COUNTERS:
                    beam.metrics.Metrics.counter("tokenbeam", name).inc(shard.counts[name])
                yield shard
        except (MismatchError, UsageError) as error:
            if not self._on_error:
                raise
            self._on_error(block.part_id.unit_id, error)
