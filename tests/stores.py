"""Test stores, filled and read without the product: a disk, moto, MinIO, GCS's emulator, Azurite.

Each server runs behind a proxy, which records requests and can replace their responses.
"""

import base64
import contextlib
import gzip
import http.client
import http.server
import json
import os
import re
import sys
import threading
import urllib.parse
import uuid
from pathlib import Path

from tests import services

SERVER_NAMES = ("s3", "minio", "gs", "azure")  # "s3" is moto.
UNAVAILABLE = 503, {}, b""
S3_ACCESS_KEY = "test-access-key"
S3_SECRET_KEY = "test-secret-key"
AZURE_ACCOUNT = "testaccount"
AZURE_KEY = base64.b64encode(b"test-account-key").decode()

_CLIENT_VARIABLE_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_")


@contextlib.contextmanager
def serving(handle_request):
    """Serve HTTP on loopback, and yield the address.

    `handle_request(method, path, headers, body)` returns the status, headers and body.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers["Transfer-Encoding"] == "chunked":
                del self.headers["Transfer-Encoding"]
                while size := int(self.rfile.readline(), 16):
                    body += self.rfile.read(size + 2)[:-2]
                self.rfile.readline()
            status, headers, body = handle_request(
                self.command, self.path, dict(self.headers), body
            )
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler, False) as server:
        server.request_queue_size = 256
        server.handle_error = lambda *_: None
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Proxy:
    """Forwards requests to the server on `port`.

    Attributes:
        requests: The method and unquoted path of each request.
        last_headers: The headers of the most recent request, with lower-case names.
        meddle: If set, it is called with each method and unquoted path. It may return a status,
            headers and body, which replace the server's response.
    """

    def __init__(self, port):
        self.port = port
        self.requests = []
        self.last_headers = {}
        self.meddle = None

    def __call__(self, method, path, headers, body):
        request = method, urllib.parse.unquote(path)
        self.requests.append(request)
        self.last_headers = {name.lower(): value for name, value in headers.items()}
        response = self.meddle and self.meddle(*request)
        return response or self.send_request(method, path, headers, body)

    def send_request(self, method, path, headers=None, body=None):
        headers = {name: value for name, value in (headers or {}).items() if name != "Expect"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            response_headers = {name.title(): value for name, value in response.getheaders()}
            for name in ("Connection", "Transfer-Encoding"):
                response_headers.pop(name, None)
            return response.status, response_headers, response.read()


class GcsProxy(Proxy):
    """Also enforces `ifGenerationMatch` on uploads, which the emulator ignores."""

    def __init__(self, port):
        super().__init__(port)
        self._lock = threading.RLock()  # Makes the check and the upload atomic.

    def __call__(self, method, path, headers, body):
        """Copy an upload's key from its body to its path, where `requests` and `meddle` see it."""
        if method == "POST" and path.startswith("/upload/") and "uploadType=media" not in path:
            metadata = json.loads(re.search(rb"(?m)^\{.*", body)[0])
            path += f"&name={urllib.parse.quote(metadata['name'], '')}"
        return super().__call__(method, path, headers, body)

    def send_request(self, method, path, headers=None, body=None):
        url = urllib.parse.urlsplit(path)
        query = dict(urllib.parse.parse_qsl(url.query))
        expected = query.get("ifGenerationMatch")
        with self._lock:
            if expected and expected != self._get_generation(url.path, query["name"]):
                return 412, {}, b'{"error": {"code": 412, "message": "conditionNotMet"}}'
            return super().send_request(method, path, headers, body)

    def _get_generation(self, upload_path, key):
        path = f"{upload_path.removeprefix('/upload')}/{urllib.parse.quote(key, '')}"
        status, _, body = self.send_request("GET", path)
        return json.loads(body)["generation"] if status == 200 else "0"


@contextlib.contextmanager
def _run_behind_proxy(proxy, *command, **settings):
    with services.running(*command, port=proxy.port, **settings), serving(proxy) as proxy.address:
        yield proxy


def run_moto():
    port = services.free_port()
    command = sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port
    return _run_behind_proxy(Proxy(port), *command)


@contextlib.contextmanager
def run_minio(directory):
    port = services.free_port()
    variables = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": S3_ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": S3_SECRET_KEY,
        "MINIO_API_REQUESTS_MAX": "1000",  # The default depends on the free memory.
        "HOME": str(directory),
    }
    command = "minio", "server", "--address", f"127.0.0.1:{port}", directory / "data"
    with _run_behind_proxy(Proxy(port), *command, env=os.environ | variables) as proxy:
        services.wait_for(lambda: proxy.send_request("GET", "/minio/health/cluster")[0] == 200)
        yield proxy


def run_gcs_emulator():
    port = services.free_port()
    program = Path(sys.executable).with_name("gcp-storage-emulator")
    command = program, "start", "--host", "127.0.0.1", "--port", port, "--in-memory"
    return _run_behind_proxy(GcsProxy(port), *command)


def run_azurite(directory):
    port = services.free_port()
    command = "azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", port, "--silent"
    flags = "--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence"
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    return _run_behind_proxy(Proxy(port), *command, *flags, env=environment, cwd=directory)


class Store:
    """A new, empty directory or bucket at `url`, with `put`, `get`, `delete` and `keys`."""

    def upload(self, directory, prefix):
        for path in (path for path in directory.rglob("*") if path.is_file()):
            self.put(f"{prefix}/{path.relative_to(directory)}", path.read_bytes())
        return f"{self.url}/{prefix}"

    def published(self, prefix):
        keys = (
            key for key in self.keys(f"{prefix}/") if key.split("/")[1] in ("train", "validation")
        )
        return {key.partition("/")[2]: self.get(key) for key in keys}

    def manifest(self, prefix):
        path = f"{prefix}/manifest.json"
        return json.loads(self.get(path)) if self.keys(path) else None


