"""Quantizing and dequantizing, and the operators that compute on 8-bit codes.

Those with codes for a result are written as dequantize, the float operator, and quantize. The pass `use_codes` makes
integer arithmetic of that, as it does for a model in the QDQ form.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, UnsupportedError, located
from graphc.graph.types import Constraints
from graphc.nn import functional as F
from graphc.nn.functional.quantized import (
    dequantize_linear,
    dynamic_parameters,
    integer_conv,
    integer_matmul,
    quantize_linear,
    spread,
    spread_zero,
)
from graphc.nn.functional.support import require_rank, shaped
from graphc.onnx.operators.fused import biased, embed_layer_normalization
from graphc.onnx.operators.fused_attention import attend_projected
from graphc.onnx.operators.quantized_blocks import dequantized_blocks, repeated
from graphc.onnx.operators.recurrent import lstm
from graphc.onnx.operators.registry import CONVERTERS, converts
from graphc.onnx.operators.windows import Ints, _slide, average_pool, conv, max_pool, read_kernel, read_sliding
from graphc.onnx.tensors import FOUR_BIT, dtype_of
from graphc.ops.linalg import matmul
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor


def _floats(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else core.cast(x, DType.float32)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear", constants=(1, 2))
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # It applies only to 8-bit floats.
    four_bit: Sequence[int] = (),
) -> Tensor:
    x, scale = _floats(x), _floats(scale)
    if block_size:
        scale, zero = (
            repeated(scale, x, axis, block_size),
            None if zero is None else repeated(zero, x, axis, block_size),
        )
    if precision and (division := dtype_of(precision)) is not DType.float32:
        x = core.cast(x, division) / core.cast(spread(scale, x, axis, "the scale"), division)
        scale = core.scalar(1, division)
    dtype = (FOUR_BIT.get(output_dtype) or dtype_of(output_dtype)) if output_dtype else None
    codes = quantize_linear(x, scale, zero, axis, dtype)
    if output_dtype not in FOUR_BIT and 2 not in four_bit:
        return codes
    least, greatest = core.integer_range(codes.dtype)
    return minimum(maximum(codes, least >> 4), greatest >> 4)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear", constants=(1, 2))
def dequantize(
    codes: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    four_bit: Sequence[int] = (),
) -> Tensor:
    if block_size:
        y = dequantized_blocks(codes, scale, zero, axis, block_size, 4 if 0 in four_bit else 8)
    else:
        y = dequantize_linear(codes, widen(scale), zero, axis)
    return core.cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> list[Tensor]:
    scale, zero = dynamic_parameters(x)
    return [quantize_linear(x, scale, zero), scale, zero]


def _zero_point(codes: Tensor, zero: Tensor | None, axis: int | None, what: str) -> Tensor | None:
    if codes.dtype not in (DType.int8, DType.uint8) or (zero is not None and zero.dtype is not codes.dtype):
        found = codes.dtype.label if zero is None else f"{codes.dtype.label} and {zero.dtype.label}"
        raise located(DTypeError, f"{what} and its zero point must both be int8 or both uint8, not {found}")
    return spread_zero(zero, codes, axis, f"the zero point of {what}")


@converts("MatMulInteger", constants=(2, 3))
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return integer_matmul(a, b, _zero_point(a, a_zero, -2, "A"), _zero_point(b, b_zero, -1, "B"))


@converts("ConvInteger", constants=(2, 3))
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Ints = None,
    **attributes: Any,
) -> Tensor:
    if x_zero is not None and x_zero.count != 1:
        raise located(UnsupportedError, f"X takes one zero point, not {x_zero.type}")
    x = shaped(x, (x.sizes[0], weight.sizes[1] * group, *x.sizes[2:]), "X, to match the channels of W,")
    x, sliding, counts = _slide(x, read_sliding(read_kernel(weight, kernel_shape), **attributes))
    zeros = _zero_point(x, x_zero, None, "X"), _zero_point(weight, weight_zero, 0, "W")
    return integer_conv(x, weight, *zeros, size=counts, **sliding.geometry(group))


@converts("com.microsoft.MatMulIntegerToFloat", constants=(2, 3, 4, 5))
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    return biased(core.cast(matmul_integer(a, b, a_zero, b_zero), a_scale.dtype) * (a_scale * b_scale), bias)


@converts("com.microsoft.DynamicQuantizeMatMul", constants=(2, 3))
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@converts("com.microsoft.QAttention", constants=(3, 4, 6, 7))
def quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    require_rank(weight, 2, "weight")
    projected = matmul_integer_to_float(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return attend_projected(projected, mask, past, **attributes)


@converts("com.microsoft.QEmbedLayerNormalization", constants=range(8, 18))
def quantized_embed_layer_normalization(
    ids: Tensor, segment_ids: Tensor | None, *operands: Tensor | None, epsilon: float = 1e-12
) -> list[Tensor]:
    """Three tables, gamma, beta and the mask, then the scales of those five, then their zero points."""
    parts = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    floats: list[Any] = [None if codes is None else _real(codes, scale, zero) for codes, scale, zero in parts]
    floats.append(operands[5])
    return embed_layer_normalization(ids, segment_ids, *floats, epsilon=epsilon)[:2]


@converts("com.microsoft.DynamicQuantizeLSTM", constants=range(8, 12))
def dynamic_quantize_lstm(
    x: Tensor, *operands: Tensor | None, direction: str = "forward", input_forget: int = 0, **attributes: Any
) -> list[Tensor]:
    """W, R and LSTM's other five inputs, then the scale and the zero point of each of the two, which are transposed."""

    def weight(codes: Tensor | None, *parameters: Tensor | None) -> Tensor:
        scale, zero = (p if p is None else core.insert_axes(p, range(1, 4 - p.ndim)) for p in parameters)
        return core.transpose(_real(codes, scale, zero), [0, 2, 1])

    def rounded(x: Tensor) -> Tensor:
        codes, scale, zero = dynamic_quantize(x)
        return dequantize_linear(codes, scale, zero)

    weights = weight(operands[0], *operands[7:9]), weight(operands[1], *operands[9:])
    settings = {"direction": direction, "input_forget": input_forget, **attributes}
    return lstm(rounded(x), *weights, *operands[2:7], rounded=rounded, **settings)


