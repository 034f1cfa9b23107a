"""The whole command beside whole-job peers, and its start-up."""

import functools
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import inputs, measure
from benchmarks.measure import Run, datasets_map, medians, ours, timed
from benchmarks.workspace import CORPORA, FAMILIES, HERE, Workspace
from transforms.tokenizer import resolve

FASTEST_PEER = {"WordPiece": "nanotoken", "Unigram": "tokie", "Byte-level BPE": "gigatoken"}


def whole(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    files = list(map(workspace.corpus, CORPORA))
    for family in FASTEST_PEER:
        name, folder = FAMILIES[family], files[0].parent
        ours(workspace, inputs.get(workspace, "english.jsonl"), name)  # Fills the user's cache.
        own = medians({"": functools.partial(ours, workspace, folder, name)}, repeats)[""]
        peers = {"datasets.map": datasets_map(workspace, "plain", name, *files).seconds}
        for peer, environment, script in (
            ("datatrove", "datatrove", "datatrove_job.py"),
            ("Per-record Beam", None, "plain_beam.py"),
        ):
            arguments = workspace.tokenizer(name), workspace.scratch("peer"), folder
            peers[peer] = timed(
                workspace.python(environment), HERE / "peers" / script, *arguments
            ).seconds
        yield {"Family": family, "tokenbeam": f"{own:.1f} s"} | {
            peer: f"{seconds:.0f} s ({seconds / own:.1f}x)" for peer, seconds in peers.items()
        }


def per_byte(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    for family, engine in FASTEST_PEER.items():
        name = FAMILIES[family]

        def programs(source: Path, name: str = name, engine: str = engine) -> dict[str, Any]:
            return {
                "tokenbeam": functools.partial(ours, workspace, source, name),
                "One worker": functools.partial(
                    ours, workspace, source, name, "--direct_num_workers=1"
                ),
                "Expert": functools.partial(_expert, workspace, engine, name, source, False),
                "Expert, tuned writer": functools.partial(
                    _expert, workspace, engine, name, source, True
                ),
            }

        ours(workspace, workspace.corpus(CORPORA[0]), name)  # Fills the user's cache.
        line = programs(inputs.get(workspace, "line.jsonl"))
        start_ups = {f"{key}, start-up": program for key, program in line.items()}
        # A corpus takes about half a second, which only many runs can tell from noise.
        sources = {corpus: (workspace.corpus(corpus), repeats + 2) for corpus in CORPORA}
        sources["all, to 1 GB"] = inputs.get(workspace, "mixed-1000.jsonl"), 1
        for corpus, (source, rounds) in sources.items():
            seconds = medians(start_ups | programs(source), rounds)
            outputs = (workspace.root / "scratch" / output for output in ("out/train", "peer"))
            if engine != "tokie" and len(set(map(_fingerprint, outputs))) > 1:
                raise SystemExit(f"The expert's script wrote other ids: {name}, {corpus}.")
            size = source.stat().st_size / 1e6
            rates = {key: size / (seconds[key] - seconds[f"{key}, start-up"]) for key in line}
            own = rates.pop("tokenbeam")
            yield {"Family": family, "Corpus": corpus, "tokenbeam": f"{own:.0f}"} | {
                key: f"{rate:.0f} ({own / rate:.2f}x)" for key, rate in rates.items()
            }


def start_up(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    line = inputs.get(workspace, "line.jsonl")
    for family in FASTEST_PEER:
        job = functools.partial(ours, workspace, line, FAMILIES[family])
        programs = {
            "beam": lambda: timed(sys.executable, "-c", "import apache_beam"),
            "First run": lambda job=job: job(TOKENBEAM_CACHE=str(workspace.scratch("cache"))),
            "Second run": lambda job=job: job(
                TOKENBEAM_CACHE=str(workspace.root / "scratch" / "cache")
            ),
        }
        seconds = medians(programs, repeats)
        beam = seconds.pop("beam")
        yield {"Family": family, "`import apache_beam`": f"{beam:.2f} s"} | {
            run: f"{each:.1f} s ({each / beam:.1f}x)" for run, each in seconds.items()
        }


def joining(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    """All that follows the last block counts, so the manifest does too."""
    (source,) = {workspace.corpus(corpus).parent for corpus in CORPORA}
    name = FAMILIES["Byte-level BPE"]
    output = workspace.root / "scratch" / "out"

    def run(kind: str) -> tuple[float, float]:
        seconds = ours(workspace, source, name, f"--output_format={kind}").seconds
        tokenized = max(path.stat().st_mtime for path in output.glob(".state/done/0*"))
        return seconds, (output / "manifest.json").stat().st_mtime - tokenized

    for kind in ("parquet", "arrow", "megatron"):
        rounds = [run(kind) for _ in range(2 * repeats + 1)]
        whole, last = map(statistics.median, zip(*rounds, strict=True))
        size = sum(path.stat().st_size for path in output.glob("train/*"))
        yield {
            "Format": kind,
            "Shards": f"{size / 1e6:.0f} MB",
            "Job": f"{whole:.1f} s",
            "Joining": f"{last:.2f} s ({last / whole:.0%})",
        }


def watching(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    source, output = workspace.scratch("watched"), workspace.scratch("out")
    source.mkdir()
    flags = f"--input={source}", f"--output={output}", f"--tokenizer={FAMILIES['WordPiece']}"
    delays = []
    with measure.watching(*flags) as process:
        for number in range(repeats):
            started = time.perf_counter()
            (source / f"{number}.txt").write_text("One line.")
            while len(list(output.glob("train/*"))) <= number:
                time.sleep(0.01)
            delays.append(time.perf_counter() - started)
        idle = measure.idle_share(process)
        (source / "large.jsonl").symlink_to(inputs.get(workspace, "mixed-3000.jsonl"))
        time.sleep(5)
        started = time.perf_counter()
    yield {
        "From file to shard, at worst": f"{max(delays):.1f} s",
        "Idle, of one core": f"{idle:.1%}",
        "Ctrl-C in the middle of 3 GB": f"{time.perf_counter() - started:.1f} s",
    }


def _expert(workspace: Workspace, engine: str, name: str, source: Path, is_tuned: bool) -> Run:
    spec = resolve(name)
    first, _, last = spec.frames[False, True]
    settings = (
        engine,
        workspace.tokenizer(name),
        first.token,
        last.token,
        int(spec.uses_type_ids),
        int(is_tuned),
    )
    return timed(
        workspace.python("engines"),
        HERE / "peers" / "expert.py",
        *settings,
        workspace.scratch("peer"),
        source,
        RAYON_NUM_THREADS="1",
    )


def _fingerprint(folder: Path) -> tuple[int, int]:
    ids = pc.list_flatten(pq.read_table(folder, columns=["input_ids"])["input_ids"])
    return len(ids), pc.sum(ids).as_py()
