"""Writing Fields to Buffers: each time, one loop nest, in the order that its memory suggests."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Shape, Size, product, stride_of, substitute
from graphc.graph.types import TensorType
from graphc.passes.lowering import fields
from graphc.passes.lowering.fields import Field, Point
from graphc.passes.plan.indexing import (
    collapse_axes,
    estimate,
    flat_index,
    has_unbounded_sum,
    is_linear,
    linear,
    may_exceed,
    memory_order,
    row_major,
    split_axes,
)
from graphc.passes.plan.scalars import Buffer, Leaf, Scalar, constant, in_order, node, storage
from graphc.passes.plan.steps import (
    Axis,
    Combine,
    Computed,
    Contraction,
    Factor,
    Nest,
    Step,
    Store,
    Strided,
    axis,
    new_lineage,
)
from graphc.passes.target import Target


def provisional_axes(shape: Shape, family: str = "p") -> list[Axis]:
    return [axis(position, extent, family) for position, extent in enumerate(shape)]


def point_of(axes: Sequence[Axis]) -> Point:
    return [a.size for a in axes]


def strides_in(order: Sequence[Axis], axes: Sequence[Axis]) -> Shape:
    """For each of `axes`, its stride in a dense buffer that is laid out in `order`."""
    strides = dict(zip(order, row_major([a.extent for a in order]), strict=True))
    return tuple(strides[a] for a in axes)


def _load_offsets(value: Scalar) -> list[Size]:
    return [item.offset for item in in_order([value]) if item.op is Leaf.LOAD]


def _nest(axes: Sequence[Axis], store: Store, x: Field, scatters: bool = False) -> Nest:
    nest = Nest(tuple(a for a in axes if a.extent != 1), (store,), x.origins, scatters=scatters, lineage=new_lineage())
    return collapse_axes(split_axes(nest))


def _terms_in_turn(order: Sequence[Axis], kept: Sequence[Axis]) -> Size:
    """The outermost axes are cut into short pieces by the threads' tasks, and the innermost ones sum in blocks."""
    loops = [a for a in order if a.extent != 1]
    places = [position for position, a in enumerate(loops) if a in kept] or [0]
    return product(a.extent for a in loops[places[0] : places[-1]] if a not in kept)


def _with_taps_inside(order: Sequence[Axis], kept: Sequence[Axis]) -> list[Axis]:
    """For a sum over a window's places, as a weight's gradient is: all the taps take one row of them in turn."""
    last = max((position for position, a in enumerate(order) if a not in kept and a.extent != 1), default=0)
    taps, places = [a for a in order[:last] if a in kept], [a for a in order if a not in kept]
    if estimate(product(a.extent for a in taps)) > estimate(product(a.extent for a in places)):
        return list(order)  # It is the sum over a large window's taps.
    return [*(a for a in order[:last] if a not in kept), *taps, *order[last:]]


