"""What the printer and the parser of IR text agree on. docs/formats.md states the grammar."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.arrays import byte_pieces
from graphc.graph.dtypes import Array, DType
from graphc.graph.nodes import OpKind, Value
from graphc.graph.types import TensorType

FORMAT_VERSION = 2  # Each version reads the text of those before it as it is.
BARE_NAME = re.compile(r"[\w.@]+", re.ASCII)
WORDS: dict[str, Any] = {"true": True, "false": False, "none": None}
DTYPES = {dtype.short: dtype for dtype in DType}

_FROM_RESULTS: dict[str, Callable[[Sequence[Value]], Any]] = {
    "name": lambda results: results[0].name,
    "type": lambda results: results[0].type,
    "types": lambda results: tuple(result.type for result in results),
    "dtype": lambda results: results[0].type.dtype,
    "shape": lambda results: results[0].type.shape,
}
_IMPLIED: dict[OpKind, tuple[str, ...]] = {
    **dict.fromkeys([prim.data, prim.state], ("name", "type")),
    **dict.fromkeys([prim.reshape, prim.broadcast, prim.slice_, prim.pad], ("shape",)),
    **dict.fromkeys([prim.cast, prim.bitcast], ("dtype",)),
    prim.pooled: ("type",),
    **dict.fromkeys([prim.cond, prim.gradient], ("types",)),
}


def implied_attributes(kind: OpKind, results: Sequence[Value]) -> dict[str, Any]:
    """The attributes that the text leaves out, because the results' names and types already say them."""
    if not results and kind not in (prim.cond, prim.gradient):
        return {}
    return {key: _FROM_RESULTS[key](results) for key in _IMPLIED.get(kind, ())}


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def reference(name: str) -> str:
    """How the text refers to the Value with this name."""
    return "%" + (name if BARE_NAME.fullmatch(name) else quoted(name))


def digest(array: Array) -> str:
    """The name of a large constant: the SHA-256 of its type and its bytes."""
    hashed = hashlib.sha256(str(TensorType.of(array)).encode())
    for piece in byte_pieces(array):
        hashed.update(piece)
    return hashed.hexdigest()


@functools.lru_cache(maxsize=4096)
def element_text(data: bytes, dtype: DType) -> str:
    """A short text that `element_bytes` turns back into exactly these bytes."""
    if dtype.is_complex:
        half = dtype.real.itemsize
        return f"({element_text(data[:half], dtype.real)},{element_text(data[half:], dtype.real)})"
    number = np.frombuffer(data, dtype.numpy)[0]
    if not dtype.is_float and not dtype.is_float8:
        return str(number.item()).lower()
    with np.errstate(all="ignore"):
        exact = float(number)
    for digits in (2, 4, 6, 7, 8, 9, 15, 16, 17):
        text = repr(float(f"{exact:.{digits}g}"))
        if element_bytes(text, dtype) == data:
            return text
    return "-nan" if element_bytes("-nan", dtype) == data else f"0x{int.from_bytes(data, 'little'):x}"


@functools.lru_cache(maxsize=4096)
def element_bytes(text: str, dtype: DType) -> bytes:
    """One real element. A hexadecimal number gives its bits. Raises ValueError or OverflowError."""
    if dtype is DType.bool:
        return bytes([("false", "true").index(text)])
    if text.startswith("0x"):
        return int(text, 16).to_bytes(dtype.itemsize, "little")
    if dtype.is_integer:
        return int(text).to_bytes(dtype.itemsize, "little", signed=dtype.kind == "i")
    with np.errstate(all="ignore"):
        return np.array(float(text)).astype(dtype.numpy).tobytes()
