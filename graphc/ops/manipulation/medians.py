"""The element of a given rank, and the middle one."""

from __future__ import annotations

import math

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.sizes import Size, is_nonnegative, max_size
from graphc.ops.api import as_axis, public
from graphc.ops.manipulation.arguments import at_least_1d, flat
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.ops.manipulation.ordering import TopK, argmax, ranks_along
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.composite import composite
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients


def _dropped(found: Tensor, x: Tensor, axis: int | None, keepdim: bool) -> Tensor:
    """What was found along one axis of `x`, or in all of it, in the shape of a reduction."""
    sizes = [None if axis in (None, position) else size for position, size in enumerate(x.sizes)]
    shape: list[Size] = [1 if size is None else size for size in sizes if keepdim or size is not None]
    return core.reshape(found, shape)


@public(method=True)
def kthvalue(x: Tensor, k: int | Tensor, axis: int | None = None, keepdim: bool = False) -> TopK:
    """The `k`-th smallest element along an axis, by default the last, and its position. `k` counts from 1."""
    rows, axis, rank = at_least_1d(x), as_axis(-1 if axis is None else axis, x.ndim), as_size(k)
    length = rows.sizes[axis]
    if isinstance(rank, int) and (rank < 1 or (isinstance(length, int) and rank > length)):
        raise located(ArgumentError, f"k must be between 1 and the size of the axis, {length}, but it is {rank}")
    index = ranks_along(rows, start=rank - 1, count=1, axis=axis, descending=False)
    return TopK(*(_dropped(found, x, axis, keepdim) for found in (pick_along_axis(rows, index, axis=axis), index)))


@public(method=True)
def median(x: Tensor, axis: int | None = None, keepdim: bool = False, mode: str = "avg") -> Tensor | TopK:
    """The middle element along an axis or of all, which is NaN if any is.

    Of two, "avg" gives the mean, as a float, and "min" the smaller, with its position if there is an `axis`. With
    "avg", equal elements share the gradient, and no elements give NaN.
    """
    if mode not in ("avg", "min"):
        raise located(ArgumentError, f"mode must be 'avg' or 'min', not {mode!r}")
    axis = None if axis is None else as_axis(axis, x.ndim)
    rows, along = (flat(x), 0) if axis is None else (at_least_1d(x), axis)
    length = rows.sizes[along]
    if mode == "avg" and not is_nonnegative(length - 1):
        length, rows = max_size(length, 1), rows if x.dtype.is_inexact else core.cast(rows, DType.float64)
        rows = core.pad_axis(rows, along, 0, length, fill=math.nan)
    if length == 0:
        raise located(ShapeError, f"an empty axis has no median, and x is {x.type}")
    count = 1 if mode == "min" else 2 - length % 2
    index = ranks_along(rows, start=(length - 1) // 2, count=count, axis=along, descending=False)
    if rows.dtype.is_float:
        is_nan = rows != rows
        index = select(core.reduce(is_nan, "max", [along], keepdim=True), argmax(is_nan, along, True), index)
    if mode == "min":
        found = TopK(*(_dropped(y, x, axis, keepdim) for y in (pick_along_axis(rows, index, axis=along), index)))
        return found.values if axis is None else found
    wide = core.cast(rows, DType.float64 if x.dtype is DType.float64 or not x.dtype.is_float else DType.float32)
    low, high = (shared_pick(wide, core.slice_axis(index, along, at, 1), axis=along) for at in (0, count - 1))
    middle = midpoint(low, high)
    return _dropped(core.cast(middle, x.dtype if x.dtype.is_float else DType.float32), x, axis, keepdim)


def midpoint(low: Tensor, high: Tensor) -> Tensor:
    """It neither underflows nor overflows."""
    return select(abs(low) < 1, (low + high) / 2, low / 2 + high / 2)


@composite("shared_pick")
def shared_pick(rows: Tensor, index: Tensor, *, axis: int) -> Tensor:
    """The element at `index`, whose gradient goes evenly to all that equal it."""
    return pick_along_axis(rows, index, axis=axis)


@shared_pick.vjp
def _shared_pick_vjp(grad: Tensor, out: Tensor, rows: Tensor, index: Tensor, *, axis: int) -> Gradients:
    ties = (rows == out) | (rows != rows) & (out != out)
    return [select(ties, grad / core.reduce(core.cast(ties, rows.dtype), "add", [axis], keepdim=True), 0)]
