"""The layers of `sparse.nn`."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

from graphc import nn
from graphc.framework.initializers import Normal
from graphc.framework.parameter import Attr
from graphc.graph.errors import ShapeError, UnsupportedError, located
from graphc.nn.functional.support import one_of
from graphc.nn.functional.windows import Ints, Padding, ints_per_axis
from graphc.nn.layer.function import DeclaredLayer
from graphc.nn.layer.norm import _BatchNormBase
from graphc.sparse.nn import functional as F
from graphc.sparse.tensor import SparseTensor
from graphc.sparse.unary import mapped
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "BatchNorm", "Conv2D", "Conv3D", "LeakyReLU", "MaxPool3D", "ReLU", "ReLU6", "Softmax", "SubmConv2D", "SubmConv3D",
    "SyncBatchNorm",
]
# fmt: on


class ReLU(DeclaredLayer, function=F.relu):
    """`functional.relu` as a layer."""

    name: str | None = None


class ReLU6(DeclaredLayer, function=F.relu6):
    """`functional.relu6` as a layer."""

    name: str | None = None


class LeakyReLU(DeclaredLayer, function=F.leaky_relu):
    """`functional.leaky_relu` as a layer."""

    negative_slope: float = 0.01
    name: str | None = None


class Softmax(DeclaredLayer, function=F.softmax):
    """`functional.softmax` as a layer."""

    axis: int = -1
    name: str | None = None


def _max_pool(x: SparseTensor, return_mask: bool, **settings: Any) -> SparseTensor:
    if return_mask:
        raise located(UnsupportedError, "return_mask=True is not supported")
    return F.max_pool3d(x, **settings)


class MaxPool3D(DeclaredLayer, function=_max_pool):
    """`functional.max_pool3d` as a layer."""

    kernel_size: Ints
    stride: Ints | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NDHWC"
    name: str | None = None


class _OnEntries(_BatchNormBase):
    """Whatever the format is called, the channels are the one dense axis."""

    _IS_SPARSE = True

    def forward(self, input: Any) -> Any:
        return mapped(input, self._of_values, self._name)

    def _of_values(self, values: Tensor) -> Tensor:
        if values.ndim != 2:
            raise located(ShapeError, f"only the channels may be dense, but the values are {values.type}")
        return self._normalize(values, self._use_global_stats)


class BatchNorm(_OnEntries):
    """Batch normalisation of the stored entries, each a vector of channels."""

    _FORMATS = ("NDHWC", "NHWC")
    __init__ = functools.partialmethod(_BatchNormBase.__init__, data_format="NDHWC")


class SyncBatchNorm(_OnEntries, nn.SyncBatchNorm):
    """`BatchNorm` that trains on the entries of all ranks together."""


class _Conv(nn.Layer):
    _RANK: ClassVar[int]
    _KEEPS_ENTRIES: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NDHWC",
    ) -> None:
        super().__init__()
        one_of(padding_mode, ("zeros",), "padding_mode")
        self._settings = stride, padding, dilation, groups, data_format
        shape = [*ints_per_axis(kernel_size, self._RANK, "kernel_size"), in_channels]
        start = Normal(0, math.sqrt(2 / max(1, math.prod(shape))))
        self.weight = self.create_parameter([*shape, out_channels], weight_attr, default_initializer=start)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return F.convolve(
            x, self.weight, self.bias, *self._settings, rank=self._RANK, keeps_entries=self._KEEPS_ENTRIES
        )


class _SubmConv(_Conv):
    _KEEPS_ENTRIES = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        key: str | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NDHWC",
        backend: str | None = None,
    ) -> None:
        sliding = stride, padding, dilation, groups, padding_mode
        super().__init__(in_channels, out_channels, kernel_size, *sliding, weight_attr, bias_attr, data_format)


class Conv2D(_Conv):
    """`functional.conv2d` as a layer."""

    _RANK = 2
    __init__ = functools.partialmethod(_Conv.__init__, data_format="NHWC")


class Conv3D(_Conv):
    """`functional.conv3d` as a layer."""

    _RANK = 3


class SubmConv2D(_SubmConv):
    """`functional.subm_conv2d` as a layer."""

    _RANK = 2
    __init__ = functools.partialmethod(_SubmConv.__init__, data_format="NHWC")


class SubmConv3D(_SubmConv):
    """`functional.subm_conv3d` as a layer."""

    _RANK = 3
