"""The manual's examples print what it shows, its links lead somewhere, and it has every flag."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pipeline.options import OPTIONS
from tests.command import Result
from tests.services import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = "local", "flink", "spark", "prism-run"
EXAMPLE = re.compile(
    r"(?:<!-- (?P<kind>not run|marked): (?P<marker>.*?) -->\n)?"
    r"```(?P<language>sh|python)\n(?P<code>(?s:.*?))```"
    r"(?:\n\n```text\n(?P<output>(?s:.*?))```)?"
)


def examples_of(page):
    found = EXAMPLE.finditer(page.read_text(encoding="utf-8"))
    return [each for each in found if each["kind"] != "not run"]


def pages_with_examples():
    for page in PAGES:
        if found := examples_of(page):
            marks = [getattr(pytest.mark, each["marker"]) for each in found if each["marker"]]
            group = [pytest.mark.xdist_group("extras")] * bool(marks)  # Go builds share a cache.
            yield pytest.param(page, id=page.name, marks=[pytest.mark.hub, *marks, *group])


def shows(shown, printed):
    """Each line that is shown was printed, in that order. `...` stands for any text in a line."""
    lines = iter(printed.splitlines())
    patterns = (
        ".*".join(map(re.escape, line.rstrip().split("..."))) for line in shown.splitlines()
    )
    wanted = (pattern for pattern in patterns if pattern not in ("", ".*"))
    return all(any(re.fullmatch(each, line.rstrip()) for line in lines) for each in wanted)


def test_output_that_differs_is_noticed():
    assert shows("a ... c\n...\ne", "a b c\nd\ne\n")
    assert not any(shows(shown, "a b c\nd\n") for shown in ("a b", "d\na b c", "d\nd", "a ... d"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_starts_with_an_example_and_its_output(page):
    first = EXAMPLE.search(text := page.read_text(encoding="utf-8"))
    assert first["output"]
    assert "\n## " not in text[: first.start()]
    assert first["kind"] != "not run"


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_examples_print_what_is_shown(page, tmp_path, folders):
    for folder in ("configs", "deploy"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("target"))
    shutil.copy(folders["indicbart"] / "spiece.model", tmp_path)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for example in examples_of(page):
        program = ["bash", "-ec"] if example["language"] == "sh" else [sys.executable, "-c"]
        with tempfile.TemporaryFile("w+") as log:  # A server left running would hold a pipe open.
            status = subprocess.call(
                [*program, example["code"]],
                cwd=tmp_path,
                env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
                stdout=log,
                stderr=log,
            )
            log.seek(0)
            printed = log.read()
        assert status == 0, printed
        assert shows(example["output"] or "", printed), f"{example['code']}\n{printed}"
    if page.name == "runners.md":
        local, *others = (Result(0, "", tmp_path / "out" / name) for name in RUNNERS)
        assert [each.published for each in others] == [local.published] * 3
        assert [each.manifest for each in others] == [local.manifest] * 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_options_page_has_every_flag_and_no_other():
    page = (ROOT / "docs" / "options.md").read_text(encoding="utf-8").replace("&lt;", "<")
    listed = re.findall(r"(?m)^\| `--(\w+)` \|.*\| (.*) \|$", page)
    assert listed == [(name, option.help) for name, option in OPTIONS.items()]


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(
        r"(?m)^python3\.14 .*pytest.*$", (ROOT / "README.md").read_text(encoding="utf-8")
    )
    assert command in (ROOT / ".ci" / "run").read_text()
