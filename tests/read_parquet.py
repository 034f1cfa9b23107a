"""Run in another environment: prints, as JSON, what each reader finds in folders of shards.

Usage: read_parquet.py READER,READER FOLDER...
"""

import json
import os
import sys
from pathlib import Path


def shards(folder):
    return sorted(map(str, Path(folder).glob("*.parquet")))


def spark(folder):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    from pyspark.sql import SparkSession

    session = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    frames = map(session.getOrCreate().read.parquet, shards(folder))
    return [row.asDict(recursive=True) for frame in frames for row in frame.collect()]


def duckdb(folder):
    import duckdb

    found = duckdb.read_parquet(shards(folder))
    return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]


def pyarrow(folder):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(folder).to_pylist()


def fastparquet(folder):
    import fastparquet

    return fastparquet.ParquetFile(shards(folder)).to_pandas().to_dict("records")


def plain(value):
    value = bytes(value) if isinstance(value, bytearray) else value
    return value.item() if hasattr(value, "item") else str(value)


if __name__ == "__main__":
    names, *folders = sys.argv[1:]
    found = {name: [globals()[name](folder) for folder in folders] for name in names.split(",")}
    print(json.dumps(found, default=plain))
