"""`kafka://` inputs, against a real broker. The producer's own record is the oracle."""

import collections
import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import pytest

import tokenbeam
from pipeline import options
from tests import services, texts
from tests.broker import LOGIN, PASSWORD, USER, Topic
from tests.command import TOKENIZER, Result, assert_refused, ids_of
from tests.services import wait_for
from tests.test_watch import has_rows, watching
from tests.workers import use_a_process
from transforms import ReadText, Tokenize, WriteShards
from transforms.core.errors import BrokerError
from transforms.state.store import StateStore

pytestmark = [pytest.mark.kafka, pytest.mark.xdist_group("java")]

AT_ONCE = "--flush_seconds=0"


def numbered(first, count):
    return [f"{first + n} {line}" for n, line in enumerate(texts.prose(first, count))]


def assert_has(result, expected):
    assert sorted(result.column()) == sorted(ids_of(expected)), result.printed
    assert result.manifest["counts"]["records_used"] == len(expected)


def assert_verifies(command, result):
    verified = command.run("verify", result.output)
    assert verified.status == 0, verified.printed


@pytest.mark.parametrize("input_format", ["jsonl", "text"])
def test_schema_registry_json_is_read_and_avro_is_refused(input_format, broker, command):
    prefix = b"\0\0\0\0\n"
    value = json.dumps({"text": "a mill"})
    avro_value = prefix + b"\x0ca mill"
    mixed_topic, avro_topic = Topic(broker, 1), Topic(broker, 1)
    mixed_topic.send([prefix + value.encode(), avro_value, value.encode()], counts=False)
    result = command(mixed_topic.url, f"--input_format={input_format}")
    assert result.column() == ids_of(["a mill" if input_format == "jsonl" else value] * 2)
    assert [(bad["line"], bad["code"]) for bad in result.rejected] == [(1, "binary_message")]
    avro_topic.send([avro_value] * 3, counts=False)
    refused = command(avro_topic.url, f"--input_format={input_format}", output="avro")
    assert_refused(refused, "Avro or Protobuf")


def test_a_rerun_goes_on_and_each_row_leads_to_its_offset(broker, command):
    topic = Topic(broker, 3)
    for first, count, url in (0, 900, topic.url), (900, 0, topic.url), (900, 301, None):
        topic.send(numbered(first, count))
        result = command(url or topic.url.replace("127.0.0.1", "localhost"), "--block_size=9000")
        assert result.status == 0, result.printed
        assert_has(result, topic.texts)
    assert sorted(result.published) == [f"train/data-00000{n}.parquet" for n in range(2)]
    assert_verifies(command, result)
    dataset = tokenbeam.open(result.output)
    for row, ids in list(enumerate(result.column()))[::97]:
        (origin,) = dataset.trace(row)
        value = topic.messages[int(origin.file.rpartition("/")[2]), origin.line]
        assert [ids] == ids_of([json.loads(value)["text"]])


def test_bad_messages_are_rejected_by_partition_and_offset(broker, command):
    topic = Topic(broker)
    topic.send(["a", "b", "c"], 0)
    spread = b'{\r\n  "text": "two\\nlines"\r\n}'
    values = [
        "d",
        b'{"text": "cut',
        b'"}',
        None,
        b" ",
        spread,
        b'{"text": "\xff"}',
        "e",
        b"12",
        b"3",
    ]
    topic.send([*values, *"fghijk"], 1)
    result = command(topic.url)
    assert result.status == 3
    assert_has(result, [*"abcdefghijk", "two\nlines"])
    assert [(bad["source"], bad["line"]) for bad in result.rejected] == [
        (f"{topic.url}/1", offset) for offset in (1, 2, 6, 8, 9)
    ]
    assert "19 read = 12 used + 5 rejected + 2 blank" in result.printed


def test_text_splits_files_and_recipes(broker, command):
    plain, held_out = Topic(broker), Topic(broker)
    plain.send([b"one\ntwo", "caf\xe9".encode("cp1252")])
    assert_refused(command(plain.url), "--input_format text", "at offset 0")
    assert_has(
        command(plain.url, "--input_format=text", "--encoding=cp1252"), ["one\ntwo", "caf\xe9"]
    )
    assert_refused(command(plain.url, "--input_format=csv", output="csv"), "JSON or text")

    file = command.write("a.jsonl", '{"text": "file", "label": "x", "n": 1}')
    flags = (
        f"--input=test={held_out.url}",
        "--label_field=label",
        "--label_names=x,y",
        "--keep_fields=n",
    )
    for count in 1, 2:
        held_out.send([b'{"text": "topic", "label": "y", "n": 2}'])
        result = command(file, *flags, output="both")
        assert [(row["labels"], row["n"]) for row in result.rows("test")] == [(1, 2)] * count
        assert result.column() == ids_of(["file"])
    assert_refused(command(held_out.url, "--dedup", output="dedup"), "--dedup", "more than once")


