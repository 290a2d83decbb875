"""Iterating. What has a length and can be indexed by a Number may become a loop of the Program."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import numpy as np

from graphc.jit.python import calls, containers, numbers, objects, rows, text
from graphc.jit.python.doubts import resolved
from graphc.jit.python.journal import CONTAINERS
from graphc.jit.python.numbers import Number
from graphc.jit.python.outside import is_fixed, is_value
from graphc.jit.python.tracer import refuse, tracer
from graphc.tracing.tensor import Tensor


class Counted:
    """A `range` of free length, or an `enumerate`, `zip` or `reversed` of such things."""

    def __init__(self, kind: type, count: Any, at: Callable[[Any], Any], settled: Callable[[], Any]) -> None:
        self.kind, self.count, self.at, self._settled, self._is_used = kind, count, at, settled, False

    def take(self) -> Counted:
        if self._is_used and self.kind is not range:
            refuse("it goes on with an iterator over a length that varies")
        self._is_used = True
        return self

    def settled(self) -> Any:
        return self.take()._settled()


def new_range(*bounds: Any) -> Any:
    bounds = tuple(
        numbers.from_tensor(x) if isinstance(x, Tensor) and x.dtype.is_integer and not x.ndim else x for x in bounds
    )
    if not any(isinstance(bound, Number) and bound.category is int for bound in bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    step = numbers.settled(step)
    first, last = (0 if isinstance(x, Number) and x.category is int else x for x in (start, stop))
    range(first, last, step)  # For Python's errors.
    count = calls.call(max, 0, ((stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step))
    return Counted(range, count, _progression(start, step), lambda: range(*bounds))


def _progression(start: Any, step: int) -> Callable[[Any], Any]:
    return lambda index: start + (index if step == 1 else index * step)


def as_counted(thing: Any) -> Counted | None:
    if isinstance(thing, Counted):
        return thing
    if isinstance(thing, range):
        return Counted(range, len(thing), _progression(thing.start, thing.step), lambda: thing)
    if isinstance(thing, Tensor) and thing.ndim:
        count = numbers.from_size(thing.sizes[0])
    elif type(thing) is list and rows.has_rows(containers.opened(thing, with_rows=True)):
        count = rows.count(thing)
    else:
        return None
    at = lambda index: objects.item(thing, index)  # noqa: E731
    return Counted(type(thing), count, at, lambda: map(at, range(count)))


def over_counted(function: Any, *args: Any, **kwargs: Any) -> Counted | None:
    """`enumerate`, `zip` or `reversed`, if a length is free."""
    given = args if function is zip else args[:1]
    parts: list[Any] = [as_counted(thing) for thing in given]
    if None in parts or not any(isinstance(part.count, Number) for part in parts) or kwargs.get("strict"):
        return None
    first, start = parts[0].take(), kwargs.get("start", args[-1] if len(args) > 1 else 0)
    count = calls.call(min, *(part.count for part in parts)) if len(parts) > 1 else first.count

    def at(index: Any) -> Any:
        if function is zip:
            return tuple(part.at(index) for part in parts)
        return (start + index, first.at(index)) if function is enumerate else first.at(count - 1 - index)

    return Counted(function, count, at, lambda: map(at, range(count)))


def iterate(thing: Any, pattern: Any = None) -> Iterator[Any]:
    """An iterator that runs none of the user's code unconverted. Its items are ready to unpack into `pattern`."""
    items = _iterator(resolved(thing))
    return items if pattern is None else tracer.journal.born(map(unpacked, items, itertools.repeat(pattern)))


def _iterator(thing: Any) -> Iterator[Any]:
    journal = tracer.journal
    if (counted := as_counted(thing)) is not None:
        return journal.born(iter(cast("Iterable[Any]", counted.settled())))
    if (method := objects.python_method(thing, "__iter__")) is not None:
        thing = calls.call(method)
        if (advance := objects.python_method(thing, "__next__")) is not None:
            if not journal.is_local(thing):
                refuse(f"it iterates over a {type(thing).__name__}")
            thing = journal.born(_by_next(advance))
    elif isinstance(thing, CONTAINERS):
        thing = containers.opened(thing)
    elif isinstance(thing, text.Text):
        thing = thing.settled()
    elif objects.python_method(thing, "__getitem__") and not hasattr(type(thing), "__iter__"):
        thing = journal.born(_by_index(thing))
    if isinstance(thing, Iterator):
        if not journal.is_local(thing):
            refuse("it advances an iterator that outlives the call")
        journal.require_own(thing, "it advances an iterator")
        return thing
    is_plain = isinstance(thing, (*CONTAINERS, tuple, np.ndarray, Tensor)) or is_value(thing) or is_fixed(thing)
    if not is_plain and id(thing) in tracer.outside.sources:
        refuse(f"it iterates over a {type(thing).__name__}")
    return journal.born(iter(cast("Iterable[Any]", thing)))


def _by_next(advance: Callable[[], Any]) -> Iterator[Any]:
    with contextlib.suppress(StopIteration):
        while True:
            yield calls.call(advance)


def _by_index(thing: Any) -> Iterator[Any]:
    for index in itertools.count():
        try:
            yield objects.item(thing, index)
        except IndexError:
            return


def unpacked(thing: Any, pattern: tuple[Any, ...]) -> tuple[Any, ...]:
    star = pattern.index("*") if "*" in pattern else None
    items = list(itertools.islice(iterate(thing), len(pattern) + 1 if star is None else None))
    for position, inner in enumerate(pattern[: len(items)]):
        if isinstance(inner, tuple):
            place = position if star is None or position < star else position - len(pattern)
            items[place] = unpacked(items[place], inner)
    return tuple(items)
