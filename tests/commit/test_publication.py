"""A published dataset stays whole until the next manifest, and intermediate files are checked."""

import collections
import itertools
import json
import pickle

import apache_beam as beam
import datasets
import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests.command import jsonl
from tests.support.numbered_records import count_numbers, read_directory_numbers
from transforms.commit import protocol
from transforms.passes import compaction, keyed_files


@pytest.mark.parametrize("flag", ["--overwrite", "--append"])
@pytest.mark.slow
def test_a_crash_at_any_change_leaves_the_old_dataset_or_the_new(flag, create_harness):
    harness = create_harness("plain")
    old_input = harness.add("a.jsonl", 20)
    harness.run()
    old_input.unlink()
    harness.add("b.jsonl", 20)
    old_numbers = collections.Counter(range(20))
    new_numbers = collections.Counter(range(20 if flag == "--overwrite" else 0, 40))
    original = harness.output.copy(harness.root / "original")
    observed = []
    for change_count in itertools.count():
        harness.run(flag, "--direct_num_workers=1", crash_after=change_count)
        if not harness.has_failed:
            break
        observed.append(read_directory_numbers(harness.output))
        assert observed[-1] in (old_numbers, new_numbers)
        assert tokenbeam.open(harness.output).trace(0)
        assert harness.run(flag).status == 0
        assert harness.count_records() == new_numbers
        harness.output.rename(harness.root / f"attempt-{change_count}")
        original.copy(harness.output)
    assert (observed[0], observed[-1]) == (old_numbers, new_numbers)


def test_an_interrupted_overwrite_resumes_or_is_abandoned(create_harness):
    harness = create_harness("plain")
    harness.add("a.jsonl", 50)
    harness.add("b.jsonl.gz", 50)
    expected_files = harness.run().published
    other_flags = "--overwrite", "--max_length=99"
    harness.run(*other_flags, crash_after=0, within="/done/join")
    assert harness.command.run("verify", harness.output).status == 0
    result = harness.run()
    assert (result.published, (harness.output / ".state/g1").exists()) == (expected_files, False)
    harness.run(*other_flags, crash_after=0, within="/done/join")
    result = harness.run(*other_flags)
    harness.assert_complete(result)
    assert "Already finished: 2 of 2" in result.printed
    assert result.published.keys().isdisjoint(expected_files)


@pytest.mark.parametrize("max_listed_shards", [200, 0])
def test_the_card_selects_only_the_published_generation(
    max_listed_shards, create_harness, monkeypatch
):
    monkeypatch.setattr("transforms.dataset.card._MAX_LISTED_SHARDS", max_listed_shards)
    harness = create_harness("packed")
    old_input = harness.add("a.jsonl", 20)
    harness.run()
    old_input.unlink()
    harness.add("b.jsonl", 20)
    for within, expected in {
        "README.md": range(20),
        "out/train/data-000000": range(20, 40),
    }.items():
        harness.run("--overwrite", crash_after=0, within=within)
        assert len(list(harness.output.glob("train/*"))) == 2
        rows = datasets.load_dataset(str(harness.output), split="train")["input_ids"]
        assert count_numbers(rows) == collections.Counter(expected)


