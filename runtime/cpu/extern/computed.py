"""Evaluating a piece of an operand that is an expression, and is never stored whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from graphc.graph.sizes import Atom
from graphc.passes.cpu.schedule import choose_schedule
from graphc.passes.cpu.target import as_cpu
from graphc.passes.plan.indexing import is_linear, linear
from graphc.passes.plan.scalars import Buffer, Leaf, in_order
from graphc.passes.plan.steps import Computed, Nest, Store
from graphc.runtime.cpu.vectorizer import Span, Vectorizer
from graphc.runtime.host.arguments import KernelArguments
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val

Range: TypeAlias = tuple[Val, Val, int]  # Its start, its length, and the most that this can be.


class Expression(NamedTuple):
    operand: Computed
    arguments: KernelArguments

    @property
    def constant(self) -> float | None:
        value = self.operand.value
        return None if value.symbols or value.args or isinstance(value.detail, Buffer) else value.detail

    def jumps_along(self, axis: int) -> bool:
        """Whether a load has no stride along this axis, as where heads or windows were folded into it."""
        loads = (node for node in in_order([self.operand.value]) if node.op is Leaf.LOAD)
        return not all(is_linear(node.offset, self.operand.axes[axis]) for node in loads)

    def fill(self, tile: Val, point: Sequence[Val], ranges: Sequence[Range], strides: Sequence[int]) -> None:
        """Store the `ranges` of the last axes, at a `point` of the others, with these strides. None may be empty."""
        axes, value = self.operand.axes, self.operand.value
        inner, block = axes[len(point) :], Buffer(value.dtype, 1)
        looped = sorted((k for k, a in enumerate(inner) if a.extent != 1), key=lambda k: -strides[k])
        spans = {inner[k]: Span(ranges[k][0], ranges[k][0] + ranges[k][1], ranges[k][2], 1) for k in looped}
        for whole, span in spans.items():
            if span.start.literal == 0 and span.stop.literal is not None:
                spans[whole] = span._replace(length=span.stop.literal, multiple=span.stop.literal)
        nest = Nest(tuple(spans), (Store(block, linear([a.size for a in inner], strides), value),), frozenset())
        schedule = choose_schedule(
            nest, {a: span.length for a, span in spans.items()}, as_cpu(lir.current_module().target)
        )
        self.arguments.override(block, tile + (0 - sum((ranges[k][0] * strides[k] for k in looped), lir.lift(0))))
        bound: dict[Atom, Val] = dict(zip(axes, point, strict=False))
        Vectorizer(nest, schedule, spans).emit(Evaluator(self.arguments).inner(bound))
