"""What an expert would write: ENGINE TOKENIZER FIRST_ID LAST_ID TYPE_IDS TUNED OUTPUT FILE...

Two processes take ranges of the files through pyarrow.json, the engine and pyarrow.parquet.
With TUNED, the writer has tokenbeam's settings rather than pyarrow's defaults.
"""

import itertools
import multiprocessing
import sys
from pathlib import Path

import engines
import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

RANGE_BYTES = 2**23
TUNED = {
    "compression": "zstd",
    "compression_level": 1,
    "use_dictionary": False,
    "write_statistics": False,
    "column_encoding": {"input_ids.list.element": "BYTE_STREAM_SPLIT"},
}
NAME, TOKENIZER, FIRST_ID, LAST_ID, TYPE_IDS, IS_TUNED, OUTPUT, *FILES = sys.argv[1:]


def start() -> None:
    global engine
    engine = next(getattr(engines, NAME)(TOKENIZER))


def convert(number: int, path: str, at: int) -> None:
    with Path(path).open("rb") as file:
        file.seek(max(at - 1, 0))
        if at:
            file.readline()
        data = file.read(max(at + RANGE_BYTES - file.tell(), 0))
        data += b"" if data.endswith(b"\n") or not data else file.readline()
    if not data:
        return
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    texts = pyarrow.json.read_json(pa.BufferReader(data), options)["text"].combine_chunks()
    ids, counts = engine.flatten(engine.encode(engine.prepare(texts)))
    offsets = np.append(0, np.cumsum(counts.astype(np.int64) + 2)).astype(np.int32)
    framed, is_text = np.empty(offsets[-1], np.int32), np.ones(offsets[-1], bool)
    for places, id_ in ((offsets[:-1], FIRST_ID), (offsets[1:] - 1, LAST_ID)):
        framed[places], is_text[places] = int(id_), False
    framed[is_text] = ids
    columns = {"input_ids": framed, "attention_mask": np.ones(len(framed), np.int8)}
    if int(TYPE_IDS):
        columns["token_type_ids"] = np.zeros(len(framed), np.int8)
    table = pa.table(
        {name: pa.ListArray.from_arrays(offsets, flat) for name, flat in columns.items()}
    )
    pyarrow.parquet.write_table(
        table, f"{OUTPUT}/{number:05}.parquet", **(TUNED if int(IS_TUNED) else {})
    )


if __name__ == "__main__":
    Path(OUTPUT).mkdir()
    ranges = [
        (path, at) for path in FILES for at in range(0, Path(path).stat().st_size, RANGE_BYTES)
    ]
    with multiprocessing.get_context("fork").Pool(2, start) as pool:
        pool.starmap(
            convert, [(n, *each) for n, each in zip(itertools.count(), ranges)], chunksize=1
        )
