"""What ONNX Runtime's builders of language models write: rotary positions, and grouped heads over a cache."""

from __future__ import annotations

import math

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Size, max_size
from graphc.nn.functional.support import positive, require_rank, shaped
from graphc.onnx.operands import element, scalar
from graphc.onnx.operators.fused_attention import attend, merge_heads, refuse, split_heads, split_last
from graphc.onnx.operators.registry import converts
from graphc.ops.api import at_most, checked_index
from graphc.ops.manipulation.arguments import flat
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum, select
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


def _rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turn as many pairs of each head's first elements as the tables have columns."""
    require_rank(cos, 2, "cos_cache")
    (rows, pairs), width = cos.sizes, x.sizes[3]
    x = at_most(x, 2 * pairs, width, "the tables turn {} elements, but a head has only {}")
    positions = core.insert_axes(checked_index(positions, rows, "position", negative=False), [1])
    axis, split = (4, (pairs, 2)) if interleaved else (3, (2, pairs))
    cos, sin = (core.insert_axes(core.gather(t, positions), [axis]) for t in (cos, shaped(sin, cos.sizes, "sin_cache")))
    paired = core.reshape(core.slice_axis(x, 3, 0, 2 * pairs), (*x.sizes[:3], *split))
    first, second = (core.slice_axis(paired, axis, i, 1) for i in range(2))
    turned = core.concat([first * cos - second * sin, second * cos + first * sin], axis)
    turned = core.reshape(turned, (*x.sizes[:3], 2 * pairs))
    rest = [] if width == 2 * pairs else [core.slice_axis(x, 3, 2 * pairs, width - 2 * pairs)]
    return core.concat([turned, *rest], 3)


def _counting_from(start: Tensor, length: Size) -> Tensor:
    return core.reshape(core.cast(start, DType.int64), (start.count, 1)) + core.iota(length)


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,  # It only allows more tokens than the tables have rows.
) -> Tensor:
    refuse(scale=scale != 1)
    require_rank(cos, 2, "cos_cache")
    heads = x if x.ndim == 4 else split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[1]), "the input")
    batch, _, length, width = heads.sizes
    cos = shaped(cos, (cos.sizes[0], (rotary_embedding_dim or width) // 2), "cos_cache")
    if positions.ndim < 2:
        positions = _counting_from(scalar(positions), length)
    else:
        positions = shaped(positions, (batch, length), "position_ids")
    y = _rotated(heads, positions, cos, sin, interleaved)
    return y if x.ndim == 4 else merge_heads(y)


def _cached(past: Tensor, new: Tensor, start: Tensor, capacity: Size, what: str) -> Tensor:
    """Each sequence's `past` up to its `start`, then what is `new`, then zeros."""
    batch, heads, length, width = new.sizes
    past = shaped(past, (batch, heads, past.sizes[2], width), what)
    is_kept = core.positions(past.sizes, 2) < core.insert_axes(start, [1, 2, 3])
    kept = core.pad_axis(select(is_kept, past, 0), 2, 0, capacity)
    places = core.insert_axes(checked_index(_counting_from(start, length), capacity, "position", negative=False), [1])
    return core.scatter(kept, new, *(core.positions(new.sizes[:3], axis) for axis in range(2)), places, mode="set")


def _with_sink(key: Tensor, value: Tensor, bias: Tensor, sink: Tensor) -> list[Tensor]:
    """One more key of zeros, whose bias is a score of each head that takes its share of the softmax."""
    keys = key.sizes[2]
    is_real = core.iota(keys + 1) < keys
    bias = select(is_real, core.pad_axis(bias, 3, 0, keys + 1), core.insert_axes(sink, [1, 2]))
    return [*(core.pad_axis(x, 2, 0, keys + 1) for x in (key, value)), bias]


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 1e-6,  # Of the norm whose weights are refused.
) -> list[Tensor]:
    refuse(k_scale=k_scale, v_scale=v_scale, k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight, query_seqlens=query_seqlens)
    refuse(sliding_window_cache=sliding_window_cache, qk_output=qk_output)
    if num_heads % positive(kv_num_heads, "kv_num_heads"):
        raise located(ArgumentError, f"num_heads, {num_heads}, must be a multiple of kv_num_heads, {kv_num_heads}")
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise located(ArgumentError, "a key and its value must be given together")
    if key is None or value is None:
        width = query.sizes[-1] // (num_heads + 2 * kv_num_heads)
        query, key, value = split_last(query, [n * width for n in (num_heads, kv_num_heads, kv_num_heads)], "the query")
    query = split_heads(query, num_heads, "the query")
    batch, _, length, width = query.sizes
    key, value = (
        split_heads(shaped(x, (batch, length, kv_num_heads * width), what), kv_num_heads, what)
        for x, what in ((key, "the key"), (value, "the value"))
    )
    if past_key is None or past_value is None:
        past_key = past_value = core.slice_axis(core.zeros_like(key), 2, 0, 0)
    require_rank(past_key, 4, "past_key")

    # A prompt is padded on the right, and fills the cache from its start. Later tokens end where their sequence does.
    total = as_size(total_sequence_length)
    capacity = max_size(past_key.sizes[2], total)
    query = at_most(query, capacity, past_key.sizes[2] + length, "the cache cannot grow to {} positions, only to {}")
    last = checked_index(shaped(flat(seqlens_k), [batch], "seqlens_k"), capacity, "seqlens_k", negative=False)
    is_prompt = core.scalar(total - length, DType.int64) == 0
    start = select(is_prompt, 0, last + 1 - length)
    places = _counting_from(start, length)
    if do_rotary:
        if cos is None or sin is None:
            raise located(ArgumentError, "do_rotary needs cos_cache and sin_cache")
        positions = places
        if position_ids is not None:  # A prompt counts on from the first one.
            first = element(flat(shaped(position_ids, (batch, length), "position_ids")), 0)
            positions = select(is_prompt, first + places, position_ids)
        query, key = (_rotated(x, positions, cos, sin, rotary_interleaved) for x in (query, key))
    key = _cached(past_key, key, start, capacity, "past_key")
    value = _cached(past_value, value, start, capacity, "past_value")
    present = [key, value]

    bias = core.scalar(0, query.dtype)
    if attention_bias is not None:
        require_rank(attention_bias, 4, "attention_bias")
        bias = shaped(attention_bias, (*attention_bias.sizes[:3], total), "attention_bias")
        bias = core.pad_axis(bias, 3, 0, capacity)
    column, row, last = core.iota(capacity), core.insert_axes(places, [1, 3]), core.insert_axes(last, [1, 2, 3])
    newest = minimum(row, last) if causal else last
    is_shown, oldest = column <= newest, row - local_window_size + 1
    if local_window_size >= 0:  # The window of a padded query may hold no key. It is given one, and then a result of 0.
        is_shown = is_shown & (column >= minimum(oldest, newest))
    bias = select(is_shown, bias, -math.inf)
    if head_sink is not None or smooth_softmax == 1:
        sink = core.full([1], 0, query.dtype) if head_sink is None else shaped(head_sink, [num_heads], "head_sink")
        key, value, bias = _with_sink(key, value, bias, sink)
    mixed = attend(query, key, value, bias, scale, softcap)[0]
    if local_window_size >= 0:
        mixed = select(core.reshape(oldest <= newest, (batch, length, 1)), mixed, 0)
    return [mixed, *present]
