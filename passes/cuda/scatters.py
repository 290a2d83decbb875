"""Scatters without atomics. Updates that may meet go to one thread in their order, after a sort if there are many."""

from __future__ import annotations

from typing import NamedTuple

from graphc.graph.sizes import product, symbols_of
from graphc.passes.cuda.sweeps import Sweep, flattened
from graphc.passes.cuda.target import GpuTuning
from graphc.passes.plan.indexing import is_linear, may_exceed
from graphc.passes.plan.rows import meeting_axes
from graphc.passes.plan.scalars import Lookup
from graphc.passes.plan.steps import Nest


class Segments(NamedTuple):
    """The summed positions are sorted by where they land. The kept ones are columns, which only shift that."""

    sweep: Sweep

    def __str__(self) -> str:
        return f"{self.sweep.summed.axis.extent} updates in sorted segments"


def applies_in_order(nest: Nest, tuning: GpuTuning) -> bool:
    return not may_exceed(product(a.extent for a in meeting_axes(nest)), tuning.most_in_order)


def in_segments(nest: Nest) -> Segments:
    offset, meeting = nest.stores[0].offset, meeting_axes(nest)
    looked_up = {inner for symbol in symbols_of(offset) if isinstance(symbol, Lookup) for inner in symbol.symbols}
    sorted_axes = [a for a in nest.axes if a in meeting or a in looked_up or not is_linear(offset, a)]
    return Segments(flattened(nest, nest.axes, sorted_axes))
