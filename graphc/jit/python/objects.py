"""Python's protocols for attributes, items and operators, with every read guarded and every method converted."""

from __future__ import annotations

import functools
import operator
import types
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from graphc.jit.python import calls, containers, converting, members, native, numbers, rows, sequences, text
from graphc.jit.python.doubts import resolved
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import CONTAINERS
from graphc.jit.python.numbers import Number
from graphc.jit.python.outside import is_fixed, is_ours, is_value
from graphc.jit.python.tracer import refuse, tracer
from graphc.tracing.shapes import Size
from graphc.tracing.tensor import Tensor

IMMUTABLE_TYPE = 1 << 8
_PLAIN_BASES = (object, dict, list, tuple, set, deque, defaultdict, OrderedDict, BaseException, types.SimpleNamespace,
                types.FunctionType, functools.partial)  # fmt: skip
_PLAIN_GETTERS: list[object] = [base.__getattribute__ for base in _PLAIN_BASES]
_REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def kind_of(thing: object) -> type:
    """The type that it has eagerly."""
    if isinstance(thing, Number | sequences.Counted):
        return thing.kind
    if isinstance(thing, Tensor) and id(thing) in tracer.outside.sources:
        return type(real) if isinstance(real := tracer.outside.sources[id(thing)].value, Tensor) else Tensor
    return str if isinstance(thing, text.Text) else type(thing)


def _is_opaque(thing: object) -> bool:
    """Whether its methods may run as they are."""
    return is_value(thing) or isinstance(thing, (Tensor, Number, text.Text, sequences.Counted, np.ndarray, slice))


def class_attribute(classes: tuple[type, ...], name: str) -> Any:
    for owner in classes:
        if owner.__flags__ & IMMUTABLE_TYPE or (is_ours(owner) and name not in vars(owner)):
            found = vars(owner).get(name, ABSENT)
        else:
            found = containers.entry(tracer.outside.table_of(owner), name)
        if found is not ABSENT:
            return found
    return ABSENT


def python_method(thing: object, name: str) -> Any:
    """A special method, bound, if it is written in Python."""
    if _is_opaque(thing) or type(thing).__flags__ & IMMUTABLE_TYPE or is_fixed(thing) or type(thing) is Size:
        return None
    found = class_attribute(type(thing).__mro__, name)
    return types.MethodType(found, thing) if isinstance(found, types.FunctionType) else None


def table_of(thing: Any) -> Any:
    """`vars(thing)`, or None."""
    if isinstance(thing, type | types.ModuleType):
        return tracer.outside.table_of(thing)
    if not type(thing).__dictoffset__:
        return None
    if isinstance(thing, types.FunctionType) and not converting.is_traced(thing):
        thing = tracer.outside.load_fixed(thing, thing.__name__)
    source = tracer.outside.sources.get(id(thing)) or (is_fixed(thing) and tracer.guards.fixed(thing, "a function"))
    return tracer.outside.part(source, ".__dict__") if source else object.__getattribute__(thing, "__dict__")


def _bound(found: Any, thing: Any, owner: type, name: str) -> Any:
    """What `found`, an attribute of a class, is for an instance, or for the class if `thing` is ABSENT."""
    if isinstance(found, staticmethod | classmethod):
        return found.__func__ if isinstance(found, staticmethod) else types.MethodType(found.__func__, owner)
    if thing is ABSENT:
        return found.__get__(None, owner) if isinstance(found, types.ClassMethodDescriptorType) else found
    if isinstance(found, (types.FunctionType, calls.MEMO)) or calls.is_static_function(found):
        return types.MethodType(found, thing)
    if isinstance(found, property):
        return calls.call(found.fget, thing)
    if isinstance(found, functools.cached_property):
        containers.put(table_of(thing), name, value := calls.call(found.func, thing))
        return value
    if (getter := python_method(found, "__get__")) is not None:
        return calls.call(getter, thing, owner)
    if _is_opaque(found) or not hasattr(type(found), "__get__"):
        return found
    if name in ("__dict__", "__class__"):
        return table_of(thing) if name == "__dict__" else type(thing)
    if hasattr(type(found), "__set__") and id(thing) in tracer.outside.sources:
        return _read_whole(thing, name)
    return resolved(found.__get__(thing, owner))


def _read_whole(thing: object, name: str) -> Any:
    """For an attribute that built-in code finds."""
    guards, source = tracer.guards, tracer.outside.sources.get(id(thing)) or tracer.guards.fixed(thing, "a module")
    arguments, path = f"({source.name}, {guards.constant(name)})", f"{source.path}.{name}"
    if not guards.settle(f"hasattr{arguments}", path):
        raise AttributeError(name)
    return tracer.outside.load(guards.derive(f"getattr{arguments}", path))


