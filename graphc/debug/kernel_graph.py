"""The diagram of a Plan: each kernel as a group of the ops that were fused into it, joined by the buffers between."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from graphc.debug.kernels import KernelInfo, duties, origins_of
from graphc.debug.picture import Box, Diagram, Member
from graphc.debug.program_graph import ProgramGraph
from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.text.syntax import quoted
from graphc.passes.plan.scalars import Buffer, Role, Scalar, in_order
from graphc.passes.plan.steps import (
    Control,
    Copy,
    Duty,
    ExternCall,
    Fail,
    Form,
    HostCall,
    Kernel,
    Leave,
    Plan,
    SetSizes,
    Step,
)
from graphc.passes.plan.text import PlanPrinter

_SHOWN_OPS = 12


class _Level:
    """The whole Plan, or one body, whose first box stands for all that it reads from outside."""

    def __init__(self, entry: Box | None = None) -> None:
        self.boxes, self.is_body = [entry] if entry else [], entry is not None
        self.edges: dict[tuple[int, int], None] = {}
        self.writers: dict[Buffer, list[int]] = {}  # The boxes whose results a buffer holds.
        self.consumed: set[Buffer] = set()  # Those that have been read since they were written.
        self.from_outside: list[Buffer] = []

    def add(self, box: Box, inputs: Iterable[int] = ()) -> int:
        self.edges.update(dict.fromkeys((source, len(self.boxes)) for source in inputs))
        self.boxes.append(box)
        return len(self.boxes) - 1

    def write(self, buffers: Iterable[Buffer], boxes: list[int]) -> None:
        """Writes that follow each other fill parts of one tensor; after a read, the memory holds a new one."""
        for root in dict.fromkeys(buffer.root for buffer in buffers):
            self.writers[root] = boxes if root in self.consumed else self.writers.get(root, []) + boxes
            self.consumed.discard(root)


class KernelGraph:
    def __init__(
        self, program: Graph, drawn: ProgramGraph, plan: Plan, kernels: Mapping[Step, KernelInfo], printer: PlanPrinter
    ) -> None:
        self.kernels, self.printer, self.drawn, self.ops = kernels, printer, drawn, list(program.block.walk())
        roles = {prim.data: Role.FEED, prim.state: Role.STATE}
        self.sources = {(roles[op.kind], op.attrs["name"]): op for op in program.block.ops if op.kind in roles}
        self.step_of: dict[str, Step] = {}  # By the key of its box.
        self.positions: dict[str, dict[int, str]] = {}  # The ops behind each box, with its duty for them.
        self._keys, self._mentions = map(str, itertools.count()), _mentions(plan.steps)
        top = _Level()
        self._steps(top, plan.steps)
        for position, (buffer, type) in enumerate(plan.fetches):
            top.add(Box(next(self._keys), f"fetch {position}", str(type), "output"), self._read(top, [buffer], ""))
        written = {
            buffer.root.source: buffer.root
            for step in plan.steps
            for buffer in step.writes
            if buffer.root.role is Role.STATE
        }
        for name, value in program.updates.items():
            if writers := top.writers.get(written.get(name)):  # type: ignore[arg-type]
                scope = top.boxes[writers[-1]].scope
                top.add(
                    Box(next(self._keys), f"update {quoted(name)}", str(value.type), "output", scope=scope), writers
                )
        self.diagram = Diagram(top.boxes, list(top.edges))

    def _read(self, level: _Level, buffers: Iterable[Buffer], scope: str) -> list[int]:
        roots = dict.fromkeys(buffer.root for buffer in buffers)
        for root in (root for root in roots if root not in level.writers):
            if level.is_body:
                level.writers[root] = [0]
                level.from_outside.append(root)
            elif root.role in (Role.FEED, Role.STATE) and (op := self.sources.get((root.role, root.source))):
                style, own = ("input", "") if root.role is Role.FEED else ("variable", scope)
                box = Box(next(self._keys), root.source, self.drawn.types(op.results), style, scope=own)
                level.writers[root], self.positions[box.key] = [level.add(box)], {self.drawn.numbers[op]: "input"}
        level.consumed.update(roots)
        return [box for root in roots for box in level.writers.get(root, ())]

    def _steps(self, level: _Level, steps: Sequence[Step], note: str = "") -> None:
        for step in steps:
            if isinstance(step, Control) and step.form is Form.PREPARE:
                self._steps(level, [inner for body in step.bodies for inner in body], " prepared")
            elif isinstance(step, Control):
                self._control(level, step)
            elif isinstance(step, Copy):
                level.write(step.writes, self._read(level, step.reads, ""))
            elif box := self._box(step, note):
                self._place(level, step, box, step.reads, step.writes)

    def _place(self, level: _Level, step: Step, box: Box, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> None:
        labelled = {op.position: op.duty for op in self.kernels[step].ops} if step in self.kernels else {}
        self.step_of[box.key], self.positions[box.key] = step, duties(step) | labelled
        if any(where.is_backward for name, where in origins_of(step) if name is not Duty.VIEW):
            box = box._replace(
                scope=f"backward pass/{box.scope}".rstrip("/")
            )  # With the rest, edges would run both ways.
        level.write(writes, [level.add(box, self._read(level, reads, box.scope))])

    def _scope(self, step: Step) -> str:
        return next((self.ops[position].location.scope for position in reversed(duties(step))), "")

    def _box(self, step: Step, note: str) -> Box | None:
        if isinstance(step, Kernel | ExternCall):
            kernel = self.kernels[step]
            return Box(
                next(self._keys),
                kernel.name + note,
                kernel.where,
                _style(step),
                self._members(kernel),
                (),
                kernel.scope,
            )
        if isinstance(step, Leave):
            title, note = "go on if", self._formula(step.condition)
        elif isinstance(step, Fail):
            title, note = "check", step.location.call
        elif isinstance(step, HostCall):
            title, note = "call Python", str(step.attrs.get("target", "print"))
        elif isinstance(step, SetSizes) and step.origins:
            title, note = "set the size", ", ".join(map(str, step.values))
        else:
            return None
        return Box(next(self._keys), title, note, "control", scope=self._scope(step))

    def _control(self, level: _Level, step: Control) -> None:
        inside, key, is_loop = _mentions([step]), next(self._keys), step.form is Form.LOOP
        tests = [inner.condition for inner in step.bodies[0] if isinstance(inner, Leave)]
        condition = self._formula(step.condition or tests[0])
        regions, reads, writes = [], list(step.tested), list[Buffer]()
        for caption, body in zip([f"{'while' if is_loop else 'if'} {condition}", "else"], step.bodies, strict=False):
            inner = _Level(Box(next(self._keys), "each step" if is_loop else "from outside", "", "input"))
            self._steps(inner, body)
            written = dict.fromkeys(buffer.root for each in body for buffer in each.writes)
            lasting = [
                b
                for b in written
                if b in inner.from_outside or b.role is not Role.TEMPORARY or self._mentions[b] > inside[b]
            ]
            box = Box(
                next(self._keys),
                "next step" if is_loop else "results",
                ", ".join(map(self.printer.buffer, lasting)),
                "output",
            )
            end = inner.add(box, (writer for buffer in lasting for writer in inner.writers.get(buffer, ())))
            regions.append((caption, Diagram(inner.boxes, [*inner.edges, *[(end, 0)] * is_loop])))
            reads, writes = reads + inner.from_outside, writes + lasting
        self._place(level, step, Box(key, str(step.form), "", "control", (), regions, self._scope(step)), reads, writes)

    def _formula(self, condition: Scalar) -> str:
        lines = list(self.printer.expressions(in_order([condition]), ""))
        return lines[-1].partition(" = ")[2] if lines else self.printer.names[condition]

    def _members(self, kernel: KernelInfo) -> list[Member]:
        shown = [(op, self.ops[op.position]) for op in kernel.ops[:_SHOWN_OPS]]
        rows = {value: row for row, (own, op) in enumerate(shown) if not own.duty for value in op.results}
        members = [
            Member(own.label, "")
            if own.duty
            else Member(own.label, self.drawn.types(op.results), [rows[value] for value in op.inputs if value in rows])
            for own, op in shown
        ]
        more = len(kernel.ops) - len(shown)
        return [*members, Member(f"and {more} more", "")] if more else members or [Member("copy", "")]


def _mentions(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer.root for step in steps for buffer in (*step.reads, *step.writes))


def _style(step: Kernel | ExternCall) -> str:
    if isinstance(step, ExternCall):
        return "library"
    if any(nest.matmul for nest in step.nests):
        return "product"
    return "reduction" if any(store.combine for nest in step.nests for store in nest.stores) else "elementwise"
