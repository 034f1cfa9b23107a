"""`tokenbeam.tokenize` beside a transformers batch call, each with its tokenizer loaded."""

import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import tokenbeam
from benchmarks.workspace import FAMILIES, Workspace


def run(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    import transformers

    transformers.logging.set_verbosity_error()
    lines = workspace.corpus("english").read_bytes().splitlines()
    documents = [json.loads(line)["text"] for line in lines]
    random.Random(0).shuffle(documents)
    short = [line for each in documents[12_000:] for line in each.split("\n") if len(line) > 60]
    cases = {
        "10 lines": [short[at : at + 10] for at in range(0, 1000, 10)],
        "10 documents": [documents[at : at + 10] for at in range(10_000, 11_000, 10)],
        "10,000 lines": [short[at : at + 10_000] for at in range(1000, 31_000, 10_000)],
        "10,000 documents": [documents[:10_000]],
    }
    for family in ("WordPiece", "Unigram", "Byte-level BPE"):
        name, row = FAMILIES[family], {"Family": family}
        theirs = transformers.AutoTokenizer.from_pretrained(name)

        def ours(texts: list[str], name: str = name) -> Any:
            return tokenbeam.tokenize(texts, name)

        if ours(documents[-9:])["input_ids"].to_pylist() != theirs(documents[-9:])["input_ids"]:
            raise SystemExit(f"transformers gives other ids: {name}.")
        for label, batches in cases.items():
            own, peer = (_median(call, batches) for call in (ours, theirs))
            row[label] = f"{own * 1000:,.1f} ms ({peer / own:.1f}x)"
        yield row


def _median(call: Callable[[list[str]], Any], batches: list[list[str]]) -> float:
    seconds = []
    for batch in batches:
        started = time.perf_counter()
        call(batch)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)
