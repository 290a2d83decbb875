"""Running a graph of a loaded model on given tensors: compiled in eager mode, and op by op into a Program."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from graphc.files.models import ModelGraph
from graphc.framework.program import Program
from graphc.framework.variables import declared_variable
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.graph.nodes import Op
from graphc.jit.compiled import CompiledFunction
from graphc.static.input_spec import InputSpec
from graphc.static.program import data
from graphc.tracing import core
from graphc.tracing.bind import apply, current_frame, rebind, recording, snapshot
from graphc.tracing.mode import using
from graphc.tracing.placement import named_card, settled
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.replay import replay
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import map_leaves

_MAX_FUNCTIONS = 16  # For each graph. Unfreezing a model layer by layer leaves one behind at each step.


class LoadedGraph:
    """A graph with the code that was compiled for it. It holds no weights, so copies of a Layer share it."""

    def __init__(self, graph: ModelGraph) -> None:
        self.program, self.feeds, self.outputs, self.keys = graph
        self.draws = RNG_STATE in self.program.variables
        types = {op.attrs["name"]: op.attrs["type"] for op in self.program.block.ops if op.kind is prim.data}
        self.specs = [
            InputSpec([size if isinstance(size, int) else -1 for size in types[name].shape], types[name].dtype, name)
            for name in self.feeds
        ]
        self.functions: dict[Hashable, _Function] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedGraph, (ModelGraph(self.program, self.feeds, self.outputs, self.keys),)


def replayed(graph: LoadedGraph, inputs: Sequence[Any], variables: Mapping[str, Tensor]) -> Any:
    """What the graph returns. It reads and assigns no tensor but the `variables`, which go by the graph's names."""
    tensors = _checked(graph, inputs)
    results = _compiled(graph, tensors, variables) if current_frame() is None else _recorded(graph, tensors, variables)
    return map_leaves(graph.outputs, lambda position: None if position is None else results[position])


def _checked(graph: LoadedGraph, inputs: Sequence[Any]) -> list[Tensor]:
    if len(inputs) != len(graph.specs):
        raise located(DTypeError, f"the model takes the inputs {graph.feeds}, but {len(inputs)} are given")
    tensors = [x if isinstance(x, Tensor) else settled(core.constant(np.array(x)), named_card(None)) for x in inputs]
    for x, spec in zip(tensors, graph.specs, strict=True):
        if x.dtype is not spec.dtype:
            raise located(DTypeError, f"the input {spec.name!r} must be {spec.dtype}, not {x.type}")
        sizes = zip(spec.shape, x.sizes, strict=False)
        if x.ndim != len(spec.shape) or any(isinstance(b, int) and a not in (-1, b) for a, b in sizes):
            raise located(ShapeError, f"the input {spec.name!r} must have shape {list(spec.shape)}, not {x.type}")
    return tensors


def _recorded(graph: LoadedGraph, inputs: Sequence[Tensor], variables: Mapping[str, Tensor]) -> list[Tensor]:
    program, feeds = graph.program, dict(zip(graph.feeds, inputs, strict=True))

    def source(op: Op) -> Tensor:
        name = op.attrs["name"]
        if op.kind is prim.data:
            return feeds[name]
        if name in variables:
            return snapshot(variables[name])
        return core.constant(np.asarray(program.supplied[name](), op.results[0].type.dtype.numpy))

    count = len(program.block.results)
    results = replay(
        edit.excerpt(program.block.ops, [*program.block.results, *program.updates.values()]), [], source=source
    )
    for name, value in zip(program.updates, results[count:], strict=True):
        rebind(variables[name], value)
    return results[:count]


def _compiled(graph: LoadedGraph, inputs: Sequence[Tensor], variables: Mapping[str, Tensor]) -> list[Tensor]:
    key = (*(x.stop_gradient for x in inputs), *((name, x.type, x.stop_gradient) for name, x in variables.items()))
    function = graph.functions.get(key)
    if function is None:
        function = _Function(graph, inputs, variables)
        graph.functions = dict([*graph.functions.items(), (key, function)][-_MAX_FUNCTIONS:])
    return function(inputs, variables)


class _Function:
    """The graph, compiled for tensors that have these types and this `stop_gradient`."""

    def __init__(self, graph: LoadedGraph, inputs: Sequence[Tensor], variables: Mapping[str, Tensor]) -> None:
        program = Program()
        with recording(program), using(static=None, grad_enabled=True):
            feeds = [data(str(spec.name), spec.shape, spec.dtype) for spec in graph.specs]
            stand_ins = {name: declared_variable(name, x.type, x.is_parameter) for name, x in variables.items()}
            for stand_in, x in zip([*feeds, *stand_ins.values()], [*inputs, *variables.values()], strict=True):
                stand_in.stop_gradient = x.stop_gradient
            outputs = [apply(prim.identity, y) for y in _recorded(graph, feeds, stand_ins)]
            outputs += [core.detach(Tensor(value)) for value in program.updates.values()]
        self.used, self.assigned = list(program.variables), list(program.updates)
        self.function = CompiledFunction(program, [*feeds, *program.variables.values()], outputs)

    def __call__(self, inputs: Sequence[Tensor], variables: Mapping[str, Tensor]) -> list[Tensor]:
        results = self.function([*inputs, *(variables[name] for name in self.used)])
        count = len(results) - len(self.assigned)
        with using(grad_enabled=False):
            for name, value in zip(self.assigned, results[count:], strict=True):
                rebind(variables[name], value)
        return results[:count]
