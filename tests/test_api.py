"""`tokenbeam.run`, `tokenbeam.tokenize` and `tokenbeam.open`."""

import functools
import inspect
import shutil
import subprocess
import sys

import apache_beam as beam
import datasets
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests import texts
from tests.command import ORACLE, TOKENIZER, ids_of, jsonl
from tests.records import CASES, generated
from tests.test_recipe_contract import tokenizer  # noqa: F401
from transforms import Tokenize, in_memory
from transforms.formats.reader import Reader

LINES = texts.prose(0, 50)
RECORDS = list(generated(60))
CONTAINERS = {
    "dicts": list,
    "pandas": lambda records: pd.DataFrame(records, index=range(len(records), 0, -1)),
    "pandas from Parquet": lambda records: pa.Table.from_pylist(records).to_pandas(),
    "polars": polars.DataFrame,
    "arrow": lambda records: pa.concat_tables([(t := pa.Table.from_pylist(records))[:7], t[7:]]),
    "datasets": lambda records: datasets.Dataset.from_list(records[::-1]).sort("n"),
}


def written(command, records, tokenizer=TOKENIZER, **options):  # noqa: F811
    source, output = command.write("a.jsonl", jsonl(records)), command.folder / "out"
    return tokenbeam.run(input=source, tokenizer=tokenizer, output=output, **options)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sampled
def test_tokenize_gives_what_the_command_writes(case, tokenizer, command):  # noqa: F811
    options = CASES[case] | {"keep_fields": ["n"], "padding": "longest", "batch_size": 16}
    written(command, RECORDS, tokenizer, **options)
    expected = pq.read_table(command.folder / "out/train")
    for name, container in CONTAINERS.items():
        found = tokenbeam.tokenize(container(RECORDS), tokenizer, **options)
        assert found.to_pylist() == expected.to_pylist(), name
        assert found.cast(expected.schema).equals(expected)


@pytest.mark.parametrize("pack", ["concat", "best_fit"])
def test_tokenize_packs_and_splits_as_the_command_does(pack, command):
    options = {"pack": pack, "max_length": 99, "validation_fraction": 0.3, "drop_last_row": True}
    written(command, LINES, **options)
    expected = [
        row | {"split": split}
        for split in ("train", "validation")
        for row in pq.read_table(command.folder / "out" / split).to_pylist()
    ]
    assert tokenbeam.tokenize(LINES, TOKENIZER, **options).to_pylist() == expected


@pytest.mark.slow
def test_many_blocks_keep_their_order_batches_and_indices(monkeypatch):
    monkeypatch.setattr(in_memory, "Reader", functools.partial(Reader, block_size=100_000))
    lines = [f"{n} {line}" for n, line in enumerate(texts.prose(1, 6000))]
    with pytest.warns(match=r"records: 1\. records\[5000\] "):
        table = tokenbeam.tokenize(
            [*lines[:5000], None, *lines[5000:]], TOKENIZER, padding="longest", max_rejected=1
        )
    ORACLE.enable_padding(pad_id=ORACLE.token_to_id("<pad>"))
    try:
        expected = [row for at in range(0, 6000, 1000) for row in ids_of(lines[at : at + 1000])]
    finally:
        ORACLE.no_padding()
    assert table["input_ids"].to_pylist() == expected


@pytest.mark.parametrize(
    "container",
    [tuple, iter, np.array, pd.Series, polars.Series, pa.array, lambda lines: {"text": lines}],
)
def test_a_column_of_strings_in_any_form(container):
    assert tokenbeam.tokenize(container(LINES), TOKENIZER)["input_ids"].to_pylist() == ids_of(LINES)


@pytest.mark.parametrize("empty", [[], pd.DataFrame({"text": []}), pa.table({"text": []})])
def test_no_records_give_no_rows(empty):
    expected = tokenbeam.tokenize(["a"], TOKENIZER)[:0]
    assert tokenbeam.tokenize(empty, TOKENIZER).equals(expected)


