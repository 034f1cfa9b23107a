"""The usual recipe for each job: JOB TOKENIZER OUTPUT FILE... Load, then `map` in two processes.

The result stays in the library's Arrow cache; it is not also written as Parquet.
"""

import itertools
import os
import sys
from pathlib import Path

import datasets
from transformers import AutoTokenizer

JOB, TOKENIZER, OUTPUT, *FILES = sys.argv[1:]
LOADERS = {
    ".jsonl": "json",
    ".json": "json",
    ".txt": "text",
    ".csv": "csv",
    ".parquet": "parquet",
    ".arrow": "arrow",
}
CALLS = {
    "plain": {},
    "truncate": {"truncation": True, "max_length": 128},
    "pad": {"truncation": True, "max_length": 512, "padding": "max_length"},
    "windows": {
        "truncation": True,
        "max_length": 384,
        "stride": 128,
        "return_overflowing_tokens": True,
    },
    "offsets": {"return_offsets_mapping": True},
}
tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)


def pack(batch):
    ids = list(itertools.chain.from_iterable(tokenizer(batch["text"])["input_ids"]))
    rows = [ids[at : at + 2048] for at in range(0, len(ids), 2048)]
    return {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}


def classify(batch):
    return {**tokenizer(batch["text"]), "labels": [["no", "yes"].index(y) for y in batch["label"]]}


def pairs(batch):
    return tokenizer(batch["question"], batch["text"], truncation=True, max_length=512)


def translate(batch):
    return tokenizer(batch["text"], text_target=batch["question"])


def answer(batch):
    rows = tokenizer(
        batch["question"], batch["text"], truncation="only_second", max_length=384, stride=128,
        return_overflowing_tokens=True,
    )  # fmt: skip
    owners = rows.pop("overflow_to_sample_mapping")
    found = []
    for row, owner in enumerate(owners):
        (text,), (start,) = batch["answers"][owner]["text"], batch["answers"][owner]["answer_start"]
        span = [rows.char_to_token(row, at, 1) for at in (start, start + len(text) - 1)]
        found.append((0, 0) if None in span else span)
    starts, ends = map(list, zip(*found, strict=True))
    return {
        **rows,
        "id": [batch["id"][n] for n in owners],
        "start_positions": starts,
        "end_positions": ends,
    }


def template(batch):
    """Ids alone: labels would take a render for each reply."""
    if "tools" not in batch:
        return tokenizer.apply_chat_template(batch["messages"])
    records = zip(batch["messages"], batch["tools"], strict=True)
    texts = [tokenizer.apply_chat_template(*record, tokenize=False) for record in records]
    return tokenizer(texts, add_special_tokens=False)


def joined(batch, form):
    return list(map(form.format, batch["first"], batch["second"], batch["third"], strict=True))


def pattern(batch):
    return tokenizer(joined(batch, "{0}\n\n{1}{2}"))


def complete(batch):
    rows = tokenizer(joined(batch, "{0}{1}{2}"), return_offsets_mapping=True)
    sizes, labels = map(len, joined(batch, "{0}{1}")), []
    for ids, spans, size in zip(rows["input_ids"], rows.pop("offset_mapping"), sizes, strict=True):
        own = zip(ids[:-1], spans, strict=False)
        labels.append([id_ if end > size else -100 for id_, (_, end) in own] + ids[-1:])
    return {**rows, "labels": labels}


def prefer(batch):
    texts = (tokenizer(joined(batch, form))["input_ids"] for form in ("{0}", "{0}{1}", "{0}{2}"))
    rows = {"prompt_ids": [], "chosen_ids": [], "rejected_ids": []}
    for prompt, chosen, rejected in zip(*texts, strict=True):
        seam = len(os.path.commonprefix([prompt, chosen, rejected]))
        rows["prompt_ids"].append(prompt[:seam])
        rows["chosen_ids"].append(chosen[seam:])
        rows["rejected_ids"].append(rejected[seam:])
    return rows


def tag(batch):
    rows, labels = tokenizer(batch["words"], is_split_into_words=True), []
    for row, tags in enumerate(batch["tags"]):
        words = itertools.pairwise([None, *rows.word_ids(row)])
        labels.append([-100 if word in (None, last) else tags[word] for last, word in words])
    return {**rows, "labels": labels}


def multi_label(batch):
    labels = [[float(name in topics) for name in "abc"] for topics in batch["topics"]]
    return {**tokenizer(batch["text"]), "labels": labels}


def regress(batch):
    return {**tokenizer(batch["text"]), "labels": batch["score"]}


def embed(batch):
    texts = {"query": batch["first"], "passage": joined(batch, "{1}{2}")}
    return {
        f"{name}_{column}": values
        for name, each in texts.items()
        for column, values in tokenizer(each).items()
    }


if __name__ == "__main__":
    datasets.disable_progress_bars()
    loader = next(LOADERS[suffix] for suffix in Path(FILES[0]).suffixes if suffix in LOADERS)
    loaded = datasets.load_dataset(loader, data_files=FILES, split="train", cache_dir=OUTPUT)
    function = globals().get(JOB) or (lambda batch: tokenizer(batch["text"], **CALLS.get(JOB, {})))
    mapped = loaded.map(function, batched=True, num_proc=2, remove_columns=loaded.column_names)
    if JOB == "shuffle":
        mapped.shuffle(0).flatten_indices(num_proc=2)
