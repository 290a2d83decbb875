"""A 3 x 3 convolution by Winograd's minimal filtering, which takes 16 products for 2 x 2 results, or 36 for 4 x 4.

Filters and tiles are polynomials. They are evaluated at a few points, multiplied there, and interpolated.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ShapeError
from graphc.graph.sizes import Shape, ceil_div
from graphc.graph.types import Constraints, TensorType
from graphc.tracing import core
from graphc.tracing.composite import routine
from graphc.tracing.tensor import Tensor

# By the side of a tile of results. The last point is infinity. Reciprocals, roughly, keep the error low.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}


class Transforms(NamedTuple):
    inputs: Array
    filters: Array
    results: Array


@functools.cache
def transforms(tile: int) -> Transforms:
    """For one axis. Only the filters' has numbers that float32 cannot hold."""
    points = np.array(POINTS[tile], np.float64)
    others = [np.delete(points, k) for k in range(len(points))]
    inputs = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    filters = [point ** np.arange(3) / np.prod(point - roots) for point, roots in zip(points, others, strict=True)]
    results = np.vstack([np.vander(points, tile, increasing=True), np.eye(tile)[-1]]).T
    return Transforms(np.array(inputs), np.array([*filters, (0, 0, 1)]), results)


def evaluated_filters(filters: Tensor, tile: int, width: int) -> Tensor:
    """[3, 3, channel, filter] as [point, panel, channel, lane], for panels of `width` filters."""
    channels, count = filters.shape[2:]
    panels, one_axis = -(-count // width), transforms(tile).filters
    filters = core.reshape(core.pad_axis(filters, 3, 0, panels * width), (3, 3, channels, panels, width))
    both_axes = core.constant(np.kron(one_axis, one_axis).astype(np.float32).reshape(-1, 3, 3))
    return core.contract(both_axes, core.transpose(filters, [0, 1, 3, 2, 4]), 0, 2)


def _type(
    sizes: Constraints, x: TensorType, filters: TensorType, evaluated: TensorType, *, tile: int
) -> list[TensorType]:
    is_fixed = all(isinstance(size, int) for size in (*filters.shape, *evaluated.shape))
    if tile in POINTS and is_fixed and all((y.dtype, y.rank) == (DType.float32, 4) for y in (x, filters, evaluated)):
        (count, *sides, channels), (points, panels, depth, width) = x.shape, evaluated.shape
        is_tiled = all((side - 2) % tile == 0 for side in sides) and channels == depth and channels % 16 == 0
        is_whole = width != 0 and panels == -(-filters.shape[3] // width)
        if is_tiled and is_whole and (points, *filters.shape[:3]) == ((tile + 2) ** 2, 3, 3, channels):
            return [TensorType(x.dtype, (count, *(side - 2 for side in sides), panels * width))]
    raise ShapeError(f"{x}, {filters} and {evaluated} are not an image of whole tiles of {tile}, and its filters")


@routine("winograd", _type, dense=[0, 2])
def winograd(x: Tensor, filters: Tensor, evaluated: Tensor, *, tile: int) -> Tensor:
    """The convolution of a padded image with its channels last, with zeros to fill the last panel of filters."""
    patches = core.transpose(core.window(core.window(x, 2, 3), 1, 3), [0, 1, 3, 2, 4, 5])
    return core.contract(patches, core.pad_axis(filters, 3, 0, evaluated.sizes[1] * evaluated.sizes[3]), 0, 3)


def _gradient_type(
    sizes: Constraints, x: TensorType, grad: TensorType, *, tile: int, parts: int, size: Shape
) -> list[TensorType]:
    if (
        tile in POINTS
        and parts > 0
        and len(size) == 2
        and all((y.dtype, y.rank) == (DType.float32, 4) for y in (x, grad))
    ):
        sides, channels = [ceil_div(extent, tile) * tile for extent in size], (x.shape[3], grad.shape[3])
        if all(isinstance(count, int) and count and count % 16 == 0 for count in channels):
            for given, expected in zip(
                (*x.shape[:3], *grad.shape[1:3]), (grad.shape[0], *(n + 2 for n in sides), *sides), strict=True
            ):
                sizes.equal(given, expected, "the sizes {} and {} of an image and its gradient do not fit")
            return [TensorType(x.dtype, (parts, 3, 3, *channels))]
    raise ShapeError(f"{x} and {grad} are not an image of whole tiles of {tile}, and its gradient")


@routine("winograd_gradient", _gradient_type, dense=[0, 1])
def winograd_gradient(x: Tensor, grad: Tensor, *, tile: int, parts: int, size: Shape) -> Tensor:
    """Terms of the filters' gradient. Beyond `size`, the result's gradient is padded with zeros to whole tiles."""
    for axis, extent in enumerate(size, 1):
        x, grad = core.slice_axis(x, axis, 0, extent + 2), core.slice_axis(grad, axis, 0, extent)
    patches = core.transpose(core.window(core.window(x, 2, 3), 1, 3), [2, 4, 5, 0, 1, 3])
    return core.pad_axis(core.insert_axes(core.contract(patches, grad, 0, 3), [0]), 0, 0, parts)