def test_a_topic_that_starts_with_junk_can_still_be_read(broker, command):
    topic = Topic(broker, 1)
    topic.send([b"{}", b"{}", "good"])
    assert_refused(command(topic.url), "--max_rejected")
    assert_has(result := command(topic.url, "--max_rejected=2"), ["good"])
    assert result.status == 0


def test_messages_far_larger_than_the_sample_stay_in_small_blocks(broker, command):
    topic = Topic(broker, 1)
    topic.send([f"{n} " + "word " * 4000 for n in range(40)] + ["x"] * 1000)
    assert_has(result := command(topic.url, "--block_size=100000"), topic.texts)
    summary = json.loads((result.output / ".state/done/0000000").read_text())
    assert sum(file["path"].endswith(".parquet") for file in summary["spill_files"]) >= 5


def test_aborted_and_open_transactions(broker, command):
    topic = Topic(broker, 1)
    producer = topic.producer(transactional_id=topic.name, transaction_timeout_ms=600_000)
    producer.init_transactions(120)
    for number, is_kept in enumerate([False, True, False, False, True, False]):
        producer.begin_transaction()
        topic.send(numbered(100 * number, 100), producer=producer, counts=is_kept)
        (producer.commit_transaction if is_kept else producer.abort_transaction)(120)
    wait_for(lambda: len(topic.read()) == 200)
    committed = topic.texts
    producer.begin_transaction()
    topic.send(["open"], producer=producer)
    topic.send(["after it"])
    assert_has(command(topic.url, "--block_size=5000"), committed)
    producer.commit_transaction(120)
    wait_for(lambda: len(topic.read()) == 202)
    assert_has(command(topic.url, "--block_size=5000"), topic.texts)


