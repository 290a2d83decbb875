"""Primitives that move elements without computing on them."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.errors import ArgumentError, ShapeError
from graphc.graph.nodes import primitive
from graphc.graph.primitives.elementwise import ANY, common_dtype
from graphc.graph.primitives.sources import valid_shape
from graphc.graph.sizes import Shape, Size, is_nonnegative, max_size, min_size, product, total
from graphc.graph.types import Constraints, TensorType


def valid_axes(x: TensorType, axes: Sequence[int]) -> None:
    if len(set(axes)) != len(axes) or not all(type(axis) is int and 0 <= axis < x.rank for axis in axes):
        raise ShapeError(f"{list(axes)} are not distinct axes of a tensor of rank {x.rank}")


@primitive("reshape")
def reshape(sizes: Constraints, x: TensorType, *, shape: Shape) -> TensorType:
    sizes.equal(x.numel, product(valid_shape(sizes, shape)), "cannot arrange {} elements in a shape that holds {}")
    return TensorType(x.dtype, shape)


@primitive("transpose")
def transpose(sizes: Constraints, x: TensorType, *, perm: tuple[int, ...]) -> TensorType:
    if sorted(perm) != list(range(x.rank)):
        raise ShapeError(f"{list(perm)} is not a permutation of the {x.rank} axes")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in perm))


@primitive("broadcast")
def broadcast(sizes: Constraints, x: TensorType, *, shape: Shape) -> TensorType:
    if len(shape) < x.rank:
        raise ShapeError(f"cannot broadcast rank {x.rank} to the shape {list(shape)}")
    for part, whole in zip(reversed(x.shape), reversed(valid_shape(sizes, shape)), strict=False):
        sizes.fills(part, whole)
    return TensorType(x.dtype, shape)


@primitive("flip")
def flip(sizes: Constraints, x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    valid_axes(x, axes)
    return x


def _lattice_fits(sizes: Constraints, whole: Shape, part: Shape, starts: Shape, steps: tuple[int, ...]) -> None:
    if not len(whole) == len(part) == len(starts) == len(steps):
        raise ShapeError(f"needs a start, a size and a step for each of the {len(whole)} axes")
    for limit, count, start, step in zip(whole, part, starts, steps, strict=True):
        if type(step) is not int or step < 1:
            raise ArgumentError(f"a step must be a positive integer, not {step}")
        used = min_size(count, 1)  # Where nothing is selected, the start does not matter.
        sizes.at_most(0, start if is_nonnegative(start) else used * start, "a start must be at least {}, not {}")
        end = start + (count - 1) * step + 1
        if not is_nonnegative(limit - end):
            sizes.at_most(used * end, limit, "the selection ends at {}, past the size {}")


@primitive("slice")
def slice_(sizes: Constraints, x: TensorType, *, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> TensorType:
    """result[i] = x[starts + i * steps]"""
    _lattice_fits(sizes, x.shape, valid_shape(sizes, shape), starts, steps)
    return TensorType(x.dtype, shape)


@primitive("pad")
def pad(
    sizes: Constraints, x: TensorType, fill: TensorType, *, starts: Shape, shape: Shape, steps: tuple[int, ...]
) -> TensorType:
    """result[starts + i * steps] = x[i], and `fill` elsewhere: the transpose of `slice`."""
    if fill.rank:
        raise ShapeError(f"the fill value must be 0-d, not {fill}")
    _lattice_fits(sizes, valid_shape(sizes, shape), x.shape, starts, steps)
    return TensorType(common_dtype(ANY, x, fill), shape)


@primitive("window")
def window(sizes: Constraints, x: TensorType, *, axis: int, length: int, stride: int, dilation: int) -> TensorType:
    """Replace an axis by two: result[..., i, j, ...] = x[..., i * stride + j * dilation, ...]."""
    valid_axes(x, [axis])
    if not all(type(number) is int and number > 0 for number in (length, stride, dilation)):
        raise ArgumentError(f"window length {length}, stride {stride} and dilation {dilation} must be positive")
    span = (length - 1) * dilation + 1
    sizes.at_most(span, x.shape[axis], "a window that spans {} does not fit in the size {}")
    count = (x.shape[axis] - span) // stride + 1
    return TensorType(x.dtype, (*x.shape[:axis], count, length, *x.shape[axis + 1 :]))


@primitive("concat")
def concat(sizes: Constraints, first: TensorType, *rest: TensorType, axis: int) -> TensorType:
    valid_axes(first, [axis])
    shape: list[Size] = list(first.shape)
    for part in rest:
        if part.rank != first.rank:
            raise ShapeError(f"the tensors have ranks {first.rank} and {part.rank}; they must be equal")
        for other in set(range(first.rank)) - {axis}:
            message = f"axis {other} has sizes {{}} and {{}}; only axis {axis} may differ"
            shape[other] = sizes.equal(shape[other], part.shape[other], message)
    shape[axis] = total(part.shape[axis] for part in (first, *rest))
    return TensorType(common_dtype(ANY, first, *rest), tuple(shape))


def _selected_shape(sizes: Constraints, x: TensorType, indices: Sequence[TensorType]) -> Shape:
    if not 0 < len(indices) <= x.rank:
        raise ShapeError(f"{len(indices)} indices do not fit a tensor of rank {x.rank}")
    for index in indices:
        common_dtype("iu", index)
    shape = sizes.broadcast([index.shape for index in indices])
    for limit in x.shape[: len(indices)]:
        if not is_nonnegative(limit - 1):
            sizes.at_most(min_size(max_size(product(shape), 0), 1), limit, "cannot select {} element from {}")
    return shape + x.shape[len(indices) :]


@primitive("gather")
def gather(sizes: Constraints, x: TensorType, *indices: TensorType) -> TensorType:
    """NumPy's `x[indices]`, on the leading axes. Indices are clamped into range; the public ops check them first."""
    return TensorType(x.dtype, _selected_shape(sizes, x, indices))


@primitive("scatter")
def scatter(sizes: Constraints, x: TensorType, updates: TensorType, *indices: TensorType, mode: str) -> TensorType:
    """A copy of `x` in which `x[indices]` is combined with `updates`, in row-major order of the indices."""
    kinds = {"set": ANY, "add": "iufc", "mul": "iuf", "max": "biuf", "min": "biuf"}
    if mode not in kinds:
        raise ArgumentError(f"the mode must be one of {', '.join(kinds)}, not {mode!r}")
    common_dtype(kinds[mode], x, updates)
    selected = _selected_shape(sizes, x, indices)
    if len(selected) != updates.rank:
        raise ShapeError(f"the indices select the shape {list(selected)}, but the updates have rank {updates.rank}")
    for wanted, given in zip(selected, updates.shape, strict=True):
        sizes.equal(wanted, given, "the indices select a size of {} where the updates have {}")
    return x
