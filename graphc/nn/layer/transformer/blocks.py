"""One layer of an encoder or a decoder."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

from graphc.framework.parameter import Attr, ParamAttr
from graphc.graph.errors import ArgumentError, located
from graphc.nn.layer.activation import activation_named
from graphc.nn.layer.common import Dropout, Linear
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.norm import LayerNorm
from graphc.nn.layer.transformer.attention import MultiHeadAttention
from graphc.tracing.tensor import Tensor

Attrs: TypeAlias = "Attr | Sequence[Attr]"


def _convert_param_attr_to_list(param_attr: Attrs, n: int) -> list[Any]:
    """One for each of `n` parts. A name that they would share gets each part's number."""
    if isinstance(param_attr, list | tuple):
        if len(param_attr) != n:
            raise located(ArgumentError, f"expected an attr for each of {n} parts, not {len(param_attr)}")
        return [ParamAttr._to_attr(attr) for attr in param_attr]
    attrs = [copy.copy(ParamAttr._to_attr(param_attr)) for _ in range(n)]
    for part, attr in enumerate(attrs):
        if attr and attr.name:
            attr.name += f"_{part}"
    return attrs


class _Block(Layer):
    """Attentions and then a perceptron. Part `i`, from 1 on, has `norm<i>` and `dropout<i>`."""

    _attentions: tuple[str, ...]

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
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        self._config = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        if dim_feedforward <= 0:
            raise located(ArgumentError, f"dim_feedforward must be positive, not {dim_feedforward}")
        parts = len(self._attentions) + 1
        weights, biases = (_convert_param_attr_to_list(attr, parts) for attr in (weight_attr, bias_attr))
        attn_dropout = dropout if attn_dropout is None else attn_dropout
        self.normalize_before, self.activation = normalize_before, activation_named(activation)
        for name, weight, bias in zip(self._attentions, weights, biases, strict=False):
            self.add_sublayer(
                name, MultiHeadAttention(d_model, nhead, attn_dropout, weight_attr=weight, bias_attr=bias)
            )
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for part in range(1, parts + 1):
            self.add_sublayer(f"norm{part}", LayerNorm(d_model, layer_norm_eps))
        for part in range(1, parts + 1):
            self.add_sublayer(f"dropout{part}", Dropout(dropout))

    def _before(self, norm: Layer, x: Tensor) -> Any:
        return norm(x) if self.normalize_before else x

    def _after(self, norm: Layer, x: Tensor) -> Any:
        return x if self.normalize_before else norm(x)

    def _attend_to_itself(self, x: Tensor, mask: Tensor | None, cache: Any) -> tuple[Tensor, Any]:
        query = self._before(self.norm1, x)
        attended = self.self_attn(query, query, query, mask, cache)
        attended, cache = (attended, None) if cache is None else attended
        return self._after(self.norm1, x + self.dropout1(attended)), cache

    def _feed_forward(self, x: Tensor, norm: Layer, dropout: Layer) -> Any:
        hidden = self.dropout(self.activation(self.linear1(self._before(norm, x))))
        return self._after(norm, x + dropout(self.linear2(hidden)))


class TransformerEncoderLayer(_Block):
    """Self-attention, then a two-layer perceptron, each with a residual connection and a LayerNorm after or before."""

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        src, cache = self._attend_to_itself(src, src_mask, cache)
        src = self._feed_forward(src, self.norm2, self.dropout2)
        return src if cache is None else (src, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """An empty cache, for feeding a sequence piece by piece."""
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    """An encoder layer with a third part between its two: attention to `memory`."""

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        growing, fixed = (None, None) if cache is None else cache
        tgt, growing = self._attend_to_itself(tgt, tgt_mask, growing)
        attended = self.cross_attn(self._before(self.norm2, tgt), memory, memory, memory_mask, fixed)
        attended, fixed = (attended, None) if fixed is None else attended
        tgt = self._feed_forward(self._after(self.norm2, tgt + self.dropout2(attended)), self.norm3, self.dropout3)
        return tgt if cache is None else (tgt, (growing, fixed))

    def gen_cache(self, memory: Tensor) -> tuple[Any, Any]:
        """An empty cache for the self-attention, and the projected `memory`."""
        return self.self_attn.gen_cache(memory), self.cross_attn.gen_cache(memory, memory, self.cross_attn.StaticCache)