def test_a_frames_tool_calls_keep_their_own_keys_and_numbers(tokenizer, tmp_path):  # noqa: F811
    template = tmp_path / "a.jinja"
    template.write_text(
        "{% for m in messages %}<FCTX>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}</FCTX>"
        "{% endfor %}"
        "{% if add_generation_prompt %}<FCTX>assistant\n{% endif %}"
    )
    calls = [[{"function": {"name": "f", "arguments": a}}] for a in ({"x": 1}, {"y": 0, "x": 1.5})]
    replies = [{"role": "assistant", "content": "", "tool_calls": each} for each in calls]
    records = [{"m": [{"role": "user", "content": "Go"}, reply]} for reply in replies]
    options = {"messages_field": "m", "chat_template": template}
    expected = tokenbeam.tokenize(records, tokenizer, **options)
    assert tokenbeam.tokenize(pd.DataFrame(records), tokenizer, **options).equals(expected)
    calls[0][0]["function"]["arguments"]["x"] = ["a", "b"]
    expected = tokenbeam.tokenize(records, tokenizer, **options)
    calls[0][0]["function"]["arguments"]["x"] = np.array(["a", "b"])
    assert tokenbeam.tokenize(pd.DataFrame(records), tokenizer, **options).equals(expected)


def test_the_values_of_arrays_and_frames_are_not_spelled_as_python_prints_them():
    record = {"text": "a", "e": np.arange(2000) / 8, "n": np.int64(3), "day": pd.NaT}
    (row,) = tokenbeam.tokenize([record], TOKENIZER, keep_fields="e,n,day").to_pylist()
    assert (row["e"], row["n"], row["day"]) == (record["e"].tolist(), 3, None)
    frame = pd.DataFrame({"p": pd.period_range("2020-01", periods=1, freq="M"), "id": "x"})
    table = tokenbeam.tokenize(frame.set_index("id"), TOKENIZER, text_field="{id} {p}")
    assert table["input_ids"].to_pylist() == ids_of(["x 2020-01"])


def test_a_datasets_transform_is_applied():
    rows = datasets.Dataset.from_dict({"text": ["a"]}).with_transform(lambda _: {"text": ["B"]})
    assert tokenbeam.tokenize(rows, TOKENIZER)["input_ids"].to_pylist() == ids_of("B")


@pytest.mark.parametrize("streams", [False, True])
def test_class_names_come_from_a_dataset(streams):
    rows = datasets.Dataset.from_dict({"text": ["a", "b"], "y": ["yes", "no"]})
    rows = rows.class_encode_column("y")
    rows = rows.to_iterable_dataset().with_format("pandas") if streams else rows
    table = tokenbeam.tokenize(rows, TOKENIZER, label_field="y")
    assert table["labels"].to_pylist() == [1, 0]
    assert datasets.Dataset(table).features["labels"].names == ["no", "yes"]


@pytest.mark.parametrize("container", [list, pd.DataFrame])
def test_a_bad_record_raises_with_its_index(container):
    records = container([{"text": "a"}, {"text": float("nan")}, {"text": "b"}])
    with pytest.raises(tokenbeam.RejectedError, match=r"records\[1\] has") as raised:
        tokenbeam.tokenize(records, TOKENIZER)
    assert raised.value.dataset["input_ids"].to_pylist() == ids_of("ab")


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ("one text", {}, "not one str"),
        ({"text": "one"}, {}, "not one dict"),
        (polars.LazyFrame({"text": ["a"]}), {}, "not one LazyFrame"),
        (datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": ["a"]})), {}, "'train'"),
        (pd.DataFrame({"body": ["a"], "n": [1]}), {}, "fields present: 'body', 'n'"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), {}, "two columns"),
        ({"text": ["a"], "n": []}, {}, "different lengths"),
        ([{"body": "a"}] * 2, {}, "fields present: 'body'"),
        ([{"text": "a"}], {"keep_fields": ["di"]}, "'di'"),
        (["a"], {"max_lenght": 9}, "Did you mean max_length"),
        (["a"], {"tokenizer": ORACLE}, "save_pretrained"),
    ],
)
def test_a_mistake_is_named(records, options, message):
    with pytest.raises((tokenbeam.UsageError, TypeError), match=message):
        tokenbeam.tokenize(records, **{"tokenizer": TOKENIZER} | options)


def test_a_tokenizer_that_is_saved_again_is_loaded_again(folders, tmp_path):
    for source in (TOKENIZER, *folders["wordpiece-minimal"].glob("*.json")):
        shutil.copyfile(source, tmp_path / "tokenizer.json")
        assert tokenbeam.tokenize(["hello"], tmp_path).equals(tokenbeam.tokenize(["hello"], source))


