"""ONNX Runtime's attention operators, as plain ops in which the pass `fuse_attention` finds its routine.

Queries, keys and values are [batch, heads, length, width]. A bias broadcasts to [batch, heads, queries, keys].
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.sizes import Size, max_size
from graphc.nn import functional as F
from graphc.nn.functional.support import positive, require_rank, shaped, split_axis
from graphc.onnx.operators.fused import biased
from graphc.onnx.operators.registry import converts
from graphc.ops import math as ops
from graphc.ops.linalg import matmul
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.tensor import Tensor

_HIDDEN = float(np.finfo(np.float32).min)  # As in ONNX Runtime, a query that sees no key is not NaN.


def refuse(**features: object) -> None:
    """Each is an optional input or a switch."""
    for name, given in features.items():
        if isinstance(given, Tensor) or given:
            raise located(UnsupportedError, f"{name} is not supported")


def split_heads(x: Tensor, heads: int, what: str) -> Tensor:
    require_rank(x, 3, what)
    split = split_axis(x, 2, positive(heads, "the number of heads"), f"the width of {what}")
    return core.transpose(split, [0, 2, 1, 3])


def merge_heads(x: Tensor) -> Tensor:
    return core.flatten_axes(x, [1, 3])


def split_last(x: Tensor, widths: Sequence[Size], what: str) -> list[Tensor]:
    *starts, total = itertools.accumulate(widths, initial=0)
    x = shaped(x, (*x.sizes[:-1], total), what)
    return [core.slice_axis(x, x.ndim - 1, start, width) for start, width in zip(starts, widths, strict=True)]


def attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, softcap: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The mixed values with their heads merged, and the scores. Consecutive query heads may share a head of keys."""
    batch, heads, queries, depth = query.sizes
    key = shaped(key, (batch, *key.sizes[1:3], depth), "the key, with its heads first,")
    value = shaped(value, (*key.sizes[:3], value.sizes[3]), "the value, with its heads first,")
    groups = () if heads == key.sizes[1] else (key.sizes[1], heads // key.sizes[1])

    def grouped(x: Tensor) -> Tensor:
        if not groups or x.sizes[1] == 1:
            return core.insert_axes(x, [1] if groups else [])
        return core.reshape(core.broadcast(x, (x.sizes[0], heads, *x.sizes[2:])), (x.sizes[0], *groups, *x.sizes[2:]))

    scores = core.contract(grouped(query), core.transpose(key, [0, 1, 3, 2]), 2, 1)
    scores = scores * (scale or ops.rsqrt(core.scalar(depth, scores.dtype)))
    if softcap:
        scores = ops.tanh(scores / softcap) * softcap
    if bias is not None:
        require_rank(bias, 4, "attention_bias")
        scores = scores + core.broadcast(grouped(bias), scores.sizes)
    mixed = core.contract(F.softmax(scores), value, 2, 1)
    return merge_heads(core.reshape(mixed, (batch, heads, queries, value.sizes[3]))), scores


def _unpadded(mask: Tensor, batch: Size, queries: Size, keys: Size) -> Tensor:
    """Where a padding mask shows a key. A vector has each sequence's end, which its start may follow."""
    if not mask.dtype.is_integer or not 1 <= mask.ndim <= 3:
        raise located(UnsupportedError, f"the mask must be an integer tensor of rank 1 to 3, but it is {mask.type}")
    if mask.ndim > 1:
        shape = (batch, keys) if mask.ndim == 2 else (batch, queries, keys)
        return core.insert_axes(shaped(mask, shape, "the mask"), range(1, 5 - mask.ndim)) > 0
    (length,), position, mask = mask.sizes, core.iota(keys), core.cast(mask, DType.int64)
    if length == batch:
        return position < core.insert_axes(mask, [1, 2, 3])
    excess = [core.scalar(length - form, DType.int64) for form in (batch, 2 * batch, 3 * batch + 2)]
    is_misfit = functools.reduce(operator.and_, (x != 0 for x in excess))
    mask = core.check(mask, is_misfit, "shape", "a mask of {} positions does not fit a batch of {}", length, batch)
    bounds = core.insert_axes(core.pad_axis(mask, 0, 0, max_size(length, 2 * batch)), [1, 2, 3])
    end, start = (core.slice_axis(bounds, 0, first, batch) for first in (0, batch))
    return (position < end) & ((position >= start) | (excess[1] != 0))


def _bias(
    query: Tensor, key: Tensor, mask: Tensor | None, penalty: float, causal_from: Size | None, given: Tensor | None
) -> Tensor | None:
    """Under a causal mask, the first query lies at the key `causal_from`."""
    (batch, _, queries, _), keys = query.sizes, key.sizes[2]
    if mask is None and causal_from is None:
        return given
    bias = core.full((1, 1, 1, 1), 0, query.dtype)
    if mask is not None:
        bias = select(_unpadded(mask, batch, queries, keys), bias, penalty)
    if causal_from is not None:
        row = core.positions((queries, keys), 0)
        is_later = core.iota(keys) > row + causal_from
        if keys != queries + causal_from:  # Of more keys than queries, the last query sees all.
            is_later = is_later & (row < queries - 1)
        bias = select(is_later, _HIDDEN, bias)
    return bias if given is None else bias + given


def _appended(past: Tensor | None, new: Tensor, what: str) -> Tensor:
    if past is None:
        return new
    require_rank(past, new.ndim, what)
    return core.concat([shaped(past, (*new.sizes[:-2], past.sizes[-2], new.sizes[-1]), what), new], new.ndim - 2)


def attend_projected(
    projected: Tensor,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor]:
    """`Attention` from its input's projection on, which has the queries, keys and values side by side."""
    refuse(do_rotary=do_rotary, rotary_embedding_dim=rotary_embedding_dim)
    refuse(past_present_share_buffer=past_present_share_buffer, past_sequence_length=past_sequence_length)
    parts = split_last(projected, qkv_hidden_sizes or [projected.sizes[-1] // 3] * 3, "the projected input")
    query, key, value = (split_heads(part, num_heads, "the query, key or value") for part in parts)
    present = []
    if past is not None or key.sizes == value.sizes:
        present = [_appended(past, core.stack(key, value, axis=0), "past")]
    if past is not None:
        key, value = (core.reshape(core.slice_axis(present[0], 0, i, 1), present[0].sizes[1:]) for i in range(2))
    if mask is not None and mask.sizes[1:] == (1,):  # It shifts all scores of a query alike.
        mask = None
    causal_from = key.sizes[2] - query.sizes[2] if unidirectional else None
    bias = _bias(query, key, mask, mask_filter_value, causal_from, attention_bias)
    return [attend(query, key, value, bias, scale)[0], *present]


@converts("com.microsoft.Attention")
def attention(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *others: Tensor | None, **attributes: Any
) -> list[Tensor]:
    require_rank(weight, 2, "weights")
    return attend_projected(biased(matmul(x, weight), bias), *others, **attributes)


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None or value is None:
        raise located(UnsupportedError, "a packed query or key is not supported")
    is_cached = key.ndim == 4  # Then it is split into heads, and has its bias.
    if bias is not None:
        widths = [query.sizes[-1], query.sizes[-1], value.sizes[-1] * (num_heads if is_cached else 1)]
        for_query, for_key, for_value = split_last(bias, widths, "the bias")
        query = query + for_query
        if not is_cached:
            key, value = key + for_key, value + for_value
    query = split_heads(query, num_heads, "the query")
    if is_cached:
        key = shaped(key, (*query.sizes[:2], *key.sizes[2:]), "the key")
    else:
        key, value = split_heads(key, num_heads, "the key"), split_heads(value, num_heads, "the value")
    all_keys, all_values = _appended(past_key, key, "past_key"), _appended(past_value, value, "past_value")
    causal_from = all_keys.sizes[2] - key.sizes[2] if unidirectional else None
    added = _bias(query, all_keys, mask, mask_filter_value, causal_from, attention_bias)
    mixed, scores = attend(query, all_keys, all_values, added, scale)
    return [mixed, all_keys, all_values, scores]
