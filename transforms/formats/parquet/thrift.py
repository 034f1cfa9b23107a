"""Thrift's compact protocol, as far as Parquet's headers and footer use it.

A struct is a dict by field number, and an integer is a NumPy scalar of its width. So a footer can
be edited with no schema, and keeps the fields that a later pyarrow adds. The Thrift libraries
need a schema, and drop what is not in it.
"""

import io
from typing import Any

import numpy as np

Struct = dict[int, Any]

_STOP, _TRUE, _FALSE, _BYTE, _BINARY, _LIST, _STRUCT = 0, 1, 2, 3, 8, 9, 12
_INTEGERS: dict[int, type] = {4: np.int16, 5: np.int32, 6: np.int64}
_KINDS = {np.int8: _BYTE, bytes: _BINARY, list: _LIST, dict: _STRUCT} | {
    width: kind for kind, width in _INTEGERS.items()
}
_LONG = 15  # A size or a step between fields that takes over half a byte is written after it.


def parse(data: bytes) -> Struct:
    return _read(io.BytesIO(data), _STRUCT)


def encode(value: Any) -> bytes:
    match value:
        case dict():
            return _fields(value) + bytes([_STOP])
        case list():
            head = bytes([(min(len(value), _LONG) << 4) | _kind(value[0] if value else {})])
            size = _varint(len(value)) if len(value) >= _LONG else b""
            return head + size + b"".join(map(encode, value))
        case bytes():
            return _varint(len(value)) + value
        case bool():
            return b""  # Its kind says it all.
        case np.integer() if value.itemsize == 1:
            return value.tobytes()
    return _varint((int(value) << 1) ^ (int(value) >> 63))


def _fields(struct: Struct) -> bytes:
    data, last = b"", 0
    for field, value in sorted(struct.items()):
        if field - last <= _LONG:
            data += bytes([((field - last) << 4) | _kind(value)])
        else:
            data += bytes([_kind(value)]) + encode(np.int16(field))
        data, last = data + encode(value), field
    return data


def _kind(value: Any) -> int:
    return (_TRUE if value else _FALSE) if isinstance(value, bool) else _KINDS[type(value)]


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([(number & 0x7F) | 0x80]) + _varint(number >> 7)


def _read(stream: io.BytesIO, kind: int) -> Any:
    if kind == _STRUCT:
        struct, field = {}, 0
        while (head := stream.read(1)[0]) != _STOP:
            step, kind = divmod(head, 16)
            field = field + step if step else _read_signed(stream)
            struct[field] = kind == _TRUE if kind in (_TRUE, _FALSE) else _read(stream, kind)
        return struct
    if kind == _LIST:
        size, kind = divmod(stream.read(1)[0], 16)
        return [_read(stream, kind) for _ in range(_read_varint(stream) if size == _LONG else size)]
    if kind == _BINARY:
        return stream.read(_read_varint(stream))
    if kind == _BYTE:
        return np.frombuffer(stream.read(1), np.int8)[0]
    return _INTEGERS[kind](_read_signed(stream))


def _read_signed(stream: io.BytesIO) -> int:
    number = _read_varint(stream)
    return (number >> 1) ^ -(number & 1)


def _read_varint(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else (byte & 0x7F) | (_read_varint(stream) << 7)
