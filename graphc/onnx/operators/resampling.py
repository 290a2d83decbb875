"""Reading a tensor between its elements: resizing, and sampling on a grid."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Size
from graphc.nn.functional.resize import resizing_order
from graphc.nn.functional.support import along, one_of, shaped, take
from graphc.onnx import operands
from graphc.onnx.operands import element
from graphc.onnx.operators.registry import converts
from graphc.ops import math as ops
from graphc.ops.api import as_axis
from graphc.ops.manipulation.arguments import as_operand
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, multiply, select
from graphc.tracing.precision import floating, widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

_RADIUS = {"linear": 1, "cubic": 2}
_NEAR_TIE = 1e-6  # ONNX Runtime takes a coordinate this close to the middle of two elements as a tie.
_ROUNDING: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": ops.floor,
    "ceil": ops.ceil,
    "round_prefer_floor": lambda x: ops.floor(x) + core.cast(_past_middle(x) > _NEAR_TIE, x.dtype),
    "round_prefer_ceil": lambda x: ops.floor(x) + core.cast(_past_middle(x) >= -_NEAR_TIE, x.dtype),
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
    """One axis's new size and its scale, whose dtype is that of the coordinates."""

    size: Size
    scale: Tensor


class Neighbour(NamedTuple):
    """On one axis, an element near each sample."""

    place: Tensor
    weight: Tensor
    is_padding: Tensor | None = None


def _real(size: Size) -> Tensor:
    return core.scalar(size, DType.float64)


def _whole(x: Tensor) -> Tensor:
    return core.cast(x, DType.int64)


def _past_middle(x: Tensor) -> Tensor:
    return x - ops.floor(x) - 0.5


def _weight(distance: Tensor, mode: str, a: float) -> Tensor:
    """The tent function, or Keys's cubic with the parameter `a`."""
    d = abs(distance)
    if mode == "linear":
        return maximum(1 - d, 0)
    return select(d <= 1, (d * (a + 2) - (a + 3)) * d * d + 1, select(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))


def _as_ratio(scale: np.float32) -> Fraction | None:
    """The fraction that gives the same sizes, while float32 can count them. A scale that was rounded down has none."""
    ratio = Fraction(float(scale)).limit_denominator(1000) if 0 < scale < np.inf else None
    return ratio if ratio and np.float32(float(ratio)) == scale and ratio <= float(scale) else None


def _by_scale(size: Size, scales: Tensor, position: int, real: DType) -> Stretch | None:
    """None stands for an axis that stays as it is."""
    scale = element(scales, position)
    known = scales.array[position] if operands.is_constant(scales) else None
    if known is None or not known > 0:
        scale = core.check(scale, ~(scale > 0), "value", "a scale must be positive, not {}", scale)
    if known is not None and known.is_integer():
        resized = size * int(known)
    elif known is not None and isinstance(size, int):
        resized = int(known * size)
    elif known is not None and (ratio := _as_ratio(known)):
        resized = size * ratio.numerator // ratio.denominator
    else:
        resized = as_size(_whole(scale * size))
    return None if known == 1 else Stretch(resized, core.cast(scale, real))


