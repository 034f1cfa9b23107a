"""Servers and environments that the marked tests set up for themselves, all on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parents[1]
PATIENCE = 600  # Seconds. Only a hang takes so long, however busy the machine is.
JAVA = ("java", "-XX:+UseSerialGC")  # For few cores.
FLINK_JAR = ROOT / "deploy" / "flink" / "target" / "job-server.jar"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=PATIENCE):
    """Looks less often if looking is slow, to leave the cores to what it waits for."""
    started = looked = time.monotonic()
    while not condition():
        assert looked - started < seconds, "Waited in vain."
        time.sleep(min(max(10 * (time.monotonic() - looked), 0.02), 0.5))
        looked = time.monotonic()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*command, port=None, **settings):
    """A process, and in the end the death of it and its children."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **quiet | settings)
    try:
        wait_for(lambda: not port or is_listening(port))
        yield process
    finally:
        os.killpg(process.pid, 9)
        process.wait()


def children_of(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    with contextlib.suppress(OSError):  # A thread has just ended.
        return [int(child) for file in files for child in file.read_text().split()]
    return []


def environment(folder, *requirements, python=sys.executable):
    """The Python of a new environment that has these and what they need, and no more."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--no-python-downloads", "--python", python, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *requirements], check=True)
    return folder / "bin" / "python"


@contextlib.contextmanager
def flink_cluster(folder, java=JAVA):
    """A job manager and a task manager with two slots. Gives the cluster's address."""
    subprocess.run(["mvn", "-q", "-B", "-f", FLINK_JAR.parents[1] / "pom.xml"], check=True)
    port = free_port()
    hosts = (
        "jobmanager.rpc.address",
        "jobmanager.bind-host",
        "taskmanager.host",
        "taskmanager.bind-host",
        "rest.address",
        "rest.bind-address",
    )
    memory = {
        "framework.heap.size": "128m",
        "framework.off-heap.size": "128m",
        "task.heap.size": "1g",
        "task.off-heap.size": "256m",
        "network.min": "128m",
        "network.max": "128m",
        "managed.size": "256m",
        "jvm-metaspace.size": "256m",
        "jvm-overhead.min": "192m",
        "jvm-overhead.max": "192m",
    }
    settings = dict.fromkeys(hosts, "127.0.0.1") | {
        f"taskmanager.memory.{key}": size for key, size in memory.items()
    }
    settings |= {
        "rest.port": port,
        "jobmanager.rpc.port": free_port(),
        "taskmanager.numberOfTaskSlots": 2,
        "taskmanager.cpu.cores": 2,
        "io.tmp.dirs": folder,
        "execution.checkpointing.dir": (folder / "checkpoints").as_uri(),
    }
    (folder / "config.yaml").write_text(
        "".join(f"{key}: {value}\n" for key, value in settings.items())
    )
    java = [
        *java,
        *(f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "nio", "util")),
        "-cp",
        FLINK_JAR,
    ]
    manager = "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint"
    worker = "org.apache.flink.runtime.taskexecutor.TaskManagerRunner"
    with (
        (folder / "log").open("w") as log,
        running(*java, manager, "--configDir", folder, port=port, stderr=log),
        running(*java, worker, "--configDir", folder, stderr=log),
    ):
        yield f"127.0.0.1:{port}"


def flink_flags(address, jar=FLINK_JAR):
    server = f"--flink_job_server_jar={jar}"
    return "--runner=FlinkRunner", f"--flink_master={address}", server, "--parallelism=2"


def expansion_service(port, classpath=FLINK_JAR):
    """For Beam's transforms in Java, which then run inside Flink."""
    service = "org.apache.beam.sdk.expansion.service.ExpansionService", port
    flags = "--defaultEnvironmentType=EMBEDDED", "--experiments=use_deprecated_read"
    return running(*JAVA, "-cp", classpath, *service, *flags, port=port)


def cancel_flink_jobs(address):
    """A stream outlives the program that submitted it."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for job in json.load(opener.open(f"http://{address}/jobs"))["jobs"]:
        if job["status"] == "RUNNING":
            opener.open(
                urllib.request.Request(f"http://{address}/jobs/{job['id']}", method="PATCH")
            )
