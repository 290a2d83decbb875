"""A team's code for a sweep.

A thread whose position is past the end takes the last one, and only its stores and sums are masked. So all threads
reach every barrier, and no branch stands between the loads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Atom, is_below, symbols_of
from graphc.passes.cuda.sweeps import Span, Sweep
from graphc.passes.plan.indexing import may_exceed
from graphc.passes.plan.scalars import Lookup
from graphc.passes.plan.steps import Axis, Combine, Store
from graphc.runtime.cuda.launching import Inside
from graphc.runtime.cuda.points import Point, Registers, accumulated, both, combined, identity_of, provided, write
from graphc.runtime.cuda.warps import Exchange, barrier
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val

_STEPS_OF_A_BLOCK = 64  # A long float sum starts afresh after so many, and the blocks' sums are added up.
Sums = dict[Store, list[list[lir.Var]]]  # For each kept position, and each lane that is kept.


class Position(NamedTuple):
    at: Val
    is_valid: Val | None


class Part(NamedTuple):
    """Where a team's share of an axis starts, and whether all shares together end where the axis does."""

    start: Val
    is_exact: bool


def _covers(span: Span) -> bool:
    return isinstance(span.axis.extent, int) and span.axis.extent % span.step == 0


class Team:
    def __init__(self, inside: Inside, size: int, registers: Registers) -> None:
        self.inside, self.size, self.registers, self.exchange = inside, size, registers, Exchange(inside)
        self.bound: dict[Atom, Val] = {}  # The axes that are outside the sweeps.
        self.is_active: Val | None = None  # Whether the team has a row at all.
        self.carried: Sums = {}  # The sums that go on from row to row.
        self._held: dict[Span, list[Position]] = {}

    def member(self, span: Span) -> Val:
        """This thread's place along the span."""
        shift = span.pitch.bit_length() - 1
        return lir.lift(0) if span.threads == 1 else (self.inside.thread >> shift) & (span.threads - 1)

    def _positions(self, span: Span, start: Val, is_exact: bool) -> list[Position]:
        extent = span.axis.extent
        dtype = DType.int64 if may_exceed(extent, 2**30) else DType.int32
        first, end, positions = (start + self.member(span)).to(dtype), self.inside.size(extent).to(dtype), []
        for offset in range(0, span.step, span.threads):
            raw = first + offset
            is_inside = start.literal == 0 and not may_exceed(span.threads + offset - extent, 0)
            is_valid = None if is_exact or is_inside else raw < end
            at = raw if is_valid is None else lir.select(is_valid, raw, end - 1)
            positions.append(Position(at.to(DType.int64), is_valid))
        return positions

    def held(self, span: Span) -> list[Position]:
        """Of a span without a loop. They are the same values for every sweep, which is how those share their work."""
        if span not in self._held:
            self._held[span] = self._positions(span, lir.lift(0), False)
        return self._held[span]

    def _batches(
        self, span: Span, part: Part | None, end_block: Callable[[], None] | None = None
    ) -> Iterator[list[Position]]:
        if span.length is None:
            yield self.held(span) if part is None else self._positions(span, *part)
            return
        start, is_exact = part or (lir.lift(0), _covers(span))
        length, stride = self.inside.size(span.length), span.step * _STEPS_OF_A_BLOCK
        for block in lir.loop(0, length, stride) if end_block else [None]:
            stop = length if block is None else lir.minimum(block + stride, length)
            for offset in lir.loop(0 if block is None else block, stop, span.step):
                with self.registers.scope():
                    yield self._positions(span, start + offset, is_exact)
            if end_block:
                end_block()

    def point(self, sweep: Sweep, kept: Position, summed: Position | None = None) -> Point:
        bound = {**self.bound, sweep.kept.axis: kept.at} | ({sweep.summed.axis: summed.at} if summed else {})
        return Point(self.inside, bound, sweep.lane)

    def prepare(self, sweep: Sweep) -> None:
        """Before any loop or branch, so that all code can use the positions."""
        for span in (span for span in (sweep.kept, sweep.summed) if span.length is None):
            self.held(span)

    def hoist(self, sweep: Sweep, varying: Container[Axis], kept: Sequence[Position]) -> None:
        """Compute now what does not depend on these axes. A gather waits, since it may be from an empty tensor."""
        summed: Sequence[Position | None] = [None] if sweep.summed.axis in varying else self.held(sweep.summed)
        is_empty = not is_below(0, sweep.summed.axis.extent)
        nodes = [
            node
            for node in sweep.nest.nodes
            if not any(symbol in varying or (is_empty and isinstance(symbol, Lookup)) for symbol in node.symbols)
            and not self.registers.sources(node)
        ]
        for point in (self.point(sweep, k, s) for k in kept for s in summed):
            self.registers.evaluate(nodes, point)

    def new_sums(self, sweep: Sweep, stores: Sequence[Store]) -> Sums:
        lanes = 1 if sweep.sums_lanes else sweep.lanes
        return {s: [[lir.Var(identity_of(s)) for _ in range(lanes)] for _ in range(sweep.kept.held)] for s in stores}

    def sweep(self, sweep: Sweep, kept_part: Part | None = None, summed_part: Part | None = None) -> None:
        self.prepare(sweep)
        stores = sweep.nest.stores
        reductions = [] if sweep.nest.scatters else [store for store in stores if store.combine]
        for kept in self._batches(sweep.kept, kept_part):
            if sweep.summed.length is not None and not sweep.nest.scatters:
                self.hoist(sweep, [sweep.summed.axis], kept)
            sums, totals = self.new_sums(sweep, reductions), self.new_sums(sweep, _long_sums(sweep, reductions))
            end_block = functools.partial(_end_block, totals, sums) if totals else None
            for summed in self._batches(sweep.summed, summed_part, end_block):
                self._batch(sweep, kept, summed, sums)
            sums |= totals
            for store in filter(self.carried.__contains__, sums):
                _add_into(store, self.carried[store], sums[store], self.is_active)
            self.finish(sweep, kept, {store: sums[store] for store in reductions if store not in self.carried})

    def _batch(self, sweep: Sweep, kept: list[Position], summed: list[Position], sums: Sums) -> None:
        nest, points = (
            sweep.nest,
            [(number, k, s, self.point(sweep, k, s)) for number, k in enumerate(kept) for s in summed],
        )
        for number, _, position, point in points:
            self.registers.evaluate(nest.nodes, point)
            for store, variables in sums.items():
                for lane, at in enumerate(point.lanes):
                    total = variables[number][0 if sweep.sums_lanes else lane]
                    new = accumulated(store, old := total.value, at)
                    total.value = new if position.is_valid is None else lir.select(position.is_valid, new, old)
        plain = [store for store in nest.stores if store not in sums]
        read = {buffer.root for buffer in nest.reads}
        if sweep.kept.axis.extent == sweep.summed.axis.extent == 1 and any(s.buffer.root in read for s in plain):
            barrier(self.size)  # All threads keep this value, so all must have read the old one.
        self.registers.overwrite(store.buffer for store in plain)
        for _, k, s, point in points if plain else ():
            results = {store: [at.values[store.value] for at in point.lanes] for store in plain}
            condition = both(self.is_active, k.is_valid, s.is_valid)
            if nest.scatters:
                _scatter(results, point, condition)
            else:
                self.registers.store(results, point, condition)

    def finish(self, sweep: Sweep, kept: Sequence[Position], sums: Sums, teams: int = 1) -> None:
        """Combine the threads' sums, also those of so many teams, and store them."""
        if not sums:
            return
        flat = [(store, variable.value) for store, held in sums.items() for lanes in held for variable in lanes]
        combiners = [functools.partial(combined, store) for store, _ in flat]
        values = self.exchange.combined([x for _, x in flat], combiners, sweep.summed.pitch, sweep.summed.threads)
        remaining = iter(self.exchange.combined(values, combiners, self.size, teams))
        results = {store: [[next(remaining) for _ in lanes] for lanes in held] for store, held in sums.items()}
        is_first = None if sweep.summed.threads == 1 else self.member(sweep.summed) == 0
        is_chosen = self.is_active if teams == 1 else self.inside.thread < self.size
        self.registers.overwrite(store.buffer for store in sums)
        for number, position in enumerate(kept):
            own = {store: results[store][number] for store in sums}
            self.registers.store(own, self.point(sweep, position), both(is_chosen, is_first, position.is_valid))


