"""Reductions and scans. An `axis` may be one, several, or None for all."""

from __future__ import annotations

import math
from typing import Any, cast

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.sizes import Size, is_nonnegative, product
from graphc.ops.api import as_axes, as_axis, public
from graphc.ops.math.common import dtype_or, formula_operand
from graphc.tracing import core
from graphc.tracing.arithmetic import inexact, maximum, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.tensor import IntLike, IntsLike, Tensor

# fmt: off
__all__ = [
    "all", "amax", "amin", "any", "count_nonzero", "cumprod", "cumsum", "logsumexp", "max", "mean", "min", "prod",
    "reduce_as", "std", "sum", "var",
]
# fmt: on

Axes = tuple[int, ...]


def _axes(axis: Any, x: Tensor) -> Axes:
    return tuple(sorted(as_axes(axis, x.ndim)))


def _count(x: Tensor, axes: Axes) -> Size:
    return product(x.sizes[axis] for axis in axes)


def _sum_dtype(dtype: DType) -> DType:
    return DType.int64 if dtype in (DType.bool, DType.int32) else dtype


@public(method=True)
def sum(x: Tensor, axis: IntsLike | None = None, dtype: DTypeLike | None = None, keepdim: bool = False) -> Tensor:
    """The sum, after conversion to `dtype`. By default bool and int32 are summed as int64."""
    if isinstance(dtype, bool):  # `sum(x, axis, keepdim, dtype)`, in the order of the other reductions.
        dtype, keepdim = cast(Any, keepdim or None), dtype
    x = core.cast(x, dtype_or(dtype, _sum_dtype(x.dtype)))
    return core.reduce(x, "max" if x.dtype is DType.bool else "add", _axes(axis, x), keepdim)


@public(method=True)
def reduce_as(x: Tensor, target: Tensor) -> Tensor:
    """The sum over the axes along which `target` broadcasts to `x`."""
    fits = (size in (1, -1, own) or own == -1 for size, own in zip(target.shape[::-1], x.shape[::-1], strict=False))
    if target.ndim > x.ndim or False in fits:
        raise located(ShapeError, f"the target {target.type} does not broadcast to {x.type}")
    return core.sum_to(core.cast(x, _sum_dtype(x.dtype)), target.sizes)


