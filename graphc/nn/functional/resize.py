"""Resizing images by interpolation, one spatial axis at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Shape, Size, is_below
from graphc.nn.functional.adaptive_pooling import adaptive_avg_pool
from graphc.nn.functional.support import along, as_float, one_of, pytorch_order, scaled_size, take
from graphc.nn.functional.windows import per_axis, read_sizes, spatial_axes, spatial_sizes
from graphc.ops.api import as_int, at_most, public
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widened
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

__all__ = ["interpolate", "upsample"]

Sizes: TypeAlias = "int | Sequence[int | Tensor] | Tensor"
Scales: TypeAlias = "float | Sequence[float] | Tensor"

_RANKS = {"nearest": (3, 4, 5), "area": (3, 4, 5), "linear": (3,), "bilinear": (4,), "bicubic": (4,), "trilinear": (5,)}
_FORMATS = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


@pytorch_order(5, bool | None, "recompute_scale_factor", "antialias")
@public()
def interpolate(
    x: Tensor,
    size: Sizes | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale_factor` (rounding down).

    `mode` is "nearest", "linear", "bilinear", "trilinear", "bicubic" or "area". `align_corners` maps the first and
    last samples onto each other. Otherwise the outer edges are, unless `align_mode` is 1, which makes the linear
    modes sample at `index / scale`. `recompute_scale_factor` samples by the rounded sizes rather than by the factor.
    `antialias` widens the "bilinear" or "bicubic" filter when shrinking, so that every input counts.
    """
    mode = one_of(mode.lower() if isinstance(mode, str) else mode, tuple(_RANKS), "mode")
    if x.ndim not in _RANKS[mode]:
        raise located(ShapeError, f"mode {mode!r} needs a rank in {list(_RANKS[mode])}, but x is {x.type}")
    first, last = _FORMATS[x.ndim]
    channel_last = one_of((data_format or first).upper(), (first, last), "data_format") == last
    _check_options(mode, align_corners, align_mode, antialias)
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise located(ArgumentError, "pass either size, or scale_factor with or without recompute_scale_factor")
    sizes = spatial_sizes(x, channel_last)
    scales: list[Tensor] = []
    if scale_factor is None:
        counts = read_sizes(_truncated(size), len(sizes), "size")
    else:
        counts, scales = _scaled(sizes, scale_factor)
    for given, count in zip(sizes, counts, strict=True):
        if given != 0:
            x = at_most(x, 1, count, "the result must have a size of at least {}, not {}")
    if mode == "area":
        return adaptive_avg_pool(floating(x), size=counts, channel_last=channel_last)
    centered = mode == "bicubic" or (mode != "nearest" and align_mode == 0)
    return _interpolate(
        x if mode == "nearest" else floating(x),
        *([] if recompute_scale_factor or align_corners else scales),
        size=counts,
        mode=mode,
        align="corners" if align_corners else "centers" if centered else "starts",
        antialias=antialias,
        channel_last=channel_last,
    )


@public()
def upsample(
    x: Tensor,
    size: Sizes | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
) -> Tensor:
    """Another name for `interpolate`."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)


def _truncated(size: Any) -> Any:
    """Sizes that were computed as floats count by their whole part."""
    size = size.tolist() if isinstance(size, np.ndarray) else size
    if isinstance(size, list | tuple):
        return list(map(_truncated, size))
    if isinstance(size, Tensor) and size.dtype.is_float:
        return core.cast(size, DType.int64)
    return int(size) if isinstance(size, float | np.floating) else size


def _check_options(mode: str, align_corners: bool, align_mode: int, antialias: bool) -> None:
    if not isinstance(align_corners, bool) or not isinstance(antialias, bool):
        raise located(DTypeError, f"align_corners and antialias must be bools, not {align_corners!r} and {antialias!r}")
    if align_mode not in (0, 1):
        raise located(ArgumentError, f"align_mode must be 0 or 1, not {align_mode!r}")
    if (align_corners and mode == "nearest") or (antialias and mode not in ("bilinear", "bicubic")):
        raise located(
            ArgumentError, f"{'antialias' if antialias else 'align_corners'} has no meaning for mode {mode!r}"
        )


def _scaled(sizes: Shape, scale_factor: Scales) -> tuple[Shape, list[Tensor]]:
    """The sizes after scaling, and each axis's factor as a 0-d tensor."""
    factors: Any = scale_factor
    if isinstance(factors, Tensor):
        flat = core.detach(core.cast(core.reshape(factors, [factors.count]), DType.float64))
        factors = [core.reshape(core.slice_axis(flat, 0, i, 1), ()) for i in range(as_int(flat.count, "its length"))]
        factors = factors[0] if len(factors) == 1 else factors
    counts: list[Size] = []
    scales = []
    for size, factor in zip(sizes, per_axis(factors, len(sizes), "scale_factor"), strict=True):
        if not isinstance(factor, Tensor) and not 0 < as_float(factor, "scale_factor") < np.inf:
            raise located(ArgumentError, f"scale_factor must be positive, not {scale_factor}")
        scales.append(factor if isinstance(factor, Tensor) else core.scalar(factor, DType.float64))
        if isinstance(factor, Tensor):
            counts.append(as_size(core.cast(core.cast(factor, DType.float32) * size, DType.int64)))
        else:
            counts.append(scaled_size(size, factor))
    return tuple(counts), scales


