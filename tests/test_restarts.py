"""Whatever happens between runs, each record is there once, or the job says why it cannot be."""

import collections
import gzip
import json
import shutil

import pytest

from tests.command import assert_refused, jsonl
from tests.support.restart_harness import JOBS


def test_files_that_are_added_while_a_shuffle_is_unfinished(create_harness):
    harness = create_harness("shuffled")
    harness.add("a.jsonl", 95)
    size = "--max_shard_tokens=1400"
    harness.run(size, "--direct_num_workers=1", crash_after=2, within="/done/join")
    assert harness.has_failed and len(list(harness.output.glob(".state/done/join*"))) == 2
    harness.add("b.jsonl", 30)
    harness.assert_complete(harness.run(size))
    harness.add("c.jsonl", 1)
    assert_refused(harness.run(size), "is shuffled")


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.sampled
def test_nothing_is_done_again_after_moves(job, create_harness):
    harness = create_harness(job)
    first, _ = harness.add("a.jsonl", 50), harness.add("b.jsonl.gz", 50)
    before = {path.name: path.stat().st_mtime_ns for path in harness.run().output.glob("train/*")}
    first.rename(first.with_name("z.jsonl"))
    harness.root = shutil.copytree(harness.root, harness.root.with_name("new"))
    for path in harness.inputs:
        path.touch()
    harness.assert_complete(harness.run())
    assert before == {path.name: path.stat().st_mtime_ns for path in harness.output.glob("train/*")}


@pytest.mark.parametrize("name", ["done/fingerprint*", "done/cut*", "spill/*gather*"])
@pytest.mark.sampled
def test_a_damaged_selection_is_made_again(name, create_harness):
    harness = create_harness("mixed")
    shutil.copy(harness.add("a.jsonl", 50), harness.root / "in/b.jsonl")
    before = harness.run()
    published, manifest = before.published, before.manifest
    min((harness.output / ".state").glob(name)).write_bytes(b"")
    result = harness.run()
    harness.assert_complete(result)
    assert (result.published, result.manifest) == (published, manifest)


@pytest.mark.parametrize("job", ["plain", "packed", "shuffled", "watched"])
@pytest.mark.parametrize(
    "name", ["done/0000000", "../manifest.json", "tokenizer.json.zst", "../train/*"]
)
@pytest.mark.sampled
def test_what_a_power_cut_emptied_is_made_again(job, name, create_harness):
    harness = create_harness(job)
    harness.add("a.jsonl", 50)
    before = harness.run().published
    min((harness.output / ".state").glob(name)).write_bytes(b"")
    found = harness.command.run("verify", harness.output)
    assert (found.status != 0, "job again" in found.printed) == (True, True), found.printed
    harness.assert_complete(result := harness.run())
    assert result.published == before


@pytest.mark.parametrize("name", ["job.json", "plan.json.zst"])
def test_what_cannot_be_made_again_has_a_remedy(name, create_harness):
    harness = create_harness("plain")
    harness.add("a.jsonl", 50)
    harness.run()
    (harness.output / ".state" / name).write_bytes(b"")
    assert_refused(harness.run(), f"{name} is damaged", "--overwrite")
    assert f"{name} is damaged" in harness.command.run("verify", harness.output).printed
    harness.assert_complete(harness.run("--overwrite"))


def test_a_watch_with_overwrite_keeps_the_rows_of_files_that_are_gone(create_harness):
    harness = create_harness("watched")
    first = harness.add("a.jsonl", 50)
    harness.run("--overwrite")
    first.unlink()
    harness.add("b.jsonl", 50)
    harness.run("--overwrite", crash_after=12)
    harness.assert_complete(harness.run("--overwrite"))


@pytest.mark.parametrize("is_seen_gone", [False, True])
@pytest.mark.sampled
def test_a_watch_takes_a_new_file_with_an_old_name(is_seen_gone, create_harness):
    harness = create_harness("watched")
    for _ in range(3):
        path = harness.add("batch.jsonl", 20)
        harness.assert_complete(harness.run())
        path.unlink()
        if is_seen_gone:
            harness.assert_complete(harness.run())