def attribute(thing: Any, name: str) -> Any:
    if isinstance(thing, Tensor):
        return members.attribute(thing, name)
    if isinstance(thing, types.ModuleType):
        hasattr(thing, name)  # A name that is loaded on first use must be there before its guard is made.
        found = containers.entry(table_of(thing), name)
        return _read_whole(thing, name) if found is ABSENT else found
    if isinstance(thing, super):
        instance, classes = thing.__self__, thing.__self_class__.__mro__  # type: ignore[attr-defined]
        found = class_attribute(classes[classes.index(thing.__thisclass__) + 1 :], name)  # type: ignore[attr-defined]
        return (
            getattr(thing, name)
            if found is ABSENT
            else _bound(found, ABSENT if instance is classes[0] else instance, classes[0], name)
        )
    if isinstance(thing, type):
        found = (
            ABSENT
            if hasattr(type(thing), name) and name.startswith("__") and name != "__init__"
            else class_attribute(thing.__mro__, name)
        )
        return getattr(thing, name) if found is ABSENT else _bound(found, ABSENT, thing, name)
    if isinstance(thing, text.Text | sequences.Counted):
        thing = thing.settled()
    if _is_opaque(thing) or is_fixed(thing) or isinstance(thing, types.MethodType):
        return getattr(thing, name)
    try:
        getter = python_method(thing, "__getattribute__")
        return plain_attribute(thing, name) if getter is None else calls.call(getter, name)
    except AttributeError:
        if (fallback := python_method(thing, "__getattr__")) is None:
            raise
    return calls.call(fallback, name)


def plain_attribute(thing: Any, name: str) -> Any:
    """`object.__getattribute__`."""
    kind = type(thing)
    if kind.__getattribute__ not in _PLAIN_GETTERS and not isinstance(kind.__getattribute__, types.FunctionType):
        return _read_whole(thing, name) if id(thing) in tracer.outside.sources else getattr(thing, name)
    found = class_attribute(kind.__mro__, name)
    table = None if hasattr(type(found), "__set__") else table_of(thing)
    if table is not None and (own := containers.entry(table, name)) is not ABSENT:
        return own
    if found is ABSENT:
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
    return _bound(found, thing, kind, name)


def set_attribute(thing: Any, name: str, value: Any = ABSENT) -> None:
    """With ABSENT, delete it."""
    if isinstance(thing, Tensor):
        members.set_attribute(thing, name, value)
    elif (setter := python_method(thing, "__delattr__" if value is ABSENT else "__setattr__")) is not None:
        calls.call(setter, name, *[value] * (value is not ABSENT))
    else:
        set_plain_attribute(thing, name, value)


def set_plain_attribute(thing: Any, name: str, value: Any = ABSENT) -> None:
    kind = type(thing)
    found = class_attribute(kind.__mro__, name)
    if isinstance(found, property) and value is not ABSENT and found.fset is not None:
        calls.call(found.fset, thing, value)
    elif value is not ABSENT and (setter := python_method(found, "__set__")) is not None:
        calls.call(setter, thing, value)
    elif isinstance(found, types.MemberDescriptorType) and tracer.journal.is_local(thing) and value is not ABSENT:
        tracer.journal.require_own(thing, "it sets a slot")
        found.__set__(thing, value)
    else:
        is_plain = (
            kind.__getattribute__ in _PLAIN_GETTERS
            or python_method(thing, "__getattribute__")
            or isinstance(thing, type | types.ModuleType)
        )
        table = table_of(thing) if is_plain and not hasattr(type(found), "__set__") else None
        if table is None:
            refuse(f"it sets the attribute {name!r} of a {kind.__name__}")
        if value is ABSENT:
            containers.method(dict.__delitem__, table, name)
        else:
            containers.put(table, name, value)


def item(thing: Any, key: Any) -> Any:
    return _subscripted("__getitem__", thing, key)


def set_item(thing: Any, key: Any, value: Any = ABSENT) -> None:
    _subscripted(*(("__delitem__", thing, key) if value is ABSENT else ("__setitem__", thing, key, value)))


def _subscripted(name: str, thing: Any, key: Any, *value: Any) -> Any:
    if isinstance(thing, Tensor):
        return native.call_natively(getattr(operator, name), thing, key, *value)
    if (method := python_method(thing, name)) is not None:
        return calls.call(method, key, *value)
    if isinstance(thing, CONTAINERS):
        return containers.method(getattr(type(thing), name), thing, key, *value)
    if isinstance(thing, tuple) and not value:
        is_computed = isinstance(key, Tensor) or (isinstance(key, Number) and not key.is_known)
        return rows.item(list(thing), key) if is_computed else resolved(thing[key])
    if not (_is_opaque(thing) or is_fixed(thing)):
        refuse(f"it indexes a {type(thing).__name__}")
    if name != "__getitem__":
        tracer.journal.require_own(thing, "it writes to an array")
    return getattr(operator, name)(*containers.concrete((thing, key, *value)))


