"""Only a file that the state lists is skipped as output, replaced or deleted."""

import collections
import json

import pytest

from tests.command import assert_refused
from tests.support.numbered_records import encode_records, read_directory_numbers
from tests.support.restart_harness import snapshot_directory


def write_exported_files(command, directory):
    """Writes three inputs with the names that BigQuery and this product give to shards."""
    names = [
        "data-000000000000.parquet",
        "data-000001.parquet",
        "part-0000000-000000-000000-0000.parquet",
    ]
    for index, name in enumerate(names):
        command.write(directory / name, encode_records(name, range(10 * index, 10 * index + 10)))


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_inputs_inside_the_output_are_read_and_kept(flags, create_harness):
    harness = create_harness("plain")
    write_exported_files(harness.command, harness.output / "raw")
    expected_files = snapshot_directory(harness.output / "raw")
    for source in ("../out/raw", "../out"):
        result = harness.run(*flags, input=source)
        assert result.status == 0, result.printed
        assert read_directory_numbers(harness.output) == collections.Counter(range(30))
    assert snapshot_directory(harness.output / "raw") == expected_files


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_inputs_where_the_shards_would_go_are_refused(flags, create_harness):
    harness = create_harness("plain")
    write_exported_files(harness.command, harness.output / "train")
    expected_files = snapshot_directory(harness.output)
    assert_refused(harness.run(*flags, input="../out/train"), "train/data-000000000000.parquet")
    assert snapshot_directory(harness.output) == expected_files


@pytest.mark.parametrize("job", ["plain", "watched"])
def test_a_users_files_survive_reruns_and_overwrites(job, create_harness):
    harness = create_harness(job)
    harness.add("a.jsonl", 5)
    harness.run()
    names = (
        "train/data-900000.parquet",
        "train/data-000001.parquet",
        "rejected/part-0000009-000000-000000-0000.jsonl",
    )
    user_files = [harness.command.write(harness.output / name, "mine") for name in names]
    harness.add("b.jsonl", 5)
    for flags in ([], ["--overwrite", "--max_length=50"]):
        assert harness.run(*flags).status == 0
        assert read_directory_numbers(harness.output) == collections.Counter(range(10))
        assert [path.read_text() for path in user_files] == ["mine"] * 3


def test_a_users_file_at_the_path_of_a_new_list_is_not_replaced(command):
    source = command.write("in/a.jsonl", '{"text": "a"}').parent
    manifest = command(source).manifest
    user_file = command.write("out/rejected/part-0000001-000000-000000-0000.jsonl", "mine")
    command.write("in/b.jsonl", '{"text": "b"}\n{"text": null}')
    for _ in range(2):
        result = command(source, "--max_rejected=1")
        assert_refused(result, str(user_file))
        assert (user_file.read_text(), result.manifest) == ("mine", manifest)
    user_file.unlink()
    assert command(source, "--max_rejected=1").status == 0


def test_overwrite_replaces_a_copy_without_its_state(create_harness):
    harness = create_harness("plain")
    harness.add("a.jsonl", 50)
    harness.run()
    (harness.output / ".state").rename(harness.root / "state")
    assert_refused(harness.run(), "--overwrite")
    harness.assert_complete(harness.run("--overwrite"))


def test_a_manifest_cannot_direct_a_deletion_elsewhere(create_harness):
    harness = create_harness("plain")
    source = harness.add("a.jsonl", 5)
    manifest = harness.run().manifest
    manifest["shards"].append({"path": "../in/a.jsonl", "tokens": 1})
    (harness.output / "manifest.json").write_text(json.dumps(manifest))
    harness.assert_complete(harness.run("--overwrite"))
    assert source.exists()
