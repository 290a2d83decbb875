"""Attention, and the Transformer's encoder."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphc.framework.parameter import Attr
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.nn.functional.attention import attention_weights, dropout_operands, mixed_heads
from graphc.nn.layer.activation import activation_named
from graphc.nn.layer.common import Dropout, Linear
from graphc.nn.layer.container import LayerList
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.norm import LayerNorm
from graphc.ops.api import as_int
from graphc.ops.linalg import matmul
from graphc.tracing import core
from graphc.tracing.tensor import Tensor

__all__ = ["MultiHeadAttention", "TransformerEncoder", "TransformerEncoderLayer"]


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
        return self.Cache(*(core.full((key.sizes[0], self.num_heads, 0, self.head_dim), 0, key.dtype) for _ in "kv"))

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        q = self._split_heads(self.q_proj(query))
        if isinstance(cache, self.StaticCache):
            k, v = cache
        else:
            k, v = self.compute_kv(query if key is None else key, query if value is None else value)
        if isinstance(cache, self.Cache):
            k, v = cache = self.Cache(core.concat([cache.k, k], 2), core.concat([cache.v, v], 2))
        thinning = dropout_operands(self.dropout, self.training)
        weights = [attention_weights(q, k, attn_mask, *thinning)] if self.need_weights else []
        heads = matmul(weights[0], v) if weights else mixed_heads(q, k, v, attn_mask, *thinning)
        heads = core.transpose(heads, (0, 2, 1, 3))
        out = self.out_proj(core.reshape(heads, (*heads.sizes[:2], self.embed_dim)))
        extras = weights + ([] if cache is None else [cache])
        return (out, *extras) if extras else out


def _attr_pair(attr: Attr | Sequence[Attr]) -> Sequence[Attr]:
    if not isinstance(attr, list | tuple):
        return [attr, attr]  # type: ignore[list-item]
    if len(attr) != 2:
        raise located(
            ArgumentError, f"expected two attrs, for the attention and the feed-forward part, not {len(attr)}"
        )
    return attr


class TransformerEncoderLayer(Layer):
    """Self-attention, then a two-layer perceptron, each with a residual connection and a LayerNorm after or before."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attr | Sequence[Attr] = None,
        bias_attr: Attr | Sequence[Attr] = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        self._config = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        weights, biases = _attr_pair(weight_attr), _attr_pair(bias_attr)
        attn_dropout = dropout if attn_dropout is None else attn_dropout
        self.normalize_before, self.activation = normalize_before, activation_named(activation)
        self.self_attn = MultiHeadAttention(d_model, nhead, attn_dropout, weight_attr=weights[0], bias_attr=biases[0])
        self.linear1 = Linear(d_model, dim_feedforward, weights[1], biases[1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[1], biases[1])
        self.norm1, self.norm2 = LayerNorm(d_model, layer_norm_eps), LayerNorm(d_model, layer_norm_eps)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        x = self.norm1(src) if self.normalize_before else src
        attended = self.self_attn(x, x, x, src_mask, cache)
        if cache is not None:
            attended, cache = attended
        src = src + self.dropout1(attended)
        src = src if self.normalize_before else self.norm1(src)
        x = self.norm2(src) if self.normalize_before else src
        src = src + self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))
        src = src if self.normalize_before else self.norm2(src)
        return src if cache is None else (src, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """An empty cache, for feeding a sequence piece by piece."""
        return self.self_attn.gen_cache(src)


class TransformerEncoder(Layer):
    """`encoder_layer`, more layers like it with parameters of their own, and then `norm` if there is one."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__()

        def another() -> Layer:
            config = getattr(encoder_layer, "_config", None)
            return copy.deepcopy(encoder_layer) if config is None else type(encoder_layer)(**config)

        num_layers = as_int(num_layers, "num_layers")
        self.layers = LayerList(another() if depth else encoder_layer for depth in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Sequence[Any] | None = None) -> Any:
        caches = []
        for depth, layer in enumerate(self.layers):
            if cache is None:
                src = layer(src, src_mask=src_mask)
            else:
                src, extended = layer(src, src_mask=src_mask, cache=cache[depth])
                caches.append(extended)
        src = src if self.norm is None else self.norm(src)
        return src if cache is None else (src, caches)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """An empty cache for each layer."""
        return [layer.gen_cache(src) for layer in self.layers]
