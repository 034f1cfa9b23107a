"""Packs the partial rows of all blocks, so that a segment has at most one in each split."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

import pyarrow as pa

from transforms.core.ragged import offsets_of, runs
from transforms.encoding.elements import Shard
from transforms.encoding.tasks import PartId
from transforms.formats.shards import arrow
from transforms.passes.base import Pass, Step, read_spill_file
from transforms.recipes.parts import pack_documents
from transforms.recipes.settings import Settings
from transforms.rows.packing import Documents
from transforms.state.records import CommitRecord, SpillFile

_BUFFER_BYTES = 2**23


class Repack(Pass):
    name: ClassVar[str] = "repack"
    spill_kind: ClassVar[str] = "leftover"

    def accept(self, shard: Shard) -> CommitRecord:
        record = self.forward(shard.without_leftover())
        if shard.leftover is not None:
            name = f"{shard.part_id.name}.arrows"
            file = self.write_spill_file(name, arrow.write(shard.leftover), shard.split)
            record.spill_files.append(file)
        return record

    def plan_split(self, split: str, files: list[SpillFile]) -> list[Step]:
        return [self.create_step(split, files)]

    def run(self, step: Step) -> CommitRecord:
        return self.forward_all(step, self.pack_sources(step))

    def pack_sources(self, step: Step) -> Iterator[Shard]:
        def read(file: SpillFile) -> pa.Table:
            return pa.ipc.open_stream(read_spill_file(self.store, file)).read_all()

        groups = runs(offsets_of([file.size for file in step.sources]), _BUFFER_BYTES)
        tables = (
            pa.concat_tables(self.store.map_concurrently(read, step.sources[start:end]))
            for start, end in groups
        )
        return repack(self.settings, step.split, tables)


def repack(settings: Settings, split: str, tables: Iterable[pa.Table]) -> Iterator[Shard]:
    """Yield the packed rows of tables of documents. Each table's partial row joins the next."""
    empty_shard = Shard(PartId(""), settings)
    last_shard = empty_shard
    for table in tables:
        yield last_shard.without_leftover()
        documents = pa.concat_tables([*filter(None, [last_shard.leftover]), table])
        parts = pack_documents(settings, split, Documents.from_table(documents))
        *full_shards, last_shard = map(empty_shard.holding, parts)
        yield from full_shards
    yield last_shard.as_written()
