"""Pooling layers."""

from __future__ import annotations

from typing import Any

from graphc.nn import functional as F
from graphc.nn.functional.adaptive_pooling import OutputSize
from graphc.nn.functional.windows import Ints, Padding
from graphc.nn.layer.function import DeclaredLayer
from graphc.nn.layer.tree import with_aliases
from graphc.tracing.tensor import Tensor

__all__ = [
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2D",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3D",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2D",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3D",
    "AdaptiveMaxPool3d",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "FractionalMaxPool2D",
    "FractionalMaxPool3D",
    "LPPool1D",
    "LPPool1d",
    "LPPool2D",
    "LPPool2d",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "MaxUnPool1D",
    "MaxUnPool2D",
    "MaxUnPool3D",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _Maxima(DeclaredLayer):
    @with_aliases(input="x")
    def forward(self, x: Tensor) -> Any:  # A pair with `return_mask`.
        return self._apply(x)


class _Window(DeclaredLayer, ksize="kernel_size"):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Padding = 0


class _MaxPool(_Maxima, DeclaredLayer, ksize="kernel_size"):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False


class MaxPool1D(_MaxPool, function=F.max_pool1d):
    """The largest element of each window along the last axis of [N, C, L]."""

    name: str | None = None


class MaxPool2D(_MaxPool, function=F.max_pool2d):
    """The largest element of each window, and with `return_mask` its position."""

    data_format: str = "NCHW"
    name: str | None = None


class MaxPool3D(_MaxPool, function=F.max_pool3d):
    """The largest element of each window of a volume, and with `return_mask` its position."""

    data_format: str = "NCDHW"
    name: str | None = None


class AvgPool1D(_Window, function=F.avg_pool1d):
    """The mean of each window along the last axis of [N, C, L]."""

    exclusive: bool = True
    ceil_mode: bool = False
    name: str | None = None


class AvgPool2D(_Window, function=F.avg_pool2d, divisor="divisor_override"):
    """The mean of each window. If `exclusive`, padding is left out of the divisor.

    With `global_pooling`, an argument of Paddle 1, the window is the whole image.
    """

    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCHW"
    name: str | None = None
    global_pooling: bool = False

    @with_aliases(input="x")
    def forward(self, x: Tensor) -> Tensor:
        settings = self._settings()
        if settings.pop("global_pooling"):
            return F.adaptive_avg_pool2d(x, 1, self.data_format, self.name)
        return F.avg_pool2d(x, **settings)


class AvgPool3D(_Window, function=F.avg_pool3d, divisor="divisor_override"):
    """The mean of each window of a volume."""

    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCDHW"
    name: str | None = None


class _LPPool(DeclaredLayer, ksize="kernel_size"):
    norm_type: float
    kernel_size: Ints
    stride: Ints | None = None
    padding: Padding = 0
    ceil_mode: bool = False


class LPPool1D(_LPPool, function=F.lp_pool1d):
    """`LPPool2D` along one axis."""

    data_format: str = "NCL"
    name: str | None = None


class LPPool2D(_LPPool, function=F.lp_pool2d):
    """`sum(x ** p) ** (1 / p)` of each window, where `p` is `norm_type`."""

    data_format: str = "NCHW"
    name: str | None = None


class AdaptiveAvgPool1D(DeclaredLayer, function=F.adaptive_avg_pool1d):
    """`AdaptiveAvgPool2D` along the last axis of [N, C, L]."""

    output_size: OutputSize
    name: str | None = None


class AdaptiveAvgPool2D(DeclaredLayer, function=F.adaptive_avg_pool2d, private=True):
    """The means of windows chosen so that the result has `output_size`."""

    output_size: OutputSize
    data_format: str = "NCHW"
    name: str | None = None


class AdaptiveAvgPool3D(DeclaredLayer, function=F.adaptive_avg_pool3d, private=True):
    """`AdaptiveAvgPool2D` for volumes."""

    output_size: OutputSize
    data_format: str = "NCDHW"
    name: str | None = None


class _AdaptiveMaxPool(_Maxima, DeclaredLayer, private=True, return_indices="return_mask"):
    output_size: OutputSize
    return_mask: bool = False
    name: str | None = None


class AdaptiveMaxPool1D(_AdaptiveMaxPool, function=F.adaptive_max_pool1d):
    """`AdaptiveMaxPool2D` along the last axis of [N, C, L]."""


class AdaptiveMaxPool2D(_AdaptiveMaxPool, function=F.adaptive_max_pool2d):
    """The maxima of windows chosen so that the result has `output_size`."""


class AdaptiveMaxPool3D(_AdaptiveMaxPool, function=F.adaptive_max_pool3d):
    """`AdaptiveMaxPool2D` for volumes."""


class _FractionalMaxPool(_Maxima, DeclaredLayer, private=True):
    output_size: OutputSize
    kernel_size: Ints | None = None
    random_u: float | None = None
    return_mask: bool = False
    name: str | None = None


class FractionalMaxPool2D(_FractionalMaxPool, function=F.fractional_max_pool2d):
    """The maxima of `output_size` unevenly spaced windows, whose places are random unless `random_u` is given."""


class FractionalMaxPool3D(_FractionalMaxPool, function=F.fractional_max_pool3d):
    """`FractionalMaxPool2D` for volumes."""


class _MaxUnPool(DeclaredLayer, ksize="kernel_size"):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    data_format: str = "NCHW"
    output_size: Any = None
    name: str | None = None

    @with_aliases(input="x")
    def forward(self, x: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        settings = self._settings() | ({"output_size": output_size} if output_size else {})
        result: Tensor = self._function(x, indices, **settings)
        return result


class MaxUnPool1D(_MaxUnPool, function=F.max_unpool1d):
    """`MaxUnPool2D` along the last axis of [N, C, L]."""

    data_format: str = "NCL"


class MaxUnPool2D(_MaxUnPool, function=F.max_unpool2d):
    """Puts maxima back at the `indices` that a `MaxPool2D` gave, with zeros between them."""


class MaxUnPool3D(_MaxUnPool, function=F.max_unpool3d):
    """`MaxUnPool2D` for volumes."""

    data_format: str = "NCDHW"


AdaptiveMaxPool1d = AdaptiveMaxPool1D
AdaptiveMaxPool2d = AdaptiveMaxPool2D
AdaptiveMaxPool3d = AdaptiveMaxPool3D
LPPool1d = LPPool1D
LPPool2d = LPPool2D
AdaptiveAvgPool1d = AdaptiveAvgPool1D
AdaptiveAvgPool2d = AdaptiveAvgPool2D
AdaptiveAvgPool3d = AdaptiveAvgPool3D
MaxUnpool1d = MaxUnPool1D
MaxUnpool2d = MaxUnPool2D
MaxUnpool3d = MaxUnPool3D
