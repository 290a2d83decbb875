"""The pickles that Paddle writes, read without running anything that they name.

Each global that is admitted maps to a stand-in here, so not even NumPy's own unpickling code sees the file's data.
"""

from __future__ import annotations

import functools
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from graphc.files.paddle_view import NAME_TABLE
from graphc.files.reading import Reader
from graphc.files.trees import MAX_DEPTH, PLAIN, Stored, is_text
from graphc.graph.dtypes import Array, DType, as_dtype, as_tensor_data

_SLICE_TABLE = "UnpackBigParamInfor@@"
_NUMBERS = {f"{dtype.kind}{dtype.itemsize}" for dtype in DType if not dtype.is_float8}
_SHORTEST_PAYLOAD = 4096
_SPARE_ITEMS = 1_000_000  # Beyond one for each byte, which only sharing can give.


def is_pickle(data: bytes) -> bool:
    return data[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


class _DType:
    def __init__(self, code: str, *flags: object) -> None:
        if code not in _NUMBERS and not re.fullmatch(r"[SU]\d+|O8", code):
            raise ValueError(f"it holds an array of dtype {code!r}, and only those of numbers or strings are admitted")
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if state[1] == ">" else "<"


class _Payload:
    """Long bytes, read straight into the memory of the array that they are most likely to become."""

    def __init__(self, data: Array) -> None:
        self.data, self.is_taken = data, False


def _from_buffer(data: Any, dtype: _DType, shape: tuple[int, ...], order: Any) -> Array:
    if dtype.code == "O8":
        parts = [bytes(part.data) if isinstance(part, _Payload) else part for part in data]
        if not is_text(array := np.fromiter(parts, object)):
            raise ValueError("it holds an array of objects, and only those of numbers or strings are admitted")
        return array.reshape(shape)
    is_free = isinstance(data, _Payload) and not data.is_taken
    if isinstance(data, _Payload):
        data.is_taken, data = True, data.data
    array = np.frombuffer(data, dtype.order + dtype.code).reshape(shape, order=order)
    if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
        array = np.asarray(array.view(np.uint8) != 0)
    native = as_dtype(array.dtype).numpy if dtype.code in _NUMBERS else array.dtype
    return array.astype(native, order="C", copy=not is_free)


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
    "collections.OrderedDict": OrderedDict,
    "pathlib.PosixPath": Path,
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "numpy.dtype": _DType,
    "numpy.ndarray": lambda: None,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C")[()],
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class ArrayUnpickler(pickle._Unpickler):  # The one in Python, whose opcodes can be replaced and whose memo is a dict.
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self._reader = reader
        self._nests: dict[int, tuple[tuple[Any, ...], int, int]] = {}  # Each tuple, its depth and its count of items.

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if key == "builtins.tuple":
            return lambda parts: self._measured(tuple(parts))
        if key not in _STAND_INS:
            raise ValueError(f"its pickle names {module}.{name}, and only arrays and plain containers are admitted")
        return lambda *arguments: _STAND_INS[key](*arguments)  # A pickle can set attributes on what it is given.

    def _measured(self, made: tuple[Any, ...]) -> tuple[Any, ...]:
        """CPython hashes a tuple by unchecked recursion, and a shared one each time that it occurs."""
        inner = [self._nests.get(id(part), (part, 1, len(part))) for part in made if type(part) is tuple]
        if inner:
            depth, count = 1 + max(nest[1] for nest in inner), len(made) + sum(nest[2] for nest in inner)
            _require_small(depth, self._reader.position + _SPARE_ITEMS - count)
            self._nests[id(made)] = made, depth, count
        return made

    def _load_bytes(self, width: int) -> None:
        count = int.from_bytes(self.read(width), "little")
        frame = self._unframer.current_frame  # type: ignore[attr-defined]
        is_framed = frame is not None and frame.tell() < len(frame.getbuffer())
        self.stack.append(
            self.read(count) if is_framed or count < _SHORTEST_PAYLOAD else _Payload(self._reader.array(count))
        )


def _measuring(load: Callable[[ArrayUnpickler], None]) -> Callable[[ArrayUnpickler], None]:
    def measured(self: ArrayUnpickler) -> None:
        load(self)
        self._measured(self.stack[-1])

    return measured


for _code in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3:
    ArrayUnpickler.dispatch[_code] = _measuring(ArrayUnpickler.dispatch[_code])
for _opcode, _width in {pickle.BINBYTES: 4, pickle.BINBYTES8: 8, pickle.BYTEARRAY8: 8}.items():
    ArrayUnpickler.dispatch[_opcode[0]] = functools.partial(ArrayUnpickler._load_bytes, width=_width)
ArrayUnpickler.dispatch[pickle.READONLY_BUFFER[0]] = lambda self: None


def _require_small(depth: int, spare_items: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"its pickle has containers that are nested over {MAX_DEPTH} deep")
    if spare_items < 0:
        raise ValueError("its pickle refers to the same containers over and over")


def admitted(item: Any, budget: list[int], depth: int = 0) -> Any:
    if type(item) in PLAIN or isinstance(item, complex | bytes | np.generic | np.ndarray | Path):
        return item
    if isinstance(item, _Array | _Payload):
        return item.array if isinstance(item, _Array) else bytes(item.data)
    if not isinstance(item, dict | list | tuple | set | frozenset):
        raise ValueError("its pickle holds something other than arrays and plain containers")
    budget[0] -= len(item)
    _require_small(depth, budget[0])
    if isinstance(item, dict):
        pairs = dict.items(item)
        return type(item)((admitted(key, budget, depth + 1), admitted(part, budget, depth + 1)) for key, part in pairs)
    parts = [admitted(part, budget, depth + 1) for part in item]
    if isinstance(item, tuple) and [type(part) for part in parts] == [str, np.ndarray] and not is_text(parts[1]):
        return Stored(as_tensor_data(parts[1]), parts[0])
    return type(item)(parts)


def unpickle(reader: Reader) -> Any:
    """The next object, with a `Stored` for each Tensor."""
    item = admitted(ArrayUnpickler(reader).load(), [reader.position + _SPARE_ITEMS])
    if isinstance(item, dict):
        for key, cut in item.pop(_SLICE_TABLE, {}).items():  # Protocols 2 and 3 cannot hold 4 GiB in one piece.
            item[key] = np.concatenate([item.pop(piece) for piece in cut["slices"]]).reshape(cut["OriginShape"])
        for key, name in item.pop(NAME_TABLE, {}).items():
            if isinstance(item.get(key), np.ndarray) and not is_text(item[key]):
                item[key] = Stored(as_tensor_data(item[key]), str(name))
    return item
