"""Counting uses, by which lowering decides what to store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.nodes import Block, Op, Primitive, Value
from graphc.graph.sizes import product
from graphc.passes.lowering.directives import narrow_contract
from graphc.passes.lowering.fields import VIEWS
from graphc.passes.optimize.legalize import from_parts, to_parts
from graphc.passes.plan.indexing import estimate
from graphc.tracing.composite import Routine

REPEATED = 1000  # The count of a value whose elements are each used many times, or which has to be in memory.


def _is_expression(op: Op) -> bool:
    return op.kind in VIEWS or (isinstance(op.kind, Primitive) and op.kind.elementwise)


def _is_only_computed(kind: Routine[..., Any], op: Op, operand: Value) -> bool:
    return all(position in kind.computed for position, value in enumerate(op.inputs) if value is operand)


def count_uses(block: Block, outputs: Sequence[Value]) -> Counter[Value]:
    """How often each element of a value is asked for. What a routine evaluates in pieces does not count."""
    uses = Counter(outputs)
    for op in reversed(block.ops):
        shape = op.results[0].type.shape if op.results else ()
        is_unstored = len(shape) > 1 and not uses[op.results[0]] and _is_expression(op)
        for position, operand in enumerate(dict.fromkeys(op.inputs)):
            if is_unstored or (isinstance(op.kind, Routine) and _is_only_computed(op.kind, op, operand)):
                times = 0
            elif op.kind in (prim.broadcast, prim.window) or (isinstance(op.kind, Primitive) and op.kind.elementwise):
                times = uses[op.results[0]] if op.kind in VIEWS else 1
                if operand.type.numel != product(shape):  # What is constant along the inner loop is hoisted from it.
                    times = 2 if operand.type.shape[-1:] in ((), (1,)) else REPEATED
            elif op.kind in VIEWS or op.kind in (to_parts, from_parts):
                times = uses[op.results[0]]
            elif op.kind is prim.gather:
                times = 1 if position or estimate(operand.type.numel) >= estimate(product(shape)) else REPEATED
            elif op.kind in (prim.contract, narrow_contract):
                times = 1 if position else REPEATED
            else:
                times = REPEATED if op.kind is prim.while_ else 2 if op.blocks else 1
            uses[operand] += times
    return uses
