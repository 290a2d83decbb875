"""Pooling: a reduction over each window of an image."""

from __future__ import annotations

import math
from typing import Unpack

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import max_size
from graphc.nn.functional.maxima import max_pool, max_pool_mask
from graphc.nn.functional.support import along, as_float
from graphc.nn.functional.windows import (
    Ints,
    Padding,
    Pool,
    count_windows,
    embed,
    ints_per_axis,
    is_channel_last,
    pool_windows,
    read_padding,
    spatial_axes,
    spatial_sizes,
)
from graphc.ops.api import public
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import widen, widened, working_dtype
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

__all__ = ["avg_pool1d", "avg_pool2d", "avg_pool3d", "lp_pool1d", "lp_pool2d", "max_pool1d", "max_pool2d", "max_pool3d"]


def _read_pool(
    x: Tensor, kernel_size: Ints, stride: Ints | None, padding: Padding, ceil_mode: bool, data_format: str, rank: int
) -> tuple[Tensor, Pool]:
    """`x` checked to hold a window, and the pool's description."""
    channel_last = is_channel_last(x, data_format, rank)
    sizes = spatial_sizes(x, channel_last)
    kernel = ints_per_axis(kernel_size, len(sizes), "kernel_size")
    strides = kernel if stride is None else ints_per_axis(stride, len(sizes), "stride")
    if ceil_mode and isinstance(padding, str) and padding.upper() == "VALID":
        raise located(ArgumentError, 'padding="VALID" keeps whole windows only, so ceil_mode must be False')
    before, after = read_padding(padding, sizes, kernel, strides, channel_last)
    padded = [a + size + b for a, size, b in zip(before, sizes, after, strict=True)]
    x, size = count_windows(x, padded, kernel, strides, ceil_mode)
    return x, Pool(kernel=kernel, size=size, before=before, strides=strides, channel_last=channel_last)


def _maxima(x: Tensor, pool: Pool, return_mask: bool) -> Tensor | tuple[Tensor, Tensor]:
    if return_mask and pool["channel_last"]:
        raise located(ArgumentError, "return_mask needs a data_format with the channels first")
    largest = max_pool(x, **pool)
    return (largest, max_pool_mask(x, largest, **pool)) if return_mask else largest


@public()
@whole
def max_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Tensor | tuple[Tensor, Tensor]:
    """The maximum of each window. `ceil_mode` keeps a last window that is only partly filled.

    `return_mask` also returns where each first maximum is, as the int32 `row * width + column`.
    """
    return _maxima(*_read_pool(x, kernel_size, stride, padding, ceil_mode, data_format, 2), return_mask)


