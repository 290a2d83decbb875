"""The driver of Program-to-Program passes.

Inside the compiler a Program's fetches are its Block's `results`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphc.ir.errors import CompilerError
from graphc.ir.graph import Block, Op, Value
from graphc.ir.program import Program
from graphc.ops.mode import mode, using
from graphc.ops.tensor import Tensor
from graphc.ops.tracing import Frame, read, recording

# Gets an op of the old Program and its operands in the new one. It builds the op's replacement with ordinary ops and
# returns its results, or returns None to keep the op.
Rule: TypeAlias = "Callable[[Op, list[Tensor]], Tensor | Sequence[Tensor] | None]"


def rewrite(program: Program, rule: Rule) -> Program:
    """Rebuild a Program op by op, inner Blocks included. New ops take the source location of the op they replace."""
    result = program.empty_like()
    with recording(result) as frame, using(grad_enabled=False, location=None, training_only=False):
        values = rewrite_block(program.block, frame, rule)
    result.updates = {name: values.get(value, value) for name, value in program.updates.items()}
    return result


def rewrite_block(block: Block, frame: Frame, rule: Rule) -> dict[Value, Value]:
    """Fill the Block of `frame`, and return what became of each Value."""
    values = {param: frame.block.add_param(param.type) for param in block.params}
    for op in block.ops:
        inputs = [values.get(value, value) for value in op.inputs]
        mode.location = op.location
        replacement = rule(op, [Tensor(value) for value in inputs])
        if replacement is None:
            results = copy_op(op, inputs, frame, rule)
        else:
            results = [read(x) for x in ([replacement] if isinstance(replacement, Tensor) else replacement)]
        if len(results) != len(op.results):
            raise CompilerError(f"{op} was replaced by {len(results)} values")
        values.update(zip(op.results, results, strict=True))
    frame.block.results = [values.get(value, value) for value in block.results]
    return values


def copy_op(op: Op, inputs: Sequence[Value], frame: Frame, rule: Rule) -> Sequence[Value]:
    blocks = []
    for block in op.blocks:
        with recording(frame.program, Block(), frame) as inner:
            rewrite_block(block, inner, rule)
        blocks.append(inner.block)
    results = frame.block.append(Op(op.kind, inputs, op.attrs, blocks, op.location), [v.type for v in op.results])
    for old, new in zip(op.results, results, strict=True):
        new.name = old.name
    return results
