"""The local runner's threads and processes, and the limits of a container."""

import functools
import gzip
import threading
import types

import apache_beam as beam
import pytest

from pipeline.local import pool
from pipeline.local.worker import Call
from tests import texts
from tests.command import jsonl
from tests.workers import use_a_process
from transforms.core import machine

JOB = "--block_size=5000", "--direct_num_workers=2", "--validation_fraction=0.1"


@pytest.mark.slow
def test_a_process_gives_a_threads_bytes_and_is_replaced_if_it_dies(command, monkeypatch):
    command.write("in/a.jsonl.gz", gzip.compress(jsonl([*texts.prose(0, 600), {}]).encode()))
    source = command.write("in/b.jsonl", jsonl(texts.prose(1, 200))).parent
    expected = command(source, *JOB, output="threads")
    processes = use_a_process(monkeypatch, kills=1)
    result = command(source, *JOB)
    assert (result.published, result.manifest) == (expected.published, expected.manifest)
    assert "A worker process died" in result.printed
    assert [each._process.poll() for each in processes] == [-9, -9]


@pytest.mark.slow
def test_workers_that_keep_dying_fail_the_job(command, monkeypatch):
    use_a_process(monkeypatch, kills=99)
    result = command(command.write("a.jsonl", jsonl(texts.prose(0, 600))), *JOB)
    assert result.status == 1
    assert "Error: A worker process died" in result.printed


def test_the_outputs_of_one_element_are_shared():
    together = threading.Barrier(3)

    def meet(number):
        return [together.wait(60) if 0 < number < 4 else None]

    calls = [Call(beam.FlatMap(step).dofn, ()) for step in (lambda count: range(count), meet)]
    assert {0, 1, 2} < set(pool.Pool(3).run(calls, [4]))


def test_idle_cores_are_noticed_and_a_short_stage_starts_no_process(monkeypatch):
    started = threading.Event()

    def start():
        started.set()
        raise ZeroDivisionError

    monkeypatch.setattr(pool, "Process", start)
    monkeypatch.setattr(pool, "_LEAST_USE", 1)
    monkeypatch.setattr(pool, "_STALL_CORES", -1)
    wait = [Call(beam.Map(started.wait).dofn, ())]
    with pytest.raises(ZeroDivisionError):
        pool.Pool(2).run(wait, [0, 0, 60, 60, 60])
    assert pool.Pool(2).run(wait, [60] * 3) == [True] * 3


@pytest.mark.parametrize(
    ("cores_in_use", "expected"),
    [
        ([2] * 10 + [0] * 200 + [2] * 10, False),
        ([1] * 12 + [1.8] * 200, False),
        ([1] * 30, True),
        ([1.5] * 100, True),
    ],
)
def test_a_stall_is_not_taken_for_threads_that_cannot_scale(cores_in_use, expected, monkeypatch):
    stage, clock = pool._Stage([], [1], 2), {"monotonic": 0, "process_time": 0}
    looks = iter(cores_in_use)

    def wait(seconds):
        use = next(looks, None)
        clock["monotonic"] += seconds
        clock["process_time"] += seconds * (use or 0)
        return use is None

    readings = {name: functools.partial(clock.get, name) for name in clock}
    monkeypatch.setattr(pool, "time", types.SimpleNamespace(**readings))
    monkeypatch.setattr(pool, "cores", lambda: 2)
    monkeypatch.setattr(pool, "_LEAST_USE", 0.87)
    stage._busy, stage._advances, stage._ended = 2, 2, types.SimpleNamespace(wait=wait)
    assert stage._leaves_cores_idle() == expected
    stage._advances, looks = 1, iter(cores_in_use)
    assert not stage._leaves_cores_idle()


@pytest.mark.parametrize(("elements", "expected"), [(5, False), (6, True)])
def test_a_step_that_holds_the_gil_gets_processes_at_once(elements, expected, monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 2)
    monkeypatch.setattr(pool, "_WORTH_A_PROCESS", 3)
    stage = pool._Stage([Call(types.SimpleNamespace(holds_gil=True), ())], [0] * elements, 2)
    stage._ended.set()
    assert stage._leaves_cores_idle() == expected


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 16),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a", {"a/memory.max": str(2**31)}, 3),
        ("0::/", {"memory.max": "1000"}, 1),
        (
            "2:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ("3:memory:/", {"memory/memory.limit_in_bytes": str(2**32)}, 7),
    ],
)
def test_the_workers_fit_a_container(own, files, expected, command, monkeypatch):
    for name, content in files.items():
        command.write(name, f"{content}\n")
    monkeypatch.setattr(machine, "_OWN_GROUPS", command.write("own", f"{own}\n"))
    monkeypatch.setattr(machine, "_GROUPS", command.folder)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr("os.sysconf", lambda _: 2**20)
    assert machine.workers() == expected
