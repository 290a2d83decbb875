"""Layers, and the functions and initializers that they are made of."""

# ruff: noqa: F403

from graphc.nn import decode, functional, init, initializer, layer, utils
from graphc.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from graphc.nn.decode import *
from graphc.nn.layer import (
    Layer,
    activation,
    common,
    container,
    conv,
    images,
    instance_norm,
    loss,
    norm,
    padding,
    pooling,
    rnn,
    rnn_cells,
    sync_norm,
    transformer,
)
from graphc.nn.layer.activation import *
from graphc.nn.layer.common import *
from graphc.nn.layer.container import *
from graphc.nn.layer.conv import *
from graphc.nn.layer.images import *
from graphc.nn.layer.instance_norm import *
from graphc.nn.layer.loss import *
from graphc.nn.layer.norm import *
from graphc.nn.layer.padding import *
from graphc.nn.layer.pooling import *
from graphc.nn.layer.rnn import *
from graphc.nn.layer.rnn_cells import *
from graphc.nn.layer.sync_norm import *
from graphc.nn.layer.transformer import *

# Outside `__all__`, so that the reference has them under their usual names.
HuberLoss, spectral_norm = loss.SmoothL1Loss, utils.spectral_norm

__all__ = [
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Layer",
    "functional",
    "init",
    "initializer",
    "layer",
    "loss",
    "utils",
]
# Type checkers follow `__all__` only in this spelling.
__all__ += activation.__all__
__all__ += common.__all__
__all__ += container.__all__
__all__ += conv.__all__
__all__ += images.__all__
__all__ += instance_norm.__all__
__all__ += loss.__all__
__all__ += norm.__all__
__all__ += padding.__all__
__all__ += pooling.__all__
__all__ += rnn.__all__
__all__ += rnn_cells.__all__
__all__ += transformer.__all__
__all__ += sync_norm.__all__
__all__ += decode.__all__
