"""Which values of a Block differ between the samples, and which ops cannot be batched."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.errors import GraphcError, UnsupportedError, located
from graphc.graph.liveness import defined_symbols, used_symbols
from graphc.graph.nodes import Block, Op, Primitive, Value
from graphc.graph.sizes import Size, Symbol, as_symbol, symbols_of
from graphc.graph.types import symbols_in
from graphc.tracing.mode import mode
from graphc.tracing.replay import CALLER

UNEVEN = "a size that depends on a sample's data cannot be batched"


def refusal(op: Op, reason: str) -> GraphcError:
    location = mode.location if op.location is CALLER else op.location
    return located(UnsupportedError, f"under vmap, {reason}", at=None if location is CALLER else location)


class Varying:
    """It is found before anything is replayed, since a loop must know which of its carries will come to differ.

    A size that differs is ragged. The gradient of a `while` has one, its number of steps. What has such a size is
    padded to the largest, so only ops that keep the padding apart may see it, and it may not leave its Block.
    """

    def __init__(self, block: Block, varies: Sequence[bool]) -> None:
        self.values = {param for param, flag in zip(block.params, varies, strict=True) if flag}
        self.ragged: dict[Symbol, Op] = {}  # With the op that defines each.
        self._mark(block)

    def __contains__(self, value: Value) -> bool:
        return value in self.values

    def _mark(self, block: Block) -> None:
        ragged = set[Symbol]()  # Those that this Block defines. No Block inside it may mention them.
        for op in block.ops:
            if isinstance(op.kind, Primitive) and op.kind.effectful and op.kind is not prim.fail_if:
                raise refusal(op, f"{op.kind.name} cannot be batched, since it has an effect")
            if ragged:
                self._require_even(op, ragged)
            if op.blocks:
                self._mark_control(op)
            elif not self.values.isdisjoint(op.inputs):
                self.values.update(op.results)
                if op.kind is prim.read_size:
                    ragged.update(defined_symbols(op))
                    self.ragged.update(dict.fromkeys(defined_symbols(op), op))
        for symbol in symbols_in(tuple(value.type for value in block.results)) & ragged:
            raise refusal(self.ragged[symbol], UNEVEN)

    def _hand_on(self, givers: Sequence[Value], takers: Sequence[Value]) -> None:
        self.values.update([taker for giver, taker in zip(givers, takers, strict=False) if giver in self.values])

    def _mark_control(self, op: Op) -> None:
        if op.kind is prim.cond:
            for branch in op.blocks:
                self._hand_on(op.inputs[1:], branch.params)
                self._mark(branch)
                self._hand_on(branch.results, op.results)
            self._hand_on([op.inputs[0]] * len(op.results), op.results)
        elif op.kind is prim.custom_gradient:
            (backward,), outputs = op.blocks, op.inputs[: len(op.results)]
            if not self.values.isdisjoint(op.inputs):
                self.values.update(
                    op.results, (p for p, x in zip(backward.params, op.inputs, strict=True) if x in outputs)
                )
            self._hand_on(op.inputs, backward.params)
            self._mark(backward)
        else:
            self._mark_loop(op)

    def _mark_loop(self, op: Op) -> None:
        body, is_while = op.blocks[-1], op.kind is prim.while_
        carries, known = body.params[: op.attrs.get("carries", len(op.results))], -1
        self._hand_on(op.inputs, body.params)
        while known < (known := sum(carry in self for carry in carries)):
            if is_while:
                self._hand_on(body.params, op.blocks[0].params)
                self._mark(op.blocks[0])
            ends_apart = op.blocks[0].results[0] in self if is_while else as_symbol(op.attrs["length"]) in self.ragged
            if ends_apart:
                self.values.update(carries, op.results)
            self._mark(body)
            self._hand_on(body.results, carries)
        self._hand_on([*carries, *body.results[len(carries) :]], op.results)

    def _require_even(self, op: Op, ragged: set[Symbol]) -> None:
        met = ragged & (used_symbols(op) | symbols_in(tuple(value.type for value in op.inputs)))
        if met and not _keeps_padding_apart(op, met):
            raise refusal(self.ragged[met.pop()], UNEVEN)


def _keeps_padding_apart(op: Op, ragged: set[Symbol]) -> bool:
    """These are the ops that the gradient of a loop, and its batched form, do to the stacks of its steps."""

    def is_ragged(size: Size) -> bool:
        return not ragged.isdisjoint(symbols_of(size))

    operands, results = ([value.type.shape for value in values] for values in (op.inputs, op.results))
    if any(is_ragged(size) and not as_symbol(size) for shape in operands + results for size in shape):
        return False
    if op.kind is prim.scan:
        (body,), length = op.blocks, op.attrs["length"]
        inside = symbols_in(tuple(param.type for param in body.params)).union(*map(used_symbols, body.ops))
        stacks = operands[op.attrs["carries"] :][: op.attrs["sequences"]]
        return as_symbol(length) in ragged and all(s[0] == length for s in stacks) and ragged.isdisjoint(inside)
    if op.kind is prim.broadcast or (isinstance(op.kind, Primitive) and op.kind.elementwise):
        pairs = (pair for shape in operands for pair in zip(shape[::-1], results[0][::-1], strict=False))
        return all(part in (1, whole) for part, whole in pairs if is_ragged(part) or is_ragged(whole))
    if op.kind is prim.reshape:
        return [size for size in operands[0] if size != 1] == [size for size in results[0] if size != 1]
    if op.kind is prim.reduce:
        return not any(is_ragged(operands[0][axis]) for axis in op.attrs["axes"])
    return op.kind in (prim.iota, prim.transpose)
