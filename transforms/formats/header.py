"""Finds the header of a CSV or TSV, with its separator and the columns that a job needs."""

import contextlib
import csv
import statistics

from transforms.core.errors import RecordError, UsageError
from transforms.formats import streams
from transforms.formats.fields import NAME_ANOTHER, AbsentError, Fields, no_field, required, step
from transforms.formats.quoting import Header

_SEPARATORS = ",\t;|"


def folded(cells: list[str]) -> set[str]:
    return {cell.strip().casefold() for cell in cells}


def is_header(text: str, cells: list[str], names: set[str], fields: Fields) -> bool:
    """Whether another file begins here, perhaps with its columns in another order."""
    if text.startswith(streams.BOM):
        return not folded(cells).isdisjoint(names | folded(required(fields)))
    return len(names) > 1 and cells[0][:99].strip().casefold() in names and folded(cells) == names


def places_of(source: str, names: list[str], fields: Fields) -> dict[str, int]:
    """By name, the columns that hold the fields. A dotted one may lie in a cell of JSON."""
    found = {}
    try:
        for path in fields:
            with contextlib.suppress(AbsentError):
                found[path] = step(path, names)[0]
    except RecordError as error:
        raise UsageError(f"The header of {source} {error}.") from error
    if missing := [path for path in required(fields) if path not in found]:
        raise UsageError(f"A header in {source} {no_field(missing[0], names)}. {NAME_ANOTHER}")
    if twice := [name for name in found.values() if names.count(name) > 1]:
        raise UsageError(f"{source} has two columns named {twice[0]!r}. Rename one.")
    return {name: names.index(name) for name in found.values()}


def is_blank(line: str, header: Header) -> bool:
    rest = line.strip(f"{header.separator} \t\r\n{streams.BOM}")
    return not rest or (len(header.names) > 1 and not rest.strip(f'"{header.separator}'))


def find_header(source: str, top: list[str], fields: Fields, usual: str) -> Header:
    """The first line that names every field, provided that all above it look like a title."""
    readings = [_widest_reading(top, number + 1, usual) for number in range(len(top))]
    filled = [sum(map(bool, map(str.strip, reading.names))) for reading in readings]
    for header, cells in zip(readings, filled, strict=True):
        # A line above that is as full is a row of the table, and a cell here only happens to match.
        rows = (
            n
            for n in range(header.start - 1)
            if readings[n].separator == header.separator and ", " not in top[n]
        )
        names = folded(header.names)
        has_all = all({path, path.partition(".")[0]} & names for path in folded(required(fields)))
        if has_all and all(filled[n] < max(cells, 2) for n in rows):
            return header
    usual_width = statistics.mode(len(reading.names) for reading in readings if reading.names)
    likely = next(reading.names for reading in readings if len(reading.names) == usual_width)
    missing = min(required(fields), key=likely.__contains__)
    raise UsageError(f"The header of {source} {no_field(missing, likely)}. {NAME_ANOTHER}")


def _widest_reading(top: list[str], number: int, usual: str) -> Header:
    lines = [line[: 2**20] for line in top[number - 1 :]]

    def reading(mark: str) -> Header:
        reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
        try:
            names, count = next(reader), reader.line_num  # A quoted name may have a line break.
        except csv.Error:
            names, count = next(csv.reader(lines[:1], delimiter=mark, skipinitialspace=True)), 1
        is_spaced = 0 < lines[0].count(mark) == lines[0].count(f"{mark} ")
        is_quoted = f'{mark}"' in mark + lines[0]
        last_line = number + count - 1
        # Python's `csv` on Windows can end rows in CR CR LF, which is here a CR and an empty line.
        is_before_crlf = top[last_line : last_line + 1] == ["\r\n"]
        ends_in_return = top[last_line - 1].endswith("\r") and not is_before_crlf
        return Header(number, last_line, mark, names, is_spaced, is_quoted, ends_in_return)

    return max(map(reading, usual + _SEPARATORS), key=lambda header: len(header.names))