def _real(codes: Tensor | None, scale: Tensor | None, zero: Tensor | None, axis: int | None = None) -> Tensor:
    if codes is None or scale is None:
        raise located(UnsupportedError, "a quantized input and its scale must both be given")
    return dequantize_linear(codes, widen(scale), zero, axis)


@converts("QLinearMatMul", constants=(1, 2, 4, 5, 6, 7))
def qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    return quantize_linear(matmul(_real(a, a_scale, a_zero, -2), _real(b, b_scale, b_zero, -1)), scale, zero, -2)


def _channels_first(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, *others: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
        if not channels_last:
            return function(x, *others, **attributes)
        y = function(core.move_axes(x, [x.ndim - 1], [1]), *others, **attributes)
        return core.move_axes(y, [1], [y.ndim - 1])

    return convert


@converts("QLinearConv", "com.microsoft.QLinearConv", constants=(1, 2, 4, 5, 6, 7))
@_channels_first
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    **attributes: Any,
) -> Tensor:
    shift = None if bias is None else _real(bias, x_scale * weight_scale, None, 0)
    y = conv(_real(x, x_scale, x_zero), _real(weight, weight_scale, weight_zero, 0), shift, group=group, **attributes)
    return quantize_linear(y, scale, zero)


@converts("com.microsoft.QGemm", constants=(1, 2, 4, 5, 7, 8))
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require_rank(b, 2, "B")
    a_scale = a_scale * alpha
    y = matmul(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero, 0 if transB else 1), bool(transA), bool(transB))
    if c is not None:
        y = y + _real(core.broadcast(c, Constraints().broadcast([c.sizes, b_scale.sizes])), a_scale * b_scale, None)
    return y if scale is None else quantize_linear(y, scale, zero, dtype=a.dtype if zero is None else None)


def _on_codes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """It takes codes, a scale and a zero point for each input, then a scale and a zero point for its result."""

    def convert(*operands: Any, **attributes: Any) -> Tensor:
        count = (len(operands) - 1) // 3
        y = function(*(_real(*operands[3 * i : 3 * i + 3]) for i in range(count)), **attributes)
        scale, zero = operands[3 * count], operands[-1] if len(operands) % 3 == 2 else None
        return quantize_linear(y, scale, zero, dtype=operands[0].dtype)

    return convert


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    y: Tensor = CONVERTERS["Softmax"].function(x, axis=axis, version=opset)
    return y


_FLOAT_FORMS: dict[str, Callable[..., Tensor]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Sigmoid": lambda x: F.sigmoid(x),
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "Softmax": _softmax,
    "AveragePool": _channels_first(lambda x, **given: average_pool(x, **{"count_include_pad": 0, **given})),
    "GlobalAveragePool": _channels_first(CONVERTERS["GlobalAveragePool"].function),
}
for _name, _function in _FLOAT_FORMS.items():
    _settings = (1, 2, 4, 5, 6, 7) if _name in ("Add", "Mul") else (1, 2, 3, 4)
    converts(f"com.microsoft.QLinear{_name}", constants=_settings)(_on_codes(_function))


@converts("com.microsoft.QLinearWhere", constants=(2, 3, 5, 6, 7, 8))
def qlinear_where(condition: Tensor, *operands: Tensor) -> Tensor:
    return _on_codes(lambda x, y: select(condition, x, y))(*operands)


@converts("com.microsoft.QLinearConcat", constants=(0, 1))
def qlinear_concat(scale: Tensor, zero: Tensor, *operands: Tensor, axis: int) -> Tensor:
    return _on_codes(CONVERTERS["Concat"].function)(*operands, scale, zero, axis=axis)


@converts("com.microsoft.NhwcMaxPool")
def nhwc_max_pool(x: Tensor, **attributes: Any) -> Tensor:
    return _channels_first(lambda x: max_pool(x, storage_order=0, outputs=1, **attributes)[0])(x, channels_last=1)
