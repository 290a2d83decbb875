"""What `amp.auto_cast` does to the arguments of a public op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from graphc.graph.dtypes import DType
from graphc.tracing import core
from graphc.tracing.mode import CASTS_ARE_USED, mode, using
from graphc.tracing.tensor import Tensor

# fmt: off
# These take their dtype from an argument, or write to one.
_TAKING_ANY = frozenset((
    "array_write", "assign", "astype", "cast", "clone", "detach", "empty_like", "full_like", "increment", "numel",
    "ones_like", "shape", "to_tensor", "type_as", "zeros_like",
))
_NORMS = frozenset(("batch_norm", "group_norm", "instance_norm", "layer_norm"))  # Their parameters stay.
_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "pow", "matmul": "matmul",
}
# fmt: on


class Casts(NamedTuple):
    """Ops go by the names of their functions. One in neither list computes in `others`, or with None as it is given."""

    dtype: DType
    white: frozenset[str]
    black: frozenset[str]
    others: DType | None

    def call(self, op: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `op` on cast arguments. The ops that it is made of are left alone."""
        with using(casts=None):
            is_exempt = name in _TAKING_ANY or name.endswith("_") or kwargs.get("out") is not None
            dtype = None if is_exempt else self._dtype_for(name, [*args, *kwargs.values()])
            if dtype is None:
                return op(*args, **kwargs)
            if name == "embedding":  # Casting the rows that it picks costs less, and keeps a gradient sparse.
                return _cast(op(*args, **kwargs), dtype)
            if name in _NORMS:
                inputs = {key: _cast(kwargs[key], dtype) for key in kwargs.keys() & {"x", "input"}}
                return op(*_cast(args[:1], dtype), *args[1:], **kwargs | inputs)
            return op(*_cast(args, dtype), **{key: _cast(x, dtype) for key, x in kwargs.items()})

    def _dtype_for(self, name: str, arguments: list[Any]) -> DType | None:
        if name in self.white or name in self.black:
            return self.dtype if name in self.white else DType.float32
        if self.others or name in _NORMS:
            return self.others
        return DType.float32 if len(set(_dtypes(arguments))) > 1 else None


def _is_castable(x: object) -> bool:
    return isinstance(x, Tensor) and (x.dtype.is_half or x.dtype is DType.float32) and not hasattr(x, "components")


def _dtypes(arguments: list[Any] | tuple[Any, ...]) -> Iterator[DType]:
    for x in arguments:
        if type(x) in (list, tuple):
            yield from _dtypes(x)
        elif _is_castable(x):
            yield x.dtype


def _cast(x: Any, dtype: DType) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_cast(item, dtype) for item in x)
    return core.cast(x, dtype) if _is_castable(x) else x


def _casting(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    def _call(*args: Any) -> Any:
        return mode.casts.call(method, name, args, {}) if mode.casts else method(*args)

    _call.__code__ = _call.__code__.replace(co_name=method.__code__.co_name)  # Errors name the op after its frame.
    return functools.wraps(method)(_call)


def start_casting() -> None:
    """Make ops look at `mode.casts`. Until then, operators are spared even that."""
    if not CASTS_ARE_USED:
        CASTS_ARE_USED.append(True)
        for operator, name in _OPERATORS.items():
            for method in (f"__{operator}__", f"__r{operator}__"):
                setattr(Tensor, method, _casting(getattr(Tensor, method), name))
