"""One run at a time writes to an output directory, on every store, and a stale run adds nothing."""

import collections
import concurrent.futures
import fcntl
import os
import socket
import subprocess
import sys
import threading

import apache_beam as beam
import pytest

import tokenbeam
from tests.command import TOKENIZER, assert_refused, ids_of
from tests.released.make_version_1 import tokenizers
from tests.services import wait_for
from tests.support.numbered_records import encode_records, read_numbers
from tests.support.paused_run import pause_run
from transforms import Tokenize, WriteShards
from transforms.commit import lease_liveness
from transforms.commit.lease import Lease
from transforms.core.errors import LockedError, SupersededError
from transforms.storage import Location

HOLDER = f"process {os.getpid()} on {socket.gethostname()}"


@pytest.fixture(autouse=True)
def frequent_renewals(monkeypatch):
    """A live lease never expires here, however slow the machine is."""
    monkeypatch.setattr(lease_liveness, "RENEWAL_SECONDS", 0.2)
    monkeypatch.setattr(lease_liveness, "EXPIRY_SECONDS", 600)


@pytest.fixture
def get_flags(store, command):
    tokenizer = command.write("words.json", tokenizers()["words.json"])
    store.put("old/a.jsonl", encode_records("a.jsonl", range(60)))
    store.put("new/a.jsonl", encode_records("a.jsonl", range(100, 160)))

    def get(name, *flags):
        source = f"--input={store.url}/{name}"
        return [
            source,
            f"--output={store.url}/out",
            f"--tokenizer={tokenizer}",
            "--block_size=1200",
            *flags,
        ]

    return get


def read_store_numbers(store):
    return read_numbers(lambda path: store.get(f"out/{path}"))


def acquire_lease(root):
    lease = Lease(root)
    lease.acquire(lease.wait_until_free())
    return lease


def test_a_second_run_is_refused_and_told_the_holder(store):
    root = Location.parse(f"{store.url}/out")
    first = acquire_lease(root)
    keys = store.keys("out/")
    with pytest.raises(LockedError, match=HOLDER):
        acquire_lease(root)
    assert store.keys("out/") == keys
    first.validate()
    first.release()
    with pytest.raises(SupersededError):
        first.validate(allow_cached=True)
    acquire_lease(root).release()
    assert store.keys("out/") == ["out/.state/leases/000004-released"]


def test_at_most_one_of_several_simultaneous_runs_gets_the_lease(store):
    leases = [Lease(Location.parse(f"{store.url}/out")) for _ in range(6)]
    barrier = threading.Barrier(len(leases))

    def try_acquire(lease):
        number = lease.wait_until_free()
        barrier.wait()
        try:
            return lease.acquire(number)
        except LockedError:
            return None

    with concurrent.futures.ThreadPoolExecutor(len(leases)) as pool:
        names = list(filter(None, pool.map(try_acquire, leases)))
    for lease in leases:
        lease.release()
    assert len(names) <= 1


def test_a_run_that_started_in_between_outdates_the_plan(store):
    lease = Lease(Location.parse(f"{store.url}/out"))
    number = lease.wait_until_free()
    acquire_lease(lease.root).release()
    with pytest.raises(LockedError):
        lease.acquire(number)


@pytest.mark.slow
def test_the_lease_of_a_dead_process_expires(store, monkeypatch):
    program = (
        "import os, sys; from transforms.commit.lease import Lease, Location;"
        "Lease(Location.parse(sys.argv[1])).acquire(0); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, f"{store.url}/out"], check=True)
    root = Location.parse(f"{store.url}/out")
    if not root.is_local:  # A disk needs no timeout.
        monkeypatch.setattr(lease_liveness, "EXPIRY_SECONDS", 2)
    acquire_lease(root).release()
    assert store.keys("out/") == ["out/.state/leases/000003-released"]


def test_a_second_job_is_refused_and_the_first_ends_whole(store, get_flags, command):
    with pause_run(get_flags("old"), 1, "/receipts/") as first_run:
        first_run.expire_lease()  # Its renewals are paused too, so this thread takes them over.
        Lease(Location.parse(f"{store.url}/out"), first_run.run_id).acquire(0)
        assert_refused(command.run(*get_flags("new", "--overwrite")), HOLDER)
    assert first_run.error is None
    assert read_store_numbers(store) == collections.Counter(range(60))


@pytest.mark.parametrize(
    "substring", ["/spill/", "/receipts/", "/done/0", "/done/join", "manifest.json"]
)
@pytest.mark.slow
def test_a_stale_run_adds_nothing_to_the_next_dataset(
    substring, store, get_flags, command, monkeypatch
):
    monkeypatch.setattr(lease_liveness, "EXPIRY_SECONDS", 0)
    with pause_run(get_flags("old"), 0, substring) as stale_run:
        assert stale_run.is_paused
        stale_run.expire_lease()
        result = command.run(*get_flags("new", "--overwrite", "--max_length=99"))
        assert result.status == 0, result.printed
        expected_files = store.published("out")
    assert isinstance(stale_run.error, SupersededError), stale_run.error
    assert store.published("out") == expected_files
    assert read_store_numbers(store) == collections.Counter(range(100, 160))
    assert command.run(*get_flags("new", "--max_length=99")).status == 0
    assert store.published("out") == expected_files


def test_a_worker_that_outlives_an_interrupted_run_can_write_nothing(command, monkeypatch):
    stores = []

    def interrupt(_, store, *arguments):
        stores.append(store)
        raise KeyboardInterrupt

    monkeypatch.setattr("pipeline.launcher.Launcher.execute", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tokenbeam.run(
            input=command.write("a.txt", "a"), tokenizer=TOKENIZER, output=command.folder / "out"
        )
    with pytest.raises(SupersededError):
        stores[0].write_file("train/data-000000.parquet", b"late")
    assert not (command.folder / "out/train").exists()


def test_write_shards_and_the_command_exclude_each_other(command):
    output = command.folder / "out"

    def write_lines(*lines, **options):
        with beam.Pipeline("FnApiRunner") as pipeline:
            _ = pipeline | beam.Create(lines) | Tokenize(TOKENIZER) | WriteShards(output, **options)

    write_lines("a")
    lease = acquire_lease(Location.parse(output))
    with pytest.raises(LockedError, match=HOLDER):
        write_lines("b", append=True)
    lease.release()
    with pytest.raises(Exception, match="division"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("transforms.commit.protocol.finalize_job", lambda _: 1 / 0)
        write_lines("c", overwrite=True)
    assert [
        tokenbeam.open(output).manifest["counts"]["rows"],
        *map(str, output.glob("train/*")),
    ] == [
        1,
        str(output / "train/data-000000.parquet"),
    ]
    write_lines("d", append=True)
    assert sorted(command.run("verify", output).column()) == ids_of("ad")


@pytest.mark.slow
def test_a_watch_stops_when_its_lease_is_deleted(command):
    source = command.write("in/a.txt", "a").parent
    process = command.start(*command.flags(source, "--watch", "--settle_seconds=0"))
    try:
        wait_for(lambda: any(command.folder.glob("out/train/*")))
        Location.parse(command.folder / "out/.state/leases").delete_directory()
        result = command.wait(process)
    finally:
        process.kill()
    assert (result.status, "lease was moved or deleted" in result.printed) == (1, True), (
        result.printed
    )


def test_a_job_of_an_earlier_release_is_respected(command):
    with command.write("out/.state/lock", "").open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        assert_refused(command(command.write("a.txt", "a")), "earlier tokenbeam")
    assert command(command.folder / "a.txt").status == 0
