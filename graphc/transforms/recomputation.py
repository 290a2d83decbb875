"""Hints that a gradient should compute a part of the forward pass again, instead of keeping its values."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError
from graphc.graph.liveness import is_effectful, makers
from graphc.graph.nodes import Literal, Op, Value
from graphc.tracing.bind import apply, read
from graphc.tracing.composite import composite
from graphc.tracing.replay import replay
from graphc.tracing.tensor import Tensor


@composite("recomputed")
def recomputed(x: Tensor, *bounds: Tensor, ends: int) -> Tensor:
    """`x`. The first `ends` bounds end a region and the others start it; a gradient keeps nothing from in between."""
    if type(ends) is not int or not 0 < ends <= len(bounds):
        raise ArgumentError(f"{ends!r} of {len(bounds)} tensors cannot end a region")
    return x


@recomputed.vjp
def _recomputed_vjp(grad: Tensor, out: Tensor, x: Tensor, *bounds: Tensor, ends: int) -> list[Tensor]:
    return [grad]


class Recomputation:
    """Follows the hints among the ops of one backward pass. Each part is recorded again when the pass reaches it."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._hinted: set[Op] = set()
        self._dropped: set[Value] = set()
        self._copies: dict[Value, Value] = {}
        self._twins: dict[Value, Value] = {}
        for hint in ops:
            if hint.kind is recomputed:
                self._note(hint.inputs[1:][: hint.attrs["ends"]], set(hint.inputs[1 + hint.attrs["ends"] :]))

    def _note(self, ends: Sequence[Value], starts: set[Value]) -> None:
        ops = [op for op in makers(ends, lambda value: value not in starts) if op.inputs]
        repeatable = (op for op in ops if "defines" not in op.attrs and not is_effectful(op))
        self._hinted.update(ops)
        self._dropped |= {value for op in repeatable for value in op.results}.difference(ends)

    def stand_in(self, op: Op) -> Op:
        """The op as its derivative should see it: in a region, on values that are computed again."""
        if op not in self._hinted:
            return op
        self._repeat([*op.inputs, *(value for value in op.results if value in self._dropped)])
        twin = Op(op.kind, [self._twin(value) for value in op.inputs], op.attrs, op.blocks, op.location)
        twin.results = [self._twin(value) if value in self._dropped else value for value in op.results]
        return twin

    def _repeat(self, values: Sequence[Value]) -> None:
        copies = self._copies
        ops = makers(values, lambda value: value in self._dropped and value not in copies)
        made = [value for op in ops for value in op.results]
        block, inside = edit.excerpt(ops, made), set(made)
        used = dict.fromkeys([*values, *(value for op in ops for value in op.inputs)])
        block.params = [value for value in used if value not in inside and not isinstance(value, Literal)]
        for value in block.params:
            if value not in copies:
                copies[value] = read(apply(prim.anew, Tensor(value)))
        copies.update(zip(made, map(read, replay(block, [Tensor(copies[v]) for v in block.params])), strict=True))

    def _twin(self, value: Value) -> Value:
        """The copy's elements, whose own gradient goes to the original."""
        if value in self._copies and value not in self._twins:
            self._twins[value] = read(apply(prim.assign, Tensor(self._copies[value]), Tensor(value)))
        return self._twins.get(value, value)
