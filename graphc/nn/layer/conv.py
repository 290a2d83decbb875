"""Convolution layers."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

from graphc.framework.initializers import Normal
from graphc.framework.parameter import Attr
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.nn import functional as F
from graphc.nn.functional.support import one_of
from graphc.nn.functional.windows import FORMATS, Ints, ints_per_axis
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.tree import with_aliases
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor

__all__ = [
    "Conv1D",
    "Conv1DTranspose",
    "Conv1d",
    "Conv2D",
    "Conv2DTranspose",
    "Conv2d",
    "Conv3D",
    "Conv3DTranspose",
    "Conv3d",
]


class _ConvNd(Layer):
    """The base of all convolutions. Its arguments and attributes are Paddle's, since real code uses them."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        transposed: bool,
        dims: int,
        stride: Ints = 1,
        padding: Any = 0,
        padding_mode: str = "zeros",
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        device: object = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(dtype=dtype or mode.default_dtype)
        if weight_attr is False:
            raise located(ArgumentError, "a convolution needs a weight, so weight_attr must not be False")
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise located(
                ShapeError, f"groups={groups} must be positive and divide the channels {in_channels, out_channels}"
            )
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._param_attr, self._bias_attr = weight_attr, bias_attr
        self._data_format = one_of(data_format, FORMATS[dims], "data_format")
        self._channel_dim, self._op_type, self._use_cudnn = data_format.index("C"), f"conv{dims}d", False
        self._kernel_size = list(ints_per_axis(kernel_size, dims, "kernel_size"))
        self._stride = list(ints_per_axis(stride, dims, "stride"))
        self._dilation = list(ints_per_axis(dilation, dims, "dilation"))
        self._padding, self.output_padding = padding, output_padding
        self._padding_mode = one_of(padding_mode, ("zeros", "reflect", "replicate", "circular"), "padding_mode")
        if padding_mode != "zeros":
            margins = ints_per_axis(padding, dims, "padding", lowest=0)
            self._reversed_padding_repeated_twice = [size for size in margins[::-1] for _ in range(2)]
        channels = [in_channels, out_channels // groups] if transposed else [out_channels, in_channels // groups]
        start = None if transposed else Normal(0, math.sqrt(2 / max(1, in_channels * math.prod(self._kernel_size))))
        self.weight = self.create_parameter(channels + self._kernel_size, weight_attr, dtype, False, start, device)
        self.bias = self.create_parameter([out_channels], bias_attr, dtype, is_bias=True)

    @property
    def _padding_algorithm(self) -> str:
        return self._padding.upper() if isinstance(self._padding, str) else "EXPLICIT"

    @property
    def _updated_padding(self) -> Any:
        """The zeros that the convolution itself adds."""
        zeros = 0 if self._padding_mode != "zeros" or isinstance(self._padding, str) else self._padding
        return [zeros] * len(self._kernel_size) if isinstance(zeros, int) else zeros

    @_updated_padding.setter
    def _updated_padding(self, padding: Any) -> None:
        self._padding = padding

    def _geometry(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in ("stride", "padding", "dilation", "groups", "data_format")}

    def extra_repr(self) -> str:
        changed = {name: value for name, value in self._geometry().items() if value not in (0, [1] * len(self._stride))}
        shown = "".join(f", {name}={value}" for name, value in changed.items() if (name, value) != ("groups", 1))
        return f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}{shown}"


class _Conv(_ConvNd):
    _DIMS: ClassVar[int] = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        dilation: Ints = 1,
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
        sliding = stride, padding, padding_mode, 0, dilation, groups
        members = weight_attr, False if bias is False else bias_attr, data_format, device, dtype
        super().__init__(in_channels, out_channels, kernel_size, False, self._DIMS, *sliding, *members)

    @with_aliases(input="x")
    def forward(self, x: Tensor) -> Tensor:
        geometry = self._geometry()
        if self._padding_mode != "zeros":
            x = F.pad(x, self._reversed_padding_repeated_twice, self._padding_mode, data_format=self._data_format)
            geometry["padding"] = 0
        return (F.conv1d, F.conv2d, F.conv3d)[self._DIMS - 1](x, self.weight, self.bias, **geometry)


class Conv1D(_Conv):
    """Convolution over one axis. `weight` is [out, in / groups, length], and `data_format` NCL or NLC."""

    _DIMS = 1
    __init__ = functools.partialmethod(_Conv.__init__, data_format="NCL")


class Conv2D(_Conv):
    """Convolution over two axes. `weight` is [out, in / groups, h, w], and `data_format` NCHW or NHWC."""


class Conv3D(_Conv):
    """Convolution over three axes. `weight` is [out, in / groups, d, h, w], and `data_format` NCDHW or NDHWC."""

    _DIMS = 3
    __init__ = functools.partialmethod(_Conv.__init__, data_format="NCDHW")


class _ConvTranspose(_ConvNd):
    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        extent = {"output_padding": self.output_padding} if output_size is None else {"output_size": output_size}
        enlarge = (F.conv1d_transpose, F.conv2d_transpose, F.conv3d_transpose)[len(self._kernel_size) - 1]
        return enlarge(x, self.weight, self.bias, **extent, **self._geometry())


class Conv1DTranspose(_ConvTranspose):
    """The transpose of a convolution over one axis. `weight` is [in, out / groups, length]."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCL",
    ) -> None:
        sliding = stride, padding, "zeros", output_padding, dilation, groups
        super().__init__(in_channels, out_channels, kernel_size, True, 1, *sliding, weight_attr, bias_attr, data_format)


class Conv2DTranspose(_ConvTranspose):
    """The transpose of a convolution over two axes, which enlarges. `weight` is [in, out / groups, h, w]."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        sliding = stride, padding, "zeros", output_padding, dilation, groups
        super().__init__(in_channels, out_channels, kernel_size, True, 2, *sliding, weight_attr, bias_attr, data_format)


class Conv3DTranspose(_ConvTranspose):
    """The transpose of a convolution over three axes. `weight` is [in, out / groups, d, h, w]."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Any = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCDHW",
    ) -> None:
        sliding = stride, padding, "zeros", output_padding, dilation, groups
        super().__init__(in_channels, out_channels, kernel_size, True, 3, *sliding, weight_attr, bias_attr, data_format)


Conv1d = Conv1D
Conv2d = Conv2D
Conv3d = Conv3D
