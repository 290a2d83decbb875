"""Reading a tensor between its elements: resizing, and sampling on a grid."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.nn.functional.support import along, one_of, shaped, take
from graphc.onnx import operands
from graphc.onnx.operands import element
from graphc.onnx.operators.registry import converts
from graphc.ops import math as ops
from graphc.ops.api import as_axis
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, multiply, select
from graphc.tracing.precision import floating, widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

Neighbours = list[tuple[Tensor, Tensor]]  # On one axis: the position and the weight of each.

_RADIUS = {"linear": 1, "cubic": 2}
_ROUNDING: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": ops.floor,
    "ceil": ops.ceil,
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
}
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)


class Stretch(NamedTuple):
    """One axis's new size, and its scale as `new / old`: dividing last keeps whole coordinates whole."""

    size: Size
    new: Tensor
    old: Tensor


def _real(size: Size) -> Tensor:
    return core.scalar(size, DType.float64)


def _whole(x: Tensor) -> Tensor:
    return core.cast(x, DType.int64)


def _weight(distance: Tensor, mode: str, a: float) -> Tensor:
    """The tent function, or Keys's cubic with the parameter `a`."""
    d = abs(distance)
    if mode == "linear":
        return maximum(1 - d, 0)
    return select(d <= 1, (d * (a + 2) - (a + 3)) * d * d + 1, select(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))


def _by_scale(size: Size, scales: Tensor, position: int) -> Stretch | None:
    """None stands for an axis that stays as it is."""
    scale = element(scales, position)
    known = scales.array[position] if operands.is_constant(scales) else None
    if known is not None and known.is_integer():
        resized = size * int(known)
    elif known is not None and isinstance(size, int):
        resized = int(known * size)
    else:
        resized = as_size(_whole(scale * size))
    return None if known == 1 else Stretch(resized, core.cast(scale, DType.float64), _real(1))


