"""Compressed files are read to their true end, or not at all."""

import gzip
import random

import pytest

from tests.command import assert_refused, ids_of, jsonl
from tests.test_inputs import COMPRESS, FILES, TEXTS
from transforms.formats.compression import zstd

SUFFIXES = [".gz", ".zst", ".bz2", ".xz"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.sampled
def test_joined_and_truncated_archives(suffix, command):
    joined = COMPRESS[suffix](FILES["a.jsonl"]) * 2
    command.write("in/a.txt", "first")
    cut = command.write(f"in/b.jsonl{suffix}", joined[:-6])
    failed = command(command.folder / "in", "--block_size=9000")
    assert (failed.status, failed.published) == (1, {})
    assert f"Error: {cut} cannot be read" in failed.printed
    assert not (failed.output / "manifest.json").exists()
    again = command(command.folder / "in", "--block_size=9000")
    assert (again.status, "Already finished: 1 of 2" in again.printed) == (1, True)
    cut.write_bytes(joined)
    assert command(command.folder / "in", "--block_size=9000").column() == ids_of(
        ["first", *TEXTS * 2]
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.sampled
def test_many_streams_with_zeros_between_and_after(suffix, command):
    rng = random.Random(0)
    streams = (COMPRESS[suffix](jsonl([text]).encode()) for text in TEXTS * 4)
    data = b"".join(stream + bytes(rng.choice([0, 0, 4, 512])) for stream in streams)
    result = command(command.write(f"a.jsonl{suffix}", data + bytes(300_000)))
    assert (result.status, result.column()) == (0, ids_of(TEXTS * 4))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("place", [0, 3, 2000, "after"])
@pytest.mark.sampled
def test_damage_to_a_later_stream_fails_the_file(suffix, place, command):
    content = FILES["a.jsonl"]
    stream = COMPRESS[suffix](content)
    if suffix == ".zst":  # Only then can damage to its content show.
        stream = zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1})
    middle = bytearray(stream + b"garbage" * (place == "after"))
    if place != "after":
        middle[place] ^= 0xFF
    result = command(command.write(f"a.jsonl{suffix}", stream + middle + stream))
    assert (result.status, result.published) == (1, {})
    assert f"a.jsonl{suffix} cannot be read to its end: it is " in result.printed


def test_zstd_with_a_long_window(command):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    data = packer.compress(FILES["a.jsonl"]) + packer.flush()
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(data)
    assert command(command.write("a.jsonl.zst", data)).column() == ids_of(TEXTS)


@pytest.mark.parametrize(
    ("data", "extension"),
    [
        *((COMPRESS[suffix](FILES["a.jsonl"]), suffix) for suffix in SUFFIXES),
        (FILES["a.parquet"], ".parquet"),
        (FILES["a.feather"], ".arrow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_its_extension_is_named_for_what_it_is(data, extension, command):
    for name, flags in (("a.jsonl", []), ("a.csv", ["--encoding=cp1252"])):
        assert_refused(command(command.write(name, data), *flags), f"ends in {extension}")


def test_a_file_that_was_unpacked_but_kept_its_extension(command):
    result = command(command.write("a.jsonl.gz", FILES["a.jsonl"]))
    assert (result.status, "is not gzip" in result.printed) == (1, True)
    assert command(command.write("a.jsonl.gz", b"")).status == 1
    empty_stream = command(command.write("a.jsonl.gz", gzip.compress(b"")))
    assert (empty_stream.status, "has no records" in empty_stream.printed) == (2, True)
