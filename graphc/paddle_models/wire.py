"""Protocol buffers' wire format, and the description of a tensor that both graphs and weights have in it."""

from __future__ import annotations

import struct
from collections import defaultdict
from typing import Any

from graphc.graph.dtypes import DType
from graphc.paddle_models.nodes import as_shape

_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}

# fmt: off
DTYPES = {
    0: DType.bool, 1: DType.int16, 2: DType.int32, 3: DType.int64, 4: DType.float16, 5: DType.float32, 6: DType.float64,
    20: DType.uint8, 21: DType.int8, 22: DType.bfloat16, 23: DType.complex64, 24: DType.complex128,
    36: DType.uint16, 37: DType.uint32, 38: DType.uint64,
}
# fmt: on


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """A signed 64-bit number, and the position after it."""
    number = 0
    for shift in range(0, 70, 7):
        if position == len(data):
            break
        byte, position = data[position], position + 1
        number |= (byte & 127) << shift
        if byte < 128:
            return (number + 2**63) % 2**64 - 2**63, position
    raise ValueError("it is truncated or damaged: a number has no end")


class Message:
    """The fields of one message, by their numbers. Of a field that is not repeated, the last value counts."""

    def __init__(self, data: bytes) -> None:
        self.fields: defaultdict[int, list[Any]] = defaultdict(list)
        position = 0
        while position < len(data):
            tag, position = _varint(data, position)
            if tag & 7 == _VARINT:
                number, position = _varint(data, position)
                self.fields[tag >> 3].append(number)
                continue
            if tag & 7 not in (_DELIMITED, *_FIXED_BYTES):
                raise ValueError("it is damaged, or is not a file of Paddle's")
            length, position = _varint(data, position) if tag & 7 == _DELIMITED else (_FIXED_BYTES[tag & 7], position)
            if not 0 <= length <= len(data) - position:
                raise ValueError(
                    f"it is truncated or damaged: a part needs {length} bytes, but has {len(data) - position}"
                )
            self.fields[tag >> 3].append(data[position : position + length])
            position += length

    def messages(self, field: int) -> list[Message]:
        return [Message(data) for data in self.fields[field]]

    def message(self, field: int) -> Message:
        return Message(b"".join(self.fields[field]))

    def texts(self, field: int) -> list[str]:
        return [data.decode() for data in self.fields[field]]

    def text(self, field: int) -> str:
        return ["", *self.texts(field)][-1]

    def integers(self, field: int) -> list[int]:
        numbers = []
        for item in self.fields[field]:
            if isinstance(item, int):
                numbers.append(item)
                continue
            position = 0
            while position < len(item):  # They are packed.
                number, position = _varint(item, position)
                numbers.append(number)
        return numbers

    def integer(self, field: int, default: int = 0) -> int:
        return [default, *self.integers(field)][-1]

    def floats(self, field: int, code: str) -> list[float]:
        return [number for (number,) in struct.iter_unpack(f"<{code}", b"".join(self.fields[field]))]


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise ValueError(f"it has a tensor of Paddle's type {code}, which graphc lacks")
    return DTYPES[code]


def described(tensor: Message) -> tuple[DType, tuple[int, ...]]:
    return dtype_of(tensor.integer(1)), as_shape(tensor.integers(2))
