"""Reverse-mode differentiation. One walk serves the eager tape and Programs, since they have the same form."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, cast

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.edit import silenced
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.graph.nodes import Block, Op, Value
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.composite import VJP, Composite
from graphc.tracing.eager import taped
from graphc.tracing.mode import using
from graphc.tracing.replay import CALLER, Sizes, replay
from graphc.tracing.tape import OPAQUE, History, Stopped, TapeEntry
from graphc.tracing.tensor import Tensor
from graphc.transforms.recomputation import Recomputation
from graphc.transforms.row_gradient import add_gradients

Node: TypeAlias = Value | History
Step: TypeAlias = Op | TapeEntry

_serial, _results = operator.attrgetter("serial"), operator.attrgetter("results")


def _key(value: Node) -> Hashable:
    # The tape makes its values anew, so one is known by its number rather than by its object.
    return value if isinstance(value, Value) else value.identity


def _result_keys(op: Step) -> Sequence[Hashable]:
    return op.results if isinstance(op, Op) else op.keys


def _at_line_of(op: Step) -> AbstractContextManager[None]:
    has_line = isinstance(op, Op) and op.location is not CALLER
    return using(location=cast(Op, op).location._replace(is_backward=True)) if has_line else nullcontext()


Backward = Callable[[list[Tensor | None], list[bool]], Sequence[Tensor | None]]


def _freed() -> Exception:
    return located(ArgumentError, "the graph was freed by an earlier backward pass", "hint: pass retain_graph=True")


class Apart:
    """The attribute "apart" of a step that stands for many, whose results can be differentiated one after another."""

    def __init__(self, operands: list[list[int]], saved: list[Any]) -> None:
        """`operands` has those that each result depends on. `saved` is emptied once a result has been used up."""
        self._operands, self._saved = dict(enumerate(operands)), saved

    def operands_of(self, result: int, inputs: Sequence[Node]) -> list[Node]:
        if result not in self._operands:
            raise _freed()
        return [inputs[position] for position in self._operands[result]]

    def use_up(self, gradients: Sequence[Tensor | None]) -> bool:
        """Returns whether no result is left."""
        self._operands = {result: found for result, found in self._operands.items() if gradients[result] is None}
        self._saved.clear()
        return not self._operands


def tape_step(operands: Sequence[Tensor], arrays: Sequence[Array], backward: Backward, **attrs: Any) -> list[Tensor]:
    """Wrap `arrays` as the results of one eager step. `backward(gradients, needs)` gives the operands' gradients."""
    return taped(OPAQUE, operands, {"backward": backward, **attrs}, arrays)


class Walk:
    """The gradients that are on their way back through some ops."""

    def __init__(
        self,
        needed: Container[Hashable],
        wanted: Sequence[Node] = (),
        on_gradient: Callable[[Node, Tensor], Tensor] | None = None,
        free_tape: bool = False,
        key_of: Callable[[Any], Hashable] = _key,
    ) -> None:
        self.needed, self.on_gradient, self.free_tape, self.key_of = needed, on_gradient, free_tape, key_of
        self.wanted = list(map(key_of, wanted))
        self.pending: dict[Hashable, tuple[Node, Tensor]] = {}
        self.finished: dict[Hashable, Tensor | None] = dict.fromkeys(self.wanted)

    def run(self, ops: Iterable[Step], outputs: Sequence[Node], seeds: Sequence[Tensor]) -> list[Tensor | None]:
        """The gradients that are wanted. The ops come last first."""
        for output, seed in zip(outputs, seeds, strict=True):
            if self.key_of(output) in self.needed:
                self.contribute(output, seed)
        self.go_through(ops)
        for key in list(self.pending):
            self.finish(key)
        return [self.finished[key] for key in self.wanted]

    def go_through(self, ops: Iterable[Step]) -> None:
        for op in ops:
            self.step(op, [self.finish(key) for key in _result_keys(op)])

    def contribute(self, value: Node, gradient: Tensor) -> None:
        if gradient.value.type != value.type:
            if gradient.dtype.is_complex and not value.type.dtype.is_complex:
                gradient = apply(prim.real, gradient)
            gradient = core.cast(core.sum_to(gradient, value.type.shape), value.type.dtype)
        key = self.key_of(value)
        first, earlier = self.pending.get(key, (value, None))
        self.pending[key] = (first, gradient if earlier is None else add_gradients(earlier, gradient))

    def finish(self, key: Hashable) -> Tensor | None:
        if key not in self.pending:
            return None
        value, gradient = self.pending.pop(key)
        gradient = self.on_gradient(value, gradient) if self.on_gradient else gradient
        if key in self.finished:
            self.finished[key] = gradient
        return gradient

    def step(self, op: Step, gradients: list[Tensor | None]) -> None:
        """Hand the finished gradients of an op's results on to its operands."""
        if any(gradient is not None for gradient in gradients):
            inputs: Sequence[Node] = op.inputs
            needs = [self.key_of(value) in self.needed for value in inputs]
            with _at_line_of(op):
                entries = self.differentiate(op, gradients, needs)
                for value, need, entry in zip(inputs, needs, entries, strict=False):
                    if need and entry is not None:
                        self.contribute(value, entry if isinstance(entry, Tensor) else entry())
        if self.free_tape and isinstance(op, TapeEntry):
            apart = op.attrs.get("apart")
            if type(apart) is not Apart or apart.use_up(gradients):
                op.free()

    def differentiate(self, op: Step, gradients: list[Tensor | None], needs: list[bool]) -> Sequence[Any]:
        return _differentiate(op, gradients, needs)


