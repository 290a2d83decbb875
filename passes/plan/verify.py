"""The rules that every Plan obeys, and that its memory obeys. The driver and the kernels rely on them."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from graphc.graph.sizes import Symbol, symbols_of
from graphc.passes.plan.flow import reads_of
from graphc.passes.plan.rows import accesses, stays_in_row
from graphc.passes.plan.scalars import Buffer, Lookup, Role
from graphc.passes.plan.slots import MemoryPlan
from graphc.passes.plan.steps import (
    TASK,
    THREADS,
    Control,
    Fail,
    Form,
    Journal,
    Kernel,
    Leave,
    Nest,
    Plan,
    SetSizes,
    Step,
    has_effect,
    walk,
)
from graphc.passes.plan.text import PlanPrinter


class PlanError(ValueError):
    """A Plan breaks a rule. Buffers are named as in its text."""


class Dependencies(NamedTuple):
    """What a pass must keep of a Plan."""

    writers: dict[tuple[Hashable, Buffer], set[Hashable]]  # By the reader's name and what it reads: see `flow.py`.
    effects: list[Step]


def _error(plan: Plan, step: Step | None, complaint: str, *buffers: Buffer) -> PlanError:
    printer = PlanPrinter()
    list(printer.steps(plan.steps, ""))
    where = "at the end of the run" if step is None else "\n".join(["in", *printer.steps([step], "  ")])
    return PlanError(f"{complaint.format(*map(printer.buffer, buffers))}, {where}")


def verify_plan(plan: Plan, before: Dependencies | None = None) -> Dependencies:
    """Raise a PlanError unless the Plan is sound and keeps the dependencies from `before`. Returns its own."""
    plan = copy.copy(plan)  # What a Plan works out about itself it keeps, and a check must not settle that early.
    _verify_steps(plan, plan.steps, {*plan.fed, THREADS, TASK}, in_loop=False)
    _verify_commit(plan)
    _verify_locals(plan)
    writers: defaultdict[tuple[Hashable, Buffer], set[Hashable]] = defaultdict(set)
    for read in reads_of(plan):
        if not read.writers and not _may_start_empty(plan, read.buffer):
            raise _error(plan, read.step, "{} is read before it is written", read.buffer)
        keys = [(name, read.buffer) for name in read.names]
        expected = set().union(*(before.writers.get(key, ()) for key in keys)) if before else set()
        if expected and expected.isdisjoint(read.writers):
            raise _error(plan, read.step, "{} no longer holds what it held for this step", read.buffer)
        for key in keys:
            writers[key] |= read.writers
    effects = list(filter(has_effect, walk(plan.steps)))
    if before and effects != before.effects:
        raise PlanError("steps with effects were dropped or changed places")
    return Dependencies(writers, effects)


def _may_start_empty(plan: Plan, buffer: Buffer) -> bool:
    """Nothing is stored for an empty tensor, such as the first value of a carry that grows."""
    return buffer.count == 0 or not symbols_of(buffer.count) <= {*plan.fed, THREADS}


def _verify_steps(plan: Plan, steps: Sequence[Step], known: set[Symbol], *, in_loop: bool) -> None:
    def require(step: Step, symbols: Iterable[Symbol], own: Sequence[Symbol] = ()) -> None:
        for symbol in symbols:
            if symbol not in known and symbol not in own and not isinstance(symbol, Lookup):
                raise _error(plan, step, f"{symbol} has no value")

    for step in steps:
        for nest in step.nests if isinstance(step, Kernel) else [step] if isinstance(step, Nest) else ():
            require(step, symbols_of(nest.points))
            for store in nest.stores:
                require(step, symbols_of(store.offset) | store.value.symbols, nest.axes)
                if store.buffer.root.role in (Role.FEED, Role.POOLED, Role.CONSTANT):
                    raise _error(plan, step, "{} must not be written", store.buffer)
        if isinstance(step, Kernel) and len(step.nests) > 1:
            _verify_rows(plan, step)
        elif isinstance(step, Control):
            for body in step.bodies:
                _verify_steps(plan, body, known, in_loop=step.form is Form.LOOP)
        elif isinstance(step, Fail | SetSizes | Leave):
            require(step, (symbol for scalar in step.scalars() for symbol in scalar.symbols))
            known.update(step.values if isinstance(step, SetSizes) else ())
            if isinstance(step, Leave) and not in_loop:
                raise _error(plan, step, "there is no loop to leave")


def _verify_rows(plan: Plan, kernel: Kernel) -> None:
    users = Counter(root for nest in kernel.nests for root in {access.buffer.root for access in accesses(nest)})
    shared = {buffer.root for nest in kernel.nests for buffer in nest.writes if users[buffer.root] > 1}
    for nest in kernel.nests:
        for access in accesses(nest):
            if access.buffer.root in shared and (kernel.rows is None or not stays_in_row(nest, access, kernel.rows)):
                raise _error(plan, kernel, "{} is shared across rows", access.buffer)


def _verify_commit(plan: Plan) -> None:
    """A run succeeds or changes nothing."""
    written, journaled = None, set[Buffer]()
    for step in plan.steps:
        journaled.update(entry.variable for entry in (step.entries if isinstance(step, Journal) else ()))
        states = (buffer for buffer in step.writes if buffer.root.role is Role.STATE and buffer not in journaled)
        written = written or next(states, None)
        if written and plan.can_fail(step):
            raise _error(plan, step, "the run can fail after {} is written", written)


def _verify_locals(plan: Plan) -> None:
    in_memory = {buffer.root for step in plan.steps for buffer in (*step.reads, *step.writes)}
    for kernel in (step for step in walk(plan.steps) if isinstance(step, Kernel)):
        for buffer in kernel.local:
            if buffer in in_memory or buffer.role is not Role.TEMPORARY:
                raise _error(plan, kernel, "{} is local to a kernel, but is needed outside it", buffer)


def verify_memory(plan: Plan, memory: MemoryPlan) -> None:
    """Raise a PlanError unless each temporary has a slot that is large enough, and its own while it is needed."""
    places: dict[Buffer, tuple[int, int]] = {}
    for region, slots in enumerate(memory):
        for buffer, slot in slots.slot_of.items():
            places[buffer], size = (region, slot), slots.slots[slot]
            is_fixed = slots is not memory.late and isinstance(size, int)
            if is_fixed and not (isinstance(buffer.bytes, int) and isinstance(size, int) and buffer.bytes <= size):
                raise _error(plan, None, f"{{}} does not fit in its slot of {size} bytes", buffer)
    owners: dict[tuple[int, int], Buffer] = {}
    entered: set[Buffer] = set()

    def require_own(step: Step | None, buffers: Iterable[Buffer]) -> None:
        for root in (buffer.root for buffer in buffers if buffer.root.role is Role.TEMPORARY and buffer.count != 0):
            if root not in places:
                raise _error(plan, step, "{} has no slot", root)
            if root not in entered:
                entered.add(root)
                owners[places[root]] = root
            if owners[places[root]] is not root:
                raise _error(plan, step, "{} and {} overlap in one slot", root, owners[places[root]])

    def visit(steps: Sequence[Step]) -> None:
        for step in steps:
            if not isinstance(step, Control):
                require_own(step, [*step.writes, *step.reads, *step.writes])
                continue
            require_own(step, step.tested)
            entering = [buffer for buffer in (*step.reads, *step.writes) if buffer.root in entered]
            for body in step.bodies:
                visit(body)
            require_own(step, entering if step.form is Form.LOOP else ())  # The next round needs them again.

    visit(plan.steps)
    require_own(None, memory.kept.slot_of)  # So does the next run.