@composite("interpolate")
@widened
def _interpolate(
    x: Tensor, *scales: Tensor, size: Shape, mode: str, align: str, antialias: bool, channel_last: bool
) -> Tensor:
    sizes = spatial_sizes(x, channel_last)
    if size == sizes:
        return x
    dtype = DType.float64 if x.dtype is DType.float64 and mode != "nearest" else DType.float32
    # A factor so close to 1 that no size changes leaves the image as it is, also when that shows only at run time.
    changes = [core.scalar(count - given, DType.int64) != 0 for count, given in zip(size, sizes, strict=True)]
    changed = functools.reduce(operator.or_, changes)
    axes = spatial_axes(x, channel_last)
    for i in resizing_order(sizes, size):
        axis = axes[i]
        given, count = core.scalar(sizes[i], dtype), core.scalar(size[i], dtype)
        if align == "corners":
            step = select(count > 1, (given - 1) / (count - 1), 0)
        else:
            step = select(changed, core.cast(1 / scales[i], dtype), 1) if scales else given / count
        targets = core.cast(core.iota(size[i]), dtype)
        if antialias:
            x = _filter(x, axis, (targets + 0.5) * step - 0.5, maximum(step, 1), mode)
        else:
            step = select(count > 1, step, 0)  # As in Paddle, a single sample is taken at the start.
            x = _sample(x, axis, (targets + 0.5) * step - 0.5 if align == "centers" else targets * step, mode)
    return x


def resizing_order(old: Sequence[Size], new: Sequence[Size]) -> list[int]:
    """The axes that shrink, and then the others from the last. So the larger passes take whole rows at a time."""
    shrinking = [k for k, (before, after) in enumerate(zip(old, new, strict=True)) if is_below(after, before)]
    return shrinking + [k for k in reversed(range(len(old))) if k not in shrinking]


def _sample(x: Tensor, axis: int, sources: Tensor, mode: str) -> Tensor:
    """`x` at fractional positions along an axis. Its first and last elements extend outwards."""
    sources = sources if mode == "bicubic" else maximum(sources, 0)
    whole = apply(prim.floor, sources)

    def at(places: Tensor) -> Tensor:
        return take(x, axis, minimum(maximum(places, 0), x.sizes[axis] - 1))

    if mode == "nearest":
        return at(core.cast(whole, DType.int64))
    # One gather takes all the neighbours, so that the gradient is one scatter.
    whole, fraction = core.insert_axes(whole, [1]), core.insert_axes(sources - whole, [1])
    offsets = core.iota(4) - 1 if mode == "bicubic" else core.iota(2)
    if mode == "bicubic":
        weights = _cubic(abs(fraction - core.cast(offsets, fraction.dtype)), -0.75)
    else:
        weights = select(offsets == 0, 1 - fraction, fraction)
    terms = at(core.cast(whole, DType.int64) + offsets) * along(weights, axis, x.ndim + 1)
    return core.reduce(terms, "add", [axis + 1])


def _filter(x: Tensor, axis: int, sources: Tensor, width: Tensor, mode: str) -> Tensor:
    """Weighted means of `x` around fractional positions along an axis, by a kernel stretched to `width`."""
    distance = abs(core.cast(core.insert_axes(core.iota(x.sizes[axis]), [1]), x.dtype) - sources) / width
    weights = _cubic(distance, -0.5) if mode == "bicubic" else maximum(1 - distance, 0)
    weights = weights / core.reduce(weights, "add", [0])
    last = x.ndim - 1
    return core.move_axes(core.contract(core.move_axes(x, [axis], [last]), weights, 0, 1), [last], [axis])


def _cubic(distance: Tensor, slope: float) -> Tensor:
    """Keys' cubic convolution kernel, which has this `slope` at distance 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return select(distance < 1, near, select(distance < 2, far, 0))
