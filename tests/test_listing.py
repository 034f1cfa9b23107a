"""Which files a job reads: each of them once, and the user is told of the others."""

import gzip
import os

import datasets
import pytest

from tests.command import assert_refused, ids_of, jsonl


def test_folders_and_globs(command):
    for name in (
        "b.txt",
        "a.txt",
        "x[1].txt",
        "sub/c.txt",
        "sub/deep/d.txt",
        "README.md",
        ".hidden.txt",
    ):
        command.write(f"in/{name}", name)

    def read(pattern, *flags):
        return command(f"{command.folder}/in/{pattern}", "--overwrite", *flags, output="in/out")

    everything = read("")
    assert (
        everything.column()
        == read("").column()
        == ids_of(["a.txt", "b.txt", "sub/c.txt", "sub/deep/d.txt", "x[1].txt"])
    )
    assert "README.md" in everything.printed
    assert len(everything.manifest["skipped_files"]) == 2
    assert read("x[1].txt").column() == ids_of(["x[1].txt"])
    assert read("[ab].txt").column() == ids_of(["a.txt", "b.txt"])
    assert (
        read("**/[cd].txt").column()
        == read("s*").column()
        == ids_of(["sub/c.txt", "sub/deep/d.txt"])
    )
    assert read("b.txt", f"--input=file://{command.folder}/in/?.txt").column() == ids_of(
        ["b.txt", "a.txt"]
    )
    assert_refused(read("*.jsonl"), "matches no file")
    assert_refused(read("missing.txt"), "does not exist")
    assert_refused(read("out/train"), "matches no file")
    assert len(command(command.folder / "in").column()) == 5


@pytest.mark.parametrize("pattern", ["", "*", "**/*.txt"])
def test_links_add_no_record(pattern, command):
    root = command.write("in/v1/a.txt", "one").parents[1]
    command.write("beside.txt", "not input")
    for name, target in {
        "latest": "v1",
        "self": ".",
        "v1/up": "../..",
        "b.txt": "v1/a.txt",
    }.items():
        (root / name).symlink_to(target)
    (root / "v1" / "hard.txt").hardlink_to(root / "v1" / "a.txt")
    (root / "outside.txt").symlink_to(command.write("blobs/f00", "two"))
    result = command(f"{root}/{pattern}", f"--input={root}/latest")
    assert (result.status, result.column()) == (0, ids_of(["two", "one"]))
    assert f"{root}/latest/a.txt is the same file as {root}/v1/a.txt" in result.printed


def test_the_summary_names_what_may_be_missing(command):
    root = command.write("in/a.jsonl", jsonl(["one"])).parent
    command.write("in/d.jsonl.gz", gzip.compress(jsonl(["two"]).encode()))
    (root / "b.jsonl").symlink_to("nowhere")
    os.mkfifo(root / "c.jsonl")
    result = command(root)
    summary = result.printed.partition("Done in")[2]
    assert result.column() == ids_of(["one", "two"])
    assert "in/b.jsonl is a link that leads to nothing" in summary
    assert "in/c.jsonl is a pipe" in summary
    assert_refused(command(root / "b.jsonl"), "a link")
    assert_refused(command(root / "c.jsonl"), "a pipe")


def test_a_pipe_from_the_shell_is_refused_as_one(command):
    reading, writing = os.pipe()
    assert_refused(command(f"/dev/fd/{reading}", "--input_format=jsonl"), "a pipe")
    os.close(reading)
    os.close(writing)


def test_names_that_are_not_utf8(command):
    other = command.write(os.fsdecode(b"in/caf\xe9.doc"), "x")
    command.write(os.fsdecode(b"in/\xe9t\xe9/d\xe9j\xe0.jsonl"), jsonl(["one", "two", {}]))
    for _ in range(2):
        result = command(other.parent)
        assert (result.status, result.column()) == (3, ids_of(["one", "two"])), result.printed
    assert result.manifest["skipped_files"] == [f"in/{other.name}"]
    assert "caf\\udce9.doc" in result.printed
    assert command.run("verify", result.output).status == 0


@pytest.mark.parametrize("is_dict", [False, True])
def test_a_folder_that_datasets_saved(is_dict, command):
    rows, folder = datasets.Dataset.from_dict({"text": list("abcde")}), command.folder / "saved"
    (datasets.DatasetDict(train=rows) if is_dict else rows).save_to_disk(folder)
    datasets.load_from_disk(folder).map(lambda row: {"size": len(row["text"])})
    assert list(folder.rglob("cache-*.arrow"))
    result = command(folder)
    assert (result.status, result.column()) == (0, ids_of("abcde")), result.printed
