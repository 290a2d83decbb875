"""Float32 scatter-adds and matrix products with so many terms that their kernels would lose digits."""

from __future__ import annotations

from collections.abc import Callable

from graphc.graph import primitives as prim
from graphc.graph.accuracy import AccuracyLimits
from graphc.graph.dtypes import DType
from graphc.graph.nodes import Op
from graphc.graph.sizes import Shape, Size, max_size, min_size, product
from graphc.tracing import core
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor


def may_be_long_sum(op: Op) -> bool:
    adds = op.attrs["mode"] == "add" if op.kind is prim.scatter else op.kind is prim.contract and op.attrs["depth"] > 0
    return adds and op.results[0].type.dtype is DType.float32


def accurate_sum(
    op: Op, inputs: Tensors, exceeds: Callable[[Size, int], bool | None], accuracy: AccuracyLimits
) -> Tensor | None:
    """The op in a form for very many terms, or None if it has few. `exceeds` gives None where only the run can tell."""
    if op.kind is prim.contract:
        x, y = inputs
        is_long = exceeds(y.sizes[op.attrs["batch"]], accuracy.deepest_product)
        return _contract_in_pieces(x, y, accuracy.deepest_product // 4, **op.attrs) if is_long else None
    x, updates = inputs[:2]
    if accuracy.is_crowded(x.count, updates.count):
        return _scatter_widened(*inputs)
    is_long = exceeds(product(_index_shape(*inputs)), accuracy.longest_chain)
    if is_long is None:
        return _scatter_either_way(*inputs, longest=accuracy.longest_chain)
    if not is_long:
        return None
    return (_scatter_widened if exceeds(x.count - updates.count, 0) is False else _scatter_in_float64)(*inputs)


def _scatter_widened(x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    wide = core.scatter(core.cast(x, DType.float64), core.cast(updates, DType.float64), *indices, mode="add")
    return core.cast(wide, x.dtype)


def _contract_in_pieces(x: Tensor, y: Tensor, length: int, *, batch: int, depth: int) -> Tensor:
    axis, count = x.ndim - depth, y.sizes[batch] // length

    def pieces(z: Tensor, axis: int) -> Tensor:
        shape = (*z.sizes[:axis], count, length, *z.sizes[axis + 1 :])
        return core.move_axes(core.reshape(core.slice_axis(z, axis, 0, count * length), shape), [axis], [batch])

    def rest(z: Tensor, axis: int) -> Tensor:
        return core.slice_axis(z, axis, count * length, z.sizes[axis] - count * length)

    whole = core.reduce(core.contract(pieces(x, axis), pieces(y, batch), batch + 1, depth), "add", [batch])
    return whole + core.contract(rest(x, axis), rest(y, batch), batch, depth)


def _index_shape(x: Tensor, updates: Tensor, *indices: Tensor) -> Shape:
    return updates.sizes[: updates.ndim - x.ndim + len(indices)]


def _scatter_in_float64(x: Tensor, updates: Tensor, *indices: Tensor, needed: Size = 1) -> Tensor:
    """Sum the updates of each place into the last of them, so that no wide copy of a large `x` is made."""
    shape, row = _index_shape(x, updates, *indices), x.sizes[len(indices) :]
    places = core.full((x.sizes[0] * needed, *x.sizes[1 : len(indices)]), 0, DType.int64)
    last = core.scatter(places, core.reshape(core.iota(product(shape)), shape), *indices, mode="set")
    nothing = core.full((product(shape), *row), -0.0, DType.float64)
    sums = core.scatter(nothing, core.cast(updates, DType.float64), core.gather(last, *indices), mode="add")
    return core.scatter(x, core.reshape(core.cast(sums, x.dtype), updates.sizes), *indices, mode="add")


def _scatter_either_way(x: Tensor, updates: Tensor, *indices: Tensor, longest: int) -> Tensor:
    """Both forms, of which one gets no updates. Unlike a branch, that leaves `x` to be updated in place."""
    shape = _index_shape(x, updates, *indices)
    is_long = min_size(max_size(product(shape) - longest, 0), 1)

    def first(count: Size) -> Tensors:
        return [core.slice_axis(z, 0, 0, count) for z in (updates, *(core.broadcast(i, shape) for i in indices))]

    x = core.scatter(x, *first(max_size(1 - is_long, 0) * shape[0]), mode="add")
    return _scatter_in_float64(x, *first(is_long * shape[0]), needed=is_long)
