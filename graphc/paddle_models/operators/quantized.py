"""Quantization. Paddle's scale is the value of the largest code, and it keeps codes in floats."""

from __future__ import annotations

import numpy as np

import graphc
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.nn.functional import quantized
from graphc.paddle_models.operators.registry import converts
from graphc.tracing import core
from graphc.tracing.bind import on_numpy
from graphc.tracing.tensor import Tensor


def _step(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, largest: int) -> Tensor:
    """What one code is worth, in a shape that broadcasts to `x`."""
    if quantized.nonzero(zero) is not None:
        raise located(UnsupportedError, "the zero point must be 0, since Paddle's kernels do not apply it")
    if not scale.is_eager:
        return quantized.spread(scale / largest, x, axis, "the scale")
    with on_numpy():  # A channel of zeros has a scale of 0.
        step = graphc.clip(scale / largest, min=1e-30)
    return quantized.spread(step, x, axis, "the scale")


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
    if least < -largest - 1 or least == -largest != 1 - 2 ** (bit_length - 1):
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


@converts("fake_quantize_dequantize_moving_average_abs_max", settings=(1,))
def fake_quantize(x: Tensor, scale: Tensor, *statistics: Tensor | None, bit_length: int, round_type: int = 1) -> Tensor:
    codes = quantize_linear(x, scale, None, quant_axis=-1, bit_length=bit_length, round_type=round_type)
    return dequantize_linear(codes, scale, None, quant_axis=-1, bit_length=bit_length)
