"""Operators that read, write or find elements by their positions."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.nn.functional.support import along, one_of
from graphc.onnx import operands
from graphc.onnx.operators.registry import converts
from graphc.ops import manipulation
from graphc.ops.api import as_axis, checked_index
from graphc.ops.manipulation.arguments import flat
from graphc.ops.manipulation.gathering import coordinates, pick_along_axis, take_on_axis
from graphc.ops.manipulation.positions import true_positions, unravel_index
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import eagerly
from graphc.tracing.precision import widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


def _scatter(x: Tensor, updates: Tensor, indices: Sequence[Tensor], reduction: str) -> Tensor:
    if one_of(reduction, ("none", "add", "mul", "max", "min", "mean"), "reduction") != "mean":
        return core.scatter(x, updates, *indices, mode="set" if reduction == "none" else reduction)
    wide = widen(x).dtype if x.dtype.is_float else DType.int64 if x.dtype.itemsize < 8 else x.dtype
    total = core.scatter(core.cast(x, wide), core.cast(updates, wide), *indices, mode="add")
    count = core.scatter(core.full(x.sizes, 1, wide), core.full(updates.sizes, 1, wide), *indices, mode="add")
    return core.cast(total / count if wide.is_float else total // count, x.dtype)


@converts("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = as_axis(axis, x.ndim)
    size = x.sizes[axis]
    if operands.is_constant(indices) and isinstance(size, int) and abs(indices.array).max(initial=0) < size:
        with eagerly():
            indices = checked_index(indices, size)
        return take_on_axis(x, indices, axis)
    return take_on_axis(x, checked_index(indices, size), axis)


@converts("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return manipulation.take_along_axis(x, indices, axis, broadcast=False)


@converts("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = [core.positions(indices.sizes[:-1], axis) for axis in range(batch_dims)]
    indexed = core.move_axes(x, range(batch_dims), range(x.ndim - batch_dims, x.ndim))
    return core.gather(x, *batch, *coordinates(indexed, indices))


@converts("Scatter", "ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Tensor:
    axis = as_axis(axis, x.ndim)
    where = [indices if other == axis else core.positions(indices.sizes, other) for other in range(x.ndim)]
    return _scatter(x, updates, list(map(checked_index, where, x.sizes)), reduction)


@converts("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if indices.sizes[-1] == 0:  # An empty index stands for the whole tensor.
        everywhere = core.full(indices.sizes[:-1], 0, DType.int64)
        return core.reshape(_scatter(core.insert_axes(x, [0]), updates, [everywhere], reduction), x.sizes)
    return _scatter(x, updates, coordinates(x, indices), reduction)


@converts("TensorScatter")
def tensor_scatter(cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str) -> Tensor:
    axis = as_axis(axis, cache.ndim)
    *outer, steps = (core.positions(update.sizes[: axis + 1], other) for other in range(axis + 1))
    steps = steps if starts is None else steps + along(starts, 0, axis + 1)
    if one_of(mode, ("linear", "circular"), "mode") == "circular":
        steps = steps % cache.sizes[axis]
    return core.scatter(cache, update, *outer, checked_index(steps, cache.sizes[axis], negative=False), mode="set")


@converts("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (flat(x), 0) if axis is None else (x, as_axis(axis, x.ndim))
    return take_on_axis(x, checked_index(true_positions(condition), x.sizes[axis]), axis)


@converts("NonZero")
def non_zero(x: Tensor) -> Tensor:
    offsets = core.insert_axes(true_positions(core.cast(x, DType.bool)), [0])
    return core.concat(unravel_index(offsets, x.sizes), 0) if x.ndim else core.slice_axis(offsets, 0, 0, 0)


@converts("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    """The result is sorted, which is also a valid answer where that is not asked for."""
    axis, count = as_axis(axis, x.ndim), as_size(k)
    if count == 0:
        return [core.slice_axis(part, axis, 0, 0) for part in (x, core.full(x.sizes, 0, DType.int64))]
    return list(manipulation.topk(x, count, axis, bool(largest)))  # type: ignore[arg-type]


@converts("Unique")
def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> list[Tensor]:
    x, axis = (flat(x), 0) if axis is None else (x, as_axis(axis, x.ndim))
    distinct, first, inverse, counts = manipulation.unique(x, True, True, True, axis)
    if sorted:
        return [distinct, first, inverse, counts]
    order = manipulation.argsort(first)
    renumbered = core.gather(manipulation.argsort(order), inverse)
    return [take_on_axis(distinct, order, axis), core.gather(first, order), renumbered, core.gather(counts, order)]


@converts("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    steps = core.positions(x.sizes, time_axis)
    last = along(checked_index(lengths, x.sizes[time_axis] + 1, "length", negative=False), batch_axis, x.ndim) - 1
    return pick_along_axis(x, select(steps <= last, last - steps, steps), axis=time_axis)
