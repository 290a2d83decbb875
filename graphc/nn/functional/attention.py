"""Attention. A Program gets its plain ops, in which the pass `fuse_attention` finds it as it would a user's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec, cast

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, UnsupportedError, located
from graphc.nn.functional.common import drop, probability
from graphc.nn.functional.support import as_float, shaped
from graphc.ops.api import public
from graphc.ops.linalg import matmul
from graphc.ops.probabilities import softmax
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply, current_frame, current_interpreter
from graphc.tracing.composite import whole
from graphc.tracing.precision import floating, widen
from graphc.tracing.random_bits import next_key
from graphc.tracing.tensor import Tensor

P = ParamSpec("P")


def _fused_whole(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """`whole`, with the attention fused as it is recorded, since no pass runs before an eager op is differentiated.

    The fourth argument is the mask.
    """

    @whole
    @functools.wraps(function)
    def fused(*args: Any) -> Tensor:
        result = cast(Callable[..., Tensor], function)(*args)
        if (frame := current_frame()) is not None:
            from graphc.passes.program.attention import fuse_recorded  # A short script loads no pass.

            fuse_recorded(frame)
        return result

    def _call(*args: Any) -> Tensor:
        is_fused = current_interpreter().takes_wholes and (args[3] is None or args[3].stop_gradient)
        return cast(Callable[..., Tensor], fused if is_fused else function)(*args)

    return cast(Callable[P, Tensor], _call)


def additive_mask(mask: Tensor, dtype: DType) -> Tensor:
    """What to add to the scores. A mask that is not floating-point hides the positions where it is 0."""
    # A finite penalty, as in Paddle, so that a row with every position hidden is not NaN.
    penalty, numbers = 6e4 if dtype is DType.float16 else 1e9, core.cast(mask, dtype)
    return numbers if mask.dtype.is_float else (numbers - 1) * penalty


def attention_weights(q: Tensor, k: Tensor, mask: Tensor | None, *key_and_rate: Tensor) -> Tensor:
    """Those of `MultiHeadAttention`, whose heads come before their positions."""
    scores = matmul(q * cast(int, q.sizes[3]) ** -0.5, k, transpose_y=True)
    return thinned(softmax(scores if mask is None else scores + additive_mask(mask, scores.dtype)), *key_and_rate)


@_fused_whole
def mixed_heads(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *key_and_rate: Tensor) -> Tensor:
    return matmul(attention_weights(q, k, mask, *key_and_rate), v)


def thinned(weights: Tensor, *key_and_rate: Tensor) -> Tensor:
    if not key_and_rate:
        return weights
    return drop(weights, *key_and_rate, axes=tuple(range(weights.ndim)), upscale=True, training=True)


def dropout_operands(p: float | Tensor, training: bool) -> tuple[Tensor, ...]:
    """The key and the rate, if anything is to be dropped."""
    if not isinstance(p, Tensor) and p == 0:
        return ()
    rate = probability(p)
    return (next_key(), rate) if training else ()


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
    if backend not in (None, "p2p"):  # That one is for tensors which are split among ranks, and none are.
        raise located(UnsupportedError, f"backend={backend!r} is not supported")
    if query.ndim not in (3, 4) or not query.ndim == key.ndim == value.ndim:
        types = f"{query.type}, {key.type} and {value.type}"
        raise located(ShapeError, f"query, key and value must all have rank 3 or all rank 4, but they are {types}")
    return _attend(query, key, value, attn_mask, is_causal, scale, enable_gqa, *dropout_operands(dropout_p, training))


@_fused_whole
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
    v, scores = heads_and_scores(query, key, value, scale, enable_gqa)
    if attn_mask is not None:
        mask = core.broadcast(attn_mask, scores.sizes)
        scores = select(mask, scores, -math.inf) if mask.dtype is DType.bool else scores + core.cast(mask, scores.dtype)
    if is_causal:
        scores = select(causal_mask(scores), scores, -math.inf)
    mixed = core.contract(thinned(softmax(scores), *key_and_rate), v, 2, 1)
    result = core.cast(core.transpose(mixed, [0, 2, 1, 3]), query.dtype)
    return core.reshape(result, result.sizes[-query.ndim :])


def heads_and_scores(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, enable_gqa: bool = True
) -> tuple[Tensor, Tensor]:
    """The values and the scaled scores, with their heads before their positions."""
    q, k, v = (_heads_first(floating(x, what)) for x, what in ((query, "query"), (key, "key"), (value, "value")))
    if enable_gqa:
        k, v = (_share_heads(x, q) for x in (k, v))
    k = shaped(k, (*q.sizes[:2], k.sizes[2], q.sizes[3]), "key, with its heads first,")
    v = shaped(v, (*k.sizes[:3], v.sizes[3]), "value, with its heads first,")
    scores = core.contract(q, core.transpose(k, [0, 1, 3, 2]), 2, 1)
    if scale is None:
        return v, scores * (1 / apply(prim.sqrt, core.scalar(q.sizes[3], scores.dtype)))
    return v, scores * as_float(scale, "scale")


def causal_mask(scores: Tensor) -> Tensor:
    return core.positions(scores.sizes, 3) <= core.positions(scores.sizes, 2)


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
