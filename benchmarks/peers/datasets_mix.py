"""A whole mix with `datasets`, in two processes: JOB_FILE OUTPUT.

It filters, drops duplicates and contaminated records, tokenizes, samples each source to its share
of the tokens, packs and shuffles. The result stays in the library's Arrow cache.
"""

import itertools
import json
import re
import sys
import tomllib
from pathlib import Path

import datasets
import numpy as np
import xxhash
from transformers import AutoTokenizer

JOB, OUTPUT = tomllib.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
tokenizer = AutoTokenizer.from_pretrained(JOB["tokenizer"])


def runs(text):
    words = re.findall(r"\w+", text.lower())
    return zip(*(words[n:] for n in range(13)), strict=False)


with Path(JOB["decontaminate"]).open() as file:
    EVALUATED = {run for line in file for run in runs(json.loads(line)["text"])}


def is_wanted(batch):
    records = zip(batch["score"], batch["language"], batch["text"], strict=True)
    return [s >= 0.1 and lang == "en" and EVALUATED.isdisjoint(runs(t)) for s, lang, t in records]


def tokenize(batch):
    ids = tokenizer(batch["text"], return_attention_mask=False)["input_ids"]
    hashes = [xxhash.xxh3_128_digest(text.encode()) for text in batch["text"]]
    return {"input_ids": ids, "length": list(map(len, ids)), "hash": hashes}


def pack(batch):
    ids, size = list(itertools.chain.from_iterable(batch["input_ids"])), JOB["max_length"]
    rows = [ids[at : at + size] for at in range(0, len(ids), size)]
    return {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}


def mapped(rows, function):
    return rows.map(function, batched=True, num_proc=2, remove_columns=rows.column_names)


if __name__ == "__main__":
    datasets.disable_progress_bars()
    seen, sources = set(), []
    for source in JOB["source"]:
        rows = datasets.load_dataset("json", data_files=source["input"], cache_dir=OUTPUT)["train"]
        rows = mapped(rows.filter(is_wanted, batched=True, num_proc=2), tokenize)
        hashes = enumerate(rows.data["hash"].to_pylist())
        firsts = np.random.permutation(
            [n for n, each in hashes if not (each in seen or seen.add(each))]
        )
        sources.append(
            (rows, firsts, rows.data["length"].to_numpy()[firsts].cumsum(), source["weight"])
        )
    unit = min(tokens[-1] / weight for *_, tokens, weight in sources)
    taken = [
        rows.select(np.sort(own[tokens <= unit * weight])) for rows, own, tokens, weight in sources
    ]
    mapped(datasets.concatenate_datasets(taken), pack).shuffle(0).flatten_indices(num_proc=2)