def _by_sizes(old: Sequence[Size], new: Sequence[Size], policy: str) -> list[Stretch | None]:
    pairs = list(zip(old, new, strict=True))
    if one_of(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy") == "stretch":
        return [None if a == b else Stretch(b, _real(b), _real(a)) for a, b in pairs]
    scale = functools.reduce(minimum if policy == "not_larger" else maximum, [_real(b) / a for a, b in pairs])
    return [Stretch(as_size(_whole(scale * size + 0.5)), scale, _real(1)) for size in old]


def _coordinates(size: Size, stretch: Stretch, transform: str, region: Sequence[Tensor]) -> Tensor:
    """Where on the old axis each element of the new one lies."""
    steps, count = core.cast(core.iota(stretch.size), DType.float64), _real(stretch.size)
    if transform == "align_corners":
        return steps * (size - 1) / maximum(count - 1, 1)
    if transform == "tf_crop_and_resize":
        extent = (region[1] - region[0]) * (size - 1)
        return region[0] * (size - 1) + select(count > 1, steps * extent / (count - 1), extent / 2)
    centres = (steps if transform == "asymmetric" else steps + 0.5) * stretch.old / stretch.new
    if transform == "half_pixel_symmetric":
        return centres - 0.5 + (size - count * stretch.old / stretch.new) / 2
    if transform == "pytorch_half_pixel":
        return select(count > 1, centres - 0.5, 0)
    return centres - 0.5 if transform == "half_pixel" else centres


def _interpolate(
    x: Tensor, axis: int, at: Tensor, shrink: Tensor | None, mode: str, a: float, exclude_outside: int
) -> Tensor:
    """A weighted sum of neighbours. To filter out aliasing, `shrink` widens the weights."""
    reach = _RADIUS[mode] if shrink is None else as_size(_whole(ops.ceil(_RADIUS[mode] / shrink)))
    at = core.insert_axes(at, [1])
    index = _whole(ops.floor(at)) + core.iota(2 * reach) + (1 - reach)
    distances = core.cast(index, DType.float64) - at
    weights = _weight(distances if shrink is None else distances * shrink, mode, a)
    if exclude_outside:
        weights = select((index >= 0) & (index < x.sizes[axis]), weights, 0)
    weights = along(core.cast(weights / core.reduce(weights, "add", [1], keepdim=True), x.dtype), axis, x.ndim + 1)
    return core.reduce(select(weights == 0, 0, take(x, axis, index) * weights), "add", [axis + 1])


def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    transform = one_of(coordinate_transformation_mode, _TRANSFORMS, "coordinate_transformation_mode")
    axes = [as_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    old = [x.sizes[axis] for axis in axes]
    if sizes is not None and sizes.count != 0:
        stretches = _by_sizes(old, operands.sizes(sizes), keep_aspect_ratio_policy)
    else:
        scales = shaped(floating(scales, "scales"), [len(axes)], "scales")
        stretches = [_by_scale(size, scales, position) for position, size in enumerate(old)]
    crops, nearest = transform == "tf_crop_and_resize", one_of(mode, ("nearest", *_RADIUS), "mode") == "nearest"
    y = x if nearest else widen(x) if x.dtype.is_float else core.cast(x, DType.float64)
    for position, (axis, size, stretch) in enumerate(zip(axes, old, stretches, strict=True)):
        if stretch is None and not crops:
            continue
        stretch = stretch or Stretch(size, _real(1), _real(1))
        ends = (position, position + len(axes)) if crops else ()
        region = [core.cast(element(floating(roi, "roi"), end), DType.float64) for end in ends]
        at, scale = core.detach(_coordinates(size, stretch, transform, region)), stretch.new / stretch.old
        if not nearest:
            y = _interpolate(
                y, axis, at, minimum(scale, 1) if antialias else None, mode, cubic_coeff_a, exclude_outside
            )
        elif nearest_mode is None:  # Before opset 11.
            y = take(y, axis, _whole(select(scale < 1, ops.ceil(at), ops.floor(at))))
        else:
            y = take(y, axis, _whole(_ROUNDING[one_of(nearest_mode, list(_ROUNDING), "nearest_mode")](at)))
        if crops:
            y = select(along((at < 0) | (at > size - 1), axis, x.ndim), extrapolation_value, y)
    return core.cast(y if nearest or x.dtype.is_float else _saturated(y, x.dtype), x.dtype)


def _saturated(x: Tensor, dtype: DType) -> Tensor:
    least, greatest = core.integer_range(dtype)
    return minimum(maximum(ops.round(x), least), greatest)


@converts("Resize", "Upsample", constants=(1, 2))
def resize(x: Tensor, *settings: Tensor | None, version: int, **attributes: Any) -> Tensor:
    return _resize(x, *([None, *settings] if version < 11 else settings), **attributes)


def _reflected(at: Tensor, size: Size, align_corners: int) -> Tensor:
    low, extent = (0.0, _real(size - 1)) if align_corners else (-0.5, _real(size))
    return select(extent == 0, 0, extent - abs((at - low) % (extent * 2) - extent) + low)


def neighbours_of(at: Tensor, size: Size, mode: str, padding: str, align_corners: int = 0) -> Neighbours:
    if mode == "nearest":
        taps = [(ops.round(at), core.scalar(1, at.dtype))]
    else:
        places = [ops.floor(at) + step for step in range(1 - _RADIUS[mode], 1 + _RADIUS[mode])]
        taps = [(place, _weight(place - at, mode, -0.75)) for place in places]
    if one_of(padding, ("zeros", "border", "reflection"), "padding_mode") == "zeros":
        return [(place, select((place >= 0) & (place < size), weight, 0)) for place, weight in taps]
    if padding == "reflection":
        return [(_reflected(place, size, align_corners), weight) for place, weight in taps]
    return taps  # `gather` clamps.


def blend(pixels: Tensor, images: Sequence[Tensor], neighbours: Sequence[Neighbours]) -> Tensor:
    """The weighted sum of the corners around each sample. `images` index the leading axes, and channels are last."""
    total = core.scalar(0, pixels.dtype)
    for corner in itertools.product(*neighbours):
        weight = functools.reduce(multiply, [weight for _, weight in corner])
        read = core.gather(pixels, *images, *(_whole(place) for place, _ in corner))
        total = total + read * core.insert_axes(core.cast(weight, read.dtype), [weight.ndim])
    return total


@converts("GridSample")
def grid_sample(x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str) -> Tensor:
    mode = one_of(mode.removeprefix("bi"), ("nearest", *_RADIUS), "mode")
    grid, rank, neighbours = widen(grid), x.ndim - 2, []
    for axis, size in enumerate(x.sizes[2:]):
        unit = core.reshape(core.slice_axis(grid, rank + 1, rank - 1 - axis, 1), grid.sizes[:-1]) + 1
        at = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        neighbours.append(neighbours_of(at, size, mode, padding_mode, align_corners))
    pixels = core.move_axes(widen(x) if x.dtype.is_float else core.cast(x, DType.float64), [1], [x.ndim - 1])
    total = blend(pixels, [core.positions(grid.sizes[:-1], 0)], neighbours)
    return core.cast(core.move_axes(total, [x.ndim - 1], [1]), x.dtype)


@converts("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    shape, matrix = operands.sizes(size)[2:], widen(theta)

    def column(position: int) -> Tensor:
        entries = core.slice_axis(matrix, 2, position, 1)
        return core.reshape(entries, (theta.sizes[0], *[1] * len(shape), len(shape)))

    grid = column(len(shape))
    for axis, count in enumerate(shape):
        steps, extent = along(core.cast(core.iota(count), matrix.dtype), axis + 1, grid.ndim), _real(count)
        unit = steps * 2 / maximum(extent - 1, 1) if align_corners else (steps * 2 + 1) / extent
        grid = grid + (unit - 1) * column(len(shape) - 1 - axis)
    return core.cast(grid, theta.dtype)
