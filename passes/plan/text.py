"""A Plan as text, for dumps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from graphc.graph.sizes import Size, Symbol, substitute, symbols_of
from graphc.passes.plan.indexing import flat_index
from graphc.passes.plan.scalars import Buffer, Leaf, Lookup, Role, Scalar, in_order
from graphc.passes.plan.steps import (
    Axis,
    Contraction,
    Control,
    Copy,
    ExternCall,
    Fail,
    HostCall,
    Journal,
    Kernel,
    Leave,
    Nest,
    Plan,
    SetSizes,
    Step,
)


def plan_text(plan: Plan, buffers: dict[Buffer, str] | None = None) -> str:
    """`buffers` keeps their names from one text to the next."""
    printer = PlanPrinter()
    printer.buffers = printer.buffers if buffers is None else buffers
    return "\n".join(["plan:", *printer.steps(plan.steps, "  ")]) + "\n"


def _ranges(axes: Sequence[Axis]) -> str:
    return ", ".join(f"{axis} < {axis.extent}" for axis in axes)


class PlanPrinter:
    def __init__(self) -> None:
        self.buffers: dict[Buffer, str] = {}
        self.names: dict[Scalar, str] = {}
        self.kernels: dict[Step, str] = {}

    def kernel(self, step: Step) -> str:
        return self.kernels.setdefault(step, f"k{len(self.kernels)}")

    def buffer(self, buffer: Buffer) -> str:
        root = buffer.root
        if root not in self.buffers:
            is_named = root.role not in (Role.TEMPORARY, Role.CONSTANT)
            self.buffers[root] = f"{root.role}({root.source!r})" if is_named else f"{root.role[0]}{len(self.buffers)}"
        return self.buffers[root]

    def offset(self, offset: Size) -> str:
        lookups = [symbol for symbol in symbols_of(offset) if isinstance(symbol, Lookup)]
        return str(substitute(offset, {s: Symbol(self.names[s.index]).size for s in lookups}) if lookups else offset)

    def expressions(self, nodes: Sequence[Scalar], indent: str) -> Iterator[str]:
        self.names = {}
        for item in nodes:
            if item.op is Leaf.CONSTANT:
                self.names[item] = str(item.detail)
            elif item.op is Leaf.INDEX:
                self.names[item] = f"({self.offset(item.offset)})"
            elif item.op is Leaf.MATMUL:
                self.names[item] = "matmul"
            elif item.op is Leaf.LOAD:
                self.names[item] = f"{self.buffer(item.detail)}[{self.offset(item.offset)}]"
            else:
                text = f"{item.op}({', '.join(self.names[arg] for arg in item.args)})"
                self.names[item] = f"e{len(self.names)}"
                yield f"{indent}{self.names[item]}: {item.dtype.short} = {text}"

    def nest(self, nest: Nest, indent: str, schedule: object = None) -> Iterator[str]:
        padding = "" if nest.padded_from is None else f", zero from {nest.axes[-1]} = {nest.padded_from} on"
        yield f"{indent}for {_ranges(nest.axes) or 'once'}{' in order' * nest.scatters}{padding}:"
        if schedule is not None:
            yield f"{indent}  schedule: {schedule}"
        if nest.matmul:
            left, right = (f"{self.buffer(a.buffer)}[{a.offset}]" for a in (nest.matmul.left, nest.matmul.right))
            yield f"{indent}  matmul = sum({nest.matmul.term(left, right)} for {_ranges(nest.matmul.summed)})"
        yield from self.expressions(nest.nodes, indent + "  ")
        for store in nest.stores:
            place = f"{self.buffer(store.buffer)}[{self.offset(store.offset)}]"
            yield f"{indent}  {place} {store.combine or ''}= {self.names[store.value]}"

    def contraction(self, step: Contraction, indent: str) -> Iterator[str]:
        kept = (*step.batch, *step.rows, *step.columns)
        yield f"{indent}contract {_ranges(kept) or 'once'} over {_ranges(step.summed) or 'nothing'}:"
        yield from self.expressions(in_order([step.left.value, step.right.value]), indent + "  ")
        place = f"{self.buffer(step.result)}[{flat_index(kept)}]"
        yield f"{indent}  {place} add= {self.names[step.left.value]} * {self.names[step.right.value]}"

    def steps(self, steps: Sequence[Step], indent: str) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Nest):
                yield from self.nest(step, indent)
            elif isinstance(step, Kernel):
                details = [] if step.rows is None else [f"rows={step.rows}", f"chunk={step.chunk}"]
                if isinstance(step.tasks, int) and step.tasks != 1:  # As a formula it would fill several lines.
                    details.append(f"tasks={step.tasks}")
                details += [f"local={self.buffer(buffer)}" for buffer in step.local]
                yield f"{indent}kernel {self.kernel(step)}({', '.join(details)}):"
                for nest, schedule in itertools.zip_longest(step.nests, step.schedules):
                    yield from self.nest(nest, indent + "  ", schedule)
            elif isinstance(step, Contraction):
                yield from self.contraction(step, indent)
            elif isinstance(step, ExternCall):
                outputs, inputs = (", ".join(map(self.buffer, buffers)) for buffers in (step.writes, step.reads))
                yield f"{indent}kernel {self.kernel(step)}: {outputs} = {step.kind}({inputs})"
            elif isinstance(step, HostCall):
                outputs, inputs = (", ".join(map(self.buffer, buffers)) for buffers in (step.writes, step.reads))
                yield f"{indent}{outputs and f'{outputs} = '}host {step.attrs['function']}({inputs})"
            elif isinstance(step, Journal):
                notes = (
                    f"{self.buffer(e.variable)} at {self.buffer(e.places)} was {self.buffer(e.old)}"
                    for e in step.entries
                )
                yield f"{indent}journal: {next(notes) if step.count else 'closed'}"
            elif isinstance(step, Copy):
                yield f"{indent}{self.buffer(step.target)} = copy({self.buffer(step.source)})"
            elif isinstance(step, Control):
                yield from self.expressions(in_order([step.condition] if step.condition else []), indent)
                headings = (
                    [f"if {self.names[step.condition]}", "else"] if step.condition else [step.form] * len(step.bodies)
                )
                for heading, body in zip(headings, step.bodies, strict=True):
                    yield f"{indent}{heading}:"
                    yield from self.steps(body, indent + "  ")
            else:
                yield from self.expressions(in_order(step.scalars()), indent)
                yield indent + self.statement(step)

    def statement(self, step: Fail | SetSizes | Leave) -> str:
        if isinstance(step, Fail):
            return f"fail if {self.names[step.failed]}: {step.message!r}"
        if isinstance(step, Leave):
            return f"leave unless {self.names[step.condition]}"
        return "; ".join(f"{symbol} = {self.names[value]}" for symbol, value in step.values.items()) or "barrier"
