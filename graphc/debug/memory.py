"""The memory plan, as a user reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from graphc.debug.tables import table
from graphc.graph.sizes import Atom, Call, Size, substitute, terms_of, total
from graphc.passes.plan.scalars import Buffer
from graphc.passes.plan.slots import MemoryPlan
from graphc.passes.plan.steps import THREADS, Step
from graphc.utils.threads import thread_count

_UNKNOWN_SIZE = 32  # What the viewer starts with where no feed was given.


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


def memory_data(
    plan: MemoryPlan, steps: Mapping[str, Step], name: Callable[[Buffer], str], sizes: Mapping[Atom, int]
) -> dict[str, Any]:
    """For the viewer, which evaluates sizes itself. One is a list of terms: a factor, and positions in "atoms"."""
    atoms, positions = list[dict[str, Any]](), dict[Atom, int]()

    def position_of(atom: Atom) -> int:
        if atom not in positions:
            own: dict[str, Any] = {
                "name": atom.text,
                "value": thread_count() if atom is THREADS else sizes.get(atom, _UNKNOWN_SIZE),
            }
            if isinstance(atom, Call):
                own = {"call": atom.function, "args": list(map(terms, atom.args))}
            positions[atom] = len(atoms)
            atoms.append(own)
        return positions[atom]

    def terms(size: Size) -> list[list[int]]:
        return [[factor, *map(position_of, monomial)] for monomial, factor in terms_of(size).items()]

    writers = {buffer.root: key for key, step in reversed(list(steps.items())) for buffer in step.writes}
    buffers = [
        {
            "name": name(buffer),
            "dtype": buffer.dtype.short,
            "region": region,
            "slot": slot,
            "writer": writers.get(buffer),
        }
        | {
            "shape": list(map(terms, [buffer.count] if buffer.shape is None else buffer.shape)),
            "bytes": terms(buffer.bytes),
        }
        for region, layout in plan._asdict().items()
        for buffer, slot in layout.slot_of.items()
    ]
    regions = {region: list(map(terms, layout.slots)) for region, layout in plan._asdict().items()}
    return {"buffers": buffers, "regions": regions, "atoms": atoms}
