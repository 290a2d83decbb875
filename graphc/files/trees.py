"""Nested containers of tensors, arrays and plain values, as JSON beside a flat set of named arrays."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphc.framework.program import Program
from graphc.graph.dtypes import Array, DType, as_dtype
from graphc.graph.errors import DTypeError, located
from graphc.graph.text.printer import lossless_text
from graphc.ir import parse
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"ordered": OrderedDict, "dict": dict}


class Stored:
    """The data of a Tensor that is on its way into or out of a file."""

    def __init__(self, array: Array, name: str | None = None) -> None:
        self.array, self.name = array, name

    def tensor(self) -> Tensor:
        tensor = Tensor(EagerValue(self.array))
        if self.name is not None:
            tensor.name = self.name
        return tensor


def encode(item: Any, arrays: dict[str, Array], path: str = "") -> Any:
    """`item` as JSON data. Its arrays go into `arrays`, named by their paths, so that other tools can read them."""

    def inner(key: Any, part: Any) -> Any:
        return encode(part, arrays, f"{path}/{key}" if path else str(key))

    def kept(array: Array) -> str:
        if array.dtype.name not in DType.__members__:
            raise located(DTypeError, f"cannot save an array of dtype {array.dtype}, at {path!r}")
        base = (path or "value").encode(errors="backslashreplace").decode()
        keys = itertools.chain([base], (f"{base}#{number}" for number in itertools.count(len(arrays))))
        key = next(key for key in keys if key not in arrays and key != "__metadata__")
        arrays[key] = array
        return key

    if isinstance(item, np.ndarray | np.number | np.bool):
        return {"array" if isinstance(item, np.ndarray) else "scalar": kept(np.asarray(item))}
    if item is None or isinstance(item, bool | int | float | str):
        return item
    if isinstance(item, Tensor | Stored):
        return {"tensor": [kept(item.array), item.name]}
    if isinstance(item, list):
        return [inner(index, part) for index, part in enumerate(item)]
    if isinstance(item, Mapping):
        pairs = [[inner("key", key), inner(key, part)] for key, part in item.items()]
        return {"ordered" if isinstance(item, OrderedDict) else "dict": pairs}
    for tag, kind in _SEQUENCES.items():
        if isinstance(item, kind):
            return {tag: [inner(index, part) for index, part in enumerate(item)]}
    if isinstance(item, complex):
        return {"complex": [item.real, item.imag]}
    if isinstance(item, bytes):
        return {"bytes": item.hex()}
    if isinstance(item, DType):
        return {"dtype": item.name}
    if isinstance(item, Program):
        return {"program": lossless_text(item, arrays)}
    if hasattr(item, "__array__"):
        return {"tensor": [kept(np.asarray(item)), None]}
    hint = "save its state_dict()" if hasattr(item, "state_dict") else "files hold only data, never code"
    raise located(DTypeError, f"cannot save a {type(item).__name__}" + f", at {path!r}" * bool(path), f"hint: {hint}")


def decode(node: Any, arrays: Mapping[str, Array], filename: str) -> Any:
    """The inverse of `encode`, with a `Stored` for each Tensor."""
    if isinstance(node, list):
        return [decode(part, arrays, filename) for part in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    if tag in _SEQUENCES or tag in _MAPPINGS:
        return (_SEQUENCES | _MAPPINGS)[tag](decode(body, arrays, filename))
    leaves: dict[str, Callable[[], Any]] = {
        "tensor": lambda: Stored(arrays[body[0]], body[1]),
        "array": lambda: arrays[body],
        "scalar": lambda: arrays[body][()],
        "complex": lambda: complex(*body),
        "bytes": lambda: bytes.fromhex(body),
        "dtype": lambda: as_dtype(body),
        "program": lambda: parse(body, filename, pool=arrays),
    }
    return leaves[tag]()
