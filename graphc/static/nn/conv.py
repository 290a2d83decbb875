"""Convolutions with new filters. `use_cudnn` chooses among Paddle's kernels, and means nothing here."""

from __future__ import annotations

import math
from typing import Any

from graphc.framework.initializers import Normal
from graphc.framework.parameter import Attr
from graphc.graph.errors import ArgumentError, located
from graphc.nn import functional as F
from graphc.nn.functional import deformable
from graphc.nn.functional.windows import Ints, Padding, ints_per_axis, is_channel_last, read_padding, spatial_axes
from graphc.static.nn.owner import Owner, activated, channels_of, float_input, known_size
from graphc.tracing.tensor import Tensor


def _channels(x: Tensor, rank: int, filters: int, groups: int | None, data_format: str) -> tuple[int, int]:
    """Those of `x`, and the number of groups."""
    is_channel_last(float_input(x), data_format, rank)
    channels, groups = channels_of(x, data_format), 1 if groups is None else groups
    if groups < 1 or channels % groups or filters % groups:
        raise located(
            ArgumentError, f"groups={groups} must be positive and divide the channels {channels} and {filters}"
        )
    return channels, groups


def _filters(owner: Owner, count: int, channels: int, groups: int, kernel: tuple[int, ...], attr: Attr) -> Tensor:
    deviation = math.sqrt(2 / max(1, channels * math.prod(kernel)))
    return owner.weight([count, channels // groups, *kernel], attr, Normal(0, deviation))


def _transposed_kernel(
    x: Tensor, filter_size: Ints | None, output_size: Any, padding: Padding, stride: Ints, dilation: Ints, layout: str
) -> tuple[int, ...]:
    """As given, or else the largest that `output_size` allows."""
    rank, channel_last = x.ndim - 2, layout[1] != "C"
    if filter_size is not None:
        return ints_per_axis(filter_size, rank, "filter_size")
    if output_size is None or (isinstance(padding, str) and padding.upper() == "SAME"):
        raise located(ArgumentError, "without filter_size, output_size and the padding must be given as numbers")
    sizes = tuple(known_size(x, axis) for axis in spatial_axes(x, channel_last))
    settings = {"output_size": output_size, "stride": stride, "dilation": dilation}
    wanted, strides, dilations = (ints_per_axis(given, rank, what) for what, given in settings.items())
    before, after = read_padding(padding, sizes, [1] * rank, strides, channel_last)
    reaches = [wanted[k] - (sizes[k] - 1) * strides[k] + before[k] + after[k] - 1 for k in range(rank)]
    kernel = [reach // step + 1 for reach, step in zip(reaches, dilations, strict=True)]
    return ints_per_axis(kernel, rank, "the filter size that output_size leaves")


def conv2d(
    input: Tensor,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """`nn.functional.conv2d` with `num_filters` new filters and a bias, then the activation named `act`."""
    channels, groups = _channels(input, 2, num_filters, groups, data_format)
    owner, kernel = Owner("conv2d", name, input.dtype), ints_per_axis(filter_size, 2, "filter_size")
    weight, bias = (
        _filters(owner, num_filters, channels, groups, kernel, param_attr),
        owner.bias([num_filters], bias_attr),
    )
    return activated(F.conv2d(input, weight, bias, stride, padding, dilation, groups, data_format), act)


def conv3d(
    input: Tensor,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """`nn.functional.conv3d` with `num_filters` new filters and a bias, then the activation named `act`."""
    channels, groups = _channels(input, 3, num_filters, groups, data_format)
    owner, kernel = Owner("conv3d", name, input.dtype), ints_per_axis(filter_size, 3, "filter_size")
    weight, bias = (
        _filters(owner, num_filters, channels, groups, kernel, param_attr),
        owner.bias([num_filters], bias_attr),
    )
    return activated(F.conv3d(input, weight, bias, stride, padding, dilation, groups, data_format), act)


def conv2d_transpose(
    input: Tensor,
    num_filters: int,
    output_size: Any = None,
    filter_size: Ints | None = None,
    padding: Padding = 0,
    stride: Ints = 1,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """`nn.functional.conv2d_transpose` with new filters, whose size may follow from `output_size`, and a bias."""
    channels, groups = _channels(input, 2, num_filters, groups, data_format)
    kernel = _transposed_kernel(input, filter_size, output_size, padding, stride, dilation, data_format)
    owner = Owner("conv2d_transpose", name, input.dtype)
    weight, bias = (
        owner.weight([channels, num_filters // groups, *kernel], param_attr),
        owner.bias([num_filters], bias_attr),
    )
    out = F.conv2d_transpose(input, weight, bias, stride, padding, 0, dilation, groups, output_size, data_format)
    return activated(out, act)


def conv3d_transpose(
    input: Tensor,
    num_filters: int,
    output_size: Any = None,
    filter_size: Ints | None = None,
    padding: Padding = 0,
    stride: Ints = 1,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """`nn.functional.conv3d_transpose` with new filters, whose size may follow from `output_size`, and a bias."""
    channels, groups = _channels(input, 3, num_filters, groups, data_format)
    kernel = _transposed_kernel(input, filter_size, output_size, padding, stride, dilation, data_format)
    owner = Owner("conv3d_transpose", name, input.dtype)
    weight, bias = (
        owner.weight([channels, num_filters // groups, *kernel], param_attr),
        owner.bias([num_filters], bias_attr),
    )
    out = F.conv3d_transpose(input, weight, bias, stride, padding, 0, groups, dilation, output_size, data_format)
    return activated(out, act)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int | None = 1,
    deformable_groups: int = 1,
    im2col_step: int = 1,
    weight_attr: Attr = None,
    bias_attr: Attr = None,
    name: str | None = None,
) -> Tensor:
    """A convolution with new filters, whose taps are moved by `offset`, read between pixels, and scaled by `mask`.

    For each deformable group and tap, `offset` has a channel of shifts down and one across, and `mask` has one.
    `im2col_step` is how many samples Paddle takes at a time, which changes no result.
    """
    channels, groups = _channels(x, 2, num_filters, groups, "NCHW")
    owner, kernel = Owner("deformable_conv", name, x.dtype), ints_per_axis(filter_size, 2, "filter_size")
    weight, bias = (
        _filters(owner, num_filters, channels, groups, kernel, weight_attr),
        owner.bias([num_filters], bias_attr),
    )
    return deformable.deform_conv2d(x, offset, weight, bias, stride, padding, dilation, deformable_groups, groups, mask)
