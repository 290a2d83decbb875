"""The dense layer and dropout."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.nn.functional.activation import SELU_ALPHA, SELU_SCALE
from graphc.nn.functional.support import as_float, channel_axis, one_of, require_rank, shaped
from graphc.nn.functional.windows import read_format
from graphc.ops.api import as_axes, public
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import rebind
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import floating, widened
from graphc.tracing.random_bits import next_key, random_unit
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Tensor
from graphc.tracing.views import same
from graphc.transforms.derivatives import Gradients

__all__ = [
    "alpha_dropout",
    "bilinear",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "feature_alpha_dropout",
    "linear",
]


@public()
@whole
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight + bias`, with `weight` of shape [in, out]."""
    return x @ weight if bias is None else x @ weight + bias


@whole
def linear_by_rows(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear`, with `weight` of shape [out, in]."""
    return linear(x, core.transpose(weight, (1, 0)), bias)


@public()
def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x1[n] @ weight[k] @ x2[n] + bias[0, k]` for each row `n`, with `weight` of shape [out, in1, in2]."""
    require_rank(floating(weight, "weight"), 3, "weight")
    require_rank(x1, 2, "x1")
    (outputs, first, second), rows = weight.sizes, x1.sizes[0]
    product = _bilinear(shaped(x1, (rows, first), "x1"), shaped(x2, (rows, second), "x2"), weight)
    return product if bias is None else product + shaped(bias, (1, outputs)[-max(bias.ndim, 1) :], "bias")


@composite("bilinear")
@widened
def _bilinear(x1: Tensor, x2: Tensor, weight: Tensor) -> Tensor:
    mixed = core.contract(x1, core.transpose(weight, [1, 0, 2]), 0, 1)
    return core.reduce(mixed * core.insert_axes(x2, [1]), "add", [2])


@public(view=True)
def dropout(
    x: Tensor,
    p: float | Tensor = 0.5,
    axis: int | list[int] | tuple[int, ...] | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Tensor:
    """Zero each element with probability `p` while training. With `axis`, the mask varies along those axes only.

    "upscale_in_train" divides what is kept by `1 - p`; "downscale_in_infer" multiplies by `1 - p` outside training.
    """
    upscale = one_of(mode, ("upscale_in_train", "downscale_in_infer"), "mode") == "upscale_in_train"
    rate, axes = probability(p), as_axes(axis, x.ndim)
    if not isinstance(p, Tensor) and p == 0:
        return same(x)
    floating(x)
    if training:
        result = drop(x, next_key(), rate, axes=axes, upscale=upscale, training=True)
    else:
        result = _inference_scale(x, rate, upscale)
    return rebind(x, result) if inplace else result


def probability(p: float | Tensor) -> Tensor:
    message = "the dropout probability must be between 0 and 1, not {}"
    if isinstance(p, Tensor):
        rate = core.detach(core.cast(core.reshape(p, ()), DType.float64))
        return core.check(rate, ~((rate >= 0) & (rate <= 1)), "value", message, rate)
    if not 0 <= as_float(p, "p") <= 1:
        raise located(ArgumentError, message.format(p))
    return core.scalar(p, DType.float64)


def _inference_scale(x: Tensor, p: Tensor, upscale: bool) -> Tensor:
    return x if upscale else x * core.cast(1 - p, x.dtype)


def _kept(x: Tensor, key: Tensor, p: Tensor, axes: tuple[int, ...]) -> Tensor:
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.sizes))
    return random_unit(key, shape=shape, dtype=DType.float32) >= core.cast(p, DType.float32)


@composite("dropout")
@widened
def drop(x: Tensor, key: Tensor, p: Tensor, *, axes: tuple[int, ...], upscale: bool, training: bool) -> Tensor:
    if not training:
        return _inference_scale(x, p, upscale)
    return select(_kept(x, key, p, axes), x * core.cast(1 / (1 - p), x.dtype) if upscale else x, 0)


@drop.vjp
def _dropout_vjp(
    grad: Tensor,
    out: Tensor,
    x: Tensor,
    key: Tensor,
    p: Tensor,
    *,
    axes: tuple[int, ...],
    upscale: bool,
    training: bool,
) -> Gradients:
    return [drop(grad, key, p, axes=axes, upscale=upscale, training=training)]


saves(drop, operands=[1, 2])


@public(view=True)
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of [N, C, L] or [C, L]."""
    if input.ndim not in (2, 3):
        raise located(ShapeError, f"input must have rank 2 or 3, but it is {input.type}")
    return dropout(input, p, list(range(input.ndim - 1)), training, inplace)


@public(view=True)
def dropout2d(x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW") -> Tensor:
    """`dropout` of whole channels of images, in "NCHW" or "NHWC"."""
    return dropout(x, p, [0, -1 if read_format(x, data_format, 2) else 1], training)


@public(view=True)
def dropout3d(x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW") -> Tensor:
    """`dropout` of whole channels of volumes, in "NCDHW" or "NDHWC"."""
    return dropout(x, p, [0, -1 if read_format(x, data_format, 3) else 1], training)


@public(view=True)
def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout for `selu`: it drops to that function's lowest value, and keeps a mean of 0 and a variance of 1."""
    return _saturate(x, p, training, tuple(range(x.ndim)))


@public(view=True)
def feature_alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`alpha_dropout` of whole channels of [N, C, ...]."""
    return _saturate(x, p, training, (0, channel_axis(x, "NCHW")))


def _saturate(x: Tensor, p: float, training: bool, axes: tuple[int, ...]) -> Tensor:
    rate = probability(p)
    return _alpha_dropout(floating(x), next_key(), rate, axes=axes, training=True) if training else same(x)


@composite("alpha_dropout")
@widened
def _alpha_dropout(x: Tensor, key: Tensor, p: Tensor, *, axes: tuple[int, ...], training: bool) -> Tensor:
    if not training:
        return x
    lowest = -SELU_SCALE * SELU_ALPHA
    scale = select(p < 1, ((1 - p) * (1 + p * lowest**2)) ** -0.5, 0)
    return (select(_kept(x, key, p, axes), x, lowest) - core.cast(p * lowest, x.dtype)) * core.cast(scale, x.dtype)
