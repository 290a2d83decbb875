"""Finding the distinct elements of a tensor, and counting them."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import max_size, product
from graphc.ops.api import as_axis, public
from graphc.ops.manipulation.arguments import as_index_dtype, at_least_1d, cast_counts, flat, length_to_hold, with_shape
from graphc.ops.manipulation.gathering import take_on_axis
from graphc.ops.manipulation.positions import histogram, run_starts, true_positions
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.control_flow import scan
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


def _lexical_order(keys: Tensor) -> Tensor:
    """The stable order of a matrix's columns, in which an earlier row weighs more."""
    if keys.sizes[0] == 1:
        return apply(prim.argsort, flat(keys))

    def refine(orders: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [core.gather(orders[0], apply(prim.argsort, core.gather(rows[0], orders[0])))], []

    return scan(refine, [core.iota(keys.sizes[1])], [keys], reverse=True)[0][0]


def group_equal(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Number the distinct slices along axis 0 in sorted order: where each first occurs, and each slice's number."""
    matrix = core.reshape(core.detach(rows), (rows.sizes[0], product(rows.sizes[1:])))
    order = _lexical_order(core.transpose(matrix, [1, 0]))
    starts = run_starts(core.gather(matrix, order))
    numbers = core.cumulate(core.cast(starts, DType.int64), "add", 0) - 1
    return core.gather(order, true_positions(starts)), core.scatter(core.zeros_like(order), numbers, order, mode="set")


@public(method=True)
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
) -> Tensor | tuple[Tensor, ...]:
    """The distinct elements, or the distinct slices along an axis: in ascending order, with or without `sorted`.

    On request there follow, in `dtype`: where each first occurs, which of them each element is, and how often each
    occurs.
    """
    x, axis = (flat(x), 0) if axis is None else (at_least_1d(x), as_axis(axis, x.ndim))
    index_dtype = as_index_dtype(dtype)
    first, inverse = group_equal(core.move_axes(x, [axis], [0]))
    extras = [first] * bool(return_index) + [inverse] * bool(return_inverse)
    if return_counts:
        extras.append(histogram(inverse, first.count))
    distinct = take_on_axis(x, first, axis)
    return (distinct, *(cast_counts(extra, x.sizes[axis], index_dtype) for extra in extras)) if extras else distinct


@public(method=True)
def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
) -> Tensor | tuple[Tensor, ...]:
    """The first of each run of equal elements, or of equal slices along an axis.

    On request there follow, in `dtype`: which run each element is in, and how long each run is.
    """
    x, axis = (flat(x), 0) if axis is None else (at_least_1d(x), as_axis(axis, x.ndim))
    starts, index_dtype = run_starts(core.move_axes(core.detach(x), [axis], [0])), as_index_dtype(dtype)
    first, inverse = true_positions(starts), core.cumulate(core.cast(starts, DType.int64), "add", 0) - 1
    extras = [inverse] * bool(return_inverse) + ([histogram(inverse, first.count)] if return_counts else [])
    distinct = take_on_axis(x, first, axis)
    return (distinct, *(cast_counts(extra, x.sizes[axis], index_dtype) for extra in extras)) if extras else distinct


@public(method=True)
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int | Tensor = 0) -> Tensor:
    """How often each of 0, 1, ..., max(x) occurs in the vector `x`, or the sum of the `weights` where it does."""
    if not x.dtype.is_integer or not isinstance(weights, Tensor | None):
        raise located(DTypeError, f"takes an integer tensor and a tensor of weights, not {x.type} and {type(weights)}")
    if x.ndim != 1:
        raise located(ShapeError, f"x must be a vector, not {x.type}")
    shortest = as_size(minlength)
    if isinstance(shortest, int) and shortest < 0:
        raise located(ArgumentError, f"minlength must not be negative, but it is {shortest}")
    bins = core.detach(core.cast(x, DType.int64))
    least = core.reduce(bins, "min")
    bins = core.check(bins, least < 0, "value", "x must not be negative, but it holds {}", least)
    length = max_size(length_to_hold(bins), shortest)
    if weights is None:
        return histogram(bins, length)
    dtype = weights.dtype if weights.dtype.is_inexact else DType.float64
    weights = core.cast(with_shape(weights, x.sizes, "weights"), dtype)
    return core.scatter(core.full([length], 0, dtype), weights, bins, mode="add")
