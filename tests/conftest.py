import functools
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

# Set before the product is imported. Kernels are compiled once and kept between runs.
os.environ["TOKENBEAM_CACHE"] = str(Path(__file__).parents[1] / ".pytest_cache" / "tokenbeam")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each new process would compile Beam again.
os.environ |= {
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "TRANSFORMERS_VERBOSITY": "error",
    # Servers and runners live too briefly to earn back an optimizing compiler's time.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "GOFLAGS": "'-gcflags=all=-N -l -dwarf=false' '-ldflags=-s -w' "
    "-tags=disable_grpc_modules,grpcnotrace",  # Without parts of gRPC that Prism never uses.
    "CGO_ENABLED": "0",
}

import pytest

from tests import services, stand_ins, stores
from tests.broker import Broker
from tests.command import Command
from tests.services import ROOT
from tests.support.restart_harness import RestartHarness


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A case with a further marker is left out by default, so it takes no turn."""
    sampled = (
        item
        for item in items
        if {mark.name for mark in item.iter_markers()} - {"parametrize"} == {"sampled"}
    )
    for _, cases in itertools.groupby(sampled, lambda item: item.function):
        for number, case in enumerate(cases):
            if number % 4:
                case.add_marker("slow")


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """The five shipped configs by name, each in a folder with a stand-in vocabulary."""
    return stand_ins.make_all(tmp_path_factory.mktemp("tokenizers"))


@pytest.fixture(autouse=True)
def datasets_cache(tmp_path, monkeypatch):
    if "datasets" in sys.modules:
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture(autouse=True)
def threads_only(monkeypatch):
    """A busy machine would start processes, which a test's patches do not reach."""
    monkeypatch.setattr("pipeline.local.pool._LEAST_USE", 0)
    monkeypatch.setattr("pipeline.local.pool._WORTH_A_PROCESS", 10**9)


@pytest.fixture
def command(tmp_path, capsys):
    return Command(tmp_path, capsys)


@pytest.fixture
def create_harness(command, monkeypatch):
    """A function from a key of `restart_harness.JOBS` to its harness."""
    return functools.partial(RestartHarness, command, monkeypatch)


@pytest.fixture
def small_archive(monkeypatch):
    """Makes a few records fill a page of the archive, and a few files one of the manifest."""
    monkeypatch.setattr("transforms.commit.archiving.LIVE_RECORD_COUNT", 2)
    monkeypatch.setattr("transforms.dataset.manifest_files.FILES_PER_PAGE", 5)


@pytest.fixture(scope="session")
def s3_server():
    with stores.run_moto() as proxy:
        yield proxy


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with stores.run_minio(tmp_path_factory.mktemp("minio")) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def gs_server():
    with stores.run_gcs_emulator() as proxy:
        yield proxy


@pytest.fixture(scope="session")
def azure_server(tmp_path_factory):
    with stores.run_azurite(tmp_path_factory.mktemp("azurite")) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """A new bucket on moto, which this test and its child processes use for `s3://`."""
    return stores.S3(s3_server, monkeypatch)


@pytest.fixture(
    params=["disk", *(pytest.param(name, marks=pytest.mark.server) for name in stores.SERVER_NAMES)]
)
def store(request, tmp_path, monkeypatch):
    """A new directory or bucket. The environment points at its server for this test only."""
    if request.param == "disk":
        return stores.Disk(tmp_path / "store")
    store_types = {"s3": stores.S3, "minio": stores.S3, "gs": stores.GCS, "azure": stores.Azure}
    proxy = request.getfixturevalue(f"{request.param}_server")
    return store_types[request.param](proxy, monkeypatch)


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A repository with the working tree's files, so that building leaves nothing in this one."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in ("pipeline", "tokenbeam", "transforms", "configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    for step in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Test"],
    ):
        subprocess.run(["git", *step], cwd=copy, check=True)
    return copy


@pytest.fixture(scope="session")
def wheel(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--installer=uv", "--outdir", folder]
    subprocess.run([*build, checkout], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def with_gcp(wheel, tmp_path_factory):
    return services.environment(
        tmp_path_factory.mktemp("gcp"), f"tokenbeam[gcp] @ {wheel.as_uri()}"
    )
