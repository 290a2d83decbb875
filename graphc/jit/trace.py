"""Recording eager code as a Program, with the guards and the effects that make a call of it the same as the code."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.edit import excerpt
from graphc.graph.errors import ArgumentError, GraphcError, Location, UnsupportedError, located
from graphc.graph.liveness import is_effectful
from graphc.graph.nodes import Value
from graphc.jit.compiled import CompiledFunction
from graphc.jit.python import calls, containers, native, numbers
from graphc.jit.python.doubts import Copies
from graphc.jit.python.effects import Effects, require_apart
from graphc.jit.python.guards import ABSENT, Guards, Source
from graphc.jit.python.inputs import Inputs, as_tensor
from graphc.jit.python.journal import Journal, content_of
from graphc.jit.python.loops import EVERY_LOOP_SCANS
from graphc.jit.python.outside import Outside
from graphc.jit.python.sharing import Sharing
from graphc.jit.python.tracer import Restart, Uncompilable, learn, refuse, tracer
from graphc.nn.layer.layers import Layer
from graphc.static.input_spec import InputSpec
from graphc.static.program import data
from graphc.tracing.bind import apply, read, rebind, recording, snapshot
from graphc.tracing.host_calls import held_output
from graphc.tracing.mode import mode, using
from graphc.tracing.replay import replay
from graphc.tracing.tensor import Tensor
from graphc.tracing.variants import Variation
from graphc.utils.structures import Slot, extract, fill, leaves

T = TypeVar("T")
_MOST_RESTARTS = 100


@dataclass(eq=False)
class Trace:
    call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]  # Gives the function's result, or a Miss.
    is_general: bool  # Whether a size or a number has become an input.
    program: Program | None = None
    failure: BaseException | None = None  # Why the calls that the guards admit run eagerly.
    has_free_arguments: bool = False  # Whether a number among them is an input.
    arguments: Any = None  # Those of a call, for `jit.save`.


class Attempts:
    """Traces one call, as often as it takes."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._call = function, args, kwargs
        self._failures: list[BaseException] = []
        self._has_free_arguments = False

    def compile(self, declared: Mapping[int, InputSpec], variation: Variation) -> Trace:
        """If it fails with free sizes and numbers, it is tried with their values."""
        failed: list[Trace] = []

        def attempt(program: Program) -> Trace:
            try:
                return self._compiled(program)
            except (Exception, Uncompilable):
                is_general = tracer.inputs.has_free_sizes or tracer.has_free_numbers
                failed.append(Trace(tracer.guards.function(effects=["return Miss(0, '')"]), is_general))
                raise

        for chosen in (variation, None):
            if (trace := self._repeat(attempt, declared, chosen, is_export=False)) is not None:
                return trace
            if not (failed and failed[0].is_general):
                break
        trace = failed[0] if failed else Trace(lambda *_: None, False)
        trace.failure = self.failure
        return trace

    def export(self, feeds: Callable[[], Any]) -> tuple[Program, Any, list[Tensor], Any]:
        def attempt(program: Program) -> tuple[Program, Any, list[Tensor], Any]:
            given, args, kwargs = feeds()
            tracer.guards = Guards(self._call[0], args, kwargs)
            outputs, structure = _as_outputs(self._run())
            _keep_assignments(program)
            return program, given, outputs, structure

        found = self._repeat(attempt, {}, None, is_export=True)
        if found is None:
            raise as_error(self.failure, self._call[0])
        return found

    def inline(self) -> Callable[[], Any] | None:
        """What records the call into the Program that is being built, if that takes converting its control flow."""
        function, args, kwargs = self._call
        given, arguments = extract((args, kwargs), Tensor)

        def attempt(program: Program) -> Callable[[], Any] | None:
            feeds = [data(f"x{k}", [n if isinstance(n, int) else -1 for n in x.sizes], x.dtype) for k, x in enumerate(given)]
            for feed, x in zip(feeds, given, strict=True):
                feed.stop_gradient = x.stop_gradient
            handles = [Tensor(feed.value) for feed in feeds]
            tracer.guards = Guards(function, *fill(arguments, handles))
            outputs, structure = _as_outputs(self._run())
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

        return self._repeat(attempt, {}, None, is_export=True)

    @property
    def failure(self) -> BaseException:
        """The one that most attempts met. The others come from a way of tracing a loop that did not suit it."""
        ((text, _),) = Counter(map(str, self._failures)).most_common(1)
        return next(error for error in self._failures if str(error) == text)

    def _repeat(
        self, attempt: Callable[[Program], T], declared: Mapping[int, InputSpec], variation: Variation | None, *, is_export: bool
    ) -> T | None:
        lessons: set[Hashable] = set()
        arrays = {id(leaf) for leaf in leaves(self._call[1:]) if isinstance(leaf, np.ndarray)}
        for _ in range(_MOST_RESTARTS):
            program, sharing = Program(), Sharing()
            parts = {
                "guards": Guards(*self._call), "outside": Outside(), "inputs": Inputs(program, declared, arrays),
                "sharing": sharing, "journal": Journal(), "copies": Copies(), "variation": variation, "lessons": lessons,
                "failures": self._failures, "is_export": is_export, "later": [], "buffers": set(), "raised": None,
                "has_free_numbers": False, "flushes": False, "is_quiet": False, "has_converted": False,
            }  # fmt: skip
            with recording(program) as frame, using(static=None, grad_enabled=mode.grad_enabled), tracer.using(**parts):
                frame.rules = sharing
                try:
                    return attempt(program)
                except Restart:
                    continue
                except (Exception, Uncompilable) as error:
                    self._failures.append(error)
                    return None
        self._failures.append(Uncompilable("its loops cannot be traced in any of the ways that were tried"))
        return None

    def _run(self) -> Any:
        guards, outside, before = tracer.guards, tracer.outside, mode.grad_enabled
        function, args, kwargs = map(guards.evaluate, ("function", "args", "kwargs"))
        settings = guards.constant(mode)
        guards.require(f"{settings}.grad_enabled is {before}", "whether gradients are tracked")
        guards.require(f"{settings}.default_dtype is {guards.constant(mode.default_dtype)}", "the default dtype")
        guards.require(f"len(args) == {len(args)}", "the number of arguments")
        guards.require(f"tuple(kwargs) == {guards.constant(tuple(kwargs))}" if kwargs else "not kwargs", "the keywords")
        names = [*_parameter_names(function), *(f"args[{position}]" for position in range(len(args)))]
        given = [outside.load(guards.derive(f"args[{position}]", names[position])) for position in range(len(args))]
        named = {key: outside.load(guards.derive(f"kwargs[{guards.constant(key)}]", key)) for key in kwargs}
        self._has_free_arguments = tracer.has_free_numbers
        if inspect.ismethod(function):
            given.insert(0, outside.load(guards.derive("function.__self__", "self")))
        source = guards.derive("function.__func__", "the function") if inspect.ismethod(function) else Source("function", "", function)
        result = calls.call(outside.load(source._replace(path=name_of(function))), *given, **named)
        if mode.grad_enabled is not before:
            refuse("it switches the tracking of gradients for its caller")
        return result

    def _compiled(self, program: Program) -> Trace:
        effects, guards, inputs = Effects(), tracer.guards, tracer.inputs
        statements = effects.statements(self._run())
        require_apart()
        tracer.outside.require_distinct()
        thawed = {given.first for given in inputs.by_handle.values() if given.stops_at_first and not given.first.stop_gradient}
        feeds = {value: f"{guards.constant(_unfrozen)}({name})" if value in thawed else name for name, value in inputs.feeds.items()}
        for label, variable in program.variables.items():
            if (supply := program.supplied.get(variable.name)) and (value := program.named(label)):
                feeds[value] = f"{guards.constant(as_tensor)}({guards.constant(supply)}(), 'float64')"
        run: Any = None
        if effects.outputs or any(map(is_effectful, program.block.ops)):
            run = CompiledFunction(program, [Tensor(value) for value in feeds], effects.outputs)
            _require_gradients(run)
        if any(op.kind is prim.host_call for op in program.block.walk()):
            run = _printing(run, tracer.flushes)
        call = guards.function(run and f"{guards.constant(run)}([{', '.join(feeds.values())}])", statements)
        return Trace(call, inputs.has_free_sizes or tracer.has_free_numbers, program, None, self._has_free_arguments)


