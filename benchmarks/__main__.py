"""Installs the peers, builds the corpora, runs everything side by side and prints the tables."""

import argparse
import re
from pathlib import Path

from benchmarks import (
    calls,
    chart,
    command,
    commit_protocol,
    components,
    encoding,
    scale,
    selection,
    streams,
    wide,
    workers,
)
from benchmarks.workspace import HERE, Workspace

SECTIONS = {
    "encode": encoding.run,
    "unusual": components.unusual,
    "offsets": components.offsets,
    "whole": command.whole,
    "per_byte": command.per_byte,
    "workers": workers.run,
    "chat": wide.chat,
    "start_up": command.start_up,
    "joining": command.joining,
    "tokenize": calls.run,
    "jobs": wide.jobs,
    "recipes": wide.recipes,
    "texts": wide.texts,
    "formats": wide.formats,
    "unsplit": wide.unsplit,
    "selection": selection.costs,
    "mix": selection.mix,
    "mix_memory": selection.memory,
    "scale": scale.run,
    "release": commit_protocol.compare_with_release,
    "growth": commit_protocol.measure_growth,
    "appends": commit_protocol.measure_appends,
    "requests": commit_protocol.count_requests,
    "watch": command.watching,
    "backlog": streams.backlog,
    "latency": streams.latency,
    "age": streams.age,
}
PAGE = HERE.parent / "docs" / "performance.md"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--work", type=Path, default=HERE / ".work", help="takes about 35 GB")
    parser.add_argument("--repeats", type=int, default=3, help="of all but the slow peers' runs")
    parser.add_argument("--write", action="store_true", help=f"put the tables in docs/{PAGE.name}")
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)}")
    for section in given.sections or SECTIONS:
        print(f"\n## {section}\n")
        rows, lines = [], []
        for row in SECTIONS[section](Workspace(given.work.absolute()), given.repeats):
            for cells in ([] if rows else [row, ["---"] * len(row)]) + [row.values()]:
                lines.append(f"| {' | '.join(map(str, cells))} |")
                print(lines[-1], flush=True)
            rows.append(row)
        if given.write:
            table = "\n".join([f"<!-- {section} -->", *lines, ""])
            PAGE.write_text(re.sub(rf"<!-- {section} -->\n(\|.*\n)*", table, PAGE.read_text()))
            if section == "encode":
                chart.draw(rows, PAGE.with_name("encode.svg"))


if __name__ == "__main__":
    main()
