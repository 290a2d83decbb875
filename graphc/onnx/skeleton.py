"""An ONNX file without the bytes of its large tensors, which can then be read one by one to where they are needed.

Each such tensor becomes external data at the location `OWN_FILE`. This walks Protocol Buffers' encoding, in which a
message is a run of fields, each with a varint that gives its number and how its length is told.
"""

from __future__ import annotations

import os
from typing import IO

OWN_FILE = ""
_SMALLEST = 4096
_DEEPEST = 100  # As for protobuf's own parser.
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}

# The fields that lead to tensors, by their numbers in onnx.proto.
_INNER = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_DATA_TYPE, _FLOAT_DATA, _RAW_DATA, _EXTERNAL_DATA = 2, 4, 9, 13
_FLOAT = 1


def skeleton(file: IO[bytes]) -> bytes:
    """What is not well formed stays as it is, for the parser to refuse."""
    return _message(file, "model", 0, file.seek(0, os.SEEK_END), 0) if file.seekable() else file.read()


def _message(file: IO[bytes], kind: str, start: int, end: int, depth: int) -> bytes:
    try:
        fields = _fields(file, start, end) if depth < _DEEPEST else []
    except ValueError:
        fields = []
    parts, done = [], start
    for number, head, body, stop in _data_field(file, fields) if kind == "tensor" else fields:
        if stop - body >= _SMALLEST and (kind == "tensor" or number in _INNER[kind]):
            parts.append(_bytes(file, done, head))
            if kind == "tensor":
                parts.append(_reference(body, stop - body))
            else:
                parts.append(_sized(number, _message(file, _INNER[kind][number], body, stop, depth + 1)))
            done = stop
    return b"".join([*parts, _bytes(file, done, end)])


def _fields(file: IO[bytes], position: int, end: int) -> list[tuple[int, int, int, int]]:
    """The number of each, where it starts, where its content does, and where it ends."""
    fields = []
    while position < end:
        file.seek(position)
        number, encoding = divmod(_read_varint(file), 8)
        length = _read_varint(file) if encoding == _SIZED else _FIXED_BYTES.get(encoding, 0)
        body = file.tell()
        if encoding == _VARINT:
            _read_varint(file)
        fields.append((number, position, body, stop := file.tell() + length))
        if stop > end or encoding not in (_VARINT, _SIZED, *_FIXED_BYTES):
            raise ValueError
        position = stop
    return fields


def _data_field(file: IO[bytes], fields: list[tuple[int, int, int, int]]) -> list[tuple[int, int, int, int]]:
    """The one field that holds a tensor's elements as they lie in memory, if it has only that."""
    data = [field for field in fields if field[0] in (_FLOAT_DATA, _RAW_DATA, _EXTERNAL_DATA)]
    if len(data) != 1 or data[0][0] == _EXTERNAL_DATA:
        return []
    is_float = any(number == _DATA_TYPE and _bytes(file, *span) == _varint(_FLOAT) for number, _, *span in fields)
    return data if data[0][0] == _RAW_DATA or is_float else []


def _reference(offset: int, length: int) -> bytes:
    entries = {"location": OWN_FILE, "offset": str(offset), "length": str(length)}
    return b"".join(
        _sized(_EXTERNAL_DATA, _sized(1, key.encode()) + _sized(2, value.encode())) for key, value in entries.items()
    )


def _bytes(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _read_varint(file: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _sized(number: int, content: bytes) -> bytes:
    return _varint(8 * number + _SIZED) + _varint(len(content)) + content
