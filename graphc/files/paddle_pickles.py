"""The pickles that Paddle writes, read without running anything that they name.

Each global that is admitted maps to a stand-in here, so not even NumPy's own unpickling code sees the file's data.
"""

from __future__ import annotations

import io
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.files.trees import Stored
from graphc.graph.dtypes import Array, DType, as_dtype

NAME_TABLE = "StructuredToParameterName@@"
_SLICE_TABLE = "UnpackBigParamInfor@@"
_MAX_TUPLES = 50_000  # CPython hashes nested tuples by unchecked recursion, which a much longer chain would overflow.
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)


def is_pickle(data: bytes) -> bool:
    return data[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


class _DType:
    def __init__(self, code: str, *flags: object) -> None:
        if code not in {f"{dtype.kind}{dtype.itemsize}" for dtype in DType}:
            raise ValueError(f"it holds an array of dtype {code!r}, and only arrays of numbers are admitted")
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if state[1] == ">" else "<"


def _from_buffer(data: bytes, dtype: _DType, shape: tuple[int, ...], order: Any) -> Array:
    array = np.frombuffer(data, dtype.order + dtype.code).reshape(shape, order=order)
    if array.dtype == bool:
        return np.array(array.view(np.uint8) != 0, order="C")
    return np.array(array, as_dtype(array.dtype).numpy, order="C")


class _Array:
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, data = state
        self.array = _from_buffer(data, dtype, shape, "F" if fortran else "C")


def _variable(expression: str, names: dict[str, Any]) -> Any:
    """Paddle pickles a Scope's tensor as `eval("data", {"data": array})`."""
    if expression != "data":
        raise ValueError("its pickle calls builtins.eval, and only arrays and plain containers are admitted")
    return names["data"]


_STAND_INS: dict[str, Callable[..., Any]] = {
    "builtins.bytes": lambda: b"",
    "builtins.complex": complex,
    "builtins.eval": _variable,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "builtins.tuple": tuple,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "numpy.dtype": _DType,
    "numpy.ndarray": lambda: None,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C")[()],
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if key not in _STAND_INS:
            raise ValueError(f"its pickle names {module}.{name}, and only arrays and plain containers are admitted")
        return lambda *arguments: _STAND_INS[key](*arguments)  # A pickle can set attributes on what it is given.


def _measured(data: bytes) -> int:
    """The length of the first pickle. The unpickler trusts lengths and indices enough to allocate for them."""
    stream, tuples = io.BytesIO(data), 0
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            tuples += opcode.name.startswith("TUPLE")
            if opcode.name.endswith("PUT") and (argument or 0) > count:
                raise ValueError("a memo index is out of range")
    except ValueError as error:
        raise ValueError(f"it is a truncated or damaged pickle ({error})") from None
    if tuples > _MAX_TUPLES:
        raise ValueError(f"its pickle has {tuples} tuples, and the limit is {_MAX_TUPLES}")
    return stream.tell()


def _admitted(item: Any, budget: list[int]) -> Any:
    budget[0] -= 1
    if budget[0] < 0:
        raise ValueError("its pickle refers to the same containers over and over")
    if isinstance(item, _PLAIN):
        return item
    if isinstance(item, _Array | np.ndarray):
        array = item.array if isinstance(item, _Array) else item
        return array.view(DType.bfloat16.numpy) if array.dtype == np.uint16 else array  # Paddle has no true uint16.
    if isinstance(item, dict):
        return type(item)((_admitted(key, budget), _admitted(part, budget)) for key, part in dict.items(item))
    if not isinstance(item, list | tuple | set | frozenset):
        raise ValueError("its pickle holds something other than arrays and plain containers")
    parts = [_admitted(part, budget) for part in item]
    if isinstance(item, tuple) and [type(part) for part in parts] == [str, np.ndarray]:
        return Stored(parts[1], parts[0])
    return type(item)(parts)


def unpickle(data: bytes) -> tuple[Any, int]:
    """The first object in `data`, with a `Stored` for each Tensor, and the length of its pickle."""
    length = _measured(data)
    item = _admitted(_Unpickler(io.BytesIO(data)).load(), [length + 1_000_000])
    if isinstance(item, dict):
        for key, cut in item.pop(_SLICE_TABLE, {}).items():  # Protocols 2 and 3 cannot hold 4 GiB in one piece.
            item[key] = np.concatenate([item.pop(piece) for piece in cut["slices"]]).reshape(cut["OriginShape"])
        for key, name in item.pop(NAME_TABLE, {}).items():
            if isinstance(item.get(key), np.ndarray):
                item[key] = Stored(item[key], str(name))
    return item, length
