"""What Paddle finds in a file of graphc's: the saved object as the pickle that its own `save` would write."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphc.files import trees
from graphc.files.container import Body
from graphc.graph.dtypes import Array, DType, as_dtype

SUFFIXES = (".pdparams", ".pdopt", ".pdtensor")
NAME_TABLE = "StructuredToParameterName@@"


class _Elements:
    def __init__(self, key: str) -> None:
        self.key = key


class _Named(NamedTuple):
    name: str
    elements: _Elements


class _Pickler(pickle.Pickler):
    """Writes `mark` and a number where an array's bytes belong, so that they need not be copied into the pickle."""

    def __init__(self, file: io.BytesIO, arrays: Mapping[str, Array]) -> None:
        super().__init__(file, 3)  # Later protocols have frames, whose lengths would change.
        self.arrays, self.mark, self.keys = arrays, os.urandom(16), list[str]()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, _Named):
            return tuple, (tuple(item),)
        if not isinstance(item, _Elements):
            return NotImplemented
        array = self.arrays[item.key]
        self.keys.append(item.key)
        state = (1, array.shape, _paddles_dtype(array), False, self.mark + len(self.keys).to_bytes(8))
        return *np.empty(0).__reduce__()[:2], state


def _paddles_dtype(array: Array) -> np.dtype[Any]:
    dtype = as_dtype(array.dtype)
    return (DType.uint16 if dtype is DType.bfloat16 else DType.int8 if dtype.is_float8 else dtype).numpy


def pickled(content: Any, arrays: Mapping[str, Array]) -> Body:
    """The opcodes and arrays that follow the header, for the encoded object `content`."""
    leaves: trees.Leaves = {
        "tensor": lambda body: _Named(body[1] or body[0], _Elements(body[0])),
        "array": _Elements,
        "scalar": lambda key: arrays[key].view(_paddles_dtype(arrays[key]))[()],
        "dtype": str,
        "path": str,
        "program": str,
        "record": lambda pairs: dict(trees.rebuild(pairs, leaves)),
    }
    item = trees.rebuild(content, leaves)
    if isinstance(item, dict) and _is_state_dict(item):
        names = {key: part.name for key, part in item.items() if isinstance(part, _Named)}
        item = type(item)({key: part.elements if key in names else part for key, part in item.items()})
        item[NAME_TABLE] = names
    pickler = _Pickler(file := io.BytesIO(), arrays)
    pickler.dump(item)
    first, *others = file.getvalue()[2:].split(pickle.SHORT_BINBYTES + bytes([24]) + pickler.mark)
    body: list[bytes | str] = [pickle.POP + first]
    for key, after in zip(pickler.keys, others, strict=True):
        body += [pickle.BINBYTES8 + arrays[key].nbytes.to_bytes(8, "little"), key, after[8:]]
    return body


def _is_state_dict(item: dict[Any, Any]) -> bool:
    """With a name table, Paddle makes tensors of the entries that it lists, and of nothing else."""
    others = [part for part in item.values() if not isinstance(part, _Named)]
    is_flat = all(isinstance(part, dict) and not trees.holds(part, _Named) for part in others)
    return is_flat and len(others) < len(item) and NAME_TABLE not in item
