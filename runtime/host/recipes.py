"""Describing each part of the `prepare` step, so that code which prepares the same can share the result."""

from __future__ import annotations

import hashlib
from typing import Any

from graphc.passes.plan.scalars import Buffer, Role
from graphc.passes.plan.slots import Slots
from graphc.passes.plan.steps import Plan, Step
from graphc.passes.plan.text import PlanPrinter


class _Anonymous(PlanPrinter):
    def __init__(self, kept: Slots) -> None:
        super().__init__()
        self.kept = kept

    def buffer(self, buffer: Buffer) -> str:
        root = buffer.root
        details = [
            root.role,
            root.dtype,
            root.count,
            root in self.kept.slot_of,
            root.role is Role.CONSTANT and root.source,
        ]
        return self.buffers.setdefault(root, f"{len(self.buffers)}{details}")


def describe_recipes(plan: Plan, kept: Slots) -> list[dict[str, Any]]:
    """As JSON data. A source is the name of a variable or the number of a constant."""
    return [_described(body, kept) for body in plan.preparations]


def _described(steps: list[Step], kept: Slots) -> dict[str, Any]:
    printer = _Anonymous(kept)
    digest = hashlib.sha256("\n".join(printer.steps(steps, "")).encode()).hexdigest()
    slots = [kept.slot_of[buffer] for buffer in printer.buffers if buffer in kept.slot_of]
    sources = [buffer.source for buffer in printer.buffers if buffer.role in (Role.STATE, Role.POOLED)]
    return {"digest": digest, "sources": sources, "slots": slots, "bytes": [kept.slots[slot] for slot in slots]}
