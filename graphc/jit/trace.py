"""Recording eager code as a Program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, located
from graphc.jit.compiled import CompiledFunction
from graphc.jit.surroundings import Surroundings
from graphc.nn.layer.layers import Layer, call_observer
from graphc.static.input_spec import InputSpec
from graphc.static.program import data
from graphc.tracing import core
from graphc.tracing.bind import apply, rebind, recording
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import Slot, extract, fill


class Trace:
    """`function(*args, **kwargs)` as a Program. `arguments` is (args, kwargs), with a Slot for each of the `specs`."""

    def __init__(self, function: Callable[..., Any], arguments: Any, specs: Sequence[InputSpec]) -> None:
        self.program, self.surroundings = Program(), Surroundings()
        for layer in extract([getattr(function, "__self__", function), arguments], Layer)[0]:
            self.surroundings.note_layer(layer)
        with recording(self.program) as frame, using(static=None):
            # A -1 would pass through the function's arithmetic unnoticed; a tensor either works or raises.
            frame.wrap_size = lambda size: apply(prim.size, value=size)
            frame.adopt = self.surroundings.adopt
            self.feeds = _feeds(specs)
            handles = [Tensor(feed.value) for feed in self.feeds]
            args, kwargs = fill(arguments, handles)
            token = call_observer.set(self.surroundings.note_layer)
            try:
                returned, self.structure = extract(function(*args, **kwargs), Tensor)
            finally:
                call_observer.reset(token)
                assignments = self.surroundings.take_assignments()
            self._places = [place for place, _ in assignments]
            self._modified = [i for i, handle in enumerate(handles) if handle.value is not self.feeds[i].value]
            effects = [x for _, x in assignments] + [handles[i] for i in self._modified]
            with using(grad_enabled=True):
                self.outputs, effects = ([apply(prim.identity, x) for x in group] for group in (returned, effects))
            effects += [core.detach(Tensor(value)) for value in self.program.updates.values()]
        self._function = CompiledFunction(
            self.program, [*self.feeds, *self.program.variables.values()], self.outputs + effects
        )

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        """Do what the function would do to these tensors, its assignments included."""
        variables = {name: self._variable(name) for name in self.program.variables}
        results = self._function([*tensors, *variables.values()])
        effects = iter(results[len(self.outputs) :])
        for table, name in self._places:
            table[name] = next(effects)
        for position in self._modified:
            rebind(tensors[position], next(effects))
        with using(grad_enabled=False):
            for name in self.program.updates:
                rebind(variables[name], next(effects))
        return fill(self.structure, results)

    def _variable(self, name: str) -> Tensor:
        supply = self.program.supplied.get(name)
        if supply is None:
            return self.surroundings.current(self.program.variables[name])
        return core.constant(np.asarray(supply(), self.program.variables[name].dtype.numpy))


def _feeds(specs: Sequence[InputSpec]) -> list[Tensor]:
    feeds: dict[str, Tensor] = {}
    for position, spec in enumerate(specs):
        name = spec.name or f"x{position}"
        while name in feeds:
            name += f"_{position}"
        feeds[name] = data(name, spec.shape, spec.dtype)
        feeds[name].stop_gradient = spec.stop_gradient
    return list(feeds.values())


def as_spec(item: InputSpec | Tensor | np.ndarray[Any, Any]) -> InputSpec:
    """An entry of `input_spec`, which may be an example instead of a description."""
    if isinstance(item, InputSpec):
        return item
    return InputSpec(item.shape, item.dtype)


def trace_for_export(
    layer_or_function: Callable[..., Any], input_spec: Sequence[Any] | None
) -> tuple[Program, list[Tensor], list[Tensor], Any]:
    """The Program, its feeds, its outputs, and the structure that `structures.fill` puts the outputs into.

    Without `input_spec`, the inputs are those that `to_static` was given, or else those of the latest call.
    """
    forward = layer_or_function.forward if isinstance(layer_or_function, Layer) else layer_or_function
    input_spec = getattr(forward, "input_spec", None) if input_spec is None else input_spec
    described: Any = (list(input_spec), {}) if input_spec is not None else getattr(forward, "latest_arguments", None)
    names = [p.name for p in inspect.signature(forward).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    if described is None and names:
        hint = "hint: pass input_spec, or call the to_static function once"
        raise located(ArgumentError, f"the shapes and dtypes of the inputs {names} are not known", hint)
    examples, arguments = extract(described or ([], {}), InputSpec | Tensor | np.ndarray)
    by_slot = {arg.index: name for arg, name in zip(arguments[0], names, strict=False) if isinstance(arg, Slot)}
    specs = [
        InputSpec(spec.shape, spec.dtype, spec.name or by_slot.get(position), spec.stop_gradient)
        for position, spec in enumerate(map(as_spec, examples))
    ]
    for spec in specs:
        spec.stop_gradient |= spec.dtype is not None and not spec.dtype.is_inexact
    with using(grad_enabled=True):
        trace = Trace(layer_or_function, arguments, specs)
    return trace.program, trace.feeds, trace.outputs, trace.structure
