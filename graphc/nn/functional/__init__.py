"""Layers as functions."""

# ruff: noqa: F403

from graphc.nn.functional import (
    activation,
    adaptive_pooling,
    classification,
    common,
    conv,
    conv_transpose,
    decoding,
    distances,
    experts,
    flash_attention,  # noqa: F401  A module, as in Paddle.
    gates,
    input,
    loss,
    norm,
    padding,
    pooling,
    quantized,  # noqa: F401  For its composites.
    rearranging,
    resize,
    straight_through,  # noqa: F401  For its composite.
    thresholds,
    unpooling,
    warping,
)
from graphc.nn.functional.activation import *
from graphc.nn.functional.adaptive_pooling import *
from graphc.nn.functional.attention import scaled_dot_product_attention
from graphc.nn.functional.classification import *
from graphc.nn.functional.common import *
from graphc.nn.functional.conv import *
from graphc.nn.functional.conv_transpose import *
from graphc.nn.functional.decoding import *
from graphc.nn.functional.distances import *
from graphc.nn.functional.experts import *
from graphc.nn.functional.flash_attention import flash_attention_v3_varlen
from graphc.nn.functional.gates import *
from graphc.nn.functional.input import *
from graphc.nn.functional.loss import *
from graphc.nn.functional.norm import *
from graphc.nn.functional.padding import *
from graphc.nn.functional.pooling import *
from graphc.nn.functional.rearranging import *
from graphc.nn.functional.resize import *
from graphc.nn.functional.thresholds import *
from graphc.nn.functional.unpooling import *
from graphc.nn.functional.warping import *
from graphc.ops.api import in_place_form, other_forms
from graphc.ops.manipulation import diag_embed
from graphc.ops.math import tanh
from graphc.ops.probabilities import log_softmax, sigmoid, softmax
from graphc.ops.statistics import pdist

softmax_ = in_place_form(softmax, method=False)

__all__ = [
    "diag_embed",
    "flash_attention_v3_varlen",
    "log_softmax",
    "pdist",
    "scaled_dot_product_attention",
    "sigmoid",
    "softmax",
    "softmax_",
    "tanh",
]
__all__ += activation.__all__
__all__ += adaptive_pooling.__all__
__all__ += classification.__all__
__all__ += common.__all__
__all__ += conv.__all__
__all__ += conv_transpose.__all__
__all__ += decoding.__all__
__all__ += distances.__all__
__all__ += experts.__all__
__all__ += gates.__all__
__all__ += input.__all__
__all__ += loss.__all__
__all__ += norm.__all__
__all__ += padding.__all__
__all__ += pooling.__all__
__all__ += rearranging.__all__
__all__ += resize.__all__
__all__ += thresholds.__all__
__all__ += unpooling.__all__
__all__ += warping.__all__
__all__ += other_forms(globals())
