"""All that the command prints goes through here, so that no data can act on the terminal."""

import enum
import os
import sys
from collections.abc import Sequence
from typing import TextIO

from tqdm import tqdm


class Status(enum.IntEnum):
    DONE = 0
    FAILED = 1
    REFUSED = 2
    TOO_MANY_REJECTED = 3
    INTERRUPTED = 130


def printable(text: str) -> str:
    """The text, with control and direction characters written as escapes."""
    return "".join(
        char if char.isprintable() or char in "\u200c\u200d" else ascii(char)[1:-1] for char in text
    )


def say(*lines: str, colour: str | None = None) -> None:
    """`colour` is an ANSI code, used only on a terminal."""
    is_coloured = colour and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    _print(lines, sys.stdout, f"\x1b[{colour}m{{}}\x1b[0m\n" if is_coloured else "{}\n")


def tell(*lines: str) -> None:
    """For what is not a result: settings, progress, warnings and errors."""
    _print(lines, sys.stderr)


def size(count: float) -> str:
    return tqdm.format_sizeof(count, "B") if count >= 1000 else f"{count:.0f}B"


def share(part: float, whole: float) -> str:
    return f"{part / whole:.2%}" if whole else "0.00%"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Names on the left, and numbers on the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, others, strict=False)])
        for name, *cells in rows
    ]


def _print(lines: tuple[str, ...], stream: TextIO, form: str = "{}\n") -> None:
    text = "".join(form.format(printable(line)) for line in lines)
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()
