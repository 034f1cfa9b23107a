"""Splits that are named, or that the files' names show."""

import shutil

import apache_beam as beam
import datasets
import pytest

from pipeline import trial
from tests.command import TOKENIZER, Result, assert_refused, ids_of, jsonl
from tests.test_running import job_of
from tests.test_watch import has_rows, wait_for, watching
from transforms import ReadText, Tokenize, WriteShards
from transforms.core.errors import UsageError


def write(command, *names):
    """Each file has one record, which is its name."""
    for name in names:
        command.write(f"in/{name}", jsonl([name]))
    return command.folder / "in"


def written(result):
    return {split: result.column(split=split) for split in result.manifest["splits"]}


@pytest.mark.parametrize(
    "names",
    [
        ["train.jsonl", "test.jsonl"],
        ["my_training-2.jsonl", "squad-dev-v2.jsonl", "eval1.jsonl", "sub/train.jsonl"],
        ["train/a.jsonl", "train/test_b.jsonl", "x/val_set/c.jsonl"],
        [f"data/{split}-00000-of-00001.jsonl" for split in ("train", "train_sft", "test_gen")],
        ["contest.jsonl", "trainer.jsonl"],
    ],
)
@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
@pytest.mark.sampled
def test_splits_are_those_that_datasets_finds(names, flags, command):
    folder, cache = write(command, *names), command.folder / "cache"
    theirs, result = datasets.load_dataset(str(folder), cache_dir=cache), command(folder, *flags)
    assert {split: sorted(ids) for split, ids in written(result).items()} == {
        split: sorted(ids_of(rows["text"])) for split, rows in theirs.items()
    }
    assert ("kept apart" in result.printed) == (len(theirs) > 1)
    assert ("Rows by split" in command.run("inspect", result.output).printed) == (len(theirs) > 1)
    assert "are the same" in command.run("verify", result.output).printed


@pytest.mark.parametrize("names", [["a.jsonl", "test_main.jsonl"], ["test1.jsonl", "test2.jsonl"]])
def test_files_that_do_not_all_show_several_splits_are_train(names, command):
    result = command(write(command, *names))
    assert written(result) == {"train": ids_of(names)}
    assert "looks like test data, but all files go to train" in result.printed


def test_given_names_win_and_a_path_with_an_equals_sign_is_a_path(command, monkeypatch):
    monkeypatch.chdir(write(command, "test.jsonl", "train.jsonl", "lang=en/a.jsonl"))
    flags = "--input", "held_out=train.jsonl", "lang=en/*.jsonl", "--validation_fraction=0.999"
    expected = {
        "train": [],
        "validation": ids_of(["test.jsonl", "lang=en/a.jsonl"]),
        "held_out": ids_of(["train.jsonl"]),
    }
    assert written(command("test.jsonl", *flags)) == expected
    job = command.write("job.toml", 'input = {train = "in/test.jsonl", b = "in/lang=en"}')
    assert written(command(None, "--config", job, output="other")).keys() == {"train", "b"}
    assert_refused(command(".", "--input=test=test.jsonl"), "both train and test")
    assert_refused(command("rejected=test.jsonl"), "cannot be called")


def test_a_file_never_changes_its_split(command):
    folder = write(command, "test.jsonl")
    command(folder)
    write(command, "train.jsonl")
    assert_refused(command(folder), "belongs to the split test", "--input train=PATH")
    assert len(command(f"train={folder}").column()) == 2
    assert written(command(folder, "--overwrite")).keys() == {"train", "test"}
    write(command, "dev.jsonl")
    assert len(written(command(folder))) == 3


def test_only_the_jobs_own_folders_are_mended_or_cleared(command):
    folder = write(command, "train.jsonl", "test.jsonl")
    result = command(folder)
    published, (shard,) = result.published, result.output.glob("test/*")
    shard.unlink()
    assert "Missing: test/" in command.run("verify", result.output).printed
    assert command(folder).published == published
    copy = shutil.copytree(result.output / "test", result.output / "copy")
    assert command(f"train={folder}", "--overwrite").status == 0
    assert (len(list(copy.iterdir())), list(result.output.glob("test/*"))) == (1, [])
    assert_refused(command(f"copy={folder}", "--overwrite"), "not empty")
    assert command.run("verify", result.output).status == 0


@pytest.mark.parametrize("flags", [["--label_names=a,b"], ["--label_type=float"]])
def test_only_train_needs_labels(flags, command):
    records = [{"text": "x", "y": y} for y in (1, -1, None)]
    command.write("in/train.jsonl", jsonl(records))
    command.write("in/dev.jsonl", jsonl(records))
    command.write("in/a_test.csv", "text,id\nx,1\n")
    command.write("in/b_test.csv", "text,y\nx,\n")
    for overwrite in ([], ["--overwrite"]):
        result = command(command.folder / "in", "--label_field=y", *flags, *overwrite)
        assert result.column("labels") == ([1] if "names" in flags[0] else [1, -1]), result.printed
        assert result.column("labels", "validation") == [1, -1, -1]
        assert result.column("labels", "test") == [-1, -1]
    assert [command.run(each, result.output).status for each in ("verify", "inspect")] == [0, 0]


