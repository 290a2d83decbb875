"""The memory plan, as a user reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from graphc.debug.tables import table
from graphc.graph.sizes import Atom, Size, substitute, total
from graphc.passes.plan.scalars import Buffer
from graphc.passes.plan.slots import MemoryPlan


class PlannedBuffer(NamedTuple):
    """A temporary, named as in the last plan. Those with the same `region` and `slot` share their memory."""

    name: str
    dtype: str
    bytes: Size
    region: str
    slot: int


class Memory(NamedTuple):
    """The bytes that a run needs beside its feeds, variables and fetches; formulas where sizes are unknown.

    `arena` holds the temporaries, `kept` what is derived from weights and kept between runs, and `late` those
    temporaries whose size depends on data.
    """

    arena: Size
    kept: Size
    late: Size
    buffers: list[PlannedBuffer]

    def __str__(self) -> str:
        unshared = total(buffer.bytes for buffer in self.buffers if buffer.region == "arena")
        totals = [
            f"arena: {self.arena} bytes ({unshared} if no slot were shared)",
            f"kept between runs: {self.kept} bytes",
            f"sized during the run: {self.late} bytes",
        ]
        return "\n".join([*totals, "", table(["buffer", "dtype", ">bytes", "region", ">slot"], self.buffers)])


def describe_memory(plan: MemoryPlan, name: Callable[[Buffer], str], sizes: Mapping[Atom, int]) -> Memory:
    regions = {"arena": plan.arena, "kept": plan.kept, "late": plan.late}
    arena, kept, late = (substitute(total(layout.slots), sizes) for layout in regions.values())
    buffers = [
        PlannedBuffer(name(buffer), buffer.dtype.short, substitute(buffer.bytes, sizes), region, slot)
        for region, layout in regions.items()
        for buffer, slot in layout.slot_of.items()
    ]
    return Memory(arena, kept, late, buffers)
