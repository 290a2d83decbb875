"""A sweep: a nest as a team of threads goes through it.

Its axes become three: the positions that its reductions keep, those that they sum, and the lanes of a vector. The
threads lie over the first two as a rectangle, neighbours along the one that has the innermost axis.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Sequence
from typing import NamedTuple

from graphc.graph.sizes import Atom, Size, product, stride_of, symbols_of
from graphc.passes.cuda.target import VECTOR_BYTES, GpuTuning, power_of_two
from graphc.passes.plan.indexing import estimate, exact_quotient, is_linear, reindexed, unflatten
from graphc.passes.plan.rows import accesses
from graphc.passes.plan.steps import Access, Axis, Nest, Store, axis

_MOST_LANES = 8


class Span(NamedTuple):
    """How threads share an axis. Each has `held` positions at a time, which are `threads` apart."""

    axis: Axis
    threads: int = 1
    pitch: int = 1  # Between the numbers of those threads.
    held: int = 1
    length: Size | None = None  # What a team goes through in a loop. None if it holds all its positions at once.

    @property
    def step(self) -> int:
        return self.threads * self.held

    def __str__(self) -> str:
        return f"{self.threads} x {self.held}{'' if self.length is None else ' at a time'}"


class Sweep(NamedTuple):
    nest: Nest
    kept: Span
    summed: Span
    lane: Axis
    sums_lanes: bool

    @property
    def lanes(self) -> int:
        assert isinstance(self.lane.extent, int)
        return self.lane.extent

    @property
    def inner(self) -> Span:
        return self.summed if self.sums_lanes else self.kept

    @property
    def outer(self) -> Span:
        return self.kept if self.sums_lanes else self.summed

    def shared_by(self, width: int, height: int) -> Sweep:
        inner, outer = Span(self.inner.axis, width), Span(self.outer.axis, height, width)
        return self._replace(kept=outer, summed=inner) if self.sums_lanes else self._replace(kept=inner, summed=outer)

    def __str__(self) -> str:
        summed = "" if self.summed.axis.extent == 1 else f", summed by {self.summed}"
        return f"kept by {self.kept}{summed}, in {self.lanes} lanes"


def summed_axes(store: Store, axes: Sequence[Axis]) -> tuple[Axis, ...]:
    return tuple(a for a in axes if a not in symbols_of(store.offset))


def by_summed_axes(nest: Nest, axes: Sequence[Axis]) -> list[tuple[Nest, tuple[Axis, ...]]]:
    """A nest for each set of these axes that is summed. The plain stores come last, since they may be in place."""
    groups: dict[tuple[Axis, ...], list[Store]] = {}
    for store in nest.stores:
        if store.combine:
            groups.setdefault(summed_axes(store, axes), []).append(store)
    ordered = sorted(groups.items(), key=lambda group: not group[0]) or [((), [])]
    ordered[-1][1].extend(store for store in nest.stores if not store.combine)
    return [(dataclasses.replace(nest, stores=tuple(stores)), summed) for summed, stores in ordered]


def is_vector(offset: Size, lane: Axis) -> bool:
    """Whether the lanes' elements are neighbours, and aligned to their whole size."""
    is_packed = stride_of(offset, lane) == 1 and is_linear(offset, lane)
    return is_packed and exact_quotient(offset - lane.size, lane.extent) is not None


def is_streamed(access: Access, nest: Nest) -> bool:
    return 4 * estimate(access.buffer.count) >= estimate(nest.points)


def flattened(nest: Nest, axes: Sequence[Axis], summed: Container[Axis], lanes: int = 1) -> Sweep:
    """For one thread. The nest's other axes stay."""
    sums_lanes = bool(axes) and axes[-1] in summed
    inner, outer = ([a for a in axes if ((a in summed) == sums_lanes) == is_inner] for is_inner in (True, False))
    extents = [a.extent // (lanes if a is axes[-1] else 1) for a in inner]
    along, across = axis(0, product(extents), "along"), axis(0, product(a.extent for a in outer), "across")
    lane = axis(0, lanes, "lane")
    mapping: dict[Atom, Size] = dict(zip(inner, unflatten(along.size, extents), strict=True))
    mapping |= zip(outer, unflatten(across.size, [a.extent for a in outer]), strict=True)
    mapping |= {a: mapping[a] * lanes + lane.size for a in axes[-1:]}
    flat = reindexed(nest, [*(a for a in nest.axes if a not in axes), across, along, lane], mapping)
    kept, dropped = (across, along) if sums_lanes else (along, across)
    return Sweep(flat, Span(kept), Span(dropped), lane, sums_lanes)


def vectorized(nest: Nest, axes: Sequence[Axis], summed: Container[Axis], most: int = _MOST_LANES) -> Sweep:
    """With the most lanes in which every stream is read and written as vectors."""
    streams = [a for a in accesses(nest) if axes and axes[-1] in symbols_of(a.offset) and is_streamed(a, nest)]
    lanes = min(VECTOR_BYTES // max((access.buffer.dtype.itemsize for access in streams), default=4), most)
    while axes and lanes > 1:
        if exact_quotient(axes[-1].extent, lanes) is not None:
            sweep = flattened(nest, axes, summed, lanes)
            varying = (a for a in accesses(sweep.nest) if sweep.lane in symbols_of(a.offset) and is_streamed(a, nest))
            if all(is_vector(access.offset, sweep.lane) for access in varying):
                return sweep
        lanes //= 2
    return flattened(nest, axes, summed)


def in_flight(sweep: Sweep, tuning: GpuTuning) -> int:
    """The positions that a thread takes at a time in a loop."""
    return max(tuning.loads_in_flight * 2 // sweep.lanes, 1) if sweep.lanes > 1 else tuning.loads_in_flight


def for_team(sweep: Sweep, team: int, most_held: int, tuning: GpuTuning) -> Sweep:
    """One team does all of it. What fits `most_held` elements for each thread has no loop."""
    is_flat = sweep.outer.axis.extent == 1 or sweep.nest.scatters
    width = team if is_flat else power_of_two(estimate(sweep.inner.axis.extent), most=team)
    sweep = sweep.shared_by(*(1, team) if sweep.nest.scatters and sweep.sums_lanes else (width, team // width))
    room, spans = max(most_held // sweep.lanes, 1), list[Span]()
    for span in (sweep.kept, sweep.summed):
        extent = span.axis.extent
        if isinstance(extent, int) and -(-extent // span.threads) <= room and not (spans and sweep.nest.scatters):
            spans.append(span._replace(held=-(-extent // span.threads)))
        else:
            is_last = bool(spans) or sweep.summed.axis.extent == 1
            held = min(in_flight(sweep, tuning), room) if is_last and not sweep.nest.scatters else 1
            spans.append(span._replace(held=held, length=extent))
        room = max(room // max(spans[-1].held, 1), 1)
    return sweep._replace(kept=spans[0], summed=spans[1])
