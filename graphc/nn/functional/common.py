"""The dense layer, dropout and attention."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, UnsupportedError, located
from graphc.nn.functional.support import as_float, one_of, require_rank, shaped
from graphc.ops.api import as_axes, public
from graphc.ops.probabilities import softmax
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply, rebind
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import floating, widen, widened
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
    rate, axes = _probability(p), as_axes(axis, x.ndim)
    if not isinstance(p, Tensor) and p == 0:
        return same(x)
    floating(x)
    if training:
        result = _dropout(x, next_key(), rate, axes=axes, upscale=upscale, training=True)
    else:
        result = _inference_scale(x, rate, upscale)
    return rebind(x, result) if inplace else result


def _probability(p: float | Tensor) -> Tensor:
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
def _dropout(x: Tensor, key: Tensor, p: Tensor, *, axes: tuple[int, ...], upscale: bool, training: bool) -> Tensor:
    if not training:
        return _inference_scale(x, p, upscale)
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.sizes))
    kept = random_unit(key, shape=shape, dtype=DType.float32) >= core.cast(p, DType.float32)
    return select(kept, x * core.cast(1 / (1 - p), x.dtype) if upscale else x, 0)


@_dropout.vjp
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
    return [_dropout(grad, key, p, axes=axes, upscale=upscale, training=training)]


@public()
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
) -> Tensor:
    """`softmax(query @ key.T * scale + attn_mask) @ value` for each head, on [batch, length, heads, width] tensors.

    The batch axis is optional. A bool mask is True where attention is allowed; `is_causal` hides later positions.
    With `enable_gqa`, consecutive query heads may share one head of `key` and `value`.
    """
    if backend is not None:
        raise located(UnsupportedError, f"backend={backend!r} is not supported")
    if query.ndim not in (3, 4) or not query.ndim == key.ndim == value.ndim:
        types = f"{query.type}, {key.type} and {value.type}"
        raise located(ShapeError, f"query, key and value must all have rank 3 or all rank 4, but they are {types}")
    if isinstance(dropout_p, Tensor) or dropout_p != 0:
        rate = _probability(dropout_p)
        if training:
            return _attend(query, key, value, attn_mask, is_causal, scale, enable_gqa, next_key(), rate)
    return _attend(query, key, value, attn_mask, is_causal, scale, enable_gqa)


@whole
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    *key_and_rate: Tensor,
) -> Tensor:
    q, k, v = (_heads_first(floating(x, what)) for x, what in ((query, "query"), (key, "key"), (value, "value")))
    if enable_gqa:
        k, v = (_share_heads(x, q) for x in (k, v))
    k = shaped(k, (*q.sizes[:2], k.sizes[2], q.sizes[3]), "key, with its heads first,")
    v = shaped(v, (*k.sizes[:3], v.sizes[3]), "value, with its heads first,")
    scores = core.contract(q, core.transpose(k, [0, 1, 3, 2]), 2, 1)
    if scale is None:
        scores = scores * (1 / apply(prim.sqrt, core.scalar(q.sizes[3], scores.dtype)))
    else:
        scores = scores * as_float(scale, "scale")
    if attn_mask is not None:
        mask = core.broadcast(attn_mask, scores.sizes)
        scores = select(mask, scores, -math.inf) if mask.dtype is DType.bool else scores + core.cast(mask, scores.dtype)
    if is_causal:
        scores = select(core.positions(scores.sizes, 3) <= core.positions(scores.sizes, 2), scores, -math.inf)
    weights = softmax(scores)
    if key_and_rate:
        weights = _dropout(weights, *key_and_rate, axes=(0, 1, 2, 3), upscale=True, training=True)
    mixed = core.contract(weights, v, 2, 1)
    result = core.cast(core.transpose(mixed, [0, 2, 1, 3]), query.dtype)
    return core.reshape(result, result.sizes[-query.ndim :])


def _heads_first(x: Tensor) -> Tensor:
    return core.transpose(core.insert_axes(widen(x), range(4 - x.ndim)), [0, 2, 1, 3])


def _share_heads(x: Tensor, query: Tensor) -> Tensor:
    """Repeat each head of `x` so that there is one for each head of `query`."""
    batch, heads, *rest = x.sizes
    repeats = 1 if heads in (0, query.sizes[1]) else query.sizes[1] // heads
    if repeats == 1 or repeats == 0:
        return x
    repeated = core.broadcast(core.insert_axes(x, [2]), (batch, heads, repeats, *rest))
    return core.reshape(repeated, (batch, heads * repeats, *rest))


saves(_dropout, operands=[1, 2])
