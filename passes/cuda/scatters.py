"""Scatters without atomics. Updates that may meet go to one thread in their order, after a sort if there are many."""

from __future__ import annotations

from typing import NamedTuple

from graphc.graph.sizes import Size, atoms_of, floor_div, is_nonnegative, product, stride_of, symbols_of
from graphc.passes.cuda.sweeps import Sweep, flattened
from graphc.passes.cuda.target import GpuTuning
from graphc.passes.plan.indexing import exact_quotient, is_linear, may_exceed
from graphc.passes.plan.scalars import Lookup
from graphc.passes.plan.steps import Axis, Nest


class Segments(NamedTuple):
    """The summed positions are sorted by where they land. The kept ones are columns, which only shift that."""

    sweep: Sweep

    def __str__(self) -> str:
        return f"{self.sweep.summed.axis.extent} updates in sorted segments"


def _is_told_by(offset: Size, counter: Axis) -> bool:
    """Whether the counter is a digit of the offset, so that points which differ in it never meet."""
    stride = stride_of(offset, counter)
    if stride == 0 or not is_nonnegative(stride) or not is_nonnegative(offset):
        return False
    higher = floor_div(offset, stride) - counter.size
    varying = [atom for atom in atoms_of(higher) if any(symbol.extent is not None for symbol in atom.symbols)]
    bases = [stride_of(higher, atom) for atom in varying]
    if any(symbol.extent is not None for base in bases for symbol in symbols_of(base)) or counter in varying:
        return False
    return not bases or any(
        is_nonnegative(base - counter.extent) and all(exact_quotient(other, base) is not None for other in bases)
        for base in bases
    )


def meeting_axes(nest: Nest) -> tuple[Axis, ...]:
    return tuple(a for a in nest.axes if not _is_told_by(nest.stores[0].offset, a))


def applies_in_order(nest: Nest, tuning: GpuTuning) -> bool:
    return not may_exceed(product(a.extent for a in meeting_axes(nest)), tuning.most_in_order)


def in_segments(nest: Nest) -> Segments:
    offset, meeting = nest.stores[0].offset, meeting_axes(nest)
    looked_up = {inner for symbol in symbols_of(offset) if isinstance(symbol, Lookup) for inner in symbol.symbols}
    sorted_axes = [a for a in nest.axes if a in meeting or a in looked_up or not is_linear(offset, a)]
    return Segments(flattened(nest, nest.axes, sorted_axes))
