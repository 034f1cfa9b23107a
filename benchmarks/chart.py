"""Draws the `encode` table as bars."""

from pathlib import Path
from typing import Any

from benchmarks.encoding import ENGINES


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    families = list(dict.fromkeys(row["Family"] for row in rows))
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    colours = dict(
        zip(
            ENGINES, ["#0b57d0", "#444444", "#8a8a8a", "#d9822b", "#2f8f5b", "#b58ac9"], strict=True
        )
    )
    bars = {}
    for family, axes in zip(families, figure.subplots(1, len(families), sharey=True), strict=True):
        own = [row for row in rows if row["Family"] == family]
        engines = [engine for engine in ENGINES if own[0][engine]]
        for place, engine in enumerate(engines):
            rates = [float(row[engine].split()[0]) for row in own]
            bars[engine] = axes.bar(
                [n + place / 6 for n in range(len(own))], rates, 1 / 6.5, color=colours[engine]
            )
        axes.set_xticks(
            [n + (len(engines) - 1) / 12 for n in range(len(own))],
            [row["Corpus"] for row in own],
            fontsize=8,
        )
        axes.set_title(family, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("MB/s on one core")
    figure.legend(bars.values(), bars, loc="outside lower center", ncols=len(bars), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tokenbeam"}):
        figure.savefig(path, metadata={"Date": None})
