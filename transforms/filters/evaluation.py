"""The evaluation files of `--decontaminate`, as an index of their runs of words."""

import csv
import dataclasses
import functools
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash

from transforms.core.errors import InputError, UsageError
from transforms.core.intrinsics import load, prefetch
from transforms.core.jit import kernel
from transforms.core.objects import LENIENT_JSON, parsed, strings_in, to_objects
from transforms.core.ragged import Ragged
from transforms.filters import ngrams, short_items
from transforms.filters.hash_bitmap import build_bitmap, get_byte_index, may_contain
from transforms.filters.ngrams import Alphabet, find_lower_bound
from transforms.filters.short_items import NO_MATCH, Item, ItemIndex
from transforms.formats.fields import Kind
from transforms.formats.input_file import InputFile
from transforms.formats.reader import COLUMNAR, Reader
from transforms.formats.records import MAX_RECORD_BYTES

_MOST_BYTES = 2**28  # Of text. Every worker holds the index, which takes about four times that.
_MIN_ITEM_BITMAP_LENGTH = 2**18
_AHEAD = 32  # Within the slack of any array.


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """Its records are numbered through all of its files.

    Attributes:
        hashes: Of all runs, sorted. `owners` has the first record with each.
        files, lines: Where each record is. A file is an index into `names`.
        items: The records whose strings are too short for a run.
    """

    words: int
    letters: Alphabet
    hashes: np.ndarray
    owners: np.ndarray
    files: np.ndarray
    lines: np.ndarray
    names: list[str]
    notes: list[str]
    items: ItemIndex

    @classmethod
    def of(cls, files: Sequence[InputFile], words: int, notes: list[str]) -> Self:
        letters = ngrams.alphabet()
        run_parts = []
        items: list[Item] = []
        locations: list[tuple[int, int]] = []
        unmatchable_counts = {}
        text_bytes = 0
        for number, file in enumerate(files):
            records = [(line, list(strings_in(value))) for line, value in _records(file)]
            strings_by_record = [strings for _, strings in records]
            texts = pa.array(itertools.chain.from_iterable(strings_by_record), pa.large_string())
            if (text_bytes := text_bytes + texts.nbytes) > _MOST_BYTES:
                raise UsageError(
                    f"--decontaminate has over {_MOST_BYTES >> 20} MiB of text at {file.url}. "
                    "Name only the evaluation splits."
                )
            runs, word_hashes = ngrams.hash_texts(texts, words, letters)
            record_numbers = np.arange(len(records), dtype=np.int32) + len(locations)
            owners = record_numbers.repeat(list(map(len, strings_by_record))).repeat(runs.lengths)
            run_parts.append((runs.flat.copy(), owners))
            file_items = short_items.make_items(
                len(locations), strings_by_record, word_hashes, words
            )
            items += file_items
            locations += [(number, line) for line, _ in records]
            matchable_records = {*np.unique(owners).tolist(), *(item.record for item in file_items)}
            if len(matchable_records) < len(records):
                unmatchable_counts[file.url] = len(records) - len(matchable_records)
        hashes, owners = map(np.concatenate, zip(*run_parts, strict=True))
        if not len(hashes) and not items:
            raise UsageError(
                f"No text in the files of --decontaminate has {words} words, so nothing could "
                "match. Lower --decontaminate_words."
            )
        if unmatchable_counts:
            notes.append(_format_unmatchable_counts(unmatchable_counts, len(locations), words))
        hashes, firsts = np.unique(hashes, return_index=True)
        numbers, lines = np.array(locations).T
        names = [file.url for file in files]
        index = short_items.build_index(items)
        return cls(words, letters, hashes, owners[firsts], numbers, lines, names, notes, index)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        arrays = dict(np.load(io.BytesIO(data)))
        letters = Alphabet(*map(arrays.pop, Alphabet._fields))
        items = short_items.build_index([])  # Release 0.2.0 stored none.
        if "keys" in arrays:
            items = ItemIndex(*map(arrays.pop, ItemIndex._fields))
        facts = json.loads(arrays.pop("facts").item())
        return cls(letters=letters, items=items, **facts, **arrays)

    def encode(self) -> bytes:
        """With its alphabet, as a worker's Python may know other characters."""
        facts = {"words": self.words, "names": self.names, "notes": self.notes}
        arrays = {name: getattr(self, name) for name in ("hashes", "owners", "files", "lines")}
        arrays |= self.letters._asdict() | self.items._asdict()
        np.savez(sink := io.BytesIO(), facts=json.dumps(facts), **arrays)
        return sink.getvalue()

    @functools.cached_property
    def digest(self) -> str:
        """Changes with what matches, but not with where the files are."""
        hashes = [self.hashes, np.sort(self.items.keys), np.sort(self.items.phrase_words)]
        return xxhash.xxh3_128_hexdigest(np.concatenate(hashes).data)

    def matches(self, texts: pa.Array) -> np.ndarray:
        """Return for each text the number of an evaluation record that it repeats, or NO_MATCH."""
        runs, words = ngrams.hash_texts(texts, self.words, self.letters)
        records = short_items.find_matches(self.items, self._item_bitmap, words)
        indices = np.full(len(texts), NO_MATCH)
        _find_first(runs, self._run_bitmap, self.hashes, indices)
        has_run = indices != NO_MATCH
        records[has_run] = self.owners[indices[has_run]]
        return records

    def place_of(self, record: int) -> tuple[str, int]:
        return self.names[self.files[record]], int(self.lines[record])

    @functools.cached_property
    def _run_bitmap(self) -> np.ndarray:
        return build_bitmap(self.hashes)

    @functools.cached_property
    def _item_bitmap(self) -> np.ndarray:
        return build_bitmap(self.items.keys, _MIN_ITEM_BITMAP_LENGTH)


