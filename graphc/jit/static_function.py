"""`to_static`: functions and Layers that run as compiled Programs."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphc.framework.program import Program
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located, warn_at_user
from graphc.jit.keys import as_key
from graphc.jit.trace import Trace, as_spec
from graphc.nn.layer.layers import Layer
from graphc.static.input_spec import InputSpec
from graphc.static.strategy import BuildStrategy, check_strategy
from graphc.tracing import core
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import Slot, extract, fill, parts_of

MAX_TRACES = 64  # For each function, so that an argument that changes in every call cannot fill the memory.

_disabled = threading.Event()


class _Traces:
    """A function's traces, the latest used first. A copy of the function starts with none."""

    def __init__(self) -> None:
        self.entries: list[tuple[object, Trace]] = []

    def obtain(self, key: object, make: Callable[[], Trace]) -> Trace:
        entries = self.entries
        usable = (entry for entry in entries if entry[0] == key and entry[1].surroundings.unchanged())
        entry = next(usable, None) or (key, make())
        self.entries = [entry, *(other for other in entries if other is not entry)][:MAX_TRACES]
        return entry[1]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Traces, ()


class StaticFunction:
    """What `to_static` makes of a function. It is traced once for each kind of call."""

    def __init__(self, function: Callable[..., Any], input_spec: Sequence[Any] | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function, self.input_spec = function, input_spec
        self.latest_arguments: Any = None  # (args, kwargs), with an InputSpec for each tensor.
        self._signature, self._traces = inspect.signature(function), _Traces()

    def __get__(self, instance: object, owner: type | None = None) -> StaticFunction:
        if instance is None:
            return self
        # The instance keeps its own traces, so that they end with it.
        methods: dict[object, StaticFunction] = vars(instance).setdefault("_static_methods", {})
        function = self.dygraph_function
        if function not in methods:
            methods[function] = StaticFunction(function.__get__(instance, owner), self.input_spec)
        return methods[function]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not in_dynamic_mode() or _disabled.is_set():  # Inside another trace or a Program, it becomes part of that.
            return self.dygraph_function(*args, **kwargs)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given, arguments = extract((bound.args, bound.kwargs), Tensor | np.ndarray)
        tensors = [x if isinstance(x, Tensor) else core.constant(np.array(x)) for x in given]
        declared = dict(_declarations(self.input_spec or (), arguments[0]))
        specs = [_spec_of(x, declared.get(position)) for position, x in enumerate(tensors)]
        key = (as_key(arguments), specs, mode.grad_enabled, mode.default_dtype)
        trace = self._traces.obtain(key, lambda: Trace(self.dygraph_function, arguments, specs))
        self.latest_arguments = fill(arguments, specs)
        return trace(tensors)

    @property
    def main_program(self) -> Program:
        """The Program of the latest call."""
        if not self._traces.entries:
            raise located(ArgumentError, "the function has no Program until it is called")
        return self._traces.entries[0][1].program

    def rollback(self) -> Callable[..., Any]:
        """The eager function. If this is a Layer's method, the Layer runs it eagerly from now on."""
        function = self.dygraph_function
        if inspect.ismethod(function):
            vars(function.__self__)[function.__name__] = function
        return function


def _declarations(input_spec: Any, structure: Any) -> Iterator[tuple[int, InputSpec]]:
    """Pair the Slots of `structure` with what `input_spec` has in the same places."""
    if isinstance(structure, Slot) and isinstance(input_spec, InputSpec | Tensor | np.ndarray):
        yield structure.index, as_spec(input_spec)
    parts = parts_of(structure) or {}
    for key, part in (parts_of(input_spec) or {}).items():
        yield from _declarations(part, parts.get(key))


def _spec_of(x: Tensor, declared: InputSpec | None) -> InputSpec:
    """The inputs that one trace serves along with `x`."""
    spec = InputSpec(x.shape, x.dtype, None if declared is None else declared.name, x.stop_gradient)
    if declared is None:
        return spec
    fits = len(declared.shape) == x.ndim and all(a in (-1, b) for a, b in zip(declared.shape, x.sizes, strict=True))
    if not fits or declared.dtype not in (None, x.dtype):
        warn_at_user(f"the input {x.type} does not fit {declared}, so it is compiled on its own")
    if fits:
        spec.shape = declared.shape
    return spec


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
) -> Any:
    """Compile a function, or a Layer's `forward`, with its gradient. It shares parameters and buffers with eager code.

    The function is traced, so its Python runs once for each combination of input types, other arguments and
    train or eval mode; sizes that `input_spec` leaves as None do not count. To branch or loop on a tensor, use
    `static.nn.cond` or `static.nn.while_loop`. Every `backend` and `full_graph` gives one whole compiled Program.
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
            return StaticFunction(target.dygraph_function, target.input_spec if input_spec is None else input_spec)
        if not callable(target):
            raise located(DTypeError, f"expected a function or a Layer, not {type(target).__name__}")
        return target if getattr(target, "_stays_eager", False) else StaticFunction(target, input_spec)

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
    (_disabled.clear if enable_to_static_bool else _disabled.set)()
