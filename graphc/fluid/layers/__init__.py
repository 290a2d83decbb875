"""The ops and layers of Paddle 1.8, where a full reduction has the shape [1] and a label a last axis of size 1."""

# ruff: noqa: F403

from graphc.fluid.layers import control_flow, creation, learning_rate_scheduler, networks, readers, tensors
from graphc.fluid.layers.control_flow import *
from graphc.fluid.layers.creation import *
from graphc.fluid.layers.learning_rate_scheduler import *
from graphc.fluid.layers.networks import *
from graphc.fluid.layers.readers import *
from graphc.fluid.layers.tensors import *

__all__ = ["learning_rate_scheduler"]
__all__ += control_flow.__all__
__all__ += creation.__all__
__all__ += learning_rate_scheduler.__all__
__all__ += networks.__all__
__all__ += readers.__all__
__all__ += tensors.__all__
