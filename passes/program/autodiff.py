"""The `autodiff` pass: each `gradient` op becomes the ordinary ops that compute it."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, located
from graphc.graph.graph import Graph
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import Op, Value
from graphc.passes.rewrite import GraphT
from graphc.tracing import core
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.tracing.reopened import ReopenedFrame
from graphc.tracing.tensor import Tensor
from graphc.transforms import paths
from graphc.transforms.backprop import pull_back
from graphc.transforms.row_gradient import add_gradients, as_rows


def has_gradients(program: Graph) -> bool:
    return any(op.kind is prim.gradient for op in program.block.walk())


def autodiff(program: GraphT) -> GraphT:
    """Expand the gradients, and keep what the results and updates then need. That may be fewer feeds and variables."""
    from graphc.passes.optimize.dead_code import remove_dead_code  # A cache hit loads no optimisation.

    if not has_gradients(program):
        return program
    whole = expanded(program)
    whole.is_disposable = True
    result = remove_dead_code(whole)
    whole.is_disposable = False
    if result is not whole:
        whole.block.dismantle()
    edit.keep_only(result.block, set(live_ops(result.block, [*result.block.results, *result.updates.values()])))
    return result


def expanded(program: GraphT) -> GraphT:
    """A copy without `gradient` ops, in which every Value of the original can be found."""
    result = program.copy()
    expand_in_place(Frame(result, result.block))
    result.reindex()
    return result


def expand_with_ancestors(frame: Frame) -> None:
    """Expand the gradients of a Block that is being recorded, and those around it that they differentiate."""
    if not any(map(prim.holds_gradient, frame.block.ops)):
        return
    origins, earlier = frame.origins(), set[Op]()
    pending = [op for op in frame.block.ops if prim.holds_gradient(op)] if origins else []
    while pending:
        op = pending.pop()
        is_plain = op.kind is prim.gradient  # Of one inside a branch or a loop, any outer value may be a source.
        targets = prim.gradient_operands(op).targets if is_plain else op.inputs
        sources = [origins.get(v, v) for group in prim.gradient_operands(op).sources for v in group] if is_plain else []
        ops = paths.ancestors(targets, origins, sources)
        found = set(filter(prim.holds_gradient, paths.dependents(ops, origins, sources) if is_plain else ops))
        pending += found - earlier
        earlier |= found
    frames = [frame]
    while not earlier.issubset(op for each in frames for op in each.block.ops):
        assert frames[0].parent is not None
        frames.insert(0, frames[0].parent)
    for outer in frames[:-1]:
        expand_in_place(outer, earlier)
        outer.program.reindex()
    expand_in_place(frame)


def expand_in_place(frame: Frame, only: Container[Op] | None = None) -> None:
    """In the order of the ops, so that a gradient finds those that it differentiates already expanded."""
    for op in edit.take_ops(frame.block):
        if only is not None and op not in only:
            edit.put_back(frame.block, op)
        elif op.kind is prim.gradient:
            with using(interpreter=frame, location=op.location, group=op.group):
                _expand(frame, op)
        else:
            for block in op.blocks if prim.holds_gradient(op) else ():
                expand_in_place(ReopenedFrame(frame, op, block))
            edit.put_back(frame.block, op)


def backward_pass(frame: Frame, operands: prim.GradientOperands) -> list[Tensor | None]:
    """Record the ops that compute each source's gradient. No `gradient` op may be on the way."""
    origins = frame.origins()

    def outermost(values: Sequence[Value]) -> list[Value]:
        return list(dict.fromkeys(origins.get(value, value) for value in values))

    sources = [outermost(readings) for readings in operands.sources]
    wanted = [value for readings in sources for value in readings]
    before = paths.ancestors(operands.targets, origins, wanted)
    ops, flowing = paths.flow(before, origins, wanted, set(outermost(operands.stops)))
    with using(interpreter=frame, grad_enabled=True):
        seeds = [Tensor(seed) for seed in operands.seeds]
        found = iter(pull_back(ops, flowing, origins, operands.targets, seeds, wanted))
        parts = [[part for _ in readings if (part := next(found)) is not None] for readings in sources]
        return [functools.reduce(add_gradients, group[::-1]) if group else None for group in parts]


def _expand(frame: Frame, op: Op) -> None:
    results, found = iter(op.results), backward_pass(frame, prim.gradient_operands(op))
    with using(grad_enabled=True):
        for position, gradient in enumerate(found):
            declared = [next(results) for _ in range(2 if position in op.attrs.get("sparse", ()) else 1)]
            if gradient is None:
                parts = [core.full(value.type.shape, 0, value.type.dtype) for value in declared]
            else:
                parts = [gradient] if len(declared) == 1 else _rows(gradient, declared[1], op)
            for value, part in zip(declared, parts, strict=True):
                # A Value of its own, since two gradients may be one tensor, and only one of them a later source.
                (stand_in,) = frame.emit(prim.identity, [frame.read(core.reshape(part, value.type.shape))], {})
                edit.take_place(value, stand_in)


def _rows(gradient: Tensor, declared: Value, op: Op) -> list[Tensor]:
    """The ops that read a sparse gradient were built for so many rows."""
    sparse = as_rows(gradient)
    if sparse is None or sparse[1].type != declared.type:
        now = "dense" if sparse is None else f"the rows {sparse[1].type}"
        message = f"a gradient was the rows {declared.type} when it was asked for, but a pass has made it {now}"
        raise located(ArgumentError, message, "hint: use sparse=False, or rewrite the Program first", at=op.location)
    return list(sparse)
