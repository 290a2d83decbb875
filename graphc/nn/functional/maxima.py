"""The maxima of windows, whose gradient goes to the first element that has it."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Shape, ceil_div, product
from graphc.nn.functional.support import along
from graphc.nn.functional.windows import Pool, pool_windows, spatial_axes, spatial_sizes, windows
from graphc.ops.manipulation.arguments import cast_counts
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.composite import composite
from graphc.tracing.reference import neutral
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

_NO_POSITION = 2**31 - 1


def numbered(shape: Shape, axes: Sequence[int]) -> Tensor:
    """0, 1, 2, ... in row-major order over `axes`, with size 1 on the others."""
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    # The count itself must fit too, so that no position is `_NO_POSITION`.
    return cast_counts(core.reshape(core.iota(product(sizes)), sizes), product(sizes), DType.int32)


def first_position(x: Tensor, largest: Tensor, positions: Tensor, axes: Sequence[int]) -> Tensor:
    found = (x == core.insert_axes(largest, axes)) | (x != x)
    return core.reduce(select(found, positions, _NO_POSITION), "min", axes)


@composite("first_max")
def first_max(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    """The maximum, whose gradient goes to the first element that has it rather than to all."""
    return core.reduce(x, "max", axes)


@first_max.vjp
def _first_max_vjp(grad: Tensor, out: Tensor, x: Tensor, *, axes: tuple[int, ...]) -> Gradients:
    positions = numbered(x.sizes, axes)
    first = core.insert_axes(first_position(x, out, positions, axes), axes)
    return [select(positions == first, core.insert_axes(grad, axes), 0)]


@composite("max_pool")
def max_pool(x: Tensor, **pool: Unpack[Pool]) -> Tensor:
    return functools.reduce(_pooled, _passes(x, pool), x)


@max_pool.vjp
def _max_pool_vjp(grad: Tensor, out: Tensor, x: Tensor, **pool: Unpack[Pool]) -> Gradients:
    passes = _passes(x, pool)
    stages = [*itertools.accumulate(passes[:-1], _pooled, initial=x), out]
    for own, (operand, largest) in reversed(list(zip(passes, itertools.pairwise(stages), strict=True))):
        spread, axes = pool_windows(operand, own, -math.inf)
        first = first_position(spread, largest, numbered(spread.sizes, axes), axes)
        grad = _handed_back(grad, first, spatial_sizes(operand, own["channel_last"]), own)
    return [grad]


def _pooled(x: Tensor, pool: Pool) -> Tensor:
    spread, axes = pool_windows(x, pool, neutral("max", x.dtype))
    return core.reduce(spread, "max", axes)


def _passes(x: Tensor, pool: Pool) -> list[Pool]:
    """Large windows that overlap go one axis at a time. From the last on, that finds the same first maximum."""
    kernel, strides, sizes = pool["kernel"], pool["strides"], spatial_sizes(x, pool["channel_last"])
    if math.prod(kernel) <= 2 * sum(length * math.prod(strides[:axis]) for axis, length in enumerate(kernel)):
        return [pool]

    def along_one(axis: int) -> Pool:
        return Pool(
            kernel=tuple(length if k == axis else 1 for k, length in enumerate(kernel)),
            size=sizes[:axis] + pool["size"][axis:],
            before=tuple(before if k == axis else 0 for k, before in enumerate(pool["before"])),
            strides=tuple(stride if k == axis else 1 for k, stride in enumerate(strides)),
            channel_last=pool["channel_last"],
        )

    return [along_one(axis) for axis in reversed(range(len(kernel)))]


def _handed_back(grad: Tensor, first: Tensor, sizes: Shape, pool: Pool) -> Tensor:
    """Each element's sum of `grad` over the windows that have it at their tap `first`.

    The elements of one stride lie in the same few windows, so this reads those, and stores nothing for each tap.
    """
    axes, ones = spatial_axes(grad, pool["channel_last"]), [1] * len(sizes)
    # Padding that is known only at run time is computed too, and cut off.
    leads = [before if isinstance(before, int) else 0 for before in pool["before"]]
    crops = list(map(operator.sub, pool["before"], leads))
    counts = tuple(map(ceil_div, map(operator.add, sizes, crops), pool["strides"]))
    nearby = list(map(_windows_near, pool["kernel"], pool["strides"], leads))
    taps, is_tap = np.zeros((), np.int32), np.ones((), bool)
    for near, length, stride, lead in zip(nearby, pool["kernel"], pool["strides"], leads, strict=True):
        own = (np.arange(stride) + lead - stride * np.array(near)[:, None])[None].astype(np.int32)
        taps, is_tap = np.add.outer(taps * length, own), np.logical_and.outer(is_tap, (own >= 0) & (own < length))

    def around(x: Tensor) -> Tensor:
        """Each spatial axis becomes three: the strides, the windows near one, and its elements."""
        x = windows(x, axes, list(map(len, nearby)), counts, tuple(-near[0] for near in nearby), ones, ones)
        return core.insert_axes(x, range(axes[0] + 2, axes[0] + 3 * len(axes), 3))

    table = along(core.constant(np.where(is_tap, taps, -1)), axes[0], grad.ndim + 2 * len(axes))
    shares = select(around(first) == table, around(grad), 0)
    total = core.reduce(shares, "add", range(axes[0] + 1, axes[0] + 3 * len(axes), 3))
    whole = map(operator.mul, counts, pool["strides"])
    total = core.reshape(total, (*grad.sizes[: axes[0]], *whole, *grad.sizes[axes[-1] + 1 :]))
    for axis, crop, size in zip(axes, crops, sizes, strict=True):
        total = core.slice_axis(total, axis, crop, size)
    return total


def _windows_near(length: int, stride: int, before: int) -> range:
    """Those that may hold an element of the first stride."""
    return range(-((length - 1 - before) // stride), (stride - 1 + before) // stride + 1)


@composite("max_pool_mask")
def max_pool_mask(x: Tensor, largest: Tensor, **pool: Unpack[Pool]) -> Tensor:
    spread, axes = pool_windows(x, pool, -math.inf)
    positions, _ = pool_windows(numbered(x.sizes, spatial_axes(x, pool["channel_last"])), pool, _NO_POSITION)
    first = first_position(spread, largest, positions, axes)
    return select(first == _NO_POSITION, -1, first)
