"""Ops that reorder axes, or the elements along them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.sizes import max_size, min_size
from graphc.ops.api import as_axes, as_axis, as_int, public
from graphc.ops.manipulation.arguments import Op, as_integers, as_operand, call_form, flat, spread_integers
from graphc.ops.manipulation.gathering import take_on_axis
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.tape import saves
from graphc.tracing.tensor import IntsLike, Tensor, attach
from graphc.tracing.views import same, transposed, viewed


def as_permutation(perm: Any, rank: int) -> tuple[int, ...]:
    if isinstance(perm, (list, tuple)) and set(map(type, perm)) == {int} and sorted(perm) == list(range(rank)):
        return tuple(perm)
    axes = as_integers(perm)
    if len(axes) != rank:
        raise located(ShapeError, f"{axes} is not a permutation of the {rank} axes")
    return as_axes(axes, rank)


def _two_axes_form(op: Op, *args: Any, **kwargs: Any) -> Any:
    """`transpose(x, 0, 1)` swaps two axes."""
    swaps = {"dim1", "axis1"} & kwargs.keys() or (
        len(args) == 3 and isinstance(args[1], int) and isinstance(args[2], int)
    )
    return (swapaxes if swaps else op)(*args, **kwargs)


@call_form(_two_axes_form)
@public(view=True)
def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    """Reorder the axes: axis `i` of the result is axis `perm[i]` of `x`. `transpose(x, a, b)` swaps two axes."""
    return transposed(x, as_permutation(perm, x.ndim))


@spread_integers
@public(view=True)
def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Reorder the axes: axis `i` of the result is axis `dims[i]` of `input`."""
    return transposed(input, as_permutation(dims, input.ndim))


@public(method=True, synonyms=["swapdims"], aliases={"dim0": "axis0", "dim1": "axis1", "perm": "axis0"}, view=True)
def swapaxes(x: Tensor, axis0: int | Sequence[int], axis1: int | None = None) -> Tensor:
    """Exchange two axes. Given a permutation instead, it is `transpose`."""
    if axis1 is None:
        return transposed(x, as_permutation(axis0, x.ndim))
    first, second = as_axis(axis0, x.ndim), as_axis(axis1, x.ndim)
    return transposed(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@public(method=True, view=True)
def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move axes to new positions. The others keep their order."""
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise located(ShapeError, f"cannot move the axes {source} to the positions {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(target, axis)
    return transposed(x, order)


def _reverse_axes(x: Tensor) -> Tensor:
    """The tensor with its axes in reverse order."""
    return transposed(x, range(x.ndim)[::-1]) if x.ndim > 1 else x[...]


@public(method=True, view=True)
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. A vector or a 0-d tensor stays as it is."""
    if input.ndim > 2:
        raise located(ShapeError, f"takes at most 2 axes, not {input.type}", "hint: use transpose")
    return _reverse_axes(input)


@public(method=True, view=True)
def matrix_transpose(x: Tensor) -> Tensor:
    """Exchange the last two axes."""
    if x.ndim < 2:
        raise located(ShapeError, f"needs a matrix or a batch of matrices, not {x.type}")
    return swapaxes(x, -2, -1)


@public(method=True, synonyms=["reverse"], aliases={"dims": "axis"})
def flip(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """Reverse the order of the elements along the given axes."""
    axes = as_integers(axis)
    return core.flip(x, sorted(as_axes(axes, x.ndim))) if axes else x


@public(method=True, view=True)
def rot90(x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Rotate `k` quarter turns, from the first of two axes towards the second."""
    plane, turns = as_axes(axes, x.ndim), as_int(k, "k") % 4
    if len(plane) != 2:
        raise located(ShapeError, f"a rotation needs two axes of {x.type}, not {axes}")
    flipped = core.flip(x, [(), plane[1:], plane, plane[:1]][turns])
    return swapaxes(flipped, plane[0], plane[1]) if turns % 2 else flipped if turns else same(x)


@public(method=True, aliases={"dims": "axis"})
def roll(x: Tensor, shifts: IntsLike, axis: int | Sequence[int] | None = None) -> Tensor:
    """Shift the elements cyclically along each given axis, or through the flattened tensor if there is none."""
    amounts = as_integers(shifts)
    axes = tuple(as_axis(one, x.ndim) for one in as_integers([] if axis is None else axis))
    if len(amounts) != max(len(axes), 1):
        raise located(ArgumentError, f"needs one shift for each axis, not {len(amounts)} for {len(axes)}")
    rows, axes = (x, axes) if axes and x.ndim else (flat(x), (0,))
    if all(isinstance(shift, int) for shift in amounts):
        return core.reshape(_rotate(rows, shifts=tuple(cast(list[int], amounts)), axes=axes), x.sizes)
    return core.reshape(_roll(rows, *map(as_operand, amounts), axes=axes), x.sizes)


@composite("rotate")
def _rotate(x: Tensor, *, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Tensor:
    for shift, axis in zip(shifts, axes, strict=True):
        size = x.sizes[axis]
        tail = min_size(max_size(shift % max_size(size, 1), 0), size)
        parts = core.slice_axis(x, axis, size - tail, tail), core.slice_axis(x, axis, 0, size - tail)
        x = core.concat(parts, axis)
    return x


_rotate.vjp(lambda grad, out, x, *, shifts, axes: [_rotate(grad, shifts=tuple(-n for n in shifts), axes=axes)])
saves(_rotate)


@composite("roll")
def _roll(x: Tensor, *shifts: Tensor, axes: tuple[int, ...]) -> Tensor:
    for shift, axis in zip(shifts, axes, strict=True):
        x = take_on_axis(x, apply(prim.mod, core.iota(x.sizes[axis]) - shift, as_operand(x.sizes[axis])), axis)
    return x


@_roll.vjp
def _roll_vjp(grad: Tensor, out: Tensor, x: Tensor, *shifts: Tensor, axes: tuple[int, ...]) -> list[Tensor]:
    return [_roll(grad, *(-shift for shift in shifts), axes=axes)]


@public(method=True, aliases={"dim1": "axis1", "dim2": "axis2"}, view=True)
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements whose index on `axis2` is that on `axis1` plus `offset`, along a new last axis."""
    if x.ndim < 2:
        raise located(ShapeError, f"needs at least 2 axes, not {x.type}")
    shift, axes = as_int(offset, "offset"), as_axes([axis1, axis2], x.ndim)
    return viewed(x, lambda whole: _diagonal(whole, offset=shift, axes=axes), lambda at: at.diagonal(shift, *axes))


@composite("diagonal")
def _diagonal(x: Tensor, *, offset: int, axes: tuple[int, ...]) -> Tensor:
    matrices = core.move_axes(x, axes, [0, 1])
    row, column = max(-offset, 0), max(offset, 0)
    steps = core.iota(max_size(min_size(matrices.sizes[0] - row, matrices.sizes[1] - column), 0))
    return core.move_axes(core.gather(matrices, steps + row, steps + column), [0], [x.ndim - 2])


for _name, _getter in {"T": _reverse_axes, "mT": matrix_transpose}.items():
    attach(_name, property(_getter))
