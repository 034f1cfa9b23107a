"""The contract of `Location` on a disk and on every object store, with request counts."""

import contextlib
import gc
import itertools
import json
import os
import random
import stat
import subprocess
import sys
import threading

import pyarrow as pa
import pytest

from tests import stores
from tests.services import PATIENCE as TIMEOUT_SECONDS
from transforms.core.errors import StoreError, UsageError
from transforms.storage import FileInfo, Location, Stream, map_concurrently, object_store
from transforms.storage.read_ahead import open_remote_file

MIB = 2**20
PART_BYTES = 5 * MIB  # The minimum on S3.
FORBIDDEN = 403, {}, b""
MISSING = FileInfo("missing")


def on_stores(*names):
    parameters = [pytest.param(name, marks=pytest.mark.server) for name in names]
    return pytest.mark.parametrize("store", parameters, indirect=True)


on_object_stores = on_stores(*stores.SERVER_NAMES)
on_disk = pytest.mark.parametrize("store", ["disk"], indirect=True)


@pytest.fixture
def root(store):
    return Location.parse(store.url)


@pytest.fixture
def scratch(root):
    (root / "scratch").create_directory()
    return root / "scratch"


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(object_store, "_MIN_PART_BYTES", PART_BYTES)


@contextlib.contextmanager
def expect_requests(store, count):
    """Assert that the block sends `count` requests, unless `store` is a disk."""
    if isinstance(store, stores.Disk):
        yield
        return
    store.proxy.requests.clear()
    yield
    assert len(store.proxy.requests) == count, store.proxy.requests


def create_data(size):
    return random.Random(size).randbytes(size)


def create_stream(data, chunk_size=3 * MIB):
    offsets = range(0, len(data), chunk_size)
    return Stream(lambda: (pa.py_buffer(data[i : i + chunk_size]) for i in offsets), len(data))


def get_kinds(entries):
    return {name: info.kind for name, info in entries.items()}


def is_upload(method, path):
    return method in ("PUT", "POST")


# Metadata and listings


def test_metadata_of_a_file_a_directory_and_a_missing_path(store, root):
    store.put("data/a.txt", b"abc")
    with expect_requests(store, 3):
        assert (root / "data/a.txt").get_info()[:2] == ("file", 3)
        assert (root / "data/a.txt").exists()
        assert (root / "data/a.txt").is_file()
    with expect_requests(store, 2):
        assert not (root / "data").is_file()
        assert not (root / "data/b.txt").is_file()
    with expect_requests(store, 4):
        assert (root / "data").get_info().kind == "directory"
        assert (root / "dat").get_info() == MISSING
    assert root.get_info().kind == "directory"
    assert not root.is_file()


def test_listings_agree_with_get_info(store, root):
    for key in ("data/a", "data/sub/b", "data/sub/deep/c", "data-2/d"):
        store.put(key, key.encode())
    with expect_requests(store, 2):
        files = (root / "data").list_files()
        entries = (root / "data").list_entries()
    assert files == {
        name: (root / "data" / name).get_info() for name in ("a", "sub/b", "sub/deep/c")
    }
    assert get_kinds(entries) == {"a": "file", "sub": "directory"}
    assert entries["a"] == files["a"]
    assert get_kinds(root.list_entries()) == {"data": "directory", "data-2": "directory"}
    assert sorted(root.list_files()) == store.keys("")
    assert (root / "none").list_files() == (root / "none").list_entries() == {}


@on_object_stores
def test_list_entries_uses_a_delimiter(store, root):
    root.list_entries()
    ((_, path),) = store.proxy.requests
    assert "delimiter=/" in path


@on_stores("s3")
def test_listing_and_deleting_more_than_one_page(store, root):
    names = [f"{index:04}" for index in range(1001)]
    for name in names:
        store.put(f"data/{name}", b"x")
    with expect_requests(store, 4):
        assert sorted((root / "data").list_files()) == names
        assert sorted((root / "data").list_entries()) == names
    with expect_requests(store, 2):
        assert (root / "data").exists()
    with expect_requests(store, 4):
        (root / "data").delete_directory()
    assert store.keys("") == []


