"""Sorting and searching. Every sort is stable, and NaN counts as larger than any number."""

from __future__ import annotations

from typing import NamedTuple

from graphc.graph.dtypes import DType, DTypeLike
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.sizes import Size
from graphc.ops.api import as_axis, checked_index, public
from graphc.ops.manipulation.arguments import as_index_dtype, as_operand, at_least_1d, cast_counts, flat
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.routines.selection import insertion_points, last_axis_order, ranked
from graphc.tracing import core
from graphc.tracing.arithmetic import select, widest
from graphc.tracing.composite import composite
from graphc.tracing.precision import widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


class TopK(NamedTuple):
    """The elements that `topk` found, and where they are."""

    values: Tensor
    indices: Tensor


def _arg_extreme(x: Tensor, mode: str, axis: int | None, keepdim: bool, dtype: DTypeLike) -> Tensor:
    rows, along = (flat(x), 0) if axis is None else (at_least_1d(x), as_axis(axis, x.ndim))
    length, message = rows.sizes[along], "an empty axis has no extreme element"
    if length == 0:
        raise located(ShapeError, f"{message}, and x is {x.type}")
    found = (_argmax if mode == "max" else _argmin)(rows, axis=along)
    if not isinstance(length, int):
        found = core.check(found, as_operand(length) == 0, "shape", message)
    if keepdim and x.ndim:
        found = core.insert_axes(found, range(x.ndim) if axis is None else [along])
    return cast_counts(found, length - 1, as_index_dtype(dtype))


def _first_extreme(x: Tensor, mode: str, axis: int) -> Tensor:
    hit = x == core.reduce(x, mode, [axis], keepdim=True)
    hit = hit | (x != x) if x.dtype.is_float else hit
    return core.reduce(select(hit, core.positions(x.sizes, axis), x.sizes[axis]), "min", [axis])


@composite("argmax")
def _argmax(x: Tensor, *, axis: int) -> Tensor:
    return _first_extreme(x, "max", axis)


@composite("argmin")
def _argmin(x: Tensor, *, axis: int) -> Tensor:
    return _first_extreme(x, "min", axis)


@public(method=True)
def argmax(x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64") -> Tensor:
    """The position of the first largest element, or first NaN, along an axis or in the flattened tensor."""
    return _arg_extreme(x, "max", axis, keepdim, dtype)


@public(method=True)
def argmin(x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64") -> Tensor:
    """The position of the first smallest element, or first NaN, along an axis or in the flattened tensor."""
    return _arg_extreme(x, "min", axis, keepdim, dtype)


@composite("sort_order")
def _sort_order(x: Tensor, *, axis: int, descending: bool) -> Tensor:
    last = x.ndim - 1
    return core.move_axes(last_axis_order(core.move_axes(x, [axis], [last]), descending), [last], [axis])


@composite("ranks_along")
def ranks_along(x: Tensor, *, start: Size, count: Size, axis: int, descending: bool) -> Tensor:
    last = x.ndim - 1
    found = ranked(core.move_axes(widen(x), [axis], [last]), start=start, count=count, descending=descending)
    return core.move_axes(found, [last], [axis])


@public(method=True)
def argsort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The positions that sort `x` along an axis. Equal elements keep their order, with or without `stable`."""
    return core.reshape(_sort_order(at_least_1d(x), axis=as_axis(axis, x.ndim), descending=bool(descending)), x.sizes)


@public(method=True)
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """`x` sorted along an axis. Equal elements keep their order, with or without `stable`."""
    rows = at_least_1d(x)
    return core.reshape(pick_along_axis(rows, argsort(rows, axis, descending), axis=as_axis(axis, x.ndim)), x.sizes)


@public(method=True)
def msort(input: Tensor) -> Tensor:
    """`input` sorted along axis 0."""
    return sort(input, 0)


@public(method=True)
def topk(x: Tensor, k: int | Tensor, axis: int | None = None, largest: bool = True, sorted: bool = True) -> TopK:
    """The `k` largest or smallest elements along an axis, by default the last, and their positions.

    They come in order, with or without `sorted`.
    """
    rows, axis, count = at_least_1d(x), as_axis(-1 if axis is None else axis, x.ndim), as_size(k)
    length = rows.sizes[axis]
    if isinstance(count, int) and (count < 1 or (isinstance(length, int) and count > length)):
        raise located(ArgumentError, f"k must be between 1 and the size of the axis, {length}, but it is {count}")
    values, indices = _topk(rows, k=count, axis=axis, largest=bool(largest))
    return TopK(values, indices) if x.ndim else TopK(core.reshape(values, ()), core.reshape(indices, ()))


@composite("topk")
def _topk(x: Tensor, *, k: Size, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    if k == 1 and largest:
        indices = core.insert_axes(_argmax(x, axis=axis), [axis])
    else:
        indices = ranks_along(x, start=0, count=k, axis=axis, descending=largest)
    return pick_along_axis(x, indices, axis=axis), indices


@public(aliases={"input": "values"})
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value belongs in a sorted vector, or in its own sorted row: before equal elements, or `right` after.

    `side` says the same as "left" or "right", and `sorter` gives the positions that sort an unsorted sequence.
    """
    if side not in (None, "left", "right") or (side == "left" and right):
        raise located(ArgumentError, f"side must be 'left' or 'right' and agree with right={right}, not {side!r}")
    rows, dtype = sorted_sequence, widest(sorted_sequence.dtype, values.dtype)
    if rows.ndim == 0 or (rows.ndim > 1 and rows.ndim != values.ndim):
        raise located(ShapeError, f"cannot search {rows.type} for the values {values.type}")
    if sorter is not None:
        rows = pick_along_axis(rows, checked_index(sorter, rows.sizes[-1], "sorter"), axis=rows.ndim - 1)
    wanted = core.cast(flat(values) if rows.ndim == 1 else values, dtype)
    found = _searchsorted(core.cast(rows, dtype), wanted, right=bool(right or side == "right"))
    return cast_counts(core.reshape(found, values.sizes), rows.sizes[-1], DType.int32 if out_int32 else DType.int64)


@composite("searchsorted")
def _searchsorted(rows: Tensor, values: Tensor, *, right: bool) -> Tensor:
    return insertion_points(widen(rows), widen(values), right=right)


@public(method=True, aliases={"boundaries": "sorted_sequence"})
def bucketize(x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    """The bucket of each element, between the boundaries in a sorted vector."""
    if sorted_sequence.ndim != 1:
        raise located(ShapeError, f"the boundaries must be a vector, not {sorted_sequence.type}")
    return searchsorted(sorted_sequence, x, out_int32, right)
