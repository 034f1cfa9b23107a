"""Runs the command as a user would, and reads back what it wrote."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
from tokenizers import Tokenizer

from pipeline import cli
from tests.services import PATIENCE
from tests.texts import CONFIGS

TOKENIZER = CONFIGS / "sample" / "tokenizer.json"
ORACLE = Tokenizer.from_file(str(TOKENIZER))


def ids_of(texts):
    return [encoding.ids for encoding in ORACLE.encode_batch(list(texts))]


def jsonl(records):
    return "".join(json.dumps({"text": r} if isinstance(r, str) else r) + "\n" for r in records)


def copy_of_kernels(folder):
    """A cache with the kernels that are compiled so far, but no tables and no tokenizer."""
    others = shutil.ignore_patterns("*.pickle", "tmp*", "*.tmp.*")
    return shutil.copytree(os.environ["TOKENBEAM_CACHE"], folder / "kernels", ignore=others)


class Result(NamedTuple):
    status: int
    printed: str
    output: Path

    def rows(self, split="train"):
        return [
            row
            for path in sorted((self.output / split).glob("*.parquet"))
            for row in pq.read_table(path).to_pylist()
        ]

    def column(self, name="input_ids", split="train"):
        return [row[name] for row in self.rows(split)]

    @property
    def manifest(self):
        return json.loads((self.output / "manifest.json").read_text())

    @property
    def rejected(self):
        files = sorted((self.output / "rejected").glob("*.jsonl"))
        return [json.loads(line) for path in files for line in path.read_bytes().splitlines()]

    @property
    def published(self):
        """The bytes of every shard and list of rejections, by path."""
        files = (path for path in self.output.glob("[!.]*/*") if path.parent.name != "tokenizer")
        return {str(path.relative_to(self.output)): path.read_bytes() for path in files}

    @property
    def published_without_generation(self):
        """`published`, under the names that a first run would give."""
        return remove_generation(self.published)


def remove_generation(files):
    return {re.sub(r"-g\d+-", "-", path): data for path, data in files.items()}


class Command:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def flags(self, input, *flags, output="out", tokenizer=TOKENIZER):
        named = {"input": input, "tokenizer": tokenizer, "output": self.folder / output}
        return [*(f"--{name}={value}" for name, value in named.items() if value), *map(str, flags)]

    def __call__(self, input, *flags, output="out", tokenizer=TOKENIZER):
        """Runs a job in this process, which saves the second that Beam takes to import."""
        return self.run(
            *self.flags(input, *flags, output=output, tokenizer=tokenizer), output=output
        )

    def run(self, *arguments, output="out"):
        self._capsys.readouterr()
        with contextlib.ExitStack() as held:
            status = cli.run(list(map(str, arguments)), held)
        captured = self._capsys.readouterr()
        return Result(status, captured.err + captured.out, self.folder / output)

    def start(self, *arguments, **settings):
        """Starts the command as a process of its own."""
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | settings
        return subprocess.Popen(
            [sys.executable, "-m", "pipeline", *map(str, arguments)], cwd=self.folder, **settings
        )

    def wait(self, process, output="out"):
        printed = process.communicate(timeout=PATIENCE)[0]
        return Result(process.returncode, printed, self.folder / output)


def assert_refused(result, *phrases):
    """One message, no traceback, and no shard."""
    errors = [line for line in result.printed.splitlines() if line.startswith("Error: ")]
    assert (result.status, len(errors)) == (2, 1), result.printed
    assert "Traceback" not in result.printed
    for phrase in phrases:
        assert phrase in errors[0]
