"""Constant folding, algebraic simplification and common subexpression elimination.

No rule changes a floating-point result (`x * 0` and `x + 0` stay), except that a small whole or half power becomes
products and a root.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.graph import Graph
from graphc.graph.liveness import is_effectful
from graphc.graph.nodes import Literal, Op, OpKind, Primitive, Value
from graphc.graph.sizes import partial_sums
from graphc.graph.types import symbols_in
from graphc.passes.optimize.powers import expand_power
from graphc.passes.rewrite import inline, revise, rewrite
from graphc.tracing import core
from graphc.tracing.bind import apply, bind, current_frame, on_numpy
from graphc.tracing.control_flow import Tensors
from graphc.tracing.reference import REFERENCE
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

SMALL_CONSTANT = 64  # Up to this many elements, a constant is folded and stored in the code.
_MOST_PARTS = 16  # Of a `concat` that each slice of it searches, which would take quadratic time for a loop's steps.


def fold_constants(program: Graph) -> Graph:
    """Evaluate the ops whose operands are all small constants, and take the branches that are already decided."""
    return revise(program, _fold, _starts_with_constant)


def _starts_with_constant(op: Op) -> bool:
    source = op.inputs[0].producer if op.inputs else None
    return source is None or source.kind is prim.constant


def _constant(x: Tensor) -> Array | None:
    if x.is_eager:
        return x.array
    op = x.value.producer
    return op.attrs["value"] if op is not None and op.kind is prim.constant else None


def _fold(op: Op, inputs: Tensors) -> Tensors | None:
    arrays = [_constant(x) for x in inputs]
    if op.kind is prim.cond and arrays[0] is not None and "defines" not in op.attrs:
        results = inline(op.blocks[0 if arrays[0] else 1], inputs[1:], _fold)
        return [core.reshape(new, old.type.shape) for new, old in zip(results, op.results, strict=True)]
    if op.kind is prim.fail_if:
        return [] if arrays[0] is not None and not arrays[0] else None
    if op.kind not in REFERENCE or op.kind is prim.check or is_effectful(op) or any(a is None for a in arrays):
        return None
    # A broadcast or an iota costs nothing where it is used, and a table of its elements would.
    limit = 1 if op.kind in (prim.broadcast, prim.iota) else SMALL_CONSTANT
    if symbols_in(op.attrs) or not all(isinstance(v.type.numel, int) and v.type.numel <= limit for v in op.results):
        return None
    with on_numpy():
        results = bind(op.kind, *(core.constant(a) for a in arrays if a is not None), **op.attrs)
    return [_uniform(x) if x.ndim and x.count == 1 else x for x in results]


def _uniform(x: Tensor) -> Tensor:
    return core.broadcast(Tensor(EagerValue(x.array.reshape(()))), x.sizes)


def simplify(program: Graph) -> Graph:
    """Apply the algebraic identities below, in one sweep."""
    return revise(program, _simplify, lambda op: bool(op.inputs))


def _simplify(op: Op, inputs: Tensors) -> Tensor | None:
    if op.blocks or len(op.results) != 1:
        return None
    shape = op.results[0].type.shape
    if isinstance(op.kind, Primitive) and op.kind.elementwise:
        # Computing before broadcasting does less work, and shows the rules their constant operands.
        narrow = [_before(x, prim.broadcast) or [x] for x in inputs]
        operands = [found[0] for found in narrow]
        result = _IDENTITIES[op.kind](*operands) if op.kind in _IDENTITIES else None
        if result is None and any(a is not b for a, b in zip(operands, inputs, strict=True)):
            folded = _fold_literals(op, operands)
            result = apply(op.kind, *operands, **op.attrs) if folded is None else folded
        return None if result is None else core.broadcast(result, shape)
    if op.kind in (prim.reshape, prim.broadcast, prim.slice_, prim.pad) and inputs[0].sizes == shape:
        return inputs[0]
    if op.kind in (prim.reshape, prim.transpose, prim.slice_, prim.flip) and _is_uniform(inputs[0]):
        return core.broadcast(_before(inputs[0], prim.broadcast)[0], shape)
    if op.kind is prim.slice_ and (part := _part_taken(op, inputs[0])) is not None:
        return part
    earlier = _before(inputs[0], op.kind) if inputs else []
    if earlier and op.kind in (prim.reshape, prim.broadcast):
        return (core.reshape if op.kind is prim.reshape else core.broadcast)(earlier[0], shape)
    if earlier and op.kind is prim.transpose and inputs[0].value.producer is not None:
        inner = inputs[0].value.producer.attrs["perm"]
        return core.transpose(earlier[0], [inner[axis] for axis in op.attrs["perm"]])
    return None


def _part_taken(op: Op, x: Tensor) -> Tensor | None:
    """The operand of a `concat` or a `pad` that a slice takes out again."""
    if not isinstance(source := x.value.producer, Op):
        return None
    if source.kind is prim.pad:
        is_same = all(op.attrs[name] == source.attrs[name] for name in ("starts", "steps"))
        return Tensor(source.inputs[0]) if is_same and source.inputs[0].type == op.results[0].type else None
    if source.kind is not prim.concat or set(op.attrs["steps"]) != {1} or len(source.inputs) > _MOST_PARTS:
        return None
    axis = source.attrs["axis"]
    starts = partial_sums([value.type.shape[axis] for value in source.inputs])
    for part, start in zip(source.inputs, starts, strict=True):
        if start == op.attrs["starts"][axis] and part.type == op.results[0].type:
            return Tensor(part)
    return None


def _before(x: Tensor, kind: OpKind) -> Tensors:
    """The operands of the op that made `x`, if it is of this kind."""
    op = x.value.producer
    return [Tensor(value) for value in op.inputs] if op is not None and op.kind is kind else []


def _is_uniform(x: Tensor) -> bool:
    return any(source.ndim == 0 for source in _before(x, prim.broadcast))


def _fold_literals(op: Op, operands: Tensors) -> Tensor | None:
    if not all(x.is_eager for x in operands):
        return None
    with on_numpy():
        return apply(op.kind, *operands, **op.attrs)


def _number(x: Tensor) -> Any:
    """The value of a real literal."""
    return x.array.item() if x.is_eager and not x.dtype.is_complex else None


def _add(x: Tensor, y: Tensor) -> Tensor | None:
    for term, other in ((x, y), (y, x)):
        if _number(term) == 0 and (x.dtype.is_integer or math.copysign(1, _number(term)) < 0):  # -0.0 + 0.0 is 0.0.
            return other
    return None


def _divide(x: Tensor, y: Tensor) -> Tensor | None:
    divisor = _number(y)
    if divisor is None or x.dtype.is_half or abs(math.frexp(divisor)[0]) != 0.5 or not 1e-30 < abs(divisor) < 1e30:
        return None
    return x if divisor == 1 else x * (1 / divisor)  # The reciprocal of a power of two is exact.


def _select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor | None:
    if x.value is y.value or _number(condition) is not None:
        return x if _number(condition) else y
    return None


def _with_constant(neutral: bool) -> Callable[[Tensor, Tensor], Tensor | None]:
    def rule(x: Tensor, y: Tensor) -> Tensor | None:
        for known, other in ((x, y), (y, x)):
            if known.dtype is DType.bool and _number(known) is not None:
                return other if _number(known) is neutral else known
        return None

    return rule


_IDENTITIES: dict[OpKind, Callable[..., Tensor | None]] = {
    prim.add: _add,
    prim.sub: lambda x, y: x if _number(y) == 0 and math.copysign(1, _number(y)) > 0 else None,
    prim.mul: lambda x, y: x if _number(y) == 1 else y if _number(x) == 1 else None,
    prim.div: _divide,
    prim.pow_: expand_power,
    prim.neg: lambda x: next(iter(_before(x, prim.neg)), None),
    prim.not_: lambda x: next(iter(_before(x, prim.not_)), None),
    prim.and_: _with_constant(True),
    prim.or_: _with_constant(False),
    prim.select: _select,
}


def merge_common_ops(program: Graph) -> Graph:
    """Compute equal ops of one Block once. Random ops differ in their key operand, so they need no exception."""
    firsts: dict[Hashable, Op] = {}

    def first_like(op: Op) -> Op:
        if op.blocks or (is_effectful(op) and op.kind is not prim.fail_if):
            return op
        operands = [(x.type.dtype, x.array.tobytes()) if isinstance(x, Literal) else x for x in op.inputs]
        attrs = (op.results[0].type, op.attrs["value"].tobytes()) if op.kind is prim.constant else repr(op.attrs)
        return firsts.setdefault((current_frame(), op.kind, attrs, *operands), op)

    return revise(program, lambda op, _: list(map(Tensor, first_like(op).results)), lambda op: first_like(op) is not op)


def share_factorizations(program: Graph) -> Graph:
    """Take a determinant's pivots from another `solve` with the same matrix, if its right-hand side is a constant."""
    inverted = {
        op.inputs[0]: op
        for op in program.block.walk()
        if op.kind is prim.solve and op.inputs[1].type.shape[-1] != 0 and _sourceless(*op.inputs) is not None
    }
    if not inverted:
        return program
    shared: dict[Op, Tensors] = {}

    def rule(op: Op, inputs: Tensors) -> Tensors | None:
        partner = inverted.get(op.inputs[0]) if op.kind is prim.solve else None
        if partner is None or not (op is partner or op.inputs[1].type.shape[-1] == 0):
            return None
        if partner not in shared:
            recipe = edit.excerpt(_sourceless(*partner.inputs) or [], [partner.inputs[1]])
            shared[partner] = bind(prim.solve, inputs[0], *inline(recipe, [], lambda *_: None))
        return shared[partner] if op is partner else [inputs[1], shared[partner][1]]

    return rewrite(program, rule)


def _sourceless(matrix: Value, value: Value) -> list[Op] | None:
    """The few ops that make `value` out of nothing but constants and the sizes of `matrix`, if there are such."""
    ops: set[Op] = set()
    pending = [value]
    while pending:
        operand = pending.pop()
        op = operand.producer
        if not isinstance(operand, Literal) and op not in ops:
            if op is None or op.blocks or op.kind in (prim.data, prim.state) or len(ops) > 32:
                return None
            if not symbols_in(op.attrs) <= symbols_in(matrix.type):
                return None
            ops.add(op)
            pending.extend(op.inputs)
    return sorted(ops, key=lambda op: op.serial)
