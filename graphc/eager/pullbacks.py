"""The derivative of a composite without a rule of its own, so that it too is one entry of the tape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc.graph.graph import Graph
from graphc.graph.liveness import live_part
from graphc.graph.nodes import Block
from graphc.graph.types import TensorType
from graphc.tracing.bind import read, recording
from graphc.tracing.mode import using
from graphc.tracing.replay import CALLER, replay
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import backpropagate
from graphc.transforms.row_gradient import from_parts, parts_of

Flags = tuple[bool, ...]


class Traced(NamedTuple):
    block: Block  # From the operands and the seeds to the parts of the gradients.
    counts: list[int]  # Of those parts.
    flows: list[bool]


class Pullback:
    """It computes again what it needs of the composite, and no more."""

    def __init__(
        self, function: Callable[[list[Tensor]], Sequence[Tensor]], types: Sequence[TensorType], tracked: Flags
    ) -> None:
        self.function, self.types, self.tracked = function, types, tracked

    def flows_and_reads(self) -> tuple[list[bool], list[bool]]:
        """As `Taping` has them."""
        block, _, flows = _cached(self, None, self.tracked)
        used = {value for op in block.ops for value in op.inputs}.union(block.results)
        return flows, [param in used for param in block.params[: len(self.types)]] + [False] * len(flows)

    def __call__(
        self, operands: list[Tensor], gradients: list[Tensor | None], needs: list[bool]
    ) -> list[Tensor | None]:
        seeded = tuple(gradient is not None for gradient in gradients)
        block, counts, _ = _cached(self, None if all(seeded) else seeded, tuple(needs))
        parts = replay(block, [*operands, *(gradient for gradient in gradients if gradient is not None)])
        return from_parts(parts, counts, self.types)


def trace_pullback(pullback: Pullback, seeded: Flags | None, needs: Flags) -> Traced:
    """By default, each result that can have a gradient has one."""
    program = Graph()
    with recording(program), using(grad_enabled=True, location=CALLER, group=0):
        params = [program.block.add_param(t, not on) for t, on in zip(pullback.types, pullback.tracked, strict=True)]
        results = pullback.function(list(map(Tensor, params)))
        flows = [not y.stop_gradient for y in results]
        outputs = [read(y) for y, has_seed in zip(results, seeded or flows, strict=True) if has_seed]
        seeds = [Tensor(program.block.add_param(y.type, False)) for y in outputs]
        found = iter(backpropagate(outputs, seeds, [x for x, need in zip(params, needs, strict=True) if need]))
        parts = [parts_of(next(found) if need else None) for need in needs]
        block = live_part(program.block, [read(part) for group in parts for part in group])
    block.params = program.block.params
    return Traced(block, list(map(len, parts)), flows)


_cached = functools.lru_cache(maxsize=256)(trace_pullback)
