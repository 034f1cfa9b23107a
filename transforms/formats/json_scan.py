"""Finds named members in lines of JSON and unescapes their strings, without the GIL.

`pyarrow.json` cannot serve: one odd line fails its whole block, and unused fields must keep one
type. These kernels accept only what is plainly valid and leave every other line to Python.
"""

import numpy as np

from transforms.core.intrinsics import VECTOR_BYTES, bytes_between, copy, load, lowest_bit, store
from transforms.core.jit import inline, kernel
from transforms.core.ragged import Ragged
from transforms.formats.lines import skip_space

FAILED = -1

_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _DOT, _ZERO, _NINE, _E, _U = b'"\\,:-+.09eu'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_N = ord("n")
_LOWER_CASE = 0x20  # This bit also turns [ and ] into { and }.
_HIGH_SURROGATE, _LOW_SURROGATE = 0xD800 >> 10, 0xDC00 >> 10  # Without their ten bits of data.
_FNV_PRIME = 0x100000001B3
_MAX_DEPTH = 60  # The open brackets are the bits of one integer.


def _table(keys: bytes, values: bytes | list[int]) -> np.ndarray:
    table = np.full(256, FAILED, np.int64)
    table[list(keys)] = list(values)
    return table


_ESCAPED = _table(b'"\\/bfnrt', b'"\\/\b\f\n\r\t')
_HEX = _table(b"0123456789abcdefABCDEF", [*range(16), *range(10, 16)])
_WORDS = np.frombuffer(b"true false null ", np.uint8)
_WORD_AT = _table(b"tfn", [0, 5, 11])


@inline
def _is_escaped(text: np.ndarray, at: int) -> bool:
    start = at
    while load(text, start - 1) == _BACKSLASH:
        start -= 1
    return ((at - start) & 1) == 1


@inline
def _skip_string(text: np.ndarray, at: int, end: int) -> int:
    if at >= end or load(text, at) != _QUOTE:
        return FAILED
    for first in range(at + 1, end, VECTOR_BYTES):
        marks = bytes_between(text, first, _QUOTE, _QUOTE) | bytes_between(text, first, 0, 0x1F)
        while marks:
            mark = first + lowest_bit(marks)
            if mark >= end or load(text, mark) != _QUOTE:
                return FAILED
            if not _is_escaped(text, mark):
                return mark + 1
            marks &= marks - 1
    return FAILED


@inline
def _skip_digits(text: np.ndarray, at: int, end: int) -> int:
    start = at
    while at < end and _ZERO <= load(text, at) <= _NINE:
        at += 1
    return at if at > start else FAILED


@inline
def _skip_scalar(text: np.ndarray, at: int, end: int) -> int:
    word = load(_WORD_AT, load(text, at))
    if word != FAILED:
        while at < end and load(text, at) == _WORDS[word] and _WORDS[word] != 0x20:
            at, word = at + 1, word + 1
        return at if _WORDS[word] == 0x20 else FAILED
    at += load(text, at) == _MINUS
    at = at + 1 if load(text, at) == _ZERO else _skip_digits(text, at, end)
    if FAILED < at < end and load(text, at) == _DOT:
        at = _skip_digits(text, at + 1, end)
    if FAILED < at < end and (load(text, at) | _LOWER_CASE) == _E:
        sign = load(text, at + 1)
        at = _skip_digits(text, at + 1 + ((sign == _PLUS) | (sign == _MINUS)), end)
    return at


@inline
def _which(names: Ragged, text: np.ndarray, start: int, end: int) -> int:
    for name in range(len(names.offsets) - 1):
        first, at = names.offsets[name], start
        if names.offsets[name + 1] - first == end - start:
            while at < end and load(text, at) == load(names.values, first + at - start):
                at += 1
            if at == end:
                return name
    return FAILED


