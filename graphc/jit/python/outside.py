"""What the function finds outside itself. Each such thing gets a guard, and a stand-in that the trace may change.

An object stands for itself, since only `objects` looks into it. A container's stand-in starts closed and empty: single
entries can be read and written without a guard on the rest. It is filled once something needs all of it.
"""

from __future__ import annotations

import enum
import functools
import types
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array
from graphc.graph.nodes import OpKind
from graphc.graph.sizes import Expr
from graphc.jit.python import numbers
from graphc.jit.python.guards import ABSENT, Source, is_same
from graphc.jit.python.journal import CONTAINERS, base_of, content_of, is_unchanged, refill
from graphc.jit.python.tracer import learn, refuse, tracer
from graphc.jit.replaying import LoadedGraph
from graphc.tracing.mode import Settings
from graphc.tracing.shapes import ElementCount
from graphc.tracing.tensor import Tensor

_VALUES = (type(None), bool, int, float, complex, str, bytes, range, frozenset, types.EllipsisType, types.UnionType)
# fmt: off
_FIXED = (
    type, types.ModuleType, enum.Enum, OpKind, Settings, Expr, LoadedGraph, np.ufunc, type(functools.cache(abs)),
    property, staticmethod, classmethod, functools.cached_property, types.MemberDescriptorType,
    types.GetSetDescriptorType, types.WrapperDescriptorType, types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
)
# fmt: on
_MOST_GUARDED_APART = 64  # A longer sequence of plain values has one guard.


def is_value(thing: object) -> bool:
    """Whether it cannot change, and has no identity that matters."""
    return type(thing) in _VALUES or isinstance(thing, np.generic | np.dtype)


def package_of(thing: Any) -> str:
    """The module whose code a function is, or that defines a class."""
    name = (
        thing.__globals__.get("__name__") if isinstance(thing, types.FunctionType) else getattr(thing, "__module__", "")
    )
    return name if isinstance(name, str) else ""


def is_ours(thing: object) -> bool:
    return package_of(thing).partition(".")[0] == "graphc"


def is_fixed(thing: object) -> bool:
    """Whether it is made once, so that a guard can ask for that very object."""
    if isinstance(thing, types.FunctionType):
        return (is_ours(thing) and not hasattr(thing, "__wrapped__")) or package_of(thing).startswith(
            ("graphc.ops", "numpy")
        )
    if isinstance(thing, types.BuiltinFunctionType):
        return isinstance(thing.__self__, types.ModuleType | type | None)
    return isinstance(thing, _FIXED) or (callable(thing) and package_of(type(thing)).startswith(("numpy", "typing")))


@dataclass(eq=False)
class Shadow:
    """The state of a container's or a cell's stand-in."""

    source: Source
    stand_in: Any
    owner: type | None = None  # The class, if these are its attributes.
    writes: dict[Any, Any] = field(default_factory=dict)  # To a closed dict or set.
    tail: list[Any] = field(default_factory=list)  # Appended to a closed list.
    is_open: bool = False
    first: Any = None  # Its content when it was opened.

    @property
    def is_changed(self) -> bool:
        if self.is_open:
            return not is_unchanged(self.stand_in, self.first, content_of(self.stand_in))
        return bool(self.writes or self.tail)

    def entry(self, key: object) -> Any:
        """What a dict had before the call, or ABSENT."""
        guards, (name, path, real) = tracer.guards, self.source
        index, is_plain = tracer.outside.expression_for(key), type(real) in (dict, types.MappingProxyType)
        if path.endswith(".__dict__"):
            path = f"{path.removesuffix('__dict__')}{key}"
        else:
            path = f"{path}[{key!r}]" if is_value(key) else f"an entry of {path}"
        has = f"{index} in {name}" if is_plain else f"dict.__contains__({name}, {index})"
        if not guards.evaluate(has):
            guards.require(f"not {has}", path)
            return ABSENT
        return tracer.outside.load(
            guards.derive(f"{name}[{index}]" if is_plain else f"dict.get({name}, {index}, ABSENT)", path)
        )

    def open(self) -> None:
        guards, outside, (name, path, real) = tracer.guards, tracer.outside, self.source
        if self.writes or self.tail or self.owner:
            if ("open", path) in tracer.lessons or self.owner:
                refuse(f"it reads all of {path} after writing to it")
            learn(("open", path))
        listed = f"tuple({guards.constant(base_of(real))}.__iter__({name}))"
        self.is_open, items = True, outside.items_of(guards.derive(listed, path))
        keys = map(numbers.settled, items) if isinstance(real, dict) else None
        refill(self.stand_in, items if keys is None else {key: self.entry(key) for key in keys})
        self.first = content_of(self.stand_in)


