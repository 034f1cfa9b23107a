"""Offsets and words for each family, and ids for tokenizers with unusual steps."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
import tokenizers

from benchmarks.workspace import CORPORA, FAMILIES, Workspace
from tests import kinds
from transforms.tokenizer import load

_BATCH, _REFERENCE_DOCUMENTS = 1000, 300
_UNUSUAL = {
    "Possessive quantifiers (cl100k)": "possessive",
    "Nested classes (Kimi, BLOOM)": "nested classes",
    "A word boundary ahead (Cohere)": "thousands",
    "A repeated group (Laguna)": "line breaks",
    "An end of line (DeepSeek-V2)": "line ends",
    "Splits after `ByteLevel` (Falcon)": "split bytes",
}


def offsets(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    files = {family: workspace.tokenizer(name) for family, name in FAMILIES.items()}
    files["Uncased BERT"] = workspace.tokenizer("google-bert/bert-base-uncased")
    files["Gemma's steps"] = _with_steps(workspace, "gemma", files["Byte-fallback BPE"])
    for label, file in files.items():
        row = {"Tokenizer": label}
        for corpus, texts in _corpora(workspace):
            load(file).align(texts[:20], with_words=True)
            tokenizer = load(file)
            rate = _rate(lambda batch, own=tokenizer: own.align(batch, with_words=True), texts)
            row[corpus] = f"{rate:.0f} ({tokenizer.handed_over / texts.nbytes:.2%})"
            sample = texts[:_REFERENCE_DOCUMENTS]
            found, right = (each.align(sample, True) for each in (tokenizer, tokenizer.reference))
            if any(found.tokens(n) != right.tokens(n) for n in range(len(sample))):
                raise SystemExit(
                    f"Offsets or words differ from the reference's: {label}, {corpus}."
                )
        yield row


def unusual(workspace: Workspace, repeats: int) -> Iterator[dict[str, Any]]:
    roberta = workspace.tokenizer(FAMILIES["Byte-level BPE"])
    files = {label: _with_steps(workspace, kind, roberta) for label, kind in _UNUSUAL.items()}
    for label, file in (files | {"CLIP": workspace.clip()}).items():
        row, theirs = {"Steps": label}, tokenizers.Tokenizer.from_file(str(file))

        def reference(batch: pa.Array, theirs: Any = theirs) -> list[list[int]]:
            return [theirs.encode(text, add_special_tokens=False).ids for text in batch.to_pylist()]

        for corpus, texts in _corpora(workspace):
            sample = texts[:_REFERENCE_DOCUMENTS]
            peer = _rate(reference, sample)
            if load(file).encode(sample).to_pylist() != reference(sample):
                raise SystemExit(f"tokenbeam differs from the reference: {label}, {corpus}.")
            own = _rate(load(file).encode, texts)
            row[corpus] = f"{own:.0f} ({own / peer:.0f}x)"
        yield row


def _corpora(workspace: Workspace) -> Iterator[tuple[str, pa.Array]]:
    for name in CORPORA:
        texts = pyarrow.json.read_json(workspace.corpus(name))["text"]
        yield name, texts.cast(pa.large_string()).combine_chunks()


def _rate(encode: Callable[[pa.Array], Any], texts: pa.Array) -> float:
    started = time.perf_counter()
    for at in range(0, len(texts), _BATCH):
        encode(texts[at : at + _BATCH])
    return texts.nbytes / 1e6 / (time.perf_counter() - started)


def _with_steps(workspace: Workspace, kind: str, vocabulary: Path) -> Path:
    *_, normalizers, pre_tokenizers = kinds.KINDS[kind]
    steps = kinds.normalize(*normalizers) | kinds.split(*pre_tokenizers)
    path = workspace.root / "tokenizers" / f"{kind}.json"
    path.write_text(json.dumps(json.loads(vocabulary.read_text()) | steps))
    return path