@inline
def _scan_object(text: np.ndarray, at: int, end: int, names: Ragged, spans: np.ndarray) -> int:
    """Checks one object, and notes where the value of each of `names` starts and ends.

    Returns its shape, which is a hash of its keys and is odd; or else 0.
    """
    at = skip_space(text, at, end)
    if load(text, at) != _OPEN_OBJECT:
        return 0
    depth = objects = shape = 0
    name = FAILED
    while FAILED < at < end and depth < _MAX_DEPTH:
        if objects & 1:
            key_end = _skip_string(text, at, end)
            if key_end == FAILED:
                return 0
            if depth == 1:
                name = _which(names, text, at + 1, key_end - 1)
                for letter in range(at, key_end):
                    shape = (shape ^ load(text, letter)) * _FNV_PRIME
            at = skip_space(text, key_end, end)
            if at == end or load(text, at) != _COLON:
                return 0
            at = skip_space(text, at + 1, end)
            if depth == 1 and name != FAILED:
                spans[name, 0] = at
        first = load(text, at)
        if (first | _LOWER_CASE) == _OPEN_OBJECT:  # Either bracket.
            depth, objects = depth + 1, (objects << 1) | (first == _OPEN_OBJECT)
            at = skip_space(text, at + 1, end)
            if (load(text, at) | _LOWER_CASE) != _CLOSE_OBJECT:
                continue
        else:
            at = _skip_string(text, at, end) if first == _QUOTE else _skip_scalar(text, at, end)
        while FAILED < at < end:  # After a value: close brackets up to a comma.
            if depth == 1 and name != FAILED:
                spans[name, 1] = at
            at = skip_space(text, at, end)
            mark = load(text, at) if at < end else FAILED
            if mark == _COMMA:
                at = skip_space(text, at + 1, end)
                break
            if mark != (_CLOSE_OBJECT if objects & 1 else _CLOSE_LIST):
                return 0
            at, depth, objects = at + 1, depth - 1, objects >> 1
            if depth == 0:
                return ((shape << 1) | 1) * (skip_space(text, at, end) == end)
    return 0


@kernel
def find_members(
    lines: Ragged, chosen: np.ndarray, names: Ragged, spans: np.ndarray, shapes: np.ndarray
) -> None:
    """Fills `spans[i, name]`, which start as zeros, and the shape of each line `chosen[i]`."""
    for i in range(len(chosen)):
        start, end = lines.offsets[chosen[i]], lines.offsets[chosen[i] + 1]
        shapes[i] = _scan_object(lines.values, start, end, names, spans[i])


@inline
def _skip_value(text: np.ndarray, at: int, end: int) -> int:
    """Of JSON that is known to be valid."""
    depth = 0
    while at < end:
        byte = load(text, at)
        if depth == 0 and (byte == _COMMA or byte <= 0x20):
            break
        bracket = byte | _LOWER_CASE
        depth += (bracket == _OPEN_OBJECT) - (bracket == _CLOSE_OBJECT)
        at = _skip_string(text, at, end) if byte == _QUOTE else at + 1
    return at


@kernel
def find_items(
    text: np.ndarray, spans: np.ndarray, found: np.ndarray, firsts: np.ndarray, items: np.ndarray
) -> None:
    """Notes where the items of each `found` list are: `items[firsts[i]:firsts[i + 1]]`.

    `spans` has values that `find_members` has checked. `found` is cleared where one is no list.
    """
    count = firsts[0] = 0
    for i in range(len(found)):
        found[i] = found[i] and load(text, spans[i, 0]) == _OPEN_LIST
        if found[i]:
            end = spans[i, 1] - 1
            at = skip_space(text, spans[i, 0] + 1, end)
            while at < end:
                stop = _skip_value(text, at, end)
                items[count, 0], items[count, 1] = at, stop
                count += 1
                at = skip_space(text, skip_space(text, stop, end) + 1, end)
        firsts[i + 1] = count


