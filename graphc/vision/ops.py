"""Ops and layers for object detection, and reading JPEG files."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from graphc import nn
from graphc.framework.parameter import Attr
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.nn.functional.detection import (
    box_coder,
    deform_conv2d,
    distribute_fpn_proposals,
    generate_proposals,
    matrix_nms,
    nms,
    prior_box,
    psroi_pool,
    roi_align,
    roi_pool,
    yolo_box,
    yolo_loss,
)
from graphc.nn.functional.support import one_of
from graphc.nn.functional.windows import Ints
from graphc.nn.layer.conv import _Conv
from graphc.tracing.placement import named_card, settled
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "ConvNormActivation", "DeformConv2D", "PSRoIPool", "RoIAlign", "RoIPool", "box_coder", "decode_jpeg",
    "deform_conv2d", "distribute_fpn_proposals", "generate_proposals", "matrix_nms", "nms", "prior_box", "psroi_pool",
    "read_file", "roi_align", "roi_pool", "yolo_box", "yolo_loss",
]
# fmt: on


def _constant(array: Array, name: str | None) -> Tensor:
    tensor = settled(Tensor(EagerValue(array)), named_card(None))
    if name is not None:
        tensor.name = name
    return tensor


def read_file(filename: str | os.PathLike[str], name: str | None = None) -> Tensor:
    """A file's bytes, as a uint8 vector. A Program holds them as they are when it is built."""
    return _constant(np.fromfile(filename, np.uint8), name)


def decode_jpeg(x: Tensor, mode: str = "unchanged", name: str | None = None) -> Tensor:
    """The uint8 [channel, height, width] pixels of a JPEG file's bytes. `mode` is "unchanged", "gray" or "rgb"."""
    if not isinstance(x, Tensor) or x.dtype is not DType.uint8:
        raise located(DTypeError, f"x must be a uint8 Tensor, not {getattr(x, 'type', type(x).__name__)}")
    if not x.is_eager:
        raise located(UnsupportedError, "the bytes must be known when the Program is built, as those of read_file are")
    modes = {"unchanged": None, "gray": "L", "rgb": "RGB"}
    target = modes[one_of(mode, list(modes), "mode")]
    try:
        image = Image.open(io.BytesIO(x.array.tobytes()), formats=["JPEG"]).convert(target)
    except OSError as error:
        raise located(ArgumentError, f"x is not a whole JPEG file: {error}") from None
    return _constant(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy(), name)


class _RegionLayer(nn.Layer):
    def __init__(self, output_size: Ints, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self._output_size}, spatial_scale={self._spatial_scale}"


class RoIAlign(_RegionLayer):
    """`roi_align` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, aligned=aligned)


class RoIPool(_RegionLayer):
    """`roi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return roi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class PSRoIPool(_RegionLayer):
    """`psroi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return psroi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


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
