"""Views that are given by their strides. In a Program, a tensor's memory is its elements in row-major order."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, UnsupportedError, located
from graphc.graph.sizes import Shape
from graphc.ops.api import as_axis, as_int, checked_index, public
from graphc.ops.manipulation.arguments import flat
from graphc.tracing import aliases, core
from graphc.tracing.bind import eager_rules, in_dynamic_mode
from graphc.tracing.composite import composite
from graphc.tracing.layouts import Layout
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import Tensor
from graphc.tracing.views import viewed


def _place(x: Tensor) -> aliases.Place | None:
    if (rules := eager_rules()) and rules.is_view(x):
        raise located(UnsupportedError, "a compiled function cannot use the strides of a view")
    return aliases.place_of(x.resident()) if in_dynamic_mode() else None


def layout_of(x: Tensor) -> Layout:
    """Where the elements of `x` lie in its memory."""
    return Layout.packed(x.dtype, x.sizes) if (place := _place(x)) is None else place.layout


@public(method=True, view=True, aliases={"size": "shape"})
def as_strided(x: Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0) -> Tensor:
    """The elements that lie `stride` elements apart along each axis, from `offset` bytes into the memory of `x`.

    In eager mode it is a view, unless an element may occur twice.
    """
    sizes, steps = tuple(as_shape(shape)), tuple(as_shape(stride))
    first, rest = divmod(as_int(offset, "offset"), width := x.dtype.itemsize)
    if len(sizes) != len(steps):
        raise located(ShapeError, f"the shape {list(sizes)} and the strides {list(steps)} have different lengths")
    if rest:
        raise located(ArgumentError, f"offset counts bytes, so it must be a multiple of {width}, not {offset}")
    layout = Layout(x.dtype, sizes, tuple(step * width for step in steps), first * width)  # type: ignore[arg-type,misc]
    if (place := _place(x)) is not None and not place.is_whole:
        x = aliases.memory_of(place)
    return viewed(
        x,
        lambda whole: _as_strided(flat(whole), shape=sizes, distances=steps, first=first),
        lambda _: layout if layout.is_distinct_within(x.count * width) else None,
        True,
    )


@composite("as_strided")
def _as_strided(x: Tensor, *, shape: Shape, distances: Shape, first: int) -> Tensor:
    index = core.full(shape, first, DType.int64)
    for axis, distance in enumerate(distances):
        index = index + core.positions(shape, axis) * distance
    return core.gather(x, checked_index(index, x.count, "the element", negative=False))


@public(method=True, view=True, aliases={"dimension": "axis"})
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    """The windows of `size` elements along an axis, `step` apart, each along a new last axis.

    In eager mode it is a view, unless the windows overlap.
    """
    axis, length, stride, rank = as_axis(axis, x.ndim), as_int(size, "size"), as_int(step, "step"), x.ndim

    def windows(whole: Tensor) -> Tensor:
        return core.move_axes(core.window(whole, axis, length, stride), [axis + 1], [rank])

    def locate(layout: Layout) -> Layout | None:
        if not rank or not 0 < length <= min(stride, layout.shape[axis]):
            return None
        spans = [(0, n, 1, False) for n in layout.shape]
        spans[axis] = (0, (layout.shape[axis] - length) // stride + 1, stride, False)
        starts = layout.sliced(spans)
        return starts._replace(shape=(*starts.shape, length), strides=(*starts.strides, layout.strides[axis]))

    return viewed(x, windows, locate, True)
