"""The converted twin of a function, whose globals, closure and defaults are stand-ins."""

from __future__ import annotations

import builtins
import sys
import types
from collections.abc import Callable
from typing import Any

from graphc.jit.python import calls, containers, native, numbers
from graphc.jit.python.expressions import GLOBALS, HELPERS
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import content_of, refill
from graphc.jit.python.outside import package_of
from graphc.jit.python.source import compiled, definition_of
from graphc.jit.python.statements import rewritten
from graphc.jit.python.tracer import refuse, tracer
from graphc.nn.layer.layers import Layer


class _Globals(dict[str, Any]):
    """The globals of converted code. Python asks this for each one that it loads."""

    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(
            {HELPERS: sys.modules[f"{__package__}.syntax"], "__builtins__": builtins, "__name__": real.get("__name__")}
        )
        self.real = real

    def __missing__(self, name: str) -> Any:
        table = tracer.outside.load_fixed(self.real, f"{self['__name__']}.__dict__")
        found = table if name == GLOBALS else containers.entry(table, name)
        if found is ABSENT:
            raise KeyError(name)
        return found


def is_converted(function: object) -> bool:
    return isinstance(getattr(function, "__globals__", None), _Globals)


def is_traced(function: object) -> bool:
    """Whether the trace itself has made this function."""
    return is_converted(function) or tracer.journal.is_local(function)


_CODES: dict[tuple[types.CodeType, str], types.CodeType | None] = {}


def converted_code(function: types.FunctionType) -> types.CodeType | None:
    code = function.__code__
    if (key := (code, code.co_filename)) not in _CODES:
        definition = definition_of(function)
        try:
            _CODES[key] = None if definition is None else compiled(rewritten(definition), code)
        except SyntaxError as error:
            if not tracer.is_export:
                refuse(f"{function.__qualname__} has {error.msg}, which is not converted")
            return None
    return _CODES[key]


def _parts(function: types.FunctionType) -> Callable[[str], Any]:
    """Reads `__defaults__` and the like, with a guard unless the trace has made the function."""
    outside, guards = tracer.outside, tracer.guards
    source = outside.sources.get(id(function)) or guards.fixed(function, function.__qualname__)

    def part(name: str) -> Any:
        real = getattr(function, name)
        if real is None or tracer.journal.is_local(function):
            return real
        if name != "__closure__":
            return outside.part(source, f".{name}")
        names = enumerate(function.__code__.co_freevars)
        return tuple(outside.load(guards.derive(f"{source.name}.__closure__[{k}]", free)) for k, free in names)

    return part


def twin_of(function: types.FunctionType, code: types.CodeType) -> types.FunctionType:
    part = _parts(function)
    cells = dict(zip(function.__code__.co_freevars, part("__closure__") or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    twin = types.FunctionType(code, _Globals(function.__globals__), None, part("__defaults__"), closure)
    twin.__kwdefaults__ = None if function.__kwdefaults__ is None else containers.as_dict(part("__kwdefaults__"))
    return twin


def with_converted_closure(function: types.FunctionType) -> Callable[..., Any]:
    """A transform such as `vmap` gives a function of graphc's that holds one of the user's."""
    is_transformed = function.__closure__ and package_of(function).startswith(("graphc.autograd", "graphc.transforms"))
    if not is_transformed or tracer.journal.is_local(function):
        return function
    contents = native.mapped(
        [cell.cell_contents for cell in _parts(function)("__closure__")], lambda x: native.exposed(numbers.settled(x))
    )
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, tuple(map(types.CellType, contents))
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def without_source(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An export needs no guards, so such code can run as it is. The Layers get back what they held."""
    layers = [layer for root in args if isinstance(root, Layer) for layer in root.sublayers(True)]
    tables = [table for layer in layers for table in (vars(layer), layer._buffers)]
    contents = [content_of(table) for table in tables]
    try:
        with tracer.using(is_unconverted=True):
            return calls.born(native.holding(function, *args, **kwargs))
    finally:
        for table, content in zip(tables, contents, strict=True):
            refill(table, content)