@pytest.mark.parametrize(
    "edit", ["append", "save anew", "compress", "return", "by way of a bad copy"]
)
@pytest.mark.sampled
def test_a_watch_does_not_take_an_edited_file_again(edit, create_harness):
    harness = create_harness("watched")
    path = harness.add("a.jsonl", 20)
    harness.run()
    content = jsonl(["mill " * 5]).encode() + path.read_bytes()
    if edit != "append":
        path.unlink()
    if edit == "compress":
        path, content = path.with_suffix(".jsonl.gz"), gzip.compress(content)
    if edit == "return":
        harness.run()
    if edit == "by way of a bad copy":
        path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(content)[:-9])
        assert "cannot be read" in harness.run().printed
        path.with_suffix(".jsonl.gz").unlink()
    path.write_bytes(content)
    result = harness.run()
    assert (result.status, "changed after it was tokenized" in result.printed) == (1, True)
    assert harness.count_records() == collections.Counter(range(20))


def test_a_watch_takes_a_file_that_was_empty_at_first(create_harness):
    harness = create_harness("watched")
    harness.add("a.jsonl", 0)
    harness.run("--keep_fields=n")
    harness.add("a.jsonl", 1).write_text(jsonl([{"text": "river " * 5, "n": 7}]))
    harness.assert_complete(result := harness.run("--keep_fields=n"))
    assert result.column("n") == [7]


def test_a_watch_replaces_nothing_before_it_has_input(create_harness):
    harness = create_harness("watched")
    path = harness.add("a.jsonl", 5)
    harness.run()
    assert_refused(harness.run("--overwrite", "--text_field=txet"), "'txet'")
    path.unlink()
    assert_refused(harness.run("--overwrite", "--text_field=txet"), "no input yet")
    harness.assert_complete(harness.run())


def test_a_watch_says_when_lost_shards_cannot_be_made_again(create_harness):
    harness = create_harness("watched")
    path = harness.add("a.jsonl", 100)
    lost, *others = sorted(harness.run().output.glob("train/*"))
    path.unlink()
    lost.unlink()
    result = harness.run()
    assert (result.status, "cannot be made again" in result.printed) == (1, True)
    (harness.output / ".state/done/0000000").unlink()
    assert_refused(harness.run("--overwrite"), "cannot be made again")
    assert others and all(path.exists() for path in others)


@pytest.mark.parametrize(
    ("name", "content", "status"),
    [("z.jsonl", jsonl([{"body": "x"}] * 2), 2), ("z.jsonl.gz", "not gzip", 1)],
)
def test_overwrite_deletes_nothing_for_a_job_that_cannot_be_done(
    name, content, status, create_harness
):
    harness = create_harness("plain")
    harness.add("a.jsonl", 50)
    before = harness.run()
    published, manifest = before.published, before.manifest
    (harness.root / "in" / name).write_text(content)
    result = harness.run("--overwrite")
    assert (result.status, result.published, result.manifest) == (status, published, manifest)


def test_overwrite_deletes_nothing_for_a_runner_that_does_not_start(create_harness):
    harness = create_harness("plain")
    harness.add("a.jsonl", 50)
    published = harness.run().published
    flink = "--runner=FlinkRunner", "--flink_master=[local]", "--flink_job_server_jar=/no/such.jar"
    result = harness.run("--overwrite", *flink)
    assert_refused(result, "did not start")
    assert result.published == published


@pytest.mark.parametrize("job", ["plain", "packed", "shuffled"])
@pytest.mark.parametrize("fault", ["doubled", "missing"])
@pytest.mark.sampled
def test_verify_finds_rows_that_a_consistent_manifest_hides(job, fault, create_harness):
    harness = create_harness(job)
    harness.add("a.jsonl", 100)
    manifest = harness.run().manifest
    shard, sign = manifest["shards"][0], 1 if fault == "doubled" else -1
    if fault == "doubled":
        copy = shard["path"].replace("-000000.", "-000099.")
        shutil.copy(harness.output / shard["path"], harness.output / copy)
        manifest["shards"].append(shard | {"path": copy})
    else:
        (harness.output / manifest["shards"].pop(0)["path"]).unlink()
    for name in ("rows", "tokens"):
        manifest["counts"][name] += sign * shard[name]
    (harness.output / "manifest.json").write_text(json.dumps(manifest))
    result = harness.command.run("verify", harness.output, "--sample=0")
    assert (result.status, f"some are {fault}" in result.printed) == (1, True), result.printed
