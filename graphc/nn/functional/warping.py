"""Reading images at computed positions."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.graph.sizes import Shape, Size
from graphc.nn.functional.support import one_of, shaped
from graphc.ops.api import at_most, public
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import floating, widened
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import Tensor

__all__ = ["affine_grid", "grid_sample"]


@public()
def affine_grid(theta: Tensor, out_shape: Sequence[int | Tensor] | Tensor, align_corners: bool = True) -> Tensor:
    """The grid by which `grid_sample` applies the affine maps `theta`, [N, 2, 3] or [N, 3, 4].

    `out_shape` is that of the sampled result, [N, C, H, W] or [N, C, D, H, W].
    """
    size = tuple(as_shape(out_shape)[2:])
    if len(size) not in (2, 3):
        raise located(ShapeError, f"out_shape must have 4 or 5 sizes, not {out_shape}")
    theta = shaped(floating(theta, "theta"), (*theta.sizes[:1], len(size), len(size) + 1), "theta")
    for count in size:
        theta = at_most(theta, 0, count, "the sizes of out_shape must be at least {}, not {}")
    return _affine_grid(theta, size=size, align_corners=bool(align_corners))


@composite("affine_grid")
@widened
def _affine_grid(theta: Tensor, *, size: Shape, align_corners: bool) -> Tensor:
    *slopes, grid = (core.insert_axes(column, range(1, len(size) + 1)) for column in core.unbind(theta, 2))
    shape = (1, *size, 1)
    for axis, slope in enumerate(reversed(slopes), 1):
        index, count = core.cast(core.positions(shape, axis), theta.dtype), core.scalar(shape[axis], theta.dtype)
        grid = grid + slope * (2 * index / maximum(count - 1, 1) - 1 if align_corners else (2 * index + 1) / count - 1)
    return grid


@public()
@whole
def grid_sample(
    x: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Tensor:
    """Sample [N, C, H, W] at the points (x, y) of `grid`, [N, H', W', 2]; or volumes at (x, y, z).

    The coordinates -1 and 1 are the image's edges, or with `align_corners` the centres of its outer pixels. `mode` is
    "bilinear" or "nearest". Beyond the edges lie "zeros", the "border" pixels or the image's "reflection".
    """
    nearest = one_of(mode, ("bilinear", "nearest"), "mode") == "nearest"
    padding = one_of(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    if not isinstance(align_corners, bool):
        raise located(DTypeError, f"align_corners must be a bool, not {align_corners!r}")
    if floating(x).ndim not in (4, 5) or floating(grid, "grid").ndim != x.ndim:
        raise located(ShapeError, f"x and grid must both have rank 4 or rank 5, but they are {x.type} and {grid.type}")
    grid = shaped(grid, (x.sizes[0], *grid.sizes[1:-1], x.ndim - 2), "grid")
    for size in x.sizes[2:]:
        x = at_most(x, 1, size, "the image must have a size of at least {}, not {}")
    return _grid_sample(x, grid, nearest=nearest, padding=padding, align_corners=align_corners)


@composite("grid_sample")
@widened
def _grid_sample(x: Tensor, grid: Tensor, *, nearest: bool, padding: str, align_corners: bool) -> Tensor:
    last = x.ndim - 1
    coordinates = reversed(core.unbind(core.cast(grid, x.dtype), last))
    neighbours = [
        _neighbours(_in_pixels(along, size, padding, align_corners), size, nearest)
        for along, size in zip(coordinates, x.sizes[2:], strict=True)
    ]
    pixels, images, terms = core.move_axes(x, [1], [last]), core.positions(grid.sizes[:-1], 0), []
    for corner in itertools.product(*neighbours):
        places, shares, insides = zip(*corner, strict=True)
        inside = core.insert_axes(functools.reduce(operator.and_, insides), [last])
        share = core.insert_axes(functools.reduce(operator.mul, shares), [last])
        terms.append(select(inside, core.gather(pixels, images, *places), 0) * share)
    return core.move_axes(sum(terms[1:], terms[0]), [last], [1])


def _in_pixels(coordinate: Tensor, size: Size, padding: str, align_corners: bool) -> Tensor:
    """From [-1, 1] to positions whose whole numbers are the pixels' centres."""
    extent = core.scalar(size - 1 if align_corners else size, coordinate.dtype)
    at = (coordinate + 1) * (extent / 2)
    if padding == "reflection":
        period = 2 * maximum(extent, 1)
        at = abs(at - period * core.detach(apply(prim.floor, at / period + 0.5)))
    at = at if align_corners else at - 0.5
    highest = core.scalar(size - 1, at.dtype)
    return at if padding == "zeros" else select(at <= 0, 0, select(at >= highest, highest, at))


def _neighbours(at: Tensor, size: Size, nearest: bool) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The pixels that a position reads: the index of each, its share, and whether it is in the image."""
    if nearest:
        found = [(core.detach(apply(prim.round_, at)), at * 0 + 1)]  # The grid gets zeros as its gradient.
    else:
        low = core.detach(apply(prim.floor, at))
        found = [(low, 1 - (at - low)), (low + 1, at - low)]
    marked = [(place, share, (place >= 0) & (place < size)) for place, share in found]
    return [
        (core.cast(select(inside, place, 0), DType.int64), select(inside, share, 0), inside)
        for place, share, inside in marked
    ]
