"""Jobs whose input and output are on a disk or an object store."""

import random
import signal
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import stores, texts
from tests.command import TOKENIZER, assert_refused, jsonl, remove_generation
from tests.services import wait_for
from tests.test_inputs import COMPRESS, FILES, as_bytes, as_csv

BLOCKS = "--block_size=20000"
JOBS = {"plain": ["--shard_size=50kB"], "shuffled": ["--shuffle", "--validation_fraction=0.2"]}
remote = pytest.mark.parametrize(
    "store",
    [pytest.param(name, marks=pytest.mark.server) for name in stores.SERVER_NAMES],
    indirect=True,
)


def flags(store, *more, source="in"):
    places = f"--input={store.url}/{source}", f"--output={store.url}/out"
    return *places, f"--tokenizer={TOKENIZER}", BLOCKS, *more


def count_downloads(store, name):
    requests = store.proxy.requests
    return sum(name in path and store.is_download(method, path) for method, path in requests)


@pytest.mark.parametrize(
    ("store", "job"),
    [
        ("disk", "plain"),
        pytest.param("disk", "shuffled", marks=pytest.mark.slow),
        *(pytest.param(name, "shuffled", marks=pytest.mark.server) for name in stores.SERVER_NAMES),
    ],
    indirect=["store"],
)
def test_the_same_bytes_from_run_to_overwrite(job, store, command):
    """The other tests run plain jobs on the object stores."""
    more = "--block_size=35000", *JOBS[job]
    for name in ("a.jsonl", "a.json", "a.csv", "groups.parquet", "a.feather"):
        command.write(f"in/{name[-1]}/deep/x [1]{name}", FILES[name])
    command.write("in/z.jsonl.gz", COMPRESS[".gz"](FILES["a.jsonl"] * 2))
    local = command(command.folder / "in", BLOCKS, *more).published
    store.upload(command.folder / "in", "in")
    first = command.run(*flags(store, *more, source="in/*"))
    assert (first.status, store.published("out")) == (0, local), first.printed
    assert not [key for key in store.keys("out/.state/") if "part-" in key]
    assert "Already finished: 6 of 6" in command.run(*flags(store, *more)).printed
    assert command.run("verify", f"{store.url}/out", "--sample=1").status == 0

    alone = command(command.folder / "in/z.jsonl.gz", BLOCKS, *more, output="alone").published
    assert command.run(*flags(store, *more, "--overwrite", source="**/*.gz")).status == 0
    assert remove_generation(store.published("out")) == alone
    assert_refused(command.run(*flags(store, source="none")), "does not exist")


@pytest.mark.slow
def test_a_large_shard_is_identical_on_every_store(store, command):
    command.write("in/a.txt", "\n".join(texts.prose(0, 500)))
    padded = (
        "--output_format=arrow",
        "--padding=max_length",
        "--max_length=4000",
        "--block_size=99999",
    )
    local = command(command.folder / "in", *padded).published
    store.upload(command.folder / "in", "in")
    result = command.run(*flags(store, *padded))
    assert (result.status, store.published("out") == local) == (0, True), result.printed
    assert min(map(len, local.values())) > 5 * 2**20


@pytest.mark.slow
def test_a_kill_leaves_whole_shards_and_resumes(store, command, monkeypatch):
    monkeypatch.setattr("transforms.commit.lease_liveness.EXPIRY_SECONDS", 1)
    command.write("in/a.jsonl", jsonl(texts.prose(0, 3000)))
    local = command(command.folder / "in", BLOCKS).published
    store.upload(command.folder / "in", "in")
    process = command.start(*flags(store))
    if proxy := getattr(store, "proxy", None):
        proxy.meddle = lambda _, path: process.kill() if "part-0000000-000006" in path else None
    else:
        wait_for(lambda: len(store.keys("out/.state/receipts/")) > 4 or process.poll() is not None)
        process.kill()
    command.wait(process)
    assert store.published("out").items() <= local.items()
    receipts = store.keys("out/.state/receipts/")
    if proxy:
        proxy.requests.clear()
    assert (command.run(*flags(store)).status, store.published("out") == local) == (0, True)
    assert not store.keys("out/.state/scratch")
    if proxy:
        uploads = {
            path
            for method, path in proxy.requests
            if method in ("PUT", "POST") and "out/.state/spill/" in path
        }
        assert not [path for path in uploads for key in receipts if key[-31:-5] in path]
        assert receipts and uploads


