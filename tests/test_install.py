"""The product as it is installed outside the checkout, and as it is sent to Dataflow."""

import json
import os
import signal
import subprocess
import zipfile

import pytest

from tests import services, stand_ins, stores, texts
from tests.command import TOKENIZER, Result, assert_refused, copy_of_kernels, ids_of
from tests.kinds import oracle
from tests.texts import CONFIGS
from transforms.tokenizer import resolve

DATAFLOW = ["--runner=DataflowRunner", "--project=my-proj", "--region=us-central1", "--no_auth"]
# Dataflow's documented limits on a job's request and graph are no lower.
REQUEST_LIMIT = 10 * 10**6


def assert_runs_the_sample(folder, *command):
    subprocess.run([*command, "--runner=DirectRunner"], cwd=folder, check=True)
    assert Result(0, "", folder / "tokenbeam-sample").column() == ids_of(texts.SAMPLE)


@pytest.mark.install
@pytest.mark.xdist_group("extras")
def test_the_wheel_with_no_extra(wheel, tmp_path):
    python = services.environment(tmp_path / "venv", wheel)
    assert_runs_the_sample(tmp_path, python, "-m", "pipeline")

    own = tmp_path / "project" / "configs" / "model.py"  # Without __init__.py, it is easily hidden.
    own.parent.mkdir(parents=True)
    own.write_text("print('mine')")
    importing = [python, "-c", "import tokenbeam, configs.model"]
    assert subprocess.check_output(importing, cwd=own.parents[1], text=True) == "mine\n"


@pytest.fixture(scope="module")
def with_kafka(checkout, tmp_path_factory):
    requirement = f"tokenbeam[kafka] @ git+{checkout.as_uri()}"
    return services.environment(tmp_path_factory.mktemp("git"), requirement)


@pytest.mark.install
@pytest.mark.xdist_group("extras")
def test_the_command_from_a_git_url(with_kafka, tmp_path):
    assert_runs_the_sample(tmp_path, with_kafka.with_name("tokenbeam"))


@pytest.mark.install
@pytest.mark.xdist_group("extras")
@pytest.mark.parametrize("extra", ["gcp", "kafka"])
def test_the_shipped_configs_with_each_extra_for_users(extra, request, folders, tmp_path):
    python, cache = request.getfixturevalue(f"with_{extra}"), copy_of_kernels(tmp_path)
    jobs = [
        [
            f"--config={CONFIGS / name}.toml",
            f"--input={CONFIGS / 'sample' / 'sample.txt'}",
            f"--output={tmp_path / name}",
            "--engine=reference",
            "--padding=none",
            "--truncation=none",
            *[f"--vocab={folders[name]}"] * (name != "wordpiece-minimal"),
        ]
        for name in stand_ins.NAMES
    ]
    script = "import contextlib, json, sys; from pipeline.cli import run\n"
    script += "sys.exit(any(run(job, contextlib.ExitStack()) for job in json.loads(sys.argv[1])))"
    settings = {"cwd": tmp_path, "env": os.environ | {"TOKENBEAM_CACHE": str(cache)}}
    subprocess.run([python, "-c", script, json.dumps(jobs)], check=True, **settings)
    for name in stand_ins.NAMES:
        expected = oracle(name, folders).encode_batch(texts.SAMPLE)
        assert Result(0, "", tmp_path / name).column() == [each.ids for each in expected]


def on_loopback_alone():
    nowhere = f"http://localhost:{services.free_port()}"
    offline = {"HF_HUB_OFFLINE": "1", "STORAGE_EMULATOR_HOST": nowhere, "https_proxy": nowhere}
    return nowhere, os.environ | offline


