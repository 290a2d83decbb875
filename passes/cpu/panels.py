"""Lowering a contraction to a Product: the left operand is read where it lies, the right one through panels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Shape, Size, atoms_of, ceil_div, product, stride_of, substitute
from graphc.graph.types import TensorType
from graphc.passes.lowering import fields
from graphc.passes.lowering.builder import Builder, point_of, provisional_axes
from graphc.passes.lowering.fields import Field
from graphc.passes.plan import scalars
from graphc.passes.plan.indexing import (
    collapse_axes,
    estimate,
    exact_quotient,
    flat_index,
    is_linear,
    memory_order,
    reindexed,
    split_axes,
    unflatten,
)
from graphc.passes.plan.scalars import Buffer
from graphc.passes.plan.steps import Access, Axis, Nest, Product, Store, axis
from graphc.passes.target import Target

DEPTH_BLOCK = 320  # Steps of K at a time: so much of a panel stays in L1 while the rows pass by.
_PAGE = 4096
_L2_PAGES = 128


def panel_width(target: Target, dtype: DType, columns: Size) -> int:
    """The width of the register tile: the one that computes the fewest columns too many, weighed by its speed."""
    lanes = target.lanes(dtype)
    slowness = {2: 1.0, 3: 1.1, 1: 1.3} if target.vector_registers == 16 else {4: 1.0, 3: 1.05, 2: 1.15, 1: 1.5}
    if not isinstance(columns, int):
        return next(iter(slowness)) * lanes
    return lanes * min(slowness, key=lambda vectors: -(-columns // (vectors * lanes)) * vectors * slowness[vectors])


def tile_rows(target: Target, of: Product) -> int:
    """Enough sums to cover the latency of two FMA units, leaving registers for a panel's row and one element."""
    vectors = of.width // target.lanes(of.dtype)
    return 8 if vectors == 1 else min(6, (target.vector_registers - vectors - 1) // vectors)


def lower_contraction(builder: Builder, type: TensorType, x: Field, y: Field, batch: int, depth: int) -> Field:
    outer, rows, summed = type.shape[:batch], x.shape[batch : x.type.rank - depth], x.shape[x.type.rank - depth :]
    columns = y.shape[batch + depth :]
    axes = (axis(0, product(outer)), axis(1, product(rows)), axis(2, product(columns)))
    left = _left_operand(x, outer, rows, summed) or _left_operand(builder.realized(x), outer, rows, summed)
    assert left is not None
    if _thrashes(left[0], left[2], x, estimate(axes[2].extent)):
        left = _left_operand(fields.stored(builder.dense(x), x.type), outer, rows, summed) or left
    access, segment, run, order = left
    mapping = {axis(0, product(outer), "b"): axes[0].size, axis(0, product(rows), "m"): axes[1].size}
    access = Access(access.buffer, substitute(access.offset, mapping))  # type: ignore[arg-type]

    def element(entry: Size, at_segment: Size, at_run: Size, column: Size) -> scalars.Scalar:
        k = substitute(order, {segment: at_segment, run: at_run})
        return y.at([*unflatten(entry, outer), *unflatten(k, summed), *unflatten(column, columns)])

    width = panel_width(builder.target, type.dtype, axes[2].extent)
    panel, steps = axis(0, ceil_div(axes[2].extent, width), "panel"), axis(0, segment.extent * run.extent, "depth")
    lane = axis(0, width, "lane")
    source = element(axes[0].size, segment.size, run.size, axes[2].size)
    if _usable_in_place(builder, source, axes, segment, run, width):
        start = substitute(source.offset, {segment: 0, run: steps.size, axes[2]: panel.size * width + lane.size})
        right = Access(source.detail, start)
    else:
        layout = (axes[0], panel, steps, lane)
        right = Access(builder.temporary(type.dtype, product(a.extent for a in layout)), flat_index(layout))
        shape = (axes[0].extent, segment.extent, run.extent, axes[2].extent)
        _pack(
            builder,
            y._replace(type=TensorType(type.dtype, shape), at=lambda point: element(*point)),
            right.buffer,
            width,
        )
    result = builder.temporary(type.dtype, type.numel)
    store = Store(result, flat_index(axes), scalars.node("product", type.dtype, offset=flat_index(axes)))
    builder.steps.append(
        Nest(axes, (store,), x.origins, Product(type.dtype, access, right, segment, run, panel, steps, lane))
    )
    return fields.stored(result, type)


def _left_operand(x: Field, outer: Shape, rows: Shape, summed: Shape) -> tuple[Access, Axis, Axis, Size] | None:
    """How to read `x` in place, if one can: the access, the axes of K, and the position that they stand for."""
    entry, row, ks = axis(0, product(outer), "b"), axis(0, product(rows), "m"), provisional_axes(summed)
    value = x.at([*unflatten(entry.size, outer), *unflatten(row.size, rows), *point_of(ks)])
    if value.op != "load" or value.args:
        return None
    # The second store only carries the logical position along through the loop transformations.
    probe = Nest(tuple(ks), (Store(value.detail, 0, value), Store(value.detail, flat_index(ks), value)), frozenset())
    probe = split_axes(probe)
    probe = collapse_axes(reindexed(probe, memory_order(probe.axes, [probe.stores[0].value.offset]), {}))
    offset, position = probe.stores[0].value.offset, probe.stores[1].offset
    if any(not atom.symbols.isdisjoint(probe.axes) and atom.symbols & {entry, row} for atom in atoms_of(offset)):
        return None
    straight = [a for a in reversed(probe.axes) if is_linear(offset, a)]
    if probe.axes and not straight:
        return None
    longest = max(straight, key=lambda a: min(estimate(a.extent), 32), default=axis(0, 1))
    others = [a for a in probe.axes if a is not longest]
    segment, run = axis(0, product(a.extent for a in others), "segment"), axis(0, longest.extent, "run")
    mapping = dict(
        zip([*others, longest], [*unflatten(segment.size, [a.extent for a in others]), run.size], strict=True)
    )
    return Access(value.detail, substitute(offset, mapping)), segment, run, substitute(position, mapping)  # type: ignore[arg-type]


def _places_in_page(step: int, dtype: DType) -> int:
    """Lines that lie at the same place in their pages compete for the same few cache sets."""
    return _PAGE // max(math.gcd(step * dtype.itemsize, _PAGE), 64)


def _thrashes(left: Access, run: Axis, x: Field, columns: int) -> bool:
    """Whether a transposed left operand would be evicted between panels, so often that copying it is cheaper."""
    step = stride_of(left.offset, run)
    if not isinstance(step, int) or step == 0 or estimate(x.type.numel) > estimate(left.buffer.count):
        return False
    places = _places_in_page(step, x.type.dtype)
    return columns >= 64 * places and min(estimate(run.extent), DEPTH_BLOCK) >= places * _L2_PAGES // 2


def _usable_in_place(
    builder: Builder, source: scalars.Scalar, axes: Sequence[Axis], segment: Axis, run: Axis, width: int
) -> bool:
    """Whether the right operand already has whole panels, which will stay in the cache without being packed."""
    columns = axes[2].extent
    if source.op != "load" or source.args or not isinstance(columns, int) or columns % width:
        return False
    offset, step = source.offset, stride_of(source.offset, run)
    if not all(is_linear(offset, a) for a in (segment, run, axes[2])) or stride_of(offset, axes[2]) != 1:
        return False
    if not isinstance(step, int) or (segment.extent != 1 and stride_of(offset, segment) != step * run.extent):
        return False
    if columns == width == step:
        return True
    if builder.is_invariant(source.detail):
        return False
    places = _places_in_page(step, source.dtype)
    resident = min(estimate(segment.extent * run.extent), DEPTH_BLOCK) <= places * _L2_PAGES // 2
    return estimate(axes[1].extent) <= 24 or (resident and estimate(axes[1].extent) <= 512)


def _pack(builder: Builder, matrix: Field, packed: Buffer, width: int) -> None:
    """Copy [batch, segment, run, column] into [batch, panel, segment, run, lane], with zeros past the last column."""
    entries, segments, steps, columns = matrix.shape
    axes = provisional_axes((entries, ceil_div(columns, width), segments, steps, width))
    entry, panel, segment, run, lane = point_of(axes)
    value = matrix.at([entry, segment, run, panel * width + lane])
    order = [axes[0], *memory_order(axes[1:-1], [item.offset for item in scalars.in_order([value])]), axes[-1]]
    filled = None if exact_quotient(columns, width) is not None else columns - panel * width
    loops, store = tuple(a for a in order if a.extent != 1), Store(packed, flat_index(axes), value)
    builder.steps.append(
        collapse_axes(split_axes(Nest(loops, (store,), matrix.origins, packs=True, filled_lanes=filled)))
    )
