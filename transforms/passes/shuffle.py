"""Shuffles by giving each row a random key, and sorting all rows by that key."""

from typing import ClassVar

from transforms.encoding.elements import Shard
from transforms.passes import keyed_files
from transforms.passes.base import Step
from transforms.rows import sharding
from transforms.state.records import CommitRecord


class Shuffle(keyed_files.SortingPass):
    name: ClassVar[str] = "shuffle"
    spill_kind: ClassVar[str] = "unshuffled"

    def accept(self, shard: Shard) -> CommitRecord:
        assert shard.rows
        seed = self.settings.recipe.seed
        keys = keyed_files.generate_keys(shard.part_id.name, seed, len(shard.rows))
        rows = keyed_files.sort_rows(shard.rows.append_column(keyed_files.KEY, [keys]))
        return keyed_files.spill_shard(self, shard, rows, keyed_files.ALL_KEYS)

    def run(self, step: Step) -> CommitRecord:
        rows = keyed_files.sort_rows(keyed_files.read_bucket(self.store, step))
        rows = rows.drop_columns(keyed_files.KEY)
        settings = self.settings
        ranges = sharding.ranges_of(settings.layout, settings.recipe, rows) if rows else ()
        return self.forward_all(step, self.slice_rows(step, rows, ranges))
