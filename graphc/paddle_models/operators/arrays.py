"""Tensor arrays: lists where their lengths and indices are known, and packed into one tensor where they are not."""

from __future__ import annotations

from typing import Any, TypeAlias

import graphc
from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.sizes import Size
from graphc.ops.api import as_axis, checked_index
from graphc.ops.manipulation.arguments import as_integer, as_operand
from graphc.paddle_models.operators.registry import convert_each, converts
from graphc.paddle_models.values import Packed, integers, packed
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum
from graphc.tracing.folding import size_vector
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

Array: TypeAlias = "Packed | list[Tensor]"


def _length(array: Array) -> Size:
    return array.bounds.sizes[0] - 1 if isinstance(array, Packed) else len(array)


def _bound(array: Packed, position: Tensor) -> Size:
    return as_size(core.gather(array.bounds, position))


def _part(array: Packed, start: Tensor, stop: Tensor) -> Packed:
    first, count = as_size(start), as_size(stop - start)
    rows = core.slice_axis(array.rows, 0, offset := _bound(array, start), _bound(array, stop) - offset)
    return Packed(rows, core.slice_axis(array.bounds, 0, first, count + 1) - offset, array.rank)


def _joined(first: Packed, second: Packed) -> Packed:
    bounds = core.concat([first.bounds, second.bounds[1:] + first.rows.sizes[0]], 0)
    return Packed(core.concat([first.rows, second.rows], 0), bounds, first.rank)


@converts("array_read", "slice_array_dense")
def slice_array_dense(array: Array, index: Any) -> Tensor:
    (position,) = integers(index)
    if isinstance(array, list) and isinstance(position, int):
        return array[position]
    array = packed(array)
    at = checked_index(as_operand(position), _length(array))
    start = _bound(array, at)
    if array.rank == 0:
        return core.gather(array.rows, at)
    return core.slice_axis(array.rows, 0, start, _bound(array, at + 1) - start)


@converts("slice_array")
def slice_array(array: Array, starts: Any, ends: Any) -> Array:
    (start,), (end,) = integers(starts), integers(ends)
    if isinstance(array, list) and isinstance(start, int) and isinstance(end, int):
        return array[start:end]
    array = packed(array)
    length = _length(array)
    first, last = (
        graphc.where(k < 0, k + length, k).clip(0, as_operand(length)) for k in map(as_operand, (start, end))
    )
    return _part(array, minimum(first, last), last)


@converts("array_write")
def array_write(array: Array | None, x: Tensor, index: Tensor) -> Array:
    array, position = array or [], as_integer(index)
    if isinstance(array, list) and isinstance(position, int) and 0 <= position <= len(array):
        return [*array[:position], x, *array[position + 1 :]]
    if array == []:
        return [core.check(x, as_operand(position) != 0, "index", "index {} leaves a gap in the array", position)]
    array, new, length = packed(array), packed([x]), _length(array)
    if array.rank != new.rank:
        raise located(UnsupportedError, f"an array of elements of rank {array.rank} cannot take {x.type}")
    if not isinstance(position, Tensor) and position == length:
        return _joined(array, new)
    at, end = checked_index(as_operand(position), length + 1, negative=False), as_operand(length)
    return _joined(_joined(_part(array, as_operand(0), at), new), _part(array, minimum(at + 1, end), end))


@converts("array_pop")
def array_pop(array: Array, index: int) -> tuple[Array, Tensor]:
    before, after = slice_array(array, 0, index), slice_array(array, index + 1 or 2**62, 2**62)
    rest = (
        before + after
        if isinstance(before, list) and isinstance(after, list)
        else _joined(packed(before), packed(after))
    )
    return rest, slice_array_dense(array, index)


@converts("array_to_tensor")
def array_to_tensor(array: Array, axis: int, use_stack: bool = False) -> tuple[Tensor, Tensor]:
    """The second result has each element's size along the axis."""
    if isinstance(array, list):
        sizes = size_vector([1 if use_stack else x.sizes[axis] for x in array])
        return (graphc.stack if use_stack else graphc.concat)(array, axis), core.cast(sizes, DType.int32)
    rows, length, heights = array.rows, _length(array), core.cast(array.bounds[1:] - array.bounds[:-1], DType.int32)
    axis = as_axis(axis, array.rank + use_stack)
    if array.rank == 0 or (axis == 0 and not use_stack):
        return rows, heights
    height = core.reduce(core.pad_axis(heights, 0, 0, length + 1), "max")
    rows = core.check(rows, graphc.any(heights != height), "shape", "the array's elements differ in their first size")
    stacked = core.move_axes(core.reshape(rows, (length, as_size(height), *rows.sizes[1:])), [0], [axis])
    if use_stack:
        return stacked, core.full([length], 1, DType.int32)
    return stacked.flatten(axis, axis + 1), core.full([length], rows.sizes[axis], DType.int32)


convert_each(create_array=lambda dtype=None: [], array_length=lambda array: size_vector([_length(array)]))
