"""Records that spell their own number, and a reader of datasets that uses none of the product."""

import collections
import gzip
import hashlib
import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.command import jsonl
from tests.released.make_version_1 import WORDS

_FIRST_WORD_ID = 3
_DIGIT_COUNT = 5


def spell_number(number):
    return " ".join(WORDS[int(digit)] for digit in f"{number:0{_DIGIT_COUNT}o}")


def encode_records(name, numbers):
    """Returns the content of an input file, in the format that `name` implies."""
    texts = list(map(spell_number, numbers))
    if name.endswith(".parquet"):
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table({"text": texts}), sink, 20)
        return sink.getvalue().to_pybytes()
    data = jsonl(texts).encode()
    return gzip.compress(data, mtime=0) if name.endswith(".gz") else data


def count_numbers(rows):
    """Counts the records in rows of ids, which may be packed or padded."""
    digits = "".join(
        str(id_ - _FIRST_WORD_ID) for row in rows for id_ in row if id_ >= _FIRST_WORD_ID
    )
    offsets = range(0, len(digits), _DIGIT_COUNT)
    return collections.Counter(int(digits[offset : offset + _DIGIT_COUNT], 8) for offset in offsets)


def list_shards(read_file):
    """Returns the manifest's shards. `read_file` takes a path in the dataset and returns bytes."""
    manifest = json.loads(read_file("manifest.json"))
    if "pages" not in manifest:
        return manifest["shards"]
    names = (f"manifest-pages/{index:06}.json" for index in range(manifest["pages"]["count"]))
    pages = [*(json.loads(read_file(name)) for name in names), manifest["latest"]]
    return [shard for page in pages for shard in page["shards"]]


def read_numbers(read_file):
    """Counts the records of a dataset, after checking each shard against the manifest."""
    rows = []
    for shard in list_shards(read_file):
        data = read_file(shard["path"])
        assert hashlib.sha256(data).hexdigest() == shard["sha256"], shard["path"]
        rows += pq.read_table(pa.BufferReader(data))["input_ids"].to_pylist()
    return count_numbers(rows)


def read_directory_numbers(output_directory):
    return read_numbers(lambda path: (output_directory / path).read_bytes())
