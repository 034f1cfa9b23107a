"""A file is identified by its whole content, so none is read twice or skipped."""

import collections
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.command import TOKENIZER, assert_refused, jsonl
from tests.support.numbered_records import encode_records

MODES = {"append": ("plain", ["--append"]), "watch": ("watched", [])}


def encode_labelled(extension, changed_index=None):
    """Returns 3 MB of records. One label can differ without changing the size or either end."""
    texts = [f"{index} {'x' * 3000}" for index in range(1000)]
    labels = [int(index == changed_index) for index in range(1000)]
    if extension == "jsonl":
        return jsonl({"text": t, "n": n} for t, n in zip(texts, labels, strict=True)).encode()
    sink = pa.BufferOutputStream()
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"text": texts, "n": labels}), sink, 100, **options)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_a_change_in_the_middle_makes_another_file(extension, store, command):
    original = encode_labelled(extension)
    changed = encode_labelled(extension, changed_index=500)
    assert (len(original), original[: 2**19], original[-(2**19) :]) == (
        len(changed),
        changed[: 2**19],
        changed[-(2**19) :],
    )
    flags = f"--tokenizer={TOKENIZER}", "--max_length=4", "--keep_fields=n", "--block_size=900000"

    def run(name, data, *more_flags):
        store.put(f"in/{name}.{extension}", data)
        source = f"--input={store.url}/in/{name}.{extension}"
        return command.run(source, f"--output={store.url}/out", *flags, *more_flags)

    assert run("v1", original).status == 0
    assert_refused(run("v2", changed), "is no longer among the inputs")
    assert_refused(run("v1", changed), "has changed")
    for name in ("v1", "copy"):
        assert "Already finished: 1 of 1" in run(name, original).printed
    assert run("v2", changed, "--append").status == 0
    assert store.manifest("out")["counts"]["rows"] == 2000


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("numbers", [range(5, 10), range(1000)], ids=["same size", "superset"])
def test_a_new_file_with_an_expired_files_name_is_read(numbers, mode, create_harness):
    job, flags = MODES[mode]
    harness = create_harness(job)
    expired = harness.add("dt=1/part-0.jsonl", 5)
    mtime_ns = expired.stat().st_mtime_ns
    harness.run(*flags)
    shutil.rmtree(expired.parent)
    os.utime(harness.write("dt=3/part-0.jsonl", numbers), ns=(mtime_ns, mtime_ns))
    result = harness.run(*flags)
    assert result.status == 0, result.printed
    assert harness.count_records() == collections.Counter([*range(5), *numbers])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("damages_lookup_table", [False, True])
@pytest.mark.sampled
def test_archived_files_are_recognized(damages_lookup_table, mode, create_harness, small_archive):
    job, flags = MODES[mode]
    harness = create_harness(job)
    for index in range(8):
        harness.add(f"{index}.jsonl", 5)
        harness.run(*flags)
    assert (harness.output / ".state/history/head.json").exists()
    if damages_lookup_table:
        table = harness.output / ".state/history/files.bin"
        table.write_bytes(table.read_bytes()[:16] + bytes(24))
    (harness.root / "in/0.jsonl").unlink()
    harness.write("moved.jsonl", range(5))
    harness.add("1.jsonl", 0).unlink()
    harness.add("1.jsonl", 5)  # Other records under an old name.
    result = harness.run(*flags)
    assert "Already in the dataset" in result.printed
    assert (result.status, harness.count_records()) == (0, collections.Counter(range(45)))
    harness.write("moved.jsonl", [*range(5), 999])
    assert "moved.jsonl changed after it was tokenized" in harness.run(*flags).printed
    assert harness.count_records() == collections.Counter(range(45))


def test_append_tells_edited_small_files_from_new_ones(create_harness):
    """Small files share a work unit, so each needs a sample of its own."""
    harness = create_harness("plain")
    for _ in range(2):
        for name in "abc":
            harness.add(f"{name}.jsonl", 4)
        harness.assert_complete(harness.run("--append"))
    path = harness.root / "in/b.jsonl"
    path.write_bytes(path.read_bytes() + encode_records("b.jsonl", [999]))
    assert_refused(harness.run("--append"), "b.jsonl changed after it was tokenized")


def test_a_removed_unfinished_input_is_named(create_harness):
    harness = create_harness("plain")
    harness.add("a.jsonl", 100)
    removed = harness.write("b.jsonl", range(500, 600))
    harness.run("--direct_num_workers=1", crash_after=0, within="/receipts/0000001")
    removed.unlink()
    result = harness.run()
    harness.assert_complete(result)
    assert "b.jsonl was removed" in result.printed
    assert result.manifest["dropped_files"] == ["in/b.jsonl"]
    harness.add("b.jsonl", 5)
    assert harness.run().manifest["dropped_files"] == []
