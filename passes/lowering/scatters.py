"""A scatter as a copy of its target and a nest that updates the copy, in the layout that its operands have.

The op indexes the first axes. One along any other axis is that between two transpositions, which so stay views.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.types import TensorType
from graphc.passes.lowering import fields
from graphc.passes.lowering.builder import Builder, point_of, provisional_axes
from graphc.passes.lowering.fields import Field
from graphc.passes.plan.indexing import estimate, linear
from graphc.passes.plan.steps import Combine, Copy, Store


def scattered(builder: Builder, x: Field, updates: Field, indices: Sequence[Field], combine: Combine | None) -> Field:
    indexed, counted = len(indices), updates.type.rank - x.type.rank + len(indices)
    # A target that is only being made follows the updates, unless it is the larger, as a table's gradient is.
    if x.streams or estimate(x.type.numel) > estimate(updates.type.numel):
        order = builder.layout_order(x)
    else:
        order = _with_first_replaced(builder.layout_order(updates), counted, indexed)
    in_order = TensorType(x.type.dtype, tuple(x.shape[axis] for axis in order))
    source = builder.dense(fields.view(prim.transpose, in_order, x, {"perm": order}))
    # Rows gathered from `x` are read before any is written, so that the copy below can turn out to be needless.
    if source in builder.computed(updates).buffers:
        updates = builder.realized(updates)
    (buffer, strides), axes = builder.assembled(x.type, order), provisional_axes(updates.shape)
    builder.steps.append(Copy(buffer, source))
    offset = linear(fields.indexed_point(x.shape, indices, point_of(axes)), strides)
    loops = [axes[position] for position in _with_first_replaced(order, indexed, counted)]
    builder.add_nest(loops, Store(buffer, offset, updates.at(point_of(axes)), combine), updates, scatters=True)
    return fields.stored(buffer, x.type, strides)


def _with_first_replaced(order: Sequence[int], old: int, new: int) -> list[int]:
    """The same order for a tensor with `new` first axes in place of `old`. They stand where the last of those did."""
    others = [axis - old + new for axis in order if axis >= old]
    place = max((position + 1 - old for position, axis in enumerate(order) if axis < old), default=0)
    return [*others[:place], *range(new), *others[place:]]
