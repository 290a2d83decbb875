"""Activations, convolutions and pooling on the entries of sparse tensors."""

from __future__ import annotations

import math
from typing import cast

from graphc.graph.errors import ShapeError, UnsupportedError, located
from graphc.nn import functional as F
from graphc.nn.functional.windows import Ints, Padding, ints_per_axis
from graphc.ops.api import as_axis
from graphc.ops.manipulation.arguments import with_shape
from graphc.ops.manipulation.scattering import combine_at
from graphc.sparse.entries import Entries, add_up, distinct
from graphc.sparse.nn.windows import Sliding, pixels_of
from graphc.sparse.tensor import SparseTensor, named, require_sparse
from graphc.sparse.unary import mapped
from graphc.tracing import core
from graphc.tracing.precision import floating
from graphc.tracing.tensor import Tensor

__all__ = ["conv2d", "conv3d", "leaky_relu", "max_pool3d", "relu", "relu6", "softmax", "subm_conv2d", "subm_conv3d"]


def relu(x: SparseTensor, name: str | None = None) -> SparseTensor:
    """`relu` of each stored value."""
    return mapped(x, F.relu, name)


def relu6(x: SparseTensor, name: str | None = None) -> SparseTensor:
    """`relu6` of each stored value."""
    return mapped(x, F.relu6, name)


def leaky_relu(x: SparseTensor, negative_slope: float = 0.01, name: str | None = None) -> SparseTensor:
    """`leaky_relu` of each stored value."""
    return mapped(x, lambda values: F.leaky_relu(values, negative_slope), name)


def softmax(x: SparseTensor, axis: int = -1, name: str | None = None) -> SparseTensor:
    """The softmax over the entries that are stored along an axis. The others take no part, and stay zero."""
    require_sparse(x)
    axis, entries = as_axis(axis, x.ndim), x.entries().coalesce()
    indices, values = entries.indices, floating(entries.values)
    if axis >= len(indices):
        return named(x.from_entries(entries._replace(values=F.softmax(values, axis - len(indices) + 1))), name)
    found, lines = distinct([*indices[:axis], core.zeros_like(indices[axis]), *indices[axis + 1 :]], x.sizes)
    lowest = core.full((*found[0].sizes, *values.sizes[1:]), -math.inf, values.dtype)
    weights = (values - core.gather(combine_at(lowest, core.detach(values), lines, mode="max"), lines)).exp()
    shares = weights / core.gather(add_up(weights, [lines], found[0].sizes), lines)
    return named(x.from_entries(entries._replace(values=shares)), name)


def convolve(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Padding,
    dilation: Ints,
    groups: int,
    data_format: str,
    *,
    rank: int,
    keeps_entries: bool,
) -> SparseTensor:
    pixels = pixels_of(x, rank, data_format)
    if groups != 1:
        raise located(UnsupportedError, f"groups={groups} is not supported")
    if weight.ndim != rank + 2 or not all(isinstance(size, int) for size in weight.sizes):
        raise located(
            ShapeError, f"the weight must be [*kernel, in, out], of {rank + 2} fixed sizes, not {weight.type}"
        )
    *kernel, channels, filters = cast("tuple[int, ...]", weight.sizes)
    pixels = pixels._replace(values=with_shape(pixels.values, (pixels.values.sizes[0], channels), "the values"))
    strides, dilations = ints_per_axis(stride, rank, "stride"), ints_per_axis(dilation, rank, "dilation")
    if keeps_entries:
        sliding, windows = Sliding.centred(pixels, kernel, dilations), pixels.indices
    else:
        sliding = Sliding.over(pixels, kernel, strides, dilations, padding)
        windows = sliding.occupied(pixels)
    values = F.linear(sliding.contents(pixels, windows, 0).flatten(1), weight.flatten(0, rank), bias)
    return x.from_entries(Entries(windows, values, (x.sizes[0], *sliding.counts, filters), coalesced=True))


def conv2d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    name: str | None = None,
) -> SparseTensor:
    """Convolution with a `weight` of [h, w, in, out]. The result has an entry for each window that holds one."""
    given = weight, bias, stride, padding, dilation, groups, data_format
    return named(convolve(x, *given, rank=2, keeps_entries=False), name)


def conv3d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> SparseTensor:
    """`conv2d` over three axes."""
    given = weight, bias, stride, padding, dilation, groups, data_format
    return named(convolve(x, *given, rank=3, keeps_entries=False), name)


def subm_conv2d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    key: str | None = None,
    name: str | None = None,
) -> SparseTensor:
    """`conv2d` at the entries of `x` alone. As in Paddle, the stride is always 1 and the padding half a window."""
    given = weight, bias, stride, padding, dilation, groups, data_format
    return named(convolve(x, *given, rank=2, keeps_entries=True), name)


def subm_conv3d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
    key: str | None = None,
    name: str | None = None,
) -> SparseTensor:
    """`subm_conv2d` over three axes."""
    given = weight, bias, stride, padding, dilation, groups, data_format
    return named(convolve(x, *given, rank=3, keeps_entries=True), name)


def max_pool3d(
    x: SparseTensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> SparseTensor:
    """The largest of the entries in each window that holds one. Zeros that are not stored take no part."""
    pixels, kernel = pixels_of(x, 3, data_format), ints_per_axis(kernel_size, 3, "kernel_size")
    strides = kernel if stride is None else ints_per_axis(stride, 3, "stride")
    sliding = Sliding.over(pixels, kernel, strides, (1, 1, 1), padding, ceil_mode)
    windows = sliding.occupied(pixels)
    values = sliding.contents(pixels._replace(values=floating(pixels.values)), windows, -math.inf).max(1)
    return named(x.from_entries(Entries(windows, values, (x.sizes[0], *sliding.counts, x.sizes[-1]), True)), name)