def test_run_takes_a_job_file_and_keywords_and_reports_progress(command, capsys):
    config = command.write("job.toml", f"tokenizer = '{TOKENIZER}'\nmax_length = 3\nseed = 1")
    inputs = {"train": [command.write("a.txt", "one two")], "test": command.write("b.txt", "x")}
    seen, output = [], command.folder / "out"
    options = {"max_length": 50, "direct_num_workers": 1, "on_progress": seen.append}
    dataset = tokenbeam.run(config, input=inputs, output=output, **options)
    assert (dataset.decode(0), dataset.decode(-1, "test")) == ("<s>one two</s>", "<s>x</s>")
    assert (dataset.manifest["settings"]["seed"], seen[-1].done, seen[-1].total) == (1, 8, 8)
    assert tuple(capsys.readouterr()) == ("", "")
    with pytest.raises(tokenbeam.UsageError, match="Did you mean max_length"):
        tokenbeam.run(config, input=inputs, output=output, max_lenght=5)
    with pytest.raises(tokenbeam.UsageError, match="input is missing"):
        tokenbeam.run(output=output)


def test_runs_error_has_the_dataset(command):
    with pytest.raises(tokenbeam.RejectedError) as raised:
        written(command, ["a", "b", {"text": 1}])
    assert raised.value.dataset.splits["train"]["rows"] == 2
    details = f"{command.folder}/out/rejected. The first: a.jsonl:3: The record has 1 in"
    assert details in str(raised.value)


@pytest.mark.parametrize("kind", ["parquet", "arrow", "megatron"])
@pytest.mark.sampled
def test_a_published_dataset_opens_without_its_state(kind, command):
    written(command, LINES, output_format=kind, shard_size="8kB")
    shutil.rmtree(command.folder / "out/.state")
    dataset = tokenbeam.open((command.folder / "out").rename(command.folder / "v[1]"))
    assert list(dataset.to_datasets()["train"]["input_ids"]) == ids_of(LINES)
    assert list(map(dataset.decode, range(50))) == [f"<s>{line}</s>" for line in LINES]
    with pytest.raises(IndexError):
        dataset.decode(50)


def test_decode_leaves_padding_out_and_shows_what_is_learned(command):
    options = {"prompt_field": "q", "completion_field": "a", "padding": "max_length"}
    dataset = written(command, [{"q": "Why?", "a": " So."}], max_length=30, **options)
    row = dataset.to_datasets()["train"].with_format("numpy")[0]
    assert dataset.decode(0) == dataset.decode(row) == "<s>Why? So.</s>"
    assert dataset.decode(row, column="labels") == " So.</s>"


@pytest.mark.slow
def test_the_process_is_left_as_it_was(folders, command):
    """In a new one, as a first import is what changes most."""
    script = """
import csv, gc, logging, os, random, signal, sys, threading, time

def state():
    root = logging.root
    return {
        "logging": (list(root.handlers), root.level, root.manager.disable),
        "verbosity": logging.getLogger("transformers").getEffectiveLevel(),
        "environment": {k: v for k, v in os.environ.items() if "TRANSFORMERS" in k or "HF_" in k},
        "hooks": (sys.excepthook, threading.excepthook, sys.stdout, sys.stderr),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "others": (csv.field_size_limit(), random.getstate(), gc.get_threshold(), os.getcwd()),
    }

os.environ.pop("TRANSFORMERS_VERBOSITY")
before = state()
import tokenbeam
tokenbeam.tokenize(["a"] * 9, sys.argv[1])
assert "apache_beam" not in sys.modules
tokenbeam.run(input="a.csv", tokenizer=sys.argv[1], output="out").decode(0)
changed = [name for name, value in state().items() if value != before[name]]
assert not changed, changed
"""
    command.write("a.csv", "text\none\n")
    folder = shutil.copytree(folders["bert-cased"], command.folder / "new")
    (folder / "special_tokens_map.json").write_text("{}" + " " * len(str(folder)))
    ended = subprocess.run(
        [sys.executable, "-c", script, folder], cwd=command.folder, capture_output=True, text=True
    )
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")


@pytest.mark.slow
def test_run_works_under_ipython(command):
    job = f"input='{command.write('a.txt', 'a')}', tokenizer='{TOKENIZER}', output='out'"
    cell = f"import tokenbeam; print(tokenbeam.run({job}).decode(0))"
    shell = sys.executable, "-m", "IPython", "--ipython-dir=.", "--no-term-title", "-c", cell
    assert subprocess.check_output(shell, cwd=command.folder, text=True) == "<s>a</s>\n"


@pytest.mark.parametrize("frame", [pd.DataFrame, polars.DataFrame, pa.table])
def test_a_frame_given_to_beam_create_is_refused(frame):
    rows = frame({"id": ["1", "2"], "Text": ["a", "b"]})
    with pytest.raises(tokenbeam.UsageError, match="to_dict"):
        beam.Pipeline("FnApiRunner") | beam.Create(rows) | Tokenize(TOKENIZER)
    names = beam.Pipeline("FnApiRunner") | beam.Create(["text", "code"])
    assert names | beam.Map(str.upper) | Tokenize(TOKENIZER)


