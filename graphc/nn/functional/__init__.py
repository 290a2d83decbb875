"""Layers as functions."""

# ruff: noqa: F403

from graphc.nn.functional import classification, decoding, loss
from graphc.nn.functional.activation import (
    elu,
    gelu,
    hardsigmoid,
    hardswish,
    leaky_relu,
    log_sigmoid,
    prelu,
    relu,
    relu6,
    silu,
    softplus,
    swish,
)
from graphc.nn.functional.attention import scaled_dot_product_attention
from graphc.nn.functional.classification import *
from graphc.nn.functional.common import bilinear, dropout, linear
from graphc.nn.functional.conv import conv1d, conv2d, conv2d_transpose, conv3d, conv3d_transpose
from graphc.nn.functional.decoding import *
from graphc.nn.functional.input import embedding, one_hot
from graphc.nn.functional.loss import *
from graphc.nn.functional.norm import batch_norm, cosine_similarity, group_norm, instance_norm, layer_norm, normalize
from graphc.nn.functional.padding import pad
from graphc.nn.functional.pooling import adaptive_avg_pool2d, avg_pool1d, avg_pool2d, max_pool1d, max_pool2d
from graphc.nn.functional.resize import interpolate, upsample
from graphc.ops.math import tanh
from graphc.ops.probabilities import log_softmax, sigmoid, softmax

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "bilinear",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "cosine_similarity",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "instance_norm",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "normalize",
    "one_hot",
    "pad",
    "prelu",
    "relu",
    "relu6",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "swish",
    "tanh",
    "upsample",
]
__all__ += classification.__all__
__all__ += decoding.__all__
__all__ += loss.__all__
