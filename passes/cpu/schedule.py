"""Choosing how a nest is vectorized: along which axis, and how wide."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size, stride_of, symbols_of
from graphc.passes.cpu.target import CpuTarget
from graphc.passes.cpu.tuning import CpuTuning
from graphc.passes.plan.indexing import estimate, is_linear, may_exceed, offsets_of
from graphc.passes.plan.scalars import Leaf, lookups_in
from graphc.passes.plan.steps import Axis, Nest, Store, cost_of

SHUFFLED_STRIDES = (2, 3, 4)  # Up to here it is cheaper to load whole vectors and pick from them.


class Schedule(NamedTuple):
    lengths: dict[Axis, Size]  # Of one pass over each loop, outermost first. The last is the vector axis.
    lanes: int
    sums_columns: bool = (
        False  # The last loop but one runs inside each vector step, with sums and weights in registers.
    )
    transposes: bool = False  # The last two axes are taken a square at a time, which is turned in registers.
    abreast: int = 1  # Rows that go down the columns together, and share their loads.
    is_inlined: bool = False  # A matmul with code of its own, whose epilogue works on each tile in its registers.
    takes_runs: bool = False  # The loops are those of `by_runs`, not `by_rows`.

    def __str__(self) -> str:
        loops = ", ".join(f"{length} of {axis}" for axis, length in self.lengths.items()) or "once"
        notes = [f" in {self.lanes} lanes" * (self.lanes > 1), ", summing columns" * self.sums_columns]
        notes += [", turning squares" * self.transposes, f", {self.abreast} abreast" * (self.abreast > 1)]
        return "".join([loops, *notes, ", inlined" * self.is_inlined, ", in runs" * self.takes_runs])


def reduces(store: Store, axis: Axis) -> bool:
    return store.combine is not None and axis not in symbols_of(store.offset)


def step_along(offset: Size, axis: Axis) -> Size | None:
    """The distance between the elements of neighbouring lanes, or None if it varies."""
    return stride_of(offset, axis) if is_linear(offset, axis) else None


def choose_schedule(nest: Nest, lengths: Mapping[Axis, Size], target: CpuTarget) -> Schedule:
    """`lengths` has the axes to loop over, outermost first, each with the length of one pass over it."""
    axes = list(lengths)
    if not axes:
        return Schedule({}, 1)
    if nest.padded_from is not None:
        return Schedule(dict(lengths), estimate(axes[-1].extent))
    square = transposition(nest, lengths, target)
    if square is not None:
        return square
    options = [(_cost(nest, axes[-1], lengths[axes[-1]], 1), axes[-1], 1)]
    for axis in reversed(axes):
        if _may_vectorize(nest, axis, axes[-1], target):
            lanes = _register_lanes(nest, axis, target)
            # Reordering loops has a price in locality that the count of instructions does not show.
            options.append((_cost(nest, axis, lengths[axis], lanes) * (1 if axis is axes[-1] else 1.2), axis, lanes))
    _, axis, lanes = min(options, key=lambda option: option[0])
    order = [*(other for other in axes if other is not axis), axis]
    if lanes > 1 and _holds_columns(nest, order, lengths, target.tuning):
        return Schedule({a: lengths[a] for a in order}, lanes, True, abreast=_abreast(nest, order, lengths, target))
    if lanes > 1:
        lanes *= _interleaving(nest, axis, lengths[axis], lanes)
    sums_columns, width = lanes > 1 and _is_narrow_sum(nest, order, lengths, target.tuning), estimate(lengths[axis])
    if (
        sums_columns
        and len(nest.stores) == 1
        and width <= target.tuning.column_registers * _register_lanes(nest, axis, target)
    ):
        lanes = max(lanes, 1 << (width - 1).bit_length())  # All columns in one pass down the rows.
    return Schedule({a: lengths[a] for a in order}, lanes, sums_columns)


def _holds_columns(nest: Nest, order: list[Axis], lengths: Mapping[Axis, Size], tuning: CpuTuning) -> bool:
    """Whether what all rows share should stay in registers: a stencil's weights, or what is found lane by lane."""
    if len(order) < 2 or nest.scatters or estimate(lengths[order[-2]]) < 4:
        return False
    if any(reduces(store, order[-1]) for store in nest.stores):
        return False
    shared = (node for node in nest.nodes if order[-1] in node.symbols and order[-2] not in node.symbols)
    if any(step_along(node.offset, order[-1]) is None for node in shared):
        return not may_exceed(lengths[order[-1]], tuning.narrow_row)
    loads = [node for node in nest.nodes if node.op is Leaf.LOAD and order[-1] in node.symbols]
    held = sum(order[-2] not in node.symbols for node in loads)
    streams = {node.detail for node in loads if order[-2] in node.symbols}
    return held >= tuning.fewest_held and len(loads) - held >= len(streams) + tuning.fewest_held - 2


def _abreast(nest: Nest, order: list[Axis], lengths: Mapping[Axis, Size], target: CpuTarget) -> int:
    """Where a stencil's weights are too many for the registers, a lone row loads two vectors for each product."""
    shared = (node for node in nest.nodes if order[-1] in node.symbols and order[-2] not in node.symbols)
    fit = sum(node.op is Leaf.LOAD for node in shared) < min(target.vector_registers, target.tuning.most_held)
    if fit:
        return 1
    rows = lengths[order[-2]]
    return min(range(7, 3, -1), key=lambda count: rows % count) if isinstance(rows, int) else 4