class _WalkWithHints(Walk):
    hints: Recomputation

    def differentiate(self, op: Step, gradients: list[Tensor | None], needs: list[bool]) -> Sequence[Any]:
        return _differentiate(self.hints.stand_in(cast(Op, op)), gradients, needs)


def backpropagate(
    outputs: Sequence[Node],
    seeds: Sequence[Tensor],
    wanted: Sequence[Node] | None = None,
    *,
    stop_at: Sequence[Node] = (),
    on_gradient: Callable[[Node, Tensor], Tensor] | None = None,
    free_tape: bool = False,
    since: int = -1,
    walk: type[Walk] = Walk,
) -> list[Tensor | None]:
    """Carry the `seeds` back from the `outputs`, and return the gradient of each of `wanted` that they reach.

    With `wanted=None` they go to every leaf. `on_gradient` sees each Value's finished gradient, and may replace it.
    Only ops with a later serial than `since` are passed.
    """
    ops, needed = _path(outputs, wanted, set(map(_key, stop_at)), since)
    return walk(needed, wanted or (), on_gradient, free_tape).run(ops, outputs, seeds)


def steps_between(outputs: Sequence[Node], sources: Sequence[Node]) -> list[Step]:
    """The ops that `backpropagate` would go through, last first."""
    return _path(outputs, sources, set())[0]


def depend_on(values: Sequence[Node], sources: Sequence[Node]) -> list[bool]:
    """For each value, whether its gradient reaches one of the sources."""
    reached = _path(values, sources, set())[1]
    return [_key(value) in reached for value in values]


def sources_of(value: Value, sources: Sequence[Value]) -> list[int]:
    """The positions of the sources that its gradient reaches."""
    reached = _path([value], None, set())[1]
    return [position for position, source in enumerate(sources) if source in reached]


def pull_back(
    ops: Sequence[Op],
    flowing: Iterable[Value],
    origins: Mapping[Value, Value],
    outputs: Sequence[Value],
    seeds: Sequence[Tensor],
    wanted: Sequence[Value],
) -> list[Tensor | None]:
    """`backpropagate` along a path that `graphc.transforms.paths` found, which may lead out of the current Block."""

    def key(value: Any) -> Hashable:
        return origins.get(value, value)

    walk = _WalkWithHints(set(flowing), wanted, key_of=key)
    walk.hints = Recomputation(ops)
    return walk.run(ops[::-1], outputs, seeds)


