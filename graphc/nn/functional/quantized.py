"""Quantizing to integer codes and back, and exact products of codes. `graphc.ops.codes` has the definitions."""

from __future__ import annotations

from typing import Unpack

from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.graph.sizes import Shape
from graphc.graph.types import Constraints
from graphc.nn.functional.conv import Geometry, _filters, _kernel, _merge_groups, _patches
from graphc.nn.functional.support import shaped
from graphc.ops.api import as_axis
from graphc.ops.codes import dequantize, integer_contract, is_known, nonzero, quantize, rearranged, signed, to_codes
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor


@composite("dynamic_quantization")
def dynamic_parameters(x: Tensor, *, per_row: bool = False) -> tuple[Tensor, Tensor]:
    """The scale and the uint8 zero point that cover 0 and all of `x`, or each of its rows along the last axis."""
    wide, axes = widen(floating(x)), [x.ndim - 1] if per_row else None
    low = minimum(core.reduce(wide, "min", axes, keepdim=per_row), 0.0)
    high = maximum(core.reduce(wide, "max", axes, keepdim=per_row), 0.0)
    scale = (high - low) / 255
    scale = select(scale == 0, 1.0, scale)
    return scale, to_codes(-low / scale, dtype=DType.uint8)


def spread(parameter: Tensor, x: Tensor, axis: int | None, what: str) -> Tensor:
    """A scale or a zero point in the form that broadcasts to `x`. A vector lies along `axis`."""
    if parameter.count == 1:
        return rearranged(parameter, ())
    if parameter.ndim == 1 and axis is not None:
        axis = as_axis(axis, x.ndim)
        shape = [size if i == axis else 1 for i, size in enumerate(x.sizes)]
        return rearranged(shaped(parameter, [x.sizes[axis]], f"{what}, for axis {axis} of {x.type},"), shape)
    if parameter.ndim > x.ndim:
        raise located(ShapeError, f"{what} is {parameter.type}, which does not broadcast to {x.type}")
    parameter = rearranged(parameter, (*[1] * (x.ndim - parameter.ndim), *parameter.sizes))
    return shaped(parameter, [1 if own == 1 else n for own, n in zip(parameter.sizes, x.sizes, strict=True)], what)


def spread_zero(zero: Tensor | None, codes: Tensor, axis: int | None, what: str = "the zero point") -> Tensor | None:
    """`spread`, but one number for zero points that are known to be equal, and None if that is 0."""
    if zero is None or nonzero(zero) is None:
        return None
    zero = spread(zero, codes, axis, what)
    is_uniform = is_known(zero) and (zero.host_array == zero.host_array.flat[0]).all()
    return core.scalar(zero.host_array.flat[0], zero.dtype) if is_uniform else zero


def _parameters(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int | None, dtype: DType) -> list[Tensor]:
    if zero is not None and zero.dtype is not dtype:
        raise located(DTypeError, f"the codes are {dtype.label}, but their zero point is {zero.dtype.label}")
    scale, zero = spread(floating(scale, "the scale"), x, axis, "the scale"), spread_zero(zero, x, axis)
    return [scale] if zero is None else [scale, zero]


def quantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int | None = None, dtype: DType | None = None
) -> Tensor:
    """`round(x / scale) + zero`, limited to `dtype`: by default that of `zero`, or uint8. Halves round to even."""
    dtype = dtype or (DType.uint8 if zero is None else zero.dtype)
    if not dtype.is_integer or dtype.itemsize > 2:
        raise located(DTypeError, f"codes must be integers of 8 or 16 bits, not {dtype.label}")
    return quantize(floating(x), *_parameters(x, scale, zero, axis, dtype), dtype=dtype)


def dequantize_linear(codes: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int | None = None) -> Tensor:
    """`(codes - zero) * scale`, in the dtype of `scale`."""
    if not codes.dtype.is_integer or codes.dtype.itemsize > 4:
        raise located(DTypeError, f"codes must be integers of at most 32 bits, not {codes.dtype.label}")
    return dequantize(codes, *_parameters(codes, scale, zero, axis, codes.dtype))


def integer_matmul(x: Tensor, y: Tensor, x_zero: Tensor | None = None, y_zero: Tensor | None = None) -> Tensor:
    """`(x - x_zero) @ (y - y_zero)` in int32. A zero point may differ between the rows of `x` or the columns of `y`."""
    if y.ndim <= 2:
        return integer_contract(x, y, x_zero, y_zero, 0, 1)
    stack = Constraints().broadcast([x.sizes[:-2], y.sizes[:-2]])
    x, y = (core.broadcast(codes, (*stack, *codes.sizes[-2:])) for codes in (x, y))
    return integer_contract(x, y, spread_zero(x_zero, x, None), spread_zero(y_zero, y, None), len(stack), 1)


def integer_conv(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None,
    weight_zero: Tensor | None,
    *,
    size: Shape,
    **geometry: Unpack[Geometry],
) -> Tensor:
    """The convolution of `x - x_zero` with `weight - weight_zero` in int32.

    `x_zero` is 0-d, and `weight_zero` may differ between the filters.
    """
    groups, kernel, x_zero = geometry["groups"], _kernel(weight), nonzero(x_zero)
    weight, weight_zero = signed(weight, weight_zero)
    if weight_zero is not None and weight_zero.ndim:
        weight_zero = _filters(weight_zero, groups)
    patches = _patches(x, kernel, size, geometry, 0 if x_zero is None else x_zero)
    y = integer_contract(patches, _filters(weight, groups), x_zero, weight_zero, int(groups != 1), len(kernel) + 1)
    y = _merge_groups(y, groups)
    return y if geometry["channel_last"] else core.move_axes(y, [y.ndim - 1], [1])
