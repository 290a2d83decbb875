"""A Program as a pure function of eager tensors: one native call forward, one step on the tape, one call back."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from graphc.framework.program import Program
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.forking import remembered
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import Op, Value
from graphc.graph.types import TensorType
from graphc.jit.native import NativeFunction
from graphc.passes.program.autodiff import backward_pass, expanded, has_gradients
from graphc.passes.program.gradients import gradient_request
from graphc.static.fetches import resolve_fetch
from graphc.static.program import data
from graphc.tracing import core
from graphc.tracing.bind import apply, recording, snapshot
from graphc.tracing.mode import mode, using
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import name_in
from graphc.transforms.backprop import tape_step
from graphc.transforms.row_gradient import as_rows, from_rows

# These cost nothing to do again, so the backward Program repeats them instead of receiving their results.
_VIEWS = (prim.identity, prim.detach, prim.reshape, prim.transpose, prim.broadcast, prim.flip, prim.slice_, prim.window)

Pattern = tuple[bool, ...]


class CompiledFunction:
    """Computes the `outputs` of a Program from its `inputs`, which are its feeds and variables.

    Variables are fed like any other input and the Program's updates are dropped, so no Scope holds a second copy.
    """

    def __init__(self, program: Program, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        # The backward pass is cut at the values that it saves, so it must see all of them.
        self.program = expanded(program) if has_gradients(program) else program
        self.inputs, self.outputs = list(inputs), list(outputs)
        self._names = [name_in(program, x) if x.state_name else x.name for x in inputs]
        self._flowing = tuple(not y.stop_gradient for y in self.outputs)
        self._is_differentiable = any(self._flowing)
        self._pullbacks: dict[tuple[Pattern, Pattern, bool], _Pullback] = {}

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        if self._is_differentiable and mode.grad_enabled:
            for x in arguments:
                if not x.value.stop_gradient:
                    return self._taped(arguments)
        return self._plain(arguments)

    def prepare(self) -> None:
        """Raise now if a gradient that may be asked for cannot be built. Nothing is compiled."""
        if self._is_differentiable:
            self._residuals  # noqa: B018

    def _taped(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        arguments = [snapshot(x) for x in arguments]  # Later assignments must not reach the backward pass.
        arrays, count = self._saving.on_arrays([x.array for x in arguments]), len(self.outputs)
        residuals = [core.constant(array) for array in arrays[count:]]

        def backward(gradients: list[Tensor | None], needs: list[bool]) -> list[Tensor | None]:
            # A gradient that will be differentiated must depend on the arguments alone, so it recomputes the rest.
            saving = not mode.grad_enabled
            pullback = self._pullback(tuple(g is not None for g in gradients), tuple(needs), saving)
            return pullback([*arguments, *(g for g in gradients if g is not None), *(residuals if saving else ())])

        results = tape_step(arguments, arrays[:count], backward)
        return [y if flows else core.constant(y.array) for y, flows in zip(results, self._flowing, strict=True)]

    @remembered
    def _plain(self) -> NativeFunction:
        return self._native(self.outputs)

    @remembered
    def _saving(self) -> NativeFunction:
        return self._native(self.outputs + self._residuals)

    def _native(self, fetches: Sequence[Tensor]) -> NativeFunction:
        program = self.program.clone()
        program.updates, program.variables, program.supplied = {}, {}, {}
        for op in program.block.ops:
            if op.kind is prim.state:
                edit.turn_into_feed(op.results[0])
        program.block.results = [resolve_fetch(program, y) for y in fetches]
        return NativeFunction(program, self._names)

    @remembered
    def _residuals(self) -> list[Tensor]:
        """The forward values that the gradients of all outputs, for all inputs, are computed from."""
        seeded, needs = (tuple(not x.stop_gradient for x in tensors) for tensors in (self.outputs, self.inputs))
        whole = self._pullback(seeded, needs, False).function
        block, forward = whole.program.block, len(self.program.block.ops)
        gradient_ops = set(block.ops[forward:])
        wanted = [y.graph_value for y in whole.outputs]
        stack = [value for op in live_ops(block, wanted) if op in gradient_ops for value in op.inputs]
        found: dict[Value, None] = {}
        while stack:
            op = (value := stack.pop()).producer
            if op is not None and op not in gradient_ops and op.inputs:
                if op.kind in _VIEWS:
                    stack.extend(op.inputs)
                else:
                    found[value] = None
        return [Tensor(value) for value in map(self.program.find, found) if value is not None]

    def _pullback(self, seeded: Pattern, needs: Pattern, saving: bool) -> _Pullback:
        key = (seeded, needs, saving)
        if key not in self._pullbacks:
            self._pullbacks[key] = _Pullback(self, seeded, needs, self._residuals if saving else ())
        return self._pullbacks[key]


class _Pullback:
    """From a function's inputs, the gradients of its `seeded` outputs and `residuals`, to the gradients it `needs`."""

    def __init__(self, forward: CompiledFunction, seeded: Pattern, needs: Pattern, residuals: Sequence[Tensor]) -> None:
        program = forward.program.clone()
        targets = [y for y, is_seeded in zip(forward.outputs, seeded, strict=True) if is_seeded]
        sources = [x for x, need in zip(forward.inputs, needs, strict=True) if need]
        with recording(program) as frame, using(grad_enabled=True):
            feeds = [_feed_like(program, y.type, differentiable=True) for y in targets]
            found = iter(backward_pass(frame, gradient_request(frame, targets, sources, [seed for _, seed in feeds])))
            gradients = [next(found) if need else None for need in needs]
            # Each gradient is no tensor, one dense tensor, or ids and rows.
            parts = [() if g is None else as_rows(g) or (g,) for g in gradients]
            outputs = [apply(prim.identity, part) for group in parts for part in group]
        self._counts = [len(group) for group in parts]
        inputs = [*forward.inputs, *(feed for feed, _ in feeds)]
        if residuals:
            inputs += _feed_instead(program, [frame.read(x) for x in residuals])
        self.function = CompiledFunction(program, inputs, outputs)

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor | None]:
        results = iter(self.function(arguments) if self.function.outputs else ())
        return [
            from_rows(next(results), next(results), x.sizes[0]) if count == 2 else next(results) if count else None
            for count, x in zip(self._counts, arguments, strict=False)
        ]


def _feed_like(program: Program, type: TensorType, *, differentiable: bool) -> tuple[Tensor, Tensor]:
    """A new feed, and the same as a tensor of `type`, whose sizes may be expressions that no feed can declare."""
    shape = [size if isinstance(size, int) else -1 for size in type.shape]
    feed = data(f"@feed{len(program.block.ops)}", shape, type.dtype)
    feed.stop_gradient = not differentiable
    return feed, core.reshape(feed, type.shape)


def _feed_instead(program: Program, values: Collection[Value]) -> list[Tensor]:
    """Make each of these Values' users read a new feed, and return the feeds."""
    block = program.block
    original, feeds, stand_ins = list(block.ops), [], {}
    inserted: dict[Op | None, list[Op]] = {}
    with recording(program):
        for value in values:
            start = len(block.ops)
            feed, stand_in = _feed_like(program, value.type, differentiable=False)
            feeds.append(feed)
            stand_ins[value] = stand_in.graph_value
            inserted.setdefault(value.producer, []).extend(block.ops[start:])
    edit.replace_operands(original, stand_ins)
    edit.insert_after(block, inserted)  # Right after the Value's own op, all the sizes in its type are defined.
    return feeds
