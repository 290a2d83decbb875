"""Writing elements at the positions that an index tensor gives. Each op returns a changed copy."""

from __future__ import annotations

import functools
from typing import Any

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.ops.api import as_axis, checked_index, public
from graphc.ops.manipulation.arguments import Op, as_fill, at_least_1d, call_form, is_dim_first
from graphc.ops.manipulation.gathering import along_axis, as_index_list, coordinates, corner, require_same_rank
from graphc.tracing import core
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.composite import Composite, composite
from graphc.tracing.mode import Settings
from graphc.tracing.precision import divide_by_counts, widen
from graphc.tracing.reference import neutral
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import IntsLike, Tensor
from graphc.tracing.views import copied, scatter_into

_COMBINERS = {
    "assign": "set",
    "add": "add",
    "mean": "add",
    "mul": "mul",
    "multiply": "mul",
    "amin": "min",
    "amax": "max",
}


class _Overwriting(Settings):
    target: Tensor | None = None
    is_done = False


_overwriting = _Overwriting()


def combiner(mode: str, dtype: DType) -> str:
    """Bools are added by `or`, and multiplied by `and`."""
    return {"add": "max", "mul": "min"}.get(mode, mode) if dtype is DType.bool else mode


def combine_at(x: Tensor, updates: Tensor, *indices: Tensor, mode: str) -> Tensor:
    if x is _overwriting.target:
        _overwriting.is_done = True
        return scatter_into(x, updates, *indices, mode=combiner(mode, x.dtype))
    return core.scatter(x, updates, *indices, mode=combiner(mode, x.dtype))


def _scattering(op: Composite[..., Tensor], x: Tensor, *operands: Tensor, **attrs: Any) -> Tensor:
    """A composite must be pure, and runs with gradients off, so one that is to overwrite `x` runs as its ops."""
    return op.expand([x, *operands], attrs)[0] if x is _overwriting.target else op(x, *operands, **attrs)


def scattering_in_place(op: Op) -> Op:
    """The op for its in-place form. In eager mode, a scatter of its first argument costs the updates alone."""

    @functools.wraps(op)
    def _call(*args: Any, **kwargs: Any) -> Any:
        with _overwriting.using(target=args[0] if args and in_dynamic_mode() else None, is_done=False):
            result = op(*args, **kwargs)
            return args[0] if _overwriting.is_done else result

    return _call


def _scatter_dim_first(op: Op, *args: Any, **kwargs: Any) -> Any:
    def along(
        input: Tensor, dim: int, index: Tensor, src: Any = None, reduce: Any = None, out: Any = None, value: Any = None
    ) -> Any:
        if (src is None) == (value is None):
            raise located(ArgumentError, "pass either src or value")
        put: Op = put_along_axis
        return put(input, index, value if src is None else src, dim, reduce or "assign", broadcast=False, out=out)

    return (along if is_dim_first(args, kwargs) else op)(*args, **kwargs)


@call_form(_scatter_dim_first)
@public()
def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    """Replace the rows of `x` at `index` by `updates`: by the last for that row, or without `overwrite` by their sum.

    `scatter(x, dim, index, src)`, with an int in second place, is `put_along_axis` without broadcasting.
    """
    if x.ndim == 0:
        raise located(ShapeError, "a 0-d tensor has no rows")
    index = checked_index(as_index_list(index), x.sizes[0])
    if index.ndim == 0 and updates.ndim == x.ndim:
        index = at_least_1d(index)
    if index.ndim and updates.ndim:
        updates = corner(updates, index)
    if overwrite:
        return combine_at(x, updates, index, mode="set")
    updates, index = copied(updates), copied(index)  # They may be views of what the first step overwrites.
    return combine_at(combine_at(x, core.zeros_like(updates), index, mode="set"), updates, index, mode="add")


