"""The functions of Python and its library that a trace does in its own way."""

from __future__ import annotations

import builtins
import copy
import functools
import itertools
import math
import operator
import sys
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.jit.python import (
    calls,
    containers,
    converting,
    equivalents,
    numbers,
    objects,
    sequences,
    text,
)
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import CONTAINERS, content_of
from graphc.jit.python.numbers import Number
from graphc.jit.python.outside import is_fixed, is_value
from graphc.jit.python.purity import instead_of
from graphc.jit.python.tracer import refuse, tracer
from graphc.tracing.shapes import Size
from graphc.tracing.tensor import Tensor

# fmt: off
_ITERATING = (
    list, tuple, zip, enumerate, itertools.chain, itertools.islice, itertools.product, itertools.zip_longest,
    itertools.pairwise, itertools.combinations, itertools.permutations, itertools.cycle, math.prod,
)
# fmt: on


def _keeping(make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return calls.born(make(*args, **kwargs))


def _iterating(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function in (zip, enumerate) and (counted := sequences.over_counted(function, *args, **kwargs)):
        return counted
    if function is list and args and type(args[0]) is list:
        return calls.born(list(containers.opened(args[0], with_rows=True)))
    given = [x if x is None or numbers.is_number(x) else sequences.iterate(x) for x in args]
    return calls.born(function(*given, **kwargs))


def _operator(name: str, *operands: Any) -> Any:
    return objects.binary(name, *operands) if len(operands) == 2 else objects.unary(name, *operands)


def _conversion(kind: type, *args: Any) -> Any:
    thing = args[0] if len(args) == 1 else None
    if kind is bool and args:
        return objects.truth(thing)
    if isinstance(thing, Tensor | Number):
        return numbers.converted(kind, numbers.from_tensor(thing) if isinstance(thing, Tensor) else thing)
    method = objects.python_method(thing, f"__{kind.__name__}__")
    return kind(*containers.concrete(args)) if method is None else calls.call(method)


def _ordering(function: Any, *args: Any, key: Any = None, **kwargs: Any) -> Any:
    items = list(sequences.iterate(*args) if len(args) == 1 else args)
    if function is not sorted and key is None and items and any(isinstance(x, Tensor | Number) for x in items):
        if len(items) == 2 and (size := numbers.extreme(function, *items)) is not None:
            return size
        if numbers.are_known(*items):
            return numbers.by_guards(function, *items)
        return calls.call(equivalents.min_ if function is min else equivalents.max_, *items)
    return calls.born(function(items, key=lambda x: containers.comparable(calls.call(key, x) if key else x), **kwargs))


def _for_each(replacement: Callable[..., Any], *functions: object) -> None:
    for function in functions:
        instead_of(function)(functools.partial(replacement, function))


_for_each(_iterating, *_ITERATING)
_for_each(_conversion, bool, int, float)
_for_each(_ordering, min, max, sorted)
_for_each(_keeping, slice, super, functools.partial, itertools.repeat, property, callable)
for _name in (*numbers.ARITHMETIC, *numbers.COMPARISONS, "matmul", "neg", "pos", "invert", "abs"):
    instead_of(getattr(operator, f"__{_name}__"), *[abs] * (_name == "abs"))(functools.partial(_operator, _name))
for _name in ("any", "all", "map", "filter"):
    instead_of(getattr(builtins, _name))(functools.partial(calls.call, getattr(equivalents, f"{_name}_")))

instead_of(functools.reduce)(functools.partial(calls.call, equivalents.reduce))
instead_of(range)(sequences.new_range)
instead_of(print)(text.print_later)
instead_of(str)(lambda thing="": text.formatted(thing, "", "s"))
instead_of(repr)(lambda thing: text.formatted(thing, "", "r"))
instead_of(format)(lambda thing, spec="": text.formatted(thing, spec))
instead_of(iter)(lambda thing: sequences.iterate(thing))
instead_of(next)(
    lambda items, *default: next(sequences.iterate(items) if hasattr(items, "__next__") else items, *default)
)
instead_of(isinstance)(lambda thing, kinds: issubclass(objects.kind_of(thing), kinds))
instead_of(type)(objects.kind_of)
instead_of(typing.cast)(lambda _, thing: thing)
instead_of(operator.getitem)(objects.item)
instead_of(setattr)(lambda thing, name, value: objects.set_attribute(thing, containers.concrete(name), value))
instead_of(delattr)(lambda thing, name: objects.set_attribute(thing, containers.concrete(name)))
instead_of(set)(lambda items=(): calls.born(set(map(containers.concrete, sequences.iterate(items)))))


@instead_of(getattr)
def _getattr(thing: Any, name: Any, *default: Any) -> Any:
    try:
        return objects.attribute(thing, containers.concrete(name))
    except AttributeError:
        if not default:
            raise
    return default[0]


@instead_of(hasattr)
def _hasattr(thing: Any, name: Any) -> bool:
    return _getattr(thing, name, ABSENT) is not ABSENT


@instead_of(vars)
def _vars(thing: Any) -> Any:
    table = None if isinstance(thing, Tensor) else objects.table_of(thing)
    return refuse(f"it takes vars of a {type(thing).__name__}") if table is None else table


@instead_of(len)
def _len(thing: Any) -> Any:
    if (method := objects.python_method(thing, "__len__")) is not None:
        return calls.call(method)
    if isinstance(thing, CONTAINERS):
        return containers.length(thing)
    if isinstance(thing, Tensor | sequences.Counted) and (counted := sequences.as_counted(thing)):
        return counted.count
    return len(thing if isinstance(thing, tuple) else containers.concrete(thing))


@instead_of(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    if (
        sequences.as_counted(items) is None
        and all(map(is_value, items := list(sequences.iterate(items))))
        and is_value(start)
    ):
        return sum(items, start)
    return calls.call(equivalents.sum_, items, start)


@instead_of(reversed)
def _reversed(thing: Any) -> Any:
    if (method := objects.python_method(thing, "__reversed__")) is not None:
        return calls.call(method)
    return sequences.over_counted(reversed, thing) or (
        thing[::-1] if isinstance(thing, range) else sequences.iterate(list(sequences.iterate(thing))[::-1])
    )


@instead_of(dict)
def _dict(source: Any = (), /, **more: Any) -> Any:
    if _getattr(source, "keys", None) is not None:
        return calls.born(containers.as_dict(source) | more)
    return calls.born({containers.concrete(key): item for key, item in sequences.iterate(source, (None, None))} | more)


@instead_of(id)
def _id(thing: Any) -> Any:
    source = tracer.outside.sources.get(id(thing))
    return id(thing) if source is None else numbers.from_source(tracer.guards.derive(f"id({source.name})", source.path))


@instead_of(copy.copy)
def _shallow_copy(thing: Any) -> Any:
    return containers.method(type(thing).copy, thing) if type(thing) in (list, dict) else _copy(thing)


@instead_of(copy.deepcopy)
def _copy(thing: Any) -> Any:
    """Of plain values, or one container of them."""
    parts = content_of(containers.opened(thing)) if type(thing) in (list, dict, set, Size) else [thing]
    if not all(
        is_value(x) or is_fixed(x) or isinstance(x, Number)
        for x in (parts.values() if isinstance(parts, dict) else parts)
    ):
        refuse(f"it copies a {type(thing).__name__} that holds more than plain values")
    return calls.born(thing.copy()) if type(thing) in (list, dict, set, Size) else thing


def _renamed(wrapper: Any) -> Any:
    return wrapper if converting.is_traced(wrapper) else refuse("it renames a function")


instead_of(_renamed)(_renamed)
instead_of(functools.wraps)(lambda wrapped: _renamed)


@instead_of(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    at = lambda index: start + index * step  # noqa: E731
    return sequences.Counted(
        itertools.count, sys.maxsize, at, lambda: itertools.count(*containers.concrete((start, step)))
    )


@instead_of(np.prod)
def _product(*args: Any, **kwargs: Any) -> Any:
    """Of a shape, which stays free."""
    sizes = (
        list(sequences.iterate(*args)) if len(args) == 1 and type(args[0]) in (list, tuple, Size) and not kwargs else []
    )
    return (
        math.prod(sizes)
        if any(isinstance(size, Number) for size in sizes) and numbers.sizes_of(*sizes)
        else NotImplemented
    )
