"""The replay that applies the batching rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.nodes import Block, Literal, Op, OpKind, Value
from graphc.graph.sizes import Size, Symbol
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.composite import Composite, Rule
from graphc.tracing.control_flow import Tensors
from graphc.tracing.mode import mode, using
from graphc.tracing.replay import CALLER, Sizes, replay_op, resized
from graphc.tracing.tensor import Tensor
from graphc.transforms.batching.varying import Varying, refusal

# `rule(batcher, op, operands, **attrs)` gives the results, with a batch axis for those that `batcher.varying` has.
# All composites have the one under `Composite`.
BATCHING: dict[OpKind | type[OpKind], Callable[..., Tensor | Sequence[Tensor]]] = {}

Flags: TypeAlias = Sequence[bool]


def batching_rule(*kinds: OpKind | type[OpKind]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        BATCHING.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def repeated(x: Tensor, size: Size) -> Tensor:
    """A shared tensor, once for each sample."""
    return core.broadcast(x, (size, *x.sizes))


def aligned(x: Tensor, rank: int) -> Tensor:
    """A batch whose samples get leading axes of size 1 up to this rank, as broadcasting would give them."""
    return core.insert_axes(x, range(1, rank + 2 - x.ndim))


class Batcher:
    """One batched replay of a Block, whose parameters with a true flag take `size` samples."""

    def __init__(self, block: Block, varies: Flags, size: Size) -> None:
        self.size, self.varying = size, Varying(block, varies)
        self.sizes: Sizes = {}
        self.ragged: dict[Symbol, Tensor] = {}  # What each sample has for a size, of which `sizes` has the largest.

    def flags(self, values: Sequence[Value]) -> list[bool]:
        return [value in self.varying for value in values]

    def spread(self, tensors: Sequence[Tensor], values: Sequence[Value], to: Sequence[Value] | None = None) -> Tensors:
        """The tensors of these values, each as a batch, or only where its counterpart in `to` is one."""
        wanted = [True] * len(values) if to is None else self.flags(to)
        return [
            repeated(x, self.size) if wants and value not in self.varying else x
            for x, value, wants in zip(tensors, values, wanted, strict=True)
        ]

    def run(self, block: Block, arguments: Sequence[Tensor]) -> Tensors:
        """Replay the Block, or one inside it."""
        tensors, caller = dict(zip(block.params, arguments, strict=True)), mode.location

        def operands(values: Sequence[Value]) -> Tensors:
            return [Tensor(value) if isinstance(value, Literal) else tensors[value] for value in values]

        with using(location=caller):
            for op in block.ops:
                mode.location = caller if op.location is CALLER else op.location
                for old, new in zip(op.results, self._do(op, operands(op.inputs)), strict=True):
                    tensors[old] = apply(prim.detach, new) if old.stop_gradient and old.has_own_stop else new
        return operands(block.results)

    def _do(self, op: Op, operands: Tensors) -> Sequence[Tensor]:
        if not op.blocks and self.varying.values.isdisjoint(op.inputs):
            return replay_op(op, operands, self.sizes)
        rule = BATCHING.get(Composite if isinstance(op.kind, Composite) else op.kind)
        if rule is None:
            raise refusal(op, f"{op.kind.name} cannot be batched")
        attrs: dict[str, Any] = resized(op.attrs, self.sizes)
        results = rule(self, op, operands, **attrs)
        return [results] if isinstance(results, Tensor) else results


def batch(block: Block, arguments: Sequence[Tensor], varies: Flags, size: Size) -> Tensors:
    """The Block's results for each sample."""
    batcher = Batcher(block, varies, size)
    return batcher.spread(batcher.run(block, arguments), block.results)
