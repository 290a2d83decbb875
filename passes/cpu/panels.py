"""Turning each Contraction into nests: the left operand is read where it lies, the right one through panels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Shape, Size, atoms_of, ceil_div, product, stride_of, substitute
from graphc.graph.types import TensorType
from graphc.passes.cpu.dots import Dot, dot_for, plain_dot
from graphc.passes.cpu.schedule import step_along
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CACHE_LINE, PAGE, CpuTuning
from graphc.passes.lowering import fields
from graphc.passes.lowering.builder import Builder, point_of, provisional_axes
from graphc.passes.lowering.fields import Field, Point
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
from graphc.passes.plan.scalars import Buffer, Leaf, Role
from graphc.passes.plan.steps import (
    Access,
    Axis,
    Contraction,
    Control,
    Duty,
    Factor,
    Form,
    Matmul,
    Nest,
    Plan,
    Step,
    Store,
    axis,
    new_lineage,
    renamed,
)
from graphc.passes.target import Target


@dataclass(repr=False, frozen=True)
class TiledMatmul(Matmul):
    """K is a number of segments, each a run of steps. The left operand may have any layout that is linear within a run.

    The right one is read in panels a few vectors wide, and is linear in `step`, which counts through all runs. A
    step takes a group of neighbours from the left operand, and the same group as one word from the right.
    """

    panel: Axis
    step: Axis
    lane: Axis
    dot: Dot

    @property
    def products(self) -> Size:
        return self.depth * self.dot.group

    def term(self, left: str, right: str) -> str:
        return super().term(left, right) if self.dot.is_plain else f"dot_{self.dot.name}({left}, {right})"

    @property
    def segment(self) -> Axis:
        return self.summed[0]

    @property
    def run(self) -> Axis:
        return self.summed[1]

    @property
    def row_offset(self) -> Size:
        """Where a row of the left operand starts."""
        return substitute(self.left.offset, {self.segment: 0, self.run: 0})

    @property
    def width(self) -> int:
        """Of a panel: column = panel * width + lane."""
        assert isinstance(self.lane.extent, int)
        return self.lane.extent


def tiled(nest: Nest) -> TiledMatmul:
    assert isinstance(nest.matmul, TiledMatmul)
    return nest.matmul


def pack_panels(plan: Plan) -> None:
    updated = {buffer for step in plan.steps for buffer in step.writes}
    _pack_all(plan, plan.steps, lambda buffer: buffer.role in (Role.POOLED, Role.STATE) and buffer not in updated)


def _pack_all(plan: Plan, steps: list[Step], is_invariant: Callable[[Buffer], bool]) -> None:
    """`is_invariant` tells whether work on a Buffer alone will be hoisted out of these steps."""
    builder, varying = Builder(plan.target), dict[Buffer, bool]()  # Of each temporary that these steps fill.
    shared: dict[Hashable, Buffer] = {}  # A weight that several products use is packed once.

    def are_fixed(buffers: Sequence[Buffer]) -> bool:
        return all(not varying.get(buffer, not is_invariant(buffer)) for buffer in buffers)

    for step in steps:
        if isinstance(step, Contraction):
            _lower(builder, step, is_invariant, shared if are_fixed(step.right.buffers) else {})
            continue
        is_derived = isinstance(step, Nest) and are_fixed(step.reads)
        varying |= {buffer: varying.get(buffer, False) or not is_derived for buffer in step.writes}
        if isinstance(step, Control):
            for body in step.bodies:
                _pack_all(plan, body, _invariants_of(step, is_invariant))
        builder.steps.append(step)
    steps[:] = builder.steps


def _invariants_of(step: Control, outside: Callable[[Buffer], bool]) -> Callable[[Buffer], bool]:
    written = set(step.writes)
    return lambda buffer: buffer not in written if step.form is Form.LOOP else outside(buffer)


def panel_width(target: Target, dtype: DType, columns: Size) -> int:
    """The width of the register tile: the one that computes the fewest columns too many, weighed by its speed."""
    lanes = target.lanes(dtype)
    slowness = {2: 1.0, 3: 1.1, 1: 1.3} if target.vector_registers == 16 else {4: 1.0, 3: 1.05, 2: 1.15, 1: 1.5}
    if not isinstance(columns, int):
        return next(iter(slowness)) * lanes
    return lanes * min(slowness, key=lambda vectors: -(-columns // (vectors * lanes)) * vectors * slowness[vectors])


def tile_rows(target: Target, of: TiledMatmul) -> int:
    return tile_height(target, of.dtype, of.width)


def tile_height(target: Target, dtype: DType, width: int) -> int:
    """Enough sums to cover the latency of two FMA units, leaving registers for a panel's row and one element."""
    vectors = width // target.lanes(dtype)
    return 8 if vectors == 1 else min(6, (target.vector_registers - vectors - 1) // vectors)


def _as_field(factor: Factor, axes: tuple[Axis, ...]) -> Field:
    def at(point: Point) -> scalars.Scalar:
        return scalars.rebuild([factor.value], dict(zip(axes, point, strict=True)))[0]

    return Field(
        TensorType(factor.value.dtype, tuple(a.extent for a in axes)),
        at,
        origins=renamed(factor.origins, prim.contract.name, Duty.PACK),
    )


def _dense(builder: Builder, x: Field) -> Field:
    return fields.stored(builder.dense(x), x.type)


def _has_adjacent_groups(x: Field, group: int) -> bool:
    """Whether the last axis is stored innermost, as `narrow_products` asks for."""
    *others, whole, within = provisional_axes((*x.shape[:-1], x.shape[-1] // group, group))
    value = x.at([*point_of(others), whole.size * group + within.size])
    return value.op is Leaf.LOAD and step_along(value.offset, within) == 1


def _firsts(x: Field, shape: Shape, group: int) -> Field:
    """The first element of each group along the last axis."""
    return x._replace(type=TensorType(x.type.dtype, shape), at=lambda point: x.at([*point[:-1], point[-1] * group]))


def _words(y: Field, along: int, dot: Dot) -> Field:
    """Each group of neighbours along an axis as one integer."""
    size = dot.right.itemsize

    def part(point: Point, k: int) -> scalars.Scalar:
        number = y.at([*point[:along], point[along] * dot.group + k, *point[along + 1 :]])
        unsigned = scalars.node(prim.bitcast, DType.uint8, (number,)) if number.dtype is DType.int8 else number
        widened = scalars.node(prim.cast, dot.word, (unsigned,))
        return scalars.node(prim.shl, dot.word, (widened, scalars.constant(8 * size * k, dot.word))) if k else widened

    def at(point: Point) -> scalars.Scalar:
        parts = [part(point, k) for k in range(dot.group)]
        return functools.reduce(lambda low, high: scalars.node(prim.or_, dot.word, (low, high)), parts)

    shape = (*y.shape[:along], y.shape[along] // dot.group, *y.shape[along + 1 :])
    return y._replace(type=TensorType(dot.word, shape), at=at)


def _lower(
    builder: Builder, step: Contraction, is_invariant: Callable[[Buffer], bool], packed: dict[Hashable, Buffer]
) -> None:
    dtype, tuning = step.result.dtype, as_cpu(builder.target).tuning
    x = whole = _as_field(step.left, step.batch + step.rows + step.summed)
    y = _as_field(step.right, step.batch + step.summed + step.columns)
    groups = (step.batch, step.rows, step.summed, step.columns)
    outer, rows, summed, columns = (tuple(a.extent for a in group) for group in groups)
    dot = dot_for(builder.target, step.left.dtype, step.right.dtype) or plain_dot(dtype)
    if dot.group > 1:
        summed = (*summed[:-1], summed[-1] // dot.group)
        x = x if _has_adjacent_groups(x, dot.group) else _dense(builder, x)
        x, y = _firsts(x, outer + rows + summed, dot.group), _words(y, len(outer + summed) - 1, dot)
    axes = (axis(0, product(outer)), axis(1, product(rows)), axis(2, product(columns)))
    left = _left_operand(x, outer, rows, summed)
    if left is None:
        stored = builder.realized(x) if dot.group == 1 else _firsts(_dense(builder, whole), x.shape, dot.group)
        left = _left_operand(stored, outer, rows, summed)
    assert left is not None
    if dot.group == 1 and _thrashes(left[0], left[2], x, estimate(axes[2].extent), tuning):
        left = _left_operand(_dense(builder, x), outer, rows, summed) or left
    access, segment, run, order = left
    mapping = {axis(0, product(outer), "b"): axes[0].size, axis(0, product(rows), "m"): axes[1].size}
    access = Access(access.buffer, substitute(access.offset, mapping))  # type: ignore[arg-type]

    def element(entry: Size, at_segment: Size, at_run: Size, column: Size) -> scalars.Scalar:
        k = substitute(order, {segment: at_segment, run: at_run})
        return y.at([*unflatten(entry, outer), *unflatten(k, summed), *unflatten(column, columns)])

    width = panel_width(builder.target, dtype, axes[2].extent)
    panel, steps = axis(0, ceil_div(axes[2].extent, width), "panel"), axis(0, segment.extent * run.extent, "depth")
    lane = axis(0, width, "lane")
    source = element(axes[0].size, segment.size, run.size, axes[2].size)
    if _usable_in_place(source, axes, segment, run, width, is_invariant, tuning):
        start = substitute(source.offset, {segment: 0, run: steps.size, axes[2]: panel.size * width + lane.size})
        right = Access(source.detail, start)
    else:
        layout = (axes[0], panel, steps, lane)
        shape = (axes[0].extent, segment.extent, run.extent, axes[2].extent)
        if (key := (source, shape)) not in packed:
            packed[key] = builder.temporary(y.type.dtype, product(a.extent for a in layout))
            matrix = y._replace(type=TensorType(y.type.dtype, shape), at=lambda point: element(*point))
            _pack(builder, matrix, packed[key], width)
        right = Access(packed[key], flat_index(layout))
    store = Store(step.result, flat_index(axes), scalars.node(Leaf.MATMUL, dtype, offset=flat_index(axes)))
    matmul = TiledMatmul(dtype, access, right, (segment, run), panel, steps, lane, dot)
    origins = frozenset(o for o in step.left.origins | step.right.origins if o[0] in (prim.contract.name, Duty.VIEW))
    builder.steps.append(Nest(axes, (store,), origins, matmul, lineage=step.lineage))


def _left_operand(x: Field, outer: Shape, rows: Shape, summed: Shape) -> tuple[Access, Axis, Axis, Size] | None:
    """How to read `x` in place, if one can: the access, the axes of K, and the position that they stand for."""
    entry, row, ks = axis(0, product(outer), "b"), axis(0, product(rows), "m"), provisional_axes(summed)
    value = x.at([*unflatten(entry.size, outer), *unflatten(row.size, rows), *point_of(ks)])
    if value.op is not Leaf.LOAD or value.args:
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
    return PAGE // max(math.gcd(step * dtype.itemsize, PAGE), CACHE_LINE)


def _thrashes(left: Access, run: Axis, x: Field, columns: int, tuning: CpuTuning) -> bool:
    """Whether a transposed left operand would be evicted between panels, so often that copying it is cheaper."""
    step = stride_of(left.offset, run)
    if not isinstance(step, int) or step == 0 or estimate(x.type.numel) > estimate(left.buffer.count):
        return False
    places = _places_in_page(step, x.type.dtype)
    return columns >= 64 * places and min(estimate(run.extent), tuning.depth_block) >= places * tuning.resident_pages


def _usable_in_place(
    source: scalars.Scalar,
    axes: Sequence[Axis],
    segment: Axis,
    run: Axis,
    width: int,
    is_invariant: Callable[[Buffer], bool],
    tuning: CpuTuning,
) -> bool:
    """Whether the right operand already has whole panels, which will stay in the cache without being packed."""
    columns = axes[2].extent
    if source.op is not Leaf.LOAD or source.args or not isinstance(columns, int) or columns % width:
        return False
    offset, step = source.offset, stride_of(source.offset, run)
    if not all(is_linear(offset, a) for a in (segment, run, axes[2])) or stride_of(offset, axes[2]) != 1:
        return False
    if not isinstance(step, int) or (segment.extent != 1 and stride_of(offset, segment) != step * run.extent):
        return False
    if columns == width == step:
        return True
    if is_invariant(source.detail):
        return False
    places = _places_in_page(step, source.dtype)
    resident = min(estimate(segment.extent * run.extent), tuning.depth_block) <= places * tuning.resident_pages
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
    nest = Nest(loops, (store,), matrix.origins, feeds_matmul=True, padded_from=filled, lineage=new_lineage())
    builder.steps.append(collapse_axes(split_axes(nest)))
