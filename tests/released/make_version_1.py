"""Writes version-1.tar.xz with a checkout of release 0.1.0 (commit 0fdca47).

Usage: make_version_1.py CHECKOUT DIRECTORY

The datasets store the paths of their inputs, so DIRECTORY must be a neutral path. The archive is
written to DIRECTORY.tar.xz.
"""

import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

MADE_AT = 1_700_000_000
WORDS = ["river", "mill", "stone", "bridge", "rain", "field", "boat", "lamp"]
PLAIN = ["--input=in", "--tokenizer=words.json", "--block_size=1500"]
JOBS = {
    "plain": [*PLAIN, "--keep_fields=id", "--validation_fraction=0.2", "--max_rejected=9"],
    "packed": [
        *PLAIN,
        "--pack=concat",
        "--max_length=32",
        "--output_format=megatron",
        "--max_rejected=9",
    ],
    "shuffled": [
        *PLAIN,
        "--shuffle",
        "--max_shard_tokens=900",
        "--output_format=arrow",
        "--max_rejected=9",
    ],
    "doubled": [
        *PLAIN,
        *("--shuffle", "--max_shard_tokens=2100", "--max_length=40", "--padding=max_length"),
        *("--pad_token=</s>", "--max_rejected=9"),
    ],
    "chat": [
        "--input=chat.jsonl",
        "--tokenizer=chat",
        "--messages_field=messages",
        "--validation_fraction=0.5",
    ],
    "tools": ["--input=tools.jsonl", "--tokenizer=chat", "--messages_field=messages"],
    "spaces": ["--input=in/a.jsonl", "--tokenizer=llama", "--max_rejected=9"],
    "misread": ["--input=bare.tsv", "--tokenizer=words.json"],
    "cut": ["--input=cut.jsonl.xz", "--tokenizer=words.json"],
    "linked": ["--input=chat.jsonl", "--input=link.jsonl", "--tokenizer=words.json"],
}
# Runs a job, and dies when it is about to put the nth file whose path has some text in place.
DYING = """
import os, sys
from pipeline import cli
from transforms.core.storage import Location
text, left, move = sys.argv.pop(1), int(sys.argv.pop(1)), Location.move
def dying(self, target):
    global left
    left -= text in target.url
    return move(self, target) if left else os._exit(9)
Location.move = dying
cli.main()
"""


def text(number):
    return " ".join(WORDS[int(digit, 8)] for digit in f"{number:04o}")


def records(start, end):
    return [{"id": number, "text": text(number)} for number in range(start, end)]


def lines(items):
    return "".join(json.dumps(item) + "\n" for item in items).encode()


def tokenizers():
    def definition(model, special, **components):
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        added = [
            {"id": n, "content": each, "special": True} | flags for n, each in enumerate(special)
        ]
        return json.dumps({"model": model, "added_tokens": added, **components}).encode()

    special = ["<unk>", "<s>", "</s>"]
    vocab = {word: n for n, word in enumerate([*special, *WORDS, "user", "assistant"])}
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "<unk>"}
    words = definition(model, special, pre_tokenizer={"type": "WhitespaceSplit"})
    template = "{% for m in messages %}<s>{{ m.role }} {{ m.content }}</s>{% endfor %}"
    letters = [*special, "▁", *sorted(set("".join(WORDS)))]
    model = {"type": "BPE", "vocab": {c: n for n, c in enumerate(letters)}, "merges": []}
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    return {
        "words.json": words,
        "chat/tokenizer.json": words,
        "chat/tokenizer_config.json": json.dumps(
            {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
        ).encode(),
        "llama/tokenizer.json": definition(
            model | {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True},
            special,
            normalizer={"type": "Sequence", "normalizers": steps},
        ),
        "llama/tokenizer_config.json": b'{"tokenizer_class": "LlamaTokenizer"}',
    }


def inputs():
    parquet = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records(160, 240)), parquet, 40)
    chats = [
        {
            "text": text(n),
            "messages": [{"content": text(n), "role": r} for r in ("user", "assistant")],
        }
        for n in range(8)
    ]
    stream = lzma.compress(lines(records(0, 5)))
    return {
        "in/a.jsonl": lines([*records(0, 80), {"id": -1, "text": None}]),
        "in/b.jsonl.gz": gzip.compress(lines(records(80, 160)), mtime=0),
        "in/c.parquet": parquet.getvalue(),
        "chat.jsonl": lines(chats),
        "tools.jsonl": lines(chat | {"tools": [{"name": "tide"}]} for chat in chats),
        "bare.tsv": b'id\ttext\n1\t"mill\n2\train\n\n3\tboat"\n',
        "cut.jsonl.xz": stream + b"\0" * 3 + b"?" + stream[4:],
    }


def main(checkout, folder):
    def run(job, output, *death):
        program = ["-c", DYING, *map(str, death)] if death else ["-m", "pipeline"]
        flags = *JOBS[job], f"--output={output}", "--direct_num_workers=1"
        env = os.environ | {"PYTHONPATH": checkout}
        status = subprocess.run([sys.executable, *program, *flags], cwd=folder, env=env).returncode
        assert status == (9 if death else 0)

    def write(name, data):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        os.utime(folder / name, (MADE_AT, MADE_AT))

    for name, data in (tokenizers() | inputs()).items():
        write(name, data)
    (folder / "link.jsonl").symlink_to("chat.jsonl")
    for job in JOBS.keys() - {"doubled"}:
        run(job, f"finished/{job}")
    run("plain", "unfinished/plain", "/receipts/", 9)
    run("packed", "unfinished/packed", "/receipts/", 2)
    run("shuffled", "unfinished/shuffled", "/done/s", 2)
    run("spaces", "unfinished/spaces", "manifest.json", 1)
    (folder / "in/c.parquet").rename(folder / "later")
    run("doubled", "finished/doubled", "/done/s", 1)
    (folder / "later").rename(folder / "in/c.parquet")
    run("doubled", "finished/doubled")
    with tarfile.open(folder.with_suffix(".tar.xz"), "w:xz") as archive:
        archive.add(folder, ".")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
