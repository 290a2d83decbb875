"""The ops and layers of Paddle 1.8, where a full reduction has the shape [1] and a label a last axis of size 1."""

# ruff: noqa: F403

from graphc.fluid.layers import learning_rate_scheduler, networks, tensors
from graphc.fluid.layers.learning_rate_scheduler import *
from graphc.fluid.layers.networks import *
from graphc.fluid.layers.tensors import *

__all__ = ["learning_rate_scheduler"]
__all__ += learning_rate_scheduler.__all__
__all__ += networks.__all__
__all__ += tensors.__all__