@pytest.mark.install
@pytest.mark.server
@pytest.mark.xdist_group("extras")
@pytest.mark.parametrize("may_cancel", [True, False])
def test_a_dataflow_job_is_named_followed_and_cancelled(may_cancel, with_gcp, bucket, command):
    """Against a stand-in for the service's REST interface, whose job never does anything."""
    job, log = {"id": "job-17", "currentState": "JOB_STATE_RUNNING"}, command.folder / "log"
    error = {"messageImportance": "JOB_MESSAGE_ERROR", "messageText": "Quota exceeded"}

    def answer(method, path, headers, body):
        if method == "PUT" and not may_cancel:
            return 403, {}, b'{"error": {"message": "Not yours"}}'
        if method == "PUT":
            job["currentState"] = "JOB_STATE_CANCELLED"
        messages = {"jobMessages": [error | {"time": "2026-01-01T00:00:00Z"}]}
        return 200, {}, json.dumps(messages if "/messages" in path else job).encode()

    bucket.put("in/a.txt", b"a")
    places = [f"--{name}_location={command.folder}" for name in ("temp", "staging")]
    places += [f"--input={bucket.url}/in", f"--output={bucket.url}/out", f"--tokenizer={TOKENIZER}"]
    with stores.serving(answer) as address, log.open("w") as file:
        endpoint = f"--dataflow_endpoint=http://localhost:{address.partition(':')[2]}"
        program = with_gcp, "-m", "pipeline", *DATAFLOW, *places, endpoint
        settings = {"cwd": command.folder, "env": on_loopback_alone()[1], "stderr": file}
        process = subprocess.Popen(program, **settings)
        services.wait_for(lambda: "Quota exceeded" in log.read_text() or process.poll())
        process.send_signal(signal.SIGINT)
        assert process.wait(services.PATIENCE) == 130, log.read_text()
    printed = log.read_text()
    assert "dataflow/jobs/us-central1/job-17?project=my-proj" in printed
    assert f"{'Cancelled' if may_cancel else 'Could not cancel'} Dataflow job job-17" in printed
    assert (job["currentState"] == "JOB_STATE_CANCELLED") == may_cancel


@pytest.mark.install
@pytest.mark.server
@pytest.mark.hub
@pytest.mark.xdist_group("extras")
def test_a_dataflow_job_validates_and_is_staged_whole(checkout, with_gcp, bucket, command):
    source = bucket.upload(command.write("in/a.txt", "a").parent, "in")
    job = [
        with_gcp,
        "-m",
        "pipeline",
        *DATAFLOW,
        f"--input={source}",
        f"--output={bucket.url}/out",
        "--tokenizer=FacebookAI/xlm-roberta-base",
        "--shuffle",
    ]
    # Downloaded now: the job itself can reach only loopback.
    resolve("FacebookAI/xlm-roberta-base")
    nowhere, env = on_loopback_alone()
    settings = {"cwd": command.folder, "check": True, "env": env}
    subprocess.run([*job, "--temp_location=gs://bucket/temp", "--dry_run=True"], **settings)
    assert not bucket.keys("out")

    staged, template = command.folder / "staged", command.folder / "template.json"
    staged.mkdir()
    places = [
        f"--temp_location={staged}",
        f"--staging_location={staged}",
        f"--template_location={template}",
    ]
    subprocess.run([*job, *places, f"--dataflow_endpoint={nowhere}"], **settings)
    (wheel,), (graph,) = staged.rglob("tokenbeam-*.whl"), staged.rglob("pipeline.pb")
    assert template.stat().st_size + graph.stat().st_size < REQUEST_LIMIT / 20
    assert wheel.name in json.dumps(json.loads(template.read_text())["environment"]["workerPools"])
    with zipfile.ZipFile(wheel) as archive:
        sources = {
            path.relative_to(checkout).as_posix()
            for name in ("pipeline", "transforms")
            for path in (checkout / name).rglob("*.py")
        }
        assert sources < set(archive.namelist())
        assert b"Requires-Dist: tokenizers==" in archive.read(
            next(name for name in archive.namelist() if name.endswith("METADATA"))
        )
    assert bucket.keys("out/.state/tokenizer")


@pytest.mark.parametrize(
    "flags",
    [
        ["--runner=FlinkRunner", "--flink_master=127.0.0.1:9"],
        ["--runner=PortableRunner", "--job_endpoint=127.0.0.1:9"],
    ],
)
def test_local_paths_are_refused_for_workers_elsewhere(flags, command):
    result = command(command.write("a.txt", "a"), *flags)
    assert_refused(result, "cannot see", "LOOPBACK")
    assert not result.output.exists()
