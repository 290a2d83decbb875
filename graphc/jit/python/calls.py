"""What a call does in a trace: it is converted, it is known to be pure, or the function runs eagerly."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from graphc.jit.python import containers, converting, native, numbers, objects, purity, sequences, text
from graphc.jit.python.journal import CONTAINERS
from graphc.jit.python.outside import is_fixed, is_ours, is_value, package_of
from graphc.jit.python.purity import refuse_call
from graphc.jit.python.tracer import refuse, tracer
from graphc.nn.layer.layers import Layer
from graphc.tracing.bind import eagerly

T = TypeVar("T")
MEMO: Any = type(functools.cache(abs))
_OF_VALUES = (ord, chr, bin, hex, oct, divmod, round, pow, issubclass, hash, operator.index)


def is_static_function(thing: object) -> bool:
    return is_ours(type(thing)) and "dygraph_function" in getattr(thing, "__dict__", ())


def born(thing: T) -> T:
    """Note a new container, iterator or function."""
    if isinstance(thing, (*CONTAINERS, Iterator, types.FunctionType)) and id(thing) not in tracer.outside.sources:
        tracer.journal.born(thing)
    return thing


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    while isinstance(function, types.MethodType):
        function, args = function.__func__, (function.__self__, *args)
    special = purity.SPECIAL.get(id(function))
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
    if converting.is_converted(function):
        result = function(*args, **kwargs)
    elif purity.is_native_initializer(function) and tracer.journal.is_local(args[0]):
        tracer.journal.require_own(args[0], "it initialises an object again")
        run = native.holding if isinstance(args[0], Layer) else native.call_natively
        return run(functools.partial(function, args[0]), *args[1:], **kwargs)
    elif purity.is_pure(function):
        return native.call_natively(converting.with_converted_closure(function), *args, **kwargs)
    elif not purity.is_followed(function):
        refuse_call(function)
    elif (code := converting.converted_code(function)) is not None:
        result = converting.twin_of(function, code)(*args, **kwargs)
    else:
        return _call_unconverted(function, args, kwargs)
    return born(result) if function.__code__.co_flags & inspect.CO_GENERATOR else result


def _call_unconverted(function: types.FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (
        function.__name__ == "__init__"
        and dataclasses.is_dataclass(args[0])
        and function.__code__.co_filename.startswith("<")
    ):
        return _fill_dataclass(args[0], inspect.signature(function).bind(*args, **kwargs).arguments)
    if not tracer.is_export:
        refuse(f"the source of {function.__qualname__} cannot be found, or has changed since Python read it")
    return converting.without_source(function, *args, **kwargs)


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
    if issubclass(kind, enum.Enum) or kind in (complex, bytes, frozenset):
        return kind(*containers.concrete(args), **containers.concrete(kwargs))
    new = objects.class_attribute(kind.__mro__, "__new__")
    if issubclass(kind, tuple) and package_of(getattr(new, "__func__", None)).startswith("namedtuple_"):
        return kind(*args, **kwargs)
    if issubclass(kind, BaseException) and not isinstance(kind.__init__, types.FunctionType):
        return tracer.journal.born(kind(*args, **kwargs))
    if package_of(kind).startswith(purity.PURE):
        return tracer.journal.born(native.call_natively(kind, *args, **kwargs))
    if type(kind).__call__ is not type.__call__ or (
        is_ours(kind) and not package_of(kind).startswith(purity.FOLLOWED_CLASSES)
    ):
        refuse_call(kind)
    instance = call(new.__func__, kind, *args, **kwargs) if isinstance(new, staticmethod) else new_instance(kind)
    if isinstance(instance, kind) and kind.__init__ is not object.__init__:
        call(objects.class_attribute(kind.__mro__, "__init__"), instance, *args, **kwargs)
    return instance


def plain_base(kind: type) -> Any:
    """The built-in class that makes the instances, if they are no more than a container and attributes."""
    base = next(base for base in kind.__mro__ if base.__flags__ & objects.IMMUTABLE_TYPE)
    return base if base in (object, types.SimpleNamespace, *CONTAINERS) else None


def new_instance(kind: type) -> Any:
    if (base := plain_base(kind)) is None:
        refuse_call(kind)
    instance = tracer.journal.born(base.__new__(kind))
    born(objects.table_of(instance))
    return instance


def _eager_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
    with eagerly():
        return function(*args, **dict(kwargs))


def _call_memo(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The guards make the call, eagerly, so the memo never holds a traced value."""
    guards, outside = tracer.guards, tracer.outside
    if tracer.journal.is_in_region:
        refuse("it calls a memoised function inside a branch or a loop that depends on a tensor")
    named = containers.concrete(kwargs)
    listed = ", ".join(map(outside.expression_for, (function, containers.concrete(args), tuple(named.items()))))
    return outside.load(guards.derive(f"{guards.constant(_eager_call)}({listed})", f"{function.__name__}()"))


