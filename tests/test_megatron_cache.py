"""The indices that Megatron leaves beside a shard last exactly as long as the shard."""

import pytest

MEGATRON = "--output_format=megatron"


def cache(command, stem, output="out"):
    base = f"{output}/{stem}/cache/GPTDataset_indices/{'0a' * 16}-GPTDataset-train"
    ends = "description.txt", "document_index.npy", "sample_index.npy", "shuffle_index.npy"
    return [command.write(f"{base}-{end}", "x") for end in ends]


@pytest.mark.parametrize("change", ["overwrite", "more input", "another format", "deleted shard"])
@pytest.mark.sampled
def test_the_cache_goes_with_its_shard(change, command):
    source = command.write("in/a.txt", "a").parent
    output = command(source, MEGATRON).output
    files = cache(command, "train/data-000000")
    assert command.run("verify", output).status == command(source, MEGATRON).status == 0
    assert all(file.exists() for file in files)
    if change == "deleted shard":
        for shard in output.glob("train/data-000000.*"):
            shard.unlink()
    command.write("in/b.txt", "b")
    flags = [MEGATRON] * (change != "another format") + ["--overwrite"] * (change != "more input")
    assert command(source, *flags).status == 0
    assert (output / "train/data-000000").exists() == (change == "more input")  # It stays valid.


def test_the_users_files_stay_and_are_not_extra(command):
    source = command.write("a.txt", "a")
    output = command(source, MEGATRON).output
    files = cache(command, "train/data-000000")
    own = [*cache(command, "train/mine"), files[0].with_name("notes.txt")]
    own[-1].write_text("mine")
    assert command.run("verify", output).status == 0
    assert command(source, MEGATRON, "--overwrite").status == 0
    assert [file for file in [*files, *own] if file.exists()] == own


def test_the_cache_is_not_read_as_input(command):
    source = command.write("in/a.txt", "a").parent
    command(source, MEGATRON, output="in/out")
    cache(command, "train/data-000000", "in/out")
    assert command(source, MEGATRON, output="in/out").manifest["counts"]["records_read"] == 1