@kernel
def _find_first(runs: Ragged, bitmap: np.ndarray, known: np.ndarray, found: np.ndarray) -> None:
    for text in range(len(found)):
        for at in range(runs.offsets[text], runs.offsets[text + 1]):
            prefetch(bitmap, get_byte_index(bitmap, load(runs.values, at + _AHEAD)))
            run = load(runs.values, at)
            if may_contain(bitmap, run) and found[text] == NO_MATCH:
                index = find_lower_bound(known, run)
                if index < len(known) and known[index] == run:
                    found[text] = index


def _format_unmatchable_counts(counts: dict[str, int], record_count: int, run_length: int) -> str:
    entries = ", ".join(f"{count:,} in {url}" for url, count in counts.items())
    return (
        f"{sum(counts.values()):,} of {record_count:,} evaluation records have neither a text of "
        f"{run_length} words nor a question with choices, so nothing can match them: {entries} "
        "(to match shorter texts, lower --decontaminate_words)."
    )


def _records(file: InputFile) -> Iterator[tuple[int, Any]]:
    """With their lines. No field is named, and a CSV may have no header."""
    kind = Reader().format_of(file)
    try:
        if kind in COLUMNAR:
            yield from _rows(file)
            return
        ((whole, _),) = Reader(input_format="file", block_size=MAX_RECORD_BYTES).read([file])
    except InputError as error:
        raise UsageError(f"--decontaminate: {error}") from error
    for bad in whole.rejected:
        raise UsageError(f"--decontaminate: {file.url} {bad.reason}.")
    text = "".join(whole.table["text"].to_pylist()) if len(whole.table) else ""
    if kind == "json" and (document := parsed(text, LENIENT_JSON)) is not text:
        values = document.values() if isinstance(document, dict) else [document]
        items = (item for each in values for item in (each if isinstance(each, list) else [each]))
        yield from enumerate(items, 1)
    elif kind == "csv":
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
        rows, line = csv.reader(io.StringIO(text)), 1
        for cells in rows:
            yield from [(line, cells)] * any(cells)
            line = rows.line_num + 1
    else:
        is_json = kind in ("json", "jsonl")
        for line, raw in enumerate(text.split("\n"), 1):
            if raw.strip():
                yield line, parsed(raw, LENIENT_JSON) if is_json else raw.split("\t")


def _rows(file: InputFile) -> Iterator[tuple[int, Any]]:
    schema = Reader().schema(file)
    assert schema
    for records, _ in Reader(dict.fromkeys(schema.names, Kind.KEPT)).read([file]):
        yield from zip(
            records.lines.tolist(), to_objects(records.table.to_struct_array()), strict=True
        )