def test_compaction_between_two_attempts_doubles_nothing(broker, command, monkeypatch):
    topic = Topic(broker, 1, segment_ms=100, min_cleanable_dirty_ratio=0)
    long = [
        f"{n} " + "word " * 1000 for n in range(60)
    ]  # The sample misses them, so they make several blocks.
    topic.send(long, keys=[str(n // 2) for n in range(60)])
    topic.send(["x"] * 1000, keys=[f"x{n}" for n in range(1000)])
    acknowledge, written = StateStore.write_part_record, []

    def die_late(*arguments):
        if len(written) == 2:
            raise OSError("killed")
        written.append(receipt := acknowledge(*arguments))
        return receipt

    with monkeypatch.context() as patch:
        patch.setattr(StateStore, "write_part_record", die_late)
        assert command(topic.url, "--block_size=70000", "--direct_num_workers=1").status == 1
    topic.configure("cleanup.policy", "compact")

    def is_compacted():
        topic.send(["x"], keys=[os.urandom(8)])
        time.sleep(0.2)
        return sum(len(value) > 100 for value in topic.read()) == 30

    wait_for(is_compacted)
    result = command(topic.url, "--block_size=70000")
    assert_has(result, [json.loads(value)["text"] for value in topic.read()])
    assert_verifies(command, result)


def test_what_retention_took_is_reported_until_it_is_allowed(broker, command):
    topic = Topic(broker)
    topic.send(numbered(0, 20), 0)
    topic.expire(0, 5)  # Before the job began, so no loss.
    assert command(topic.url).status == 0
    topic.send(numbered(20, 20))
    topic.expire(0, 23)
    topic.expire(1, 10)  # All of a partition that was empty at first.
    kept = [
        json.loads(value)["text"]
        for (partition, offset), value in topic.messages.items()
        if partition == 0 and offset >= 5 and offset not in range(20, 23)
    ]
    for flags, status in ([], 1), ([], 1), (["--max_lost=13"], 0):
        result = command(topic.url, *flags)
        assert result.status == status
        assert f"{topic.url}/0: offsets 20 to 22 were deleted" in result.printed
        assert f"{topic.url}/1: offsets 0 to 9 were deleted" in result.printed
        assert_has(result, kept)
    assert result.manifest["counts"]["messages_lost"] == 13


@pytest.mark.parametrize(
    "flags", [[], ["--pack=concat", "--max_length=64"], ["--padding=longest", "--batch_size=30"]]
)
def test_a_dataset_grows_without_the_messages_that_it_has(flags, broker, command):
    topic, first, rng = Topic(broker, 1), 0, random.Random(0)
    for _ in range(6):
        topic.send(numbered(first, count := rng.randrange(20, 150)))
        result = command(topic.url, "--block_size=1500", "--shard_size=25kB", *flags)
        assert result.status == 0, result.printed
        topic.expire(0, first := first + count)
    rows = result.rows()
    tokens = [
        i
        for row in rows
        for i, m in zip(row["input_ids"], row.get("attention_mask") or [1] * 64, strict=False)
        if m
    ]
    expected = collections.Counter(id_ for ids in ids_of(topic.texts) for id_ in ids)
    assert collections.Counter(tokens) == expected
    assert len(result.published) > 1

    before = result.published
    (result.output / (lost := min(before))).unlink()
    again = command(topic.url, "--block_size=1500", "--shard_size=25kB", *flags)
    assert (again.status, "cannot be made again" in again.printed) == (1, True), again.printed
    assert result.published | {lost: before[lost]} == before


def test_a_topic_that_was_made_again_is_refused(broker, command):
    topic = Topic(broker)
    topic.send(["a", "b"])
    with watching(command, AT_ONCE, input=topic.url, status=None) as (result, printed):
        wait_for(has_rows(result, 2))
        topic.delete()
        wait_for(lambda: "does not exist" in printed())
        Topic(broker, name=topic.name).send(list("cdefgh"))
    assert "made again" in printed()
    assert any("made again" in note for note in result.manifest["notes"])
    for flags in [], ["--watch"], ["--watch", "--overwrite"]:
        assert_refused(command(topic.url, *flags), "made again")
    assert_has(result, ["a", "b"])


def test_a_watch_flushes_by_size_or_by_age(broker, command):
    topic = Topic(broker, 4)
    flags = "--block_size=20000", "--keep_fields=n"
    with watching(command, *flags, "--flush_seconds=3600", input=topic.url) as (result, _):
        wait_for(lambda: (result.output / ".state/done/0000000").exists())
        for n in range(10):
            topic.send([json.dumps({"text": "slow", "n": n}).encode()], n % 4)
        topic.send([json.dumps({"text": "fast " * 500, "n": 10}).encode()] * 40, 0)
        wait_for(lambda: result.manifest["counts"]["rows"] >= 11)
    assert len(result.published) <= 10
    with watching(command, *flags, "--flush_seconds=1", input=topic.url) as (result, _):
        wait_for(has_rows(result, 50))
        topic.grow(5)
        topic.send([b'{"text": "new", "n": 11}'], 4)
        wait_for(has_rows(result, 51))
        assert tokenbeam.open(result.output).splits["train"]["rows"] == 51
        assert_verifies(command, result)
    assert sorted(result.column("n")) == [*range(10), *[10] * 40, 11]


def test_kills_of_the_launcher_and_the_broker(broker, command):
    topic, rng, sent = Topic(broker, 3), random.Random(1), 0
    flags = AT_ONCE, "--block_size=3000", "--kafka_option=socket.timeout.ms=2000"
    done = command.folder / "out" / ".state" / "done"

    def send_and_see_work():
        nonlocal sent
        last = max(done.glob("*"), default=done / "0")
        topic.send(numbered(sent, 1500))
        sent += 1500
        wanted = int(last.name) + rng.randrange(5, 20)
        wait_for(lambda: any(int(path.name) > wanted for path in done.glob("*")))

    for _ in range(3):
        process = command.start(*command.flags(topic.url, "--watch", *flags))
        send_and_see_work()
        process.kill()
        process.communicate()
    with watching(command, *flags, input=topic.url) as (result, printed):
        send_and_see_work()
        with broker.killed():
            wait_for(lambda: "Waiting, and trying again: Cannot read" in printed())
        topic.send(numbered(sent, 10))
        wait_for(has_rows(result, sent + 10))
        wait_for((result.output / ".state/history").exists)
    assert_has(result, topic.texts)
    assert_verifies(command, result)


def test_a_worker_process_that_is_killed_is_replaced(broker, command, monkeypatch):
    topic, processes = Topic(broker), use_a_process(monkeypatch, kills=1)
    topic.send(numbered(0, 1000))
    result = command(topic.url, "--block_size=4000", "--direct_num_workers=2")
    assert (result.status, len(processes)) == (0, 2), result.printed
    assert_has(result, topic.texts)


def test_a_broker_that_is_not_there_and_other_mistakes(broker, command):
    nowhere = f"kafka://127.0.0.1:{services.free_port()}/topic"
    for flags in [], ["--watch"]:
        result = command(nowhere, *flags)
        assert (result.status, result.output.exists()) == (1, False)
        assert f"Error: Cannot read {nowhere}" in result.printed
        assert "Connection refused" in result.printed
    for _ in range(2):  # Asking does not make it.
        assert_refused(command(f"kafka://{broker.address}/misspelt"), "does not exist")
    url = Topic(broker).url
    assert_refused(command(url, "--kafka_option=auto.offset.reset=latest"), "cannot change")
    assert_refused(command(url, "--kafka_option=sasl.pasword=a"), "sasl.pasword")
    assert_refused(command(f"kafka://{broker.address}"), "HOST:PORT/TOPIC")


def test_the_cause_is_told_however_early_the_client_meets_it():
    from transforms.formats.kafka import client  # It needs the extra.

    nowhere = f"kafka://127.0.0.1:{services.free_port()}/topic"

    def ask(_):
        with pytest.raises(BrokerError, match="Connection refused"):
            client.Topic(nowhere, []).partitions()

    with ThreadPoolExecutor(60) as threads:
        list(threads.map(ask, range(300)))


def test_ctrl_c_inside_the_clients_library_is_not_lost(command, monkeypatch):
    class Interrupting:
        def __str__(self):  # The library calls this while it makes a client.
            signal.raise_signal(signal.SIGINT)
            return "name"

    monkeypatch.setattr("transforms.formats.kafka.client._DEFAULTS", {"client.id": Interrupting()})
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    result = command(f"kafka://127.0.0.1:{services.free_port()}/topic")
    assert signal.signal(signal.SIGINT, earlier) is signal.default_int_handler
    assert result.status == 130, result.printed


def test_credentials_reach_workers_and_nothing_else(broker, command, monkeypatch):
    topic = Topic(broker)
    topic.send(["a", "b", b"bad"])
    url, said = f"kafka://{broker.guarded}/{topic.name}", []
    settings = LOGIN[:-1]
    monkeypatch.setenv("SECRET", PASSWORD)
    for value in PASSWORD, "env:SECRET":
        result = command(
            url, "--max_rejected=1", "--kafka_option", *settings, f"sasl.password={value}"
        )
        assert_has(result, ["a", "b"])
        said += [result.printed, command.run("inspect", result.output).printed]
    wrong = command(url, "--kafka_option", *settings, f"sasl.password={PASSWORD}!")
    assert wrong.status == 1
    assert "Authentication failed" in wrong.printed
    mistakes = [
        command(url, f"--kafka_option={PASSWORD}"),
        command(url, f"--kafka_option=security.protocol={PASSWORD}"),
        command(url.replace("//", f"//{USER}:{PASSWORD}@")),
    ]
    assert [each.status for each in mistakes] == [2, 2, 2]
    said += [each.printed for each in (wrong, *mistakes)]
    said.append(repr(options.parse(command.flags(url, f"--kafka_option=a={PASSWORD}"))))
    assert PASSWORD not in "".join(said)
    stored = [path for path in result.output.rglob("*") if path.is_file()]
    assert not [path for path in stored if PASSWORD.encode() in path.read_bytes()]


def test_files_beside_a_topic_keep_their_splits(broker, command):
    topic = Topic(broker)
    topic.send(["a message"])
    command.write("in/train.txt", "one")
    result = command(command.write("in/test.txt", "two").parent, f"--input={topic.url}")
    assert sorted(result.column()) == sorted(ids_of(["one", "a message"]))
    assert result.column(split="test") == ids_of(["two"])


def test_read_text_and_preview_take_a_topic(broker, command):
    topic = Topic(broker)
    topic.send(numbered(0, 50))
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = (
            pipeline
            | ReadText(topic.url)
            | Tokenize(TOKENIZER)
            | WriteShards(command.folder / "own")
        )
    assert_has(Result(0, "", command.folder / "own"), topic.texts)
    assert "tokens in 50 rows" in command.run("preview", *command.flags(topic.url)).printed
