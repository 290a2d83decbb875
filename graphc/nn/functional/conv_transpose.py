"""Transposed convolutions, which enlarge."""

from __future__ import annotations

from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.nn.functional.conv import add_bias, read_geometry, transposed_conv, with_channels
from graphc.nn.functional.windows import Ints, Padding, ints_per_axis, is_channel_last, read_sizes, spatial_sizes
from graphc.ops.api import at_most, public
from graphc.tracing.composite import whole
from graphc.tracing.tensor import Tensor

__all__ = ["conv1d_transpose", "conv2d_transpose", "conv3d_transpose"]


@public()
@whole
def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Ints | Tensor | None = None,
    data_format: str = "NCL",
) -> Tensor:
    """`conv2d_transpose` for one spatial axis, in "NCL" or "NLC". `weight` is [in, out / groups, length]."""
    channel_last = is_channel_last(x, data_format, 1)
    return _enlarge(x, weight, bias, stride, padding, output_padding, dilation, groups, output_size, channel_last)


@public()
@whole
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_size: Ints | Tensor | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """The gradient of `conv2d` with respect to its input. `weight` is [in, out / groups, height, width].

    With a stride, several sizes convolve to that of `x`. The result has the smallest, unless `output_padding` adds
    to it or `output_size` names another.
    """
    channel_last = is_channel_last(x, data_format, 2)
    return _enlarge(x, weight, bias, stride, padding, output_padding, dilation, groups, output_size, channel_last)


@public()
@whole
def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Ints | Tensor | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """`conv2d_transpose` for volumes, in "NCDHW" or "NDHWC". `weight` is [in, out / groups, depth, height, width]."""
    channel_last = is_channel_last(x, data_format, 3)
    return _enlarge(x, weight, bias, stride, padding, output_padding, dilation, groups, output_size, channel_last)


def _enlarge(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Padding,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
    output_size: Ints | Tensor | None,
    channel_last: bool,
) -> Tensor:
    geometry, paddings, spans = read_geometry(x, weight, stride, padding, dilation, groups, channel_last)
    x, strides = with_channels(x, weight.sizes[0], channel_last), geometry["strides"]
    extras = ints_per_axis(output_padding, len(spans), "output_padding", lowest=0)
    if output_size is not None and any(extras):
        raise located(ArgumentError, "output_padding and output_size both set the result's size; pass one")
    size = list(
        spatial_sizes(x, channel_last) if output_size is None else read_sizes(output_size, len(spans), "output_size")
    )
    for axis, given in enumerate(spatial_sizes(x, channel_last)):
        smallest = (given - 1) * strides[axis] + spans[axis] - paddings[axis]
        if output_size is not None:
            x = at_most(x, smallest, size[axis], "output_size must be at least {}, not {}")
            x = at_most(x, size[axis], smallest + strides[axis] - 1, "output_size is {}, but can be at most {}")
        elif extras[axis] >= max(strides[axis], geometry["dilations"][axis]):
            raise located(ShapeError, f"output_padding {output_padding} must be below the stride or the dilation")
        else:
            size[axis] = smallest + extras[axis]
        x = at_most(x, 1, size[axis], "the result must have a size of at least {}, but the padding leaves {}")
    return add_bias(transposed_conv(x, weight, size=tuple(size), **geometry), bias, channel_last)
