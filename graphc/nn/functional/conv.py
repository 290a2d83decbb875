"""Convolution as a contraction of sliding windows with the weight, for any number of spatial axes.

A convolution and its transpose are each other's derivative, and share one description of their geometry.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple, TypedDict, Unpack, cast

from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.graph.sizes import Expr, Shape, Size, ceil_div, is_below
from graphc.nn.functional.support import along, require_rank, shaped
from graphc.nn.functional.windows import (
    Ints,
    Padding,
    count_windows,
    embed,
    ints_per_axis,
    is_channel_last,
    kernel_axes,
    read_padding,
    span,
    spatial_axes,
    spatial_sizes,
    windows,
)
from graphc.ops.api import as_int, public
from graphc.tracing import core
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import floating
from graphc.tracing.tape import SAVED, other_factor
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

__all__ = ["conv1d", "conv2d", "conv3d"]


class Geometry(TypedDict):
    """The padding after each axis is not stated: it follows from the size of the result."""

    before: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: Size
    channel_last: bool


def _kernel(weight: Tensor) -> list[int]:
    kernel = [size for size in weight.sizes[2:] if isinstance(size, int)]
    if len(kernel) < weight.ndim - 2:
        raise located(UnsupportedError, f"the kernel's size must be known when the Program is built: {weight.type}")
    return kernel


def _split_groups(x: Tensor, groups: Size) -> Tensor:
    """[..., C] as [groups, ..., C / groups], or as it is if there is one group."""
    if groups == 1:
        return x
    return core.move_axes(core.reshape(x, (*x.sizes[:-1], groups, x.sizes[-1] // groups)), [x.ndim - 1], [0])


def _merge_groups(x: Tensor, groups: Size) -> Tensor:
    if groups == 1:
        return x
    return core.reshape(core.move_axes(x, [0], [x.ndim - 2]), (*x.sizes[1:-1], groups * x.sizes[-1]))


def _channels_last(x: Tensor, channel_last: bool) -> Tensor:
    return x if channel_last else core.move_axes(x, [1], [x.ndim - 1])


def _patches(x: Tensor, kernel: Sequence[int], size: Shape, geometry: Geometry, fill: Tensor | int = 0) -> Tensor:
    """[groups?, N, *size, *kernel, C / groups]."""
    axes = spatial_axes(x, geometry["channel_last"])
    x = windows(x, axes, kernel, size, geometry["before"], geometry["strides"], geometry["dilations"], fill)
    taps, channel = kernel_axes(axes), x.ndim - 1 if geometry["channel_last"] else 1
    return _split_groups(core.transpose(x, [0, *(axis - 1 for axis in taps), *taps, channel]), geometry["groups"])


def _filters(weight: Tensor, groups: Size) -> Tensor:
    """[OC, C / groups, *kernel] as [groups?, *kernel, C / groups, OC / groups]."""
    return _split_groups(core.transpose(weight, [*range(2, weight.ndim), 1, 0]), groups)


def _correlate(x: Tensor, filters: Tensor, kernel: Sequence[int], size: Shape, geometry: Geometry) -> Tensor:
    groups = geometry["groups"]
    y = core.contract(_patches(x, kernel, size, geometry), filters, int(groups != 1), len(kernel) + 1)
    y = _merge_groups(y, groups)
    return y if geometry["channel_last"] else core.move_axes(y, [y.ndim - 1], [1])


@composite("conv")
def _conv(x: Tensor, weight: Tensor, *, size: Shape, **geometry: Unpack[Geometry]) -> Tensor:
    return _correlate(x, _filters(weight, geometry["groups"]), _kernel(weight), size, geometry)


class _Phases(NamedTuple):
    """Adjacent positions within each stride of a transposed convolution's result, which read the same inputs."""

    length: int
    first_tap: int  # Of the first position. Each has every stride-th tap from its own first.
    taps: int
    last_input: int  # That stride 0 reads.


