"""The elements that pass between the PTransforms, and the steps from one to the next."""

import collections
import copy
import dataclasses
import functools
import secrets
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from transforms.core.columns import whole
from transforms.core.errors import Reason, UsageError
from transforms.core.ragged import arrow_parts, offsets_of
from transforms.encoding import provenance
from transforms.encoding.fingerprints import FileFingerprint, Fingerprinter
from transforms.encoding.tasks import PartId, Task
from transforms.formats import shards
from transforms.formats.input_protocol import Input
from transforms.formats.reader import Reader
from transforms.formats.records import Records, Rejection
from transforms.recipes.maker import RowMaker
from transforms.recipes.parts import Part, Tail
from transforms.recipes.recipe import Recipe
from transforms.recipes.screening import NO_VERDICTS, Verdicts, filtered
from transforms.recipes.settings import Settings
from transforms.rows import padding
from transforms.rows.layout import Content
from transforms.rows.splits import TRAIN


@dataclasses.dataclass
class Block:
    """Records that are tokenized together.

    Attributes:
        size: Their share of the input's stored bytes.
        inputs: The inputs of its work unit. A batch of a user's elements has none.
    """

    part_id: PartId
    batches: list[Records]
    size: int = 0
    split: str = TRAIN
    inputs: tuple[Input, ...] = ()
    verdicts: Verdicts = NO_VERDICTS
    fingerprints: list[FileFingerprint] = dataclasses.field(default_factory=list)

    @property
    def source(self) -> int:
        return self.inputs[0].source if self.inputs else 0

    @property
    def origins(self) -> np.ndarray | None:
        """For each row of `table`, its place and its line, as a trace has them."""
        if not (self.inputs and self.batches):
            return None
        places = {
            input_.origin: provenance.place_of(self.part_id.unit_id, index)
            for index, input_ in enumerate(self.inputs, self.part_id.span_index)
        }
        own = [places[batch.source] for batch in self.batches]
        lines = [batch.lines for batch in self.batches]
        return np.column_stack([np.repeat(own, list(map(len, lines))), np.concatenate(lines)])

    @property
    def table(self) -> pa.Table:
        """The fields in use, with a row for each record that was read well."""
        tables = [batch.table for batch in self.batches if len(batch.table)]
        return pa.concat_tables(tables, promote_options="default") if tables else pa.table({})

    @property
    def counts(self) -> collections.Counter[str]:
        rejected = sum(len(batch.rejected) for batch in self.batches)
        blank = sum(batch.blank for batch in self.batches)
        read = sum(len(batch.lines) for batch in self.batches) + rejected + blank
        return collections.Counter(
            input_bytes=self.size,
            records_read=read,
            records_rejected=rejected,
            records_blank=blank,
            messages_lost=sum(batch.lost for batch in self.batches),
        )


