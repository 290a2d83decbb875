"""Sliding windows over the spatial axes of a batch of images: what convolution and pooling have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, TypedDict

import numpy as np

from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Shape, Size, ceil_div, max_size
from graphc.nn.functional.support import one_of, require_rank
from graphc.ops.api import as_int, at_most
from graphc.tracing import core
from graphc.tracing.precision import floating
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import Tensor

Ints: TypeAlias = "int | Sequence[int]"
Padding: TypeAlias = "str | int | Sequence[int] | Sequence[Sequence[int]]"

FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def read_format(x: Tensor, data_format: str, rank: int) -> bool:
    """Check `x` against its format, which has `rank` spatial axes, and tell whether the channels are last."""
    require_rank(x, len(one_of(data_format, FORMATS[rank], "data_format")))
    return data_format == FORMATS[rank][1]


def is_channel_last(x: Tensor, data_format: str, rank: int) -> bool:
    """`read_format`, for an op that computes on the elements."""
    return read_format(floating(x), data_format, rank)


def spatial_axes(x: Tensor, channel_last: bool) -> range:
    return range(1, x.ndim - 1) if channel_last else range(2, x.ndim)


def spatial_sizes(x: Tensor, channel_last: bool) -> Shape:
    return tuple(x.sizes[axis] for axis in spatial_axes(x, channel_last))


def per_axis(value: Any, count: int, what: str) -> list[Any]:
    """One item for each spatial axis, from a sequence of them or from one for all."""
    items = value.tolist() if isinstance(value, np.ndarray) else value
    items = list(items) if isinstance(items, list | tuple) else [items] * count
    if len(items) != count:
        raise located(ArgumentError, f"{what} needs one value for each of the {count} spatial axes, not {value}")
    return items


def ints_per_axis(value: Any, count: int, what: str, lowest: int = 1) -> tuple[int, ...]:
    numbers = tuple(as_int(item, what) for item in per_axis(value, count, what))
    if min(numbers) < lowest:
        raise located(ArgumentError, f"{what} must be at least {lowest}, not {value}")
    return numbers


def read_sizes(value: Any, count: int, what: str) -> Shape:
    """A size for each spatial axis. Each may be a tensor, or all of them one."""
    sizes = as_shape(value)
    single = len(sizes) == 1 and not isinstance(value, list | tuple)
    return tuple(per_axis(sizes[0] if single else sizes, count, what))


def read_padding(
    padding: Padding, sizes: Shape, kernel: Sequence[int], strides: Sequence[int], channel_last: bool
) -> tuple[Shape, Shape]:
    """The padding before and after each spatial axis.

    It is given as "VALID", "SAME", one int, one for each axis, a flat (before, after) for each, or a nested pair
    for every axis of the tensor.
    """
    count = len(sizes)
    if isinstance(padding, str):
        if one_of(padding.upper(), ("SAME", "VALID"), "padding") == "VALID":
            return (0,) * count, (0,) * count
        totals = [max_size((ceil_div(n, s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, kernel, strides, strict=True)]
        return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    flat: Any = padding
    if isinstance(flat, list | tuple) and any(isinstance(pair, list | tuple) for pair in flat):
        pairs = [list(pair) if isinstance(pair, list | tuple) else [] for pair in flat]
        if [len(pair) for pair in pairs] != [2] * (count + 2) or pairs[0] + pairs[-1 if channel_last else 1] != [0] * 4:
            raise located(ArgumentError, f"padding {padding} must be a pair per axis, and zero for batch and channels")
        flat = [number for pair in (pairs[1:-1] if channel_last else pairs[2:]) for number in pair]
    if isinstance(flat, list | tuple) and len(flat) == 2 * count:
        numbers = ints_per_axis(flat, 2 * count, "padding", lowest=0)
        return numbers[::2], numbers[1::2]
    numbers = ints_per_axis(flat, count, "padding", lowest=0)
    return numbers, numbers


def span(length: int, dilation: int) -> int:
    return (length - 1) * dilation + 1


def count_windows(
    x: Tensor, padded: Sequence[Size], spans: Sequence[int], strides: Sequence[int], ceil_mode: bool = False
) -> tuple[Tensor, Shape]:
    """`x`, checked to hold at least one window on each axis, and how many it holds."""
    counts = []
    for size, extent, stride in zip(padded, spans, strides, strict=True):
        room = size + (stride - 1 if ceil_mode else 0)
        if isinstance(room, int) and 0 < room < extent < room + stride:
            room = extent  # Paddle's division truncates, so a window that sticks out by less than a stride counts.
        if x.count != 0:  # An empty image may have no windows.
            x = at_most(x, extent, room, "a window that spans {} does not fit in the padded size {}")
        counts.append((room - extent) // stride + 1 if x.count != 0 else max_size((room - extent) // stride + 1, 0))
    return x, tuple(counts)


def embed(
    x: Tensor, axes: range, starts: Sequence[Size], sizes: Sequence[Size], steps: Sequence[int], fill: Any
) -> Tensor:
    """Place `x` on a canvas of `sizes` along `axes`. What lies outside it, also before a negative start, is cut off."""
    all_starts: list[Size] = [0] * x.ndim
    all_steps, shape = [1] * x.ndim, list(x.sizes)
    for axis, start, size, step in zip(axes, starts, sizes, steps, strict=True):
        all_starts[axis], all_steps[axis] = max_size(start, 0), step
        shape[axis] = all_starts[axis] + max_size(size - start, (x.sizes[axis] - 1) * step + 1)
    x = core.pad(x, all_starts, shape, all_steps, fill)
    for axis, start, size in zip(axes, starts, sizes, strict=True):
        x = core.slice_axis(x, axis, all_starts[axis] - start, size)
    return x


def windows(
    x: Tensor,
    axes: range,
    kernel: Sequence[int],
    counts: Shape,
    before: Shape,
    strides: Sequence[int],
    dilations: Sequence[int],
    fill: Any = 0,
) -> Tensor:
    """Replace each of `axes` by two: the `counts` windows, and the `kernel` positions in each."""
    whole = [1 if count == 0 else count for count in counts]  # The primitive needs room for a window.
    sizes = [(n - 1) * s + span(k, d) for n, k, s, d in zip(whole, kernel, strides, dilations, strict=True)]
    x = embed(x, axes, before, sizes, [1] * len(axes), fill)
    for position in reversed(range(len(axes))):
        x = core.window(x, axes[position], kernel[position], strides[position], dilations[position])
        x = core.slice_axis(x, axes[position], 0, counts[position])
    return x


def kernel_axes(axes: range) -> range:
    """Where the positions inside a window are, in the result of `windows`."""
    return range(axes[0] + 1, axes[0] + 2 * len(axes), 2)


class Pool(TypedDict):
    kernel: tuple[int, ...]
    size: Shape
    before: Shape
    strides: tuple[int, ...]
    channel_last: bool


def pool_windows(x: Tensor, pool: Pool, fill: Any) -> tuple[Tensor, tuple[int, ...]]:
    """The windows, and the axes that run over each."""
    axes = spatial_axes(x, pool["channel_last"])
    spread = windows(x, axes, pool["kernel"], pool["size"], pool["before"], pool["strides"], [1] * len(axes), fill)
    return spread, tuple(kernel_axes(axes))
