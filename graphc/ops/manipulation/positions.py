"""Arithmetic on positions: what masks, runs, sorted keys and flat offsets stand for, each in linear time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.ops.manipulation.arguments import as_operand, flat
from graphc.routines.selection import first_true_positions
from graphc.tracing import core
from graphc.tracing.bind import apply, current_frame
from graphc.tracing.composite import composite
from graphc.tracing.placement import card_of_tensor
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


def true_positions(mask: Tensor) -> Tensor:
    """The ascending flat offsets at which `mask` is true. How many there are is a run-time size."""
    if current_frame() is None and card_of_tensor(mask) is None:
        return core.constant(np.flatnonzero(mask.array).astype(np.int64, copy=False))
    mask = flat(mask)
    return first_true_positions(mask, count=as_size(core.reduce(core.cast(mask, DType.int64), "add")))


def histogram(bins: Tensor, length: Size) -> Tensor:
    """How often each of 0, ..., `length` - 1 occurs in `bins`."""
    return core.scatter(core.full([length], 0, DType.int64), core.full(bins.sizes, 1, DType.int64), bins, mode="add")


@composite("run_numbers")
def run_numbers(ends: Tensor, *, length: Size) -> Tensor:
    """For consecutive runs that end before these offsets, the run that each of `length` elements is in."""
    return core.cumulate(core.slice_axis(histogram(ends, length + 1), 0, 0, length), "add", 0)


def runs(counts: Tensor, length: Size) -> tuple[Tensor, Tensor]:
    """For consecutive runs of these lengths, whose sum is `length`: each element's run, and its position there."""
    ends = core.cumulate(counts, "add", 0)
    numbers = run_numbers(ends, length=length)
    return numbers, core.iota(length) - core.gather(ends - counts, numbers)


def run_starts(rows: Tensor) -> Tensor:
    """Whether each slice along axis 0 differs from the one before it."""
    steps = core.iota(rows.sizes[0])
    return (steps == 0) | core.reduce(rows != core.gather(rows, steps - 1), "max", range(1, rows.ndim))


def ravel_index(indices: Sequence[Tensor], shape: Sequence[Size]) -> Tensor:
    """The row-major offsets of these coordinates."""
    offsets = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        offsets = offsets * size + index
    return offsets


def unravel_index(offsets: Tensor, shape: Sequence[Size]) -> list[Tensor]:
    """The coordinates of these row-major offsets, one tensor for each axis."""
    indices = []
    for size in reversed(shape[1:]):
        quotient = apply(prim.floordiv, offsets, as_operand(size))
        indices.append(offsets - quotient * size)
        offsets = quotient
    return [offsets, *reversed(indices)]


def true_places(mask: Tensor) -> list[Tensor]:
    """The indices of the true elements, a vector for each axis."""
    return unravel_index(true_positions(mask), mask.sizes)