@dataclasses.dataclass
class Shard:
    """Some of a block's rows, all of one split. The first also accounts for its records.

    Attributes:
        rows: Not yet padded; `table` has them as they are written. None if there are none.
        records: For each row that is not packed, the index of its record in the block's table.
        leftover: If the last row is packed and short, the documents in it.
        tail: The last packed rows as documents, if they are better packed with other blocks'.
        contaminated: Records that repeat an evaluation record, which their `reason` names.
        line_count: Lines of the block that later blocks' line numbers leave out.
    """

    part_id: PartId
    settings: Settings
    rows: pa.Table | None = None
    split: str = TRAIN
    records: np.ndarray | None = None
    leftover: pa.Table | None = None
    tail: Tail | None = None
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    rejected: list[Rejection] = dataclasses.field(default_factory=list)
    contaminated: list[Rejection] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    line_count: int = 0
    fingerprints: list[FileFingerprint] = dataclasses.field(default_factory=list)

    def holding(self, part: Part) -> Shard:
        return dataclasses.replace(
            self,
            rows=part.make(),
            split=part.split,
            records=part.records,
            leftover=part.leftover,
            tail=part.make_tail() if part.make_tail else None,
        )

    def without_tail(self) -> Shard:
        if self.rows is None or self.tail is None:
            return self
        rows = self.rows[: -self.tail.row_count] or None
        return dataclasses.replace(self, rows=rows, leftover=None, tail=None)

    def without_leftover(self) -> Shard:
        """For those who pack it again."""
        if self.rows is None or self.leftover is None:
            return self
        return dataclasses.replace(self, rows=self.rows[:-1] or None, leftover=None)

    def as_written(self) -> Shard:
        """For those who do not: `--drop_last_row` drops the leftover, and counts it."""
        if self.leftover is None or not self.settings.recipe.drop_last_row:
            return self
        tokens = len(whole(self.leftover[Content.IDS]).flatten())
        counts = self.counts.copy()
        counts.update(dropped_rows=1, dropped_tokens=tokens)
        return dataclasses.replace(self.without_leftover(), counts=counts)

    @functools.cached_property
    def table(self) -> pa.Table:
        if (rows := self.as_written().rows) is None:
            return pa.table({})
        return padding.pad(self.settings.layout, self.settings.recipe, rows)

    @property
    def row_counts(self) -> collections.Counter[str]:
        if (rows := self.as_written().rows) is None:
            return collections.Counter()
        layout = self.settings.layout
        lengths = {each.name: padding.lengths_of(layout, rows, each) for each in layout.sequences}
        token_count = sum(map(len, self.input_ids(rows)))
        return collections.Counter(
            rows=len(rows),
            tokens=token_count,
            target_tokens=sum(int(values.sum()) for values in lengths.values()) - token_count,
            padding_tokens=sum(map(len, self.input_ids(self.table))) - token_count,
            unknown_tokens=self._count_unknown_tokens(rows),
            overlong_rows=self._count_overlong_rows(lengths),
        )

    def input_ids(self, table: pa.Table) -> list[np.ndarray]:
        """Of each sequence that is counted, all ids in `rows` or in `table`."""
        return [_flatten_ids(table, name) for name in self.settings.layout.inputs]

    def _count_unknown_tokens(self, rows: pa.Table) -> int:
        """Count them in every sequence, targets included."""
        layout = self.settings.layout
        unknown_id = self.settings.unknown_id
        if unknown_id is None:
            return 0
        names = (layout.ids_of(sequence.name).name for sequence in layout.sequences)
        return sum(int(np.count_nonzero(_flatten_ids(rows, name) == unknown_id)) for name in names)

    def _count_overlong_rows(self, lengths: dict[str, np.ndarray]) -> int:
        """Count the rows that exceed the model's limit. Whole documents are not model inputs."""
        recipe = self.settings.recipe
        limit = self.settings.model_max_length
        if not limit or (getattr(recipe, "end_documents", False) and not recipe.pack):
            return 0
        return int(np.count_nonzero(recipe.get_model_input_lengths(lengths) > limit))

    def files(
        self, output_format: shards.OutputFormat, is_traced: bool = False
    ) -> dict[str, pa.Buffer]:
        """By extension."""
        if not len(self.table):
            return {}
        inputs, largest_id = self.settings.layout.inputs, self.settings.largest_id
        files = shards.write(self.table, output_format, inputs, largest_id)
        rows = self.as_written().rows
        return files | (
            {provenance.EXTENSION: provenance.encode(rows)} if rows and is_traced else {}
        )


def _flatten_ids(table: pa.Table, column_name: str) -> np.ndarray:
    values, offsets = arrow_parts(whole(table[column_name]))
    return values[offsets[0] : offsets[-1]]


