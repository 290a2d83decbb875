"""The encoder, the decoder, and both together."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

from graphc.graph.errors import ArgumentError, located
from graphc.nn.layer.container import LayerList
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.norm import LayerNorm
from graphc.nn.layer.transformer.attention import _convert_attention_mask
from graphc.nn.layer.transformer.blocks import Attrs, TransformerDecoderLayer, TransformerEncoderLayer
from graphc.ops.api import as_int
from graphc.ops.math import full, triu
from graphc.tracing.tensor import Tensor


class _Stack(Layer):
    def __init__(self, first: Layer, num_layers: int, norm: Layer | None) -> None:
        super().__init__()

        def another() -> Layer:
            config = getattr(first, "_config", None)
            return copy.deepcopy(first) if config is None else type(first)(**config)

        num_layers = as_int(num_layers, "num_layers")
        self.layers = LayerList(another() if depth else first for depth in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through_layers(self, x: Tensor, cache: Sequence[Any] | None, *memory: Tensor, **masks: Tensor | None) -> Any:
        masks, caches = {name: _convert_attention_mask(mask, x.dtype) for name, mask in masks.items()}, []
        for depth, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *memory, **masks)
            else:
                x, extended = layer(x, *memory, **masks, cache=cache[depth])
                caches.append(extended)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Stack):
    """`encoder_layer`, more layers like it with parameters of their own, and then `norm` if there is one."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Sequence[Any] | None = None) -> Any:
        return self._through_layers(src, cache, src_mask=src_mask)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """An empty cache for each layer."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`decoder_layer`, more layers like it with parameters of their own, and then `norm` if there is one."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Sequence[Any] | None = None,
    ) -> Any:
        return self._through_layers(tgt, cache, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Each layer's pair of caches, or with `do_zip` all the first and then all the second."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches, strict=True)) if do_zip else caches


def _for_both(attr: Attrs) -> tuple[Attrs, Attrs]:
    """The encoder's and the decoder's. Of a list, the last is the perceptron's, and the first the self-attention's."""
    if not isinstance(attr, list | tuple):
        return attr, attr
    if not 1 <= len(attr) <= 3:
        raise located(ArgumentError, f"expected one, two or three attrs, not {len(attr)}")
    return [attr[0], attr[-1]], [attr[0], attr[(len(attr) - 1) // 2], attr[-1]]


class Transformer(Layer):
    """An encoder of `src`, and a decoder of `tgt` that attends to its result. Each ends in a LayerNorm."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        settings = d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before
        weights, biases = _for_both(weight_attr), _for_both(bias_attr)
        encoder, decoder = custom_encoder, custom_decoder
        if encoder is None:
            first: Layer = TransformerEncoderLayer(*settings, weights[0], biases[0])
            encoder = TransformerEncoder(first, num_encoder_layers, LayerNorm(d_model))
        if decoder is None:
            first = TransformerDecoderLayer(*settings, weights[1], biases[1])
            decoder = TransformerDecoder(first, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder, self.d_model, self.nhead = encoder, decoder, d_model, nhead

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        memory = self.encoder(src, src_mask=_convert_attention_mask(src_mask, src.dtype))
        tgt_mask, memory_mask = (_convert_attention_mask(mask, tgt.dtype) for mask in (tgt_mask, memory_mask))
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: int | Tensor) -> Tensor:
        """A mask that hides each position's successors: -inf above the diagonal, and else 0."""
        return triu(full([length, length], -math.inf), 1)
