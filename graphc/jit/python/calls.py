"""What a call does in a trace: it is converted, it is known to be pure, or the function runs eagerly."""

from __future__ import annotations

import builtins
import dataclasses
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from graphc.jit.python import containers, known, native, numbers, objects, syntax, text
from graphc.jit.python.expressions import GLOBALS, HELPERS
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import CONTAINERS
from graphc.jit.python.outside import is_fixed, is_ours, is_value, package_of
from graphc.jit.python import sequences
from graphc.jit.python.source import compiled, definition_of
from graphc.jit.python.statements import rewritten
from graphc.jit.python.tracer import refuse, tracer
from graphc.nn.layer.layers import Layer

T = TypeVar("T")
MEMO: Any = type(functools.cache(abs))

# fmt: off
# The parts of graphc that read nothing but their arguments and the mode, and those that are Python like the user's.
_PURE = tuple(f"graphc.{name}" for name in (
    "ops", "nn.functional", "tracing", "graph", "transforms", "autograd", "sparse", "distributed", "static.nn",
    "static.helpers", "static.metrics", "static.printing", "framework.backward", "device", "tensor", "jit.replaying", "jit.python",
))
_FOLLOWED = tuple(f"graphc.{name}" for name in (
    "nn.layer", "optimizer", "utils.structures", "jit.translated", "jit.python.equivalents", "distributed.parallel",
))
_FOLLOWED_CLASSES = ("graphc.nn.layer", "graphc.utils.structures")
_WITH_EFFECTS = {
    "seed", "restart", "set_default_dtype", "set_printoptions", "from_dlpack", "gradient", "init_parallel_env", "init",
}
_FOLLOWED_STANDARD = {"contextlib", "collections", "_collections_abc", "dataclasses", "functools", "typing", "abc"}
_NUMPY_EFFECTS = ("save", "load", "fromfile", "genfromtxt", "memmap", "set", "tofile", "dump", "fromregex", "errstate")
_NUMPY_WRITES = {"copyto", "put", "putmask", "put_along_axis", "place", "fill_diagonal", "fill", "sort", "at", "resize",
                 "partition"}
# fmt: on


class _Globals(dict[str, Any]):
    """The globals of converted code. Python asks this for each one that it loads."""

    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__({HELPERS: syntax, "__builtins__": builtins, "__name__": real.get("__name__")})
        self.real = real

    def __missing__(self, name: str) -> Any:
        table = tracer.outside.load_fixed(self.real, f"{self['__name__']}.__dict__")
        found = table if name == GLOBALS else containers.entry(table, name)
        if found is ABSENT:
            raise KeyError(name)
        return found


def is_traced(function: object) -> bool:
    """Whether the trace itself has made this function."""
    return isinstance(getattr(function, "__globals__", None), _Globals) or tracer.journal.is_local(function)


def is_static_function(thing: object) -> bool:
    return is_ours(type(thing)) and "dygraph_function" in getattr(thing, "__dict__", ())


def is_pure(function: object) -> bool:
    if not isinstance(function, types.FunctionType) or isinstance(function.__globals__, _Globals):
        return False
    package = package_of(function)
    is_decorated = package.endswith("grad_mode") and hasattr(function, "__wrapped__")
    return package.startswith(_PURE) and not (package.startswith(_FOLLOWED) or is_decorated or function.__name__ in _WITH_EFFECTS)


def born(thing: T) -> T:
    """Note a new container, iterator or function."""
    if isinstance(thing, (*CONTAINERS, Iterator, types.FunctionType)) and id(thing) not in tracer.outside.sources:
        tracer.journal.born(thing)
    return thing


def _name_of(function: Any) -> str:
    owner = package_of(function) or type(getattr(function, "__self__", None)).__name__
    return f"{owner}.{getattr(function, '__name__', type(function).__name__)}".removeprefix("builtins.")


def refuse_call(function: Any) -> Any:
    refuse(f"it calls {_name_of(function)}, which is neither converted nor known to be pure")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    while isinstance(function, types.MethodType):
        function, args = function.__func__, (function.__self__, *args)
    special = known.SPECIAL.get(id(function))
    if special is not None and (result := special(*args, **kwargs)) is not NotImplemented:
        return result
    if package_of(function).partition(".")[0] == "numpy" or isinstance(function, np.ufunc):
        return _call_numpy(function, args, kwargs)
    if isinstance(function, types.FunctionType):
        return _call_function(function, args, kwargs)
    if isinstance(function, type):
        return _construct(function, args, kwargs)
    if isinstance(function, functools.partial):
        inner, first, named = (objects.attribute(function, name) for name in ("func", "args", "keywords"))
        return call(inner, *first, *args, **containers.as_dict(named) | kwargs)
    if isinstance(function, MEMO):
        return _call_memo(function, args, kwargs)
    if is_static_function(function):
        return call(objects.attribute(function, "dygraph_function"), *args, **kwargs)
    if is_fixed(function) and is_ours(type(function)):
        return native.call_natively(function, *args, **kwargs)
    if (method := objects.python_method(function, "__call__")) is not None:
        return call(method, *args, **kwargs)
    return _call_built_in(function, args, kwargs)


