"""Packs documents across blocks, where packing each block alone would give poor rows.

That is so for input that is sorted by length, and for a mix that repeats records. A block then
leaves the documents of its last rows unpacked. Each step packs a slice of every block's.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pyarrow as pa

from transforms.encoding.elements import Shard
from transforms.encoding.tasks import PartId
from transforms.passes import keyed_files
from transforms.passes.base import Step
from transforms.recipes.parts import pack_documents
from transforms.recipes.settings import Settings
from transforms.rows import repeats
from transforms.rows.layout import Content
from transforms.rows.packing import Documents
from transforms.state.records import CommitRecord


class Regroup(keyed_files.SortingPass):
    name: ClassVar[str] = "regroup"
    spill_kind: ClassVar[str] = "unpacked"

    def accept(self, shard: Shard) -> CommitRecord:
        record = self.forward(shard.without_tail())
        if shard.tail:
            documents = shard.tail.documents
            keys = np.arange(len(documents)) * (keyed_files.ALL_KEYS[1] // len(documents))
            table = documents.append_column(keyed_files.KEY, [keys])
            name = get_file_stem(shard.part_id)
            file = keyed_files.write_rows(self, name, shard.split, table, keyed_files.ALL_KEYS)
            record.spill_files.append(file)
        return record

    def run(self, step: Step) -> CommitRecord:
        table = keyed_files.read_bucket(self.store, step).drop_columns(keyed_files.KEY)
        return self.forward_all(step, regroup(self.settings, step.split, table))


def get_file_stem(part_id: PartId) -> str:
    """Return the name of a part's unpacked documents. No piece of a part has the suffix -0."""
    return f"{part_id.name}-0"


def regroup(settings: Settings, split: str, table: pa.Table) -> Iterator[Shard]:
    """Yield the packed rows of a table of documents."""
    if not len(table):
        return
    documents = Documents.from_table(table)
    identities = repeats.find_identities(documents.origins, documents.contents[Content.IDS].lengths)
    empty_shard = Shard(PartId(""), settings)
    yield from map(empty_shard.holding, pack_documents(settings, split, documents, identities))
