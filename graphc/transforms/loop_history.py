"""What a loop's gradient needs of the carries: each step's own, or for one that steps write rows into, those rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.liveness import defined_symbols, live_ops
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.sizes import Size
from graphc.graph.types import symbols_in
from graphc.tracing import core
from graphc.tracing.bind import current_frame, read
from graphc.tracing.control_flow import Tensors, scan
from graphc.tracing.replay import replay
from graphc.tracing.tensor import Tensor


class History(NamedTuple):
    """The backward loop takes the `stacks` as sequences, and has the `rewound` among its carries."""

    stacks: Tensors
    rewound: Tensors  # At their last values.
    writes: list[list[Op] | None]  # For each carry its scatters, last first, or None if it is stacked whole.

    @staticmethod
    def of(body: Block, init: Tensors, sequences: Tensors, captures: Tensors, length: Size, reverse: bool) -> History:
        """Run the loop again."""
        writes = [_scatters(body, *pair) for pair in zip(body.params[: len(init)], body.results, strict=False)]
        scatters = [op for ops in writes for op in ops or ()]
        noted = [value for op in scatters for value in (op.inputs[0], *op.inputs[2:])]
        revealing = edit.excerpt(body.ops, [*body.results[: len(init)], *noted])
        revealing.params = body.params

        def step(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
            results = replay(revealing, carries + rows + captures)
            kept, more = list[Tensor](), iter(results[len(init) :])
            for carry, ops in zip(carries, writes, strict=True):
                kept += [carry] if ops is None else []
                for op in ops or ():
                    target, *indices = (next(more) for _ in op.inputs[1:])
                    kept += [core.gather(target, *indices), *indices]
            return results[: len(init)], kept

        finals, stacks = scan(step, init, sequences, length=length, reverse=reverse)
        return History(stacks, [x for x, ops in zip(finals, writes, strict=True) if ops is not None], writes)

    def before_step(self, rewound: Tensors, rows: Tensors) -> Tensors:
        """All carries as a step found them, from its rows of the stacks and what it left in the others."""
        after, kept, carries = iter(rewound), iter(rows), []
        for ops in self.writes:
            x = next(kept if ops is None else after)
            for op in ops or ():
                old, *indices = (next(kept) for _ in op.inputs[1:])
                x = core.reshape(
                    core.scatter(core.reshape(x, op.results[0].type.shape), old, *indices, mode="set"), x.sizes
                )
            carries.append(x)
        return carries

    def only_rewound(self, carries: Sequence[Tensor]) -> Tensors:
        return [x for x, ops in zip(carries, self.writes, strict=True) if ops is not None]


def _scatters(body: Block, param: Value, result: Value) -> list[Op] | None:
    """Those that make `result` of `param`, if nothing else does, and each touches as many rows at every step."""
    found, value = [], result
    while value is not param:
        op = value.producer
        if op is None or op.kind not in (prim.scatter, prim.identity, prim.reshape, prim.check) or value.has_own_stop:
            return None
        found += [op] if op.kind is prim.scatter else []
        value = op.inputs[0]
    own = {symbol for op in body.walk() for symbol in defined_symbols(op)}
    is_even = own.isdisjoint(symbols_in(tuple(value.type for op in found for value in op.inputs)))
    return found if found and is_even else None


def taking_as_known(body: Block, values: Sequence[Value]) -> Block:
    """The body with a last parameter for the elements of each value. Gradients still pass through what made that."""
    if not values:
        return body
    copies: dict[Value, Value] = {}
    copy = edit.copy_block(body, Block(), copies)
    for made in map(copies.__getitem__, values):
        assert made.producer is not None
        op = Op(prim.assign, [copy.add_param(made.type), made], {}, [], made.producer.location)
        (known,) = edit.declare_results(copy, op, [made.type])
        known.stop_gradient = made.stop_gradient
        edit.replace_uses(copy, {made: known})
        edit.insert_after(copy, {made.producer: [op]})
    return copy


def read_directly(known: Tensors, results: Tensors) -> None:
    """Once such a body has been differentiated, drop what made those values, so that no interpreter runs it."""
    if known and (frame := current_frame()) is not None:
        given, ops = {x.value for x in known}, frame.block.ops
        twins = {op.results[0]: op.inputs[0] for op in ops if op.kind is prim.assign and op.inputs[0] in given}
        edit.replace_operands(ops, twins)
        edit.keep_only(frame.block, set(live_ops(frame.block, list(map(read, results)))))
