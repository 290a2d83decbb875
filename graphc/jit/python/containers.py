"""Reading and writing lists, dicts and sets, whether they are the trace's own or stand-ins."""

from __future__ import annotations

import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.jit.python import branches, calls, numbers, objects, rows, sequences, text
from graphc.jit.python.doubts import Maybe, Unknown, resolved
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import CONTAINERS, base_of, content_of
from graphc.jit.python.numbers import Number
from graphc.jit.python.outside import Shadow, is_fixed, is_ours, is_value
from graphc.jit.python.tracer import refuse, tracer
from graphc.tracing.shapes import Size
from graphc.tracing.tensor import Tensor

VIEWS = tuple(type(getattr(kind(), name)()) for kind in (dict, OrderedDict) for name in ("keys", "values", "items"))
# fmt: off
_READERS = {
    "__getitem__", "__len__", "__iter__", "__reversed__", "__contains__", "__add__", "__mul__", "__rmul__", "get",
    "keys", "values", "items", "copy", "index", "count", "union", "intersection", "difference", "symmetric_difference",
    "issubset", "issuperset", "isdisjoint",
}
# fmt: on
_COMPARING = {"__contains__", "index", "count", "remove"}
_KEYED = {"__getitem__", "__setitem__", "__delitem__", "__contains__", "get", "pop", "setdefault", "move_to_end"}


def closed(container: object) -> Shadow | None:
    shadow = tracer.outside.shadows.get(id(container))
    if shadow is not None and not shadow.is_open and ("open", shadow.source.path) in tracer.lessons:
        shadow.open()
    return None if shadow is None or shadow.is_open else shadow


def opened(container: Any, *, with_rows: bool = False) -> Any:
    """Make it fit for built-in code that moves its items about, without looking into them."""
    resolved(container)
    if (shadow := closed(container)) is not None:
        shadow.open()
    if isinstance(container, dict):
        for key, item in content_of(container).items():
            if type(item) in (Maybe, Unknown):
                tracer.journal.touch(container)
                base_of(container).__setitem__(container, key, resolved(item))
    elif isinstance(container, list) and not with_rows and rows.has_rows(container):
        refuse("it uses a list whose length depends on a tensor, other than to append, index, stack or concat")
    return container


def _parts(container: Any) -> list[Any]:
    if isinstance(container, tuple):
        return list(tuple.__iter__(container))
    content = content_of(opened(container))
    return [*content, *content.values()] if isinstance(content, dict) else content


def _has_own_equality(kind: Any) -> bool:
    return kind.__eq__ is not object.__eq__


def comparable(thing: Any) -> Any:
    """Make it fit for built-in code that compares or hashes it."""
    thing = resolved(thing)
    if isinstance(thing, sequences.Counted):
        return thing.settled()
    if is_value(thing) or is_fixed(thing) or isinstance(thing, Number | Tensor | text.Text | np.ndarray | slice):
        return thing
    is_container, found = isinstance(thing, (*CONTAINERS, tuple)), objects.python_method(thing, "__eq__")
    if isinstance(thing, VIEWS) and id(thing) not in tracer.outside.sources:
        comparable(list(thing))
    elif is_container and found is None:
        for part in _parts(thing):
            comparable(part)
    elif objects.python_method(thing, "__lt__") or (_has_own_equality(type(thing)) and not is_ours(type(thing))):
        refuse(f"built-in code compares a {type(thing).__name__}")
    return thing


def concrete(thing: Any) -> Any:
    """A copy in which each Number and each Text is what it is in this call."""
    thing = resolved(thing)
    if isinstance(thing, text.Text | sequences.Counted):
        return thing.settled()
    if isinstance(thing, slice):
        return slice(*map(concrete, (thing.start, thing.stop, thing.step)))
    if type(thing) in (list, tuple, set, Size):
        return type(thing)(map(concrete, _parts(thing)))
    if type(thing) is dict:
        return {key: concrete(item) for key, item in opened(thing).items()}
    return comparable(numbers.settled(thing))


def entry(mapping: Any, key: object, default: Any = ABSENT) -> Any:
    shadow = closed(mapping)
    found = dict.get(resolved(mapping) if shadow is None else shadow.writes, key, ABSENT)
    if found is not ABSENT and type(found) is not Maybe:
        return resolved(found)
    before = ABSENT if shadow is None else shadow.entry(key)
    before = default if before is ABSENT else before
    if found is ABSENT or before is ABSENT:
        return resolved(before if found is ABSENT else found)
    return resolved(branches.branch(found.is_absent, lambda: before, lambda: found.value))


def has_entry(mapping: Any, key: object) -> Any:
    shadow = closed(mapping)
    found = dict.get(mapping if shadow is None else shadow.writes, key, ABSENT)
    if type(found) is Unknown:
        resolved(found)
    if found is not ABSENT and type(found) is not Maybe:
        return True
    if shadow is not None and shadow.entry(key) is not ABSENT:
        return True
    return found is not ABSENT and found.is_absent ^ True


def put(mapping: Any, key: object, value: object) -> None:
    shadow = closed(mapping)
    holder = mapping if shadow is None else shadow.writes
    _before_change(mapping, holder)
    base_of(holder).__setitem__(holder, key, value)


def _before_change(container: object, holder: object) -> None:
    tracer.copies.note_write(resolved(container))
    tracer.journal.touch(holder)