def _call_function(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    package = package_of(function)
    if isinstance(function.__globals__, _Globals):
        result = function(*args, **kwargs)
    elif is_ours(function) and function.__name__ == "__init__" and tracer.journal.is_local(args[0]):
        tracer.journal.require_own(args[0], "it initialises an object again")
        holds = isinstance(args[0], Layer)  # Which only keeps what it is given, its sublayers too.
        return (known.holding if holds else native.call_natively)(functools.partial(function, args[0]), *args[1:], **kwargs)
    elif is_pure(function):
        return native.call_natively(with_converted_closure(function), *args, **kwargs)
    elif is_ours(function) and not package.startswith(_FOLLOWED) and not package.endswith("grad_mode"):
        refuse_call(function)
    elif package.partition(".")[0] in sys.stdlib_module_names - _FOLLOWED_STANDARD and "site-packages" not in function.__code__.co_filename and function.__code__.co_filename.startswith((sys.base_prefix, "<frozen")):
        refuse_call(function)
    elif (code := _converted_code(function)) is not None:
        result = _rebuilt(function, code)(*args, **kwargs)
    else:
        return _call_unconverted(function, args, kwargs)
    return born(result) if function.__code__.co_flags & inspect.CO_GENERATOR else result


_CODES: dict[tuple[types.CodeType, str], types.CodeType | None] = {}


def _converted_code(function: types.FunctionType) -> types.CodeType | None:
    code = function.__code__
    if (key := (code, code.co_filename)) not in _CODES:
        definition = definition_of(function)
        try:
            _CODES[key] = definition and compiled(rewritten(definition), code)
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
        if not real or tracer.journal.is_local(function):
            return real
        if name != "__closure__":
            return outside.part(source, f".{name}")
        names = enumerate(function.__code__.co_freevars)
        return tuple(outside.load(guards.derive(f"{source.name}.__closure__[{k}]", free)) for k, free in names)

    return part


def _rebuilt(function: types.FunctionType, code: types.CodeType) -> types.FunctionType:
    part = _parts(function)
    cells = dict(zip(function.__code__.co_freevars, part("__closure__") or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    twin = types.FunctionType(code, _Globals(function.__globals__), None, part("__defaults__"), closure)
    twin.__kwdefaults__ = containers.as_dict(part("__kwdefaults__") or {})
    return twin


def with_converted_closure(function: types.FunctionType) -> Callable[..., Any]:
    """A transform such as `vmap` gives a function of graphc's that holds one of the user's."""
    is_transformed = function.__closure__ and package_of(function).startswith(("graphc.autograd", "graphc.transforms"))
    if not is_transformed or tracer.journal.is_local(function):
        return function
    contents = native.mapped([cell.cell_contents for cell in _parts(function)("__closure__")], lambda x: native.exposed(numbers.settled(x)))
    twin = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(map(types.CellType, contents)))
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _call_unconverted(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function.__name__ == "__init__" and dataclasses.is_dataclass(args[0]) and function.__code__.co_filename.startswith("<"):
        return _fill_dataclass(args[0], inspect.signature(function).bind(*args, **kwargs).arguments)
    if not tracer.is_export:
        refuse(f"the source of {function.__qualname__} cannot be found, or has changed since Python read it")
    return known.without_source(function, *args, **kwargs)


def _fill_dataclass(instance: Any, given: dict[str, Any]) -> None:
    fields = dataclasses.fields(instance)
    for field in fields:
        if field.name in given:
            objects.set_plain_attribute(instance, field.name, given[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            objects.set_plain_attribute(instance, field.name, call(field.default_factory))
        elif field.default is not dataclasses.MISSING:
            objects.set_plain_attribute(instance, field.name, tracer.outside.load_fixed(field.default, field.name))
    if (finish := objects.python_method(instance, "__post_init__")) is not None:
        call(finish, *[item for name, item in list(given.items())[1:] if name not in {field.name for field in fields}])


def _construct(kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if issubclass(kind, enum.Enum):
        return kind(*containers.concrete(args), **containers.concrete(kwargs))
    new = objects.class_attribute(kind.__mro__, "__new__")
    if issubclass(kind, tuple) and package_of(getattr(new, "__func__", None)).startswith("namedtuple_"):
        return kind(*args, **kwargs)
    if issubclass(kind, BaseException) and not isinstance(kind.__init__, types.FunctionType):
        return tracer.journal.born(kind(*args, **kwargs))
    if package_of(kind).startswith(_PURE):
        return tracer.journal.born(native.call_natively(kind, *args, **kwargs))
    if type(kind).__call__ is not type.__call__ or (is_ours(kind) and not package_of(kind).startswith(_FOLLOWED_CLASSES)):
        refuse_call(kind)
    if isinstance(new, staticmethod):
        instance = call(new.__func__, kind, *args, **kwargs)
    else:
        instance = new_instance(kind)
    if isinstance(instance, kind) and kind.__init__ is not object.__init__:
        call(objects.class_attribute(kind.__mro__, "__init__"), instance, *args, **kwargs)
    return instance


def plain_base(kind: type) -> Any:
    """The built-in class that makes the instances, if they are no more than a container and attributes."""
    base = next(base for base in kind.__mro__ if base.__flags__ & objects.IMMUTABLE_TYPE)
    return base if base in (object, types.SimpleNamespace, *CONTAINERS) else None


def new_instance(kind: type) -> Any:
    instance = tracer.journal.born((plain_base(kind) or refuse_call(kind)).__new__(kind))
    born(objects.table_of(instance))
    return instance


def _call_memo(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The guards make the call, eagerly, so the memo never holds a traced value."""
    guards, outside = tracer.guards, tracer.outside
    if tracer.journal.is_in_region:
        refuse("it calls a memoised function inside a branch or a loop that depends on a tensor")
    named = containers.concrete(kwargs)
    listed = ", ".join(map(outside.expression_for, (function, containers.concrete(args), tuple(named.items()))))
    return outside.load(guards.derive(f"{guards.constant(known.eager_call)}({listed})", f"{function.__name__}()"))


def _call_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, owner = getattr(function, "__name__", ""), type(getattr(function, "__self__", None))
    if "random" in package_of(function) + package_of(owner) or name.startswith(_NUMPY_EFFECTS) and not name.startswith(("setdiff", "setxor")):
        refuse_call(function)
    if isinstance(function, np.ufunc) and not kwargs and numbers.are_known(*args) and any(isinstance(x, numbers.Number) for x in args):
        return numbers.by_guards(function, *args)
    if name in _NUMPY_WRITES or "out" in kwargs or (isinstance(function, np.ufunc) and len(args) > function.nin):
        tracer.journal.require_own(None, "it writes to an array")
    given = containers.concrete((args, kwargs))
    if any(callable(x) and not is_fixed(x) for x in (*given[0], *given[1].values())):
        refuse_call(function)
    return born(function(*given[0], **given[1]))


def _call_built_in(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if hasattr(function, "__objclass__") and not hasattr(function, "__self__") and args:
        function, args = function.__get__(args[0]), args[1:]
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if not callable(function):
        return function()
    if isinstance(owner, types.ModuleType | None):
        return known.call_plain(function, *args, **kwargs)
    if name == "__new__":
        return new_instance(args[0])
    if name in ("__getattribute__", "__setattr__", "__delattr__"):
        return (objects.plain_attribute if name == "__getattribute__" else objects.set_plain_attribute)(owner, *containers.concrete(args[:1]), *args[1:])
    if isinstance(owner, CONTAINERS):
        kind = getattr(function, "__objclass__", None) or next(k for k in type(owner).__mro__ if k in CONTAINERS)
        return None if kind is object else containers.method(getattr(kind, name), owner, *args, **kwargs)
    if name == "__init__" and isinstance(owner, types.SimpleNamespace):
        return containers.method(dict.update, objects.table_of(owner), **kwargs)
    if name == "__init__" and tracer.journal.is_local(owner):
        return function(*args, **kwargs)
    if type(owner) is str and name in ("format", "join"):
        return text.format_method(owner, *args, **kwargs) if name == "format" else text.separated(owner, sequences.iterate(*args))
    if isinstance(owner, np.ndarray | np.ufunc):
        return _call_numpy(function, args, kwargs)
    if owner is dict and name == "fromkeys":
        return born(dict.fromkeys(map(containers.concrete, sequences.iterate(args[0])), *args[1:]))
    if name == "from_iterable":
        return born(function(map(sequences.iterate, sequences.iterate(*args))))
    if isinstance(owner, Iterator):
        sequences.iterate(owner)
        return function(*args, **kwargs)
    if isinstance(owner, tuple):
        containers.comparable((owner, args))
        return function(*args)
    if not is_value(owner):
        refuse_call(function)
    return born(function(*containers.concrete(args), **containers.concrete(kwargs)))
