"""Joining tensors, and cutting one into parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.sizes import Shape, Size, total
from graphc.ops.api import as_axis, as_int, public
from graphc.ops.manipulation.arguments import as_integers, as_operand, as_tensors, with_shape
from graphc.ops.manipulation.packed import Packed, packed_form
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.composite import composite
from graphc.tracing.folding import size_vector
from graphc.tracing.symbolic import as_size
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Tensor
from graphc.tracing.views import along, viewed


def existing_axis(x: Tensor, axis: Any) -> int:
    if x.ndim == 0:
        raise located(ShapeError, "a 0-d tensor has no axis to join or cut along")
    return as_axis(axis, x.ndim)


def _listed(parts: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [parts] if isinstance(parts, Tensor) else list(parts)


@public(method=True, synonyms=["cat", "concatenate"], aliases={"tensors": "x"})
def concat(x: Sequence[Tensor], axis: int | Tensor = 0) -> Tensor:
    """Join tensors of one dtype along an existing axis."""
    if packed := packed_form(x):
        return packed.concatenated(axis)
    parts = as_tensors(x)
    return core.concat(parts, existing_axis(parts[0], axis))


@public(method=True, aliases={"tensors": "x"})
def stack(x: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape and dtype along a new axis."""
    if packed := packed_form(x):
        return packed.stacked(axis)
    parts = as_tensors(x)
    return core.stack(*parts, axis=as_axis(axis, parts[0].ndim + 1))


def array_to_tensor(array: Packed | list[Tensor], axis: int, use_stack: bool = False) -> tuple[Tensor, Tensor]:
    """A tensor array's elements joined, and the size that each has along the axis there."""
    if isinstance(array, list):
        whole = (stack if use_stack else concat)(array, axis)
        return whole, size_vector([1 if use_stack else x.sizes[axis] for x in array])
    if use_stack or array.rank == 0:
        return array.stacked(axis if use_stack else 0), core.full([array.length], 1, DType.int64)
    axis = as_axis(axis, array.rank)
    sizes = core.full([array.length], array.rows.sizes[axis], DType.int64) if axis else array.heights
    return array.concatenated(axis), sizes


def _equal_sections(length: Size, count: int) -> list[Size]:
    if count <= 0 or (isinstance(length, int) and length % count):
        raise located(ShapeError, f"cannot cut a size of {length} into {count} equal parts")
    return [length // count] * count


def _given_sections(length: Size, sections: Any) -> list[Size]:
    asked = as_integers(sections)
    if any(isinstance(size, Tensor) for size in asked):
        rest = as_operand(length - 1) - sum(map(as_operand, asked))  # Right where one of them is the -1.
        asked = [select(size == -1, rest, size) if isinstance(size, Tensor) else size for size in asked]
    sizes = [as_size(size) for size in asked]
    resolved = [length - total(sizes) - 1 if size == -1 else size for size in sizes]
    excess = total(resolved) - length
    negative = any(isinstance(size, int) and size < 0 for size in resolved)
    if sizes.count(-1) > 1 or negative or (isinstance(excess, int) and excess) or not sizes:
        raise located(ShapeError, f"cannot cut a size of {length} into the sections {sizes}")
    return resolved


@public(method=True)
def split(x: Tensor, num_or_sections: int | Sequence[Any], axis: int | Tensor = 0) -> list[Tensor]:
    """Cut `x` along an axis: into a number of equal parts, or into parts of the given sizes, one of which may be -1."""
    axis = existing_axis(x, axis)
    if isinstance(num_or_sections, list | tuple) or getattr(num_or_sections, "ndim", 0) > 0:
        sections = _given_sections(x.sizes[axis], num_or_sections)
    else:
        sections = _equal_sections(x.sizes[axis], as_int(num_or_sections, "num_or_sections"))
    whole = with_shape(x, (*x.sizes[:axis], total(sections), *x.sizes[axis + 1 :]), "the tensor to split")
    return _listed(_split(whole, axis=axis, sections=tuple(sections)))


@composite("split")
def _split(x: Tensor, *, axis: int, sections: Shape) -> tuple[Tensor, ...]:
    start: Size = 0
    parts = []
    for section in sections:
        parts.append(core.slice_axis(x, axis, start, section))
        start = start + section
    return tuple(parts)


@_split.vjp
def _split_vjp(grads: Any, outs: Any, x: Tensor, *, axis: int, sections: Shape) -> list[Tensor]:
    return [core.concat(_listed(grads), axis)]


@public(method=True)
def chunk(x: Tensor, chunks: int, axis: int | Tensor = 0) -> list[Tensor]:
    """Cut `x` along an axis into `chunks` equal parts."""
    return split(x, chunks, axis)


@public(method=True, view=True)
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """The slices of `input` along an axis of fixed size, each without that axis."""
    parts, position = unstack(input, axis), existing_axis(input, axis)

    def shared(index: int, part: Tensor) -> Tensor:
        def compute(x: Tensor) -> Tensor:
            return part if x is input else core.reshape(core.slice_axis(x, position, index, 1), part.sizes)

        return viewed(input, compute, lambda layout: along(layout, position, index, 1).reshaped(part.sizes))

    return [shared(index, part) for index, part in enumerate(parts)]


@public(method=True)
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """The inverse of `stack`. `num` is the size of the axis, which is needed where that is known only at run time."""
    axis = existing_axis(x, axis)
    count = x.sizes[axis] if num is None else as_int(num, "num")
    if not isinstance(count, int):
        raise located(ArgumentError, f"the number of parts must be fixed, but axis {axis} of {x.type} is not")
    x = with_shape(x, (*x.sizes[:axis], count, *x.sizes[axis + 1 :]), f"a tensor of {count} parts")
    return core.unbind(x, axis)


saves(_split)