@inline
def _hex(text: np.ndarray, at: int) -> int:
    """Four hex digits; negative if one is not."""
    value = 0
    for digit in range(at, at + 4):
        value = (value << 4) | load(_HEX, load(text, digit))
    return value


@inline
def _write_char(char: int, target: np.ndarray, at: int) -> int:
    if char < 0x80:
        store(target, at, char)
        return at + 1
    more = 1 + (char >= 0x800) + (char >= 0x10000)
    lead_bits = (0xFF80 >> more) & 0xFF  # A set bit for each byte of the character.
    target[at] = lead_bits | (char >> (6 * more))
    for i in range(1, more + 1):
        target[at + i] = 0x80 | ((char >> (6 * (more - i))) & 0x3F)
    return at + more + 1


@inline
def _escape(text: np.ndarray, at: int) -> tuple[int, int]:
    """The character that the escape at `at` stands for, negative if it is wrong, and its end."""
    if load(text, at + 1) != _U:
        return load(_ESCAPED, load(text, at + 1)), at + 2
    char, at = _hex(text, at + 2), at + 6
    if (char >> 10) == _HIGH_SURROGATE and text[at] == _BACKSLASH and text[at + 1] == _U:
        low = _hex(text, at + 2)
        if (low >> 10) == _LOW_SURROGATE:
            return 0x10000 + (((char & 0x3FF) << 10) | (low & 0x3FF)), at + 6
    return char, at


@inline
def _unescape(text: np.ndarray, at: int, end: int, target: np.ndarray, size: int) -> int:
    """Copies the content of a string. Half a surrogate pair gives invalid UTF-8."""
    for first in range(at, end, VECTOR_BYTES):
        last = min(first + VECTOR_BYTES, end)
        marks = bytes_between(text, first, _BACKSLASH, _BACKSLASH)
        while first + lowest_bit(marks) < last:
            mark, marks = first + lowest_bit(marks), marks & (marks - 1)
            if mark >= at:  # Else it is a part of the escape before.
                copy(text, at, at + VECTOR_BYTES, target, size)
                char, following = _escape(text, mark)
                if char < 0:
                    return FAILED
                at, size = following, _write_char(char, target, size + mark - at)
        copy(text, at, at + VECTOR_BYTES, target, size)
        at, size = max(at, last), size + max(last - at, 0)
    return size


@kernel
def copy_values(
    text: np.ndarray,
    spans: np.ndarray,
    strings: bool,
    others: bool,
    found: np.ndarray,
    values: Ragged,
) -> None:
    """Copies one member of each `found` line, and clears `found` where it is of the wrong kind.

    With `strings`, a string is unescaped. With `others`, any other value is copied as it stands.
    """
    size = values.offsets[0] = 0
    for i in range(len(found)):
        start, end = spans[i, 0], spans[i, 1]
        if found[i] and strings and text[start] == _QUOTE:
            new_size = _unescape(text, start + 1, end - 1, values.values, size)
            found[i] = new_size != FAILED
            size = max(size, new_size)
        elif found[i] and others:
            size = copy(text, start, end, values.values, size)
        else:
            found[i] = False
        values.offsets[i + 1] = size


@kernel
def copy_scalars(
    text: np.ndarray, firsts: np.ndarray, items: np.ndarray, found: np.ndarray, values: Ragged
) -> None:
    """Copies what `find_items` found. Clears `found` for a list that has other values."""
    size = values.offsets[0] = 0
    for i in range(len(found)):
        for item in range(firsts[i], firsts[i + 1]):
            start, end = items[item, 0], items[item, 1]
            first, new_size = load(text, start), FAILED
            if first == _QUOTE:
                new_size = _unescape(text, start + 1, end - 1, values.values, size)
            elif first != _N and (first | _LOWER_CASE) != _OPEN_OBJECT:
                new_size = copy(text, start, end, values.values, size)
            found[i] &= new_size != FAILED
            size = max(size, new_size)
            store(values.offsets, item + 1, size)
