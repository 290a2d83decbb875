"""`passes.rewrite`: applying a user's rule to a Program, which stays one that can be trained, cloned and fetched from.

The compiler's own passes need none of that, and use `graphc.passes.rewrite`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import CompilerError, UnsupportedError, located
from graphc.graph.nodes import Block, Op, Value
from graphc.passes.rewrite import GraphT, Rule
from graphc.tracing.bind import rebind, recording
from graphc.tracing.mode import using
from graphc.tracing.operations import Operation
from graphc.tracing.random_bits import RNG_STATE, generator
from graphc.tracing.recorder import Frame
from graphc.tracing.reopened import ReopenedFrame
from graphc.tracing.tensor import Tensor


def rewrite(program: GraphT, rule: Callable[[Operation, list[Tensor]], Tensor | Sequence[Tensor] | None]) -> GraphT:
    """Rebuild a Program op by op, inner Blocks included.

    `rule(op, inputs)` builds an op's replacement from ordinary ops and returns its results, or returns None to keep
    the op. Gradients go through the replacement. It takes the op's source line, and its results' names, so the
    original's tensors can be fetched from the new Program.
    """
    return rewrite_ops(program, lambda op, inputs: rule(Operation(op), inputs))


def rewrite_ops(program: GraphT, rule: Rule) -> GraphT:
    program.name_values()
    result, rewriting = program.empty_like(), _Rewriting(rule)
    with recording(result) as frame, using(grad_enabled=True, location=None, group=0):
        if RNG_STATE in program.updates:  # What the rule draws must not repeat what the Program does.
            rebind(generator, generator + len(program.block.ops))
        forked, prelude = result.updates.get(RNG_STATE), result.block.ops[1:]
        rewriting.block(program.block, frame)
    if forked is not None and result.updates.pop(RNG_STATE) is forked:
        edit.keep_only(result.block, set(result.block.ops).difference(prelude))
    for name in result.updates.keys() & program.updates.keys():
        raise located(UnsupportedError, f"the rule assigns to {name!r}, which the Program assigns to as well")
    result.updates |= {name: rewriting.values.get(value, value) for name, value in program.updates.items()}
    result.reads.clear()
    rewriting.settle_stops()
    result.reindex()
    return result


class _Rewriting:
    """While it lasts, no float has `stop_gradient`, so that what the rule stops shows, and becomes a `detach`."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.values = rule, dict[Value, Value]()
        self.stops: dict[Value, bool | None] = {}  # What each Value gets in the end. None leaves that to its op.

    def block(self, block: Block, frame: Frame) -> None:
        asking = filter(prim.holds_gradient, block.ops)
        pinned = {value for op in asking for value in op.inputs}
        for op in block.ops:
            inputs, start = [self.values.get(value, value) for value in op.inputs], len(frame.block.ops)
            with using(interpreter=frame, location=op.location, group=op.group):
                replacement = None if op.kind is prim.identity else self.rule(op, [Tensor(value) for value in inputs])
                if replacement is None:
                    self.detach_stopped(frame.block, inputs, start)
                    results = self.copied(op, inputs, frame)
                else:
                    given = [replacement] if isinstance(replacement, Tensor) else replacement
                    results = self.stand_ins(op, [frame.read(x) for x in given], frame, start, pinned)
                    self.detach_stopped(frame.block, inputs, start)
            for old, new in zip(op.results, results, strict=True):
                self.pair(old, new, old.stop_gradient if old.has_own_stop else None)
        frame.block.results = [self.values.get(value, value) for value in block.results]

    def copied(self, op: Op, inputs: Sequence[Value], frame: Frame) -> Sequence[Value]:
        if op.kind is prim.state:  # The rule and the Program must share one reading, which is the gradient's source.
            read = frame.program.named(op.attrs["name"])
            if read is not None and read.producer is not None and read.producer.kind is prim.state:
                return [read]
        copy = Op(op.kind, inputs, op.attrs, [Block() for _ in op.blocks], op.location)
        copy.group = op.group
        for old, new in zip(op.blocks, copy.blocks, strict=True):
            for param in old.params:
                self.pair(param, new.add_param(param.type), param.stop_gradient)
        results = edit.declare_results(frame.block, copy, [value.type for value in op.results])
        for old, new in zip(op.blocks, copy.blocks, strict=True):
            self.block(old, ReopenedFrame(frame, copy, new))
        edit.put_back(frame.block, copy)
        if op.kind is prim.state:
            frame.program.set_name(results[0], op.attrs["name"], exact=True)
        return results

    def stand_ins(self, op: Op, given: list[Value], frame: Frame, start: int, pinned: set[Value]) -> list[Value]:
        """A Value of its own for each result. If `h` became `x`, the gradient of `h * x` by `h` would be that of x²."""
        if len(given) != len(op.results):
            raise CompilerError(f"{op} was replaced by {len(given)} values")
        fresh = {value for new in frame.block.ops[start:] for value in new.results if value.variable is None}
        before, results = prim.overwritten(op), []
        for old, new in zip(op.results, given, strict=True):
            if old in before:  # So that a test clone can still undo the update.
                (new,) = frame.emit(prim.assign, [new, self.values.get(before[old], before[old])], {"updated": 1})
            elif old in pinned or new not in fresh or (new.stop_gradient and new.type.dtype.is_inexact):
                (new,) = frame.emit(prim.identity, [new], {})
            fresh.discard(new)
            results.append(new)
        return results

    def detach_stopped(self, block: Block, inputs: Sequence[Value], start: int) -> None:
        made = [value for op in block.ops[start:] for value in op.results]
        stopped = [value for value in inputs if value.stop_gradient and value.block is block]
        for value in made:
            if value.variable is not None:
                self.stops[value] = value.stop_gradient
            elif value.stop_gradient and value.has_own_stop:
                stopped.append(value)
        for value in stopped:
            if value.type.dtype.is_inexact:
                edit.detach_uses(value, block.ops[start:])
                value.stop_gradient = False
        self.stops |= {value: None for value in made if value.variable is None}

    def pair(self, old: Value, new: Value, stop: bool | None) -> None:
        edit.inherit(new, old)
        self.values[old], self.stops[new] = new, stop
        new.stop_gradient = old.stop_gradient and not new.type.dtype.is_inexact

    def settle_stops(self) -> None:
        for value, stop in self.stops.items():
            op = value.producer
            value.stop_gradient = (
                op.stops_gradient(value.index, value.type.dtype) if op and stop is None else bool(stop)
            )
