"""Running extremes, sums of exponentials and powers."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.ops.api import as_axis, public
from graphc.ops.manipulation.arguments import as_index_dtype, at_least_1d, cast_counts, flat
from graphc.ops.manipulation.ordering import TopK
from graphc.tracing import core
from graphc.tracing.arithmetic import inexact, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import delayed, running_winners


def _lines(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (flat(x), 0) if axis is None else (at_least_1d(x), as_axis(axis, x.ndim))


def _running_extreme(x: Tensor, mode: str, axis: int | None, dtype: DTypeLike) -> TopK:
    lines, along = _lines(x, axis)
    values = core.cumulate(lines, mode, along)
    indices = cast_counts(running_winners(lines, values, along), lines.sizes[along] - 1, as_index_dtype(dtype))
    return TopK(*(y if axis is None else core.reshape(y, x.sizes) for y in (values, indices)))


@public(method=True)
def cummax(x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64") -> TopK:
    """The largest element so far, or NaN, along an axis or in the flattened tensor, and where it last occurred."""
    return _running_extreme(x, "max", axis, dtype)


@public(method=True)
def cummin(x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64") -> TopK:
    """The smallest element so far, or NaN, along an axis or in the flattened tensor, and where it last occurred."""
    return _running_extreme(x, "min", axis, dtype)


@public(method=True)
def logcumsumexp(x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`log(cumsum(exp(x)))` without overflow or underflow, after a cast to `dtype`."""
    lines, along = _lines(floating(inexact(x if dtype is None else core.cast(x, as_dtype(dtype)))), axis)
    result = _logcumsumexp(lines, axis=along)
    return result if axis is None else core.reshape(result, x.sizes)


@composite("logcumsumexp")
def _logcumsumexp(x: Tensor, *, axis: int) -> Tensor:
    # Each sum is relative to the largest element so far, and decays when that grows. The shift cancels in the result.
    wide = core.cast(x, DType.float64)
    shift = core.cumulate(core.detach(wide), "max", axis)
    is_finite = abs(shift) < math.inf
    exponents = (select(is_finite, y - shift, -math.inf) for y in (wide, delayed(shift, axis, -math.inf)))
    sums = apply(prim.recur, *(apply(prim.exp, y) for y in exponents), axis=axis)
    return core.cast(shift + apply(prim.log, select(is_finite, sums, 1)), x.dtype)


@public(method=True)
def vander(x: Tensor, n: int | None = None, increasing: bool = False) -> Tensor:
    """The powers `n - 1` down to 0 of a vector, as columns, or from 0 up if `increasing`. It is square by default."""
    if x.ndim != 1:
        raise located(ShapeError, f"takes a vector, not {x.type}")
    count = x.sizes[0] if n is None else as_size(n)
    if isinstance(count, int) and count < 0:
        raise located(ArgumentError, f"n must be at least 0, not {count}")
    powers = core.cumulate(select(core.iota(count) == 0, 1, core.insert_axes(x, [1])), "mul", 1)
    return powers if increasing else core.flip(powers, [1])
