"""The batching rules of the primitives that hold Blocks.

Where the samples part ways, a Block runs on the whole batch as long as any sample needs it. The others are given the
operands of one that does, and their results are dropped. So nothing is ever computed from operands that a loop over
the samples would not have met: no check fails, no inner loop runs on, and no NaN gets into a gradient.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.liveness import defined_symbols
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.sizes import Shape, Size, as_symbol
from graphc.graph.types import symbols_in
from graphc.tracing import control_flow, core
from graphc.tracing.bind import apply, bind, current_frame
from graphc.tracing.control_flow import Tensors
from graphc.tracing.replay import resized
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import tape_step
from graphc.transforms.batching.batcher import Batcher, aligned, batching_rule
from graphc.transforms.batching.rules import first_true
from graphc.transforms.batching.varying import UNEVEN, refusal


def _choose(flags: Tensor, chosen: Tensors, others: Tensors) -> Tensors:
    return [apply(prim.select, aligned(flags, x.ndim - 1), x, y) for x, y in zip(chosen, others, strict=True)]


def _run_for(batcher: Batcher, active: Tensor, block: Block, arguments: Tensors) -> Tensors:
    """Each result as a batch, which is right for the `active` samples. There must be one."""
    donors = core.broadcast(first_true(active), active.sizes)
    arguments = [
        _choose(active, [x], [core.gather(core.detach(x), donors)])[0] if param in batcher.varying else x
        for x, param in zip(arguments, block.params, strict=True)
    ]
    return batcher.spread(batcher.run(block, arguments), block.results)


def _learn_sizes(batcher: Batcher, op: Op, values: Sequence[Value], tensors: Tensors) -> Tensors:
    """Note what the sizes that the op defines are in these tensors, and return them."""
    defined = defined_symbols(op)
    for value, x in zip(values, tensors, strict=True):
        for declared, actual in zip(value.type.shape[::-1], x.sizes[::-1], strict=False):
            if (symbol := as_symbol(declared)) is not None and symbol in defined:
                batcher.sizes[symbol] = actual
    return tensors


@batching_rule(prim.cond)
def _cond(batcher: Batcher, op: Op, operands: Tensors, **attrs: Any) -> Tensors:
    def branch(block: Block) -> Tensors:
        return batcher.spread(batcher.run(block, operands[1:]), block.results, op.results)

    if op.inputs[0] in batcher.varying:
        results = _both_branches(batcher, op, operands[0], operands[1:])
    else:
        results = control_flow.cond(operands[0], *(functools.partial(branch, block) for block in op.blocks))
    return _learn_sizes(batcher, op, op.results, results)


def _both_branches(batcher: Batcher, op: Op, predicate: Tensor, arguments: Tensors) -> Tensors:
    inner = {symbol for block in op.blocks for each in block.walk() for symbol in defined_symbols(each)}
    if not inner.isdisjoint(symbols_in(tuple(value.type for block in op.blocks for value in block.results))):
        raise refusal(op, UNEVEN)

    def branch(active: Tensor, block: Block) -> Tensors:
        types = [resized(value.type, batcher.sizes) for value in block.results]
        return control_flow.cond(
            core.reduce(active, "max"),
            lambda: _shaped(_run_for(batcher, active, block, arguments), [(batcher.size, *t.shape) for t in types]),
            lambda: [core.full((batcher.size, *type.shape), 0, type.dtype) for type in types],
        )

    if_true, if_false = branch(predicate, op.blocks[0]), branch(~predicate, op.blocks[1])
    return _choose(predicate, if_true, [_like(op, y, x) for x, y in zip(if_true, if_false, strict=True)])


def _shaped(tensors: Tensors, shapes: Sequence[Shape]) -> Tensors:
    """The same sizes may have several formulas."""
    return [core.reshape(x, shape) for x, shape in zip(tensors, shapes, strict=True)]


def _like(op: Op, x: Tensor, model: Tensor) -> Tensor:
    message = "samples that take different branches need results of one shape, but there are sizes {} and {}"
    for wanted, size in zip(model.sizes, x.sizes, strict=True):
        if size != wanted:
            if isinstance(size - wanted, int):
                raise refusal(op, message.format(wanted, size))
            differ = core.scalar(size - wanted, DType.int64) != 0
            x = core.check(x, differ, "shape", f"under vmap, {message}", wanted, size)
    return core.reshape(x, model.sizes)


def _entering(batcher: Batcher, op: Op, operands: Tensors, count: int) -> Tensors:
    """A loop's first carries, in the types that its body takes."""
    params = op.blocks[-1].params[:count]
    init = batcher.spread(operands[:count], op.inputs[:count], params)
    if op.attrs.get("defines"):
        return init
    return _shaped(
        init, [(batcher.size,) * (p in batcher.varying) + resized(p.type.shape, batcher.sizes) for p in params]
    )


