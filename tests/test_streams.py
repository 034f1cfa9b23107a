"""Streams: `append`, sources that acknowledge, and what keeps an old stream as cheap as a new."""

import collections
import contextlib
import json
import os
import re
import shutil
import subprocess

import apache_beam as beam
import pytest
from apache_beam.io.kafka import ReadFromKafka
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream

import tokenbeam
from pipeline import watch
from tests import services, texts
from tests.command import TOKENIZER, Result, ids_of, jsonl
from tests.services import ROOT, wait_for
from tests.test_watch import has_rows
from transforms import ReadText, Tokenize, WriteShards
from transforms.commit import archiving, protocol
from transforms.core.errors import UsageError
from transforms.state.store import StateStore
from transforms.storage.disk import Disk


def example(name, replacements):
    """The manual's snippet that has this name in it, with the sample's tokenizer."""
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "streams.md").read_text())
    (code,) = (block for block in blocks if name in block)
    for old, new in (replacements | {"openai-community/gpt2": str(TOKENIZER)}).items():
        assert old in code
        code = code.replace(old, new)
    return code.replace("batch_seconds=60", "batch_seconds=1")


def write(output, lines, is_stream=False, tokenize=None, **settings):
    """A stream has a batch for each line."""
    source = beam.Create(lines)
    if is_stream:
        source = Stream().add_elements(lines).advance_watermark_to_infinity()
    runner = "BundleBasedDirectRunner" if is_stream else "FnApiRunner"
    with beam.Pipeline(runner, PipelineOptions(streaming=is_stream)) as pipeline:
        tokenize = tokenize or Tokenize(TOKENIZER, batch_bytes=1 if is_stream else 2**20)
        _ = pipeline | source | tokenize | WriteShards(output, **settings)
    return Result(0, "", output)


@pytest.mark.parametrize("streams", ["bbsb", "ssb"])
@pytest.mark.slow
def test_append_keeps_every_earlier_row(streams, small_archive, command):
    lines = []
    for number, kind in enumerate(streams):
        lines += (new := texts.prose(number, 6))
        result = write(command.folder / "out", new, kind == "s", append=bool(number))
        assert sorted(result.column()) == sorted(ids_of(lines))
        dataset = tokenbeam.open(result.output)
        assert [shard["path"] for shard in dataset.shards] == sorted(
            p for p in result.published if "train" in p
        )
        assert dataset.manifest["counts"]["records_read"] == len(lines)
        assert command.run("verify", result.output).status == 0
    assert "shards" not in result.manifest


@pytest.mark.slow
def test_an_append_that_failed_is_undone_by_the_next(tmp_path, monkeypatch):
    write(tmp_path, ["a"], append=True)
    with monkeypatch.context() as patch, pytest.raises(Exception, match="division"):
        patch.setattr(protocol, "finalize_job", lambda _: 1 / 0)
        write(tmp_path, ["b"], append=True)
    assert sorted(write(tmp_path, ["b"], append=True).column()) == sorted(ids_of("ab"))


@pytest.mark.slow
def test_append_refuses_other_rows(command, folders):
    output, source = command.folder / "own", command.write("a.txt", "a")
    before = write(output, ["a"]).published
    refused = {
        "append=True": {},
        "max_length was": {"append": True, "tokenize": Tokenize(TOKENIZER, max_length=9)},
        "tokenizer was": {"append": True, "tokenize": Tokenize(folders["bert-cased"])},
        "output_format was": {"append": True, "output_format": "arrow"},
        "with shuffle": {"append": True, "shuffle": True},
    }
    for phrase, settings in refused.items():
        with pytest.raises(UsageError, match=phrase):
            write(output, ["b"], **settings)
    with pytest.raises(UsageError, match="only what is new"):
        _ = (
            beam.Pipeline()
            | ReadText(source)
            | Tokenize(TOKENIZER)
            | WriteShards(output, append=True)
        )
    with pytest.raises(UsageError, match="by the command"):
        write(command(source).output, ["b"], append=True)
    assert Result(0, "", output).published == before


class Acknowledge(beam.DoFn):
    def process(self, element, finalizer=beam.DoFn.BundleFinalizerParam):
        yield element


