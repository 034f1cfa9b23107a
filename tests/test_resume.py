"""Whatever stops a job, the same command ends with the bytes of an unbroken run."""

import errno
import gzip
import json
import logging
import os
import random
import signal
import time
from unittest import mock

import pytest
from apache_beam.runners.worker import data_plane

from tests import texts
from tests.command import TOKENIZER, assert_refused, copy_of_kernels, ids_of, jsonl
from tests.services import wait_for
from transforms.state.store import StateStore
from transforms.storage.disk import Disk

BLOCKS = "--block_size=4000"
SHARDS = "--shard_size=100kB"


def write_inputs(command, lines=200):
    records = [*texts.prose(0, lines), {"text": None}, *texts.prose(1, lines)]
    command.write("in/a.jsonl", jsonl(records))
    command.write("in/b.jsonl.gz", gzip.compress(jsonl(records).encode()))
    for n in range(5):
        command.write(f"in/c{n}.txt", f"small {n}")
    return command.folder / "in"


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("train/*")}


def assert_same_dataset(result, unbroken):
    assert result.status == unbroken.status, result.printed
    assert result.published == unbroken.published
    assert result.manifest == unbroken.manifest


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--shuffle", "--max_shard_tokens=3000"],
        ["--max_shard_tokens=500", "--output_format=megatron"],
        ["--dedup", "--max_tokens=2k"],
    ],
    ids=["plain", "shuffled", "parts", "selected"],
)
@pytest.mark.slow
def test_a_disk_that_fills_at_any_write(flags, command, monkeypatch):
    source, real_move, moves = write_inputs(command, 40), Disk.move, []

    def move(self, path, target):
        moves.append(target)
        if len(moves) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        real_move(self, path, target)

    monkeypatch.setattr(Disk, "move", move)
    room = float("inf")
    unbroken = command(source, BLOCKS, *flags, output="unbroken")
    manifest_index = len(moves) - 2  # Only the release of the lease follows it.
    for last in [manifest_index, *random.Random(0).sample(range(manifest_index), 4)]:
        moves.clear()
        room = last
        full = command(source, BLOCKS, *flags, output=f"out{last}")
        assert (full.status, "No space left" in full.printed, "Traceback" in full.printed) == (
            1,
            True,
            False,
        ), full.printed
        assert full.published.items() <= unbroken.published.items()
        assert not (full.output / "manifest.json").exists()
        room = float("inf")
        assert_same_dataset(command(source, BLOCKS, *flags, output=f"out{last}"), unbroken)


@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
@pytest.mark.sampled
def test_retried_bundles(flags, command):
    source = write_inputs(command)
    retried = command(source, BLOCKS, *flags, "--direct_runner_bundle_repeat=1")
    assert_same_dataset(retried, command(source, BLOCKS, *flags, output="unbroken"))


