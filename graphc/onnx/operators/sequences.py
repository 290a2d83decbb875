"""Sequences and optionals. Both exist only while a model is imported: what is left are their tensors."""

from __future__ import annotations

from collections.abc import Callable

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, OutOfRangeError, UnsupportedError, located
from graphc.graph.sizes import ceil_div, min_size, total
from graphc.onnx import operands
from graphc.onnx.operands import NOTHING, Items, Value
from graphc.onnx.operators.registry import converts
from graphc.ops.api import as_axis, at_most, checked_index
from graphc.ops.manipulation.arguments import Integer, as_integer, as_operand
from graphc.tracing import core
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


@converts("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Items:
    return Items.of([])


@converts("SequenceConstruct")
def sequence_construct(*tensors: Tensor) -> Items:
    return Items.of(tensors)


@converts("SequenceLength")
def sequence_length(items: Items) -> Tensor:
    return core.scalar(items.length, DType.int64)


def _checked(position: int, length: int, room: int = 0) -> int:
    if not -length <= position < length + room:
        raise located(OutOfRangeError, f"position {position} is out of range for a sequence of {length} tensors")
    return position + length * (position < 0)


def _place(position: Tensor, length: int, room: int = 0) -> int:
    number = as_integer(position)
    if not isinstance(number, int):
        raise located(UnsupportedError, "a position at which a sequence changes must be known when the model is loaded")
    return _checked(number, length, room)


@converts("SequenceAt")
def sequence_at(items: Items, position: Tensor) -> Tensor:
    number = as_integer(position)
    if isinstance(number, int) and isinstance(items.length, int):
        return items.at(_checked(number, items.length))
    return items.at(as_integer(checked_index(as_operand(number), items.length, "position")))


@converts("SequenceInsert")
def sequence_insert(items: Items, x: Tensor, position: Tensor | None = None) -> Items:
    tensors = items.tensors()
    tensors.insert(len(tensors) if position is None else _place(position, len(tensors), room=1), x)
    return Items.of(tensors)


@converts("SequenceErase")
def sequence_erase(items: Items, position: Tensor | None = None) -> Items:
    tensors = items.tensors()
    del tensors[_checked(-1, len(tensors)) if position is None else _place(position, len(tensors))]
    return Items.of(tensors)


@converts("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> Items:
    """Equal pieces are cut when they are asked for, so their number may be a run-time size."""
    axis = as_axis(axis, x.ndim)
    size = x.sizes[axis]
    if split is not None and split.ndim:
        lengths = operands.sizes(split)
        x = at_most(x, size, total(lengths), "the axis has size {}, but the parts add up to {}")
        return Items.of([core.slice_axis(x, axis, total(lengths[:i]), length) for i, length in enumerate(lengths)])
    step = 1 if split is None else as_size(split)

    def piece(position: Integer) -> Tensor:
        start = as_size(position) * step
        part = core.slice_axis(x, axis, start, 1 if step == 1 else min_size(step, size - start))
        return part if keepdims or split is not None else core.reshape(part, x.sizes[:axis] + x.sizes[axis + 1 :])

    return Items(ceil_div(size, step), piece)


@converts("ConcatFromSequence")
def concat_from_sequence(items: Items, *, axis: int, new_axis: int) -> Tensor:
    tensors = items.tensors()
    if not tensors:
        raise located(ArgumentError, "the sequence is empty")
    axis = as_axis(axis, tensors[0].ndim + bool(new_axis))
    return core.stack(*tensors, axis=axis) if new_axis else core.concat(tensors, axis)


@converts("SequenceMap")
def sequence_map(items: Items, *others: Value, body: Callable[..., list[Tensor]], outputs: int) -> list[Items]:
    first = items.tensors()
    columns = [other.tensors() if isinstance(other, Items) else [other] * len(first) for other in others]
    rows = [body(*row) for row in zip(first, *columns, strict=True)]
    return [Items.of([row[i] for row in rows]) for i in range(outputs)]


@converts("Optional")
def optional(x: Value | None = None, *, type: object = None) -> Value:
    return NOTHING if x is None else x


@converts("OptionalHasElement")
def optional_has_element(x: Value | None = None) -> Tensor:
    return core.scalar(x is not None and x is not NOTHING, DType.bool)


@converts("OptionalGetElement")
def optional_get_element(x: Value) -> Value:
    if x is NOTHING:
        raise located(ArgumentError, "the optional is empty")
    return x
