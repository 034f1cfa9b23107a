"""Memory and time as the input, or one record, grows tenfold."""

from collections.abc import Iterator
from typing import Any

from benchmarks import inputs
from benchmarks.jobs import BPE
from benchmarks.measure import ours
from benchmarks.workspace import FAMILIES, Workspace

PADDED = "--max_length=512", "--padding=max_length", "--output_format=parquet"
OFFSETS = "--columns=input_ids,attention_mask,offset_mapping"
INPUTS = {
    "One JSONL file, 300 MB and 3 GB": ("mixed-{}.jsonl", (300, 3000), BPE, ()),
    "The same with XLM-R": ("mixed-{}.jsonl", (300, 3000), FAMILIES["Unigram"], ()),
    "The same, shuffled": ("mixed-{}.jsonl", (300, 3000), BPE, ("--shuffle",)),
    "The same as one gzip file": ("mixed-{}.jsonl.gz", (300, 3000), BPE, ()),
    "The same as 100,000 files": ("mixed-{}.files", (300, 3000), BPE, ()),
    "One Parquet row group, 100 MB and 1 GB": ("mixed-{}.parquet", (100, 1000), BPE, ()),
    "20-byte lines padded to 512, 20 MB and 200 MB": ("lines20-{}.txt", (20, 200), BPE, PADDED),
    "One word, 1 MB and 10 MB": ("word-{}.jsonl", (1, 10), BPE, ()),
    "One run of spaces, 1 MB and 10 MB": ("spaces-{}.jsonl", (1, 10), BPE, ()),
    "One record, 25 MB and 250 MB": ("record-{}.jsonl", (25, 250), BPE, ()),
    "The same with offsets": ("record-{}.jsonl", (25, 250), BPE, (OFFSETS,)),
    "One record that is rejected, 300 MB and 1 GB": ("spaces-{}.jsonl", (300, 1000), BPE, ()),
}


def run(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    for label, (file, sizes, name, flags) in INPUTS.items():
        ours(workspace, inputs.get(workspace, "english.jsonl"), name, *flags)  # Compiles kernels.
        runs = [
            ours(workspace, inputs.get(workspace, file.format(size)), name, *flags, statuses=(0, 3))
            for size in sizes
        ]
        yield {
            "Input": label,
            "Seconds": " → ".join(f"{each.seconds:.1f}" for each in runs),
            "Peak GB": " → ".join(f"{each.peak_bytes / 1e9:.2f}" for each in runs),
            "Cores in use": f"{runs[1].cores:.1f}",
        }
