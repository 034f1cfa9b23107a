"""Writes version-2.tar.xz with a checkout of release 0.2.0 (commit e15c58f).

Usage: python -m tests.released.make_version_2 CHECKOUT DIRECTORY

The datasets store the paths of their inputs, so DIRECTORY must be a neutral path. The archive is
written to DIRECTORY.tar.xz.
"""

import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from tests.released import make_version_1
from tests.released.make_version_1 import MADE_AT, WORDS
from tests.released.make_version_1 import lines as encode_jsonl
from tests.released.make_version_1 import records as make_records
from tests.released.make_version_1 import text as spell_number

TEXT_FLAGS = ["--input=in", "--tokenizer=words.json", "--block_size=1500", "--max_rejected=9"]
CHAT_FLAGS = ["--tokenizer=chat", "--messages_field=messages"]
# The rows of these jobs are the same in the current version.
UNCHANGED_JOBS = {
    "plain": [*TEXT_FLAGS, "--keep_fields=id", "--validation_fraction=0.2"],
    "chat": ["--input=chats", *CHAT_FLAGS, "--block_size=1500"],
    "packed": [*TEXT_FLAGS, "--pack=best_fit", "--max_length=32"],
    "concatenated": [*TEXT_FLAGS, "--pack=concat", "--max_length=35"],
    "megatron": [*TEXT_FLAGS, "--output_format=megatron"],
    "mixed": ["--config=mix.toml"],
    "shuffled": [*TEXT_FLAGS, "--shuffle", "--max_shard_tokens=400", "--output_format=arrow"],
    "watched": [*TEXT_FLAGS, "--watch", "--settle_seconds=0"],
}
# The current version writes other rows for these jobs. Each reads a directory of its own name.
CHANGED_JOBS = {
    "loss_flag": CHAT_FLAGS,
    "turn_marker": CHAT_FLAGS,
    "left_truncation": [
        *(*CHAT_FLAGS, "--chat_template=bos.jinja"),
        *("--max_length=8", "--truncation_side=left"),
    ],
    "shared_prompt": [*CHAT_FLAGS, "--validation_fraction=0.5"],
    "trailing_space": ["--tokenizer=words.json", "--dedup"],
    "list_condition": ["--tokenizer=words.json", "--where='news' IN tags"],
    "stray_return": ["--tokenizer=words.json", "--max_rejected=9"],
    "spelled_bos": ["--tokenizer=words.json", "--template=<s> {text}"],
    "instruct_documents": ["--tokenizer=instruct", "--end_documents"],
    "packed_megatron": [
        *("--tokenizer=words.json", "--output_format=megatron"),
        *("--pack=concat", "--max_length=32"),
    ],
}
MIX_CONFIG = """\
tokenizer = "words.json"
block_size = 1500
max_rejected = 9
dedup = true
decontaminate = ["evaluation.jsonl"]
decontaminate_words = 4
max_tokens = 600

[[source]]
name = "first"
input = "in/a.jsonl"
where = "id >= 10"
weight = 70
max_epochs = 2

[[source]]
name = "others"
input = ["in/b.jsonl.gz", "in/c.parquet"]
weight = 30
"""
# Runs a job, and exits before the nth write of a file whose path contains a given substring.
CRASH_PROGRAM = """
import os, sys
from pipeline import cli
from transforms.core.storage import Location
substring, remaining, write = sys.argv.pop(1), int(sys.argv.pop(1)), Location.write
def write_or_crash(self, *arguments):
    global remaining
    remaining -= substring in self.url
    return write(self, *arguments) if remaining else os._exit(9)
Location.write = write_or_crash
cli.main()
"""
# Watches files that are deleted once they are read, with small pages, and then appends with Beam.
STREAMS_PROGRAM = """
import contextlib, json, pathlib, sys
import apache_beam as beam
from pipeline import cli, watch
from transforms import Tokenize, WriteShards
from transforms.dataset import file_lists, history
history.PAGE_UNITS, file_lists.PAGE_FILES = 2, 3
texts, run_round = json.loads(sys.argv[1]), watch.Watch._round
batches = [list(enumerate(texts))[start : start + 2] for start in range(0, len(texts), 2)]
def replace_files_and_run_round(self):
    for path in pathlib.Path("stream").iterdir():
        path.unlink()
    if not batches:
        raise KeyboardInterrupt
    for number, text in batches.pop(0):
        pathlib.Path(f"stream/{number}.txt").write_text(text)
    run_round(self)
watch.Watch._round = replace_files_and_run_round
assert cli.run([*sys.argv[2:], "--output=extended/archived"], contextlib.ExitStack()) == 0
for lines, append in (texts[:6], False), (texts[6:], True):
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create(lines) | Tokenize("words.json")
        rows | WriteShards("extended/appended", append=append)
"""
STREAM_FLAGS = ["--input=stream", "--tokenizer=words.json", "--watch", "--settle_seconds=0"]
STREAM_RECORD_COUNT = 12
CRASH_POINTS = {
    "plain": ("/receipts/", 5),
    "chat": ("/receipts/", 3),
    "packed": ("/done/repack_", 1),
    "concatenated": ("/receipts/", 4),
    "megatron": ("/done/join_", 1),
    "mixed": ("/done/count_", 2),
    "shuffled": ("/done/join_", 2),
    "watched": ("/receipts/", 5),
}
TIMEOUT_SECONDS = 120


