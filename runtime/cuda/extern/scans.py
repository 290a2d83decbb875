"""Running sums, products, extremes and recurrences. Floats accumulate in float64.

A line belongs to a thread, or to a warp if its elements are neighbours. Few long lines are cut into pieces, whose
totals are found and scanned first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from graphc.graph.dtypes import DType
from graphc.graph.nodes import OpKind
from graphc.graph.sizes import Size, ceil_div, max_size, min_size
from graphc.passes.cuda.target import WARP
from graphc.passes.plan.indexing import estimate
from graphc.passes.plan.steps import Strided
from graphc.runtime.cuda.extern.lines import count_of, start_of
from graphc.runtime.cuda.launching import Inside, Launcher
from graphc.runtime.cuda.warps import shuffled
from graphc.runtime.loops import lir
from graphc.runtime.loops.elementwise import LOWERINGS
from graphc.runtime.loops.lir import Val
from graphc.tracing.reference import neutral

State: TypeAlias = Sequence[Val]  # What some elements do to a running total. The total comes first.
Read: TypeAlias = Callable[[Val], State]
Write: TypeAlias = Callable[[Val, State], None]
_MOST_PIECES = 4096


class _Monoid(NamedTuple):
    identity: State
    then: Callable[[State, State], State]
    is_in_order: bool = False  # A product's pieces could overflow where the running one is zero.


def cumulate(launcher: Launcher, x: Strided, result: Strided, *, mode: str, axis: int) -> None:
    dtype, combine = x.type.dtype, LOWERINGS[OpKind.by_name[mode]]
    start = -0.0 if mode == "add" else neutral(mode, dtype)  # Adding +0 would change a leading -0.
    identity = [lir.const(start, lir.Type(DType.float64 if dtype.is_float else dtype))]
    monoid = _Monoid(identity, lambda a, b: [combine(a[0], b[0])], mode == "mul" and dtype.is_float)
    _scan(launcher, [x], result, axis, monoid)


def recur(launcher: Launcher, x: Strided, factors: Strided, result: Strided, *, axis: int) -> None:
    def then(a: State, b: State) -> State:
        return [lir.select(a[0] == 0.0, b[0], b[0] + b[1] * a[0]), a[1] * b[1]]

    _scan(launcher, [x, factors], result, axis, _Monoid([lir.const(0.0, lir.F64), lir.const(1.0, lir.F64)], then))


def _scan(launcher: Launcher, inputs: Sequence[Strided], result: Strided, axis: int, monoid: _Monoid) -> None:
    lines, length, tuning = count_of(result, [axis]), result.type.shape[axis], launcher.tuning
    is_packed = result.strides[axis] == 1 or estimate(lines) < WARP
    team = WARP if is_packed and estimate(length) >= WARP // 2 and not monoid.is_in_order else 1
    idle = tuning.wanted_blocks * tuning.block_threads // max_size(lines * team, 1)
    pieces = max_size(min_size(min_size(idle, _MOST_PIECES), length // (tuning.scanned_piece * team // WARP)), 1)
    pieces = 1 if monoid.is_in_order or (isinstance(pieces, int) and pieces < tuning.fewest_splits) else pieces
    step, types = ceil_div(length, pieces * team) * team, [part.type.dtype for part in monoid.identity]
    totals = [launcher.scratch(dtype, 0 if pieces == 1 else lines * pieces) for dtype in types]

    def for_pieces(name: str, is_final: bool) -> None:
        for inside, number in launcher.for_each(name, lines * pieces * team):
            own, count = number // team, inside.size(lines)
            line, piece = own % count, own // count
            sources = [(start_of(inside, x, [axis], line), inside.size(x.strides[axis])) for x in inputs]
            target, stride = start_of(inside, result, [axis], line), inside.size(result.strides[axis])

            def read(position: Val, sources: list[tuple[Val, Val]] = sources) -> State:
                return [start[position * step].to(dtype) for (start, step), dtype in zip(sources, types, strict=True)]

            def write(position: Val, state: State, target: Val = target, stride: Val = stride) -> None:
                target[position * stride] = state[0].to(result.type.dtype)

            before = monoid.identity
            if is_final and pieces != 1:
                found = [inside.given(total)[lir.maximum(own - count, 0)] for total in totals]
                before = [lir.select(piece > 0, x, nothing) for x, nothing in zip(found, before, strict=True)]
            first = piece * inside.size(step)
            bounds = first, lir.minimum(first + inside.size(step), inside.size(length))
            after = _run(inside, team, monoid, before, bounds, read, write if is_final else None)
            for total, x in zip(totals, after, strict=True) if not is_final else ():
                with lir.when(number & (team - 1) == 0):
                    inside.given(total)[own] = x

    if pieces != 1:
        with lir.when(launcher.size(pieces) > 1):
            for_pieces("totals", False)
            _scan_totals(launcher, totals, lines, pieces, monoid)
    for_pieces("scan", True)


def _scan_totals(launcher: Launcher, totals: list[Val], lines: Size, pieces: Size, monoid: _Monoid) -> None:
    for inside, number in launcher.for_each("offsets", lines * WARP):
        starts, stride = [inside.given(total) + number // WARP for total in totals], inside.size(lines)

        def read(position: Val, starts: list[Val] = starts, stride: Val = stride) -> State:
            return [start[position * stride] for start in starts]

        def write(position: Val, state: State, starts: list[Val] = starts, stride: Val = stride) -> None:
            for start, x in zip(starts, state, strict=True):
                start[position * stride] = x

        _run(inside, WARP, monoid, monoid.identity, (lir.lift(0), inside.size(pieces)), read, write)


def _run(
    inside: Inside, team: int, monoid: _Monoid, before: State, bounds: tuple[Val, Val], read: Read, write: Write | None
) -> State:
    """Go through a range, `team` elements at a time, and return the state after it."""
    carried, lane = list(map(lir.Var, before)), inside.thread & (team - 1)

    def chosen(condition: Val, a: State, b: State) -> State:
        return [lir.select(condition, x, y) for x, y in zip(a, b, strict=True)]

    for first in lir.loop(*bounds, team):
        exists = first + lane < bounds[1]
        state = chosen(exists, read(lir.minimum(first + lane, bounds[1] - 1)), monoid.identity)
        for distance in (1 << k for k in range(team.bit_length() - 1)):
            state = chosen(lane >= distance, monoid.then([shuffled(x, "up", distance) for x in state], state), state)
        state = monoid.then([variable.value for variable in carried], state)
        if write is not None:
            with lir.when(exists):
                write(first + lane, state)
        for variable, x in zip(carried, state, strict=True):
            variable.value = x if team == 1 else shuffled(x, "idx", team - 1)
    return [variable.value for variable in carried]