@pytest.mark.parametrize("logger", ["data_plane", "sdk_worker"])
@pytest.mark.slow
def test_a_channel_that_closes_late_does_not_fail_the_next_job(logger, command, monkeypatch):
    write = StateStore.write_part_record

    def write_as_a_channel_closes(*arguments):
        channel = data_plane.GrpcClientDataChannel(mock.Mock(Data=lambda _: []))
        try:
            next(channel.input_elements("instruction", ["input"]))
        except RuntimeError:
            logging.getLogger(f"apache_beam.runners.worker.{logger}").exception("Failed to read")
        return write(*arguments)

    monkeypatch.setattr(StateStore, "write_part_record", write_as_a_channel_closes)
    result = command(command.write("a.txt", "a"))
    assert (result.status, result.column()) == (0, ids_of(["a"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--shuffle"],
        ["--pack=best_fit", "--max_length=64", "--overwrite"],
        ["--dedup", "--max_tokens=50k"],
    ],
)
def test_real_kills(flags, command):
    source, rng, flags = write_inputs(command, 600), random.Random(str(flags)), [*flags, SHARDS]
    unbroken, stopped = command(source, BLOCKS, *flags, output="unbroken"), 0
    for how in signal.SIGKILL, signal.SIGINT:
        output = command.folder / how.name
        process = command.start(*command.flags(source, BLOCKS, *flags, output=output))
        wanted = rng.randrange(1, 100)
        wait_for(output.exists)
        while (
            process.poll() is None and sum(len(names) for _, _, names in os.walk(output)) < wanted
        ):
            time.sleep(0.002)
        process.send_signal(how)
        killed = command.wait(process, output)
        stopped += killed.status in (-signal.SIGKILL, 130)
        assert "Traceback" not in killed.printed
        assert killed.published.items() <= unbroken.published.items()
        before = stamps(output)
        assert_same_dataset(command(source, BLOCKS, *flags, output=output), unbroken)
        written_again = before.items() - stamps(output).items()  # Those without a receipt.
        assert len(written_again) <= os.cpu_count()
    assert stopped


def test_a_rerun_takes_only_new_files_and_lost_shards(command):
    source = write_inputs(command)
    first = command(source, BLOCKS, "--shard_size=20kB")
    rows, before = first.column(), stamps(first.output)
    command.write("in/0.txt", "new")
    second = command(source, BLOCKS, "--shard_size=20kB", "--engine=reference")
    assert second.column() == rows + ids_of(["new"])
    assert before.items() < stamps(second.output).items()
    assert len(before) > 3
    assert second.manifest["counts"]["rows"] == len(rows) + 1
    whole = second.published
    min(before).unlink()
    assert command(source, BLOCKS, "--shard_size=20kB").published == whole


def test_kept_types_outlast_a_new_first_file(command):
    command.write("in/b.jsonl", jsonl([{"text": "a", "n": 1.5}]))
    command(command.folder / "in", "--keep_fields=n")
    command.write("in/a.jsonl", jsonl([{"text": "a", "n": 1}]))
    assert list(map(repr, command(command.folder / "in", "--keep_fields=n").column("n"))) == [
        "1.5",
        "1.0",
    ]


def test_changes_are_never_mixed_in(command):
    source = write_inputs(command)
    published = command(source).published
    other = command.write("t.json", TOKENIZER.read_text(encoding="utf-8").replace("<pad>", "<p>"))
    assert_refused(
        command(source, "--max_length=9"), "max_length was None and is now 9", "--overwrite"
    )
    assert_refused(command(source, tokenizer=other), "tokenizer was")
    assert (
        command(source, tokenizer=command.write("moved.json", TOKENIZER.read_bytes())).status == 3
    )
    changed = command.write("in/c0.txt", "smell 0")
    assert_refused(command(source), f"{changed} has changed")
    changed.unlink()
    gone = command(source)
    assert_refused(gone, f"{changed} is no longer")
    assert (gone.published, gone.manifest["counts"]["records_rejected"]) == (published, 2)


def test_overwrite_deletes_only_our_files(command):
    source = write_inputs(command)
    command(source, BLOCKS, "--validation_fraction=0.5")
    theirs = [
        command.write(f"out/{name}", "mine")
        for name in ("notes.txt", "train/part-00001.bin", "rejected/a.txt")
    ]
    result = command(source / "c1.txt", "--overwrite")
    assert (result.column(), len(result.published)) == (ids_of(["small 1"]), 3)
    assert all(path.read_text() == "mine" for path in theirs)
    command.write("b/train/data.parquet", "mine")
    assert_refused(command(source, output="b"), "train/data.parquet")
    command.write("c/manifest.json", "{}")
    assert_refused(command(source, "--overwrite", output="c"), "not tokenbeam's")


@pytest.mark.slow
def test_a_second_job_on_the_same_output_is_refused(command):
    source = write_inputs(command, 700)
    process = command.start(*command.flags(source, BLOCKS))
    while not (command.folder / "out/.state/job.json").exists():
        time.sleep(0.005)
    process.send_signal(signal.SIGSTOP)
    second = command(source, BLOCKS, "--overwrite")
    process.send_signal(signal.SIGCONT)
    assert_refused(second, "Another job")
    assert_same_dataset(command.wait(process), command(source, BLOCKS, output="alone"))


def test_a_file_that_changes_while_it_is_read(command, monkeypatch):
    source, real_write = (
        command.write("a.txt", "\n".join(texts.prose(0, 300))),
        StateStore.write_part_record,
    )

    def write(self, *arguments):
        source.write_text("other")
        return real_write(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(StateStore, "write_part_record", write)
        failed = command(source, BLOCKS)
    assert (failed.status, failed.published, "changed" in failed.printed) == (1, {}, True)
    assert command(source, BLOCKS).column() == ids_of(["other"])


def test_a_folder_from_before_an_option_existed(command):
    source = write_inputs(command, 5)
    path = command(source).output / ".state/job.json"
    job = json.loads(path.read_text())
    del job["settings"]["encoding"], job["recipe"]["options"]["seed"], job["spec"]["chat_template"]
    del job["notes"], job["is_watch"]
    path.write_text(json.dumps(job))
    assert_refused(command(source, "--seed=1"), "seed was 0 and is now 1")
    assert "Already finished: 7 of 7" in command(source).printed


@pytest.mark.slow
def test_compiled_kernels_that_a_power_cut_emptied(command):
    command(source := command.write("a.txt", "a"), output="warm")
    cache = copy_of_kernels(command.folder)
    for pattern, content in (("*_find_starts*.nbi", b""), ("*_find_not_blank*.nbc", bytes(99))):
        emptied = [path.write_bytes(content) for path in cache.rglob(pattern)]
        assert emptied
    env = os.environ | {"TOKENBEAM_CACHE": str(cache)}
    result = command.wait(command.start(*command.flags(source), env=env))
    assert (result.status, result.column()) == (0, ids_of(["a"])), result.printed
