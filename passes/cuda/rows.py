"""A kernel of several nests: a team of threads takes a row through all of them, in registers as far as it can."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from graphc.graph.sizes import Atom, Size, ceil_div, max_size, min_size, product, symbols_of
from graphc.passes.cuda.grids import transposition
from graphc.passes.cuda.sweeps import Sweep, by_summed_axes, for_team, summed_axes, vectorized
from graphc.passes.cuda.target import WARP, GpuTuning, power_of_two
from graphc.passes.plan.indexing import estimate, exact_quotient, leading_axes, reindexed, unflatten
from graphc.passes.plan.rows import accesses, stays_in_row
from graphc.passes.plan.scalars import Buffer
from graphc.passes.plan.steps import Axis, Nest, Store, axis

_MOST_ROWS_IN_TURN = 512  # Their float32 terms are added one after the other.
_SHORT_ROW = 128


class Rows(NamedTuple):
    sweeps: list[Sweep]
    row: Axis
    team: int  # Threads.
    teams: int  # Of a block.
    each: Size  # Rows that a team takes in turn.
    forwarded: frozenset[Buffer]  # What each thread reads only where it has itself stored.
    in_registers: frozenset[Buffer] = frozenset()  # Those of them that nothing else needs.
    in_shared: tuple[Buffer, ...] = ()

    @property
    def blocks(self) -> Size:
        return ceil_div(self.row.extent, self.teams * self.each)

    def crosses(self, store: Store) -> bool:
        """Whether it sums over the rows, so that each block gives a part."""
        return store.combine is not None and self.row not in symbols_of(store.offset)

    def __str__(self) -> str:
        return f"{self.team} threads for a row: {'; '.join(map(str, self.sweeps))}"


def _within_row(nest: Nest, row: Axis) -> Nest | None:
    """Over the row, and then the axes inside one."""
    count = leading_axes(nest, row.extent)
    if count is None:
        return None
    lead, extents = nest.axes[:count], [a.extent for a in nest.axes[:count]]
    each = exact_quotient(product(extents), row.extent)
    assert each is not None
    rest = axis(0, each, "rest")
    mapping: dict[Atom, Size] = dict(zip(lead, unflatten(row.size * each + rest.size, extents), strict=True))
    return reindexed(nest, [row, *[rest] * (each != 1), *nest.axes[count:]], mapping)


def _is_one_to_one(original: Nest, before: Store, nest: Nest, store: Store) -> bool:
    """Whether each element of a reduction belongs to one kept position: of one row, or of all."""
    row, summed = nest.axes[0], summed_axes(store, nest.axes)
    is_dense = product(a.extent for a in nest.axes if a not in summed) == store.buffer.count
    return is_dense and (row in summed or stays_in_row(original, before, row.extent))


def in_rows(nests: Sequence[Nest], rows: Size, tuning: GpuTuning) -> Rows | None:
    """None if the nests do better, or only work, apart."""
    row, sweeps = axis(0, rows, "row"), list[Sweep]()
    for original in nests:
        nest = _within_row(original, row)
        if nest is None or rows == 1 or (len(nest.axes) > 1 and transposition(original, tuning)):
            return None
        pairs = zip(original.stores, nest.stores, strict=True)
        if not all(_is_one_to_one(original, before, nest, store) for before, store in pairs if store.combine):
            return None
        inside = nest.axes[1:]
        lanes = 4 if estimate(product(a.extent for a in inside)) >= _SHORT_ROW // 4 else 1
        sweeps += [vectorized(part, inside, summed, lanes) for part, summed in by_summed_axes(nest, inside)]
    points = max(estimate(sweep.nest.points // rows) for sweep in sweeps)
    if points > tuning.largest_team * tuning.held_elements and estimate(rows) < tuning.wanted_blocks // 8:
        return None
    lanes = max(sweep.lanes for sweep in sweeps)
    cost = sum(estimate(nest.cost) for nest in nests)
    wide = {a.buffer.root for sweep in sweeps for a in accesses(sweep.nest) if symbols_of(a.offset) - {row}}
    held = max(min(tuning.held_cost // cost, tuning.held_values // max(len(wide), 1), tuning.held_elements), lanes)
    is_busy = estimate(rows) * points >= held * tuning.wanted_blocks * tuning.block_threads // 8
    team = power_of_two(-(-points // (held if is_busy and points > 32 * lanes else lanes)), most=tuning.largest_team)
    team = _well_filled(min(team, power_of_two(-(-points // lanes))), -(-points // lanes), held // lanes)
    sweeps = [for_team(sweep, team, tuning.held_elements, tuning) for sweep in sweeps]
    schedule = Rows(sweeps, row, team, max(tuning.block_threads // team, 1), 1, _forwarded(sweeps))
    crossing = [sweep for sweep in sweeps if any(map(schedule.crosses, sweep.nest.stores))]
    if any(sweep.kept.length is not None for sweep in crossing):
        return None
    if crossing:
        is_wide = any(estimate(sweep.kept.axis.extent) * sweep.lanes >= _SHORT_ROW for sweep in crossing)
        fewest = tuning.fewest_summed_rows if is_wide else 1
        each = min_size(max_size(rows // (schedule.teams * tuning.wanted_blocks), fewest), _MOST_ROWS_IN_TURN)
        schedule = schedule._replace(each=each)
    return schedule


def _well_filled(team: int, vectors: int, most_held: int) -> int:
    """A smaller team, if that leaves fewer threads past the end of the row: 64 threads for 192 vectors, not 256."""
    teams = [size for size in (team, team // 2, team // 4) if size >= WARP and vectors <= size * most_held]
    return next((size for size in teams if 8 * vectors >= 7 * size * -(-vectors // size)), team)


def _forwarded(sweeps: Sequence[Sweep]) -> frozenset[Buffer]:
    def footprint(sweep: Sweep, offset: Size) -> Hashable:
        """Equal ones give each thread the same elements. One that takes a loop is equal to no other."""
        spans = frozenset(span for span in (sweep.kept, sweep.summed) if span.axis in symbols_of(offset))
        return (offset, spans) if all(span.length is None for span in spans) else object()

    stores = Counter(store.buffer.root for sweep in sweeps for store in sweep.nest.stores)
    held, spoilt = dict[Buffer, Hashable](), {root for root, count in stores.items() if count > 1}
    for sweep in sweeps:
        spoilt.update(a.buffer.root for a in sweep.nest.loads if held.get(a.buffer.root) != footprint(sweep, a.offset))
        for store in sweep.nest.stores:
            is_in_loop = sweep.kept.length is not None or (sweep.summed.length is not None and not store.combine)
            held[store.buffer.root] = object() if is_in_loop else footprint(sweep, store.offset)
    return frozenset(stores.keys() - spoilt)


def with_locals(schedule: Rows, nests: Sequence[Nest], private: Sequence[Buffer], tuning: GpuTuning) -> Rows:
    """Keep on the chip what no other kernel needs."""
    rows, room, shared = schedule.row.extent, tuning.local_bytes, []
    spilling = {a.buffer.root for nest in nests for a in accesses(nest) if not stays_in_row(nest, a, rows)}
    local = [buffer for buffer in private if buffer not in spilling]
    for buffer in (buffer for buffer in local if buffer not in schedule.forwarded):
        size = exact_quotient(buffer.bytes, rows)
        if isinstance(size, int) and (size + 16) * schedule.teams <= room:
            room -= (size + 16) * schedule.teams
            shared.append(buffer)
    return schedule._replace(in_registers=schedule.forwarded.intersection(local), in_shared=tuple(shared))
