"""Calling a function so that the backward pass computes its intermediate values again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphc.autograd.watchers import run_hooks
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.graph.liveness import makers
from graphc.graph.nodes import SERIALS, Block, Literal, OpKind, Value
from graphc.tracing import random_bits, staging
from graphc.tracing.bind import current_frame, current_interpreter, snapshot
from graphc.tracing.interpreter import Interpreter
from graphc.tracing.mode import mode, using
from graphc.tracing.recorder import Frame
from graphc.tracing.tape import EagerValue, History, TapeEntry
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import Node, backpropagate, tape_step
from graphc.transforms.recomputation import recomputed
from graphc.utils.structures import extract, fill, map_leaves

Call = Callable[[Any], Any]  # Of all the arguments, in one structure.


def call_recomputed(call: Call, arguments: Any, keeps_random_state: bool) -> Any:
    if not mode.grad_enabled:
        return call(arguments)
    frame = current_frame()
    if frame is None:
        return _Repetition(call, arguments, keeps_random_state).first(arguments)
    return _recorded(frame, call, arguments, keeps_random_state)


def _is_dense(item: object) -> bool:
    return isinstance(item, Tensor) and not hasattr(item, "components")


def _recorded(frame: Frame, call: Call, arguments: Any, keeps_random_state: bool) -> Any:
    def random_state() -> object:
        return frame.writes.get(random_bits.RNG_STATE) or frame.program.updates.get(random_bits.RNG_STATE)

    start, before = next(SERIALS), random_state()
    returned = call(arguments)
    if not keeps_random_state and random_state() is not before:
        message = "in a Program, what is computed again has the same random numbers"
        raise located(UnsupportedError, message, "hint: leave preserve_rng_state on")

    def is_inside(value: Value) -> bool:
        return value.producer is not None and value.producer.serial > start and bool(value.producer.inputs)

    def hinted(y: Any) -> Any:
        if not _is_dense(y) or y.stop_gradient or y.state_name is not None:
            return y
        ops = makers([frame.read(y)], is_inside)
        operands = dict.fromkeys(value for op in ops for value in op.inputs if not isinstance(value, Literal))
        starts = [Tensor(value) for value in operands if not is_inside(value)]
        return recomputed(y, y, *starts, ends=1) if ops else y

    return map_leaves(returned, hinted)


class _Witness(Interpreter):
    """Notes what each tensor from before `start` was when a function first read it or wrote to it."""

    def __init__(self, start: int) -> None:
        self._inner, self._start = current_interpreter(), start
        self.seen: dict[Tensor, Tensor] = {}

    def _note(self, x: Tensor) -> None:
        if x not in self.seen and x.value.identity < self._start:
            self.seen[x] = snapshot(x)

    def bind(
        self, kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> list[Tensor]:
        for x in operands:
            self._note(x)
        return self._inner.bind(kind, operands, attrs, blocks)

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        self._note(tensor)
        self._inner.rebind(tensor, new)


class _Repetition:
    """One eager call as one step of the tape, whose derivative calls the function again.

    That call finds the statistics, weights and random state of the first, and leaves no trace in them.
    """

    def __init__(self, call: Call, arguments: Any, keeps_random_state: bool) -> None:
        self._call, self._arguments, self._keeps_random_state = call, _snapshots(arguments), keeps_random_state
        self._random_state, self._start = snapshot(random_bits.generator), next(SERIALS)
        self._casts = mode.casts

    def first(self, arguments: Any) -> Any:
        witness = _Witness(self._start)
        with using(interpreter=witness):
            outputs, structure = extract(self._call(arguments), Tensor)
        for x in [*extract(arguments, Tensor)[0], random_bits.generator]:
            witness.seen.pop(x, None)
        self._then = witness.seen | ({random_bits.generator: self._random_state} if self._keeps_random_state else {})
        self._positions = [k for k, y in enumerate(outputs) if _is_dense(y) and self._is_inside(y.value)]
        taped = [outputs[position] for position in self._positions]
        self._types, self._sources = [y.type for y in taped], self._sources_of(taped)
        operands = [Tensor(history.holding(None)) for history in self._sources.values()]
        results = tape_step(operands, [y.array for y in taped], self._backward)
        for position, result in zip(self._positions, results, strict=True):
            outputs[position] = result
        return fill(structure, outputs)

    def _is_inside(self, value: Node) -> bool:
        return not value.stop_gradient and value.producer is not None and value.producer.serial > self._start

    def _sources_of(self, outputs: Sequence[Tensor]) -> dict[object, History]:
        """Where the gradient leaves the call: at arguments, and at whatever else the function used."""
        entries: set[TapeEntry] = set()
        found: dict[object, History] = {}
        stack: list[Any] = [y.value for y in outputs]
        while stack:
            value = stack.pop()
            if not self._is_inside(value) or value.producer.attrs.get("backward") == self._backward:
                found[value.identity] = value
            elif value.producer not in entries:
                entries.add(value.producer)
                stack.extend(value.producer.inputs)
        return {key: history for key, history in found.items() if not history.stop_gradient}

    def _backward(self, gradients: list[Tensor | None], needs: list[bool]) -> list[Tensor | None]:
        now = {x: snapshot(x) for x in self._then}
        try:
            _restore(self._then)
            with using(grad_enabled=True, casts=self._casts):
                again = extract(self._call(_snapshots(self._arguments)), Tensor)[0]
            outputs = [snapshot(again[position]) for position in self._positions if position < len(again)]
        finally:
            _restore(now)
        if [y.type for y in outputs] != self._types or self._sources_of(outputs).keys() != self._sources.keys():
            message = "a recomputed function used other tensors, or gave other shapes, when it was called again"
            raise located(ArgumentError, message, "hint: a lambda that is made in a loop sees the loop's last values")
        seeded = [(y.value, seed) for y, seed in zip(outputs, gradients, strict=True) if seed is not None]
        found = backpropagate(
            [value for value, _ in seeded],
            [seed for _, seed in seeded],
            [history for history, need in zip(self._sources.values(), needs, strict=True) if need],
            on_gradient=lambda value, gradient: run_hooks(value, gradient) if self._is_inside(value) else gradient,
            since=self._start,
        )[::-1]
        return [found.pop() if need else None for need in needs]


def _snapshots(arguments: Any) -> Any:
    return map_leaves(arguments, lambda item: snapshot(item) if _is_dense(item) else item)


def _restore(values: Mapping[Tensor, Tensor]) -> None:
    """Write to those tensors that have changed. Their histories stay."""

    def has_changed(x: Tensor, old: Tensor) -> bool:
        value = x.resident().value
        return isinstance(value, EagerValue) and value is not old.value and value.type == old.type

    staging.assign_all({x: old for x, old in values.items() if has_changed(x, old)})
