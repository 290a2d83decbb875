"""Tensor arrays: lists where their lengths and indices are known, and packed into one tensor where they are not."""

from __future__ import annotations

from typing import Any, TypeAlias

import graphc
from graphc.graph.dtypes import DType
from graphc.ops.manipulation import joining
from graphc.ops.manipulation.arguments import as_integer, as_operand
from graphc.ops.manipulation.packed import Packed
from graphc.paddle_models.operators.registry import convert_each, converts
from graphc.paddle_models.values import integers
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum
from graphc.tracing.folding import size_vector
from graphc.tracing.tensor import Tensor

Array: TypeAlias = "Packed | list[Tensor]"


@converts("array_read", "slice_array_dense")
def slice_array_dense(array: Array, index: Any) -> Tensor:
    (position,) = integers(index)
    return array[position] if isinstance(array, list) and isinstance(position, int) else Packed.of(array).item(position)


@converts("slice_array")
def slice_array(array: Array, starts: Any, ends: Any) -> Array:
    (start,), (end,) = integers(starts), integers(ends)
    if isinstance(array, list) and isinstance(start, int) and isinstance(end, int):
        return array[start:end]
    length = (array := Packed.of(array)).length
    first, last = (
        graphc.where(k < 0, k + length, k).clip(0, as_operand(length)) for k in map(as_operand, (start, end))
    )
    return array.part(minimum(first, last), last)


@converts("array_write")
def array_write(array: Array | None, x: Tensor, index: Tensor) -> Array:
    array, position = array or [], as_integer(index)
    if isinstance(array, list) and isinstance(position, int) and 0 <= position <= len(array):
        return [*array[:position], x, *array[position + 1 :]]
    if array == []:
        return [core.check(x, as_operand(position) != 0, "index", "index {} leaves a gap in the array", position)]
    return Packed.of(array).written(position, x)


@converts("array_pop")
def array_pop(array: Array, index: int) -> tuple[Array, Tensor]:
    before, after = slice_array(array, 0, index), slice_array(array, index + 1 or 2**62, 2**62)
    if isinstance(before, list) and isinstance(after, list):
        return before + after, slice_array_dense(array, index)
    return Packed.of(before) + Packed.of(after), slice_array_dense(array, index)


@converts("array_to_tensor")
def array_to_tensor(array: Array, axis: int, use_stack: bool = False) -> tuple[Tensor, Tensor]:
    whole, sizes = joining.array_to_tensor(array, axis, use_stack)
    return whole, core.cast(sizes, DType.int32)


@converts("array_length")
def array_length(array: Array) -> Tensor:
    return size_vector([array.length if isinstance(array, Packed) else len(array)])


convert_each(create_array=lambda dtype=None: [])
