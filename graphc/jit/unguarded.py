"""Traces that are used once and need no guards: for an export, and into a Program that is being built."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.edit import excerpt
from graphc.graph.errors import ArgumentError, located
from graphc.graph.liveness import live_ops
from graphc.jit.attempts import Attempts, as_error, parameter_names, run
from graphc.jit.python import containers, native, numbers
from graphc.jit.python.guards import Guards
from graphc.jit.python.journal import content_of
from graphc.jit.python.tracer import refuse, tracer
from graphc.nn.layer.layers import Layer
from graphc.static.input_spec import InputSpec, as_spec
from graphc.static.program import data
from graphc.tracing.bind import apply, read, rebind, snapshot
from graphc.tracing.mode import using
from graphc.tracing.replay import replay
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import Slot, extract, fill, leaves


def trace_for_export(
    layer_or_function: Callable[..., Any], input_spec: Sequence[Any] | None, is_alone: bool = True
) -> tuple[Program, list[Tensor], list[Tensor], Any]:
    """The Program, its feeds, its outputs, and the structure that `structures.fill` puts the outputs into.

    Without `input_spec`, the inputs are those that `to_static` was given, or else those of the latest call.
    Those of `to_static` that it lacks and the function needs are traced too, but are not among the feeds.
    Unless it `is_alone`, other methods of the export may read what it assigns.
    """
    forward = layer_or_function.forward if isinstance(layer_or_function, Layer) else layer_or_function
    declared = getattr(forward, "input_spec", None)
    given_specs = declared if input_spec is None else input_spec
    input_spec = None if given_specs is None else _completed(_in_places(given_specs, declared, forward), declared)
    described: Any = (list(input_spec), {}) if input_spec is not None else getattr(forward, "latest_arguments", None)
    names = parameter_names(forward)
    if described is None and names:
        hint = "hint: pass input_spec, or call the to_static function once"
        raise located(ArgumentError, f"the shapes and dtypes of the inputs {names} are not known", hint)
    examples, arguments = extract(described or ([], {}), InputSpec | Tensor | np.ndarray)
    spare = set(map(id, leaves(input_spec))) - set(map(id, leaves(given_specs)))
    by_slot = {arg.index: name for arg, name in zip(arguments[0], names, strict=False) if isinstance(arg, Slot)}

    def feeds() -> tuple[list[Tensor], tuple[Any, ...], dict[str, Any]]:
        made: dict[str, Tensor] = {}
        for position, spec in enumerate(map(as_spec, examples)):
            name = spec.name or by_slot.get(position) or f"x{position}"
            while name in made:
                name += f"_{position}"
            made[name] = feed = data(name, spec.shape, spec.dtype)
            feed.stop_gradient = spec.stop_gradient or not feed.dtype.is_inexact
        args, kwargs = fill(arguments, [Tensor(feed.value) for feed in made.values()])
        listed = [feed for feed, example in zip(made.values(), examples, strict=True) if id(example) not in spare]
        return listed, tuple(args), kwargs

    def attempt(program: Program) -> tuple[Program, list[Tensor], list[Tensor], Any]:
        given, args, kwargs = feeds()
        tracer.guards = Guards(layer_or_function, args, kwargs)
        outputs, structure = _as_outputs(run())
        _keep_assignments(program, outputs if is_alone else None)
        return program, given, outputs, structure

    attempts = Attempts(layer_or_function, (), {})
    with using(grad_enabled=True):
        found = attempts.repeat(attempt)
    if found is None:
        raise as_error(attempts.failure, layer_or_function)
    return found


def _in_places(given: Sequence[Any], declared: Sequence[Any] | None, function: Callable[..., Any]) -> Sequence[Any]:
    """If the function needs more, `given` takes the places of the declared ones of its names, or else the first."""
    if declared is None or len(given) >= len(declared):
        return given
    with suppress(TypeError):
        inspect.signature(function).bind(*given)
        return given
    names, own = ([getattr(spec, "name", None) for spec in specs] for specs in (declared, given))
    places = list(map(names.index, own)) if None not in own and set(own) <= set(names) else range(len(given))
    return list((dict(enumerate(declared)) | dict(zip(places, given, strict=True))).values())


def _completed(given: Any, declared: Any) -> Any:
    """Export scripts prune the entries that no result needs, which the code may read all the same."""
    if isinstance(given, dict) and isinstance(declared, dict):
        return {key: _completed(given.get(key, declared.get(key)), declared.get(key)) for key in given | declared}
    if type(given) in (list, tuple) and isinstance(declared, list | tuple):
        return type(given)([*map(_completed, given, declared), *given[len(declared) :]])
    return given


def inlined(attempts: Attempts) -> Callable[[], Any] | None:
    """What records the call into the Program that is being built, if that takes converting its control flow."""
    function, args, kwargs = attempts.call
    given, arguments = extract((args, kwargs), Tensor)

    def attempt(program: Program) -> Callable[[], Any] | None:
        feeds = [
            data(f"x{k}", [n if isinstance(n, int) else -1 for n in x.sizes], x.dtype) for k, x in enumerate(given)
        ]
        for feed, x in zip(feeds, given, strict=True):
            feed.stop_gradient = x.stop_gradient
        handles = [Tensor(feed.value) for feed in feeds]
        tracer.guards = Guards(function, *fill(arguments, handles))
        outputs, structure = _as_outputs(run())
        if not tracer.has_converted or any(shadow.is_changed for shadow in tracer.outside.shadows.values()):
            return None
        originals = {handle: entry.source.value for handle, entry in tracer.inputs.by_handle.items()}
        sources = {str(entry.first.variable): entry.source.value for entry in tracer.inputs.by_handle.values()}
        sources |= {feed.name: x for feed, x in zip(feeds, given, strict=True)}
        originals |= dict(zip(handles, given, strict=True))
        written = [handle for handle in originals if handle in tracer.sharing.written_at]
        block = excerpt(program.block.ops, [read(x) for x in (*outputs, *written)])

        def record() -> Any:
            results = replay(block, [], source=lambda op: snapshot(sources[op.attrs["name"]]))
            for handle, new in zip(written, results[len(outputs) :], strict=True):
                rebind(originals[handle], new)
            return fill(structure, results)

        return record

    return attempts.repeat(attempt)


def _as_outputs(result: Any) -> tuple[list[Tensor], Any]:
    """A Program gives tensors only."""
    plain = native.mapped(result, lambda x: x.tensor() if isinstance(x, numbers.Number) else x)
    outputs, structure = extract(plain, Tensor)
    return [apply(prim.identity, x) for x in outputs], structure


def _keep_assignments(program: Program, outputs: list[Tensor] | None) -> None:
    """An exported model goes on updating the tensors that it has read from its Layers.

    Given all its `outputs`, one that only keeps an activation for Python to look at may change its shape.
    """
    by_handle = tracer.inputs.by_handle
    final = {given: handle for handle, given in by_handle.items() if given.is_written}
    handles = {id(given.source.value): handle for handle, given in by_handle.items()}
    for shadow in [shadow for shadow in tracer.outside.shadows.values() if isinstance(shadow.stand_in, dict)]:
        for key in list(content_of(shadow.stand_in) if shadow.is_open else shadow.writes):
            if (handle := handles.get(id(shadow.source.value.get(key)))) is not None:
                new = containers.entry(shadow.stand_in, key)
                final |= {by_handle[handle]: new} if isinstance(new, Tensor) and new is not handle else {}
    changed = {given: new for given, new in final.items() if new.type != given.first.type}
    program.updates |= {str(given.first.variable): read(new) for given, new in final.items() if given not in changed}
    results = [*map(read, outputs or ()), *program.updates.values()]
    used = {value.variable for op in live_ops(program.block, results) for value in op.results} if changed else ()
    for given, new in changed.items():
        if outputs is None or given.first.variable in used:
            refuse(f"{given.source.path} changes from {given.first.type} to {new.type}, which no variable can")
