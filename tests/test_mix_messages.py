"""What a mix says about its sources."""

import re

import pytest

from tests.command import assert_refused
from tests.test_mixes import job


@pytest.mark.slow
def test_the_budget_that_is_offered_can_be_pasted(command):
    refused = job(command, "--max_tokens=300k")
    (offered,) = re.findall(r"lower max_tokens to (\S+), ", refused.printed)
    assert offered.isdigit() and job(command, f"--max_tokens={offered}").status == 0


def test_a_source_without_tokens_points_to_its_where(command):
    source = command.write("a.txt", "a\nb")
    assert_refused(command(source, "--max_tokens=1", "--where=text = 'c'"), "Its where may")


def test_each_sources_validation_tokens_are_shown(command):
    result = job(command, "--validation_fraction=0.2")
    tokens = [source["validation_tokens"] for source in result.manifest["sources"]]
    assert all(tokens) and sum(tokens) == result.manifest["splits"]["validation"]["tokens"]
    for text in (result.printed, (result.output / "README.md").read_text()):
        assert all(f" {count:,} " in text for count in tokens)
