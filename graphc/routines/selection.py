"""Finding positions along the last axis: of some ranks, of values in a sorted row, and of a mask's true elements."""

from __future__ import annotations

from typing import cast

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ShapeError
from graphc.graph.sizes import Size
from graphc.graph.types import Constraints, TensorType
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.composite import routine
from graphc.tracing.tensor import Tensor

_SORTED_WHOLE = 2048  # Elements, up to which NumPy sorts in less time than selecting takes calls.


def last_axis_order(rows: Tensor, descending: bool) -> Tensor:
    if not descending:
        return apply(prim.argsort, rows)
    last = [rows.ndim - 1]  # Reversing before and after keeps ties in order, and needs no negation, which may overflow.
    return core.scalar(rows.sizes[-1] - 1, DType.int64) - core.flip(apply(prim.argsort, core.flip(rows, last)), last)


def _ranked_type(sizes: Constraints, x: TensorType, *, start: Size, count: Size, descending: bool) -> list[TensorType]:
    prim.argsort.infer(sizes, [x], {}, ())
    for size in (start, count):
        sizes.at_most(0, size, "a rank must be at least {}, not {}")
    sizes.at_most(start + count, x.shape[-1], "cannot take {} elements of an axis that has {}")
    return [TensorType(DType.int64, (*x.shape[:-1], count))]


@routine("ranked", _ranked_type)
def ranked(x: Tensor, *, start: Size, count: Size, descending: bool) -> Tensor:
    """The positions of `count` elements of the stable order, from the rank `start` on."""
    return core.slice_axis(last_axis_order(x, descending), x.ndim - 1, start, count)


@ranked.in_numpy
def _ranked_array(x: Array, *, start: int, count: int, descending: bool) -> Array:
    length = x.shape[-1]
    if descending:
        mirrored = _ranked_array(x[..., ::-1], start=length - start - count, count=count, descending=False)
        return cast(Array, length - 1 - mirrored[..., ::-1])
    if x.size <= _SORTED_WHOLE or not 0 < count <= length // 4:
        return np.argsort(x, kind="stable")[..., start : start + count]
    rows = x.reshape(-1, length)
    parted = np.partition(rows, start + count - 1)
    high = parted[:, start + count - 1, None].copy()
    parted[:, : start + count].partition(start)
    low = parted[:, start, None]
    with np.errstate(invalid="ignore"):
        is_ahead = (rows < low) | (low != low) & (rows == rows)
        row, place = np.divmod(np.flatnonzero(~is_ahead & ((rows <= high) | (high != high))), length)
    firsts = np.searchsorted(row, np.arange(len(rows))) + start - np.count_nonzero(is_ahead, 1)
    order = np.lexsort((rows[row, place], row))
    return cast(Array, place[order[firsts[:, None] + np.arange(count)]].reshape(*x.shape[:-1], count))


def _insertion_type(sizes: Constraints, rows: TensorType, values: TensorType, *, right: bool) -> list[TensorType]:
    prim.argsort.infer(sizes, [rows], {}, ())
    if (rows.dtype, rows.rank) != (values.dtype, values.rank):
        raise ShapeError(f"cannot search {rows} for the values {values}")
    pairs = zip(rows.shape[:-1], values.shape[:-1], strict=True)
    batch = [sizes.equal(a, b, "there are {} rows to search for {} rows of values") for a, b in pairs]
    return [TensorType(DType.int64, (*batch, values.shape[-1]))]


@routine("insertion_points", _insertion_type)
def insertion_points(rows: Tensor, values: Tensor, *, right: bool) -> Tensor:
    """How many elements of its sorted row are below each value, or with `right` not above it."""
    # Sort both together, and count the elements of `rows` ahead of each value. Stability settles the ties.
    last, length, count = rows.ndim - 1, rows.sizes[-1], values.sizes[-1]
    order = apply(prim.argsort, core.concat([rows, values] if right else [values, rows], last))
    ahead = core.cumulate(core.cast(order < length if right else order >= count, DType.int64), "add", last)
    unsorted = core.scatter(
        core.zeros_like(ahead), ahead, *(core.positions(ahead.sizes, k) for k in range(last)), order, mode="set"
    )
    return core.slice_axis(unsorted, last, length if right else 0, count)


@insertion_points.in_numpy
def _insertion_array(rows: Array, values: Array, *, right: bool) -> Array:
    if rows.ndim == 1:
        return np.searchsorted(rows, values, "right" if right else "left").astype(np.int64, copy=False)
    found, left = np.zeros(values.shape, np.int64), rows.shape[-1]
    while left:
        probed = np.take_along_axis(rows, found + left // 2, -1)
        a, b = (values, probed) if right else (probed, values)
        found += (((a < b) | (b != b) & (a == a)) != right) * (left - left // 2)
        left //= 2
    return found


def _positions_type(sizes: Constraints, mask: TensorType, *, count: Size) -> list[TensorType]:
    if mask.rank != 1 or mask.dtype is not DType.bool:
        raise ShapeError(f"takes a bool vector, not {mask}")
    sizes.at_most(0, count, "a size must be at least {}, not {}")
    return [TensorType(DType.int64, (count,))]


@routine("true_positions", _positions_type, computed=[0])
def first_true_positions(mask: Tensor, *, count: Size) -> Tensor:
    # Every false element goes to one spare slot at the end.
    slots = select(mask, core.cumulate(core.cast(mask, DType.int64), "add", 0) - 1, count)
    found = core.scatter(core.full([count + 1], 0, DType.int64), core.iota(mask.count), slots, mode="set")
    return core.slice_axis(found, 0, 0, count)