@public()
@whole
def max_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`max_pool2d` along the last axis of [N, C, L]."""
    return _maxima(*_read_pool(x, kernel_size, stride, padding, ceil_mode, "NCL", 1), return_mask)


@public()
@whole
def max_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
) -> Tensor | tuple[Tensor, Tensor]:
    """`max_pool2d` for volumes, in "NCDHW" or "NDHWC"."""
    return _maxima(*_read_pool(x, kernel_size, stride, padding, ceil_mode, data_format, 3), return_mask)


@composite("avg_pool")
@widened
def _avg_pool(x: Tensor, *, exclusive: bool, **pool: Unpack[Pool]) -> Tensor:
    spread, axes = pool_windows(x, pool, 0)
    return core.reduce(spread, "add", axes) / _window_sizes(x, exclusive, pool)


@_avg_pool.vjp
def _avg_pool_vjp(grad: Tensor, out: Tensor, x: Tensor, *, exclusive: bool, **pool: Unpack[Pool]) -> Gradients:
    """One axis at a time: the derivative of the windows themselves would hold each element once for each of them."""
    shares = widen(grad) / _window_sizes(x, exclusive, pool)
    for i, axis in enumerate(spatial_axes(x, pool["channel_last"])):
        length, stride, before, size = pool["kernel"][i], pool["strides"][i], pool["before"][i], x.sizes[axis]
        if length == stride:
            around = shares.sizes[:axis], shares.sizes[axis + 1 :]
            repeated = core.broadcast(
                core.insert_axes(shares, [axis + 1]), (*around[0], shares.sizes[axis], length, *around[1])
            )
            shares = core.reshape(repeated, (*around[0], shares.sizes[axis] * length, *around[1]))
            shares = embed(shares, range(axis, axis + 1), [-before], [size], [1], 0)
        else:
            canvas = max_size(size, 1) + length - 1
            spread = embed(shares, range(axis, axis + 1), [length - 1 - before], [canvas], [stride], 0)
            shares = core.slice_axis(core.reduce(core.window(spread, axis, length), "add", [axis + 1]), axis, 0, size)
    return [shares]


saves(_avg_pool)


def _window_sizes(x: Tensor, exclusive: bool, pool: Pool) -> Tensor:
    divisor = core.scalar(1, DType.int64)
    for i, axis in enumerate(spatial_axes(x, pool["channel_last"])):
        starts = along(core.iota(pool["size"][i]), axis, x.ndim) * pool["strides"][i] - pool["before"][i]
        margin = 0 if exclusive else pool["before"][i]  # As in Paddle, the leading padding counts for both ends.
        low, high = -margin, x.sizes[axis] + margin
        divisor = divisor * maximum(minimum(starts + pool["kernel"][i], high) - maximum(starts, low), 1)
    return core.cast(divisor, working_dtype(x.dtype))


def _means(x: Tensor, pool: Pool, exclusive: bool, divisor_override: float | None) -> Tensor:
    average = _avg_pool(x, exclusive=bool(exclusive), **pool)
    if divisor_override is None:
        return average
    if as_float(divisor_override, "divisor_override") == 0:
        raise located(ArgumentError, "divisor_override must not be zero")
    return average * (math.prod(pool["kernel"]) / divisor_override)


@public()
@whole
def avg_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """The mean of each window. With `exclusive`, padding is not counted.

    `divisor_override` multiplies that mean by the kernel's area over it.
    """
    return _means(*_read_pool(x, kernel_size, stride, padding, ceil_mode, data_format, 2), exclusive, divisor_override)


@public()
@whole
def avg_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """`avg_pool2d` along the last axis of [N, C, L]."""
    return _means(*_read_pool(x, kernel_size, stride, padding, ceil_mode, "NCL", 1), exclusive, None)


@public()
@whole
def avg_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """`avg_pool2d` for volumes, in "NCDHW" or "NDHWC"."""
    return _means(*_read_pool(x, kernel_size, stride, padding, ceil_mode, data_format, 3), exclusive, divisor_override)


@composite("lp_pool")
@widened
def _lp_pool(x: Tensor, *, p: float, **pool: Unpack[Pool]) -> Tensor:
    powers, axes = pool_windows(x if p == 1 else x * x if p == 2 else x**p, pool, 0)
    total = core.reduce(powers, "add", axes)
    if p <= 1:
        return total if p == 1 else total ** (1 / p)
    # The root's slope is infinite at 0, which a window of zeros after a ReLU would turn into NaN.
    return select(total == 0, 0, select(total == 0, 1, total) ** (1 / p))


def _norms(x: Tensor, pool: Pool, norm_type: float) -> Tensor:
    if (p := as_float(norm_type, "norm_type")) == 0:
        raise located(ArgumentError, "norm_type must not be zero")
    return max_pool(x, **pool) if p == math.inf else _lp_pool(x, p=p, **pool)


def _padding_and_ceil_mode(padding: Padding, ceil_mode: bool) -> tuple[Padding, bool]:
    """A bool in the place of the padding is `ceil_mode`, as in PyTorch's order of arguments."""
    return (0, padding) if isinstance(padding, bool) else (padding, ceil_mode)


@public()
@whole
def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
) -> Tensor:
    """`lp_pool2d` along one axis, in "NCL" or "NLC"."""
    padding, ceil_mode = _padding_and_ceil_mode(padding, ceil_mode)
    return _norms(*_read_pool(x, kernel_size, stride, padding, ceil_mode, data_format, 1), norm_type)


@public()
@whole
def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` of each window, where `p` is `norm_type`. Infinity gives the maximum."""
    padding, ceil_mode = _padding_and_ceil_mode(padding, ceil_mode)
    return _norms(*_read_pool(x, kernel_size, stride, padding, ceil_mode, data_format, 2), norm_type)
