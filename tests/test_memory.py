"""Small inputs that unfold to gigabytes are done a part at a time."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import texts
from tests.command import assert_refused, jsonl
from transforms.formats.parquet import expansion

MOST_BYTES = 1.5e9
TEXT = " ".join(texts.prose(0, 2000))
# A child's peak would otherwise start at that of the process which it is forked from.
LAUNCH = "import os, resource, sys; status = os.spawnv(os.P_WAIT, sys.executable, sys.argv[1:]); "
LAUNCH += "print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"


def rows_within_memory(command, source, *flags):
    job = sys.executable, "-m", "pipeline", *command.flags(source, "--direct_num_workers=2", *flags)
    printed = subprocess.check_output(
        [sys.executable, "-c", LAUNCH, *job], text=True, env=os.environ
    )
    status, peak = map(int, printed.splitlines()[-1].split())
    assert (status, peak < MOST_BYTES) == (0, True), printed
    return sum(pq.read_metadata(path).num_rows for path in command.folder.glob("out/train/*"))


@pytest.mark.slow
def test_a_long_text_that_is_kept_in_every_window(command):
    source = command.write("a.jsonl", jsonl(f"{n} {TEXT * 2}"[:200_000] for n in range(40)))
    windows = "--max_length=128", "--overflow", "--keep_fields=text"
    assert rows_within_memory(command, source, *windows) * 200_000 > 2 * MOST_BYTES


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["dictionary", "prefixes", "after short rows", "arrow"])
def test_a_long_text_that_is_stored_once(storage, command):
    indices = [1] * 20_000 * (storage == "after short rows") + [0] * 10_000
    table = pa.table({"text": pa.DictionaryArray.from_arrays(indices, [TEXT[:100_000], "a"])})
    source = command.folder / ("a.arrow" if storage == "arrow" else "a.parquet")
    if storage == "arrow":
        with pa.ipc.new_file(source, table.schema) as writer:
            writer.write_table(table)
    elif storage == "prefixes":
        table = pa.table({"text": pa.chunked_array([pa.array([TEXT[:100_000]] * 100)] * 100)})
        pq.write_table(table, source, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    else:
        pq.write_table(table, source, store_schema=False)
    assert source.stat().st_size < 10**6
    assert rows_within_memory(command, source, "--max_length=16") == len(indices)


@pytest.mark.parametrize("first", ["a", None])
def test_a_repeated_text_among_many_others_is_decoded_a_part_at_a_time(first, tmp_path):
    texts = [first, *["x" * 50_000] * 3000, *(f"{n:090}" for n in range(100_000))]
    pq.write_table(pa.table({"text": texts}), tmp_path / "a", dictionary_pagesize_limit=200_000)
    with pa.OSFile(str(tmp_path / "a")) as file:
        rows = expansion.safe_rows(file, pq.read_metadata(file), 0, ["text"], 10_000)
    assert 100 < rows <= 2**26 // 50_000


@pytest.mark.slow
def test_parts_are_capped_by_their_kept_bytes(command, monkeypatch):
    monkeypatch.setattr("transforms.rows.sharding._OTHER_BYTES", 10_000 / 2**23)
    record = {"text": "the river rose " * 40, "meta": {"notes": ["x" * 1500] * 2}}
    source = command.write("a.jsonl", jsonl([record] * 3))
    for output, flags in (("a", []), ("b", ["--shuffle"])):
        result = command(
            source, "--max_length=8", "--overflow", "--keep_fields=meta", *flags, output=output
        )
        (shard,) = map(pq.read_metadata, result.output.glob("train/*"))
        assert max(shard.row_group(n).num_rows for n in range(shard.num_row_groups)) == 3


@pytest.mark.parametrize("flag", ["--max_length", "--pad_to_multiple_of"])
def test_padding_beyond_any_model_is_refused(flag, command):
    padding = "max_length" if flag == "--max_length" else "longest"
    result = command(command.write("a.txt", "a"), f"--padding={padding}", f"{flag}=1000000000")
    assert_refused(result, flag, "the most is")
