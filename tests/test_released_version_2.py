"""Datasets that release 0.2.0 wrote (format version 2) still open, verify and resume."""

import contextlib
import json
import signal

import apache_beam as beam
import pytest

import tokenbeam
from tests.command import Result
from tests.released import make_version_2 as make
from tests.released.archives import extract_archive, read_record_numbers, relocate_inputs
from transforms import Tokenize, WriteShards
from transforms.tokenizer import resolve

BATCH_JOBS = [job for job in make.UNCHANGED_JOBS if job != "watched"]


@pytest.fixture(autouse=True)
def extracted_archive(command, monkeypatch):
    extract_archive(2, command.folder)
    relocate_inputs(command.folder)
    monkeypatch.chdir(command.folder)


def run_job(command, job, output, *flags):
    return command.run(*make.get_flags(job), f"--output={output}", *flags, output=output)


def read_published_files(output_directory):
    return Result(0, "", output_directory).published


def read_numbers(job, output_directory):
    return read_record_numbers(output_directory, "labels" if job == "chat" else "input_ids")


def test_tokenizer_digests_are_stable():
    """The digest hashes stored field names, so renaming a field would block every resume."""
    assert resolve("words.json").digest == "c3984d704da05bdd4328e91f293802d4"
    assert resolve("chat").digest == "89aad782ad833a72e67df4d42f62b4a6"


@pytest.mark.parametrize("job", make.UNCHANGED_JOBS)
def test_finished_datasets_open_and_verify(job, command):
    output = f"finished/{job}"
    inspected = command.run("inspect", output)
    assert (inspected.status, "Row 1" in inspected.printed) == (0, True), inspected.printed
    verified = command.run("verify", output)
    assert (verified.status, "are the same" in verified.printed) == (0, True), verified.printed
    dataset = tokenbeam.open(output)
    assert "river" in dataset.decode(0)
    assert dataset.trace(0)[0].line >= 1


@pytest.mark.parametrize("job", BATCH_JOBS)
def test_rerunning_a_finished_job_changes_no_shard(job, command):
    expected = read_published_files(command.folder / "finished" / job)
    result = run_job(command, job, f"finished/{job}")
    assert (result.status, result.published) == (0, expected), result.printed


@pytest.mark.parametrize("job", BATCH_JOBS)
def test_interrupted_jobs_resume_with_the_same_records(job, command):
    result = run_job(command, job, f"interrupted/{job}")
    assert result.status == 0, result.printed
    expected = read_numbers(job, command.folder / "finished" / job)
    assert read_numbers(job, result.output) == expected
    assert command.run("verify", result.output).status == 0


@pytest.mark.parametrize("job", ["plain", "chat", "packed", "concatenated", "megatron"])
def test_finished_datasets_accept_a_new_file(job, command):
    command.write("in/d.jsonl", make.encode_jsonl(make.make_records(240, 300)))
    command.write("chats/b.jsonl", make.encode_jsonl(make.make_chats(60, 300)))
    result = run_job(command, job, f"finished/{job}")
    assert result.status == 0, result.printed
    assert read_numbers(job, result.output) == list(range(300))
    assert command.run("verify", result.output).status == 0


@pytest.mark.parametrize("state", ["finished", "interrupted"])
def test_a_watch_resumes_and_accepts_a_new_file(state, command):
    output = f"{state}/watched"
    command.write("in/d.jsonl", make.encode_jsonl(make.make_records(240, 300)))
    process = command.start(*make.get_flags("watched"), f"--output={output}")
    with contextlib.ExitStack() as stack:
        stack.callback(process.send_signal, signal.SIGINT)
        make.wait_for_rows(command.folder / output / "manifest.json", 300)
    result = command.wait(process, output)
    assert result.status == 0, result.printed
    assert read_record_numbers(result.output) == list(range(300))
    assert command.run("verify", result.output).status == 0


