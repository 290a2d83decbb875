"""What was done to attention's keys and values that would make a copy of them, and that its kernel can do without."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.nodes import Value
from graphc.graph.sizes import Shape
from graphc.tracing import core
from graphc.tracing.bind import read
from graphc.tracing.composite import Composite
from graphc.tracing.tensor import Tensor

_LONGEST_WALK = 32


def constant_of(x: Tensor) -> float | None:
    """The only element of a float tensor, if it is known and finite."""
    op = x.value.producer
    array = x.array if x.is_eager else op.attrs["value"] if op and op.kind is prim.constant else None
    return float(array.item()) if array is not None and array.size == 1 and math.isfinite(array.item()) else None


def scale_moved_left(query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """The kernel computes its queries, but reads keys where they lie."""
    op = key.value.producer
    if op is None or op.kind is not prim.mul or key.graph_value.has_own_stop or query.dtype is not key.dtype:
        return query, key
    unscaled, factor = map(Tensor, op.inputs)
    is_scale = factor.count == 1 and unscaled.type == key.type
    return (query * core.reshape(factor, ()), unscaled) if is_scale else (query, key)


def _outline(shape: Shape) -> tuple[int, int]:
    """What can be compared of two counts of elements before their run-time sizes are unified."""
    fixed = [size for size in shape if isinstance(size, int)]
    return math.prod(fixed), len(shape) - len(fixed)


def group_size(matrices: Tensor) -> int:
    """How many consecutive heads are one head, repeated by a broadcast whose axis was then merged away.

    It only decides how the axis of the heads is split, so a wrong guess changes no result.
    """
    value, axis, operands = read(matrices), matrices.ndim - 3, dict[Value, Value]()
    for _ in range(_LONGEST_WALK if axis >= 0 else 0):
        if value in operands:
            value = operands[value]
            continue
        op, shape = value.producer, value.type.shape
        if op is None or not op.inputs:
            break
        source = op.inputs[0].type.shape
        if isinstance(op.kind, Composite):
            body = op.kind.body([operand.type for operand in op.inputs], op.attrs)
            operands.update(zip(body.params, op.inputs, strict=True))
            value = body.results[value.index]
            continue
        if op.kind is prim.transpose:
            axis = op.attrs["perm"][axis]
        elif op.kind is prim.reshape:
            inner = _outline(shape[axis + 1 :])
            axis = next((a for a in range(len(source)) if _outline(source[a + 1 :]) == inner), -1)
        elif op.kind is prim.broadcast:
            size, heads, axis = shape[axis], matrices.sizes[-3], axis - len(shape) + len(source)
            if axis < 0 or source[axis] == 1:
                return size if isinstance(size, int) and size and size != heads and heads % size == 0 else 1
        elif op.kind not in (prim.identity, prim.check):
            break
        if axis < 0:
            break
        value = op.inputs[0]
    return 1