def _as_outputs(result: Any) -> tuple[list[Tensor], Any]:
    """A Program gives tensors only."""
    plain = native.mapped(result, lambda x: x.tensor() if isinstance(x, numbers.Number) else x)
    outputs, structure = extract(plain, Tensor)
    return [apply(prim.identity, x) for x in outputs], structure


def _require_gradients(function: CompiledFunction) -> None:
    try:
        function.prepare()
    except UnsupportedError:
        if EVERY_LOOP_SCANS not in tracer.lessons:
            learn(EVERY_LOOP_SCANS)
        raise


def _unfrozen(x: Tensor) -> Tensor:
    x.stop_gradient = False
    return x


def _printing(run: Callable[[list[Tensor]], T], flushes: bool) -> Callable[[list[Tensor]], T]:
    """A run that fails is repeated eagerly, so it must have printed nothing."""

    def run_and_print(arguments: list[Tensor]) -> T:
        with held_output():
            results = run(arguments)
        print(end="", flush=flushes)
        return results

    return run_and_print


def _keep_assignments(program: Program) -> None:
    """An exported model goes on updating the tensors that it has read from its Layers."""
    by_handle = tracer.inputs.by_handle
    final = {given: handle for handle, given in by_handle.items() if given.is_written}
    handles = {id(given.source.value): handle for handle, given in by_handle.items()}
    for shadow in [shadow for shadow in tracer.outside.shadows.values() if isinstance(shadow.stand_in, dict)]:
        for key in list(content_of(shadow.stand_in) if shadow.is_open else shadow.writes):
            if (handle := handles.get(id(shadow.source.value.get(key)))) is not None:
                new = containers.entry(shadow.stand_in, key)
                final |= {by_handle[handle]: new} if isinstance(new, Tensor) and new is not handle else {}
    for given, new in final.items():
        if new.type != given.first.type:
            refuse(f"{given.source.path} changes from {given.first.type} to {new.type}, which no variable can")
        program.updates[str(given.first.variable)] = read(new)