def _long_sums(sweep: Sweep, reductions: Sequence[Store]) -> list[Store]:
    length = sweep.summed.length
    is_long = length is not None and may_exceed(length, sweep.summed.step * _STEPS_OF_A_BLOCK)
    return [s for s in reductions if is_long and s.combine is Combine.ADD and s.buffer.dtype.is_float]


def _add_into(store: Store, totals: list[list[lir.Var]], sums: list[list[lir.Var]], condition: Val | None) -> None:
    for total, part in (pair for lanes in zip(totals, sums, strict=True) for pair in zip(*lanes, strict=True)):
        new = combined(store, old := total.value, part.value)
        total.value = new if condition is None else lir.select(condition, new, old)


def _end_block(totals: Sums, sums: Sums) -> None:
    for store in totals:
        _add_into(store, totals[store], sums[store], None)
        for variable in (variable for lanes in sums[store] for variable in lanes):
            variable.value = identity_of(store)


def _scatter(results: Mapping[Store, list[Val]], point: Point, condition: Val | None) -> None:
    ((store, values),) = results.items()
    with provided(condition):
        if point.pieces(store.buffer, store.offset) is None:  # The lanes may meet, so each waits for the one before.
            for value, at in zip(values, point.lanes, strict=True):
                address = at.pointer(store.buffer, store.offset)
                address[0] = combined(store, address[0], value)
            return
        assert point.lane in symbols_of(store.offset)
        olds = (at.pointer(store.buffer, store.offset)[0] for at in point.lanes)
        write(store, [combined(store, old, value) for old, value in zip(olds, values, strict=True)], point)
