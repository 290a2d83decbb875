"""Arithmetic, reductions and shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph.dtypes import DType, DTypeLike
from graphc.ops import linalg, manipulation, math
from graphc.ops.api import as_axis, public
from graphc.ops.manipulation import slice, stack, transpose
from graphc.ops.manipulation.arguments import at_least_1d
from graphc.ops.math import abs, assign, cast, clip, exp, log, scale, sqrt, square, tanh
from graphc.static.nn.owner import activated
from graphc.tensor import fill_constant
from graphc.tracing import core
from graphc.tracing.tensor import IntsLike, Operand, Tensor

# fmt: off
__all__ = [
    "abs", "argmax", "assign", "cast", "clip", "concat", "elementwise_add", "elementwise_div", "elementwise_max",
    "elementwise_min", "elementwise_mul", "elementwise_pow", "elementwise_sub", "exp", "expand", "fill_constant",
    "gather", "log", "matmul", "mean", "range", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod",
    "reduce_sum", "reshape", "scale", "shape", "slice", "split", "sqrt", "square", "squeeze", "stack", "tanh",
    "transpose", "unsqueeze",
]
# fmt: on


def _elementwise(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def elementwise(x: Tensor, y: Tensor, axis: int = -1, act: str | None = None) -> Tensor:
        """The axes of the operand of lower rank line up with the other's from `axis` on, by default with its last."""
        rank = max(x.ndim, y.ndim)
        if axis != -1:
            x, y = (
                z
                if z.ndim == rank
                else core.reshape(z, (*z.sizes, *[1] * (rank - z.ndim))[: rank - as_axis(axis, rank)])
                for z in (x, y)
            )
        return activated(op(x, y), act)

    return public()(elementwise)


def _reduction(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(input: Tensor, dim: IntsLike | None = None, keep_dim: bool = False) -> Tensor:
        return at_least_1d(op(input, dim, keepdim=keep_dim))

    return public()(reduce)


elementwise_add = _elementwise(math.add)
elementwise_sub = _elementwise(math.subtract)
elementwise_mul = _elementwise(math.multiply)
elementwise_div = _elementwise(math.divide)
elementwise_max = _elementwise(math.maximum)
elementwise_min = _elementwise(math.minimum)
elementwise_pow = _elementwise(math.pow)
reduce_sum = _reduction(math.sum)
reduce_mean = _reduction(math.mean)
reduce_max = _reduction(math.max)
reduce_min = _reduction(math.min)
reduce_prod = _reduction(math.prod)


@public()
def range(start: Operand, end: Operand, step: Operand, dtype: DTypeLike) -> Tensor:
    return math.arange(start, end, step, dtype)


@public()
def mean(x: Tensor) -> Tensor:
    return reduce_mean(x)


@public()
def argmax(x: Tensor, axis: int = 0) -> Tensor:
    return at_least_1d(manipulation.argmax(x, axis))


@public()
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0) -> Tensor:
    return at_least_1d(linalg.matmul(x, y, transpose_x, transpose_y) * alpha)


@public()
def reshape(
    x: Tensor, shape: IntsLike, actual_shape: Tensor | None = None, act: str | None = None, inplace: bool = False
) -> Tensor:
    return activated(manipulation.reshape(x, shape if actual_shape is None else actual_shape), act)


@public()
def concat(input: Sequence[Tensor], axis: int = 0) -> Tensor:
    return manipulation.concat(input, axis)


@public()
def split(input: Tensor, num_or_sections: Any, dim: int = -1) -> list[Tensor]:
    return list(manipulation.split(input, num_or_sections, dim))


@public()
def expand(x: Tensor, expand_times: IntsLike) -> Tensor:
    return x.tile(expand_times)


@public()
def gather(input: Tensor, index: Tensor, overwrite: bool = True) -> Tensor:
    """Rows of `input`. The gradients of a repeated index add up, whatever `overwrite`."""
    return input.gather(index)


@public()
def squeeze(input: Tensor, axes: Sequence[int]) -> Tensor:
    return at_least_1d(manipulation.squeeze(input, axes or None))


@public()
def unsqueeze(input: Tensor, axes: IntsLike) -> Tensor:
    return manipulation.unsqueeze(input, axes)


@public()
def shape(input: Tensor) -> Tensor:
    return core.cast(math.shape(input), DType.int32)