def name_of(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def location_of(failure: BaseException, function: object) -> Location:
    """The innermost line of the user's on the way to it, or else the function's first."""
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)  # type: ignore[arg-type]
    lines = [(code.co_filename, code.co_firstlineno)] if code else []
    for frame, line in traceback.walk_tb(failure.__traceback__):
        if str(frame.f_globals.get("__name__", "graphc")).partition(".")[0] not in ("graphc", "numpy", *sys.stdlib_module_names):
            lines.append((frame.f_code.co_filename, line))
    return Location(*lines[-1], "") if lines else Location("<unknown>", 0, "")


def as_error(failure: BaseException, function: object) -> BaseException:
    if not isinstance(failure, Uncompilable):
        return failure
    error = located(UnsupportedError, f"{name_of(function)} cannot be compiled: {failure}", at=location_of(failure, function))
    return error.with_traceback(failure.__traceback__)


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
    names = _parameter_names(forward)
    if described is None and names:
        hint = "hint: pass input_spec, or call the to_static function once"
        raise located(ArgumentError, f"the shapes and dtypes of the inputs {names} are not known", hint)
    examples, arguments = extract(described or ([], {}), InputSpec | Tensor | np.ndarray)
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
        return list(made.values()), tuple(args), kwargs

    with using(grad_enabled=True):
        return Attempts(layer_or_function, (), {}).export(feeds)
