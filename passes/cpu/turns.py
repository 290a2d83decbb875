"""Copies between layouts of which one ends in short axes, as a convolution's weight ends in its taps.

No such axis fills a vector. Taken as one with a piece of the next, they do, and squares can be turned in registers.
"""

from __future__ import annotations

import math
from typing import cast

from graphc.graph.sizes import Size
from graphc.passes.cpu.schedule import step_along
from graphc.passes.plan.indexing import regrouped, reindexed
from graphc.passes.plan.scalars import Leaf
from graphc.passes.plan.steps import Axis, Nest

_SQUARE = 8  # The side of those squares.
_PIECES = (16, 8)
_OTHER_PIECES = (64, 32, 16, 8)


def _run_of(nest: Nest, offset: Size) -> list[Axis]:
    """Short axes that run through memory, and the first long one after them. The outermost comes first."""
    run: list[Axis] = []
    while not run or cast(int, run[0].extent) < _SQUARE or cast(int, run[0].extent) % _SQUARE:
        length = math.prod(cast(int, a.extent) for a in run)
        following = [a for a in nest.axes if isinstance(a.extent, int) and step_along(offset, a) == length]
        if not following or length > 2 * _SQUARE * _SQUARE or following[0] in run:
            return []
        run.insert(0, following[0])
    return run if cast(int, run[-1].extent) < _SQUARE else []


def with_runs_joined(nest: Nest) -> Nest:
    """The same copy, with such a run and the other side's innermost axis as the last two loops."""
    if nest.matmul or nest.scatters or nest.padded_from is not None or len(nest.stores) != 1:
        return nest
    (store,) = nest.stores
    if store.combine or store.value.op is not Leaf.LOAD or store.value.args:
        return nest
    for near, far in ((store.value.offset, store.offset), (store.offset, store.value.offset)):
        run = _run_of(nest, near)
        others = [a for a in nest.axes if a not in run and isinstance(a.extent, int) and step_along(far, a) == 1]
        if run and others and cast(int, others[0].extent) % _SQUARE == 0:
            return _tiled(nest, run, others[0], is_loaded=near is store.value.offset)
    return nest


def _tiled(nest: Nest, run: list[Axis], other: Axis, is_loaded: bool) -> Nest:
    rest = [a for a in nest.axes if a not in run and a is not other]
    long, across = cast(int, run[0].extent), cast(int, other.extent)
    piece, width = (
        next(n for n in choices if size % n == 0) for size, choices in ((long, _PIECES), (across, _OTHER_PIECES))
    )
    joined = piece * math.prod(cast(int, a.extent) for a in run[1:])
    kept = [([a], [a.extent]) for a in rest]
    nest = regrouped(nest, [*kept, ([other], [across // width, width]), (run, [long // piece, joined])])
    *outer, last = nest.axes
    inner = outer.pop(len(rest) + (across > width))
    order = [*outer, *((last, inner) if is_loaded else (inner, last))]
    return regrouped(reindexed(nest, order, {}), [([a], [a.extent]) for a in order])
