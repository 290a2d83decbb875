"""A scatter whose many updates may meet. They are sorted by where they land, and each run of them has one thread.

A run that goes on past the end of a piece is summed in pieces first, so that a popular row is no long chain.
"""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.sizes import ceil_div, substitute
from graphc.passes.cuda.sweeps import Sweep
from graphc.passes.plan.indexing import may_exceed
from graphc.passes.plan.scalars import lookups_in
from graphc.runtime.cuda.extern.sort import first_above, sort_lines
from graphc.runtime.cuda.launching import Inside, Launcher
from graphc.runtime.cuda.points import combined
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val


def emit_segments(launcher: Launcher, sweep: Sweep) -> None:
    (store,), column, update = sweep.nest.stores, sweep.kept.axis, sweep.summed.axis
    count, piece, start = update.extent, launcher.tuning.segment_piece, substitute(store.offset, {column: 0})
    key_type = DType.int64 if may_exceed(store.buffer.count, 2**31 - 1) else DType.int32

    def key_at(inside: Inside, line: Val, position: Val) -> Val:
        at = inside.evaluator({update: position})
        at.scalars(lookups_in(start))
        return at.size(start).to(key_type)

    def value_at(inside: Inside, rank: Val, place: Val) -> Val:
        return inside.evaluator({update: inside.given(order)[rank], column: place}).scalars([store.value])[0]

    def end_of_run(inside: Inside, rank: Val, stop: Val) -> Val:
        ordered, end = inside.given(keys), lir.Var(rank + 1)
        with lir.when(ordered[lir.minimum(rank + 1, stop - 1)] == ordered[rank]):
            end.value = first_above(ordered, rank, stop, ordered[rank], or_equal=False)
        return end.value

    def fold(inside: Inside, total: lir.Var, first: Val, stop: Val, place: Val) -> None:
        for rank in lir.loop(first, stop):
            total.value = combined(store, total.value, value_at(inside, rank, place))

    order = launcher.scratch(DType.int64, count)
    with lir.when(launcher.size(count * column.extent) > 0):
        keys = sort_lines(launcher, 1, count, key_type, key_at, order)
        if store.combine:
            parts = launcher.scratch(store.buffer.dtype, ceil_div(count, piece) * column.extent)
            for inside, number in launcher.for_each("pieces", ceil_div(count, piece) * column.extent):
                ordered, width = inside.given(keys), inside.size(column.extent)
                first, place = number // width * piece, number % width
                with lir.when((first > 0) & (ordered[lir.maximum(first - 1, 0)] == ordered[first])):
                    total = lir.Var(value_at(inside, first, place))
                    stop = end_of_run(inside, first, lir.minimum(first + piece, inside.size(count)))
                    fold(inside, total, first + 1, stop, place)
                    inside.given(parts)[number] = total.value
        for inside, number in launcher.for_each("segments", count * column.extent):
            ordered, width = inside.given(keys), inside.size(column.extent)
            first, place = number // width, number % width
            with lir.when((first == 0) | (ordered[lir.maximum(first - 1, 0)] != ordered[first])):
                stop = end_of_run(inside, first, inside.size(count))
                address = inside.evaluator({column: place}).pointer(store.buffer, store.offset - start)
                address += ordered[first].to(DType.int64)
                total = lir.Var(address[0] if store.combine else value_at(inside, stop - 1, place))
                if store.combine:
                    fold(inside, total, first, lir.minimum(stop, (first // piece + 1) * piece), place)
                    for later in lir.loop(first // piece + 1, (stop + (piece - 1)) // piece):
                        total.value = combined(store, total.value, inside.given(parts)[later * width + place])
                address[0] = total.value
