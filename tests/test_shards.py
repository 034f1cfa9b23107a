"""Shards of a useful size, with at most one short packed row, read back without the product."""

import collections
import itertools
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import texts
from tests.command import assert_refused, ids_of, jsonl
from tests.released.archives import read_ids
from transforms.encoding.elements import read_blocks
from transforms.passes import keyed_files, range_partition

LINES = [f"{n} {line}" for n, line in enumerate(texts.prose(0, 3000))]
FORMATS = pytest.mark.parametrize("kind", ["parquet", "arrow", "megatron"])


def shards(result, split="train"):
    """The size and the rows of each."""
    for path in sorted(result.output.glob(f"{split}/*")):
        size = path.stat().st_size
        if path.suffix == ".bin":
            index = path.with_suffix(".idx").read_bytes()
            (count,), ids = struct.unpack_from("<Q", index, 18), np.fromfile(path, "<u2")
            lengths = np.frombuffer(index, "<i4", count, 34)
            starts = np.frombuffer(index, "<i8", count, 34 + 4 * count) // 2
            assert np.frombuffer(index, "<i8", -1, 34 + 12 * count).tolist() == [*range(count + 1)]
            rows = [ids[at : at + n].tolist() for at, n in zip(starts, lengths, strict=True)]
            yield size + len(index), rows
        elif path.suffix != ".idx":
            is_arrow = path.suffix == ".arrow"
            table = pa.ipc.open_stream(path).read_all() if is_arrow else pq.read_table(path)
            yield size, table["input_ids"].to_pylist()


def rows(result, split="train"):
    return [row for _, own in shards(result, split) for row in own]


@FORMATS
@pytest.mark.parametrize("block_size", [15_000, 10**7])
@pytest.mark.sampled
def test_shards_have_their_size_whatever_the_blocks(kind, block_size, command):
    source = command.write("a.jsonl", jsonl(LINES))
    flags = f"--output_format={kind}", f"--block_size={block_size}"
    result = command(source, *flags, "--shard_size=80kB")
    *sizes, _ = (size for size, _ in shards(result))
    assert len(sizes) > 1 and all(60_000 < size < 95_000 for size in sizes), sizes
    assert rows(result) == ids_of(LINES)
    assert command.run("verify", result.output).status == 0
    assert [own for _, own in shards(command(source, *flags, output="one"))] == [ids_of(LINES)]


def test_max_shard_tokens_still_caps_a_shard(command):
    source = command.write("a.jsonl", jsonl(LINES))
    result = command(source, "--block_size=15000", "--max_shard_tokens=50000")
    *tokens, last = (sum(map(len, own)) for _, own in shards(result))
    assert tokens and min(tokens) > 35_000 and max(*tokens, last) <= 50_000


@pytest.mark.parametrize("size", ["big", "0", "-5MB", "1.5 parsecs"])
def test_a_size_that_is_none_is_refused(size, command):
    assert_refused(command(command.write("a.txt", "a"), f"--shard_size={size}"), "--shard_size")


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        *((kind, []) for kind in ("parquet", "arrow", "megatron")),
        *((kind, ["--pack=concat", "--max_length=100"]) for kind in ("parquet", "arrow")),
    ],
)
@pytest.mark.slow
def test_added_files_are_read_alone_and_change_no_shard(kind, more, command, monkeypatch):
    flags = f"--output_format={kind}", "--block_size=15000", "--shard_size=100kB", *more
    read = collections.Counter()
    earlier_files = {}
    monkeypatch.setattr("transforms.read_text.read_blocks", counting(read))
    for n, (start, end) in enumerate(itertools.pairwise([0, 1000, 1100, 3000])):
        source = command.write(f"in/{n}.jsonl", jsonl(LINES[start:end])).parent
        read.clear()
        grown = command(source, *flags)
        assert read.keys() == {f"{n}.jsonl"}
        assert earlier_files.items() < grown.published.items()
        earlier_files = grown.published
    whole = command(source, *flags, output="whole")
    assert read_record_ids(grown.output) == read_record_ids(whole.output)
    assert command.run("verify", grown.output).status == 0


def read_record_ids(output_directory):
    """Returns the sorted ids, because packing puts each run's partial rows after its own."""
    shards = (path for path in output_directory.glob("train/*") if path.suffix != ".idx")
    return sorted(id_ for path in shards for id_ in read_ids(path, "input_ids"))


def counting(read):
    def counted(task, reader, *options):
        read.update(file.name for file in task.inputs)
        return read_blocks(task, reader, *options)

    return counted


