"""Functions of a sparse tensor's stored values."""

from __future__ import annotations

from collections.abc import Callable

from graphc.sparse.manipulation import coalesce
from graphc.sparse.tensor import SparseTensor, named, require_sparse
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "abs", "asin", "asinh", "atan", "atanh", "deg2rad", "expm1", "isnan", "log1p", "neg", "pow", "rad2deg", "sin",
    "sinh", "sqrt", "square", "tan", "tanh",
]
# fmt: on


def mapped(x: SparseTensor, function: Callable[[Tensor], Tensor], name: str | None) -> SparseTensor:
    require_sparse(x)
    x = x if x.is_coalesced() else coalesce(x)  # Entries at one position stand for their sum.
    return named(x.with_values(function(x.values())), name)


def _unary(op: str) -> Callable[..., SparseTensor]:
    def function(x: SparseTensor, name: str | None = None) -> SparseTensor:
        return mapped(x, getattr(Tensor, op), name)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"`graphc.{op}` of each stored value."
    return function


abs, neg, sqrt, square, expm1, log1p = map(_unary, ("abs", "neg", "sqrt", "square", "expm1", "log1p"))
sin, tan, asin, atan, deg2rad, rad2deg = map(_unary, ("sin", "tan", "asin", "atan", "deg2rad", "rad2deg"))
sinh, tanh, asinh, atanh, isnan = map(_unary, ("sinh", "tanh", "asinh", "atanh", "isnan"))


def pow(x: SparseTensor, factor: float, name: str | None = None) -> SparseTensor:
    """Each stored value to the power of `factor`."""
    return mapped(x, lambda values: values**factor, name)
