"""Layers that resize images or rearrange their pixels."""

from __future__ import annotations

from typing import Any

from graphc.nn import functional as F
from graphc.nn.functional.windows import Ints
from graphc.nn.layer.function import DeclaredLayer
from graphc.nn.layer.tree import with_aliases
from graphc.tracing.tensor import Tensor

__all__ = [
    "ChannelShuffle",
    "Fold",
    "PixelShuffle",
    "PixelUnshuffle",
    "Unfold",
    "Upsample",
    "UpsamplingBilinear2D",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2D",
    "UpsamplingNearest2d",
]


class _Resize(DeclaredLayer):
    size: Any = None
    scale_factor: Any = None


class Upsample(_Resize, function=F.interpolate):
    """Resizes the spatial axes to `size`, or by `scale_factor`."""

    mode: str = "nearest"
    align_corners: bool = False
    align_mode: int = 0
    data_format: str | None = None
    recompute_scale_factor: bool | None = None
    name: str | None = None


class UpsamplingNearest2D(_Resize, function=F.interpolate):
    """`Upsample` of images, to the nearest pixel."""

    data_format: str = "NCHW"
    name: str | None = None


class UpsamplingBilinear2D(_Resize, function=F.interpolate):
    """Bilinear `Upsample` of images, with their corners aligned."""

    data_format: str = "NCHW"
    name: str | None = None

    @with_aliases(input="x")
    def forward(self, x: Tensor) -> Tensor:
        return self._apply(x, mode="bilinear", align_corners=True)


class PixelShuffle(DeclaredLayer, function=F.pixel_shuffle, private=True):
    """Turns [N, C * r * r, H, W] into [N, C, H * r, W * r]."""

    upscale_factor: int
    data_format: str = "NCHW"
    name: str | None = None


class PixelUnshuffle(DeclaredLayer, function=F.pixel_unshuffle, private=True):
    """Turns [N, C, H * r, W * r] into [N, C * r * r, H, W]."""

    downscale_factor: int
    data_format: str = "NCHW"
    name: str | None = None


class ChannelShuffle(DeclaredLayer, function=F.channel_shuffle, private=True):
    """Interleaves `groups` equal runs of channels."""

    groups: int
    data_format: str = "NCHW"
    name: str | None = None


class Unfold(DeclaredLayer, function=F.unfold):
    """The patches of [N, C, H, W] that a convolution would read, as the columns of [N, C * kh * kw, patches]."""

    kernel_sizes: Ints
    dilations: Ints = 1
    paddings: Ints = 0
    strides: Ints = 1
    name: str | None = None


class Fold(
    DeclaredLayer,
    function=F.fold,
    output_size="output_sizes",
    kernel_size="kernel_sizes",
    dilation="dilations",
    padding="paddings",
    stride="strides",
):
    """Adds each column to the patch that `Unfold` would take it from, in images of `output_sizes`."""

    output_sizes: Ints
    kernel_sizes: Ints
    dilations: Ints = 1
    paddings: Ints = 0
    strides: Ints = 1
    name: str | None = None


UpsamplingBilinear2d = UpsamplingBilinear2D
UpsamplingNearest2d = UpsamplingNearest2D