@pytest.mark.slow
def test_a_watch_through_a_move_and_a_new_file_with_an_old_name(store, command):
    def has_rows(count):
        return lambda: (store.manifest("out") or {}).get("counts", {}).get("rows") == count

    store.put("in/a.txt", b"one")
    process = command.start(*flags(store, "--watch", "--settle_seconds=0"))
    try:
        wait_for(has_rows(1))
        store.delete("in/a.txt")
        store.put("in/done/a.txt", b"one")
        store.put("in/b.txt", b"two")
        wait_for(has_rows(2))
        store.delete("in/b.txt")
        store.put("in/b.txt", b"three\nfour")
        wait_for(has_rows(4))
        process.send_signal(signal.SIGINT)
        result = command.wait(process)
    finally:
        process.kill()
    assert (result.status, "4 read = 4 used" in result.printed) == (0, True), result.printed


@remote
def test_reads_are_few_and_large(store, command):
    rng = random.Random(0)
    lines = [rng.randbytes(500).hex() for _ in range(5000)]
    small, table = lines[:1000], pa.table({"text": lines, "id": lines})
    files = {
        "a.csv": as_csv(rows=enumerate(small)).encode(),
        "b.jsonl.gz": COMPRESS[".gz"](jsonl(small).encode()),
        "c.jsonl.xz": COMPRESS[".xz"](jsonl(small).encode()),
        "d.csv": as_csv(rows=enumerate(lines * 2)).encode(),
        "e.jsonl": jsonl(lines * 2).encode(),
        "f.parquet": as_bytes(lambda table, sink: pq.write_table(table, sink, 10), table),
    }
    store.put("in/0.txt", b"The first file is tried before the job starts.")
    for name, data in files.items():
        store.put(f"in/{name}", data)
    result = command.run(*flags(store, "--block_size=8000000", "--max_length=8"))
    assert "28,001 read = 28,001 used" in result.printed
    found = {name: count_downloads(store, f"in/{name}") for name in files}
    assert [found[name] for name in list(files)[:3]] == [1, 1, 1]
    assert all(found[name] <= len(files[name]) / 10**6 for name in list(files)[3:]), found


@remote
def test_a_store_that_is_away_for_nine_seconds(store, command):
    command.write("in/a.jsonl", jsonl(texts.prose(0, 800)))
    local = command(command.folder / "in", BLOCKS).published
    store.upload(command.folder / "in", "in")
    outage = []

    def meddle(method, path):
        if not outage and "out/.state/spill/" in path and "-000002-" in path:
            outage.append(time.monotonic() + 9)
        return stores.UNAVAILABLE if outage and time.monotonic() < outage[0] else None

    store.proxy.meddle = meddle
    result = command.run(*flags(store))
    assert (result.status, store.published("out") == local) == (0, True), result.printed
    assert outage


@remote
@pytest.mark.parametrize("name", ["groups.parquet", "a.jsonl.gz"])
def test_a_store_that_stays_away_is_not_taken_for_corruption(name, store, command, monkeypatch):
    monkeypatch.setattr("transforms.storage.object_store.RETRY_TIMEOUT_SECONDS", 0.5)
    data = COMPRESS[".gz"](FILES["a.jsonl"]) if name.endswith("gz") else FILES[name]
    for first in "12":
        command.write(f"in/{first}{name}", data)
    local = command(command.folder / "in", BLOCKS).published
    store.upload(command.folder / "in", "in")

    def meddle(method, path):
        is_failing = store.is_download(method, path) and f"in/2{name}" in path
        return stores.UNAVAILABLE if is_failing else None

    store.proxy.meddle = meddle
    failed = command.run(*flags(store, "--direct_num_workers=1"))
    assert (failed.status, "to resume" in failed.printed) == (1, True), failed.printed
    assert not [word for word in ("Repair", "Traceback", "to its end") if word in failed.printed]
    assert not store.keys("out/.state/failures")
    store.proxy.meddle = None
    assert (command.run(*flags(store)).status, store.published("out") == local) == (0, True)


@pytest.mark.server
@pytest.mark.parametrize("store", ["gs"], indirect=True)
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_gzip_encoded_gcs_object_is_refused_by_name(name, store, command):
    store.put_gzip_encoded(f"in/{name}", FILES["a.jsonl"])
    assert_refused(command.run(*flags(store)), f"in/{name}", "Content-Encoding: gzip")
