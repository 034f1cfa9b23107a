"""Times one engine on one core: ENGINE TOKENIZER DOCUMENTS CORPUS... Prints JSON lines."""

import json
import os
import sys
import time
import zlib

import engines
import numpy as np
import pyarrow.json

BATCH = 1000


def main(name: str, tokenizer: str, documents: str, *corpora: str) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    make = getattr(engines, name)
    for corpus in corpora:
        texts = pyarrow.json.read_json(corpus)["text"].combine_chunks()[: int(documents)]
        for engine in make(tokenizer):  # Loads or compiles code; the timed engines are new.
            engine.encode(engine.prepare(texts[:20]))
        rates = []
        for engine in make(tokenizer):
            batches = [engine.prepare(texts[at : at + BATCH]) for at in range(0, len(texts), BATCH)]
            seconds, digests = 0.0, []
            for batch in batches:
                started = time.perf_counter()
                result = engine.encode(batch)
                seconds += time.perf_counter() - started
                ids, counts = engine.flatten(result)
                digests += map(
                    zlib.crc32,
                    np.split(ids.astype(np.int32), np.cumsum(counts, dtype=np.int64)[:-1]),
                )
            rates.append(texts.nbytes / seconds / 1e6)
        print(json.dumps({"rates": rates, "digests": digests}))


if __name__ == "__main__":
    main(*sys.argv[1:])