def length(container: Any) -> Any:
    shadow = closed(container)
    if shadow is not None and type(container) is list:
        source = tracer.guards.derive(f"len({shadow.source.name})", f"the length of {shadow.source.path}")
        return tracer.outside.load(source) + rows.count(shadow.tail)
    if isinstance(opened(container, with_rows=True), list):
        return rows.count(content_of(container))
    return base_of(container).__len__(container)


def _dict_method(mapping: Any, name: str, key: Any, *rest: Any) -> Any:
    """NotImplemented for what needs all of the dict."""
    if name == "__setitem__":
        return put(mapping, key, *rest)
    if name == "__contains__":
        return has_entry(mapping, key)
    if name == "get":
        return entry(mapping, key, *rest or [None])
    if name not in ("__getitem__", "setdefault", "pop"):
        return NotImplemented
    found = entry(mapping, key)
    if found is not ABSENT:
        return NotImplemented if name == "pop" else found
    if name == "__getitem__" and (missing := objects.python_method(mapping, "__missing__")):
        return calls.call(missing, key)
    if name == "__getitem__" and isinstance(mapping, defaultdict) and mapping.default_factory is not None:
        name, rest = "setdefault", (calls.call(mapping.default_factory),)
    if name == "__getitem__" or (name == "pop" and not rest):
        raise KeyError(key)
    if name == "setdefault":
        put(mapping, key, *rest or [None])
    return rest[0] if rest else None


def _list_method(items: Any, name: str, argument: Any) -> Any:
    """NotImplemented for what needs all of the list, item by item."""
    shadow = closed(items)
    if name in ("append", "extend", "__iadd__"):
        is_list = type(argument) is list and name != "append"
        added = (
            [argument]
            if name == "append"
            else opened(argument, with_rows=True)
            if is_list
            else sequences.iterate(argument)
        )
        added, shadow = list(added), closed(items)
        _before_change(items, holder := items if shadow is None else shadow.tail)
        base_of(holder).extend(holder, added)
        return items if name == "__iadd__" else None
    if name != "__getitem__" or isinstance(argument, slice) or type(items) not in (list, Size):
        return NotImplemented
    if shadow is not None and not shadow.tail and type(argument) is int:
        return tracer.outside.part(shadow.source, f"[{argument}]")
    if (
        shadow is not None
        and type(argument) is int
        and -len(shadow.tail) <= argument < 0
        and not rows.has_rows(shadow.tail)
    ):
        return resolved(shadow.tail[argument])
    is_computed = isinstance(argument, Tensor) or (isinstance(argument, Number) and not argument.is_known)
    return rows.item(items, argument) if rows.has_rows(opened(items, with_rows=True)) or is_computed else NotImplemented


def method(function: Callable[..., Any], container: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a built-in class's own method, such as `dict.get`."""
    name = function.__name__
    if args and name in _KEYED and isinstance(container, dict):
        args = (concrete(args[0]), *args[1:])
        if not kwargs and (found := _dict_method(container, name, *args)) is not NotImplemented:
            return found
    elif len(args) == 1 and isinstance(container, list | deque):
        if (found := _list_method(container, name, *args)) is not NotImplemented:
            return found
    elif name == "add" and (shadow := closed(container)) is not None:
        _before_change(container, shadow.writes)
        shadow.writes[concrete(*args)] = True
        return None
    if (
        name == "pop"
        and args in ((), (-1,))
        and type(container) is list
        and rows.has_rows(opened(container, with_rows=True))
    ):
        _before_change(container, container)
        return rows.pop(container)
    if name == "__len__":
        return length(container)
    if name in ("update", "__init__", "__ior__") and isinstance(container, dict):
        start = int(isinstance(container, defaultdict) and name == "__init__")
        if start:
            function(container, *args[:start])
        for key, item in calls.call(dict, *args[start:], **kwargs).items():
            put(container, key, item)
        return container if name == "__ior__" else None
    opened(container)
    if isinstance(container, set):
        args = tuple(
            concrete(
                x if name in ("add", "remove", "discard", "__contains__") else set(map(concrete, sequences.iterate(x)))
            )
            for x in args
        )
    elif name in _COMPARING or name.strip("_") in numbers.COMPARISONS:
        args, _ = tuple(map(comparable, args)), comparable(container)
    elif name == "sort":
        args, function, kwargs = (slice(None), calls.call(sorted, container, **kwargs)), list.__setitem__, {}
    elif name in ("__init__", "extendleft", "__add__") and args:
        args = (list(sequences.iterate(args[0])), *args[1:])
    elif name == "__setitem__" and isinstance(args[0], slice):
        args = (args[0], list(sequences.iterate(args[1])))
    if name not in _READERS:
        _before_change(container, container)
    result = function(container, *args, **kwargs)
    is_item = name in ("get", "pop", "popleft") or (name == "__getitem__" and not isinstance(args[0], slice))
    return resolved(result) if is_item else calls.born(result)


def as_dict(mapping: Any) -> dict[Any, Any]:
    """What `**mapping` and `dict(mapping)` see."""
    if type(mapping) in (dict, OrderedDict, defaultdict):
        return dict(opened(mapping))
    if isinstance(mapping, types.MappingProxyType):
        refuse("it reads a mappingproxy")
    keys = sequences.iterate(calls.call(objects.attribute(mapping, "keys")))
    return {concrete(key): objects.item(mapping, key) for key in keys}
