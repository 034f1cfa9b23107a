"""Shapes records without Beam or files, for tests that try hundreds of option sets."""

import pyarrow as pa

from transforms.encoding.elements import Block, make_shards
from transforms.encoding.tasks import PartId
from transforms.formats.fields import Kind
from transforms.formats.records import from_objects
from transforms.recipes import recipe_of
from transforms.recipes.maker import RowMaker
from transforms.recipes.settings import settle
from transforms.tokenizer import Tokenizer


def shards(tokenizer, records, **options):
    asked = recipe_of(**options)
    spec, settings = settle(asked, tokenizer)
    fields = {
        path: pa.string() if kind is Kind.KEPT else kind for path, kind in asked.fields.items()
    }
    records = list(records)
    block = Block(PartId("0"), [from_objects("test", records, fields, list(map(repr, records)))])
    maker = RowMaker(Tokenizer(spec, asked.engine), settings.for_input(lambda _: ()))
    return list(make_shards(block, maker))


def shape(tokenizer, records, **options):
    """The columns, and the reason for each rejection by line."""
    made = shards(tokenizer, records, **options)
    tables = [shard.table for shard in made if shard.rows is not None]
    columns = pa.concat_tables(tables).to_pydict() if tables else {}
    return columns, {rejection.line: rejection.reason for rejection in made[0].rejected}