class Builder:
    """Collects the steps of one Block."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.steps: list[Step] = []

    def temporary(self, dtype: DType, count: Size) -> Buffer:
        return Buffer(storage(dtype), count)

    def tensor(self, type: TensorType) -> Buffer:
        buffer = self.temporary(type.dtype, type.numel)
        buffer.shape = type.shape
        return buffer

    def assembled(self, type: TensorType, order: Sequence[int]) -> tuple[Buffer, Shape]:
        """A buffer for parts to be written into, and its strides."""
        strides = dict(zip(order, row_major([type.shape[axis] for axis in order]), strict=True))
        return self.tensor(type), tuple(strides[axis] for axis in range(type.rank))

    def add_nest(self, axes: Sequence[Axis], store: Store, x: Field, scatters: bool = False) -> None:
        self.steps.append(_nest(axes, store, x, scatters))

    def write(self, x: Field, buffer: Buffer, place: Callable[[Point], Size]) -> None:
        """Store each point of `x` at the offset that `place` gives for it."""
        if 0 not in x.shape:
            axes = provisional_axes(x.shape)
            value, offset = x.at(point_of(axes)), place(point_of(axes))
            order = memory_order([a for a in axes if a.extent != 1], [*_load_offsets(value), offset])
            # If it transposes, the two axes that run through memory go innermost, and no task shares their lines.
            order[:-1] = sorted(order[:-1], key=lambda a: stride_of(offset, a) == 1)
            self.add_nest(order, Store(buffer, offset, value), x)

    def layout_order(self, x: Field) -> list[int]:
        """The axes of `x` from outermost to innermost, as its operands lie in memory."""
        axes = provisional_axes(x.shape)
        offsets = _load_offsets(x.at(point_of(axes))) if 0 not in x.shape else []
        return [axes.index(a) for a in memory_order(axes, offsets)]

    def realized(self, x: Field) -> Field:
        """`x` in a buffer of its own, laid out like its operands: so a transposition upstream stays a view."""
        if 0 in x.shape:
            return x
        axes, buffer = provisional_axes(x.shape), self.tensor(x.type)
        value = x.at(point_of(axes))
        order = memory_order(axes, _load_offsets(value))
        self.add_nest(order, Store(buffer, flat_index(order), value), x)
        return fields.stored(buffer, x.type, strides_in(order, axes))

    def dense(self, x: Field) -> Buffer:
        """A buffer that holds exactly `x`, in row-major order."""
        axes = provisional_axes(x.shape)
        value = x.at(point_of(axes)) if 0 not in x.shape else None
        if value and value.op is Leaf.LOAD and value.offset == flat_index(axes) and value.detail.count == x.type.numel:
            return value.detail  # type: ignore[no-any-return]
        buffer = self.tensor(x.type)
        self.write(x, buffer, lambda point: linear(point, row_major(x.shape)))
        return buffer

    def strided(self, x: Field) -> Strided:
        axes = provisional_axes(x.shape)
        value = x.at(point_of(axes)) if 0 not in x.shape else None
        if value and value.op is Leaf.LOAD and not value.args and all(is_linear(value.offset, a) for a in axes):
            start = substitute(value.offset, dict.fromkeys(axes, 0))
            return Strided(value.detail, x.type, start, tuple(stride_of(value.offset, a) for a in axes))
        return Strided(self.dense(x), x.type, 0, row_major(x.shape))

    def computed(self, x: Field) -> Computed:
        axes = provisional_axes(x.shape)
        value = constant(0, x.type.dtype) if 0 in x.shape else x.at(point_of(axes))
        return Computed(x.type, tuple(axes), value)

    def reduced(self, type: TensorType, x: Field, mode: Combine, dropped: Sequence[int]) -> Field:
        axes = provisional_axes(x.shape)
        value = x.at(point_of(axes))
        order = memory_order(axes, _load_offsets(value))
        kept = [a for position, a in enumerate(axes) if position not in dropped]
        layout = [a for a in order if a in kept]
        if x.is_windowed and may_exceed(_terms_in_turn(order, kept), self.target.accuracy.longest_sum):
            order = _with_taps_inside(order, kept)
        buffer = self.temporary(value.dtype, type.numel)
        nest = _nest(order, Store(buffer, flat_index(layout), value, mode), x)
        is_short = not may_exceed(_terms_in_turn(order, kept), self.target.accuracy.longest_sum)
        is_short = is_short and not (nest.axes and has_unbounded_sum(nest, nest.axes[0].extent))
        if mode is Combine.ADD and type.dtype is DType.float32 and not is_short:
            value, buffer = node(prim.cast, DType.float64, (value,)), self.temporary(DType.float64, type.numel)
            nest = _nest(order, Store(buffer, flat_index(layout), value, mode), x)
        buffer.shape, buffer.reductions = type.shape, [where for name, where in x.origins if name == prim.reduce.name]
        self.steps.append(nest)
        result = fields.stored(buffer, TensorType(value.dtype, type.shape), strides_in(layout, kept))
        return result if value.dtype is type.dtype else fields.elementwise(prim.cast, type, [result], {})

    def contracted(self, type: TensorType, x: Field, y: Field, batch: int, depth: int) -> Field:
        split = x.type.rank - depth
        shapes = (type.shape[:batch], x.shape[batch:split], x.shape[split:], y.shape[batch + depth :])
        outer, rows, summed, columns = (tuple(provisional_axes(*pair)) for pair in zip(shapes, "bmkc", strict=True))
        left = Factor(x.at(point_of(outer + rows + summed)), x.origins, x.type.dtype)
        right = Factor(y.at(point_of(outer + summed + columns)), y.origins, y.type.dtype)
        result = self.tensor(type)
        self.steps.append(Contraction(result, outer, rows, summed, columns, left, right, new_lineage()))
        return fields.stored(result, type)