@on_object_stores
def test_etag_changes_with_content_and_mtime_has_whole_seconds(store, root):
    store.put("a", b"old")
    previous = (root / "a").get_info()
    store.put("a", b"new")
    current = (root / "a").get_info()
    assert "" != previous.etag != current.etag
    assert current.mtime_ns > 0
    assert current.mtime_ns % 10**9 == 0


@pytest.mark.parametrize("name", ["a b [1]", "100% %41 %2F", "#1?x=y&z+", "é 語"])
def test_keys_are_literal(name, store, root, scratch):
    directory = root / name
    store.put(f"{name}/{name}", b"input")
    assert list(directory.list_files()) == list(directory.list_entries()) == [name]
    assert list(root.list_files()) == [f"{name}/{name}"]
    with (directory / name).open() as file:
        assert file.read() == (directory / name).read() == b"input"
    (directory / f"{name}.1").write(b"buffer", scratch)
    (directory / f"{name}.2").write(create_stream(b"stream"), scratch)
    (directory / name).move(directory / f"{name}.3")
    names = [f"{name}.{index}" for index in (1, 2, 3)]
    assert store.keys("") == [f"{name}/{child}" for child in names]
    assert [store.get(key) for key in store.keys("")] == [b"buffer", b"stream", b"input"]
    directory.delete_files(names)
    assert store.keys("") == []


@on_object_stores
def test_directory_markers_are_not_files_but_empty_files_are(store, root):
    for key in ("data/", "data/vacant/", "data/sub/", "data/sub/_SUCCESS", "data/empty"):
        store.put(key, b"")
    store.put("data/sub/a", b"a")
    directory = root / "data"
    assert sorted(directory.list_files()) == ["empty", "sub/_SUCCESS", "sub/a"]
    assert get_kinds(directory.list_entries()) == {
        "empty": "file",
        "sub": "directory",
        "vacant": "directory",
    }
    assert (directory / "vacant").list_files() == (directory / "vacant").list_entries() == {}
    assert not (directory / "vacant").is_file()
    assert (directory / "empty").read() == b""
    with expect_requests(store, 1):  # The first listing has identified the empty file.
        assert sorted((directory / "sub").list_files()) == ["_SUCCESS", "a"]


@on_stores("azure")
def test_a_hierarchical_namespace_directory_is_not_a_file(store, root):
    """Azurite has no hierarchical namespace, so this creates the blob that one would expose."""
    store.container.upload_blob("data/sub", b"", metadata={"hdi_isfolder": "true"})
    assert (root / "data/sub").get_info().kind == "directory"
    assert root.list_files() == {}
    with pytest.raises(FileNotFoundError):
        (root / "data/sub").read()


# Reading


def test_read_is_one_request(store, root):
    data = create_data(9 * MIB)
    store.put("a", data)
    with expect_requests(store, 1):
        assert (root / "a").read() == data


def test_a_missing_file_raises_file_not_found(store, root):
    store.put("other", b"a")
    with expect_requests(store, 1), pytest.raises(FileNotFoundError):
        (root / "a").read()
    with expect_requests(store, 1), pytest.raises(FileNotFoundError):
        (root / "a").open()
    with pytest.raises(FileNotFoundError):
        (root / "a").move(root / "new/b")
    assert not (root / "new").exists()


def test_open_reads_ahead_and_reports_fetched_ranges(store, root):
    data = create_data(1000)
    store.put("a", data)
    fetched = []
    with (
        expect_requests(store, 4),
        (root / "a").open(100, lambda *arguments: fetched.append(arguments)) as file,
    ):
        assert file.size() == 1000
        assert file.read(10) + file.read(10) == data[:20]
        assert file.read_at(80, 950) == data[950:]
        assert file.read_at(300, 50) == data[50:350]
    expected = [(0, data[:100]), (950, data[950:]), (100, data[100:350])]
    assert fetched == ([] if root.is_local else expected)


def test_a_short_range_is_a_store_error_even_if_the_reader_catches_it():
    with (
        pytest.raises(StoreError, match="returned 2 bytes"),
        open_remote_file("s3://bucket/a", 5, lambda *_: b"ab", 0, None) as file,
        contextlib.suppress(OSError),
    ):
        file.read()


