"""Extracts the archives of released datasets, and reads the records back from their shards."""

import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ORIGINAL_DIRECTORY = "/srv/example"
FIRST_WORD_ID = 3
WORD_COUNT = 8


def extract_archive(format_version, directory):
    with tarfile.open(Path(__file__).with_name(f"version-{format_version}.tar.xz")) as archive:
        archive.extractall(directory, filter="data")


def relocate_inputs(directory):
    """Rewrites the input paths in every plan, because `verify` reads the input at those paths."""
    for plan in directory.glob("*/*/.state/plan.json.zst"):
        text = pa.input_stream(plan, "zstd").read().decode()
        relocated = text.replace(ORIGINAL_DIRECTORY, str(directory))
        plan.write_bytes(pa.compress(relocated.encode(), "zstd"))


def read_ids(path, column):
    if path.suffix == ".bin":
        return np.fromfile(path, "<u2").tolist()
    is_parquet = path.suffix == ".parquet"
    table = pq.read_table(path) if is_parquet else pa.ipc.open_stream(path).read_all()
    return table[column].combine_chunks().flatten().to_pylist()


def read_record_numbers(output_directory, column="input_ids"):
    """Returns the sorted numbers of a dataset's records, which spell them in four octal words."""
    paths = sorted(path for path in output_directory.glob("[tv][ra]*/*") if path.suffix != ".idx")
    digits = np.array([id_ for path in paths for id_ in read_ids(path, column)]) - FIRST_WORD_ID
    digits = digits[(digits >= 0) & (digits < WORD_COUNT)]
    return sorted((digits.reshape(-1, 4) @ [512, 64, 8, 1]).tolist())
