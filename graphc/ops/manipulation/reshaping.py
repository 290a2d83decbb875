"""Ops that change a tensor's shape and keep the order of its elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ShapeError, located
from graphc.graph.sizes import Size, floor_div, product
from graphc.ops.api import as_axis, public
from graphc.ops.manipulation.arguments import Integer, as_integers, as_operand, at_least_1d, spread_integers
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply, eager_rules
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import IntsLike, Tensor
from graphc.tracing.views import reshaped, viewed


def resolve_shape(old: Sequence[Size], shape: Any) -> list[Size]:
    """The sizes that `shape` asks of a tensor whose sizes are `old`, with each 0 and -1 worked out."""
    if isinstance(shape, (list, tuple)) and set(map(type, shape)) == {int}:
        return list(_resolved_plainly(tuple(old), tuple(shape)))
    return _resolved(old, shape)


def _resolved(old: Sequence[Size], shape: Any) -> list[Size]:
    asked, count = as_integers(shape), product(old)
    for axis, size in enumerate(asked):
        if isinstance(size, Tensor) and axis < len(old):
            asked[axis] = select((size == 0) & (as_operand(count) != 0), old[axis], size)
        elif isinstance(size, int) and size == 0 and count != 0:
            if axis >= len(old):
                raise located(ShapeError, f"the 0 in {asked} has no size to copy from the shape {list(old)}")
            asked[axis] = old[axis]
    sizes = _read_computed(asked, count)
    negative = [size for size in sizes if isinstance(size, int) and size < 0]
    if negative not in ([], [-1]):
        raise located(ShapeError, f"a shape may hold one -1 and no other negative size, but it is {sizes}")
    resolved = sizes
    if negative:
        # An empty tensor that stays empty through a 0 leaves the -1 to its other sizes.
        available = product(size for size in old if size != 0) if 0 in sizes else count
        inferred = floor_div(available, product(size for size in sizes if size not in (0, -1)))
        resolved = [inferred if size == -1 else size for size in sizes]
    if product(resolved) != count and isinstance(product(resolved) - count, int):
        raise located(ShapeError, f"cannot arrange the {count} elements of the shape {list(old)} as {sizes}")
    return resolved


_resolved_plainly = functools.lru_cache(maxsize=1024)(_resolved)


def _read_computed(asked: Sequence[Integer], count: Size) -> list[Size]:
    """Make run-time sizes of the entries that the Program computes, one of which may turn out to be -1."""
    if not any(isinstance(size, Tensor) for size in asked):
        return [as_size(size) for size in asked]
    known = as_operand(1)
    for size in asked:
        known = known * abs(as_operand(size))
    inferred = apply(prim.floordiv, as_operand(count), known)
    return [as_size(select(size == -1, inferred, size)) if isinstance(size, Tensor) else size for size in asked]


@spread_integers
@public(view=True)
def reshape(x: Tensor, shape: IntsLike) -> Tensor:
    """The same elements in another shape. One size may be -1, to be inferred, and a 0 copies that size of `x`."""
    return reshaped(x, resolve_shape(x.sizes, shape))


@spread_integers
@public(view=True, aliases={"size": "shape_or_dtype", "dtype": "shape_or_dtype"})
def view(x: Tensor, shape_or_dtype: IntsLike | DTypeLike) -> Tensor:
    """`x` in another shape, or its bytes as another dtype. The last axis makes up for a change of width."""
    if not isinstance(shape_or_dtype, str | DType | np.dtype | type):
        return reshaped(x, resolve_shape(x.sizes, shape_or_dtype))
    dtype, sizes = as_dtype(shape_or_dtype), x.sizes
    if dtype.itemsize != x.dtype.itemsize:
        length = at_least_1d(x).sizes[-1] * x.dtype.itemsize
        if not x.ndim or (isinstance(length, int) and length % dtype.itemsize):
            raise located(ShapeError, f"the last axis of {x.type} does not hold whole {dtype.label} elements")
        sizes = (*sizes[:-1], length // dtype.itemsize)
    return viewed(
        x, lambda whole: _reinterpreted(whole, dtype, sizes), lambda at: at.reinterpreted(dtype), sizes != x.sizes
    )


def _reinterpreted(x: Tensor, dtype: DType, sizes: Sequence[Size]) -> Tensor:
    if x.dtype.itemsize == dtype.itemsize and {x.dtype.kind, dtype.kind} <= set("iuf"):
        return core.bitcast(x, dtype)
    x = core.stack(apply(prim.real, x), apply(prim.imag, x), axis=x.ndim) if x.dtype.is_complex else x
    own, wanted = (DType[f"uint{8 * kind.real.itemsize}"] for kind in (x.dtype, dtype))
    bits = core.cast(x, own) if x.dtype is DType.bool else core.bitcast(core.detach(x), own)
    narrow, wide = sorted((own, wanted), key=lambda kind: kind.itemsize)
    shifts = core.cast(core.iota(wide.itemsize // narrow.itemsize) * (8 * narrow.itemsize), wide)
    shape = [*sizes, 2] if dtype.is_complex else sizes
    if own is wide:
        bits = core.reshape(core.cast(core.insert_axes(bits, [bits.ndim]) >> shifts, wanted), shape)
    else:
        bits = core.reduce(core.cast(core.reshape(bits, [*shape, shifts.count]), wide) << shifts, "add", [len(shape)])
    numbers = core.cast(bits, dtype) if dtype is DType.bool else core.bitcast(bits, dtype.real)
    return apply(prim.complex_, *core.unbind(numbers, len(sizes))) if dtype.is_complex else numbers


@public(view=True, method=True)
def view_as(x: Tensor, other: Tensor) -> Tensor:
    """`x` in the shape of `other`."""
    return reshaped(x, other.sizes) if x.count == other.count else core.reshape(x, other.sizes)


@public(view=True, method=True, aliases={"start_dim": "start_axis", "end_dim": "stop_axis"})
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """Merge the axes from `start_axis` to `stop_axis`, both included, into one."""
    start, stop = as_axis(start_axis, x.ndim), as_axis(stop_axis, x.ndim) + 1
    if start >= stop:
        raise located(ShapeError, f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    sizes = x.sizes or (1,)
    return reshaped(x, (*sizes[:start], product(sizes[start:stop]), *sizes[stop:]))


@public(view=True, method=True)
def ravel(input: Tensor) -> Tensor:
    """All the elements as a vector."""
    return reshaped(input, [input.count])


@public(view=True, method=True, aliases={"sizes": "shape"})
def unflatten(x: Tensor, axis: int, shape: IntsLike) -> Tensor:
    """Split one axis into axes of the sizes in `shape`, of which one may be -1."""
    axis, sizes = as_axis(axis, x.ndim), at_least_1d(x).sizes
    return reshaped(x, (*sizes[:axis], *resolve_shape([sizes[axis]], shape), *sizes[axis + 1 :]))


@public(view=True, method=True)
def squeeze(x: Tensor, axis: IntsLike | None = None) -> Tensor:
    """Drop those of the given axes (by default, of all) that have size 1.

    A size that is known only at run time is kept by default; if its axis is named, it must be 1.
    """
    named = {as_axis(one, x.ndim) for one in as_integers([] if axis is None else axis)}

    def dropped(position: int, size: Size) -> bool:
        rules = None if isinstance(size, int) or (named and position not in named) else eager_rules()
        if rules and (is_one := rules.is_one(size)) is not None:  # type: ignore[arg-type]
            return is_one
        return (size == 1 and (not named or position in named)) or (position in named and not isinstance(size, int))

    return reshaped(x, [size for position, size in enumerate(x.sizes) if not dropped(position, size)])


@public(view=True, method=True)
def unsqueeze(x: Tensor, axis: IntsLike) -> Tensor:
    """Insert an axis of size 1 at each given position, one after the other."""
    sizes = list(x.sizes)
    for one in as_integers(axis):
        sizes.insert(as_axis(one, len(sizes) + 1), 1)
    return reshaped(x, sizes)