def collect_key_paths(value, prefix=""):
    """Returns the dotted path of every object key in a JSON value. List indices are omitted."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}.{key}" for key in value}
    return paths.union(*(collect_key_paths(value[key], f"{prefix}.{key}") for key in value))


@pytest.mark.parametrize("job", ["plain", "chat", "mixed"])
@pytest.mark.parametrize("name", ["manifest.json", ".state/job.json"])
def test_stored_keys_keep_their_names(job, name, command):
    released = json.loads((command.folder / "finished" / job / name).read_text())
    current = json.loads((run_job(command, job, "new").output / name).read_text())
    assert collect_key_paths(released) - collect_key_paths(current) == set()


@pytest.mark.parametrize("job", make.CHANGED_JOBS)
def test_datasets_with_outdated_rows_open_and_verify(job, command):
    output = f"finished/{job}"
    assert command.run("inspect", output).status == 0
    verified = command.run("verify", output)
    assert verified.status == 0, verified.printed
    assert tokenbeam.open(output).decode(0)


@pytest.mark.parametrize("job", make.CHANGED_JOBS)
def test_outdated_rows_are_never_extended(job, command):
    output = f"finished/{job}"
    expected = read_published_files(command.folder / output)
    run_job(command, job, output)  # A rerun without new input must not mark the rows as current.
    (input_path,) = (command.folder / job).iterdir()
    input_path.with_stem("b").write_bytes(input_path.read_bytes().replace(b"river", b"stone"))
    result = run_job(command, job, output)
    assert (result.status, result.published) == (2, expected), result.printed


@pytest.mark.parametrize("job", sorted(make.CHANGED_JOBS.keys() - {"packed_megatron"}))
def test_overwrite_replaces_outdated_rows(job, command):
    outdated = read_published_files(command.folder / "finished" / job)
    result = run_job(command, job, f"finished/{job}", "--overwrite")
    assert result.published_without_generation == run_job(command, job, "new").published != outdated


def test_a_rerun_says_that_the_rows_may_be_outdated(command):
    result = run_job(command, "loss_flag", "finished/loss_flag")
    assert (result.status, "An earlier tokenbeam wrote" in result.printed) == (0, True)


def test_an_interrupted_job_discards_its_outdated_rows(command):
    result = run_job(command, "loss_flag", "interrupted/loss_flag")
    assert result.published == run_job(command, "loss_flag", "new").published


def test_the_earlier_end_token_extends_its_dataset(command):
    command.write("instruct_documents/b.jsonl", make.encode_jsonl(make.make_records(8, 20)))
    output = "finished/instruct_documents"
    result = run_job(command, "instruct_documents", output, "--end_token=<|im_end|>")
    assert read_record_numbers(result.output) == list(range(20)), result.printed


def test_an_archived_watch_verifies_and_knows_its_expired_files(command):
    output = command.folder / "extended/archived"
    assert "pages" in json.loads((output / "manifest.json").read_text())
    assert command.run("verify", output).status == 0
    assert tokenbeam.open(output).trace(0)[0].file.endswith("stream/0.txt")
    count = make.STREAM_RECORD_COUNT
    command.write("stream/copy.txt", make.spell_number(0))
    command.write("stream/1.txt", make.spell_number(count))
    flags = [flag for flag in make.STREAM_FLAGS if flag != "--watch"]
    result = command.run(*flags, "--append", f"--output={output}")
    assert (result.status, read_record_numbers(output)) == (0, list(range(count + 1))), (
        result.printed
    )
    assert command.run("verify", output).status == 0


def test_write_shards_appends_to_a_released_dataset(command):
    output = command.folder / "extended/appended"
    count = make.STREAM_RECORD_COUNT
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create([make.spell_number(count)]) | Tokenize("words.json")
        _ = rows | WriteShards(output, append=True)
    assert read_record_numbers(output) == list(range(count + 1))
    assert command.run("verify", output).status == 0


@pytest.mark.parametrize("flags", [[], ["--overwrite", "--max_length=50"]])
def test_an_interrupted_extension_ends_with_each_record_once(flags, command):
    command.write("in/d.jsonl", make.encode_jsonl(make.make_records(240, 300)))
    result = run_job(command, "plain", "extended/interrupted", *flags)
    assert (result.status, read_record_numbers(result.output)) == (0, list(range(300))), (
        result.printed
    )
    assert command.run("verify", result.output).status == 0