def test_a_signature_can_be_read_without_the_library_that_it_names():
    assert "DatasetDict" in str(inspect.signature(tokenbeam.Dataset.to_datasets))


LABELLED = [{"text": "a", "y": "pos"}, {"text": "b", "y": "neg"}]


def callers(command):
    """Each takes options, and gives the labels of `LABELLED` or the names that they follow."""
    return [
        lambda **given: tokenbeam.tokenize(LABELLED, TOKENIZER, **given)["labels"].to_pylist(),
        lambda **given: list(written(command, LABELLED, **given).to_datasets()["train"]["labels"]),
        lambda **given: list(Tokenize(TOKENIZER, **given).settings.recipe.label_names),
    ]


def test_a_list_may_be_any_ordered_iterable(command):
    names = ["neg", "pos"]
    for container in (
        *(iter, np.array, pd.Series, pd.Index, pd.Categorical, polars.Series, pa.array),
        lambda names: pd.Series(names).unique(),
        lambda names: dict.fromkeys(names).keys(),
    ):
        found = [call(label_field="y", label_names=container(names)) for call in callers(command)]
        assert found == [[1, 0], [1, 0], names]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_names": {"neg", "pos"}}, "label_names is a set"),
        ({"label_names": {0: "neg", 1: "pos"}}, "label_names must be a list, not a mapping"),
        ({"label_names": pd.Series(["neg", None]).unique()}, "missing value"),
        ({"label_names": np.array([["neg"], ["pos"]])}, "a list with a list in it"),
        ({"label_names": pd.DataFrame({"y": ["neg", "pos"]})}, "whole DataFrame"),
        ({"label_names": datasets.ClassLabel(names=["neg", "pos"])}, "label_names .*ClassLabel"),
        ({"truncation": True}, "one of none, longest_first"),
        ({"padding": True}, "one of none, longest, max_length"),
    ],
)
def test_a_value_that_would_be_misread_is_refused(options, message, command):
    for call in callers(command):
        with pytest.raises(tokenbeam.UsageError, match=message):
            call(label_field="y", **options)


def test_run_takes_paths_and_not_data(tmp_path):
    rows = datasets.Dataset.from_list(records := [{"text": "private"}])
    frames = [make(records) for make in (pd.DataFrame, polars.DataFrame, pa.Table.from_pylist)]
    streamed, splits = rows.to_iterable_dataset(), datasets.DatasetDict(train=rows)
    for data in (records, rows, streamed, splits, *frames):
        for options in ({"input": data}, {"source": [{"input": data}]}):
            with pytest.raises(tokenbeam.UsageError, match=r"takes paths.*\.tokenize") as raised:
                tokenbeam.run(tokenizer=TOKENIZER, output=tmp_path, **options)
            assert "private" not in str(raised.value)


@pytest.mark.parametrize("container", [list, pd.DataFrame])
@pytest.mark.parametrize(
    ("label", "names", "advice"),
    [
        (-1, "a,b", "leave --label_field out"),
        (0.5, "a,b", "--label_type float"),
        (0.5, None, "--label_type float"),
        (["a"], "a,b", "--label_type multi"),
        (["a"], None, "--label_type multi"),
    ],
)
def test_labels_that_are_no_classes_get_their_remedy(label, names, advice, container):
    records = container([{"text": "a", "y": label}] * 3)
    with pytest.raises(tokenbeam.TokenbeamError) as raised:
        tokenbeam.tokenize(records, TOKENIZER, label_field="y", label_names=names)
    assert str(raised.value).count(advice) == 1
    assert "max_rejected" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({}, "--text_field"),
        ({"text_field": "Q: {q}"}, "--text_field"),
        ({"messages_field": "m"}, "--messages_field"),
        ({"named_text": {"a": "q"}}, "--named_text"),
        (
            {"text_field": "body", "label_field": "y", "label_type": "float"},
            "--label_field",
        ),
    ],
)
def test_a_missing_field_is_told_its_own_flag(options, flag, tokenizer, command):  # noqa: F811
    records = [{"body": "a"}] * 2
    for call in (tokenbeam.tokenize, functools.partial(written, command)):
        with pytest.raises(tokenbeam.UsageError, match=rf"Name another with {flag}\.$"):
            call(records, tokenizer, **options)
