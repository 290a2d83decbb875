"""The Transformer and its parts."""

# ruff: noqa: F401  Scripts import the two private functions from here, as in Paddle.

from graphc.nn.layer.transformer.attention import MultiHeadAttention, _convert_attention_mask
from graphc.nn.layer.transformer.blocks import (
    TransformerDecoderLayer,
    TransformerEncoderLayer,
    _convert_param_attr_to_list,
)
from graphc.nn.layer.transformer.stacks import Transformer, TransformerDecoder, TransformerEncoder

__all__ = [
    "MultiHeadAttention",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]