def _by_sizes(old: Sequence[Size], new: Sequence[Size], policy: str, real: DType) -> list[Stretch | None]:
    stretches = [Stretch(b, core.scalar(b, real) / a) for a, b in zip(old, new, strict=True)]
    if one_of(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy") == "stretch":
        return [None if stretch.size == size else stretch for size, stretch in zip(old, stretches, strict=True)]
    scale = functools.reduce(minimum if policy == "not_larger" else maximum, [stretch.scale for stretch in stretches])
    return [Stretch(as_size(_whole(core.cast(scale * size, DType.float64) + 0.5)), scale) for size in old]


def _unless_same_shape(old: Sequence[Size], stretches: list[Stretch | None]) -> list[Stretch | None]:
    """Scales too close to 1 to change any size leave the elements alone, as in ONNX Runtime and PyTorch."""
    pairs = [(size, stretch.size) for size, stretch in zip(old, stretches, strict=True) if stretch]
    same = functools.reduce(operator.and_, [as_operand(a) == b for a, b in pairs], core.scalar(True, DType.bool))
    return [stretch and stretch._replace(scale=select(same, 1, stretch.scale)) for stretch in stretches]


def _coordinates(size: Size, stretch: Stretch, transform: str, region: Sequence[Tensor]) -> Tensor:
    """Where on the old axis each element of the new one lies.

    The last bit decides which element is nearest, so each step has the order and the precision of ONNX Runtime's.
    """
    scale, real = stretch.scale, stretch.scale.dtype
    steps, count = core.cast(core.iota(stretch.size), real), core.scalar(stretch.size, real)
    if transform == "tf_crop_and_resize":
        start, end = region
        spaced = start * (size - 1) + steps * (end - start) * (size - 1) / maximum(count - 1, 1)
        return select(count > 1, spaced, (start + end) * 0.5 * (size - 1))
    if transform == "align_corners":
        at = steps * (size - 1) / maximum(count - 1, 1)
    elif transform == "half_pixel_symmetric":
        offset = (1 - count / (scale * size)) * size / 2
        at = core.cast((core.cast(steps, DType.float64) + 0.5) / scale + offset - 0.5, real)
    elif transform in ("half_pixel", "pytorch_half_pixel"):
        at = (steps + 0.5) / scale - 0.5
        at = at if transform == "half_pixel" else select(count > 1, at, 0)
    else:
        at = (steps if transform == "asymmetric" else steps + 0.5) / scale
    return select(scale == 1, steps, at)


def _interpolate(
    x: Tensor, axis: int, at: Tensor, shrink: Tensor | None, mode: str, a: float, exclude_outside: int
) -> Tensor:
    """A weighted sum of neighbours. To filter out aliasing, `shrink` widens the weights."""
    reach = _RADIUS[mode] if shrink is None else as_size(_whole(ops.ceil(_RADIUS[mode] / shrink)))
    at = core.insert_axes(at, [1])
    index = _whole(ops.floor(at)) + core.iota(2 * reach) + (1 - reach)
    distances = core.cast(index, at.dtype) - at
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
    crops, nearest = transform == "tf_crop_and_resize", one_of(mode, ("nearest", *_RADIUS), "mode") == "nearest"
    real = DType.float64 if x.dtype is DType.float64 and not nearest else DType.float32
    if sizes is not None and sizes.count != 0:
        if scales is not None and scales.count != 0:
            raise located(ArgumentError, "it takes either scales or sizes, not both")
        stretches = _by_sizes(old, operands.sizes(sizes), keep_aspect_ratio_policy, real)
    else:
        scales = shaped(floating(scales, "scales"), [len(axes)], "scales")
        stretches = [_by_scale(size, scales, position, real) for position, size in enumerate(old)]
        stretches = stretches if crops else _unless_same_shape(old, stretches)
    y = x if nearest else widen(x) if x.dtype.is_float else core.cast(x, DType.float64)
    new = [stretch.size if stretch else size for size, stretch in zip(old, stretches, strict=True)]
    for position in resizing_order(old, new):
        axis, size, stretch = axes[position], old[position], stretches[position]
        if stretch is None and not crops:
            continue
        stretch = stretch or Stretch(size, core.scalar(1, real))
        ends = (position, position + len(axes)) if crops else ()
        region = [core.cast(element(floating(roi, "roi"), end), real) for end in ends]
        at, scale = core.detach(_coordinates(size, stretch, transform, region)), stretch.scale
        if not nearest:
            y = _interpolate(
                y, axis, at, minimum(scale, 1) if antialias else None, mode, cubic_coeff_a, exclude_outside
            )
        elif nearest_mode is None:  # Before opset 11.
            y = take(y, axis, _whole(select(scale < 1, ops.ceil(at), ops.floor(at))))
        else:
            y = take(y, axis, _whole(_ROUNDING[one_of(nearest_mode, list(_ROUNDING), "nearest_mode")](at)))
        if crops:
            beyond = core.cast(core.scalar(extrapolation_value, DType.float32), y.dtype)
            y = select(along((at < 0) | (at > size - 1), axis, x.ndim), beyond, y)
    return core.cast(y if nearest or x.dtype.is_float else _saturated(y, x.dtype), x.dtype)


def _saturated(x: Tensor, dtype: DType) -> Tensor:
    least, greatest = core.integer_range(dtype)
    return minimum(maximum(ops.round(x), least), greatest)


@converts("Resize", "Upsample", constants=(1, 2))
def resize(
    x: Tensor, *settings: Tensor | None, version: int, scales: Sequence[float] = (), **attributes: Any
) -> Tensor:
    if version < 9:
        settings = (Tensor(EagerValue(np.array(scales, np.float32))),)
    return _resize(x, *([None, *settings] if version < 11 else settings), **attributes)


def _reflected(at: Tensor, size: Size, align_corners: int) -> Tensor:
    low, extent = (0.0, _real(size - 1)) if align_corners else (-0.5, _real(size))
    return select(extent == 0, 0, extent - abs((at - low) % (extent * 2) - extent) + low)


def neighbours_of(at: Tensor, size: Size, mode: str, padding: str, align_corners: int = 0) -> list[Neighbour]:
    if mode == "nearest":
        taps = [(ops.round(at), core.scalar(1, at.dtype))]
    else:
        places = [ops.floor(at) + step for step in range(1 - _RADIUS[mode], 1 + _RADIUS[mode])]
        taps = [(place, _weight(place - at, mode, -0.75)) for place in places]
    if one_of(padding, ("zeros", "border", "reflection"), "padding_mode") == "zeros":
        return [Neighbour(place, weight, ~((place >= 0) & (place < size))) for place, weight in taps]
    if padding == "reflection":
        return [Neighbour(_reflected(place, size, align_corners), weight) for place, weight in taps]
    return [Neighbour(*tap) for tap in taps]  # `gather` clamps.


def blend(pixels: Tensor, images: Sequence[Tensor], neighbours: Sequence[list[Neighbour]]) -> Tensor:
    """The weighted sum of the corners around each sample. `images` index the leading axes, and channels are last."""
    total = core.scalar(0, pixels.dtype)
    for corner in itertools.product(*neighbours):
        weight = functools.reduce(multiply, [neighbour.weight for neighbour in corner])
        read = core.gather(pixels, *images, *(_whole(neighbour.place) for neighbour in corner))
        term = read * core.insert_axes(core.cast(weight, read.dtype), [weight.ndim])
        for neighbour in corner:
            if neighbour.is_padding is not None:  # A weight of 0 would turn an infinity on the border into NaN.
                term = select(core.insert_axes(neighbour.is_padding, [term.ndim - 1]), 0, term)
        total = total + term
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
