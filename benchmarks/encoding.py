"""`encode` beside the other engines: one core, a new tokenizer, batches of 1,000 documents."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator
from typing import Any

from benchmarks.workspace import CORPORA, FAMILIES, HERE, Workspace

REFERENCE = "tokenizers 0.23"
ENGINES = {
    "tokenbeam": (None, "tokenbeam", FAMILIES),
    REFERENCE: (None, "tokenizers", FAMILIES),
    "tokenizers 1.x": ("tokenizers-1", "tokenizers", FAMILIES),
    "gigatoken": ("engines", "gigatoken", [family for family in FAMILIES if "BPE" in family]),
    "nanotoken": ("engines", "nanotoken", ["WordPiece"]),
    "tokie": ("engines", "tokie", FAMILIES),
}
_REFERENCE_DOCUMENTS = 1000  # It would take half an hour over all of them.
_ONE_THREAD = {"RAYON_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


def run(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    for family, name in FAMILIES.items():
        engines = [engine for engine, (_, _, families) in ENGINES.items() if family in families]
        rounds = [{engine: _time(workspace, engine, name) for engine in engines}]
        # Only the contenders run again. They take turns, so that a slow minute is slow for all.
        contenders = {
            "tokenbeam",
            *(
                max(engines[1:], key=lambda e: max(rounds[0][e][n]["rates"]))
                for n in range(len(CORPORA))
            ),
        }
        rounds += [
            {engine: _time(workspace, engine, name) for engine in sorted(contenders)}
            for _ in range(repeats - 1)
        ]
        for place, corpus in enumerate(CORPORA):
            ours = rounds[0]["tokenbeam"][place]["digests"]
            row: dict[str, Any] = {"Family": family, "Corpus": corpus} | dict.fromkeys(ENGINES, "")
            rates = {}
            for engine in engines:
                by_interface = zip(
                    *(each[engine][place]["rates"] for each in rounds if engine in each),
                    strict=True,
                )
                medians = list(map(statistics.median, by_interface))
                rates[engine] = max(medians)
                theirs = rounds[0][engine][place]["digests"]
                wrong = sum(a != b for a, b in zip(ours, theirs, strict=False)) / len(theirs)
                if wrong and engine == REFERENCE:
                    raise SystemExit(f"tokenbeam differs from the reference: {name}, {corpus}.")
                row[engine] = f"{rates[engine]:.3g}" + (f" ({wrong:.2%} differ)" if wrong else "")
                if engine == "tokenbeam":
                    row["tokenbeam"] += f" ({medians[1]:.3g} from `list[str]`)"
            own = rates.pop("tokenbeam")
            yield row | {
                "To 0.23": round(own / rates[REFERENCE]),
                "To the fastest": round(own / max(rates.values()), 2),
            }


def _time(workspace: Workspace, engine: str, tokenizer: str) -> list[dict[str, Any]]:
    environment, function, _ = ENGINES[engine]
    documents = _REFERENCE_DOCUMENTS if engine == REFERENCE else 10**9
    script = [workspace.python(environment), HERE / "peers" / "time_encode.py", function]
    arguments = [workspace.tokenizer(tokenizer), str(documents), *map(workspace.corpus, CORPORA)]
    printed = subprocess.check_output([*script, *arguments], env=os.environ | _ONE_THREAD)
    return [json.loads(line) for line in printed.splitlines()]
