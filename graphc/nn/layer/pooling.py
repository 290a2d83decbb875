"""Pooling layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphc.nn import functional as F
from graphc.nn.layer.function import FunctionLayer

__all__ = ["AdaptiveAvgPool2D", "AvgPool1D", "AvgPool2D", "MaxPool1D", "MaxPool2D"]

Sizes: TypeAlias = "int | Sequence[int]"


class MaxPool1D(FunctionLayer):
    """The largest element of each window along the last axis of [N, C, L]."""

    forward: Callable[..., Any]  # A pair with `return_mask`.

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        window = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
        super().__init__(F.max_pool1d, **window, return_mask=return_mask, ceil_mode=ceil_mode, name=name)


class MaxPool2D(FunctionLayer):
    """The largest element of each window, and with `return_mask` its position."""

    forward: Callable[..., Any]  # A pair with `return_mask`.

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_pool2d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
            name=name,
        )


class AvgPool1D(FunctionLayer):
    """The mean of each window along the last axis of [N, C, L]."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Any = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        window = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
        super().__init__(F.avg_pool1d, **window, exclusive=exclusive, ceil_mode=ceil_mode, name=name)


class AvgPool2D(FunctionLayer):
    """The mean of each window. If `exclusive`, padding is left out of the divisor."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.avg_pool2d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor_override=divisor_override,
            data_format=data_format,
            name=name,
        )


class AdaptiveAvgPool2D(FunctionLayer):
    """The means of windows chosen so that the result has `output_size`."""

    def __init__(self, output_size: Any, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(F.adaptive_avg_pool2d, output_size=output_size, data_format=data_format, name=name)
