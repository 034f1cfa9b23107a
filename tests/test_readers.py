"""Spark and older libraries, with their default settings, read every column of every shard."""

import datetime
import decimal
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import services, texts
from tests.command import ORACLE, jsonl
from tests.test_parquet import token_columns
from transforms.formats import shards

pytestmark = pytest.mark.readers

OLD = "spark,duckdb,pyarrow,fastparquet"
ENVIRONMENTS = {
    OLD: ("pyspark==3.5.*", "duckdb==1.4.*", "pyarrow==14.*", "numpy<2", "fastparquet"),
    "spark": ("pyspark==4.*",),
}
# pyspark comes as source, and the wheel that is built of it holds 400 MB of jars.
UNCOMPRESSED = "--config-settings=--build-option=--compression=stored"
MOMENT = datetime.datetime(2024, 5, 6, 7, 8, 9)
KEPT = {  # Each as the input has it, and as a reader should print it.
    "pandas_time": (pa.array([MOMENT], pa.timestamp("ns")), str(MOMENT)),
    "clock": (pa.array([datetime.time(7, 8)]), "07:08:00.000000"),
    "day": (pa.array([MOMENT.date()]), "2024-05-06"),
    "half": (pa.array(np.array([0.5], np.float16)), 0.5),
    "price": (pa.array([decimal.Decimal("1.25")]), "1.25"),
    "nothing": (pa.nulls(1), None),
    "kind": (pa.array(["a"]).dictionary_encode(), "a"),
    "meta": (pa.array([{"tags": ["a"], "none": None}]), {"tags": ["a"], "none": None}),
    "key": (pa.array([uuid.UUID(int=7).bytes], pa.uuid()), str(bytes(15) + b"\7")),
}


def cases(command):
    """Folders of shards, each with its rows as they are known apart from the product."""
    lines = [*texts.prose(0, 300), ""]
    source = command.write("a.jsonl", jsonl({"text": line, "y": "a"} for line in lines))
    encodings = ORACLE.encode_batch(lines)
    columns = {
        "input_ids": lambda each: each.ids,
        "attention_mask": lambda each: each.attention_mask,
        "token_type_ids": lambda each: each.type_ids,
        "special_tokens_mask": lambda each: each.special_tokens_mask,
        "position_ids": lambda each: list(range(len(each))),
        "word_ids": lambda each: each.word_ids,
        "sequence_ids": lambda each: each.sequence_ids,
        "length": len,
        "labels": lambda _: 0,
    }
    flags = (
        f"--columns={','.join(columns)}",
        "--label_field=y",
        "--label_names=a",
        "--block_size=30000",
    )
    yield (
        command(source, *flags).output / "train",
        [{name: of(each) for name, of in columns.items()} for each in encodings],
    )

    for seed, lengths in enumerate([[0, 0], [0, 1, 7, 8, 9, 0, 600], [300_000, 0, 5]]):
        table = pa.table(token_columns(np.random.default_rng(seed), lengths))
        table = table.select(["input_ids", "labels", "token_type_ids"])
        data = shards.write(table, "parquet", ["input_ids"], 0)["parquet"].to_pybytes()
        yield command.write(f"pages{seed}/a.parquet", data).parent, table.to_pylist()

    table = pa.table(token_columns(np.random.default_rng(0), [0, 1, 4, 5, 0, 600, 200_000]))
    table = table.select(["input_ids", "offset_mapping", "any_pairs"])
    data = shards.write(table, "parquet", ["input_ids"], 0)["parquet"].to_pybytes()
    yield command.write("nested_pages/a.parquet", data).parent, table.to_pylist()

    kept = {name: column for name, (column, _) in KEPT.items()}
    pq.write_table(pa.table({"text": lines[:1]} | kept), command.folder / "kept.parquet")
    flags = f"--keep_fields={','.join(KEPT)}", "--columns=input_ids,offset_mapping"
    yield (
        command(command.folder / "kept.parquet", *flags, output="nested").output / "train",
        [
            {"input_ids": encodings[0].ids, "offset_mapping": list(map(list, encodings[0].offsets))}
            | {name: printed for name, (_, printed) in KEPT.items()}
        ],
    )


@pytest.mark.parametrize("readers", ENVIRONMENTS)
def test_every_column_is_read(readers, command):
    version, variables = sys.executable, {"TZ": "UTC"}
    if readers == OLD:  # They run on no newer Python or Java.
        version, variables["JAVA_HOME"] = "3.11", str(min(Path("/usr/lib/jvm").glob("java-17-*")))
    needs = *ENVIRONMENTS[readers], UNCOMPRESSED
    python = services.environment(command.folder / "venv", *needs, python=version)
    folders, expected = zip(*cases(command), strict=True)
    printed = subprocess.check_output(
        [python, Path(__file__).with_name("read_parquet.py"), readers, *folders],
        cwd=command.folder,
        env=os.environ | variables,
    )
    for reader, found in json.loads(printed.splitlines()[-1]).items():
        # fastparquet reads no list of lists, and spreads an object over several columns.
        for folder, rows, wanted in list(zip(folders, found, expected, strict=True))[
            : -2 if reader == "fastparquet" else None
        ]:
            is_same = rows == wanted  # Kept from pytest, which would spell out a huge difference.
            assert is_same, (reader, folder.name, str(rows[0])[:900], str(wanted[0])[:900])
