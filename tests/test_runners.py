"""The job on a Flink cluster of two processes, which these tests start."""

import os
import shutil
import signal
import sys
import zipfile

import pytest

from pipeline import shipping
from tests import services, texts
from tests.broker import LOGIN, PASSWORD, Topic
from tests.command import Result, copy_of_kernels, ids_of, jsonl
from tests.services import wait_for
from tests.test_streams import example
from tests.test_watch import has_rows, watching

pytestmark = [pytest.mark.runners, pytest.mark.xdist_group("java")]

LOOPBACK = "--environment_type=LOOPBACK"
FAIL_ONCE = """
def fail_once(value):
    try:
        open("failed", "x").close()
    except FileExistsError:
        return value
    raise OSError("A worker died.")
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with services.flink_cluster(tmp_path_factory.mktemp("flink")) as address:
        yield address


@pytest.fixture(scope="module")
def jar(cluster, tmp_path_factory):
    """Beam uploads its 190 MB of jars with each job, unless their path has these two names.

    That takes most of a job's time, and the cluster has them. The manual's examples stage them.
    """
    folder = tmp_path_factory.mktemp("jars") / "gradle" / "wrapper"
    shutil.copytree(services.FLINK_JAR.parent, folder)
    return folder / services.FLINK_JAR.name


@pytest.fixture
def flink(cluster, jar):
    return services.flink_flags(cluster, jar)


def test_flink_replaces_a_dataset_with_the_local_bytes(flink, command):
    source = command.write("a.jsonl", jsonl([*texts.prose(0, 2000), {"text": None}]))
    job = "--block_size=30000", "--pack=best_fit", "--max_length=64", "--shard_size=100kB"
    local = command(source, *job, output="local")
    command(command.write("earlier.txt", "earlier"))
    flags = command.flags(source, *job, "--overwrite", *flink, LOOPBACK)
    remote = command.wait(command.start(*flags))
    assert remote.status == 3, remote.printed
    assert remote.published_without_generation == local.published
    assert remote.manifest["counts"] == local.manifest["counts"]
    assert "100% " in remote.printed


def test_building_a_jar_changes_no_published_file(flink, command):
    source = command.write("a.txt", "a b c")
    first = command(source)
    expected_files, expected_manifest = first.published, first.manifest
    jar_path = command.folder / "job.jar"
    flags = "--overwrite", "--max_length=3", f"--output_executable_path={jar_path}"
    result = command.wait(command.start(*command.flags(source, *flags, *flink, LOOPBACK)))
    assert (result.status, zipfile.is_zipfile(jar_path)) == (0, True), result.printed
    assert (result.published, result.manifest) == (expected_files, expected_manifest)


@pytest.mark.kafka
def test_watching_a_folder_and_a_topic_on_flink(flink, broker, command):
    topic = Topic(broker)
    topic.send(["one", "two"])
    with watching(command, f"--input={topic.url}", "--flush_seconds=0", *flink, LOOPBACK) as (
        result,
        _,
    ):
        wait_for(lambda: (result.output / ".state/receipts").exists())
        command.write("in/a.txt", "three")
        topic.send(["four"])
        wait_for(has_rows(result, 4))
    assert sorted(result.column()) == sorted(ids_of(["one", "two", "three", "four"]))


@pytest.mark.kafka
def test_the_manuals_reader_from_kafka_loses_nothing_to_a_restore(
    cluster, jar, flink, broker, command
):
    topic, port = Topic(broker), services.free_port()
    topic.send([line.encode() for line in texts.prose(0, 300)])
    program = example(
        "ReadFromKafka",
        {
            "localhost:9092": broker.address,
            "documents": topic.name,
            "localhost:8097": f"localhost:{port}",
            "beam.Values()": "beam.Values() | beam.Map(fail_once)",
            "settings = ": f"{FAIL_ONCE}\nsettings = ",
        },
    )
    flags = *flink, LOOPBACK, "--streaming", "--checkpointing_interval=2000"
    result = Result(0, "", command.folder / "out" / "stream")
    (small,) = services.FLINK_JAR.parent.glob("*/jamm-*.jar")  # Beam insists on uploading one.
    with (
        services.expansion_service(port, f"{jar}:{small}"),
        services.running(
            sys.executable, "-c", program, *flags, cwd=command.folder, stderr=None
        ) as launcher,
    ):
        wait_for(lambda: (result.output / "manifest.json").exists() or launcher.poll())
        wait_for(lambda: len(set(map(tuple, result.column()))) == len(set(texts.prose(0, 300))))
        services.cancel_flink_jobs(cluster)
    assert (command.folder / "failed").exists()
    assert set(map(tuple, result.column())) == set(map(tuple, ids_of(texts.prose(0, 300))))


@pytest.mark.server
@pytest.mark.install
@pytest.mark.kafka
def test_strangers_as_workers_one_of_which_is_killed(flink, bucket, broker, folders, command):
    """They have the shipped wheel, S3, a broker, compiled kernels, no home, and no more."""
    python = services.environment(command.folder / "venv", shipping.wheel())
    installed = {
        path for path in python.parents[1].rglob("*") if path.suffix != ".pyc" and path.is_file()
    }
    tokenizer = shutil.copytree(folders["indicbart"], command.folder / "tokenizer")
    command.write("in/a.jsonl", jsonl(texts.prose(0, 1000)))
    (topic := Topic(broker)).send(texts.prose(1, 7000))
    job = [
        f"--input=kafka://{broker.guarded}/{topic.name}",
        "--kafka_option",
        *LOGIN,
        "--block_size=20000",
    ]
    local = command(command.folder / "in", *job, tokenizer=tokenizer).published
    source, port = bucket.upload(command.folder / "in", "in"), services.free_port()
    bare = {
        name: value for name, value in os.environ.items() if name.startswith(("AWS_", "NO_GCE"))
    }
    bare |= {
        "HOME": os.devnull,
        "TOKENBEAM_CACHE": str(copy_of_kernels(command.folder)),
        "HF_HUB_OFFLINE": "1",
        "PATH": str(python.parent),
        "TMPDIR": str(command.folder),
    }
    pool_command = (
        python,
        "-m",
        "apache_beam.runners.worker.worker_pool_main",
        f"--service_port={port}",
    )
    with services.running(*pool_command, port=port, env=bare, cwd=python.parent) as pool:
        launcher = command.start(
            *flink,
            "--environment_type=EXTERNAL",
            f"--environment_config=127.0.0.1:{port}",
            f"--input={source}",
            *job,
            f"--output={bucket.url}/out",
            f"--tokenizer={tokenizer}",
        )
        wait_for(lambda: bucket.keys("out/.state/plan"))
        shutil.rmtree(tokenizer)
        wait_for(lambda: len(bucket.keys("out/.state/done/")) > 3)
        workers = services.children_of(pool.pid)
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
        assert workers
        assert not bucket.keys("out/train/")
        result = command.wait(launcher)
    assert result.status == 0, result.printed
    assert bucket.published("out") == local
    assert "8,000 read = 8,000 used" in result.printed
    assert PASSWORD not in result.printed
    assert installed == {
        path for path in python.parents[1].rglob("*") if path.suffix != ".pyc" and path.is_file()
    }
