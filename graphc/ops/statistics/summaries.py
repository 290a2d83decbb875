"""Quantiles, the most frequent element, and the reductions that skip NaN."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Size, max_size
from graphc.ops import math as ops
from graphc.ops.api import as_axes, as_axis, public
from graphc.ops.manipulation import argmax, argsort, sort
from graphc.ops.manipulation.arguments import as_fill, at_least_1d
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.ops.manipulation.medians import midpoint, shared_pick
from graphc.ops.manipulation.ordering import TopK
from graphc.tracing import core
from graphc.tracing.arithmetic import inexact, maximum, minimum, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import whole
from graphc.tracing.precision import divide_by_counts, widen
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import delayed

Axes: TypeAlias = "int | Sequence[int] | None"
Levels: TypeAlias = "float | Sequence[float] | Tensor"

_INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")


@public(method=True)
@whole
def nansum(x: Tensor, axis: Axes = None, dtype: DTypeLike | None = None, keepdim: bool = False) -> Tensor:
    """`sum`, with NaN as 0."""
    return ops.sum(select(x == x, x, 0) if x.dtype.is_inexact else x, axis, dtype, keepdim)


@public(method=True)
@whole
def nanmean(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """The mean of the elements that are not NaN, and NaN if there are none."""
    x = inexact(x)
    total = nansum(widen(x), axis, keepdim=keepdim)
    return core.cast(divide_by_counts(total, ops.sum(x == x, axis, keepdim=keepdim)), x.dtype)


def _rows(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """`axes` as one last axis, and how many of each row are not NaN. An empty row of floats gets one NaN."""
    rows = core.flatten_axes(x, axes)
    if x.dtype.is_float:
        rows = core.pad_axis(rows, rows.ndim - 1, 0, max_size(rows.sizes[-1], 1), fill=math.nan)
    return rows, ops.sum(rows == rows, -1, keepdim=True)


def _reduced_shape(x: Tensor, axes: Sequence[int], keepdim: bool) -> list[Size]:
    return [1 if axis in axes else size for axis, size in enumerate(x.sizes) if keepdim or axis not in axes]


def _levels(q: Levels) -> Tensor:
    if not isinstance(q, numbers.Real | list | tuple | Tensor):
        raise located(DTypeError, f"q must be a number, a list of numbers or a Tensor, not {type(q).__name__}")
    levels = widen(q) if isinstance(q, Tensor) and q.dtype.is_float else as_fill(q, DType.float64)
    if levels.ndim > 1 or levels.count == 0:
        raise located(ShapeError, f"q must be one number or a vector of them, not {levels.type}")
    least, largest = core.reduce(levels, "min"), core.reduce(levels, "max")
    failed, message = ~((least >= 0) & (largest <= 1)), "q must be in the range [0, 1], not {}"
    return core.check(at_least_1d(levels), failed, "value", message, select(least < 0, least, largest))


def _quantiles(x: Tensor, q: Levels, axis: Axes, keepdim: bool, interpolation: str, skips_nan: bool) -> Tensor:
    if interpolation not in _INTERPOLATIONS:
        raise located(ArgumentError, f"interpolation must be one of {_INTERPOLATIONS}, not {interpolation!r}")
    axes, levels = as_axes(axis, x.ndim), _levels(q)
    rows, counts = _rows(x, axes)
    along, top = rows.ndim - 1, core.cast(maximum(counts - 1, 0), DType.float64)
    # The product rounds as q did, so that 0.3 of 10 steps is 3 in float32 too. NaN is sorted last.
    place = minimum(core.cast(core.cast(core.cast(levels, DType.float64) * top, levels.dtype), DType.float64), top)
    place = place if skips_nan else select(counts < rows.sizes[-1], rows.sizes[-1] - 1, place)
    ordered, below, above = sort(rows), apply(prim.floor, place), -apply(prim.floor, -place)

    def at(rank: Tensor) -> Tensor:
        return pick_along_axis(ordered, core.cast(rank, DType.int64), axis=along)

    if interpolation in ("linear", "midpoint"):
        low, high = widen(inexact(at(below))), widen(inexact(at(above)))
        weight = core.cast(place - below, low.dtype) if interpolation == "linear" else core.scalar(0.5, low.dtype)
        apart = select(weight == 0, low, (1 - weight) * low + weight * high)  # For infinities, and gaps that overflow.
        found = select(abs(high - low) < math.inf, low + weight * (high - low), apart)
        found = core.cast(found, x.dtype if x.dtype.is_float else found.dtype)
    else:
        found = at({"lower": below, "higher": above}.get(interpolation, apply(prim.round_, place)))
    shape = [*(levels.sizes if levels.count != 1 else ()), *_reduced_shape(x, axes, keepdim)]
    return core.reshape(core.move_axes(found, [along], [0]), shape)


@public(method=True)
def quantile(x: Tensor, q: Levels, axis: Axes = None, keepdim: bool = False, interpolation: str = "linear") -> Tensor:
    """The value below which a share `q` of the elements lie, which is NaN if any is. Several `q` make a first axis.

    Between two elements, `interpolation` is "linear", "lower", "higher", "nearest" or "midpoint".
    """
    return _quantiles(x, q, axis, keepdim, interpolation, skips_nan=False)


@public(method=True)
def nanquantile(
    x: Tensor, q: Levels, axis: Axes = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantiles(x, q, axis, keepdim, interpolation, skips_nan=True)


@public(method=True)
def nanmedian(x: Tensor, axis: Axes = None, keepdim: bool = False, mode: str = "avg") -> Tensor | TopK:
    """`median` of the elements that are not NaN, over any axes. Where there are none it is NaN, at position -1."""
    if mode not in ("avg", "min"):
        raise located(ArgumentError, f"mode must be 'avg' or 'min', not {mode!r}")
    if isinstance(axis, Sequence) and not axis:
        raise located(ArgumentError, "the list of axes must not be empty")
    axes = as_axes(axis, x.ndim)
    (rows, counts), shape = _rows(x, axes), _reduced_shape(x, axes, keepdim)
    along, order = rows.ndim - 1, argsort(rows)
    first, second = (pick_along_axis(order, rank // 2, axis=along) for rank in (maximum(counts - 1, 0), counts))
    if mode == "min" and not (axis is None or isinstance(axis, Sequence)):
        values = pick_along_axis(rows, first, axis=along)
        return TopK(core.reshape(values, shape), core.reshape(select(counts == 0, -1, first), shape))
    if mode == "min":
        return core.reshape(shared_pick(rows, first, axis=along), shape)
    wide = widen(rows) if x.dtype.is_float else core.cast(rows, DType.float64)
    low, high = (shared_pick(wide, index, axis=along) for index in (first, second))
    middle = midpoint(low, high)
    return core.reshape(core.cast(middle, x.dtype if x.dtype.is_float else DType.float32), shape)


@public(method=True)
def mode(x: Tensor, axis: int = -1, keepdim: bool = False) -> TopK:
    """The most frequent element along an axis, and its last position. Of equally frequent ones, it is the smallest."""
    axes = [as_axis(axis, x.ndim)][: x.ndim]
    rows = core.flatten_axes(x, axes)
    along, order = rows.ndim - 1, argsort(rows)
    ordered, ranks = pick_along_axis(core.detach(rows), order, axis=along), core.iota(rows.sizes[-1])
    run_starts = core.cumulate(select(ordered == delayed(ordered, along, 0), 0, ranks), "max", along)
    index = pick_along_axis(order, argmax(ranks - run_starts, -1, keepdim=True), axis=along)
    shape = _reduced_shape(x, axes, keepdim)
    return TopK(core.reshape(pick_along_axis(rows, index, axis=along), shape), core.reshape(index, shape))
