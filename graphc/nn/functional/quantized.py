"""Tensors as integer codes, each of which stands for `(code - zero) * scale`, and exact products of such codes.

A scale or a zero point is 0-d, or has the rank of its tensor and broadcasts to it. A zero point of None is 0.
"""

from __future__ import annotations

from typing import Unpack

from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.graph.sizes import Shape
from graphc.nn.functional.conv import Geometry, _conv, _kernel
from graphc.nn.functional.support import along, shaped
from graphc.nn.functional.windows import embed, span, spatial_axes
from graphc.ops.api import as_axis
from graphc.ops.linalg.products import matmul
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor

# Floats near this one are 1 apart. So adding it rounds to the even neighbour, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**23


@composite("quantize_linear")
def _quantize(x: Tensor, scale: Tensor, *zero: Tensor, dtype: DType) -> Tensor:
    return to_codes(widen(x) / widen(scale), *zero, dtype=dtype)


@composite("dequantize_linear")
def _dequantize(codes: Tensor, scale: Tensor, *zero: Tensor) -> Tensor:
    wide = widen(scale)
    steps = core.cast(codes, DType.int32) - core.cast(zero[0], DType.int32) if zero else codes
    return core.cast(core.cast(steps, wide.dtype) * wide, scale.dtype)


@composite("dynamic_quantization")
def dynamic_parameters(x: Tensor, *, per_row: bool = False) -> tuple[Tensor, Tensor]:
    """The scale and the uint8 zero point that cover 0 and all of `x`, or each of its rows along the last axis."""
    wide, axes = widen(floating(x)), [x.ndim - 1] if per_row else None
    low = minimum(core.reduce(wide, "min", axes, keepdim=per_row), 0.0)
    high = maximum(core.reduce(wide, "max", axes, keepdim=per_row), 0.0)
    scale = (high - low) / 255
    scale = select(scale == 0, 1.0, scale)
    return scale, to_codes(-low / scale, dtype=DType.uint8)


def to_codes(steps: Tensor, zero: Tensor | None = None, *, dtype: DType) -> Tensor:
    """`round(steps) + zero`, limited to the range of `dtype`, which has at most 16 bits. NaN gives 0."""
    shifted = core.cast(steps, DType.float32) + _ROUNDER
    shifted = shifted if zero is None else shifted + core.cast(zero, DType.float32)
    least, greatest = core.integer_range(dtype)
    limited = minimum(maximum(shifted, _ROUNDER + least), _ROUNDER + greatest)
    return core.cast(core.bitcast(limited, DType.int32), dtype)


def nonzero(zero: Tensor | None) -> Tensor | None:
    """None for a zero point that is known to be 0."""
    return None if zero is None or (zero.is_eager and not zero.array.any()) else zero


def spread(parameter: Tensor, x: Tensor, axis: int | None, what: str) -> Tensor:
    """A scale or a zero point in the form that broadcasts to `x`. A vector lies along `axis`."""
    if parameter.count == 1:
        return core.reshape(parameter, ())
    if parameter.ndim == 1 and axis is not None:
        axis = as_axis(axis, x.ndim)
        shape = [size if i == axis else 1 for i, size in enumerate(x.sizes)]
        return core.reshape(shaped(parameter, [x.sizes[axis]], f"{what}, for axis {axis} of {x.type},"), shape)
    if parameter.ndim > x.ndim:
        raise located(ShapeError, f"{what} is {parameter.type}, which does not broadcast to {x.type}")
    parameter = core.insert_axes(parameter, range(x.ndim - parameter.ndim))
    return shaped(parameter, [1 if own == 1 else n for own, n in zip(parameter.sizes, x.sizes, strict=True)], what)


def _parameters(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int | None, dtype: DType) -> list[Tensor]:
    if zero is not None and zero.dtype is not dtype:
        raise located(DTypeError, f"the codes are {dtype.label}, but their zero point is {zero.dtype.label}")
    given = {"the scale": floating(scale, "the scale"), "the zero point": nonzero(zero)}
    return [spread(parameter, x, axis, what) for what, parameter in given.items() if parameter is not None]


def quantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int | None = None, dtype: DType | None = None
) -> Tensor:
    """`round(x / scale) + zero`, limited to `dtype`: by default that of `zero`, or uint8. Halves round to even."""
    dtype = dtype or (DType.uint8 if zero is None else zero.dtype)
    if not dtype.is_integer or dtype.itemsize > 2:
        raise located(DTypeError, f"codes must be integers of 8 or 16 bits, not {dtype.label}")
    return _quantize(floating(x), *_parameters(x, scale, zero, axis, dtype), dtype=dtype)


