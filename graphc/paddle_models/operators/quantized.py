"""Quantization. Paddle's scale is the value of the largest code, and it keeps codes in floats."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

import graphc
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.nn.functional import quantized
from graphc.ops.codes import nonzero
from graphc.paddle_models.operators.registry import convert_each, converts
from graphc.paddle_models.values import scalar
from graphc.tracing import core
from graphc.tracing.bind import on_numpy
from graphc.tracing.tensor import Tensor

_LARGEST_8_BIT_FLOATS = (448, 57344)


def _step(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, largest: int) -> Tensor:
    """What one code is worth, in a shape that broadcasts to `x`."""
    if nonzero(zero) is not None:
        raise located(UnsupportedError, "the zero point must be 0")
    with on_numpy() if scale.is_eager else nullcontext():  # A channel of zeros has a scale of 0.
        return quantized.spread(graphc.clip(scale / largest, min=1e-30), x, axis, "the scale")


@converts("quantize_linear", settings=(0, 1, 2))
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    *statistics: Tensor | None,
    quant_axis: int,
    bit_length: int = 8,
    qmin: int | None = None,
    qmax: int | None = None,
    round_type: int = 0,
    only_observer: bool = False,
) -> Tensor:
    if only_observer:
        return x
    largest = 2 ** (bit_length - 1) - 1 if qmax is None else qmax
    least, step = -largest - 1 if qmin is None else qmin, _step(x, scale, zero, quant_axis, largest)
    if round_type == 0 and (least, largest) == (-128, 127):
        return core.cast(quantized.quantize_linear(x, step, dtype=DType.int8), x.dtype)
    if largest in _LARGEST_8_BIT_FLOATS:
        raise located(UnsupportedError, f"the codes must be integers, not 8-bit floats from {least} to {largest}")
    if round_type == 0:
        return graphc.clip(graphc.round(x / step), least, largest)
    steps = graphc.clip(x / step, -largest, largest)
    return graphc.trunc(steps + graphc.sign(steps) * 0.5)


@converts("dequantize_linear", settings=(0, 1, 2))
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    *statistics: Tensor | None,
    quant_axis: int,
    bit_length: int = 8,
    qmin: int | None = None,
    qmax: int | None = None,
    round_type: int = 0,
    only_observer: bool = False,
) -> Tensor:
    if only_observer:
        return x
    step, codes = _step(x, scale, zero, quant_axis, qmax or 2 ** (bit_length - 1) - 1), _as_codes(x)
    return core.cast(x, step.dtype) * step if codes is None else quantized.dequantize_linear(codes, step)


def _as_codes(x: Tensor) -> Tensor | None:
    """The int8 that `x` is known to hold."""
    if x.is_eager:
        codes = np.nan_to_num(x.array).clip(-128, 127).astype(np.int8)
        return core.constant(codes) if np.array_equal(codes, x.array) else None
    op = x.graph_value.producer
    source = Tensor(op.inputs[0]) if op is not None and op.kind is prim.cast else x
    return source if source.dtype is DType.int8 else None


@converts("fake_quantize_moving_average_abs_max", "fake_quantize_range_abs_max", settings=(1,))
def fake_quantize(x: Tensor, scale: Tensor, *statistics: Tensor | None, bit_length: int, round_type: int = 1) -> Tensor:
    return quantize_linear(x, scale, None, quant_axis=-1, bit_length=bit_length, round_type=round_type)


@converts("fake_quantize_dequantize_moving_average_abs_max", settings=(1,))
def rounded(
    x: Tensor, scale: Tensor, *statistics: Tensor | None, bit_length: int, round_type: int = 1, quant_axis: int = -1
) -> Tensor:
    codes = quantize_linear(x, scale, None, quant_axis=quant_axis, bit_length=bit_length, round_type=round_type)
    return dequantize_linear(codes, scale, None, quant_axis=quant_axis, bit_length=bit_length)


@converts("fake_quantize_dequantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max")
def rounded_by_own_range(x: Tensor, bit_length: int, round_type: int = 1, quant_axis: int | None = None) -> Tensor:
    scale = core.reduce(abs(x), "max", [axis for axis in range(x.ndim) if axis != quant_axis])
    y = rounded(x, scale, bit_length=bit_length, round_type=round_type, quant_axis=quant_axis or 0)
    return core.detach(y) + (x - core.detach(x))  # The gradient passes straight through.


@converts("fake_channel_wise_dequantize_max_abs")
def dequantize_channels(
    x: Tensor, scales: Sequence[Tensor], quant_bits: Sequence[int], quant_axis: int = 0, x_num_col_dims: int = 1
) -> Tensor:
    """With two scales, `x` is a product, and they are those of its weight and its input."""
    axis = quant_axis if len(scales) == 1 else x_num_col_dims
    for scale, bits in zip(scales, quant_bits, strict=False):
        x = x * _step(x, scale, None, axis, 2 ** (bits - 1) - 1)
    return x


convert_each(
    fake_dequantize_max_abs=lambda x, scale, max_range: x * scalar(scale / max_range),
    moving_average_abs_max_scale=lambda x, *statistics: x,
)