class Outside:
    def __init__(self) -> None:
        self.shadows: dict[int, Shadow] = {}  # By the id of the stand-in.
        self.sources: dict[int, Source] = {}  # Likewise, for all that has an identity.
        self._by_real: dict[int, tuple[Source, Any]] = {}
        self._loaded: dict[str, Any] = {}
        self._visits: dict[str, int] = {}

    def observe(self, path: str, elements: tuple[object, ...]) -> list[Any]:
        """For each element, a mark if it has been different at this place in another call."""
        self._visits[path] = self._visits.get(path, 0) + 1
        found = tracer.variation and tracer.variation.observe((path, self._visits[path]), elements)
        return found or [None] * len(elements)

    def expression_for(self, thing: object) -> str:
        if isinstance(thing, tuple):
            return f"({''.join(f'{self.expression_for(part)}, ' for part in thing)})"
        if id(thing) in self.sources:
            return self.sources[id(thing)].name
        if not (is_value(thing) or is_fixed(thing)):
            refuse(f"a new {type(thing).__name__} is a key of what outlives the call")
        return tracer.guards.constant(thing)

    def load(self, source: Source) -> Any:
        """The stand-in."""
        if source.name not in self._loaded:
            self._loaded[source.name] = self._load(source)
        return self._loaded[source.name]

    def load_fixed(self, thing: object, path: str) -> Any:
        """For what the trace will always be used with."""
        return (
            self._by_real[id(thing)][1] if id(thing) in self._by_real else self.load(tracer.guards.fixed(thing, path))
        )

    def part(self, source: Source, code: str) -> Any:
        return self.load(tracer.guards.derive(source.name + code, source.path + code))

    def table_of(self, owner: type | types.ModuleType) -> Any:
        """The stand-in for the attributes of a class or a module."""
        if isinstance(owner, types.ModuleType):
            return self.load_fixed(vars(owner), f"{owner.__name__}.__dict__")
        if id(owner) not in self._by_real:
            shadow = Shadow(tracer.guards.fixed(vars(owner), f"{owner.__name__}.__dict__"), {}, owner)
            self.shadows[id(shadow.stand_in)], self._by_real[id(owner)] = shadow, (shadow.source, shadow.stand_in)
        return self._by_real[id(owner)][1]

    def items_of(self, source: Source) -> list[Any]:
        guards, (name, path, real) = tracer.guards, source
        if len(real) > _MOST_GUARDED_APART and all(map(is_value, real)):
            guards.require(f"{guards.constant(_are_same)}({name}, {guards.constant(tuple(real))})", path)
            return list(real)
        guards.require(f"len({name}) == {len(real)}", f"the length of {path}")
        return [self.part(source, f"[{position}]") for position in range(len(real))]

    def _load(self, source: Source) -> Any:
        guards, (name, path, real) = tracer.guards, source
        if type(real) is ElementCount:
            return self._load(guards.derive(f"int({name})", path))
        may_be_free = isinstance(real, numbers.FREE_KINDS) and is_value(real) and type(real) is not bool
        if may_be_free and self.observe(path, (repr(real),))[0]:
            return numbers.from_source(source)
        if is_value(real):
            guards.require_same(source)
            return real
        if is_fixed(real):
            guards.require(f"{name} is {guards.constant(real)}", path)
            return real
        if id(real) in self._by_real:
            guards.require(f"{name} is {self._by_real[id(real)][0].name}", path)
            return self._by_real[id(real)][1]
        if isinstance(real, Tensor) and real.graph_block is not None:  # A feed of an export.
            return real
        guards.require(f"type({name}) is {guards.constant(type(real))}", f"the type of {path}")
        if isinstance(real, tuple):
            return tuple.__new__(type(real), self.items_of(source))
        if isinstance(real, slice):
            return slice(*(self.part(source, f".{part}") for part in ("start", "stop", "step")))
        if isinstance(real, types.MethodType):
            return types.MethodType(self.part(source, ".__func__"), self.part(source, ".__self__"))
        if isinstance(real, types.BuiltinMethodType):
            return getattr(self.part(source, ".__self__"), self.part(source, ".__name__"))
        stand_in = self._stand_in(source)
        self._by_real[id(real)], self.sources[id(stand_in)] = (source, stand_in), source
        if isinstance(real, types.CellType):
            self._fill_cell(self.shadows[id(stand_in)])
        return stand_in

    def _stand_in(self, source: Source) -> Any:
        guards, (name, path, real) = tracer.guards, source
        if isinstance(real, Tensor) or (isinstance(real, np.ndarray) and tracer.inputs.is_argument(real)):
            return tracer.inputs.load(source)
        if isinstance(real, np.ndarray):
            if type(real) is not np.ndarray or real.dtype.hasobject:
                refuse(f"{path} is no plain array")
            (copy := real.copy()).flags.writeable = False
            guards.require(f"{guards.constant(_is_same_array)}({name}, {guards.constant(copy)})", path)
            return copy
        if isinstance(real, types.FunctionType):
            code, names = guards.constant(real.__code__), guards.constant(real.__globals__)
            guards.require(f"{name}.__code__ is {code} and {name}.__globals__ is {names}", path)
        if not isinstance(real, (*CONTAINERS, types.CellType)):
            return real
        stand_in: Any = types.CellType() if isinstance(real, types.CellType) else base_of(real).__new__(type(real))
        if isinstance(real, deque):
            deque.__init__(stand_in, (), numbers.settled(self.part(source, ".maxlen")))
        elif isinstance(real, defaultdict):
            defaultdict.__init__(stand_in, self.part(source, ".default_factory"))
        self.shadows[id(stand_in)] = Shadow(source, stand_in)
        return stand_in

    def _fill_cell(self, shadow: Shadow) -> None:
        guards, (name, path, real) = tracer.guards, shadow.source
        if content_of(real) is ABSENT:
            guards.require(f"{guards.constant(content_of)}({name}) is ABSENT", path)
        else:
            shadow.stand_in.cell_contents = self.load(guards.derive(f"{name}.cell_contents", path))
        shadow.is_open, shadow.first = True, content_of(shadow.stand_in)

    def require_distinct(self) -> None:
        """Two things that were apart in this call could see each other's writes in another, or compare as one."""
        written = {type(shadow.source.value) for shadow in self.shadows.values() if shadow.is_changed}
        groups: dict[type, list[str]] = {}
        for key, (name, _, real) in self.sources.items():
            if type(real) in written or not (key in self.shadows or isinstance(real, types.FunctionType | np.ndarray)):
                groups.setdefault(type(real), []).append(name)
        for names in groups.values():
            many = f"len({{*map(id, ({', '.join(names)}))}}) == {len(names)}"
            if len(names) > 1:
                tracer.guards.require(" is not ".join(names) if len(names) == 2 else many, "which objects are the same")


def _are_same(now: tuple[Any, ...], before: tuple[Any, ...]) -> bool:
    return len(now) == len(before) and all(a is b or is_same(a, b) for a, b in zip(now, before, strict=True))


def _is_same_array(now: Array, before: Array) -> bool:
    return (now.dtype, now.shape) == (before.dtype, before.shape) and now.tobytes() == before.tobytes()
