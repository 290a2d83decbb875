"""The activations, norms and products that ONNX Runtime's optimizer makes of several nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.nn import functional as F
from graphc.nn.functional.support import require_rank, shaped
from graphc.onnx.operators.elementwise import gelu
from graphc.onnx.operators.normalization import layer_normalization
from graphc.onnx.operators.reductions import gemm
from graphc.onnx.operators.registry import CONVERTERS, converts
from graphc.onnx.operators.windows import conv
from graphc.onnx.tensors import code_of, dtype_of
from graphc.ops.api import as_axis, at_most, checked_index
from graphc.ops.linalg import matmul
from graphc.tracing import core
from graphc.tracing.arithmetic import widest
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor

# Those that a product may end in, with the names of their settings.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + shaped(bias, x.sizes[-1:], "the bias")


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(biased(x, bias), approximate="none")


@converts("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(biased(x, bias), approximate="tanh")


@converts("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return F.silu(x) if alpha == 1 else x * F.sigmoid(x * alpha)


@converts("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    axis, stash = as_axis(axis, x.ndim), dtype_of(stash_type)
    wide = core.cast(x, working_dtype(widest(x.dtype, stash)))
    y, factor = F.rms_norm(wide, x.sizes[axis:], eps=epsilon)  # type: ignore[arg-type]
    factor = core.insert_axes(factor, range(factor.ndim, x.ndim))
    return [core.cast(y * scale, scale.dtype), core.cast(factor, stash)]


def _normalized(x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float) -> list[Tensor]:
    return layer_normalization(x, gamma, beta, axis=-1, epsilon=epsilon, stash_type=code_of(DType.float32))


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = biased(x, bias) + skip
    return [*_normalized(total, gamma, beta, epsilon), total]


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = biased(x, bias) + skip
    y, factor = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    return [y, core.zeros_like(factor), factor, total]


def _rows(table: Tensor, ids: Tensor, what: str) -> Tensor:
    require_rank(table, 2, f"the {what} embedding")
    return core.gather(table, checked_index(ids, table.sizes[0], f"{what} id", negative=False))


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # It only tells shape inference whether the second output is there.
) -> list[Tensor]:
    require_rank(ids, 2, "input_ids")
    if (segment_ids is None) != (segments is None):
        raise located(ArgumentError, "segment_ids and segment_embedding must be given together")
    total, length = _rows(words, ids, "word"), ids.sizes[1]
    if position_ids is None:
        positions = at_most(positions, length, positions.sizes[0], "there are {} tokens, but only {} positions")
        total = total + core.slice_axis(positions, 0, 0, length)
    else:
        total = total + _rows(positions, position_ids, "position")
    if segment_ids is not None and segments is not None:
        total = total + _rows(segments, shaped(segment_ids, ids.sizes, "segment_ids"), "segment")
    mask = core.zeros_like(ids) if mask is None else shaped(mask, ids.sizes, "the mask")
    return [
        _normalized(total, gamma, beta, epsilon)[0],
        core.reduce(core.cast(mask == 1, DType.int32), "add", [1]),
        total,
    ]


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a, b = (core.move_axes(x, [0], [x.ndim - 2]) if moves else x for x, moves in ((a, transBatchA), (b, transBatchB)))
    y = matmul(a, b, bool(transA) and a.ndim > 1, bool(transB) and b.ndim > 1)
    return y if alpha == 1 else y * alpha


def _settings_of(activation: str) -> tuple[str, ...]:
    if activation not in _ACTIVATIONS:
        raise located(UnsupportedError, f"the activation {activation!r} is not supported")
    return _ACTIVATIONS[activation]


def _activated(x: Tensor, activation: str, settings: Sequence[float | None]) -> Tensor:
    names = _settings_of(activation)
    if len(settings) != len(names) or None in settings:
        raise located(ArgumentError, f"the activation {activation} takes the settings {list(names)}, not {settings}")
    (y,) = CONVERTERS[activation].bind([x], dict(zip(names, settings, strict=True)))()
    assert isinstance(y, Tensor)
    return y


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(y, activation, [given.get(name) for name in _settings_of(activation)])


@converts("com.microsoft.FusedConv")
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    group: int = 1,
    activation: str | None = None,
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    y = conv(x, weight, bias, group=group, **attributes)
    y = y if addend is None else y + shaped(addend, y.sizes, "Z")
    return y if activation is None else _activated(y, activation, activation_params)
