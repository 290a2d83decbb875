"""Convolution layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

from graphc.framework.initializers import Normal
from graphc.framework.parameter import Attr
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.nn import functional as F
from graphc.nn.layer.layers import Layer
from graphc.ops.api import as_int
from graphc.tracing.tensor import Tensor

__all__ = ["Conv1D", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]

Sizes: TypeAlias = "int | Sequence[int]"


class _ConvBase(Layer):
    _FORMATS: ClassVar[tuple[str, str]] = ("NCHW", "NHWC")

    def __init__(
        self,
        channels: tuple[int, int],
        kernel: Sizes,
        stride: Sizes,
        padding: Any,
        dilation: Sizes,
        groups: int,
        layout: str,
    ) -> None:
        super().__init__()
        if layout not in self._FORMATS:
            raise located(ArgumentError, f"data_format must be one of {self._FORMATS}, not {layout!r}")
        if groups <= 0 or any(count % groups for count in channels):
            raise located(ShapeError, f"groups={groups} must be positive and divide the channels {channels}")
        (self._in_channels, self._out_channels), self._groups = channels, groups
        self._padding, self._data_format = padding, layout
        self._kernel_size = self._per_axis(kernel, "kernel_size")
        self._stride, self._dilation = self._per_axis(stride, "stride"), self._per_axis(dilation, "dilation")

    def _per_axis(self, sizes: Any, what: str) -> list[int]:
        rank = len(self._FORMATS[0]) - 2
        listed = [as_int(size, what) for size in (sizes if hasattr(sizes, "__len__") else [sizes] * rank)]
        if len(listed) != rank:
            raise located(ArgumentError, f"{what} must be one integer or {rank}, not {sizes!r}")
        return listed

    def _geometry(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in ("stride", "padding", "dilation", "groups", "data_format")}

    def extra_repr(self) -> str:
        changed = {name: value for name, value in self._geometry().items() if value not in (0, [1] * len(self._stride))}
        shown = "".join(f", {name}={value}" for name, value in changed.items() if (name, value) != ("groups", 1))
        return f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}{shown}"


class _Conv(_ConvBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Any = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: object = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__((in_channels, out_channels), kernel_size, stride, padding, dilation, groups, data_format)
        modes = ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise located(ArgumentError, f"padding_mode must be one of {modes}, not {padding_mode!r}")
        self._padding_mode = padding_mode
        if padding_mode != "zeros":
            self._margins = [size for size in self._per_axis(padding, "padding")[::-1] for _ in range(2)]
        initializer = Normal(0, math.sqrt(2 / max(1, in_channels * math.prod(self._kernel_size))))
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, dtype, False, initializer, device)
        self.bias = self.create_parameter([out_channels], bias and bias_attr, dtype, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        geometry = self._geometry()
        if self._padding_mode != "zeros":
            x, geometry["padding"] = F.pad(x, self._margins, self._padding_mode, data_format=self._data_format), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(self._kernel_size) - 1]
        return convolve(x, self.weight, self.bias, **geometry)


class Conv1D(_Conv):
    """Convolution over one axis. `weight` is [out, in / groups, length], and `data_format` NCL or NLC."""

    _FORMATS = ("NCL", "NLC")
    __init__ = functools.partialmethod(_Conv.__init__, data_format="NCL")


class Conv2D(_Conv):
    """Convolution over two axes. `weight` is [out, in / groups, h, w], and `data_format` NCHW or NHWC."""


class Conv3D(_Conv):
    """Convolution over three axes. `weight` is [out, in / groups, d, h, w], and `data_format` NCDHW or NDHWC."""

    _FORMATS = ("NCDHW", "NDHWC")
    __init__ = functools.partialmethod(_Conv.__init__, data_format="NCDHW")


class _ConvTranspose(_ConvBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Any = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__((in_channels, out_channels), kernel_size, stride, padding, dilation, groups, data_format)
        self.output_padding = output_padding
        self.weight = self.create_parameter([in_channels, out_channels // groups, *self._kernel_size], weight_attr)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        extent = {"output_padding": self.output_padding} if output_size is None else {"output_size": output_size}
        enlarge = F.conv2d_transpose if len(self._kernel_size) == 2 else F.conv3d_transpose
        return enlarge(x, self.weight, self.bias, **extent, **self._geometry())


class Conv2DTranspose(_ConvTranspose):
    """The transpose of a convolution over two axes, which enlarges. `weight` is [in, out / groups, h, w]."""


class Conv3DTranspose(_ConvTranspose):
    """The transpose of a convolution over three axes. `weight` is [in, out / groups, d, h, w]."""

    _FORMATS = ("NCDHW", "NDHWC")
    __init__ = functools.partialmethod(_ConvTranspose.__init__, data_format="NCDHW")
