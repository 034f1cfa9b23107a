"""`--watch`, in a process of its own."""

import contextlib
import gzip
import signal
import time

import pytest

from pipeline import console
from tests import texts
from tests.command import Result, assert_refused, ids_of, jsonl
from tests.services import PATIENCE, wait_for


@contextlib.contextmanager
def watching(command, *flags, status=0, input=None):
    """Gives the output, and a function that returns what has been printed so far."""
    (command.folder / "in").mkdir(exist_ok=True)
    log = command.folder / "log"
    with log.open("w") as file:
        process = command.start(
            *command.flags(
                input or command.folder / "in", "--watch", "--settle_seconds=0.2", *flags
            ),
            stdout=file,
        )
    try:
        wait_for(lambda: "Watching" in log.read_text())
        yield Result(status, "", command.folder / "out"), log.read_text
        if status is not None:  # Else it fails by itself.
            process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == (1 if status is None else status), log.read_text()
        assert "Traceback" not in log.read_text()
    finally:
        process.kill()


def has_rows(result, count):
    return lambda: result.manifest["counts"]["rows"] == count


@pytest.mark.slow
def test_each_file_is_taken_once_across_restarts(command):
    with watching(command, "--keep_fields=n") as (result, _):
        consumed = command.write("in/b.jsonl", jsonl([{"text": "one", "n": 1}]))
        wait_for(has_rows(result, 1))
    consumed.unlink()
    command.write("in/a.jsonl", jsonl([{"text": "two", "n": 2}]))
    with watching(command, "--keep_fields=n") as (result, _):
        command.write("in/sub/c.jsonl", jsonl([{"text": "three", "n": 3}]))
        wait_for(has_rows(result, 3))
    assert (result.column(), result.column("n")) == (ids_of(["one", "two", "three"]), [1, 2, 3])


@pytest.mark.slow
def test_files_that_are_open_bad_or_changed(command):
    with watching(command, status=1) as (result, printed):
        with (command.folder / "in" / "slow.txt").open("w") as slow:
            print("first ha", end="", file=slow, flush=True)
            command.write("in/cut.txt.gz", gzip.compress(b"mended")[:-4])
            command.write("in/good.txt", "good")
            wait_for(lambda: "cut.txt.gz cannot be read" in printed())
            wait_for(has_rows(result, 1))
            time.sleep(1)
            slow.write("lf")
        wait_for(has_rows(result, 2))
        command.write("in/cut.txt.gz", gzip.compress(b"mended"))
        wait_for(has_rows(result, 3))
        command.write("in/good.txt", "other")
        wait_for(lambda: "good.txt changed" in printed())
    assert result.column() == ids_of(["good", "first half", "mended"])
    (note,) = result.manifest["notes"]
    assert "good.txt changed" in note


def test_a_problem_is_noted_even_if_ctrl_c_comes_at_once(command, monkeypatch):
    def tell(*lines):
        if any("It will be tried again" in line for line in lines):
            monkeypatch.setattr(console, "tell", print)
            raise KeyboardInterrupt

    cut = command.write("in/cut.txt.gz", gzip.compress(b"text")[:-4])
    monkeypatch.setattr(console, "tell", tell)
    result = command(cut.parent, "--watch", "--settle_seconds=0")
    assert result.status == 1
    assert any("It will be tried again" in note for note in result.manifest["notes"])


@pytest.mark.slow
def test_an_interrupted_file_is_left_out_and_finished_later(command):
    lines = texts.prose(0, 7000)
    with watching(command, "--block_size=3000") as (result, _):
        command.write("in/a.txt", "\n".join(lines))
        wait_for(lambda: any(result.output.glob(".state/staged/*/*")))
    assert (result.published, result.manifest["shards"]) == ({}, [])
    with watching(command, "--block_size=3000") as (result, _):
        wait_for(has_rows(result, len(lines)))
    assert result.column() == ids_of(lines)


def test_options_that_need_the_whole_dataset_are_refused(command):
    assert_refused(command(command.folder, "--watch", "--shuffle"), "whole dataset")
