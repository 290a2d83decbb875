"""Arithmetic, reductions and shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph.dtypes import DType, DTypeLike
from graphc.graph.sizes import product
from graphc.ops import linalg, manipulation, math
from graphc.ops.api import as_axis, public
from graphc.ops.manipulation import gather_nd, stack, transpose, unstack
from graphc.ops.manipulation.arguments import at_least_1d
from graphc.ops.math import (
    abs,
    cast,
    ceil,
    clip,
    cos,
    exp,
    floor,
    log,
    logical_and,
    logical_not,
    logical_or,
    rsqrt,
    scale,
    sin,
    sqrt,
    square,
    tanh,
)
from graphc.static.nn.owner import activated
from graphc.tracing import core
from graphc.tracing.tensor import IntsLike, Operand, Tensor

# fmt: off
__all__ = [
    "abs", "argmax", "argsort", "assign", "cast", "ceil", "clip", "concat", "cos", "elementwise_add", "elementwise_div",
    "elementwise_max", "elementwise_min", "elementwise_mul", "elementwise_pow", "elementwise_sub", "exp", "expand",
    "flatten", "floor", "gather", "gather_nd", "log", "logical_and", "logical_not", "logical_or", "matmul", "mean",
    "pow", "range", "reduce_all", "reduce_any", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum",
    "reshape", "rsqrt", "scale", "scatter", "shape", "sin", "slice", "split", "sqrt", "square", "squeeze", "stack",
    "sum", "sums", "tanh", "topk", "transpose", "unsqueeze", "unstack", "where",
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
reduce_all = _reduction(math.all)
reduce_any = _reduction(math.any)


def assign(input: Any, output: Tensor | None = None) -> Tensor:
    return math.assign(input, output)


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
def slice(input: Tensor, axes: Sequence[int], starts: IntsLike, ends: IntsLike) -> Tensor:
    """The first position of a free axis must exist, so that a layer can follow it."""
    part = manipulation.slice(input, axes, starts, ends)
    if isinstance(starts, Sequence) and isinstance(ends, Sequence):
        bounds = zip(axes, starts, ends, strict=True)
        firsts = [as_axis(a, part.ndim) for a, *span in bounds if all(type(n) is int for n in span) and span == [0, 1]]
        sizes = [1 if a in firsts and not isinstance(size, int) else size for a, size in enumerate(part.sizes)]
        return core.reshape(part, tuple(sizes))
    return part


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


@public()
def pow(x: Tensor, factor: Operand = 1.0) -> Tensor:
    return math.pow(x, factor)


@public()
def sum(x: Tensor | Sequence[Tensor]) -> Tensor:
    """Of several tensors, and not over an axis."""
    return math.add_n(x)


@public()
def sums(input: Sequence[Tensor]) -> Tensor:
    return math.add_n(input)


@public()
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    """A matrix, whose rows are numbered by the axes before `axis`."""
    return core.reshape(x, (product(x.sizes[:axis]), product(x.sizes[axis:])))


@public()
def scatter(input: Tensor, index: Tensor, updates: Tensor, name: str | None = None, overwrite: bool = True) -> Tensor:
    return input.scatter(index, updates, overwrite)


@public()
def where(condition: Tensor) -> Tensor:
    """The positions at which it holds."""
    return condition.nonzero()


@public()
def topk(input: Tensor, k: int | Tensor) -> Sequence[Tensor]:
    return manipulation.topk(input, k)


@public()
def argsort(input: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted elements too."""
    order = manipulation.argsort(input, axis, descending)
    return input.take_along_axis(order, axis), order