def test_added_input_does_not_hide_a_damaged_shard(command):
    source = command.write("in/a.jsonl", jsonl(LINES[:100])).parent
    (shard,) = command(source).output.glob("train/*")
    data = bytearray(shard.read_bytes())
    data[200] ^= 1
    shard.write_bytes(data)
    command.write("in/b.jsonl", jsonl(LINES[100:200]))
    verified = command.run("verify", command(source).output)
    assert (verified.status, f"Damaged: train/{shard.name}" in verified.printed) == (1, True)
    shard.unlink()
    assert command(source).column() == ids_of(LINES[:200])


@pytest.mark.parametrize("more", [[], ["--shuffle"]], ids=["in order", "shuffled"])
@pytest.mark.slow
def test_a_split_has_one_short_row_and_dropping_loses_only_that(more, command):
    source, total = command.write("a.jsonl", jsonl(LINES)), collections.Counter()
    flags = "--pack=concat", "--max_length=512", "--validation_fraction=0.05", "--block_size=15000"
    kept = command(source, *flags, *more)
    dropped, lost = command(source, *flags, *more, "--drop_last_row", output="dropped"), 0
    for split in ("train", "validation"):
        (short,) = (row for row in rows(kept, split) if len(row) != 512)
        assert sorted([*rows(dropped, split), short]) == sorted(rows(kept, split))
        total.update(itertools.chain(*rows(kept, split)))
        lost += len(short)
    assert total == collections.Counter(itertools.chain(*ids_of(LINES)))
    counts = dropped.manifest["counts"]
    assert (counts["dropped_rows"], counts["dropped_tokens"]) == (2, lost)
    assert command.run("verify", dropped.output).status == 0


@pytest.mark.slow
def test_leftovers_keep_their_documents_apart(command):
    flags = "--pack=best_fit", "--max_length=2000", "--columns=input_ids,seq_lengths,position_ids"
    result, found = command(command.write("a.jsonl", jsonl(LINES)), *flags, "--block_size=4000"), []
    for row in result.rows():
        edges = itertools.pairwise(itertools.accumulate(row["seq_lengths"], initial=0))
        found += [row["input_ids"][start:end] for start, end in edges]
        assert row["position_ids"] == [at for n in row["seq_lengths"] for at in range(n)]
    assert sorted(found) == sorted(ids_of(LINES))
    assert sum(map(len, found)) > 0.95 * 2000 * len(result.rows())


@pytest.mark.slow
def test_batches_are_padded_alike_across_blocks_and_shards(command):
    flags = "--padding=longest", "--batch_size=32", "--block_size=15000", "--shard_size=100kB"
    result, expected = command(command.write("a.jsonl", jsonl(LINES)), *flags), ids_of(LINES)
    longest = [max(map(len, expected[n - n % 32 :][:32])) for n in range(len(expected))]
    assert list(map(len, rows(result))) == longest
    assert {len(own) % 32 for _, own in list(shards(result))[:-1]} == {0}


def test_a_watch_goes_on_from_joined_shards(create_harness):
    harness = create_harness("packed")
    harness.add("a.jsonl", 100)
    joined = harness.run().published
    harness.add("b.jsonl", 50)
    harness.assert_complete(result := harness.run("--watch", "--settle_seconds=0"))
    assert joined.items() < result.published.items()
    harness.add("c.jsonl", 50)
    harness.assert_complete(harness.run())


@pytest.mark.slow
def test_the_shuffle_reads_in_proportion_to_the_data(command, monkeypatch):
    """With buckets this small, the rows stand for gigabytes."""

    def shuffled(count, output):
        reads.clear()
        source = command.write(f"{count}.jsonl", jsonl(LINES[:count]))
        flags = "--shuffle", "--block_size=4000", "--max_length=50"
        return command(source, *flags, output=output).column(), len(reads)

    reads, read = [], keyed_files._read_key_range
    monkeypatch.setattr(
        keyed_files, "_read_key_range", lambda *given: reads.append(1) or read(*given)
    )
    usual, _ = shuffled(3000, "usual")
    monkeypatch.setattr(keyed_files, "BUCKET_BYTES", 6000)
    monkeypatch.setattr(range_partition, "_MAX_READERS_PER_FILE", 6)
    (_, few), (scattered, many) = shuffled(750, "few"), shuffled(3000, "many")
    assert scattered == usual != sorted(usual)
    assert many < 8 * few  # Their square would be 16 times.