def dequantize_linear(codes: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int | None = None) -> Tensor:
    """`(codes - zero) * scale`, in the dtype of `scale`."""
    if not codes.dtype.is_integer or codes.dtype.itemsize > 4:
        raise located(DTypeError, f"codes must be integers of at most 32 bits, not {codes.dtype.label}")
    return _dequantize(codes, *_parameters(codes, scale, zero, axis, codes.dtype))


def _wide(codes: Tensor) -> Tensor:
    return core.cast(codes, DType.int32)


def integer_matmul(x: Tensor, y: Tensor, x_zero: Tensor | None = None, y_zero: Tensor | None = None) -> Tensor:
    """`(x - x_zero) @ (y - y_zero)` in int32. A zero point may differ between the rows of `x` or the columns of `y`.

    The codes are multiplied as they are, which keeps them narrow, and the zero points correct the result.
    """
    x_zero, y_zero = nonzero(x_zero), nonzero(y_zero)
    if x.ndim == 1:
        rows = integer_matmul(core.insert_axes(x, [0]), y, x_zero, y_zero)
        return core.reshape(rows, (*rows.sizes[:-2], rows.sizes[-1]) if y.ndim > 1 else ())
    if y.ndim == 1:
        columns = integer_matmul(x, core.insert_axes(y, [1]), x_zero, y_zero)
        return core.reshape(columns, columns.sizes[:-1])
    result = matmul(_wide(x), _wide(y))
    if x_zero is not None:
        result = result - _wide(x_zero) * core.reduce(_wide(y), "add", [y.ndim - 2], keepdim=True)
    if y_zero is not None:
        sums = core.reduce(_wide(x), "add", [x.ndim - 1], keepdim=True)
        if x_zero is not None:
            sums = sums - _wide(x_zero) * core.scalar(x.sizes[-1], DType.int32)
        result = result - sums * _wide(y_zero)
    return result


def integer_conv(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None,
    weight_zero: Tensor | None,
    *,
    size: Shape,
    **geometry: Unpack[Geometry],
) -> Tensor:
    """The convolution of `x - x_zero` with `weight - weight_zero` in int32, as `integer_matmul` has the product.

    `x_zero` is 0-d, and `weight_zero` may differ between the filters.
    """
    x_zero, weight_zero = nonzero(x_zero), nonzero(weight_zero)
    kernel, channels = _kernel(weight), x.ndim - 1 if geometry["channel_last"] else 1
    if x_zero is not None:
        reaches = zip(size, geometry["strides"], map(span, kernel, geometry["dilations"]), strict=True)
        canvas = [(count - 1) * stride + extent for count, stride, extent in reaches]
        x = embed(x, spatial_axes(x, geometry["channel_last"]), geometry["before"], canvas, [1] * len(size), x_zero)
        geometry["before"] = (0,) * len(size)
    result = _conv(_wide(x), _wide(weight), size=size, **geometry)
    if x_zero is not None:
        steps = _wide(weight) if weight_zero is None else _wide(weight) - _wide(weight_zero)
        result = result - _wide(x_zero) * along(core.reduce(steps, "add", range(1, x.ndim)), channels, x.ndim)
    if weight_zero is not None:
        sums = _window_sums(x, weight, channels, size, geometry)
        result = result - sums * along(core.reshape(_wide(weight_zero), [weight_zero.count]), channels, x.ndim)
    return result


def _window_sums(x: Tensor, weight: Tensor, channels: int, size: Shape, geometry: Geometry) -> Tensor:
    """The convolution of `x` with a `weight` of ones, whose filters are all alike within a group."""
    groups, (filters, depth, *kernel) = geometry["groups"], weight.sizes
    split = core.reshape(_wide(x), (*x.sizes[:channels], groups, depth, *x.sizes[channels + 1 :]))
    ones = core.full((groups, 1, *kernel), 1, DType.int32)
    sums = _conv(core.reduce(split, "add", [channels + 1]), ones, size=size, **geometry)
    before, after = sums.sizes[:channels], sums.sizes[channels + 1 :]
    repeated = core.broadcast(core.insert_axes(sums, [channels + 1]), (*before, groups, filters // groups, *after))
    return core.reshape(repeated, (*before, filters, *after))
