"""Matches evaluation items whose strings are each shorter than `--decontaminate_words`.

A quiz item has a short question and shorter choices, and a training text puts labels such as "A."
between them, so no run of words matches. Such an item is indexed as a list of *phrases*, of which
the question is the first. A text matches if it has the question and, near it, enough of the others.
"""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from transforms.core.intrinsics import load
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged, offsets_of
from transforms.filters.hash_bitmap import may_contain
from transforms.filters.ngrams import WORD_WEIGHT, compute_weights, find_lower_bound

NO_MATCH = -1
_KEY_LENGTH = 3  # A question is looked up by this many words at its end.
_MIN_WORD_COUNT = 5
_MIN_COVERAGE = 0.7  # Of an item's words. The others may be metadata, such as its subject.
_WINDOW_MARGIN = 40  # Words.
_KEY_FACTOR = 0x5851F42D4C957F2D
_METADATA = re.compile(r"[A-J]|\S*(_|://)\S*|\S{25,}", re.ASCII)


class Phrase(NamedTuple):
    """A string of an evaluation record, with its word hashes and their total weight."""

    text: str
    words: list[int]
    weight: int


class Item(NamedTuple):
    """`record` is the evaluation record's number."""

    record: int
    phrases: list[Phrase]
    required_weight: int


class ItemIndex(NamedTuple):
    """Items in the order of their `keys`. Item i has the phrases from `first_phrases[i]`."""

    keys: np.ndarray
    records: np.ndarray
    required_weights: np.ndarray
    first_phrases: np.ndarray
    phrase_weights: np.ndarray
    phrase_offsets: np.ndarray
    phrase_words: np.ndarray


def make_items(
    first_record: int, strings_by_record: list[list[str]], words: Ragged, run_length: int
) -> list[Item]:
    """Return the items of some evaluation records.

    Args:
        first_record: The number of the first record.
        strings_by_record: The strings of each record.
        words: The word hashes of all those strings, in order.
        run_length: The value of `--decontaminate_words`.
    """
    run_weight = run_length * WORD_WEIGHT
    weights = compute_weights(words).tolist()
    first_indices = offsets_of(list(map(len, strings_by_record))).tolist()
    items = []
    for number, strings in enumerate(strings_by_record):
        phrases = [
            Phrase(
                text,
                words.item(index).tolist() if weights[index] < run_weight else [],
                weights[index],
            )
            for index, text in enumerate(strings if len(strings) > 1 else (), first_indices[number])
            if weights[index] and not _METADATA.fullmatch(text)
        ]
        if item := _make_item(first_record + number, phrases, run_weight):
            items.append(item)
    return items


def _make_item(record: int, phrases: list[Phrase], run_weight: int) -> Item | None:
    """Return None if the record's short strings are too few, or if none can be its question."""
    short_phrases = {phrase.text: phrase for phrase in phrases if phrase.weight < run_weight}
    candidates = [phrase for phrase in short_phrases.values() if len(phrase.words) >= _KEY_LENGTH]
    questions = [phrase for phrase in candidates if phrase.text.rstrip().endswith(("?", "？"))]
    questions += [phrase for phrase in candidates if phrase.text == phrases[0].text]
    if all(phrase.weight < run_weight for phrase in phrases):
        questions += sorted(candidates, key=lambda phrase: -phrase.weight)
    total_weight = sum(phrase.weight for phrase in short_phrases.values())
    min_weight = min(_MIN_WORD_COUNT * WORD_WEIGHT, run_weight)
    if not questions or len(short_phrases) < 2 or total_weight < min_weight:
        return None
    question = short_phrases.pop(questions[0].text)
    required_weight = min(max(math.ceil(total_weight * _MIN_COVERAGE), min_weight), run_weight)
    return Item(record, [question, *short_phrases.values()], required_weight)


