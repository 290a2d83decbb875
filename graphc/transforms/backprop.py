"""Reverse-mode differentiation. One walk serves the eager tape and Programs, since they have the same form."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.edit import silenced
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.graph.nodes import Block, Op, Value
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.composite import VJP, Composite
from graphc.tracing.eager import taped
from graphc.tracing.mode import mode, using
from graphc.tracing.replay import CALLER, replay
from graphc.tracing.tape import OPAQUE, History, Stopped, TapeEntry
from graphc.tracing.tensor import Tensor
from graphc.transforms.recomputation import Recomputation
from graphc.transforms.row_gradient import add_gradients

Node: TypeAlias = Value | History
Step: TypeAlias = Op | TapeEntry


def _key(value: Node) -> Hashable:
    # The tape makes its values anew, so one is known by its place or its number rather than by its object.
    if value.producer is not None:
        return value.producer, value.index
    return value if isinstance(value, Value) else value.identity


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


def backpropagate(
    outputs: Sequence[Node],
    seeds: Sequence[Tensor],
    wanted: Sequence[Node] | None = None,
    *,
    stop_at: Sequence[Node] = (),
    on_gradient: Callable[[Node, Tensor], Tensor] | None = None,
    free_tape: bool = False,
    since: int = -1,
) -> list[Tensor | None]:
    """Carry the `seeds` back from the `outputs`, and return the gradient of each of `wanted` that they reach.

    With `wanted=None` they go to every leaf. `on_gradient` sees each Value's finished gradient, and may replace it.
    Only ops with a later serial than `since` are passed.
    """
    ops, needed = _path(outputs, wanted, {_key(value) for value in stop_at}, since)
    return _walk(ops, needed, _key, outputs, seeds, wanted, on_gradient, free_tape)


def steps_between(outputs: Sequence[Node], sources: Sequence[Node]) -> list[Step]:
    """The ops that `backpropagate` would go through, last first."""
    return _path(outputs, sources, set())[0]


def depend_on(values: Sequence[Node], sources: Sequence[Node]) -> list[bool]:
    """For each value, whether its gradient reaches one of the sources."""
    reached = _path(values, sources, set())[1]
    return [_key(value) in reached for value in values]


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
        return _key(origins.get(value, value))

    return _walk(ops[::-1], set(map(_key, flowing)), key, outputs, seeds, wanted, stand_in=Recomputation(ops).stand_in)


def _walk(
    ops: Sequence[Step],
    needed: Container[Hashable],
    key_of: Callable[[Node], Hashable],
    outputs: Sequence[Node],
    seeds: Sequence[Tensor],
    wanted: Sequence[Node] | None,
    on_gradient: Callable[[Node, Tensor], Tensor] | None = None,
    free_tape: bool = False,
    stand_in: Callable[[Any], Step] = lambda op: op,
) -> list[Tensor | None]:
    pending: dict[Hashable, tuple[Node, Tensor]] = {}
    finished: dict[Hashable, Tensor | None] = dict.fromkeys(map(key_of, wanted or ()))

    def contribute(value: Node, gradient: Tensor) -> None:
        if gradient.dtype.is_complex and not value.type.dtype.is_complex:
            gradient = apply(prim.real, gradient)
        gradient = core.cast(core.sum_to(gradient, value.type.shape), value.type.dtype)
        first, earlier = pending.get(key_of(value), (value, None))
        pending[key_of(value)] = (first, gradient if earlier is None else add_gradients(earlier, gradient))

    def finish(key: Hashable) -> Tensor | None:
        if key not in pending:
            return None
        value, gradient = pending.pop(key)
        gradient = on_gradient(value, gradient) if on_gradient else gradient
        if key in finished:
            finished[key] = gradient
        return gradient

    for output, seed in zip(outputs, seeds, strict=True):
        if key_of(output) in needed:
            contribute(output, seed)
    for op in ops:
        gradients = [finish((op, index)) for index in range(len(op.results))]
        if any(gradient is not None for gradient in gradients):
            inputs: Sequence[Node] = op.inputs
            needs = [key_of(value) in needed for value in inputs]
            with using(location=op.location if isinstance(op, Op) and op.location is not CALLER else mode.location):
                entries = _differentiate(stand_in(op), gradients, needs)
                for value, need, entry in zip(inputs, needs, entries, strict=False):
                    if need and entry is not None:
                        contribute(value, entry if isinstance(entry, Tensor) else entry())
        if free_tape and isinstance(op, TapeEntry) and ("apart" not in op.attrs or op.attrs["apart"].use_up(gradients)):
            op.free()
    for key in list(pending):
        finish(key)
    return [finished[key_of(value)] for value in wanted or ()]


def _path(
    outputs: Sequence[Node], wanted: Sequence[Node] | None, stopped: set[Hashable], since: int = -1
) -> tuple[list[Step], set[Hashable]]:
    """The ops between `wanted` and `outputs`, last first, and the Values on the way."""
    earliest = max(since, min((v.producer.serial if v.producer else -1 for v in wanted or ()), default=-1))
    reached: set[Hashable] = set()
    opened: set[Hashable] = set()
    ops: set[Step] = set()
    stack = [value for value in outputs if not value.stop_gradient]
    while stack:
        value = stack.pop()
        if not (value.stop_gradient and isinstance(value, Value | Stopped)) and _key(value) not in stopped:
            reached.add(_key(value))
            op = value.producer
            if op is None or op.serial <= earliest or op.kind is prim.detach:
                continue
            if op.kind is OPAQUE and "apart" in op.attrs:
                stack.extend(op.attrs["apart"].operands_of(value.index, op.inputs) if _key(value) not in opened else ())
                opened.add(_key(value))
            elif op not in ops:
                stack.extend(op.inputs)
            ops.add(op)
    ordered = sorted(ops, key=lambda op: op.serial)
    if wanted is not None:
        needed = reached.intersection(map(_key, wanted))
        on_path = []
        for op in ordered:
            if not op.results or any(_key(value) in needed for value in op.inputs):  # A freed op might be.
                on_path.append(op)
                needed.update(reached.intersection((op, index) for index in range(len(op.results))))
        ordered, reached = on_path, needed
    if any(not op.results for op in ordered):
        raise _freed()
    return [op for op in reversed(ordered) if op.inputs], reached


def _differentiate(op: Step, gradients: list[Tensor | None], needs: list[bool]) -> Sequence[Any]:
    if op.kind is OPAQUE:
        return op.attrs["backward"](gradients, needs)  # type: ignore[no-any-return]
    inputs = [Tensor(value) for value in (op.inputs if isinstance(op, Op) else op.operands())]
    if isinstance(op, Op) and op.blocks:
        return VJP[op.kind](op, gradients, inputs, needs)  # type: ignore[no-any-return]
    if op.kind not in VJP:
        if not isinstance(op.kind, Composite):
            raise located(UnsupportedError, f"{op.kind.name} has no derivative")
        return block_vjp(op.kind.body([x.type for x in inputs], op.attrs), inputs, gradients, needs)
    results = [Tensor(value) for value in (op.results if isinstance(op, Op) else op.outputs())]
    filled = [core.zeros_like(out) if grad is None else grad for grad, out in zip(gradients, results, strict=True)]
    grad, out = (filled[0], results[0]) if len(results) == 1 else (filled, results)
    return VJP[op.kind](grad, out, *inputs, **op.attrs)  # type: ignore[no-any-return]


def block_vjp(
    block: Block, arguments: Sequence[Tensor], gradients: Sequence[Tensor | None], needs: Sequence[bool]
) -> list[Tensor | None]:
    """Record a Block again and differentiate the copy. Where the original is in reach, CSE merges the two."""
    # A Value of its own for each argument keeps apart two arguments that are the same tensor.
    with using(grad_enabled=True):
        handles = [apply(prim.identity, x) if need else x for x, need in zip(arguments, needs, strict=True)]
        wanted = [x.value for x, need in zip(handles, needs, strict=True) if need]
        for value in wanted:
            value.stop_gradient = False
        results = replay(silenced(block), handles)
    seeded = [(out, grad) for out, grad in zip(results, gradients, strict=True) if grad is not None]
    seeds = [core.reshape(grad, out.sizes) for out, grad in seeded]
    found = iter(backpropagate([out.value for out, _ in seeded], seeds, wanted))
    return [next(found) if need else None for need in needs]
