"""Revisions, gates and the lack of a network, against a hub on loopback."""

import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading

import pytest

from tests.services import ROOT

OLD, NEW = "a" * 40, "b" * 40
COMMITS = {"main": NEW, "v1": OLD, OLD: OLD, NEW: NEW}
CONFIG = '{"tokenizer_class": "BertTokenizer"}'
SPECIALS = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n"
FILES = {
    OLD: {"tokenizer_config.json": CONFIG, "vocab.txt": f"{SPECIALS}pear\n"},
    NEW: {"tokenizer_config.json": CONFIG, "vocab.txt": f"{SPECIALS}fig\npear\n"},
}
SCRIPT = """
import json, sys
from transforms.core.errors import UsageError
from transforms.tokenizer import load

def outcome(names):
    try:
        tokenizer = load(*names.split(), engine="reference")
    except UsageError as error:
        return str(error)
    return [tokenizer.encode(["pear"]).to_pylist()[0], tokenizer.spec.revision]

print(json.dumps([outcome(names) for names in sys.argv[1:]]))
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        address = r"(?:/api/models)?/us/(\w+)(?:/(revision|tree|resolve)/(\w+)/?([^?]*))?"
        found = re.match(address, self.path)
        repository, action, revision, file = found.groups() if found else [None] * 4
        commit = COMMITS.get(revision or "main")
        if repository not in ("open", "gated"):
            self.refuse(401, "RepoNotFound")
        elif not commit:
            self.refuse(404, "RevisionNotFound")
        elif action in (None, "revision"):
            self.answer(200, json.dumps({"id": f"us/{repository}", "sha": commit}))
        elif action == "tree" and not file:
            entry = {"type": "file", "oid": commit}
            tree = [entry | {"path": p, "size": len(text)} for p, text in FILES[commit].items()]
            self.answer(200, json.dumps(tree))
        elif repository == "gated":  # As on the real hub, its list of files is open to all.
            self.refuse(401, "GatedRepo")
        elif file in FILES[commit]:
            self.answer(200, FILES[commit][file], {"X-Repo-Commit": commit})
        else:
            self.refuse(404, "EntryNotFound")

    do_HEAD = do_GET

    def refuse(self, status, code):
        self.answer(status, "{}", {"X-Error-Code": code})

    def answer(self, status, text, headers=None):
        body = text.encode()
        self.send_response(status)
        usual = {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest()}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def outcomes(tmp_path):
    """Loads in a new process, because the hub's client reads its settings when it is imported."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever).start()
    ours = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }

    def run(*names, **settings):
        command = [sys.executable, "-c", SCRIPT, *names]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=ours | settings))

    yield run
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_revisions_online_and_then_offline(outcomes, tmp_path):
    config = tmp_path / "config.txt"
    config.write_text(CONFIG)
    names = ["us/open", "us/open@v1", f"us/open@{OLD}", f"{config} us/open@v1"]
    expected = [[[6], NEW], *[[[5], OLD]] * 3]
    assert outcomes(*names) == expected
    *cached, absent = outcomes(*names, "us/other", HF_HUB_OFFLINE="1")
    assert cached == expected
    assert "Unset HF_HUB_OFFLINE" in absent


@pytest.mark.slow
def test_what_the_hub_refuses(outcomes):
    gated, private, revision, file = outcomes("us/gated", "us/other", "us/open@v9", "a.model.v3")
    assert "gated" in gated.removeprefix("--tokenizer us/gated")
    assert "hf auth login" in gated
    assert "no such repository" in private
    assert "no such branch, tag or commit" in revision
    assert "does not exist" in file
