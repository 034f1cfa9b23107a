"""A record's `--where` result follows from that record alone."""

import os
import random

import pytest

import tokenbeam
from tests.command import TOKENIZER, assert_refused, jsonl

LONG_ID = 1234567890123456789
FIELD_VALUES = {
    "tags": [["news"], ["newsletter"], ["a", "news"], [], "", "newsletter", "[news", None, 7],
    "id": [LONG_ID, LONG_ID + 1, str(LONG_ID), 1.5, 3, 1995, "x", "", None, [1], 10**38],
}
CONDITIONS = [
    "'news' IN tags",
    "len(tags) = 1",
    "tags[1] = 'news'",
    "tags != 'newsletter'",
    f"id = {LONG_ID}",
    "id % 2 = 1",
    "id // 10 = 199",
    "id::TINYINT > 1 OR len(tags) > 1",
    "id * id > 4 AND list_contains(tags, 'news')",
]


def get_outcomes(records, condition):
    """Return the numbers of the records that pass, and the count of those that are rejected."""
    options = {"where": condition, "keep_fields": "n", "keep_types": {"n": "int64"}}
    try:
        return tokenbeam.tokenize(records, TOKENIZER, **options)["n"].to_pylist(), 0
    except tokenbeam.RejectedError as error:
        return error.dataset["n"].to_pylist(), int(str(error).split()[2].rstrip("."))


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.sampled
def test_a_result_is_the_same_alone_among_any_records_and_at_any_block_size(condition, command):
    rng = random.Random(condition)
    records = [
        {"n": n, "text": "a"} | {name: rng.choice(values) for name, values in FIELD_VALUES.items()}
        for n in range(40)
    ]
    alone = [get_outcomes([record], condition) for record in records]
    passing = [n for n, (numbers, _) in enumerate(alone) if numbers]
    assert 0 < len(passing) < len(records)
    for _ in range(10):
        numbers = rng.sample(range(len(records)), rng.randint(2, 12))
        expected = [n for n in numbers if n in passing], sum(alone[n][1] for n in numbers)
        assert get_outcomes([records[n] for n in numbers], condition) == expected
    source = command.write("a.jsonl", jsonl(records))
    for block_size in (150, 700, 10**6):
        flags = f"--where={condition}", "--keep_fields=n", f"--block_size={block_size}"
        result = command(source, *flags, "--max_rejected=99", output=f"out{block_size}")
        assert result.column("n") == passing, result.printed
        assert len(result.rejected) == sum(count for _, count in alone)


@pytest.mark.parametrize(
    ("condition", "name", "values", "expected"),
    [
        ("'news' IN tags", "tags", [["news"], ["newsletter"], ""], [0]),
        ("len(tags) = 2", "tags", [["a", "b"], [], "", ["ab"]], [0]),
        (f"id = {LONG_ID}", "id", [LONG_ID + 1, LONG_ID, 1.5], [1]),
        ("year // 10 = 199", "year", [1995, 2001, 1.5], [0]),
    ],
)
def test_an_odd_neighbour_changes_no_result(condition, name, values, expected):
    records = [{"n": n, "text": "a", name: value} for n, value in enumerate(values)]
    assert get_outcomes(records, condition) == (expected, 0)


@pytest.mark.slow
@pytest.mark.parametrize("time_zone", ["Pacific/Auckland", "America/Los_Angeles"])
def test_times_are_in_utc(time_zone, command):
    new_year = 1_704_067_200
    records = [{"text": "a", "ts": new_year + seconds} for seconds in (-60, 60)]
    source = command.write("a.jsonl", jsonl(records))
    flags = command.flags(source, "--where=year(to_timestamp(ts)) = 2024", "--keep_fields=ts")
    result = command.wait(command.start(*flags, env=os.environ | {"TZ": time_zone}))
    assert result.column("ts") == [new_year + 60], result.printed


@pytest.mark.parametrize(
    "expression",
    [
        "age(ts::TIMESTAMP) > INTERVAL 1 DAY",
        "ts::TIMESTAMP > ago(INTERVAL 1 DAY)",
        "ts::TIMESTAMP < transaction_timestamp()",
        "ts::TIMESTAMP < CURRENT_TIMESTAMP",
        "ts::TIMESTAMP < localtimestamp",
        "ts::TIMESTAMP < pg_conf_load_time()",
        "ts != current_setting('TimeZone')",
    ],
)
def test_the_clock_and_the_machine_are_refused(expression, command):
    source = command.write("a.jsonl", jsonl([{"text": "a", "ts": "2020-01-01"}]))
    assert_refused(command(source, f"--where={expression}"), "--where", " uses ")


def test_the_age_between_two_fields_is_allowed():
    records = [{"n": n, "text": "a", "a": f"202{n}-01-01", "b": "2020-01-01"} for n in range(3)]
    assert get_outcomes(records, "year(age(a::TIMESTAMP, b::TIMESTAMP)) > 1") == ([2], 0)
