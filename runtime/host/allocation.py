"""The code by which a run gets its memory: on entry what it can, and the rest as soon as its size is known."""

from __future__ import annotations

from collections.abc import Iterable

from graphc.graph.sizes import Size, ceil_div
from graphc.passes.plan.scalars import Buffer, Role
from graphc.passes.plan.steps import THREADS, Plan
from graphc.runtime.host.caller import Caller
from graphc.runtime.host.cells import Cells
from graphc.runtime.host.overflow import LARGEST_SIZE, exceeds, risky_parts
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator

_LARGEST_BUFFER = 2**48  # Beyond any address space, and small enough that the sum of all slots does not overflow.


class Allocator:
    def __init__(self, plan: Plan, cells: Cells, caller: Caller) -> None:
        self.plan, self.cells, self.memory, self.caller = plan, cells, cells.memory, caller

    def on_entry(self, scratch_sizes: Iterable[Size]) -> None:
        cells, early = self.cells, [size for size in dict.fromkeys(scratch_sizes) if not self.plan.is_late(size)]
        written = (buffer.root for step in self.plan.steps for buffer in step.writes)
        sizes = dict.fromkeys(buffer.bytes for buffer in written if buffer not in self.memory.late.slot_of)
        cells.for_each((size for size in sizes if not self.plan.is_late(size)), self.refuse_overflow)
        fetches = enumerate(self.plan.fetches)
        cells.for_each((position for position, (b, _) in fetches if not self.is_late_fetch(b)), self.make_fetch)
        self.cells.reserve("arena", cells.starts[-1])
        starts = enumerate(cells.starts[:-1])
        cells.for_each((slot for slot, start in starts if not isinstance(start, int)), self.place_slot)
        self.reserve_scratch(max((size for size in early if isinstance(size, int)), default=0))
        cells.for_each((size for size in early if not isinstance(size, int)), self.reserve_scratch)

    def place_slot(self, slot: int) -> None:
        """After the slot before it, since the formula for its start may be as long as the list of slots."""
        cells, start = self.cells, self.cells.starts[slot - 1]
        before = cells.get("region", "arena") + start if isinstance(start, int) else cells.get("slot", slot - 1)
        cells.at("slot", slot)[0] = before + cells.size(self.memory.arena.slots[slot - 1])

    def after_barrier(self, written: Iterable[Buffer], scratch_sizes: Iterable[Size]) -> None:
        """Get the late memory for all steps up to the next barrier, so that none of them can fail for want of it."""
        roots = dict.fromkeys(buffer.root for buffer in written)
        self.cells.for_each((buffer for buffer in roots if buffer in self.memory.late.slot_of), self.reserve_late)
        self.cells.for_each(filter(self.plan.is_late, dict.fromkeys(scratch_sizes)), self.reserve_scratch)

    def reserve_late(self, buffer: Buffer) -> None:
        self.refuse_overflow(buffer.bytes)
        self.cells.reserve(self.memory.late.slot_of[buffer], buffer.bytes)

    def is_late_fetch(self, buffer: Buffer) -> bool:
        return buffer.role is Role.FETCH and any(map(self.plan.is_late, self.plan.fetches[buffer.source][1].shape))

    def refuse_overflow(self, size: Size, limit: int = _LARGEST_BUFFER) -> None:
        if not isinstance(size, int) or size > limit:
            with lir.when(exceeds(Evaluator(self.cells), size, limit), rarely=True):
                self.cells.call_back("grow", -1, -1)

    def refuse_overflows(self, sizes: Iterable[Size]) -> None:
        """For sizes that no buffer has, such as that of a broadcast which is summed at once."""
        self.cells.for_each(risky_parts(sizes), lambda size: self.refuse_overflow(size, LARGEST_SIZE))

    def make_fetch(self, position: int) -> None:
        buffer, type = self.plan.fetches[position]
        address = self.caller.make_fetch(self.cells, position, type, buffer.bytes, self.is_late_fetch(buffer))
        self.cells.at(Role.FETCH, position)[0] = address

    def reserve_scratch(self, size: Size) -> None:
        if size != 0:
            alignment = self.cells.tuning.alignment
            self.cells.reserve("scratch", ceil_div(size, alignment) * alignment * THREADS.size)
            each = self.cells.get("capacity", "scratch") // self.cells.size(THREADS.size)
            self.cells.at("scratch spacing")[0] = each & -alignment
