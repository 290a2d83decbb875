"""Checks of what is on the card. They set a record there, which the host reads the next time that it waits."""

from __future__ import annotations

from graphc.passes.plan.scalars import Role
from graphc.passes.plan.steps import Control, Fail, Plan, Step, is_barrier, walk


def is_on_device(step: Step) -> bool:
    return isinstance(step, Fail) and bool(step.reads)


def has_checks(plan: Plan) -> bool:
    return any(map(is_on_device, walk(plan.steps)))


def writes_state(step: Step) -> bool:
    return any(buffer.root.role is Role.STATE for buffer in step.writes)


def defer_checks(plan: Plan) -> None:
    """Move checks down until they meet, since those in a row are one kernel. Nothing but state waits for them."""
    bodies = (body for step in walk(plan.steps) if isinstance(step, Control) for body in step.bodies)
    for steps in [plan.steps, *bodies]:
        result, waiting = list[Step](), list[Step]()
        for step in steps:
            if is_on_device(step) and not is_barrier(step):
                waiting.append(step)
                continue
            needed, written = {b.root for check in waiting for b in check.reads}, (b.root for b in step.writes)
            if isinstance(step, Fail) or is_barrier(step) or writes_state(step) or not needed.isdisjoint(written):
                result += waiting
                waiting = []
            result.append(step)
        steps[:] = result + waiting