def _phases(kernel: int, stride: int, before: int) -> list[_Phases]:
    """At most three."""
    found = [(len(range(place % stride, kernel, stride)), place // stride) for place in range(before, before + stride)]
    starts = [k for k in range(stride) if k == 0 or found[k] != found[k - 1]]
    return [_Phases(end - k, (before + k) % stride, *found[k]) for k, end in itertools.pairwise([*starts, stride])]


def _early_start(size: Size, kernel: int, stride: int, before: int, channels: Size) -> int:
    """The positions to compute in vain before the result, so that more phases share a product.

    That costs up to a stride, and pays where the axis is long or the channels alone would not fill a vector.
    """
    early = before % stride
    is_fewer = len(_phases(kernel, stride, before - early)) < len(_phases(kernel, stride, before))
    return early if is_fewer and (is_below(channels, 16) or not is_below(size, 16 * stride)) else 0


def _phase_product(x: Tensor, weight: Tensor, phases: Sequence[_Phases], counts: Shape, geometry: Geometry) -> Tensor:
    """[N, count, length, count, length, ..., C]."""
    rank, groups = len(phases), geometry["groups"]
    shape = [size for count, own in zip(counts, phases, strict=True) for size in (count, own.length)]
    if not all(own.taps for own in phases):
        return core.full((x.sizes[0], *shape, groups * weight.sizes[1]), 0, x.dtype)
    for axis, own, stride in reversed(list(zip(range(2, weight.ndim), phases, geometry["strides"], strict=True))):
        weight = core.slice_axis(weight, axis, own.first_tap, (own.taps - 1) * stride + own.length)
        weight = core.flip(core.window(weight, axis, own.length, stride), [axis])
    filters = core.transpose(weight, [*range(2, weight.ndim, 2), *range(3, weight.ndim, 2), 1, 0])
    filters, batch = _split_groups(filters, groups), int(groups != 1)
    filters = core.move_axes(filters, [filters.ndim - 1], [batch + rank])
    before = tuple(own.taps - 1 - own.last_input for own in phases)
    patches = _patches(x, [own.taps for own in phases], counts, {**geometry, "before": before, "strides": (1,) * rank})
    y = _merge_groups(core.contract(patches, filters, batch, rank + 1), groups)
    return core.transpose(y, [0, *(1 + axis + half for axis in range(rank) for half in (0, rank)), y.ndim - 1])


def _by_phases(x: Tensor, weight: Tensor, size: Shape, geometry: Geometry) -> Tensor:
    """A few dense products in place of one that would multiply mostly the zeros between the elements of `x`."""
    strides, before = geometry["strides"], cast(tuple[int, ...], geometry["before"])
    early = [_early_start(*each, weight.sizes[1]) for each in zip(size, _kernel(weight), strides, before, strict=True)]
    counts = tuple(map(ceil_div, map(operator.add, size, early), strides))
    choices = list(map(_phases, _kernel(weight), strides, map(operator.sub, before, early)))

    def joined(chosen: list[_Phases]) -> Tensor:
        if len(chosen) == len(choices):
            return _phase_product(x, weight, chosen, counts, geometry)
        return core.concat([joined([*chosen, own]) for own in choices[len(chosen)]], 2 + 2 * len(chosen))

    y = joined([])
    y = core.reshape(y, (y.sizes[0], *map(operator.mul, counts, strides), y.sizes[-1]))
    for axis, (start, extent) in enumerate(zip(early, size, strict=True), 1):
        y = core.slice_axis(y, axis, start, extent)
    return y if geometry["channel_last"] else core.move_axes(y, [y.ndim - 1], [1])


@composite("conv_transpose")
def transposed_conv(x: Tensor, weight: Tensor, *, size: Shape, **geometry: Unpack[Geometry]) -> Tensor:
    """Spread `x` by the strides, and convolve it with the flipped weight, whose two channel axes change roles."""
    kernel, ones = _kernel(weight), (1,) * len(size)
    # Along an axis of one element any stride means the same, and that of the kernel leaves no zeros to multiply.
    axes = zip(spatial_sizes(x, geometry["channel_last"]), kernel, geometry["strides"], geometry["before"], strict=True)
    geometry["strides"] = tuple(taps if (own, before) == (1, 0) else stride for own, taps, stride, before in axes)
    is_fixed = all(isinstance(before, int) for before in geometry["before"])
    if geometry["strides"] != ones and geometry["dilations"] == ones and is_fixed:
        return _by_phases(x, weight, size, geometry)
    reaches = [span(k, d) - 1 for k, d in zip(kernel, geometry["dilations"], strict=True)]
    starts = [reach - before for reach, before in zip(reaches, geometry["before"], strict=True)]
    canvas = [extent + reach for extent, reach in zip(size, reaches, strict=True)]
    spread = embed(x, spatial_axes(x, geometry["channel_last"]), starts, canvas, geometry["strides"], 0)
    filters = _filters(core.flip(weight, range(2, weight.ndim)), geometry["groups"])
    filters = core.move_axes(filters, [filters.ndim - 1], [filters.ndim - 2])
    return _correlate(spread, filters, kernel, size, {**geometry, "before": (0,) * len(size), "strides": ones})


@composite("conv_weight_gradient")
def _weight_gradient(x: Tensor, grad: Tensor, *, kernel: tuple[int, ...], **geometry: Unpack[Geometry]) -> Tensor:
    """For the convolution of `x` whose result has the gradient `grad`."""
    groups, channel_last, depth = geometry["groups"], geometry["channel_last"], x.ndim - 1
    batch = int(groups != 1)
    patches = _patches(x, kernel, spatial_sizes(grad, channel_last), geometry)
    patches = core.move_axes(patches, range(batch, batch + depth), range(batch + depth, patches.ndim))
    filters = core.contract(patches, _split_groups(_channels_last(grad, channel_last), groups), batch, depth)
    return core.transpose(_merge_groups(filters, groups), [depth, depth - 1, *range(depth - 1)])


@_conv.vjp
def _conv_vjp(
    grad: Tensor, out: Tensor, x: Tensor, weight: Tensor, *, size: Shape, **geometry: Unpack[Geometry]
) -> Gradients:
    return [
        lambda: transposed_conv(grad, weight, size=spatial_sizes(x, geometry["channel_last"]), **geometry),
        lambda: _weight_gradient(x, grad, kernel=tuple(_kernel(weight)), **geometry),
    ]


@transposed_conv.vjp
def _conv_transpose_vjp(
    grad: Tensor, out: Tensor, x: Tensor, weight: Tensor, *, size: Shape, **geometry: Unpack[Geometry]
) -> Gradients:
    return [
        lambda: _conv(grad, weight, size=spatial_sizes(x, geometry["channel_last"]), **geometry),
        lambda: _weight_gradient(grad, x, kernel=tuple(_kernel(weight)), **geometry),
    ]


def read_geometry(
    x: Tensor, weight: Tensor, stride: Ints, padding: Padding, dilation: Ints, groups: Size, channel_last: bool
) -> tuple[Geometry, list[Size], list[int]]:
    """The geometry, and for each spatial axis the total padding and the span of the kernel."""
    require_rank(weight, x.ndim, "weight")
    if weight.dtype is not x.dtype:
        raise located(DTypeError, f"x is {x.dtype.label} but weight is {weight.dtype.label}; they must have one dtype")
    kernel = _kernel(weight)
    if not isinstance(groups, Expr):  # As it is in an eager kernel that serves layers of several widths.
        groups = as_int(groups, "groups")
        if groups < 1 or (isinstance(weight.sizes[0], int) and weight.sizes[0] % groups):
            message = f"the first axis of weight, {weight.type}, cannot be split into {groups} groups"
            raise located(ArgumentError, message)
    strides, dilations = ints_per_axis(stride, len(kernel), "stride"), ints_per_axis(dilation, len(kernel), "dilation")
    before, after = read_padding(padding, spatial_sizes(x, channel_last), kernel, strides, channel_last)
    if isinstance(padding, str) and padding.upper() == "SAME":
        dilations = (1,) * len(kernel)  # Paddle's definition of "SAME".
    geometry = Geometry(before=before, strides=strides, dilations=dilations, groups=groups, channel_last=channel_last)
    return geometry, [a + b for a, b in zip(before, after, strict=True)], list(map(span, kernel, dilations))


def with_channels(x: Tensor, channels: Size, channel_last: bool) -> Tensor:
    shape = (*x.sizes[:-1], channels) if channel_last else (x.sizes[0], channels, *x.sizes[2:])
    return shaped(x, shape, "x, to match the channels of weight,")


def add_bias(y: Tensor, bias: Tensor | None, channel_last: bool) -> Tensor:
    if bias is None:
        return y
    axis = y.ndim - 1 if channel_last else 1
    if floating(bias, "bias").sizes in ((), (1,)):
        return y + bias
    return y + along(shaped(bias, [y.sizes[axis]], "bias"), axis, y.ndim)


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
    channel_last: bool,
) -> Tensor:
    geometry, paddings, spans = read_geometry(x, weight, stride, padding, dilation, groups, channel_last)
    x = with_channels(x, weight.sizes[1] * geometry["groups"], channel_last)
    padded = [size + extra for size, extra in zip(spatial_sizes(x, channel_last), paddings, strict=True)]
    x, size = count_windows(x, padded, spans, geometry["strides"])
    return add_bias(_conv(x, weight, size=size, **geometry), bias, channel_last)


@public()
@functools.partial(whole, size="groups")
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCL",
) -> Tensor:
    """`conv2d` for one spatial axis, in "NCL" or "NLC". `weight` is [out, in / groups, length]."""
    channel_last = is_channel_last(x, data_format, 1)
    return _convolve(x, weight, bias, stride, padding, dilation, groups, channel_last)


