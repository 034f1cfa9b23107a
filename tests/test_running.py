"""The function that runs a job: silent, with coded errors, and leaving the process as it was."""

import logging
import math
import re
import signal
import threading

import pytest
from apache_beam.runners.worker import sdk_worker

from pipeline import options, running
from pipeline.job import Job
from pipeline.observer import Observer
from tests.command import assert_refused, jsonl
from tests.services import ROOT
from tests.test_review import faulty_engine  # noqa: F401
from transforms.core.errors import TokenbeamError


def job_of(command, source, *flags):
    return Job.of(options.parse(command.flags(source, *flags)))


def hooks():
    loggers = logging.getLogger(), logging.getLogger("apache_beam.runners")
    return (
        threading.excepthook,
        vars(sdk_worker).get("print"),
        [(list(each.handlers), each.propagate, each.level) for each in loggers],
        list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM, signal.SIGIO))),
    )


def test_it_returns_the_dataset_and_tells_only_its_observer(command, capsys):
    class Listener(Observer):
        progress_seconds = 0

        def progress(self, progress, is_last):
            self.last = progress.done, progress.total, is_last

    source, before, listener = command.write("a.txt", "one\ntwo\n"), hooks(), Listener()
    job = job_of(command, source)
    assert running.run(job, listener).manifest["counts"]["rows"] == 2
    assert running.run(job).decode(1) == "<s>two</s>"
    assert (listener.last, hooks(), tuple(capsys.readouterr())) == ((8, 8, True), before, ("", ""))
    assert Observer.progress_seconds == math.inf


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("b.txt.gz", b"\x1f\x8b\x08\0", "input"),
        ("b.jsonl", jsonl([{"body": "a"}] * 3), "usage"),
        ("b.jsonl", jsonl(["a", {"text": 1}]), "rejected"),
        ("b.txt", "Q", "mismatch"),
    ],
)
@pytest.mark.usefixtures("faulty_engine")
def test_a_workers_error_comes_back_with_its_code(
    name, content, code, command, capsys, monkeypatch
):
    monkeypatch.setattr("transforms.tokenizer.guard._SHARE", 1e6)
    command.write("in/a.txt", "sound")
    before = hooks()
    with pytest.raises(TokenbeamError) as raised:
        running.run(job_of(command, command.write(f"in/{name}", content).parent))
    assert (raised.value.code, hooks(), tuple(capsys.readouterr())) == (code, before, ("", ""))
    assert "while running" not in str(raised.value)


def test_a_resumed_job_samples_no_kept_types(command, monkeypatch):
    source = command.write("a.jsonl", jsonl([{"text": "a", "n": 1}]))
    command(source, "--keep_fields=n")
    monkeypatch.delattr("transforms.formats.sampling.fitted")
    assert command(source, "--keep_fields=n").column("n") == [1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt_field=a"], "--prompt_field needs --completion_field, or --chosen_field and"),
        (["--completion_field=a"], "--completion_field needs --prompt_field."),
        (["--words_field=a"], "--words_field needs --tags_field."),
        (["--label_names=a,b"], "--label_names needs --label_field, or --words_field and"),
        (["--answers_field=a"], "--answers_field needs --pair_field."),
        (["--id_field=key"], "--id_field needs --answers_field and --pair_field."),
        (["--messages_field=m", "--text_field=a"], "cannot be combined with --text_field"),
        (["--label_field=y", "--target_field=t"], "cannot be combined with --label_field"),
        (["--chosen_field=a", "--rejected_field=b", "--completion_field=c"], "cannot be combined"),
        (["--label_field=y", "--label_type=float", "--label_names=a"], "has no classes"),
        (["--prompt_field=a", "--completion_field=b", "--as_chat"], "needs a chat template"),
        (
            ["--chosen_field=a", "--rejected_field=b", "--columns=chosen_ids"],
            "include rejected_ids",
        ),
    ],
)
def test_a_flag_that_would_be_passed_over_is_refused(flags, message, command):
    assert_refused(command(command.write("a.jsonl", "no JSON"), *flags), message)
    assert not (command.folder / "out").exists()


def test_the_manual_lists_every_code_of_a_rejection():
    source = "".join(path.read_text() for path in (ROOT / "transforms").rglob("*.py"))
    calls = r'(?:RecordError\(|Reason\(|\.add\([^"]*?,)\s*"([a-z_]+)",\s*(?:f?"|lambda|\()'
    codes = {*re.findall(calls, source), "missing_field", "wrong_type", "not_a_record"}
    page = (ROOT / "docs" / "output.md").read_text()
    assert len(codes) > 12
    assert [code for code in sorted(codes) if f"`{code}`" not in page] == []
