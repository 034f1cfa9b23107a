"""The PTransforms in a user's own pipeline."""

import json
import pickle
import time
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.testing.util import assert_that, equal_to

from tests import texts
from tests.command import TOKENIZER, Result, ids_of, jsonl
from transforms import ReadText, Tokenize, WriteShards
from transforms.core.errors import InputError, RunnerError, UsageError

LINES = texts.prose(0, 300)


def pipeline(*flags):
    return beam.Pipeline("FnApiRunner", PipelineOptions(flags))


def rows(shard):
    return shard.table.to_pylist()


def test_the_composition_writes_what_the_command_writes(command):
    source = command.write(
        "a.jsonl", jsonl([*({"body": line, "id": 1} for line in LINES), {"body": 7, "id": 1}])
    )
    tokenize = Tokenize(TOKENIZER, text_field="body", keep_fields=["id"], max_length=16)
    job = pipeline()
    paths = (
        job
        | ReadText(source, tokenize.fields, block_size=9000)
        | tokenize
        | WriteShards(command.folder / "own")
    )
    expected = command(
        source, "--text_field=body", "--keep_fields=id", "--max_length=16", "--block_size=9000"
    )
    assert_that(
        paths,
        equal_to(
            [str(command.folder / "own" / path) for path in expected.published if "train" in path]
        ),
    )
    metrics = job.run().metrics().query(beam.metrics.MetricsFilter().with_namespace("tokenbeam"))
    own = Result(0, "", command.folder / "own")
    assert own.published == expected.published
    counters = {counter.key.metric.name: counter.committed for counter in metrics["counters"]}
    assert counters.items() <= own.manifest["counts"].items()
    assert (counters["records_read"], counters["records_rejected"], counters["rows"]) == (
        301,
        1,
        300,
    )
    with pytest.raises(UsageError, match="overwrite=True"):
        pipeline() | ReadText(source, tokenize.fields) | tokenize | WriteShards(own.output)


@pytest.mark.slow
def test_blocks_and_shards_survive_a_shuffle(command):
    for n, line in enumerate(LINES):
        command.write(f"in/{n:03}.jsonl", jsonl([{"text": line, "y": "a" if n else "b"}]))
    tokenize = Tokenize(TOKENIZER, label_field="y", label_names=["a"])
    with pipeline() as job:
        blocks = job | ReadText(command.folder / "in", tokenize.fields)
        assert_that(
            blocks | beam.Map(lambda block: len(pickle.dumps(block)) < 20 * block.size),
            equal_to([True]),
        )
        shards = blocks | "Blocks" >> beam.Reshuffle() | tokenize | "Shards" >> beam.Reshuffle()
        shards | WriteShards(command.folder / "out")
    result = Result(0, "", command.folder / "out")
    assert result.column() == ids_of(LINES[1:])
    assert json.loads(result.rejected[0]["raw"]) == {"text": LINES[0], "y": "b"}


@pytest.mark.slow
def test_two_sources_share_a_dataset_but_two_recipes_do_not(command):
    sources = [command.write(f"{name}.txt", name) for name in "ab"]
    with pipeline() as job:
        blocks = [job | path.name >> ReadText(path) for path in sources] | beam.Flatten()
        blocks | Tokenize(TOKENIZER) | WriteShards(command.folder / "out")
    assert Result(0, "", command.folder / "out").column() == ids_of("ab")
    with pytest.raises(UsageError, match="different settings"), pipeline() as job:
        blocks = job | ReadText(sources)
        kinds = [
            blocks | str(length) >> Tokenize(TOKENIZER, max_length=length) for length in (3, 4)
        ]
        kinds | beam.Flatten() | WriteShards(command.folder / "mixed")


@pytest.mark.slow
def test_a_lost_block_leaves_no_manifest(command):
    with pytest.raises(RunnerError, match="lacks the record of a part"), pipeline() as job:
        blocks = job | ReadText(command.write("a.txt", "\n".join(LINES)), block_size=9000)
        some = blocks | beam.Filter(lambda block: block.part_id.span_index != 1)
        some | Tokenize(TOKENIZER) | WriteShards(command.folder / "out")
    assert not (command.folder / "out" / "manifest.json").exists()


def test_strings_and_dicts():
    with pipeline() as job:
        strings = (
            job | "Strings" >> beam.Create(LINES) | "A" >> Tokenize(TOKENIZER, batch_bytes=5000)
        )
        assert_that(
            strings | beam.FlatMap(rows) | beam.Map(lambda row: row["input_ids"]),
            equal_to(ids_of(LINES)),
        )
        dicts = job | beam.Create([{"text": "a", "n": 1}, {"text": None, "n": 2}, None])
        shards = dicts | Tokenize(
            TOKENIZER, keep_fields=["n"], keep_types={"n": pa.int8()}, columns=["input_ids"]
        )
        assert_that(
            shards | "Rows" >> beam.FlatMap(rows),
            equal_to([{"input_ids": ids_of("a")[0], "n": 1}]),
            label="Kept",
        )
        rejected = shards | beam.FlatMap(lambda shard: [bad.raw for bad in shard.rejected])
        assert_that(rejected, equal_to(['{"text": null, "n": 2}', "null"]), label="Rejected")


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.slow
def test_a_retry_writes_a_users_elements_once(shuffle, tmp_path):
    with pipeline("--direct_runner_bundle_repeat=1") as job:
        (
            job
            | beam.Create(LINES)
            | Tokenize(TOKENIZER, batch_bytes=9000)
            | WriteShards(tmp_path, shuffle=shuffle)
        )
    result = Result(0, "", tmp_path)
    assert sorted(result.column()) == sorted(ids_of(LINES))
    assert result.manifest["counts"]["records_read"] == len(LINES)


