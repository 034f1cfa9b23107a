"""Datasets that the release of format version 1 wrote still open, verify and resume.

They are unpacked into a new folder, so their inputs have all moved too.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.command import Result, assert_refused
from tests.released import make_version_1 as make
from tests.released.archives import extract_archive, read_record_numbers, relocate_inputs

SOUND = ["plain", "shuffled"]


@pytest.fixture(autouse=True)
def unpacked(command, monkeypatch):
    extract_archive(1, command.folder)
    monkeypatch.chdir(command.folder)


def run(command, output, *flags):
    return command.run(*make.JOBS[Path(output).name], f"--output={output}", *flags, output=output)


@pytest.mark.parametrize("name", [*SOUND, "packed", "chat", "spaces"])
def test_finished_datasets_open_and_verify(name, command):
    relocate_inputs(command.folder)
    inspected, verified = (command.run(each, f"finished/{name}") for each in ("inspect", "verify"))
    assert (inspected.status, "Row 1" in inspected.printed) == (0, True)
    assert (verified.status, "are the same" in verified.printed) == (0, name != "chat"), (
        verified.printed
    )


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.parametrize("state", ["finished", "unfinished"])
def test_datasets_resume(state, name, command):
    output = command.folder / state / name
    done = {path.name for path in output.glob(".state/done/0*")}
    kept = {
        path: path.read_bytes()
        for path in output.glob("train/*")
        if path.name.split("-")[1] in done
    }
    result = run(command, f"{state}/{name}")
    assert (result.status, read_record_numbers(output)) == (0, list(range(240))), result.printed
    assert kept == {path: path.read_bytes() for path in kept}
    assert result.manifest["counts"]["records_read"] == 241
    assert command.run("verify", output).status == 0


@pytest.mark.parametrize("output", ["finished/plain", "unfinished/plain", "unfinished/shuffled"])
def test_datasets_take_a_new_file(output, command):
    command.write("in/0.jsonl", make.lines(make.records(240, 400)))
    result = run(command, output)
    assert (result.status, read_record_numbers(result.output)) == (0, list(range(400))), (
        result.printed
    )


@pytest.mark.parametrize("state", ["finished", "unfinished"])
def test_other_ids_are_never_mixed_in(state, command):
    refused = run(command, f"{state}/spaces")
    assert_refused(refused, "ids would now differ", "normalizer", "--as_transformers")
    before = refused.published
    resumed = run(command, f"{state}/spaces", "--as_transformers")
    assert (resumed.status, resumed.published) == (0, before)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("packed", "Megatron packs whole documents itself"),
        ("chat", "split by their spelling"),
        ("tools", "left out the tools"),
        ("misread", "--quoting"),
        ("cut", "cannot be read to its end"),
        ("linked", "link.jsonl"),
    ],
)
def test_other_rows_are_never_mixed_in(name, reason, command):
    before = Result(0, "", command.folder / "finished" / name).published
    refused = run(command, f"finished/{name}")
    assert_refused(refused, reason)
    assert refused.published == before


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("doubled", "for 240 records, so some are doubled"),
        ("linked", "its rows are doubled"),
        ("cut", "may have been misread"),
    ],
)
def test_verify_finds_what_that_release_got_wrong(name, finding, command):
    relocate_inputs(command.folder)
    result = command.run("verify", f"finished/{name}")
    assert (result.status, finding in result.printed) == (1, True), result.printed
    assert "--overwrite" in result.printed


def test_a_doubled_dataset_is_not_reported_as_done(command):
    result = run(command, "finished/doubled")
    assert (result.status, result.manifest["counts"]["rows"]) == (0, 240), result.printed
    assert command.run("verify", result.output).status == 0


def test_a_tsv_that_was_read_well_resumes_with_its_quoting(command):
    relocate_inputs(command.folder)
    assert command.run("verify", "finished/misread").status == 0
    assert_refused(run(command, "finished/misread", "--quoting=none"), "gave 1 records", "has 3")
    assert run(command, "finished/misread", "--quoting=csv").status == 0


@pytest.mark.parametrize("name", ["spaces", "cut", "tools"])
def test_an_upgrade_erases_no_watch(name, command):
    before = Result(0, "", command.folder / "finished" / name).published
    relocate_inputs(command.folder)
    refused = run(command, f"finished/{name}", "--watch", "--overwrite")
    assert_refused(refused, "delete that folder's dataset")
    assert refused.published == before


def test_an_upgraded_dataset_can_be_copied(command):
    run(command, "finished/plain")
    shutil.copytree("in", "copied", copy_function=shutil.copyfile)
    shutil.rmtree("in")
    Path("copied").rename("in")
    assert "Already finished: 3 of 3" in run(command, "finished/plain").printed


def test_a_later_format_is_refused(command):
    for name in (".state/job.json", "manifest.json"):
        path = command.folder / "finished/plain" / name
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert_refused(run(command, "finished/plain", "--overwrite"), "later tokenbeam")
    assert_refused(command.run("verify", "finished/plain"), "later tokenbeam")
