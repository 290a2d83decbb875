"""Memory planning: temporaries that are never alive together share a slot."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping

from graphc.graph.sizes import Size, ceil_div, max_size
from graphc.passes.plan.indexing import estimate, may_exceed
from graphc.passes.plan.scalars import Buffer, Role
from graphc.passes.plan.slots import MemoryPlan, Slots
from graphc.passes.plan.steps import Control, Kernel, Plan, Step, is_barrier
from graphc.passes.tuning import Tuning


def plan_memory(plan: Plan, *, separately: bool = False) -> MemoryPlan:
    """With `separately`, every temporary gets an allocation of its own, so that a test can fence it in."""
    conditional = {buffer.root for buffer in plan.conditional}

    def is_late(buffer: Buffer) -> bool:
        return buffer in conditional or plan.is_late(buffer.count)

    spans = _lifetimes(plan, is_late)
    prepared = {buffer.root for body in plan.preparations for step in body for buffer in step.writes}
    kept = prepared.intersection(buffer.root for step in plan.steps[1:] for buffer in step.reads)
    late = {b: span for b, span in spans.items() if separately or is_late(b)}
    slots = functools.partial(assign_slots, size_of=_bytes, tuning=plan.target.tuning)
    if separately:
        return MemoryPlan(Slots([], {}), Slots([], {}), slots(dict.fromkeys(late, (0, 0)), grows_by_itself=True))
    return MemoryPlan(
        slots({b: span for b, span in spans.items() if b not in kept and b not in late}),
        slots({b: (0, 0) for b in spans if b in kept}),
        slots(late, grows_by_itself=True),
    )


def plan_scratch(kernel: Kernel, tuning: Tuning) -> Slots:
    """Where in a thread's scratch the kernel keeps one chunk of each local buffer."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for position, nest in enumerate(kernel.nests):
        for buffer in (buffer.root for buffer in (*nest.reads, *nest.writes) if buffer.root in kernel.local):
            spans[buffer] = (spans.get(buffer, (position,))[0], position)
    rows = 1 if kernel.rows is None else kernel.rows
    return assign_slots(spans, lambda buffer: buffer.count // rows * kernel.chunk * buffer.dtype.itemsize, tuning)


def _bytes(buffer: Buffer) -> Size:
    return buffer.bytes


def _lifetimes(plan: Plan, is_late: Callable[[Buffer], bool]) -> dict[Buffer, tuple[int, int]]:
    """The first and last step that need each temporary. What enters a loop is needed until the loop's end."""
    spans: dict[Buffer, tuple[int, int]] = {}

    def visit(body: list[Step], now: int) -> int:
        reserved = now + 1  # When the late buffers that come next get their memory.
        for step in body:
            start, now = now + 1, now + 1
            touched = [b.root for b in (*step.reads, *step.writes) if b.root.role is Role.TEMPORARY]
            if isinstance(step, Control):
                touched = [buffer for buffer in touched if buffer in spans]
                for inner in step.bodies:
                    now = visit(inner, now)
            for buffer in touched:
                spans[buffer] = (spans.get(buffer, (reserved if is_late(buffer) else start,))[0], now)
            reserved = now + 1 if is_barrier(step) else reserved
        return now

    visit(plan.steps, 0)
    return spans


def assign_slots(
    spans: Mapping[Buffer, tuple[int, int]],
    size_of: Callable[[Buffer], Size],
    tuning: Tuning,
    *,
    grows_by_itself: bool = False,
) -> Slots:
    """Give each buffer the free slot that is nearest in size, and of those the one used last, which is still warm."""
    slots: list[Size] = []
    slot_of: dict[Buffer, int] = {}
    free: list[int] = []
    held: defaultdict[int, set[Size]] = defaultdict(set)  # A slot's size is an expression of the symbolic ones it held.
    ending: defaultdict[int, list[Buffer]] = defaultdict(list)
    now = 0
    for buffer, (start, end) in sorted(spans.items(), key=lambda item: item[1][0]):
        for moment in range(now, start):
            free += [slot_of[done] for done in ending.pop(moment, ())]
        now, size = start, ceil_div(size_of(buffer), tuning.alignment) * tuning.alignment

        def misfit(slot: int, size: Size = size) -> float:
            if size not in held[slot] and len(held[slot]) >= tuning.sizes_per_slot:
                return float("inf")
            ratio = max(estimate(slots[slot]), 1) / max(estimate(size), 1)
            return max(ratio, 1 / ratio) if isinstance(slots[slot], int) == isinstance(size, int) else float("inf")

        slot = min(reversed(free[-tuning.recent_slots :]), key=misfit, default=None)
        if slot is None or misfit(slot) > 8:
            slot = len(slots)
            slots.append(size)
        else:
            free.remove(slot)
            if size not in held[slot]:
                slots[slot] = size if grows_by_itself else max_size(slots[slot], size)
        held[slot].update(() if isinstance(size, int) else [size])
        slot_of[buffer] = slot
        ending[end].append(buffer)
    if not grows_by_itself:
        slots = [size + tuning.slot_skew if may_exceed(size, tuning.skewed_from) else size for size in slots]
    order = sorted(range(len(slots)), key=lambda slot: not isinstance(slots[slot], int))
    renumbered = {old: new for new, old in enumerate(order)}
    return Slots([slots[slot] for slot in order], {buffer: renumbered[slot] for buffer, slot in slot_of.items()})
