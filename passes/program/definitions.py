"""Users' composites, which no text or file can name, as the ops inside them."""

from __future__ import annotations

from graphc.graph.nodes import Op
from graphc.passes.program.rules import rewrite_ops
from graphc.passes.rewrite import GraphT
from graphc.tracing.composite import Defined
from graphc.tracing.replay import replay
from graphc.tracing.tensor import Tensor


def without_definitions(program: GraphT) -> GraphT:
    """The Program itself if it has none. A derivative of their own stays, as a `custom_gradient`."""

    def rule(op: Op, inputs: list[Tensor]) -> list[Tensor] | None:
        if not isinstance(op.kind, Defined):
            return None
        return replay(op.kind.body([x.type for x in inputs], op.attrs), inputs)

    while any(isinstance(op.kind, Defined) for op in program.block.walk()):
        program = rewrite_ops(program, rule)
    return program