def test_a_source_that_acknowledges_is_never_held_back(tmp_path):
    def graph(**settings):
        pipeline = beam.Pipeline("BundleBasedDirectRunner", PipelineOptions(streaming=True))
        lines = pipeline | Stream().add_elements(["a", "b"]) | beam.ParDo(Acknowledge())
        _ = lines | Tokenize(TOKENIZER, **settings) | WriteShards(tmp_path)
        return pipeline

    with pytest.raises(UsageError, match="Leave out batch_seconds"):
        graph(batch_seconds=30)
    with pytest.MonkeyPatch.context() as patch:  # No step after the bundle that writes ever runs.
        patch.setattr(
            beam.Reshuffle, "expand", lambda _, units: units | beam.Filter(lambda _: False)
        )
        graph().run().wait_until_finish()
    assert sorted(Result(0, "", tmp_path).column()) == sorted(ids_of("ab"))


@pytest.mark.parametrize(
    ("config", "commits"), [({}, True), ({"enable.auto.commit": "true"}, False), ({}, False)]
)
def test_committing_offsets_is_refused(config, commits, monkeypatch):
    monkeypatch.setattr(ReadFromKafka, "expand", lambda _, start: start | beam.Create(["a"]))
    read = ReadFromKafka(
        config, ["t"], commit_offset_in_finalize=commits, expansion_service="unused"
    )
    refusal = pytest.raises(UsageError, match="commits offsets before")
    with refusal if config or commits else contextlib.nullcontext():
        _ = beam.Pipeline() | read | Tokenize(TOKENIZER)


@pytest.mark.server
@pytest.mark.install
@pytest.mark.xdist_group("extras")
def test_the_manuals_reader_from_pubsub(with_gcp, command):
    source = shutil.copytree(ROOT / "tests" / "servers" / "pubsub", command.folder / "emulator")
    subprocess.run(["go", "build", "-mod=mod"], cwd=source, check=True)
    port, lines = services.free_port(), texts.prose(0, 60)
    settings = {
        "cwd": command.folder,
        "env": os.environ | {"PUBSUB_EMULATOR_HOST": f"127.0.0.1:{port}"},
    }
    publish = """
import sys
from google.cloud import pubsub_v1 as pubsub
topic, client = "projects/my-project/topics/documents", pubsub.PublisherClient()
if not sys.argv[1:]:
    client.create_topic(name=topic)
    name = topic.replace("topics", "subscriptions")
    pubsub.SubscriberClient().create_subscription(name=name, topic=topic)
for sent in [client.publish(topic, line.encode()) for line in sys.argv[1:]]:
    sent.result()
"""
    program = (
        with_gcp,
        "-c",
        example("ReadFromPubSub", {}),
        "--runner=BundleBasedDirectRunner",
        "--streaming",
    )
    result = Result(0, "", command.folder / "out" / "stream")
    with services.running(source / "emulator", port, port=port):
        subprocess.run([with_gcp, "-c", publish], check=True, **settings)
        for end in 30, 60:  # The second run finds the first one's folder.
            subprocess.run(
                [with_gcp, "-c", publish, *lines[end - 30 : end]], check=True, **settings
            )
            with services.running(*program, **settings, stderr=None):
                wait_for((result.output / "manifest.json").exists)
                wait_for(has_rows(result, end))
    assert sorted(result.column()) == sorted(ids_of(lines))


class Folder:
    """A watched folder, whose files are deleted once they are in the dataset."""

    def __init__(self, command, monkeypatch):
        self.command, self.lines, self.rounds = command, [], []
        (command.folder / "in").mkdir()
        one_round = watch.Watch._poll_once

        def round_(own):
            if not self.rounds:
                raise KeyboardInterrupt
            self.rounds.pop(0)()
            one_round(own)

        monkeypatch.setattr(watch.Watch, "_poll_once", round_)
        monkeypatch.setattr(watch, "_MAX_POLL_INTERVAL_SECONDS", 0)

    def refill(self):
        for path in (self.command.folder / "in").iterdir():
            path.unlink()
        for _ in range(4):
            self.lines.append(f"line {len(self.lines)}")
            self.command.write(f"in/{len(self.lines):03}.jsonl", jsonl([self.lines[-1]]))

    def watch(self, *rounds):
        self.rounds = list(rounds)
        return self.command(self.command.folder / "in", "--watch", "--settle_seconds=0")


