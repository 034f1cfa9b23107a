"""What is written opens in the tools that people train and look with."""

import hashlib
import struct

import datasets
import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import texts
from tests.command import assert_refused, ids_of, jsonl
from tests.stand_ins import write_definition

LINES = texts.prose(0, 500)


def test_parquet_opens_everywhere(command):
    result = command(
        command.write("a.jsonl", jsonl([*LINES, {"text": None}])),
        "--validation_fraction=0.1",
        "--block_size=9000",
    )
    train, pattern = result.column(), f"{result.output}/train/*.parquet"
    loaded = datasets.load_dataset(str(result.output), cache_dir=command.folder / "cache")
    assert {split: list(rows["input_ids"]) for split, rows in loaded.items()} == {
        "train": train,
        "validation": result.column(split="validation"),
    }
    assert polars.read_parquet(pattern)["input_ids"].to_list() == train
    assert [ids for (ids,) in duckdb.read_parquet(pattern).select("input_ids").fetchall()] == train
    schema = pq.read_schema(next(result.output.glob("train/*")))
    assert [column.value_type for column in schema.types] == [pa.int32(), pa.int8()]


def test_the_manifest_describes_every_file(command):
    result = command(
        command.write("a.jsonl", jsonl([*LINES, {"text": 1}])), "--max_shard_tokens=3000"
    )
    manifest = result.manifest
    listed = {
        file["path"]: (file["size"], file["sha256"])
        for file in manifest["shards"] + manifest["rejected"]
    }
    assert listed == {
        path: (len(data), hashlib.sha256(data).hexdigest())
        for path, data in result.published.items()
    }
    for shard in manifest["shards"]:
        rows = pq.read_table(result.output / shard["path"])["input_ids"].to_pylist()
        assert 0 < shard["tokens"] == sum(map(len, rows)) <= 3000
        assert shard["rows"] == len(rows)
    assert result.column() == ids_of(LINES)
    assert (manifest["format_version"], manifest["settings"]["max_shard_tokens"]) == (3, 3000)


def test_arrow_opens_in_datasets(command):
    result = command(command.write("a.txt", "\n".join(LINES)), "--output_format=arrow")
    (path,) = result.output.glob("train/*.arrow")
    assert list(datasets.Dataset.from_file(str(path))["input_ids"]) == ids_of(LINES)


@pytest.mark.parametrize(("largest", "code", "dtype"), [(65535, 8, "<u2"), (65536, 4, "<i4")])
def test_megatron(largest, code, dtype, command):
    model = {"type": "WordLevel", "vocab": {"?": 0, "</s>": 1, "big": largest}, "unk_token": "?"}
    tokenizer = write_definition(
        command.folder / "t.json",
        model,
        [("</s>", {"special"})],
        pre_tokenizer={"type": "WhitespaceSplit"},
    )
    source = command.write("a.jsonl", jsonl(["big x", "", "big</s>"]))
    result = command(source, "--output_format=megatron", tokenizer=tokenizer)
    tokens, index = (data for _, data in sorted(result.published.items()))
    width = np.dtype(dtype).itemsize
    assert np.frombuffer(tokens, dtype).tolist() == [largest, 0, 1, 1, largest, 1]
    assert struct.unpack("<9sQBQQ3i3q4q", index) == (
        b"MMIDIDX\0\0",
        1,
        code,
        3,
        4,
        3,
        1,
        2,
        0,
        3 * width,
        4 * width,
        0,
        1,
        2,
        3,
    )
    assert_refused(
        command(source, "--output_format=megatron", "--keep_fields=text", output="b"),
        "--keep_fields",
    )
