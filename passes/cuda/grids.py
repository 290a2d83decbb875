"""A nest on its own, as a grid of blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.graph.sizes import Size, ceil_div, max_size, min_size, product, stride_of
from graphc.passes.cuda.sweeps import Sweep, in_flight, is_streamed, vectorized
from graphc.passes.cuda.target import WARP, GpuTuning, power_of_two
from graphc.passes.plan.indexing import estimate, flat_index, is_linear, regrouped, reindexed
from graphc.passes.plan.scalars import Buffer, Leaf, Scalar, load
from graphc.passes.plan.steps import Access, Axis, Duty, Nest, Store

_MOST_TURNED = 4  # Operands. Their tiles fit shared memory in any dtype.


class Grid(NamedTuple):
    """A block has one tile of the kept positions, and one of `splits` parts of the summed ones."""

    sweep: Sweep
    splits: Size = 1

    @property
    def threads(self) -> int:
        return self.sweep.kept.threads * self.sweep.summed.threads

    @property
    def tiles(self) -> Size:
        return ceil_div(self.sweep.kept.axis.extent, self.sweep.kept.step)

    def __str__(self) -> str:
        return f"{self.sweep}{'' if self.splits == 1 else ', split among blocks'}"


class Transposition(NamedTuple):
    """A block reads a tile of the `turned` loads along one axis, and goes through it along the other."""

    nest: Nest
    turned: tuple[Scalar, ...]
    read: Axis
    written: Axis
    tile: tuple[int, int]  # Of those two.

    def __str__(self) -> str:
        return f"tiles of {self.tile[0]} of {self.read} by {self.tile[1]} of {self.written}, through shared memory"


def _unit_axis(offset: Size, axes: Sequence[Axis]) -> Axis | None:
    return next((a for a in reversed(axes) if stride_of(offset, a) in (1, -1) and is_linear(offset, a)), None)


def written_axis(nest: Nest) -> Axis | None:
    stores = (store for store in nest.stores if not store.combine)
    return next(filter(None, (_unit_axis(store.offset, nest.axes) for store in stores)), None)


def _run_from(unit: Axis, offsets: Sequence[Size], axes: Sequence[Axis]) -> list[Axis]:
    """A short axis and those that go on from it in memory, outermost first. A tile takes them as one."""
    run = [unit]
    while isinstance(length := product(a.extent for a in run), int) and length < WARP:
        following = (
            a
            for a in axes
            if a not in run and all(is_linear(x, a) and stride_of(x, a) == length * stride_of(x, unit) for x in offsets)
        )
        if (outer := next(following, None)) is None:
            break
        run.insert(0, outer)
    return run


def with_turned_operands(nest: Nest, tuning: GpuTuning) -> list[Nest]:
    """What a reduction reads across its rows, and more than once, is first copied into the reduction's order."""
    copies, replacements = list[Nest](), dict[Scalar, Scalar]()
    for node in nest.nodes if any(store.combine for store in nest.stores) else ():
        axes = tuple(a for a in nest.axes if a in node.symbols)
        count = product(a.extent for a in axes)
        if node.op is Leaf.LOAD and axes[-1:] == nest.axes[-1:] and 2 * estimate(count) <= estimate(nest.points):
            buffer = Buffer(node.detail.dtype, count)
            origins = frozenset((Duty.PACK, where) for _, where in nest.origins)
            copy = Nest(axes, (Store(buffer, flat_index(axes), node),), origins, lineage=nest.lineage)
            if (
                not node.args
                and not any(node.detail.root is b.root for b in nest.writes)
                and transposition(copy, tuning)
            ):
                copies.append(copy)
                replacements[node] = load(buffer, flat_index(axes))
    return [*copies, reindexed(nest, nest.axes, {}, replacements)]


def transposition(nest: Nest, tuning: GpuTuning) -> Transposition | None:
    written = written_axis(nest)
    if written is None or any(s.combine for s in nest.stores) or estimate(nest.points) < tuning.fewest_transposed:
        return None
    loads = [node for node in nest.nodes if node.op is Leaf.LOAD and not node.args and written in node.symbols]
    units = {n: _unit_axis(n.offset, nest.axes) for n in loads if is_streamed(Access(n.detail, n.offset), nest)}
    read = next((unit for unit in units.values() if unit not in (None, written)), None)
    if read is None:
        return None
    turned = tuple(node for node, unit in units.items() if unit is read)[:_MOST_TURNED]
    reading = _run_from(read, [node.offset for node in turned], [a for a in nest.axes if a is not written])
    writing = _run_from(written, [s.offset for s in nest.stores], [a for a in nest.axes if a not in reading])
    if len(reading) + len(writing) > 2:
        groups = [*([a] for a in nest.axes if a not in reading + writing), reading, writing]
        return transposition(regrouped(nest, [(group, [product(a.extent for a in group)]) for group in groups]), tuning)
    most = tuning.block_threads
    width = power_of_two(estimate(written.extent), most=WARP)
    height = power_of_two(estimate(read.extent), most=min(WARP * WARP // width, most))
    width = power_of_two(estimate(written.extent), most=min(WARP * WARP // height, most))
    return Transposition(nest, turned, read, written, (height, width)) if height * width >= 2 * WARP else None


def grid(nest: Nest, summed: Sequence[Axis], tuning: GpuTuning, *, may_split: bool = True) -> Grid:
    axes, block = list(nest.axes), tuning.block_threads
    if not summed and (written := written_axis(nest)):
        axes.sort(key=lambda a: a is written)
    is_small = estimate(nest.points) < 4 * block  # More threads then finish sooner than wider ones.
    sweep = vectorized(nest, axes, summed, 1 if is_small else 8 if estimate(nest.cost) < 64 else 4)
    kept, terms = (estimate(span.axis.extent) for span in (sweep.kept, sweep.summed))
    idle = max(tuning.wanted_blocks * block // max(kept, 1), 1)  # The threads that there are for each kept position.
    if nest.scatters or not summed:
        summing = 1
    elif sweep.sums_lanes:
        summing = power_of_two(min(terms, max(min(idle, terms // 2), WARP)), most=block)
    else:
        summing = power_of_two(min(terms // 2, idle), most=block // power_of_two(kept, most=WARP // sweep.lanes))
    keeping = power_of_two(kept, max(WARP // summing, 1), block // summing)
    sweep = sweep.shared_by(*(summing, keeping) if sweep.sums_lanes else (keeping, summing))
    if not summed:
        held = tuning.loads_in_flight // sweep.lanes if idle < tuning.loads_in_flight and not nest.scatters else 1
        return Grid(sweep._replace(kept=sweep.kept._replace(held=max(held, 1))))
    extent = sweep.summed.axis.extent
    held = 1 if nest.scatters else min(in_flight(sweep, tuning), -(-terms // summing))
    splits = _splits(Grid(sweep), tuning) if may_split and not nest.scatters else 1
    length = extent if splits == 1 else ceil_div(extent, splits * summing * held) * (summing * held)
    return Grid(sweep._replace(summed=sweep.summed._replace(held=max(held, 1), length=length)), splits)


def _splits(whole: Grid, tuning: GpuTuning) -> Size:
    summed = whole.sweep.summed
    bounds = (
        tuning.wanted_blocks // max_size(whole.tiles, 1),
        summed.axis.extent // (summed.threads * tuning.fewest_terms),
    )
    if any(isinstance(bound, int) and bound < tuning.fewest_splits for bound in bounds):
        return 1
    return max_size(min_size(*bounds), 1)