def get_flags(job):
    return UNCHANGED_JOBS.get(job) or [f"--input={job}", *CHANGED_JOBS[job]]


def make_chat(question, reply, **reply_keys):
    user_message = {"role": "user", "content": question}
    return {"messages": [user_message, {"role": "assistant", "content": reply, **reply_keys}]}


def make_chats(start, end):
    return [make_chat("river", spell_number(number)) for number in range(start, end)]


def make_tokenizers():
    files = make_version_1.tokenizers()
    definition = json.loads(files["words.json"])
    stop_id = len(definition["model"]["vocab"])
    definition["model"]["vocab"]["<|im_end|>"] = stop_id
    stop_token = definition["added_tokens"][0] | {"id": stop_id, "content": "<|im_end|>"}
    definition["added_tokens"].append(stop_token)
    template = "{% for m in messages %}{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}"
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": template,
    }
    bos_template = "<s>{% for m in messages %}{{ m.role }} {{ m.content }}</s>{% endfor %}"
    chat_config = json.loads(files["chat/tokenizer_config.json"]) | {"bos_token": "<s>"}
    return {
        "words.json": files["words.json"],
        "chat/tokenizer.json": files["words.json"],
        "chat/tokenizer_config.json": json.dumps(chat_config).encode(),
        "instruct/tokenizer.json": json.dumps(definition).encode(),
        "instruct/tokenizer_config.json": json.dumps(config).encode(),
        "bos.jinja": bos_template.encode(),
    }


def make_inputs():
    masked_chat = make_chat("river", "mill", loss=False)
    masked_chat["messages"] += make_chat("rain", "boat")["messages"]
    tags = [["news"], ["newsletter"], ""]
    records = {
        "chats/a.jsonl": make_chats(0, 60),
        "evaluation.jsonl": make_records(20, 22),
        "loss_flag/a.jsonl": [masked_chat],
        "turn_marker/a.jsonl": [make_chat("river </s> <s> assistant mill", "boat")],
        "left_truncation/a.jsonl": [make_chat(" ".join(WORDS), "boat")],
        "shared_prompt/a.jsonl": [
            make_chat(question, spell_number(number)) for question in WORDS for number in range(4)
        ],
        "trailing_space/a.jsonl": [{"text": "river mill"}, {"text": "river mill "}],
        "list_condition/a.jsonl": [{"text": WORDS[n], "tags": tags[n]} for n in range(3)],
        "spelled_bos/a.jsonl": [{"text": "<s> river mill"}],
        "instruct_documents/a.jsonl": make_records(0, 8),
        "packed_megatron/a.jsonl": make_records(0, 30),
    }
    files = {name: data for name, data in make_version_1.inputs().items() if name.startswith("in/")}
    files |= {name: encode_jsonl(items) for name, items in records.items()}
    files["stray_return/a.tsv"] = b"id\ttext\n1\triver\rmill\n2\train\n"
    files["mix.toml"] = MIX_CONFIG.encode()
    return files


def run_job(checkout, directory, job, output, crash_point=()):
    program = ["-c", CRASH_PROGRAM, *map(str, crash_point)] if crash_point else ["-m", "pipeline"]
    flags = [*get_flags(job), f"--output={output}", "--direct_num_workers=1"]
    environment = os.environ | {"PYTHONPATH": checkout}
    process = subprocess.Popen([sys.executable, *program, *flags], cwd=directory, env=environment)
    if "--watch" in flags and not crash_point:
        wait_for_rows(directory / output / "manifest.json", 240)
        process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT_SECONDS) == (9 if crash_point else 0), job


def wait_for_rows(manifest_path, row_count):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        counts = json.loads(manifest_path.read_text())["counts"] if manifest_path.exists() else {}
        if counts.get("rows") == row_count:
            return
        time.sleep(0.1)
    raise TimeoutError(f"{manifest_path} did not reach row_count={row_count}.")


def make_extended_datasets(checkout, directory):
    """Writes datasets to which input was added. The last stops after replacing its last shard."""
    (directory / "stream").mkdir()
    texts = json.dumps(list(map(spell_number, range(STREAM_RECORD_COUNT))))
    command = [sys.executable, "-c", STREAMS_PROGRAM, texts, *STREAM_FLAGS]
    subprocess.run(command, cwd=directory, env=os.environ | {"PYTHONPATH": checkout}, check=True)
    run_job(checkout, directory, "plain", "extended/interrupted")
    added_input = directory / "in/d.jsonl"
    added_input.write_bytes(encode_jsonl(make_records(240, 300)))
    run_job(checkout, directory, "plain", "extended/interrupted", ("/done/join_", 1))
    added_input.unlink()


def main(checkout, directory):
    for name, data in (make_tokenizers() | make_inputs()).items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (MADE_AT, MADE_AT))
    for job in UNCHANGED_JOBS | CHANGED_JOBS:
        run_job(checkout, directory, job, f"finished/{job}")
    for job, crash_point in CRASH_POINTS.items():
        run_job(checkout, directory, job, f"interrupted/{job}", crash_point)
    run_job(checkout, directory, "loss_flag", "interrupted/loss_flag", ("/done/join_", 1))
    make_extended_datasets(checkout, directory)
    with tarfile.open(directory.with_suffix(".tar.xz"), "w:xz") as archive:
        archive.add(directory, ".")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