def build_index(items: Iterable[Item]) -> ItemIndex:
    keyed_items = [(_compute_question_key(item.phrases[0].words), item) for item in items]
    keyed_items.sort(key=lambda pair: pair[0])
    sorted_items = [item for _, item in keyed_items]
    phrases = [phrase for item in sorted_items for phrase in item.phrases]
    return ItemIndex(
        keys=np.array([key for key, _ in keyed_items], np.int64),
        records=np.array([item.record for item in sorted_items], np.int64),
        required_weights=np.array([item.required_weight for item in sorted_items], np.int64),
        first_phrases=offsets_of([len(item.phrases) for item in sorted_items]),
        phrase_weights=np.array([phrase.weight for phrase in phrases], np.int64),
        phrase_offsets=offsets_of([len(phrase.words) for phrase in phrases]),
        phrase_words=np.array([word for phrase in phrases for word in phrase.words], np.int64),
    )


def find_matches(index: ItemIndex, bitmap: np.ndarray, words: Ragged) -> np.ndarray:
    """Return for each text the number of an evaluation record that it repeats, or NO_MATCH.

    `bitmap` is the hash bitmap of `index.keys`.
    """
    matches = np.full(words.items, NO_MATCH)
    if len(index.keys):
        _find_items(index, bitmap, words, matches)
    return matches


def _compute_question_key(question: list[int]) -> int:
    """Return the key that `_find_items` computes, in wrapping 64-bit arithmetic."""
    key = 0
    for word in question[-_KEY_LENGTH:]:
        key = key * _KEY_FACTOR + word
    return (key + 2**63) % 2**64 - 2**63


@inline
def _has_phrase_at(index: ItemIndex, phrase: int, words: np.ndarray, start: int) -> bool:
    """Compare from the phrase's last word, where most candidates differ."""
    first = index.phrase_offsets[phrase]
    offset = index.phrase_offsets[phrase + 1] - first - 1
    while offset >= 0 and index.phrase_words[first + offset] == words[start + offset]:
        offset -= 1
    return offset < 0


@inline
def _has_item(
    index: ItemIndex, item: int, words: np.ndarray, text_start: int, end: int, text_end: int
) -> bool:
    """Return True if the item's question ends at `end`, with enough of its choices near it."""
    question = index.first_phrases[item]
    next_question = index.first_phrases[item + 1]
    start = end - (index.phrase_offsets[question + 1] - index.phrase_offsets[question])
    if start < text_start or not _has_phrase_at(index, question, words, start):
        return False
    item_length = index.phrase_offsets[next_question] - index.phrase_offsets[question]
    radius = 2 * item_length + _WINDOW_MARGIN
    choice_weight = 0
    for phrase in range(question + 1, next_question):
        length = index.phrase_offsets[phrase + 1] - index.phrase_offsets[phrase]
        last_start = min(end + radius, text_end) - length
        for offset in range(max(start - radius, text_start), last_start + 1):
            is_outside_question = offset + length <= start or offset >= end
            if is_outside_question and _has_phrase_at(index, phrase, words, offset):
                choice_weight += index.phrase_weights[phrase]
                break
    weight = index.phrase_weights[question] + choice_weight
    return choice_weight > 0 and weight >= index.required_weights[item]


@kernel
def _find_items(index: ItemIndex, bitmap: np.ndarray, words: Ragged, matches: np.ndarray) -> None:
    for text in range(len(matches)):
        text_start = words.offsets[text]
        text_end = words.offsets[text + 1]
        for end in range(text_start + _KEY_LENGTH, text_end + 1):
            key = load(words.values, end - 3) * _KEY_FACTOR + load(words.values, end - 2)
            key = key * _KEY_FACTOR + load(words.values, end - 1)
            if may_contain(bitmap, key):
                item = find_lower_bound(index.keys, key)
                while item < len(index.keys) and index.keys[item] == key:
                    if _has_item(index, item, words.values, text_start, end, text_end):
                        matches[text] = index.records[item]
                        break
                    item += 1
                if matches[text] != NO_MATCH:
                    break