@public(method=True)
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Add `updates` to the slices of `x` at the coordinates that lie along the last axis of `index`."""
    if x.dtype is not updates.dtype:
        raise located(ArgumentError, f"x is {x.type} and updates is {updates.type}; their dtypes must be equal")
    indices = coordinates(x, index)
    if indices:
        return combine_at(x, updates, *indices, mode="add")
    first = core.full(index.sizes[:-1], 0, DType.int64)  # Without coordinates, each update covers all of x.
    return core.reshape(combine_at(core.insert_axes(x, [0]), updates, first, mode="add"), x.sizes)


@public(method=True)
def scatter_nd(index: Tensor, updates: Tensor, shape: IntsLike) -> Tensor:
    """`scatter_nd_add` into zeros of the given shape."""
    return scatter_nd_add(core.full(as_shape(shape), 0, updates.dtype), index, updates)


@public(method=True)
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: float | Tensor,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """Write `values` to the elements that `take_along_axis` would read.

    `reduce` combines what meets in one element: "assign", "add", "mul", "multiply", "mean", "amin" or "amax". The
    element's old value takes part unless `include_self` is false.
    """
    if reduce not in _COMBINERS:
        raise located(ArgumentError, f"reduce must be one of {', '.join(_COMBINERS)}, not {reduce!r}")
    require_same_rank(arr, indices)
    x, axis = at_least_1d(arr), as_axis(axis, arr.ndim)
    index, updates = checked_index(at_least_1d(indices), x.sizes[axis]), as_fill(values, x.dtype)
    if broadcast:
        index = core.broadcast(index, (*x.sizes[:axis], index.sizes[axis], *x.sizes[axis + 1 :]))
    elif updates.ndim:
        require_same_rank(updates, index, "values")
        updates = corner(updates, index)
    updates = core.broadcast(updates, index.sizes)
    written = _scattering(_put_along_axis, x, index, updates, axis=axis, reduce=reduce, include_self=bool(include_self))
    return core.reshape(written, arr.sizes)


@composite("put_along_axis")
def _put_along_axis(x: Tensor, index: Tensor, updates: Tensor, *, axis: int, reduce: str, include_self: bool) -> Tensor:
    mode, indices = _COMBINERS[reduce], along_axis(corner(x, index, axis), index, axis)

    def put(target: Tensor, updates: Tensor) -> Tensor:
        if not include_self and mode != "set":
            target = core.scatter(
                target, core.full(index.sizes, neutral(mode, target.dtype), target.dtype), *indices, mode="set"
            )
        return combine_at(target, updates, *indices, mode=mode)

    if reduce != "mean":
        return put(x, updates)
    x = copied(x)
    counts = put(core.full(x.sizes, 1, DType.int64), core.full(index.sizes, 1, DType.int64))
    if x.dtype.is_inexact:
        return core.cast(divide_by_counts(put(widen(x), widen(updates)), counts), x.dtype)
    return core.cast(put(core.cast(x, DType.int64), core.cast(updates, DType.int64)) // counts, x.dtype)


@public(method=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`put_along_axis` without broadcasting. `reduce` is "sum", "prod", "mean", "amin" or "amax"."""
    how = {"sum": "add", "prod": "mul"}.get(reduce, reduce)
    return put_along_axis(input, index, src, dim, how, include_self, broadcast=False)


@public(method=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_reduce` by "sum"."""
    return scatter_reduce(input, dim, index, src, "sum")


def _write_slices(x: Tensor, index: Tensor, axis: int, value: Any, mode: str) -> Tensor:
    target, axis = at_least_1d(x), as_axis(axis, x.ndim)
    index = checked_index(at_least_1d(as_index_list(index)), target.sizes[axis])
    shape = (*target.sizes[:axis], *index.sizes, *target.sizes[axis + 1 :])
    updates = core.broadcast(as_fill(value, x.dtype), shape)
    return core.reshape(_scattering(_index_update, target, index, updates, axis=axis, mode=mode), x.sizes)


@composite("index_update")
def _index_update(x: Tensor, index: Tensor, updates: Tensor, *, axis: int, mode: str) -> Tensor:
    leading = [core.positions(x.sizes[: axis + 1], other) for other in range(axis)]
    return combine_at(x, updates, *leading, index, mode=mode)


def _slices_dim_first(op: Op, *args: Any, **kwargs: Any) -> Any:
    if len(args) > 1 and isinstance(args[1], int):
        return op(args[0], **dict(zip(("axis", "index", "value"), args[1:], strict=False)), **kwargs)
    return op(*args, **kwargs)


@call_form(_slices_dim_first)
@public(aliases={"source": "value"})
def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: float = 1) -> Tensor:
    """Add `alpha` times the slices of `value` to the slices of `x` at `index` along an axis.

    The axis may also come before the index.
    """
    return _write_slices(x, index, axis, value if alpha == 1 else value * alpha, "add")


@public(method=True)
def index_fill(x: Tensor, index: Tensor, axis: int, value: float | Tensor) -> Tensor:
    """Fill the slices of `x` at `index` along an axis with one value."""
    return _write_slices(x, index, axis, value, "set")
