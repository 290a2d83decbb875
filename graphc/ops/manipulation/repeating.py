"""Broadcasting and repetition."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Shape, Size, symbol
from graphc.graph.types import Constraints
from graphc.ops.api import as_axis, public
from graphc.ops.manipulation.arguments import as_integers, as_tensors, at_least_1d, flat, spread_integers, with_shape
from graphc.ops.manipulation.gathering import take_on_axis
from graphc.ops.manipulation.positions import run_numbers
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.composite import composite
from graphc.tracing.symbolic import as_shape, as_size
from graphc.tracing.tensor import IntsLike, Tensor


@spread_integers
@public(aliases={"size": "shape"})
def expand(x: Tensor, shape: IntsLike) -> Tensor:
    """Broadcast `x` to `shape`, in which -1 keeps the size that `x` has."""
    asked = as_integers(shape)
    for axis in range(-min(x.ndim, len(asked)), 0):
        size = asked[axis]
        if isinstance(size, Tensor):
            asked[axis] = select(size == -1, x.sizes[axis], size)
        elif size == -1:
            asked[axis] = x.sizes[axis]
    return core.broadcast(x, as_shape(asked))


@public(method=True, aliases={"size": "shape"})
def broadcast_to(x: Tensor, shape: IntsLike) -> Tensor:
    """The same as `expand`."""
    expanded: Tensor = expand(x, shape)
    return expanded


@public(method=True)
def expand_as(x: Tensor, y: Tensor) -> Tensor:
    """Broadcast `x` to the shape of `y`."""
    return core.broadcast(x, y.sizes)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """What these shapes broadcast to."""
    try:
        return Constraints().broadcast(shapes)
    except ShapeError:
        raise located(ShapeError, f"the shapes {[list(shape) for shape in shapes]} do not broadcast") from None


@public(method=True)
def broadcast_tensors(input: Sequence[Tensor]) -> list[Tensor]:
    """Each tensor, broadcast to the shape that they have together."""
    shape = common_shape([x.sizes for x in as_tensors(input)])
    return [core.broadcast(x, shape) for x in input]


def broadcast_shapes(*shapes: Sequence[int]) -> list[int]:
    """The shape that these shapes broadcast to, with -1 for a size that is not known."""
    free = [tuple(symbol("unknown") if size == -1 else size for size in as_shape(shape)) for shape in shapes]
    return [size if isinstance(size, int) else -1 for size in common_shape([(), *free])]


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    """`broadcast_shapes` of two."""
    return broadcast_shapes(x_shape, y_shape)


@spread_integers
@public(aliases={"dims": "repeat_times"})
def tile(x: Tensor, repeat_times: IntsLike) -> Tensor:
    """Repeat the whole of `x` along each axis. The counts line up with the last axes."""
    counts = as_shape(repeat_times)
    x = core.insert_axes(x, range(len(counts) - x.ndim))
    return _tile(x, counts=(1,) * (x.ndim - len(counts)) + tuple(counts))


@composite("tile")
def _tile(x: Tensor, *, counts: Shape) -> Tensor:
    spaced: list[Size] = []
    copies: list[Size] = []
    for count, size in zip(counts, x.sizes, strict=True):
        spaced += [size] if count == 1 else [1, size]
        copies += [size] if count == 1 else [count, size]
    shape = [count * size for count, size in zip(counts, x.sizes, strict=True)]
    return core.reshape(core.broadcast(core.reshape(x, spaced), copies), shape)


@spread_integers
@public()
def repeat(input: Tensor, repeats: IntsLike) -> Tensor:
    """`tile`, as the method `Tensor.repeat`."""
    tiled: Tensor = tile(input, repeats)
    return tiled


@public(method=True)
def repeat_interleave(
    x: Tensor, repeats: int | Tensor, axis: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each slice along an axis (by default, each element), all equally often or each by its own count.

    `output_size` states the resulting size of that axis, which then is known when a Program is built.
    """
    x, axis = (flat(x), 0) if axis is None else (at_least_1d(x), as_axis(axis, x.ndim))
    if isinstance(repeats, Tensor) and repeats.count != 1:
        result = _repeat_each(x, repeats, axis)
    else:
        result = _repeat_interleave(x, count=as_size(repeats), axis=axis)
    if output_size is None or as_size(output_size) == -1:
        return result
    return with_shape(
        result, (*x.sizes[:axis], as_size(output_size), *x.sizes[axis + 1 :]), "by output_size, the result"
    )


@composite("repeat_interleave")
def _repeat_interleave(x: Tensor, *, count: Size, axis: int) -> Tensor:
    before, size, after = x.sizes[:axis], x.sizes[axis], x.sizes[axis + 1 :]
    if isinstance(count, int) and count < 0:
        raise located(ArgumentError, f"repeats must not be negative, but it is {count}")
    copies = core.broadcast(core.insert_axes(x, [axis + 1]), (*before, size, count, *after))
    return core.reshape(copies, (*before, size * count, *after))


def _repeat_each(x: Tensor, repeats: Tensor, axis: int) -> Tensor:
    if not repeats.dtype.is_integer:
        raise located(DTypeError, f"repeats must be integers, not {repeats.dtype.label}")
    if repeats.ndim == 1 and not isinstance(repeats.count, int):  # The run may bring one count for all.
        repeats = core.broadcast(repeats, [x.sizes[axis]])
    counts = core.detach(core.cast(with_shape(repeats, [x.sizes[axis]], "repeats"), DType.int64))
    least = core.reduce(counts, "min")
    counts = core.check(counts, least < 0, "value", "repeats must not be negative, but one is {}", least)
    estimate = core.reduce(core.cast(counts, DType.float64), "add")  # Unlike the exact sum, it cannot wrap around.
    counts = core.check(counts, estimate > 2.0**62, "value", "repeats add up to {}, which no tensor holds", estimate)
    length = as_size(core.reduce(counts, "add"))
    return take_on_axis(x, run_numbers(core.cumulate(counts, "add", 0), length=length), axis)
