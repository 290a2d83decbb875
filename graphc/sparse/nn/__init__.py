"""Layers on sparse tensors, such as the voxels of a point cloud."""

from graphc.sparse.nn import functional, layers
from graphc.sparse.nn.layers import *  # noqa: F403

__all__ = ["functional"]
__all__ += layers.__all__