def test_mistakes_fail_while_the_graph_is_built(command):
    with pytest.raises(UsageError, match="does not exist"):
        ReadText(command.folder / "none.txt")
    with pytest.raises(UsageError, match="no room"):
        Tokenize(TOKENIZER, max_length=2)
    with pytest.raises(UsageError, match="keep_types"):
        pipeline() | beam.Create([{}]) | Tokenize(TOKENIZER, keep_fields=["n"])
    with pytest.raises(beam.typehints.TypeCheckError):
        pipeline() | beam.Create(["a"]) | WriteShards(command.folder)


def test_a_corrupt_file_fails_the_pipeline(command):
    with pytest.raises(InputError, match=r"a\.txt\.gz"), pipeline() as job:
        job | ReadText(command.write("a.txt.gz", b"\x1f\x8b"))


@pytest.mark.slow
def test_an_unbounded_source_keeps_its_windows_and_flushes_by_size_and_time(tmp_path):
    def at(seconds, *lines):
        return [beam.window.TimestampedValue(line, seconds) for line in lines]

    stream = (
        Stream()
        .add_elements(at(1, "a", "b", "c") + at(61, "d"))  # Three are a full batch.
        .add_elements(at(2, "e"))
        .advance_processing_time(int(time.time()) + 1000)
        .add_elements(at(3, "f"))
        .advance_watermark_to_infinity()
    )

    def describe(shard, window=beam.DoFn.WindowParam):
        with (tmp_path / "seen").open("a") as seen:
            print(json.dumps([int(window.start), shard.table["input_ids"].to_pylist()]), file=seen)

    def check_window(path, window=beam.DoFn.WindowParam):
        assert f"part-19700101T000{int(window.start) // 60}00_" in path
        Path(path).with_suffix(".given").touch()

    with beam.Pipeline("BundleBasedDirectRunner", PipelineOptions(["--streaming"])) as job:
        windowed = job | stream | beam.WindowInto(beam.window.FixedWindows(60))
        shards = windowed | Tokenize(TOKENIZER, batch_bytes=303, batch_seconds=5)
        shards | beam.Map(describe)
        shards | WriteShards(tmp_path) | beam.Map(check_window)
        with pytest.raises(UsageError, match="whole dataset"):
            WriteShards(tmp_path, shuffle=True).expand(shards)
    seen = sorted(map(json.loads, (tmp_path / "seen").read_text().splitlines()))
    assert seen == [[0, ids_of("abc")], [0, ids_of("e")], [0, ids_of("f")], [60, ids_of("d")]]
    assert len(list(tmp_path.glob("train/*.given"))) == 4
    assert sorted(Result(0, "", tmp_path).column()) == sorted(ids_of("abcdef"))
    assert json.loads((tmp_path / "manifest.json").read_text())["counts"]["rows"] == 6


@pytest.mark.slow
def test_a_graph_that_is_refused_or_never_run_changes_nothing(command):
    source = command.write("a.txt", "old")
    before = command(source)
    files = {path: path.read_bytes() for path in before.output.rglob("*") if path.is_file()}
    pipeline() | ReadText(source) | Tokenize(TOKENIZER) | WriteShards(before.output, overwrite=True)
    with pytest.raises(UsageError, match="end_documents"):
        shards = pipeline() | beam.Create(["a"]) | Tokenize(TOKENIZER) | beam.Reshuffle()
        shards | WriteShards(before.output, "megatron", overwrite=True)
    with pytest.raises(UsageError, match="needs the field 'body'"):
        pipeline() | ReadText(source) | Tokenize(TOKENIZER, text_field="body")
    pipeline() | ReadText(source) | Tokenize(TOKENIZER) | WriteShards(command.folder / "new")
    assert files == {path: path.read_bytes() for path in files}
    assert not (command.folder / "new").exists()
    for elements in (["new"], []):
        with pipeline("--direct_runner_bundle_repeat=1") as job:
            (
                job
                | beam.Create(elements)
                | Tokenize(TOKENIZER)
                | WriteShards(before.output, overwrite=True)
            )
        assert (before.column(), before.manifest["counts"]["rows"]) == (
            ids_of(elements),
            len(elements),
        )


@pytest.mark.slow
def test_sources_must_agree_on_the_type_of_a_kept_field(command):
    sources = [command.write(f"{id_}.jsonl", jsonl([{"text": "a", "id": id_}])) for id_ in (1, "b")]

    def build(job, **options):
        tokenize = Tokenize(TOKENIZER, keep_fields=["id"])
        read = [job | path.name >> ReadText(path, tokenize.fields, **options) for path in sources]
        read | beam.Flatten() | tokenize | WriteShards(command.folder / "out")

    with pytest.raises(UsageError, match="'id' both as int64 and as string"):
        build(pipeline())
    with pipeline() as job:
        build(job, keep_types=["id=string"])
    assert Result(0, "", command.folder / "out").column("id") == ["1", "b"]