def test_a_missing_label_is_not_the_class_named_minus_one(command):
    command.write("in/train.csv", "text,y\nx,-1\n")
    command.write("in/dev.jsonl", jsonl([{"text": "x", "y": y} for y in (-1, None, "", 1)]))
    command.write("in/test.csv", "text,y\nx,-1\nx,\nx,1\n")
    result = command(command.folder / "in", "--label_field=y", "--label_names=-1,0,1")
    assert result.column("labels", "test") == [0, -1, 2]
    assert result.column("labels", "validation") == [0, -1, -1, 2]


def test_a_pipeline_of_ones_own(command):
    folder = write(command, "train.jsonl", "test.jsonl")
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ReadText(folder) | Tokenize(TOKENIZER) | WriteShards(command.folder / "out")
    expected = {split: ids_of([f"{split}.jsonl"]) for split in ("train", "test")}
    assert written(Result(0, "", command.folder / "out")) == expected


@pytest.mark.slow
def test_a_watch_keeps_splits_apart_after_a_stray_file(command):
    write(command, "train.jsonl", "test.jsonl")
    with watching(command) as (result, _):
        wait_for(has_rows(result, 2))
        write(command, "stray.jsonl", "test2.jsonl")
        wait_for(has_rows(result, 4))
    assert written(result)["test"] == ids_of(["test.jsonl", "test2.jsonl"])


def test_a_further_listing_looks_at_names_only_if_they_changed(command, monkeypatch):
    job = job_of(command, write(command, "train.jsonl", "test.jsonl"), "--watch")
    with monkeypatch.context() as patch:
        patch.delattr("transforms.inputs.named_splits.recognised")
        assert job.relisted().inputs == job.inputs
        command.write("in/test.jsonl", jsonl(["longer than it was"]))
        assert list(job.relisted().inputs.splits.values()) == ["test"]
    write(command, "dev.jsonl")
    assert list(job.relisted().inputs.splits.values()) == ["validation", "test"]


def shards(command, *splits):
    return write(command, *(f"data/{split}-00000-of-00001.jsonl" for split in splits))


def test_the_only_split_for_training_becomes_train(command):
    folder = shards(command, "train_prefs", "test_prefs")
    result = command(folder, "--validation_fraction=0.999")
    assert "The split train_prefs becomes train." in result.printed
    assert written(result) == {
        "train": [],
        "validation": ids_of(["data/train_prefs-00000-of-00001.jsonl"]),
        "test_prefs": ids_of(["data/test_prefs-00000-of-00001.jsonl"]),
    }
    job = job_of(command, folder, "--watch")
    assert job.relisted().inputs == job.inputs


@pytest.mark.parametrize(
    ("splits", "flag"),
    [
        (["train_sft", "train_gen", "test"], "--validation_fraction=0.5"),
        (["train_eval", "test"], "--max_tokens=5"),
        (["dev", "test"], "--decontaminate=exam.txt"),
    ],
)
@pytest.mark.slow
def test_an_option_for_train_is_refused_without_it(splits, flag, command, monkeypatch):
    monkeypatch.chdir(command.write("exam.txt", "word " * 13).parent)
    flags = command.flags(shards(command, *splits), flag)
    for action in ([], ["preview"]):
        assert_refused(command.run(*action, *flags), flag.partition("=")[0], "--input train=PATH")
    assert not (command.folder / "out").exists()


def test_a_watch_is_refused_only_if_no_file_for_train_can_come(command):
    folder, flags = shards(command, "dev", "test"), ("--watch", "--validation_fraction=0.5")
    trial.refuse_if_no_train(job_of(command, folder, *flags))
    with pytest.raises(UsageError, match="train=PATH"):
        trial.refuse_if_no_train(job_of(command, f"test={folder}", *flags))


@pytest.mark.parametrize("pattern", ["", "*/*.arrow"])
def test_a_saved_dataset_dict_keeps_its_names(pattern, command):
    names = ["train", "validation_matched", "validation_mismatched", "dev", "extra", "test.hard"]
    saved = {name: datasets.Dataset.from_dict({"text": [name]}) for name in names}
    datasets.DatasetDict(saved).save_to_disk(command.folder / "in")
    result = command(command.folder / "in" / pattern)
    assert written(result) == {name.replace(".", "_"): ids_of([name]) for name in names}