@on_object_stores
def test_64_threads_send_requests_in_parallel(store, root, scratch):
    """The proxy holds each request until 64 are in flight."""
    store.put("data/a", b"abc")
    barrier = threading.Barrier(64, timeout=TIMEOUT_SECONDS)

    def wait_for_all_threads(method, path):
        barrier.wait()

    def send_requests(index):
        (root / f"copy/{index}").write(b"abc", scratch)
        with (root / "data/a").open() as file:
            return file.read(), (root / "data/a").read(), list((root / "data").list_files())

    store.proxy.meddle = wait_for_all_threads
    results = list(map_concurrently(send_requests, range(64), is_local=False))
    assert results == [(b"abc", b"abc", ["a"])] * 64


@on_stores("gs")
def test_gzip_content_encoding_is_refused(store, root):
    store.put_gzip_encoded("a", b"abc")
    for operation in ((root / "a").read, (root / "a").open):
        with pytest.raises(UsageError, match="Content-Encoding: gzip"):
            operation()


# Writing


@pytest.mark.parametrize("size", [0, 1000, 64 * MIB])
def test_a_buffer_is_written_in_one_request(size, store, root, scratch):
    data = create_data(size)
    with expect_requests(store, 1):
        (root / "new/a").write(pa.py_buffer(data), scratch)
    assert store.keys("") == ["new/a"]
    assert store.get("new/a") == data
    store.delete("new/a")


@pytest.mark.parametrize("size", [0, 1000, 2 * PART_BYTES, 2 * PART_BYTES + 1])
def test_a_stream_replaces_a_file(size, store, root, scratch, small_parts):
    data = create_data(size)
    store.put("a", b"old")
    (root / "a").write(create_stream(data), scratch)
    assert store.keys("") == ["a"]
    assert store.get("a") == data


@on_object_stores
def test_a_large_buffer_is_written_in_parts(store, root, scratch, small_parts, monkeypatch):
    monkeypatch.setattr(object_store, "_MAX_SINGLE_REQUEST_BYTES", PART_BYTES)
    data = create_data(2 * PART_BYTES + 1)
    with expect_requests(store, 5 if isinstance(store, stores.S3) else 4):
        (root / "a").write(data, scratch)
    assert store.get("a") == data


def test_a_stream_may_read_from_the_same_store(store, root, scratch, small_parts):
    data = create_data(PART_BYTES)
    store.put("part", data)
    stream = Stream(lambda: ((root / "part").read() for _ in range(3)), 3 * PART_BYTES)
    (root / "joined").write(stream, scratch)
    assert store.get("joined") == data * 3


@on_object_stores
def test_a_stream_is_consumed_no_faster_than_it_is_uploaded(store, root, scratch, small_parts):
    chunk = bytes(PART_BYTES)
    backlogs = []

    def generate_chunks():
        for index in range(12):
            backlogs.append(index - len(store.proxy.requests))
            yield chunk

    (root / "a").write(Stream(generate_chunks, 12 * PART_BYTES), scratch)
    assert max(backlogs) <= 6
    store.delete("a")


@pytest.mark.parametrize("size", [0, 10**9, 500 * 10**9, 5 * 10**12])
def test_part_size_allows_twice_the_estimated_size(size):
    part_size = object_store.compute_part_size(size)
    assert 5 * MIB <= part_size <= 2**30
    assert part_size % 2**18 == 0
    assert 2 * size <= 10_000 * part_size


@pytest.mark.parametrize("size", [10, 2 * PART_BYTES + 1])
@pytest.mark.parametrize("error_type", [FileNotFoundError, ValueError, KeyboardInterrupt])
def test_a_stream_that_raises_is_aborted(error_type, size, store, root, scratch, small_parts):
    error = error_type("from the stream")

    def generate_chunks():
        yield bytes(size)
        raise error

    store.put("a", b"old")
    with pytest.raises(error_type) as raised:
        (root / "a").write(Stream(generate_chunks, size), scratch)
    assert raised.value is error
    error.__traceback__ = None
    del raised
    gc.collect()  # A writer's finalizer must not commit the upload.
    assert store.keys("") == ["a"]
    assert store.get("a") == b"old"
    if isinstance(store, stores.S3):
        assert not list(store.bucket.multipart_uploads.all())
    if isinstance(store, stores.GCS):
        assert [path for method, path in store.proxy.requests if method == "DELETE"]