@public(method=True)
def prod(
    x: Tensor,
    axis: IntsLike | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The product, after conversion to `dtype`."""
    x = core.cast(x, dtype_or(dtype, x.dtype))
    return core.reduce(x, "min" if x.dtype is DType.bool else "mul", _axes(axis, x), keepdim)


@public(method=True)
def mean(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None) -> Tensor:
    """The arithmetic mean, after conversion to `dtype`. That of integers is truncated."""
    return _mean(core.cast(x, dtype_or(dtype, x.dtype)), axes=_axes(axis, x), keepdim=bool(keepdim))


@composite("mean")
def _mean(x: Tensor, *, axes: Axes, keepdim: bool) -> Tensor:
    if not x.dtype.is_integer:
        return core.cast(core.reduce(formula_operand(x), "add", axes, keepdim) / _count(x, axes), x.dtype)
    wide, count = core.cast(x, DType.int64), core.scalar(_count(x, axes), DType.int64)
    if x.dtype.itemsize < 8:
        whole, total = core.scalar(0, DType.int64), core.reduce(wide, "add", axes, keepdim)
    else:  # The sum may need more than 64 bits, so this is long division with digits of 32.
        high, low = (core.reduce(part, "add", axes, keepdim) for part in (x >> 32, x & 0xFFFFFFFF))
        high, low = core.cast(high, DType.int64), core.cast(low, DType.int64)
        whole, total = apply(prim.floordiv, high, count) << 32, (apply(prim.mod, high, count) << 32) + low
    floor = core.cast(whole + apply(prim.floordiv, total, count), x.dtype)
    return select((floor < 0) & (apply(prim.mod, total, count) != 0), floor + 1, floor)


def _extreme(x: Tensor, mode: str, axis: Any, keepdim: bool) -> Tensor:
    axes = _axes(axis, x)
    count, result = _count(x, axes), core.reduce(x, mode, axes, keepdim)
    if count == 0:
        raise located(ShapeError, f"the axes {list(axes)} of {x.type} hold no elements to choose from")
    if is_nonnegative(count - 1):
        return result
    return core.check(result, core.scalar(count, DType.int64) == 0, "shape", "there are no elements to choose from")


@public(method=True, usual_aliases=False)
def max(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False) -> Tensor:
    """The largest element, or NaN if there is one. Elements that tie share the gradient evenly."""
    return _extreme(x, "max", axis, keepdim)


@public(method=True, usual_aliases=False)
def min(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one. Elements that tie share the gradient evenly."""
    return _extreme(x, "min", axis, keepdim)


@public(method=True)
def amax(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False) -> Tensor:
    """The same as `max`."""
    return max(x, axis, keepdim)


@public(method=True)
def amin(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False) -> Tensor:
    """The same as `min`."""
    return min(x, axis, keepdim)


@public(method=True)
def all(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False) -> Tensor:
    """Whether every element is true or non-zero."""
    return core.reduce(core.cast(x, DType.bool), "min", _axes(axis, x), keepdim)


@public(method=True)
def any(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False) -> Tensor:
    """Whether some element is true or non-zero."""
    return core.reduce(core.cast(x, DType.bool), "max", _axes(axis, x), keepdim)


@public(method=True)
def count_nonzero(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False) -> Tensor:
    """How many elements are not zero."""
    return sum(core.cast(x, DType.bool), axis, keepdim=keepdim)


def _variance(x: Tensor, axes: Axes, keepdim: bool, correction: float) -> Tensor:
    # Two passes, since the mean of the squares cancels against a mean that is large beside the spread.
    deviations = x - _mean(x, axes=axes, keepdim=True)
    squares = core.cast(deviations * core.conj(deviations), x.dtype.real)
    freedom = maximum(core.scalar(_count(x, axes), squares.dtype) - correction, 0)
    return core.reduce(squares, "add", axes, keepdim) / freedom


@public(method=True)
def var(
    x: Tensor,
    axis: IntsLike | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float = 1,
) -> Tensor:
    """The variance: squared deviations over `n - correction`. `unbiased=False` means a correction of 0."""
    if unbiased is not None and correction != 1:
        raise located(ArgumentError, "unbiased and correction say the same thing; pass one")
    correction = correction if unbiased is None else bool(unbiased)
    return _var(inexact(x), axes=_axes(axis, x), keepdim=bool(keepdim), correction=float(correction))


@composite("var")
def _var(x: Tensor, *, axes: Axes, keepdim: bool, correction: float) -> Tensor:
    return core.cast(_variance(formula_operand(x), axes, keepdim, correction), x.dtype.real)


@public(method=True)
def std(x: Tensor, axis: IntsLike | None = None, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    """The standard deviation, which divides by `n - 1` if `unbiased`. Where it is 0, so is its gradient."""
    return _std(inexact(x), axes=_axes(axis, x), keepdim=bool(keepdim), correction=float(bool(unbiased)))


@composite("std")
def _std(x: Tensor, *, axes: Axes, keepdim: bool, correction: float) -> Tensor:
    wide = DType.complex128 if x.dtype.is_complex else DType.float64  # No square of a float32 overflows in these.
    unit = core.scalar(1, DType.float64)
    if x.dtype is wide:  # Nothing is wider, so extreme values are scaled instead.
        largest = core.reduce(abs(core.detach(x)), "max", axes, keepdim=True)
        unit = select(largest > 2.0**400, 2.0**600, select(largest < 2.0**-400, 2.0**-600, unit))
    variance = _variance(core.cast(x, wide) * (1 / unit), axes, True, correction)
    flat = variance == 0
    result = core.cast(select(flat, 0, apply(prim.sqrt, select(flat, 1, variance))) * unit, x.dtype.real)
    return core.reshape(result, [size for axis, size in enumerate(result.sizes) if keepdim or axis not in axes])


@public(method=True)
def logsumexp(x: Tensor, axis: IntsLike | None = None, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    return _logsumexp(inexact(x), axes=_axes(axis, x), keepdim=bool(keepdim))


@composite("logsumexp")
def _logsumexp(x: Tensor, *, axes: Axes, keepdim: bool) -> Tensor:
    wide = formula_operand(x)
    largest = core.reduce(core.detach(wide), "max", axes)  # The shift cancels, so it needs no gradient.
    shift = select(abs(largest) < math.inf, largest, 0)
    total = core.reduce(apply(prim.exp, wide - core.insert_axes(shift, axes)), "add", axes)
    masked = total == 0  # A row of -inf gets a gradient of 0 rather than NaN.
    result = core.cast(select(masked, -math.inf, apply(prim.log, select(masked, 1, total)) + shift), x.dtype)
    return core.insert_axes(result, axes) if keepdim else result


def _running(x: Tensor, mode: str, axis: Any) -> Tensor:
    if axis is None:
        return core.cumulate(core.reshape(x, [x.count]), mode, 0)
    position = as_axis(axis, x.ndim)
    return core.cumulate(x, mode, position) if x.ndim else x


@public(method=True, in_place=True)
def cumsum(x: Tensor, axis: IntLike | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor. By default integers are summed as int64."""
    return _running(core.cast(x, dtype_or(dtype, x.dtype if x.dtype.is_inexact else DType.int64)), "add", axis)


@public(method=True, in_place=True)
def cumprod(x: Tensor, dim: IntLike | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """The running product along `dim`, or of the flattened tensor."""
    return _running(core.cast(x, dtype_or(dtype, x.dtype)), "mul", dim)