@public()
@functools.partial(whole, size="groups")
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """Cross-correlate images, in "NCHW" or "NHWC", with `weight` of shape [out, in / groups, height, width].

    `padding` is an int, one for each axis, (before, after) for each, "VALID" or "SAME". As in Paddle, "SAME" means
    a dilation of 1.
    """
    channel_last = is_channel_last(x, data_format, 2)
    return _convolve(x, weight, bias, stride, padding, dilation, groups, channel_last)


@public()
@functools.partial(whole, size="groups")
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
) -> Tensor:
    """`conv2d` for volumes, in "NCDHW" or "NDHWC". `weight` is [out, in / groups, depth, height, width]."""
    channel_last = is_channel_last(x, data_format, 3)
    return _convolve(x, weight, bias, stride, padding, dilation, groups, channel_last)


def _conv_nd(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    padding_algorithm: str | None = None,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    channel_dim: int = 1,
    op_type: str = "conv2d",
    use_cudnn: bool = True,
) -> Tensor:
    """Paddle's private form, which subclasses of its layers call. The last three arguments follow from the others."""
    padding = padding_algorithm if padding_algorithm in ("SAME", "VALID") else padding
    return (conv1d, conv2d, conv3d)[len(data_format) - 3](
        x, weight, bias, stride, padding, dilation, groups, data_format
    )


SAVED.update(dict.fromkeys([_conv, transposed_conv], other_factor))