def read_blocks(task: Task, reader: Reader, is_fingerprinted: bool = False) -> Iterator[Block]:
    """Yield the task's uncommitted blocks. The last follows the end of all its input."""
    fingerprinter = Fingerprinter(task, reader.fields) if is_fingerprinted else None
    on_fetch = fingerprinter.hash_download if fingerprinter else None
    if task.split != TRAIN:
        reader = reader.unlabelled()
    attempt = 0 if task.inputs[0].is_repeatable else secrets.randbits(48) + 1
    batches: list[Records] = []
    block_index = 0
    buffered_bytes = 0
    reported_bytes = 0

    def create_block(size: int, is_last: bool) -> Block:
        part_id = copy.replace(
            task.part_id, block_index=block_index, is_last_block=is_last, attempt=attempt
        )
        block = Block(part_id, batches, size, task.split, task.inputs)
        record_count = sum(len(batch.lines) for batch in batches)
        if task.select_records and record_count:
            block.verdicts = task.select_records(part_id, record_count)
        if fingerprinter:
            block.fingerprints = fingerprinter.fingerprint_block(batches, block.table)
            if is_last:
                block.fingerprints += fingerprinter.fingerprint_ranges()
        return block

    for records, read_bytes in reader.read(task.inputs, task.span, on_fetch):
        batches.append(records)
        buffered_bytes += records.size
        if buffered_bytes >= reader.block_size:
            size = max(min(read_bytes, task.size) - reported_bytes, 0)
            if block_index not in task.committed_blocks:
                yield create_block(size, is_last=False)
            batches = []
            block_index += 1
            buffered_bytes = 0
            reported_bytes += size
    if block_index not in task.committed_blocks:
        yield create_block(task.size - reported_bytes, is_last=True)


def make_shards(block: Block, maker: RowMaker) -> Iterator[Shard]:
    """At least one shard, so that a block without rows is accounted for too."""
    table, settings = block.table, maker.settings
    if len(table):
        require_fields(settings.recipe, table.column_names)
    parts, reasons, counts, matches = maker.make(table, block.split, block.verdicts, block.origins)
    counts.update(block.counts)
    counts["records_used"] = len(table) - len(reasons) - counts["records_filtered"]
    unread = [bad for batch in block.batches for bad in batch.rejected]
    unwanted = set(settings.recipe.condition.unmet_by(unread) if settings.recipe.condition else ())
    rejected = [bad for bad in _rejections(block.batches, reasons) if bad not in unwanted]
    counts.update(filtered("where", len(unwanted)))
    counts["records_rejected"] = len(rejected)
    found = {n: Reason("contaminated", f"{file}:{line}") for n, (file, line) in matches.items()}
    account = Shard(
        copy.replace(block.part_id, part_count=max(len(parts), 1)),
        settings,
        counts=counts,
        rejected=rejected,
        contaminated=_rejections(block.batches, found, with_unread=False),
        notes=[*maker.notes, *(note for batch in block.batches for note in batch.notes)],
        line_count=sum(batch.line_count for batch in block.batches),
        fingerprints=block.fingerprints,
    )
    if not parts:
        yield account
    parts.reverse()  # Each is let go, so the block's tokens are freed before the last is written.
    for number in range(len(parts)):
        shard = (
            Shard(copy.replace(account.part_id, part_index=number), settings) if number else account
        )
        yield shard.holding(parts.pop())


def require_fields(recipe: Recipe, present: Collection[str]) -> None:
    if missing := [path for path in recipe.fields if path not in present]:
        raise UsageError(
            f"Tokenize needs the field {missing[0]!r}: give ReadText fields=tokenize.fields."
        )


def _rejections(
    batches: list[Records], reasons: dict[int, Reason], with_unread: bool = True
) -> list[Rejection]:
    """The readers' and the row maker's, in the order of the input."""
    firsts = offsets_of([len(batch.lines) for batch in batches])
    found = [batch.rejected * with_unread for batch in batches]
    for index, reason in reasons.items():
        owner = int(np.searchsorted(firsts, index, "right")) - 1
        found[owner].append(batches[owner].rejection(index - int(firsts[owner]), reason))
    return [rejection for rejections in found for rejection in sorted(rejections)]
