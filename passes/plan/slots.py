"""Where the temporaries of a Plan lie."""

from __future__ import annotations

from typing import NamedTuple

from graphc.graph.sizes import Size
from graphc.passes.plan.scalars import Buffer


class Slots(NamedTuple):
    """Slots, one after the other: the fixed-size ones first, so that their offsets are constants."""

    slots: list[Size]  # In bytes.
    slot_of: dict[Buffer, int]


class MemoryPlan(NamedTuple):
    arena: Slots  # Sized on entry.
    kept: Slots  # What the "prepare" step leaves for later runs.
    late: Slots  # Each slot is an allocation of its own, which grows as soon as a buffer's size is known.
