"""The graph of a Plan: each kernel as a group of the ops that were fused into it, joined by the buffers between."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphc.debug.kernels import KernelInfo
from graphc.debug.picture import Box, Member
from graphc.graph.text.syntax import quoted
from graphc.graph.types import TensorType
from graphc.passes.plan.scalars import Buffer, Role
from graphc.passes.plan.steps import Control, Copy, ExternCall, Form, Kernel, Plan, Step
from graphc.passes.program.extract import Inputs, Source

_SHOWN_OPS = 12
_PLACES = {Form.LOOP: "in a loop", Form.BRANCH: "in a branch", Form.PREPARE: "prepared"}


class KernelGraph:
    def __init__(self, source: Source, plan: Plan, kernels: Mapping[Step, KernelInfo]) -> None:
        self.kernels, self.ops = kernels, list(source.program.block.walk())
        feeds, reads = Inputs.of(source.program)
        self.types: dict[Role, Mapping[str, TensorType]] = {Role.FEED: dict(feeds), Role.STATE: reads}
        self.boxes: list[Box] = []
        self.edges: dict[tuple[int, int], None] = {}
        self.box_of: dict[str, int] = {}  # By the kernel's name.
        self.writers: dict[Buffer, list[int]] = {}  # The boxes whose results a buffer holds.
        self.consumed: set[Buffer] = set()  # Those that have been read since they were written.
        self.steps(plan.steps, "")
        for position, (buffer, type) in enumerate(plan.fetches):
            self.add(Box(f"fetch {position}", str(type), "output"), self.read([buffer]))
        states = {buffer.source: buffer for buffer in self.writers if buffer.role is Role.STATE}
        for name, value in source.program.updates.items():
            if name in states:
                self.add(Box(f"update {quoted(name)}", str(value.type), "output"), self.writers[states[name]])

    def add(self, box: Box, inputs: Sequence[int] = ()) -> int:
        self.edges.update(dict.fromkeys((source, len(self.boxes)) for source in inputs))
        self.boxes.append(box)
        return len(self.boxes) - 1

    def read(self, buffers: Sequence[Buffer]) -> list[int]:
        roots = dict.fromkeys(buffer.root for buffer in buffers)
        for root in roots:
            if root not in self.writers and root.source in self.types.get(root.role, ()):
                type, style = self.types[root.role][root.source], "input" if root.role is Role.FEED else "variable"
                self.writers[root] = [self.add(Box(root.source, str(type), style))]
        self.consumed.update(roots)
        return [box for root in roots for box in self.writers.get(root, ())]

    def write(self, buffers: Sequence[Buffer], boxes: list[int]) -> None:
        """Writes that follow each other fill parts of one tensor; after a read, the memory holds a new one."""
        for root in dict.fromkeys(buffer.root for buffer in buffers):
            self.writers[root] = boxes if root in self.consumed else self.writers.get(root, []) + boxes
            self.consumed.discard(root)

    def steps(self, steps: Sequence[Step], place: str) -> None:
        for step in steps:
            if isinstance(step, Control):
                for body in step.bodies:
                    self.steps(body, _PLACES.get(step.form, place))
            elif isinstance(step, Copy):
                self.write(step.writes, self.read(step.reads))
            elif isinstance(step, Kernel | ExternCall):
                kernel = self.kernels[step]
                box = Box(f"{kernel.name} {place}".strip(), kernel.where, _style(step), self.members(kernel))
                self.box_of[kernel.name] = self.add(box, self.read(step.reads))
                self.write(step.writes, [self.box_of[kernel.name]])

    def members(self, kernel: KernelInfo) -> list[Member]:
        shown = kernel.ops[:_SHOWN_OPS]
        rows = {value: row for row, op in enumerate(shown) for value in self.ops[op.position].results}
        members = [
            Member(op.name, op.type, [rows[value] for value in self.ops[op.position].inputs if value in rows])
            for op in shown
        ]
        more = len(kernel.ops) - len(shown)
        return [*members, Member(f"and {more} more", "")] if more else members or [Member("copy", "")]


def _style(step: Kernel | ExternCall) -> str:
    if isinstance(step, ExternCall):
        return "library"
    if any(nest.matmul for nest in step.nests):
        return "product"
    return "reduction" if any(store.combine for nest in step.nests for store in nest.stores) else "elementwise"
