"""The derivatives of branches and loops. Each is again a branch or a loop, so they compose to any order.

A Block's intermediate values are computed again rather than stored: a loop keeps only the history of its carries,
and a scan its products by weights. What the Block prints is not printed again.
A rule is `rule(op, gradients, inputs, needs)`.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.edit import silenced
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.sizes import Size
from graphc.tracing import core
from graphc.tracing.control_flow import Tensors, cond, products_by_weights, scan, while_loop
from graphc.tracing.replay import replay
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import dense_vjp
from graphc.transforms.changing_loops import ChangingLoop
from graphc.transforms.derivatives import vjp_rule
from graphc.transforms.loop_history import History, read_directly, taking_as_known
from graphc.transforms.loop_sums import LoopSum

MaybeTensors = list[Tensor | None]


def _spread(gradients: Sequence[Tensor], needs: Sequence[bool]) -> MaybeTensors:
    remaining = iter(gradients)
    return [next(remaining) if need else None for need in needs]


@vjp_rule(prim.cond)
def _cond_vjp(op: Op, gradients: MaybeTensors, inputs: Tensors, needs: list[bool]) -> MaybeTensors:
    found = cond(
        inputs[0],
        lambda: dense_vjp(op.blocks[0], inputs[1:], gradients, needs[1:]),
        lambda: dense_vjp(op.blocks[1], inputs[1:], gradients, needs[1:]),
    )
    return _spread(found, needs)


@vjp_rule(prim.while_)
def _while_vjp(op: Op, gradients: MaybeTensors, inputs: Tensors, needs: list[bool]) -> MaybeTensors:
    if op.attrs.get("defines"):
        needs = _flowing_carries(op.blocks[1], len(op.results), gradients) + needs[len(op.results) :]
        return _spread(ChangingLoop(op, inputs).pull_back(gradients, needs), needs)
    test, body = map(silenced, op.blocks)
    init, captures = inputs[: len(op.results)], inputs[len(op.results) :]
    trips = while_loop(
        lambda carries: replay(test, carries[1:] + captures)[0],
        lambda carries: [carries[0] + 1, *replay(body, carries[1:] + captures)],
        [core.full((), 0, DType.int64), *map(core.detach, init)],
    )[0]
    length = as_size(trips)
    history = History.of(body, init, [], captures, length, False)
    return _loop_vjp(body, history, [], captures, gradients, needs, length, False, {})


@vjp_rule(prim.scan)
def _scan_vjp(op: Op, gradients: MaybeTensors, inputs: Tensors, needs: list[bool]) -> MaybeTensors:
    (body,), count, length, reverse = op.blocks, op.attrs["carries"], op.attrs["length"], op.attrs["reverse"]
    end = count + op.attrs["sequences"]
    stacked = dict(zip(body.results[count:], op.results[count:], strict=True))
    if all(param in stacked for param in body.params[:count]):
        history = History([Tensor(stacked[param]) for param in body.params[:count]], [], [None] * count)
    else:
        history = History.of(silenced(body), inputs[:count], inputs[count:end], inputs[end:], length, reverse)
    kept = {value: Tensor(stacked[value]) for value in products_by_weights(body, end) if value in stacked}
    return _loop_vjp(body, history, inputs[count:end], inputs[end:], gradients, needs, length, reverse, kept)


def _flowing_carries(body: Block, count: int, gradients: MaybeTensors) -> list[bool]:
    """Those that a result with a gradient depends on. Another one's zeros would turn an infinity into NaN."""
    reached: set[Value] = set()
    stack = [result for result, gradient in zip(body.results, gradients, strict=False) if gradient is not None]
    following = dict(zip(body.params[:count], body.results, strict=False))
    while stack:
        if (value := stack.pop()) not in reached and value.type.dtype.is_inexact:
            reached.add(value)
            stack += value.producer.inputs if value.producer else [following[value]] if value in following else []
    pairs = zip(following, gradients, strict=False)
    return [param.type.dtype.is_inexact and (param in reached or gradient is not None) for param, gradient in pairs]


def _loop_vjp(
    body: Block,
    history: History,
    sequences: Tensors,
    captures: Tensors,
    gradients: MaybeTensors,
    needs: list[bool],
    length: Size,
    reverse: bool,
    products: dict[Value, Tensor],
) -> MaybeTensors:
    """Walk the steps backwards, carrying the carries' gradients and summing those of the captures.

    `products` has the stacks of some of the body's values, which are then not computed again.
    """
    count, end = len(history.writes), len(history.writes) + len(sequences)
    flowing = _flowing_carries(body, count, gradients)
    inner_needs, repeated = flowing + needs[count:], taking_as_known(body, list(products))
    seeded = [gradient is not None for gradient in gradients[count:]]
    carried, stacked = sum(flowing), sum(needs[count:end])
    sums = [LoopSum() for need in needs[end:] if need]
    summed, kept = carried + len(sums), len(history.stacks)

    def step(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        known, rows = rows[: len(products)], rows[len(products) :]
        before = history.before_step(carries[summed:], rows[:kept])
        incoming = _spread(carries[:carried], flowing) + _spread(rows[kept + len(sequences) :], seeded)
        arguments = before + rows[kept : kept + len(sequences)] + captures + known
        found = dense_vjp(repeated, arguments, incoming, inner_needs + [False] * len(known))
        totals = list(map(LoopSum.added, sums, carries[carried:summed], found[carried + stacked :]))
        outputs = found[carried : carried + stacked] + [x for own in sums for x in own.factors]
        after = found[:carried] + totals + history.only_rewound(before)
        read_directly(known, after + outputs)
        return after, outputs

    init = [
        core.full(x.sizes, 0, x.dtype) if gradient is None else gradient
        for x, gradient, flows in zip(map(Tensor, body.params), gradients, flowing, strict=False)
        if flows
    ]
    init += [core.zeros_like(x) for x, need in zip(captures, needs[end:], strict=True) if need]
    row_gradients = [gradient for gradient in gradients[count:] if gradient is not None]
    columns = [*products.values(), *history.stacks, *sequences, *row_gradients]
    finals, rows = scan(step, init + history.rewound, columns, length=length, reverse=not reverse)
    stacks = iter(rows[stacked:])
    totals = [
        own.finished(x, [next(stacks) for _ in own.factors])
        for own, x in zip(sums, finals[carried:summed], strict=True)
    ]
    return _spread(finals[:carried] + rows[:stacked] + totals, inner_needs)


@vjp_rule(prim.custom_gradient)
def _custom_vjp(op: Op, gradients: MaybeTensors, inputs: Tensors, needs: list[bool]) -> MaybeTensors:
    count = op.attrs["outputs"]
    seeds = [
        core.zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, gradients, strict=False)
    ]
    # A saved output is read as the op's result, so that a second derivative comes back through this rule.
    results = dict(zip(op.inputs[:count], op.results, strict=True))
    saved = [Tensor(results.get(value, value)) for value in op.inputs[count:]]
    return [*[None] * count, *replay(op.blocks[0], seeds + saved)]
