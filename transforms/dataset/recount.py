"""Counts a committed unit's records again, to find rows that are missing or doubled."""

import collections

from transforms.encoding.elements import read_blocks
from transforms.encoding.sources import Source
from transforms.encoding.tasks import WorkUnit, plan_tasks
from transforms.state.records import CommitRecord
from transforms.tokenizer.encoder import text_bytes


def find_count_difference(unit: WorkUnit, commit: CommitRecord, source: Source) -> str | None:
    """Describe how the unit's files, as they are read now, differ from its commit record."""
    recipe = source.settings.recipe
    stored = commit.counts
    # Text is counted as it is tokenized, so a template's text counts, and an unused record's not.
    compares_text = recipe.patterns and not (
        stored["records_rejected"] or stored["records_filtered"]
    )
    current = collections.Counter[str]()
    for task in plan_tasks(unit, source.reader):
        for block in read_blocks(task, source.reader):
            current.update(block.counts)
            if compares_text and len(table := block.table):
                current["text_bytes"] += sum(text_bytes(p.fill(table)) for p in recipe.patterns)
    comparisons = {
        "records": [
            counts["records_read"] - counts["records_blank"] for counts in (stored, current)
        ]
    }
    if compares_text:
        comparisons["bytes of text"] = [stored["text_bytes"], current["text_bytes"]]
    subject = unit.inputs[0].url
    if len(unit.inputs) > 1:
        subject += " and the files read with it"
    for noun, (stored_count, current_count) in comparisons.items():
        if stored_count != current_count:
            return (
                f"{subject} gave {stored_count:,} {noun} when it was read, "
                f"but has {current_count:,}."
            )
    return None
