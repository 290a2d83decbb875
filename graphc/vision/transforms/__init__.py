"""Transforms of Pillow images, [height, width, channel] arrays and [channel, height, width] tensors."""

# ruff: noqa: F403

from graphc.vision.transforms import functional, transforms
from graphc.vision.transforms.functional import *
from graphc.vision.transforms.transforms import *

__all__: list[str] = []
__all__ += functional.__all__
__all__ += transforms.__all__
