"""tokenbeam encodes the pages of token columns itself, so three readers must agree on them."""

import datetime
import decimal

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from transforms.formats import shards


def lists(values, lengths):
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), values)


def pairs(numbers):
    return pa.FixedSizeListArray.from_arrays(numbers, 2)


def token_columns(rng, lengths):
    size = int(np.sum(lengths))
    in_runs = np.repeat(rng.integers(0, 2, size), rng.integers(1, 200, size) if size < 1e5 else 1)
    steps = rng.integers(0, np.repeat(rng.choice([1, 9, 300, 70_000], size // 99 + 1), 198))
    rising, any_ = steps[: 2 * size].cumsum(), rng.integers(-(2**31), 2**31, 2 * size)
    return {
        "offset_mapping": lists(pairs(rising.astype(np.int32)), lengths),
        "any_pairs": lists(pairs(any_.astype(np.int32)), lengths),
        "input_ids": lists(rng.integers(0, 250_000, size, np.int32), lengths),
        "any_numbers": lists(rng.integers(-(2**31), 2**31, size, np.int32), lengths),
        "labels": lists(rng.choice(np.array([-100, 0, 70_000], np.int32), size), lengths),
        "attention_mask": lists(np.ones(size, np.int8), lengths),
        "token_type_ids": lists(in_runs[:size].astype(np.int8), lengths),
        "any_bytes": lists(rng.integers(-128, 128, size, np.int8), lengths),
    }


def written(table, tmp_path):
    path = tmp_path / "shard.parquet"
    path.write_bytes(shards.write(table, "parquet", ["input_ids"], 0)["parquet"])
    return path


def assert_read_back(table, path):
    assert pq.read_table(path).equals(table)
    assert polars.read_parquet(path).equals(polars.from_arrow(table))
    found = duckdb.read_parquet(str(path)).to_arrow_table()
    assert found.cast(table.schema).equals(table)


@pytest.mark.parametrize(
    "lengths",
    [
        [0],
        [0, 0, 0],
        [1],
        [0, 3, 0, 0, 1, 0],
        [63, 64, 65, 127, 128, 129, 8191, 8192, 8193],
        [0, 1_200_000, 0, 5],
        [1] * 300_000,
        [512] * 9000,
    ],
    ids=lambda lengths: f"{len(lengths)}-rows-{sum(lengths)}-tokens",
)
@pytest.mark.sampled
def test_rows_of_any_length_are_read_back(lengths, tmp_path):
    table = pa.table(token_columns(np.random.default_rng(0), lengths))
    assert_read_back(table, written(table, tmp_path))


@pytest.mark.parametrize("seed", range(10))
def test_sliced_and_chunked_tables_are_read_back(seed, tmp_path):
    rng = np.random.default_rng(seed)
    parts = [
        pa.table(token_columns(rng, rng.geometric(rng.uniform(0.002, 0.9), 200) - 1))
        for _ in range(3)
    ]
    table = pa.concat_tables(part.slice(rng.integers(100), rng.integers(1, 100)) for part in parts)
    assert_read_back(table, written(table, tmp_path))


def test_other_columns_keep_their_values_types_and_metadata(tmp_path):
    rows = 5000
    kept = {
        "text": ["é", None],
        "when": [datetime.datetime(2020, 1, 2), None],
        "price": [decimal.Decimal("1.25"), None],
        "small": pa.array([1, 2], pa.uint8()),
        "nested": [{"input_ids": [1, 2], "b": True}, None],
        "null_row": pa.array([[1], None], pa.list_(pa.int32())),
        "null_in_pair": pa.array([[[1, None]], []], pa.list_(pa.list_(pa.int32(), 2))),
        "null_value": pa.array([[1, None], []], pa.list_(pa.int8())),
    }
    others = pa.table(kept).take(np.arange(rows) % 2)
    ids = token_columns(np.random.default_rng(0), [1000] * rows)["input_ids"]
    table = others.add_column(3, "input_ids", ids).replace_schema_metadata({"key": "value"})
    path = written(table, tmp_path)
    assert_read_back(table, path)
    assert pq.read_schema(path).metadata[b"key"] == b"value"


def test_offsets_are_read_back_and_take_little_room(tmp_path):
    rng, lengths = np.random.default_rng(0), [0, 1000] * 100
    ends = rng.integers(1, 9, (100, 1001)).cumsum(axis=1, dtype=np.int32)
    spans = pairs(np.stack([ends[:, :-1], ends[:, 1:]], 2).ravel())
    ids = lists(np.zeros(len(spans), np.int32), lengths)
    table = pa.table({"input_ids": ids, "offset_mapping": lists(spans, lengths)})
    path = written(table, tmp_path)
    assert_read_back(table, path)
    assert path.stat().st_size < 1.5 * len(spans)


def test_the_footer_accounts_for_every_byte_and_value(tmp_path):
    columns = token_columns(np.random.default_rng(0), [0, 1000] * 5000)
    path = written(pa.table(columns | {"number": np.arange(10_000)}), tmp_path)
    footer, at, levels = pq.read_metadata(path), 4, 0
    assert footer.num_row_groups == 3
    for group in map(footer.row_group, range(footer.num_row_groups)):
        chunks = list(map(group.column, range(group.num_columns)))
        assert group.total_byte_size == sum(chunk.total_uncompressed_size for chunk in chunks)
        levels += chunks[2].num_values
        for chunk in chunks:
            assert (chunk.dictionary_page_offset or chunk.data_page_offset) == at
            at += chunk.total_compressed_size
    assert at + footer.serialized_size + 8 == path.stat().st_size
    assert levels == 5000 * 1001
