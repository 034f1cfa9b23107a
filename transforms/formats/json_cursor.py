"""Walks through JSON a value at a time, so that a file need not fit in memory."""

import io
import json
import re
from collections.abc import Iterator

from transforms.core.errors import InputError
from transforms.core.objects import LENIENT_JSON
from transforms.formats.records import MAX_RECORD_BYTES, Item

_CHUNK = 2**20
_SPACES = " \t\n\ufeff"
_SPACE = re.compile(f"[{_SPACES}]*")


class Cursor:
    """`passed` counts the characters that it has gone past."""

    def __init__(self, file: io.TextIOWrapper) -> None:
        self.line, self.passed = 1, 0
        self._file, self._text, self._at = file, "", 0

    def elements(self) -> Iterator[Item]:
        """Those of the array that comes next."""
        return (self.value() for _ in self._parts("[", "]"))

    def keys(self) -> Iterator[str]:
        """Those of the object that comes next. The caller reads the value after each."""
        for _ in self._parts("{", "}"):
            key = self.value()
            if not isinstance(key.value, str):
                raise InputError(f"line {key.line} is not valid JSON: a key must be a string")
            self._expect(":")
            yield key.value

    def peek(self) -> str:
        """The next character that is not a space; "" at the end."""
        if (char := self._text[self._at : self._at + 1]) not in _SPACES:  # The usual case.
            return char
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Item:
        self.peek()
        while True:
            try:
                value, end = LENIENT_JSON.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = (
                    error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                )
                if may_be_cut and self._read_more():
                    continue
                line = self.line + self._text.count("\n", self._at, error.pos)
                raise InputError(f"line {line} is not valid JSON: {error.msg}") from error
            if end < len(self._text) - 2 or not self._read_more():  # A number may go on.
                item = Item(self.line, self._text[self._at : end], value)
                self._advance(end)
                return item

    def _parts(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        more = self.peek() != closing or not self._expect(closing)
        while more:
            yield
            more = self._expect(f",{closing}") == ","

    def _expect(self, marks: str) -> str:
        mark = self.peek()
        if not mark or mark not in marks:
            found = repr(mark) if mark else "the end of the file"
            raise InputError(f"line {self.line} has {found} where JSON needs one of {marks!r}")
        self._at, self.passed = self._at + 1, self.passed + 1
        return mark

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at, self.passed = to, self.passed + to - self._at

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD_BYTES:
            raise InputError(
                f"the element on line {self.line} is over {MAX_RECORD_BYTES // 2**20} MiB"
            )
        if more := self._file.read(max(_CHUNK, min(held, MAX_RECORD_BYTES + 16 - held))):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