@on_object_stores
@pytest.mark.parametrize("allowed_request_count", [0, 1, 2, 3])
def test_a_failed_upload_keeps_the_existing_object(
    allowed_request_count, store, root, scratch, small_parts
):
    store.put("a", b"old")
    counter = itertools.count()

    def reject_later_uploads(method, path):
        is_rejected = is_upload(method, path) and next(counter) >= allowed_request_count
        return FORBIDDEN if is_rejected else None

    store.proxy.meddle = reject_later_uploads
    with pytest.raises(StoreError):
        (root / "a").write(create_stream(bytes(2 * PART_BYTES + 1)), scratch)
    assert store.get("a") == b"old"


@on_stores("gs")
def test_a_partially_persisted_part_is_resumed(store, root, scratch, small_parts):
    data = create_data(PART_BYTES + 2 * MIB)

    def persist_first_mib(method, path):
        if method != "PUT":
            return None
        store.proxy.meddle = None
        headers = {"Content-Range": f"bytes 0-{MIB - 1}/*"}
        return store.proxy.send_request(method, path, headers, data[:MIB])

    store.proxy.meddle = persist_first_mib
    (root / "a").write(create_stream(data), scratch)
    assert store.get("a") == data


@on_object_stores
def test_a_conditional_write_detects_other_writers(store, root, scratch):
    lease = root / "lease"
    with expect_requests(store, 2):
        assert lease.write_if_unchanged(b"first", MISSING, scratch)
        assert not lease.write_if_unchanged(b"second", MISSING, scratch)
    assert store.get("lease") == b"first"
    previous = root.list_files()["lease"]
    with expect_requests(store, 2):
        assert lease.write_if_unchanged(b"third", previous, scratch)
        assert not lease.write_if_unchanged(b"fourth", previous, scratch)
    assert store.get("lease") == b"third"


@on_stores("s3", "gs", "azure")
def test_a_conditional_write_detects_deletion(store, root, scratch):
    """MinIO is excluded, because some releases ignore If-Match for a missing object."""
    store.put("lease", b"first")
    previous = (root / "lease").get_info()
    store.delete("lease")
    assert not (root / "lease").write_if_unchanged(b"second", previous, scratch)
    assert store.keys("") == []


@on_stores("minio", "gs")
def test_one_of_several_concurrent_conditional_writes_succeeds(store, root, scratch):
    def acquire_lease(index):
        return (root / "lease").write_if_unchanged(b"%d" % index, MISSING, scratch)

    results = list(map_concurrently(acquire_lease, range(8), is_local=False))
    assert results.count(True) == 1
    assert store.get("lease") == b"%d" % results.index(True)


@pytest.mark.parametrize(
    "store", ["disk", pytest.param("minio", marks=pytest.mark.server)], indirect=True
)
def test_a_conditional_write_is_plain_where_unsupported(store, root, scratch, monkeypatch):
    monkeypatch.setenv("AWS_CONDITIONAL_PUT", "disabled")
    store.put("lease", b"first")
    assert (root / "lease").write_if_unchanged(b"second", MISSING, scratch)
    assert store.get("lease") == b"second"


@on_disk
def test_a_disk_write_requires_the_scratch_directory(store, root):
    with pytest.raises(FileNotFoundError):
        (root / "new/a").write(b"a", root / "scratch")
    assert not root.exists()


@on_disk
def test_a_failed_rename_leaves_no_temporary_file(store, root, scratch):
    store.put("directory/a", b"a")
    with pytest.raises(IsADirectoryError):
        (root / "directory").write(b"b", scratch)
    assert store.keys("") == ["directory/a"]


