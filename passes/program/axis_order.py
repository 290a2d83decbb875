"""A forecast of how lowering lays out each value, so that one that leaves a Program need not be transposed for it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphc.graph import primitives as prim
from graphc.graph.nodes import Op, Value
from graphc.passes.plan.indexing import estimate

Order = tuple[int, ...]  # Axes, from the outermost in memory to the innermost.
CONVOLUTIONS = [
    "conv",
    "conv_transpose",
    "conv_weight_gradient",
]  # A back end chooses their method while they are whole.
_KEEPING = (prim.flip, prim.slice_, prim.pad, prim.concat, prim.check, prim.anew)


def axis_orders(ops: Iterable[Op]) -> dict[Value, Order]:
    """For those results of these primitives that are not row-major. A wrong forecast costs a copy."""
    orders: dict[Value, Order] = {}
    for op in ops:
        if op.kind is prim.transpose or op.kind.name in CONVOLUTIONS or not orders.keys().isdisjoint(op.inputs):
            order = _order(op, orders)
            long = [axis for axis in order if op.results[0].type.shape[axis] != 1]
            if long != sorted(long):
                orders[op.results[0]] = order
    return orders


def _order(op: Op, orders: Mapping[Value, Order]) -> Order:
    if len(op.results) != 1:
        return ()
    x, shape = op.inputs[0], op.results[0].type.shape
    order = orders.get(x, tuple(range(x.type.rank)))
    if op.kind is prim.transpose:
        return tuple(op.attrs["perm"].index(axis) for axis in order)
    if op.kind.name in CONVOLUTIONS:
        return () if op.attrs["channel_last"] else (0, *range(2, len(shape)), 1)
    if op.kind in _KEEPING:
        return order
    if getattr(op.kind, "elementwise", False):
        largest = max(op.inputs, key=lambda value: (estimate(value.type.numel), value in orders))
        return orders.get(largest, ()) if largest.type.rank == len(shape) else ()
    if op.kind is prim.reduce:
        kept = [axis for axis in range(x.type.rank) if axis not in op.attrs["axes"]]
        return tuple(kept.index(axis) for axis in order if axis in kept)
    if op.kind is prim.window:
        split = op.attrs["axis"]
        return tuple(new for axis in order for new in ((axis, axis + 1) if axis == split else (axis + (axis > split),)))
    if op.kind is prim.reshape:  # Only one that adds or drops axes of size 1.
        old, new = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (x.type.shape, shape))
        if [x.type.shape[axis] for axis in old] == [shape[axis] for axis in new]:
            units = [axis for axis in range(len(shape)) if axis not in new]
            return (*units, *(new[old.index(axis)] for axis in order if axis in old))
    return ()