@batching_rule(prim.while_)
def _while(batcher: Batcher, op: Op, operands: Tensors, defines: Shape = ()) -> Tensors:
    (test, body), count = op.blocks, len(op.results)
    init, captures, params = _entering(batcher, op, operands, count), operands[count:], body.params[:count]

    def run(block: Block, carries: Tensors) -> Tensors:
        return batcher.run(block, _learn_sizes(batcher, op, params, carries) + captures)

    def step_together(carries: Tensors) -> Tensors:
        stepped = batcher.spread(run(body, carries), body.results, params)
        return stepped if defines else _shaped(stepped, [x.sizes for x in carries])

    def step_apart(state: Tensors) -> Tensors:
        active, *carries = state
        stepped = _shaped(_run_for(batcher, active, body, carries + captures), [x.sizes for x in carries])
        carries = _choose(active, stepped, carries)
        return _shaped(run(test, carries), [active.sizes]) + carries

    if test.results[0] not in batcher.varying:
        results = control_flow.while_loop(lambda carries: run(test, carries)[0], step_together, init)
        return _learn_sizes(batcher, op, op.results, results)
    if defines:
        raise refusal(op, "a loop whose variables change shape must take the same number of steps for all samples")
    return control_flow.while_loop(lambda state: core.reduce(state[0], "max"), step_apart, run(test, init) + init)[1:]


def _swapped(batcher: Batcher, tensors: Tensors, values: Sequence[Value]) -> Tensors:
    """Between the samples first and the steps first."""
    pairs = zip(tensors, batcher.flags(values), strict=True)
    return [core.move_axes(x, [0], [1]) if varies else x for x, varies in pairs]


@batching_rule(prim.scan)
def _scan(
    batcher: Batcher, op: Op, operands: Tensors, *, length: Size, carries: int, sequences: int, reverse: bool
) -> Tensors:
    (body,), end = op.blocks, carries + sequences
    symbol = as_symbol(op.attrs["length"])
    lengths = None if symbol is None else batcher.ragged.get(symbol)

    def step(state: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        arguments, shapes = state + rows[:sequences] + operands[end:], [x.sizes for x in state]
        if lengths is None:
            results = batcher.spread(batcher.run(body, arguments), body.results, op.results)
            return _shaped(results[:carries], shapes), results[carries:]
        active = rows[-1] < lengths
        results = _run_for(batcher, active, body, arguments)
        return _choose(active, _shaped(results[:carries], shapes), state), results[carries:]

    stacks = _swapped(batcher, operands[carries:end], op.inputs[carries:end])
    stacks += [] if lengths is None else [core.iota(length)]
    init = _entering(batcher, op, operands, carries)
    if current_frame() is None and length == 0:  # An eager scan would try a step on zeros, which may fail a check.
        types = [resized(value.type, batcher.sizes) for value in op.results[carries:]]
        shapes = [(batcher.size,) * varies for varies in batcher.flags(op.results[carries:])]
        return init + [core.full(front + type.shape, 0, type.dtype) for front, type in zip(shapes, types, strict=True)]
    finals, stacked = control_flow.scan(step, init, stacks, length=length, reverse=reverse)
    return finals + _swapped(batcher, stacked, op.results[carries:])


@batching_rule(prim.custom_gradient)
def _custom_gradient(batcher: Batcher, op: Op, operands: Tensors, *, outputs: int) -> Tensors:
    (block,), frame = op.blocks, current_frame()
    # The derivative knows a saved output by its being the same operand.
    made = dict(zip(op.inputs, batcher.spread(operands[:outputs], op.inputs[:outputs], op.results), strict=False))
    operands = [made.get(value, x) for value, x in zip(op.inputs, operands, strict=True)]

    def backward(arguments: Tensors) -> Tensors:
        found = batcher.run(block, arguments)
        if op.results[0] not in batcher.varying:
            return found
        pairs = zip(batcher.spread(found, block.results), batcher.flags(block.params[outputs:]), strict=False)
        return [gradient if varies else core.reduce(gradient, "add", [0]) for gradient, varies in pairs]

    if frame is not None:
        body = control_flow.trace(frame, backward, [x.type for x in operands])
        return bind(prim.custom_gradient, *operands, blocks=[body.block], outputs=outputs)

    def on_tape(gradients: list[Tensor | None], needs: list[bool]) -> Tensors:
        seeds = [core.zeros_like(y) if g is None else g for g, y in zip(gradients, operands, strict=False)]
        return backward(seeds + saved)

    results = tape_step(operands[outputs:], [y.array for y in operands[:outputs]], on_tape)
    taped = {value: Tensor(y.value) for value, y in zip(op.inputs, results, strict=False)}
    saved = [taped.get(value, x) for value, x in zip(op.inputs[outputs:], operands[outputs:], strict=True)]
    return results
