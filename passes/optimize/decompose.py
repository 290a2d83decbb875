"""Passes that replace an op by simpler ones: composites, `scan` and `check`."""

from __future__ import annotations

import functools
from collections.abc import Container

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op
from graphc.graph.sizes import Expr, Size, as_symbol, substitute
from graphc.passes.rewrite import inline, revise, rewrite
from graphc.tracing import core
from graphc.tracing.bind import bind, current_frame
from graphc.tracing.composite import Composite, Routine
from graphc.tracing.control_flow import Tensors, while_loop
from graphc.tracing.replay import Sizes
from graphc.tracing.tensor import Tensor


def decompose(program: Graph, routines: Container[str] = ()) -> Graph:
    """Expand composites into primitives and these routines, and drop the ops that only matter to autodiff."""
    return rewrite(program, functools.partial(_expand, routines))


def _expand(routines: Container[str], op: Op, inputs: Tensors) -> Tensors | None:
    if op.kind in (prim.identity, prim.detach, prim.assign, prim.custom_gradient):
        return inputs[: len(op.results)]
    if op.kind is prim.gradient:
        raise located(ArgumentError, "the pass autodiff must run before decompose", at=op.location)
    if not isinstance(op.kind, Composite):
        return None
    has_halves = any(x.dtype.is_half for x in inputs)
    if isinstance(op.kind, Routine) and op.kind.name in routines and (op.kind.takes_halves or not has_halves):
        return None
    body, frame = op.kind.body([x.type for x in inputs], op.attrs), current_frame()
    assert frame is not None
    # A traced body is shared between its uses, so the sizes that it defines need new names in each.
    defined = [as_symbol(size) for inner in body.walk() for size in inner.attrs.get("defines", ())]
    fresh: Sizes = {symbol: frame.program.fresh_symbol() for symbol in defined if symbol is not None}

    def renamed(size: Expr) -> Size:
        return substitute(size, fresh)

    return inline(body, inputs, functools.partial(_expand, routines), renamed if fresh else None)


def lower_scans(program: Graph) -> Graph:
    """Turn each `scan` into a `while` that gathers its input rows and scatters its output rows, in place."""
    if not any(op.kind is prim.scan for op in program.block.walk()):
        return program
    return rewrite(program, _scan_as_while)


def _scan_as_while(op: Op, inputs: Tensors) -> Tensors | None:
    if op.kind is not prim.scan:
        return None
    count, end, length = op.attrs["carries"], op.attrs["carries"] + op.attrs["sequences"], op.attrs["length"]
    stacks = [core.full(result.type.shape, 0, result.type.dtype) for result in op.results[count:]]
    if length == 0:
        return inputs[:count] + stacks

    def step(carries: Tensors) -> Tensors:
        row = length - 1 - carries[0] if op.attrs["reverse"] else carries[0]
        arguments = carries[1 : count + 1] + [core.gather(x, row) for x in inputs[count:end]] + inputs[end:]
        results = inline(op.blocks[0], arguments, _scan_as_while)
        stepped = [core.reshape(new, old.sizes) for new, old in zip(results[:count], carries[1:], strict=False)]
        filled = [
            core.scatter(s, y, row, mode="set") for s, y in zip(carries[count + 1 :], results[count:], strict=True)
        ]
        return [carries[0] + 1, *stepped, *filled]

    init = [core.reshape(x, result.type.shape) for x, result in zip(inputs[:count], op.results, strict=False)]
    return while_loop(lambda carries: carries[0] < length, step, [core.scalar(0, DType.int64), *init, *stacks])[1:]


def detach_checks(program: Graph) -> Graph:
    """Make each `check` that survived dead code removal a statement, so that it stands in no fusion's way."""

    if not any(op.kind is prim.check for op in program.block.walk()):
        return program

    def rule(op: Op, inputs: Tensors) -> Tensor:
        bind(prim.fail_if, *inputs[1:], **op.attrs)
        return inputs[0]

    return revise(program, rule, lambda op: op.kind is prim.check)
