"""`to_static`: functions and Layers that run as compiled Programs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import sys
import textwrap
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.framework.program import Program
from graphc.graph.errors import ArgumentError, DTypeError, Location, UnsupportedError, located
from graphc.jit.attempts import Attempts, as_error, location_of, name_of
from graphc.jit.python.guards import Miss
from graphc.jit.python.tracer import Uncompilable
from graphc.jit.trace import Trace, traced
from graphc.jit.unguarded import inlined, trace_for_export
from graphc.nn.layer.layers import Layer
from graphc.static.input_spec import InputSpec, as_spec
from graphc.static.strategy import BuildStrategy, check_strategy
from graphc.tracing import core
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.mode import mode, using
from graphc.tracing.placement import named_card, settled
from graphc.tracing.tensor import Tensor
from graphc.tracing.variants import MAX_FOR_ONE_CAUSE, Variants
from graphc.utils.structures import leaves, map_leaves, parts_of

_switches = {"enabled": True}
_logger = logging.getLogger("graphc")
_VERBOSE = logging.StreamHandler()


class ConcreteProgram(NamedTuple):
    """A function as a Program, with its placeholders, its results and the parameters that it uses."""

    main_program: Program
    inputs: list[Tensor]
    outputs: list[Tensor]
    parameters: list[Tensor]


class _Latest:
    """What a function's latest call has left. A copy of the function starts without."""

    trace: Trace | None = None
    arguments: Any = None
    concrete: ConcreteProgram | None = None

    def __init__(self) -> None:
        self.warnings: set[object] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Latest, ()


