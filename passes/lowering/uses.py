"""Counting uses, by which lowering decides what to store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import Block, Literal, Op, Primitive, Value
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


def _is_quantized(value: Value) -> bool:
    op = value.producer
    is_byte = value.type.dtype in (DType.int8, DType.uint8)
    return is_byte and op is not None and op.kind is prim.cast and op.inputs[0].type.dtype is DType.int32


def _from_weights_alone(block: Block) -> set[Value]:
    found: set[Value] = set()
    for op in block.ops:
        is_derived = _is_expression(op) and all(x in found or isinstance(x, Literal) for x in op.inputs)
        if is_derived or op.kind in (prim.state, prim.pooled, prim.constant):
            found.update(op.results)
    return found


def count_uses(block: Block, outputs: Sequence[Value]) -> Counter[Value]:
    """How often each element of a value is asked for. What a routine evaluates in pieces does not count."""
    uses, fixed = Counter(outputs), _from_weights_alone(block)
    for op in reversed(block.ops):
        shape = op.results[0].type.shape if op.results else ()
        is_unstored = len(shape) > 1 and not uses[op.results[0]] and _is_expression(op)
        for position, operand in enumerate(dict.fromkeys(op.inputs)):
            if is_unstored or (isinstance(op.kind, Routine) and _is_only_computed(op.kind, op, operand)):
                times = 0
            elif op.kind is prim.cast and _is_quantized(operand):
                times = REPEATED  # If fusion leaves anything in memory, let it be the bytes and not their sums.
            elif op.kind in (prim.broadcast, prim.window) or (isinstance(op.kind, Primitive) and op.kind.elementwise):
                times = uses[op.results[0]] if op.kind in VIEWS else 1
                if operand.type.numel != product(shape):  # What is constant along the inner loop is hoisted from it.
                    is_hoisted = operand.type.shape[-1:] in ((), (1,))  # But a weight's channels may be that loop.
                    times = 2 if is_hoisted and (operand not in fixed or operand.type.numel == 1) else REPEATED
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