@pytest.mark.slow
def test_an_old_watch_does_no_more_than_a_young_one(small_archive, command, monkeypatch):
    folder, work = Folder(command, monkeypatch), collections.Counter()

    def counted(method, size):
        def call(*arguments):
            result = method(*arguments)
            work[method.__name__] += size(arguments, result)
            return result

        return call

    def cost(action):
        work.clear()
        action()
        return work.copy()

    monkeypatch.setattr(
        Disk, "list_entries", counted(Disk.list_entries, lambda _, found: len(found))
    )
    monkeypatch.setattr(Disk, "read", counted(Disk.read, lambda *_: 1))
    monkeypatch.setattr(Disk, "write", counted(Disk.write, lambda given, _: len(given[2])))
    monkeypatch.setattr(
        "transforms.dataset.manifest_files.read_all_lists", lambda _, m: m["latest"]
    )
    monkeypatch.setattr("pipeline.execution._POLL_SECONDS", 3600)
    costs = []
    for rounds in 4, 12:
        folder.watch(*[folder.refill] * rounds)
        noted = []

        def refill_and_note():
            noted.append(work.copy())  # noqa: B023
            folder.refill()

        restart = cost(folder.watch)
        folder.watch(*[refill_and_note] * 4)
        costs.append((restart, noted[3] - noted[1]))
    for young, old in zip(*costs, strict=True):
        assert all(old[name] <= young[name] * 1.1 for name in ("list_entries", "read", "write")), (
            young,
            old,
        )


@pytest.mark.slow
def test_sealed_files_are_known_traced_and_verified(small_archive, command, monkeypatch):
    folder = Folder(command, monkeypatch)
    result = folder.watch(*[folder.refill] * 5)
    assert result.manifest["pages"]["count"] > 0

    def come_back():
        command.write("in/other name.jsonl", jsonl(["line 0"]))
        command.write("in/002.jsonl", jsonl(["line 1", "edited"]))
        command.write("in/003.jsonl", jsonl(["new under an old name"]))

    result = folder.watch(come_back, lambda: None)
    assert result.printed.count("Already in the dataset") == 1
    assert "2.jsonl changed after" in result.printed
    assert result.column() == ids_of([*folder.lines, "new under an old name"])
    dataset = tokenbeam.open(result.output)
    assert [origin[:2] for origin in dataset.trace(1)] == [
        (str(command.folder / "in/002.jsonl"), 1)
    ]
    assert (
        dataset.manifest["sources"][0]["records"]["used"] == dataset.splits["train"]["rows"] == 21
    )
    assert command.run("verify", result.output).status == 0

    (result.output / dataset.shards[0]["path"]).unlink()
    assert "Missing: train/part-0000000" in command.run("verify", result.output).printed
    page = result.output / "manifest-pages" / "000000.json"
    page.write_text(json.dumps({"shards": []}))
    with pytest.raises(UsageError, match="pages"):
        tokenbeam.open(result.output)
    replaced = command(command.write("a.txt", "a"), "--overwrite")
    assert list(replaced.published) == ["train/data-g1-000000.parquet"]


@pytest.mark.parametrize(
    "place", ["history/0", "manifest-pages", "head.json", "plan.json", "done/"]
)
@pytest.mark.slow
def test_a_kill_while_sealing(place, small_archive, command, monkeypatch):
    folder = Folder(command, monkeypatch)
    folder.watch(folder.refill, folder.refill)
    seal, put, delete = archiving.archive_records, StateStore.write_fenced, Disk.delete

    def mortal(change):
        def call(own, path, *others, **more):
            change(own, path, *others, **more)
            if place in path:
                raise OSError("killed")

        return call

    def seal_and_die(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(StateStore, "write_fenced", mortal(put))
            patch.setattr(Disk, "delete", mortal(delete))
            seal(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(archiving, "archive_records", seal_and_die)
        assert "killed" in folder.watch(folder.refill, folder.refill).printed
    result = folder.watch(folder.refill, folder.refill)
    assert (result.status, result.column()) == (0, ids_of(folder.lines)), result.printed
    assert result.manifest["counts"]["rows"] == len(folder.lines)
    assert command.run("verify", result.output).status == 0