def _path(
    outputs: Sequence[Node], wanted: Sequence[Node] | None, stopped: set[Hashable], since: int = -1
) -> tuple[list[Step], set[Hashable]]:
    """The ops between `wanted` and `outputs`, last first, and the Values on the way."""
    earliest = max(since, min(v.producer.serial if v.producer else -1 for v in wanted)) if wanted else since
    reached: set[Hashable] = set()
    ops: set[Step] = set()
    stack = [value for value in outputs if not value.stop_gradient]
    for value in stack:
        if value.stop_gradient and isinstance(value, (Value, Stopped)):
            continue
        key, op = value if isinstance(value, Value) else value.identity, value.producer
        if key in reached or key in stopped:
            continue
        reached.add(key)
        if op is None or op.serial <= earliest or op.kind is prim.detach:
            continue
        if type(apart := op.attrs.get("apart")) is Apart:
            stack += apart.operands_of(value.index, op.inputs)
        elif op not in ops:
            stack += op.inputs
        ops.add(op)
    ordered = sorted(ops, key=_serial)
    if wanted is not None:
        needed = reached.intersection(map(_key, wanted))
        on_path = []
        for op in ordered:
            if not op.results or not needed.isdisjoint(map(_key, op.inputs)):  # A freed op might be.
                on_path.append(op)
                needed.update(reached.intersection(_result_keys(op)))
        ordered, reached = on_path, needed
    if not all(map(_results, ordered)):
        raise _freed()
    return [op for op in reversed(ordered) if op.inputs], reached


def _differentiate(op: Step, gradients: list[Tensor | None], needs: list[bool]) -> Sequence[Any]:
    if op.kind is OPAQUE:
        return op.attrs["backward"](gradients, needs)  # type: ignore[no-any-return]
    inputs = [Tensor(value) for value in (op.inputs if isinstance(op, Op) else op.operands())]
    if isinstance(op, Op) and op.blocks:
        import graphc.transforms.control_derivatives  # noqa: F401

        return VJP[op.kind](op, gradients, inputs, needs)  # type: ignore[no-any-return]
    if isinstance(op, TapeEntry) and op.taping.derivative:
        return op.taping.derivative(inputs, gradients, needs)
    if op.kind not in VJP:
        if not isinstance(op.kind, Composite):
            raise located(UnsupportedError, f"{op.kind.name} has no derivative")
        return block_vjp(op.kind.body([x.type for x in inputs], op.attrs), inputs, gradients, needs)
    results = [Tensor(value) for value in (op.results if isinstance(op, Op) else op.outputs())]
    filled = [core.zeros_like(out) if grad is None else grad for grad, out in zip(gradients, results, strict=True)]
    grad, out = (filled[0], results[0]) if len(results) == 1 else (filled, results)
    return VJP[op.kind](grad, out, *inputs, **op.attrs)  # type: ignore[no-any-return]


def block_vjp(
    block: Block,
    arguments: Sequence[Tensor],
    gradients: Sequence[Tensor | None],
    needs: Sequence[bool],
    sizes: Sizes | None = None,
) -> list[Tensor | None]:
    """Record a Block again and differentiate the copy. Where the original is in reach, CSE merges the two."""
    # A Value of its own for each argument keeps apart two arguments that are the same tensor.
    with using(grad_enabled=True):
        handles = [apply(prim.identity, x) if need else x for x, need in zip(arguments, needs, strict=True)]
        wanted = [x.value for x, need in zip(handles, needs, strict=True) if need]
        for value in wanted:
            value.stop_gradient = False
        results = replay(silenced(block), handles, sizes)
    seeded = [(out, grad) for out, grad in zip(results, gradients, strict=True) if grad is not None]
    seeds = [core.reshape(grad, out.sizes) for out, grad in seeded]
    found = iter(backpropagate([out.value for out, _ in seeded], seeds, wanted))
    return [next(found) if need else None for need in needs]


def dense_vjp(
    block: Block,
    arguments: Sequence[Tensor],
    gradients: Sequence[Tensor | None],
    needs: Sequence[bool],
    sizes: Sizes | None = None,
) -> list[Tensor]:
    """The needed gradients only, with zeros for those that the Block does not reach."""
    found = block_vjp(block, arguments, gradients, needs, sizes)
    return [core.zeros_like(x) if g is None else g for x, g, need in zip(arguments, found, needs, strict=True) if need]