class _Methods(dict[object, "StaticFunction"]):
    """An instance's own forms of its class's `to_static` methods. A copy of the instance makes them anew."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Methods, ()


def _under_its_name(function: Any) -> object:
    """What pickle would find for a function. For one that was decorated, that is its StaticFunction."""
    path = getattr(function, "__qualname__", "").split(".")
    return functools.reduce(lambda place, name: getattr(place, name, None), path, inspect.getmodule(function))


def _rebuilt(function: Any, is_wrapped: bool, owner: object, *settings: Any) -> StaticFunction:
    function = function.dygraph_function if is_wrapped else function
    return StaticFunction(function if owner is None else types.MethodType(function, owner), *settings)


class StaticFunction:
    """What `to_static` makes of a function. It is traced once for each kind of call."""

    def __init__(
        self, function: Callable[..., Any], input_spec: Sequence[Any] | None, full_graph: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function, self.input_spec, self.full_graph = function, input_spec, full_graph
        self._traces, self._latest = Variants[Trace](), _Latest()

    def __reduce__(self) -> str | tuple[Any, ...]:
        given = self.dygraph_function
        function, owner = (given.__func__, given.__self__) if inspect.ismethod(given) else (given, None)
        named = _under_its_name(function)
        if named is self:
            return str(function.__qualname__)
        is_wrapped = isinstance(named, StaticFunction) and named.dygraph_function is function
        return _rebuilt, (named if is_wrapped else function, is_wrapped, owner, self.input_spec, self.full_graph)

    def __get__(self, instance: object, owner: type | None = None) -> StaticFunction:
        if instance is None:
            return self
        # The instance keeps its own traces, so that they end with it.
        methods: dict[object, StaticFunction] = vars(instance).setdefault("_static_methods", _Methods())
        function = self.dygraph_function
        if function not in methods:
            methods[function] = StaticFunction(function.__get__(instance, owner), self.input_spec, self.full_graph)
        return methods[function]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.dygraph_function
        if (mode.interpreter or mode.static) and not in_dynamic_mode():  # It becomes part of the Program.
            record = inlined(Attempts(function, args, kwargs)) if _switches["enabled"] else None
            return function(*args, **kwargs) if record is None else record()
        if not _switches["enabled"]:
            return self._eagerly(args, kwargs)
        nearest = None
        for trace in self._traces.entries:
            result = trace.call(function, args, kwargs)
            if type(result) is not Miss:
                if trace is not self._latest.trace or trace.has_free_arguments:
                    self._note_call(trace, args, kwargs)
                return result
            if not result.path:
                return self._instead_of(trace, result, args, kwargs)
            nearest = max(nearest or result, result)
        return self._compile(nearest, args, kwargs)

    def _compile(self, miss: Miss | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function = self.dygraph_function
        if miss is not None and not (self.full_graph or self._traces.admits(miss.path)):
            self._warn(
                f"it has been compiled {MAX_FOR_ONE_CAUSE} times because {miss} changed", location_of(None, function)
            )
            return self._eagerly(args, kwargs)
        if miss is not None:
            _logger.info("tracing %s again, since %s changed", name_of(function), miss)
        trace = traced(Attempts(function, args, kwargs), self._declared(args, kwargs), self._traces.variation)
        if trace.failure is not None and self.full_graph:
            raise as_error(trace.failure, function)
        if trace.failure is None:
            self._traces.add(trace, trace.is_general, miss and miss.path)
            self._note_call(trace, args, kwargs)
            result = trace.call(function, args, kwargs)
            return result if type(result) is not Miss else self._instead_of(trace, result, args, kwargs)
        reason, where = str(trace.failure).partition("\n")[0], location_of(trace.failure, function)
        if isinstance(trace.failure, Uncompilable):
            self._warn(reason, where)
        trace.failure = None  # Its traceback holds the arguments.
        result = self._eagerly(args, kwargs)  # If that raises, the fault was the code's own.
        self._warn(reason, where)
        self._traces.add(trace, True, miss and miss.path)
        return result

    def _instead_of(self, trace: Trace, miss: Miss, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A run that fails has changed nothing, so eager code can raise Python's own error, or handle it."""
        if isinstance(miss.error, FloatingPointError):  # The search for NaNs does not cover eager code.
            raise miss.error
        result = self._eagerly(args, kwargs)
        if trace.program is not None:
            reason = str(miss.error).partition("\n")[0] if miss.error else f"{miss} changes as it is traced"
            self._warn(f"in some calls, {reason}", location_of(None, self.dygraph_function))
        return result

    def _eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args = tuple(map(_with_tensors, args))
        self._latest.trace, self._latest.arguments = None, _described((args, kwargs), {})
        with using(is_compiled_call=True):
            return self.dygraph_function(*args, **{key: _with_tensors(item) for key, item in kwargs.items()})

    def _warn(self, reason: str, where: Location) -> None:
        if where[:2] not in self._latest.warnings:
            self._latest.warnings.add(where[:2])
            message = f"to_static runs {name_of(self.dygraph_function)} eagerly: {reason}"
            warnings.warn_explicit(message, UserWarning, where.file, where.line)

    def _note_call(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if trace.arguments is None or trace.has_free_arguments:
            trace.arguments = _described((args, kwargs), self._declared(args, kwargs))
        if trace is not self._latest.trace:
            self._traces.promote(trace)
        self._latest.trace, self._latest.arguments = trace, trace.arguments

    def _declared(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, InputSpec]:
        if not self.input_spec:
            return {}
        bound = inspect.signature(self.dygraph_function).bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(_declarations(self.input_spec, bound.args))

    @property
    def latest_arguments(self) -> Any:
        """(args, kwargs), with an InputSpec for each tensor. None before the first call."""
        if self._latest.arguments is None:
            return None
        bound = inspect.signature(self.dygraph_function).bind(*self._latest.arguments[0], **self._latest.arguments[1])
        return bound.args, bound.kwargs

    @property
    def main_program(self) -> Program:
        """The Program of the latest call. Before the first, the one for `input_spec`."""
        return self.concrete_program.main_program

    @property
    def inputs(self) -> list[Tensor]:
        """The placeholders of `main_program`."""
        return self.concrete_program.inputs

    @property
    def outputs(self) -> list[Tensor]:
        """The results of `main_program`."""
        return self.concrete_program.outputs

    @property
    def concrete_program(self) -> ConcreteProgram:
        """`main_program`, with its inputs, outputs and parameters."""
        latest = self._latest
        if latest.trace is not None and (program := latest.trace.program) is not None:
            feeds = [op.results[0] for op in program.ops if op.name == "data"]
            return ConcreteProgram(program, feeds, list(latest.trace.outputs), program.all_parameters())
        if self.input_spec is None:
            raise located(ArgumentError, "the function has no Program until a call of it is compiled")
        if latest.concrete is None:
            program, feeds, results, _ = trace_for_export(self, None)
            latest.concrete = ConcreteProgram(program, feeds, results, program.all_parameters())
        return latest.concrete

    @property
    def code(self) -> str:
        """The source of the function, which is what a call means."""
        return textwrap.dedent(inspect.getsource(self.dygraph_function))

    def rollback(self) -> Callable[..., Any]:
        """The eager function. If this is a Layer's method, the Layer runs it eagerly from now on."""
        function = self.dygraph_function
        if inspect.ismethod(function):
            vars(function.__self__)[function.__name__] = function
        return function


def _declarations(input_spec: Any, structure: Any) -> Iterator[tuple[int, InputSpec]]:
    """Pair the ids of the tensors in `structure` with what `input_spec` has in the same places."""
    if isinstance(structure, Tensor | np.ndarray) and isinstance(input_spec, InputSpec | Tensor | np.ndarray):
        yield id(structure), as_spec(input_spec)
    parts = parts_of(structure) or {}
    for key, part in (parts_of(input_spec) or {}).items():
        yield from _declarations(part, parts.get(key))


def _with_tensors(argument: Any) -> Any:
    """An array among the arguments is a tensor, however the call runs."""
    if isinstance(argument, Tensor) or not any(isinstance(leaf, np.ndarray) for leaf in leaves(argument)):
        return argument
    card = named_card(None)
    return map_leaves(argument, lambda x: settled(core.constant(np.array(x)), card) if isinstance(x, np.ndarray) else x)


def _described(arguments: Any, declared: dict[int, InputSpec]) -> Any:
    def spec_of(x: Any) -> Any:
        if not isinstance(x, Tensor | np.ndarray):
            return x
        given = declared.get(id(x))
        return InputSpec(x.shape, x.dtype, given.name if given else None, getattr(x, "stop_gradient", True))

    with contextlib.suppress(RecursionError):  # What has a cycle cannot be exported.
        return map_leaves(arguments, spec_of)


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
    property: bool = False,
) -> Any:
    """Compile a function, or a Layer's `forward`, with its gradient. It shares parameters and buffers with eager code.

    A call does what the same Python does eagerly, control flow on tensors and writes to Python's state included. One
    that cannot be compiled runs eagerly and warns once, or with `full_graph` raises. Sizes that `input_spec` leaves as
    None, and those that have varied, need no new compilation. A `property` gives a setting, and stays Python's.
    """
    check_strategy(build_strategy)
    if backend not in ("CINN", None):
        raise located(UnsupportedError, f"backend={backend!r} is not supported")
    if not isinstance(input_spec, list | tuple | None):
        raise located(DTypeError, f"input_spec must be a list or a tuple, not {type(input_spec).__name__}")

    def decorate(target: Any) -> Any:
        if isinstance(target, Layer):
            vars(target)["forward"] = decorate(target.forward)
            return target
        if isinstance(target, StaticFunction):
            specs = target.input_spec if input_spec is None else input_spec
            return StaticFunction(
                target.dygraph_function, specs, target.full_graph if full_graph is None else full_graph
            )
        if not callable(target):
            raise located(DTypeError, f"expected a function or a Layer, not {type(target).__name__}")
        stays_eager = property or getattr(target, "_stays_eager", False)
        return target if stays_eager else StaticFunction(target, input_spec, bool(full_graph))

    return decorate if function is None else decorate(function)


def not_to_static(func: Any = None) -> Any:
    """Make `to_static` leave a function as it is. Where a traced function calls it, its ops are still recorded."""
    if func is None:
        return not_to_static
    getattr(func, "__func__", func)._stays_eager = True
    return func


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, all `to_static` functions run eagerly, for debugging."""
    if not isinstance(enable_to_static_bool, bool):
        raise located(DTypeError, f"expected a bool, not {type(enable_to_static_bool).__name__}")
    _switches["enabled"] = enable_to_static_bool


def ignore_module(modules: Sequence[types.ModuleType]) -> None:
    """Paddle then leaves their functions unconverted. Here a compiled call does what the Python does either way."""
    if not isinstance(modules, list | tuple) or not all(map(inspect.ismodule, modules)):
        raise located(DTypeError, f"expected a list of modules, not {modules!r}")


def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """Above 0, log why a function is traced again: to the standard error stream, or to the output."""
    _logger.setLevel(logging.INFO if level > 0 else logging.NOTSET)
    _VERBOSE.setStream(sys.stdout if also_to_stdout else sys.stderr)
    (_logger.addHandler if level > 0 else _logger.removeHandler)(_VERBOSE)
