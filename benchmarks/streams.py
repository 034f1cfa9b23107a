"""Kafka, against a real broker: a backlog beside Beam's own reader, and a stream as it ages."""

import contextlib
import copy
import functools
import itertools
import json
import statistics
import sys
import time
import timeit
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import psutil

from benchmarks import inputs
from benchmarks.measure import idle_share, last_counts, ours, processor_seconds, timed, watching
from benchmarks.workspace import FAMILIES, HERE, Workspace
from tests import services
from tests.broker import Broker, Topic
from transforms.commit import archiving, protocol
from transforms.commit.lease import Lease
from transforms.encoding.tasks import WorkUnit
from transforms.state.records import CommitRecord
from transforms.state.store import StateStore
from transforms.storage import Location

BPE = FAMILIES["Byte-level BPE"]
MESSAGE_BYTES = 200
BACKLOG, BEAMS_BACKLOG = 5_000_000, 500_000
AGES = 1000, 100_000
ROUNDS, AGED_ROUNDS = 10, 100  # Enough to archive a page.


def backlog(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    with _broker(workspace) as broker:
        topic = Topic(broker, 4)
        _send(topic, _messages(workspace, BACKLOG))
        runs = [ours(workspace, topic.url, BPE) for _ in range(repeats)]
        assert last_counts(workspace)["records_used"] == BACKLOG
        own = BACKLOG / statistics.median(run.seconds * run.cores for run in runs)
        beams = BEAMS_BACKLOG / _beams_seconds(workspace, Topic(broker, 4), broker.address)
    yield {
        "`kafka://`": f"{own * MESSAGE_BYTES / 1e6:.1f}",
        "`ReadFromKafka` on Flink": f"{beams * MESSAGE_BYTES / 1e6:.1f} ({own / beams:.1f}x)",
    }


def age(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    """Each message is a unit. All are alike, so those that are not timed need not be read."""
    output, message = workspace.scratch("stream"), next(_messages(workspace, 1))
    with _broker(workspace) as broker:
        topic = Topic(broker, 1)
        flags = f"--input={topic.url}", f"--output={output}", f"--tokenizer={BPE}"
        _send(topic, [message])
        with watching(*flags):
            _wait_for_rows(output, sent := 1)
        for units in AGES:
            _send(topic, itertools.repeat(message, units - sent))
            with _open_for_writing(output) as store:
                _repeat_last_unit(store, units - sent)
            sent, restart = units, statistics.median(_start_up(flags) for _ in range(repeats))
            with watching(*flags, "--flush_seconds=0") as process:
                before = processor_seconds([process])
                for _ in range(AGED_ROUNDS):
                    _send(topic, [message])
                    _wait_for_rows(output, sent := sent + 1)
                per_round = (processor_seconds([process]) - before) / AGED_ROUNDS
                memory = process.memory_info().rss
            with _open_for_writing(output) as store:
                publish = functools.partial(protocol.publish_progress, store)
                refresh = statistics.mean(timeit.repeat(publish, number=1))
            yield {
                "Units": f"{units:,}",
                "Restart": f"{restart:.1f} s",
                "CPU time of a round": f"{per_round:.2f} s",
                "Manifest": f"{1000 * refresh:.0f} ms",
                "Memory": f"{memory / 1e9:.2f} GB",
            }
    timed(sys.executable, "-m", "pipeline", "verify", output)


def latency(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    output, delays = workspace.scratch("stream"), []
    with _broker(workspace) as broker:
        topic = Topic(broker, 4)
        flags = f"--input={topic.url}", f"--output={output}", f"--tokenizer={BPE}"
        with watching(*flags, "--flush_seconds=2") as process:
            for rows, message in enumerate(_messages(workspace, ROUNDS), 1):
                started = time.perf_counter()
                _send(topic, [message])
                _wait_for_rows(output, rows)
                delays.append(time.perf_counter() - started)
            idle = idle_share(process)
    yield {
        "From message to shard and manifest, at worst": f"{max(delays):.1f} s",
        "Idle, of one core": f"{idle:.1%}",
    }


def _start_up(flags: Iterable[str]) -> float:
    started = time.perf_counter()
    with watching(*flags):
        return time.perf_counter() - started


@contextlib.contextmanager
def _open_for_writing(output: Path) -> Iterator[StateStore]:
    lease = Lease(Location.parse(output))
    lease.acquire(lease.wait_until_free())
    try:
        yield StateStore(lease.root, lease=lease).bind_to_stored_job()
    finally:
        lease.release()


def _repeat_last_unit(store: StateStore, count: int) -> None:
    """Write what a watch would after `count` more messages, with one message in each batch."""
    last_unit = store.read_plan().units[-1]
    (last_range,) = last_unit.inputs
    last_commit = store.read_commits()[last_unit.unit_id]
    contents = {file.path: (store.root / file.path).read() for file in last_commit.data_files}
    offsets = range(last_range.end, last_range.end + count)
    for batch in itertools.batched(offsets, archiving.LIVE_RECORD_COUNT, strict=False):
        plan = store.read_plan()
        units = [
            WorkUnit(f"{number:07}", (copy.replace(last_range, start=offset, end=offset + 1),))
            for number, offset in enumerate(batch, plan.next_unit_number)
        ]
        store.write_plan(plan.add_units(units))
        for unit in units:
            for path, data in contents.items():
                store.write_file(path.replace(last_unit.unit_id, unit.unit_id), data)
            text = (
                msgspec.json.encode(last_commit).decode().replace(last_unit.unit_id, unit.unit_id)
            )
            store.write_commit(msgspec.json.decode(text, type=CommitRecord))
        archiving.archive_old_records(store, store.read_commits())


def _beams_seconds(workspace: Workspace, topic: Topic, address: str) -> float:
    """CPU time of the cluster and the launcher, once a first backlog has warmed them up."""
    others, port = set(psutil.Process().children(recursive=True)), services.free_port()
    output, warm_up = workspace.scratch("peer"), BEAMS_BACKLOG // 5
    (folder := workspace.scratch("flink")).mkdir()
    program = HERE / "peers" / "beam_kafka.py", address, topic.name, port, BPE, output
    with (
        services.flink_cluster(folder, java=["java"]) as flink,
        services.expansion_service(port),
        services.running(sys.executable, *program, *services.flink_flags(flink)),
    ):
        _send(topic, _messages(workspace, warm_up))
        _wait_for_rows(output, warm_up)
        beams = set(psutil.Process().children(recursive=True)) - others
        messages, before = list(_messages(workspace, BEAMS_BACKLOG)), processor_seconds(beams)
        _send(topic, messages)
        _wait_for_rows(output, warm_up + BEAMS_BACKLOG)
        return processor_seconds(beams) - before


@contextlib.contextmanager
def _broker(workspace: Workspace) -> Iterator[Broker]:
    (folder := workspace.scratch("broker")).mkdir()
    with Broker(folder) as broker:
        yield broker


def _messages(workspace: Workspace, count: int) -> Iterator[bytes]:
    """JSON records of English text, which repeat after 100 MB."""
    with inputs.get(workspace, "english-100.jsonl").open("rb") as file:
        words = [word for line in file for word in json.loads(line)["text"].split()]
    text = " ".join(filter(str.isascii, words)).replace("\\", "").replace('"', "'")
    text = "".join(filter(str.isprintable, text)).encode()
    width = MESSAGE_BYTES - len('{"text": ""}')
    starts = itertools.cycle(range(0, len(text) - width, width))
    return (b'{"text": "%s"}' % text[at : at + width] for at in itertools.islice(starts, count))


def _send(topic: Topic, messages: Iterable[bytes]) -> None:
    producer = topic.producer(queue_buffering_max_messages=0, queue_buffering_max_kbytes=2**21)
    for number, message in enumerate(messages):
        producer.produce(topic.name, message, partition=number % topic.partitions)
    assert producer.flush(600) == 0


def _wait_for_rows(output: Path, rows: int) -> None:
    manifest = output / "manifest.json"
    services.wait_for(
        lambda: manifest.exists() and json.loads(manifest.read_text())["counts"]["rows"] == rows,
        seconds=3600,
    )
