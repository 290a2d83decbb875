"""Attention in several heads, and its caches."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphc.framework.parameter import Attr
from graphc.graph.dtypes import DTypeLike, as_dtype
from graphc.graph.errors import ShapeError, located
from graphc.nn.functional.attention import additive_mask, attention_weights, dropout_operands, mixed_heads
from graphc.nn.layer.common import Linear
from graphc.nn.layer.layers import Layer
from graphc.ops.linalg import matmul
from graphc.tracing import core
from graphc.tracing.placement import beside
from graphc.tracing.tensor import Tensor


def _convert_attention_mask(attn_mask: Tensor | None, dtype: DTypeLike) -> Tensor | None:
    return None if attn_mask is None else additive_mask(attn_mask, as_dtype(dtype))


class MultiHeadAttention(Layer):
    """Attention of [batch, length, embed_dim] queries to keys and values, in `num_heads` heads.

    A floating-point `attn_mask` is added to the scores; any other hides the positions where it is 0. The result is
    the output, followed by the weights if `need_weights`, and by the new cache if one was given.
    """

    class Cache(NamedTuple):
        """The keys and values so far, each [batch, heads, length, head_dim], to which a call appends its own."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Projected keys and values, which a call uses instead of its own."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0 or embed_dim % num_heads:
            raise located(ShapeError, f"embed_dim={embed_dim} must be a positive multiple of num_heads={num_heads}")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(size, embed_dim, weight_attr, bias_attr) for size in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _split_heads(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise located(ShapeError, f"queries, keys and values must be [batch, length, size], not rank {x.ndim}")
        return core.transpose(core.reshape(x, (*x.sizes[:2], self.num_heads, self.head_dim)), (0, 2, 1, 3))

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values, projected and split into heads."""
        return self._split_heads(self.k_proj(key)), self._split_heads(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A StaticCache of the projected arguments, or a Cache: of them as they are, or without `value` empty."""
        if type is MultiHeadAttention.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return self.Cache(key, value)
        shape = key.sizes[0], self.num_heads, 0, self.head_dim
        return self.Cache(*(beside(key, core.full(shape, 0, key.dtype)) for _ in "kv"))

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> tuple[Any, ...]:
        q = self._split_heads(self.q_proj(query))
        k, v = cache if isinstance(cache, self.StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            k, v = cache = self.Cache(core.concat([cache.k, k], 2), core.concat([cache.v, v], 2))
        return (q, k, v) if cache is None else (q, k, v, cache)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        q, k, v, *caches = self._prepare_qkv(
            query, query if key is None else key, query if value is None else value, cache
        )
        thinning = dropout_operands(self.dropout, self.training)
        weights = [attention_weights(q, k, attn_mask, *thinning)] if self.need_weights else []
        heads = matmul(weights[0], v) if weights else mixed_heads(q, k, v, attn_mask, *thinning)
        heads = core.transpose(heads, (0, 2, 1, 3))
        out = self.out_proj(core.reshape(heads, (*heads.sizes[:2], self.embed_dim)))
        extras = weights + caches
        return (out, *extras) if extras else out
