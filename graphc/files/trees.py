"""Nested containers of tensors, arrays and plain values, as JSON beside a flat set of named arrays."""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from graphc.files.container import MANIFEST
from graphc.framework.program import Program
from graphc.framework.scope import ScopeVariable
from graphc.graph.dtypes import Array, DType, as_dtype
from graphc.graph.errors import DTypeError, located
from graphc.graph.text.printer import lossless_text
from graphc.ir import parse
from graphc.tracing.device_arrays import on_host
from graphc.tracing.placement import named_card, sent_to
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

MAX_DEPTH = 100
PLAIN = frozenset({type(None), bool, int, float, str})
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"ordered": OrderedDict, "dict": dict}

Leaves: TypeAlias = "Mapping[str, Callable[[Any], Any]]"  # For each tag, what to make of its value.


class Stored:
    """The data of a Tensor that is on its way into or out of a file."""

    def __init__(self, array: Array, name: str | None = None) -> None:
        self.array, self.name = on_host(array), name

    def tensor(self) -> Tensor:
        tensor = Tensor(EagerValue(sent_to(named_card(None), self.array)))
        if self.name is not None:
            tensor.name = self.name
        return tensor


def encode(item: Any, arrays: dict[str, Array], path: str = "", depth: int = 0) -> Any:
    """`item` as JSON data. Its arrays go into `arrays`, named by their paths, so that other tools can read them."""

    def inner(key: Any, part: Any) -> Any:
        return part if type(part) in PLAIN else encode(part, arrays, f"{path}/{key}" if path else str(key), depth + 1)

    def refusal(what: str, hint: str = "files hold only data, never code") -> Exception:
        return located(DTypeError, f"cannot save {what}" + f", at {path[:200]!r}" * bool(path), f"hint: {hint}")

    def kept(array: Array) -> str:
        if array.dtype.name not in DType.__members__:
            raise refusal(f"an array of dtype {array.dtype}", "convert it to numbers or strings")
        base = (path or "value").encode(errors="backslashreplace").decode()
        keys = itertools.chain([base], (f"{base}#{number}" for number in itertools.count(len(arrays))))
        key = next(key for key in keys if key not in arrays and key not in ("__metadata__", MANIFEST))
        arrays[key] = array
        return key

    if depth > MAX_DEPTH:
        raise refusal(f"containers that are nested over {MAX_DEPTH} deep", "does one hold itself?")
    if type(item) in (np.ndarray, np.memmap):
        if is_text(item):
            return {
                "strings": [
                    item.dtype.str if item.dtype.kind != "T" else "T",
                    item.shape,
                    inner("", item.ravel().tolist()),
                ]
            }
        return {"array": kept(np.asarray(item))}
    if isinstance(item, np.generic) and not isinstance(item, str | bytes):
        return {"scalar": kept(np.asarray(item))}
    if item is None or isinstance(item, bool | int | float | str):
        return item
    if isinstance(item, Tensor | Stored) and not hasattr(item, "components"):
        return {"tensor": [kept(item.array), item.name]}
    if isinstance(item, list):
        return item if PLAIN.issuperset(map(type, item)) else [inner(index, part) for index, part in enumerate(item)]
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
    if isinstance(item, PurePath):
        return {"path": str(item)}
    if isinstance(item, DType):
        return {"dtype": item.label}
    if isinstance(item, Program):
        return {"program": lossless_text(item, arrays)}
    if isinstance(item, enum.Enum):
        return inner("value", item.value)
    if _is_record(item):
        fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()
        attributes = {field.name: getattr(item, field.name) for field in fields} | getattr(item, "__dict__", {})
        return {"record": [[name, inner(name, part)] for name, part in attributes.items()]}
    what = f"a {type(item).__name__}"
    if isinstance(item, np.ndarray) or hasattr(item, "components"):
        raise refusal(what, "it is more than its elements; save its parts")
    if isinstance(item, ScopeVariable) or hasattr(item, "__dlpack__"):  # Other libraries' tensors.
        return {"tensor": [kept(np.asarray(item)), None]}
    if hasattr(item, "__array__"):
        raise refusal(what, "it is more than its elements; save its parts")
    raise refusal(what, "save its state_dict()") if hasattr(item, "state_dict") else refusal(what)


def _is_record(item: object) -> bool:
    """Whether it is only a bundle of settings, whose attributes are worth keeping without its class."""
    import argparse  # Loading a model does not need it.

    is_bundle = isinstance(item, SimpleNamespace | argparse.Namespace) or dataclasses.is_dataclass(type(item))
    return is_bundle and not hasattr(item, "state_dict")


def is_text(array: Array) -> bool:
    kind = array.dtype.kind
    return kind in "SUT" or (kind == "O" and all(isinstance(part, str | bytes) for part in array.flat))


def decode(node: Any, arrays: Mapping[str, Array], filename: str) -> Any:
    """The inverse of `encode`, with a `Stored` for each Tensor."""
    leaves: Leaves = {
        "tensor": lambda body: Stored(arrays[body[0]], body[1]),
        "array": arrays.__getitem__,
        "scalar": lambda key: arrays[key][()],
        "dtype": lambda name: DType.__members__.get(name) or as_dtype(name),  # Here "uint16" is the integer type.
        "path": Path,
        "record": lambda pairs: SimpleNamespace(**dict(rebuild(pairs, leaves))),
        "program": lambda text: parse(text, filename, pool=arrays),
    }
    return rebuild(node, leaves)


def rebuild(node: Any, leaves: Leaves) -> Any:
    if isinstance(node, list):
        return node if PLAIN.issuperset(map(type, node)) else [rebuild(part, leaves) for part in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    if tag in _SEQUENCES or tag in _MAPPINGS:
        return (_SEQUENCES | _MAPPINGS)[tag](rebuild(body, leaves))
    if tag == "strings":
        return np.array(rebuild(body[2], leaves), body[0]).reshape(body[1])
    return complex(*body) if tag == "complex" else bytes.fromhex(body) if tag == "bytes" else leaves[tag](body)


def holds(item: Any, kind: type) -> bool:
    item = vars(item) if isinstance(item, SimpleNamespace) else item
    if isinstance(item, kind) or not isinstance(item, dict | list | tuple):
        return isinstance(item, kind)
    parts = item.values() if isinstance(item, dict) else item
    return any(holds(part, kind) for part in parts if type(part) not in PLAIN)


def converted(item: Any, convert: Callable[[Any], Any]) -> Any:
    """The containers that were just decoded, with `convert` applied to what is neither those nor plain."""
    if isinstance(item, dict):
        return type(item)((key, converted(part, convert)) for key, part in item.items())
    if isinstance(item, SimpleNamespace):
        return SimpleNamespace(**converted(vars(item), convert))
    if isinstance(item, list | tuple):
        return type(item)(part if type(part) in PLAIN else converted(part, convert) for part in item)
    return convert(item)
