"""Asking for gradients in a graph. That records one `gradient` op, which the `autodiff` pass expands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op, Value
from graphc.graph.types import TensorType, symbols_in
from graphc.passes.program.autodiff import backward_pass, expand_in_place
from graphc.tracing import core
from graphc.tracing.mode import mode, using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import name_in
from graphc.transforms import paths
from graphc.transforms.row_gradient import as_rows, from_rows

_TRIAL_PREFIX = "trial"


def append_gradients(
    frame: Frame,
    targets: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    stop_at: Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """Record d(sum of targets, weighted by seeds)/d(input), for each input that they reach."""
    if frame.rules:
        frame.rules.before_gradient(list(inputs))
    asked = gradient_request(frame, targets, inputs, seeds, stop_at)
    types = _result_types(frame, asked)
    sources = [readings for readings, found in zip(asked.sources, types, strict=True) if found]
    attrs: dict[str, Any] = {"types": tuple(type for found in types for type in found)}
    if len(targets) > 1:
        attrs["targets"] = len(targets)
    if any(len(readings) > 1 for readings in sources):
        attrs["readings"] = tuple(map(len, sources))
    if sparse := tuple(position for position, found in enumerate(filter(None, types)) if len(found) == 2):
        attrs["sparse"] = sparse
    if not sources and not mode.group:  # A backward pass may yet be asked for "x@GRAD".
        return [None] * len(inputs)
    operands = [*asked.targets, *asked.seeds, *(value for readings in sources for value in readings), *asked.stops]
    with using(interpreter=frame, grad_enabled=True):
        results = iter(frame.bind(prim.gradient, [Tensor(value) for value in operands], attrs))
        return [
            from_rows(next(results), next(results), x.sizes[0]) if len(found) == 2 else next(results) if found else None
            for x, found in zip(inputs, types, strict=True)
        ]


def backward_value(program: Graph, name: str) -> Value | None:
    """The value "x@GRAD", for any `x` that the loss of an `append_backward` depends on. It is recorded on first use."""
    base = program.find(name.removesuffix("@GRAD")) if name.endswith("@GRAD") else None
    for op in [op for op in program.block.ops if op.kind is prim.gradient and op.group] if base else ():
        asked, start = prim.gradient_operands(op), len(program.block.ops)
        targets, seeds, stops = ([Tensor(v) for v in part] for part in (asked.targets, asked.seeds, asked.stops))
        with using(group=0, location=op.location):
            (found,) = append_gradients(Frame(program, program.block), targets, [Tensor(base)], seeds, stops)
        if found is not None:
            for added in program.block.ops[start:]:
                added.group = op.group
            found.name = name
            return found.graph_value
    return None


def gradient_request(
    frame: Frame,
    targets: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    stop_at: Sequence[Tensor] = (),
) -> prim.GradientOperands:
    """The Values that these tensors are now. What has `stop_gradient` now is no source, and a stop if on the way."""
    with using(interpreter=frame):
        outputs = [frame.read(y) for y in targets]
        weights = [frame.read(_ones_like(y) if seed is None else seed) for y, seed in zip(targets, seeds, strict=True)]
    origins, variables = frame.origins(), _variable_readings(frame)

    def readings(x: Tensor) -> list[Value]:
        if frame.rules:
            return [frame.rules.origin(frame, x)]
        return [frame.read(x)] if x.state_name is None else variables.get(name_in(frame.program, x), [])

    sources = [[] if x.stop_gradient else [value for value in readings(x) if not value.stop_gradient] for x in inputs]
    stops = [value for x in stop_at for value in readings(x)]
    origins = frame.origins() if frame.parent else origins  # Reading may have captured more.
    wanted = [origins.get(value, value) for group in sources for value in group]
    ops = paths.dependents(paths.ancestors(outputs, origins, wanted), origins, wanted)
    stops += [value for op in ops for value in op.results if value.stop_gradient and value.has_own_stop]
    used = {origins.get(value, value) for value in (*outputs, *(value for op in ops for value in op.inputs))}
    sources = [[value for value in group if origins.get(value, value) in used] for group in sources]
    return prim.GradientOperands(outputs, weights, sources, list(dict.fromkeys(stops)))


def _ones_like(x: Tensor) -> Tensor:
    return core.full(x.sizes, 1, x.dtype) if x.ndim else core.scalar(1, x.dtype)


def _variable_readings(frame: Frame) -> dict[str, list[Value]]:
    """A variable has a Value for each assignment, and in each Block that reads it. Their gradients add up."""
    if frame.parent is not None:
        found = _variable_readings(frame.parent)
        for cell, (_, param) in frame.captures.items():
            if isinstance(cell, str):
                found.setdefault(cell, []).append(param)
        return found
    found = {}
    for op in frame.block.ops:
        if op.results and op.results[0].variable is not None:
            found.setdefault(op.results[0].variable, []).append(op.results[0])
    return found


class _Trial(Frame):
    """Takes ops that will never run, so they may use the Values of any Block."""

    def __init__(self, origins: paths.Origins) -> None:
        scratch = Graph()
        scratch.symbol_prefix = _TRIAL_PREFIX
        super().__init__(scratch, scratch.block)
        self._origins = dict(origins)

    def origins(self) -> dict[Value, Value]:
        return self._origins

    def read(self, tensor: Tensor) -> Value:
        return tensor.value if isinstance(tensor.value, Value) else super().read(tensor)

    def with_expanded(self, ops: Sequence[Op], asked: prim.GradientOperands) -> prim.GradientOperands:
        """Take a copy of these ops with their gradients expanded, and return what `asked` is in that copy."""
        copies: dict[Value, Value] = {}
        edit.copy_block(edit.excerpt(ops), self.block, copies)
        self._origins = {param: copies.get(value, value) for param, value in self._origins.items()}
        expand_in_place(self)

        def copied(values: Sequence[Value]) -> list[Value]:
            return [copies.get(value, value) for value in values]

        sources = [copied(readings) for readings in asked.sources]
        return prim.GradientOperands(copied(asked.targets), copied(asked.seeds), sources, copied(asked.stops))


def _result_types(frame: Frame, asked: prim.GradientOperands) -> list[list[TensorType]]:
    """For each source: nothing, its type, or the types of ids and rows.

    They come from expanding the gradient once, which also reports an op without a derivative at the user's line.
    """
    origins = frame.origins()
    trial, wanted = _Trial(origins), [origins.get(value, value) for group in asked.sources for value in group]
    with using(group=0):
        if any(
            map(prim.holds_gradient, paths.dependents(paths.ancestors(asked.targets, origins, wanted), origins, wanted))
        ):
            asked = trial.with_expanded(paths.ancestors(asked.targets, origins), asked)
        found = backward_pass(trial, asked)
    types = [
        [] if gradient is None else _row_types(gradient) or [readings[0].type]
        for gradient, readings in zip(found, asked.sources, strict=True)
    ]
    trial.block.dismantle()
    return types


def _row_types(gradient: Tensor) -> list[TensorType]:
    """A count of rows that only the backward pass defines cannot be declared before it."""
    types = [part.type for part in as_rows(gradient) or ()]
    return [] if any(symbol.text.startswith(_TRIAL_PREFIX) for symbol in symbols_in(tuple(types))) else types