def _call_numpy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not purity.is_pure_in_numpy(function):
        refuse_call(function)
    is_ufunc = isinstance(function, np.ufunc)
    if is_ufunc and len(args) == function.nin and not kwargs and numbers.are_free(*args):
        return _call_on_numbers(function, *args)
    if (
        getattr(function, "__name__", "") in purity.NUMPY_WRITES
        or "out" in kwargs
        or (is_ufunc and len(args) > function.nin)
    ):
        tracer.journal.require_own(None, "it writes to an array")
    given = containers.concrete((args, kwargs))
    if any(callable(x) and not is_fixed(x) for x in (*given[0], *given[1].values())):
        refuse_call(function)
    return born(function(*given[0], **given[1]))


def _call_on_numbers(function: Any, *args: Any) -> Any:
    if numbers.are_known(*args):
        return numbers.by_guards(function, *args)
    if len(args) == 1 and function.__name__ in numbers.FUNCTIONS:
        return numbers.applied(function.__name__, *args)
    return function(*map(numbers.settled, args))


def _call_built_in(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not callable(function):
        raise TypeError(f"{objects.kind_of(function).__name__!r} object is not callable")
    if hasattr(function, "__objclass__") and not hasattr(function, "__self__") and args:
        function, args = function.__get__(args[0]), args[1:]
    owner = getattr(function, "__self__", None)
    if not isinstance(owner, types.ModuleType | None):
        return _call_built_in_method(function, owner, args, kwargs)
    if function not in _OF_VALUES and owner is not math:
        refuse_call(function)
    if numbers.are_free(*args) and not kwargs:
        return _call_on_numbers(function, *args)
    return function(*containers.concrete(args), **containers.concrete(kwargs))


def _call_built_in_method(function: Any, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = function.__name__
    if name == "__new__":
        return new_instance(args[0])
    if name in ("__getattribute__", "__setattr__", "__delattr__"):
        access = objects.plain_attribute if name == "__getattribute__" else objects.set_plain_attribute
        return access(owner, containers.concrete(args[0]), *args[1:])
    if isinstance(owner, CONTAINERS):
        kind = getattr(function, "__objclass__", None) or next(k for k in type(owner).__mro__ if k in CONTAINERS)
        return None if kind is object else containers.method(getattr(kind, name), owner, *args, **kwargs)
    if name == "__init__" and isinstance(owner, types.SimpleNamespace):
        return containers.method(dict.update, objects.table_of(owner), **kwargs)
    if name == "__init__" and tracer.journal.is_local(owner):
        return function(*args, **kwargs)
    if type(owner) is str and name == "format":
        return text.format_method(owner, *args, **kwargs)
    if type(owner) is str and name == "join":
        return text.separated(owner, sequences.iterate(*args))
    if isinstance(owner, np.ndarray | np.ufunc):
        return _call_numpy(function, args, kwargs)
    if owner is dict and name == "fromkeys":
        return born(dict.fromkeys(map(containers.concrete, sequences.iterate(args[0])), *args[1:]))
    if owner is itertools.chain:
        return born(function(map(sequences.iterate, sequences.iterate(*args))))
    if isinstance(owner, Iterator):
        return getattr(sequences.iterate(owner), name)(*args, **kwargs)
    if isinstance(owner, tuple):
        return function(*containers.comparable((args, owner))[0])
    if not is_value(owner):
        refuse_call(function)
    return born(function(*containers.concrete(args), **containers.concrete(kwargs)))