@on_disk
def test_a_durable_write_syncs_the_file_and_modified_directories(store, root, scratch, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    (root / "volatile").write(b"a", scratch)
    (root / "new/a").write(b"a", scratch, is_durable=True)
    expected = [(store.root / path).stat().st_ino for path in ("new/a", "new", ".")]
    assert [status.st_ino for status in synced] == expected
    assert stat.S_ISREG(synced[0].st_mode)


# Moving and deleting


def test_move_replaces_the_target(store, root):
    store.put("a", b"new")
    store.put("sub/b", b"old")
    with expect_requests(store, 3 if isinstance(store, stores.Azure) else 2):
        (root / "a").move(root / "sub/b")
    assert store.keys("") == ["sub/b"]
    assert store.get("sub/b") == b"new"


def test_move_a_file_of_several_parts(store, root):
    data = create_data(17 * MIB)
    store.put("a", data)
    (root / "a").move(root / "b")
    assert store.keys("") == ["b"]
    assert store.get("b") == data


def test_delete_is_one_request_and_leaves_no_marker(store, root):
    store.put("data/a", b"a")
    with expect_requests(store, 2):
        (root / "data/a").delete()
        (root / "data/a").delete()
    assert store.keys("") == []


def test_delete_files_uses_bulk_requests_and_ignores_missing_files(store, root):
    names = [f"sub/{index:02}" for index in range(25)]
    for name in names:
        store.put(f"data/{name}", b"a")
    with expect_requests(store, 1):
        (root / "data").delete_files(iter(names[:20]))
        (root / "data").delete_files([])
    (root / "data").delete_files(names[18:24])
    assert store.keys("") == ["data/sub/24"]


@on_stores("gs", "azure")
def test_a_missing_file_does_not_hide_a_failed_deletion(store, root):
    store.put("b", b"b")
    store.proxy.meddle = lambda *_: FORBIDDEN if len(store.proxy.requests) > 1 else None
    with pytest.raises(StoreError):
        root.delete_files(["a", "b"])


def test_delete_directory_removes_only_its_prefix(store, root):
    for key in ("data/a", "data/sub/b", "data-2/c", "data.txt"):
        store.put(key, b"a")
    with expect_requests(store, 2):
        (root / "data").delete_directory()
    with expect_requests(store, 1):
        (root / "data").delete_directory()
    assert store.keys("") == ["data-2/c", "data.txt"]
    assert not (root / "data").exists()


@on_stores("s3", "minio", "gs")
def test_delete_directory_removes_markers(store, root):
    for key in ("data/", "data/vacant/", "data/sub/", "data/sub/empty", "other/"):
        store.put(key, b"")
    (root / "data").delete_directory()
    assert store.keys("") == ["other/"]


@on_disk
def test_delete_directory_tolerates_concurrent_changes(store, root, monkeypatch):
    for name in "abc":
        store.put(f"data/{name}", b"a")
    unlink = os.unlink

    def change_directory_then_unlink(*arguments, **options):
        monkeypatch.undo()
        for name in "abc":
            store.delete(f"data/{name}")
        store.put("data/late", b"a")
        unlink(*arguments, **options)

    monkeypatch.setattr(os, "unlink", change_directory_then_unlink)
    (root / "data").delete_directory()
    assert not (store.root / "data").exists()


# Failures and configuration


def list_operations(root):
    return [
        (root / "a").get_info,
        (root / "a").read,
        (root / "a").open,
        root.list_files,
        root.list_entries,
        lambda: (root / "b").write(b"b", root),
        lambda: (root / "c").write(bytes(9 * MIB), root),
        lambda: (root / "d").write(create_stream(bytes(PART_BYTES + 1)), root),
        lambda: (root / "e").write_if_unchanged(b"e", MISSING, root),
        lambda: (root / "a").move(root / "f"),
        lambda: root.delete_files(["b", "c"]),
        (root / "d").delete,
    ]


@on_object_stores
@pytest.mark.parametrize("status", [429, 503, "disconnect"])
def test_every_request_is_retried(status, store, root, small_parts):
    store.put("a", b"a")
    failed_requests = set()

    def fail_first_attempt(*request):
        if request in failed_requests:
            return None
        failed_requests.add(request)
        if status == "disconnect":
            raise ConnectionResetError
        return status, {}, b""

    store.proxy.meddle = fail_first_attempt
    for operation in list_operations(root):
        failed_requests.clear()
        operation()
    assert store.keys("") == ["e", "f"]


@on_object_stores
def test_a_truncated_download_is_retried(store, root, monkeypatch):
    data = create_data(MIB)
    store.put("a", data)
    send_request = store.proxy.send_request
    pending_truncations = []

    def truncate_download(method, path, *arguments):
        status, headers, body = send_request(method, path, *arguments)
        if pending_truncations and store.is_download(method, path):
            return status, headers | {"Connection": "close"}, body[: pending_truncations.pop()]
        return status, headers, body

    monkeypatch.setattr(store.proxy, "send_request", truncate_download)
    pending_truncations.append(1000)
    assert (root / "a").read() == data
    pending_truncations.append(1000)
    with (root / "a").open() as file:
        assert file.read_at(5000, 10) == data[10:5010]
    assert not pending_truncations


@on_object_stores
@pytest.mark.parametrize("response", [stores.UNAVAILABLE, FORBIDDEN], ids=["503", "403"])
def test_a_persistent_failure_is_a_store_error(response, store, root, monkeypatch):
    monkeypatch.setattr(object_store, "RETRY_TIMEOUT_SECONDS", 0.05)
    store.proxy.meddle = lambda *_: response
    for operation in list_operations(root):
        with pytest.raises(StoreError, match=store.url):
            operation()


@on_object_stores
def test_a_missing_bucket_is_a_store_error(store):
    root = Location(f"{store.url}-none")
    for operation in (root.list_files, lambda: (root / "a").write(b"a", root)):
        with pytest.raises(StoreError):
            operation()


@on_stores("minio")
@pytest.mark.parametrize("source", ["profile", "process"])
def test_aws_credentials_come_from_the_botocore_chain(source, store, root, tmp_path, monkeypatch):
    store.put("a", b"a")
    output = {
        "Version": 1,
        "AccessKeyId": stores.S3_ACCESS_KEY,
        "SecretAccessKey": stores.S3_SECRET_KEY,
    }
    (tmp_path / "output.json").write_text(json.dumps(output))
    settings = {
        "profile": f"aws_access_key_id={stores.S3_ACCESS_KEY}\n"
        f"aws_secret_access_key={stores.S3_SECRET_KEY}",
        "process": f"credential_process=cat {tmp_path / 'output.json'}",
    }
    (tmp_path / "config").write_text(f"[profile team]\n{settings[source]}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert (root / "a").read() == b"a"


@on_stores("s3")
def test_requests_are_unsigned_without_aws_credentials(store, root, monkeypatch):
    store.bucket.put_object(Key="a", Body=b"a", ACL="public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert (root / "a").read() == b"a"
    assert "authorization" not in store.proxy.last_headers


@on_stores("s3")
@pytest.mark.parametrize("status", [200, 301, 403])
def test_requests_are_signed_for_the_region_of_the_bucket(status, store, root, monkeypatch):
    store.put("a", b"a")
    monkeypatch.setattr("transforms.storage.clients.s3._AWS_DOMAINS", ("127.0.0.1",))
    response = status, {"x-amz-bucket-region": "eu-west-2"}, b""
    store.proxy.meddle = lambda method, _: response if method == "HEAD" else None
    assert (root / "a").read() == b"a"
    assert "/eu-west-2/s3/" in store.proxy.last_headers["authorization"]


@on_stores("gs")
def test_gcs_uses_application_default_credentials(store, root, monkeypatch):
    from google.oauth2.credentials import Credentials

    store.put("a", b"a")
    monkeypatch.setenv("API_ENDPOINT_OVERRIDE", os.environ["STORAGE_EMULATOR_HOST"])
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials("test-token"), None))
    assert (root / "a").read() == b"a"
    assert store.proxy.last_headers["authorization"] == "Bearer test-token"


@on_stores("azure")
@pytest.mark.parametrize("scheme", ["abfs", "abfss"])
def test_an_azure_url_may_name_the_account(scheme, store, monkeypatch):
    store.put("data/a", b"a")
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_NAME")
    url = f"{scheme}://{store.name}@{stores.AZURE_ACCOUNT}.dfs.core.windows.net/data/"
    assert list(Location.parse(url).list_files()) == ["a"]
    assert (Location.parse(url) / "a").read() == b"a"


def test_local_operations_import_no_client_library(tmp_path):
    script = (
        "import sys; from transforms.storage import Location\n"
        "Location(sys.argv[1]).list_files()\n"
        "assert not sys.modules.keys() & {'obstore', 'botocore', 'google.auth', 'huggingface_hub'}"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize("is_local", [True, False])
def test_map_concurrently_keeps_order_and_bounds_its_input(is_local):
    items = itertools.count()
    results = map_concurrently(str, items, is_local, buffer_size=3)
    assert list(itertools.islice(results, 5)) == ["0", "1", "2", "3", "4"]
    results.close()
    assert next(items) <= 8
