"""Splits lines into rows of cells, and decides once for a TSV whether its quotes are text.

pandas and spreadsheets quote a TSV as they do a CSV. Many other tools never quote, and leave a
text's own quotes as they are.
"""

import collections
import csv
import itertools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from transforms.core.errors import UsageError
from transforms.formats.streams import BOM

Quoting = Literal["csv", "none"]
Row = tuple[list[str], list[str] | csv.Error]
"""Its lines, and its cells."""

# Python's `csv` ends a row at every CR. No decoded text has this high surrogate.
_RETURN_PLACEHOLDER = "\ud80d"
_LOOK_AHEAD = 2**23  # Characters.
_MAJORITY = 4  # Times the evidence for the other reading.
_OPENS_QUOTE = re.compile(rf'(^{BOM}?|\t)"')
_CELL = r'(?:"(?:[^"]++|"")*+"|[^"\t]*+)'
_AS_A_WRITER_QUOTES = re.compile(rf"{BOM}?{_CELL}(?:\t{_CELL})*+[\r\n]*")


class Header(NamedTuple):
    start: int
    line: int  # The last of its lines.
    separator: str
    names: list[str]
    is_spaced: bool  # A space follows every separator, and so is no part of any text.
    is_quoted: bool
    ends_in_return: bool = False  # Its line end is a lone CR, so a lone CR ends every row.


def normalize_line_ends(cell: str, header: Header) -> str:
    """Return a cell of `rows` with each line end as LF, and with any other CR as it was."""
    if header.ends_in_return:
        return cell.replace("\r\n", "\n").replace("\r", "\n")
    return cell.replace("\r", "").replace(_RETURN_PLACEHOLDER, "\r")


def known(header: Header, given: Quoting | None) -> Quoting | None:
    """None if only the rows can show it."""
    return given or ("csv" if header.separator != "\t" or header.is_quoted else None)


def rows(source: str, lines: Iterator[str], header: Header, given: Quoting | None) -> Iterator[Row]:
    if quoting := known(header, given):
        yield from _split(lines, header, quoting)
        return
    ahead: list[str] = []
    votes: collections.Counter[Quoting | None] = collections.Counter()

    def until_a_quote_opens() -> Iterator[str]:
        for line in lines:
            if '"' in line and _OPENS_QUOTE.search(line):
                ahead.append(line)
                return
            votes["none"] += '"' in line
            votes[None] += 1
            yield line

    yield from _split(until_a_quote_opens(), header, "none")  # Both readings agree on these.
    if not ahead:
        return
    first, size = header.line + votes[None] + 1, 0
    while size < _LOOK_AHEAD and (line := next(lines, "")):
        ahead.append(line)
        size += len(line)
    for raw, cells in _split(iter(ahead), header, "csv"):
        if size >= _LOOK_AHEAD and votes["csv"] and "end of data" in str(cells):
            break  # The rest of this row is beyond what was looked at.
        votes[_evidence(raw, cells, len(header.names))] += 1
    chosen: Quoting = "csv" if votes["csv"] > votes["none"] else "none"
    if votes[chosen] <= _MAJORITY * min(votes["csv"], votes["none"]):
        raise UsageError(
            f"{source} can be read in two ways from line {first}, {ahead[0][:60]!r}. Give "
            "--quoting=csv if quotes enclose its cells, as pandas and spreadsheets write them, "
            "or --quoting=none if they are a part of the text."
        )
    yield from _split(itertools.chain(ahead, lines), header, chosen)


def _evidence(raw: list[str], cells: list[str] | csv.Error, width: int) -> Quoting | None:
    """The reading that a row speaks for, if only one explains it."""
    if '"' not in raw[0] or '\\"' in raw[0]:  # Neither reading knows Spark's escapes.
        return None
    fits_bare = [line.count("\t") == width - 1 for line in raw if line.strip()]
    if isinstance(cells, csv.Error) or len(cells) != width:
        return "none" if fits_bare[0] else None
    if 2 * sum(fits_bare) <= len(fits_bare):
        return "csv"
    if not _AS_A_WRITER_QUOTES.fullmatch(text := "".join(raw)):
        return "none"
    return "csv" if '""' in text else None


def _escape_returns(line: str) -> str:
    """Replace every CR that is not part of the line's end."""
    content = line.rstrip("\r\n")
    return content.replace("\r", _RETURN_PLACEHOLDER) + line[len(content) :]


def _split(lines: Iterator[str], header: Header, quoting: Quoting) -> Iterator[Row]:
    """A stray quote spoils its own line, not those that follow."""
    again: collections.deque[str] = collections.deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            if not header.ends_in_return and "\r" in line:
                line = _escape_returns(line)
            yield line.removeprefix(BOM) if len(taken) == 1 else line

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(
            feed(),
            delimiter=header.separator,
            skipinitialspace=header.is_spaced,
            quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
            strict=True,
        )

    reader = new_reader()
    while True:
        cells: list[str] | csv.Error
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells, reader = error, new_reader()
        yield taken.copy(), cells
        taken.clear()
