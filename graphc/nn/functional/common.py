"""The dense layer and dropout."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.nn.functional.support import as_float, one_of, require_rank, shaped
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


@composite("dropout")
@widened
def drop(x: Tensor, key: Tensor, p: Tensor, *, axes: tuple[int, ...], upscale: bool, training: bool) -> Tensor:
    if not training:
        return _inference_scale(x, p, upscale)
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.sizes))
    kept = random_unit(key, shape=shape, dtype=DType.float32) >= core.cast(p, DType.float32)
    return select(kept, x * core.cast(1 / (1 - p), x.dtype) if upscale else x, 0)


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
