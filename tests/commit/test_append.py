"""`--append`: a scheduled job on input with retention."""

import collections
import gzip
import shutil

import pytest

import tokenbeam
from tests.command import assert_refused, jsonl
from tests.support.numbered_records import read_directory_numbers, spell_number
from tests.support.restart_harness import snapshot_directory
from transforms.storage.disk import Disk


@pytest.mark.parametrize("job", ["plain", "packed", "deduplicated"])
@pytest.mark.parametrize("names_one_day", [False, True])
@pytest.mark.sampled
def test_each_day_is_added_once_while_old_days_expire(
    names_one_day, job, create_harness, small_archive
):
    harness = create_harness(job)
    published_files = {}
    for day in range(6):
        harness.add(f"dt={day}/part-0.jsonl", 30)
        shutil.rmtree(harness.root / f"in/dt={day - 2}", ignore_errors=True)
        result = harness.run("--append", input=f"dt={day}" if names_one_day else "")
        assert result.status == 0, result.printed
        assert ("Its records: 30 read = 30 used" in result.printed) == (day > 0)
        shards = {name: data for name, data in result.published.items() if "/data-" in name}
        assert published_files.items() < shards.items()
        published_files = shards
    assert harness.count_records() == collections.Counter(range(180))
    assert read_directory_numbers(harness.output) == harness.count_records()
    verified = harness.command.run("verify", harness.output)
    assert (verified.status, "are the same" in verified.printed) == (0, True), verified.printed
    assert "dt=0/part-0.jsonl" in tokenbeam.open(harness.output).trace(0)[0].file


def test_without_append_an_expired_input_is_refused_with_that_hint(create_harness):
    harness = create_harness("plain")
    expired = harness.add("dt=1/a.jsonl", 10)
    harness.run()
    expired.unlink()
    harness.add("dt=3/a.jsonl", 10)
    expected_files = snapshot_directory(harness.output)
    assert_refused(harness.run(), str(expired), "--append")
    assert snapshot_directory(harness.output) == expected_files
    harness.assert_complete(harness.run("--append"))


def test_duplicates_of_expired_records_are_dropped(create_harness):
    harness = create_harness("deduplicated")
    expired = harness.add("a.parquet", 100)
    harness.run("--append")
    expired.unlink()
    harness.write("b.jsonl", range(50, 150))
    result = harness.run("--append")
    assert (result.status, result.manifest["filtered"]) == (0, {"duplicate": 50}), result.printed
    assert harness.count_records() == collections.Counter(range(150))


def test_a_corrupt_file_leaves_the_dataset_whole_and_blocks_no_later_day(create_harness):
    harness = create_harness("plain")
    harness.add("dt=1/a.jsonl", 40)
    first = harness.run("--append")
    expected_files, expected_manifest = first.published, first.manifest
    harness.add("dt=2/a.jsonl", 40)
    data = gzip.compress(jsonl([spell_number(999)] * 500).encode())
    harness.command.write("home/in/dt=2/b.jsonl.gz", data[:-9])
    failed = harness.run("--append", input="dt=2")
    assert (failed.status, failed.published, failed.manifest) == (
        1,
        expected_files,
        expected_manifest,
    )
    harness.add("dt=3/a.jsonl", 40)
    result = harness.run("--append", input="dt=3")
    harness.assert_complete(result)
    assert "b.jsonl.gz was removed or changed before it was committed" in result.printed
    assert result.manifest["dropped_files"] == ["dt=2/b.jsonl.gz"]


def test_the_unnamed_input_of_a_killed_run_is_finished(create_harness):
    harness = create_harness("packed")
    harness.add("dt=1/a.jsonl", 100)
    harness.run("--append", input="dt=1", crash_after=1, within="/receipts/")
    harness.add("dt=2/a.jsonl", 100)
    harness.assert_complete(harness.run("--append", input="dt=2"))


def test_a_run_that_was_killed_while_compacting_needs_no_input(create_harness):
    harness = create_harness("plain")
    expired = harness.add("dt=1/a.jsonl", 200)
    harness.run("--append", crash_after=1, within="/done/join")
    assert harness.has_failed
    expired.unlink()
    harness.add("dt=2/a.jsonl", 50)
    harness.assert_complete(harness.run("--append"))


@pytest.mark.parametrize("flags", [["--append"], []])
def test_max_rejected_counts_one_run(flags, command):
    source = command.write("in/1.jsonl", jsonl(["a", {"text": None}])).parent
    assert command(source, *flags).status == 3
    assert command(source, *flags).status == (0 if flags else 3)
    command.write("in/2.jsonl", jsonl(["b"]))
    clean = command(source, *flags)
    assert (clean.status, "Rejected records" in clean.printed) == (0, False)
    command.write("in/3.jsonl", jsonl(["c", "d", {"text": 5}]))
    result = command(source, *flags, "--max_rejected=1")
    assert (result.status, "3.jsonl:3" in result.printed, "1.jsonl:2" in result.printed) == (
        0,
        True,
        False,
    )
    assert result.manifest["counts"]["records_rejected"] == 2
    assert result.manifest["last_added"]["records_read"] == 3


def test_run_returns_the_counts_of_its_run(create_harness):
    harness = create_harness("plain")
    for name, record_count in {"a.jsonl": 5, "b.jsonl": 2}.items():
        source = harness.add(name, record_count)
        dataset = tokenbeam.run(
            input=source, tokenizer=harness.tokenizer, output=harness.output, append=True
        )
    assert (dataset.run_counts["rows"], dataset.manifest["counts"]["rows"]) == (2, 7)


def test_a_lone_test_file_stays_out_of_train(command):
    command(command.write("1/train.jsonl", jsonl(["a"])), "--append")
    result = command(command.write("2/test.jsonl", jsonl(["b"])), "--append")
    assert (len(result.rows()), len(result.rows("test"))) == (1, 1)


@pytest.mark.parametrize("flag", ["--overwrite", "--shuffle", "--max_tokens=5", "--weight=1"])
def test_flags_that_would_change_published_rows_are_refused(flag, command):
    assert_refused(command(command.write("a.txt", "a"), "--append", flag), "append")


@pytest.mark.slow
def test_an_old_dataset_costs_no_more_than_a_young_one(create_harness, small_archive, monkeypatch):
    harness = create_harness("plain")
    call_counts = collections.Counter()

    def count_calls(method):
        def call(*arguments):
            result = method(*arguments)
            is_listing = isinstance(result, dict)
            call_counts[method.__name__] += len(result) if is_listing else 1
            return result

        return call

    for name in ("list_entries", "read", "write", "get_info", "get_file_info"):
        monkeypatch.setattr(Disk, name, count_calls(getattr(Disk, name)))
    monkeypatch.setattr("pipeline.execution._POLL_SECONDS", 3600)
    monkeypatch.setattr("transforms.dataset.manifest_files.FILES_PER_PAGE", 1000)
    costs = []
    for day in range(30):
        harness.add(f"dt={day}/part-0.jsonl", 30)
        call_counts.clear()
        assert harness.run("--append", input=f"dt={day}").status == 0
        costs.append(call_counts.total())
    assert max(costs[-4:]) <= max(costs[4:8])