def _is_narrow_sum(nest: Nest, order: list[Axis], lengths: Mapping[Axis, Size], tuning: CpuTuning) -> bool:
    """Whether rows are so short that summing them in memory would wait for each store before the next load."""
    width = lengths[order[-1]]
    if len(order) < 2 or nest.scatters or not isinstance(width, int):
        return False
    is_cached = width <= tuning.widest_held and not may_exceed(width * lengths[order[-2]], tuning.cached_points)
    if width > tuning.narrow_row and not is_cached:
        return False
    kinds = {(reduces(store, order[-2]), reduces(store, order[-1])) for store in nest.stores if store.combine}
    return (True, False) in kinds and (False, True) not in kinds


def transposition(nest: Nest, lengths: Mapping[Axis, Size], target: CpuTarget) -> Schedule | None:
    """For a nest that is loaded along one axis and stored along another."""
    if nest.scatters or nest.padded_from is not None or any(store.combine for store in nest.stores):
        return None
    stored = [a for a in lengths if all(step_along(store.offset, a) == 1 for store in nest.stores)]
    if not stored:
        return None
    turned = [node for node in nest.nodes if node.op is Leaf.LOAD and step_along(node.offset, stored[0]) not in (0, 1)]
    loaded = [a for a in lengths if turned and all(step_along(node.offset, a) == 1 for node in turned)]
    lanes = min(_register_lanes(nest, stored[0], target), 8)
    if not loaded or len(turned) > 3 * len(nest.stores):  # Beyond that, storing lane by lane costs less.
        return None
    indices = [node for node in nest.nodes if node.op is Leaf.INDEX] + list(lookups_in(*offsets_of(nest)))
    if any(loaded[0] in node.symbols or stored[0] in node.symbols for node in indices):
        return None
    if (
        min(estimate(lengths[a]) for a in (loaded[0], stored[0])) < lanes
        or estimate(nest.points) < target.tuning.fewest_transposed
    ):
        return None
    order = [*(a for a in lengths if a not in (loaded[0], stored[0])), loaded[0], stored[0]]
    return Schedule({a: lengths[a] for a in order}, lanes, transposes=True)


def _may_vectorize(nest: Nest, axis: Axis, innermost: Axis, target: CpuTarget) -> bool:
    if nest.scatters:  # Lanes must hit different elements, and the order of the hits must stay.
        return axis is innermost and step_along(nest.stores[0].offset, axis) == 1
    is_long = not isinstance(innermost.extent, int) or innermost.extent > target.accuracy.longest_sum
    return not any(
        (is_long and reduces(store, innermost) and not reduces(store, axis))
        or (store.combine and step_along(store.offset, axis) is None)
        for store in nest.stores
    )


def _register_lanes(nest: Nest, axis: Axis, target: CpuTarget) -> int:
    dtypes = [node.dtype for node in nest.nodes if axis in node.symbols] + [s.value.dtype for s in nest.stores]
    floats = [dtype for dtype in dtypes if dtype.is_float]
    widest = min(floats, key=lambda d: d.itemsize) if floats else max(dtypes, key=lambda d: d.itemsize)
    return target.lanes(widest if widest.itemsize >= 4 else DType.int32)


def _cost(nest: Nest, axis: Axis, length: Size, lanes: int) -> float:
    """Instructions per point."""

    def access(offset: Size, is_store: bool) -> float:
        step = step_along(offset, axis)
        if step is None:
            return 4 * lanes
        if lanes == 1 or step in (0, 1):
            return 1
        return 2.0 * estimate(step) if step in SHUFFLED_STRIDES and not is_store else lanes * (2 if is_store else 1.5)

    varying = [node for node in nest.nodes if axis in node.symbols]
    each = 1 + sum(access(node.offset, False) if node.op is Leaf.LOAD else cost_of(node.op) for node in varying)
    each += sum(access(s.offset, True) * (2 if s.combine and not reduces(s, axis) else 1) for s in nest.stores)
    count = max(estimate(length), 1)
    once = 2 + sum(cost_of(node.op) for node in nest.nodes if node.symbols and axis not in node.symbols) / 2
    once += sum(lanes for store in nest.stores if reduces(store, axis))
    return (each * -(-count // lanes) + once) / count


def _interleaving(nest: Nest, axis: Axis, length: Size, lanes: int) -> int:
    """How many registers to work on side by side, so that the processor has independent chains to overlap."""
    offsets = [node.offset for node in nest.nodes if node.op is Leaf.LOAD] + [store.offset for store in nest.stores]
    if any(step_along(offset, axis) not in (0, 1) for offset in offsets):
        return 1
    cost = sum(cost_of(node.op) for node in nest.nodes if axis in node.symbols)
    sums = sum(store.combine is not None for store in nest.stores)
    factor = 4 if sums == 1 and cost <= 8 and isinstance(length, int) else 2 if cost <= 120 else 1
    while factor > 1 and isinstance(length, int) and length < 4 * factor * lanes and length % (factor * lanes):
        factor //= 2
    return factor
