"""Gradient clipping under the names of Paddle 1.8. Give one to an optimizer as `grad_clip`."""

from graphc.nn import ClipGradByGlobalNorm as GradientClipByGlobalNorm
from graphc.nn import ClipGradByNorm as GradientClipByNorm
from graphc.nn import ClipGradByValue as GradientClipByValue

__all__ = ["GradientClipByGlobalNorm", "GradientClipByNorm", "GradientClipByValue"]
