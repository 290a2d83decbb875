"""Cutting out and replacing regular parts of a tensor: slices, diagonals and triangles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.graph.sizes import Size, max_size, min_size
from graphc.ops.api import as_axes, as_axis, as_int, in_place_form, public
from graphc.ops.manipulation.arguments import (
    as_fill,
    as_index_dtype,
    as_integers,
    cast_counts,
    flat,
    with_shape,
)
from graphc.ops.manipulation.indexing import assigned, slice_key
from graphc.ops.manipulation.positions import runs
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.composite import composite
from graphc.tracing.symbolic import as_shape, as_size
from graphc.tracing.tensor import IntsLike, Tensor


@public()
def crop(x: Tensor, shape: IntsLike | None = None, offsets: IntsLike | None = None) -> Tensor:
    """The part of `x` that starts at `offsets` and has `shape`, in which -1 means up to the end."""
    starts = [0] * x.ndim if offsets is None else as_shape(offsets)
    asked = [-1] * x.ndim if shape is None else as_integers(shape)
    if not len(starts) == len(asked) == x.ndim:
        raise located(ShapeError, f"{x.type} needs {x.ndim} sizes and offsets, not {len(asked)} and {len(starts)}")
    for axis, (start, size) in enumerate(zip(starts, asked, strict=True)):
        rest = x.sizes[axis] - start
        length = as_size(select(size == -1, rest, size)) if isinstance(size, Tensor) else rest if size == -1 else size
        x = core.slice_axis(x, axis, start, length)
    return x


@public(method=True)
def slice_scatter(
    x: Tensor, value: Tensor, axes: Sequence[int], starts: IntsLike, ends: IntsLike, strides: IntsLike
) -> Tensor:
    """A copy of `x` with `value` in place of what `strided_slice` would read."""
    return assigned(x, slice_key(x.ndim, axes, starts, ends, strides), value, "set")


@public(method=True)
def select_scatter(x: Tensor, values: Tensor, axis: int, index: int) -> Tensor:
    """A copy of `x` with `values` as its slice at `index` along an axis."""
    axis = as_axis(axis, x.ndim)
    values = with_shape(values, x.sizes[:axis] + x.sizes[axis + 1 :], "values")
    return assigned(x, (*[slice(None)] * axis, index), values, "set")


@public(method=True)
def diagonal_scatter(x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A copy of `x` with `y` in place of what `diagonal` would read."""
    if x.ndim < 2:
        raise located(ShapeError, f"needs at least 2 axes, not {x.type}")
    shift, axes = as_int(offset, "offset"), as_axes([axis1, axis2], x.ndim)
    length = max_size(min_size(x.sizes[axes[0]] - max(-shift, 0), x.sizes[axes[1]] - max(shift, 0)), 0)
    shape = [*(size for axis, size in enumerate(x.sizes) if axis not in axes), length]
    y = core.reshape(y, shape) if y.ndim < len(shape) and all(size == 1 for size in shape[: -y.ndim]) else y
    return _diagonal_scatter(x, with_shape(core.cast(y, x.dtype), shape, "y"), offset=shift, axes=axes)


@composite("diagonal_scatter")
def _diagonal_scatter(x: Tensor, y: Tensor, *, offset: int, axes: tuple[int, ...]) -> Tensor:
    steps, rows = core.iota(y.sizes[-1]), core.move_axes(y, [y.ndim - 1], [0])
    matrices = core.move_axes(x, axes, [0, 1])
    written = core.scatter(matrices, rows, steps + max(-offset, 0), steps + max(offset, 0), mode="set")
    return core.move_axes(written, [0, 1], axes)


@public(method=True, in_place=True)
def fill_diagonal_tensor(x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The same as `diagonal_scatter`."""
    return diagonal_scatter(x, y, offset, dim1, dim2)


@public(aliases={"fill_value": "value"})
def fill_diagonal(x: Tensor, value: float, offset: int = 0, wrap: bool = False) -> Tensor:
    """`x` with `value` where all indices are equal, moved by `offset` along the last axis.

    With `wrap`, the diagonal of a tall matrix starts again after each square and one more row.
    """
    if x.ndim < 2 or (x.ndim > 2 and len({size for size in x.sizes if isinstance(size, int)}) > 1):
        raise located(ShapeError, f"takes a matrix, or a tensor whose sizes are all equal, not {x.type}")
    first, *between, last = (core.positions(x.sizes, axis) for axis in range(x.ndim))
    first = first % (x.sizes[-1] + 1) if wrap else first
    is_on = (last - first == as_int(offset, "offset")) & (first < x.sizes[-1])
    for position in between:
        is_on = is_on & (position == first)
    return select(is_on, as_fill(value, x.dtype), x)


in_place_form(fill_diagonal)


@public(method=True)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices, on the axes `dim1` and `dim2`, whose diagonals are the vectors along the last axis."""
    if input.ndim == 0:
        raise located(ShapeError, "a 0-d tensor has no axis to make a diagonal of")
    shift, axes = as_int(offset, "offset"), as_axes([dim1, dim2], input.ndim + 1)
    batch, order = iter(input.sizes), input.sizes[-1] + abs(shift)
    zeros = core.full([order if axis in axes else next(batch) for axis in range(input.ndim + 1)], 0, input.dtype)
    return _diagonal_scatter(zeros, input, offset=shift, axes=axes)


@public(method=True)
def diagflat(x: Tensor, offset: int = 0) -> Tensor:
    """The square matrix with all the elements of `x` on a diagonal."""
    return diag_embed(flat(x), offset)


def _triangle(row: Any, col: Any, offset: Any, dtype: DTypeLike, *, is_lower: bool) -> Tensor:
    height, width = as_size(row), as_size(row if col is None else col)
    if any(isinstance(size, int) and size < 0 for size in (height, width)):
        raise located(DTypeError, f"row and col must be integers that are not negative, not {height} and {width}")
    shift = as_int(offset, "offset") + is_lower

    def left_of_diagonal(end: Size) -> Size:  # The elements before it in rows that end at 0, 1, ..., `end` - 1.
        rising = min_size(max_size(end, 0), width)
        return rising * (rising - 1) // 2 + max_size(end - width, 0) * width

    lower, edges = left_of_diagonal(height + shift) - left_of_diagonal(shift), core.iota(height) + shift
    edges = minimum(maximum(edges, 0), width)
    rows, columns = runs(edges, lower) if is_lower else runs(width - edges, height * width - lower)
    columns = columns if is_lower else columns + core.gather(edges, rows)
    return cast_counts(core.stack(rows, columns, axis=0), max_size(height, width) - 1, as_index_dtype(dtype))


@public()
def tril_indices(row: int, col: int | None, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The rows and the columns, as the two rows of a matrix, of the elements on and below a diagonal."""
    return _triangle(row, col, offset, dtype, is_lower=True)


@public()
def triu_indices(row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The rows and the columns, as the two rows of a matrix, of the elements on and above a diagonal."""
    return _triangle(row, col, offset, dtype, is_lower=False)
