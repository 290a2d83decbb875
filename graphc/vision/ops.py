"""Ops and layers for object detection, and reading JPEG files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import nn
from graphc.framework.parameter import Attr
from graphc.nn.functional.deformable import deform_conv2d
from graphc.nn.functional.windows import Ints
from graphc.nn.layer.conv import _Conv
from graphc.tracing.tensor import Tensor

__all__ = ["ConvNormActivation", "DeformConv2D", "deform_conv2d"]


class DeformConv2D(_Conv):
    """`deform_conv2d` with a `weight` and a `bias` of its own."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
    ) -> None:
        sliding = stride, padding, dilation, groups
        super().__init__(in_channels, out_channels, kernel_size, *sliding, weight_attr=weight_attr, bias_attr=bias_attr)
        self._deformable_groups = deformable_groups

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:  # type: ignore[override]
        sliding = self._stride, self._padding, self._dilation
        return deform_conv2d(x, offset, self.weight, self.bias, *sliding, self._deformable_groups, self._groups, mask)


class ConvNormActivation(nn.Sequential):
    """A `Conv2D`, a norm and an activation. By default it keeps the size, and has a bias only without a norm."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Ints = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Callable[..., nn.Layer] | None = nn.BatchNorm2D,
        activation_layer: Callable[..., nn.Layer] | None = nn.ReLU,
        dilation: int = 1,
        bias: bool | None = None,
    ) -> None:
        if padding is None:
            padding = ((np.array(kernel_size) - 1) // 2 * dilation).tolist()
        bias = norm_layer is None if bias is None else bias
        super().__init__(
            nn.Conv2D(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias_attr=bias),
            *([norm_layer(out_channels)] if norm_layer else []),
            *([activation_layer()] if activation_layer else []),
        )