@pytest.mark.parametrize(
    ("job", "pattern", "crash_path"),
    [
        ("shuffled", "spill/*.arrow", "/spill/part-shuffle"),
        ("deduplicated", "spill/*fingerprint*", "/done/compare"),
        ("packed", "spill/*.arrows", "/spill/part-repack"),
        ("plain", "spill/*.parquet", "/staged/join"),
        ("plain", "staged/join*/*", "out/train/"),
        ("watched", "staged/*/*-parquet", "out/train/"),
    ],
)
@pytest.mark.parametrize("position", [0.0, 0.6])
@pytest.mark.sampled
def test_a_zeroed_intermediate_file_is_written_again(
    position, job, pattern, crash_path, create_harness
):
    harness = create_harness(job)
    harness.add("a.jsonl", 100)
    harness.run(crash_after=0, within=crash_path)
    assert harness.has_failed
    path = max((harness.output / ".state").glob(pattern), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    offset = int(len(data) * position)
    data[offset : offset + 100] = bytes(100)
    assert data != path.read_bytes()
    path.write_bytes(data)
    harness.assert_complete(harness.run())


def test_temporary_files_of_earlier_runs_are_deleted_before_any_write(create_harness):
    harness = create_harness("plain")
    harness.add("a.jsonl", 5)
    leftovers = [
        harness.command.write(f"home/out/.state/scratch/{name}", "x") for name in ("a", "run/b")
    ]
    assert harness.run(fill_disk_after=0).status == 1
    assert not any(path.exists() for path in leftovers)
    harness.assert_complete(harness.run())
    assert not list(harness.output.glob(".state/scratch/*"))


def test_a_shard_has_a_bounded_number_of_row_groups(command, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_ROW_GROUPS", 4)
    result = command(command.write("a.jsonl", jsonl(["word " * 40] * 100)), "--block_size=2000")
    counts = [
        pq.read_metadata(path).num_row_groups for path in sorted(result.output.glob("train/*"))
    ]
    assert (counts, len(result.rows())) == ([4, 4, 3], 100)


def test_a_task_does_not_grow_with_the_number_of_duplicate_files(command, monkeypatch):
    list_pending_tasks = protocol.list_pending_tasks
    task_sizes = []

    def measure_tasks(store):
        tasks = list(list_pending_tasks(store))
        task_sizes.append(max(len(pickle.dumps(task)) for task in tasks))
        return tasks

    monkeypatch.setattr(protocol, "list_pending_tasks", measure_tasks)
    source = command.write("a.jsonl", jsonl([f"text {index % 100}" for index in range(1000)]))
    file_counts = []
    for name, bucket_bytes in {"few": 2**25, "many": 2000}.items():
        monkeypatch.setattr(keyed_files, "BUCKET_BYTES", bucket_bytes)
        result = command(source, "--dedup", "--block_size=1000", output=name.ljust(4, "_"))
        assert len(result.rows()) == 100
        file_counts.append(len(list(result.output.glob(".state/spill/*gather*"))))
    assert file_counts[1] > 5 * file_counts[0]
    assert task_sizes[0] == task_sizes[1]


@pytest.mark.parametrize("name", ["done/0000000", "receipts/0000000/*"])
def test_a_record_of_another_dataset_is_ignored(name, command, create_harness):
    """A stale worker could write one after its directory was deleted and used again."""
    harness = create_harness("plain")
    harness.add("a.jsonl.gz", 50)
    harness.run(crash_after=0, within="/done/0" if "receipts" in name else "/staged/join")
    for path in (harness.output / ".state").glob(name):
        record = json.loads(path.read_bytes())
        record["generation_id"] = "other"
        record["counts"]["records_used"] = 1
        path.write_text(json.dumps(record))
    harness.assert_complete(harness.run())


def test_a_staged_job_changes_no_published_file(command, monkeypatch):
    """The graph of a jar or a template runs later, without a launcher."""
    source = command.write("a.txt", "a b c")
    first = command(source)
    expected_files, expected_manifest = first.published, first.manifest
    graphs = []
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.runners.Runner.run", lambda _, build, poll: graphs.append(build))
        staged = command(
            source, "--overwrite", "--max_length=3", "--output_executable_path=job.jar"
        )
    assert (staged.status, staged.published, staged.manifest) == (
        0,
        expected_files,
        expected_manifest,
    )
    assert command.run("verify", staged.output).status == 0
    with beam.Pipeline("FnApiRunner") as pipeline:
        graphs[0](pipeline)
    assert [len(row) for row in staged.column()] == [3]
    assert command(source, "--overwrite").status == 0
    with (
        pytest.raises(tokenbeam.UsageError, match="Stage it again"),
        beam.Pipeline("FnApiRunner") as pipeline,
    ):
        graphs[0](pipeline)
