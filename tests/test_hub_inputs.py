"""`hf://` inputs: from a stand-in for the hub on loopback, and from a real model repository."""

import hashlib
import json
import os
import re
import urllib.parse

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import stores, texts
from tests.command import assert_refused, ids_of, jsonl
from tests.test_inputs import as_bytes

LINES = texts.prose(0, 400)
REPOSITORY = "hf://datasets/team/corpus"
ROUTE = re.compile(r"(/api)?/datasets/team/corpus(?:/(\w+)/([^/]+)/?(.*))?")


class Hub:
    """One private dataset repository. Its listings have two entries on a page."""

    def __init__(self):
        self.commits, self.names, self.requests = {}, {}, []

    def push(self, files, branch="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = {
            k: v.encode() if isinstance(v, str) else v for k, v in files.items()
        }
        self.names |= {branch: commit, commit: commit}
        return commit

    def __call__(self, method, path, headers, _):
        url, headers = urllib.parse.urlsplit(path), {k.lower(): v for k, v in headers.items()}
        route = ROUTE.fullmatch(url.path)
        if not route or headers.get("authorization") != "Bearer secret":
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        action, revision, name = (urllib.parse.unquote(part or "") for part in route.groups()[1:])
        self.requests.append(action)
        if not (commit := self.names.get(revision or "main")):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if action == "resolve":
            first, last = map(int, re.findall(r"\d+", headers["range"]))
            return 206, {}, self.commits[commit][name][first : last + 1]
        if action == "tree":
            return self._tree(self.commits[commit], name, url)
        return 200, {}, json.dumps({"id": "team/corpus", "sha": commit}).encode()

    def _tree(self, files, folder, url):
        query, found = dict(urllib.parse.parse_qsl(url.query)), {}
        for name, data in files.items():
            parts, blob = name.split("/"), hashlib.sha1(data).hexdigest()
            found |= {
                "/".join(parts[:n]): {"type": "directory", "oid": ""} for n in range(1, len(parts))
            }
            found[name] = {"type": "file", "size": len(data), "oid": blob}
        is_deep, start = query["recursive"].lower() == "true", int(query.get("cursor", 0))
        entries = [
            entry | {"path": name}
            for name, entry in sorted(found.items())
            if name.rpartition("/")[0] == folder
            or (is_deep and name.startswith(f"{folder}/".lstrip("/")))
        ]
        if not entries:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        following = f"{self.url}{url.path}?{urllib.parse.urlencode(query | {'cursor': start + 2})}"
        link = {"Link": f'<{following}>; rel="next"'} if entries[start + 2 :] else {}
        return 200, link, json.dumps(entries[start : start + 2]).encode()


@pytest.fixture
def hub(command):
    """The client reads its settings when it is imported, so each job has a process of its own."""
    with stores.serving(served := Hub()) as address:
        served.url = f"http://{address}"

        def run(source, *flags, token="secret", output="out"):
            settings = {"HF_ENDPOINT": served.url, "HF_HOME": str(command.folder / "home")}
            env = os.environ | settings | {"HF_TOKEN": token, "HF_HUB_OFFLINE": "0"}
            process = command.start(*command.flags(source, *flags, output=output), env=env)
            return command.wait(process, output)

        served.run = run
        yield served


def parquet(lines):
    return as_bytes(lambda table, sink: pq.write_table(table, sink, 50), pa.table({"text": lines}))


@pytest.mark.slow
def test_a_repository_with_splits_and_then_a_later_commit(hub):
    files = {
        "README.md": "About it",
        ".gitattributes": "",
        "data/train-00000-of-00002.parquet": parquet(LINES[:200]),
        "data/test-00000-of-00001.parquet": parquet(LINES[300:]),
    }
    commit = hub.push(files)
    first = hub.run(REPOSITORY, "--block_size=9000")
    assert (first.column(), first.column(split="test")) == (
        ids_of(LINES[:200]),
        ids_of(LINES[300:]),
    )
    assert f"{REPOSITORY} is read at commit {commit}." in first.manifest["notes"]
    assert len(hub.requests) - hub.requests.count("resolve") < 12

    hub.push(files | {"data/train-00001-of-00002.parquet": parquet(LINES[200:300])})
    later = hub.run(REPOSITORY, "--block_size=9000")
    assert "Already finished: 2 of 3" in later.printed
    assert later.column() == ids_of(LINES[:300])
    assert not [p for p in later.output.rglob("*") if p.is_file() and b"secret" in p.read_bytes()]


@pytest.mark.slow
def test_a_revision_and_a_glob(hub):
    hub.push({"en/a [1].jsonl": jsonl(LINES), "en/b.txt": "b", "de/c.jsonl": ""}, "refs/pr/1")
    hub.push({"en/a [1].jsonl": jsonl(["other"])})
    result = hub.run(f"{REPOSITORY}@refs/pr/1/e?/*.jsonl", "--block_size=9000")
    assert result.column() == ids_of(LINES), result.printed


@pytest.mark.slow
def test_a_correction_in_the_middle_of_a_large_file_is_noticed(hub):
    ends = "x" * 99 + "\n"
    hub.push({"a.txt": f"{ends * 6000}wrong\n{ends * 6000}"})
    assert hub.run(f"{REPOSITORY}/a.txt").status == 0
    hub.push({"a.txt": f"{ends * 6000}right\n{ends * 6000}"})
    assert_refused(hub.run(f"{REPOSITORY}/a.txt"), "a.txt", "already in")


@pytest.mark.parametrize(
    ("source", "token", "message"),
    [
        (REPOSITORY, "other", "HF_TOKEN"),
        (f"{REPOSITORY}@v9", "secret", "no such branch"),
        (f"{REPOSITORY}/none/b.txt", "secret", "does not exist"),
        ("hf://team/corpus", "secret", "starts with hf://datasets/"),
    ],
)
@pytest.mark.slow
def test_what_is_not_there_is_named(source, token, message, hub):
    hub.push({"a.txt": "a"})
    assert_refused(hub.run(source, token=token), message)


def test_the_hub_is_only_read_and_not_watched(command):
    assert_refused(command(REPOSITORY, "--watch"), "--watch")
    assert_refused(command("hf://datasets/corpus"), "OWNER/NAME")
    source = command.write("a.txt", "a")
    assert_refused(command.run(*command.flags(source), f"--output={REPOSITORY}"), "Cannot open")


@pytest.mark.hub
def test_a_text_file_of_a_real_repository(command):
    local = huggingface_hub.hf_hub_download("openai-community/gpt2", "merges.txt")
    result = command("hf://openai-community/gpt2@main/merges.txt", "--block_size=200000")
    assert result.published == command(local, "--block_size=200000", output="local").published
    assert result.manifest["counts"]["rows"] > 50_000
    assert command.run("verify", result.output).status == 0
