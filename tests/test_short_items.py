"""Decontamination of quiz items, and of passages that are split or hold invisible characters."""

import csv
import io
import random

import pytest

from tests import texts
from tests.chat_tokenizer import write_chat_tokenizer
from tests.command import jsonl
from tests.conversations import reply, user

STEMS = ["Which of the following is", "What is the", "Why does a", ""]
COMMON_CHOICES = ["None of the above", "All of the above", "True", "False", "1", "2", "3", "4"]
PASSAGE = "The miller counted seven sacks of barley and four sacks of oats before noon"


def make_item(rng):
    def make_phrase(min_count, max_count):
        return " ".join(rng.choices(texts.WORDS, k=rng.randint(min_count, max_count)))

    choices = [
        make_phrase(1, 4) if rng.random() < 0.7 else rng.choice(COMMON_CHOICES) for _ in "ABCD"
    ]
    question = f"{rng.choice(STEMS)} {make_phrase(3, 6)}{rng.choice('?:')}".strip()
    return {
        "question": question,
        "subject": "high_school_geography",
        "choices": choices,
        "answer": "B",
    }


def format_item(item, rng):
    labels = rng.choice([["A.", "B.", "C.", "D."], ["(1)", "(2)", "(3)", "(4)"], ["-"] * 4])
    choices = rng.sample(item["choices"], 4)
    lines = [f"{label} {choice}" for label, choice in zip(labels, choices, strict=True)]
    return "\n".join([f"Question: {item['question']}", "Options:", *lines, "Answer: A"])


def write_evaluation(command, items, extension):
    if extension == "jsonl":
        return command.write("evaluation/quiz.jsonl", jsonl(items))
    rows = ([item["question"], *item["choices"], item["answer"]] for item in items)
    csv.writer(buffer := io.StringIO()).writerows(rows)
    return command.write("evaluation/quiz.csv", buffer.getvalue())


@pytest.mark.parametrize("extension", ["jsonl", "csv"])
def test_quiz_items_are_found_and_unrelated_text_stays(extension, command):
    rng = random.Random(0)
    items = [make_item(rng) for _ in range(500)]
    leaked = [format_item(item, rng) for item in items]
    unrelated = [format_item(make_item(rng), rng) for _ in range(2000)] + texts.prose(1, 2000)
    records = [{"text": text, "is_leaked": text in leaked} for text in leaked + unrelated]
    flags = (
        f"--decontaminate={write_evaluation(command, items, extension)}",
        "--keep_fields=is_leaked",
    )
    result = command(command.write("a.jsonl", jsonl(records)), *flags)
    remaining = result.column("is_leaked")
    assert remaining.count(True) <= 0.01 * len(leaked)
    assert remaining.count(False) > 0.999 * len(unrelated)
    assert command.run("verify", result.output).status == 0


def test_a_question_without_its_choices_is_no_match(command):
    item = {"question": "Which bird sings at dawn?", "choices": ["the wren", "the owl", "a crow"]}
    far_apart = f"{item['question']} {'word ' * 200} the wren, the owl, a crow"
    records = [
        {"q": item["question"], "a": "Many do."},
        {"q": item["question"], "a": "The wren, the owl or a crow."},
        {"q": far_apart, "a": ""},
    ]
    flags = (
        "--text_field=q",
        "--pair_field=a",
        f"--decontaminate={write_evaluation(command, [item], 'jsonl')}",
    )
    result = command(command.write("a.jsonl", jsonl(records)), *flags)
    assert [match["line"] for match in result.manifest["first_contaminated"]] == [2]


def test_the_summary_counts_by_evaluation_file(command):
    command.write("evaluation/a.jsonl", jsonl([PASSAGE, "Too short.", "Short too."]))
    command.write("evaluation/b.jsonl", jsonl([PASSAGE[::-1], "Brief."]))
    source = command.write("a.jsonl", jsonl([PASSAGE, PASSAGE[::-1], f"{PASSAGE}!", "clean"]))
    result = command(source, f"--decontaminate={command.folder / 'evaluation'}")
    expected = {"evaluation/a.jsonl": 2, "evaluation/b.jsonl": 1}
    assert result.manifest["contaminated_by_file"] == expected
    summary = result.printed.partition("Done in")[2]
    assert "3 of 5 evaluation records" in summary
    assert "2 in evaluation/a.jsonl, 1 in evaluation/b.jsonl" in summary
    assert "  evaluation/a.jsonl: 2\n" in summary


def test_split_passages_and_invisible_characters_are_found(command):
    def split_into_parts(*pieces):
        return [{"type": "text", "text": piece} for piece in pieces]

    contents = [
        split_into_parts(PASSAGE[:30], PASSAGE[30:]),
        split_into_parts(PASSAGE[:21], PASSAGE[21:]),
        split_into_parts(PASSAGE[:24], PASSAGE[25:]),
        *(PASSAGE.replace("ar", f"a{mark}r") for mark in "\u200b\u2060\ufeff\u200e"),
        PASSAGE.replace(" ", " \u200b"),
        "A clean question.",
    ]
    source = command.write(
        "a.jsonl", jsonl({"m": [user(text), reply("Yes.")]} for text in contents)
    )
    flags = "--messages_field=m", f"--decontaminate={command.write('e.txt', PASSAGE)}"
    result = command(source, *flags, tokenizer=write_chat_tokenizer(command.folder / "model"))
    assert (len(result.rows()), result.manifest["filtered"]) == (1, {"contaminated": 8})
