"""The driver of Program-to-Program passes.

Inside the compiler a Program's fetches are its Block's `results`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from graphc.graph import edit
from graphc.graph.errors import CompilerError
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.sizes import Expr, Size
from graphc.graph.types import map_sizes
from graphc.tracing.bind import current_frame, recording
from graphc.tracing.mode import mode, using
from graphc.tracing.recorder import Frame
from graphc.tracing.replay import CALLER
from graphc.tracing.tensor import Tensor

# Gets an op of the old Program and its operands in the new one. It builds the op's replacement with ordinary ops and
# returns its results, or returns None to keep the op.
Rule: TypeAlias = "Callable[[Op, list[Tensor]], Tensor | Sequence[Tensor] | None]"
Resize: TypeAlias = "Callable[[Expr], Size] | None"
GraphT = TypeVar("GraphT", bound=Graph)


def rewrite(program: GraphT, rule: Rule, resize: Resize = None) -> GraphT:
    """Rebuild a Program op by op, inner Blocks included. New ops take the source location of the op they replace.

    `resize` is applied to every symbolic size before the rule sees it.
    """
    result = program.empty_like()
    with recording(result) as frame, using(grad_enabled=False, location=None, group=0):
        values = rewrite_block(program.block, frame, rule, resize)
    result.updates = {name: values.get(value, value) for name, value in program.updates.items()}
    return result


def disposable(program: GraphT) -> GraphT:
    """The Program, or else a copy, that `revise` will change in place."""
    if not program.is_disposable:
        program = rewrite(program, lambda op, inputs: None)
        program.is_disposable = True
    return program


def revise(program: GraphT, rule: Rule, concerns: Callable[[Op], bool], resize: Resize = None) -> GraphT:
    """`rewrite` for a rule that leaves most ops alone, which then are not copied if the Program is disposable.

    An op already has its new operands when `concerns` says whether the rule is to see it.
    """
    result = disposable(program)
    result.is_disposable = False  # That is for its next holder to say.
    with recording(result) as frame, using(grad_enabled=False, location=None, group=0):
        values = _revise_block(frame, rule, concerns, resize)
    result.updates = {name: values.get(value, value) for name, value in result.updates.items()}
    result.reindex()
    return result


def _revise_block(frame: Frame, rule: Rule, concerns: Callable[[Op], bool], resize: Resize) -> dict[Value, Value]:
    block, values = frame.block, dict[Value, Value]()
    for op in edit.take_ops(block):
        if not values.keys().isdisjoint(op.inputs):
            edit.replace_operands([op], values)
        results: Sequence[Value] | None = None
        if concerns(op):
            mode.location, shown = op.location, _resized(op, resize) if resize else op
            results = _replacement(shown, op.inputs, frame, rule)
            if results is None and resize:
                results = copy_op(shown, op.inputs, frame, rule, resize)
        if results is None:
            for inner in op.blocks:
                with recording(frame.program, inner, frame) as nested:
                    _revise_block(nested, rule, concerns, resize)
            edit.put_back(block, op)
        else:
            values.update(zip(op.results, results, strict=True))
            op.dismantle()
    block.results = [values.get(value, value) for value in block.results]
    return values


def rewrite_block(block: Block, frame: Frame, rule: Rule, resize: Resize = None) -> dict[Value, Value]:
    """Fill the Block of `frame`, and return what became of each Value."""
    params = [frame.block.add_param(map_sizes(param.type, resize) if resize else param.type) for param in block.params]
    values = _rewrite_ops(block, params, frame, rule, resize)
    frame.block.results = [values.get(value, value) for value in block.results]
    return values


def inline(block: Block, arguments: Sequence[Tensor], rule: Rule, resize: Resize = None) -> list[Tensor]:
    """From inside a rule: rewrite a Block's ops into the Block being built, and return its results."""
    frame = current_frame()
    assert frame is not None
    values = _rewrite_ops(block, [frame.read(x) for x in arguments], frame, rule, resize)
    return [Tensor(values.get(value, value)) for value in block.results]


def _rewrite_ops(block: Block, params: Sequence[Value], frame: Frame, rule: Rule, resize: Resize) -> dict[Value, Value]:
    values, caller = dict(zip(block.params, params, strict=True)), mode.location
    for original in block.ops:
        op = _resized(original, resize) if resize else original
        inputs = [values.get(value, value) for value in op.inputs]
        mode.location = caller if op.location is CALLER else op.location
        if (results := _replacement(op, inputs, frame, rule)) is None:
            results = copy_op(op, inputs, frame, rule, resize)
        values.update(zip(original.results, results, strict=True))
    mode.location = caller
    return values


def _replacement(op: Op, inputs: Sequence[Value], frame: Frame, rule: Rule) -> Sequence[Value] | None:
    if (found := rule(op, list(map(Tensor, inputs)))) is None:
        return None
    results = [frame.read(found)] if isinstance(found, Tensor) else list(map(frame.read, found))
    if len(results) != len(op.results):
        raise CompilerError(f"{op} was replaced by {len(results)} values")
    return results


def _resized(op: Op, resize: Callable[[Expr], Size]) -> Op:
    types = [map_sizes(value.type, resize) for value in op.results]
    return edit.append_like(Block(), op, op.inputs, op.blocks, attrs=map_sizes(op.attrs, resize), types=types)


def copy_op(op: Op, inputs: Sequence[Value], frame: Frame, rule: Rule, resize: Resize = None) -> Sequence[Value]:
    """Append `op` with these operands, rewriting its Blocks by `rule`."""
    blocks = []
    for block in op.blocks:
        with recording(frame.program, Block(), frame) as inner:
            rewrite_block(block, inner, rule, resize)
        blocks.append(inner.block)
    return edit.append_like(frame.block, op, inputs, blocks, location=mode.location).results