class Disk(Store):
    def __init__(self, root):
        self.root = root
        self.url = str(root)

    def put(self, key, data):
        (self.root / key).parent.mkdir(parents=True, exist_ok=True)
        (self.root / key).write_bytes(data)

    def get(self, key):
        return (self.root / key).read_bytes()

    def delete(self, key):
        (self.root / key).unlink()

    def keys(self, prefix):
        paths = (Path(parent, name) for parent, _, names in os.walk(self.root) for name in names)
        keys = (str(path.relative_to(self.root)) for path in paths)
        return sorted(key for key in keys if key.startswith(prefix))


class RemoteStore(Store):
    """A bucket behind `proxy`. It replaces the cloud variables of the environment for one test."""

    def __init__(self, proxy, monkeypatch, scheme, variables):
        self.name = f"b{uuid.uuid4().hex}"
        self.url = f"{scheme}://{self.name}"
        self.proxy = proxy
        proxy.meddle = None
        proxy.requests.clear()
        for name in [name for name in os.environ if name.startswith(_CLIENT_VARIABLE_PREFIXES)]:
            monkeypatch.delenv(name)
        isolation = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in (isolation | variables).items():
            monkeypatch.setenv(name, value)

    def is_download(self, method, path):
        """Return whether a request that the proxy recorded fetches an object's content."""
        return method == "GET" and "?" not in path


class S3(RemoteStore):
    def __init__(self, proxy, monkeypatch):
        import boto3

        variables = {
            "AWS_ENDPOINT_URL": f"http://{proxy.address}",
            "AWS_ACCESS_KEY_ID": S3_ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": S3_SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        super().__init__(proxy, monkeypatch, "s3", variables)
        service = boto3.resource("s3", endpoint_url=f"http://127.0.0.1:{proxy.port}")
        self.bucket = service.create_bucket(Bucket=self.name)

    def put(self, key, data):
        self.bucket.put_object(Key=key, Body=data)

    def get(self, key):
        return self.bucket.Object(key).get()["Body"].read()

    def delete(self, key):
        self.bucket.Object(key).delete()

    def keys(self, prefix):
        return [item.key for item in self.bucket.objects.filter(Prefix=prefix)]


class Azure(RemoteStore):
    def __init__(self, proxy, monkeypatch):
        from azure.storage.blob import BlobServiceClient

        variables = {
            "AZURE_STORAGE_ENDPOINT": f"http://{proxy.address}/{AZURE_ACCOUNT}",
            "AZURE_STORAGE_ACCOUNT_NAME": AZURE_ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY,
        }
        super().__init__(proxy, monkeypatch, "abfs", variables)
        credential = {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY}
        service = BlobServiceClient(f"http://127.0.0.1:{proxy.port}/{AZURE_ACCOUNT}", credential)
        self.container = service.create_container(self.name)

    def put(self, key, data):
        self.container.upload_blob(key, data, overwrite=True)

    def get(self, key):
        return self.container.download_blob(key).readall()

    def delete(self, key):
        self.container.delete_blob(key)

    def keys(self, prefix):
        return sorted(self.container.list_blob_names(name_starts_with=prefix))


class GCS(RemoteStore):
    def __init__(self, proxy, monkeypatch):
        variables = {"STORAGE_EMULATOR_HOST": f"http://{proxy.address}"}
        super().__init__(proxy, monkeypatch, "gs", variables)
        self._objects_path = f"/storage/v1/b/{self.name}/o"
        self._post_json("/storage/v1/b?project=test", {"name": self.name})

    def put(self, key, data):
        """Use a resumable upload, because the emulator fails on an empty media upload."""
        path = f"/upload{self._objects_path}?uploadType=resumable"
        session = urllib.parse.urlsplit(self._post_json(path, {"name": key})["Location"])
        status, _, _ = self.proxy.send_request("PUT", f"{session.path}?{session.query}", {}, data)
        assert status == 200

    def get(self, key):
        status, _, body = self.proxy.send_request("GET", f"{self._get_path(key)}?alt=media")
        assert status == 200
        return body

    def delete(self, key):
        self.proxy.send_request("DELETE", self._get_path(key))

    def keys(self, prefix):
        path = f"{self._objects_path}?prefix={urllib.parse.quote(prefix, '')}"
        listing = json.loads(self.proxy.send_request("GET", path)[2])
        return sorted(item["name"] for item in listing.get("items", []))

    def is_download(self, method, path):
        return method == "GET" and "alt=media" in path

    def put_gzip_encoded(self, key, data):
        """Store `data` with `Content-Encoding: gzip`, which the proxy has to simulate."""
        compressed = gzip.compress(data)
        self.put(key, compressed)
        metadata = json.loads(self.proxy.send_request("GET", self._get_path(key))[2])

        def add_encoding(method, path):
            if not path.partition("?")[0].endswith(f"/o/{key}"):
                return None
            if self.is_download(method, path):
                return 200, {"Content-Encoding": "gzip"}, compressed
            return 200, {}, json.dumps(metadata | {"contentEncoding": "gzip"}).encode()

        self.proxy.meddle = add_encoding

    def _post_json(self, path, value):
        headers = {"Content-Type": "application/json"}
        return self.proxy.send_request("POST", path, headers, json.dumps(value))[1]

    def _get_path(self, key):
        return f"{self._objects_path}/{urllib.parse.quote(key, '')}"