def truth(thing: Any) -> Any:
    """A bool, or a Number that is one."""
    if type(thing) is bool:
        return thing
    if isinstance(thing, Tensor | Number):
        return numbers.nonzero(numbers.from_tensor(thing) if isinstance(thing, Tensor) else thing)
    if (method := python_method(thing, "__bool__") or python_method(thing, "__len__")) is not None:
        return truth(calls.call(method))
    if isinstance(thing, (*CONTAINERS, sequences.Counted)):
        return truth(calls.call(len, thing))
    has_test = hasattr(type(thing), "__bool__") or hasattr(type(thing), "__len__")
    if has_test and id(thing) in tracer.outside.sources and not isinstance(thing, np.ndarray):
        refuse(f"it tests a {type(thing).__name__}")
    return bool(thing.settled() if isinstance(thing, text.Text) else thing)


def unary(name: str, x: Any) -> Any:
    method = python_method(x, f"__{name}__")
    return getattr(operator, f"__{name}__")(_operand(x)) if method is None else calls.call(method)


def _operand(thing: Any) -> Any:
    if isinstance(thing, CONTAINERS):
        return containers.opened(thing)
    if isinstance(thing, text.Text | sequences.Counted):
        return thing.settled()
    if id(thing) in tracer.outside.sources and not isinstance(thing, Tensor | np.ndarray):
        refuse(f"it computes with a {type(thing).__name__}")
    return thing


def binary(name: str, a: Any, b: Any) -> Any:
    function, is_comparison = getattr(operator, f"__{name}__"), name in _REFLECTED
    methods = [(python_method(a, f"__{name}__"), b), (python_method(b, f"__{_REFLECTED.get(name, 'r' + name)}__"), a)]
    if (
        name == "ne"
        and not any(method for method, _ in methods)
        and (python_method(a, "__eq__") or python_method(b, "__eq__"))
    ):
        return negation(truth(binary("eq", a, b)))
    for method, other in methods:
        if method is not None and (result := calls.call(method, other)) is not NotImplemented:
            return result
    if any(method for method, _ in methods) and not (isinstance(a, Tensor) or isinstance(b, Tensor)):
        if name not in ("eq", "ne"):
            raise TypeError(f"unsupported operand types for {name}: {type(a).__name__!r} and {type(b).__name__!r}")
        return (a is b) == (name == "eq")
    if name == "mod" and type(a) is str:
        return text.percent(a, b)
    if name == "add" and isinstance(a, str | text.Text) and isinstance(b, str | text.Text):
        return text.joined(a, b)
    if name == "add" and type(a) is type(b) is list:
        return calls.born(containers.opened(a, with_rows=True) + containers.opened(b, with_rows=True))
    a, b = map(containers.comparable if is_comparison else _operand, (a, b))
    if name in ("eq", "ne") and _needs_the_run(a, b):
        is_equal = functools.reduce(operator.and_, map(operator.eq, a, b)) if _are_alike(a, b) else False
        return is_equal if name == "eq" else negation(is_equal)
    return calls.born(function(a, b))


def _needs_the_run(*things: Any) -> bool:
    """Whether all are sequences of numbers, such as shapes, and only the run computes some of those."""
    are_numbers = all(type(thing) in (list, tuple, Size) and all(map(numbers.is_number, thing)) for thing in things)
    return are_numbers and not all(numbers.are_known(*thing) for thing in things)


def _are_alike(a: Any, b: Any) -> bool:
    """A list never equals a tuple, but a shape may equal either."""
    return bool(a[:0] == b[:0]) and len(a) == len(b)


def in_place(name: str, a: Any, b: Any) -> Any:
    method = python_method(a, f"__i{name}__")
    if method is not None and (result := calls.call(method, b)) is not NotImplemented:
        return result
    if isinstance(a, CONTAINERS) and hasattr(type(a), f"__i{name}__"):
        return containers.method(getattr(type(a), f"__i{name}__"), a, b)
    if isinstance(a, np.ndarray):
        tracer.journal.require_own(a, "it writes to an array")
        return getattr(operator, f"__i{name}__")(a, containers.concrete(b))
    return binary(name, a, b)


def negation(test: Any) -> Any:
    return test ^ True


def compared(name: str, a: Any, b: Any) -> Any:
    if name in ("is not", "not in"):
        return negation(compared(name.replace("not", "").strip(), a, b))
    if name == "is":
        if a is not b and tracer.copies.may_be_same(a, b):
            refuse("whether two things are the same depends on a tensor")
        return (
            binary("eq", a, b) if kind_of(a) is kind_of(b) and isinstance(a, Number) | isinstance(b, Number) else a is b
        )
    if name != "in":
        return binary(name, a, b)
    if (method := python_method(b, "__contains__")) is not None:
        return truth(calls.call(method, a))
    if numbers.is_number(a) and type(b) in (list, tuple, Size) and _needs_the_run([a], containers.comparable(b)):
        return functools.reduce(operator.or_, (a == item for item in b), False)
    if isinstance(b, CONTAINERS):
        return containers.method(type(b).__contains__, b, a)
    if is_value(b) or isinstance(b, text.Text | np.ndarray):
        return containers.concrete(a) in containers.concrete(b)
    return containers.comparable(a) in map(containers.comparable, sequences.iterate(b))
